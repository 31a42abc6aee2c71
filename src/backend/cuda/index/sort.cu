// Stable sorts, each for lines of some length: a bitonic network within a warp, a radix sort within a block,
// and a radix sort whose passes go through memory. In all of them, slots past a line's end hold the largest
// key, and stay last since they start last.

// KIND is a bxi_cuda_sort_kind. Positions and targets are written with PLACE_BYTES each.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(KIND), NUMBER(KEY_BYTES), NUMBER(PLACE_BYTES)>
struct SortedLine : Point<Offset> {
    using Key = Choose<KEY_BYTES == 8, u64, u32>;
    using Place = Choose<PLACE_BYTES == 8, i64, i32>;
    static constexpr Key LARGEST = ~(Key)0;
    const bxi_cuda_sort_arguments &args;

    SortedLine(const bxi_cuda_sort_arguments &all, Unsigned<Offset> number)
        : Point<Offset>(all.lines, number), args(all) {
    }

    Key key_at(Offset position) const {
        T element = this->template in<T>(BXI_SORT_ELEMENTS, position);
        if constexpr (KIND == BXI_SORT_FOR_SCATTER)
            return (Key)smaller<u64>(resolve(args.size, element), args.size);
        else
            return key_of(element) ^ (Key)args.flip;
    }

    void put(Offset rank, Key key, Offset position) const {
        if (rank >= args.kept) return;
        if constexpr (KIND == BXI_SORT_FOR_ELEMENTS) {
            key ^= (Key)args.flip;
            this->template in<T>(BXI_SORT_RESULT, rank) =
                is_shared_key<T>(key) ? this->template in<T>(BXI_SORT_ELEMENTS, position)
                                      : element_of<T>(key);
        } else {
            bool has_labels = KIND == BXI_SORT_FOR_POSITIONS && args.lines.arrays[BXI_SORT_LABELS].data;
            this->template in<Place>(BXI_SORT_RESULT, rank) =
                has_labels ? (Place)this->template in<i64>(BXI_SORT_LABELS, position) : (Place)position;
            if (KIND == BXI_SORT_FOR_SCATTER) this->template in<Place>(BXI_SORT_TARGETS, rank) = (Place)key;
        }
    }
};

// ---- Lines that a few lanes hold in registers ----

// Positions break ties, which makes a network stable.
template <class Key> struct Entry {
    Key key;
    u32 position;

    bool operator<(const Entry &other) const {
        if constexpr (sizeof(Key) == 4)
            return ((u64)key << 32 | position) < ((u64)other.key << 32 | other.position);
        else
            return (key < other.key) | ((key == other.key) & (position < other.position));
    }
};

// One step of the network within a lane: entry u meets entry u ^ mask.
template <class Key, int ITEMS> void order_within_lane(Entry<Key> (&entries)[ITEMS], int mask) {
    EACH(u, ITEMS) {
        if (u > (u ^ mask)) continue;
        Entry<Key> a = entries[u], b = entries[u ^ mask];
        bool swaps = b < a;
        entries[u] = swaps ? b : a;
        entries[u ^ mask] = swaps ? a : b;
    }
}

// One step between lanes: entry u meets entry u ^ ITEM_MASK of lane ^ lane_mask.
template <int ITEM_MASK, class Key, int ITEMS>
void order_between_lanes(Entry<Key> (&entries)[ITEMS], int lane_mask) {
    Entry<Key> others[ITEMS];
    EACH(u, ITEMS) {
        others[u] = {__shfl_xor_sync(~0U, entries[u ^ ITEM_MASK].key, lane_mask),
                     __shfl_xor_sync(~0U, entries[u ^ ITEM_MASK].position, lane_mask)};
    }
    bool keeps_lesser = lane_number() < (lane_number() ^ lane_mask);
    EACH(u, ITEMS) entries[u] = (others[u] < entries[u]) == keeps_lesser ? others[u] : entries[u];
}

// Two sorted runs merge when one meets the other's mirror image, and then each half meets its own halves.
template <int RUN, class Key, int ITEMS> void merge_halves(Entry<Key> (&entries)[ITEMS]) {
    if constexpr (RUN > 1) {
        order_within_lane(entries, RUN / 2);
        merge_halves<RUN / 2>(entries);
    }
}

template <int RUN, class Key, int ITEMS> void sort_runs(Entry<Key> (&entries)[ITEMS]) {
    if constexpr (RUN > 1) {
        sort_runs<RUN / 2>(entries);
        order_within_lane(entries, RUN - 1);
        merge_halves<RUN / 2>(entries);
    }
}

template <class Given, TYPE(Offset), NUMBER(KIND), NUMBER(ITEMS)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK) sort_in_warps(const bxi_cuda_sort_arguments args) {
    using Line = SortedLine<Given>;
    await_predecessor();
    int lanes = (int)args.lanes, lane = threadIdx.x & (lanes - 1);
    u64 number = thread_number<i64>() >> __popc(lanes - 1);
    int length = number < (u64)args.lines.count ? (int)args.length : 0;
    const Line line(args, (Unsigned<Offset>)number);
    Entry<typename Line::Key> entries[ITEMS];
    EACH(u, ITEMS) {
        int j = u * lanes + lane;
        entries[u] = {j < length ? line.key_at(j) : Line::LARGEST, (u32)j};
    }

    sort_runs<ITEMS>(entries);
#pragma unroll 1
    for (int run_lanes = 2; run_lanes <= lanes; run_lanes *= 2) {
        order_between_lanes<ITEMS - 1>(entries, run_lanes - 1);
#pragma unroll 1
        for (int distance = run_lanes / 4; distance; distance /= 2) order_between_lanes<0>(entries, distance);
        merge_halves<ITEMS>(entries);
    }

    // A lane now holds neighbouring ranks, but neighbouring lanes should write them.
    __shared__ unsigned short positions[BXI_CUDA_BLOCK * ITEMS];
    EACH(u, ITEMS) positions[threadIdx.x * ITEMS + u] = (unsigned short)entries[u].position;
    __syncwarp();
    EACH(u, ITEMS) {
        int rank = u * lanes + lane, position = positions[(threadIdx.x - lane) * ITEMS + rank];
        if (rank < length)
            line.put(rank, KIND == BXI_SORT_FOR_POSITIONS ? 0 : line.key_at(position), position);
    }
}

// ---- Ranking a tile by one digit ----

// The slot of a tile that a thread holds as its item u. Each warp has ITEMS rows of 32 slots, in order.
template <int ITEMS> int slot_of(int u) {
    return (warp_number() * ITEMS + u) * BXI_CUDA_WARP + lane_number();
}

// The lanes whose digit equals this lane's.
inline u32 lanes_with(u32 digit) {
    u32 lanes = ~0U;
    EACH(bit, BXI_SORT_DIGIT_BITS) {
        bool is_set = digit & 1U << bit;
        u32 set = __ballot_sync(~0U, is_set);
        lanes &= is_set ? set : ~set;
    }
    return lanes;
}

// Finds each key's slot in the tile once that is sorted by a digit. Gives thread d the first slot of digit d.
template <class Key, int ITEMS> int rank_tile(const Key (&keys)[ITEMS], int shift, int (&ranks)[ITEMS]) {
    __shared__ unsigned short counts[BXI_CUDA_BLOCK_WARPS][DIGITS];
    unsigned short *of_warp = counts[warp_number()];
    EACH(i, DIGITS / BXI_CUDA_WARP) of_warp[i * BXI_CUDA_WARP + lane_number()] = 0;
    EACH(u, ITEMS) {
        u32 digit = digit_of(keys[u], shift), peers = lanes_with(digit);
        __syncwarp();
        int earlier = of_warp[digit], ahead = lanes_before(peers);
        __syncwarp();
        if (!ahead) of_warp[digit] = (unsigned short)(earlier + __popc(peers));
        ranks[u] = earlier + ahead;
    }
    __syncthreads();

    int in_warps[BXI_CUDA_BLOCK_WARPS], total = 0;
    EACH(warp, BXI_CUDA_BLOCK_WARPS) total += in_warps[warp] = counts[warp][threadIdx.x];
    int first = count_before_thread(total), next = first;
    EACH(warp, BXI_CUDA_BLOCK_WARPS) {
        counts[warp][threadIdx.x] = (unsigned short)next;
        next += in_warps[warp];
    }
    __syncthreads();
    EACH(u, ITEMS) ranks[u] += of_warp[digit_of(keys[u], shift)];
    return first;
}

// ---- Lines that fit a tile ----

template <class Given, TYPE(Offset), NUMBER(ITEMS)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK) sort_in_blocks(const bxi_cuda_sort_arguments args) {
    using Line = SortedLine<Given>;
    using Key = typename Line::Key;
    __shared__ Key tile_keys[BXI_CUDA_BLOCK * ITEMS];
    __shared__ unsigned short tile_positions[BXI_CUDA_BLOCK * ITEMS];
    await_predecessor();
    const Line line(args, blockIdx.x);
    Key keys[ITEMS];
    int positions[ITEMS], ranks[ITEMS];
    EACH(u, ITEMS) {
        positions[u] = slot_of<ITEMS>(u);
        keys[u] = positions[u] < (int)args.length ? line.key_at(positions[u]) : Line::LARGEST;
    }
#pragma unroll 1
    for (int shift = 0; shift < args.bits; shift += BXI_SORT_DIGIT_BITS) {
        rank_tile(keys, shift, ranks);
        EACH(u, ITEMS) {
            tile_keys[ranks[u]] = keys[u];
            tile_positions[ranks[u]] = (unsigned short)positions[u];
        }
        __syncthreads();
        EACH(u, ITEMS) {
            keys[u] = tile_keys[slot_of<ITEMS>(u)];
            positions[u] = tile_positions[slot_of<ITEMS>(u)];
        }
    }
    EACH(u, ITEMS) line.put(slot_of<ITEMS>(u), keys[u], positions[u]);
}

// ---- Longer lines. For each digit, from the lowest: count it in every tile, sum the counts, move the keys
// ----

// The FIRST pass reads the elements, and later ones what the pass before wrote.
template <class Given, TYPE(Offset), NUMBER(ITEMS), NUMBER(FIRST)> struct Tile : Part {
    using Line = SortedLine<Given>;
    using Key = typename Line::Key;
    static constexpr int SLOTS = BXI_CUDA_BLOCK * ITEMS;
    const Line elements;
    Offset line_start, start; // of the line among all keys, and of the tile in its line
    int count;
    Key keys[ITEMS];

    Tile(const bxi_cuda_sort_arguments &args) : Part(args.tiles), elements(args, line) {
        line_start = (Offset)line * (Offset)args.length;
        start = (Offset)number * SLOTS;
        count = (int)smaller<Offset>((Offset)args.length - start, SLOTS);
        EACH(u, ITEMS) {
            int slot = slot_of<ITEMS>(u);
            keys[u] = Line::LARGEST;
            if (slot < count)
                keys[u] = FIRST ? elements.key_at(start + slot)
                                : ((const Key *)args.keys)[line_start + start + slot];
        }
    }
};

template <class Offset> Offset *counts_of_line(const bxi_cuda_sort_arguments &args, u64 line) {
    return (Offset *)args.counts + line * args.tiles.per_line.size * DIGITS;
}

template <class Given, TYPE(Offset), NUMBER(ITEMS)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK) count_digits(const bxi_cuda_sort_arguments args) {
    __shared__ u32 counts[DIGITS];
    counts[threadIdx.x] = 0;
    await_predecessor();
    const Tile<Given> tile(args);
    __syncthreads();
    EACH(u, ITEMS) {
        if (slot_of<ITEMS>(u) < tile.count) atomicAdd(&counts[digit_of(tile.keys[u], (int)args.shift)], 1);
    }
    __syncthreads();
    counts_of_line<Offset>(args, tile.line)[(u64)tile.number * DIGITS + threadIdx.x] = counts[threadIdx.x];
}

// Replaces each count by the sum of the earlier tiles', and finds each digit's total.
template <class Given, TYPE(Offset)>
__global__ void __launch_bounds__(BXI_SORT_SUMMED_DIGITS *BXI_SORT_SUMMED_SLICES)
    sum_counts(const bxi_cuda_sort_arguments args) {
    constexpr int BLOCKS_PER_LINE = DIGITS / BXI_SORT_SUMMED_DIGITS, BATCH = 16;
    __shared__ Offset of_slices[BXI_SORT_SUMMED_SLICES][BXI_SORT_SUMMED_DIGITS];
    await_predecessor();
    u64 line = blockIdx.x / BLOCKS_PER_LINE;
    int digit = blockIdx.x % BLOCKS_PER_LINE * BXI_SORT_SUMMED_DIGITS + threadIdx.x, slice = threadIdx.y;
    int tiles = (int)args.tiles.per_line.size, each = (tiles - 1) / BXI_SORT_SUMMED_SLICES + 1;
    int count = clamp(tiles - slice * each, 0, each);
    Offset *counts = counts_of_line<Offset>(args, line) + (u64)slice * each * DIGITS + digit, sum = 0;
    for (int first = 0; first < count; first += BATCH) {
        EACH(u, BATCH) sum += first + u < count ? counts[(i64)(first + u) * DIGITS] : 0;
    }
    of_slices[slice][threadIdx.x] = sum;
    __syncthreads();

    sum = 0;
    for (int earlier = 0; earlier < slice; earlier++) sum += of_slices[earlier][threadIdx.x];
    for (int first = 0; first < count; first += BATCH) {
        Offset batch[BATCH];
        EACH(u, BATCH) batch[u] = first + u < count ? counts[(i64)(first + u) * DIGITS] : 0;
        EACH(u, BATCH) {
            if (first + u < count) counts[(i64)(first + u) * DIGITS] = sum;
            sum += batch[u];
        }
    }
    if (slice == BXI_SORT_SUMMED_SLICES - 1) ((Offset *)args.totals)[line * DIGITS + digit] = sum;
}

// Gives thread d the rank in its line of the tile's first key with digit d.
template <class Offset> Offset first_rank_of_digit(const bxi_cuda_sort_arguments &args, Part tile) {
    const Offset *counts = counts_of_line<Offset>(args, tile.line) + threadIdx.x;
    Offset total = 0, in_earlier_tiles = 0;
    if (args.totals) {
        total = ((const Offset *)args.totals)[(u64)tile.line * DIGITS + threadIdx.x];
        in_earlier_tiles = counts[(u64)tile.number * DIGITS];
    } else {
#pragma unroll 8
        for (u32 other = 0; other < (u32)args.tiles.per_line.size; other++) {
            if (other == tile.number) in_earlier_tiles = total;
            total += counts[other * DIGITS];
        }
    }
    return count_before_thread(total) + in_earlier_tiles;
}

// The tile is sorted in shared memory first, so that neighbouring threads write neighbouring ranks.
template <class Given, TYPE(Offset), NUMBER(ITEMS), NUMBER(FIRST), NUMBER(LAST)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK, 3) move_by_digit(const bxi_cuda_sort_arguments args) {
    using Key = typename Tile<Given>::Key;
    __shared__ Key tile_keys[BXI_CUDA_BLOCK * ITEMS];
    __shared__ Offset tile_positions[BXI_CUDA_BLOCK * ITEMS], rank_less_slot[DIGITS];
    await_predecessor();
    const Tile<Given> tile(args);
    Offset first_rank = first_rank_of_digit<Offset>(args, tile);
    int shift = (int)args.shift, slots[ITEMS];
    rank_less_slot[threadIdx.x] = first_rank - rank_tile(tile.keys, shift, slots);
    EACH(u, ITEMS) tile_keys[slots[u]] = tile.keys[u];
    // Only now, since the keys no longer take up registers.
    Offset positions[ITEMS] = {};
    EACH(u, ITEMS) {
        int slot = slot_of<ITEMS>(u);
        if (slot < tile.count)
            positions[u] = FIRST ? tile.start + slot
                                 : ((const Offset *)args.positions)[tile.line_start + tile.start + slot];
    }
    EACH(u, ITEMS) tile_positions[slots[u]] = positions[u];
    __syncthreads();
    EACH(u, ITEMS) {
        int slot = u * BXI_CUDA_BLOCK + threadIdx.x;
        if (slot >= tile.count) continue;
        Key key = tile_keys[slot];
        Offset rank = rank_less_slot[digit_of(key, shift)] + slot;
        if (LAST) {
            tile.elements.put(rank, key, tile_positions[slot]);
        } else {
            ((Key *)args.sorted_keys)[tile.line_start + rank] = key;
            ((Offset *)args.sorted_positions)[tile.line_start + rank] = tile_positions[slot];
        }
    }
}
