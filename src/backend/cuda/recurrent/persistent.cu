// Whole sequences in one launch, with a half-precision weight held in registers.
//
// A team of blocks takes one cell of WIDTH units, and eight samples. Each block owns 32 units, and holds the
// weight's rows for their gates. Going forward, it needs every unit's hidden state at each step. Going back,
// it has a term of every unit's gradient, which the owner adds up in a fixed order. So in each step every
// block hears from every other.

constexpr int WARPS = BXI_TEAM_SAMPLES, UNITS = BXI_TEAM_UNITS, CHUNK = 16;

// ---- Mail. A word is an f32 whose last bit says which step wrote it, so it needs no fence and no flag ----

// Steps take turns in two boxes. No block gets two steps ahead, since it waits for the others in between.
template <int WORDS> struct Mail {
    u32 *boxes;

    static u32 stamp(i64 step) {
        return ((u32)step >> 1 & 1) ^ 1;
    }
    static u32 sealed(f32 value, i64 step) {
        return (__float_as_uint(value) & ~1U) | stamp(step);
    }
    static f32 opened(u32 word) {
        return __uint_as_float(word & ~1U);
    }
    u32 *box(i64 step) const {
        return boxes + ((u32)step & 1) * WORDS;
    }
};

// These go past the multiprocessor's own cache.
inline void post(u32 *to, u32 word) {
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(to), "r"(word) : "memory");
}

inline void post(u32 *to, u32 first, u32 second) {
    asm volatile("st.relaxed.gpu.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(first), "r"(second)
                 : "memory");
}

inline void peek(u32 &word, const u32 *from) {
    asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
}

inline void peek(u32 (&words)[4], const u32 *from) {
    asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from)
                 : "memory");
}

// ---- A thread's place ----

// In a 16 x 16 left factor, a lane holds the rows from 2 * `pair` and the columns from 4 * `quarter`. That
// differs from the instruction's own order, but the right factor and the sums are read to match, and have
// neighbours together.
template <int WIDTH> struct Seat {
    static constexpr int BLOCKS = (WIDTH + UNITS - 1) / UNITS;
    int lane = threadIdx.x % BXI_CUDA_WARP, warp = threadIdx.x / BXI_CUDA_WARP, pair = lane / 4,
        quarter = lane % 4;
    int block = blockIdx.x % BLOCKS, team;
    i64 sample, cell, unit;
    bool exists; // a thread past the last sample or unit reads what the last does, and gives zeros

    Seat(const Recurrence &args) : team(args.first_team + blockIdx.x / BLOCKS) {
        cell = team % args.cells;
        sample = team / args.cells * BXI_TEAM_SAMPLES + warp;
        unit = block * UNITS + lane;
        exists = sample < args.samples && unit < args.units;
        sample = smaller(sample, args.samples - 1);
        unit = smaller(unit, args.units - 1);
    }

    // The units are cut into chunks, which the warps take in turn.
    static constexpr int TURNS = (BLOCKS * UNITS / CHUNK + WARPS - 1) / WARPS;
    int chunk_at(int turn) const {
        return turn * WARPS + warp;
    }
    bool has_turn(int turn) const {
        return (turn + 1) * WARPS <= BLOCKS * UNITS / CHUNK || chunk_at(turn) < BLOCKS * UNITS / CHUNK;
    }

    // Where the block's own gates, in chunk `own`, meet the units in the chunk of that turn.
    template <int GATES, bool OWN_ARE_ROWS>
    void load_weights(u32 (&factor)[4], const Recurrence &args, int own, int turn) const {
        int first_to = block * UNITS + (OWN_ARE_ROWS ? 2 * pair : 4 * quarter);
        int first_from = warp * CHUNK + (OWN_ARE_ROWS ? 4 * quarter : 2 * pair);
        auto *first =
            (const unsigned short *)args.weight + (cell * GATES * WIDTH + first_to) * WIDTH + first_from;
        EACH(word, 4) {
            factor[word] = 0;
            EACH(half, 2) {
                int row = word % 2, column = word / 2 * 2 + half, gate = own * CHUNK / UNITS;
                int to = own * CHUNK % UNITS + (OWN_ARE_ROWS ? row : column);
                int from = turn * WARPS * CHUNK + (OWN_ARE_ROWS ? column : row);
                if ((WIDTH % UNITS == 0 || first_to + to < WIDTH) &&
                    ((turn + 1) * WARPS * CHUNK <= WIDTH || first_from + from < WIDTH))
                    factor[word] |= (u32)first[(gate * WIDTH + to) * WIDTH + from] << 16 * half;
            }
        }
    }
};

// ---- Forward ----

template <class Given, TYPE(T), NUMBER(GATES), NUMBER(RECTIFIES), NUMBER(WIDTH)>
__global__ void __launch_bounds__(BXI_TEAM_THREADS, 1) persistent_recurrence(const IN_PLACE Recurrence args) {
    constexpr int BLOCKS = Seat<WIDTH>::BLOCKS;
    constexpr int OWN_CHUNKS = GATES * UNITS / CHUNK, TURNS = Seat<WIDTH>::TURNS,
                  WORDS = BLOCKS * BXI_TEAM_THREADS;
    constexpr int CHUNK_WORDS = BXI_TEAM_SAMPLES * CHUNK;
    // Each warp's terms of the gates' sums. The padding spreads a warp's stores over the banks.
    __shared__ __align__(8) f32 terms[WARPS][BXI_TEAM_SAMPLES][GATES * UNITS + 4];
    await_predecessor();
    const Seat<WIDTH> seat(args);
    const Mail<WORDS> mail = {args.mail + (i64)seat.team * 2 * WORDS}; // a box is [chunk][sample][unit]
    int own_word =
        (seat.block * UNITS + seat.lane) / CHUNK * CHUNK_WORDS + seat.warp * CHUNK + seat.lane % CHUNK;
    Unit<T, GATES, RECTIFIES != 0> own(args, seat.sample, seat.cell, seat.unit);
    own.load_state(true);
    post(mail.box(0) + own_word, mail.sealed(seat.exists ? own.hidden : 0, 0));
    u32 weights[OWN_CHUNKS][TURNS][4];
    EACH(chunk, OWN_CHUNKS)
    EACH(turn, TURNS) seat.template load_weights<GATES, true>(weights[chunk][turn], args, chunk, turn);

    auto input = own.read(own.time_of(0));
#pragma unroll 1
    for (i64 step = 0; step < args.step_count; step++) {
        u32 words[TURNS][4] = {}, stale;
        do {
            stale = 0;
            EACH(turn, TURNS) {
                if (seat.has_turn(turn))
                    peek(words[turn], mail.box(step) + seat.chunk_at(turn) * CHUNK_WORDS + 4 * seat.lane);
            }
            EACH(turn, TURNS) EACH(i, 4) stale |= seat.has_turn(turn) ? words[turn][i] ^ mail.stamp(step) : 0;
        } while (__any_sync(~0U, stale & 1));

        f32 sums[OWN_CHUNKS][4] = {};
        EACH(turn, TURNS) {
            u32 top = round_pair<T>(mail.opened(words[turn][0]), mail.opened(words[turn][1]));
            u32 bottom = round_pair<T>(mail.opened(words[turn][2]), mail.opened(words[turn][3]));
            EACH(chunk, OWN_CHUNKS) multiply_add<T>(sums[chunk], weights[chunk][turn], top, bottom);
        }
        EACH(chunk, OWN_CHUNKS) EACH(i, 2) {
            f32 *neighbours = &terms[seat.warp][2 * seat.quarter + i][chunk * CHUNK + 2 * seat.pair];
            *(float2 *)neighbours = {sums[chunk][i], sums[chunk][2 + i]};
        }
        __syncthreads();

        f32 shares[GATES] = {};
        EACH(gate, GATES) EACH(warp, WARPS) shares[gate] += terms[warp][seat.warp][gate * UNITS + seat.lane];
        i64 time = own.time_of(step);
        auto output = own.advance(time, input, shares);
        post(mail.box(step + 1) + own_word, mail.sealed(seat.exists ? own.hidden : 0, step + 1));
        // The rest overlaps the mail's journey.
        input = own.read(own.time_of(smaller(step + 1, args.step_count - 1)));
        if (seat.exists) own.write(time, output);
        __syncthreads();
    }
    if (seat.exists) own.store_state();
}

// ---- Backward ----

template <class Given, TYPE(T), NUMBER(GATES), NUMBER(RECTIFIES), NUMBER(WIDTH)>
__global__ void __launch_bounds__(BXI_TEAM_THREADS, 1)
    persistent_recurrence_grad(const IN_PLACE Recurrence args) {
    constexpr int BLOCKS = Seat<WIDTH>::BLOCKS;
    constexpr int OWN_CHUNKS = GATES * UNITS / CHUNK, TURNS = Seat<WIDTH>::TURNS;
    constexpr int WORDS = BLOCKS * BLOCKS * BXI_TEAM_THREADS;
    // Steps take turns in two copies, so that one barrier serves each. The padding spreads loads over the
    // banks.
    __shared__ __align__(8) T shares[2][BXI_TEAM_SAMPLES][GATES * UNITS + CHUNK];
    await_predecessor();
    const Seat<WIDTH> seat(args);
    const Mail<WORDS> mail = {args.mail + (i64)seat.team * 2 * WORDS}; // a box is [to][from][sample][unit]
    Unit<T, GATES, RECTIFIES != 0> own(args, seat.sample, seat.cell, seat.unit);
    own.load_state(true);
    u32 weights[OWN_CHUNKS][TURNS][4];
    EACH(chunk, OWN_CHUNKS)
    EACH(turn, TURNS) seat.template load_weights<GATES, false>(weights[chunk][turn], args, chunk, turn);

    auto saved = own.recall(own.time_of(0));
#pragma unroll 1
    for (i64 step = 0; step < args.step_count; step++) {
        i64 time = own.time_of(step);
        auto gradients = own.retreat(time, saved);
        EACH(gate, GATES) {
            shares[step & 1][seat.warp][gate * UNITS + seat.lane] =
                narrow<T>(seat.exists ? gradients.of_share[gate] : 0);
        }
        saved = own.recall(own.time_of(smaller(step + 1, args.step_count - 1)));
        __syncthreads();

        f32 sums[TURNS][4] = {};
        EACH(chunk, OWN_CHUNKS) {
            uint2 factor = *(const uint2 *)&shares[step & 1][seat.pair][chunk * CHUNK + 4 * seat.quarter];
            EACH(turn, TURNS) multiply_add<T>(sums[turn], weights[chunk][turn], factor.x, factor.y);
        }
        EACH(turn, TURNS) EACH(i, 2) {
            int unit = seat.chunk_at(turn) * CHUNK + 2 * seat.pair, sample = 2 * seat.quarter + i;
            int word =
                (unit / UNITS * BLOCKS + seat.block) * BXI_TEAM_THREADS + sample * UNITS + unit % UNITS;
            if (seat.has_turn(turn))
                post(mail.box(step) + word, mail.sealed(sums[turn][i], step),
                     mail.sealed(sums[turn][2 + i], step));
        }
        if (seat.exists) own.write(time, gradients);

        u32 words[BLOCKS], stale;
        do {
            stale = 0;
            EACH(from, BLOCKS)
            peek(words[from], mail.box(step) + (seat.block * BLOCKS + from) * BXI_TEAM_THREADS + threadIdx.x);
            EACH(from, BLOCKS) stale |= words[from] ^ mail.stamp(step);
        } while (__any_sync(~0U, stale & 1));
        EACH(from, BLOCKS) own.hidden += mail.opened(words[from]);
    }
    if (seat.exists) own.store_state();
}
