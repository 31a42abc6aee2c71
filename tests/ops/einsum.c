#include "support/harness.h"

#include <string.h>

typedef struct einsum_case {
    const char *equation;
    const char *spelt_out; /* for the reference: in the letters a to h, with a result, and with no "..." */
} einsum_case;

static bx_tensor *run_einsum(bx_tensor *const *in, const void *data) {
    const einsum_case *self = data;
    size_t count = 1;
    for (const char *c = self->equation; *c; c++) count += *c == ',';
    return bx_einsum(self->equation, (bx_list){count, in});
}

static int64_t position_of(const host_array *x, const char *labels, const int64_t *values) {
    int64_t index[BX_MAX_RANK];
    for (int axis = 0; axis < x->shape.rank; axis++) index[axis] = values[labels[axis] - 'a'];
    return host_position(&x->shape, index);
}

/* Visits every combination of the labels' values. */
static host_array summed(const host_array *in, const void *data) {
    const einsum_case *self = data;
    const char *text = self->spelt_out ? self->spelt_out : self->equation, *terms[OP_MOST_INPUTS];
    bx_shape sizes = BX_SHAPE(1, 1, 1, 1, 1, 1, 1, 1), shape = {0};
    int count = 0;
    for (; *text != '>'; count++, text++) {
        terms[count] = text;
        for (int axis = 0; axis < in[count].shape.rank; axis++, text++)
            if (in[count].shape.dims[axis] != 1) sizes.dims[*text - 'a'] = in[count].shape.dims[axis];
    }
    for (const char *label = ++text; *label; label++) shape.dims[shape.rank++] = sizes.dims[*label - 'a'];
    host_array result = host_zeros(shape);
    for (int64_t i = 0, values[BX_MAX_RANK], total = host_zeros(sizes).count; i < total; i++) {
        host_unravel(&sizes, i, values);
        double product = 1;
        for (int j = 0; j < count; j++) product *= in[j].at[position_of(&in[j], terms[j], values)];
        result.at[position_of(&result, text, values)] += product;
    }
    return result;
}

// clang-format off
#define EINSUM(...) run_einsum, summed, .data = &(einsum_case){__VA_ARGS__}

static const op_row rows[] = {
    {"einsum", EINSUM("abc,acd->abd"), .inputs = {INPUT(ANY, 2, 4), INPUT(ANY, 4, 5)}, .traits = OP_INTEGERS | OP_BOOLS},
    {"einsum/any_inner_size", EINSUM("ab,cb->ca"), .inputs = {INPUT(2, ANY), INPUT(4, ANY)}},
    {"einsum/heads", EINSUM("abcd,aecd->acbe"), .inputs = {INPUT(ANY, 3, 2, 4), INPUT(ANY, 5, 2, 4)}},
    {"einsum/implicit", EINSUM("z j, jB", "ab,bc->ca"), .inputs = {INPUT(ANY, 2), INPUT(2, 4)}},
    {"einsum/trace", EINSUM("ii", "aa->"), .inputs = {INPUT(ANY, ANY)}, .traits = OP_INTEGERS},
    {"einsum/diagonals", EINSUM("abab,bcb->cab"), .inputs = {INPUT(3, 2, 3, 2), INPUT(2, ANY, 2)}},
    {"einsum/outer_and_scalar", EINSUM("a,,b->ba"), .inputs = {INPUT(ANY), {{0}, 1, 2}, INPUT(4)}},
    {"einsum/ellipsis", EINSUM("i...j,...jk->k...i", "abcd,cde->ebca"), .inputs = {INPUT(2, ANY, 1, 3), INPUT(4, 3, 2)}},
    {"einsum/summed_ellipsis", EINSUM("...i,i->i", "abc,c->c"), .inputs = {INPUT(ANY, 2, 4), INPUT(4)}},
    {"einsum/broadcast_label", EINSUM("ab,ab->a"), .inputs = {INPUT(ANY, 1), INPUT(1, 4)}},
    {"einsum/many", EINSUM("ab,cd,bc,ae,ad->a"), .inputs = {INPUT(ANY, 2), INPUT(3, 2), INPUT(2, 3), {DIMS(ANY, 2), 0, 1}, INPUT(ANY, 2)}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

DEVICE_TEST(einsum_avoids_a_huge_intermediate) {
    bx_tensor *line = bx_ones(BX_SHAPE(1 << 20), BX_OPTS(tensor, BX_F32, device));
    assert_elements(bx_einsum("a,b,a,b->", BX_LIST(line, line, line, line)), 0x1p40);
}

DEVICE_TEST(einsum_promotes_and_follows_mixed_precision) {
    bx_tensor *x = VECTOR(device, 1, 2);
    assert_kind(bx_einsum("i,i", BX_LIST(x, bx_cast(x, BX_F64))), BX_F64, device, BX_RANK0);
    assert_elements(bx_einsum(",i->i", BX_LIST(bx_scalar(3), x)), 3, 6);
    bx_set_precision(BX_PRECISION_BF16);
    assert_kind(bx_einsum("i,j", BX_LIST(x, x)), BX_BF16, device, BX_SHAPE(2, 2));
}

DEVICE_TEST(einsum_refuses_bad_equations) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 3), 1);
    assert_refused(bx_einsum(NULL, BX_LIST(x)), BX_ERROR_ARGUMENT, "einsum", "NULL");
    assert_refused(bx_einsum("ij", BX_NO_TENSORS), BX_ERROR_ARGUMENT, "einsum", "1 operands", "got 0");
    assert_refused(bx_einsum("i1", BX_LIST(x)), BX_ERROR_ARGUMENT, "einsum", "column 2");
    assert_refused(bx_einsum("......", BX_LIST(x)), BX_ERROR_ARGUMENT, "einsum", "column 4");
    assert_refused(bx_einsum("ij-", BX_LIST(x)), BX_ERROR_ARGUMENT, "einsum", "column 3");
    assert_refused(bx_einsum("ij->i,j", BX_LIST(x)), BX_ERROR_ARGUMENT, "einsum", "more than one result");
    assert_refused(bx_einsum("ij->k", BX_LIST(x)), BX_ERROR_ARGUMENT, "einsum", "'k'", "no operand");
    assert_refused(bx_einsum("ij->ii", BX_LIST(x)), BX_ERROR_ARGUMENT, "einsum", "'i' twice");
    assert_refused(bx_einsum("i", BX_LIST(x)), BX_ERROR_SHAPE, "einsum", "1 labels", "[2, 3]");
    assert_refused(bx_einsum("ii", BX_LIST(x)), BX_ERROR_SHAPE, "einsum", "'i'", "size 3", "2 before");
    assert_refused(bx_einsum("ij,jk", BX_LIST(x, x)), BX_ERROR_SHAPE, "einsum", "'j'", "operand 1");
    assert_refused(bx_einsum("ab,cd,ef,gh,ij", BX_LIST(x, x, x, x, x)), BX_ERROR_SHAPE, "einsum",
                   "more than 8 axes");
}
