// Scatter without sorting: updates are tallied in a table by integer atomics, whose result does not depend on
// their order.
//
// Floats are added as fixed-point numbers, without rounding. The bits from the largest update's highest one
// down are cut into digits, and each of the table's PLANES sums one digit of every update. That is nearly
// always all there is. While any update has lower bits, a further round sums the next digits. Infinities and
// NaN have a last round of their own.

using Arguments = bxi_cuda_tally_arguments;

// As in bxi_combine.
enum {
    ADDS = 1,
    TAKES_MAXIMUM = 3
};

// What a round may find.
constexpr u32 HAS_LOWER_BITS = 1, HAS_NON_FINITE = 2;

// An f32 as a whole number times two to the power of `exponent` - BIAS.
struct Float {
    static constexpr int BITS = 24, BIAS = 150, NON_FINITE = 255;
    u32 whole;
    int exponent;
    bool is_negative;

    Float(f32 value) {
        u32 bits = __float_as_uint(value), field = bits >> (BITS - 1) & NON_FINITE, lead = 1U << (BITS - 1);
        whole = bits % lead + (field ? lead : 0);
        exponent = larger<int>(field, 1);
        is_negative = bits >> 31;
    }

    // The `count` bits from that of the exponent `low` up, with the sign.
    u64 digit(int low, int count) const {
        int shift = exponent - low;
        u64 bits = shift >= 0 ? (u64)whole << smaller(shift, 63) : whole >> smaller(-shift, BITS);
        bits &= (1ULL << count) - 1;
        return is_negative ? -bits : bits;
    }

    bool has_bits_below(int low) const {
        return whole & ((1U << clamp(low - exponent, 0, BITS)) - 1);
    }
};

inline f64 power_of_two(int exponent) {
    return __longlong_as_double((i64)(exponent + 1023) << 52);
}

inline u32 finite_exponent(f32 value) {
    return Float(value).exponent % Float::NON_FINITE;
}

// Shared memory adds 32 bits at a time much faster than 64.
inline void add_in_halves(u64 *cell, u64 value) {
    u32 *halves = (u32 *)cell, low = (u32)value, high = (u32)(value >> 32);
    if (low) high += atomicAdd(halves, low) + low < low;
    if (high) atomicAdd(halves + 1, high);
}

// ---- Teams: the threads that share a table. Each goes over the updates and the cells in its own way ----

constexpr int BATCH = 4;

template <class Given, TYPE(T), NUMBER(COMBINE)>
using CellOf = Choose<(is_float<T> && COMBINE == ADDS) || sizeof(T) == 8, u64, u32>;

template <class T, class Offset> struct Update {
    T value;
    i64 index;
    Offset line; // where its line starts in the table
};

// Fetches updates `first`, `first + step`... in batches, and passes on those whose indices are in range.
template <class Count, class Fetch, class Take>
void visit_updates(const Arguments &args, Count first, Count step, Count count, Fetch fetch, Take take) {
    for (Count start = first; start < count; start += BATCH * step) {
        decltype(fetch(start)) updates[BATCH];
        EACH(u, BATCH) updates[u] = fetch(smaller(start + u * step, count - 1));
        EACH(u, BATCH) {
            i64 target = resolve(args.bounds.size, updates[u].index);
            if (target < 0)
                report(args.bounds, updates[u].index);
            else if (start + u * step < count)
                take(updates[u].line, (Count)target, widen(updates[u].value));
        }
    }
}

// A barrier, which gives each thread the findings of all.
inline u32 meet_in_block(u32 findings) {
    if (!__syncthreads_or(findings)) return 0;
    u32 lower = __syncthreads_or(findings & HAS_LOWER_BITS) ? HAS_LOWER_BITS : 0;
    return lower | (__syncthreads_or(findings & HAS_NON_FINITE) ? HAS_NON_FINITE : 0);
}

// One block, with one line's table in shared memory.
template <class Given, TYPE(T), TYPE(Index), TYPE(Offset)> struct LineTeam {
    using Cell = CellOf<Given>;
    const Arguments &args;
    const Point<Offset> line;
    Cell *table;

    template <class Take> void each_update(Take take) const {
        using Count = Unsigned<Offset>;
        auto fetch = [&](Count j) {
            return Update<T, Offset>{line.template in<T>(BXI_TALLY_UPDATES, (Offset)j),
                                     line.template in<Index>(BXI_TALLY_INDICES, (Offset)j)};
        };
        visit_updates<Count>(args, threadIdx.x, blockDim.x, args.length, fetch,
                             [&](Offset, Count target, Wide<T> value) { take(table + (int)target, value); });
    }

    template <class Settle> void each_cell(Settle settle) const {
        for (int i = threadIdx.x; i < (int)args.bounds.size; i += blockDim.x)
            settle(table + i, line.template in<T>(BXI_TALLY_BASE, i),
                   line.template in<T>(BXI_TALLY_RESULT, i));
    }

    static void add(Cell *cell, Cell value) {
        if constexpr (sizeof(Cell) == 8)
            add_in_halves(cell, value);
        else
            atomicAdd(cell, value);
    }

    template <class Fold> Cell collect(Cell *cell, bool clears) const {
        Cell total = *cell;
        if (clears) *cell = 0;
        return total;
    }

    i64 plane_size() const {
        return args.bounds.size;
    }

    u32 meet(u32 findings) {
        return meet_in_block(findings);
    }
};

// All the blocks, which are resident at once.
template <class Given, TYPE(T), TYPE(Index), TYPE(Offset), NUMBER(UPDATES_RANK), NUMBER(CELLS_RANK),
          NUMBER(IS_COPIED)>
struct GridTeam {
    using Cell = CellOf<Given>;
    using Count = Unsigned<Offset>;
    const Arguments &args;
    unsigned meetings = 0;

    template <class Take> void each_update(Take take) const {
        Cell *table = (Cell *)args.table + blockIdx.x % args.copies * args.cells.count;
        auto fetch = [&](Count number) {
            const Point<Offset, UPDATES_RANK> point(args.updates, number);
            return Update<T, Offset>{point.template in<T>(BXI_TALLY_UPDATES),
                                     point.template in<Index>(BXI_TALLY_INDICES),
                                     point.offsets[BXI_TALLY_RESULT]};
        };
        Count step = (Count)args.updates.arrays[BXI_TALLY_RESULT].step;
        visit_updates<Count>(
            args, thread_number<Offset>(), gridDim.x * blockDim.x, args.updates.count, fetch,
            [&](Offset line, Count target, Wide<T> value) { take(table + (line + target * step), value); });
    }

    template <class Settle> void each_cell(Settle settle) const {
        for (Count i = thread_number<Offset>(); i < (Count)args.cells.count; i += gridDim.x * blockDim.x) {
            const Point<Offset, CELLS_RANK> point(args.cells, i);
            settle((Cell *)args.table + point.offsets[BXI_TALLY_RESULT], point.template in<T>(BXI_TALLY_BASE),
                   point.template in<T>(BXI_TALLY_RESULT));
        }
    }

    // In a kernel that has fences, atomicAdd would have the old value sent back.
    static void add(Cell *cell, Cell value) {
        if constexpr (sizeof(Cell) == 8)
            asm volatile("red.global.add.u64 [%0], %1;" ::"l"(cell), "l"(value) : "memory");
        else
            asm volatile("red.global.add.u32 [%0], %1;" ::"l"(cell), "r"(value) : "memory");
    }

    template <class Fold> Cell collect(Cell *cell, bool clears) const {
        Cell total = 0;
        int copies = IS_COPIED ? args.copies : 1;
#pragma unroll 8
        for (int copy = 0; copy < copies; copy++)
            total = Fold::fold(total, __ldcg(cell + copy * args.cells.count));
        for (int copy = 0; clears && copy < copies; copy++) cell[copy * args.cells.count] = 0;
        return total;
    }

    i64 plane_size() const {
        return args.copies * args.cells.count;
    }

    u32 meet(u32 findings) {
        bxi_cuda_tally_board &board = *args.board;
        u32 &shared_findings = board.findings[meetings++ / 2];
        findings = meet_in_block(findings);
        if (threadIdx.x == 0) {
            if (findings) atomicOr(&shared_findings, findings);
            __threadfence();
            atomicAdd(&board.arrivals, 1);
            while ((volatile unsigned &)board.arrivals < meetings * gridDim.x) {
            }
            __threadfence();
        }
        __syncthreads();
        return __ldcg(&shared_findings);
    }
};

// ---- Tallying. The table starts as zeros ----

struct Union {
    template <class T> static T fold(T a, T b) {
        return a | b;
    }
};

struct Larger {
    template <class T> static T fold(T a, T b) {
        return larger(a, b);
    }
};

template <class T, class Team> void add_non_finite(Team &team) {
    constexpr u64 POSITIVE = 1, NEGATIVE = 2; // NaN is both
    team.each_update([&](u64 *cell, f32 value) {
        if (Float(value).exponent == Float::NON_FINITE)
            atomicOr(cell, (value < 0 ? 0 : POSITIVE) | (value > 0 ? 0 : NEGATIVE));
    });
    team.meet(0);
    team.each_cell([&](u64 *cell, T, T &result) {
        u64 signs = team.template collect<Union>(cell, false);
        f32 infinite = highest<f32>();
        if (signs)
            result = narrow<T>(widen(result) + (signs & POSITIVE ? infinite : 0) -
                               (signs & NEGATIVE ? infinite : 0));
    });
}

template <class T, int PLANES, class Team> void add_floats(Team &team, int highest_exponent) {
    const int bits = team.args.digit_bits;
    u32 findings = HAS_LOWER_BITS;
    for (int round = 0, top = highest_exponent + Float::BITS; findings & HAS_LOWER_BITS;
         round++, top -= PLANES * bits) {
        findings = 0;
        team.each_update([&](u64 *cell, f32 value) {
            const Float number(value);
            if (number.exponent == Float::NON_FINITE) {
                findings |= HAS_NON_FINITE;
                return;
            }
            // Most updates lie wholly within the first digit.
            int shift = number.exponent - (top - bits);
            if (round == 0 && shift >= 0)
                return team.add(cell, (u64)(i64)(number.is_negative ? -(int)number.whole : (int)number.whole)
                                          << shift);
            EACH(plane, PLANES) {
                u64 digit = number.digit(top - (plane + 1) * bits, bits);
                if (digit) team.add(cell + plane * team.plane_size(), digit);
            }
            if (number.has_bits_below(top - PLANES * bits)) findings |= HAS_LOWER_BITS;
        });
        findings = team.meet(findings);
        team.each_cell([&](u64 *cell, const T &base, T &result) {
            f64 sum = widen(round ? result : base);
            EACH(plane, PLANES) {
                i64 digits = (i64)team.template collect<Sum>(cell + plane * team.plane_size(), findings);
                if (digits) sum += (f64)digits * power_of_two(top - (plane + 1) * bits - Float::BIAS);
            }
            result = narrow<T>(sum);
        });
        if (findings) team.meet(0);
    }
    if (findings) add_non_finite<T>(team);
}

template <class T, class Team> void add_integers(Team &team) {
    using Cell = typename Team::Cell;
    team.each_update([&](Cell *cell, Wide<T> value) { team.add(cell, (Cell)value); });
    team.meet(0);
    team.each_cell([&](Cell *cell, T base, T &result) {
        result = narrow<T>(Sum::fold(widen(base), (Wide<T>)team.template collect<Sum>(cell, false)));
    });
}

// A value's key is greater the more extreme it is. NaN has the greatest, and a key of zero changes nothing.
template <class T, bool IS_MAXIMUM, class Team> void take_extremes(Team &team) {
    using Key = typename Team::Cell;
    constexpr Key SIGN = (Key)1 << (8 * sizeof(Key) - 1), FLIP = IS_MAXIMUM ? 0 : ~(Key)0;
    union Bits {
        Wide<T> value;
        Key key;
    };
    team.each_update([&](Key *cell, Wide<T> value) {
        Key bits = Bits{value}.key;
        atomicMax(cell, value != value ? ~(Key)0 : (is_float<T> && bits & SIGN ? ~bits : bits ^ SIGN) ^ FLIP);
    });
    team.meet(0);
    team.each_cell([&](Key *cell, T base, T &result) {
        Key key = team.template collect<Larger>(cell, false), rising = key ^ FLIP;
        Bits extreme;
        extreme.key = is_float<T> && !(rising & SIGN) ? ~rising : rising ^ SIGN;
        result =
            key ? narrow<T>(Choose<IS_MAXIMUM, Maximum, Minimum>::fold(widen(base), extreme.value)) : base;
    });
}

template <class Given, class Team, class FindExponent, TYPE(T), NUMBER(COMBINE), NUMBER(PLANES)>
void tally(Team &team, FindExponent highest_exponent) {
    if constexpr (COMBINE != ADDS)
        take_extremes<T, COMBINE == TAKES_MAXIMUM>(team);
    else if constexpr (is_float<T>)
        add_floats<T, PLANES>(team, fold_along_x<Maximum>((int)highest_exponent()));
    else
        add_integers<T>(team);
}

template <class Given, TYPE(T), TYPE(Offset), NUMBER(PLANES)>
__global__ void __launch_bounds__(BXI_CUDA_LARGEST_BLOCK) tally_lines(const IN_PLACE Arguments args) {
    extern __shared__ __align__(16) unsigned char table[];
    LineTeam<Given> team = {args, {args.updates, blockIdx.x}, (CellOf<Given> *)table};
    for (int i = threadIdx.x; i < PLANES * (int)args.bounds.size; i += blockDim.x) team.table[i] = 0;
    await_predecessor();
    __syncthreads();
    tally<Given>(team, [&] {
        u32 highest = 0;
        team.each_update([&](auto, f32 value) { highest = larger(highest, finite_exponent(value)); });
        return highest;
    });
}

// Clears the table and the board, and finds the highest exponents.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(COMBINE), NUMBER(PLANES), NUMBER(UPDATES_RANK)>
__global__ void __launch_bounds__(BXI_CUDA_LARGEST_BLOCK) survey(const IN_PLACE Arguments args) {
    await_predecessor();
    i64 first = thread_number<i64>(), step = gridDim.x * blockDim.x;
    for (i64 i = first; i < PLANES * args.copies * args.cells.count; i += step)
        ((CellOf<Given> *)args.table)[i] = 0;
    if (first < BXI_TALLY_MOST_ROUNDS) args.board->findings[first] = 0;
    if (first == 0) args.board->arrivals = 0;
    if constexpr (is_float<T> && COMBINE == ADDS) {
        int highest = 0;
        using Count = Unsigned<Offset>;
        for (Count start = first, count = args.updates.count; start < count;
             start += 2 * BATCH * (Count)step) {
            T values[2 * BATCH];
            EACH(u, 2 * BATCH) {
                const Point<Offset, UPDATES_RANK> point(args.updates,
                                                        smaller(start + u * (Count)step, count - 1));
                values[u] = point.template in<T>(BXI_TALLY_UPDATES);
            }
            EACH(u, 2 * BATCH) highest = larger<int>(highest, finite_exponent(widen(values[u])));
        }
        highest = fold_along_x<Maximum>(highest);
        if (threadIdx.x == 0) args.board->exponents[blockIdx.x] = highest;
    }
}

template <class Given>
__global__ void __launch_bounds__(BXI_CUDA_LARGEST_BLOCK, 2) tally_all(const IN_PLACE Arguments args) {
    await_predecessor();
    GridTeam<Given> team = {args};
    tally<Given>(team, [&] {
        u32 highest = 0;
        for (int i = threadIdx.x; i < args.surveys; i += blockDim.x)
            highest = larger(highest, args.board->exponents[i]);
        return highest;
    });
}
