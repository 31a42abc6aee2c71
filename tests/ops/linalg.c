/* Rows make a well-conditioned matrix of their first input, and give results that no choice of sign changes.
 */
#include "support/harness.h"

enum {
    N = 3,
    TALL = 5
};

/* ---- A plain reference, on one matrix of at most TALL rows and columns ---- */

typedef struct matrix {
    int rows, columns;
    double at[TALL][TALL];
} matrix;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH(i, j, m)                                                                                        \
    for (int i = 0; i < (m).rows; i++)                                                                       \
        for (int j = 0; j < (m).columns; j++)
// NOLINTEND(bugprone-macro-parentheses)

static matrix transpose(matrix a) {
    matrix t = {.rows = a.columns, .columns = a.rows};
    EACH(i, j, a) t.at[j][i] = a.at[i][j];
    return t;
}

static matrix times(matrix a, matrix b) {
    matrix c = {.rows = a.rows, .columns = b.columns};
    EACH(i, j, c) for (int k = 0; k < a.columns; k++) c.at[i][j] += a.at[i][k] * b.at[k][j];
    return c;
}

/* Gauss and Jordan's, with no pivoting. `det` may be NULL. */
static matrix solution(matrix a, matrix b, double *det) {
    if (det) *det = 1;
    EACH(k, i, a) {
        double factor = i == k ? 0 : a.at[i][k] / a.at[k][k];
        for (int j = 0; j < TALL; j++) a.at[i][j] -= factor * a.at[k][j], b.at[i][j] -= factor * b.at[k][j];
    }
    EACH(i, j, b) b.at[i][j] /= a.at[i][i];
    for (int i = 0; det && i < a.rows; i++) *det *= a.at[i][i];
    return b;
}

static matrix gram(matrix a) {
    return times(transpose(a), a);
}

static matrix lower_root(matrix a) {
    matrix l = {.rows = a.rows, .columns = a.rows};
    EACH(i, j, a) {
        double rest = a.at[i][j];
        for (int k = 0; k < j; k++) rest -= l.at[i][k] * l.at[j][k];
        if (j <= i) l.at[i][j] = i == j ? sqrt(rest) : rest / l.at[j][j];
    }
    return l;
}

static matrix triangle(matrix a, bool upper) {
    EACH(i, j, a) a.at[i][j] *= upper ? j >= i : j <= i;
    return a;
}

static matrix identity(void) {
    return (matrix){.rows = N, .columns = N, .at = {{1}, {0, 1}, {0, 0, 1}}};
}

static matrix determinant(matrix a, double (*then)(double)) {
    matrix one = {.rows = 1, .columns = 1};
    solution(a, a, &one.at[0][0]);
    one.at[0][0] = then(one.at[0][0]);
    return one;
}

static matrix diagonal_above(matrix a, bool keeps_place) {
    matrix d = keeps_place ? (matrix){.rows = N, .columns = N} : (matrix){.rows = 1, .columns = N - 1};
    for (int i = 0; i < N - 1; i++) d.at[keeps_place ? i : 0][i + keeps_place] = a.at[i][i + 1];
    return d;
}

static matrix pseudo_inverse(matrix a) {
    return solution(gram(a), transpose(a), NULL);
}

/* ---- Rows ---- */

typedef struct subject {
    bx_tensor *(*run)(bx_tensor *a, bx_tensor *b);
    matrix (*reference)(matrix a, matrix b);
} subject;

static bx_tensor *t(bx_tensor *a) {
    return bx_transpose(a, -2, -1);
}

static bx_tensor *as_matrices(bx_tensor *numbers) {
    return bx_unsqueeze(bx_unsqueeze(numbers, -1), -1);
}

/* Upside down, so that it needs pivots. Three rows take one swap, which changes the determinant's sign. */
static bx_tensor *flipped(bx_tensor *a) {
    return bx_flip(a, BX_AXES(-2));
}

static bx_tensor *log_of_det(bx_tensor *a) {
    bx_tensor *sign, *logarithm;
    bx_log_det(flipped(a), &sign, &logarithm);
    return as_matrices(bx_neg(bx_mul(sign, logarithm)));
}

/* q, with the signs that make r's diagonal positive, times that r's transpose. */
static bx_tensor *q_times_rt(bx_tensor *a) {
    bx_tensor *q, *r;
    bx_qr(a, &q, &r, NULL);
    bx_tensor *signs = bx_unsqueeze(bx_sign(bx_diagonal(r, 0)), -2);
    return bx_matmul(bx_mul(q, signs), bx_mul(t(r), signs));
}

static bx_tensor *cube_by_svd(bx_tensor *a) {
    bx_tensor *u, *values, *vt, *alone;
    bx_svd(a, &u, &values, &vt, NULL);
    bx_svd(a, NULL, &alone, NULL, NULL);
    return bx_matmul(bx_mul(u, bx_unsqueeze(bx_mul(bx_square(values), alone), -2)), vt);
}

static bx_tensor *square_by_eigh(bx_tensor *a) {
    bx_tensor *values, *vectors, *alone;
    bx_eigh(a, &values, &vectors);
    bx_eigh(a, &alone, NULL);
    return bx_matmul(bx_mul(vectors, bx_unsqueeze(bx_mul(values, alone), -2)), t(vectors));
}

static bx_tensor *projection_by_complete_qr(bx_tensor *a) {
    bx_tensor *q;
    bx_qr(bx_stop_gradient(a), &q, NULL, BX_OPTS(factor, .complete = true));
    return bx_matmul(bx_matmul(q, t(q)), a);
}

// clang-format off
#define SUBJECTS(F) \
    F(solve,     "solve",            N,    bx_solve(flipped(a), flipped(b)),              solution(a, b, NULL)) \
    F(inverse,   "inverse",          N,    bx_flip(bx_inverse(flipped(a)), BX_AXES(-1)),  solution(a, identity(), NULL)) \
    F(lower,     "solve_triangular", N,    bx_solve_triangular(a, b, NULL),               solution(triangle(a, false), b, NULL)) \
    F(upper,     "solve_triangular/upper", N, bx_solve_triangular(a, b, BX_OPTS(solve_triangular, .upper = true)), \
                                                                                          solution(triangle(a, true), b, NULL)) \
    F(cholesky,  "cholesky",         N,    bx_cholesky(bx_matmul(t(a), a)),               lower_root(gram(a))) \
    F(by_factor, "cholesky_solve",   N,    bx_cholesky_solve(a, b),                       solution(gram(transpose(triangle(a, false))), b, NULL)) \
    F(det,       "det",              N,    as_matrices(bx_neg(bx_det(flipped(a)))),       determinant(a, fabs)) \
    F(log_det,   "log_det",          N,    log_of_det(a),                                 determinant(a, log)) \
    F(qr,        "qr",               TALL, q_times_rt(a),           times(transpose(solution(lower_root(gram(a)), transpose(a), NULL)), lower_root(gram(a)))) \
    F(complete,  "qr/complete",      TALL, projection_by_complete_qr(a),                  a) \
    F(fit,       "least_squares",    TALL, bx_least_squares(a, b),                        times(pseudo_inverse(a), b)) \
    F(shortest,  "least_squares/wide", TALL, bx_least_squares(t(a), bx_matmul(t(a), b)),  times(a, times(pseudo_inverse(a), b))) \
    F(pinv,      "pseudo_inverse",   TALL, bx_pseudo_inverse(a, NULL),                    pseudo_inverse(a)) \
    F(svd,       "svd",              TALL, cube_by_svd(a),                                times(a, gram(a))) \
    F(eigh,      "eigh",             N,    square_by_eigh(bx_matmul(t(a), a)),            gram(gram(a))) \
    F(diagonal,  "diagonal",         N,    bx_unsqueeze(bx_diagonal(a, 1), -2),           diagonal_above(a, false)) \
    F(diag,      "diag",             N,    bx_diag(bx_diagonal(t(a), -1), 1),             diagonal_above(a, true))
// clang-format on

#define UNUSED __attribute__((unused))
#define DEFINE(name, row, rows, expression, value)                                                           \
    static bx_tensor *run_##name(bx_tensor *a, UNUSED bx_tensor *b) {                                        \
        return expression;                                                                                   \
    }                                                                                                        \
    static matrix value_of_##name(matrix a, UNUSED matrix b) {                                               \
        return value;                                                                                        \
    }
SUBJECTS(DEFINE)

/* The diagonal gains 1, 2 and 3, which also keeps singular values apart. */
static bx_tensor *run_subject(bx_tensor *const *in, const void *data) {
    bx_dtype given = bx_dtype_of(in[0]), wide = given == BX_F64 ? BX_F64 : BX_F32;
    bx_tensor *a = bx_cast(in[0], wide);
    a = bx_add(a, bx_mul(bx_eye(bx_dim(a, -2), N, BX_LIKE(a)), bx_arange(1, N + 1, 1, BX_LIKE(a))));
    return bx_cast(((const subject *)data)->run(a, bx_cast(in[1], wide)), given);
}

static host_array reference_of_subject(const host_array *in, const void *data) {
    int64_t count = in[0].shape.dims[0];
    matrix a = {.rows = (int)in[0].shape.dims[1], .columns = N}, b = {.rows = a.rows, .columns = 2};
    EACH(i, j, b) b.at[i][j] = in[1].at[2 * i + j];
    matrix result = ((const subject *)data)->reference(a, b);
    host_array all = host_zeros(BX_SHAPE(count, result.rows, result.columns));
    for (int64_t k = 0; k < count; k++) {
        EACH(i, j, a) a.at[i][j] = in[0].at[(k * a.rows + i) * N + j] + (i == j ? i + 1 : 0);
        result = ((const subject *)data)->reference(a, b);
        EACH(i, j, result) all.at[(k * result.rows + i) * result.columns + j] = result.at[i][j];
    }
    return all;
}

#define ROW(name, row, rows, expression, value)                                                              \
    {row, run_subject, reference_of_subject, .data = &(const subject){run_##name, value_of_##name},          \
     .inputs = {{DIMS(ANY, rows, N), -0.25, 0.25}, INPUT(rows, 2)}},

static const op_row rows[] = {SUBJECTS(ROW)};
REGISTER_OP_ROWS(rows)

/* ---- Sizes at which other kernels take over ---- */

static void assert_near(bx_tensor *x, bx_tensor *expected, int64_t size) {
    bx_tensor *error = bx_max(bx_abs(bx_sub(x, expected)), NULL);
    double allowed = (bx_dtype_of(x) == BX_F64 ? 2e-15 : 1e-6) * (double)(size + 8) *
                     bx_item(bx_max(bx_abs(expected), NULL));
    if (!(bx_item(error) <= allowed))
        test_fail("an error of %g is over %g, at size %lld: %s", bx_item(error), allowed, (long long)size,
                  bx_last_error());
}

static void assert_orthonormal(bx_tensor *q, int64_t size) {
    assert_near(bx_matmul(t(q), q), bx_eye(bx_dim(q, -1), bx_dim(q, -1), BX_LIKE(q)), size);
}

static void check_solves(bx_tensor *a, bx_tensor *b, int64_t n) {
    bx_tensor *positive = bx_add(bx_matmul(a, t(a)), bx_mul_scalar(bx_eye(n, n, BX_LIKE(a)), (double)n + 1));
    bx_tensor *l = bx_cholesky(positive), *general = flipped(bx_add(positive, a)), *sign, *logarithm;
    assert_near(bx_matmul(l, t(l)), positive, n);
    assert_near(bx_matmul(positive, bx_cholesky_solve(l, b)), b, n);
    bx_tape *tape = bx_record(BX_LIST(b));
    bx_tensor *x = bx_solve(general, b), *by_b = bx_grad(bx_pullback(tape, BX_LIST(x), BX_LIST(b), NULL), b);
    assert_near(bx_matmul(general, x), b, n);
    assert_near(bx_matmul(t(general), by_b), b, n);
    bx_log_det(flipped(positive), &sign, &logarithm);
    assert_near(bx_mul(sign, logarithm),
                bx_mul_scalar(bx_sum(bx_log(bx_diagonal(l, 0)), BX_OVER(-1)), n / 2 % 2 ? -2 : 2), n);
}

static void check_factors(bx_tensor *a, int64_t n) {
    bx_tensor *q, *r, *values, *alone, *vt, *symmetric = bx_matmul(t(a), a);
    assert_ok(bx_qr(a, &q, &r, NULL));
    assert_orthonormal(q, n);
    assert_near(bx_matmul(q, bx_triu(r, 0)), a, n);
    assert_ok(bx_svd(a, &q, &values, &vt, NULL));
    assert_ok(bx_svd(a, NULL, &alone, NULL, NULL));
    assert_orthonormal(q, n);
    assert_orthonormal(t(vt), n);
    assert_near(bx_matmul(bx_mul(q, bx_unsqueeze(values, -2)), vt), a, n);
    assert_near(alone, bx_sort(values, -1, BX_OPTS(sort, .descending = true)), n);
    assert_ok(bx_eigh(bx_tril(symmetric, 0), &values, &q));
    assert_ok(bx_eigh(symmetric, &alone, NULL));
    assert_orthonormal(q, n);
    assert_near(bx_matmul(bx_mul(q, bx_unsqueeze(values, -2)), t(q)), symmetric, n);
    assert_near(alone, bx_sort(values, -1, NULL), n);
}

static void check_size(bx_device device, bx_dtype dtype, int64_t count, int64_t n) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *a = bx_cast(sample_tensor(device, BX_SHAPE(count, n + 3, n), 1), dtype);
    check_solves(bx_slice(a, 1, 0, n, 1), bx_cast(sample_tensor(device, BX_SHAPE(count, n, 35), 2), dtype),
                 n);
    check_factors(a, n);
    /* Half of the columns repeat the others. */
    check_factors(
        bx_take(a, bx_floor_div(bx_arange(0, (double)n, 1, BX_OPTS(tensor, BX_I64, device)), bx_integer(2)),
                2),
        n);
    assert_ok(bx_scope_end(scope));
}

DEVICE_TEST(factors_multiply_back_at_every_size) {
    check_size(device, BX_F32, 2, 1);
    check_size(device, BX_F32, 2000, 4);
    check_size(device, BX_F32, 3, 33);
    check_size(device, BX_F64, 1, 100);
}

GPU_TEST(factors_of_large_batches_multiply_back) {
    check_size(device, BX_F32, 1100, 17);
    check_size(device, BX_F32, 2, 120);
    check_size(device, BX_F32, 5, 260);
    check_size(device, BX_F64, 2, 180);
}

GPU_TEST(vectors_have_the_signs_that_the_cpu_gives) {
    test_needs("OPENBLAS");
    for (int64_t n = 2; n < 200; n *= 8) {
        bx_tensor *a = bx_cast(sample_tensor(BX_CPU, BX_SHAPE(n, n), 3), BX_F64), *found[2][4];
        for (int i = 0; i < 2; i++, a = bx_to_device(a, device)) {
            bx_svd(a, &found[i][0], NULL, &found[i][1], NULL);
            bx_eigh(a, NULL, &found[i][2]);
            bx_qr(a, &found[i][3], NULL, NULL);
        }
        for (int k = 0; k < 4; k++)
            check_matches(__FILE__, __LINE__, "vectors", found[1][k], host_read(found[0][k]), 1e-7);
    }
}

/* ---- Matrices that have no answer ---- */

static bx_status waited(bx_device device) {
    bx_status status = bx_scope_status();
    return status != BX_OK ? status : bx_synchronize(device);
}

/* [2, 3] identities, but matrix 4 has `corner` in its last three rows and columns. */
static bx_tensor *with_flaw(bx_tensor *corner, int64_t n) {
    bx_tensor *ones = bx_eye(n, n, BX_LIKE(corner));
    bx_tensor *last_rows = bx_pad(corner, BX_SHAPE(n - N), BX_SHAPE(0), NULL),
              *flawed = bx_slice_update(ones, last_rows, 0, n - N, n, 1);
    return bx_reshape(bx_stack(BX_LIST(ones, ones, ones, ones, flawed, ones), 0), BX_SHAPE(2, 3, n, n));
}

DEVICE_TEST(a_flawed_matrix_is_named) {
    bx_tensor *counting = TENSOR(device, BX_SHAPE(N, N), 1, 2, 3, 4, 5, 6, 7, 8, 9);
    for (int64_t n = N; n < 300; n += device.kind == BX_DEVICE_CPU ? 150 : 247) {
        bx_tensor *a = with_flaw(counting, n), *b = bx_ones(BX_SHAPE(n), BX_LIKE(a));
        bx_cholesky(a);
        assert_error(waited(device), BX_ERROR_NUMERIC, "matrix 4 of the batch's 6", "not positive definite",
                     "cholesky");
        bx_solve(a, b);
        assert_error(waited(device), BX_ERROR_NUMERIC, "matrix 4 of", "singular");
        bx_inverse(bx_cast(a, BX_F64));
        assert_error(waited(device), BX_ERROR_NUMERIC, "matrix 4 of", "singular");
        bx_least_squares(a, b);
        assert_error(waited(device), BX_ERROR_NUMERIC, "matrix 4 of", "full rank", "bx_pseudo_inverse");
        bx_solve_triangular(with_flaw(bx_add_scalar(counting, -5), n), b, NULL);
        assert_error(waited(device), BX_ERROR_NUMERIC, "matrix 4 of", "singular");
        a = with_flaw(bx_log(bx_neg(counting)), n);
        bx_eigh(a, &b, NULL);
        assert_error(waited(device), BX_ERROR_NUMERIC, "matrix 4 of", "NaN");
        bx_svd(a, NULL, &b, NULL, NULL);
        assert_error(waited(device), BX_ERROR_NUMERIC, "matrix 4 of", "NaN");
    }
    assert_refused(bx_solve(counting, VECTOR(device, 1, 2)), BX_ERROR_SHAPE, "[2]", "[3, 3]");
    assert_refused(bx_det(bx_slice(counting, 0, 0, 2, 1)), BX_ERROR_SHAPE, "not square");
}

static bx_tensor *det_of(bx_tensor *a, void *context) {
    (void)context;
    return bx_det(a);
}

static bx_tensor *sum_of_pseudo_inverse(bx_tensor *a, void *context) {
    (void)context;
    return bx_sum(bx_pseudo_inverse(a, NULL), NULL);
}

DEVICE_TEST(degenerate_matrices_keep_what_is_defined) {
    bx_tensor *singular = TENSOR(device, BX_SHAPE(2, 2), 1, 2, 2, 4), *sign, *values;
    assert_elements(bx_gradient(det_of, NULL, singular), 4, -2, -2, 1);
    assert_elements(bx_pseudo_inverse(singular, NULL), 0.04, 0.08, 0.08, 0.16);
    assert_elements(bx_gradient(sum_of_pseudo_inverse, NULL, bx_eye(2, 2, BX_LIKE(singular))), -1, -1, -1,
                    -1);
    assert_ok(bx_log_det(singular, &sign, &values));
    assert_elements(bx_stack(BX_LIST(sign, values), 0), 0, -INFINITY);
    assert_elements(bx_det(bx_zeros(BX_SHAPE(2, 0, 0), BX_LIKE(singular))), 1, 1);
    assert_elements(bx_solve(bx_diag(VECTOR(device, 1e20, 1e-10), 0), VECTOR(device, 1e20, 2e-10)), 1, 2);
    for (int exponent = -30; exponent <= 30; exponent += 60) {
        assert_ok(bx_svd(bx_mul_scalar(singular, pow(10, exponent)), NULL, &values, NULL, NULL));
        assert_elements(bx_mul_scalar(values, pow(10, -exponent)), 5, 0);
    }
}
