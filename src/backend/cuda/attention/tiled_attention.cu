// Attention that never stores its scores. A block owns a tile of queries, or of keys, which its warps hold in
// registers while tiles of the other kind stream through shared memory. Each result has one owner, so the
// gradient takes two kernels and no atomics.
//
// The host defines FEATURES, VALUES, BATCH_RANK, STAGES, the type Bias, HAS_BIAS, HAS_MASK, HAS_SEEDS, CAUSAL
// and MAKES_BIAS. With IN_PARTS, blocks share out the keys. With HAS_LINES, the rows of the bias and the mask
// are contiguous. The kernels are templates so that only the one asked for is compiled.

using Arguments = bxi_cuda_attention_arguments;
using FeatureTile = Tile<FEATURES>;
using ValueTile = Tile<VALUES>;

constexpr f32 LOG2_E = 1.4426950408889634F;
constexpr bool HAS_EXTRAS = HAS_BIAS || HAS_MASK;
constexpr bool IS_NARROW = is_half<T> && FEATURES <= 64 && VALUES <= 64;

// Whether the gradient takes a tile in one stretch of code. With more work to a chunk, that would spill.
constexpr bool UNROLLS = (is_half<T> || TF32) && (FEATURES + VALUES) * sizeof(T) <= 512;

// What turns a query's score into its weight, and that weight's gradient into the score's.
struct alignas(BXI_ATTENTION_ROW_STATE_BYTES) RowState {
    f32 peak, log2_sum;
    f32 expected; // the weighted mean of the weights' gradients

    f32 weight(f32 logit) const {
        return fast_exp2(fmaf(logit - peak, LOG2_E, -log2_sum));
    }
};

struct Stage {
    FeatureTile features;
    ValueTile values;
    RowState states[TILE];
};

static_assert(sizeof(Stage) == BXI_ATTENTION_STAGE_BYTES(FEATURES, VALUES, sizeof(T)),
              "the host sizes shared memory");

inline Stage &stage(int number) {
    return ((Stage *)shared_memory)[number % STAGES];
}

// A block's share of the work: one tile of one head.
struct Work {
    const Arguments &arguments;
    int head, first, part;
    int position[BXI_ATTENTION_BATCH_RANK];
    Matrix<Bias> bias;
    Matrix<boolean> mask;
    Draws query_draws, key_draws;

    explicit Work(const Arguments &given) : arguments(given) {
        await_predecessor();
        head = blockIdx.x;
        part = IN_PARTS ? peel(head, given.parts.count) : 0;
        first = peel(head, given.tiles) * TILE;
        int rest = head;
        EACH(back, BATCH_RANK)
        position[BATCH_RANK - 1 - back] = peel(rest, given.batch[BATCH_RANK - 1 - back]);
        if constexpr (HAS_BIAS) bias = matrix<Bias>(given.bias);
        if constexpr (HAS_MASK) mask = matrix<boolean>(given.mask);
        if constexpr (HAS_LINES) bias.column_stride = mask.column_stride = 1;
        if constexpr (HAS_SEEDS) {
            query_draws = Draws(matrix<i64>(given.seeds).at(0), Draws::QUERIES);
            key_draws = Draws(matrix<i64>(given.seeds).at(0), Draws::KEYS);
        }
    }

    template <class Element = T> Matrix<Element> matrix(const bxi_cuda_matrices &batch) const {
        Element *data = (Element *)batch.data;
        EACH(axis, BATCH_RANK) data += position[axis] * batch.batch_strides[axis];
        return {data, batch.row_stride, batch.column_stride};
    }

    // The query or key in one of a lane's two rows.
    int own_row(int slot) const {
        return first + warp_row() + Sums::row_of_slot(slot);
    }

    // Without AT_EDGE, the caller knows that neither the causal rule nor the end of the keys hides this pair.
    template <bool AT_EDGE> f32 logit(f32 score, int query, int key) const {
        bool visible = true;
        if constexpr (AT_EDGE) visible = key < arguments.keys && query < arguments.queries;
        if constexpr (AT_EDGE && CAUSAL) visible = visible && key <= query;
        f32 scaled = HAS_BIAS ? fmaf(score, arguments.scale, visible ? widen(bias.at(query, key)) : 0)
                              : __fmul_rn(score, arguments.scale);
        if constexpr (HAS_MASK) visible = visible && widen(mask.at(query, key));
        return visible ? scaled : lowest<f32>();
    }

    // What dropout multiplies a weight by.
    f32 kept(int query, int key) const {
        if constexpr (HAS_SEEDS)
            return is_kept(query_draws[query], key_draws[key], arguments.keep_below) ? arguments.keep_scale
                                                                                     : 0;
        return 1;
    }

    void write_bias_gradient(Sums &gradients, int first_key) const {
        Matrix<Bias> to = matrix<Bias>(arguments.dbias);
        EACH(pair, 4) {
            int query = own_row(Sums::row_slot(2 * pair)), key = first_key + Sums::column(2 * pair);
            if (query < arguments.queries)
                store_pair(&to.at(query, key), gradients[2 * pair], gradients[2 * pair + 1],
                           arguments.keys - key);
        }
    }

    int first_key() const {
        return part * arguments.parts.keys;
    }

    // Where the block writes one of its results, whose rows are `width` long.
    template <class Element>
    Matrix<Element> result(const bxi_cuda_matrices &whole, void *parts, int width) const {
        if (!IN_PARTS) return matrix<Element>(whole);
        i64 count = arguments.parts.count.size;
        return {(Element *)parts + ((i64)head * arguments.queries * count + part) * width, count * width, 1};
    }

    // For a block that owns queries: the end of the keys that its first `rows` can see.
    int keys_seen(int rows) const {
        if (IN_PARTS) return smaller(arguments.keys, first_key() + arguments.parts.keys);
        return CAUSAL ? smaller(arguments.keys, first + rows) : arguments.keys;
    }

    RowState *row_states() const {
        return (RowState *)arguments.row_states + (i64)head * arguments.queries;
    }
};

// Streams the tiles from `begin` to `end`. With two stages, the caller has fetched the first into stage 0,
// and one barrier per tile says both that it has arrived and that the other stage is free. Tiles so large
// that two stages would leave a block alone on its multiprocessor get one, and the blocks cover each other's
// waits.
template <class Fetch, class Use> void stream_tiles(int begin, int end, Fetch fetch, Use use) {
    for (int first = begin, current = 0; first < end; first += TILE, current ^= 1) {
        if constexpr (STAGES == 1) {
            __syncthreads();
            fetch(stage(0), first);
        }
        await_copies();
        __syncthreads();
        if (STAGES == 2 && first + TILE < end) fetch(stage(current ^ 1), first + TILE);
        use(stage(current), first);
    }
    __syncthreads();
}

inline void await_first_tiles() {
    await_copies();
    __syncthreads();
}

// For a block that owns queries.
struct KeyStream {
    const Work &work;
    Matrix<T> key, value;

    explicit KeyStream(const Work &given)
        : work(given), key(given.matrix(given.arguments.key)), value(given.matrix(given.arguments.value)) {
        if (STAGES == 2) fetch(stage(0), given.first_key());
    }

    void fetch(Stage &into, int first) const {
        into.features.fetch(key, first, work.arguments.keys);
        into.values.fetch(value, first, work.arguments.keys);
    }

    // Calls use<chunks, at edge>(stage, the tile's first key, the first row within it) for what this warp
    // sees.
    template <class User> void run(User &user) const {
        bool has_queries = work.first + warp_row() < work.arguments.queries;
        int end = has_queries ? work.keys_seen(warp_row() + CHUNK) : 0,
            seen_by_all = work.keys_seen(warp_row() + 1);
        stream_tiles(
            work.first_key(), work.keys_seen(TILE), [&](Stage &into, int first) { fetch(into, first); },
            [&](const Stage &tile, int first) {
                if (User::IS_UNROLLED && !HAS_EXTRAS && has_queries && first + TILE <= seen_by_all)
                    return user.template use<TILE / CHUNK, false>(tile, first, 0);
                // Loads of the extras overlap only within one stretch of code.
                if (User::IS_UNROLLED && HAS_EXTRAS && first + TILE / 2 < end)
                    return user.template use<TILE / CHUNK, true>(tile, first, 0);
#pragma unroll 1
                for (int row = 0; row < TILE && first + row < end; row += CHUNK)
                    user.template use<1, true>(tile, first, row);
            });
    }
};

// ---- Forward ----

// A softmax that takes its row a part at a time, and rescales what it has whenever the peak rises.
struct Forward {
    static constexpr bool IS_UNROLLED = is_half<T> || TF32 || FEATURES + VALUES <= 128;
    const Work &work;
    FeatureTile::Factors queries;
    ValueTile::Totals totals = {};
    f32 peaks[2] = {lowest<f32>(), lowest<f32>()};
    f32 sums[2] = {}; // of this lane's columns

    static f32 finite(f32 peak) {
        return peak == lowest<f32>() ? 0 : peak;
    }

    template <int CHUNKS, bool AT_EDGE> void use(const Stage &tile, int first, int row) {
        Sums logits[CHUNKS];
        f32 highest[2] = {peaks[0], peaks[1]}, shifts[2], fades[2];
        EACH(c, CHUNKS) logits[c] = tile.features.dot_products(queries, row + c * CHUNK);
        EACH(c, CHUNKS) EACH(i, 8) {
            int slot = Sums::row_slot(i), key = first + row + c * CHUNK + Sums::column(i);
            logits[c][i] = work.logit<AT_EDGE>(logits[c][i], work.own_row(slot), key);
            highest[slot] = fmaxf(highest[slot], logits[c][i]);
        }
        EACH(slot, 2) {
            f32 peak = row_max(highest[slot]);
            shifts[slot] = finite(peak);
            fades[slot] = fast_exp2((peaks[slot] - shifts[slot]) * LOG2_E);
            peaks[slot] = peak;
            sums[slot] *= fades[slot];
        }
        EACH(c, ValueTile::CHUNKS) EACH(i, 8) totals.chunks[c][i] *= fades[Sums::row_slot(i)];
        EACH(c, CHUNKS) {
            Sums weights;
            EACH(i, 8) {
                int slot = Sums::row_slot(i), key = first + row + c * CHUNK + Sums::column(i);
                f32 weight = fast_exp2((logits[c][i] - shifts[slot]) * LOG2_E);
                sums[slot] += weight;
                weights[i] = weight * work.kept(work.own_row(slot), key);
            }
            tile.values.add_weighted(totals, rounded(weights), row + c * CHUNK);
        }
    }
};

template <class = void>
__global__ void __launch_bounds__(BXI_ATTENTION_THREADS, IS_NARROW && !HAS_EXTRAS ? 4 : 2)
    attention(const Arguments arguments) {
    Work work(arguments);
    stage(1).features.fetch(work.matrix(arguments.query), work.first, arguments.queries);
    KeyStream keys(work);
    await_first_tiles();
    Forward forward = {work, stage(1).features.warp_rows()};
    keys.run(forward);

    f32 inverses[2];
    EACH(slot, 2) {
        f32 sum = row_sum(forward.sums[slot]);
        inverses[slot] = sum == 0 ? 0 : 1 / sum;
        if (lane() % 4 != 0 || work.own_row(slot) >= arguments.queries) continue;
        work.result<f32>(arguments.peak, arguments.parts.peak, 1).at(work.own_row(slot)) =
            Forward::finite(forward.peaks[slot]);
        work.result<f32>(arguments.log_sum, arguments.parts.log_sum, 1).at(work.own_row(slot)) =
            sum == 0 && !IN_PARTS ? 0 : logf(sum);
    }
    stage(0).values.write(work.result<T>(arguments.y, arguments.parts.y, VALUES), work.first,
                          arguments.queries, forward.totals, inverses[0], inverses[1]);
}

// A block takes one query, which `tiles` counts here. There are no more parts than a warp has lanes.
template <class = void> __global__ void merge_attention(const Arguments arguments) {
    Work work(arguments);
    int query = work.first / TILE, count = arguments.parts.count.size;
    i64 first = (i64)blockIdx.x * count;
    f32 log_sum = lane() < count ? arguments.parts.log_sum[first + lane()] : lowest<f32>();
    f32 own_peak = lane() < count ? arguments.parts.peak[first + lane()] : 0;
    own_peak = log_sum == lowest<f32>() ? log_sum : own_peak;
    f32 peak = Forward::finite(fold_along_x<Maximum>(own_peak)), weight = __expf(own_peak - peak + log_sum);
    f32 sum = fold_along_x<Sum>(weight), total = 0;
    int column = threadIdx.y * BXI_CUDA_WARP + lane();
    const T *values = (const T *)arguments.parts.y + first * VALUES + smaller(column, VALUES - 1);
    EACH(part, BXI_CUDA_WARP)
    total += __shfl_sync(~0U, weight, part) * (part < count ? widen(values[part * VALUES]) : 0);
    if (column < VALUES) work.matrix(arguments.y).at(query, column) = narrow<T>(sum == 0 ? 0 : total / sum);
    if (column != 0) return;
    work.matrix<f32>(arguments.peak).at(query) = peak;
    work.matrix<f32>(arguments.log_sum).at(query) = sum == 0 ? 0 : logf(sum);
}

// ---- The queries' gradient ----

struct QueryGradient {
    static constexpr bool IS_UNROLLED = UNROLLS;
    const Work &work;
    FeatureTile::Factors queries;
    ValueTile::Factors upstream;
    RowState states[2] = {};
    f32 residuals[2] = {}; // the sums of the scores' gradients, which would be zero if `expected` were exact
    FeatureTile::Totals totals = {};

    template <int CHUNKS, bool AT_EDGE> void use(const Stage &tile, int first, int row) {
        EACH(c, CHUNKS) {
            int chunk = row + c * CHUNK;
            Sums scores = tile.features.dot_products(queries, chunk),
                 gradients = tile.values.dot_products(upstream, chunk);
            EACH(i, 8) {
                const RowState &state = states[Sums::row_slot(i)];
                int query = work.own_row(Sums::row_slot(i)), key = first + chunk + Sums::column(i);
                f32 weight = state.weight(work.logit<AT_EDGE>(scores[i], query, key));
                gradients[i] = weight * (gradients[i] * work.kept(query, key) - state.expected);
                residuals[Sums::row_slot(i)] += gradients[i];
            }
            tile.features.add_weighted(totals, rounded(gradients), chunk);
            if constexpr (MAKES_BIAS) work.write_bias_gradient(gradients, first + chunk);
        }
    }
};

template <class = void>
__global__ void __launch_bounds__(BXI_ATTENTION_THREADS, IS_NARROW && !HAS_EXTRAS ? 4 : 2)
    attention_query_grad(const Arguments arguments) {
    Work work(arguments);
    ValueTile &results = *(ValueTile *)(&stage(0) + STAGES);
    stage(1).features.fetch(work.matrix(arguments.query), work.first, arguments.queries);
    stage(1).values.fetch(work.matrix(arguments.dy), work.first, arguments.queries);
    results.fetch(work.matrix(arguments.y), work.first, arguments.queries);
    KeyStream keys(work);
    QueryGradient gradient = {work};
    EACH(slot, 2) {
        if (work.own_row(slot) >= arguments.queries) continue;
        gradient.states[slot].peak = work.matrix<f32>(arguments.peak).at(work.own_row(slot));
        gradient.states[slot].log2_sum = work.matrix<f32>(arguments.log_sum).at(work.own_row(slot)) * LOG2_E;
    }
    await_first_tiles();
    gradient.queries = stage(1).features.warp_rows();
    gradient.upstream = stage(1).values.warp_rows();

    // The weighted mean of the weights' gradients is the result's dot product with its own gradient.
    ValueTile::Factors y = results.warp_rows();
    EACH(c, ValueTile::CHUNKS)
    EACH(i, 8) gradient.states[Sums::row_slot(i)].expected += y.chunks[c][i] * gradient.upstream.chunks[c][i];
    EACH(slot, 2) gradient.states[slot].expected = row_sum(gradient.states[slot].expected);

    // The result was rounded, and a run over the keys finds that error. The keys' gradient is spared it. So
    // are the first causal queries, whose gradients all but cancel: their keys fill one tile, which stays in
    // place.
#pragma unroll 1
    for (int runs = is_half<T> && CAUSAL && work.first == 0 ? 2 : 1; runs > 0; runs--) {
        gradient.totals = {};
        keys.run(gradient);
        EACH(slot, 2) {
            gradient.states[slot].expected += row_sum(gradient.residuals[slot]);
            gradient.residuals[slot] = 0;
        }
    }
    EACH(slot, 2) {
        if (lane() % 4 == 0 && work.own_row(slot) < arguments.queries)
            work.row_states()[work.own_row(slot)] = gradient.states[slot];
    }
    stage(0).features.write(work.matrix(arguments.dquery), work.first, arguments.queries, gradient.totals,
                            arguments.scale, arguments.scale);
}

// ---- The keys' and values' gradients. Here the scores are transposed: a row is a key ----

struct KeyGradient {
    const Work &work;
    FeatureTile::Factors keys;
    ValueTile::Factors values;
    FeatureTile::Totals key_totals = {};
    ValueTile::Totals value_totals = {};

    template <bool AT_EDGE> void use(const Stage &tile, int first, int chunk) {
        Sums weights = tile.features.dot_products(keys, chunk),
             gradients = tile.values.dot_products(values, chunk);
        EACH(i, 8) {
            RowState state = tile.states[chunk + Sums::column(i)];
            int query = first + chunk + Sums::column(i), key = work.own_row(Sums::row_slot(i));
            f32 weight = state.weight(work.logit<AT_EDGE>(weights[i], query, key)),
                kept = work.kept(query, key);
            weights[i] = weight * kept;
            gradients[i] = weight * (gradients[i] * kept - state.expected);
        }
        tile.values.add_weighted(value_totals, rounded(weights), chunk);
        tile.features.add_weighted(key_totals, rounded(gradients), chunk);
    }
};

template <class = void>
__global__ void __launch_bounds__(BXI_ATTENTION_THREADS, IS_NARROW && !HAS_EXTRAS ? 3 : 2)
    attention_key_grad(const Arguments arguments) {
    Work work(arguments);
    Matrix<T> query = work.matrix(arguments.query), upstream = work.matrix(arguments.dy);
    auto fetch = [&](Stage &into, int first) {
        into.features.fetch(query, first, arguments.queries);
        into.values.fetch(upstream, first, arguments.queries);
        bool present = first + (int)threadIdx.x < arguments.queries;
        if (threadIdx.x < TILE)
            copy_async(&into.states[threadIdx.x], work.row_states() + (present ? first + threadIdx.x : 0),
                       present);
    };
    int begin = CAUSAL ? work.first : 0;
    stage(1).features.fetch(work.matrix(arguments.key), work.first, arguments.keys);
    stage(1).values.fetch(work.matrix(arguments.value), work.first, arguments.keys);
    if (STAGES == 2) fetch(stage(0), begin);
    await_first_tiles();

    KeyGradient gradient = {work, stage(1).features.warp_rows(), stage(1).values.warp_rows()};
    stream_tiles(begin, arguments.queries, fetch, [&](const Stage &tile, int first) {
        if (work.first + warp_row() >= arguments.keys) return;
        bool on_diagonal = CAUSAL && first == begin;
        if (UNROLLS && !on_diagonal && first + (HAS_EXTRAS ? TILE / 2 : TILE) <= arguments.queries) {
            EACH(c, TILE / CHUNK) gradient.use<HAS_EXTRAS>(tile, first, c * CHUNK);
            return;
        }
#pragma unroll 1
        for (int chunk = on_diagonal ? warp_row() : 0; chunk < TILE && first + chunk < arguments.queries;
             chunk += CHUNK)
            gradient.use<true>(tile, first, chunk);
    });
    stage(0).features.write(work.matrix(arguments.dkey), work.first, arguments.keys, gradient.key_totals,
                            arguments.scale, arguments.scale);
    stage(0).values.write(work.matrix(arguments.dvalue), work.first, arguments.keys, gradient.value_totals, 1,
                          1);
}
