// What the three passes of attention on Hopper share.
//
// Blocks stay resident, and take one tile of owned rows after another: queries, or for the keys' gradient
// keys. One thread copies those, and the rows of the other kind, into rings in shared memory. Each of the
// other warpgroups owns 64 rows, and works out their scores against STREAMED rows at a time.
//
// A thread's element 4 j + 2 h + e of any sums lies in its row h, and in column 8 j + 2 (lane % 4) + e.

using Arguments = bxi_cuda_hopper_attention_arguments;

constexpr f32 LOG2_E = 1.4426950408889634F;
constexpr int TERMS = 16; // of one wgmma

// What turns the scores of two neighbouring queries into weights, and those weights' gradients into theirs.
struct alignas(2 * BXI_ATTENTION_ROW_STATE_BYTES) RowStates {
    f32 peak[2], log2_sum[2];
    f32 expected[2]; // the weighted mean of the weights' gradients
};

constexpr int row_of(int element) {
    return element / 2 % 2;
}

// Counting from the thread's first.
constexpr int column_of(int element) {
    return element / 4 * 8 + element % 2;
}

inline int first_column() {
    return threadIdx.x % 4 * 2;
}

// Folds over the four lanes that share a row.
template <class Fold> f32 along_row(f32 value, Fold fold) {
    value = fold(value, __shfl_xor_sync(~0U, value, 1));
    return fold(value, __shfl_xor_sync(~0U, value, 2));
}

inline f32 row_sum(f32 value) {
    return along_row(value, [](f32 a, f32 b) { return a + b; });
}

// ROWS rows of WIDTH numbers in shared memory, as panels side by side.
template <int ROWS, int WIDTH> struct Panels {
    static constexpr int COUNT = (WIDTH + BXI_HOPPER_PANEL - 1) / BXI_HOPPER_PANEL;
    static constexpr int PANEL_BYTES = ROWS * PANEL_ROW_BYTES, BYTES = COUNT * PANEL_BYTES;
    static constexpr int SUMS = (WIDTH + 31) / 32 * 16; // a thread's share of 64 such rows

    // Where the terms from TERMS * step on start.
    static constexpr int terms_at(int step) {
        return step / 4 * PANEL_BYTES + step % 4 * 2 * TERMS;
    }
};

// A thread's bits for one tile of streamed rows.
template <bool IS_PRESENT, int STREAMED> struct TileBits {
    u32 words[2][(STREAMED + BXI_HOPPER_WORD_BITS - 1) / BXI_HOPPER_WORD_BITS];

    bool operator[](int element) const {
        int column = column_of(element);
        return !IS_PRESENT ||
               words[row_of(element)][column / BXI_HOPPER_WORD_BITS] >> column % BXI_HOPPER_WORD_BITS & 1;
    }
};

// One tile of one head.
template <class Given> struct Work {
    using T = typename Given::T;
    static constexpr bool OWNS_KEYS = Given::PASS == BXI_ATTENTION_KEY_GRAD,
                          IS_FORWARD = Given::PASS == BXI_ATTENTION_FORWARD;
    static constexpr int OWNED = BXI_HOPPER_GROUPS * BXI_HOPPER_GROUP_ROWS, STREAMED = Given::STREAMED;
    using Scores = f32[STREAMED / 2];
    using Factors = u32[STREAMED / TERMS][4];

    const Arguments &args;
    const bxi_cuda_attention_arguments &common;
    int head, first, position[BXI_HOPPER_BATCH_RANK];
    int begin, end; // the streamed rows that it meets

    Work(const Arguments &given, int head, int tile)
        : args(given), common(given.common), head(head), first(tile * OWNED) {
        u32 rest = head;
        EACH(back, BXI_HOPPER_BATCH_RANK) {
            int axis = BXI_HOPPER_BATCH_RANK - 1 - back;
            position[axis] = axis < Given::BATCH_RANK ? peel(rest, common.batch[axis]) : 0;
        }
        begin = OWNS_KEYS && Given::CAUSAL ? first / STREAMED * STREAMED : 0;
        end = OWNS_KEYS ? common.queries : Given::CAUSAL ? smaller(common.keys, first + OWNED) : common.keys;
    }

    template <class Element> Element *matrix(const bxi_cuda_matrices &batch) const {
        Element *data = (Element *)batch.data;
        EACH(axis, Given::BATCH_RANK) data += position[axis] * batch.batch_strides[axis];
        return data;
    }

    RowStates *row_states() const {
        return (RowStates *)common.row_states + (i64)head * (args.padded_queries / 2);
    }

    int own_row(int h) const {
        return first + threadIdx.x / BXI_CUDA_WARP * 16 + threadIdx.x % BXI_CUDA_WARP / 4 + 8 * h;
    }

    template <class Tile> void start_copy(u32 to, int operand, int row, u32 barrier) const {
        int at[5] = {0, row};
        EACH(axis, Given::BATCH_RANK) at[4 - axis] = position[axis] * args.varies[operand][axis];
        EACH(panel, Tile::COUNT) {
            at[0] = panel * BXI_HOPPER_PANEL;
            start_tile_copy(to + panel * Tile::PANEL_BYTES, args.maps[operand], at, barrier);
        }
    }

    template <bool IS_PRESENT>
    TileBits<IS_PRESENT, STREAMED> bits(const bxi_cuda_bits &all, int streamed) const {
        TileBits<IS_PRESENT, STREAMED> tile = {};
        if constexpr (IS_PRESENT) {
            const u32 *words = matrix<u32>(all.words);
            EACH(h, 2) EACH(w, STREAMED / BXI_HOPPER_WORD_BITS) {
                i64 word = smaller(streamed / BXI_HOPPER_WORD_BITS + w, all.last_word);
                tile.words[h][w] =
                    words[word * all.words.column_stride + smaller(own_row(h), all.last_row)] >>
                    first_column();
            }
        }
        return tile;
    }

    void scale_and_add_bias(Scores &scores, int streamed) const {
        const auto *bias = matrix<const typename Given::Index>(common.bias);
        EACH(i, STREAMED / 2) {
            int own = own_row(row_of(i)), other = streamed + first_column() + column_of(i);
            int query = OWNS_KEYS ? other : own, key = OWNS_KEYS ? own : other;
            bool exists = key < common.keys && (!Given::BIAS_HAS_ROWS || query < common.queries);
            i64 row = Given::BIAS_HAS_ROWS ? query * common.bias.row_stride : 0;
            scores[i] = fmaf(scores[i], common.scale, exists ? widen(bias[row + key]) : 0);
        }
    }

    // Hides what the mask, the causal rule and the end of the keys hide. Queries beyond the end weigh
    // nothing.
    void hide(Scores &scores, int streamed, const TileBits<Given::HAS_MASK, STREAMED> &visible) const {
        EACH(i, STREAMED / 2) scores[i] = visible[i] ? scores[i] : lowest<f32>();
        int group_first = first + warpgroup_number() * BXI_HOPPER_GROUP_ROWS;
        bool is_at_edge =
            OWNS_KEYS
                ? Given::CAUSAL && streamed < group_first + BXI_HOPPER_GROUP_ROWS - 1
                : streamed + STREAMED > (Given::CAUSAL ? smaller(common.keys, group_first + 1) : common.keys);
        if (!is_at_edge) return;
        int edges[2];
        EACH(h, 2) {
            int edge = OWNS_KEYS       ? own_row(h)
                       : Given::CAUSAL ? smaller(common.keys, own_row(h) + 1)
                                       : common.keys;
            edges[h] = edge - streamed - first_column();
        }
        EACH(i, STREAMED / 2)
        if ((column_of(i) < edges[row_of(i)]) == OWNS_KEYS) scores[i] = lowest<f32>();
    }

    // The backward passes' logits, which round as the peaks did.
    void make_logits(Scores &scores, int streamed, const TileBits<Given::HAS_MASK, STREAMED> &visible) const {
        if constexpr (Given::HAS_BIAS)
            scale_and_add_bias(scores, streamed);
        else
            EACH(i, STREAMED / 2) scores[i] = __fmul_rn(scores[i], common.scale);
        hide(scores, streamed, visible);
    }

    // Starts the dot products of the warpgroup's owned rows with a tile of streamed ones.
    template <int WIDTH> static void start_dot_products(Scores &sums, u32 owned, u32 streamed) {
        u64 a = describe_factor(owned + warpgroup_number() * BXI_HOPPER_GROUP_ROWS * PANEL_ROW_BYTES),
            b = describe_factor(streamed);
        begin_products();
        EACH(step, (WIDTH + TERMS - 1) / TERMS)
        wgmma<0>(sums, moved(a, Panels<OWNED, WIDTH>::terms_at(step)),
                 moved(b, Panels<STREAMED, WIDTH>::terms_at(step)), step > 0);
        end_products();
    }

    // Starts adding weighted sums of a tile of streamed rows.
    template <int SUMS>
    static void start_weighted_sums(f32 (&totals)[SUMS], const Factors &weights, u32 streamed) {
        u64 b = describe_factor(streamed, STREAMED * PANEL_ROW_BYTES);
        pin(totals);
        begin_products();
        EACH(step, STREAMED / TERMS)
        wgmma<1>(totals, weights[step], moved(b, step * TERMS * PANEL_ROW_BYTES), true);
        end_products();
    }

    // Sums lie in the threads just as a left factor must, two to a word.
    template <class Value> static void round_to(Factors &factors, Value value) {
        EACH(i, STREAMED / 4) factors[i / 4][i % 4] = round_pair<T>(value(2 * i), value(2 * i + 1));
    }

    // Writes the thread's two rows, each times a factor. Four lanes trade words, so that each stores a whole
    // pack.
    template <int WIDTH, int SUMS>
    void write(const bxi_cuda_matrices &to, int rows, const f32 (&totals)[SUMS],
               const f32 (&factors)[2]) const {
        int member = threadIdx.x % 4;
        EACH(h, 2) {
            T *row = matrix<T>(to) + own_row(h) * to.row_stride + 8 * member;
            EACH(part, SUMS / 16) {
                u32 words[4];
                EACH(j, 4) {
                    int i = 16 * part + 4 * j + 2 * h;
                    words[j] = round_pair<T>(totals[i] * factors[h], totals[i + 1] * factors[h]);
                }
                EACH(level, 2) EACH(pair, 2) {
                    int distance = 1 << level, low = pair << (1 - level), high = low + distance;
                    bool is_high = member & distance;
                    u32 taken = __shfl_xor_sync(~0U, is_high ? words[low] : words[high], distance);
                    words[low] = is_high ? taken : words[low];
                    words[high] = is_high ? words[high] : taken;
                }
                if (own_row(h) < rows && 32 * part + 8 * member < WIDTH)
                    *(uint4 *)(row + 32 * part) = {words[0], words[1], words[2], words[3]};
            }
        }
    }
};

// Under the causal rule a unit is a long tile and a short one, so that all units take about as long.
template <class Given, class Visit> void each_tile(const Arguments &args, Visit visit) {
#pragma unroll 1
    for (u32 number = Given::CAUSAL ? 2 * blockIdx.x : blockIdx.x;;) {
        u32 head = Given::CAUSAL ? number / 2 : number;
        if (head >= (u32)args.units) return;
        int early = peel(head, args.common.tiles), late = args.tiles - 1 - early;
        bool is_first_of_two = Given::CAUSAL && number % 2 == 0;
        visit(Work<Given>(args, head, is_first_of_two ? late : early));
        number = is_first_of_two && late != early ? number + 1
                 : Given::CAUSAL                  ? (number & ~1U) + 2 * gridDim.x
                                                  : number + gridDim.x;
    }
}

// The block's shared memory, and how far its user has got in it.
template <class Given> struct Pipeline {
    using Tile = Work<Given>;
    using OwnedFeatures = Panels<Tile::OWNED, Given::FEATURES>;
    using OwnedValues = Panels<Tile::OWNED, Tile::IS_FORWARD ? 0 : Given::VALUES>;
    using Features = Panels<Tile::STREAMED, Given::FEATURES>;
    using Values = Panels<Tile::STREAMED, Given::VALUES>;
    static constexpr int STATE_BYTES = Tile::OWNS_KEYS ? Tile::STREAMED * BXI_ATTENTION_ROW_STATE_BYTES : 0;

    Ring<Given::OWNED_STAGES, OwnedFeatures::BYTES + OwnedValues::BYTES> owned;
    Ring<Given::STAGES, Features::BYTES> features; // with the streamed queries' states
    Ring<Given::STAGES, Values::BYTES> values;
    u32 all_states;
    u32 tile = 0, step = 0; // the next fills of the first ring, and of the other two

    Pipeline() {
        owned.buffers =
            (shared_address(shared_memory) + PANEL_ALIGNMENT - 1) / PANEL_ALIGNMENT * PANEL_ALIGNMENT;
        features.buffers = owned.buffers + owned.BYTES;
        values.buffers = features.buffers + features.BYTES;
        all_states = values.buffers + values.BYTES;
        owned.barriers = all_states + Given::STAGES * STATE_BYTES;
        features.barriers = owned.barriers + owned.BARRIER_BYTES;
        values.barriers = features.barriers + features.BARRIER_BYTES;
        static_assert(PANEL_ALIGNMENT + decltype(owned)::BYTES + decltype(features)::BYTES +
                              decltype(values)::BYTES + Given::STAGES * STATE_BYTES +
                              decltype(owned)::BARRIER_BYTES + 2 * decltype(values)::BARRIER_BYTES <=
                          Given::SHARED_BYTES,
                      "the host sizes shared memory");
    }

    void init() const {
        constexpr int WARPS = BXI_HOPPER_GROUPS * WARPGROUP / BXI_CUDA_WARP;
        owned.init(WARPS);
        features.init(WARPS);
        values.init(WARPS);
    }

    u32 states() const {
        return all_states + step % Given::STAGES * STATE_BYTES;
    }

    void fill_owned(const Tile &work) {
        owned.start_filling(tile);
        work.template start_copy<OwnedFeatures>(owned.buffer(tile), BXI_OWNED_FEATURES, work.first,
                                                owned.full(tile));
        work.template start_copy<OwnedValues>(owned.buffer(tile) + OwnedFeatures::BYTES, BXI_OWNED_VALUES,
                                              work.first, owned.full(tile));
        tile++;
    }

    // The first streamed rows go before the owned ones, whose buffer is the last to come free.
    void fill(const Tile &work) {
        if (work.begin >= work.end) return;
#pragma unroll 1
        for (int row = work.begin; row < work.end; row += Tile::STREAMED, step++) {
            features.start_filling(step, Features::BYTES + STATE_BYTES);
            work.template start_copy<Features>(features.buffer(step), BXI_STREAMED_FEATURES, row,
                                               features.full(step));
            if (STATE_BYTES)
                start_bulk_copy(states(), work.row_states() + row / 2, STATE_BYTES, features.full(step));
            if (row == work.begin) fill_owned(work);
            values.start_filling(step);
            work.template start_copy<Values>(values.buffer(step), BXI_STREAMED_VALUES, row,
                                             values.full(step));
        }
    }
};
