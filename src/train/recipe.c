/* The trainer's defaults, and what a resumed run may change. */
#include "base/options.h"
#include "core/host.h"
#include "data/augment.h"
#include "train/checkpoint.h"
#include "train/run.h"

#include <inttypes.h>
#include <math.h>

enum {
    DEFAULT_EPOCHS = 10,
    MOST_DEFAULT_EPOCHS = 100,
    USUAL_BATCH = 32,
    BATCH_OF_SMALL_SAMPLES = 128,
    LEAST_BATCH = 8,
    ENOUGH_BATCHES = 8, /* an epoch of fewer leaves batch norm's statistics far behind */
    SMALL_MODEL = 1000 * 1000,
    HEAD_FACTOR = 10
};

/* Transformers and other pretrained networks with no batch norm lose what they know at the usual rate. */
#define GENTLE_LR 1e-4
#define SMALL_MODEL_LR 5e-3
#define USUAL_LR 1e-3
#define DEFAULT_WEIGHT_DECAY 0.01
#define SAFE_SHRINK 0.1
#define PHOTO_AUGMENT BX_OPTS(augment, .crop_area = 0.5, .flip = 0.5)

#define FROZEN_KEY "recipe.frozen"

/* The recipe's numbers. In the options, NaN stands for one that is not set. */
static const struct {
    const char *key;
    size_t offset;
    bool may_change;
    bool is_of_format_2; /* a run of format 1 goes on with zero */
    bool is_optional;    /* so does a run of any format that lacks it */
} numbers[] = {
#define NUMBER(member) "recipe." #member, offsetof(bxi_recipe, member)
    {NUMBER(epochs), .may_change = true},
    {NUMBER(lr), .may_change = true},
    {NUMBER(batch)},
    {NUMBER(head_factor)},
    {NUMBER(weight_decay)},
    {NUMBER(smoothing)},
    {NUMBER(augment.crop_area)},
    {NUMBER(augment.crop_aspect)},
    {NUMBER(augment.flip)},
    {NUMBER(augment.flip_vertical)},
    {NUMBER(augment.brightness)},
    {NUMBER(augment.contrast)},
    {NUMBER(augment.saturation)},
    {NUMBER(augment.hue)},
    {NUMBER(augment.mixup)},
    {NUMBER(augment.cutmix)},
    {NUMBER(augment.shrink), .is_of_format_2 = true},
    {NUMBER(weigh_classes), .is_of_format_2 = true},
    {NUMBER(keep_best), .is_of_format_2 = true},
    {NUMBER(whole_image), .is_of_format_2 = true},
    {NUMBER(pixel_mean), .is_of_format_2 = true},
    {NUMBER(pixel_std), .is_of_format_2 = true},
    {NUMBER(height), .is_of_format_2 = true},
    {NUMBER(width), .is_of_format_2 = true},
    {NUMBER(keep_statistics), .is_optional = true},
#undef NUMBER
};

static double *number_in(const bxi_recipe *recipe, size_t index) {
    return (double *)((char *)recipe + numbers[index].offset);
}

static bool belongs_to(bx_module *module, const bx_tensor *variable) {
    bx_list members = module ? bx_module_parameters(module) : BX_NO_TENSORS;
    for (size_t i = 0; i < members.count; i++)
        if (members.items[i]->variable == variable->variable) return true;
    return false;
}

/* Outside the head. */
static bool has_batch_norm(bx_module *module, bx_module *head) {
    const bx_tensor *weight = bx_module_variable(module, "weight");
    bool found = !strcmp(bx_module_kind(module), "BatchNorm") && !(weight && belongs_to(head, weight));
    for (size_t i = 0; !found && i < bx_module_child_count(module); i++)
        found = has_batch_norm(bx_module_child_at(module, i), head);
    return found;
}

/* ---- Choosing ---- */

static bx_status resolve_augmentation(const bxi_run *run, bx_augmentation kind, bx_augment_opts *augment) {
    bool may_move = run->opts.config && run->preprocess.channels == 3 && bx_dataset_file(run->training, 0) &&
                    !run->task.row->recipe.keeps_geometry;
    double shrink = run->task.row->recipe.shrink != 0 ? run->task.row->recipe.shrink : SAFE_SHRINK;
    switch (kind) {
    case BX_AUGMENTATION_NONE: return bxi_augment_resolve(NULL, augment);
    case BX_AUGMENTATION_SAFE:
        return bxi_augment_resolve(may_move ? BX_OPTS(augment, .shrink = shrink) : NULL, augment);
    case BX_AUGMENTATION_PHOTOS: return bxi_augment_resolve(PHOTO_AUGMENT, augment);
    default: return bxi_fail(BX_ERROR_ARGUMENT, "%d is not an augmentation", (int)kind);
    }
}

static bx_status read_options(const bxi_run *run, bxi_recipe *asked) {
    const bx_train_opts *opts = &run->opts;
    double weight_decay = bxi_value_or(opts->weight_decay, 0);
    if (opts->epochs < 0 || opts->epochs > INT32_MAX || opts->batch < 0 || !(opts->lr >= 0) ||
        !(weight_decay >= 0))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "epochs (%" PRId64 "), batch (%" PRId64
                        "), lr (%g) or weight_decay (%g) is out of range",
                        opts->epochs, opts->batch, opts->lr, weight_decay);
    for (size_t i = 0; i < BXI_COUNT(numbers); i++) *number_in(asked, i) = NAN;
    if (opts->epochs) asked->epochs = (double)opts->epochs;
    if (opts->batch) asked->batch = fmin((double)opts->batch, (double)bx_dataset_count(run->training));
    if (opts->lr != 0) asked->lr = opts->lr;
    if (opts->smoothing != 0) asked->smoothing = opts->smoothing;
    if (opts->weight_decay.is_set) asked->weight_decay = weight_decay;
    asked->height = (double)run->preprocess.height;
    asked->width = (double)run->preprocess.width;
    if (opts->equal_weights) asked->weigh_classes = false;
    if (opts->keep_last) asked->keep_best = false;
    if (opts->keep_preprocessing) asked->whole_image = false;
    if (opts->augment && opts->augmentation)
        return bxi_fail(BX_ERROR_ARGUMENT, "give `augment` or `augmentation`, not both");
    if ((opts->augment || opts->augmentation == BX_AUGMENTATION_PHOTOS) && !opts->config)
        return bxi_fail(BX_ERROR_ARGUMENT, "augmenting needs a `config`, for the images' size");
    if (opts->augmentation) BXI_TRY(resolve_augmentation(run, opts->augmentation, &asked->augment));
    if (opts->augment) BXI_TRY(bxi_augment_resolve(opts->augment, &asked->augment));
    /* A model that learns from crops is shown one afterwards too. */
    if (asked->augment.crop_area > 0) asked->whole_image = false;
    return BX_OK;
}

static int64_t epochs_for(const bxi_run *run, int64_t usual, int64_t least_steps, int64_t batch) {
    int64_t batches = bx_dataset_count(run->training) / batch, needed = (least_steps + batches - 1) / batches;
    return needed < usual ? usual : needed < MOST_DEFAULT_EPOCHS ? needed : MOST_DEFAULT_EPOCHS;
}

/* A CPU's run is shorter, where the task says so, since it would otherwise take hours. */
static int64_t default_epochs(const bxi_run *run, int64_t batch) {
    const bxi_task_recipe *own = &run->task.row->recipe;
    if (own->cpu_epochs && bxi_model_placement(run->model).device.kind == BX_DEVICE_CPU) {
        int64_t steps = own->least_steps * own->cpu_epochs / own->epochs;
        return epochs_for(run, own->cpu_epochs, steps, batch);
    }
    return epochs_for(run, own->epochs ? own->epochs : DEFAULT_EPOCHS, own->least_steps, batch);
}

static bx_status choose_defaults(bxi_run *run) {
    const bxi_task_recipe *own = &run->task.row->recipe;
    bool is_small, has_head = false, has_body = false;
    BXI_TRY(bxi_has_small_inputs(run->training, run->opts.config ? &run->preprocess : NULL, &is_small));
    int64_t samples = bx_dataset_count(run->training),
            batch = is_small ? BATCH_OF_SMALL_SAMPLES : USUAL_BATCH, learnt = 0;
    if (own->batch) batch = own->batch;
    while (batch > LEAST_BATCH && batch * ENOUGH_BATCHES > samples) batch /= 2;
    if (batch > samples) batch = samples;
    bx_list parameters = bx_module_parameters(run->model);
    for (size_t i = 0; i < parameters.count; i++) {
        if (bx_is_frozen(parameters.items[i])) continue;
        learnt += bx_numel(parameters.items[i]);
        *(belongs_to(run->opts.head, parameters.items[i]) ? &has_head : &has_body) = true;
    }
    bool fine_tunes = has_head && has_body;
    double lr = learnt < SMALL_MODEL ? SMALL_MODEL_LR : USUAL_LR;
    double head_factor = !fine_tunes ? 1 : own->head_factor != 0 ? own->head_factor : HEAD_FACTOR;
    if (fine_tunes) lr = own->lr != 0 ? own->lr : USUAL_LR;
    if (fine_tunes && !has_batch_norm(run->model, run->opts.head)) {
        head_factor = fmin(head_factor * lr / GENTLE_LR, HEAD_FACTOR);
        lr = GENTLE_LR;
    }
    run->recipe = (bxi_recipe){
        .epochs = (double)default_epochs(run, batch),
        .batch = (double)batch,
        .lr = lr,
        .head_factor = head_factor,
        .weight_decay = DEFAULT_WEIGHT_DECAY,
        .weigh_classes = true,
        .keep_statistics = fine_tunes && own->keeps_statistics,
        .keep_best = true,
        .whole_image = true,
        .seed = run->opts.seed,
    };
    return resolve_augmentation(run, BX_AUGMENTATION_SAFE, &run->recipe.augment);
}

static bx_status restore_frozen_flags(const bxi_run *run, const bx_dict *saved) {
    bx_list parameters = bx_module_parameters(run->model);
    bx_tensor *entry = bxi_checkpoint_entry(saved, FROZEN_KEY, BX_BOOL, BX_SHAPE((int64_t)parameters.count));
    const bool *frozen = entry ? bxi_read_elements(entry) : NULL;
    if (!frozen) return bx_last_status();
    for (size_t i = 0; i < parameters.count; i++)
        if (bx_is_frozen(parameters.items[i]) && !frozen[i])
            return bxi_fail(BX_ERROR_ARGUMENT,
                            "the run in %s trains %s, so it cannot resume with that frozen", run->folder,
                            bx_module_paths(run->model, BX_ROLE_PARAMETER)[i]);
    for (size_t i = 0; i < parameters.count; i++) BXI_TRY(bx_set_frozen(parameters.items[i], frozen[i]));
    return BX_OK;
}

static bx_status restore_recipe(bxi_run *run, const bx_dict *saved) {
    uint64_t identity[2];
    bx_tensor *entry = bxi_checkpoint_entry(saved, BXI_IDENTITY_KEY, BX_I64, BX_SHAPE(2));
    if (!entry || bx_to_host(entry, identity, sizeof identity)) return bx_last_status();
    if (run->opts.seed && run->opts.seed != identity[0])
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "the run in %s has seed %" PRIu64 ", so it cannot resume with %" PRIu64, run->folder,
                        identity[0], run->opts.seed);
    run->recipe.seed = identity[0];
    for (size_t i = 0; i < BXI_COUNT(numbers); i++) {
        *number_in(&run->recipe, i) = 0;
        if (numbers[i].is_optional && !bx_dict_has(saved, numbers[i].key)) continue;
        if (numbers[i].is_of_format_2 && bxi_is_of_format_1(saved)) continue;
        if (!(entry = bxi_checkpoint_entry(saved, numbers[i].key, BX_F64, BX_RANK0))) return bx_last_status();
        double value = *number_in(&run->recipe, i) = bx_item(entry);
        if (!(value >= 0 && (value <= INT32_MAX || number_in(&run->recipe, i) == &run->recipe.lr)))
            return bxi_fail(BX_ERROR_FORMAT, "the checkpoint's \"%s\" is %g", numbers[i].key, value);
    }
    return BX_OK;
}

bx_status bxi_recipe_choose(bxi_run *run, const bx_dict *saved) {
    bxi_recipe asked;
    BXI_TRY(choose_defaults(run));
    BXI_TRY(read_options(run, &asked));
    if (saved) BXI_TRY(restore_recipe(run, saved));
    if (saved && bxi_is_of_format_1(saved)) {
        run->recipe.height = asked.height;
        run->recipe.width = asked.width;
    }
    for (size_t i = 0; i < BXI_COUNT(numbers); i++) {
        double wanted = *number_in(&asked, i), *chosen = number_in(&run->recipe, i);
        if (isnan(wanted)) continue;
        if (saved && wanted != *chosen && !numbers[i].may_change)
            return bxi_fail(BX_ERROR_ARGUMENT, "the run in %s has %s %g, so it cannot resume with %g",
                            run->folder, strchr(numbers[i].key, '.') + 1, *chosen, wanted);
        *chosen = wanted;
    }
    BXI_TRY(saved ? restore_frozen_flags(run, saved) : bxi_input_measure(run));
    return bxi_input_adapt(run);
}

bx_status bxi_recipe_store(const bxi_run *run, bx_dict *dict) {
    for (size_t i = 0; i < BXI_COUNT(numbers); i++)
        BXI_TRY(bx_dict_set(dict, numbers[i].key,
                            bx_from_host(number_in(&run->recipe, i), BX_RANK0, BX_OPTS(tensor, BX_F64))));
    const uint64_t identity[] = {run->recipe.seed, run->data.fingerprint};
    BXI_TRY(
        bx_dict_set(dict, BXI_IDENTITY_KEY, bx_from_host(identity, BX_SHAPE(2), BX_OPTS(tensor, BX_I64))));
    bx_list parameters = bx_module_parameters(run->model);
    bool *frozen = bxi_scope_alloc(parameters.count, sizeof *frozen);
    if (!frozen) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < parameters.count; i++) frozen[i] = bx_is_frozen(parameters.items[i]);
    return bx_dict_set(dict, FROZEN_KEY,
                       bx_from_host(frozen, BX_SHAPE((int64_t)parameters.count), BX_OPTS(tensor, BX_BOOL)));
}

/* ---- Following it ---- */

/* The optimiser's groups. */
enum {
    UNDECAYED = 1 << 0,
    IN_HEAD = 1 << 1,
    GROUP_COUNT = 1 << 2
};

#define F16_LOSS_SCALE 65536

static bx_status make_optimizer(bxi_run *run) {
    bx_list all = bx_module_parameters(run->model);
    const char *const *paths = bx_module_paths(run->model, BX_ROLE_PARAMETER);
    bx_tensor **learnt = bxi_scope_tensors(all.count), **members = bxi_scope_tensors(all.count);
    const char **names = bxi_scope_alloc(all.count, sizeof *names);
    if (!paths || !learnt || !members || !names) return bx_last_status();
    size_t count = 0;
    for (size_t i = 0; i < all.count; i++) {
        if (bx_is_frozen(all.items[i])) continue;
        names[count] = paths[i];
        learnt[count++] = all.items[i];
    }
    if (!count) return bxi_fail(BX_ERROR_ARGUMENT, "the model has no parameters that are not frozen");
    run->optimizer = bx_optimizer_new(
        BX_RULE_ADAMW, (bx_list){count, learnt},
        BX_OPTS(optimizer, .lr = run->recipe.lr, .weight_decay = BX_SOME(run->recipe.weight_decay),
                .schedule = &run->schedule, .names = names,
                .loss_scale = run->precision == BX_PRECISION_F16 ? F16_LOSS_SCALE : 0));
    for (int group = 1; run->optimizer && group < GROUP_COUNT; group++) {
        size_t size = 0;
        for (size_t i = 0; i < count; i++)
            if ((bx_rank(learnt[i]) < 2 ? UNDECAYED : 0) +
                    (belongs_to(run->opts.head, learnt[i]) ? IN_HEAD : 0) ==
                group)
                members[size++] = learnt[i];
        BXI_TRY(
            bx_optimizer_add_group(run->optimizer, (bx_list){size, members},
                                   BX_OPTS(optimizer_group, .weight_decay = {(group & UNDECAYED) != 0, 0})));
    }
    return run->optimizer ? bxi_recipe_set_rates(run) : bx_last_status();
}

bx_status bxi_recipe_set_rates(const bxi_run *run) {
    for (size_t group = 0; group < GROUP_COUNT; group++)
        BXI_TRY(bx_optimizer_set_lr(run->optimizer, group,
                                    run->recipe.lr * (group & IN_HEAD ? run->recipe.head_factor : 1)));
    return BX_OK;
}

bx_status bxi_recipe_prepare(bxi_run *run) {
    const bxi_recipe *recipe = &run->recipe;
    bx_tensor_opts place = bxi_model_placement(run->model);
    bool has_images = run->opts.config != NULL;
    /* A short last batch would need a second plan, and batch norm cannot learn from a batch of one. */
    run->loader = bx_loader_new(
        run->training,
        BX_OPTS(loader, .batch = (int64_t)recipe->batch, .shuffle = true, .drop_last = true,
                .seed = recipe->seed, .device = place.device, .workers = run->opts.workers,
                .decoding = BX_DECODING_FASTEST, .preprocess = has_images ? &run->preprocess : NULL,
                .augment = has_images ? &recipe->augment : NULL, .dtype = place.dtype,
                .shard = bx_dist_rank(run->opts.group), .shards = bx_dist_size(run->opts.group)));
    if (!run->loader) return bx_last_status();
    int64_t steps = bxi_run_batch_total(run) + run->extra_steps;
    /* A cycle ends at a rate of nearly zero, which would waste most of a very short run. */
    run->schedule = *BX_OPTS(schedule, steps < 4 ? BX_SCHEDULE_CONSTANT : BX_SCHEDULE_ONE_CYCLE, steps);
    return make_optimizer(run);
}
