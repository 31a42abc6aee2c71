/* The cells' formulas, over patches of samples by units that stay in cache, with a vector primitive for each
 * op.
 */
#include "backend/cpu/recurrent/cells.h"

#include "backend/cpu/parallel.h"
#include "backend/cpu/vector/primitives.h"

enum {
    PATCH_ELEMENTS = 256,
    MOST_TEMPORARIES = 48,
    COST_OF_A_GATE = 40, /* in additions */
};

/* ---- Arithmetic on a patch ---- */

typedef struct patch {
    const bxi_cell_work *work;
    const bxi_primitives *primitives;
    bx_dtype dtype; /* of the arithmetic */
    int64_t units;
    int64_t top, left, height, width;
    char *unused; /* scratch */
} patch;

static bxi_tile constant(const patch *self, bool is_one) {
    static float floats[] = {0, 1};
    static double doubles[] = {0, 1};
    return (bxi_tile){.data = self->dtype == BX_F64 ? (void *)&doubles[is_one] : (void *)&floats[is_one]};
}

static bxi_tile temporary(patch *self) {
    bxi_tile tile = {self->unused, self->width, 1};
    self->unused += PATCH_ELEMENTS * bxi_element_size(self->dtype);
    return tile;
}

/* `result` may be an operand. A function of one operand ignores `b`. */
static bxi_tile apply(const patch *self, bxi_tile result, bxi_opcode opcode, bxi_tile a, bxi_tile b) {
    bxi_map_for(self->primitives, opcode, self->dtype)((bxi_tile[]){result, a, b}, self->height, self->width);
    return result;
}

static bxi_tile add(patch *self, bxi_tile a, bxi_tile b) {
    return apply(self, temporary(self), BXI_ADD, a, b);
}

static bxi_tile subtract(patch *self, bxi_tile a, bxi_tile b) {
    return apply(self, temporary(self), BXI_SUB, a, b);
}

static bxi_tile multiply(patch *self, bxi_tile a, bxi_tile b) {
    return apply(self, temporary(self), BXI_MUL, a, b);
}

static bxi_tile squash(patch *self, bxi_tile x) {
    return apply(self, temporary(self), BXI_TANH, x, x);
}

static bxi_tile rectify(patch *self, bxi_tile x) {
    return apply(self, temporary(self), BXI_MAXIMUM, x, constant(self, 0));
}

static bxi_tile sigmoid(patch *self, bxi_tile x) {
    bxi_tile y = apply(self, temporary(self), BXI_NEG, x, x), one = constant(self, 1);
    apply(self, y, BXI_EXP, y, y);
    apply(self, y, BXI_ADD, y, one);
    return apply(self, y, BXI_DIV, one, y);
}

/* These two take the function's result. */
static bxi_tile through_sigmoid(patch *self, bxi_tile y, bxi_tile gradient) {
    bxi_tile slope = subtract(self, constant(self, 1), y);
    apply(self, slope, BXI_MUL, slope, y);
    return apply(self, slope, BXI_MUL, slope, gradient);
}

static bxi_tile through_tanh(patch *self, bxi_tile y, bxi_tile gradient) {
    bxi_tile slope = multiply(self, y, y);
    apply(self, slope, BXI_SUB, constant(self, 1), slope);
    return apply(self, slope, BXI_MUL, slope, gradient);
}

/* ---- Reading and writing. An array is a sequence, or one of the step's own matrices. ---- */

static bxi_tile place(const patch *self, const bxi_array *array, int part) {
    bool is_sequence = array->shape.rank > 2;
    int64_t row = array->strides[is_sequence], offset = self->top * row + part * self->units + self->left;
    if (is_sequence)
        offset += self->work->time * array->strides[0] + self->work->position * array->strides[2];
    return (bxi_tile){bxi_advance(array->storage->data, array->offset + offset, array->dtype), row, 1};
}

static bxi_tile get(patch *self, const bxi_array *array, int part) {
    bxi_tile stored = place(self, array, part);
    if (array->dtype == self->dtype) return stored;
    bxi_tile wide = temporary(self);
    self->primitives->conversions[array->dtype][self->dtype]((bxi_tile[]){wide, stored}, self->height,
                                                             self->width);
    return wide;
}

static void put(const patch *self, const bxi_array *array, int part, bxi_tile value) {
    self->primitives->conversions[self->dtype][array->dtype]((bxi_tile[]){place(self, array, part), value},
                                                             self->height, self->width);
}

static void clear(const patch *self, const bxi_array *array) {
    for (int part = 0; part * self->units < array->shape.dims[array->shape.rank - 1]; part++) {
        bxi_tile tile = place(self, array, part);
        for (int64_t row = 0; row < self->height; row++)
            memset(bxi_advance(tile.data, row * tile.row, array->dtype), 0,
                   (size_t)self->width * bxi_element_size(array->dtype));
    }
}

/* ---- Steps. Each gives the new hidden state. ---- */

static bool is_traced(const patch *self) {
    return self->work->out_count > BXI_RECURRENCE_TRACE;
}

static bxi_tile traced(const patch *self, int part, bxi_tile value) {
    if (is_traced(self)) put(self, &self->work->out[BXI_RECURRENCE_TRACE], part, value);
    return value;
}

static bxi_tile step_input(patch *self, int part) {
    return get(self, &self->work->in[BXI_RECURRENCE_STEPS], part);
}

static bxi_tile gate_sum(patch *self, int gate) {
    return traced(self, gate, add(self, step_input(self, gate), get(self, &self->work->share, gate)));
}

static bxi_tile rnn_step(patch *self) {
    return (self->work->cell == BXI_CELL_RELU ? rectify : squash)(self, gate_sum(self, 0));
}

static bxi_tile gru_step(patch *self) {
    const bxi_cell_work *work = self->work;
    bxi_tile reset = sigmoid(self, gate_sum(self, 0)), update = sigmoid(self, gate_sum(self, 1));
    bxi_tile recalled = traced(self, 3, add(self, get(self, &work->share, 2), get(self, &work->memory, 0)));
    bxi_tile sum = traced(self, 2, add(self, step_input(self, 2), multiply(self, reset, recalled)));
    bxi_tile candidate = squash(self, sum);
    return add(self, candidate,
               multiply(self, update, subtract(self, get(self, &work->hidden, 0), candidate)));
}

static bxi_tile lstm_step(patch *self) {
    bxi_tile admit = sigmoid(self, gate_sum(self, 0)), retain = sigmoid(self, gate_sum(self, 1));
    bxi_tile candidate = squash(self, gate_sum(self, 2)), reveal = sigmoid(self, gate_sum(self, 3));
    bxi_tile memory = traced(self, 4, get(self, &self->work->memory, 0));
    apply(self, memory, BXI_ADD, multiply(self, retain, memory), multiply(self, admit, candidate));
    return multiply(self, reveal, squash(self, memory));
}

static void advance(patch *self, bool is_active) {
    const bxi_cell_work *work = self->work;
    if (is_traced(self)) put(self, &work->out[BXI_RECURRENCE_BEFORE], 0, get(self, &work->hidden, 0));
    if (!is_active) {
        clear(self, &work->out[BXI_RECURRENCE_RESULT]);
        if (is_traced(self)) clear(self, &work->out[BXI_RECURRENCE_TRACE]);
        return;
    }
    bxi_tile hidden = work->cell == BXI_CELL_LSTM  ? lstm_step(self)
                      : work->cell == BXI_CELL_GRU ? gru_step(self)
                                                   : rnn_step(self);
    put(self, &work->hidden, 0, hidden);
    put(self, &work->out[BXI_RECURRENCE_RESULT], 0, hidden);
}

/* ---- Their gradients, given that of the new hidden state ---- */

static void put_gate_gradient(const patch *self, int gate, bxi_tile of_input, bxi_tile of_hidden) {
    const bxi_cell_work *work = self->work;
    put(self, &work->out[BXI_RECURRENCE_RESULT], gate, of_input);
    put(self, &work->share, gate, of_hidden);
    if (work->cell == BXI_CELL_GRU) put(self, &work->out[BXI_RECURRENCE_SHARE_GRAD], gate, of_hidden);
}

static void put_sum_gradient(const patch *self, int gate, bxi_tile gradient) {
    put_gate_gradient(self, gate, gradient, gradient);
}

static void rnn_gradient(patch *self, bxi_tile dh) {
    bxi_tile y = (self->work->cell == BXI_CELL_RELU ? rectify : squash)(self, step_input(self, 0));
    put_sum_gradient(self, 0,
                     self->work->cell == BXI_CELL_RELU ? multiply(self, apply(self, y, BXI_SIGN, y, y), dh)
                                                       : through_tanh(self, y, dh));
    clear(self, &self->work->hidden);
}

static void gru_gradient(patch *self, bxi_tile dh) {
    const bxi_cell_work *work = self->work;
    bxi_tile reset = sigmoid(self, step_input(self, 0)), update = sigmoid(self, step_input(self, 1));
    bxi_tile candidate = squash(self, step_input(self, 2)), recalled = step_input(self, 3);
    bxi_tile change = subtract(self, get(self, &work->in[BXI_RECURRENCE_SAVED_BEFORE], 0), candidate);
    bxi_tile d_candidate =
        through_tanh(self, candidate, multiply(self, dh, subtract(self, constant(self, 1), update)));
    bxi_tile d_recalled = multiply(self, d_candidate, reset), d_bias = get(self, &work->memory, 0);
    put_sum_gradient(self, 0, through_sigmoid(self, reset, multiply(self, d_candidate, recalled)));
    put_sum_gradient(self, 1, through_sigmoid(self, update, multiply(self, dh, change)));
    put_gate_gradient(self, 2, d_candidate, d_recalled);
    apply(self, d_bias, BXI_ADD, d_bias, d_recalled);
    apply(self, get(self, &work->hidden, 0), BXI_MUL, dh, update);
}

static void lstm_gradient(patch *self, bxi_tile dh) {
    bxi_tile admit = sigmoid(self, step_input(self, 0)), retain = sigmoid(self, step_input(self, 1));
    bxi_tile candidate = squash(self, step_input(self, 2)), reveal = sigmoid(self, step_input(self, 3));
    bxi_tile before = step_input(self, 4), dc = get(self, &self->work->memory, 0);
    bxi_tile squashed =
        squash(self, add(self, multiply(self, retain, before), multiply(self, admit, candidate)));
    apply(self, dc, BXI_ADD, dc, through_tanh(self, squashed, multiply(self, dh, reveal)));
    put_sum_gradient(self, 0, through_sigmoid(self, admit, multiply(self, dc, candidate)));
    put_sum_gradient(self, 1, through_sigmoid(self, retain, multiply(self, dc, before)));
    put_sum_gradient(self, 2, through_tanh(self, candidate, multiply(self, dc, admit)));
    put_sum_gradient(self, 3, through_sigmoid(self, reveal, multiply(self, dh, squashed)));
    apply(self, dc, BXI_MUL, dc, retain);
    clear(self, &self->work->hidden);
}

static void retreat(patch *self, bool is_active) {
    const bxi_cell_work *work = self->work;
    bxi_tile carried = get(self, &work->hidden, 0);
    apply(self, carried, BXI_ADD, carried, get(self, &work->product, 0));
    if (work->time < 0) return;
    if (!is_active) {
        clear(self, &work->out[BXI_RECURRENCE_RESULT]);
        clear(self, &work->share);
        if (work->cell == BXI_CELL_GRU) clear(self, &work->out[BXI_RECURRENCE_SHARE_GRAD]);
        return;
    }
    bxi_tile dh = add(self, carried, get(self, &work->in[BXI_RECURRENCE_RESULT_GRAD], 0));
    (work->cell == BXI_CELL_LSTM  ? lstm_gradient
     : work->cell == BXI_CELL_GRU ? gru_gradient
                                  : rnn_gradient)(self, dh);
}

/* ---- Sharing out the patches ---- */

static bool is_active(const bxi_cell_work *work, int64_t sample) {
    const bxi_array *lengths = &work->in[BXI_RECURRENCE_LENGTHS];
    const int64_t *first = bxi_array_data(lengths);
    return work->time < first[sample * lengths->strides[0] + work->position * lengths->strides[1]];
}

static int64_t patches_across(const bxi_cell_work *work) {
    return bxi_divide_up(work->hidden.shape.dims[1], PATCH_ELEMENTS);
}

static int64_t patch_height(const bxi_cell_work *work) {
    return bxi_larger(1, PATCH_ELEMENTS / work->hidden.shape.dims[1]);
}

static int64_t patch_count(const bxi_cell_work *work) {
    return bxi_divide_up(work->hidden.shape.dims[0], patch_height(work)) * patches_across(work);
}

/* A patch is cut where a sequence that has ended lies beside one that has not. */
static void run_patches(const void *context, int thread, int64_t begin, int64_t end) {
    const bxi_cell_work *work = context;
    patch self = {work, bxi_cpu_primitives(), work->hidden.dtype, .units = work->hidden.shape.dims[1]};
    for (int64_t task = begin; task < end; task++) {
        self.left = task % patches_across(work) * PATCH_ELEMENTS;
        self.width = bxi_smaller(PATCH_ELEMENTS, self.units - self.left);
        self.top = task / patches_across(work) * patch_height(work);
        int64_t bottom = bxi_smaller(self.top + patch_height(work), work->hidden.shape.dims[0]);
        for (; self.top < bottom; self.top += self.height) {
            bool active = is_active(work, self.top);
            self.height = 1;
            while (self.top + self.height < bottom && is_active(work, self.top + self.height) == active)
                self.height++;
            self.unused = (char *)work->scratch + (size_t)thread * bxi_cell_scratch_bytes();
            (work->is_gradient ? retreat : advance)(&self, active);
        }
    }
}

size_t bxi_cell_scratch_bytes(void) {
    return sizeof(double) * MOST_TEMPORARIES * PATCH_ELEMENTS;
}

int bxi_cell_threads(const bxi_cell_work *work) {
    return bxi_threads_for(patch_count(work), COST_OF_A_GATE * (double)bxi_array_numel(&work->share));
}

void bxi_run_cell_step(const bxi_cell_work *work) {
    bxi_parallel(bxi_cell_threads(work), patch_count(work), run_patches, work);
}
