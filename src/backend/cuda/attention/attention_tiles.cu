// Moving and multiplying tiles. The host defines whether every matrix is ALIGNED: its rows are contiguous,
// and made of whole, aligned 16-byte packs.

inline Factor<T> rounded(Sums sums) {
    return Factor<T>(sums);
}

// TILE rows of a matrix in shared memory, padded with zeros to whole chunks.
template <int WIDTH> struct Tile {
    static constexpr int PITCH = BXI_ATTENTION_ROW_BYTES(WIDTH, sizeof(T)) / sizeof(T),
                         CHUNKS = (WIDTH + CHUNK - 1) / CHUNK;
    static constexpr int PACKS = CHUNKS * CHUNK / PACK;

    // A warp's rows in registers.
    struct Factors {
        Factor<T> chunks[CHUNKS];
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
        EACH(c, CHUNKS) result.chunks[c].template load<PITCH>(&cells[warp_row()][c * CHUNK]);
        return result;
    }

    // The dot products of a warp's rows with the 16 rows from `first` on.
    Sums dot_products(const Factors &rows, int first) const {
        Sums sums = {};
        EACH(c, CHUNKS) rows.chunks[c].template add_dot_products<PITCH>(sums, &cells[first][c * CHUNK]);
        return sums;
    }

    // Adds weighted sums of the 16 rows from `first` on.
    void add_weighted(Totals &totals, const Factor<T> &weights, int first) const {
        EACH(c, CHUNKS) weights.template add_weighted<PITCH>(totals.chunks[c], &cells[first][c * CHUNK]);
    }

    // Writes a warp's totals, times a factor per row, by way of its own rows of this tile, so that whole
    // packs go to memory. The block's rows start at `first`.
    void write(const Matrix<T> &to, int first, int end, Totals &totals, f32 upper_factor, f32 lower_factor) {
        EACH(c, CHUNKS) EACH(pair, 4) {
            int i = 2 * pair;
            f32 factor = Sums::row_slot(i) ? lower_factor : upper_factor;
            T *cell = &cells[warp_row() + Sums::row_of_slot(Sums::row_slot(i))][c * CHUNK + Sums::column(i)];
            *(Pack<T, 2> *)cell = pack<T>({totals.chunks[c][i] * factor, totals.chunks[c][i + 1] * factor});
        }
        __syncwarp();
        EACH(round, CHUNK * PACKS / BXI_CUDA_WARP) {
            int number = round * BXI_CUDA_WARP + lane();
            int row = warp_row() + number / PACKS, column = number % PACKS * PACK;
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
