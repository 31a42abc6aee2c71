#include "backend/cpu/loop/blocks.h"

#include "backend/cpu/allocator.h"
#include "backend/cpu/loop/tile.h"

bool bxi_loop_is_pointwise(const bxi_loop *loop) {
    for (int i = 0; i < loop->program.length; i++)
        if (bxi_opcode_is_reduction(loop->program.code[i].opcode)) return false;
    return !loop->reduced;
}

static const bxi_array *array_of(const bxi_launch *launch, int number) {
    return number < launch->in_count ? &launch->in[number] : &launch->out[number - launch->in_count];
}

/* The row axes keep their order, and merge where every array in memory allows it. The columns come last. */
static void build_nest(bxi_loop_nest *nest, const bxi_launch *launch, bxi_block_layout layout) {
    const bx_shape *shape = &((const bxi_loop *)launch->attrs)->shape;
    int count = launch->in_count + launch->out_count, last = 0;
    nest->dims[0] = 1;
    for (int i = 0; i < count; i++) nest->strides[i][0] = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        if (axis == layout.column_axis || size == 1) continue;
        bool merges = true;
        for (int i = 0; i < count && nest->dims[last] > 1; i++)
            merges &= i == layout.link || nest->strides[i][last] == array_of(launch, i)->strides[axis] * size;
        if (!merges) nest->dims[++last] = 1;
        nest->dims[last] *= size;
        for (int i = 0; i < count; i++) nest->strides[i][last] = array_of(launch, i)->strides[axis];
    }
    int64_t columns = nest->dims[++last] = shape->dims[layout.column_axis];
    for (int i = 0; i < count; i++)
        nest->strides[i][last] = columns > 1 ? array_of(launch, i)->strides[layout.column_axis] : 1;
    nest->rank = last + 1;
    /* The plan only asks whether the link varies along an axis, and whether its rows are contiguous. */
    for (int axis = 0; axis < nest->rank && layout.link != BXI_NO_LINK; axis++)
        nest->strides[layout.link][axis] = 1;
    nest->reduced = 0;
    nest->rows = bxi_shape_numel(shape);
    nest->row_length = 1;
}

void bxi_plan_blocks(bxi_loop_plan *plan, const bxi_launch *launch, bxi_block_layout layout) {
    build_nest(&plan->nest, launch, layout);
    plan->link = layout.link;
    plan->has_wide_link = layout.has_wide_link;
    plan->x = plan->nest.rank - 1;
    plan->y = plan->x - 1;
    plan->width = bxi_divide_up(layout.most_columns, bxi_divide_up(layout.most_columns, BXI_TILE_ELEMENTS));
    plan->height = bxi_smaller(BXI_TILE_ELEMENTS / plan->width, plan->nest.dims[plan->y]);
    plan->total_count = 0;
    bxi_loop_plan_registers(plan, launch, true);
}

/* Gives the axes along which the worker moved. */
static unsigned seek_row(bxi_loop_worker *worker, int64_t row) {
    const bxi_loop_plan *plan = worker->plan;
    unsigned moved = 1U << plan->y;
    for (int axis = plan->y; axis >= 0; axis--) {
        int64_t position = row;
        if (axis > 0) {
            position = row % plan->nest.dims[axis];
            row /= plan->nest.dims[axis];
        }
        if (position != worker->position[axis]) moved |= 1U << axis;
        worker->position[axis] = position;
    }
    return moved;
}

void bxi_run_block(const bxi_loop_plan *plan, char *workspace, bxi_block block, bxi_tile link) {
    const bxi_launch *launch = plan->launch;
    bx_dtype link_dtype = plan->link == BXI_NO_LINK ? BX_DTYPE_DEFAULT : array_of(launch, plan->link)->dtype;
    if (plan->has_wide_link && plan->chain.machine) link_dtype = BX_F32;
    bxi_loop_worker worker;
    bxi_loop_worker_init(&worker, plan, workspace);
    worker.storing = true;
    worker.link = link;
    for (int64_t left = block.columns.begin; left < block.columns.end; left += worker.width) {
        worker.position[plan->x] = left;
        worker.width = bxi_smaller(plan->width, block.columns.end - left);
        unsigned moved = BXI_EVERYTHING_MOVED;
        for (int64_t top = block.rows.begin; top < block.rows.end; top += worker.height, moved = 0) {
            moved |= seek_row(&worker, top);
            int64_t rows_in_reach = plan->nest.dims[plan->y] - worker.position[plan->y];
            worker.height = bxi_smaller(bxi_smaller(plan->height, block.rows.end - top), rows_in_reach);
            if (link_dtype)
                worker.link.data = bxi_advance(
                    link.data, (top - block.rows.begin) * link.row + left - block.columns.begin, link_dtype);
            for (int i = 0; i < plan->loop->program.length; i++)
                if (bxi_register_is_stale(&plan->registers[i], moved)) bxi_tile_compute(&worker, i);
            bxi_tile_finish(&worker);
        }
    }
}

void bxi_fetch_block(const bxi_loop_plan *plan, bxi_block block) {
    const bxi_launch *launch = plan->launch;
    for (int i = 0; plan->nest.rank == 2 && i < launch->in_count + launch->out_count; i++) {
        const int64_t *strides = plan->nest.strides[i];
        if (i == plan->link || !plan->data[i] || !strides[plan->y] || strides[plan->x] != 1) continue;
        int64_t size = (int64_t)bxi_element_size(array_of(launch, i)->dtype),
                bytes = bxi_range_length(block.columns) * size;
        const char *row = plan->data[i] + (block.rows.begin * strides[plan->y] + block.columns.begin) * size;
        for (int64_t y = block.rows.begin; y < block.rows.end; y++, row += strides[plan->y] * size)
            for (int64_t x = 0; x < bytes; x += BXI_CACHE_LINE) __builtin_prefetch(row + x, 0, 2);
    }
}
