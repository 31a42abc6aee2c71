/* The single ops: how each makes its inputs from the sizes in its name, and what it does with them. */
#include "single.h"

#define OP(name) static bx_tensor *name(__attribute__((unused)) const subject *self, bx_tensor *const *in)
#define SIZE(axis) (self->what->shape.dims[axis])

enum {
    NORM_GROUPS = 32,
    TOP_COUNT = 10
};

static void add_vector(subject *self, int64_t length) {
    add_floats(self, BX_SHAPE(length), BX_LAYOUT_ROW_MAJOR);
}

static void add_whole(subject *self) {
    add_floats(self, self->what->shape, self->what->layout);
}

static void with_copies(subject *self) {
    for (int i = 0; i < 3; i++) add_whole(self);
}

/* ---- Classes ---- */

static void with_labels(subject *self) {
    bx_shape samples = self->what->shape;
    samples.rank--;
    for (int axis = 1; axis < samples.rank; axis++) samples.dims[axis] = SIZE(axis + 1);
    add_whole(self);
    add_integers(self, samples, SIZE(1));
}

static void labels_alone(subject *self) {
    add_integers(self, BX_SHAPE(SIZE(0)), SIZE(1));
}

static void with_spellings(subject *self) {
    add_floats(self, BX_SHAPE(SIZE(0), SIZE(1), SIZE(2)), BX_LAYOUT_ROW_MAJOR);
    add_input(self, bx_random_integers(self->generator, BX_SHAPE(SIZE(1), SIZE(3)), 1, SIZE(2), NULL));
}

/* ---- Norms ---- */

static void with_scale(subject *self) {
    add_whole(self);
    add_vector(self, SIZE(1));
}

static void with_scale_and_shift(subject *self) {
    with_scale(self);
    add_vector(self, SIZE(1));
}

/* ---- Indices ---- */

static void with_table(subject *self) {
    add_floats(self, BX_SHAPE(SIZE(2), SIZE(1)), BX_LAYOUT_ROW_MAJOR);
    add_integers(self, BX_SHAPE(SIZE(0)), SIZE(2));
}

static void with_table_and_updates(subject *self) {
    with_table(self);
    add_floats(self, BX_SHAPE(SIZE(0), SIZE(1)), BX_LAYOUT_ROW_MAJOR);
}

static void with_lines_of_updates(subject *self) {
    add_floats(self, BX_SHAPE(SIZE(0), SIZE(2)), BX_LAYOUT_ROW_MAJOR);
    add_integers(self, BX_SHAPE(SIZE(0), SIZE(1)), SIZE(2));
    add_floats(self, BX_SHAPE(SIZE(0), SIZE(1)), BX_LAYOUT_ROW_MAJOR);
}

static void with_grid(subject *self) {
    add_whole(self);
    bx_tensor *grid = bx_uniform(self->generator, BX_SHAPE(SIZE(0), SIZE(2), SIZE(3), 2), -1, 1,
                                 BX_OPTS(tensor, .dtype = self->what->dtype));
    add_input(self, self->is_reference ? bx_cast(grid, BX_F32) : grid);
}

static void with_mask(subject *self) {
    add_whole(self);
    add_input(self, bx_less(bx_uniform(self->generator, self->what->shape, 0, 1, NULL), bx_scalar(0.5)));
}

static void keys_alone(subject *self) {
    if (self->what->dtype == BX_I64)
        add_integers(self, self->what->shape, INT64_C(1) << 62);
    else
        add_whole(self);
}

/* ---- Layers ---- */

static void with_lstm(subject *self) {
    adopt_model(self, bx_nn_lstm(SIZE(2), SIZE(2), NULL));
    add_whole(self);
}

static void with_two_lstms(subject *self) {
    adopt_model(self, bx_nn_lstm(SIZE(2), SIZE(2), BX_OPTS(nn_recurrent, .layers = 2)));
    add_whole(self);
}

static void with_gru(subject *self) {
    adopt_model(self, bx_nn_gru(SIZE(2), SIZE(2), NULL));
    add_whole(self);
}

static void with_grouped_conv(subject *self) {
    const bx_conv_opts *groups = BX_OPTS(conv, .pad = {1, 1}, .groups = SIZE(1) / SIZE(4));
    adopt_model(self,
                bx_nn_conv(SIZE(1), SIZE(1), BX_SHAPE(3, 3), groups, BX_OPTS(nn_layer, .no_bias = true)));
    add_floats(self, BX_SHAPE(SIZE(0), SIZE(1), SIZE(2), SIZE(3)), BX_LAYOUT_CHANNELS_LAST);
}

/* ---- An optimiser's step. Half of the parameters are matrices, and half are vectors ---- */

static void set_up_update(subject *self) {
    self->model = bx_module_new("Parameters", NULL);
    bx_module *gradients = bx_module_new("Gradients", NULL);
    for (int64_t i = 0; i < SIZE(0); i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "p%lld", (long long)i);
        bx_shape shape = BX_SHAPE(i % 2 ? 1 : SIZE(1), SIZE(1));
        bx_module_register(self->model, name, random_floats(self, shape, 0), BX_ROLE_PARAMETER);
        bx_module_register(gradients, name, random_floats(self, shape, 0), BX_ROLE_BUFFER);
    }
    bx_module_add(self->model, "gradients", gradients);
    self->optimizer = bx_optimizer_new(BX_RULE_ADAMW, bx_module_parameters(self->model),
                                       BX_OPTS(optimizer, .lr = 1e-2, .clip_norm = 1));
}

static void run_update(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)inputs;
    const subject *self = context;
    bx_list parameters = bx_module_parameters(self->model);
    bx_optimizer_step(self->optimizer,
                      bx_grads_new(parameters, bx_module_variables(self->model, BX_ROLE_BUFFER)));
    outputs[0] = bx_sum(parameters.items[parameters.count - 1], NULL);
}

static const workload_kind clipped_update = {set_up_update, .run = run_update, .changes_state = true};

// clang-format off
#define HALVING(...) BX_OPTS(pool, .stride = {2, 2}, __VA_ARGS__)
#define DOUBLING(how) BX_OPTS(resize, .scale = {2, 2}, .mode = BX_INTERPOLATION_##how)

OP(softmax)       { return bx_softmax(in[0], 1); }
OP(log_softmax)   { return bx_log_softmax(in[0], 1); }
OP(cross_entropy) { return bx_cross_entropy(in[0], in[1], NULL); }
OP(one_hot)       { return bx_one_hot(in[0], SIZE(1), BX_OPTS(tensor, .dtype = BX_I64)); }
OP(argmax)        { return bx_argmax(in[0], BX_OVER(1)); }
OP(ctc)           { return bx_ctc(in[0], in[1], NULL); }
OP(layer_norm)    { return bx_layer_norm(in[0], in[1], in[2], NULL); }
OP(rms_norm)      { return bx_rms_norm(in[0], in[1], NULL); }
OP(instance_norm) { return bx_instance_norm(in[0], in[1], in[2], NULL, NULL, NULL); }
OP(group_norm)    { return bx_group_norm(in[0], in[1], in[2], NORM_GROUPS, NULL); }
OP(mean_pool)     { return bx_mean_pool(in[0], BX_SHAPE(3, 3), BX_OPTS(pool, .stride = {1, 1}, .pad = {1, 1})); }
OP(halving_pool)  { return bx_mean_pool(in[0], BX_SHAPE(2, 2), NULL); }
OP(adaptive_pool) { return bx_adaptive_mean_pool(in[0], BX_SHAPE(7, 7)); }
OP(global_pool)   { return bx_global_mean_pool(in[0]); }
OP(max_pool)      { return bx_max_pool(in[0], BX_SHAPE(3, 3), HALVING(.pad = {1, 1})); }
OP(nearest)       { return bx_resize(in[0], DOUBLING(NEAREST)); }
OP(bicubic)       { return bx_resize(in[0], DOUBLING(CUBIC)); }
OP(warp)          { return bx_grid_sample(in[0], in[1], NULL); }
OP(pixel_shuffle) { return bx_pixel_shuffle(in[0], 2); }
OP(zero_pad)      { return bx_pad(in[0], BX_SHAPE(1, 1), BX_SHAPE(1, 1), NULL); }
OP(reflect_pad)   { return bx_pad(in[0], BX_SHAPE(3, 3), BX_SHAPE(3, 3), BX_OPTS(pad, .mode = BX_PAD_REFLECT)); }
OP(transpose)     { return bx_to_layout(bx_transpose(in[0], 1, 2), BX_LAYOUT_ROW_MAJOR); }
OP(concat)        { return bx_concat((bx_list){3, in}, 1); }
OP(masked_fill)   { return bx_where(in[1], bx_scalar(-1), in[0]); }
OP(sum)           { return bx_sum(in[0], BX_OVER(1)); }
OP(variance)      { return bx_var(in[0], BX_OVER(1)); }
OP(einsum)        { return bx_einsum("bqhd,bkhd,bkhe->bqhe", (bx_list){3, in}); }
OP(embedding)     { return bx_embedding(in[0], in[1], NULL); }
OP(index_add)     { return bx_index_add(in[0], in[1], in[2], 0); }
OP(index_max)     { return bx_index_scatter(in[0], in[1], in[2], 0, BX_OPTS(scatter, .mode = BX_SCATTER_MAX)); }
OP(scatter_add)   { return bx_scatter(in[0], in[1], in[2], 1, BX_OPTS(scatter, .mode = BX_SCATTER_ADD)); }
OP(argsort)       { return bx_argsort(in[0], 1, NULL); }
OP(cumsum)        { return bx_cumsum(in[0], 1); }
OP(layer)         { return bx_forward(self->model, in[0]); }

OP(top_k) {
    bx_tensor *positions;
    bx_top_k(in[0], 1, TOP_COUNT, NULL, &positions, NULL);
    return positions;
}

#define ROWS "ROWSxLENGTH"
#define IMAGES "NxCxHxW"
#define MIDDLE "BEFORExLENGTHxAFTER"
#define TABLE "INDICESxWIDTHxROWS"

const single_op single_ops[] = {
    {"softmax",       ROWS,   &single_composed, softmax},
    {"log-softmax",   ROWS,   &single_composed, log_softmax},
    {"cross-entropy", ROWS,   &single_composed, cross_entropy, with_labels},
    {"cross-entropy", IMAGES, &single_composed, cross_entropy, with_labels},
    {"one-hot",       ROWS,   &single_exact,    one_hot, labels_alone},
    {"argmax",        ROWS,   &single_exact,    argmax},
    {"argmax",        IMAGES, &single_exact,    argmax},
    {"ctc",           "TxNxCLASSESxLABELS", &single_kernel, ctc, with_spellings},
    {"layer-norm",    ROWS,   &single_composed, layer_norm, with_scale_and_shift},
    {"rms-norm",      ROWS,   &single_composed, rms_norm, with_scale},
    {"instance-norm", IMAGES, &single_composed, instance_norm, with_scale_and_shift},
    {"group-norm",    IMAGES, &single_composed, group_norm, with_scale_and_shift},
    {"mean-pool",     IMAGES, &single_kernel,   mean_pool},
    {"halving-pool",  IMAGES, &single_kernel,   halving_pool},
    {"adaptive-pool", IMAGES, &single_kernel,   adaptive_pool},
    {"global-pool",   IMAGES, &single_kernel,   global_pool},
    {"max-pool",      IMAGES, &single_kernel,   max_pool},
    {"nearest",       IMAGES, &single_kernel,   nearest},
    {"bicubic",       IMAGES, &single_kernel,   bicubic},
    {"warp",          IMAGES, &single_kernel,   warp, with_grid},
    {"pixel-shuffle", IMAGES, &single_exact,    pixel_shuffle},
    {"zero-pad",      IMAGES, &single_exact,    zero_pad},
    {"reflect-pad",   IMAGES, &single_kernel,   reflect_pad},
    {"transpose",     MIDDLE, &single_exact,    transpose},
    {"concat",        MIDDLE, &single_exact,    concat, with_copies},
    {"masked-fill",   ROWS,   &single_exact,    masked_fill, with_mask},
    {"sum",           MIDDLE, &single_kernel,   sum},
    {"variance",      MIDDLE, &single_kernel,   variance},
    {"einsum",        "NxTxHEADSxFEATURES", &single_composed, einsum, with_copies},
    {"embedding",     TABLE,  &single_kernel,   embedding, with_table},
    {"index-add",     TABLE,  &single_kernel,   index_add, with_table_and_updates},
    {"index-max",     TABLE,  &single_exact,    index_max, with_table_and_updates},
    {"scatter-add",   "ROWSxINDICESxLENGTH", &single_kernel, scatter_add, with_lines_of_updates},
    {"argsort",       ROWS,   &single_exact,    argsort, keys_alone},
    {"top-k",         ROWS,   &single_exact,    top_k, keys_alone},
    {"cumsum",        ROWS,   &single_kernel,   cumsum},
    {"cumsum",        MIDDLE, &single_kernel,   cumsum},
    {"lstm",          "TxNxUNITS", &single_composed, layer, with_lstm},
    {"stacked-lstm",  "TxNxUNITS", &single_composed, layer, with_two_lstms},
    {"gru",           "TxNxUNITS", &single_composed, layer, with_gru},
    {"grouped-conv",  "NxCxHxWxGROUP_WIDTH", &single_composed, layer, with_grouped_conv},
    {"clipped-adamw", "TENSORSxSIDE", &clipped_update},
};
// clang-format on

const size_t single_op_count = sizeof single_ops / sizeof single_ops[0];
