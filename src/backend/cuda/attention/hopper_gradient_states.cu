// What the one-pass gradient must know of each query before it starts.

// What turns a tile of queries' scores into weights, and those weights' gradients into theirs.
template <int ROWS> struct alignas(16) TileStates {
    struct {
        f32 peak, log2_sum;
    } softmax[ROWS];
    f32 expected[ROWS]; // the weighted mean of the weights' gradients

    template <class Tile> static TileStates *of(const Tile &work, u32 row) {
        return (TileStates *)work.common.row_states +
               ((i64)work.head * work.args.relay.query_tiles + row / ROWS);
    }
};

// A few lanes work on one query, each with a pack of every panel.
template <class Given> struct QueryLanes {
    using T = typename Given::T;
    static constexpr int LANES = BXI_HOPPER_STATE_LANES, PACK = 8;
    const Work<Given> &work;
    int query;

    // Of the query's row of one matrix, and any row of another.
    template <int WIDTH>
    f32 dot_product(const bxi_cuda_matrices &own, const bxi_cuda_matrices &other, int row) const {
        const T *left = work.template matrix<T>(own) + query * own.row_stride;
        const T *right = work.template matrix<T>(other) + row * other.row_stride;
        f32 sum = 0;
        EACH(part, (WIDTH + LANES * PACK - 1) / (LANES * PACK)) {
            int column = (part * LANES + threadIdx.x % LANES) * PACK;
            if (column >= WIDTH) continue;
            Pack<T, PACK> a = *(const Pack<T, PACK> *)(left + column),
                          b = *(const Pack<T, PACK> *)(right + column);
            EACH(i, PACK) sum += a[i] * b[i];
        }
        for (int distance = 1; distance < LANES; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
        return sum;
    }

    template <class Element> auto element(const bxi_cuda_matrices &of, int key) const {
        return widen(work.template matrix<const Element>(of)[query * of.row_stride + key * of.column_stride]);
    }

    f32 dropout_factor(int key) const {
        if (!Given::HAS_SEEDS) return 1;
        i64 seed = *work.template matrix<const i64>(work.common.seeds);
        bool kept = is_kept(Draws(seed, Draws::QUERIES)[query], Draws(seed, Draws::KEYS)[key],
                            work.common.keep_below);
        return kept ? work.common.keep_scale : 0;
    }

    // The weighted mean of the weights' gradients is the result's dot product with its own gradient.
    f32 expected_from_result() const {
        return dot_product<Given::VALUES>(work.common.dy, work.common.y, query);
    }

    // The result was rounded, which shows in the first causal queries, whose gradients all but cancel.
    f32 expected_from_first_keys(f32 peak) const {
        const bxi_cuda_attention_arguments &common = work.common;
        f32 total = 0, sum = 0;
#pragma unroll 4
        for (int key = 0; key < TERMS; key++) {
            f32 score = dot_product<Given::FEATURES>(common.query, common.key, key);
            f32 gradient = dot_product<Given::VALUES>(common.dy, common.value, key);
            f32 bias = common.bias.data ? element<typename Given::Index>(common.bias, key) : 0;
            if (key > query || (common.mask.data && !element<boolean>(common.mask, key))) continue;
            f32 weight = weight_of(fmaf(score, common.scale, bias), peak, 0);
            total += weight * gradient * dropout_factor(key);
            sum += weight;
        }
        return sum == 0 ? 0 : total / sum;
    }
};

// Works out the queries' states, and clears the relay's counters. Rows beyond the last query get no weight.
template <class Given> __global__ void prepare_gradient(const IN_PLACE Arguments args) {
    constexpr int LANES = BXI_HOPPER_STATE_LANES;
    const bxi_cuda_attention_arguments &common = args.common;
    await_predecessor();
    u64 thread = thread_number<i64>();
    if (thread <= (u64)args.relay.slots * args.relay.query_tiles) args.relay.turns[thread] = 0;
    u32 head = thread / LANES, row = peel(head, common.tiles);
    if (head >= (u32)args.relay.heads) return;
    Work<Given> work(args, head, 0);
    QueryLanes<Given> lanes = {work, smaller((int)row, common.queries - 1)};
    f32 peak = work.template matrix<f32>(common.peak)[lanes.query];
    f32 log_sum = work.template matrix<f32>(common.log_sum)[lanes.query];
    f32 expected =
        Given::CAUSAL && row < TERMS ? lanes.expected_from_first_keys(peak) : lanes.expected_from_result();
    if (threadIdx.x % LANES != 0) return;
    bool exists = row < (u32)common.queries;
    auto &states = *TileStates<Given::STREAMED>::of(work, row);
    states.softmax[row % Given::STREAMED] = {exists ? peak : highest<f32>(), exists ? log_sum * LOG2_E : 0};
    states.expected[row % Given::STREAMED] = exists ? expected : 0;
}
