/* Making and converting images in host memory, and passing them to and from tensors. */
#include "image/pixels.h"

#include "base/memory.h"
#include "core/shape.h"
#include "core/tensor.h"
#include "formats/elements.h"

#include <inttypes.h>

bx_status bxi_pixels_allocate_deep(bxi_pixels *image, int64_t height, int64_t width, int64_t channels,
                                   bool is_deep) {
    *image = (bxi_pixels){.height = height, .width = width, .channels = channels, .is_deep = is_deep};
    image->stride = width * bxi_pixel_bytes(image);
    image->data = bxi_malloc((size_t)(height * image->stride));
    return image->data ? BX_OK : BX_ERROR_MEMORY;
}

bx_status bxi_pixels_allocate(bxi_pixels *image, int64_t height, int64_t width, int64_t channels) {
    return bxi_pixels_allocate_deep(image, height, width, channels, false);
}

/* ITU-R 601's weights as 16-bit fractions, rounded as Pillow rounds. */
static unsigned luminance(const bxi_pixels *image, int64_t y, int64_t x) {
    return (bxi_pixel_value(image, y, 3 * x) * 19595 + bxi_pixel_value(image, y, 3 * x + 1) * 38470 +
            bxi_pixel_value(image, y, 3 * x + 2) * 7471 + 0x8000) >>
           16;
}

bx_status bxi_pixels_convert(const bxi_pixels *source, int64_t channels, bool is_deep,
                             bxi_pixels *converted) {
    BXI_TRY(bxi_pixels_allocate_deep(converted, source->height, source->width, channels, is_deep));
    /* Copies, which the compiler knows that no store of a byte changes. */
    const bxi_pixels from = *source, to = *converted;
    unsigned gain = is_deep && !from.is_deep ? UINT16_MAX / UINT8_MAX : 1;
    unsigned shift = from.is_deep && !is_deep ? 8 : 0;
    for (int64_t y = 0; y < from.height; y++)
        for (int64_t x = 0; x < from.width; x++)
            for (int64_t c = 0; c < channels; c++) {
                unsigned value = from.channels > channels
                                     ? luminance(&from, y, x)
                                     : bxi_pixel_value(&from, y, from.channels == 1 ? x : 3 * x + c);
                bxi_set_pixel_value(&to, y, x * channels + c, value * gain >> shift);
            }
    return BX_OK;
}

static bx_status pack_deep(const int32_t *values, size_t count, uint8_t **data) {
    uint16_t *packed = bxi_scope_alloc(count, sizeof *packed);
    if (!packed) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        if (values[i] < 0 || values[i] > UINT16_MAX)
            return bxi_fail(BX_ERROR_ARGUMENT, "an i32 image holds values from 0 to 65535, not %" PRId32,
                            values[i]);
        packed[i] = (uint16_t)values[i];
    }
    *data = (uint8_t *)packed;
    return BX_OK;
}

bx_status bxi_pixels_of(bx_tensor *tensor, bxi_pixels *image) {
    const void *data = NULL;
    size_t bytes = 0;
    BXI_TRY(bxi_host_elements(tensor, &data, &bytes));
    bx_shape shape = bx_shape_of(tensor);
    bx_dtype dtype = bx_dtype_of(tensor);
    int64_t channels = shape.rank == 3 ? shape.dims[2] : shape.rank == 2;
    if (dtype != BX_U8 && dtype != BX_I32)
        return bxi_fail(BX_ERROR_DTYPE, "an image is u8, or i32 for 16 bits, not %s", bx_dtype_name(dtype));
    if ((channels != 1 && channels != 3) || !bytes || shape.dims[0] > INT32_MAX || shape.dims[1] > INT32_MAX)
        return bxi_fail(BX_ERROR_SHAPE,
                        "an image is [height, width] with 1 or 3 channels last and not empty, not %s",
                        BXI_SHAPE_TEXT(shape));
    *image =
        (bxi_pixels){(uint8_t *)data, shape.dims[0], shape.dims[1], channels, .is_deep = dtype == BX_I32};
    image->stride = image->width * bxi_pixel_bytes(image);
    return image->is_deep ? pack_deep(data, bytes / sizeof(int32_t), &image->data) : BX_OK;
}

bx_status bxi_pixels_to_tensor(const bxi_pixels *image, int rank, bx_tensor **tensor) {
    bx_shape shape = BX_SHAPE(image->height, image->width, image->channels);
    if (rank == 2) shape = BX_SHAPE(image->height, image->width);
    if (!image->is_deep) return bxi_adopt_elements(image->data, BX_U8, &shape, tensor);
    bxi_input values = bxi_memory_input("an image", image->data, (size_t)(image->height * image->stride));
    bx_status status =
        bxi_decode_elements(&values, 0, (bxi_encoding){.kind = 'u', .size = 2}, &shape, tensor);
    free(image->data);
    return status;
}
