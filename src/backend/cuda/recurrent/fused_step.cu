// A step and its product in one kernel, on the tensor cores, in half precision or TF32.
//
// A block has a thread for each unit and sample of its tile. Its warps share out the product's sums, and read
// both factors straight from the L2 cache. `product` holds the left factor that the step before wrote. The
// weight has a row for each of the product's columns, so for the gradient it is transposed.

constexpr int WARPS = BXI_CUDA_BLOCK / BXI_CUDA_WARP;

template <class T> void multiply_words(f32 (&sums)[4], u32 (&left)[4], u32 top, u32 bottom) {
    if constexpr (is_half<T>) {
        multiply_add<T>(sums, left, top, bottom);
    } else {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, "
            "%9}, "
            "{%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(top), "r"(bottom));
    }
}

// Eight rows of 64 bytes, of which a lane holds 16. The instruction wants its terms in another order, but
// both factors have the same one.
template <class T> struct alignas(16) Piece {
    u32 words[4];

    void round() {
        if constexpr (!is_half<T>)
            EACH(i, 4) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(__uint_as_float(words[i])));
    }
};

// A product has PARTS columns for each of the tile's units.
template <class T, int UNITS, int PARTS> struct Tile {
    static constexpr int SAMPLES = BXI_CUDA_BLOCK / UNITS, COLUMNS = UNITS * PARTS;
    static constexpr int DOWN = SAMPLES / 8, ACROSS = COLUMNS / 8, BATCH = 16 / (DOWN + ACROSS);
    const Recurrence &args;
    int cell, first_sample, first_unit;

    Tile(const Recurrence &given) : args(given) {
        unsigned across = ((unsigned)args.units - 1) / UNITS + 1,
                 down = ((unsigned)args.samples - 1) / SAMPLES + 1;
        first_unit = blockIdx.x % across * UNITS;
        first_sample = blockIdx.x / across % down * SAMPLES;
        cell = blockIdx.x / across / down;
    }

    // Those past the ends stand in for the last.
    int sample(int i) const {
        return smaller(first_sample + i, (int)args.samples - 1);
    }
    int unit(int i) const {
        return smaller(first_unit + i, (int)args.units - 1);
    }

    template <class Own> Own own_unit() const {
        return Own(args, sample(threadIdx.x / UNITS), cell, unit(threadIdx.x % UNITS));
    }

    bool has_own_unit() const {
        return first_sample + threadIdx.x / UNITS < args.samples &&
               first_unit + threadIdx.x % UNITS < args.units;
    }

    void multiply(f32 (&shares)[PARTS]) const {
        __shared__ __align__(8) f32 terms[WARPS][SAMPLES][COLUMNS + 8];
        int warp = threadIdx.x / BXI_CUDA_WARP, row = threadIdx.x % BXI_CUDA_WARP / 4,
            quarter = threadIdx.x % 4;
        int length = (int)args.product.sample, pieces = length * sizeof(T) / sizeof(Piece<T>);
        const Piece<T> *rows[DOWN + ACROSS];
        EACH(i, DOWN)
        rows[i] = (const Piece<T> *)((const T *)args.product.data +
                                     (cell * args.samples + sample(8 * i + row)) * length);
        EACH(i, ACROSS) {
            i64 column = (cell * PARTS + 8 * i / UNITS) * args.units + unit(8 * i % UNITS + row);
            rows[DOWN + i] = (const Piece<T> *)((const T *)args.weight + column * length);
        }

        f32 sums[DOWN / 2][ACROSS][4] = {};
#pragma unroll 1
        for (int first = 4 * warp; first < pieces; first += 4 * WARPS * BATCH) {
            Piece<T> held[BATCH][DOWN + ACROSS] = {};
            EACH(u, BATCH) EACH(i, DOWN + ACROSS) {
                int piece = first + 4 * WARPS * u + quarter;
                if (piece < pieces) held[u][i] = rows[i][piece];
            }
            EACH(u, BATCH) {
                EACH(i, DOWN + ACROSS) held[u][i].round();
                EACH(half, 2) EACH(i, DOWN / 2) EACH(k, ACROSS) {
                    const u32 *upper = held[u][2 * i].words + 2 * half,
                              *lower = held[u][2 * i + 1].words + 2 * half;
                    const u32 *right = held[u][DOWN + k].words + 2 * half;
                    u32 left[4] = {upper[0], lower[0], upper[1], lower[1]};
                    multiply_words<T>(sums[i][k], left, right[0], right[1]);
                }
            }
        }

        EACH(i, DOWN / 2)
        EACH(k, ACROSS)
        EACH(j, 4) terms[warp][16 * i + 8 * (j / 2) + row][8 * k + 2 * quarter + j % 2] = sums[i][k][j];
        __syncthreads();
        EACH(part, PARTS) {
            shares[part] = 0;
            EACH(other, WARPS)
            shares[part] += terms[other][threadIdx.x / UNITS][part * UNITS + threadIdx.x % UNITS];
        }
    }
};

template <class Given, TYPE(T), NUMBER(GATES), NUMBER(RECTIFIES)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK, 2) fused_step(const IN_PLACE Recurrence args) {
    const Tile<T, BXI_FUSED_UNITS, GATES> tile(args);
    await_predecessor();
    auto own = tile.template own_unit<Unit<T, GATES, RECTIFIES != 0>>();
    i64 time = own.time_of(args.step);
    own.load_state(args.step == 0);
    auto input = own.read(time);
    f32 shares[GATES];
    tile.multiply(shares);
    if (!tile.has_own_unit()) return;
    own.write(time, own.advance(time, input, shares));
    own.store_state();
    own.at(args.factor) = narrow<T>(own.hidden);
}

// It runs once more than there are steps, to add the last product.
template <class Given, TYPE(T), NUMBER(GATES), NUMBER(RECTIFIES)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK, 2) fused_step_grad(const IN_PLACE Recurrence args) {
    const Tile<T, BXI_FUSED_GRADIENT_UNITS, 1> tile(args);
    await_predecessor();
    auto own = tile.template own_unit<Unit<T, GATES, RECTIFIES != 0>>();
    i64 time = own.time_of(smaller(args.step, args.step_count - 1));
    own.load_state(args.step == 0);
    auto saved = own.recall(time);
    f32 share[1] = {};
    if (args.step > 0) tile.multiply(share);
    if (!tile.has_own_unit()) return;
    own.hidden += share[0];
    if (args.step < args.step_count) {
        auto gradients = own.retreat(time, saved);
        own.write(time, gradients);
        EACH(gate, GATES) own.at(args.factor, 0, gate) = narrow<T>(gradients.of_share[gate]);
    }
    own.store_state();
}
