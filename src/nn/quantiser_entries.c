/* A quantised weight in a dictionary. docs/quantization.md gives the entries. */
#include "nn/quantiser.h"

#include "base/memory.h"
#include "base/text.h"
#include "core/level.h"
#include "ops/rules.h"

#include <borax/quantize.h>
#include <borax/reduce.h>

#include <math.h>

typedef enum entry {
    PRODUCT,
    SCALE,
    INPUT_SCALE,
    INPUT_ZERO,
    SMOOTHING,
    CORRECTION,
    ROUNDS_SHORTCUT,
    ENTRIES
} entry;

static const char *const endings[ENTRIES] = {".product",   ".scale",      ".input_scale",    ".input_zero",
                                             ".smoothing", ".correction", ".rounds_shortcut"};

enum {
    LONGEST_KEY = 1024
};

typedef struct entry_key {
    char text[LONGEST_KEY];
} entry_key;

/* Empty if it is too long. */
static entry_key key_of(const char *key, size_t length, const char *ending) {
    entry_key joined = {""};
    if (snprintf(joined.text, sizeof joined.text, "%.*s%s", (int)length, key, ending) >= LONGEST_KEY)
        *joined.text = 0;
    return joined;
}

static bool has_entry(const bx_dict *dict, const char *key, size_t length, const char *ending) {
    entry_key joined = key_of(key, length, ending);
    return *joined.text && bx_dict_has(dict, joined.text);
}

bool bxi_has_quantiser_entries(const bx_dict *dict, const char *key) {
    return has_entry(dict, key, strlen(key), endings[PRODUCT]) &&
           has_entry(dict, key, strlen(key), endings[INPUT_SCALE]);
}

bool bxi_is_quantiser_entry(const bx_dict *dict, const char *key) {
    const char *ending = strrchr(key, '.');
    for (entry i = 0; ending && i < ENTRIES; i++)
        if (!strcmp(ending, endings[i]))
            return has_entry(dict, key, (size_t)(ending - key), endings[INPUT_SCALE]) &&
                   has_entry(dict, key, (size_t)(ending - key), "");
    return false;
}

/* ---- Storing ---- */

static bx_tensor *number_as(double number, bx_dtype dtype) {
    return bx_full(BX_RANK0, number, BX_OPTS(tensor, .dtype = dtype));
}

bx_status bxi_store_quantised(bx_dict *dict, const char *key, bx_tensor *weight) {
    if (strlen(key) + strlen(endings[ROUNDS_SHORTCUT]) >= LONGEST_KEY)
        return bxi_fail(BX_ERROR_ARGUMENT, "the key '%.60s...' is too long for a quantized weight", key);
    const bxi_quantiser *self = bxi_quantiser_of(weight);
    bx_scope scope = bx_scope_begin();
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_tensor *values[ENTRIES] = {
        [PRODUCT] = number_as(self->kind, BX_U8),
        [INPUT_SCALE] = number_as(self->input.scale, BX_F32),
        [INPUT_ZERO] = number_as(self->input.zero, self->dtype == BX_I8 ? BX_U8 : self->dtype),
        [SMOOTHING] = self->smoothing,
        [CORRECTION] = self->correction,
        [ROUNDS_SHORTCUT] = self->rounds_shortcut ? number_as(true, BX_BOOL) : NULL};
    /* A weight that is being trained moves by less than a level at each step, so it keeps all its digits. */
    if (!weight->variable->optimizer_count) {
        weight = bxi_smoothed_weight(self, weight, false);
        values[SCALE] =
            bxi_filter_scales(weight, bxi_axes_but(weight, bxi_filter_axis(self->kind)), self->dtype);
        weight = bx_quantize(weight, values[SCALE], NULL, self->dtype);
    }
    bxi_context = saved;
    if (!bxi_failed()) bx_dict_set(dict, key, weight);
    for (entry i = 0; i < ENTRIES && !bxi_failed(); i++)
        if (values[i]) bx_dict_set(dict, key_of(key, strlen(key), endings[i]).text, values[i]);
    return bxi_scope_finish(scope);
}

/* ---- Restoring ---- */

static bool is_vector(const bx_tensor *x) {
    return bx_rank(x) == 1 && bx_numel(x) > 0 && bx_dtype_of(x) == BX_F32;
}

static bool is_above(bx_tensor *x, double least) {
    return bx_item(bx_min(x, NULL)) > least && isfinite(bx_item(bx_max(x, NULL)));
}

/* NULL if nothing is. */
static const char *what_is_wrong(bx_tensor *const *values, const bx_tensor *weight) {
    for (entry i = 0; i < ENTRIES; i++)
        if (i == PRODUCT || i == INPUT_SCALE || i == INPUT_ZERO
                ? !values[i] || bx_rank(values[i]) != 0
                : i == ROUNDS_SHORTCUT && values[i] && bx_rank(values[i]) != 0)
            return endings[i];
    if (bx_dtype_of(values[PRODUCT]) != BX_U8 || bx_item(values[PRODUCT]) > BXI_LAYER_MATMUL)
        return endings[PRODUCT];
    bxi_layer_kind kind = (bxi_layer_kind)bx_item(values[PRODUCT]);
    int rank = bx_rank(weight);
    if (bx_numel(weight) == 0 ||
        (kind == BXI_LAYER_CONV ? rank < 3 || rank > 2 + BX_MAX_SPATIAL_RANK : rank != 2))
        return endings[PRODUCT];
    if (bx_dtype_of(values[INPUT_SCALE]) != BX_F32 || !is_above(values[INPUT_SCALE], 0))
        return endings[INPUT_SCALE];
    bool is_e4m3 = bx_dtype_of(values[INPUT_ZERO]) == BX_E4M3;
    if (is_e4m3 ? bx_item(values[INPUT_ZERO]) != 0 : bx_dtype_of(values[INPUT_ZERO]) != BX_U8)
        return endings[INPUT_ZERO];

    int64_t filters = bx_dim(weight, bxi_filter_axis(kind)),
            channels = bx_dim(weight, !bxi_filter_axis(kind));
    bx_tensor *scale = values[SCALE], *smoothing = values[SMOOTHING], *correction = values[CORRECTION];
    bool has_levels = bx_dtype_of(weight) == (is_e4m3 ? BX_E4M3 : BX_I8);
    if (!has_levels && (scale || !bxi_is_float(bx_dtype_of(weight)) || bx_dtype_of(weight) == BX_E4M3))
        return endings[SCALE];
    if (has_levels &&
        (!scale || bx_dtype_of(scale) != BX_F32 || bx_rank(scale) != rank || bx_numel(scale) != filters ||
         bx_dim(scale, bxi_filter_axis(kind)) != filters || !is_above(scale, 0)))
        return endings[SCALE];
    if (correction &&
        (!is_vector(correction) || bx_numel(correction) != filters || !is_above(correction, -INFINITY)))
        return endings[CORRECTION];
    if (!smoothing) return NULL;
    int64_t groups = kind == BXI_LAYER_CONV ? bx_numel(smoothing) / channels : 1;
    bool fits = is_vector(smoothing) && bx_numel(smoothing) == groups * channels && filters % groups == 0 &&
                is_above(smoothing, 0);
    return fits && !values[ROUNDS_SHORTCUT] ? NULL : endings[SMOOTHING];
}

/* A copy, so that it keeps no file mapped. */
static bx_tensor *kept(bx_tensor *vector) {
    return vector ? bx_keep(bx_mul_scalar(bx_to_device(vector, BX_CPU), 1)) : NULL;
}

bxi_quantiser *bxi_restore_quantised(const bx_dict *dict, const char *key, bx_tensor **weight) {
    bx_tensor *values[ENTRIES] = {0};
    for (entry i = 0; i < ENTRIES; i++)
        if (has_entry(dict, key, strlen(key), endings[i]))
            values[i] = bx_dict_get(dict, key_of(key, strlen(key), endings[i]).text);
    *weight = bx_dict_get(dict, key);
    const char *wrong = bxi_failed() ? NULL : what_is_wrong(values, *weight);
    if (wrong && !bxi_failed())
        bxi_raise(BX_ERROR_FORMAT, "'%s%s' is missing, or does not fit that quantized weight", key, wrong);
    if (bxi_failed()) return NULL;
    bxi_quantiser *self = bxi_quantiser_new((bxi_layer_kind)bx_item(values[PRODUCT]),
                                            bx_dtype_of(values[INPUT_ZERO]) == BX_E4M3 ? BX_E4M3 : BX_I8);
    if (!self) return NULL;
    self->input =
        (bxi_input_levels){.scale = bx_item(values[INPUT_SCALE]), .zero = bx_item(values[INPUT_ZERO])};
    self->smoothing = kept(values[SMOOTHING]);
    self->correction = kept(values[CORRECTION]);
    self->rounds_shortcut = values[ROUNDS_SHORTCUT] && bx_item(values[ROUNDS_SHORTCUT]) != 0;
    if (values[SCALE]) *weight = bxi_smoothed_weight(self, bx_dequantize(*weight, values[SCALE], NULL), true);
    if (!bxi_failed()) return self;
    bxi_release(self);
    return NULL;
}
