/* Pictures of results: tinted masks and labelled boxes. */
#include "base/options.h"
#include "core/host.h"
#include "formats/elements.h"
#include "image/pixels.h"
#include "predict/lettering.h"

#include <borax/predict.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    /* Lines and letters grow by a pixel for each so many of the image's longer side. */
    SIDE_PER_SCALE = 480,
    TAG_PADDING = 2,
    MOST_IN_LEGEND = 32,
    LEAST_WIDTH_FOR_A_LEGEND = 160,
    LEGEND_SHARE = 4, /* it takes at most the width over this */
    MOST_COLORS = 1 << 24,
    BOX_COLUMNS = 6
};

#define TINT 0.45

typedef struct color {
    uint8_t of[3];
} color;

typedef struct canvas {
    bxi_pixels pixels;
    int64_t scale;
    bx_draw_opts opts;
    bxi_fonts *fonts;
} canvas;

typedef struct area {
    int64_t left, top, right, bottom;
} area;

/* ---- Colours ---- */

/* The first are chosen to be told apart. Later ones have hues a golden angle apart, which never repeat. */
static color color_of(int64_t label) {
    static const color first[] = {
        {{40, 120, 245}},  {{240, 60, 50}},  {{40, 200, 70}},   {{255, 215, 30}},  {{200, 70, 235}},
        {{30, 220, 220}},  {{255, 135, 20}}, {{255, 150, 200}}, {{95, 40, 175}},   {{190, 245, 90}},
        {{145, 85, 40}},   {{0, 120, 110}},  {{165, 15, 75}},   {{175, 190, 255}}, {{125, 130, 10}},
        {{255, 230, 180}}, {{20, 45, 120}},  {{165, 255, 205}}, {{140, 140, 150}}, {{255, 20, 150}},
    };
    if (label < (int64_t)BXI_COUNT(first)) return first[label];
    static const struct {
        double saturation, value;
    } shades[] = {{0.8, 0.95}, {0.85, 1}, {0.9, 0.8}, {0.5, 1}, {0.95, 0.65}};
    const double golden_turn = 0.381966, first_hue = 0.61;
    double hue = 6 * fmod(first_hue + golden_turn * (double)label, 1);
    size_t shade = (size_t)label % BXI_COUNT(shades);
    color result;
    for (int c = 0; c < 3; c++) {
        double sector = fmod(5 - 2 * c + hue, 6), fall = fmax(0, fmin(fmin(sector, 4 - sector), 1));
        result.of[c] =
            (uint8_t)lround(UINT8_MAX * shades[shade].value * (1 - shades[shade].saturation * fall));
    }
    return result;
}

static color ink_on(color ground) {
    double luminance = 0.299 * ground.of[0] + 0.587 * ground.of[1] + 0.114 * ground.of[2];
    return luminance > 0.55 * UINT8_MAX ? (color){{0}} : (color){{UINT8_MAX, UINT8_MAX, UINT8_MAX}};
}

bx_tensor *bx_class_colors(int64_t count) {
    bx_scope scope = bxi_scope_begin_op("class_colors");
    bx_tensor *result = NULL;
    void *colors = NULL;
    if (count < 0 || count > MOST_COLORS)
        bxi_raise(BX_ERROR_ARGUMENT, "%" PRId64 " is not a class count", count);
    else if (bxi_host_tensor(BX_U8, &BX_SHAPE(count, 3), &result, &colors) == BX_OK)
        for (int64_t i = 0; i < count; i++) ((color *)colors)[i] = color_of(i);
    return bx_scope_return(scope, result);
}

/* ---- The canvas ---- */

/* A sensor's 12 bits fill little of a 16-bit range, so a deep image's brightest value becomes white. */
static bx_status open_canvas(canvas *self, bx_tensor *image, const bx_draw_opts *opts, bx_tensor **picture) {
    bxi_pixels source;
    void *bytes = NULL;
    BXI_TRY(BXI_READ_OPTIONS(self->opts, opts));
    BXI_TRY(bxi_pixels_of(image, &source));
    BXI_TRY(bxi_host_tensor(BX_U8, &BX_SHAPE(source.height, source.width, 3), picture, &bytes));
    self->pixels = (bxi_pixels){.data = bytes,
                                .height = source.height,
                                .width = source.width,
                                .channels = 3,
                                .stride = 3 * source.width};
    self->scale = (int64_t)fmax(1, round(fmax((double)source.height, (double)source.width) / SIDE_PER_SCALE));
    unsigned white = UINT8_MAX;
    for (int64_t y = 0; source.is_deep && y < source.height; y++)
        for (int64_t i = 0; i < source.width * source.channels; i++)
            if (bxi_pixel_value(&source, y, i) > white) white = bxi_pixel_value(&source, y, i);
    for (int64_t y = 0; y < source.height; y++)
        for (int64_t i = 0; i < 3 * source.width; i++)
            bxi_pixel_row(&self->pixels, y)[i] =
                (uint8_t)(bxi_pixel_value(&source, y, source.channels == 3 ? i : i / 3) * UINT8_MAX / white);
    return BX_OK;
}

static void blend(const canvas *self, int64_t y, int64_t x, color paint, double opacity) {
    if (y < 0 || x < 0 || y >= self->pixels.height || x >= self->pixels.width) return;
    uint8_t *pixel = bxi_pixel_row(&self->pixels, y) + 3 * x;
    for (int c = 0; c < 3; c++) pixel[c] = (uint8_t)lround(pixel[c] + opacity * (paint.of[c] - pixel[c]));
}

static void fill(const canvas *self, area part, color paint) {
    for (int64_t y = part.top; y < part.bottom; y++)
        for (int64_t x = part.left; x < part.right; x++) blend(self, y, x, paint, 1);
}

/* ---- Tags: a class's name on its colour ---- */

/* A name is cut short between characters. One that no font has goes by the class's number. */
static bx_status letter_tag(const canvas *self, int64_t label, double score, bxi_lettering *line) {
    char text[192], percent[16] = "";
    const char *name =
        bx_config_has_labels(self->opts.config) ? bx_config_label(self->opts.config, label) : NULL;
    if (!isnan(score)) (void)snprintf(percent, sizeof percent, " %.0f%%", 100 * fmin(fmax(score, 0), 1));
    *line = (bxi_lettering){0};
    if (name && *name) {
        size_t length = strnlen(name, sizeof text - sizeof percent);
        while (length && ((unsigned char)name[length] & 0xC0U) == 0x80U) length--;
        (void)snprintf(text, sizeof text, "%.*s%s", (int)length, name, percent);
        BXI_TRY(bxi_letter(self->fonts, text, self->scale, line));
    }
    (void)snprintf(text, sizeof text, "#%" PRId64 "%s", label, percent);
    return line->ink ? BX_OK : bxi_letter(self->fonts, text, self->scale, line);
}

static int64_t tag_width(const canvas *self, const bxi_lettering *line) {
    return line->width + (2 * TAG_PADDING - 1) * self->scale;
}

static void put_tag(const canvas *self, const bxi_lettering *line, int64_t label, int64_t top, int64_t left) {
    color ground = color_of(label), ink = ink_on(ground);
    fill(
        self,
        (area){.left = left, .top = top, .right = left + tag_width(self, line), .bottom = top + line->height},
        ground);
    for (int64_t y = 0; y < line->height; y++)
        for (int64_t x = 0; x < line->width; x++)
            blend(self, top + y, left + TAG_PADDING * self->scale + x, ink,
                  line->ink[y * line->width + x] / (double)UINT8_MAX);
}

/* ---- Masks ---- */

static bool is_near_an_edge(const canvas *self, const int32_t *mask, int64_t y, int64_t x) {
    int64_t width = self->pixels.width, reach = self->scale;
    const int32_t *own = mask + y * width + x;
    return (x >= reach && own[-reach] != *own) || (x + reach < width && own[reach] != *own) ||
           (y >= reach && own[-reach * width] != *own) ||
           (y + reach < self->pixels.height && own[reach * width] != *own);
}

/* The lowest classes that the mask has, in order. */
typedef struct legend {
    int32_t labels[MOST_IN_LEGEND];
    size_t count;
} legend;

static void add_to_legend(legend *self, int32_t label) {
    size_t at = 0;
    while (at < self->count && self->labels[at] < label) at++;
    if (at == MOST_IN_LEGEND || (at < self->count && self->labels[at] == label)) return;
    if (self->count < MOST_IN_LEGEND) self->count++;
    memmove(&self->labels[at + 1], &self->labels[at], (self->count - 1 - at) * sizeof label);
    self->labels[at] = label;
}

/* Long names lose their ends, so that it hides little. */
static void crop_to_legend(const canvas *self, bxi_lettering *line) {
    int64_t width = self->pixels.width / LEGEND_SHARE;
    if (line->width <= width) return;
    for (int64_t y = 1; y < line->height; y++)
        memmove(line->ink + y * width, line->ink + y * line->width, (size_t)width);
    line->width = width;
}

static bx_status put_legend(const canvas *self, const legend *classes) {
    bool has_room = (int64_t)classes->count * BXI_LINE_HEIGHT * self->scale <= self->pixels.height &&
                    self->pixels.width >= LEAST_WIDTH_FOR_A_LEGEND;
    for (size_t i = 0; has_room && i < classes->count; i++) {
        bxi_lettering line;
        BXI_TRY(letter_tag(self, classes->labels[i], NAN, &line));
        crop_to_legend(self, &line);
        put_tag(self, &line, classes->labels[i], (int64_t)i * line.height, 0);
    }
    return BX_OK;
}

static bx_status tint(const canvas *self, bx_tensor *indices) {
    int64_t height = self->pixels.height, width = self->pixels.width;
    if (bx_rank(indices) != 2 || bx_dim(indices, 0) != height || bx_dim(indices, 1) != width)
        return bxi_fail(BX_ERROR_SHAPE,
                        "the mask is %s, but the image is %" PRId64 " high and %" PRId64 " wide",
                        BXI_SHAPE_TEXT(indices->array->shape), height, width);
    if (bx_dtype_is_float(bx_dtype_of(indices)))
        return bxi_fail(BX_ERROR_DTYPE, "a mask holds class indices, not %s",
                        bx_dtype_name(bx_dtype_of(indices)));
    const int32_t *mask = bxi_read_elements(bx_cast(indices, BX_I32));
    if (!mask) return bx_last_status();
    int32_t least = bx_config_class_count(self->opts.config) == 2, latest = -1;
    color paint = {{0}};
    legend classes = {0};
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < width; x++) {
            int32_t label = mask[y * width + x];
            if (label < least) continue;
            if (label != latest) {
                paint = color_of(latest = label);
                add_to_legend(&classes, label);
            }
            blend(self, y, x, paint, is_near_an_edge(self, mask, y, x) ? 1 : TINT);
        }
    return self->opts.no_legend ? BX_OK : put_legend(self, &classes);
}

bx_tensor *bx_draw_mask(bx_tensor *image, bx_tensor *mask, const bx_draw_opts *opts) {
    bx_scope scope = bxi_enter("draw_mask", BX_LIST(image, mask));
    bx_tensor *picture = NULL;
    bxi_fonts fonts = {0};
    canvas self = {.fonts = &fonts};
    if (!bxi_failed() && open_canvas(&self, image, opts, &picture) == BX_OK) tint(&self, mask);
    bxi_fonts_clear(&fonts);
    return bx_scope_return(scope, picture);
}

/* ---- Boxes ---- */

typedef struct box {
    double left, top, right, bottom, score, label;
} box;

static int64_t within(double position, int64_t size) {
    return llround(fmin(fmax(position, 0), (double)size));
}

static area area_of(const canvas *self, const box *own) {
    return (area){.left = within(own->left, self->pixels.width),
                  .top = within(own->top, self->pixels.height),
                  .right = within(own->right, self->pixels.width),
                  .bottom = within(own->bottom, self->pixels.height)};
}

/* The line lies half inside the box, so that one at the image's edge shows too. */
static void outline(const canvas *self, area edges, color paint) {
    int64_t half = self->scale;
    area outer = {.left = edges.left - half,
                  .top = edges.top - half,
                  .right = edges.right + half,
                  .bottom = edges.bottom + half};
    area sides[] = {outer, outer, outer, outer};
    sides[0].right = edges.left + half;
    sides[1].bottom = edges.top + half;
    sides[2].left = edges.right - half;
    sides[3].top = edges.bottom - half;
    for (size_t i = 0; i < BXI_COUNT(sides); i++) fill(self, sides[i], paint);
}

/* Above the box, or inside it at the image's top. */
static bx_status label_box(const canvas *self, const box *own) {
    bx_scope scope = bx_scope_begin();
    bxi_lettering line;
    if (letter_tag(self, (int64_t)own->label, own->score, &line) == BX_OK) {
        area edges = area_of(self, own);
        int64_t left =
            within((double)(edges.left - self->scale), self->pixels.width - tag_width(self, &line));
        put_tag(self, &line, (int64_t)own->label,
                edges.top >= line.height ? edges.top - line.height : edges.top, left > 0 ? left : 0);
    }
    return bxi_scope_finish(scope);
}

/* The first boxes are the surest, so they are drawn last, and every tag lies over every line. */
static bx_status put_boxes(const canvas *self, bx_tensor *table) {
    if (bx_rank(table) != 2 || bx_dim(table, 1) != BOX_COLUMNS)
        return bxi_fail(BX_ERROR_SHAPE, "the boxes are %s, not [boxes, 6]",
                        BXI_SHAPE_TEXT(table->array->shape));
    const box *boxes = bxi_read_elements(bx_cast(table, BX_F64));
    if (!boxes) return bx_last_status();
    for (int64_t i = bx_dim(table, 0); i-- > 0;) {
        if (!(boxes[i].label >= 0 && boxes[i].label < MOST_COLORS))
            return bxi_fail(BX_ERROR_ARGUMENT, "box %" PRId64 " has the class %g", i, boxes[i].label);
        outline(self, area_of(self, &boxes[i]), color_of((int64_t)boxes[i].label));
    }
    for (int64_t i = bx_dim(table, 0); i-- > 0;) BXI_TRY(label_box(self, &boxes[i]));
    return BX_OK;
}

bx_tensor *bx_draw_boxes(bx_tensor *image, bx_tensor *boxes, const bx_draw_opts *opts) {
    bx_scope scope = bxi_enter("draw_boxes", BX_LIST(image, boxes));
    bx_tensor *picture = NULL;
    bxi_fonts fonts = {0};
    canvas self = {.fonts = &fonts};
    if (!bxi_failed() && open_canvas(&self, image, opts, &picture) == BX_OK) put_boxes(&self, boxes);
    bxi_fonts_clear(&fonts);
    return bx_scope_return(scope, picture);
}
