// The warps that run the epilogue on staged sums.
//
// They go down a tile in batches of rows. What the epilogue reads from memory is fetched several batches
// ahead, across the ends of tiles too, since that is what keeps the memory busy.

constexpr int BATCHES = (OWN_ROWS + ROWS_AT_ONCE * BATCH - 1) / (ROWS_AT_ONCE * BATCH);
constexpr int BATCH_BYTES = BATCH * PLANES * PLANE_BYTES;
constexpr bool MAY_OVERSHOOT = OWN_ROWS % (ROWS_AT_ONCE * BATCH) || FINISHERS % LANES;

struct Finisher : Epilogue {
    const Arguments &args;
    const Shared &shared;
    Total biases[PACK];
    Tile ahead;
    int batch_ahead = 0, slot = 0;

    Finisher(const Arguments &arguments, const Shared &memory, int number)
        : Epilogue(number), args(arguments), shared(memory), ahead(arguments) {
    }

    Columns columns_of(const Tile &tile) const {
        return {args.epilogue, tile.column + lane * LANE_STEP};
    }

    int row_within(int batch, int u) const {
        return (batch * BATCH + u) * ROWS_AT_ONCE + first_row;
    }

    // Pooling halves the rows of each of a tile's two lines.
    Row row_of(const Tile &tile, int batch, int u) const {
        int within = row_within(batch, u);
        u32 number = (tile.row >> POOLS) + rank_in_cluster() * OWN_ROWS + within;
        Row row(args.epilogue, number + tile.layer * args.rows);
        row.is_live = !is_idle && columns_of(tile).has(0) && number < (u32)args.rows >> POOLS &&
                      (!MAY_OVERSHOOT || within < OWN_ROWS) &&
                      (STRIP_TAPS == 1 || row.at[0] < args.epilogue.live_width);
        return row;
    }

    u32 cell(int u) const {
        return shared.fetched + slot * BATCH_BYTES + u * PLANES * PLANE_BYTES + thread * CELL_BYTES;
    }

    void fetch_batch() {
        if (PLANES == 0) return;
        EACH(u, BATCH) {
            const Row row = row_of(ahead, batch_ahead, u);
            if (row.is_live && ahead.exists()) program.fetch(columns_of(ahead), row, cell(u));
        }
        end_fetches();
        if (++slot == AHEAD) slot = 0;
        if (++batch_ahead < BATCHES) return;
        batch_ahead = 0;
        ahead.advance();
    }

    Pack<Staged, PACK> read_staged(u32 buffer, int row) const {
        constexpr int ACCESS = IS_PACKED ? BXI_ACCESS_PACKED : BXI_ACCESS_STRIDED;
        return load<PACK, ACCESS>(&in_shared<Staged>(buffer + row * STAGING_PITCH) + lane * LANE_STEP,
                                  COLUMN_STEP);
    }

    template <class T = Staged> Pack<T, PACK> read_sum(u32 buffer, int row) const {
        Pack<T, PACK> sum = read_staged(buffer, row);
        if constexpr (!is_half<T>) EACH(other, SPLIT - 1) {
                const auto part = read_staged(buffer, (other + 1) * SHARE + row);
                EACH(v, PACK) sum.words[v] += part.words[v];
            }
        return sum;
    }

    // The product's result, as it would have been stored.
    void read_link(Total (&link)[PACK], u32 buffer, int row) const {
        if (MAY_OVERSHOOT) row = smaller(row, OWN_ROWS - 1);
        auto sum = read_sum(buffer, row << POOLS);
        if constexpr (POOLS) EACH(i, 3)
        keep_larger(sum, read_sum(buffer, 2 * row + (i + 1) % 2 + (i + 1) / 2 * LINE_SHARE));
        EACH(v, PACK) link[v] = sum[v];
        if (STAGES_HALVES) return;
        if (HAS_BIAS) EACH(v, PACK) link[v] += biases[v];
        const auto rounded = pack<Link>(link);
        EACH(v, PACK) link[v] = rounded[v];
    }

    void load_biases(const Columns &columns) {
        EACH(v, PACK) {
            i64 column = columns.first + v * COLUMN_STEP;
            biases[v] = columns.has(v) ? widen(((const Link *)args.bias)[column * args.bias_stride]) : 0;
        }
    }

    void finish_batch(const Tile &tile, u32 buffer, int batch) {
        const Columns columns = columns_of(tile);
        Row rows[BATCH];
        Total links[BATCH][PACK];
        Program::Inputs inputs[BATCH];
        if (PLANES) await_fetches<AHEAD - 1>();
        EACH(u, BATCH) {
            rows[u] = row_of(tile, batch, u);
            read_link(links[u], buffer, row_within(batch, u));
            inputs[u] = program.read(columns, rows[u], cell(u));
        }
        EACH(u, BATCH) run(columns, rows[u], links[u], inputs[u]);
        fetch_batch();
    }

    // Finishes tiles for as long as they have the same columns.
    void finish_run(Tile &tile, u32 &ordinal) {
        const Columns columns = columns_of(tile);
        const int part = tile.part * SPLIT + rank_in_cluster(), first_column = tile.column;
        if (HAS_BIAS && !STAGES_HALVES) load_biases(columns);
        if (HAS_ORIGIN) read_link(origin, shared.staging.await(ordinal), 0);
        start(columns);
        for (bool goes_on = true; goes_on; shared.staging.release(ordinal++)) {
            u32 buffer = shared.staging.await(ordinal);
            if (SPLIT > 1) asm volatile("barrier.cluster.arrive.relaxed;");
#pragma unroll 1
            for (int batch = 0; batch < BATCHES; batch++) finish_batch(tile, buffer, batch);
            tile.advance();
            goes_on = args.keeps_column && tile.exists();
            if (!goes_on) save_sums(args, part, first_column, buffer);
        }
    }
};

inline void finish_tiles(const Arguments &args, const Shared &shared, int thread) {
    Finisher finisher(args, shared, thread);
    Tile tile(args);
    await_earlier_kernels();
#pragma unroll 1
    for (int i = 0; i < AHEAD; i++) finisher.fetch_batch();
    for (u32 ordinal = 0; tile.exists();) finisher.finish_run(tile, ordinal);
    // A block's memory must last until the others have all that it sent them.
    if (SPLIT > 1) asm volatile("barrier.cluster.wait;");
}
