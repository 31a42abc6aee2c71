/* Rows for the ops that rearrange elements, and for products. */
#include "support/harness.h"

/*
 * A row gives the call, the result's shape, and its element at index (i, j, k, l). A(...), B(...) and C(...)
 * read the inputs, and N is the first input's first size.
 */
#define ROW(label, call, result_shape, element, ...)                                                         \
    static bx_tensor *run_##label(bx_tensor *const *in, const void *data) {                                  \
        const int64_t N = bx_dim(in[0], 0);                                                                  \
        (void)data, (void)N;                                                                                 \
        return call;                                                                                         \
    }                                                                                                        \
    static host_array reference_of_##label(const host_array *in, const void *data) {                         \
        const int64_t N = in->shape.dims[0];                                                                 \
        host_array result = host_zeros(result_shape);                                                        \
        for (int64_t position = 0, index[BX_MAX_RANK] = {0}; position < result.count; position++) {          \
            host_unravel(&result.shape, position, index);                                                    \
            int64_t i = index[0], j = index[1], k = index[2], l = index[3];                                  \
            (void)i, (void)j, (void)k, (void)l;                                                              \
            result.at[position] = element;                                                                   \
        }                                                                                                    \
        (void)data, (void)N;                                                                                 \
        return result;                                                                                       \
    }                                                                                                        \
    static const op_row row_##label[] = {{#label, run_##label, reference_of_##label, NULL, __VA_ARGS__}};    \
    REGISTER_OP_ROWS(row_##label)

#define ELEMENT_OF(input, ...)                                                                               \
    in[input].at[host_position(&in[input].shape, (int64_t[BX_MAX_RANK]){__VA_ARGS__})]
#define A(...) ELEMENT_OF(0, __VA_ARGS__)
#define B(...) ELEMENT_OF(1, __VA_ARGS__)
#define C(...) ELEMENT_OF(2, __VA_ARGS__)

#define MOVES(...) .inputs = {__VA_ARGS__}, .traits = OP_INTEGERS | OP_BOOLS
#define CUBE MOVES(INPUT(ANY, 4, 5))

static bx_tensor *outer_parts(bx_tensor *x) {
    bx_tensor *parts[3];
    bx_split(x, -1, (int64_t[]){2, 1, 2}, parts, 3);
    return bx_sub(parts[2], parts[0]);
}

/* The sum over m from 0 to 3 of a term. */
#define DOT(term) (term(0) + term(1) + term(2) + term(3))
#define PLAIN(m) A(i, m) * B(m, j)
#define BROADCAST(m) A(i, 0, k, m) * B(j, m, l)
#define STACKED(m) A(i, j, m) * B(m, k)
#define ROW_VECTOR(m) A(m) * B(i, m, j)
#define COLUMN_VECTOR(m) A(i, m) * B(m)
#define INNER(m) A(m) * B(m)
#define LINEAR(m) A(i, j, m) * B(k, m)

static double sum_over_first_axis(const host_array *in, int64_t i, int64_t j) {
    double sum = 0;
    for (int64_t m = 0; m < in->shape.dims[0]; m++) sum += A(m, i) * B(j, m);
    return sum;
}

// clang-format off
ROW(reshape, bx_reshape(in[0], BX_SHAPE(N * 2, 10)), BX_SHAPE(N * 2, 10), in->at[position], CUBE)
ROW(flatten, bx_flatten(in[0], 1, -1), BX_SHAPE(N, 20), in->at[position], CUBE)
ROW(squeeze, bx_squeeze(in[0], -2), BX_SHAPE(N, 5), A(i, 0, j), MOVES(INPUT(ANY, 1, 5)))
ROW(unsqueeze, bx_unsqueeze(in[0], -2), BX_SHAPE(N, 4, 1, 5), A(i, j, l), CUBE)
ROW(permute, bx_permute(in[0], BX_AXES(1, -1, 0)), BX_SHAPE(4, 5, N), A(k, i, j), CUBE)
ROW(transpose, bx_transpose(in[0], 0, -1), BX_SHAPE(5, 4, N), A(k, j, i), CUBE)
ROW(move_axis, bx_move_axis(in[0], 2, 0), BX_SHAPE(5, N, 4), A(j, k, i), CUBE)
ROW(broadcast, bx_broadcast(in[0], BX_SHAPE(2, N, 4, 5)), BX_SHAPE(2, N, 4, 5), A(j, 0, l), MOVES(INPUT(ANY, 1, 5)))
ROW(slice, bx_slice(in[0], 2, 1, BX_END, 2), BX_SHAPE(N, 4, 2), A(i, j, 1 + 2 * k), CUBE)
ROW(slice_backwards, bx_slice(in[0], -1, -2, -9, -3), BX_SHAPE(N, 4, 2), A(i, j, 3 - 3 * k), CUBE)
ROW(slice_update, bx_slice_update(in[0], in[1], 1, 0, 3, 2), in->shape, j % 2 ? A(i, j, k) : B(j / 2, 0),
    MOVES(INPUT(ANY, 4, 5), INPUT(2, 1)))
ROW(select, bx_select(in[0], 1, -1), BX_SHAPE(N, 5), A(i, 3, j), CUBE)
ROW(flip, bx_flip(in[0], BX_AXES(0, 2)), in->shape, A(N - 1 - i, j, 4 - k), CUBE)
ROW(roll, bx_roll(in[0], 2, -7), in->shape, A(i, j, (k + 2) % 5), CUBE)
ROW(tile, bx_tile(in[0], BX_SHAPE(2, 1, 3)), BX_SHAPE(2, N, 6), A(j, k % 2), MOVES(INPUT(ANY, 2)))
ROW(concat, bx_concat(BX_LIST(in[0], in[1], in[0]), 1), BX_SHAPE(N, 7, 5),
    j < 2 ? A(i, j, k) : j < 5 ? B(i, j - 2, k) : A(i, j - 5, k), MOVES(INPUT(ANY, 2, 5), INPUT(ANY, 3, 5)))
ROW(stack, bx_stack(BX_LIST(in[0], in[1]), -2), BX_SHAPE(N, 2, 5), j ? B(i, k) : A(i, k),
    MOVES(INPUT(ANY, 5), INPUT(ANY, 5)))
ROW(split, outer_parts(in[0]), BX_SHAPE(N, 4, 2), A(i, j, k + 3) - A(i, j, k),
    .inputs = {INPUT(ANY, 4, 5)}, .traits = OP_INTEGERS)
ROW(tril, bx_tril(in[0], 1), in->shape, k - j <= 1 ? A(i, j, k) : 0, CUBE)
ROW(triu, bx_triu(in[0], -1), in->shape, k - j >= -1 ? A(i, j, k) : 0, CUBE)
ROW(to_device, bx_to_device(bx_to_device(in[0], BX_CPU), bx_device_of(in[0])), in->shape, A(i, j, k), CUBE)

#define FACTORS(...) .inputs = {__VA_ARGS__}, .traits = OP_INTEGERS

ROW(matmul, bx_matmul(in[0], in[1]), BX_SHAPE(N, 5), DOT(PLAIN), FACTORS(INPUT(ANY, 4), INPUT(4, 5)))
ROW(matmul_broadcast, bx_matmul(in[0], in[1]), BX_SHAPE(N, 2, 3, 5), DOT(BROADCAST),
    FACTORS(INPUT(ANY, 1, 3, 4), INPUT(2, 4, 5)))
ROW(matmul_stacked, bx_matmul(in[0], in[1]), BX_SHAPE(N, 2, 5), DOT(STACKED), FACTORS(INPUT(ANY, 2, 4), INPUT(4, 5)))
ROW(matmul_row, bx_matmul(in[0], in[1]), BX_SHAPE(2, 5), DOT(ROW_VECTOR), FACTORS(INPUT(4), INPUT(2, 4, 5)))
ROW(matmul_column, bx_matmul(in[0], in[1]), BX_SHAPE(N), DOT(COLUMN_VECTOR), FACTORS(INPUT(ANY, 4), INPUT(4)))
ROW(matmul_inner, bx_matmul(in[0], in[1]), BX_RANK0, DOT(INNER), FACTORS(INPUT(4), INPUT(4)))
ROW(linear, bx_linear(in[0], in[1], in[2]), BX_SHAPE(N, 2, 5), DOT(LINEAR) + C(k),
    FACTORS(INPUT(ANY, 2, 4), INPUT(5, 4), INPUT(5)))
ROW(linear_any_width, bx_linear(bx_transpose(in[0], 0, 1), in[1], in[2]), BX_SHAPE(2, 5),
    sum_over_first_axis(in, i, j) + C(j), FACTORS(INPUT(ANY, 2), INPUT(5, ANY), INPUT(5)))
// clang-format on
