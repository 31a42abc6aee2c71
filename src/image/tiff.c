/* A TIFF's first page. libtiff unpacks its strips or tiles, and their values are kept as deep as they are. */
#include "base/memory.h"
#include "base/optional_library.h"
#include "image/codecs.h"
#include "parts.h"

#if BORAX_HAVE_TIFF
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <string.h>
#include <tiffio.h>

/* Before 4.5, one handler of errors serves the whole process. */
#define HAS_OWN_HANDLERS (TIFFLIB_VERSION >= 20221213)

// clang-format off
#if HAS_OWN_HANDLERS
#define OPENING_FUNCTIONS(X) \
    X(ClientOpenExt) X(OpenOptionsAlloc) X(OpenOptionsFree) X(OpenOptionsSetErrorHandlerExtR) \
    X(OpenOptionsSetWarningHandlerExtR)
#else
#define OPENING_FUNCTIONS(X) X(ClientOpen) X(SetErrorHandler) X(SetWarningHandler)
#endif
#define FUNCTIONS(X) \
    OPENING_FUNCTIONS(X) X(Close) X(GetField) X(GetFieldDefaulted) X(SetField) X(IsTiled) X(ComputeStrip) \
    X(ComputeTile) X(ReadEncodedStrip) X(ReadEncodedTile) X(ReadRGBAImageOriented) X(IsCODECConfigured)
// clang-format on
#define MEMBER(name) __typeof__(TIFF##name) *(name);
#define IMPORT(name) {"TIFF" #name, &libtiff.name},

enum {
    MAX_SAMPLES = 8,
    ALWAYS_ALLOWED_TILE = 1 << 20 /* pixels. A larger tile must be about the image's size at most. */
};

static struct {
    FUNCTIONS(MEMBER)
    bool is_loaded;
} libtiff;

typedef struct page {
    bxi_decoding *job;
    TIFF *tiff;
    size_t position; /* in the file */
    uint32_t height, width;
    uint32_t block_height, block_width; /* of a strip or a tile */
    uint16_t bits, samples, format, photometric, planar, compression;
    bool is_tiled, is_premultiplied;
    bxi_pixels stored; /* with every sample of each pixel, unscaled */
    double largest_float;
} page;

static void load_libtiff(void) {
    static const bxi_import imports[] = {FUNCTIONS(IMPORT)};
    libtiff.is_loaded = bxi_import_library(BORAX_TIFF_SONAME, imports, BXI_COUNT(imports));
}

/* ---- The file ---- */

static tmsize_t read_bytes(thandle_t handle, void *data, tmsize_t wanted) {
    page *self = handle;
    const bxi_input *input = self->job->input;
    size_t room = self->position < input->size ? input->size - self->position : 0;
    size_t count = (size_t)wanted < room ? (size_t)wanted : room;
    if (count && bxi_input_try_read(input, self->position, data, count)) return -1;
    self->position += count;
    return (tmsize_t)count;
}

static toff_t file_size(thandle_t handle) {
    return ((page *)handle)->job->input->size;
}

static toff_t seek(thandle_t handle, toff_t offset, int from) {
    page *self = handle;
    return self->position = offset + (from == SEEK_CUR   ? self->position
                                      : from == SEEK_END ? file_size(handle)
                                                         : 0);
}

static int close_nothing(thandle_t handle) {
    (void)handle;
    return 0;
}

#if HAS_OWN_HANDLERS
static int stay_silent(TIFF *tiff, void *context, const char *module, const char *format, va_list values) {
    (void)tiff, (void)context, (void)module, (void)format, (void)values;
    return 1;
}

static TIFF *open_silently(page *self) {
    TIFFOpenOptions *options = libtiff.OpenOptionsAlloc();
    if (!options) return NULL;
    libtiff.OpenOptionsSetErrorHandlerExtR(options, stay_silent, NULL);
    libtiff.OpenOptionsSetWarningHandlerExtR(options, stay_silent, NULL);
    TIFF *tiff = libtiff.ClientOpenExt("", "rm", self, read_bytes, read_bytes, seek, close_nothing, file_size,
                                       NULL, NULL, options);
    libtiff.OpenOptionsFree(options);
    return tiff;
}
#else
static TIFF *open_silently(page *self) {
    (void)libtiff.SetErrorHandler(NULL);
    (void)libtiff.SetWarningHandler(NULL);
    return libtiff.ClientOpen("", "rm", self, read_bytes, read_bytes, seek, close_nothing, file_size, NULL,
                              NULL);
}
#endif

static bx_status refuse(const page *self) {
    BXI_TRY(bxi_check_library_memory(self->job->input));
    return bxi_damaged(self->job->input, "damaged TIFF: it is cut short, or its tags or pixels are invalid");
}

static uint16_t short_tag(const page *self, uint32_t tag, uint16_t otherwise) {
    (void)libtiff.GetFieldDefaulted(self->tiff, tag, &otherwise);
    return otherwise;
}

static void read_tags(page *self) {
    TIFF *tiff = self->tiff;
    (void)libtiff.GetField(tiff, TIFFTAG_IMAGELENGTH, &self->height);
    (void)libtiff.GetField(tiff, TIFFTAG_IMAGEWIDTH, &self->width);
    self->bits = short_tag(self, TIFFTAG_BITSPERSAMPLE, 1);
    self->samples = short_tag(self, TIFFTAG_SAMPLESPERPIXEL, 1);
    self->format = short_tag(self, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
    self->photometric = short_tag(self, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISWHITE);
    self->planar = short_tag(self, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    self->compression = short_tag(self, TIFFTAG_COMPRESSION, COMPRESSION_NONE);
    self->is_tiled = libtiff.IsTiled(tiff);
    self->block_width = self->width;
    if (self->is_tiled) (void)libtiff.GetField(tiff, TIFFTAG_TILEWIDTH, &self->block_width);
    (void)libtiff.GetFieldDefaulted(tiff, self->is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP,
                                    &self->block_height);
    if (!self->is_tiled && self->block_height > self->height) self->block_height = self->height;

    uint16_t extra_count = 0, *extras = NULL, orientation = 0;
    (void)libtiff.GetField(tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras);
    self->is_premultiplied = extra_count && extras[0] == EXTRASAMPLE_ASSOCALPHA &&
                             self->photometric == PHOTOMETRIC_RGB && self->samples > 3;
    if (libtiff.GetField(tiff, TIFFTAG_ORIENTATION, &orientation)) self->job->orientation = orientation;
    uint32_t xmp_size = 0;
    const uint8_t *xmp = NULL;
    if (libtiff.GetField(tiff, TIFFTAG_XMLPACKET, &xmp_size, &xmp) && xmp)
        self->job->xmp_orientation = bxi_xmp_orientation(xmp, xmp_size);
}

/* ---- Strips and tiles ---- */

/* libtiff has put whole bytes in the processor's order. */
static double sample_at(const page *self, const uint8_t *row, size_t index) {
    if (self->bits % 8) return bxi_packed_value(row, index, self->bits);
    size_t bytes = self->bits / 8U;
    union {
        uint32_t bits;
        float real;
    } value = {(uint32_t)bxi_load_unsigned(row + index * bytes, bytes, false)};
    if (self->format == SAMPLEFORMAT_IEEEFP) return value.real;
    bool is_negative = self->format == SAMPLEFORMAT_INT && value.bits >> (self->bits - 1);
    return is_negative ? value.bits - ldexp(1, self->bits) : value.bits;
}

static bx_status store_row(page *self, const uint8_t *row, uint32_t y, uint32_t left, unsigned plane,
                           size_t interleaved) {
    size_t count =
        (self->width - left < self->block_width ? self->width - left : self->block_width) * interleaved;
    size_t first = (size_t)left * self->samples + plane, step = self->samples / interleaved;
    if (self->bits == (self->stored.is_deep ? 16 : 8) && self->format == SAMPLEFORMAT_UINT && step == 1) {
        memcpy(bxi_pixel_row(&self->stored, y) + first * self->bits / 8, row, count * self->bits / 8);
        return BX_OK;
    }
    for (size_t i = 0; i < count; i++) {
        double value = sample_at(self, row, i);
        if (!(value >= 0 && value <= bxi_pixels_white(&self->stored)))
            return bxi_unsupported(
                self->job->input,
                "it holds %g, and its pixels must be from 0 to %u: save it with 8 or 16 unsigned bits", value,
                bxi_pixels_white(&self->stored));
        if (self->format == SAMPLEFORMAT_IEEEFP) self->largest_float = fmax(self->largest_float, value);
        bxi_set_pixel_value(&self->stored, y, (int64_t)(first + i * step), (unsigned)value);
    }
    return BX_OK;
}

static bx_status read_plane(page *self, uint16_t plane, size_t interleaved, uint8_t *block,
                            size_t row_bytes) {
    for (size_t top = 0; top < self->height; top += self->block_height)
        for (size_t left = 0; left < self->width; left += self->block_width) {
            size_t rows = self->height - top < self->block_height ? self->height - top : self->block_height;
            tmsize_t wanted = (tmsize_t)(row_bytes * (self->is_tiled ? self->block_height : rows));
            errno = 0;
            tmsize_t count =
                self->is_tiled
                    ? libtiff.ReadEncodedTile(
                          self->tiff,
                          libtiff.ComputeTile(self->tiff, (uint32_t)left, (uint32_t)top, 0, plane), block,
                          wanted)
                    : libtiff.ReadEncodedStrip(
                          self->tiff, libtiff.ComputeStrip(self->tiff, (uint32_t)top, plane), block, wanted);
            if (count != wanted) return refuse(self);
            for (size_t y = 0; y < rows; y++)
                BXI_TRY(store_row(self, block + y * row_bytes, (uint32_t)(top + y), (uint32_t)left, plane,
                                  interleaved));
        }
    return BX_OK;
}

/* Wider values have no fixed white. Like Pillow, Borax takes it to be 255, unless they are a mask's. */
static bx_status read_samples(page *self) {
    bool is_deep = self->bits > 16 ? self->job->pixels == BX_PIXELS_INDICES : self->bits > 8;
    size_t interleaved = self->planar == PLANARCONFIG_SEPARATE ? 1 : self->samples;
    size_t row_bytes = (self->block_width * interleaved * self->bits + 7) / 8;
    BXI_TRY(bxi_pixels_allocate_deep(&self->stored, self->height, self->width, self->samples, is_deep));
    uint8_t *block = bxi_calloc(self->block_height, row_bytes);
    bx_status status = block ? BX_OK : BX_ERROR_MEMORY;
    for (uint16_t plane = 0; status == BX_OK && plane < self->samples / interleaved; plane++)
        status = read_plane(self, plane, interleaved, block, row_bytes);
    free(block);
    if (status == BX_OK && self->largest_float > 0 && self->largest_float <= 1 &&
        self->job->pixels != BX_PIXELS_INDICES)
        return bxi_unsupported(
            self->job->input,
            "it holds floats from 0 to 1, which would all be black: save it with 8 or 16 bits");
    return status;
}

/* ---- Colours ---- */

/* 0 for a colour space that libtiff must convert. */
static unsigned colour_samples(const page *self) {
    switch (self->photometric) {
    case PHOTOMETRIC_MINISWHITE:
    case PHOTOMETRIC_MINISBLACK:
    case PHOTOMETRIC_PALETTE: return 1;
    case PHOTOMETRIC_RGB: return 3;
    case PHOTOMETRIC_SEPARATED: return 4;
    default: return 0;
    }
}

static unsigned colour_of(const page *self, int64_t y, int64_t x, int64_t channel, unsigned white) {
    unsigned value = bxi_pixel_value(&self->stored, y, x * self->samples + channel);
    if (self->photometric == PHOTOMETRIC_MINISWHITE) return white - value;
    if (self->photometric != PHOTOMETRIC_SEPARATED && !self->is_premultiplied) return value;
    unsigned fourth = bxi_pixel_value(&self->stored, y, x * self->samples + 3);
    if (!self->is_premultiplied) return ((white - value) * (white - fourth) + white / 2) / white;
    return !fourth ? 0 : value < fourth ? value * white / fourth : white;
}

static bx_status take_colours(page *self) {
    bxi_pixels *image = &self->job->image;
    unsigned full = bxi_pixels_white(&self->stored), white = self->bits < 16 ? (1U << self->bits) - 1 : full;
    bool keeps_values =
        white == full || self->job->pixels == BX_PIXELS_INDICES || self->photometric == PHOTOMETRIC_PALETTE;
    BXI_TRY(bxi_pixels_allocate_deep(image, self->height, self->width, colour_samples(self) == 1 ? 1 : 3,
                                     self->stored.is_deep));
    for (int64_t y = 0; y < image->height; y++)
        for (int64_t x = 0; x < image->width; x++)
            for (int64_t c = 0; c < image->channels; c++) {
                unsigned value = colour_of(self, y, x, c, white);
                bxi_set_pixel_value(image, y, x * image->channels + c,
                                    keeps_values ? value : value * full / white);
            }
    if (self->photometric != PHOTOMETRIC_PALETTE) return BX_OK;
    uint16_t *map[3];
    bxi_palette palette = {0};
    if (self->bits > 8 || !libtiff.GetField(self->tiff, TIFFTAG_COLORMAP, &map[0], &map[1], &map[2]))
        return bxi_unsupported(self->job->input, "its palette is missing, or has more than 256 colours");
    for (unsigned i = 0; i <= white; i++)
        for (int c = 0; c < 3; c++) palette.colours[i][c] = (uint8_t)(map[c][i] >> 8);
    return bxi_decoding_apply_palette(self->job, &palette);
}

/* Asking for the file's own orientation keeps the rows as they are stored. */
static bx_status read_converted(page *self) {
    size_t count = (size_t)self->height * self->width;
    BXI_TRY(bxi_pixels_allocate(&self->job->image, self->height, self->width, 3));
    uint32_t *pixels = bxi_calloc(count, sizeof *pixels);
    if (!pixels) return BX_ERROR_MEMORY;
    errno = 0;
    bool is_read =
        libtiff.ReadRGBAImageOriented(self->tiff, self->width, self->height, pixels,
                                      short_tag(self, TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT), true);
    for (size_t i = 0; is_read && i < count; i++) memcpy(self->job->image.data + 3 * i, &pixels[i], 3);
    bx_status status = is_read ? BX_OK : refuse(self);
    free(pixels);
    return status;
}

static bx_status decode(page *self) {
    const bxi_input *input = self->job->input;
    read_tags(self);
    BXI_TRY(bxi_decoding_check_size(self->job, self->height, self->width));
    size_t block = (size_t)self->block_height * self->block_width;
    if (!block || (block > ALWAYS_ALLOWED_TILE && block / 4 > (size_t)self->height * self->width))
        return bxi_damaged(input, "damaged TIFF: its tiles are empty, or far larger than the image");
    if (!libtiff.IsCODECConfigured(self->compression))
        return bxi_unsupported(input, "libtiff lacks its compression, number %d", self->compression);
    bool is_float = self->format == SAMPLEFORMAT_IEEEFP;
    if (!self->bits || (self->bits != 32 && (self->bits > 16 || is_float)) ||
        (self->format > SAMPLEFORMAT_VOID) || self->samples > MAX_SAMPLES)
        return bxi_unsupported(
            input, "its pixels are %d values of %d bits: save it as grey or RGB with 8 or 16 bits",
            self->samples, self->bits);
    if (self->photometric == PHOTOMETRIC_YCBCR && self->compression == COMPRESSION_JPEG &&
        self->planar == PLANARCONFIG_CONTIG &&
        libtiff.SetField(self->tiff, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB))
        self->photometric = PHOTOMETRIC_RGB;
    if (!colour_samples(self)) return read_converted(self);
    if (self->samples < colour_samples(self))
        return bxi_damaged(input, "damaged TIFF: it has too few values for its colours");
    if (colour_samples(self) == 1 && self->samples > 2)
        return bxi_unsupported(input, "it has %d bands that are not colours: save it as grey or RGB",
                               self->samples);
    BXI_TRY(read_samples(self));
    return take_colours(self);
}

bx_status bxi_decode_tiff(bxi_decoding *job) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load_libtiff);
    if (!libtiff.is_loaded)
        return bxi_unsupported(job->input, "reading TIFF needs " BORAX_TIFF_SONAME ": install libtiff");
    page self = {job};
    errno = 0;
    self.tiff = open_silently(&self);
    if (!self.tiff) return refuse(&self);
    bx_status status = decode(&self);
    libtiff.Close(self.tiff);
    free(self.stored.data);
    return status;
}
#else
bx_status bxi_decode_tiff(bxi_decoding *job) {
    (void)job;
    return bxi_fail_not_built("read TIFF", "libtiff-dev");
}
#endif
