// Linear algebra on matrices that fit in shared memory. A team of threads takes one matrix, stored by
// columns. It has GROUPS groups, which take columns in turn, of LANES threads, which take rows in turn. A
// team is part of a warp, and waits for no other team, or else it is the whole block.

using Arguments = bxi_cuda_linalg_arguments;

template <class T> constexpr T ROUNDING = is_same<T, f64> ? 0x1p-52 : 0x1p-23;
constexpr int MOST_SWEEPS = 60; // Jacobi's method takes about eight

// An earlier report stands, since it may be this one's cause.
inline void report_matrix(const bxi_cuda_bounds &flaw, i64 matrix) {
    if (flaw.note[1]) return;
    flaw.note[0] = matrix;
    flaw.note[1] = flaw.site;
}

template <class T> struct Matrix {
    T *data;
    int leading; // odd, so that a row's elements lie in different banks

    T &operator()(int i, int j) const {
        return data[i + j * leading];
    }
};

template <class Given, TYPE(T), NUMBER(LANES), NUMBER(GROUPS)> struct Team {
    static constexpr int SIZE = LANES * GROUPS;
    int member = threadIdx.x, lane = member % LANES, group = member / LANES;
    i64 number = (i64)blockIdx.x * blockDim.y + threadIdx.y;
    T *unused;

    Team(const Arguments &args) {
        extern __shared__ __align__(16) char shared_memory[];
        unused = (T *)shared_memory + threadIdx.y * args.team_elements;
    }

    Matrix<T> take(int rows, int columns) {
        Matrix<T> matrix = {unused, rows | 1};
        unused += matrix.leading * columns;
        return matrix;
    }

    T *take(int count) {
        return take(count, 1).data;
    }

    // The WIDTH lanes of this warp among which this thread is.
    template <int WIDTH> static u32 neighbours() {
        int place = (threadIdx.y * SIZE + threadIdx.x) % BXI_CUDA_WARP;
        return ~0U >> (BXI_CUDA_WARP - WIDTH) << (place - place % WIDTH);
    }

    void meet_group() const {
        __syncwarp(neighbours<LANES>());
    }

    // Waits for the team, and says whether any member gave true.
    bool meet(bool vote = false) const {
        if constexpr (SIZE > BXI_CUDA_WARP) {
            return __syncthreads_or(vote);
        } else {
            __syncwarp(neighbours<SIZE>());
            return __any_sync(neighbours<SIZE>(), vote);
        }
    }

    template <class Fold, class V> V across_group(V value) const {
#pragma unroll
        for (int distance = LANES / 2; distance > 0; distance /= 2)
            value = Fold::fold(value, __shfl_xor_sync(neighbours<LANES>(), value, distance));
        return value;
    }

    template <class Visit> void each_row(int first, int end, Visit visit) const {
        for (int i = first + lane; i < end; i += LANES) visit(i);
    }

    template <class Visit> void each_column(int first, int end, Visit visit) const {
        for (int j = first + group; j < end; j += GROUPS) visit(j);
    }

    template <class Visit> void each(int count, Visit visit) const {
        for (int i = member; i < count; i += SIZE) visit(i);
    }

    template <class Fold, class Term> auto over_rows(int first, int end, Term term) const {
        auto total = Fold::template identity<decltype(term(0))>();
        each_row(first, end, [&](int i) { total = Fold::fold(total, term(i)); });
        return across_group<Fold>(total);
    }

    // Neighbouring members read neighbouring addresses, whichever way the source is stored.
    void load(Matrix<T> target, const bxi_cuda_matrices &source, i64 matrix, int rows, int columns,
              int first_column = 0) const {
        const T *data = (const T *)source.data + matrix * source.next + first_column * source.column;
        bool by_rows = source.column == 1;
        each(rows * columns, [&](int e) {
            int i = by_rows ? e / columns : e % rows, j = by_rows ? e % columns : e / rows;
            target(i, j) = data[i * source.row + j * source.column];
        });
        meet();
    }

    template <class Element> void store(void *target, int rows, int columns, Element element) const {
        each(rows * columns,
             [&](int e) { ((T *)target)[number * rows * columns + e] = element(e % rows, e / rows); });
    }
};

#define SMALL_MATRIX_KERNEL(name)                                                                            \
    template <class Given, TYPE(T)>                                                                          \
    __global__ void __launch_bounds__(BXI_CUDA_LARGEST_BLOCK) name(const Arguments args)

// ---- Cholesky, LU and solves ----

// Columns are scaled only as they are stored, so a step needs one meeting.
SMALL_MATRIX_KERNEL(small_cholesky) {
    await_predecessor();
    Team<Given> team(args);
    if (team.number >= args.count) return;
    const int n = args.n;
    Matrix<T> a = team.take(n, n);
    team.load(a, args.a, team.number, n, n);
    for (int k = 0; k < n; k++) {
        if (team.member == 0 && !(a(k, k) > 0)) report_matrix(args.flaw, team.number);
        T scale = 1 / a(k, k);
        team.each_column(k + 1, n, [&](int j) {
            T factor = a(j, k) * scale;
            team.each_row(j, n, [&](int i) { a(i, j) -= factor * a(i, k); });
        });
        team.meet();
    }
    team.store(args.out[0], n, n, [&](int i, int j) { return i < j ? 0 : a(i, j) / sqrt(a(j, j)); });
}

SMALL_MATRIX_KERNEL(small_lu) {
    await_predecessor();
    Team<Given> team(args);
    if (team.number >= args.count) return;
    const int n = args.n;
    Matrix<T> a = team.take(n, n);
    int *order = (int *)team.take(n);
    T sign = 1;
    team.each(n, [&](int i) { order[i] = i; });
    team.load(a, args.a, team.number, n, n);
    for (int k = 0; k < n; k++) {
        // Every group finds the pivot for itself.
        T largest = team.template over_rows<Maximum>(k, n, [&](int i) { return fabs(a(i, k)); });
        int best =
            team.template over_rows<Minimum>(k, n, [&](int i) { return fabs(a(i, k)) < largest ? n : i; });
        T pivot = a(best, k), displaced = a(k, k);
        sign = best == k ? sign : -sign;
        team.meet();
        team.each(n, [&](int j) {
            T own = j == best ? displaced : a(j, k);
            if (j >= k) a(j, k) = j == k ? pivot : pivot != 0 ? own / pivot : own;
            if (j == k) {
                int moved = order[k];
                order[k] = order[best];
                order[best] = moved;
            } else {
                T moved = a(k, j);
                a(k, j) = a(best, j);
                a(best, j) = moved;
            }
        });
        team.meet();
        team.each_column(k + 1, n, [&](int j) {
            T factor = a(k, j);
            team.each_row(k + 1, n, [&](int i) { a(i, j) -= factor * a(i, k); });
        });
        team.meet();
    }
    team.each(n, [&](int k) {
        ((int *)args.out[1])[team.number * n + k] = order[k];
        if (!args.refuses_singular) return;
        T cancelled = 0;
        for (int j = 0; j < k; j++) cancelled += fabs(a(k, j) * a(j, k));
        if (fabs(a(k, k)) <= (T)args.noise_share * cancelled) report_matrix(args.flaw, team.number);
    });
    team.store(args.out[0], n, n, a);
    team.store(args.out[2], 1, 1, [&](int, int) { return sign; });
}

// A team takes one tile of a matrix's right-hand sides.
SMALL_MATRIX_KERNEL(small_solve) {
    await_predecessor();
    Team<Given> team(args);
    i64 matrix = args.tiles == 1 ? team.number : team.number / args.tiles;
    if (matrix >= args.count) return;
    const int n = args.n, first = (int)(team.number - matrix * args.tiles) * args.tile;
    const int columns = smaller(args.tile, args.columns - first);
    const int *order = args.order.data ? (const int *)args.order.data + matrix * args.order.next : nullptr;
    Matrix<T> a = team.take(n, n), x = team.take(n, args.tile);
    const T *b = (const T *)args.b.data + matrix * args.b.next + first * args.b.column;
    team.each(n * columns, [&](int e) {
        int i = e / columns, j = e % columns;
        x(i, j) =
            b[(order && !args.transposed ? order[i * args.order.row] : i) * args.b.row + j * args.b.column];
    });
    team.load(a, args.a, matrix, n, n);

    // Row k of x is left as it was before its division, so that a step writes nothing that it reads.
    auto substitute = [&](bool is_upper, bool is_unit) {
        for (int step = 0; step < n; step++) {
            int k = is_upper ? n - 1 - step : step;
            T scale = is_unit ? 1 : 1 / a(k, k);
            if (team.member == 0 && !is_unit && !order && a(k, k) == 0) report_matrix(args.flaw, matrix);
            team.each_column(0, columns, [&](int j) {
                T known = x(k, j) * scale;
                team.each_row(is_upper ? 0 : k + 1, is_upper ? k : n,
                              [&](int i) { x(i, j) -= known * a(i, k); });
            });
            team.meet_group();
        }
        team.each_column(0, is_unit ? 0 : columns,
                         [&](int j) { team.each_row(0, n, [&](int i) { x(i, j) /= a(i, i); }); });
        team.meet();
    };
    if (args.lower) substitute(false, args.lower == BXI_TRIANGLE_UNIT);
    if (args.upper) substitute(true, args.upper == BXI_TRIANGLE_UNIT);

    T *result = (T *)args.out[0] + (matrix * args.columns + first) * n;
    team.each(n * columns, [&](int e) {
        int i = e % n, j = e / n;
        result[(order && args.transposed ? order[i * args.order.row] : i) + j * n] = x(i, j);
    });
}

// ---- QR ----

// A power of two near a size. Dividing by it is exact, and keeps squares in range.
template <class T> T scale_for(T size) {
    return size > 0 && isfinite(size) ? ldexp((T)1, ilogb(size)) : 1;
}

// Householder's QR, with LAPACK's signs. Of r, `a` keeps what is above the diagonal, in units of `scales`.
template <class T> struct Reflections {
    Matrix<T> a;
    int m, n;
    T *diagonal, *strengths, *scales;

    // Reflection k is along (a(k, k) - diagonal, a(k + 1, k), ...). A lane keeps the same rows throughout.
    template <class Members>
    void reflect(const Members &team, int k, T head, T strength, Matrix<T> x, int j) const {
        auto along = [&](int i) { return i < k ? 0 : i == k ? head : a(i, k); };
        T amount = strength * team.template over_rows<Sum>(0, m, [&](int i) { return along(i) * x(i, j); });
        team.each_row(0, m, [&](int i) { x(i, j) -= amount * along(i); });
    }

    template <class Members>
    Reflections(Members &team, Matrix<T> matrix, int rows, int columns)
        : a(matrix), m(rows), n(columns), diagonal(team.take(n)), strengths(team.take(n)),
          scales(team.take(n)) {
        team.each_column(0, n, [&](int j) {
            T scale = scale_for(team.template over_rows<Maximum>(0, m, [&](int i) { return fabs(a(i, j)); }));
            team.each_row(0, m, [&](int i) { a(i, j) /= scale; });
            if (team.lane == 0) scales[j] = scale;
        });
        team.meet();
        for (int k = 0; k < n; k++) {
            T top = a(k, k),
              below = team.template over_rows<Sum>(k + 1, m, [&](int i) { return a(i, k) * a(i, k); });
            bool is_done = below < ROUNDING<T> * ROUNDING<T> * ROUNDING<T> * ROUNDING<T>;
            T length = is_done ? top : -copysign(sqrt(top * top + below), top);
            T strength = is_done ? 0 : 1 / (length * (length - top));
            if (team.member == 0) diagonal[k] = length, strengths[k] = strength;
            team.each_column(k + 1, n, [&](int j) { reflect(team, k, top - length, strength, a, j); });
            team.meet();
        }
    }

    template <class Members> void form_q(const Members &team, Matrix<T> q) const {
        team.each_column(0, n, [&](int j) {
            team.each_row(0, m, [&](int i) { q(i, j) = i == j; });
            for (int k = j; k >= 0; k--) reflect(team, k, a(k, k) - diagonal[k], strengths[k], q, j);
        });
        team.meet();
    }
};

SMALL_MATRIX_KERNEL(small_qr) {
    await_predecessor();
    Team<Given> team(args);
    if (team.number >= args.count) return;
    const int m = args.m, n = args.n;
    Matrix<T> a = team.take(m, n), q = team.take(m, n);
    team.load(a, args.a, team.number, m, n);
    const Reflections<T> qr(team, a, m, n);
    qr.form_q(team, q);
    team.each(args.refuses_singular ? n : 0, [&](int j) {
        T last = qr.diagonal[j], squares = last * last;
        for (int i = 0; i < j; i++) squares += a(i, j) * a(i, j);
        if (fabs(last) <= (T)args.noise_share * sqrt(squares)) report_matrix(args.flaw, team.number);
    });
    team.store(args.out[0], m, n, q);
    team.store(args.out[1], n, n,
               [&](int i, int j) { return i > j ? 0 : (i == j ? qr.diagonal[j] : a(i, j)) * qr.scales[j]; });
}
