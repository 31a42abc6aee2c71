/*
 * Checks one call of the very plan that was timed: its outputs, every gradient and every variable's change.
 *
 * The reference is the same call, op by op in f32. How far a right answer may lie from it depends on the
 * model, which may amplify rounding or flip relus, so that is measured. The reference runs again, with
 * every parameter and input nudged by as much as the workload's precision rounds, a few times each way. A
 * result may differ by a few times the spread that this gives it. Only f32 kernels take part in that, so a
 * wrong half-precision kernel cannot widen the bound of an output or of a weight's gradient.
 */
#include "bench.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A nudge stands for rounding a layer's weights. The real call rounds its input and output too. */
#define ALLOWED_SPREADS 3
/* A result with few degrees of freedom, such as a narrow layer's, may by chance move little under one nudge.
 */
#define NUDGES 3
#define F32_ROUNDING 0x1p-24
#define F32_TOLERANCE 1e-4

typedef struct number_format {
    double nudge;     /* relative */
    double tolerance; /* allowed whatever the spread, which for a few elements may be small by chance */
} number_format;

static number_format format_of(const subject *timed) {
    const workload *what = timed->what;
    bx_list parameters = timed->model ? bx_module_parameters(timed->model) : BX_NO_TENSORS;
    bx_dtype dtype = what->dtype || !parameters.count ? what->dtype : bx_dtype_of(parameters.items[0]);
    if (what->kind->is_exact) return (number_format){0};
    /* An activation's levels span its largest values, so they are coarse for a typical one. */
    if (what->levels)
        return (number_format){.nudge = what->levels == BX_I8 ? 0x1p-5 : 0x1p-4, .tolerance = 4 * 0x1p-8};
    if (dtype == BX_BF16 || what->precision == BX_PRECISION_BF16)
        return (number_format){.nudge = 0x1p-8, .tolerance = 4 * 0x1p-8};
    if (dtype == BX_F16 || what->precision == BX_PRECISION_F16 || what->precision == BX_PRECISION_TF32)
        return (number_format){.nudge = 0x1p-11, .tolerance = 4 * 0x1p-11};
    /* In f32 the sums round too, not only their terms. */
    return (number_format){.nudge = 16 * F32_ROUNDING, .tolerance = F32_TOLERANCE};
}

typedef struct checker {
    subject reference;
    number_format format;
    bx_dict *first_variables, *first_optimizer; /* the state before any call */
    verdict *verdict;
} checker;

/* Ends a scope, and passes its error on. */
static void end_scope(bx_scope scope) {
    if (bx_scope_end(scope) != BX_OK) bx_raise(bx_last_status(), bx_last_error());
}

/* ---- One call's results, by name ---- */

static void add_result(bx_dict *results, const char *kind, const char *owner, bx_tensor *value) {
    char name[NAME_SIZE];
    (void)snprintf(name, sizeof name, "%s%s", kind, owner);
    bx_dict_set(results, name, value);
}

/* The first step leaves each gradient in the optimiser's state, so the plan need not give them out. */
static void add_gradients(bx_dict *results, const subject *self) {
    const update_rule *rule = self->what->kind->rule;
    const char *const *paths = bx_module_paths(self->model, BX_ROLE_PARAMETER);
    bx_dict *state = bx_dict_new();
    bx_optimizer_store(self->optimizer, state, NULL);
    for (size_t i = 0; paths && i < bx_module_parameters(self->model).count; i++) {
        char key[NAME_SIZE];
        (void)snprintf(key, sizeof key, "optimizer.%s.%s", paths[i], rule->state);
        add_result(results, "the gradient of ", paths[i],
                   bx_mul_scalar(bx_dict_get(state, key), 1 / rule->share));
    }
    bx_dict_free(state);
}

static void add_changes(bx_dict *results, const subject *self, const bx_dict *before, unsigned roles) {
    bx_list variables = bx_module_variables(self->model, roles);
    const char *const *paths = bx_module_paths(self->model, roles);
    for (size_t i = 0; i < variables.count; i++)
        add_result(results, "the change in ", paths[i],
                   bx_sub(variables.items[i], bx_dict_get(before, paths[i])));
}

/* A training step's changes are left to check_updates. The caller frees the result. */
static bx_dict *results_of_call(subject *self) {
    bx_scope scope = bx_scope_begin();
    bx_dict *results = bx_dict_new(), *before = bx_dict_new();
    bool has_state = self->model && (self->optimizer || self->what->kind->changes_state);
    if (has_state) bx_module_store(self->model, before, NULL);
    bx_tensor *outputs[MOST_TENSORS];
    subject_call(self, outputs);
    for (size_t i = 0; i < self->output_count && bx_scope_status() == BX_OK; i++) {
        char position[32];
        (void)snprintf(position, sizeof position, "%zu", i);
        add_result(results, "output ", position, outputs[i]);
    }
    if (self->what->kind->loss) add_gradients(results, self);
    if (has_state)
        add_changes(results, self, before, BX_ROLE_BUFFER | (self->what->kind->loss ? 0 : BX_ROLE_PARAMETER));
    bx_dict_free(before);
    end_scope(scope);
    return results;
}

/* ---- The reference ---- */

static void rewind_state(subject *self, const checker *from) {
    if (self->model) bx_module_restore(self->model, from->first_variables, NULL);
    if (self->optimizer) bx_optimizer_restore(self->optimizer, from->first_optimizer, NULL);
}

static bx_tensor *nudged(bx_tensor *x, bx_tensor *generator, double nudge) {
    bx_scope scope = bx_scope_begin();
    if (!bx_dtype_is_float(bx_dtype_of(x))) return bx_scope_return(scope, x);
    bx_tensor *noise = bx_mul_scalar(bx_uniform(generator, bx_shape_of(x), -1, 1, BX_LIKE(x)), nudge);
    return bx_scope_return(scope, bx_mul(x, bx_add_scalar(noise, 1)));
}

/* Opposite nudges have the same noise, so a relu that rounding could flip is flipped by one of them. */
static bx_dict *reference_results(checker *self, double nudge, uint64_t seed) {
    bx_scope scope = bx_scope_begin();
    subject moved = self->reference;
    moved.nudge = nudge;
    rewind_state(&moved, self);
    bx_tensor *generator = bx_generator(seed, moved.device);
    bx_list parameters = moved.model ? bx_module_parameters(moved.model) : BX_NO_TENSORS;
    for (size_t i = 0; nudge != 0 && i < parameters.count; i++)
        bx_assign(parameters.items[i], nudged(parameters.items[i], generator, nudge));
    for (size_t i = 0; nudge != 0 && i < moved.input_count; i++)
        moved.inputs[i] = nudged(moved.inputs[i], generator, nudge);
    bx_free(generator);
    bx_dict *results = results_of_call(&moved);
    end_scope(scope);
    return results;
}

static void set_up_reference(checker *self, const subject *timed) {
    subject *reference = &self->reference;
    *reference = (subject){.what = timed->what, .options = timed->options, .is_reference = true};
    reference->device = timed->what->kind->is_checked_on_cpu ? BX_CPU : timed->device;
    subject_set_up(reference);
    /* Two devices' normal draws agree only to rounding. */
    for (size_t i = 0; timed->what->kind->is_checked_on_cpu && i < timed->input_count; i++)
        reference->inputs[i] = bx_to_device(timed->inputs[i], BX_CPU);
    self->first_variables = bx_dict_new();
    self->first_optimizer = bx_dict_new();
    if (reference->model)
        bx_module_store(reference->model, self->first_variables, BX_OPTS(module_state, .generators = true));
    if (reference->optimizer) bx_optimizer_store(reference->optimizer, self->first_optimizer, NULL);
}

/* ---- Judging ---- */

/* Root mean squares over a result's elements. */
typedef struct extent {
    double size;   /* of the reference's */
    double scale;  /* what tolerances are a share of */
    double spread; /* how far a nudge moves it */
    double drift;  /* the part of that which lies along it */
} extent;

/* Infinities count as zeros: where two results have the same ones, they agree. */
static double root_mean_square(bx_tensor *x) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *wide = bx_cast(x, BX_F64);
    double sum = bx_item(bx_sum(bx_square(bx_where(bx_isinf(wide), bx_scalar(0), wide)), NULL));
    end_scope(scope);
    return sqrt(sum / fmax(1, (double)bx_numel(x)));
}

static bx_tensor *difference(bx_tensor *found, bx_tensor *expected) {
    bx_tensor *a = bx_cast(bx_to_device(found, bx_device_of(expected)), BX_F64),
              *b = bx_cast(expected, BX_F64);
    return bx_where(bx_equal(a, b), bx_scalar(0), bx_sub(a, b));
}

static double distance(bx_tensor *found, bx_tensor *expected) {
    bx_scope scope = bx_scope_begin();
    double sum = bx_item(bx_sum(bx_square(difference(found, expected)), NULL));
    end_scope(scope);
    return sqrt(sum / fmax(1, (double)bx_numel(expected)));
}

static double share_of_bound(double error, double allowed) {
    return isnan(error) || isnan(allowed) ? INFINITY : error == 0 ? 0 : error / allowed;
}

static void judge(verdict *self, const char *name, double error, double allowed, double scale) {
    double share = share_of_bound(error, allowed);
    if (*self->worst && share <= share_of_bound(self->error, self->allowed)) return;
    self->is_correct = share <= 1;
    self->error = error / (scale > 0 ? scale : 1);
    self->allowed = allowed / (scale > 0 ? scale : 1);
    (void)snprintf(self->worst, sizeof self->worst, "%s", name);
}

static bool is_gradient(const char *name) {
    return !strncmp(name, "the gradient", strlen("the gradient"));
}

static bool share_a_layer(const char *a, const char *b) {
    const char *dot = strrchr(a, '.');
    return dot && !strncmp(a, b, (size_t)(dot - a) + 1) && !strchr(b + (dot - a) + 1, '.') && is_gradient(a);
}

/*
 * A bias's gradient is a sum that may cancel, and before a norm it is zero but for rounding. Its terms are as
 * large as those of the weight beside it, so its scale is that of the layer's largest gradient.
 */
static double scale_of(const bx_dict *exact, const extent *extents, size_t index) {
    const char *name = bx_dict_name(exact, index);
    double scale = extents[index].size;
    for (size_t i = 0; bx_rank(bx_dict_get(exact, name)) == 1 && i < bx_dict_count(exact); i++)
        if (share_a_layer(name, bx_dict_name(exact, i))) scale = fmax(scale, extents[i].size);
    return scale;
}

/* The part of the distance that lies along `expected`, whose root mean square is `size`. */
static double distance_along(bx_tensor *found, bx_tensor *expected, double size) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *b = bx_cast(expected, BX_F64), *terms = bx_mul(difference(found, expected), b);
    double mean = bx_item(bx_mean(bx_where(bx_isinf(b), bx_scalar(0), terms), NULL));
    end_scope(scope);
    return fabs(mean) / size;
}

/*
 * Flipped relus can move an early layer's gradient by half its size. But they move it in no one direction,
 * while a lost or doubled term changes its length. So the error along the true result has a tighter bound.
 */
static void check_result(checker *self, const char *name, bx_tensor *found, bx_tensor *expected, extent of) {
    double floor = self->format.tolerance * of.scale;
    double allowed = ALLOWED_SPREADS * of.spread + floor;
    judge(self->verdict, name, distance(found, expected), allowed, of.scale);
    self->verdict->checked++;
    if (of.size <= F32_TOLERANCE * of.scale) return;
    double drift = fmax(of.drift, of.spread / sqrt((double)bx_numel(expected)));
    allowed = of.spread + (ALLOWED_SPREADS - 1) * drift + floor;
    judge(self->verdict, name, distance_along(found, expected, of.size), allowed, of.scale);
    self->verdict->undecided += allowed >= of.size;
}

static bx_tensor *result_at(const bx_dict *results, size_t index) {
    return bx_dict_get(results, bx_dict_name(results, index));
}

static void widen_spread(extent *of, bx_tensor *moved, bx_tensor *exact) {
    of->spread = fmax(of->spread, distance(moved, exact));
    of->drift = fmax(of->drift, distance_along(moved, exact, of->size));
}

static void widen_by_nudge(checker *self, const bx_dict *exact, double nudge, uint64_t seed,
                           extent *extents) {
    bx_scope scope = bx_scope_begin();
    bx_dict *moved = reference_results(self, nudge, seed);
    for (size_t i = 0; i < bx_dict_count(moved); i++)
        widen_spread(&extents[i], result_at(moved, i), result_at(exact, i));
    bx_dict_free(moved);
    end_scope(scope);
}

/*
 * The gradient of a bias or of a norm's scale sums over every pixel. Roundings that all go one way add up
 * there, which no nudge shows. So these alone may also be as far off as they are op by op in the workload's
 * precision.
 */
static void widen_by_rounding(checker *self, const bx_dict *exact, extent *extents) {
    bx_scope scope = bx_scope_begin();
    self->reference.rounds = true;
    bx_dict *rounded = reference_results(self, 0, 0);
    self->reference.rounds = false;
    for (size_t i = 0; i < bx_dict_count(rounded); i++)
        if (is_gradient(bx_dict_name(exact, i)) && bx_rank(result_at(exact, i)) == 1)
            widen_spread(&extents[i], result_at(rounded, i), result_at(exact, i));
    bx_dict_free(rounded);
    end_scope(scope);
}

static void check_results(checker *self, const bx_dict *found) {
    bx_dict *exact = reference_results(self, 0, 0);
    size_t count = bx_dict_count(exact);
    extent *extents = calloc(count + 1, sizeof *extents);
    if (!extents) bx_raise(BX_ERROR_MEMORY, "out of memory for the check");
    if (extents && bx_scope_status() == BX_OK) {
        for (size_t i = 0; i < count; i++) extents[i].size = root_mean_square(result_at(exact, i));
        for (uint64_t seed = 1; self->format.nudge > 0 && seed <= NUDGES; seed++) {
            widen_by_nudge(self, exact, self->format.nudge, seed, extents);
            widen_by_nudge(self, exact, -self->format.nudge, seed, extents);
        }
        if (self->reference.optimizer && self->reference.what->precision != BX_PRECISION_FULL)
            widen_by_rounding(self, exact, extents);
        for (size_t i = 0; i < count; i++) {
            extents[i].scale = scale_of(exact, extents, i);
            check_result(self, bx_dict_name(exact, i), result_at(found, i), result_at(exact, i), extents[i]);
        }
    }
    free(extents);
    bx_dict_free(exact);
}

/* Each update follows from the step's own gradient, in f32 whatever the precision, so its bound is tight. */
static void check_updates(checker *self, const subject *timed, const bx_dict *found) {
    bx_list parameters = bx_module_parameters(timed->model);
    const char *const *paths = bx_module_paths(timed->model, BX_ROLE_PARAMETER);
    for (size_t i = 0; i < parameters.count && bx_scope_status() == BX_OK; i++) {
        bx_scope scope = bx_scope_begin();
        char name[NAME_SIZE];
        (void)snprintf(name, sizeof name, "the gradient of %s", paths[i]);
        bx_tensor *before = bx_dict_get(self->first_variables, paths[i]);
        bx_tensor *update = timed->what->kind->rule->first_update(before, bx_dict_get(found, name));
        double size = root_mean_square(update);
        /* The parameter is rounded after its decay, and again after its step. */
        double allowed = F32_TOLERANCE * size + 2 * F32_ROUNDING * root_mean_square(before);
        (void)snprintf(name, sizeof name, "the update of %s", paths[i]);
        judge(self->verdict, name, distance(bx_sub(parameters.items[i], before), update), allowed, size);
        self->verdict->checked++;
        end_scope(scope);
    }
}

static uint64_t trace_count(const subject *self) {
    bx_compiled_info info = {sizeof info};
    if (self->compiled) bx_compiled_describe(self->compiled, &info);
    return info.traces;
}

void check(subject *timed, verdict *result) {
    bx_scope scope = bx_scope_begin();
    *result = (verdict){0};
    checker self = {.format = format_of(timed), .verdict = result};
    set_up_reference(&self, timed);
    uint64_t traces = trace_count(timed);
    if (timed->optimizer || timed->what->kind->changes_state) rewind_state(timed, &self);
    bx_dict *found = results_of_call(timed);
    if (trace_count(timed) != traces) bx_raise(BX_ERROR_TRANSFORM, "the checked call made a plan of its own");
    bx_compiled_free(timed->compiled);
    timed->compiled = NULL;

    if (bx_scope_status() == BX_OK && timed->what->kind->loss) check_updates(&self, timed, found);
    if (bx_scope_status() == BX_OK) check_results(&self, found);
    bx_dict_free(found);
    bx_dict_free(self.first_variables);
    bx_dict_free(self.first_optimizer);
    subject_free(&self.reference);
    end_scope(scope);
}
