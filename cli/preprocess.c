/* The options that say how images are prepared for a model. */
#include "cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const crop_modes[] = {
    [BX_CROP_CENTER] = "center", [BX_CROP_SQUASH] = "squash", [BX_CROP_BORDER] = "border", NULL};
static const char *const filters[] = {[BX_FILTER_BICUBIC] = "bicubic",
                                      [BX_FILTER_BILINEAR] = "bilinear",
                                      [BX_FILTER_NEAREST] = "nearest",
                                      [BX_FILTER_LANCZOS] = "lanczos",
                                      NULL};

void read_size(const command *self, const char *text, int64_t *height, int64_t *width) {
    char *end = NULL;
    *height = *width = strtoll(text, &end, 10);
    if (*end == 'x') *width = strtoll(end + 1, &end, 10);
    if (*end || *height < 1 || *width < 1)
        exit_with_usage(self, "--size takes a side, or a height and a width as in 64x192, not '%s'", text);
}

/* A number or a fraction, which `*text` moves past. NaN if there is none. */
static double read_fraction(const char **text) {
    char *end = NULL;
    double value = strtod(*text, &end);
    if (end == *text) return NAN;
    if (*end == '/') value /= strtod(end + 1, &end);
    *text = end;
    return value;
}

static void read_statistic(const command *self, const char *name, const char *text, double values[3]) {
    const char *at = text;
    values[0] = values[1] = values[2] = read_fraction(&at);
    for (int c = 1; c < 3 && at[0] == ','; c++) {
        at++;
        values[2] = NAN;
        values[c] = read_fraction(&at);
    }
    for (int c = 0; c < 3; c++)
        if (*at || !(fabs(values[c]) <= 1))
            exit_with_usage(
                self,
                "--%s takes one number or three, for pixels from 0 to 1, as in 0.5 or 123.7/255: not '%s'",
                name, text);
}

static void apply_flags(const command *self, const preprocess_flags *flags, bx_preprocess_opts *opts) {
    if (flags->size) read_size(self, flags->size, &opts->height, &opts->width);
    if (flags->mean) read_statistic(self, "mean", flags->mean, opts->mean);
    if (flags->std) read_statistic(self, "std", flags->std, opts->std);
    if (flags->std && opts->std[0] <= 0)
        exit_with_usage(self, "--std must be positive, not '%s'", flags->std);
    if (flags->crop_mode) opts->crop_mode = read_choice(self, "crop-mode", flags->crop_mode, crop_modes);
    if (flags->crop_mode && opts->crop_mode != BX_CROP_CENTER) opts->crop_pct = 1;
    if (flags->crop_pct) opts->crop_pct = flags->crop_pct;
    if (flags->interpolation)
        opts->interpolation = read_choice(self, "interpolation", flags->interpolation, filters);
}

bool has_preprocess_flags(const preprocess_flags *flags) {
    return flags->size || flags->mean || flags->std || flags->crop_mode || flags->crop_pct ||
           flags->interpolation;
}

bx_status apply_preprocess_flags(const command *self, const preprocess_flags *flags, bx_config *config) {
    bx_preprocess_opts opts = {sizeof opts};
    bx_config_preprocess(config, &opts);
    apply_flags(self, flags, &opts);
    return bx_config_set_preprocess(config, &opts);
}

static void print_statistic(char text[64], const double *values, int channels) {
    (void)snprintf(text, 64, channels == 1 ? "%.4g" : "%.4g,%.4g,%.4g", values[0], values[1], values[2]);
}

static void note_assumption(const char *source, const char *whose, const bx_preprocess_opts *opts) {
    char mean[64], std[64];
    print_statistic(mean, opts->mean, opts->channels);
    print_statistic(std, opts->std, opts->channels);
    note("%s does not say how its images are prepared, and has no preprocessor_config.json beside it. "
         "Assuming %s preprocessing where no option is given: --size %" PRId64 "x%" PRId64
         " --mean %s --std %s --crop-mode %s --crop-pct %g --interpolation %s",
         source, whose, opts->height, opts->width, mean, std,
         crop_modes[opts->crop_mode == BX_CROP_CENTER_FLOOR ? BX_CROP_CENTER : opts->crop_mode],
         opts->crop_pct, filters[opts->interpolation]);
}

bx_status settle_preprocessing(const command *self, const preprocess_flags *flags, const char *source,
                               bool is_assumed, bx_config *config) {
    bx_preprocess_opts opts = {sizeof opts};
    if ((has_preprocess_flags(flags) && apply_preprocess_flags(self, flags, config)) ||
        bx_config_preprocess(config, &opts))
        return bx_last_status();
    if (is_assumed && !(flags->mean && flags->std && (flags->crop_mode || flags->crop_pct)))
        note_assumption(source, is_onnx(source) ? "ImageNet's" : "its family's", &opts);
    return BX_OK;
}
