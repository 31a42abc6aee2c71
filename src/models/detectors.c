#include "models/detectors.h"

#include "ops/rules.h"

#include <borax/attention.h>

#include <stdarg.h>

enum {
    MOST_BLOCK_INPUTS = 6
};

bx_tensor *bxi_run(const bx_module *self, bx_tensor *x, const char *format, ...) {
    char path[128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    return bx_forward(bx_module_child(self, path), x);
}

bx_tensor *bxi_corners(bx_tensor *boxes) {
    bx_tensor *centres = bx_slice(boxes, -1, 0, 2, 1),
              *halves = bx_mul_scalar(bx_slice(boxes, -1, 2, 4, 1), 0.5);
    return bx_concat(BX_LIST(bx_sub(centres, halves), bx_add(centres, halves)), -1);
}

bx_tensor *bxi_box_units(const bx_tensor *like, int64_t height, int64_t width) {
    const double sides[] = {(double)width, (double)height, (double)width, (double)height};
    bx_tensor *units = bx_from_host(sides, BX_SHAPE(4), BX_OPTS(tensor, .dtype = BX_F64));
    return bx_to_device(bx_cast(units, bx_dtype_of(like)), bx_device_of(like));
}

bx_tensor *bxi_ramp(const bx_tensor *like, double first, int64_t count) {
    return bx_arange(first, first + (double)count, 1,
                     BX_OPTS(tensor, .dtype = bx_dtype_of(like) == BX_F64 ? BX_F64 : BX_F32,
                             .device = bx_device_of(like)));
}

bx_tensor *bxi_cell_table(bx_tensor *rows, bx_tensor *columns, bool has_columns_first) {
    int64_t height = bx_dim(rows, 0), width = bx_dim(columns, 0);
    rows = bx_broadcast(bx_unsqueeze(rows, 1), BX_SHAPE(height, width, bx_dim(rows, 1)));
    columns = bx_broadcast(columns, BX_SHAPE(height, width, bx_dim(columns, 1)));
    return bx_flatten(bx_concat(has_columns_first ? BX_LIST(columns, rows) : BX_LIST(rows, columns), -1), 0,
                      1);
}

/* ---- The transformer ---- */

static void attend(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)count;
    static const char *const projections[] = {"q_proj", "k_proj", "v_proj"};
    const bxi_detr_layer *spec = bx_module_config(self);
    bx_tensor *heads[BXI_COUNT(projections)];
    for (size_t i = 0; i < BXI_COUNT(heads); i++) {
        bx_tensor *x = bxi_run(self, inputs.items[i], "%s", projections[i]);
        heads[i] = bx_transpose(
            bx_reshape(x, BX_SHAPE(bx_dim(x, 0), bx_dim(x, 1), spec->heads, spec->width / spec->heads)), 1,
            2);
    }
    bx_tensor *mixed = bx_attention(heads[0], heads[1], heads[2], NULL);
    outputs[0] = bxi_run(self, bx_flatten(bx_transpose(mixed, 1, 2), 2, 3), "out_proj");
}

bx_module *bxi_detr_attention(bxi_detr_layer spec) {
    bx_module *self = bx_module_new(
        "Attention", BX_OPTS(module, .forward_many = attend, .input_count = 3, BX_CONFIG(spec)));
    if (spec.width % spec.heads != 0)
        return bx_module_fail(self, BX_ERROR_ARGUMENT, "its width is not a multiple of its heads");
    for (const char *role = "qkv"; *role; role++)
        bxi_add(self, bx_nn_dense(spec.width, spec.width, NULL), "%c_proj", *role);
    return bx_module_add(self, "out_proj", bx_nn_dense(spec.width, spec.width, NULL));
}

static bx_tensor *run_branch(const bx_module *self, const char *name, bx_tensor *x, bx_list inputs) {
    bx_tensor *change = NULL;
    bx_forward_many(bx_module_child(self, name), inputs, &change, 1);
    return bxi_run(self, bx_add(x, change), "%s_layer_norm", name);
}

typedef struct block {
    bx_activation activation;
    bool has_cross_attention;
} block;

/* Positions say where to look, and never join the values. */
static void run_block(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)count;
    const block *settings = bx_module_config(self);
    bx_tensor *x = inputs.items[0], *positions = inputs.items[1], *placed = bx_add(x, positions);
    x = run_branch(self, "self_attn", x, BX_LIST(placed, placed, x));
    if (settings->has_cross_attention) {
        bx_tensor *asked[MOST_BLOCK_INPUTS] = {bx_add(x, positions)};
        for (size_t i = 2; i < inputs.count; i++) asked[i - 1] = inputs.items[i];
        x = run_branch(self, "encoder_attn", x, (bx_list){inputs.count - 1, asked});
    }
    bx_tensor *change = bxi_run(self, settings->activation(bxi_run(self, x, "fc1")), "fc2");
    outputs[0] = bxi_run(self, bx_add(x, change), "final_layer_norm");
}

bx_module *bxi_detr_block(bxi_detr_layer spec, bx_module *cross_attention) {
    block settings = {.activation = spec.activation, .has_cross_attention = cross_attention != NULL};
    bx_module *self = bx_module_new(
        cross_attention ? "DecoderLayer" : "EncoderLayer",
        BX_OPTS(module, .forward_many = run_block, .input_count = MOST_BLOCK_INPUTS, BX_CONFIG(settings)));
    bx_module_add(self, "self_attn", bxi_detr_attention(spec));
    bx_module_add(self, "self_attn_layer_norm", bx_nn_layer_norm(BX_SHAPE(spec.width), NULL));
    if (cross_attention) {
        bx_module_add(self, "encoder_attn", cross_attention);
        bx_module_add(self, "encoder_attn_layer_norm", bx_nn_layer_norm(BX_SHAPE(spec.width), NULL));
    }
    bx_module_add(self, "fc1", bx_nn_dense(spec.width, spec.hidden, NULL));
    bx_module_add(self, "fc2", bx_nn_dense(spec.hidden, spec.width, NULL));
    return bx_module_add(self, "final_layer_norm", bx_nn_layer_norm(BX_SHAPE(spec.width), NULL));
}

bx_module *bxi_detr_mlp(int64_t in, int64_t hidden, int64_t out, int depth) {
    bx_module *chain = bx_nn_chain(BX_NO_MODULES);
    for (int i = 0; i < depth; i++) {
        bool is_last = i == depth - 1;
        bxi_add(chain,
                bx_nn_dense(i ? hidden : in, is_last ? out : hidden,
                            BX_OPTS(nn_layer, .activation = is_last ? NULL : bx_relu)),
                "layers.%d", i);
    }
    return chain;
}
