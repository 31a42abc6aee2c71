// What a generated loop kernel is made of. The generator first defines:
//   Offset          i32 or i64
//   KEPT, REDUCED   how many axes number the rows, and the points of a row
//   COLUMNS         whether x runs across rows and y along them, as suits a kept fastest axis, or the reverse
//   WIDTH           the elements of a pack, which lies along the fastest axis
//   STEPS           the packs that a thread loads before it uses any
//   RESIDENT        whether a row is one batch, of which only the last step can pass its end
//   LANES           the threads that share a row, or zero for as many as the block has
//   RAGGED          whether packs lie where the array LEADER, of LEADER_BYTES an element, is aligned. Those
//   at
//                   the ends of the fastest axis then overhang it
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
        lanes = LANES ? LANES : COLUMNS ? blockDim.y : blockDim.x;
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

    // These two are for arrays with an element for each row.
    template <class T, int ACCESS> Pack<T, ROWS> read(int array) const {
        Pack<T, ROWS> values = {};
        if (active) values = load<ROWS, ACCESS>(address<T>(array, 0), pack_stride(array));
        return values;
    }

    template <class T, int ACCESS, class From> void write(int array, const From (&values)[ROWS]) const {
        if (leads() && args.stores_rows)
            store<ACCESS>(address<T>(array, 0), pack_stride(array), pack<T>(values));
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

using Point = Position<KEPT, RANK>;

// An array with an element for each point, which threads reach where it is.
template <class T> struct InMemory {
    using Element = T;
    static constexpr bool HAS_ROOM_FOR_ALL = false; // even for threads that have no row
    const Worker &worker;
    int array;

    T *at(const Point &point) const {
        return worker.address<T>(array, point.offset(worker.args, array));
    }
};

extern __shared__ __align__(16) unsigned char stages[];

// An array whose rows follow one another, and of which the block keeps its own in shared memory. There they
// lie as far off alignment as in memory, so whole packs move between the two. Of a long row, only the start
// may fit.
template <class T> struct Staged : InMemory<T> {
    static constexpr int PER_PACK = 16 / sizeof(T);
    using Whole = Pack<T, PER_PACK>;
    static constexpr bool HAS_ROOM_FOR_ALL = RESIDENT;
    T *far, *near, *row;
    int shift, count;

    // `bytes_before` is the size of one element of each array that is staged before this one.
    Staged(const Worker &worker, int array, int bytes_before) : InMemory<T>{worker, array} {
        const Arguments &args = worker.args;
        Count first_row = worker.row - threadIdx.y, length = (Count)args.row_elements;
        far = (T *)args.arrays[array].origin + first_row * length;
        shift = (int)((u64)far / sizeof(T) % PER_PACK);
        near = (T *)(stages + bytes_before * args.stage_length) + shift;
        count = (int)smaller<Count>(smaller<Count>(blockDim.y, (Count)args.rows - first_row) * length,
                                    args.stage_length - shift);
        row = near + (RESIDENT ? (int)threadIdx.y * (int)length : 0);
        // Or else the compiler works these out again for each pack.
        if (!RESIDENT) asm("" : "+l"(row), "+r"(count));
    }

    T *at(const Point &point) const {
        const Arguments &args = this->worker.args;
        Offset offset = REDUCED == 1 ? point.coordinates[FASTEST] : point.offset(args, this->array);
        return (RESIDENT || offset + WIDTH <= count ? row : far) + offset;
    }

    template <class MovePack, class MoveElement>
    void cover(MovePack move_pack, MoveElement move_element) const {
        int thread = threadIdx.y * blockDim.x + threadIdx.x, step = blockDim.x * blockDim.y * PER_PACK;
        int head = smaller(-shift & (PER_PACK - 1), count), tail = (count - head) & (PER_PACK - 1);
#pragma unroll 1
        for (int i = head + thread * PER_PACK; i < count - tail; i += step) move_pack(i);
        if (thread < head + tail) move_element(thread < head ? thread : count - 1 - (thread - head));
    }

    // await_stages follows.
    void fetch() const {
        auto start_copy = [&](int i) {
#if __CUDA_ARCH__ >= 800
            asm volatile(
                "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((u32)__cvta_generic_to_shared(near + i)),
                "l"(far + i)
                : "memory");
#else
            (Whole &)near[i] = (const Whole &)far[i];
#endif
        };
        cover(start_copy, [&](int i) { near[i] = far[i]; });
    }

    void flush() const {
        cover([&](int i) { (Whole &)far[i] = (const Whole &)near[i]; }, [&](int i) { far[i] = near[i]; });
    }
};

// An input of a transposition. The block's threads fetch its tile with their roles swapped, so that
// neighbours read along a row. The tile's sides are powers of two.
template <class T> struct Turned : InMemory<T> {
    Pack<T, WIDTH> *tile; // with a pack of padding to each line, against conflicts between banks
    Count first;

    Turned(const Worker &worker, int array, int bytes_before)
        : InMemory<T>{worker, array},
          tile((Pack<T, WIDTH> *)(stages + bytes_before * worker.args.stage_length)),
          first(worker.first_point() - worker.lane) {
    }

    T *at(const Point &point) const {
        return (T *)&tile[(int)(point.coordinates[KEPT] - first) * (blockDim.x + 1) + threadIdx.x];
    }

    void fetch() const {
        const Worker &worker = this->worker;
        __shared__ Offset starts[BXI_CUDA_BLOCK];
        Offset start = worker.offset(worker.args, this->array) + (Offset)first;
        __syncthreads();
        if (threadIdx.y == 0) starts[threadIdx.x] = start;
        __syncthreads();

        int side = blockDim.y * STEPS, side_bits = __popc(side - 1),
            thread = threadIdx.y * blockDim.x + threadIdx.x;
        Count rows = (Count)worker.args.rows - (worker.row - threadIdx.x),
              length = (Count)worker.args.row_length - first;
        const T *origin = (const T *)worker.args.arrays[this->array].origin;
        Pack<T, WIDTH> packs[STEPS] = {};
        EACH(u, STEPS) {
            int number = thread + u * BXI_CUDA_BLOCK, along = number & (side - 1), slot = number >> side_bits;
            if (slot < rows && along < length)
                packs[u] = load<WIDTH, BXI_ACCESS_STRIDED>(origin + (starts[slot] + along),
                                                           worker.pack_stride(this->array));
        }
        EACH(u, STEPS) {
            int number = thread + u * BXI_CUDA_BLOCK;
            tile[(number & (side - 1)) * (blockDim.x + 1) + (number >> side_bits)] = packs[u];
        }
    }
};

inline void await_stages() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

// The packs of a row that a thread handles at once. In an INNER batch all are whole, so none needs a test.
template <bool INNER> struct Batch {
    static constexpr unsigned WHOLE = (1U << WIDTH) - 1;
    const Worker &worker;
    Point points[STEPS];
    bool live[STEPS];
    unsigned present[STEPS];  // in a ragged pack, a bit for each element that belongs to the row
    bool is_outermost[STEPS]; // and whether the rest may lie outside the array

    Batch(const Worker &owner, Count first) : worker(owner) {
        Count length = (Count)worker.args.row_length;
        EACH(u, STEPS) {
            Count number = first + u * worker.lanes;
            live[u] = INNER || (RESIDENT && u + 1 < STEPS) || number < length;
            if (BACKWARDS) number = length - 1 - number;
            points[u].locate(worker.args, number);
            if (RAGGED) align(u, number);
        }
    }

    void align(int u, Count number) {
        const Arguments &args = worker.args;
        Offset &start = points[u].coordinates[FASTEST];
        start -= ((Count)((u64)args.arrays[LEADER].origin / LEADER_BYTES) +
                  (Count)worker.offset(args, LEADER) + (Count)points[u].offset(args, LEADER)) %
                 WIDTH;
        int before = (int)larger<Offset>(-start, 0);
        int after = (int)clamp<Offset>(start + WIDTH - (Offset)args.fastest_size, 0, WIDTH);
        present[u] = INNER ? WHOLE : live[u] ? WHOLE << before & WHOLE >> after : 0;
        is_outermost[u] =
            !INNER && ((worker.row == 0 && number == 0) ||
                       (worker.row + 1 == (Count)args.rows && number + 2 >= (Count)args.row_length));
    }

    bool has(int u, int v) const {
        return RAGGED ? present[u] >> v & 1 : live[u];
    }

    template <int ACCESS, class Array, class T = typename Array::Element>
    Pack<T, WIDTH> read(const Array &from, int u) const {
        Pack<T, WIDTH> values = {};
        if (!Array::HAS_ROOM_FOR_ALL && !(INNER || (worker.active && (RAGGED ? present[u] : live[u]))))
            return values;
        const T *first = from.at(points[u]);
        Offset stride = worker.pack_stride(from.array);
        if (!RAGGED || ACCESS == BXI_ACCESS_SAME || (ACCESS == BXI_ACCESS_PACKED && !is_outermost[u]))
            values = load<WIDTH, ACCESS>(first, stride);
        else
            EACH(v, WIDTH) values.set(v, has(u, v) ? first[v * stride] : T{});
        return values;
    }

    template <int ACCESS, class Array, class From>
    void write(const Array &to, int u, const From (&values)[WIDTH]) const {
        if (!((INNER || Array::HAS_ROOM_FOR_ALL || worker.active) && live[u])) return;
        auto packed = pack<typename Array::Element>(values);
        if (!RAGGED || present[u] == WHOLE)
            store<ACCESS>(to.at(points[u]), worker.pack_stride(to.array), packed);
        else
            EACH(v, WIDTH) if (has(u, v)) to.at(points[u])[v] = packed.get(v);
    }
};

// Calls `body` for each of this thread's batches. Most of a long ragged row is spared the tests for its ends.
template <class Body> void sweep(const Worker &worker, Body body) {
    Count length = (Count)worker.args.row_length;
#pragma unroll 1
    for (Count first = worker.first_point(); first < length; first += worker.stride()) {
        if constexpr (RAGGED && REDUCED == 1) {
            if (worker.active && first >= 2 && first + (STEPS - 1) * worker.lanes + 2 < length) {
                body(Batch<true>(worker, first));
                continue;
            }
        }
        body(Batch<false>(worker, first));
    }
}

// A choice costs less than the branch that the compiler would make of a condition around the fold.
template <class Fold, class T> void fold_if(bool is_wanted, T &total, T value) {
    total = Fold::fold(total, is_wanted ? value : Fold::template identity<T>());
}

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
    if constexpr (LANES > 0) {
#pragma unroll
        for (int distance = LANES / 2; distance; distance /= 2)
            values[0] = Fold::fold(values[0], __shfl_xor_sync(~0U, values[0], distance));
    } else if constexpr (!COLUMNS) {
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
