// Attention's gradient on Hopper in one pass: five products for each pair of tiles, where two passes take
// seven.
//
// A block owns a tile of keys, and the queries stream past it from the last tile to the first. Its scores are
// transposed: a row is a key. The warpgroups pool their scores' gradients in shared memory, and each then
// makes half of the block's term of the queries' gradient, which hopper_relay.cu adds up. They do that one
// step late, so that neither waits for the other.

extern __shared__ __align__(PANEL_ALIGNMENT)
unsigned char panel_memory[];

// The block's shared memory, and how far its user has got in it.
template <class Given> struct GradientMemory {
    using Tile = Work<Given>;
    using Keys = Panels<Tile::OWNED, Given::FEATURES>;
    using Values = Panels<Tile::OWNED, Given::VALUES>;
    using Queries = Panels<Tile::STREAMED, Given::FEATURES>;
    using Upstream = Panels<Tile::STREAMED, Given::VALUES>;
    using Pool = Panels<Tile::OWNED, Tile::STREAMED>;
    using States = TileStates<Tile::STREAMED>;

    // A warpgroup's part of a term is a panel of the features or, if those are one, half of the queries.
    static constexpr bool SPLITS_QUERIES = Keys::COUNT == 1;
    static constexpr int PART_SUMS = SPLITS_QUERIES ? Keys::SUMS : BXI_HOPPER_PANEL / 2;
    static constexpr int PART_BYTES = PART_SUMS * WARPGROUP * sizeof(f32);
    using Part = Handover<PART_BYTES>;

    Ring<Given::OWNED_STAGES, Keys::BYTES> keys;
    Ring<1, Values::BYTES> values; // which come free a step before the keys
    Ring<Given::STAGES, Queries::BYTES + Upstream::BYTES> streamed;
    Mailbox<2, Pool::BYTES> pool;
    Mailbox<2, sizeof(Unit)> units;
    u32 parts, part_barriers, all_states;
    u32 unit = 0, tile = 0, step = 0; // the next fills: of `units`, of the keys and values, and of the rest

    GradientMemory() {
        keys.buffers = shared_address(panel_memory);
        values.buffers = keys.buffers + keys.BYTES;
        streamed.buffers = values.buffers + values.BYTES;
        pool.buffers = streamed.buffers + streamed.BYTES;
        parts = pool.buffers + pool.BYTES;
        all_states = parts + BXI_HOPPER_GROUPS * PART_BYTES;
        units.buffers = all_states + Given::STAGES * sizeof(States);
        keys.barriers = units.buffers + units.BYTES;
        values.barriers = keys.barriers + keys.BARRIER_BYTES;
        streamed.barriers = values.barriers + values.BARRIER_BYTES;
        pool.barriers = streamed.barriers + streamed.BARRIER_BYTES;
        units.barriers = pool.barriers + pool.BARRIER_BYTES;
        part_barriers = units.barriers + units.BARRIER_BYTES;
        static_assert(decltype(keys)::BYTES + Values::BYTES + decltype(streamed)::BYTES +
                              decltype(pool)::BYTES + BXI_HOPPER_GROUPS * PART_BYTES +
                              Given::STAGES * sizeof(States) + BXI_HOPPER_BARRIER_BYTES ==
                          Given::SHARED_BYTES,
                      "the host sizes shared memory");
    }

    Part part(int group) const {
        return Part(parts, part_barriers, group);
    }

    u32 states() const {
        return all_states + step % Given::STAGES * sizeof(States);
    }

    void init() const {
        constexpr int THREADS = BXI_HOPPER_GROUPS * WARPGROUP, WARPS = THREADS / BXI_CUDA_WARP;
        keys.init(WARPS);
        values.init(WARPS);
        streamed.init(WARPS);
        pool.init(WARPS, WARPS);
        units.init(THREADS + Part::COURIERS);
        EACH(group, BXI_HOPPER_GROUPS) part(group).init();
    }

    static int last_row(const Tile &work) {
        return work.args.padded_queries - Tile::STREAMED;
    }

    Unit next_unit() {
        Unit next = *in_shared_memory<Unit>(units.await(unit));
        arrive(units.empty(unit++));
        return next;
    }

    void fill(const Tile &work) {
        if (last_row(work) < work.begin) return;
        keys.start_filling(tile);
        work.template start_copy<Keys>(keys.buffer(tile), BXI_OWNED_FEATURES, work.first, keys.full(tile));
#pragma unroll 1
        for (int row = last_row(work); row >= work.begin; row -= Tile::STREAMED, step++) {
            u32 to = streamed.buffer(step), full = streamed.full(step);
            streamed.start_filling(step, Queries::BYTES + Upstream::BYTES + sizeof(States));
            work.template start_copy<Queries>(to, BXI_STREAMED_FEATURES, row, full);
            work.template start_copy<Upstream>(to + Queries::BYTES, BXI_STREAMED_VALUES, row, full);
            start_bulk_copy(states(), States::of(work, row), sizeof(States), full);
            if (row != last_row(work)) continue;
            values.start_filling(tile);
            work.template start_copy<Values>(values.buffers, BXI_OWNED_VALUES, work.first, values.full(tile));
        }
        tile++;
    }

    void fill_all(const Arguments &args) {
        for (;; unit++) {
            units.await_empty(unit);
            Unit next = *in_shared_memory<Unit>(units.buffer(unit)) = Unit::take(args);
            arrive(units.full(unit));
            if (!next.exists()) return;
            fill(Tile(args, next.head, next.tile));
        }
    }

    void carry_all(const Arguments &args, u32 courier) {
        for (Unit next; next = next_unit(), next.exists();) {
            Tile work(args, next.head, next.tile);
#pragma unroll 1
            for (int row = last_row(work); row >= work.begin; row -= Tile::STREAMED, step++)
                if (step % Part::COURIERS == courier)
                    Courier<Given, PART_BYTES>{parts, part_barriers}.serve(work, row, step);
        }
    }
};

template <class Given> struct GradientWorker {
    using Tile = Work<Given>;
    using T = typename Given::T;
    using Memory = GradientMemory<Given>;
    using Factors = typename Tile::Factors;
    using Term = f32[Memory::PART_SUMS];
    static constexpr int SCORES = Tile::STREAMED / 2, STREAMED = Tile::STREAMED;

    Memory memory;
    Turns<BXI_HOPPER_GROUPS> turns;
    u32 fetches = 0;

    // What is the same for all of a key's logits: a mask or a bias without rows, and the end of the keys.
    static f32 offset_of(const Tile &work, int key) {
        const bxi_cuda_attention_arguments &common = work.common;
        if (key >= common.keys) return lowest<f32>();
        if constexpr (Given::HAS_KEY_MASK)
            if (!widen(work.template matrix<const boolean>(common.mask)[key * common.mask.column_stride]))
                return lowest<f32>();
        if constexpr (Given::HAS_KEY_BIAS)
            return widen(work.template matrix<const typename Given::Index>(
                common.bias)[key * common.bias.column_stride]);
        return 0;
    }

    // Stores the warp's 16 rows of the scores' gradients, with the panels' swizzle.
    void pool(const Factors &factors) const {
        u32 lane = threadIdx.x % BXI_CUDA_WARP, row = threadIdx.x / BXI_CUDA_WARP * 16 + lane % 16;
        memory.pool.await_empty(memory.step);
        u32 first = memory.pool.buffer(memory.step) + row * PANEL_ROW_BYTES + (lane / 16 ^ row % 8) * 16;
        EACH(s, STREAMED / TERMS)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         (first ^ s % 4 * 2 * TERMS) + s / 4 * Memory::Pool::PANEL_BYTES),
                     "r"(factors[s][0]), "r"(factors[s][1]), "r"(factors[s][2]), "r"(factors[s][3])
                     : "memory");
        memory.pool.post(memory.step);
    }

    // Starts the warpgroup's part of the step before's term.
    void start_term(Term &term) const {
        constexpr int PANEL_BYTES = Tile::OWNED * PANEL_ROW_BYTES;
        u32 own = turns.group * PANEL_BYTES;
        u32 pooled = memory.pool.await(memory.step - 1), keys = memory.keys.buffer(memory.tile);
        u64 a = describe_factor(pooled + (Memory::SPLITS_QUERIES ? own : 0), PANEL_BYTES),
            b = describe_factor(keys + (Memory::SPLITS_QUERIES ? 0 : own), PANEL_BYTES);
        begin_products();
        EACH(s, Tile::OWNED / TERMS)
        wgmma<1, 1>(term, moved(a, s * TERMS * PANEL_ROW_BYTES), moved(b, s * TERMS * PANEL_ROW_BYTES),
                    s > 0);
        end_products();
    }

    void write_queries(const Tile &work, int first, const Term &sums) const {
        const bxi_cuda_attention_arguments &common = work.common;
        int column = Memory::SPLITS_QUERIES ? 0 : turns.group * BXI_HOPPER_PANEL;
        EACH(h, 2) {
            int within = work.own_row(h) - work.first -
                         (Memory::SPLITS_QUERIES ? 0 : turns.group * BXI_HOPPER_GROUP_ROWS);
            int row = first + within;
            write_row(work.template matrix<T>(common.dquery) + row * common.dquery.row_stride + column,
                      within < STREAMED && row < common.queries, Given::FEATURES - column, sums, h,
                      common.scale);
        }
    }

    // Hands that part to a courier or, on the last leg, takes the sum so far from one and writes the result.
    void finish_term(const Tile &work, int row, Term &term) {
        u32 step = memory.step - 1;
        pin(term);
        memory.pool.release(step);
        Leg<Given> leg(work, row);
        typename Memory::Part part = memory.part(turns.group);
        float4 *own = in_shared_memory<float4>(part.signals.buffers) + threadIdx.x % WARPGROUP;
        part.await_room(step);
        if (!leg.is_last()) {
            EACH(i, Memory::PART_SUMS / 4)
            own[i * WARPGROUP] = {term[4 * i], term[4 * i + 1], term[4 * i + 2], term[4 * i + 3]};
            return part.signals.post(step);
        }
        f32 sums[Memory::PART_SUMS];
        if (!leg.is_first()) await_barrier(part.fetched, fetches++ & 1);
        EACH(i, Memory::PART_SUMS / 4) {
            float4 earlier = leg.is_first() ? float4{} : own[i * WARPGROUP];
            sums[4 * i] = earlier.x + term[4 * i];
            sums[4 * i + 1] = earlier.y + term[4 * i + 1];
            sums[4 * i + 2] = earlier.z + term[4 * i + 2];
            sums[4 * i + 3] = earlier.w + term[4 * i + 3];
        }
        part.signals.post(step);
        write_queries(work, row, sums);
    }

    void run(const Tile &work) {
        const bxi_cuda_attention_arguments &common = work.common;
        f32 key_totals[Memory::Keys::SUMS] = {}, value_totals[Memory::Values::SUMS] = {};
        f32 offsets[2] = {offset_of(work, work.own_row(0)), offset_of(work, work.own_row(1))};
        Dropout<Given> dropout(work);
        f32 keep_scale = dropout.keep_scale(work);
        auto take_tile = [&](int row, auto has_earlier) {
            Extras<Given> extras = work.fetch_extras(row);
            typename Tile::Scores weights, gradients;
            u32 keys = memory.keys.buffer(memory.tile), queries = memory.streamed.await(memory.step);
            u32 upstream = queries + Memory::Queries::BYTES;
            if constexpr (!has_earlier.value) {
                memory.keys.await(memory.tile);
                memory.values.await(memory.tile);
            }
            turns.await();
            Tile::template start_dot_products<Given::FEATURES>(weights, keys, queries);
            Tile::template start_dot_products<Given::VALUES>(gradients, memory.values.buffers, upstream);
            turns.pass();
            await_products<1>();
            pin(weights);

            const auto &states = *in_shared_memory<typename Memory::States>(memory.states());
            if constexpr (Given::HAS_BIAS) work.scale_and_add_bias(weights, extras);
            EACH(i, SCORES)
            weights[i] = fmaf(weights[i], Given::HAS_BIAS ? 1 : common.scale, offsets[row_of(i)]);
            work.hide(weights, row, extras);
            EACH(j, STREAMED / 8) {
                float4 pair = *(const float4 *)&states.softmax[8 * j + first_column()];
                EACH(i, 4)
                weights[4 * j + i] =
                    weight_of(weights[4 * j + i], i % 2 ? pair.z : pair.x, i % 2 ? pair.w : pair.y);
            }
            pin(weights);
            await_products<0>();
            pin(gradients);
            if (row == work.begin) memory.values.release(memory.tile);
            dropout.each(work, row, [&](int i, bool kept) {
                float2 expected = *(const float2 *)&states.expected[i / 4 * 8 + first_column()];
                gradients[i] =
                    weights[i] * ((kept ? gradients[i] : 0) * keep_scale - (i % 2 ? expected.y : expected.x));
                weights[i] = kept ? weights[i] : 0;
            });
            Factors kept_weights, factors;
            Tile::round_to(kept_weights, [&](int i) { return weights[i]; });
            Tile::round_to(factors, [&](int i) { return gradients[i]; });
            pool(factors);

            Term term;
            if constexpr (has_earlier.value) start_term(term);
            Tile::start_weighted_sums(value_totals, kept_weights, upstream);
            Tile::start_weighted_sums(key_totals, factors, queries);
            if constexpr (has_earlier.value) {
                await_products<2>();
                finish_term(work, row + STREAMED, term);
            }
            await_products<0>();
            pin(value_totals);
            pin(key_totals);
            memory.streamed.release(memory.step++);
        };
        bool is_seen = memory.last_row(work) >= work.begin;
        if (is_seen) {
            take_tile(memory.last_row(work), Known<false>());
#pragma unroll 1
            for (int row = memory.last_row(work) - STREAMED; row >= work.begin; row -= STREAMED)
                take_tile(row, Known<true>());
        }
        work.template write<Given::VALUES>(common.dvalue, common.keys, value_totals,
                                           {keep_scale, keep_scale});
        if (is_seen) {
            Term term;
            start_term(term);
            await_products<0>();
            memory.keys.release(memory.tile++);
            finish_term(work, work.begin, term);
        }
        work.template write<Given::FEATURES>(common.dkey, common.keys, key_totals,
                                             {common.scale, common.scale});
    }
};

template <class Given>
__global__ void __launch_bounds__((BXI_HOPPER_GROUPS + 1) * WARPGROUP, 1)
    hopper_gradient(const IN_PLACE Arguments args) {
    GradientMemory<Given> memory;
    if (threadIdx.x == 0) memory.init();
    __syncthreads();
    await_predecessor();
    int group = warpgroup_number();
    if (group == BXI_HOPPER_GROUPS) {
        give_up_registers<24>();
        u32 warp = __shfl_sync(~0U, threadIdx.x % WARPGROUP / BXI_CUDA_WARP, 0);
        if (threadIdx.x % BXI_CUDA_WARP != 0) return;
        if (warp < GradientMemory<Given>::Part::COURIERS) memory.carry_all(args, warp);
        if (warp == GradientMemory<Given>::Part::COURIERS) memory.fill_all(args);
        return;
    }
    take_registers<240>();
    GradientWorker<Given> worker = {memory, Turns<BXI_HOPPER_GROUPS>(group)};
#pragma unroll 1
    for (Unit next; next = worker.memory.next_unit(), next.exists();)
        worker.run(Work<Given>(args, __shfl_sync(~0U, next.head, 0), __shfl_sync(~0U, next.tile, 0)));
}
