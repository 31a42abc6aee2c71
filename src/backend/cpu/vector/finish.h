/* What the loops of f32 convolutions share. */
#ifndef BORAX_BACKEND_CPU_VECTOR_FINISH_H
#define BORAX_BACKEND_CPU_VECTOR_FINISH_H

#include "backend/cpu/vector/lanes.h"
#include "backend/cpu/vector/packed_primitives.h"

enum {
    LANES = LANES_OF(F32)
};

/* `kind` is the clamp's. A caller that passes a constant there gets code without branches. */
SPECIALISED F32_vector clamped(F32_vector value, const bxi_clamp *clamp, bxi_clamp_kind kind) {
    if (kind == BXI_CLAMP_NONE) return value;
    if (kind == BXI_CLAMP_LOW) return at_least(value, clamp->low);
    if (kind == BXI_CLAMP_BOTH) return at_most(at_least(value, clamp->low), clamp->high);
    return value * at_most(at_least(value * clamp->slope + clamp->offset, clamp->low), clamp->high);
}

SPECIALISED F32_vector bias_at(const bxi_finish *finish, int64_t column, int64_t lanes) {
    return finish->bias ? load_words(finish->bias + column, lanes) : (F32_vector){0};
}

/* `value` has its bias already. */
SPECIALISED void store_finished(const bxi_finish *finish, float *target, F32_vector value, int64_t lanes) {
    if (finish->residual) value += load_words(finish->residual + (target - finish->origin), lanes);
    store_words(target, clamped(value, &finish->clamp, finish->clamp.kind), lanes);
}

#endif
