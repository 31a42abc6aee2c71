// Work along one axis: gather, scatter, cumulative sums and sorting.

// Where one point lies in each of several arrays.
template <class Offset> struct Point {
    const bxi_cuda_points &points;
    Offset offsets[BXI_CUDA_POINT_ARRAYS] = {};

    Point(const bxi_cuda_points &all, Unsigned<Offset> number) : points(all) {
        EACH(axis, BXI_CUDA_RANK) {
            if (axis >= points.rank) break;
            Offset coordinate = (Offset)peel(number, points.axes[axis]);
            EACH(i, BXI_CUDA_POINT_ARRAYS) offsets[i] += coordinate * (Offset)points.arrays[i].strides[axis];
        }
    }

    // The element that lies `steps` further along the working axis.
    template <class T> T &in(int array, Offset steps = 0) const {
        return ((T *)points.arrays[array].data)[offsets[array] + steps * (Offset)points.arrays[array].step];
    }
};

// The position that an index stands for, or -1.
inline i64 resolve(const bxi_cuda_bounds &bounds, i64 index) {
    i64 position = index < 0 ? index + bounds.size : index;
    return (u64)position < (u64)bounds.size ? position : -1;
}

inline void report(const bxi_cuda_bounds &bounds, i64 index) {
    bounds.note[0] = index;
    bounds.note[1] = bounds.site;
}

// ---- Gather. A point is a pack of WIDTH elements that share an index ----

template <class Given, TYPE(T), TYPE(Index), TYPE(Offset), NUMBER(WIDTH)>
__global__ void gather(const bxi_cuda_index_arguments args) {
    enum {
        SOURCE,
        INDICES,
        TARGET
    };
    await_predecessor();
    if (thread_number<Offset>() >= (Unsigned<Offset>)args.points.count) return;
    const Point<Offset> point(args.points, thread_number<Offset>());
    i64 index = point.template in<Index>(INDICES), position = resolve(args.bounds, index);
    Pack<T, WIDTH> values = {};
    if (position < 0)
        report(args.bounds, index);
    else
        values = (const Pack<T, WIDTH> &)point.template in<T>(SOURCE, (Offset)position);
    (Pack<T, WIDTH> &)point.template in<T>(TARGET) = values;
}

// ---- Scatter. A point is a pack of updates. The first with a target combines all of that target's ----

struct Replace {
    template <class T> static T fold(T, T update) {
        return update;
    }
};

template <int COMBINE>
using Combiner =
    Choose<COMBINE == 0, Replace,
           Choose<COMBINE == 1, Sum, Choose<COMBINE == 2, Product, Choose<COMBINE == 3, Maximum, Minimum>>>>;

// With SORTED, ORDER lists each line's updates by target. Otherwise lines are short, and are searched whole.
template <class Given, TYPE(T), TYPE(Index), TYPE(Offset), NUMBER(WIDTH), NUMBER(COMBINE), NUMBER(SORTED)>
__global__ void scatter(const bxi_cuda_index_arguments args) {
    enum {
        UPDATES,
        INDICES,
        TARGET,
        ORDER,
        RANKS
    };
    await_predecessor();
    if (thread_number<Offset>() >= (Unsigned<Offset>)args.points.count) return;
    const Point<Offset> line(args.points, thread_number<Offset>());
    auto update_at = [&](Offset rank) { return SORTED ? (Offset)line.template in<i64>(ORDER, rank) : rank; };
    auto index_at = [&](Offset rank) { return (i64)line.template in<Index>(INDICES, update_at(rank)); };
    auto target_at = [&](Offset rank) { return resolve(args.bounds, index_at(rank)); };

    Offset first = line.offsets[RANKS], end = (Offset)args.length;
    i64 target = target_at(first);
    if (target < 0) return report(args.bounds, index_at(first));
    for (Offset rank = SORTED ? larger<Offset>(first - 1, 0) : 0; rank < first; rank++)
        if (target_at(rank) == target) return;
    if (SORTED) {
        // Knowing the run's end lets its loads overlap. Gallop to it, since most runs are short.
        Offset last = first, leap = 1;
        for (; leap < end - last && target_at(last + leap) == target; leap *= 2) last += leap;
        for (leap /= 2; leap; leap /= 2)
            if (leap < end - last && target_at(last + leap) == target) last += leap;
        end = last + 1;
        if (COMBINE == 0) first = last;
    }

    using Elements = Pack<T, WIDTH>;
    Elements &elements = (Elements &)line.template in<T>(TARGET, (Offset)target), before = elements;
    Wide<T> values[WIDTH];
    EACH(v, WIDTH) values[v] = before[v];
#pragma unroll 4
    for (Offset rank = first; rank < end; rank++) {
        if (!SORTED && target_at(rank) != target) continue;
        Elements updates = (const Elements &)line.template in<T>(UPDATES, update_at(rank));
        EACH(v, WIDTH) values[v] = Combiner<COMBINE>::fold(values[v], updates[v]);
    }
    elements = pack<T>(values);
}

// ---- Cumulative sums. LANES threads, one or a warp, walk a segment of a line ----

// Without STORES, finds each segment's total. With it, `totals` holds their cumulative sums.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(LANES), NUMBER(STORES)>
__global__ void scan(const bxi_cuda_scan_arguments args) {
    enum {
        SOURCE,
        TARGET
    };
    await_predecessor();
    constexpr int STEPS = 4;
    u64 task = thread_number<i64>() / LANES, line_number = task % args.lines.count,
        segment = task / args.lines.count;
    if (segment >= (u64)args.segments) return;
    const Point<Offset> line(args.lines, (Unsigned<Offset>)line_number);
    Wide<T> *total = (Wide<T> *)args.totals + line_number * args.segments + segment;
    Wide<T> carry = STORES && segment ? total[-1] : 0;
    unsigned lane = threadIdx.x % LANES;
    i64 end = smaller<i64>((segment + 1) * args.segment_length, args.length);
    for (i64 start = segment * args.segment_length; start < end; start += STEPS * LANES) {
        T values[STEPS] = {};
        EACH(u, STEPS) {
            i64 j = start + u * LANES + lane;
            if (j < end) values[u] = line.template in<T>(SOURCE, (Offset)j);
        }
        EACH(u, STEPS) {
            Wide<T> sum = widen(values[u]);
            EACH(level, LANES > 1 ? 5 : 0) {
                Wide<T> before = __shfl_up_sync(~0U, sum, 1 << level);
                if (lane >> level) sum = Sum::fold(before, sum);
            }
            sum = Sum::fold(carry, sum);
            carry = LANES > 1 ? __shfl_sync(~0U, sum, LANES - 1) : sum;
            i64 j = start + u * LANES + lane;
            if (STORES && j < end) line.template in<T>(TARGET, (Offset)j) = narrow<T>(sum);
        }
    }
    if (!STORES && lane == 0) *total = carry;
}

// ---- Sorting: a merge sort in which each entry finds its place by a binary search of the other run ----

struct alignas(16) Entry {
    u64 key;
    i64 position;
};

template <class T> u64 key_of(T element, i64 wrap) {
    constexpr u64 MIDDLE = 1ULL << 63;
    Wide<T> value = widen(element);
    if constexpr (is_float<T>) {
        u64 magnitude = is_same<T, f64> ? __double_as_longlong(fabs(value)) : __float_as_uint(fabs(value));
        return value != value ? ~0ULL : value < 0 ? MIDDLE - magnitude : MIDDLE + magnitude;
    } else {
        return (u64)(value < 0 ? value + wrap : value) ^ MIDDLE;
    }
}

// Where entry j of a line goes, when its run of `half` entries merges with the neighbouring one.
template <class Offset> Offset merged_place(const Entry *line, Offset length, Offset half, Offset j) {
    Offset start = j & -half, other = start ^ half;
    Offset low = 0, high = clamp<Offset>(length - other, 0, half);
    u64 key = line[j].key;
    while (low < high) {
        Offset middle = low + (high - low) / 2;
        u64 rival = line[other + middle].key;
        if (rival < key || (rival == key && other < start))
            low = middle + 1;
        else
            high = middle;
    }
    return smaller(start, other) + (j - start) + low;
}

template <class Offset> void put_entry(const bxi_cuda_sort_arguments &args, u64 line, i64 j, Entry entry) {
    if (args.to)
        ((Entry *)args.to)[line * args.length + j] = entry;
    else
        Point<Offset>(args.lines, (Unsigned<Offset>)line).template in<i64>(1, (Offset)j) = entry.position;
}

// Sorts runs in shared memory. A tile holds several short lines, or part of a long one.
template <class Given, TYPE(T), TYPE(Offset)> __global__ void sort_tiles(const bxi_cuda_sort_arguments args) {
    await_predecessor();
    __shared__ Entry buffers[2][BXI_CUDA_SORT_TILE];
    int run = (int)args.run, side = 0;
    u64 runs_per_line = (args.length + run - 1) / run;
    auto each_entry = [&](auto visit) {
        for (int slot = threadIdx.x; slot < BXI_CUDA_SORT_TILE; slot += blockDim.x) {
            u64 number = (u64)blockIdx.x * (BXI_CUDA_SORT_TILE / run) + slot / run,
                line = number / runs_per_line;
            i64 j = (number - line * runs_per_line) * run + slot % run;
            visit(slot, line, j, line < (u64)args.lines.count && j < args.length);
        }
    };
    each_entry([&](int slot, u64 line, i64 j, bool exists) {
        u64 key = ~0ULL; // being last, and the sort stable, these stay last
        if (exists) {
            key = key_of(Point<Offset>(args.lines, (Unsigned<Offset>)line).template in<T>(0, (Offset)j),
                         args.wrap);
            if (args.descending) key = ~key;
        }
        buffers[0][slot] = {key, j};
    });
    for (int half = 1; half < run; half *= 2, side ^= 1) {
        __syncthreads();
        for (int slot = threadIdx.x; slot < BXI_CUDA_SORT_TILE; slot += blockDim.x)
            buffers[side ^ 1][merged_place<int>(buffers[side], BXI_CUDA_SORT_TILE, half, slot)] =
                buffers[side][slot];
    }
    __syncthreads();
    each_entry([&](int slot, u64 line, i64 j, bool exists) {
        if (exists) put_entry<Offset>(args, line, j, buffers[side][slot]);
    });
}

template <class Given, TYPE(T), TYPE(Offset)> __global__ void merge_runs(const bxi_cuda_sort_arguments args) {
    await_predecessor();
    u64 number = thread_number<i64>(), line = number / args.length;
    if (line >= (u64)args.lines.count) return;
    const Entry *entries = (const Entry *)args.from + line * args.length;
    i64 j = number - line * args.length;
    put_entry<Offset>(args, line, merged_place<i64>(entries, args.length, args.run / 2, j), entries[j]);
}
