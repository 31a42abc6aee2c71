// Attention on Hopper's tensor cores, and its gradient in two passes, in which each result has one owner.
// That serves the heads that are too wide or too few for hopper_gradient.cu.

template <class Given> struct Worker {
    using Tile = Work<Given>;
    using T = typename Given::T;
    using Scores = typename Tile::Scores;
    using Factors = typename Tile::Factors;
    using Memory = Pipeline<Given>;
    static constexpr int SCORES = Tile::STREAMED / 2, FEATURES = Given::FEATURES, VALUES = Given::VALUES;
    static constexpr bool NEEDS_GRADIENTS = Given::MAKES != BXI_MAKES_VALUES; // of the weights

    Memory memory;
    Turns<BXI_HOPPER_GROUPS> turns;

    static f32 keep_scale(const Tile &work) {
        return Dropout<Given>::keep_scale(work);
    }

    // ---- Forward ----

    // A softmax that takes its row a part at a time. Without a bias it leaves the scale to the exponent.
    struct Softmax {
        f32 peaks[2] = {lowest<f32>(), lowest<f32>()};
        f32 sums[2] = {}; // of this lane's columns
        f32 fades[2];     // what the latest rise of the peaks shrinks the earlier weights by

        static f32 finite(f32 peak) {
            return peak == lowest<f32>() ? 0 : peak;
        }

        void make_weights(const Tile &work, Scores &scores, int row, const Extras<Given> &extras) {
            if (Given::HAS_BIAS) work.scale_and_add_bias(scores, extras);
            work.hide(scores, row, extras);
            f32 highest[2] = {peaks[0], peaks[1]}, shifts[2],
                slope = Given::HAS_BIAS ? LOG2_E : LOG2_E * work.common.scale;
            EACH(i, SCORES) highest[row_of(i)] = fmaxf(highest[row_of(i)], scores[i]);
            EACH(h, 2) {
                f32 peak = along_row(highest[h], [](f32 a, f32 b) { return fmaxf(a, b); });
                shifts[h] = finite(peak);
                fades[h] = fast_exp2((peaks[h] - shifts[h]) * slope);
                peaks[h] = peak;
                sums[h] *= fades[h];
            }
            EACH(i, SCORES) {
                scores[i] = fast_exp2((scores[i] - shifts[row_of(i)]) * slope);
                sums[row_of(i)] += scores[i];
            }
        }
    };

    // While one tile's weights are made, the tensor cores multiply the tile before it by its values.
    void forward(const Tile &work) {
        f32 totals[Memory::Values::SUMS] = {};
        Softmax softmax;
        Factors weights;
        Dropout<Given> dropout(work);
        u32 queries = memory.owned.await(memory.tile);
        auto take_tile = [&](int row, auto has_earlier) {
            Scores scores;
            Extras<Given> extras = work.fetch_extras(row);
            u32 keys = memory.features.await(memory.step);
            turns.await();
            Tile::template start_dot_products<FEATURES>(scores, queries, keys);
            if constexpr (has_earlier.value)
                Tile::start_weighted_sums(totals, weights, memory.values.await(memory.step - 1));
            turns.pass();
            await_products<has_earlier.value>();
            pin(scores);
            memory.features.release(memory.step);
            if (row + Tile::STREAMED >= work.end) memory.owned.release(memory.tile);
            softmax.make_weights(work, scores, row, extras);
            dropout.each(work, row, [&](int i, bool kept) { scores[i] = kept ? scores[i] : 0; });
            if constexpr (has_earlier.value) {
                pin(scores);
                await_products<0>();
                pin(totals);
                memory.values.release(memory.step - 1);
                EACH(i, Memory::Values::SUMS) totals[i] *= softmax.fades[row_of(i)];
            }
            Tile::round_to(weights, [&](int i) { return scores[i]; });
            memory.step++;
        };
        take_tile(0, Known<false>());
#pragma unroll 1
        for (int row = Tile::STREAMED; row < work.end; row += Tile::STREAMED) take_tile(row, Known<true>());
        Tile::start_weighted_sums(totals, weights, memory.values.await(memory.step - 1));
        memory.tile++;

        const bxi_cuda_attention_arguments &common = work.common;
        f32 factors[2];
        EACH(h, 2) {
            f32 sum = row_sum(softmax.sums[h]), peak = Softmax::finite(softmax.peaks[h]);
            factors[h] = sum == 0 ? 0 : keep_scale(work) * fast_reciprocal(sum);
            if (threadIdx.x % 4 != 0 || work.own_row(h) >= common.queries) continue;
            work.template matrix<f32>(common.peak)[work.own_row(h)] =
                Given::HAS_BIAS ? peak : __fmul_rn(peak, common.scale);
            work.template matrix<f32>(common.log_sum)[work.own_row(h)] = sum == 0 ? 0 : __logf(sum);
        }
        await_products<0>();
        pin(totals);
        memory.values.release(memory.step - 1);
        work.template write<VALUES>(common.y, common.queries, totals, factors);
    }

    // ---- Backward ----

    // The weighted mean of a query's weights' gradients is its result's dot product with that one's gradient.
    static RowStates read_states(const Tile &work) {
        const bxi_cuda_attention_arguments &common = work.common;
        RowStates states;
        EACH(h, 2) {
            int row = smaller(work.own_row(h), common.queries - 1), first = threadIdx.x % 4 * 8;
            const T *y = work.template matrix<T>(common.y) + row * common.y.row_stride + first;
            const T *dy = work.template matrix<T>(common.dy) + row * common.dy.row_stride + first;
            f32 sum = 0;
            EACH(part, (VALUES + 31) / 32) {
                if (32 * part + first >= VALUES) continue;
                Pack<T, 8> left = *(const Pack<T, 8> *)(y + 32 * part),
                           right = *(const Pack<T, 8> *)(dy + 32 * part);
                EACH(i, 8) sum += left[i] * right[i];
            }
            states.expected[h] = row_sum(sum);
            states.peak[h] = work.template matrix<f32>(common.peak)[row];
            states.log2_sum[h] = work.template matrix<f32>(common.log_sum)[row] * LOG2_E;
        }
        return states;
    }

    // Rows beyond the last query get no weight, so that the keys' pass need not look out for them.
    static void write_states(const Tile &work, const RowStates &states) {
        bool is_last = work.first + Tile::OWNED >= work.common.queries;
        EACH(h, 2) {
            int end = is_last ? work.args.padded_queries : work.first + Tile::OWNED;
            for (int row = work.own_row(h); row < end && threadIdx.x % 4 == 0; row += Tile::OWNED) {
                bool exists = row < work.common.queries;
                RowStates &pair = work.row_states()[row / 2];
                pair.peak[row % 2] = exists ? states.peak[h] : highest<f32>();
                pair.log2_sum[row % 2] = exists ? states.log2_sum[h] : 0;
                pair.expected[row % 2] = exists ? states.expected[h] : 0;
            }
        }
    }

    // Starts the scores and the gradients of their weights, and waits for the scores.
    void start_both(Scores &scores, Scores &gradients) {
        u32 owned = memory.owned.await(memory.tile), features = memory.features.await(memory.step);
        turns.await();
        Tile::template start_dot_products<FEATURES>(scores, owned, features);
        if constexpr (NEEDS_GRADIENTS)
            Tile::template start_dot_products<VALUES>(gradients, owned + Memory::OwnedFeatures::BYTES,
                                                      memory.values.await(memory.step));
        turns.pass();
        await_products<NEEDS_GRADIENTS>();
        pin(scores);
    }

    void query_gradient(const Tile &work) {
        RowStates states = read_states(work);
        Dropout<Given> dropout(work);
        f32 totals[Memory::Features::SUMS] = {}, kept_scale = keep_scale(work);
        f32 residuals[2] =
            {}; // the sums of the scores' gradients, which would be zero if `expected` were exact
#pragma unroll 1
        for (int row = 0; row < work.end; row += Tile::STREAMED, memory.step++) {
            Extras<Given> extras = work.fetch_extras(row);
            Scores weights, gradients;
            start_both(weights, gradients);
            work.make_logits(weights, row, extras);
            EACH(i, SCORES)
            weights[i] = weight_of(weights[i], states.peak[row_of(i)], states.log2_sum[row_of(i)]);
            pin(weights);
            await_products<0>();
            pin(gradients);
            memory.values.release(memory.step);
            bool is_last = row + Tile::STREAMED >= work.end;
            if (is_last) memory.owned.release(memory.tile);

            dropout.each(work, row, [&](int i, bool kept) {
                gradients[i] = (kept ? gradients[i] : 0) * kept_scale - states.expected[row_of(i)];
                residuals[row_of(i)] += weights[i] * gradients[i];
            });
            // The result was rounded. That error is known once a query has seen its last key, and is taken
            // out.
            if (is_last || (Given::CAUSAL && row + Tile::STREAMED > work.first)) {
                f32 errors[2];
                EACH(h, 2) {
                    bool is_complete = is_last || work.own_row(h) < row + Tile::STREAMED;
                    errors[h] = row_sum(is_complete ? residuals[h] : 0);
                    states.expected[h] += errors[h];
                    residuals[h] = is_complete ? 0 : residuals[h];
                }
                EACH(i, SCORES) gradients[i] -= errors[row_of(i)];
            }
            EACH(i, SCORES) gradients[i] *= weights[i];
            if constexpr (Given::MAKES & BXI_MAKES_BIAS) work.write_bias_gradient(gradients, row);
            Factors factors;
            Tile::round_to(factors, [&](int i) { return gradients[i]; });
            Tile::start_weighted_sums(totals, factors, memory.features.buffer(memory.step));
            await_products<0>();
            pin(totals);
            memory.features.release(memory.step);
        }
        memory.tile++;
        write_states(work, states);
        work.template write<FEATURES>(work.common.dquery, work.common.queries, totals,
                                      {work.common.scale, work.common.scale});
    }

    // Here the scores are transposed: a row is a key, and a column a query.
    void key_gradient(const Tile &work) {
        f32 key_totals[Memory::Features::SUMS] = {}, value_totals[Memory::Values::SUMS] = {},
            kept_scale = keep_scale(work);
        constexpr bool MAKES_KEYS = Given::MAKES & BXI_MAKES_KEYS,
                       MAKES_VALUES = Given::MAKES & BXI_MAKES_VALUES;
        Dropout<Given> dropout(work);
#pragma unroll 1
        for (int row = work.begin; row < work.end; row += Tile::STREAMED, memory.step++) {
            Extras<Given> extras = work.fetch_extras(row);
            Scores weights, gradients;
            start_both(weights, gradients);
            const RowStates *states =
                (const RowStates *)__cvta_shared_to_generic(memory.states()) + threadIdx.x % 4;
            work.make_logits(weights, row, extras);
            EACH(i, SCORES)
            weights[i] =
                weight_of(weights[i], states[i / 4 * 4].peak[i % 2], states[i / 4 * 4].log2_sum[i % 2]);

            await_products<0>();
            if constexpr (MAKES_KEYS) pin(gradients);
            if (row + Tile::STREAMED >= work.end) memory.owned.release(memory.tile);
            dropout.each(work, row, [&](int i, bool kept) {
                if constexpr (MAKES_KEYS)
                    gradients[i] = weights[i] * ((kept ? gradients[i] : 0) * kept_scale -
                                                 states[i / 4 * 4].expected[i % 2]);
                weights[i] = kept ? weights[i] : 0;
            });
            u32 values = MAKES_KEYS ? memory.values.buffer(memory.step) : memory.values.await(memory.step);
            Factors kept_weights, factors;
            Tile::round_to(kept_weights, [&](int i) { return weights[i]; });
            if constexpr (MAKES_KEYS) Tile::round_to(factors, [&](int i) { return gradients[i]; });
            if constexpr (MAKES_VALUES) Tile::start_weighted_sums(value_totals, kept_weights, values);
            if constexpr (MAKES_KEYS)
                Tile::start_weighted_sums(key_totals, factors, memory.features.buffer(memory.step));
            await_products<MAKES_KEYS>();
            memory.values.release(memory.step);
            await_products<0>();
            if constexpr (MAKES_VALUES) pin(value_totals);
            if constexpr (MAKES_KEYS) pin(key_totals);
            arrive(memory.features.empty(memory.step));
        }
        memory.tile += work.begin < work.end;
        const bxi_cuda_attention_arguments &common = work.common;
        if constexpr (MAKES_VALUES)
            work.template write<VALUES>(common.dvalue, common.keys, value_totals, {kept_scale, kept_scale});
        if constexpr (MAKES_KEYS)
            work.template write<FEATURES>(common.dkey, common.keys, key_totals, {common.scale, common.scale});
    }
};

template <class Given, NUMBER(PASS)>
__global__ void __launch_bounds__((BXI_HOPPER_GROUPS + 1) * WARPGROUP, 1)
    hopper_attention(const IN_PLACE Arguments args) {
    Pipeline<Given> memory;
    if (threadIdx.x == 0) memory.init();
    __syncthreads();
    await_predecessor();
    int group = warpgroup_number();
    if (group == BXI_HOPPER_GROUPS) {
        give_up_registers<24>();
        if (threadIdx.x % WARPGROUP == 0)
            each_tile<Given>(args, [&](const Work<Given> &work) { memory.fill(work); });
        return;
    }
    take_registers<240>();
    Worker<Given> worker = {memory, Turns<BXI_HOPPER_GROUPS>(group)};
    each_tile<Given>(args, [&](const Work<Given> &work) {
        if constexpr (PASS == BXI_ATTENTION_FORWARD) worker.forward(work);
        if constexpr (PASS == BXI_ATTENTION_QUERY_GRAD) worker.query_gradient(work);
        if constexpr (PASS == BXI_ATTENTION_KEY_GRAD) worker.key_gradient(work);
    });
}
