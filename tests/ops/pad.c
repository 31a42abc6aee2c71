/* Padding, unfold and fold. */
#include "support/harness.h"

typedef struct pad_case {
    bx_pad_mode mode;
    bx_shape low, high;
    double value;
} pad_case;

static bx_tensor *run_pad(bx_tensor *const *in, const void *data) {
    const pad_case *self = data;
    return bx_pad(in[0], self->low, self->high, BX_OPTS(pad, self->mode, self->value));
}

/* Brings a cell into [first, last] a step at a time. -1 stands for constant padding. */
static int64_t source_cell(bx_pad_mode mode, int64_t cell, int64_t first, int64_t last) {
    while (cell < first || cell > last) {
        int64_t edge = cell < first ? first : last, outwards = cell < first ? -1 : 1;
        switch (mode) {
        case BX_PAD_CONSTANT: return -1;
        case BX_PAD_EDGE: return edge;
        case BX_PAD_REFLECT: cell = first == last ? edge : 2 * edge - cell; break;
        case BX_PAD_SYMMETRIC: cell = 2 * edge + outwards - cell; break;
        case BX_PAD_CIRCULAR: cell -= outwards * (last - first + 1); break;
        }
    }
    return cell;
}

static host_array padded(const host_array *in, const void *data) {
    const pad_case *self = data;
    bx_shape shape = in->shape;
    int skipped = shape.rank - self->low.rank;
    for (int i = 0; i < self->low.rank; i++)
        shape.dims[skipped + i] += self->low.dims[i] + self->high.dims[i];
    host_array result = host_zeros(shape);
    for (int64_t position = 0, index[BX_MAX_RANK]; position < result.count; position++) {
        host_unravel(&shape, position, index);
        bool inside = true;
        for (int i = 0; i < self->low.rank; i++) {
            int64_t low = self->low.dims[i], high = self->high.dims[i], *cell = &index[skipped + i];
            *cell = source_cell(self->mode, *cell - low, low < 0 ? -low : 0,
                                in->shape.dims[skipped + i] - 1 + (high < 0 ? high : 0));
            inside &= *cell >= 0;
        }
        result.at[position] = inside ? in->at[host_position(&in->shape, index)] : self->value;
    }
    return result;
}

typedef struct fold_case {
    bx_shape size, window, count; /* of the image, of a window, and of the windows */
    bx_unfold_opts opts;
} fold_case;

static bx_tensor *run_unfold(bx_tensor *const *in, const void *data) {
    const fold_case *self = data;
    return bx_unfold(in[0], self->window, &self->opts);
}

static bx_tensor *run_fold(bx_tensor *const *in, const void *data) {
    const fold_case *self = data;
    return bx_fold(in[0], self->size, self->window, &self->opts);
}

/* The position in the images of an element of the columns, or -1 in the padding. */
static int64_t image_position(const fold_case *self, int64_t position) {
    int64_t window[BX_MAX_RANK], cell[BX_MAX_RANK], windows = host_zeros(self->count).count,
                                                    cells = host_zeros(self->window).count;
    host_unravel(&self->count, position % windows, window);
    host_unravel(&self->window, position / windows % cells, cell);
    int64_t result = position / windows / cells;
    for (int i = 0; i < self->size.rank; i++) {
        int64_t at = window[i] * self->opts.stride[i] + cell[i] * self->opts.dilation[i] - self->opts.pad[i] -
                     self->opts.pad_lo[i];
        if (at < 0 || at >= self->size.dims[i]) return -1;
        result = result * self->size.dims[i] + at;
    }
    return result;
}

static host_array unfolded(const host_array *in, const void *data) {
    const fold_case *self = data;
    host_array result =
        host_zeros(BX_SHAPE(in->shape.dims[0], in->shape.dims[1] * host_zeros(self->window).count,
                            host_zeros(self->count).count));
    for (int64_t i = 0; i < result.count; i++) {
        int64_t source = image_position(self, i);
        if (source >= 0) result.at[i] = in->at[source];
    }
    return result;
}

static host_array folded(const host_array *in, const void *data) {
    const fold_case *self = data;
    bx_shape shape = {2 + self->size.rank,
                      {in->shape.dims[0], in->shape.dims[1] / host_zeros(self->window).count}};
    for (int i = 0; i < self->size.rank; i++) shape.dims[2 + i] = self->size.dims[i];
    host_array result = host_zeros(shape);
    for (int64_t i = 0; i < in->count; i++) {
        int64_t target = image_position(self, i);
        if (target >= 0) result.at[target] += in->at[i];
    }
    return result;
}

// clang-format off
#define PAD(...) run_pad, padded, .data = &(pad_case){__VA_ARGS__}, .traits = OP_INTEGERS | OP_BOOLS
#define IMAGE .inputs = {INPUT(ANY, 2, 3, 4)}

static const fold_case line = {DIMS(6), DIMS(3), DIMS(3), {sizeof(bx_unfold_opts), {2}, {1}, .pad_hi = {2}}};
static const fold_case plane = {DIMS(4, 5), DIMS(2, 2), DIMS(4, 3), {sizeof(bx_unfold_opts), {1, 2}, {2, 1}, .pad = {1, 0}, .pad_lo = {0, 1}}};
static const fold_case volume = {DIMS(3, 2, 3), DIMS(2, 1, 2), DIMS(2, 2, 1), {sizeof(bx_unfold_opts), {1, 1, 2}, {1, 1, 1}}};

static const op_row rows[] = {
    {"pad", PAD(BX_PAD_CONSTANT, DIMS(1, 0), DIMS(2, 3), 1), IMAGE},
    {"pad/crops", PAD(BX_PAD_CONSTANT, DIMS(-1, 2), DIMS(1, -3)), IMAGE},
    {"pad/any_size", PAD(BX_PAD_CONSTANT, DIMS(2), DIMS(1), 1), .inputs = {INPUT(2, ANY)}},
    {"pad/edge", PAD(BX_PAD_EDGE, DIMS(2, -1), DIMS(1, 5)), IMAGE},
    {"pad/reflect", PAD(BX_PAD_REFLECT, DIMS(2, 1), DIMS(0, 8)), IMAGE},
    {"pad/reflect_one_cell", PAD(BX_PAD_REFLECT, DIMS(2), DIMS(1)), .inputs = {INPUT(ANY, 1)}},
    {"pad/symmetric", PAD(BX_PAD_SYMMETRIC, DIMS(1, 7, 2), DIMS(0, 1, -1)), IMAGE},
    {"pad/circular", PAD(BX_PAD_CIRCULAR, DIMS(4, 1), DIMS(-1, 2)), IMAGE},
    {"unfold", run_unfold, unfolded, .data = &plane, .inputs = {INPUT(ANY, 2, 4, 5)}, .traits = OP_INTEGERS | OP_BOOLS},
    {"unfold/1d", run_unfold, unfolded, .data = &line, .inputs = {INPUT(2, ANY, 6)}},
    {"unfold/3d", run_unfold, unfolded, .data = &volume, .inputs = {INPUT(ANY, 2, 3, 2, 3)}},
    {"fold", run_fold, folded, .data = &plane, .inputs = {INPUT(ANY, 8, 12)}, .traits = OP_INTEGERS},
    {"fold/1d", run_fold, folded, .data = &line, .inputs = {INPUT(ANY, 6, 3)}},
    {"fold/3d", run_fold, folded, .data = &volume, .inputs = {INPUT(ANY, 4, 4)}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

DEVICE_TEST(padding_modes_give_their_documented_patterns) {
    bx_tensor *x = VECTOR(device, 1, 2, 3);
    bx_shape two = BX_SHAPE(2);
    assert_elements(bx_pad(x, two, two, BX_OPTS(pad, .value = -INFINITY)), -INFINITY, -INFINITY, 1, 2, 3,
                    -INFINITY, -INFINITY);
    assert_elements(bx_pad(x, two, two, BX_OPTS(pad, BX_PAD_EDGE)), 1, 1, 1, 2, 3, 3, 3);
    assert_elements(bx_pad(x, two, two, BX_OPTS(pad, BX_PAD_REFLECT)), 3, 2, 1, 2, 3, 2, 1);
    assert_elements(bx_pad(x, two, two, BX_OPTS(pad, BX_PAD_SYMMETRIC)), 2, 1, 1, 2, 3, 3, 2);
    assert_elements(bx_pad(x, two, two, BX_OPTS(pad, BX_PAD_CIRCULAR)), 2, 3, 1, 2, 3, 1, 2);
}

DEVICE_TEST(padding_keeps_the_layout) {
    bx_tensor *x = bx_to_layout(sample_tensor(device, BX_SHAPE(2, 3, 4, 4), 1), BX_LAYOUT_CHANNELS_LAST);
    for (bx_pad_mode mode = BX_PAD_CONSTANT; mode <= BX_PAD_CIRCULAR; mode++) {
        bx_buffer buffer = {.size = sizeof buffer};
        assert_ok(bx_export(bx_pad(x, BX_SHAPE(1, 1), BX_SHAPE(0, 2), BX_OPTS(pad, mode)), &buffer));
        assert_int_equal(buffer.strides[1], 1);
    }
}

DEVICE_TEST(padding_and_folding_refuse_bad_arguments) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(1, 2, 3), 1);
    bx_shape one = BX_SHAPE(1);
    assert_refused(bx_pad(x, one, BX_SHAPE(1, 1), NULL), BX_ERROR_SHAPE, "pad", "1 low", "2 high");
    assert_refused(bx_pad(x, BX_SHAPE(-2), BX_SHAPE(-2), NULL), BX_ERROR_SHAPE, "pad", "[-2]", "[1, 2, 3]");
    assert_refused(bx_pad(x, one, BX_SHAPE(INT64_MAX), NULL), BX_ERROR_SHAPE, "pad", "too many");
    assert_refused(bx_pad(x, BX_SHAPE(-3), one, BX_OPTS(pad, BX_PAD_EDGE)), BX_ERROR_SHAPE, "pad",
                   "no cells");
    assert_refused(bx_pad(x, one, one, BX_OPTS(pad, 7)), BX_ERROR_ARGUMENT, "pad", "7");
    assert_refused(bx_pad(x, one, one, BX_OPTS(pad, BX_PAD_EDGE, 2.5)), BX_ERROR_ARGUMENT, "pad", "2.5");
    assert_refused(bx_unfold(x, BX_SHAPE(1, 1), NULL), BX_ERROR_SHAPE, "unfold", "[1, 1]", "[3]");
    assert_refused(bx_unfold(x, BX_SHAPE(4), NULL), BX_ERROR_SHAPE, "unfold", "4", "3");
    assert_refused(bx_unfold(x, one, BX_OPTS(unfold, .stride = {-1})), BX_ERROR_ARGUMENT, "unfold",
                   "stride[0]", "-1");
    assert_refused(bx_fold(x, BX_SHAPE(5), BX_SHAPE(2), NULL), BX_ERROR_SHAPE, "fold", "[N, C * 2, 4]",
                   "[1, 2, 3]");
}
