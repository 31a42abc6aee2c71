// The warps that run the epilogue, which comes before this as `Program`; see epilogue_source.c.
//
// They go down a tile in batches of rows. What the program reads from memory is fetched several batches
// ahead, across the ends of tiles too, since that is what keeps the memory busy.

constexpr int BATCHES = (OWN_ROWS + ROWS_AT_ONCE * BATCH - 1) / (ROWS_AT_ONCE * BATCH);
constexpr int BATCH_BYTES = BATCH * PLANES * PLANE_BYTES;
constexpr int FINISHERS_BARRIER = 3; // after those of Turns

struct Finisher {
    const Arguments &args;
    const Shared &shared;
    const int thread, lane = thread % LANES, first_row = thread / LANES;
    const bool is_idle = FINISHERS % LANES && first_row >= ROWS_AT_ONCE;
    Program program;
    Total biases[PACK], origin[PACK];
    f32 rows_summed;

    Tile ahead;
    int batch_ahead = 0, slot = 0;

    Finisher(const Arguments &arguments, const Shared &memory, int number)
        : args(arguments), shared(memory), thread(number), ahead(arguments) {
    }

    Columns columns_of(const Tile &tile) const {
        return {args, tile.column + lane * LANE_STEP};
    }

    int row_within(int batch, int u) const {
        return (batch * BATCH + u) * ROWS_AT_ONCE + first_row;
    }

    Row row_of(const Tile &tile, int batch, int u) const {
        return Row(tile, row_within(batch, u), !is_idle && columns_of(tile).has(0));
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
        asm volatile("cp.async.commit_group;" ::: "memory");
        if (++slot == AHEAD) slot = 0;
        if (++batch_ahead < BATCHES) return;
        batch_ahead = 0;
        ahead.advance();
    }

    // The product's result, as it would have been stored.
    void read_link(Total (&link)[PACK], u32 buffer, int row) const {
        constexpr int ACCESS = IS_PACKED ? BXI_ACCESS_PACKED : BXI_ACCESS_STRIDED;
        if (OWN_ROWS % (ROWS_AT_ONCE * BATCH) || FINISHERS % LANES) row = smaller(row, OWN_ROWS - 1);
        EACH(rank, SPLIT) {
            const Staged *line = &in_shared<Staged>(buffer + (rank * OWN_ROWS + row) * STAGING_PITCH);
            const auto staged = load<PACK, ACCESS>(line + lane * LANE_STEP, COLUMN_STEP);
            EACH(v, PACK) link[v] = rank ? link[v] + staged[v] : staged[v];
        }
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
        if (PLANES) asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
        EACH(u, BATCH) {
            rows[u] = row_of(tile, batch, u);
            read_link(links[u], buffer, row_within(batch, u));
            inputs[u] = program.read(columns, rows[u], cell(u));
        }
        EACH(u, BATCH) {
            program.run(columns, rows[u], links[u], inputs[u]);
            rows_summed += rows[u].is_live;
        }
        fetch_batch();
    }

    static void meet() {
        asm volatile("bar.sync %0, %1;" ::"n"(FINISHERS_BARRIER), "n"(FINISHERS) : "memory");
    }

    // Adds up what the first `count` rows of threads hold, in their order. `cells` are free to use.
    template <class T>
    void save_partial(f32 *to, int columns, u32 cells, const T (&values)[PACK], int count) const {
        meet();
        if (!is_idle) EACH(v, PACK)
        (&in_shared<f32>(cells))[first_row * WIDTH + lane * LANE_STEP + v * COLUMN_STEP] = values[v];
        meet();
#pragma unroll 1
        for (int column = thread; column < columns; column += FINISHERS) {
            f32 total = 0;
#pragma unroll 4
            for (int row = 0; row < count; row++) total += (&in_shared<f32>(cells))[row * WIDTH + column];
            to[column] = total;
        }
    }

    // The sums, and if they were measured from an origin, how many rows went into them and that origin.
    void save_partials(int part, int first_column, u32 cells) const {
        f32 *to = args.partials + (args.first_part + part * SPLIT + rank_in_cluster()) * args.columns +
                  first_column;
        auto save = [&](const auto &values, int count = ROWS_AT_ONCE) {
            save_partial(to, smaller(WIDTH, args.columns - first_column), cells, values, count);
            to += args.parts * args.columns;
        };
        program.each_sum(save);
        if (!HAS_ORIGIN) return;
        f32 counts[PACK];
        EACH(v, PACK) counts[v] = rows_summed;
        save(counts);
        save(origin, 1);
    }

    // Finishes tiles for as long as they have the same columns.
    void finish_run(Tile &tile, u32 &ordinal) {
        const Columns columns = columns_of(tile);
        const int part = tile.part, first_column = tile.column;
        if (HAS_BIAS && !STAGES_HALVES) load_biases(columns);
        // The result's first row may not exist yet, and any row serves to measure from.
        if (HAS_ORIGIN) read_link(origin, shared.staging.await(ordinal), 0);
        program.start(columns, origin);
        rows_summed = 0;
        for (bool goes_on = true; goes_on; shared.staging.release(ordinal++)) {
            u32 buffer = shared.staging.await(ordinal);
#pragma unroll 1
            for (int batch = 0; batch < BATCHES; batch++) finish_batch(tile, buffer, batch);
            tile.advance();
            goes_on = args.keeps_column && tile.exists();
            if (!goes_on) save_partials(part, first_column, buffer);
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
}
