#include "backend/cuda/index/walk.h"

_Static_assert((int)BXI_CUDA_POINT_ARRAYS < (int)BXI_LOOP_MAX_ARRAYS,
               "a nest holds a walk's arrays and its leader");

bxi_cuda_walk bxi_cuda_walk_of_lines(const bx_shape *shape, int axis) {
    bxi_cuda_walk walk = {.shape = *shape, .axis = axis};
    walk.shape.dims[axis] = 1;
    return walk;
}

void bxi_cuda_add_elements(bxi_cuda_walk *walk, int number, const bxi_array *array) {
    walk->wide |= bxi_cuda_is_wide(array);
    walk->steps[number] = array->strides[walk->axis];
    walk->arrays[number] = *array;
    walk->arrays[number].shape = walk->shape;
}

void bxi_cuda_add_lines(bxi_cuda_walk *walk, int number, const bxi_array *array) {
    bxi_cuda_add_elements(walk, number, array);
    walk->arrays[number].strides[walk->axis] = 0;
}

void bxi_cuda_order_points(bxi_loop_nest *nest, const bxi_cuda_walk *walk, const bxi_array *leader) {
    bxi_loop loop;
    loop.shape = walk->shape;
    loop.reduced = 0;
    loop.program.row_outputs = 0;
    bxi_loop_nest_build(nest, &loop, walk->arrays, BXI_CUDA_POINT_ARRAYS, leader, 1);
}

bxi_cuda_points bxi_cuda_describe_points(const bxi_cuda_walk *walk, const bxi_loop_nest *nest, int width) {
    bxi_cuda_points points = {.count = nest->rows / width, .rank = nest->rank};
    for (int i = 0; i < nest->rank; i++) {
        int axis = nest->rank - 1 - i, pack = i ? 1 : width;
        points.axes[i] = bxi_cuda_axis_of(nest->dims[axis] / pack);
        for (int j = 0; j < BXI_CUDA_POINT_ARRAYS; j++)
            points.arrays[j].strides[i] = nest->strides[j][axis] * pack;
    }
    for (int j = 0; j < BXI_CUDA_POINT_ARRAYS; j++) {
        points.arrays[j].data = bxi_array_data(&walk->arrays[j]);
        points.arrays[j].step = walk->steps[j];
    }
    return points;
}

bxi_cuda_points bxi_cuda_points_of(const bxi_cuda_walk *walk, int leader) {
    bxi_loop_nest nest;
    bxi_cuda_order_points(&nest, walk, &walk->arrays[leader]);
    return bxi_cuda_describe_points(walk, &nest, 1);
}

bool bxi_cuda_walk_packs(const bxi_cuda_walk *walk, const bxi_loop_nest *nest, int number, int width) {
    int fastest = nest->rank - 1;
    return nest->dims[fastest] % width == 0 && walk->steps[number] % width == 0 &&
           bxi_cuda_packs(&walk->arrays[number], nest->strides[number], nest->rank, fastest, width);
}

bxi_cuda_parts bxi_cuda_parts_of(const bxi_cuda_points *lines, int leader, int64_t per_line) {
    const bxi_cuda_operand *array = &lines->arrays[leader];
    return (bxi_cuda_parts){.lines = bxi_cuda_axis_of(lines->count),
                            .per_line = bxi_cuda_axis_of(per_line),
                            .interleaved = llabs(array->strides[0]) < llabs(array->step)};
}

bx_status bxi_cuda_clear(bxi_launcher *launcher, const bxi_array *array) {
    bxi_assignment fill;
    bxi_assignment_init(&fill, array, NULL, bxi_integer_number(0));
    return bxi_cuda_loop(launcher, &fill.launch);
}

bx_status bxi_cuda_zeroed_scratch(bxi_launcher *launcher, size_t bytes, void **data) {
    bxi_array words = {
        .dtype = BX_I32, .shape = {.rank = 1, .dims = {(int64_t)(bytes / sizeof(int32_t))}}, .strides = {1}};
    BXI_TRY(bxi_cuda_scratch_array(launcher, &words));
    *data = bxi_array_data(&words);
    return bxi_cuda_clear(launcher, &words);
}
