#include "support/harness.h"

#include "base/memory.h"
#include "core/tensor.h"
#include "parts.h"
#include "support/exporting.h"

enum {
    USUAL_SIZE = 3,
    ODD_SIZE = 37,
    SLICES = 2,
    MOST_ROWS = 2048,
    /* The result, and a gradient per input. */
    MOST_RESULTS = 1 + OP_MOST_INPUTS,
};

typedef enum arrangement {
    ROW_MAJOR,
    CHANNELS_LAST,
    STRIDED
} arrangement;

/* One set of inputs for a row. */
typedef struct trial {
    const op_row *row;
    bx_dtype dtype;
    bx_device device;
    int64_t size;
    arrangement arrangement;
    uint64_t seed;
    size_t count;
    host_array values[OP_MOST_INPUTS]; /* as the dtype holds them */
    bx_tensor *in[OP_MOST_INPUTS];
} trial;

/* ---- Inputs ---- */

static bool has_varied_size(const op_row *row) {
    for (int i = 0; i < OP_MOST_INPUTS; i++)
        for (int axis = 0; axis < row->inputs[i].shape.rank; axis++)
            if (row->inputs[i].shape.dims[axis] == ANY) return true;
    return false;
}

static host_array draw_values(const trial *self, size_t index, bx_dtype dtype) {
    op_input input = self->row->inputs[index];
    for (int axis = 0; axis < input.shape.rank; axis++)
        if (input.shape.dims[axis] == ANY) input.shape.dims[axis] = self->size;
    if (input.low == input.high) input.low = -2, input.high = 2;
    host_array values = host_random(input.shape, input.low, input.high, self->seed * OP_MOST_INPUTS + index);
    for (int64_t i = 0; i < values.count; i++) {
        double value = bxi_is_float(dtype) ? values.at[i] : floor(values.at[i]);
        if (dtype == BX_U8) value = fabs(value);
        if (dtype == BX_BOOL) value = fmod(value, 2);
        values.at[i] = bxi_round_number(bxi_real_number(value), dtype).real;
    }
    return values;
}

/* The same values as a view with an offset, gaps between elements, and its last axis backwards. */
static bx_tensor *scattered(bx_tensor *x) {
    if (bx_rank(x) == 0 || bx_rank(x) == BX_MAX_RANK) return x;
    bx_tensor *backwards = bx_flip(x, BX_AXES(-1));
    bx_tensor *pairs = bx_to_layout(bx_stack(BX_LIST(x, backwards), -1), BX_LAYOUT_ROW_MAJOR);
    return bx_flip(bx_select(pairs, -1, 1), BX_AXES(-1));
}

static trial start_trial(trial self) {
    const op_input *inputs = self.row->inputs;
    for (self.count = 0; self.count < OP_MOST_INPUTS; self.count++) {
        size_t i = self.count;
        if (inputs[i].shape.rank == 0 && inputs[i].low == inputs[i].high) break;
        bx_dtype dtype = inputs[i].dtype ? inputs[i].dtype : self.dtype;
        self.values[i] = draw_values(&self, i, dtype);
        bx_tensor *x = host_upload(self.values[i], dtype, BX_CPU);
        self.in[i] = bx_to_device(
            self.arrangement == CHANNELS_LAST ? bx_to_layout(x, BX_LAYOUT_CHANNELS_LAST) : x, self.device);
        if (self.arrangement == STRIDED) self.in[i] = scattered(self.in[i]);
    }
    require(self.count > 0);
    return self;
}

static bx_list inputs_of(const trial *self) {
    return (bx_list){self->count, self->in};
}

/* ---- Running and comparing ---- */

static void run_row(bx_list inputs, bx_tensor **outputs, void *context) {
    const op_row *row = context;
    outputs[0] = row->run(inputs.items, row->data);
}

/* The result, and each input's gradient for an upstream gradient that every float dtype holds exactly. */
static void run_with_gradients(bx_list inputs, bx_tensor **outputs, void *context) {
    bx_tensor *floats[OP_MOST_INPUTS];
    size_t count = 0;
    for (size_t i = 0; i < inputs.count; i++)
        if (bx_dtype_is_float(bx_dtype_of(inputs.items[i]))) floats[count++] = inputs.items[i];
    bx_tape *tape = bx_record((bx_list){count, floats});
    run_row(inputs, outputs, context);

    bx_tensor *y = outputs[0];
    bx_grads *grads = NULL;
    if (bx_dtype_is_float(bx_dtype_of(y))) {
        host_array upstream = host_random(bx_shape_of(y), -32, 32, 99);
        for (int64_t i = 0; i < upstream.count; i++) upstream.at[i] = floor(upstream.at[i]) / 32;
        grads = bx_pullback(tape, BX_LIST(y), BX_LIST(host_upload(upstream, bx_dtype_of(y), bx_device_of(y))),
                            NULL);
    }
    bx_tape_free(tape);
    for (size_t i = 0; i < inputs.count; i++) {
        bx_tensor *x = inputs.items[i];
        outputs[1 + i] = grads && bx_dtype_is_float(bx_dtype_of(x)) ? bx_grad(grads, x)
                                                                    : bx_zeros(bx_shape_of(x), BX_LIKE(x));
    }
}

static void compare(const trial *self, const char *column, size_t result, bx_tensor *x, host_array expected) {
    static const char *const arrangements[] = {"row-major", "channels-last", "strided"};
    char what[256], part[48] = "the result";
    if (result > 0) (void)snprintf(part, sizeof part, "the gradient of input %zu", result - 1);
    (void)snprintf(what, sizeof what, "%s (%s, %s, %s, size %lld): %s", self->row->name, column,
                   bx_dtype_name(self->dtype), arrangements[self->arrangement], (long long)self->size, part);
    double tolerance =
        bx_dtype_is_float(bx_dtype_of(x)) ? fmax(tolerance_of(self->dtype), tolerance_of(bx_dtype_of(x))) : 0;
    check_matches(__FILE__, __LINE__, what, x, expected, tolerance);
}

static host_array elementwise_reference(const trial *self) {
    bx_shape shape = self->values[0].shape;
    for (size_t i = 1; i < self->count; i++) require(bxi_shape_broadcast(&shape, &self->values[i].shape));
    host_array result = host_zeros(shape);
    for (int64_t position = 0; position < result.count; position++) {
        int64_t index[BX_MAX_RANK];
        double elements[OP_MOST_INPUTS] = {0};
        host_unravel(&shape, position, index);
        for (size_t i = 0; i < self->count; i++) {
            const host_array *input = &self->values[i];
            elements[i] = input->at[host_position(&input->shape, index + shape.rank - input->shape.rank)];
        }
        result.at[position] = self->row->element(elements, self->row->data);
    }
    return result;
}

static host_array reference_for(const trial *self, bx_dtype dtype) {
    const op_row *row = self->row;
    host_array exact = row->element ? elementwise_reference(self) : row->reference(self->values, row->data);
    host_array result = host_zeros(exact.shape);
    for (int64_t i = 0; i < result.count; i++) {
        double value = exact.at[i], period = dtype == BX_I32 ? 0x1p32 : 256;
        if (dtype == BX_BOOL) value = value != 0;
        if (dtype == BX_U8) value -= period * floor(value / period);
        if (dtype == BX_I8 || dtype == BX_I32) value -= period * floor(value / period + 0.5);
        result.at[i] = value;
    }
    return result;
}

/* ---- Columns ---- */

static void check_values(trial self) {
    bx_scope scope = bx_scope_begin();
    self = start_trial(self);
    bx_tensor *found[MOST_RESULTS] = {0}, *exact[MOST_RESULTS], *wide[OP_MOST_INPUTS];
    run_with_gradients(inputs_of(&self), found, (void *)self.row);
    compare(&self, "against the reference", 0, found[0], reference_for(&self, bx_dtype_of(found[0])));
    if (bxi_is_float(self.dtype)) {
        assert_kind(found[0], self.row->result ? self.row->result : self.dtype, self.device,
                    bx_shape_of(found[0]));
        for (size_t i = 0; i < self.count; i++) {
            bx_dtype dtype = bx_dtype_of(self.in[i]);
            assert_kind(found[1 + i], dtype, self.device, self.values[i].shape);
            wide[i] = host_upload(self.values[i], bxi_is_float(dtype) ? BX_F64 : dtype, BX_CPU);
        }
        run_with_gradients((bx_list){self.count, wide}, exact, (void *)self.row);
        for (size_t i = 1; i <= self.count; i++)
            compare(&self, "against the CPU in f64", i, found[i], host_read(exact[i]));
    }
    assert_ok(bx_scope_end(scope));
}

static void check_derivatives(trial self) {
    if (self.row->traits & OP_HOLDS_A_FACTOR) return;
    self = start_trial(self);
    if (self.row->result && self.row->result != BX_F64) return;
    if (bx_check_gradients(run_row, (void *)self.row, inputs_of(&self), 1,
                           BX_OPTS(check_gradients, .order = 2)))
        test_fail("%s: %s", self.row->name, bx_last_error());
}

/* Maps the inputs in the bit set `mapped`, and gives the rest whole. */
static void check_vmap(trial self, unsigned mapped) {
    bx_scope scope = bx_scope_begin();
    trial slices[SLICES];
    bx_tensor *expected[MOST_RESULTS][SLICES], *batch[OP_MOST_INPUTS], *found[MOST_RESULTS];
    int axes[OP_MOST_INPUTS];
    for (size_t slice = 0; slice < SLICES; slice++) {
        self.seed = slice;
        slices[slice] = start_trial(self);
        for (size_t i = 0; i < slices[0].count; i++)
            if (!(mapped >> i & 1U)) slices[slice].in[i] = slices[0].in[i];
        run_with_gradients(inputs_of(&slices[slice]), found, (void *)self.row);
        for (size_t i = 0; i <= slices[0].count; i++) expected[i][slice] = found[i];
    }
    size_t count = slices[0].count;
    for (size_t i = 0; i < count; i++) {
        axes[i] = mapped >> i & 1U ? 0 : BX_UNMAPPED;
        batch[i] = axes[i] == 0 ? bx_stack(BX_LIST(slices[0].in[i], slices[1].in[i]), 0) : slices[0].in[i];
    }
    bx_status status = bx_vmap(run_with_gradients, (void *)self.row, (bx_list){count, batch}, found,
                               1 + count, BX_OPTS(vmap, .in_axes = axes));
    if (self.row->traits & OP_DATA_DEPENDENT) {
        if (mapped + 1 == 1U << count) assert_error(status, BX_ERROR_TRANSFORM, "vmap");
        bx_clear_error();
    }
    for (size_t i = 0; i <= count && !(self.row->traits & OP_DATA_DEPENDENT); i++) {
        bx_tensor *looped = bx_stack((bx_list){SLICES, expected[i]}, 0);
        if (!(self.row->traits & OP_RANDOM))
            compare(&self, "vmap against a loop", i, found[i], host_read(looped));
        assert_kind(found[i], bx_dtype_of(looped), self.device, bx_shape_of(looped));
    }
    assert_ok(bx_scope_end(scope));
}

/* Twice, so that the second call replays the plan on other values. */
static void check_compiled(trial self) {
    bx_scope scope = bx_scope_begin();
    size_t count = start_trial(self).count;
    bx_compiled *compiled = bx_compile(run_with_gradients, (void *)self.row, 1 + count, NULL);
    for (self.seed = 0; self.seed < (self.row->traits & OP_RANDOM ? 1U : 2U); self.seed++) {
        self = start_trial(self);
        bx_tensor *eager[MOST_RESULTS], *found[MOST_RESULTS];
        run_with_gradients(inputs_of(&self), eager, (void *)self.row);
        bx_status status = bx_call(compiled, inputs_of(&self), found);
        if (self.row->traits & OP_DATA_DEPENDENT) {
            assert_error(status, BX_ERROR_TRANSFORM, "bx_compile");
            break;
        }
        for (size_t i = 0; i <= count; i++) {
            compare(&self, "compiled against eager", i, found[i], host_read(eager[i]));
            assert_kind(found[i], bx_dtype_of(eager[i]), self.device, bx_shape_of(eager[i]));
        }
    }
    bx_compiled_free(compiled);
    assert_ok(bx_scope_end(scope));
}

/* The varied size is the batch, if no input has it twice. */
static bool find_batch_axes(const op_row *row, int *axes) {
    for (int i = 0; i < OP_MOST_INPUTS; i++) {
        axes[i] = BX_UNMAPPED;
        for (int axis = 0; axis < row->inputs[i].shape.rank; axis++) {
            if (row->inputs[i].shape.dims[axis] != ANY) continue;
            if (axes[i] != BX_UNMAPPED) return false;
            axes[i] = axis;
        }
    }
    return has_varied_size(row);
}

/* Where the varied size is one that a file cannot vary, such as an image's width, the export must say so. */
static void check_exported(trial self, int opset) {
    bx_scope scope = bx_scope_begin();
    char name[128], refusal[1024] = "";
    (void)snprintf(name, sizeof name, "%s-%s-%d", self.row->name, bx_dtype_name(self.dtype), opset);
    trial trials[] = {self, self, self};
    trials[1].size = 1;
    trials[2].size = ODD_SIZE;
    bx_list calls[BXI_COUNT(trials)];
    for (size_t i = 0; i < BXI_COUNT(trials); i++) {
        trials[i] = start_trial(trials[i]);
        calls[i] = inputs_of(&trials[i]);
    }
    export_case subject = {.name = name,
                           .function = run_row,
                           .context = (void *)self.row,
                           .output_count = 1,
                           .calls = calls,
                           .call_count = BXI_COUNT(calls)};
    int axes[OP_MOST_INPUTS];
    bool varies = find_batch_axes(self.row, axes);
    bool is_done =
        varies && exports_and_matches(&subject, BX_OPTS(onnx_export, .batch_axes = axes, .opset = opset),
                                      refusal, sizeof refusal);
    subject.call_count = 1;
    if (!is_done && (!varies || strstr(refusal, "the batch cannot vary")))
        is_done = exports_and_matches(&subject, BX_OPTS(onnx_export, .fixed_batch = true, .opset = opset),
                                      refusal, sizeof refusal);
    if (!is_done && !strstr(refusal, "there is no rule")) test_fail("%s: %s", name, refusal);
    assert_ok(bx_scope_end(scope));
}

static void check_exports(const op_row *row, bx_device device) {
    enum {
        OLDEST_OPSET = 17,
        NEWEST_OPSET = 20
    };
    if (!BORAX_HAVE_ONNX || row->traits & (OP_DATA_DEPENDENT | OP_RANDOM)) return;
    trial usual = {.row = row, .dtype = BX_F32, .device = device, .size = USUAL_SIZE};
    check_exported(usual, OLDEST_OPSET);
    for (usual.dtype = BX_F64; usual.dtype <= BX_BOOL; usual.dtype++) {
        bool is_checked =
            bxi_is_float(usual.dtype) || row->traits & (usual.dtype == BX_BOOL ? OP_BOOLS : OP_INTEGERS);
        /* Only a few rules ask for the device, and none for it and the dtype. */
        if (is_checked && (usual.dtype == BX_F32 || device.kind == BX_DEVICE_CPU))
            check_exported(usual, NEWEST_OPSET);
    }
}

static void check_row(bx_device device, const void *data) {
    const op_row *row = data;
    bxi_poison_allocations(true);
    trial usual = {row, BX_F32, device, USUAL_SIZE};
    for (bx_dtype dtype = BX_F64; dtype <= BX_BOOL; dtype++)
        if (bxi_is_float(dtype) || row->traits & (dtype == BX_BOOL ? OP_BOOLS : OP_INTEGERS))
            check_values((trial){row, dtype, device, USUAL_SIZE});
    check_values((trial){row, BX_F32, device, USUAL_SIZE, CHANNELS_LAST});
    check_values((trial){row, BX_F32, device, USUAL_SIZE, STRIDED});
    if (has_varied_size(row)) {
        check_values((trial){row, BX_F32, device, 0});
        check_values((trial){row, BX_F32, device, 1});
        check_values((trial){row, BX_F32, device, ODD_SIZE});
        check_values((trial){row, BX_BF16, device, ODD_SIZE, CHANNELS_LAST});
    }
    check_derivatives((trial){row, BX_F64, device, USUAL_SIZE});

    check_compiled(usual);
    check_compiled((trial){row, BX_BF16, device, 0, STRIDED});
    check_compiled((trial){row, BX_BF16, device, ODD_SIZE, CHANNELS_LAST});

    size_t count = start_trial(usual).count;
    check_vmap(usual, (1U << count) - 1);
    for (size_t i = 0; count > 1 && i < count; i++) check_vmap(usual, 1U << i);

    check_exports(row, device);
}

/* ---- The rows ---- */

static const op_row *registered[MOST_ROWS];
static size_t registered_count;

void op_rows_register(const char *file, const op_row *rows, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (registered_count < MOST_ROWS) registered[registered_count++] = &rows[i];
        test_register(file, rows[i].name, TEST_EACH_DEVICE, check_row, &rows[i]);
    }
}

size_t op_row_count(void) {
    return registered_count;
}

const op_row *op_row_at(size_t index) {
    return registered[index];
}

void op_row_exercise(const op_row *row) {
    bx_scope scope = bx_scope_begin();
    trial self = start_trial((trial){row, BX_F64, BX_CPU, USUAL_SIZE});
    bx_tensor *tangents[OP_MOST_INPUTS], *results[MOST_RESULTS];
    for (size_t i = 0; i < self.count; i++) tangents[i] = row->inputs[i].dtype ? NULL : self.in[i];
    run_row(inputs_of(&self), results, (void *)row);
    run_with_gradients(inputs_of(&self), results, (void *)row);
    bx_jvp(run_with_gradients, (void *)row, inputs_of(&self), (bx_list){self.count, tangents}, NULL, results,
           1 + self.count);
    assert_ok(bx_scope_end(scope));
}
