#define VECTOR_BYTES 16
#define BLOCK_ROWS 6
#define PANEL_VECTORS 4
#include "backend/cpu/vector/lanes.h"
#include "backend/cpu/vector/narrow_primitives.h"

#include <arm_neon.h>

/* The instruction takes two signed factors, so `a` counts as 128 less than it is. */
SPECIALISED I32_vector add_dots(I32_vector sums, I32_vector a, I32_vector b) {
    return (I32_vector)vdotq_s32((int32x4_t)sums, (int8x16_t)((uint8x16_t)a ^ BXI_SIGN_BIT), (int8x16_t)b);
}

#include "backend/cpu/vector/narrow_depthwise.h"

const bxi_narrow_primitives bxi_arm_dot_bytes = {
    .name = "Arm dot product", .speed = 4, .left_offset = BXI_SIGN_BIT, BYTE_PRIMITIVES};
