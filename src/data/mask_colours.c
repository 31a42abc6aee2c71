#include "data/mask_colours.h"

#include "base/scope.h"
#include "formats/input.h"

#include <stdlib.h>
#include <string.h>

/* The count of colours if it is none of them. */
static size_t index_of(const bxi_mask_colours *self, const uint8_t *rgb) {
    size_t index = 0;
    while (index < self->count && memcmp(self->rgb[index], rgb, sizeof *self->rgb) != 0) index++;
    return index;
}

bool bxi_mask_colours_add(bxi_mask_colours *self, const char *line) {
    if (self->count == BXI_COUNT(self->rgb)) return false;
    uint8_t *rgb = self->rgb[self->count];
    const char *at = line + strcspn(line, ":\r\n");
    for (int channel = 0; channel < 3; channel++) {
        if (*at++ != (channel ? ',' : ':')) return false;
        at += strspn(at, " ");
        size_t digits = strspn(at, "0123456789");
        long level = digits ? strtol(at, NULL, 10) : -1;
        if (level < 0 || level > UINT8_MAX) return false;
        rgb[channel] = (uint8_t)level;
        at += digits;
    }
    if (index_of(self, rgb) < self->count) return false;
    self->count++;
    return true;
}

/* Gives the first pixel whose colour is not listed, or NULL. */
static const uint8_t *look_up(const bxi_mask_colours *self, const bxi_pixels *image, bxi_pixels *mask) {
    size_t index = 0;
    for (int64_t y = 0; y < image->height; y++)
        for (int64_t x = 0; x < image->width; x++) {
            const uint8_t *rgb = image->data + y * image->stride + 3 * x;
            if (memcmp(self->rgb[index], rgb, sizeof *self->rgb) != 0) index = index_of(self, rgb);
            if (index == self->count) return rgb;
            mask->data[y * mask->stride + x] = (uint8_t)index;
        }
    return NULL;
}

static bx_status decode_indices(bxi_input *input, bxi_pixels *mask, bxi_image_facts *facts) {
    return bxi_decode_with_facts(input, BX_OPTS(decode_image, .pixels = BX_PIXELS_INDICES), mask, facts);
}

/* Replaces `mask`, which may be empty, if every colour is listed. */
static bx_status decode_colours(bxi_input *input, const bxi_mask_colours *colours, bxi_pixels *mask,
                                bxi_image_facts *facts) {
    bxi_pixels image = {0}, found = {0};
    bx_status status =
        bxi_decode_with_facts(input, BX_OPTS(decode_image, .pixels = BX_PIXELS_RGB), &image, facts);
    if (status == BX_OK) status = bxi_pixels_allocate(&found, image.height, image.width, 1);
    const uint8_t *unlisted = status == BX_OK ? look_up(colours, &image, &found) : NULL;
    if (unlisted && !mask->data)
        status = bxi_damaged(input,
                             "it has the colour %d,%d,%d, which labelmap.txt does not list: add that class, "
                             "or make the mask again without smoothing or JPEG",
                             unlisted[0], unlisted[1], unlisted[2]);
    bool is_replaced = status == BX_OK && !unlisted;
    free(is_replaced ? mask->data : found.data);
    if (is_replaced) *mask = found;
    free(image.data);
    return status;
}

bx_status bxi_decode_mask(bxi_input *input, const bxi_mask_colours *colours, bxi_pixels *mask,
                          bxi_image_facts *facts) {
    if (!colours->count) return decode_indices(input, mask, facts);
    bx_scope attempt = bxi_attempt_begin();
    (void)decode_indices(input, mask, facts);
    bx_status status = bxi_attempt_end(attempt, NULL, 0);
    if (status == BX_ERROR_MEMORY) return bxi_fail(status, "out of memory decoding %s", input->name);
    if (status == BX_OK && (facts->has_palette || mask->is_deep)) return BX_OK;
    return decode_colours(input, colours, mask, facts);
}
