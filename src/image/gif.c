/* A GIF's first frame, on its canvas. */
#include "base/optional_library.h"
#include "image/codecs.h"
#include "parts.h"

#if BORAX_HAVE_GIF
#include <errno.h>
#include <gif_lib.h>
#include <string.h>

static int read_bytes(GifFileType *gif, GifByteType *data, int wanted) {
    bxi_input *rest = gif->UserData;
    size_t count = (size_t)wanted < rest->size ? (size_t)wanted : rest->size;
    memcpy(data, rest->data, count);
    rest->data += count;
    rest->size -= count;
    return (int)count;
}

static bx_status refuse(const bxi_decoding *job, int code) {
    if (code == D_GIF_ERR_NOT_ENOUGH_MEM)
        return bxi_fail(BX_ERROR_MEMORY, "out of memory decoding %s", job->input->name);
    return bxi_damaged(job->input, "damaged GIF: it is cut short, or its blocks are invalid");
}

/* Stops after the frame's description. What the frame leaves uncovered has its transparent index, or else 0.
 */
static bool find_frame(GifFileType *gif, int *background) {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    while (DGifGetRecordType(gif, &type) && type == EXTENSION_RECORD_TYPE) {
        int code = 0;
        GifByteType *block = NULL;
        GraphicsControlBlock control;
        if (!DGifGetExtension(gif, &code, &block)) return false;
        if (block && code == GRAPHICS_EXT_FUNC_CODE && DGifExtensionToGCB(block[0], block + 1, &control) &&
            control.TransparentColor != NO_TRANSPARENT_COLOR)
            *background = control.TransparentColor;
        while (block)
            if (!DGifGetExtensionNext(gif, &block)) return false;
    }
    return type == IMAGE_DESC_RECORD_TYPE && DGifGetImageDesc(gif) && gif->Image.Width && gif->Image.Height;
}

static bool read_rows(GifFileType *gif, const bxi_pixels *canvas) {
    static const struct { int first, step; } passes[] = {{0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}};
    const GifImageDesc *frame = &gif->Image;
    for (size_t pass = frame->Interlace; pass < (frame->Interlace ? BXI_COUNT(passes) : 1); pass++)
        for (int y = passes[pass].first; y < frame->Height; y += passes[pass].step)
            if (!DGifGetLine(gif, bxi_pixel_row(canvas, frame->Top + y) + frame->Left, frame->Width))
                return false;
    return true;
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

static bx_status decode(GifFileType *gif, bxi_decoding *job) {
    int background = 0;
    errno = 0;
    if (!find_frame(gif, &background)) return refuse(job, errno == ENOMEM ? D_GIF_ERR_NOT_ENOUGH_MEM : 0);
    const GifImageDesc *frame = &gif->Image;
    int height = larger(gif->SHeight, frame->Top + frame->Height),
        width = larger(gif->SWidth, frame->Left + frame->Width);
    BXI_TRY(bxi_decoding_check_size(job, height, width));
    BXI_TRY(bxi_pixels_allocate(&job->image, height, width, 1));
    memset(job->image.data, background, (size_t)height * (size_t)width);
    if (!read_rows(gif, &job->image)) return refuse(job, gif->Error);
    const ColorMapObject *map = frame->ColorMap ? frame->ColorMap : gif->SColorMap;
    if (!map) return BX_OK;
    bxi_palette palette = {0};
    memcpy(palette.colours, map->Colors, (size_t)map->ColorCount * sizeof *palette.colours);
    return bxi_decoding_apply_palette(job, &palette);
}

bx_status bxi_decode_gif(bxi_decoding *job) {
    bxi_input rest = *job->input;
    int code = 0;
    GifFileType *gif = DGifOpen(&rest, read_bytes, &code);
    if (!gif) return refuse(job, code);
    bx_status status = decode(gif, job);
    (void)DGifCloseFile(gif, NULL);
    return status;
}
#else
bx_status bxi_decode_gif(bxi_decoding *job) {
    (void)job;
    return bxi_fail_not_built("read GIF", "libgif-dev");
}
#endif
