/* Fitting a model's preprocessing to a run's images, so that nothing in them is lost on the way in. */
#include "data/dataset.h"
#include "data/draws.h"
#include "predict/ports.h"
#include "train/run.h"

#include <math.h>

enum {
    MOST_MEASURED_IMAGES = 256
};

/* Sums over images, of means over their values from 0 to 1. */
typedef struct moments {
    double images, value, square;
    bool is_deep;
} moments;

static bx_status add_image(moments *sums, const bx_dataset *dataset, int64_t index) {
    bx_scope scope = bx_scope_begin();
    bxi_pixels image;
    bxi_field fields[BX_MAX_FIELDS];
    if (bxi_dataset_read_image(dataset, index, 0, &image, fields) == BX_OK) {
        int64_t length = image.width * image.channels;
        double white = bxi_pixels_white(&image), share = 1 / (double)(image.height * length);
        for (int64_t y = 0; y < image.height; y++)
            for (int64_t i = 0; i < length; i++) {
                double value = bxi_pixel_value(&image, y, i) / white;
                sums->value += share * value;
                sums->square += share * value * value;
            }
        sums->images++;
        sums->is_deep |= image.is_deep;
    }
    return bxi_scope_finish(scope);
}

/*
 * A sensor's 12 bits fill a sixteenth of a 16-bit file's range. With a photo's statistics the model would see
 * nearly constant images, and half precision would round their detail away.
 */
bx_status bxi_input_measure(bxi_run *run) {
    if (!run->opts.config || run->opts.keep_preprocessing || run->preprocess.depth > 8) return BX_OK;
    bxi_image_port port;
    if (bxi_find_image_port(run->model, &port) && port.dtype == BX_U8) return BX_OK;
    const bx_dataset *dataset = run->training;
    moments sums = {.is_deep = dataset->source->is_deep};
    for (int64_t i = 0; i < dataset->count && i < MOST_MEASURED_IMAGES; i++) {
        BXI_TRY(add_image(&sums, dataset, bxi_shuffled(0, dataset->count, i)));
        if (!sums.is_deep) return BX_OK;
    }
    double mean = sums.value / sums.images, variance = sums.square / sums.images - mean * mean;
    run->recipe.pixel_mean = mean;
    run->recipe.pixel_std = fmax(sqrt(fmax(variance, 0)), 1.0 / UINT16_MAX);
    return BX_OK;
}

bx_status bxi_input_adapt(bxi_run *run) {
    const bxi_recipe *recipe = &run->recipe;
    bx_preprocess_opts *input = &run->preprocess;
    if (!run->opts.config || (recipe->whole_image == 0 && recipe->pixel_std == 0)) return BX_OK;
    if (recipe->whole_image != 0) {
        /* Squashing loses only the ratio of the sides, and leaves the model the most pixels to look at. */
        if (input->crop_mode != BX_CROP_BORDER) input->crop_mode = BX_CROP_SQUASH;
        input->crop_pct = 1;
    }
    for (size_t c = 0; recipe->pixel_std != 0 && c < BXI_COUNT(input->mean); c++) {
        input->depth = 16;
        input->mean[c] = recipe->pixel_mean;
        input->std[c] = recipe->pixel_std;
    }
    return bx_config_set_preprocess(run->opts.config, input);
}
