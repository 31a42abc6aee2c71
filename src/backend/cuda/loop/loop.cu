// What a generated loop kernel is made of. The generator first defines:
//   Offset          i32 or i64
//   KEPT, REDUCED   how many axes number the rows, and the points of a row
//   COLUMNS         whether x runs across rows and y along them, as suits a kept fastest axis, or the reverse
//   WIDTH           the elements of a pack, which lies along the fastest axis
//   STEPS           the packs that a thread loads before it uses any
//   BACKWARDS       whether to go through rows from their ends
//   ARRAYS, SCALARS how many there are

using Count = Unsigned<Offset>;

constexpr int RANK = KEPT + REDUCED;
constexpr int FASTEST = COLUMNS ? KEPT - 1 : RANK - 1;
constexpr int ROWS = COLUMNS ? WIDTH : 1; // that one thread works on

struct Arguments : bxi_cuda_loop_header {
    bxi_cuda_axis axes[RANK];
    struct {
        i64 origin; // an address, or for an array without storage its offset
        i64 strides[RANK];
    } arrays[ARRAYS];
    bxi_cuda_scalar scalars[SCALARS + 1];
};

struct Members {
    unsigned ends[BXI_CUDA_MOST_MEMBERS];
    Arguments
        members[sizeof(Arguments) < BXI_CUDA_MEMBER_BYTES ? BXI_CUDA_MEMBER_BYTES / sizeof(Arguments) : 1];

    // The member that a block works for. The block's number becomes one within that member.
    const Arguments &find(unsigned &block) const {
        int member = 0;
        while (block >= ends[member]) member++;
        if (member > 0) block -= ends[member - 1];
        return members[member];
    }
};

// A position among the axes from FIRST to before END.
template <int FIRST, int END> struct Position {
    Offset coordinates[RANK];

    void locate(const Arguments &args, Count number) {
        EACH(i, END - FIRST) {
            int axis = END - 1 - i;
            Count coordinate = axis == FIRST ? number : peel(number, args.axes[axis]);
            coordinates[axis] = (Offset)(coordinate * (axis == FASTEST ? WIDTH : 1));
        }
    }

    Offset offset(const Arguments &args, int array) const {
        Count sum = 0;
        EACH(i, END - FIRST)
        sum += (Count)coordinates[FIRST + i] * (Count)args.arrays[array].strides[FIRST + i];
        return (Offset)sum;
    }
};

// This thread's rows, and its share of their points.
struct Worker : Position<0, KEPT> {
    const Arguments &args;
    Count row, split, lane, lanes;
    bool active;

    Worker(const Arguments &arguments, unsigned block) : args(arguments) {
        Count major = block, minor = KEPT ? peel(major, args.minor_blocks) : major;
        if (COLUMNS)
            row = minor * blockDim.x + threadIdx.x;
        else
            row = KEPT ? major * blockDim.y + threadIdx.y : 0;
        split = COLUMNS ? major : minor;
        lane = COLUMNS ? threadIdx.y : threadIdx.x;
        lanes = COLUMNS ? blockDim.y : blockDim.x;
        active = !KEPT || row < (Count)args.rows;
        locate(args, row);
    }

    Count first_point() const {
        return split * lanes * STEPS + lane;
    }

    Count stride() const {
        return (Count)args.splits * lanes * STEPS;
    }

    bool leads() const {
        return active && lane == 0;
    }

    template <class T> T *address(int array, Offset within_row) const {
        return (T *)args.arrays[array].origin + (offset(args, array) + within_row);
    }

    Offset pack_stride(int array) const {
        return (Offset)args.arrays[array].strides[FASTEST];
    }

    template <class T, int ACCESS, int N = ROWS>
    Pack<T, N> read(int array, Offset within_row = 0, bool live = true) const {
        Pack<T, N> values = {};
        if (active && live) values = load<N, ACCESS>(address<T>(array, within_row), pack_stride(array));
        return values;
    }

    template <class T, int ACCESS, class From, int N>
    void write(int array, const From (&values)[N], Offset within_row = 0, bool live = true) const {
        if (active && live) store<ACCESS>(address<T>(array, within_row), pack_stride(array), pack<T>(values));
    }

    i64 index(int array, int element, Offset within_row = 0) const {
        return args.arrays[array].origin + (offset(args, array) + within_row + element * pack_stride(array));
    }

    template <class T> T &total(int reduction, int which) const {
        return ((T *)(args.totals + reduction * args.rows * ROWS))[row * ROWS + which];
    }

    template <class T> T &partial(int reduction, int which, i64 splits, Count part) const {
        return ((T *)(args.partials +
                      reduction * args.rows * ROWS * splits))[(row * ROWS + which) * splits + part];
    }
};

// The packs of a row that a thread handles at once.
struct Batch {
    Position<KEPT, RANK> points[STEPS];
    bool live[STEPS];

    Batch(const Worker &worker, Count first) {
        EACH(u, STEPS) {
            Count point = first + u * worker.lanes;
            live[u] = point < (Count)worker.args.row_length;
            points[u].locate(worker.args, BACKWARDS ? (Count)worker.args.row_length - 1 - point : point);
        }
    }
};

#define SWEEP(first)                                                                                         \
    _Pragma("unroll 1") for (Count first = worker.first_point(); first < (Count)args.row_length;             \
                             first += worker.stride())
#define AT(array) batch.points[u].offset(args, array)
#define ROW (COLUMNS ? v : 0)

template <class Fold, class T> void start_fold(T (&values)[ROWS]) {
    EACH(v, ROWS) values[v] = Fold::template identity<T>();
}

template <class T> T (&exchange())[ROWS][BXI_CUDA_BLOCK] {
    __shared__ T cells[ROWS][BXI_CUDA_BLOCK];
    return cells;
}

// Folds the values of the threads that share rows, for all of them to see. blockDim.y is a power of two.
template <class Fold, class T> void finish_fold(T (&values)[ROWS]) {
    if constexpr (!COLUMNS) {
        values[0] = fold_along_x<Fold>(values[0]);
    } else if (blockDim.y > 1) {
        auto &cells = exchange<Unsigned<T>>();
        auto cell = [&](int v, unsigned y) -> T & { return (T &)cells[v][y * blockDim.x + threadIdx.x]; };
        __syncthreads();
        EACH(v, ROWS) cell(v, threadIdx.y) = values[v];
#pragma unroll 1
        for (unsigned half = blockDim.y / 2; half; half /= 2) {
            __syncthreads();
            if (threadIdx.y >= half) continue;
            EACH(v, ROWS)
            cell(v, threadIdx.y) = values[v] = Fold::fold(values[v], cell(v, threadIdx.y + half));
        }
        __syncthreads();
        EACH(v, ROWS) values[v] = cell(v, 0);
    }
}

template <class T> void save_partials(const Worker &worker, int reduction, const T (&values)[ROWS]) {
    if (!worker.leads()) return;
    EACH(v, ROWS) worker.partial<T>(reduction, v, worker.args.splits, worker.split) = values[v];
}

// In a kernel whose rows are the partial results of the one before.
template <class Fold, class T> void fold_partials(const Worker &worker, int reduction, T (&value)[ROWS]) {
    start_fold<Fold>(value);
    Count parts = worker.active ? (Count)worker.args.row_length : 0;
#pragma unroll 4
    for (Count part = worker.lane; part < parts; part += worker.lanes)
        value[0] = Fold::fold(value[0], worker.partial<T>(reduction, 0, parts, part));
    finish_fold<Fold>(value);
    if (worker.leads()) worker.total<T>(reduction, 0) = value[0];
}

template <class T> void load_totals(const Worker &worker, int reduction, T (&values)[ROWS]) {
    EACH(v, ROWS) values[v] = worker.active ? worker.total<T>(reduction, v) : 0;
}
