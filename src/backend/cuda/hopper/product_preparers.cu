// The warps that compute the left factor by a prologue, which comes before this as `prologue::Program`.
//
// Two warpgroups take the steps in turn, and stand in for the loaders. They write each step's rows as the
// copy engine would have, and fetch the prologue's inputs ahead as the finishers do.

namespace prologue {

constexpr int BATCHES = TILE_ROWS / (ROWS_AT_ONCE * BATCH), BATCH_BYTES = BATCH * PLANES * PLANE_BYTES;

// One of this warpgroup's steps.
struct Place {
    Tile tile;
    int step = 0;

    Place(const Arguments &args, int group) : tile(args) {
        skip(group);
    }

    void skip(int steps) {
        for (step += steps; step >= tile.steps && tile.exists(); tile.advance()) step -= tile.steps;
    }
};

struct Preparer {
    const bxi_tile_loop_arguments &loop;
    const int lane = threadIdx.x % LANES, first_row = threadIdx.x % WARPGROUP / LANES;
    const u32 cells;
    Program program;
    Place ahead;
    int batch_ahead = 0, slot = 0;

    Preparer(const bxi_prepared_tile_arguments &args, const Shared &shared, int group)
        : loop(args.prologue), cells(shared.prologue_inputs + group * PREPARED_AHEAD * BATCH_BYTES +
                                     threadIdx.x % WARPGROUP * CELL_BYTES),
          ahead(args.product, group) {
    }

    Columns columns_of(const Place &place) const {
        return {loop, place.step * STEP_TERMS + lane * PACK};
    }

    int row_within(int batch, int u) const {
        return (batch * BATCH + u) * ROWS_AT_ONCE + first_row;
    }

    Row row_of(const Place &place, int batch, int u) const {
        u32 number = place.tile.row + row_within(batch, u);
        Row row(loop, number);
        row.is_live = columns_of(place).has(0) && number < (u32)place.tile.args.rows;
        return row;
    }

    u32 cell(int u) const {
        return cells + slot * BATCH_BYTES + u * PLANES * PLANE_BYTES;
    }

    void fetch_batch() {
        EACH(u, BATCH) {
            const Row row = row_of(ahead, batch_ahead, u);
            if (row.is_live && ahead.tile.exists()) program.fetch(columns_of(ahead), row, cell(u));
        }
        end_fetches();
        if (++slot == PREPARED_AHEAD) slot = 0;
        if (++batch_ahead < BATCHES) return;
        batch_ahead = 0;
        ahead.skip(PREPARING_GROUPS);
    }

    // Channels past the last must be zeros. Rows past the last may be anything.
    void prepare_batch(const Place &place, u32 buffer, int batch, bool stores) {
        const Columns columns = columns_of(place);
        Row rows[BATCH];
        Program::Inputs inputs[BATCH];
        await_fetches<PREPARED_AHEAD - 1>();
        EACH(u, BATCH) {
            rows[u] = row_of(place, batch, u);
            inputs[u] = program.read(columns, rows[u], cell(u));
            rows[u].is_live &= stores;
        }
        EACH(u, BATCH) {
            auto terms = program.run(columns, rows[u], {}, inputs[u]);
            if (!columns.has(0)) terms = {};
            int row = row_within(batch, u);
            in_shared<decltype(terms)>(buffer + row * PANEL_ROW_BYTES + (lane ^ row % OCTET) * CELL_BYTES) =
                terms;
        }
        fetch_batch();
    }
};

} // namespace prologue

inline void prepare_left_factors(const bxi_prepared_tile_arguments &args, const Shared &shared, int group) {
    prologue::Preparer preparer(args, shared, group);
    prologue::Place place(args.product, group);
    await_earlier_kernels();
#pragma unroll 1
    for (int i = 0; i < PREPARED_AHEAD; i++) preparer.fetch_batch();
    for (u32 fill = group; place.tile.exists(); fill += PREPARING_GROUPS, place.skip(PREPARING_GROUPS)) {
        preparer.program.start(preparer.columns_of(place), {});
        shared.factors.await_empty(fill);
        if (threadIdx.x % WARPGROUP == 0) start_right_factor(shared, place.tile, place.step, fill);
#pragma unroll 1
        for (int batch = 0; batch < prologue::BATCHES; batch++)
            preparer.prepare_batch(place, shared.left(fill), batch,
                                   args.stores_left && place.tile.column == 0);
        publish_shared();
        __syncwarp();
        if (threadIdx.x % BXI_CUDA_WARP == 0) arrive(shared.factors.full(fill));
    }
}
