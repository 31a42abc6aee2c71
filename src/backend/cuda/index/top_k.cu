// Chooses the k least keys of each line, for a sort to put in order. Each pass counts one digit, from the
// highest, among the keys that still tie with the k-th, and so learns that digit of the k-th. Then the chosen
// are written out in the order of their positions, so that the sort can be stable.

// The keys whose bits under the mask are below the prefix are chosen, and the first `ties` of those that
// equal it.
template <class Key, class Offset> struct Threshold {
    Key prefix, mask;
    Offset ties;
    bool is_final; // all that tie are chosen, so later digits do not matter
};

template <class Offset> struct Tally { Offset below, ties; };

// All threads of a block call each of these. A warp reads its own strip of the line.
template <class Given, TYPE(T), TYPE(Offset)> struct Selection {
    using Key = Unsigned<T>;
    static constexpr int PASSES = 8 * sizeof(T) / BXI_SORT_DIGIT_BITS;
    const bxi_cuda_top_k_arguments &args;
    const Part part;
    const Point<Offset> line;
    Threshold<Key, Offset> threshold;

    Selection(const bxi_cuda_top_k_arguments &all) : args(all), part(all.parts), line(all.lines, part.line) {
        threshold = {0, 0, (Offset)args.k, false};
    }

    static int shift_of(int pass) {
        return (PASSES - 1 - pass) * BXI_SORT_DIGIT_BITS;
    }

    u32 strip_number() const {
        return part.number * BXI_CUDA_BLOCK_WARPS + warp_number();
    }

    template <class Visit> void each_element(Visit visit) const {
        constexpr int STEPS = 8;
        using Position = Unsigned<Offset>;
        i64 start = smaller<i64>(strip_number() * args.strip_length, args.length);
        Position end = (Position)smaller<i64>(start + args.strip_length, args.length);
        for (Position row = (Position)start; row < end; row += STEPS * BXI_CUDA_WARP) {
            T elements[STEPS] = {};
            EACH(u, STEPS) {
                Position j = row + u * BXI_CUDA_WARP + lane_number();
                if (j < end) elements[u] = line.template in<T>(BXI_TOP_K_ELEMENTS, (Offset)j);
            }
            EACH(u, STEPS) {
                if (row + u * BXI_CUDA_WARP >= end) break;
                Position j = row + u * BXI_CUDA_WARP + lane_number();
                Key key = key_of(elements[u]) ^ (Key)args.flip, known = key & threshold.mask;
                visit(j, elements[u], key, j < end && known < threshold.prefix,
                      j < end && known == threshold.prefix);
            }
        }
    }

    // Gives thread d how many of the block's ties have d as that pass's digit.
    u32 count(int pass) const {
        __shared__ u32 counts[DIGITS];
        counts[threadIdx.x] = 0;
        __syncthreads();
        each_element([&](Offset, T, Key key, bool, bool ties) {
            if (ties) atomicAdd(&counts[digit_of(key, shift_of(pass))], 1);
        });
        __syncthreads();
        return counts[threadIdx.x];
    }

    // Takes those counts for the whole line.
    void learn_digit(int pass, Offset count) {
        __shared__ Threshold<Key, Offset> learnt;
        Offset below = count_before_thread(count), ties = threshold.ties - below;
        if (ties > 0 && ties <= count)
            learnt = {threshold.prefix | (Key)threadIdx.x << shift_of(pass),
                      threshold.mask | (Key)(DIGITS - 1) << shift_of(pass), ties, ties == count};
        __syncthreads();
        threshold = learnt;
    }

    Unsigned<Offset> &count_in_line(int pass) const {
        return ((Unsigned<Offset> *)args.counts)[((u64)part.line * PASSES + pass) * DIGITS + threadIdx.x];
    }

    void learn_counted_digits() {
        for (int pass = 0; pass < args.passes && !threshold.is_final; pass++)
            learn_digit(pass, (Offset)count_in_line(pass));
    }

    Tally<Offset> *tallies_of_line() const {
        return (Tally<Offset> *)args.tallies + part.line * args.parts.per_line.size * BXI_CUDA_BLOCK_WARPS;
    }

    // Of this warp's strip.
    Tally<Offset> tally() const {
        Tally<Offset> sum = {};
        each_element([&](Offset, T, Key, bool is_below, bool ties) {
            sum.below += is_below;
            sum.ties += ties;
        });
        constexpr int LAST = BXI_CUDA_WARP - 1;
        return {__shfl_sync(~0U, sum_up_to_lane(sum.below), LAST),
                __shfl_sync(~0U, sum_up_to_lane(sum.ties), LAST)};
    }

    // Takes the tallies of the block's strips, and their sum over the line's earlier blocks.
    void collect(const Tally<Offset> *of_warps, Tally<Offset> before) const {
        for (int warp = 0; warp < warp_number(); warp++) {
            before.below += of_warps[warp].below;
            before.ties += of_warps[warp].ties;
        }
        Tally<Offset> own = of_warps[warp_number()];
        if (!own.below && (!own.ties || before.ties >= threshold.ties)) return;
        each_element([&](Offset position, T element, Key, bool is_below, bool ties) {
            u32 lanes_below = __ballot_sync(~0U, is_below), lanes_tied = __ballot_sync(~0U, ties);
            Offset tie = before.ties + lanes_before(lanes_tied);
            if (is_below || (ties && tie < threshold.ties)) {
                Offset slot = is_below ? before.below + lanes_before(lanes_below)
                                       : (Offset)args.k - threshold.ties + tie;
                line.template in<T>(BXI_TOP_K_CHOSEN, slot) = element;
                line.template in<i64>(BXI_TOP_K_POSITIONS, slot) = position;
            }
            before.below += __popc(lanes_below);
            before.ties += __popc(lanes_tied);
        });
    }
};

// ---- A block for each line ----

template <class Given, TYPE(Offset)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK) choose_in_blocks(const bxi_cuda_top_k_arguments args) {
    __shared__ Tally<Offset> of_warps[BXI_CUDA_BLOCK_WARPS];
    await_predecessor();
    Selection<Given> selection(args);
#pragma unroll 1
    for (int pass = 0; pass < selection.PASSES && !selection.threshold.is_final; pass++)
        selection.learn_digit(pass, selection.count(pass));
    Tally<Offset> own = selection.tally();
    if (lane_number() == 0) of_warps[warp_number()] = own;
    __syncthreads();
    selection.collect(of_warps, {});
}

// ---- Several blocks for each line: the same steps, a kernel each ----

template <class Given, TYPE(Offset)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK) count_ties(const bxi_cuda_top_k_arguments args) {
    await_predecessor();
    Selection<Given> selection(args);
    selection.learn_counted_digits();
    if (selection.threshold.is_final) return;
    Unsigned<Offset> count = selection.count((int)args.passes);
    if (count) atomicAdd(&selection.count_in_line((int)args.passes), count);
}

template <class Given, TYPE(Offset)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK) tally_strips(const bxi_cuda_top_k_arguments args) {
    await_predecessor();
    Selection<Given> selection(args);
    selection.learn_counted_digits();
    Tally<Offset> own = selection.tally();
    if (lane_number() == 0) selection.tallies_of_line()[selection.strip_number()] = own;
}

template <class Given, TYPE(Offset)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK) collect_chosen(const bxi_cuda_top_k_arguments args) {
    await_predecessor();
    Selection<Given> selection(args);
    selection.learn_counted_digits();
    const Tally<Offset> *tallies = selection.tallies_of_line();
    u32 first_strip = selection.part.number * BXI_CUDA_BLOCK_WARPS;
    Tally<Offset> before = {};
    for (u32 strip = threadIdx.x; strip < first_strip; strip += BXI_CUDA_BLOCK) {
        before.below += tallies[strip].below;
        before.ties += tallies[strip].ties;
    }
    selection.collect(tallies + first_strip,
                      {fold_along_x<Sum>(before.below), fold_along_x<Sum>(before.ties)});
}
