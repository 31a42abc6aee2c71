// The work before and after cuSOLVER's. A block takes one column of a dense matrix that is stored by columns.

using Arguments = bxi_cuda_linalg_arguments;

template <class T> struct Column {
    i64 matrix;
    int number;

    Column(int columns) : matrix(blockIdx.x / columns), number(blockIdx.x % columns) {
        await_predecessor();
    }

    T *in(void *matrices, int rows) const {
        return (T *)matrices + (i64)blockIdx.x * rows;
    }

    void report_if(bool is_flawed, const bxi_cuda_bounds &flaw) const {
        if (!is_flawed || flaw.note[1]) return; // an earlier report may be this one's cause
        flaw.note[0] = matrix;
        flaw.note[1] = flaw.site;
    }
};

#define EACH_ROW(i, rows) for (int i = threadIdx.x; i < (rows); i += blockDim.x)
#define COLUMN_KERNEL(name) template <class Given, TYPE(T)> __global__ void name(const Arguments args)

// The batched functions take each matrix's address: first those of `a`, and then those of `b`.
COLUMN_KERNEL(list_matrices) {
    await_predecessor();
    i64 matrix = thread_number<i64>();
    if (matrix >= args.count) return;
    ((const T **)args.pointers)[matrix] = (const T *)args.a.data + matrix * args.a.next;
    ((const T **)args.pointers)[args.count + matrix] = (const T *)args.b.data + matrix * args.b.next;
}

COLUMN_KERNEL(finish_cholesky) {
    const Column<T> column(args.n);
    T *own = column.in(args.out[0], args.n);
    EACH_ROW(i, column.number) own[i] = 0;
    column.report_if(threadIdx.x == 0 && (args.info[column.matrix] || !(own[column.number] > 0)), args.flaw);
}

COLUMN_KERNEL(check_diagonal) {
    const Column<T> column(1);
    const T *a = (const T *)args.a.data + column.matrix * args.a.next;
    EACH_ROW(i, args.n) column.report_if(a[i * (args.a.row + args.a.column)] == 0, args.flaw);
}

// Turns LAPACK's pivots, which are swaps that count from one, into an order and a sign.
COLUMN_KERNEL(finish_lu) {
    const int n = args.n;
    const Column<T> column(n);
    const int *pivots = args.pivots + column.matrix * n, k = column.number;
    const T *lu = (const T *)args.out[0] + column.matrix * n * n;
    T cancelled = 0;
    EACH_ROW(j, args.refuses_singular ? k : 0) cancelled += fabs(lu[k + j * n] * lu[j + k * n]);
    cancelled = fold_along_x<Sum>(cancelled);
    column.report_if(args.refuses_singular && threadIdx.x == 0 &&
                         fabs(lu[k + k * n]) <= (T)args.noise_share * cancelled,
                     args.flaw);

    // The first blocks have a thread for each row, which follows it back through the swaps.
    i64 row = (i64)k * blockDim.x + threadIdx.x;
    if (row >= n) return;
    int source = (int)row, swaps = 0;
    for (int step = n - 1; step >= 0; step--) {
        int other = clamp(pivots[step] - 1, step, n - 1);
        source = source == step ? other : source == other ? step : source;
        swaps += other != step;
    }
    ((int *)args.out[1])[column.matrix * n + row] = source;
    if (row == 0) ((T *)args.out[2])[column.matrix] = swaps % 2 ? -1 : 1;
}

// From `b` to the result: row i comes from row order[i] or, if transposed, goes there.
COLUMN_KERNEL(reorder_rows) {
    const Column<T> column(args.columns);
    const T *b = (const T *)args.b.data + column.matrix * args.b.next + column.number * args.b.column;
    const int *order = (const int *)args.order.data + column.matrix * args.order.next;
    T *own = column.in(args.out[0], args.n);
    EACH_ROW(i, args.n) {
        int other = order[i * args.order.row];
        own[args.transposed ? other : i] = b[(args.transposed ? i : other) * args.b.row];
    }
}

COLUMN_KERNEL(take_r) {
    const Column<T> column(args.n);
    const T *reflected = column.in(args.out[0], args.m);
    T *r = column.in(args.out[1], args.n), last = fabs(reflected[column.number]);
    f64 squares = 0; // in units of the diagonal's element
    EACH_ROW(i, args.n) {
        r[i] = i <= column.number ? reflected[i] : 0;
        if (args.refuses_singular) squares += (f64)(r[i] / last) * (r[i] / last);
    }
    squares = fold_along_x<Sum>(squares);
    column.report_if(args.refuses_singular && threadIdx.x == 0 &&
                         (last == 0 || args.noise_share * sqrt(squares) >= 1),
                     args.flaw);
}

// cuSOLVER may never return from a NaN. With `lower`, what is above the diagonal does not count.
COLUMN_KERNEL(clear_non_finite) {
    const Column<T> column(args.n);
    T *own = column.in(args.matrices, args.m);
    EACH_ROW(i, args.m) {
        if (isfinite(own[i])) continue;
        own[i] = 0;
        column.report_if(!args.lower || i >= column.number, args.flaw);
    }
}

COLUMN_KERNEL(finish_spectrum) {
    const Column<T> column(args.n);
    column.report_if(threadIdx.x == 0 && args.info[column.matrix], args.unconverged);
    if (!args.out[1]) return;
    T *v = column.in(args.out[1], args.n), largest = 0;
    EACH_ROW(i, args.n) largest = larger(largest, fabs(v[i]));
    largest = fold_along_x<Maximum>(largest);
    int leading = args.n - 1;
    EACH_ROW(i, args.n)
    leading = fabs(v[i]) >= (T)args.leading_share * largest ? smaller(leading, i) : leading;
    bool flips = v[fold_along_x<Minimum>(leading)] < 0;
    __syncthreads();
    EACH_ROW(i, flips ? args.n : 0) v[i] = -v[i];
    T *u = column.in(args.out[2], args.m);
    EACH_ROW(i, flips && args.out[2] ? args.m : 0) u[i] = -u[i];
}
