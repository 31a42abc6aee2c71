// Products of 16x16 chunks on the tensor cores. The host defines the dtype `T` and, for f32, whether TF32
// will do.

constexpr int CHUNK = BXI_ATTENTION_CHUNK, TILE = BXI_ATTENTION_TILE, PACK = 16 / sizeof(T);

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

// ---- Half precision ----

// A 16x16 left factor. Its elements lie in the lanes just as those of Sums do, two to a word.
template <class Half> struct Factor {
    u32 pairs[4];

    Factor() = default;
    explicit Factor(Sums sums) {
        EACH(i, 4) pairs[i] = round_pair<Half>(sums[2 * i], sums[2 * i + 1]);
    }

    f32 operator[](int i) const {
        return widen((Half)(pairs[i / 2] >> i % 2 * 16));
    }

    // Chunks in shared memory go by their first element, and their rows lie PITCH apart.
    template <int PITCH> void load(const Half *chunk) {
        load_matrices<false>(pairs, chunk + lane() % 16 * PITCH + lane() / 16 * PACK);
    }

    // Adds the factor times the chunk's transpose.
    template <int PITCH> void add_dot_products(Sums &sums, const Half *chunk) const {
        u32 parts[4];
        load_matrices<false>(parts, chunk + (lane() / 16 * 8 + lane() % 8) * PITCH + lane() / 8 % 2 * PACK);
        EACH(half, 2) multiply_add<Half>(sums.halves[half], pairs, parts[2 * half], parts[2 * half + 1]);
    }

    // Adds the factor times the chunk.
    template <int PITCH> void add_weighted(Sums &sums, const Half *chunk) const {
        u32 parts[4];
        load_matrices<true>(parts, chunk + lane() % 16 * PITCH + lane() / 16 * PACK);
        EACH(half, 2) multiply_add<Half>(sums.halves[half], pairs, parts[2 * half], parts[2 * half + 1]);
    }
};

// ---- f32 ----

// An f32 as the sum of two TF32 numbers. Three of the four products of two such sums are as good as one in
// f32.
struct Split {
    u32 high, low;

    explicit Split(f32 value) {
#if __CUDA_ARCH__ >= 900
        asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(high) : "f"(value));
#else
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high) : "f"(value));
#endif
        low = __float_as_uint(value - __uint_as_float(high));
    }
};

inline void multiply_add_tf32(f32 (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b_top, u32 b_bottom) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b_top), "r"(b_bottom));
}

// Of each 8 terms a lane has two, in two rows. Which two does not matter, as long as the right factor agrees.
template <> struct Factor<f32> {
    f32 values[8];

    Factor() = default;
    explicit Factor(Sums sums) {
        EACH(i, 8) values[i] = sums[i];
    }

    f32 operator[](int i) const {
        return values[i];
    }

    template <int PITCH> void load(const f32 *chunk) {
        EACH(step, 2) {
            u32 parts[4];
            load_matrices<false>(parts, chunk + lane() % 16 * PITCH + lane() / 16 * PACK + 8 * step);
            EACH(i, 4) values[4 * step + i % 2 * 2 + i / 2] = __uint_as_float(parts[i]);
        }
    }

    // `right` has the lane's two terms of each 8. The tensor cores round their sums towards zero, which would
    // add up along a sequence, so they are given only short ones.
    void add_product(f32 (&sums)[4], const f32 (&right)[4]) const {
        f32 part[4] = {};
        EACH(step, 2) {
            const f32 *own = values + 4 * step;
            Split a0(own[0]), a1(own[2]), a2(own[1]), a3(own[3]), top(right[2 * step]),
                bottom(right[2 * step + 1]);
            if constexpr (!TF32) {
                multiply_add_tf32(part, a0.low, a1.low, a2.low, a3.low, top.high, bottom.high);
                multiply_add_tf32(part, a0.high, a1.high, a2.high, a3.high, top.low, bottom.low);
            }
            multiply_add_tf32(TF32 ? sums : part, a0.high, a1.high, a2.high, a3.high, top.high, bottom.high);
        }
        if constexpr (!TF32) EACH(i, 4) sums[i] += part[i];
    }

    template <int PITCH> void add_dot_products(Sums &sums, const f32 *chunk) const {
        // Splitting the rows once for all chunks would take twice the registers.
        Factor own = *this;
        EACH(i, 8) if (!TF32) asm volatile("" : "+f"(own.values[i]));
        EACH(half, 2) {
            u32 parts[4];
            f32 right[4];
            load_matrices<false>(parts, chunk + (8 * half + lane() % 8) * PITCH + lane() / 8 * PACK);
            EACH(i, 4) right[i] = __uint_as_float(parts[i]);
            own.add_product(sums.halves[half], right);
        }
    }

    template <int PITCH> void add_weighted(Sums &sums, const f32 *chunk) const {
        const f32 *first = chunk + lane() % 4 * 2 * PITCH + lane() / 4;
        EACH(half, 2) {
            f32 right[4];
            EACH(i, 4) right[i] = first[(i / 2 * 8 + i % 2) * PITCH + 8 * half];
            add_product(sums.halves[half], right);
        }
    }
};
