#include "backend/cuda/loop/access.h"

enum {
    FEWEST_RAGGED_PACKS = 8,      /* along the axis. One more is wasted, and its two ends are stored singly */
    LEAST_RAGGED_GAIN = 4,        /* in width */
    MOST_TURNED_BYTES = 40 << 10, /* which leaves room for a few blocks, on any GPU */
};

static int array_count(const bxi_launch *launch) {
    return launch->in_count + launch->out_count;
}

static int size_of(const bxi_launch *launch, int slot) {
    return (int)bx_dtype_size(bxi_loop_array(launch, slot)->dtype);
}

bool bxi_loop_is_streamed(const bxi_loop_nest *nest, const bxi_launch *launch, int slot) {
    for (int axis = 0; axis < nest->rank; axis++)
        if (!nest->strides[slot][axis]) return false;
    return bxi_loop_array(launch, slot)->storage != NULL;
}

/* ---- Packs. A leader of -1 asks for even ones ---- */

/* Whether the array is aligned wherever the leader is, and has elements of its own in each overhang. */
static bool follows(const bxi_loop_nest *nest, const bxi_launch *launch, int slot, int leader, int width) {
    int fastest = nest->rank - 1;
    uintptr_t shift = bxi_cuda_address(bxi_loop_array(launch, slot)) / (uintptr_t)size_of(launch, slot) -
                      bxi_cuda_address(bxi_loop_array(launch, leader)) / (uintptr_t)size_of(launch, leader);
    for (int axis = 0; axis < fastest; axis++) {
        if (nest->strides[slot][axis] < nest->dims[fastest]) return false;
        shift |= (uintptr_t)(nest->strides[slot][axis] - nest->strides[leader][axis]);
    }
    return nest->strides[slot][fastest] == 1 && shift % (uintptr_t)width == 0;
}

static bool packs(const bxi_loop_nest *nest, const bxi_launch *launch, int slot, int leader, int width) {
    const bxi_array *array = bxi_loop_array(launch, slot);
    if (!array->storage) return false;
    if (leader >= 0) return follows(nest, launch, slot, leader, width);
    return bxi_cuda_packs(array, nest->strides[slot], nest->rank, nest->rank - 1, width);
}

static bool suits_width(const bxi_loop_nest *nest, const bxi_launch *launch, int leader, int width) {
    int64_t length = nest->dims[nest->rank - 1];
    if (leader < 0 ? length % width != 0 : length / width < FEWEST_RAGGED_PACKS) return false;
    bool any = false;
    for (int i = 0; i < array_count(launch); i++) {
        if (!bxi_loop_is_streamed(nest, launch, i)) continue;
        if (width * size_of(launch, i) > BXI_CUDA_PACK_BYTES) return false;
        bool packed = packs(nest, launch, i, leader, width);
        if (!packed && i >= launch->in_count) return false;
        any |= packed;
    }
    return any;
}

static int widest(const bxi_loop_nest *nest, const bxi_launch *launch, int leader) {
    int width = BXI_LOOP_WIDEST_PACK;
    while (width > 1 && !suits_width(nest, launch, leader, width)) width /= 2;
    return width;
}

int bxi_loop_even_width(const bxi_loop_nest *nest, const bxi_launch *launch) {
    return widest(nest, launch, -1);
}

void bxi_loop_try_ragged(bxi_loop_tiling *tiling, const bxi_launch *launch) {
    const bxi_loop_nest *nest = &tiling->nest;
    bxi_loop_spec *kernel = &tiling->kernel;
    int leader = array_count(launch) - 1, fastest = nest->rank - 1;
    while (leader >= 0 &&
           !(bxi_loop_is_streamed(nest, launch, leader) && nest->strides[leader][fastest] == 1))
        leader--;
    int width = leader < 0 ? 1 : widest(nest, launch, leader);
    if (width < LEAST_RAGGED_GAIN * kernel->width) return;
    kernel->width = (uint8_t)width;
    kernel->ragged = true;
    kernel->leader = (uint8_t)leader;
    kernel->wide |= nest->row_length > INT32_MAX / 2; /* overhangs count too */
}

/* ---- Shared memory ---- */

/* Whether the array's rows are contiguous, and follow one another. */
static bool has_dense_rows(const bxi_loop_nest *nest, const bxi_launch *launch, int slot) {
    int64_t stride = 1;
    for (int is_reduced = 1; is_reduced >= 0; is_reduced--)
        for (int axis = nest->rank - 1; axis >= 0; axis--) {
            if (bxi_has_axis(nest->reduced, axis) != is_reduced) continue;
            if (nest->strides[slot][axis] != stride) return false;
            stride *= nest->dims[axis];
        }
    return bxi_loop_array(launch, slot)->storage != NULL;
}

int bxi_loop_staged_bytes(const bxi_loop_nest *nest, const bxi_launch *launch, bool with_outputs) {
    int bytes = 0;
    for (int i = 0; i < (with_outputs ? array_count(launch) : launch->in_count); i++)
        if (has_dense_rows(nest, launch, i)) bytes += size_of(launch, i);
    return bytes;
}

void bxi_loop_stage(bxi_loop_tiling *tiling, const bxi_launch *launch, bool with_outputs, int64_t length) {
    for (int i = 0; i < (with_outputs ? array_count(launch) : launch->in_count); i++)
        tiling->kernel.operands[i].staged = has_dense_rows(&tiling->nest, launch, i);
    tiling->stage_length = (int)length;
    tiling->kernel.spec.shared_bytes =
        (uint32_t)(length * bxi_loop_staged_bytes(&tiling->nest, launch, with_outputs));
}

void bxi_loop_turn(bxi_loop_tiling *tiling, const bxi_launch *launch) {
    const bxi_loop_nest *nest = &tiling->nest;
    bxi_loop_spec *kernel = &tiling->kernel;
    int along = __builtin_ctz(nest->reduced),
        elements = tiling->lanes * kernel->steps * (tiling->slots + 1) * kernel->width;
    tiling->stage_length = (int)bxi_cuda_divide_up(elements, BXI_CUDA_PACK_BYTES) * BXI_CUDA_PACK_BYTES;
    for (int i = 0; i < launch->in_count; i++) {
        uint32_t bytes = (uint32_t)(tiling->stage_length * size_of(launch, i));
        if (!bxi_loop_is_streamed(nest, launch, i) || nest->strides[i][along] != 1 ||
            kernel->spec.shared_bytes + bytes > MOST_TURNED_BYTES)
            continue;
        kernel->operands[i].turned = true;
        kernel->spec.shared_bytes += bytes;
    }
}

/* ---- The operands ---- */

static bool moves_along(const bxi_loop_nest *nest, int slot, bxi_axis_mask axes) {
    for (int axis = 0; axis < nest->rank; axis++)
        if (bxi_has_axis(axes, axis) && nest->strides[slot][axis]) return true;
    return false;
}

void bxi_loop_describe_operands(bxi_loop_tiling *tiling, const bxi_launch *launch) {
    const bxi_loop_nest *nest = &tiling->nest;
    bxi_loop_spec *kernel = &tiling->kernel;
    for (int i = 0; i < array_count(launch); i++) {
        const bxi_array *array = bxi_loop_array(launch, i);
        bxi_loop_operand *operand = &kernel->operands[i];
        operand->dtype = (uint8_t)array->dtype;
        /* An empty array has nothing to load, whatever its strides. */
        operand->varies = moves_along(nest, i, nest->reduced) || (array->storage && !array->storage->bytes);
        operand->early = kernel->resident && bxi_loop_is_streamed(nest, launch, i) && !operand->staged;
        int leader = kernel->ragged ? kernel->leader : -1;
        if (kernel->width > 1 && !nest->strides[i][nest->rank - 1])
            operand->access = BXI_ACCESS_SAME;
        else if (operand->turned || (kernel->width > 1 && packs(nest, launch, i, leader, kernel->width)))
            operand->access = BXI_ACCESS_PACKED;
        kernel->wide |= bxi_cuda_is_wide(array);
    }
}
