// Cumulative sums, in the wide sense: COMBINE says what adding is. What pads the end of a line reaches no
// result.

// ---- Long lines, in one pass: a block scans a tile, and adds the totals of the tiles before it ----

// A total that one block posts and others wait for. Each word holds 32 of its bits beside a mark that says
// that it is written, so no fence is needed.
template <class T> struct Node {
    static constexpr int WORDS = sizeof(T) / 4;
    static constexpr u64 WRITTEN = 1ULL << 32;
    static constexpr u32 MOST_POLLS = 1U << 25; // many seconds, where a wait takes microseconds
    volatile u64 words[WORDS];

    union Bits {
        T total;
        u32 halves[WORDS];
    };

    void post(T total) {
        Bits bits = {total};
        EACH(i, WORDS) words[i] = WRITTEN | bits.halves[i];
    }

    // Blocks start in ascending order, so the one that posts this is running or done.
    T await() const {
        for (u32 polls = 0;; polls++) {
            Bits bits;
            u64 marks = WRITTEN;
            EACH(i, WORDS) {
                u64 word = words[i];
                bits.halves[i] = (u32)word;
                marks &= word;
            }
            if (marks) return bits.total;
            if (polls == MOST_POLLS) __trap();
#if __CUDA_ARCH__ >= 700
            __nanosleep(40);
#endif
        }
    }
};

// The tiles are the leaves of a tree with 32 children to a node, and a node's total is posted by its last
// tile. What precedes a tile is the earlier siblings of each of its ancestors, and warp `level` adds those of
// one level. So the order of additions is fixed, whichever blocks happen to finish first.
template <class Fold, class T>
T sum_earlier_siblings(const bxi_cuda_tile_scan_arguments &args, Part tile, int level, T tile_total) {
    constexpr int LAST = BXI_CUDA_WARP - 1;
    Node<T> *tree = (Node<T> *)args.tree + tile.line * args.nodes;
    u32 ancestor = tile.number >> level * BXI_SCAN_TREE_BITS;
    int place = ancestor % BXI_CUDA_WARP, lane = lane_number();
    Node<T> *siblings = tree + args.level_starts[level] + (ancestor - place);
    if (level == 0 && lane == 0) siblings[place].post(tile_total);
    __syncwarp();

    T sum = lane < place ? siblings[lane].await() : Fold::template identity<T>();
    EACH(bit, BXI_SCAN_TREE_BITS) sum = Fold::fold(sum, __shfl_xor_sync(~0U, sum, 1 << bit));
    u64 tiles_in_parent = (u64)BXI_CUDA_WARP << level * BXI_SCAN_TREE_BITS;
    if (lane == 0 && level + 1 < args.levels && ((tile.number + 1) & (tiles_in_parent - 1)) == 0)
        tree[args.level_starts[level + 1] + ancestor / BXI_CUDA_WARP].post(
            Fold::fold(sum, level ? siblings[LAST].await() : tile_total));
    return sum;
}

// A warp holds STEPS rows of 32 packs, one after another.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(WIDTH), NUMBER(STEPS), NUMBER(COMBINE)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK)
    scan_tiles(const IN_PLACE bxi_cuda_tile_scan_arguments args) {
    using Elements = Pack<T, WIDTH>;
    using Total = Wide<T>;
    using Fold = Combiner<COMBINE>;
    const Total none = Fold::template identity<Total>();
    constexpr int ROW = BXI_CUDA_WARP * WIDTH, TILE = BXI_CUDA_BLOCK_WARPS * STEPS * ROW;
    __shared__ Total of_warps[BXI_CUDA_BLOCK_WARPS], of_levels[BXI_CUDA_BLOCK_WARPS];
    await_predecessor();
    const Part tile(args.tiles);
    const Point<Offset> line(args.lines, tile.line);
    Offset start = (Offset)tile.number * TILE;
    int count = (int)smaller<Offset>((Offset)args.length - start, TILE);
    int warp = warp_number(), first = warp * STEPS * ROW + lane_number() * WIDTH;

    Elements loaded[STEPS] = {};
    EACH(u, STEPS) {
        int j = first + u * ROW;
        if (j + WIDTH <= count) {
            loaded[u] = (const Elements &)line.template in<T>(BXI_SCAN_SOURCE, start + j);
        } else if (WIDTH > 1 && j < count) {
            EACH(v, WIDTH)
            loaded[u].set(v, j + v < count ? line.template in<T>(BXI_SCAN_SOURCE, start + j + v) : T{});
        }
    }
    Total before_pack[STEPS], carry = none;
    EACH(u, STEPS) {
        Total sum = loaded[u][0];
        EACH(v, WIDTH - 1) sum = Fold::fold(sum, loaded[u][v + 1]);
        sum = sum_up_to_lane<BXI_CUDA_WARP, Fold>(sum);
        Total before = __shfl_up_sync(~0U, sum, 1);
        before_pack[u] = lane_number() ? Fold::fold(carry, before) : carry;
        carry = Fold::fold(carry, __shfl_sync(~0U, sum, BXI_CUDA_WARP - 1));
    }
    if (lane_number() == 0) of_warps[warp] = carry;
    __syncthreads();

    Total before_warp = none, tile_total = none, before_tile = none;
    EACH(other, BXI_CUDA_BLOCK_WARPS) {
        if (other == warp) before_warp = tile_total;
        tile_total = Fold::fold(tile_total, of_warps[other]);
    }
    if (warp < args.levels) {
        Total sum = sum_earlier_siblings<Fold>(args, tile, warp, tile_total);
        if (lane_number() == 0) of_levels[warp] = sum;
    }
    __syncthreads();
    for (int level = 0; level < args.levels; level++) before_tile = Fold::fold(before_tile, of_levels[level]);

    EACH(u, STEPS) {
        Total sums[WIDTH], within_tile = Fold::fold(before_warp, before_pack[u]);
        EACH(v, WIDTH) {
            within_tile = Fold::fold(within_tile, loaded[u][v]);
            sums[v] = Fold::fold(before_tile, within_tile);
        }
        Elements results = pack<T>(sums);
        int j = first + u * ROW;
        if (j + WIDTH <= count) {
            (Elements &)line.template in<T>(BXI_SCAN_RESULT, start + j) = results;
        } else if (WIDTH > 1 && j < count) {
            EACH(v, WIDTH)
            if (j + v < count) line.template in<T>(BXI_SCAN_RESULT, start + j + v) = results.get(v);
        }
    }
}

// ---- Short lines, and lines that lie side by side: LANES threads walk down a strip of a line ----

// Without STORES, finds each strip's total. With it, `totals` holds their cumulative sums.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(LANES), NUMBER(STORES), NUMBER(COMBINE)>
__global__ void scan_strips(const bxi_cuda_strip_scan_arguments args) {
    using Fold = Combiner<COMBINE>;
    constexpr int STEPS = BXI_SCAN_STRIP_STEPS;
    await_predecessor();
    u64 strip = thread_number<i64>() / LANES, line_number = peel(strip, args.line_count);
    bool exists = strip < (u64)args.strips; // the rest stay for their warp's shuffles
    const Point<Offset> line(args.lines, (Unsigned<Offset>)line_number);
    Wide<T> *total = (Wide<T> *)args.totals + line_number * args.strips + strip;
    Wide<T> carry = STORES && exists && strip ? total[-1] : Fold::template identity<Wide<T>>();
    int lane = threadIdx.x % LANES;
    i64 first = strip * args.strip_length,
        end = exists ? smaller<i64>(first + args.strip_length, args.length) : 0;
    for (i64 start = first; start < first + args.strip_length; start += STEPS * LANES) {
        T values[STEPS] = {};
        EACH(u, STEPS) {
            i64 j = start + u * LANES + lane;
            if (j < end) values[u] = line.template in<T>(BXI_SCAN_SOURCE, (Offset)j);
        }
        EACH(u, STEPS) {
            Wide<T> sum = Fold::fold(carry, sum_up_to_lane<LANES, Fold>(widen(values[u])));
            carry = LANES > 1 ? __shfl_sync(~0U, sum, LANES - 1, LANES) : sum;
            i64 j = start + u * LANES + lane;
            if (STORES && j < end) line.template in<T>(BXI_SCAN_RESULT, (Offset)j) = narrow<T>(sum);
        }
    }
    if (!STORES && exists && lane == 0) *total = carry;
}
