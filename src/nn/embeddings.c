/* Layers that look up rows of a table. */
#include "nn/module.h"

#include "base/options.h"

#include <borax/elementwise.h>
#include <borax/index.h>
#include <borax/reduce.h>
#include <borax/sequence.h>
#include <borax/shape.h>
#include <borax/sort.h>

#include <inttypes.h>

typedef struct settings {
    bx_embedding_opts lookup; /* with a padding index that counts from the start */
    bx_bag_mode mode;
    bx_init_opts init;
} settings;

static bx_tensor *draw_with_padding(bx_tensor *generator, bx_shape shape, void *context) {
    const settings *config = context;
    int64_t row = (int64_t)config->lookup.padding_index.value;
    return bx_slice_update(bx_initialize(generator, shape, BX_F32, &config->init), bx_scalar(0), 0, row,
                           row + 1, 1);
}

static bx_module *new_table(const char *kind, bx_module_opts module, bx_shape shape,
                            const bx_nn_embedding_opts *opts) {
    bx_nn_embedding_opts options;
    settings config = {{sizeof config.lookup}};
    if (BXI_READ_OPTIONS(options, opts) || BXI_READ_OPTIONS(config.init, options.weight_init))
        return bxi_module_error();
    if (!options.weight_init) config.init.rule = BX_INIT_NORMAL;
    if ((unsigned)options.mode > BX_BAG_MAX)
        return bxi_module_reject(kind, "%d is not a bag's mode", options.mode);
    config.mode = options.mode;
    double row = options.padding_index.value, count = (double)shape.dims[0];
    if (options.padding_index.is_set) {
        if (!(row >= -count && row < count))
            return bxi_module_reject(kind, "the padding index %g is not among %" PRId64 " rows", row,
                                     shape.dims[0]);
        config.lookup.padding_index = BX_SOME(row < 0 ? row + count : row);
    }

    module.config = &config;
    module.config_size = sizeof config;
    bx_module *self = bx_module_new(kind, &module);
    const bx_init_opts *padded = BX_INIT(FUNCTION, .function = draw_with_padding, .context = self->config);
    bx_module_declare(self, "weight", shape,
                      BX_OPTS(module_declare, .init = options.padding_index.is_set ? padded : &config.init));
    return self;
}

static bx_tensor *look_up(bx_module *self, bx_tensor *indices) {
    return bx_embedding(bx_module_variable(self, "weight"), indices,
                        &((const settings *)self->config)->lookup);
}

bx_module *bx_nn_embedding(int64_t count, int64_t features, const bx_nn_embedding_opts *opts) {
    return new_table("Embedding", *BX_OPTS(module, .forward = look_up), BX_SHAPE(count, features), opts);
}

/* The bag that each position belongs to: the number of offsets at or before it, less one. */
static bx_tensor *bags_from_offsets(bx_tensor *offsets, int64_t length) {
    bx_tensor *none =
        bx_zeros(BX_SHAPE(length + 1), BX_OPTS(tensor, .dtype = BX_I64, .device = bx_device_of(offsets)));
    bx_tensor *starts = bx_scatter(none, offsets, bx_integer(1), 0, BX_OPTS(scatter, .mode = BX_SCATTER_ADD));
    return bx_sub(bx_cumsum(bx_slice(starts, 0, 0, length, 1), 0), bx_integer(1));
}

/* Padding goes to a spare bag after the last, which is dropped. */
static bx_tensor *combine_scattered(bx_module *self, bx_tensor *indices, bx_tensor *bag_of, int64_t bags) {
    static const bx_scatter_mode modes[] = {BX_SCATTER_MEAN, BX_SCATTER_ADD, BX_SCATTER_MAX};
    const settings *config = self->config;
    bx_optional padding = config->lookup.padding_index;
    if (padding.is_set)
        bag_of = bx_where(bx_equal(indices, bx_integer((int64_t)padding.value)), bx_integer(bags), bag_of);
    bx_tensor *rows = look_up(self, indices),
              *empty = bx_zeros(BX_SHAPE(bags + 1, bx_dim(rows, 1)), BX_LIKE(rows));
    bx_tensor *combined = bx_index_scatter(
        empty, bag_of, rows, 0, BX_OPTS(scatter, .mode = modes[config->mode], .exclude_base = true));
    return bx_slice(combined, 0, 0, bags, 1);
}

static bx_tensor *combine_equal_bags(bx_module *self, bx_tensor *indices) {
    const settings *config = self->config;
    bx_shape shape = bx_shape_of(indices);
    if (config->lookup.padding_index.is_set || shape.dims[1] == 0) {
        bx_tensor *bag_of = bx_broadcast(bxi_iota(bx_device_of(indices), &BX_SHAPE(shape.dims[0], 1)), shape);
        return combine_scattered(self, bx_flatten(indices, 0, 1), bx_flatten(bag_of, 0, 1), shape.dims[0]);
    }
    bx_tensor *rows = look_up(self, indices);
    if (config->mode == BX_BAG_MEAN) return bx_mean(rows, BX_OVER(1));
    return config->mode == BX_BAG_SUM ? bx_sum(rows, BX_OVER(1)) : bx_max(rows, BX_OVER(1));
}

static void bag_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)count;
    bx_tensor *indices = inputs.count ? inputs.items[0] : NULL,
              *offsets = inputs.count > 1 ? inputs.items[1] : NULL;
    if (bxi_check_input(indices)) return;
    bx_shape shape = bx_shape_of(indices);
    if (!offsets && shape.rank == 2)
        outputs[0] = combine_equal_bags(self, indices);
    else if (bx_rank(offsets) == 1 && shape.rank == 1)
        outputs[0] = combine_scattered(self, indices, bags_from_offsets(offsets, bx_numel(indices)),
                                       bx_numel(offsets));
    else
        bxi_raise(BX_ERROR_SHAPE,
                  "EmbeddingBag takes indices [bags, size], or indices [n] and offsets [bags], not %s and %s",
                  BXI_SHAPE_TEXT(shape), offsets ? BXI_SHAPE_TEXT(offsets->array->shape) : "no offsets");
}

bx_module *bx_nn_embedding_bag(int64_t count, int64_t features, const bx_nn_embedding_opts *opts) {
    static const char *const names[] = {"input", "offsets"};
    return new_table("EmbeddingBag",
                     *BX_OPTS(module, .forward_many = bag_forward, .input_count = 2, .input_names = names),
                     BX_SHAPE(count, features), opts);
}
