/*
 * Attention whose scores never leave the cache. For each head, the keys and the values are packed into panels
 * of f32. A block of queries then takes its scores, their softmax and its part of the result in turn.
 */
#include "backend/cpu/kernels.h"
#include "backend/cpu/product/matrices.h"
#include "backend/cpu/product/windows.h"
#include "backend/cpu/product/workspace.h"
#include "base/error.h"

#include <math.h>

enum {
    FEWEST_QUERIES = 4, /* fewer do not repay the packing */
    BLOCK_SCORES = 1 << 16,
    MOST_BLOCK_ROWS = 8 * BXI_BLOCK_ROWS,
    TASKS_PER_THREAD = 2,
    MOST_KEYS = 1 << 24,
};

typedef struct attention_job {
    const bxi_product *product;
    const bxi_packed_primitives *primitives;
    int64_t queries, keys, features, values;
    int64_t width, key_pitch, value_pitch; /* of a panel, and of rows padded to whole panels */
    int64_t block_rows, parts;             /* the latter of each head's queries */
    bxi_workspace workspace;
    size_t key_panels, value_panels, spare, query_rows, scores, added, sums, tables;
} attention_job;

static void *region(const attention_job *job, int thread, size_t offset) {
    return bxi_workspace_at(&job->workspace, thread, offset);
}

/* One head's matrix from a row on. An array has stride zero wherever it is broadcast. */
static bxi_tile matrix_of(const attention_job *job, bxi_role role, int64_t head, int64_t row) {
    const bxi_array *array = &job->product->arrays[role];
    const bx_shape *batch = &job->product->arrays[BXI_ROLE_RESULT].shape;
    int last = batch->rank - 1;
    bxi_tile matrix = {.row = array->shape.dims[last - 1] > 1 ? array->strides[last - 1] : 0,
                       .column = array->shape.dims[last] > 1 ? array->strides[last] : 0};
    int64_t offset = row * matrix.row;
    for (int axis = last - 2; axis >= 0; head /= batch->dims[axis--])
        if (array->shape.dims[axis] > 1) offset += head % batch->dims[axis] * array->strides[axis];
    matrix.data = bxi_advance(bxi_array_data(array), offset, array->dtype);
    return matrix;
}

/* The tile as f32 with contiguous rows: itself, or a copy at `room`. A half type uses the spare memory too.
 */
static bxi_tile as_floats(const attention_job *job, int thread, bxi_tile tile, bx_dtype dtype, bx_shape size,
                          float *room) {
    int64_t height = size.dims[0], width = size.dims[1];
    bxi_tile target = {.data = room, .row = width, .column = 1};
    if (tile.column != 1) {
        bxi_tile rows = {
            .data = dtype == BX_F32 ? room : region(job, thread, job->spare), .row = width, .column = 1};
        bxi_move_tile(rows, tile, height, width, dtype);
        tile = rows;
    }
    if (dtype == BX_F32) return tile;
    bxi_cpu_primitives()->conversions[dtype][BX_F32]((bxi_tile[]){target, tile}, height, width);
    return target;
}

/* Keys are [panel, feature, key], and values [panel, key, value]. Both go through the scores' memory. */
static void pack_head(const attention_job *job, int thread, int64_t head) {
    bx_dtype dtype = job->product->arrays[BXI_ROLE_LEFT].dtype;
    float *room = region(job, thread, job->scores);
    for (int64_t first = 0; first < job->keys; first += job->width) {
        int64_t count = bxi_smaller(job->width, job->keys - first);
        bxi_tile keys = as_floats(job, thread, matrix_of(job, BXI_ROLE_RIGHT, head, first), dtype,
                                  BX_SHAPE(count, job->features), room);
        float *panel = (float *)region(job, thread, job->key_panels) + first * job->features;
        bxi_move_tile((bxi_tile){.data = panel, .row = job->width, .column = 1}, bxi_tile_transposed(keys),
                      job->features, count, BX_F32);

        bxi_tile values = as_floats(job, thread, matrix_of(job, BXI_ROLE_VALUE, head, first), dtype,
                                    BX_SHAPE(count, job->values), room);
        for (int64_t left = 0; left < job->values; left += job->width) {
            panel = (float *)region(job, thread, job->value_panels) + left * job->keys + first * job->width;
            bxi_move_tile((bxi_tile){.data = panel, .row = job->width, .column = 1},
                          (bxi_tile){.data = (float *)values.data + left, .row = values.row, .column = 1},
                          count, bxi_smaller(job->width, job->values - left), BX_F32);
        }
    }
}

/* c = a times the first `depth` rows and `columns` columns of panels that are `panel_rows` high. */
typedef struct panel_matmul {
    bxi_tile a, c;
    const float *panels;
    int64_t rows, depth, columns, panel_rows;
} panel_matmul;

static void multiply(const attention_job *job, int thread, panel_matmul given) {
    float **tables = region(job, thread, job->tables);
    bxi_panel_product product = {
        .rows = given.rows,
        .taps = 1,
        .depth = given.depth,
        .a = bxi_rows_locate(given.a.data, given.a.row, given.rows, tables),
        .c = bxi_rows_locate(given.c.data, given.c.row, given.rows, tables + given.rows),
        .a_step = 1,
        .b_step = job->width};
    for (; product.c.offset < given.columns; product.c.offset += job->width) {
        product.columns = bxi_smaller(job->width, given.columns - product.c.offset);
        product.b = given.panels + product.c.offset * given.panel_rows;
        job->primitives->multiply(&product);
    }
}

/* What is added to one query's scores: its bias, and -infinity where its mask hides a key. */
static void gather_added(const attention_job *job, int thread, int64_t head, int64_t query, float *added) {
    const bxi_array *bias = bxi_product_array(job->product, BXI_ROLE_BIAS);
    if (bias) {
        bxi_tile row = as_floats(job, thread, matrix_of(job, BXI_ROLE_BIAS, head, query), bias->dtype,
                                 BX_SHAPE(1, job->keys), added);
        if (row.data != added) memcpy(added, row.data, (size_t)job->keys * sizeof *added);
    } else {
        memset(added, 0, (size_t)job->keys * sizeof *added);
    }
    if (!bxi_product_array(job->product, BXI_ROLE_MASK)) return;
    bxi_tile mask = matrix_of(job, BXI_ROLE_MASK, head, query);
    const uint8_t *sees = mask.data;
    if (mask.column != 1) {
        bxi_move_tile((bxi_tile){.data = region(job, thread, job->spare), .column = 1}, mask, 1, job->keys,
                      BX_BOOL);
        sees = region(job, thread, job->spare);
    }
#pragma omp simd
    for (int64_t key = 0; key < job->keys; key++)
        added[key] = bxi_bits_float(sees[key] ? bxi_float_bits(added[key]) : bxi_float_bits(-INFINITY));
}

static bool differs_by_query(const attention_job *job, bxi_role role) {
    return bxi_product_array(job->product, role) && matrix_of(job, role, 0, 0).row != 0;
}

/* Turns the block's scores into the softmax's numerators, and gives what each row is to be multiplied by. */
static void weigh(const attention_job *job, int thread, int64_t head, bxi_range queries, int64_t keys,
                  float *factors) {
    const bxi_attention_attrs *attrs = &job->product->attention;
    bool each_differs = differs_by_query(job, BXI_ROLE_BIAS) || differs_by_query(job, BXI_ROLE_MASK);
    float *added = attrs->has_bias || attrs->has_mask ? region(job, thread, job->added) : NULL;
    bxi_tile peaks = matrix_of(job, BXI_ROLE_PEAK, head, 0),
             log_sums = matrix_of(job, BXI_ROLE_LOG_SUM, head, 0);
    for (int64_t query = queries.begin; query < queries.end; query++) {
        if (added && (each_differs || query == queries.begin)) gather_added(job, thread, head, query, added);
        bxi_softmax_row row = {.scores = (float *)region(job, thread, job->scores) +
                                         (query - queries.begin) * job->key_pitch,
                               .added = added,
                               .length = keys,
                               .seen = attrs->causal ? bxi_smaller(query + 1, keys) : keys,
                               .scale = (float)attrs->scale};
        job->primitives->exponentiate(&row);
        // NOLINTBEGIN(clang-analyzer-core.NullDereference): the op always has these outputs
        ((float *)peaks.data)[query * peaks.row] = row.peak;
        ((float *)log_sums.data)[query * log_sums.row] = row.sum == 0 ? 0 : logf(row.sum);
        // NOLINTEND(clang-analyzer-core.NullDereference)
        factors[query - queries.begin] = row.sum == 0 ? 0 : 1 / row.sum;
    }
}

static void attend(const attention_job *job, int thread, int64_t head, bxi_range queries) {
    const bxi_primitives *primitives = bxi_cpu_primitives();
    bx_dtype dtype = job->product->arrays[BXI_ROLE_LEFT].dtype;
    int64_t rows = bxi_range_length(queries);
    int64_t keys = job->product->attention.causal ? bxi_smaller(queries.end, job->keys) : job->keys;
    bxi_tile scores = {.data = region(job, thread, job->scores), .row = job->key_pitch, .column = 1};
    bxi_tile sums = {.data = region(job, thread, job->sums), .row = job->value_pitch, .column = 1};
    multiply(
        job, thread,
        (panel_matmul){.a = as_floats(job, thread, matrix_of(job, BXI_ROLE_LEFT, head, queries.begin), dtype,
                                      BX_SHAPE(rows, job->features), region(job, thread, job->query_rows)),
                       .c = scores,
                       .panels = region(job, thread, job->key_panels),
                       .rows = rows,
                       .depth = job->features,
                       .columns = keys,
                       .panel_rows = job->features});
    float factors[MOST_BLOCK_ROWS];
    weigh(job, thread, head, queries, keys, factors);
    multiply(job, thread,
             (panel_matmul){.a = scores,
                            .c = sums,
                            .panels = region(job, thread, job->value_panels),
                            .rows = rows,
                            .depth = keys,
                            .columns = job->values,
                            .panel_rows = job->keys});
    bxi_tile result = matrix_of(job, BXI_ROLE_RESULT, head, queries.begin);
    result.column = 1;
    primitives->maps[BX_F32][BXI_MUL](
        (bxi_tile[]){dtype == BX_F32 ? result : sums, sums, {.data = factors, .row = 1}}, rows, job->values);
    if (dtype != BX_F32)
        primitives->conversions[BX_F32][dtype]((bxi_tile[]){result, sums}, rows, job->values);
}

/* Blocks start at fixed queries, so the number of threads changes no bits. */
static void attend_heads(const void *context, int thread, int64_t begin, int64_t end) {
    const attention_job *job = context;
    /* The lanes beyond the last key and value are multiplied too, and must not be slow subnormals. */
    memset(region(job, thread, job->key_panels), 0, job->spare - job->key_panels);
    for (int64_t task = begin; task < end; task++) {
        int64_t head = task / job->parts;
        if (task == begin || task % job->parts == 0) pack_head(job, thread, head);
        /* A part takes every so many blocks, since a causal mask makes the later ones longer. */
        for (int64_t first = task % job->parts * job->block_rows; first < job->queries;
             first += job->parts * job->block_rows)
            attend(job, thread, head, bxi_range_from(first, job->block_rows, job->queries));
    }
}

static void lay_out_workspace(attention_job *job) {
    bxi_workspace *workspace = &job->workspace;
    int64_t longest = bxi_larger(job->features, job->values);
    job->key_panels = bxi_workspace_add(workspace, job->key_pitch * job->features, sizeof(float));
    job->value_panels = bxi_workspace_add(workspace, job->value_pitch * job->keys, sizeof(float));
    job->spare =
        bxi_workspace_add(workspace, bxi_larger(BXI_MOST_PANEL_WIDTH * longest, job->keys), sizeof(float));
    job->query_rows = bxi_workspace_add(workspace, job->block_rows * job->features, sizeof(float));
    job->scores = bxi_workspace_add(
        workspace, bxi_larger(job->block_rows * job->key_pitch, job->width * longest), sizeof(float));
    job->added = bxi_workspace_add(workspace, job->key_pitch, sizeof(float));
    job->sums = bxi_workspace_add(workspace, job->block_rows * job->value_pitch, sizeof(float));
    job->tables = bxi_workspace_add(workspace, 2 * job->block_rows, sizeof(float *));
}

bx_status bxi_cpu_attention(const bxi_launch *launch) {
    bxi_product product;
    bxi_product_init(&product, launch);
    const bxi_array *result = &product.arrays[BXI_ROLE_RESULT], *key = &product.arrays[BXI_ROLE_RIGHT];
    attention_job job = {.product = &product,
                         .primitives = bxi_cpu_packed_primitives(),
                         .queries = bxi_matrix_rows(result),
                         .values = bxi_matrix_columns(result),
                         .keys = bxi_matrix_rows(key),
                         .features = bxi_matrix_columns(key)};
    job.width = job.primitives->lanes * job.primitives->panel_vectors;
    /* The odd cache line keeps a block's rows out of each other's cache sets. */
    job.key_pitch = bxi_divide_up(job.keys, job.width) * job.width + BXI_LINE_FLOATS;
    job.value_pitch = bxi_divide_up(job.values, job.width) * job.width;
    int64_t fitting = bxi_larger(BLOCK_SCORES / (job.key_pitch * BXI_BLOCK_ROWS), 4) * BXI_BLOCK_ROWS;
    job.block_rows = bxi_smaller(fitting, MOST_BLOCK_ROWS);
    int64_t heads = bxi_array_numel(result) / (job.queries * job.values),
            blocks = bxi_divide_up(job.queries, job.block_rows);
    int threads = bxi_threads_for(heads * blocks, bxi_product_multiplications(&product) / 4);
    job.parts =
        heads % threads == 0 ? 1 : bxi_smaller(bxi_divide_up(TASKS_PER_THREAD * threads, heads), blocks);
    lay_out_workspace(&job);
    BXI_TRY(bxi_workspace_allocate(&job.workspace, 0, threads));
    bxi_parallel(threads, heads * job.parts, attend_heads, &job);
    bxi_workspace_free(&job.workspace);
    return BX_OK;
}

bool bxi_cpu_has_attention(const bxi_launch *launch) {
    if (launch->kernel != BXI_KERNEL_ATTENTION) return false;
    const bxi_attention_attrs *attrs = launch->attrs;
    const bxi_array *query = &launch->in[0], *key = &launch->in[1], *value = &launch->in[2];
    return bxi_compute_dtype(query->dtype) == BX_F32 && !attrs->has_seeds &&
           bxi_matrix_rows(query) >= FEWEST_QUERIES && bxi_matrix_rows(key) <= MOST_KEYS &&
           bxi_array_numel(key) > 0 && bxi_array_numel(value) > 0;
}
