/* BXI_KERNEL_DECODE. A task is one query, which takes its keys in blocks and rescales what it has summed. */
#include "core/decode.h"

#include "backend/cpu/allocator.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/staging.h"
#include "backend/cpu/vector/primitives.h"

#include <math.h>

enum {
    BLOCK = 128 /* keys */
};

typedef struct decoding {
    bxi_array in[BXI_DECODE_INPUTS]; /* whose rows are contiguous */
    const bxi_array *out;
    bx_dtype wide;
    double scale;
    char *memory;
} decoding;

/* A thread's, for numbers of the wide dtype. */
typedef struct workspace {
    double query[BXI_MOST_DECODED_FEATURES], sums[BXI_MOST_DECODED_FEATURES], weights[BLOCK];
    float widened[BLOCK * BXI_MOST_DECODED_FEATURES];
} workspace;

static int64_t width_of(const bxi_array *array) {
    return array->shape.dims[array->shape.rank - 1];
}

/* The offset of a row of one matrix of the batch. */
static int64_t offset_of(const bxi_array *array, int64_t matrix, int64_t row) {
    int64_t offset = row * array->strides[array->shape.rank - 2];
    for (int axis = array->shape.rank - 3; axis >= 0; matrix /= array->shape.dims[axis--])
        offset += matrix % array->shape.dims[axis] * array->strides[axis];
    return offset;
}

/* Rows in the wide dtype, where they are or else in `spare`. */
static bxi_tile rows_of(const bxi_array *array, int64_t matrix, bxi_range rows, void *spare) {
    bxi_tile stored = {
        .data = bxi_advance(bxi_array_data(array), offset_of(array, matrix, rows.begin), array->dtype),
        .row = array->strides[array->shape.rank - 2],
        .column = 1};
    if (!bxi_is_half(array->dtype)) return stored;
    bxi_tile tiles[] = {{.data = spare, .row = width_of(array), .column = 1}, stored};
    bxi_cpu_primitives()->conversions[array->dtype][BX_F32](tiles, bxi_range_length(rows), width_of(array));
    return tiles[0];
}

static double element(const decoding *self, const void *numbers, int64_t i) {
    return self->wide == BX_F64 ? ((const double *)numbers)[i] : ((const float *)numbers)[i];
}

static void set_element(const decoding *self, void *numbers, int64_t i, double value) {
    if (self->wide == BX_F64)
        ((double *)numbers)[i] = value;
    else
        ((float *)numbers)[i] = (float)value;
}

static void rescale(const decoding *self, void *numbers, int64_t count, double factor) {
    for (int64_t i = 0; i < count; i++) set_element(self, numbers, i, element(self, numbers, i) * factor);
}

/* The largest score so far, and the total of the weights relative to it. */
typedef struct softmax {
    double peak, total;
} softmax;

/* Turns a block's products into weights, and gives the factor by which earlier sums shrink. */
static double weigh(const decoding *self, softmax *running, void *weights, int64_t count) {
    double peak = running->peak;
    for (int64_t j = 0; j < count; j++)
        peak =
            element(self, weights, j) * self->scale > peak ? element(self, weights, j) * self->scale : peak;
    double shift = peak == -INFINITY ? 0 : peak, shrinking = exp(running->peak - shift), total = 0;
    for (int64_t j = 0; j < count; j++)
        set_element(self, weights, j, element(self, weights, j) * self->scale - shift);
    bxi_tile tile = {.data = weights, .column = 1};
    bxi_map_for(bxi_cpu_primitives(), BXI_EXP, self->wide)((bxi_tile[]){tile, tile}, 1, count);
    for (int64_t j = 0; j < count; j++) total += element(self, weights, j);
    *running = (softmax){.peak = peak, .total = running->total * shrinking + total};
    return shrinking;
}

static void decode_queries(const void *context, int thread, int64_t begin, int64_t end) {
    const decoding *self = context;
    const bxi_primitives *primitives = bxi_cpu_primitives();
    const bxi_array *keys = &self->in[BXI_DECODE_KEY], *values = &self->in[BXI_DECODE_VALUE],
                    *counts = &self->in[BXI_DECODE_COUNTS];
    workspace *own = (workspace *)self->memory + thread;
    int64_t queries = self->out->shape.dims[self->out->shape.rank - 2], width = width_of(values);
    bxi_tile weights = {.data = own->weights, .row = BLOCK, .column = 1},
             sums = {.data = own->sums, .row = width, .column = 1};
    for (int64_t task = begin; task < end; task++) {
        int64_t matrix = task / queries, row = task % queries;
        int64_t count = ((const int64_t *)bxi_array_data(counts))[offset_of(counts, matrix, row)];
        bxi_tile query = rows_of(&self->in[BXI_DECODE_QUERY], matrix, (bxi_range){row, row + 1}, own->query);
        softmax running = {.peak = -INFINITY};
        memset(own->sums, 0, (size_t)width * sizeof *own->sums);
        for (int64_t first = 0; first < count; first += BLOCK) {
            bxi_range block = bxi_range_from(first, BLOCK, count);
            int64_t length = bxi_range_length(block);
            primitives->multiply[self->wide](
                &(bxi_gemm_problem){.m = 1,
                                    .n = length,
                                    .k = width_of(keys),
                                    .a = query,
                                    .b = bxi_tile_transposed(rows_of(keys, matrix, block, own->widened)),
                                    .c = weights});
            rescale(self, own->sums, width, weigh(self, &running, own->weights, length));
            primitives->multiply[self->wide](
                &(bxi_gemm_problem){.m = 1,
                                    .n = width,
                                    .k = length,
                                    .a = weights,
                                    .b = rows_of(values, matrix, block, own->widened),
                                    .c = sums,
                                    .accumulate = true});
        }
        rescale(self, own->sums, width, running.total == 0 ? 0 : 1 / running.total);
        void *result = bxi_advance(bxi_array_data(self->out), task * width, self->out->dtype);
        if (self->wide == self->out->dtype)
            memcpy(result, own->sums, (size_t)width * bxi_element_size(self->wide));
        else
            primitives->conversions[self->wide][self->out->dtype](
                (bxi_tile[]){{.data = result, .column = 1}, sums}, 1, width);
    }
}

bx_status bxi_cpu_decode(const bxi_launch *launch) {
    decoding self = {.out = launch->out,
                     .wide = bxi_compute_dtype(launch->out->dtype),
                     .scale = ((const bxi_decode_attrs *)launch->attrs)->scale};
    bxi_array copies[BXI_DECODE_INPUTS] = {0};
    bx_status status = BX_OK;
    for (int i = 0; i < BXI_DECODE_INPUTS && status == BX_OK; i++) {
        const bxi_array *array = &launch->in[i];
        bool has_rows = width_of(array) == 1 || array->strides[array->shape.rank - 1] == 1;
        if (!has_rows) status = bxi_cpu_conform(&copies[i], array, array->dtype, BX_LAYOUT_ROW_MAJOR);
        self.in[i] = has_rows ? *array : copies[i];
    }
    int64_t tasks = bxi_array_numel(launch->out) / width_of(launch->out);
    int threads = bxi_threads_for(tasks, (double)bxi_array_numel(&launch->in[BXI_DECODE_KEY]));
    if (status == BX_OK && !(self.memory = bxi_cpu_allocate((size_t)threads * sizeof(workspace))))
        status = BX_ERROR_MEMORY;
    if (status == BX_OK) bxi_parallel_stealing(threads, tasks, decode_queries, &self);
    bxi_cpu_free(self.memory);
    for (int i = 0; i < BXI_DECODE_INPUTS; i++) bxi_array_release(&copies[i]);
    return status;
}
