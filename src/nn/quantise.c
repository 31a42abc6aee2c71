/*
 * Quantising a trained module. Probes stand in for its layers during three passes over the batches:
 *
 * 1. They observe the float module, which gives each layer its candidate levels.
 * 2. They add their rounding errors, times knobs that are zero. One backward pass then tells, for every layer
 *    at once, how far its errors would move the outputs. The most harmful layers are left in float.
 * 3. They find the mean of each chosen layer's error, which a correction of its bias then takes back.
 */
#include "nn/probe.h"

#include "base/options.h"
#include "core/level.h"
#include "ops/rules.h"

#include <borax/gradient.h>
#include <borax/quantize.h>
#include <borax/random.h>
#include <borax/reduce.h>

#include <float.h>
#include <math.h>
#include <stdlib.h>

#define DEFAULT_TOLERANCE 0.1
#define SMOOTHING_GAIN 0.5   /* of the harm, to be worth an input that no other layer can share */
#define NEGLIGIBLE_HARM 2e-3 /* of the tolerance's square */
#define SHORTCUT_LOSS 1.1    /* by which rounded shortcuts may raise an error that is over the tolerance */

enum {
    PROBED_SAMPLES = 32,
    /* What quantising saves on one element of an activation or a weight, in multiplications. */
    ELEMENT_COST = 32,
    SHORTCUT_PASSES = 4, /* two comparisons, each of two runs */
};

typedef struct calibration {
    bx_module *module;
    bx_quantize_opts opts;
    bx_list batches;
    size_t inputs, outputs, batch_count, probed_batches;
    bxi_probing does;
    bxi_probe **probes;
    size_t probe_count;
    int64_t done, total;
} calibration;

static bx_list batch_at(const calibration *self, bx_list batches, size_t index) {
    return (bx_list){self->inputs, batches.items + index * self->inputs};
}

/* The outputs, which the innermost scope owns. NULL on failure. */
static bx_tensor **run_batch(calibration *self, bx_list batch) {
    bx_tensor **outputs = bxi_scope_tensors(self->outputs);
    if (!outputs || bx_forward_many(self->module, batch, outputs, self->outputs)) return NULL;
    if (!self->opts.progress || self->opts.progress(++self->done, self->total, self->opts.context))
        return outputs;
    bxi_raise(BX_ERROR_CANCELED, "it was stopped");
    return NULL;
}

typedef enum standing {
    AS_FLOAT,
    AS_PROBES,
    AS_CHOSEN,
} standing;

static void install(const calibration *self, standing how) {
    for (size_t i = 0; i < self->probe_count; i++) {
        bxi_probe *probe = self->probes[i];
        bxi_quantiser *chosen = probe->chosen ? probe->chosen->quantiser : NULL;
        bxi_set_quantiser(probe->weight, bxi_retain(how == AS_PROBES   ? &probe->shown
                                                    : how == AS_CHOSEN ? chosen
                                                                       : NULL));
    }
}

static bx_status run_pass(calibration *self, bxi_probing does) {
    install(self, AS_PROBES);
    self->does = does;
    for (size_t batch = 0; batch < self->batch_count; batch++) {
        bx_scope scope = bx_scope_begin();
        run_batch(self, batch_at(self, self->batches, batch));
        BXI_TRY(bxi_scope_finish(scope));
    }
    return BX_OK;
}

/* ---- Comparing with the float module ---- */

static bool is_compared(const bx_tensor *output) {
    return bxi_is_float(bx_dtype_of(output)) && bx_numel(output) > 0;
}

/* Sums over the elements of one output. */
typedef struct moments {
    double count, sum, squares, differences;
} moments;

static double sum_of_squares(bx_tensor *x) {
    return bx_item(bx_sum(bx_square(bx_cast(x, BX_F64)), NULL));
}

static void add_moments(moments *sums, bx_tensor *wanted) {
    sums->count += (double)bx_numel(wanted);
    sums->sum += bx_item(bx_sum(bx_cast(wanted, BX_F64), NULL));
    sums->squares += sum_of_squares(wanted);
}

/* The count times the variance. An output that never varies is measured against its size instead. */
static double spread_of(moments sums) {
    double spread = sums.squares - sums.sum * sums.sum / sums.count;
    return spread > sums.squares * FLT_EPSILON ? spread : sums.squares > 0 ? sums.squares : sums.count;
}

typedef struct comparison {
    moments *of_outputs;
    double positions, agreeing;
} comparison;

static void compare_outputs(const calibration *self, bx_tensor **wanted, bx_tensor **found,
                            comparison *sums) {
    for (size_t i = 0; i < self->outputs; i++) {
        /* One whose shape depends on its values, as detections' does, may differ in that too. */
        if (!is_compared(wanted[i]) || !bxi_shape_equal(&wanted[i]->array->shape, &found[i]->array->shape))
            continue;
        add_moments(&sums->of_outputs[i], wanted[i]);
        sums->of_outputs[i].differences += sum_of_squares(bx_sub(bxi_widen(found[i]), bxi_widen(wanted[i])));
        if (i > 0 || bx_rank(wanted[i]) < 2 || bx_dim(wanted[i], 1) < 2) continue;
        bx_tensor *agrees = bx_equal(bx_argmax(wanted[i], BX_OVER(1)), bx_argmax(found[i], BX_OVER(1)));
        sums->positions += (double)bx_numel(agrees);
        sums->agreeing += bx_item(bx_sum(agrees, NULL));
    }
}

/* Sets the error and the agreement. */
static bx_status compare(calibration *self, bx_list batches, size_t count, bx_quantize_info *info) {
    comparison sums = {.of_outputs = bxi_scope_alloc(self->outputs, sizeof(moments))};
    if (!sums.of_outputs) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        bx_scope scope = bx_scope_begin();
        install(self, AS_FLOAT);
        bx_tensor **wanted = run_batch(self, batch_at(self, batches, i));
        install(self, AS_CHOSEN);
        bx_tensor **found = wanted ? run_batch(self, batch_at(self, batches, i)) : NULL;
        if (found) compare_outputs(self, wanted, found, &sums);
        BXI_TRY(bxi_scope_finish(scope));
    }
    double squared = 0, compared = 0;
    for (const moments *output = sums.of_outputs; output < sums.of_outputs + self->outputs; output++) {
        if (output->count > 0) squared += output->differences / spread_of(*output);
        compared += output->count > 0;
    }
    info->error = compared > 0 ? sqrt(squared / compared) : NAN;
    info->agreement = sums.positions > 0 ? sums.agreeing / sums.positions : NAN;
    return BX_OK;
}

/* ---- Each layer's harm ---- */

/* A sum of the outputs with random weights. On average, its change squared is their relative error squared.
 */
static bx_tensor *random_projection(const calibration *self, bx_tensor **outputs, uint64_t seed) {
    bx_tensor *sum = NULL;
    double count = 0;
    for (size_t i = 0; i < self->outputs; i++) {
        if (!is_compared(outputs[i])) continue;
        moments sums = {0};
        add_moments(&sums, bx_stop_gradient(outputs[i]));
        /* Drawn on the CPU, so that both devices choose alike. */
        bx_tensor *generator = bx_generator(seed * self->outputs + i, BX_CPU);
        bx_tensor *weights =
            bx_normal(generator, bx_shape_of(outputs[i]), 0, 1 / sqrt(spread_of(sums)), NULL);
        bx_free(generator);
        sum = bxi_add_terms(
            sum, bx_sum(bx_mul(outputs[i], bx_to_device(weights, bx_device_of(outputs[i]))), NULL));
        count++;
    }
    if (!sum) bxi_raise(BX_ERROR_ARGUMENT, "the module has no float output by which to judge its layers");
    return sum ? bx_mul_scalar(sum, 1 / sqrt(count)) : NULL;
}

static bx_status measure_harm(calibration *self, bx_list knobs, bxi_probe_variant **variants, size_t batch) {
    bx_scope scope = bx_scope_begin();
    bx_tape *tape = bx_record(knobs);
    bx_tensor **outputs = run_batch(self, batch_at(self, self->batches, batch));
    bx_tensor *projection = outputs ? random_projection(self, outputs, batch) : NULL;
    const bx_grads *grads = projection ? bx_backward(tape, projection) : NULL;
    for (size_t i = 0; i < knobs.count && !bxi_failed(); i++)
        variants[i]->harm += sum_of_squares(bx_grad(grads, knobs.items[i])) / (double)self->probed_batches;
    return bxi_scope_finish(scope);
}

static bx_status measure_harms(calibration *self) {
    bx_tensor **knobs = bxi_scope_tensors(self->probe_count * BXI_VARIANTS);
    bxi_probe_variant **variants =
        (bxi_probe_variant **)bxi_scope_alloc(self->probe_count * BXI_VARIANTS, sizeof(bxi_probe_variant *));
    if (!knobs || !variants) return BX_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < self->probe_count; i++) {
        BXI_TRY(bxi_probe_make_variants(self->probes[i], self->opts.dtype));
        for (bxi_probe_variant *variant = self->probes[i]->variants;
             variant < self->probes[i]->variants + BXI_VARIANTS; variant++) {
            if (!variant->quantiser) continue;
            knobs[count] = variant->knobs;
            variants[count++] = variant;
        }
    }
    if (!count)
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "the module ran no convolution or dense layer with a float parameter as its weight");
    self->does = BXI_DISTURBING;
    for (size_t batch = 0; batch < self->probed_batches; batch++)
        BXI_TRY(measure_harm(self, (bx_list){count, knobs}, variants, batch));
    return BX_OK;
}

/* ---- Choosing ---- */

static double harm_for_gain(const bxi_probe *probe) {
    if (!probe->chosen) return INFINITY;
    double weights = (double)bx_numel(probe->weight) * (double)probe->calls;
    return probe->chosen->harm / (probe->multiplications + ELEMENT_COST * (probe->elements + weights));
}

static int by_harm_for_gain(const void *a, const void *b) {
    const bxi_probe *first = *(bxi_probe *const *)a, *second = *(bxi_probe *const *)b;
    if (harm_for_gain(first) != harm_for_gain(second))
        return harm_for_gain(first) < harm_for_gain(second) ? -1 : 1;
    return first->weight->variable->id < second->weight->variable->id ? -1 : 1;
}

/* The errors of different layers are taken to be independent, so their squares add up. */
static void choose_layers(calibration *self) {
    double budget = self->opts.tolerance * self->opts.tolerance;
    double negligible = NEGLIGIBLE_HARM * fmin(budget, DEFAULT_TOLERANCE * DEFAULT_TOLERANCE);
    for (size_t i = 0; i < self->probe_count; i++) {
        bxi_probe_variant *plain = &self->probes[i]->variants[BXI_PLAIN],
                          *smoothed = &self->probes[i]->variants[BXI_SMOOTHED];
        bool smooths =
            smoothed->quantiser && smoothed->harm < SMOOTHING_GAIN * plain->harm && plain->harm > negligible;
        bxi_probe_variant *better = smooths ? smoothed : plain;
        self->probes[i]->chosen = better->quantiser && !isnan(better->harm) ? better : NULL;
    }
    qsort((void *)self->probes, self->probe_count, sizeof(bxi_probe *), by_harm_for_gain);
    for (size_t i = 0; i < self->probe_count && self->probes[i]->chosen; i++) {
        bxi_probe *probe = self->probes[i];
        bxi_log(BX_LOG_DEBUG, "a weight of %s adds an error of %.4f, or %.4f if smoothed",
                BXI_SHAPE_TEXT(probe->weight->array->shape), sqrt(probe->variants[BXI_PLAIN].harm),
                sqrt(probe->variants[BXI_SMOOTHED].harm));
        if (probe->chosen->harm <= budget)
            budget -= probe->chosen->harm;
        else
            probe->chosen = NULL;
    }
}

static void round_shortcuts(const calibration *self, bool rounds) {
    for (size_t i = 0; i < self->probe_count; i++) {
        bxi_probe *probe = self->probes[i];
        if (probe->chosen == &probe->variants[BXI_PLAIN]) probe->chosen->quantiser->rounds_shortcut = rounds;
    }
}

/* A residual network's activations stay 8-bit only if its shortcuts are rounded too, which some cannot bear.
 */
static bx_status choose_shortcuts(calibration *self) {
    bx_quantize_info rounded, exact;
    round_shortcuts(self, true);
    BXI_TRY(compare(self, self->batches, self->probed_batches, &rounded));
    if (rounded.error <= self->opts.tolerance) {
        self->done += SHORTCUT_PASSES / 2 * (int64_t)self->probed_batches;
        return BX_OK;
    }
    round_shortcuts(self, false);
    BXI_TRY(compare(self, self->batches, self->probed_batches, &exact));
    round_shortcuts(self, rounded.error <= SHORTCUT_LOSS * exact.error);
    return BX_OK;
}

/* ---- The whole ---- */

static bx_status make_probes(calibration *self) {
    bx_list parameters = bx_module_parameters(self->module);
    if (!(self->probes = (bxi_probe **)bxi_scope_alloc(parameters.count, sizeof(bxi_probe *))))
        return BX_ERROR_MEMORY;
    for (size_t i = 0; i < parameters.count; i++)
        if (bxi_quantiser_of(parameters.items[i]))
            return bxi_fail(BX_ERROR_ARGUMENT,
                            "the module is quantized already: start from its float weights");
    for (size_t i = 0; i < parameters.count; i++) {
        bx_tensor *weight = parameters.items[i];
        if (bx_rank(weight) < 2 || bx_numel(weight) == 0 || !bxi_is_float(bx_dtype_of(weight))) continue;
        if (!(self->probes[self->probe_count] = bxi_probe_new(weight, &self->does))) return BX_ERROR_MEMORY;
        self->probe_count++;
    }
    return bx_scope_status();
}

static void count_layers(const calibration *self, bx_quantize_info *info) {
    double all = 0, quantised = 0;
    for (size_t i = 0; i < self->probe_count; i++) {
        const bxi_probe *probe = self->probes[i];
        info->layers += probe->calls > 0;
        info->quantized += probe->chosen != NULL;
        all += probe->multiplications;
        if (probe->chosen) quantised += probe->multiplications;
    }
    info->quantized_work = quantised / all;
}

static bx_status quantise(calibration *self, bx_quantize_info *info) {
    bx_list judged = self->opts.held_out.count ? self->opts.held_out : self->batches;
    size_t judged_batches = !info                       ? 0
                            : self->opts.held_out.count ? judged.count / self->inputs
                                                        : self->probed_batches;
    self->total =
        (int64_t)(2 * self->batch_count + (1 + SHORTCUT_PASSES) * self->probed_batches + 2 * judged_batches);
    BXI_TRY(make_probes(self));
    BXI_TRY(run_pass(self, BXI_OBSERVING));
    BXI_TRY(measure_harms(self));
    choose_layers(self);
    BXI_TRY(choose_shortcuts(self));
    BXI_TRY(run_pass(self, BXI_CORRECTING));
    for (size_t i = 0; i < self->probe_count; i++) BXI_TRY(bxi_probe_keep_correction(self->probes[i]));
    if (!info) return BX_OK;
    count_layers(self, info);
    return compare(self, judged, judged_batches, info);
}

/* Whether some image has more than one colour or, for inputs of fewer axes, some two elements differ. */
static bool shows_something(bx_tensor *x) {
    if (!x || bx_numel(x) == 0 || bxi_is_complex(bx_dtype_of(x))) return x && bx_numel(x) > 0;
    bx_scope scope = bx_scope_begin();
    bool is_image = bx_rank(x) > 3 && bx_numel(x) > bx_dim(x, 0) * bx_dim(x, 1);
    bxi_axis_mask axes = ((1U << bx_rank(x)) - 1) & (is_image ? ~3U : ~0U);
    bool varies = bx_item(bx_any(bx_not_equal(bxi_min_over(x, axes), bxi_max_over(x, axes)), NULL)) != 0;
    bxi_scope_finish(scope);
    return varies;
}

static bx_status check_batches(const calibration *self, bx_list batches, const char *role) {
    if (batches.count % self->inputs || (batches.count && !batches.items))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "the module takes %zu inputs, so %zu tensors are not whole %s batches", self->inputs,
                        batches.count, role);
    for (size_t i = 0; i < batches.count; i++)
        if (batches.items[i] || i % self->inputs == 0) BXI_TRY(bxi_check_input(batches.items[i]));
    return BX_OK;
}

static bx_status start(calibration *self, const bx_quantize_opts *opts) {
    BXI_TRY(bx_module_check(self->module));
    BXI_TRY(bxi_check_not_recording("bx_module_quantize"));
    BXI_TRY(BXI_READ_OPTIONS(self->opts, opts));
    if (!self->opts.dtype) self->opts.dtype = BX_I8;
    if (self->opts.tolerance == 0) self->opts.tolerance = DEFAULT_TOLERANCE;
    if (self->opts.dtype != BX_I8 && self->opts.dtype != BX_E4M3)
        return bxi_fail(BX_ERROR_DTYPE, "it quantizes to i8 or e4m3, not %s",
                        bx_dtype_name(self->opts.dtype));
    if (!(self->opts.tolerance > 0))
        return bxi_fail(BX_ERROR_ARGUMENT, "the tolerance, %g, is not positive", self->opts.tolerance);
    self->inputs = bx_module_input_count(self->module);
    self->outputs = bx_module_output_count(self->module);
    if (!self->inputs || !self->batches.count)
        return bxi_fail(BX_ERROR_ARGUMENT, "there are no batches to calibrate on");
    BXI_TRY(check_batches(self, self->batches, "calibration"));
    BXI_TRY(check_batches(self, self->opts.held_out, "held-out"));
    self->batch_count = self->batches.count / self->inputs;
    for (int64_t samples = 0; samples < PROBED_SAMPLES && self->probed_batches < self->batch_count;) {
        const bx_tensor *first = self->batches.items[self->probed_batches++ * self->inputs];
        samples += bx_rank(first) > 1 ? bx_dim(first, 0) : 1;
    }
    for (size_t i = 0; i < self->batches.count && !bxi_failed(); i++)
        if (shows_something(self->batches.items[i])) return bx_scope_status();
    BXI_TRY(bx_scope_status());
    return bxi_fail(BX_ERROR_ARGUMENT,
                    "every calibration input is empty or all one color: give it typical inputs");
}

bx_status bx_module_quantize(bx_module *module, bx_list batches, bx_quantize_info *info,
                             const bx_quantize_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("module_quantize");
    calibration self = {.module = module, .batches = batches};
    bx_quantize_info found = {.size = sizeof found};
    if (start(&self, opts) || bxi_outdate_plans(module)) return bxi_scope_finish(scope);
    bxi_dispatch_context saved = bxi_suspend_transforms();
    const int *modes = bxi_module_save_modes(module);
    if (modes && !bx_module_set_mode(module, BX_MODE_EVAL) && !quantise(&self, info ? &found : NULL) && info)
        bxi_write_result(info, &found, sizeof found);
    bxi_module_restore_modes(module, modes);
    bxi_context = saved;
    install(&self, bxi_failed() ? AS_FLOAT : AS_CHOSEN);
    for (size_t i = 0; i < self.probe_count; i++) bxi_release(self.probes[i]);
    return bxi_scope_finish(scope);
}
