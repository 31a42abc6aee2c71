// What the kernels of attention on Hopper share.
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

// A thread's share of the mask and the bias for one tile of streamed rows.
template <class Given> struct Extras {
    static constexpr int BITS = BXI_HOPPER_WORD_BITS;
    u32 words[2][(Given::STREAMED + BITS - 1) / BITS];
    Pack<typename Given::Index, 8> packs[Given::STREAMED / TERMS];

    bool is_visible(int element) const {
        int column = column_of(element);
        return !Given::HAS_MASK || words[row_of(element)][column / BITS] >> column % BITS & 1;
    }

    f32 bias(int element) const {
        return packs[element / 8][element % 8];
    }
};

// Writes the first `columns` of a thread's row h, times a factor. Four lanes trade words, so that each stores
// a whole pack.
template <class T, int SUMS>
void write_row(T *row, bool exists, int columns, const f32 (&totals)[SUMS], int h, f32 factor) {
    int member = threadIdx.x % 4;
    EACH(part, SUMS / 16) {
        u32 words[4];
        EACH(j, 4) {
            int i = 16 * part + 4 * j + 2 * h;
            words[j] = round_pair<T>(totals[i] * factor, totals[i + 1] * factor);
        }
        EACH(level, 2) EACH(pair, 2) {
            int distance = 1 << level, low = pair << (1 - level), high = low + distance;
            bool is_high = member & distance;
            u32 taken = __shfl_xor_sync(~0U, is_high ? words[low] : words[high], distance);
            words[low] = is_high ? taken : words[low];
            words[high] = is_high ? words[high] : taken;
        }
        int column = 32 * part + 8 * member;
        if (exists && column < columns) *(uint4 *)(row + column) = {words[0], words[1], words[2], words[3]};
    }
}

inline f32 weight_of(f32 logit, f32 peak, f32 log2_sum) {
    return fast_exp2(fmaf(logit - peak, LOG2_E, -log2_sum));
}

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

    // The items of the square of that side which holds this warp's rows, and the streamed one.
    template <class Item, int SIDE> const Item *square(const bxi_cuda_squares &all, int streamed) const {
        int row = smaller((int)((u32)own_row(0) / SIDE), all.last_row),
            column = smaller((int)((u32)streamed / SIDE), all.last_column);
        return matrix<const Item>(all.items) + row * BXI_CUDA_WARP + column * all.items.column_stride;
    }

    Extras<Given> fetch_extras(int streamed) const {
        constexpr int BITS = BXI_HOPPER_WORD_BITS;
        Extras<Given> extras = {};
        if constexpr (Given::HAS_MASK) EACH(h, 2)
        EACH(w, STREAMED / BITS)
        extras.words[h][w] =
            square<u32, BITS>(args.mask, streamed + w * BITS)[(u32)own_row(h) % BITS] >> first_column();
        if constexpr (Given::HAS_BIAS) EACH(c, STREAMED / TERMS)
        extras.packs[c] = square<Pack<typename Given::Index, 8>, TERMS>(
            args.bias, streamed + c * TERMS)[threadIdx.x % BXI_CUDA_WARP];
        return extras;
    }

    void scale_and_add_bias(Scores &scores, const Extras<Given> &extras) const {
        EACH(i, STREAMED / 2) scores[i] = fmaf(scores[i], common.scale, extras.bias(i));
    }

    void write_bias_gradient(const Scores &gradients, int streamed) const {
        using Bias = typename Given::Index;
        EACH(h, 2) {
            if (own_row(h) >= common.queries) continue;
            int first = streamed + first_column();
            Bias *row = matrix<Bias>(common.dbias) + own_row(h) * common.dbias.row_stride + first;
            EACH(j, STREAMED / 8)
            store_pair(row + 8 * j, gradients[4 * j + 2 * h], gradients[4 * j + 2 * h + 1],
                       common.keys - first - 8 * j);
        }
    }

    // Hides what the mask, the causal rule and the end of the keys hide. Queries beyond the end weigh
    // nothing.
    void hide(Scores &scores, int streamed, const Extras<Given> &extras) const {
        EACH(i, STREAMED / 2) scores[i] = extras.is_visible(i) ? scores[i] : lowest<f32>();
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
        auto hide_between = [&](int begin, int end) {
            EACH(i, STREAMED / 2)
            if (i >= begin && i < end && (column_of(i) < edges[row_of(i)]) == OWNS_KEYS)
                scores[i] = lowest<f32>();
        };
        // Tiles are sized to the keys, so their end usually lies in the last few columns.
        constexpr int TAIL = 2 * TERMS;
        hide_between((STREAMED - TAIL) / 2, STREAMED / 2);
        if (Given::CAUSAL || streamed + STREAMED - TAIL > common.keys) hide_between(0, (STREAMED - TAIL) / 2);
    }

    // The backward passes' logits, which round as the peaks did.
    void make_logits(Scores &scores, int streamed, const Extras<Given> &extras) const {
        if constexpr (Given::HAS_BIAS)
            scale_and_add_bias(scores, extras);
        else
            EACH(i, STREAMED / 2) scores[i] = __fmul_rn(scores[i], common.scale);
        hide(scores, streamed, extras);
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

    // Writes the thread's two rows, each times a factor.
    template <int WIDTH, int SUMS>
    void write(const bxi_cuda_matrices &to, int rows, const f32 (&totals)[SUMS],
               const f32 (&factors)[2]) const {
        EACH(h, 2)
        write_row(matrix<T>(to) + own_row(h) * to.row_stride, own_row(h) < rows, WIDTH, totals, h,
                  factors[h]);
    }
};

// A thread's dropout for one tile of owned rows.
template <class Given> struct Dropout {
    using Tile = Work<Given>;
    Draws streamed;
    u32 own[2];

    explicit Dropout(const Tile &work) {
        if constexpr (Given::HAS_SEEDS) {
            i64 seed = *work.template matrix<const i64>(work.common.seeds);
            streamed = Draws(seed, Tile::OWNS_KEYS ? Draws::QUERIES : Draws::KEYS);
            EACH(h, 2) own[h] = Draws(seed, Tile::OWNS_KEYS ? Draws::KEYS : Draws::QUERIES)[work.own_row(h)];
        }
    }

    static f32 keep_scale(const Tile &work) {
        return Given::HAS_SEEDS ? work.common.keep_scale : 1;
    }

    // Calls visit(element, whether it is kept) for a tile of streamed rows, whose draws the lanes share out.
    template <class Visit> void each(const Tile &work, int first, Visit visit) const {
        constexpr int WARP = BXI_CUDA_WARP;
        if constexpr (Given::HAS_SEEDS) {
            u32 draws[(Tile::STREAMED + WARP - 1) / WARP];
            EACH(w, sizeof draws / sizeof *draws) draws[w] = streamed[first + w * WARP + threadIdx.x % WARP];
            EACH(j, Tile::STREAMED / 8) EACH(e, 2) {
                u32 draw = __shfl_sync(~0U, draws[8 * j / WARP], 8 * j % WARP + first_column() + e);
                EACH(h, 2) visit(4 * j + 2 * h + e, is_kept(own[h], draw, work.common.keep_below));
            }
        } else {
            EACH(i, Tile::STREAMED / 2) visit(i, true);
        }
    }
};
