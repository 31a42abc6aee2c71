// Moving and multiplying tiles of half-precision matrices. The host defines the dtype `T`, and whether every
// matrix is ALIGNED: its rows are contiguous, and made of whole, aligned 16-byte packs.

constexpr int CHUNK = BXI_ATTENTION_CHUNK, TILE = BXI_ATTENTION_TILE, PACK = 8;

inline int lane() {
    return threadIdx.x % BXI_CUDA_WARP;
}

// The first of this warp's rows within the block's tile.
inline int warp_row() {
    return threadIdx.x / BXI_CUDA_WARP * CHUNK;
}

// One matrix of a batch.
template <class Element> struct Matrix {
    Element *data;
    i64 row_stride, column_stride;

    Element &at(int row, int column = 0) const {
        return data[row * row_stride + column * column_stride];
    }
};

// A 16x16 matrix of sums, spread over a warp. A lane has two neighbouring columns, in two rows, of each half.
struct Sums {
    f32 halves[2][4];

    // Elements are numbered 0 to 7.
    f32 &operator[](int i) {
        return halves[i / 4][i % 4];
    }
    static constexpr int row_slot(int i) {
        return i / 2 % 2;
    }
    static int row_of_slot(int slot) {
        return lane() / 4 + 8 * slot;
    }
    static int column(int i) {
        return lane() % 4 * 2 + i % 2 + i / 4 * 8;
    }
};

// A 16x16 left factor. Its elements lie in the lanes just as those of Sums do, two to a word.
struct Factor {
    u32 pairs[4];

    f32 operator[](int i) const {
        return widen((T)(pairs[i / 2] >> i % 2 * 16));
    }
};

inline Factor rounded(Sums sums) {
    Factor factor;
    EACH(i, 4) factor.pairs[i] = round_pair<T>(sums[2 * i], sums[2 * i + 1]);
    return factor;
}

// Folds over the four lanes that share a row.
template <class Fold> f32 along_row(f32 value, Fold fold) {
    value = fold(value, __shfl_xor_sync(~0U, value, 1));
    return fold(value, __shfl_xor_sync(~0U, value, 2));
}

inline f32 row_sum(f32 value) {
    return along_row(value, [](f32 a, f32 b) { return a + b; });
}

inline f32 row_max(f32 value) {
    return along_row(value, [](f32 a, f32 b) { return fmaxf(a, b); });
}

// TILE rows of a matrix in shared memory, padded with zeros to whole chunks.
template <int WIDTH> struct Tile {
    static constexpr int PITCH = BXI_ATTENTION_PITCH(WIDTH), CHUNKS = (WIDTH + CHUNK - 1) / CHUNK;
    static constexpr int PACKS = CHUNKS * CHUNK / PACK;

    // A warp's rows in registers.
    struct Factors {
        Factor chunks[CHUNKS];
    };
    struct Totals {
        Sums chunks[CHUNKS];
    };

    T cells[TILE][PITCH];

    // The whole block starts fetching the rows from `first` on. Those from `end` on are zeros.
    void fetch(const Matrix<T> &from, int first, int end) {
        EACH(round, TILE * PACKS / BXI_ATTENTION_THREADS) {
            int pack = round * BXI_ATTENTION_THREADS + threadIdx.x;
            int row = (u32)pack / PACKS, column = (u32)pack % PACKS * PACK;
            if constexpr (ALIGNED) {
                bool present = first + row < end && column < WIDTH;
                copy_async(&cells[row][column],
                           present ? from.data + (first + row) * from.row_stride + column : from.data,
                           present);
            } else {
                EACH(i, PACK)
                cells[row][column + i] =
                    first + row < end && column + i < WIDTH ? from.at(first + row, column + i) : T{};
            }
        }
    }

    Factors warp_rows() const {
        Factors result;
        EACH(c, CHUNKS)
        load_matrices<false>(result.chunks[c].pairs,
                             &cells[warp_row() + lane() % 16][c * CHUNK + lane() / 16 * 8]);
        return result;
    }

    // The dot products of a warp's rows with the 16 rows from `first` on.
    Sums dot_products(const Factors &rows, int first) const {
        Sums sums = {};
        EACH(c, CHUNKS) {
            u32 parts[4];
            load_matrices<false>(
                parts, &cells[first + lane() / 16 * 8 + lane() % 8][c * CHUNK + lane() / 8 % 2 * 8]);
            EACH(half, 2)
            multiply_add<T>(sums.halves[half], rows.chunks[c].pairs, parts[2 * half], parts[2 * half + 1]);
        }
        return sums;
    }

    // Adds weighted sums of the 16 rows from `first` on.
    void add_weighted(Totals &totals, const Factor &weights, int first) const {
        EACH(c, CHUNKS) {
            u32 parts[4];
            load_matrices<true>(parts, &cells[first + lane() % 16][c * CHUNK + lane() / 16 * 8]);
            EACH(half, 2)
            multiply_add<T>(totals.chunks[c].halves[half], weights.pairs, parts[2 * half],
                            parts[2 * half + 1]);
        }
    }

    // Writes a warp's totals, times a factor per row, by way of its own rows of this tile, so that whole
    // packs go to memory. The block's rows start at `first`.
    void write(const Matrix<T> &to, int first, int end, Totals &totals, f32 upper_factor, f32 lower_factor) {
        EACH(c, CHUNKS) EACH(pair, 4) {
            int i = 2 * pair;
            f32 factor = Sums::row_slot(i) ? lower_factor : upper_factor;
            T *cell = &cells[warp_row() + Sums::row_of_slot(Sums::row_slot(i))][c * CHUNK + Sums::column(i)];
            *(u32 *)cell = round_pair<T>(totals.chunks[c][i] * factor, totals.chunks[c][i + 1] * factor);
        }
        __syncwarp();
        EACH(round, CHUNK * PACKS / BXI_CUDA_WARP) {
            int pack = round * BXI_CUDA_WARP + lane();
            int row = warp_row() + pack / PACKS, column = pack % PACKS * PACK;
            if (first + row >= end || column >= WIDTH) continue;
            if constexpr (ALIGNED) {
                *(uint4 *)(to.data + (first + row) * to.row_stride + column) =
                    *(const uint4 *)&cells[row][column];
            } else {
                EACH(i, PACK) if (column + i < WIDTH) to.at(first + row, column + i) = cells[row][column + i];
            }
        }
    }
};
