// The order of the work in hopper_attention.cu's passes, and their shared memory.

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
    using OwnedValues =
        Panels<Tile::OWNED, Tile::IS_FORWARD || Given::MAKES == BXI_MAKES_VALUES ? 0 : Given::VALUES>;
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
        features.init(Tile::OWNS_KEYS ? WARPS * BXI_CUDA_WARP : WARPS); // each thread reads the states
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
