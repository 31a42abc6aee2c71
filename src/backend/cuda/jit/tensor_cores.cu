// The instructions that kernels for tensor cores need beyond CUDA C++. They need compute capability 8.0.

extern __shared__ __align__(16) unsigned char shared_memory[];

inline u32 shared_address(const void *pointer) {
    return (u32)__cvta_generic_to_shared(pointer);
}

// Starts copying 16 aligned bytes to shared memory. Unless `present`, it reads nothing and writes zeros.
inline void copy_async(void *to, const void *from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(present ? 16 : 0)
                 : "memory");
}

// Waits for this thread's copies.
inline void await_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// Loads four 8x8 matrices of half-precision numbers. Lane l points to row l % 8 of matrix l / 8, and gets
// columns 2 * (l % 4) and the next, of row l / 4, of each matrix or of its transpose.
template <bool TRANSPOSED> void load_matrices(u32 (&parts)[4], const void *row) {
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                     : "r"(shared_address(row))
                     : "memory");
}

#define MULTIPLY_ADD(type)                                                                                   \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                              \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                           \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_top), "r"(b_bottom))

// sums [16, 8] += a [16, 16] times b [16, 8], each spread over the warp.
template <class T> void multiply_add(f32 (&sums)[4], const u32 (&a)[4], u32 b_top, u32 b_bottom) {
    if constexpr (is_same<T, f16>)
        MULTIPLY_ADD("f16");
    else
        MULTIPLY_ADD("bf16");
}

inline f32 fast_exp2(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

inline f32 fast_reciprocal(f32 x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
