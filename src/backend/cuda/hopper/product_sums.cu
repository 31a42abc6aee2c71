// A finisher's epilogue, which comes before this as `Program`, and its share of the sums down the columns.

struct Epilogue {
    // Each sum, and if they are measured from an origin, how many rows went into them and that origin.
    static constexpr int QUANTITIES = SUMS + 2 * HAS_ORIGIN;
    const int thread, lane = thread % LANES, first_row = thread / LANES;
    const bool is_idle = FINISHERS % LANES && first_row >= ROWS_AT_ONCE;
    Program program;
    Total origin[PACK]; // the result's first row may not exist yet, and any row serves to measure from
    f32 rows_summed;

    explicit Epilogue(int number) : thread(number) {
    }

    void start(const Columns &columns) {
        program.start(columns, origin);
        rows_summed = 0;
    }

    void run(const Columns &columns, const Row &row, const Total (&link)[PACK],
             const Program::Inputs &inputs) {
        program.run(columns, row, link, inputs);
        rows_summed += row.is_live;
    }

    // Adds up what the rows of threads hold, in their order. `cells` has a float for each quantity and column
    // of each thread, and is free once all the finishers are here.
    void save_sums(const Arguments &args, int part, int first_column, u32 cells) const {
        if (SUMS == 0) return;
        constexpr int PLANE = ROWS_AT_ONCE * WIDTH;
        f32 *own = &in_shared<f32>(cells) + first_row * WIDTH + lane * LANE_STEP;
        auto put = [&](auto value_at) {
            if (!is_idle) EACH(v, PACK) own[v * COLUMN_STEP] = value_at(v);
            own += PLANE;
        };
        meet<OF_FINISHERS, FINISHERS>();
        program.each_sum([&](const f32(&sums)[PACK]) { put([&](int v) { return sums[v]; }); });
        if (HAS_ORIGIN) put([&](int) { return rows_summed; });
        if (HAS_ORIGIN) put([&](int v) { return first_row ? 0 : (f32)origin[v]; });
        meet<OF_FINISHERS, FINISHERS>();
#pragma unroll 1
        for (int number = thread; number < QUANTITIES * WIDTH; number += FINISHERS) {
            int quantity = number / WIDTH, column = first_column + number % WIDTH;
            const f32 *first = &in_shared<f32>(cells) + quantity * PLANE + number % WIDTH;
            f32 total = 0;
            EACH(row, ROWS_AT_ONCE) total += first[row * WIDTH];
            if (column < args.columns)
                args.partials[(quantity * args.parts + args.first_part + part) * args.columns + column] =
                    total;
        }
    }
};
