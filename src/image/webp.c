#include "base/optional_library.h"
#include "image/codecs.h"
#include "parts.h"

#if BORAX_HAVE_WEBP && BORAX_HAVE_WEBPDEMUX
#include <errno.h>
#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

static bx_status refuse(const bxi_decoding *job, const char *fault) {
    BXI_TRY(bxi_check_library_memory(job->input));
    return bxi_damaged(job->input, "damaged WebP: %s", fault);
}

static bx_status decode_frame(bxi_decoding *job, const WebPDemuxer *file, const WebPIterator *frame) {
    int64_t height = WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT),
            width = WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH);
    BXI_TRY(bxi_decoding_check_size(job, height, width));
    BXI_TRY(bxi_pixels_allocate(&job->image, height, width, 3));
    /* An animation's frame may cover only part of the canvas. The demuxer has checked that it lies inside. */
    size_t bytes = (size_t)(height * job->image.stride);
    if (frame->height != height || frame->width != width) memset(job->image.data, 0, bytes);
    size_t offset = (size_t)(frame->y_offset * job->image.stride + 3 * (int64_t)frame->x_offset);
    if (!WebPDecodeRGBInto(frame->fragment.bytes, frame->fragment.size, job->image.data + offset,
                           bytes - offset, (int)job->image.stride))
        return refuse(job, "its pixels do not decode");
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(file, "EXIF", 1, &exif))
        job->orientation = bxi_exif_orientation(exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
    WebPChunkIterator xmp;
    if (WebPDemuxGetChunk(file, "XMP ", 1, &xmp))
        job->xmp_orientation = bxi_xmp_orientation(xmp.chunk.bytes, xmp.chunk.size);
    WebPDemuxReleaseChunkIterator(&xmp);
    return BX_OK;
}

bx_status bxi_decode_webp(bxi_decoding *job) {
    /* Unlike the demuxer, this needs only the start of the file. */
    int width = 0, height = 0;
    if (WebPGetInfo(job->input->data, job->input->size, &width, &height))
        BXI_TRY(bxi_decoding_check_size(job, height, width));
    errno = 0;
    WebPDemuxer *file = WebPDemux(&(WebPData){job->input->data, job->input->size});
    WebPIterator frame;
    bx_status status = WebPDemuxGetFrame(file, 1, &frame)
                           ? decode_frame(job, file, &frame)
                           : refuse(job, "it is cut short, or its chunks are invalid");
    WebPDemuxReleaseIterator(&frame);
    WebPDemuxDelete(file);
    return status;
}
#else
bx_status bxi_decode_webp(bxi_decoding *job) {
    (void)job;
    return bxi_fail_not_built("read WebP", "libwebp-dev");
}
#endif
