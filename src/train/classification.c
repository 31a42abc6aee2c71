/* Training a classifier: what its data must be, its loss, and what makes one epoch better than another. */
#include "core/tensor.h"
#include "data/dataset.h"
#include "data/draws.h"
#include "train/run.h"

#include <borax/elementwise.h>
#include <borax/index.h>
#include <borax/loss.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

/* A set that knows its labels only by making its samples is surveyed, rather than read whole. */
enum {
    LEAST_SURVEYED = 4096,
    SURVEYED_PER_CLASS = 100
};

bx_status bxi_classification_check(const bxi_run *run) {
    bool is_small;
    BXI_TRY(bxi_check_labelled(run->training, run->opts.config ? &run->preprocess : NULL, &is_small));
    const bx_strings *classes = &run->training->source->classes;
    if (classes->count < 2)
        return bxi_fail(BX_ERROR_ARGUMENT, "a classifier needs two classes or more, but there is only \"%s\"",
                        classes->items[0]);
    for (int64_t i = 0; bx_dataset_count(run->validation) && i < bx_dataset_class_count(run->validation);
         i++) {
        const char *name = bx_dataset_class_name(run->validation, i),
                   *known = bx_dataset_class_name(run->training, i);
        if (!known || strcmp(name, known) != 0)
            return bxi_fail(BX_ERROR_ARGUMENT,
                            "class %" PRId64 " is \"%s\" for validation but \"%s\" for training", i, name,
                            known ? known : "");
    }
    return BX_OK;
}

/* ---- Weighing the classes ---- */

static bx_status read_label(const bx_dataset *dataset, int64_t index, int64_t *label) {
    bx_scope scope = bx_scope_begin();
    bxi_field fields[BX_MAX_FIELDS];
    if (!bxi_dataset_read(dataset, index, bxi_derive_seed(0, (uint64_t)index), fields) &&
        fields[1].dtype == BX_I64 && fields[1].shape.rank == 0)
        *label = *(const int64_t *)fields[1].data;
    return bxi_scope_finish(scope);
}

static bx_status count_classes(const bx_dataset *dataset, double *counts) {
    int64_t classes = bx_dataset_class_count(dataset), surveyed = dataset->count;
    bool has_labels = dataset->source->labels;
    if (!has_labels)
        surveyed =
            (int64_t)fmin((double)surveyed, fmax(LEAST_SURVEYED, SURVEYED_PER_CLASS * (double)classes));
    for (int64_t i = 0; i < surveyed; i++) {
        int64_t label = bx_dataset_label(dataset, i);
        if (!has_labels) BXI_TRY(read_label(dataset, bxi_shuffled(0, dataset->count, i), &label));
        if (label >= 0 && label < classes) counts[label]++;
    }
    return BX_OK;
}

/* Each class gets the same total weight, and the samples' mean weight is 1, so that rates keep their meaning.
 */
bx_status bxi_classification_prepare(bxi_run *run) {
    if (run->recipe.weigh_classes == 0) return BX_OK;
    int64_t classes = bx_dataset_class_count(run->training);
    double *weights = bxi_scope_alloc((size_t)classes, sizeof *weights), total = 0, present = 0;
    if (!weights) return BX_ERROR_MEMORY;
    BXI_TRY(count_classes(run->training, weights));
    for (int64_t i = 0; i < classes; i++) {
        total += weights[i];
        present += weights[i] > 0;
    }
    bool is_even = true;
    for (int64_t i = 0; present > 0 && i < classes; i++) {
        is_even &= weights[i] == 0 || weights[i] * present == total;
        weights[i] = total / present / fmax(weights[i], 1);
    }
    if (is_even) return BX_OK;
    bx_tensor_opts place = bxi_model_placement(run->model);
    bx_tensor *exact = bx_from_host(weights, BX_SHAPE(classes), BX_OPTS(tensor, BX_F64, place.device));
    run->class_weights = bx_keep(bx_cast(exact, bxi_compute_dtype(place.dtype)));
    return bx_scope_status();
}

/* ---- The loss ---- */

/* Targets are class indices, or after mixing probabilities. */
static bx_tensor *weights_of(const bxi_run *run, bx_tensor *targets) {
    if (bx_rank(targets) == 1) return bx_take(run->class_weights, targets, 0);
    return bx_sum(bx_mul(bx_cast(targets, bx_dtype_of(run->class_weights)), run->class_weights), BX_OVER(1));
}

/*
 * The mean divides by the number of samples. Dividing by their weights would undo the weighing in a batch
 * that lacks the rare classes, and would make the result depend on how ranks divide the batch.
 */
bx_tensor *bxi_classification_loss(const bxi_run *run, bx_list batch, bx_tensor **totals) {
    bx_tensor *targets = batch.items[1];
    bx_tensor *logits = bxi_classify(run->model, batch.items[0], bx_dataset_class_count(run->training));
    bx_tensor *losses = bx_cross_entropy(
        logits, targets, BX_OPTS(loss, .reduction = BX_LOSS_NONE, .smoothing = run->recipe.smoothing));
    if (!bxi_failed() && run->opts.config && bx_dim(logits, 1) != bx_dataset_class_count(run->training))
        bxi_raise(BX_ERROR_SHAPE,
                  "the model has %" PRId64 " outputs for %" PRId64
                  " classes, so its config could not describe it: make it with that many",
                  bx_dim(logits, 1), bx_dataset_class_count(run->training));
    if (bxi_failed()) return losses;

    bx_tensor *labels = bx_rank(targets) > 1 ? bx_argmax(targets, BX_OVER(1)) : targets;
    bx_tensor *right = bx_sum(bx_cast(bx_equal(bx_argmax(logits, BX_OVER(1)), labels), BX_F64), NULL);
    bx_tensor *samples = bx_full(BX_RANK0, (double)bx_numel(labels), BX_LIKE(right));
    *totals = bx_stack(BX_LIST(samples, bx_sum(bx_cast(losses, BX_F64), NULL), right), 0);
    if (!run->class_weights) return bx_mean(losses, NULL);
    return bx_mean(bx_mul(bx_cast(losses, bx_dtype_of(run->class_weights)), weights_of(run, targets)), NULL);
}

bool bxi_classification_is_better(const bxi_epoch *epoch, const bxi_epoch *other) {
    if (epoch->validation_balanced != other->validation_balanced)
        return !(epoch->validation_balanced < other->validation_balanced);
    return epoch->validation_loss <= other->validation_loss;
}
