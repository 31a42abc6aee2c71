/* Dividing a data set in two, and keeping what was trained on out of the held-out part. */
#include "base/options.h"
#include "core/tensor.h"
#include "data/dataset.h"
#include "data/draws.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* In the order in which they are held out. */
typedef enum history {
    WAS_HELD_OUT,
    IS_NEW,
    WAS_TRAINED_ON
} history;

typedef struct member {
    int64_t index, label;
    uint64_t key;
    history past;
    double lot; /* from 0 to 1, drawn from the key */
} member;

/* The distinct samples of one class, or of all of an unlabelled set. */
typedef struct stratum {
    int64_t before, count, seen;
    int64_t chosen, eligible; /* to be held out, when content decides */
} stratum;

typedef struct divider {
    const bxi_division *how;
    bool by_content;
    member *members; /* one for each distinct sample */
    int64_t member_count;
    int64_t *originals; /* for each sample, the member that it is or copies */
    stratum *strata;
} divider;

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int by_key(const void *a, const void *b) {
    const member *first = a, *second = b;
    if (first->key != second->key) return ORDER(first->key, second->key);
    return first->label != second->label ? ORDER(first->label, second->label)
                                         : ORDER(first->index, second->index);
}

static int by_index(const void *a, const void *b) {
    return ORDER(((const member *)a)->index, ((const member *)b)->index);
}

static int by_turn(const void *a, const void *b) {
    const member *first = a, *second = b;
    if (first->past != second->past) return ORDER(first->past, second->past);
    return first->lot != second->lot ? ORDER(first->lot, second->lot) : ORDER(first->key, second->key);
}

static history past_of(const bxi_sides *sides, uint64_t key) {
    if (sides && bxi_key_set_has(&sides->trained, key)) return WAS_TRAINED_ON;
    return sides && bxi_key_set_has(&sides->held_out, key) ? WAS_HELD_OUT : IS_NEW;
}

static bx_status find_members(divider *self, const bx_dataset *dataset, bool by_class) {
    const bxi_division *how = self->how;
    bool groups_copies = dataset->source->has_copies && !how->ignores_content;
    const uint64_t *keys = groups_copies ? bxi_dataset_keys(dataset) : NULL;
    if (groups_copies && !keys) return bx_last_status();
    for (int64_t i = 0; i < dataset->count; i++) {
        uint64_t key = keys ? keys[i] : (uint64_t)i, state = bxi_derive_seed(how->seed, key);
        self->members[i] = (member){.index = i,
                                    .label = by_class ? bx_dataset_label(dataset, i) : 0,
                                    .key = key,
                                    .past = past_of(how->inherited, key),
                                    .lot = bxi_draw_uniform(&state, 0, 1)};
    }
    qsort(self->members, (size_t)dataset->count, sizeof(member), by_key);
    for (int64_t i = 0; i < dataset->count; i++) {
        member sample = self->members[i];
        if (!i || sample.key != self->members[self->member_count - 1].key)
            self->members[self->member_count++] = sample;
        self->originals[sample.index] = self->members[self->member_count - 1].index;
    }
    qsort(self->members, (size_t)self->member_count, sizeof(member), self->by_content ? by_turn : by_index);
    return BX_OK;
}

static void count_strata(const divider *self, int64_t strata_count) {
    for (int64_t i = 0; i < self->member_count; i++) {
        const member *sample = &self->members[i];
        stratum *group = &self->strata[sample->label];
        group->count++;
        group->eligible += sample->past != WAS_TRAINED_ON;
        group->chosen +=
            sample->past == WAS_HELD_OUT || (sample->past == IS_NEW && sample->lot < self->how->fraction);
    }
    for (int64_t i = 1; i < strata_count; i++)
        self->strata[i].before = self->strata[i - 1].before + self->strata[i - 1].count;
}

/*
 * An image's own lot decides, so that no other image can move it. Only a class that chance would leave with
 * nothing held out, or with little to train on, has its line drawn elsewhere.
 */
static double held_by_content(const stratum *group, double fraction) {
    double most = floor((double)group->count * (1 + fraction) / 2);
    return fmin(fmax((double)group->chosen, 1), fmin(most, (double)group->eligible));
}

static bool is_held_out(const divider *self, const member *sample) {
    const bxi_division *how = self->how;
    stratum *group = &self->strata[sample->label];
    int64_t rank = group->seen++;
    if (!how->in_order && !self->by_content)
        rank = bxi_shuffled(bxi_derive_seed(how->seed, (uint64_t)sample->label), group->count, rank);
    /* Dealing samples round, with no restart at each class, keeps both classes and folds even. */
    if (how->folds && !how->in_order) return (group->before + rank) % how->folds == how->fold;
    if (how->folds) return rank * how->folds / group->count == how->fold;
    if (self->by_content) return (double)rank < held_by_content(group, how->fraction);
    double count = (double)group->count;
    return (double)rank >= count - fmin(fmax(round(how->fraction * count), 1), count - 1);
}

static bx_status divide(bx_dataset *dataset, const bxi_division *how, bx_dataset **parts) {
    bool by_class = dataset->source->labels && !how->in_order;
    size_t count = (size_t)dataset->count;
    int64_t strata_count = by_class ? bx_dataset_class_count(dataset) : 1;
    divider self = {
        .how = how,
        .by_content = dataset->source->root && !how->in_order && !how->ignores_content,
        .members = bxi_scope_alloc(count, sizeof(member)),
        .originals = bxi_scope_alloc(count, sizeof(int64_t)),
        .strata = bxi_scope_alloc((size_t)strata_count, sizeof(stratum)),
    };
    bool *held = bxi_scope_alloc(count, sizeof *held);
    int64_t *indices = bxi_scope_alloc(count, sizeof *indices);
    if (!self.members || !self.originals || !self.strata || !held || !indices) return BX_ERROR_MEMORY;
    BXI_TRY(find_members(&self, dataset, by_class));
    if (how->folds > self.member_count)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "%zu samples are copies of %" PRId64 ", which are too few for %" PRId64 " folds",
                        count, self.member_count, how->folds);
    count_strata(&self, strata_count);
    for (int64_t i = 0; i < self.member_count; i++)
        held[self.members[i].index] = is_held_out(&self, &self.members[i]);

    for (int side = 0; side < 2; side++) {
        int64_t size = 0;
        for (int64_t i = 0; i < dataset->count; i++)
            if (held[self.originals[i]] == side) indices[size++] = i;
        if (!(parts[side] = bx_dataset_subset(dataset, indices, size))) return bx_last_status();
        parts[side]->whole = bxi_retain(dataset);
        parts[side]->division = *how;
        parts[side]->division.inherited = NULL;
    }
    return BX_OK;
}

static void hand_over(bx_dataset *part, bx_dataset **result) {
    if (result) *result = bxi_failed() ? NULL : part;
    if (!result || bxi_failed()) bx_dataset_free(part);
}

static bx_status finish(bx_scope scope, bx_dataset *dataset, const bxi_division *how, bx_dataset **training,
                        bx_dataset **held_out) {
    bx_dataset *parts[2] = {0};
    if (!bxi_failed() && !bxi_dataset_check(dataset)) divide(dataset, how, parts);
    hand_over(parts[0], training);
    hand_over(parts[1], held_out);
    return bxi_scope_finish(scope);
}

bx_status bxi_divide(bx_dataset *dataset, const bxi_division *how, bx_dataset **training,
                     bx_dataset **held_out) {
    return finish(bx_scope_begin(), dataset, how, training, held_out);
}

static bxi_division division_from(const bx_dataset_split_opts *opts) {
    bx_dataset_split_opts options;
    (void)BXI_READ_OPTIONS(options, opts);
    return (bxi_division){.seed = options.seed, .in_order = options.in_order};
}

bx_status bx_dataset_split(bx_dataset *dataset, double fraction, bx_dataset **training, bx_dataset **held_out,
                           const bx_dataset_split_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("dataset_split");
    if (!(fraction > 0 && fraction < 1))
        bxi_raise(BX_ERROR_ARGUMENT, "the fraction must be between 0 and 1, not %g", fraction);
    bxi_division how = division_from(opts);
    how.fraction = fraction;
    return finish(scope, dataset, &how, training, held_out);
}

bx_status bx_dataset_fold(bx_dataset *dataset, int64_t fold, int64_t folds, bx_dataset **training,
                          bx_dataset **held_out, const bx_dataset_split_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("dataset_fold");
    if (dataset && (folds < 2 || folds > dataset->count))
        bxi_raise(BX_ERROR_ARGUMENT, "%" PRId64 " samples make from 2 to that many folds, not %" PRId64,
                  dataset->count, folds);
    else if (fold < 0 || fold >= folds)
        bxi_raise(BX_ERROR_INDEX, "there is no fold %" PRId64 " among %" PRId64, fold, folds);
    bxi_division how = division_from(opts);
    how.fold = fold;
    how.folds = folds;
    return finish(scope, dataset, &how, training, held_out);
}

bx_status bxi_leave_out_trained(bx_dataset **held_out, const bxi_key_set *trained) {
    bx_dataset *all = *held_out;
    if (!all || !all->source->has_copies || !trained->count) return BX_OK;
    const uint64_t *keys = bxi_dataset_keys(all);
    int64_t *indices = keys ? bxi_scope_alloc((size_t)all->count, sizeof *indices) : NULL, count = 0;
    if (!indices) return bx_last_status();
    for (int64_t i = 0; i < all->count; i++)
        if (!bxi_key_set_has(trained, keys[i])) indices[count++] = i;
    if (count == all->count) return BX_OK;
    bx_dataset *rest = bx_dataset_subset(all, indices, count);
    if (!rest) return bx_last_status();
    rest->trained_on += all->count - count;
    bxi_log(BX_LOG_WARNING,
            "leaving out %" PRId64 " of %" PRId64 " held-out samples: the same ones are trained on",
            all->count - count, all->count);
    bx_dataset_free(all);
    *held_out = rest;
    return BX_OK;
}
