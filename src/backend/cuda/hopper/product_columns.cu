// How one of WORKERS threads reaches the arrays of a prologue or an epilogue. It keeps eight of WIDTH
// columns, and goes down the rows.

constexpr int LANES = WIDTH / PACK, ROWS_AT_ONCE = WORKERS / LANES;
constexpr int CELL_BYTES = 16, PLANE_BYTES = WORKERS * CELL_BYTES; // a plane has a cell for each thread

// Where rows are not aligned, neighbouring threads take neighbouring columns, so that their accesses merge.
constexpr int COLUMN_STEP = IS_PACKED ? 1 : LANES, LANE_STEP = IS_PACKED ? PACK : 1;

struct Row {
    Offset at[ROW_AXES] = {};
    bool is_live = true;

    Row() = default;
    Row(const bxi_tile_loop_arguments &args, u32 number) {
        EACH(axis, ROW_AXES) at[axis] = axis == ROW_AXES - 1 ? number : peel(number, args.row_axes[axis]);
    }
};

struct Columns {
    const bxi_tile_loop_arguments &args;
    int first;

    bool has(int v) const {
        return first + (IS_PACKED ? 0 : v * COLUMN_STEP) < args.columns;
    }

    Offset step(int array) const {
        return (Offset)args.arrays[array].column_stride * COLUMN_STEP;
    }

    template <int ACCESS> Offset offset(int array, const Row &row) const {
        Unsigned<Offset> sum = ACCESS == BXI_ACCESS_PACKED ? first
                               : ACCESS == BXI_ACCESS_SAME
                                   ? 0
                                   : first * (Unsigned<Offset>)args.arrays[array].column_stride;
        EACH(axis, ROW_AXES) sum += row.at[axis] * (Unsigned<Offset>)args.arrays[array].strides[axis];
        return (Offset)sum;
    }

    template <class T, int ACCESS> T *address(int array, const Row &row) const {
        return (T *)args.arrays[array].origin + offset<ACCESS>(array, row);
    }

    i64 index(int array, const Row &row, int v) const {
        return args.arrays[array].origin + (offset<BXI_ACCESS_STRIDED>(array, row) + v * step(array));
    }

    template <class T, int ACCESS> Pack<T, PACK> read(int array, const Row &row) const {
        const T *from = address<T, ACCESS>(array, row);
        Pack<T, PACK> values = {};
        if (!row.is_live || !has(0)) return values;
        if constexpr (ACCESS != BXI_ACCESS_STRIDED) return load<PACK, ACCESS>(from, 0);
        EACH(v, PACK) values.set(v, has(v) ? from[v * step(array)] : T());
        return values;
    }

    template <class T, int ACCESS>
    Pack<T, PACK> write(int array, const Row &row, Pack<T, PACK> values) const {
        T *to = address<T, ACCESS>(array, row);
        if constexpr (ACCESS == BXI_ACCESS_PACKED) {
            if (row.is_live) store<ACCESS>(to, 0, values);
        } else {
            EACH(v, PACK) if (row.is_live && has(v)) to[v * step(array)] = values.get(v);
        }
        return values;
    }

    // Starts to copy what `read` would give, to this thread's cells from `cell` on. Nothing waits for it.
    template <class T, int ACCESS> void fetch(int array, const Row &row, u32 cell) const {
        constexpr int BYTES = sizeof(T) * (ACCESS == BXI_ACCESS_SAME ? 1 : PACK);
        const char *from = (const char *)address<T, ACCESS>(array, row);
        if constexpr (BYTES < CELL_BYTES) {
            asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(cell), "l"(from), "n"(BYTES)
                         : "memory");
        } else {
            EACH(i, BYTES / CELL_BYTES)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(cell + i * PLANE_BYTES),
                         "l"(from + i * CELL_BYTES)
                         : "memory");
        }
    }

    template <class T, int ACCESS> static Pack<T, PACK> fetched(u32 cell) {
        if constexpr (ACCESS == BXI_ACCESS_SAME) return load<PACK, ACCESS>(&in_shared<T>(cell), 0);
        constexpr int COUNT = sizeof(T) * PACK <= CELL_BYTES ? PACK : CELL_BYTES / sizeof(T);
        Pack<T, PACK> values;
        EACH(i, PACK / COUNT) {
            const auto piece = in_shared<Pack<T, COUNT>>(cell + i * PLANE_BYTES);
            constexpr int WORDS = sizeof piece.words / sizeof *piece.words;
            EACH(word, WORDS) values.words[i * WORDS + word] = piece.words[word];
        }
        return values;
    }
};
