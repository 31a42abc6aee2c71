/* Dividing a data set in two. */
#include "base/options.h"
#include "core/tensor.h"
#include "data/dataset.h"
#include "data/draws.h"

#include <inttypes.h>
#include <math.h>

/* A fraction, or else a fold. */
typedef struct division {
    double fraction;
    int64_t fold, folds;
} division;

/* The samples of one class, or all of an unlabelled set. */
typedef struct stratum {
    int64_t before, count, seen;
} stratum;

static bool is_held_out(const division *how, const stratum *group, int64_t rank, bool in_order) {
    /* Dealing samples round, with no restart at each class, keeps both classes and folds even. */
    if (how->folds && !in_order) return (group->before + rank) % how->folds == how->fold;
    if (how->folds) return rank * how->folds / group->count == how->fold;
    double count = (double)group->count;
    double held = fmin(fmax(round(how->fraction * count), 1), count - 1);
    return (double)rank >= count - held;
}

static bx_status divide(bx_dataset *dataset, const division *how, const bx_dataset_split_opts *opts,
                        bx_dataset **parts) {
    bx_dataset_split_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    bool by_class = dataset->source->labels && !options.in_order;
    int64_t count = dataset->count, strata_count = by_class ? bx_dataset_class_count(dataset) : 1;
    stratum *strata = bxi_scope_alloc((size_t)strata_count, sizeof *strata);
    int64_t *indices = strata ? bxi_scope_alloc(2 * (size_t)count, sizeof *indices) : NULL;
    if (!indices) return BX_ERROR_MEMORY;
    for (int64_t i = 0; i < count; i++) strata[by_class ? bx_dataset_label(dataset, i) : 0].count++;
    for (int64_t i = 1; i < strata_count; i++) strata[i].before = strata[i - 1].before + strata[i - 1].count;

    int64_t sizes[2] = {0};
    for (int64_t i = 0; i < count; i++) {
        int64_t label = by_class ? bx_dataset_label(dataset, i) : 0;
        stratum *group = &strata[label];
        int64_t rank = group->seen++;
        if (!options.in_order)
            rank = bxi_shuffled(bxi_derive_seed(options.seed, (uint64_t)label), group->count, rank);
        int side = is_held_out(how, group, rank, options.in_order);
        indices[side * count + sizes[side]++] = i;
    }
    for (int side = 0; side < 2; side++)
        parts[side] = bx_dataset_subset(dataset, indices + side * count, sizes[side]);
    return bx_scope_status();
}

static void hand_over(bx_dataset *part, bx_dataset **result) {
    if (result) *result = bxi_failed() ? NULL : part;
    if (!result || bxi_failed()) bx_dataset_free(part);
}

static bx_status finish(bx_scope scope, bx_dataset *dataset, const division *how,
                        const bx_dataset_split_opts *opts, bx_dataset **training, bx_dataset **held_out) {
    bx_dataset *parts[2] = {0};
    if (!bxi_failed() && !bxi_dataset_check(dataset)) divide(dataset, how, opts, parts);
    hand_over(parts[0], training);
    hand_over(parts[1], held_out);
    return bxi_scope_finish(scope);
}

bx_status bx_dataset_split(bx_dataset *dataset, double fraction, bx_dataset **training, bx_dataset **held_out,
                           const bx_dataset_split_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("dataset_split");
    if (!(fraction > 0 && fraction < 1))
        bxi_raise(BX_ERROR_ARGUMENT, "the fraction must be between 0 and 1, not %g", fraction);
    return finish(scope, dataset, &(division){.fraction = fraction}, opts, training, held_out);
}

bx_status bx_dataset_fold(bx_dataset *dataset, int64_t fold, int64_t folds, bx_dataset **training,
                          bx_dataset **held_out, const bx_dataset_split_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("dataset_fold");
    if (dataset && (folds < 2 || folds > dataset->count))
        bxi_raise(BX_ERROR_ARGUMENT, "%" PRId64 " samples make from 2 to that many folds, not %" PRId64,
                  dataset->count, folds);
    else if (fold < 0 || fold >= folds)
        bxi_raise(BX_ERROR_INDEX, "there is no fold %" PRId64 " among %" PRId64, fold, folds);
    return finish(scope, dataset, &(division){.fold = fold, .folds = folds}, opts, training, held_out);
}
