// What every kernel uses. Sources are compiled with functions on the device by default, and without headers.

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// A kernel that is a template takes its parameters by name, from the struct `Given` that the launcher writes.
#define TYPE(name) class name = typename Given::name
#define NUMBER(name) int name = Given::name

// Lets a kernel's parameter be indexed, or its address taken, where it is rather than in each thread's copy.
#if __CUDA_ARCH__ >= 700
#define IN_PLACE __grid_constant__
#else
#define IN_PLACE
#endif

template <bool FIRST, class A, class B> struct Choice { using type = A; };
template <class A, class B> struct Choice<false, A, B> { using type = B; };
template <bool FIRST, class A, class B> using Choose = typename Choice<FIRST, A, B>::type;

// Passes a lambda a flag that is known at compile time.
template <bool VALUE> struct Known { static constexpr bool value = VALUE; };

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

// ---- Dtypes ----

using f64 = double;
using f32 = float;
enum class f16 : unsigned short {
};
enum class bf16 : unsigned short {
};
enum class e4m3 : unsigned char {
};
using i64 = long long;
using i32 = int;
using i8 = signed char;
using u8 = unsigned char;
enum class boolean : unsigned char {
};
using u64 = unsigned long long;
using u32 = unsigned;

template <class T> constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T>
constexpr bool is_float = is_half<T> || is_same<T, e4m3> || is_same<T, f32> || is_same<T, f64>;

// The type that arithmetic on T happens in.
template <class T> using Wide = Choose<(sizeof(T) < 4), Choose<is_float<T>, f32, i32>, T>;
template <class T> using Unsigned = Choose<sizeof(T) == 8, u64, u32>;

template <class T> Wide<T> highest() {
    if constexpr (is_float<T>)
        return __int_as_float(0x7f800000);
    else if constexpr (is_same<T, u8> || is_same<T, boolean>)
        return is_same<T, u8> ? 255 : 1;
    else
        return (Wide<T>)((1ULL << (8 * sizeof(T) - 1)) - 1);
}

template <class T> Wide<T> lowest() {
    if constexpr (is_same<T, u8> || is_same<T, boolean>) return 0;
    return -highest<T>() - (is_float<T> ? 0 : 1);
}

// The bits of two f16 for those of two e4m3, in the lower half of `pair`.
inline u32 e4m3_pair_as_f16(u32 pair) {
    u32 halves = 0;
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((unsigned short)pair));
#else
    EACH(i, 2) {
        u32 byte = pair >> 8 * i, magnitude = byte & 0x7f;
        f32 value = magnitude < 8 ? magnitude * 0x1p-9F : __uint_as_float((magnitude << 20) + (120U << 23));
        unsigned short half = 0x7fff;
        if (magnitude != 0x7f) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
        halves |= (half | (byte & 0x80) << 8) << 16 * i;
    }
#endif
    return halves;
}

// The bits of two e4m3, `low` in the lower byte. They saturate.
inline u32 round_e4m3_pair(f32 low, f32 high) {
    unsigned short pair = 0;
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
#else
    EACH(i, 2) {
        f32 value = i ? high : low, magnitude = fminf(fabsf(value), 448);
        u32 bits = __float_as_uint(magnitude);
        u32 byte = magnitude < 0x1p-6F ? __float2uint_rn(magnitude * 0x1p9F)
                                       : (bits - (120U << 23) + 0x7ffff + (bits >> 20 & 1)) >> 20;
        pair |= (value != value ? 0x7f : byte | (__float_as_uint(value) >> 24 & 0x80)) << 8 * i;
    }
#endif
    return pair;
}

template <class T> Wide<T> widen(T value) {
    if constexpr (is_same<T, e4m3>) {
        return widen((f16)(unsigned short)e4m3_pair_as_f16((u8)value));
    } else if constexpr (is_same<T, f16>) {
        f32 result;
        asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"((unsigned short)value));
        return result;
    } else if constexpr (is_same<T, bf16>) {
        return __uint_as_float((u32)value << 16);
    } else if constexpr (is_same<T, boolean>) {
        return (u8)value != 0;
    } else {
        return value;
    }
}

// The bits of two half-precision numbers, `low` in the lower half.
template <class T> u32 round_pair(f32 low, f32 high) {
    u32 bits;
#if __CUDA_ARCH__ >= 800
    if constexpr (is_same<T, f16>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
#else
    unsigned short halves[2];
    EACH(i, 2) {
        f32 value = i ? high : low;
        bits = __float_as_uint(value);
        if constexpr (is_same<T, f16>)
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(halves[i]) : "f"(value));
        else
            halves[i] = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    bits = halves[0] | (u32)halves[1] << 16;
#endif
    return bits;
}

// Converts as a cast does: floats round to nearest, and saturate as integers; integers wrap.
template <class T, class From> T narrow(From value) {
    if constexpr (is_same<T, boolean>) {
        return (T)(value != 0);
    } else if constexpr (is_same<T, e4m3>) {
        return (T)(u8)round_e4m3_pair((f32)value, 0);
    } else if constexpr (is_half<T>) {
        return (T)round_pair<T>((f32)value, 0);
    } else if constexpr (is_float<T> || !is_float<From>) {
        return (T)value;
    } else {
        if (value >= (From)highest<T>()) return (T)highest<T>();
        return value > (From)lowest<T>() ? (T)(Wide<T>)value : value == value ? (T)lowest<T>() : (T)0;
    }
}

// ---- Packs: neighbouring elements that move together ----

constexpr int alignment_for(int bytes) {
    return bytes % 16 == 0 ? 16 : bytes & -bytes;
}

// Small elements stay in whole words, so that nothing waits for a load before the first use of its value.
template <class T, int N> struct alignas(alignment_for(N * sizeof(T))) Pack {
    static constexpr int PER_WORD = sizeof(T) < 4 && N * sizeof(T) % 4 == 0 ? 4 / sizeof(T) : 1;
    static constexpr int BITS = 8 * sizeof(T);
    Choose<(PER_WORD > 1), u32, T> words[N / PER_WORD];

    Wide<T> operator[](int i) const {
        if constexpr (is_same<T, bf16> && PER_WORD > 1)
            return __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
        else
            return widen(get(i));
    }

    T get(int i) const {
        if constexpr (PER_WORD > 1)
            return (T)(words[i / PER_WORD] >> i % PER_WORD * BITS);
        else
            return words[i];
    }

    // Elements are set in order.
    void set(int i, T value) {
        if constexpr (PER_WORD > 1) {
            u32 bits = ((u32)value & ((1U << BITS) - 1)) << i % PER_WORD * BITS;
            words[i / PER_WORD] = i % PER_WORD ? words[i / PER_WORD] | bits : bits;
        } else {
            words[i] = value;
        }
    }
};

template <class T, class From, int N> Pack<T, N> pack(const From (&values)[N]) {
    Pack<T, N> result;
    if constexpr (is_half<T> && N % 2 == 0) {
        EACH(i, N / 2) result.words[i] = round_pair<T>((f32)values[2 * i], (f32)values[2 * i + 1]);
    } else if constexpr (is_same<T, e4m3> && N % 4 == 0) {
        EACH(i, N / 4)
        result.words[i] = round_e4m3_pair((f32)values[4 * i], (f32)values[4 * i + 1]) |
                          round_e4m3_pair((f32)values[4 * i + 2], (f32)values[4 * i + 3]) << 16;
    } else {
        EACH(i, N) result.set(i, narrow<T>(values[i]));
    }
    return result;
}

template <int N, int ACCESS, class T, class Offset> Pack<T, N> load(const T *first, Offset stride) {
    if constexpr (ACCESS == BXI_ACCESS_PACKED) return *(const Pack<T, N> *)first;
    Pack<T, N> result;
    EACH(i, N) result.set(i, first[ACCESS == BXI_ACCESS_SAME ? 0 : i * stride]);
    return result;
}

template <int ACCESS, class T, int N, class Offset> void store(T *first, Offset stride, Pack<T, N> values) {
    if constexpr (ACCESS == BXI_ACCESS_PACKED) {
        *(Pack<T, N> *)first = values;
    } else {
        EACH(i, N) first[i * stride] = values.get(i);
    }
}

// ---- Indices. `Offset` is i32 where every count and offset fits, and otherwise i64 ----

// Divides `number` by the axis's size, and gives the remainder.
template <class Count> Count peel(Count &number, const bxi_cuda_axis &axis) {
    Count whole = number;
    if (sizeof(Count) == 4 || ((u64)whole | (u64)axis.size) >> 31 == 0)
        number = (__umulhi((u32)whole, axis.multiplier) + (u32)whole) >> axis.shift;
    else
        number = whole / (Count)axis.size;
    return whole - number * (Count)axis.size;
}

template <class Offset> Unsigned<Offset> thread_number() {
    return (Unsigned<Offset>)blockIdx.x * blockDim.x + threadIdx.x;
}

template <class T> T smaller(T a, T b) {
    return a < b ? a : b;
}

template <class T> T larger(T a, T b) {
    return a > b ? a : b;
}

template <class T> T clamp(T value, T low, T high) {
    return smaller(larger(value, low), high);
}

// Lets the next kernel get ready, then waits until the one before has finished. See bxi_kernel_spec.
inline void await_predecessor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// ---- Folds ----

struct Sum {
    template <class T> static T identity() {
        return 0;
    }
    template <class T> static T fold(T a, T b) {
        using Wrapping = Choose<is_float<T>, T, Unsigned<T>>;
        return (T)((Wrapping)a + (Wrapping)b);
    }
};

struct Product {
    template <class T> static T identity() {
        return 1;
    }
    template <class T> static T fold(T a, T b) {
        using Wrapping = Choose<is_float<T>, T, Unsigned<T>>;
        return (T)((Wrapping)a * (Wrapping)b);
    }
};

struct Maximum {
    template <class T> static T identity() {
        return lowest<T>();
    }
    template <class T> static T fold(T a, T b) {
#if __CUDA_ARCH__ >= 800
        if constexpr (is_same<T, f32>) {
            asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
            return a;
        }
#endif
        return (a > b) | (a != a) ? a : b;
    }
};

struct Minimum {
    template <class T> static T identity() {
        return highest<T>();
    }
    template <class T> static T fold(T a, T b) {
#if __CUDA_ARCH__ >= 800
        if constexpr (is_same<T, f32>) {
            asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
            return a;
        }
#endif
        return (a < b) | (a != a) ? a : b;
    }
};

// Folds along x, for every thread to see. blockDim.x divides a warp or is a multiple of one, and the block is
// made of whole warps, all of which call this.
template <class Fold, class T> T fold_along_x(T value) {
    EACH(level, 5) {
        unsigned distance = BXI_CUDA_WARP / 2 >> level;
        if (distance < blockDim.x) value = Fold::fold(value, __shfl_xor_sync(~0U, value, distance));
    }
    if (blockDim.x <= BXI_CUDA_WARP) return value;

    __shared__ T of_warps[BXI_CUDA_LARGEST_BLOCK / BXI_CUDA_WARP];
    unsigned warps = blockDim.x / BXI_CUDA_WARP;
    T *mine = of_warps + threadIdx.y * warps;
    __syncthreads();
    if (threadIdx.x % BXI_CUDA_WARP == 0) mine[threadIdx.x / BXI_CUDA_WARP] = value;
    __syncthreads();
    if (warps > 4) {
        constexpr unsigned MOST_WARPS = BXI_CUDA_LARGEST_BLOCK / BXI_CUDA_WARP;
        unsigned warp = threadIdx.x % MOST_WARPS;
        value = warp < warps ? mine[warp] : Fold::template identity<T>();
        EACH(level, 4) value = Fold::fold(value, __shfl_xor_sync(~0U, value, MOST_WARPS / 2 >> level));
        return value;
    }
    value = mine[0];
#pragma unroll 1
    for (unsigned warp = 1; warp < warps; warp++) value = Fold::fold(value, mine[warp]);
    return value;
}

// ---- What the expressions of loop programs call ----

// A product that is never contracted into a fused multiply-add.
inline f32 rounded_product(f32 a, f32 b) {
    return __fmul_rn(a, b);
}

inline f64 rounded_product(f64 a, f64 b) {
    return __dmul_rn(a, b);
}

// Three instructions rather than exp's eight. Squaring reaches the subnormal numbers, which the hardware
// flushes.
inline f32 exp_of_gap(f32 gap) {
    constexpr f32 HALF_LOG2_E = 0.72134752f;
    f32 root;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(gap * HALF_LOG2_E));
    return rounded_product(root, root);
}

inline f64 exp_of_gap(f64 gap) {
    return exp(gap);
}

inline i64 integer_power(i64 base, i64 exponent) {
    if (exponent < 0) return base == -1 ? 1 - 2 * (exponent & 1) : base == 1;
    u64 power = 1;
    for (u64 factor = base; exponent; exponent /= 2, factor *= factor) power *= exponent & 1 ? factor : 1;
    return (i64)power;
}

// BXI_PHILOX.
inline i64 philox(i64 key, i64 high, i64 low) {
    u32 k0 = (u32)key, k1 = (u32)(key >> 32);
    u32 c0 = (u32)low, c1 = (u32)(low >> 32), c2 = (u32)high, c3 = (u32)(high >> 32);
    EACH(round, 10) {
        u64 first = (u64)0xD2511F53U * c0, second = (u64)0xCD9E8D57U * c2;
        c0 = (u32)(second >> 32) ^ c1 ^ k0;
        c2 = (u32)(first >> 32) ^ c3 ^ k1;
        c1 = (u32)second;
        c3 = (u32)first;
        k0 += 0x9E3779B9U;
        k1 += 0xBB67AE85U;
    }
    return (i64)(((u64)c1 << 32 | c0) & ~0ULL >> 1);
}

// BXI_QUICK_DRAW, in its two steps.
inline u64 quick_key(u64 seed, u64 stream) {
    u64 key = seed * 0xD6E8FEB86659FD93ULL + (stream + 1) * 0x9E3779B97F4A7C15ULL;
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9ULL;
    key = (key ^ key >> 27) * 0x94D049BB133111EBULL;
    return key ^ key >> 31;
}

inline u32 quick_hash(u64 key, u64 element) {
    u32 bits = (u32)element * 0x9E3779B9U + (u32)key;
    bits = (bits ^ bits >> 16 ^ (u32)(element >> 32)) * 0x21F0AAADU + (u32)(key >> 32);
    return (bits ^ bits >> 15) * 0x735A2D97U;
}

inline i64 quick_draw(i64 seed, i64 stream, i64 element) {
    return quick_hash(quick_key(seed, stream), element);
}
