/*
 * Matmuls and convolutions of bytes, and of bf16 where the processor multiplies it. It offers a candidate for
 * each set of instructions that it has.
 *
 * These multiply so fast that they want plain rows to work on. So a chunk of windows is copied into a matrix
 * that stays in cache, unless the windows are the pixels themselves. The chunk then meets one panel of the
 * weights after another.
 */
#include "backend/cpu/product/matrices.h"
#include "backend/cpu/product/narrow_weights.h"
#include "backend/cpu/product/narrow_windows.h"
#include "backend/cpu/product/sink.h"
#include "base/error.h"

#include <math.h>

enum {
    RESIDENT_BYTES = 384 << 10, /* of weights, which stay in the second-level cache */
    SHORT_CHUNK_BYTES = 24 << 10,
    LONG_CHUNK_BYTES = 384 << 10,
    ROW_STEP = 96, /* whole blocks of every table, and whole groups of the epilogue's chain */
    MOST_CHUNK_ROWS = 3 * ROW_STEP,
    BLOCK_SUMS = 6144, /* that wait for the epilogue together */
    LEAST_BLOCK_ROWS = 64,
    LEAST_CHUNKS_TO_SHARE = 4,
    LEAST_PROLOGUE_ROWS = 4 * ROW_STEP,
    LEAST_BF16_ROWS = 4, /* with fewer, a matmul only has to read its weights, and is as fast unpacked */
    LEAST_BF16_COLUMNS = 8,
};

typedef struct narrow_job {
    const bxi_narrow_primitives *primitives;
    bxi_narrow_panels shape;
    bxi_narrow_windows windows;
    const int32_t *weights, *start; /* the latter is [panel, width] */
    int64_t rows, first_row;        /* of one matrix of the batch, among the result's */
    bool is_pointwise, reads_in_place, is_resident;
    int64_t chunk_rows, block_rows, block_panels;
    bxi_grid grid;
    bxi_workspace workspace;
    size_t chunk, prologue_registers;
    bool has_prologue;
    bxi_launch prologue;
    bxi_loop_plan prologue_plan;
    bxi_sink sink;
} narrow_job;

/* Sets the product's left factor. */
static void fetch_chunk(const narrow_job *job, int thread, bxi_range chunk, int64_t group,
                        bxi_narrow_product *product) {
    bxi_narrow_windows windows = job->windows;
    char *rows = bxi_workspace_at(&job->workspace, thread, job->chunk);
    product->a = rows;
    product->a_pitch = windows.pitch;
    if (job->has_prologue) {
        int64_t size = (int64_t)bxi_element_size(job->prologue.out->dtype);
        bxi_run_block(&job->prologue_plan, bxi_workspace_at(&job->workspace, thread, job->prologue_registers),
                      (bxi_block){.rows = chunk, .columns = {0, windows.pixel_bytes / size}},
                      (bxi_tile){.data = rows, .row = windows.pitch / size, .column = 1});
        return;
    }
    windows.images += group * windows.group_bytes;
    if (job->reads_in_place) {
        product->a = windows.images + chunk.begin * windows.pixel_bytes;
        product->a_pitch = windows.pixel_bytes;
    } else {
        bxi_copy_windows(&windows, chunk, rows);
    }
}

/* The rows of a chunk, from their start, and the panels that they meet. */
typedef struct meeting {
    bxi_range chunk, strip;
    int64_t group; /* whose windows the product's left factor holds */
    bxi_narrow_product product;
} meeting;

static void multiply_block(const narrow_job *job, int thread, meeting *at, bxi_range rows, bxi_range some) {
    const bxi_panels *panels = &job->shape.panels;
    int64_t panel_words = bxi_narrow_panel_words(&job->shape), skipped = rows.begin - at->chunk.begin;
    bxi_block block = {.rows = {job->first_row + rows.begin, job->first_row + rows.end},
                       .columns = bxi_strip_columns(panels, some)};
    bxi_tile sums = bxi_sink_place(&job->sink, thread, block, 0);
    bxi_sink_fetch(&job->sink, block);
    for (int64_t panel = some.begin; panel < some.end; panel++) {
        int64_t group = bxi_panel_group(panels, panel);
        if (group != at->group) fetch_chunk(job, thread, at->chunk, at->group = group, &at->product);
        bxi_narrow_product product = at->product;
        product.a += skipped * product.a_pitch;
        product.rows = bxi_range_length(rows);
        product.columns = bxi_panel_columns(panels, panel);
        product.b = job->weights + panel * panel_words;
        product.start = job->start + panel * panels->width;
        product.c = (int32_t *)sums.data + bxi_panel_start(panels, panel) - block.columns.begin;
        product.c_pitch = sums.row;
        /* Each block of rows fetches its share of the panel that will take this one's place. */
        if (panel + job->block_panels < at->strip.end &&
            (!job->is_resident || job->rows <= job->chunk_rows)) {
            int64_t per_row = panel_words * BXI_WORD_BYTES / bxi_range_length(at->chunk);
            product.ahead = (const char *)(product.b + job->block_panels * panel_words) + skipped * per_row;
            product.ahead_bytes = product.rows * per_row;
        }
        job->primitives->multiply(&product);
    }
    bxi_sink_finish(&job->sink, thread, block, sums);
}

/* What is left is cut into nearly equal parts of whole groups of rows. */
static bxi_range next_rows(int64_t begin, int64_t end, int64_t most) {
    if (end - begin <= most) return (bxi_range){begin, end};
    int64_t parts = bxi_divide_up(end - begin, most);
    return bxi_range_from(begin, bxi_divide_up(end - begin, parts * BXI_CHAIN_ROWS) * BXI_CHAIN_ROWS, end);
}

static void multiply_chunk(const narrow_job *job, int thread, bxi_range chunk, bxi_range strip) {
    meeting at = {.chunk = chunk,
                  .strip = strip,
                  .group = -1,
                  .product = {.words = job->shape.words, .width = job->shape.panels.width}};
    for (bxi_range some = {0, strip.begin}; some.end < strip.end;) {
        some = bxi_range_from(some.end, job->block_panels, strip.end);
        for (bxi_range rows = {0, chunk.begin}; rows.end < chunk.end;) {
            rows = next_rows(rows.end, chunk.end, job->block_rows);
            multiply_block(job, thread, &at, rows, some);
        }
    }
}

/* The bytes that fill up a row's last words meet zeros, so they must not be an infinity. */
static void clear_row_ends(const narrow_job *job, int thread) {
    int64_t used = job->shape.panels.taps * job->windows.group_bytes;
    if (job->reads_in_place || used == job->shape.words * BXI_WORD_BYTES) return;
    job->primitives->copy_runs(
        &(bxi_run_copy){.target = (char *)bxi_workspace_at(&job->workspace, thread, job->chunk) + used,
                        .target_step = job->windows.pitch,
                        .source = job->windows.padding,
                        .count = job->chunk_rows,
                        .bytes = job->shape.words * BXI_WORD_BYTES - used});
}

/* Whole groups of rows, since both the tiles and the epilogue take 16 at a time. */
static bxi_range rows_of_task(const narrow_job *job, int64_t part) {
    bxi_range groups = bxi_part_of(bxi_divide_up(job->rows, BXI_CHAIN_ROWS), job->grid.down, part);
    return (bxi_range){groups.begin * BXI_CHAIN_ROWS, bxi_smaller(groups.end * BXI_CHAIN_ROWS, job->rows)};
}

/* A task is a rectangle of the grid. */
static void multiply(const void *context, int thread, int64_t begin, int64_t end) {
    const narrow_job *job = context;
    clear_row_ends(job, thread);
    if (job->primitives->begin) job->primitives->begin();
    for (int64_t task = begin; task < end; task++) {
        bxi_range rows = rows_of_task(job, task / job->grid.across);
        bxi_range strip = bxi_part_of(job->shape.panels.count, job->grid.across, task % job->grid.across);
        for (bxi_range chunk = {0, rows.begin}; chunk.end < rows.end;) {
            chunk = next_rows(chunk.end, rows.end, job->chunk_rows);
            multiply_chunk(job, thread, chunk, strip);
        }
    }
    if (job->primitives->end) job->primitives->end();
}

/* ---- Planning ---- */

static bool is_matmul(const bxi_product *product) {
    return product->kernel == BXI_KERNEL_MATMUL;
}

static int64_t count_matrices(const bxi_product *product) {
    const bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
    return is_matmul(product)
               ? bxi_array_numel(result) / (bxi_matrix_rows(result) * bxi_matrix_columns(result))
               : 1;
}

static int64_t count_rows(const bxi_product *product) {
    const bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
    return is_matmul(product) ? bxi_matrix_rows(result) : bxi_array_numel(result) / result->shape.dims[1];
}

/* A convolution's weights, or one matrix of a matmul's as [N, K]. */
static bxi_array weights_of(const bxi_product *product, int64_t matrix) {
    bxi_array w = product->arrays[BXI_ROLE_RIGHT];
    if (!is_matmul(product)) return w;
    int last = w.shape.rank - 1;
    for (int axis = last - 2; axis >= 0; matrix /= w.shape.dims[axis--])
        w.offset += matrix % w.shape.dims[axis] * w.strides[axis];
    const int64_t strides[] = {w.strides[last], w.strides[last - 1]};
    memcpy(w.strides, strides, sizeof strides);
    w.shape = BX_SHAPE(w.shape.dims[last], w.shape.dims[last - 1]);
    return w;
}

static bxi_narrow_panels shape_of(const bxi_product *product, const bxi_narrow_primitives *primitives) {
    bxi_array w = weights_of(product, 0);
    return bxi_narrow_panels_of(&w, is_matmul(product) ? 1 : product->conv.groups, primitives);
}

static void describe_windows(narrow_job *job, const bxi_product *product) {
    const bxi_array *x = &product->arrays[BXI_ROLE_LEFT];
    bxi_narrow_windows *windows = &job->windows;
    int64_t group_bytes = job->shape.panels.depth * (int64_t)bxi_element_size(x->dtype);
    /* The odd cache line keeps a block's rows out of each other's cache sets. */
    *windows = (bxi_narrow_windows){
        .images = bxi_array_data(x),
        .pixel_bytes = group_bytes * job->shape.panels.groups,
        .group_bytes = group_bytes,
        .pitch = (int64_t)(bxi_whole_lines((size_t)job->shape.words * BXI_WORD_BYTES) | BXI_CACHE_LINE),
        .flip = x->dtype == BX_I8 ? BXI_SIGN_BIT : 0,
        .copy_runs = job->primitives->copy_runs};
    job->is_pointwise = is_matmul(product) || bxi_conv_is_pointwise(product);
    job->reads_in_place = job->is_pointwise && !windows->flip && !job->has_prologue &&
                          group_bytes == job->shape.words * BXI_WORD_BYTES;
    if (!job->is_pointwise) {
        memcpy(windows->axes, bxi_windows_of(product).axes, sizeof windows->axes);
        return;
    }
    for (int i = 0; i < BXI_MAX_SPATIAL; i++) {
        int64_t cells = i == BXI_MAX_SPATIAL - 1 ? job->rows : 1;
        windows->axes[i] =
            (bxi_window_axis){.inputs = cells, .outputs = cells, .size = 1, .stride = 1, .dilation = 1};
    }
}

/* Gives the number of threads. */
static int share_out(narrow_job *job) {
    const bxi_panels *panels = &job->shape.panels;
    int64_t weight_words = panels->count * bxi_narrow_panel_words(&job->shape);
    /* Weights that stay cached allow short chunks. Others must be fetched again for each chunk. */
    job->is_resident = weight_words * BXI_WORD_BYTES <= RESIDENT_BYTES;
    int64_t fitting = (job->is_resident ? SHORT_CHUNK_BYTES : LONG_CHUNK_BYTES) / job->windows.pitch;
    if (job->is_resident) fitting = bxi_smaller(fitting, BLOCK_SUMS / (panels->count * panels->width));
    job->chunk_rows = bxi_smaller(bxi_larger(fitting / ROW_STEP, 1) * ROW_STEP, MOST_CHUNK_ROWS);
    int64_t row_groups = bxi_divide_up(job->rows, BXI_CHAIN_ROWS);
    int threads = bxi_threads_for(row_groups * panels->count, (double)job->rows * (double)weight_words / 2);
    int64_t chunks = bxi_divide_up(job->rows, job->chunk_rows);
    job->grid = bxi_grid_for(threads, job->rows, panels->count, panels->width);
    /* With rows enough for several chunks a thread, each chunk is a task, which an idle thread can take. */
    if (threads > 1 && chunks >= LEAST_CHUNKS_TO_SHARE * threads)
        job->grid = (bxi_grid){.down = bxi_divide_up(chunks, threads) * threads, .across = 1};
    int64_t task_rows = bxi_divide_up(row_groups, job->grid.down) * BXI_CHAIN_ROWS;
    job->chunk_rows = bxi_smaller(job->chunk_rows, task_rows);
    /* The windows of several groups are copied in turn, so all their rows make one block. */
    job->block_rows = bxi_larger(
        BLOCK_SUMS / (panels->count * panels->width * BXI_CHAIN_ROWS) * BXI_CHAIN_ROWS, LEAST_BLOCK_ROWS);
    if (panels->groups > 1 || job->block_rows > job->chunk_rows) job->block_rows = job->chunk_rows;
    job->block_panels = bxi_larger(BLOCK_SUMS / (bxi_smaller(job->block_rows, job->rows) * panels->width), 1);
    return threads;
}

static void plan_prologue(narrow_job *job, const bxi_cpu_problem *problem) {
    const bxi_stage *prologue = &problem->product.prologues[BXI_ROLE_LEFT];
    job->prologue = (bxi_launch){.kernel = BXI_KERNEL_LOOP,
                                 .attrs = prologue->loop,
                                 .in = prologue->in,
                                 .in_count = prologue->in_count,
                                 .out = prologue->out,
                                 .out_count = 1};
    bxi_plan_blocks(&job->prologue_plan, &job->prologue,
                    (bxi_block_layout){.column_axis = problem->column_axis,
                                       .most_columns = job->shape.panels.depth,
                                       .link = prologue->in_count});
    job->prologue_registers =
        bxi_workspace_add(&job->workspace, (int64_t)job->prologue_plan.workspace_bytes, 1);
}

/* The part of the workspace that all threads read holds the sums' first values, and then a pixel of padding.
 */
static bx_status allocate_workspace(narrow_job *job, const bxi_cpu_problem *problem, int threads) {
    const bxi_panels *panels = &job->shape.panels;
    job->workspace = (bxi_workspace){0};
    job->chunk =
        bxi_workspace_add(&job->workspace, job->reads_in_place ? 0 : job->chunk_rows * job->windows.pitch, 1);
    bxi_sink_init(
        &job->sink, problem,
        (bxi_sink_needs){.most_rows = job->block_rows, .most_columns = job->block_panels * panels->width},
        &job->workspace);
    if (job->has_prologue) plan_prologue(job, problem);
    int64_t starts = panels->count * panels->width;
    size_t padding_bytes = bxi_whole_lines((size_t)job->windows.group_bytes);
    BXI_TRY(
        bxi_workspace_allocate(&job->workspace, starts + (int64_t)padding_bytes / BXI_WORD_BYTES, threads));
    job->start = (const int32_t *)job->workspace.zeros;
    job->windows.padding =
        memset(job->workspace.zeros + starts, (int)problem->product.conv.padding, padding_bytes);
    return BX_OK;
}

static void set_start(const narrow_job *job, const bxi_product *product) {
    const bxi_panels *panels = &job->shape.panels;
    const int32_t *bias = bxi_array_data(&product->arrays[BXI_ROLE_BIAS]);
    for (int64_t panel = 0; panel < panels->count; panel++)
        bxi_narrow_start((int32_t *)job->workspace.zeros + panel * panels->width,
                         bxi_panel_columns(panels, panel),
                         bias ? bias + bxi_panel_start(panels, panel) : NULL,
                         job->weights + (panel + 1) * bxi_narrow_panel_words(&job->shape) - panels->width,
                         product->arrays[BXI_ROLE_LEFT].dtype, job->primitives);
}

static bx_status multiply_matrices(narrow_job *job, const bxi_product *product, int threads,
                                   bxi_outcome *outcome) {
    for (int64_t matrix = 0; matrix < count_matrices(product); matrix++) {
        bxi_array w = weights_of(product, matrix);
        bxi_derived *packed;
        BXI_TRY(bxi_narrow_pack(&w, &job->shape, &packed));
        job->weights = packed->data;
        job->first_row = matrix * job->rows;
        if (matrix) job->windows.images += job->rows * job->windows.pixel_bytes;
        set_start(job, product);
        if (isfinite(packed->largest) || job->is_pointwise)
            bxi_parallel_stealing(threads, job->grid.down * job->grid.across, multiply, job);
        else
            *outcome = BXI_MEETS_INFINITY;
        bxi_release(packed);
    }
    return BX_OK;
}

static bx_dtype sums_of(const bxi_product *product) {
    return bxi_compute_dtype(product->arrays[BXI_ROLE_LEFT].dtype);
}

static bx_status run(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome) {
    const bxi_product *product = &problem->product;
    narrow_job job;
    job.primitives = bxi_cpu_narrow_primitives(sums_of(product))[candidate->variant];
    job.shape = shape_of(product, job.primitives);
    job.rows = count_rows(product);
    job.has_prologue = product->prologues[BXI_ROLE_LEFT].loop != NULL;
    describe_windows(&job, product);
    int threads = share_out(&job);
    BXI_TRY(allocate_workspace(&job, problem, threads));
    bx_status status = multiply_matrices(&job, product, threads, outcome);
    bxi_workspace_free(&job.workspace);
    return status;
}

/* ---- Offers ---- */

static bool suits_bf16(const bxi_product *product) {
    const bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
    int64_t groups = is_matmul(product) ? 1 : product->conv.groups;
    return product->arrays[BXI_ROLE_LEFT].dtype == BX_BF16 && count_matrices(product) == 1 &&
           count_rows(product) >= LEAST_BF16_ROWS &&
           result->shape.dims[bxi_column_axis(product)] >= LEAST_BF16_COLUMNS * groups;
}

/* A prologue writes a chunk in place of the copy. A larger window would compute each pixel several times. */
static bool takes_prologue(const bxi_product *product) {
    bool is_plain = is_matmul(product) ? count_matrices(product) == 1
                                       : bxi_conv_is_pointwise(product) && product->conv.groups == 1;
    return is_plain && product->arrays[BXI_ROLE_LEFT].dtype != BX_I8 &&
           count_rows(product) >= LEAST_PROLOGUE_ROWS;
}

static int offer(const bxi_product *product, bxi_cpu_candidate *candidates) {
    static const bxi_form rows = {.layout = BX_LAYOUT_ROW_MAJOR},
                          pixels = {.layout = BX_LAYOUT_CHANNELS_LAST};
    if (!is_matmul(product) && product->kernel != BXI_KERNEL_CONV) return 0;
    if (sums_of(product) != BX_I32 && !suits_bf16(product)) return 0;
    const bxi_narrow_primitives *const *tables = bxi_cpu_narrow_primitives(sums_of(product));
    int count = 0;
    for (; tables[count]; count++) {
        bxi_narrow_panels shape = shape_of(product, tables[count]);
        double words = (double)(count_rows(product) * count_matrices(product)) * (double)shape.words *
                       (double)(shape.panels.count * shape.panels.width);
        double per_word = BXI_WORD_BYTES / (double)bxi_element_size(product->arrays[BXI_ROLE_LEFT].dtype);
        candidates[count] =
            (bxi_cpu_candidate){.name = tables[count]->name,
                                .variant = count,
                                .cost = words * per_word / tables[count]->speed,
                                .share = bxi_sink_share(product),
                                .forms = {[BXI_ROLE_LEFT] = is_matmul(product) ? &rows : &pixels,
                                          [BXI_ROLE_BIAS] = &bxi_row_major_form}};
        candidates[count].share.prologues[BXI_ROLE_LEFT] = takes_prologue(product);
    }
    return count;
}

const bxi_cpu_method bxi_cpu_narrow = {.name = "narrow", .offer = offer, .run = run};
