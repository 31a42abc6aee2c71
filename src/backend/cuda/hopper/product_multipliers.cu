// The warpgroups that run the tensor cores. Two of them either share each tile by its rows, or take whole
// tiles in turn.
//
// An instruction multiplies 64 rows by up to 256 columns, and a narrow one starves on shared memory. So a
// tile of few columns SWAPS its factors: its sums are held transposed, and turned back as they are staged.

constexpr int GROUP_ROWS = TAKES_TURNS ? TILE_ROWS : TILE_ROWS / MULTIPLYING_GROUPS;
constexpr int SLABS = (SWAPS ? WIDTH : GROUP_ROWS) / PANEL, SPAN = SWAPS ? GROUP_ROWS : WIDTH;
constexpr int PIECES = SPAN / PIECE;
constexpr int INSTRUCTION_BYTES = 32;

// A factor as the instruction sees it: where it starts, and how far on its next terms lie.
template <int FORM, bool IS_LEFT> struct Operand {
    static constexpr bool IS_TRANSPOSED =
        FORM == BXI_FACTOR_ACROSS_TERMS || (FORM == BXI_FACTOR_PATCHES && !IS_LEFT);
    static constexpr int ADVANCE =
        IS_TRANSPOSED ? INSTRUCTION_BYTES / sizeof(Factor) * PANEL_ROW_BYTES : INSTRUCTION_BYTES;
    u64 start;

    // The higher bits of an address say which block of a cluster owns it.
    explicit Operand(u32 address)
        : start(describe_factor(address & 0x3ffff, IS_TRANSPOSED ? PANEL_BYTES : 16)) {
    }

    // Of a row or a column that starts a panel.
    static constexpr int offset_of(int index) {
        return IS_LEFT && POOLS ? index / LINE_ROWS * LINE_BYTES + index % LINE_ROWS * PANEL_ROW_BYTES
                                : index * PANEL_ROW_BYTES;
    }

    u64 at(int depth, int index) const {
        return moved(start, depth * ADVANCE + offset_of(index));
    }
};

inline u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

struct Multiplier {
    static constexpr int BIAS_WORDS = SWAPS ? SLABS : (WIDTH / 2 + BXI_CUDA_WARP - 1) / BXI_CUDA_WARP;
    const Arguments &args;
    const int warp = threadIdx.x % WARPGROUP / BXI_CUDA_WARP, lane = threadIdx.x % BXI_CUDA_WARP;
    const int first_row;
    Total pieces[SLABS][PIECES][PIECE / 2];
    Pack<Link, 2> biases[BIAS_WORDS];

    Multiplier(const Arguments &arguments, int group)
        : args(arguments), first_row(TAKES_TURNS ? 0 : group * GROUP_ROWS) {
    }

    Total sum(int slab, int i) const {
        return pieces[slab][i / (PIECE / 2)][i % (PIECE / 2)];
    }

    template <class A, class B> void start_products(const A &a, const B &b, bool adds) {
        EACH(depth, DEPTH)
        EACH(slab, SLABS)
        EACH(piece, PIECES)
        wgmma<B::IS_TRANSPOSED, A::IS_TRANSPOSED>(pieces[slab][piece], a.at(depth, slab * PANEL),
                                                  b.at(depth, piece * PIECE), adds || depth);
    }

    void start_step(const Shared &shared, u32 fill, bool adds) {
        using Left = Operand<LEFT_FORM, true>;
        const Operand<RIGHT_FORM, false> right(shared.factors.await(fill));
        // A strip holds its pixels in a line, so the next tap is the same rows, moved along.
        int shift = fill % STRIP_TAPS * (STRIP_REACH / larger(STRIP_TAPS - 1, 1));
        const Left left(shared.left(fill) + Left::offset_of(first_row) + shift * PANEL_ROW_BYTES);
        begin_products();
        if constexpr (SWAPS)
            start_products(right, left, adds);
        else
            start_products(left, right, adds);
        end_products();
    }

    // Calls `meanwhile` when the last step has started.
    template <class Meanwhile> void add_up(const Shared &shared, u32 fill, int steps, Meanwhile meanwhile) {
        if (!IS_SLICED && steps == 0) {
            meanwhile();
            EACH(slab, SLABS) EACH(piece, PIECES) EACH(i, PIECE / 2) pieces[slab][piece][i] = 0;
            return;
        }
        int step = 0;
#pragma unroll 1
        do {
            start_step(shared, fill + step, step);
            await_products<1>();
            if (step) shared.factors.release(fill + step - 1);
        } while (++step < steps);
        meanwhile();
        await_products<0>();
        EACH(slab, SLABS) EACH(piece, PIECES) pin(pieces[slab][piece]);
        shared.factors.release(fill + steps - 1);
    }

    // A warp holds each bias once, since a thread's own would take too many registers.
    void load_biases(int tile_column) {
        EACH(word, BIAS_WORDS) EACH(i, 2) {
            int column = tile_column + (SWAPS ? word * PANEL + warp * WARP_ROWS + i * OCTET + lane / QUAD
                                              : 2 * (word * BXI_CUDA_WARP + lane) + i);
            biases[word].set(i, column < args.columns ? ((const Link *)args.bias)[column * args.bias_stride]
                                                      : Link());
        }
    }

    template <class T> u32 round_with_bias(int slab, int j, int half) const {
        f32 low = sum(slab, 4 * j + 2 * half), high = sum(slab, 4 * j + 2 * half + 1);
        if constexpr (HAS_BIAS && SWAPS)
            return round_pair<T>(low + biases[slab][half], high + biases[slab][half]);
        if constexpr (HAS_BIAS && !SWAPS) {
            Pack<T, 2> pair = {
                {__shfl_sync(~0U, biases[j / OCTET].words[0], j % OCTET * QUAD + lane % QUAD)}};
            return round_pair<T>(low + pair[0], high + pair[1]);
        }
        return round_pair<T>(low, high);
    }

    template <class T> void stage_halves(u32 buffer) const {
        int near = lane % OCTET + lane / OCTET % 2 * OCTET * !SWAPS, far = lane / (2 * OCTET) * OCTET;
        int row = first_row + near + (SWAPS ? far : warp * WARP_ROWS);
        int column = SWAPS ? warp * WARP_ROWS + lane / OCTET % 2 * OCTET : far;
        constexpr int ALONG_SPAN = SWAPS ? STAGING_PITCH : sizeof(T),
                      ALONG_SLABS = SWAPS ? sizeof(T) : STAGING_PITCH;
        buffer += row * STAGING_PITCH + column * sizeof(T);
        EACH(pair, SPAN / (2 * OCTET)) EACH(slab, SLABS) {
            u32 parts[4];
            EACH(i, 4) parts[i] = round_with_bias<T>(slab, 2 * pair + i / 2, i % 2);
            store_matrices<SWAPS>(buffer + slab * PANEL * ALONG_SLABS + pair * 2 * OCTET * ALONG_SPAN, parts);
        }
    }

    // Calls `visit(row, pair)`, where `pair(j)` gives two sums of that row, 8 j columns after the thread's
    // first.
    template <class Visit> void each_row(Visit visit) const {
        EACH(slab, SLABS)
        EACH(half, 2)
        visit(first_row + slab * PANEL + warp * WARP_ROWS + half * OCTET + lane / QUAD, [&](int j) {
            return Pack<Total, 2>{{sum(slab, 4 * j + 2 * half), sum(slab, 4 * j + 2 * half + 1)}};
        });
    }

    int first_column() const {
        return 2 * (lane % QUAD);
    }

    void stage_totals(u32 buffer) const {
        each_row([&](int row, auto pair) {
            u32 to = buffer + row * STAGING_PITCH + first_column() * sizeof(Total);
            EACH(j, SPAN / OCTET) in_shared<Pack<Total, 2>>(to + j * OCTET * sizeof(Total)) = pair(j);
        });
    }

    // Each block of a cluster gets its own rows from all the blocks, which it finds in the order of their
    // ranks. They leave from where the factors were.
    void send_to_owners(const Shared &shared) const {
        constexpr int RUN = LINE_SHARE < WARP_ROWS ? LINE_SHARE : WARP_ROWS;
        meet<OF_MULTIPLIERS, MULTIPLYING_GROUPS * WARPGROUP>();
        stage_totals(shared.factors.buffers);
        publish_shared();
        __syncwarp();
        if (lane >= WARP_ROWS / RUN) return;
        u32 row = first_row + warp * WARP_ROWS + lane * RUN, owner = row % LINE_ROWS / LINE_SHARE;
        u32 place = rank_in_cluster() * SHARE + row / LINE_ROWS * LINE_SHARE + row % LINE_SHARE;
        u32 to = shared.staging.buffers + place * STAGING_PITCH;
        asm volatile(
            "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
                "r"(in_block(to, owner)),
            "r"(shared.factors.buffers + row * STAGING_PITCH), "n"(RUN * STAGING_PITCH),
            "r"(in_block(shared.staging.full(0), owner))
            : "memory");
    }

    // The partial sums have an even number of columns.
    void store_slice(const Tile &tile) const {
        int column = tile.column + first_column();
        each_row([&](int row, auto pair) {
            Total *to = (Total *)args.partials +
                        ((i64)tile.layer * args.rows + tile.row + row) * args.columns + column;
            int columns_left = tile.row + row < args.rows ? args.columns - column : 0;
            EACH(j, SPAN / OCTET) store_if(j * OCTET < columns_left, to + j * OCTET, pair(j));
        });
    }

    template <class T = Staged> void hand_on(const Shared &shared, const Tile &tile, u32 ordinal) const {
        u32 buffer = shared.staging.buffer(ordinal);
        if constexpr (IS_SLICED) {
            store_slice(tile);
        } else if constexpr (SPLIT > 1) {
            send_to_owners(shared);
        } else {
            if constexpr (is_half<T>)
                stage_halves<T>(buffer);
            else
                stage_totals(buffer);
            __syncwarp();
            if (lane == 0) arrive(shared.staging.full(ordinal));
        }
    }
};

struct NoTurns {
    explicit NoTurns(int) {
    }
    void await() const {
    }
    void pass() const {
    }
};

inline void multiply_tiles(const Arguments &args, const Shared &shared, int group) {
    Multiplier multiplier(args, group);
    const Choose<TAKES_TURNS, Turns<MULTIPLYING_GROUPS>, NoTurns> turns(group);
    Tile tile(args);
    await_earlier_kernels();
    for (u32 fill = 0, ordinal = 0; tile.exists(); fill += tile.steps, ordinal++, tile.advance()) {
        if (TAKES_TURNS && ordinal % MULTIPLYING_GROUPS != group) continue;
        if (HAS_BIAS && STAGES_HALVES) multiplier.load_biases(tile.column);
        turns.await();
        multiplier.add_up(shared, fill, tile.steps, [&] {
            // A barrier tells only two phases apart, so the next group must not wait for this buffer yet.
            if (!IS_SLICED && SPLIT == 1) shared.staging.await_empty(ordinal);
            turns.pass();
        });
        multiplier.hand_on(shared, tile, ordinal);
    }
}
