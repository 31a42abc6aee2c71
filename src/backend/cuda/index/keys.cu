// Sorting and selection work on keys: unsigned integers whose order is that of the elements.

constexpr int DIGITS = 1 << BXI_SORT_DIGIT_BITS;
static_assert(DIGITS == BXI_CUDA_BLOCK, "a block has a thread for each value of a digit");

template <class T> constexpr Unsigned<T> SIGN = (Unsigned<T>)1 << (8 * sizeof(T) - 1);
template <class T> constexpr Unsigned<T> ALL_BITS = SIGN<T> | (SIGN<T> - 1);

// A key has as many bits as its element. The two zeros share one, and every NaN has the largest.
template <class T> Unsigned<T> key_of(T element) {
    using Key = Unsigned<T>;
    if constexpr (is_float<T>) {
        constexpr int FRACTION_BITS = is_same<T, f64> ? 52 : is_same<T, f32> ? 23 : is_same<T, f16> ? 10 : 7;
        constexpr Key INFINITE = SIGN<T> - ((Key)1 << FRACTION_BITS);
        Key bits;
        if constexpr (is_same<T, f64>)
            bits = __double_as_longlong(element);
        else if constexpr (is_same<T, f32>)
            bits = __float_as_uint(element);
        else
            bits = (Key)element;
        Key magnitude = bits & ~SIGN<T>;
        return magnitude > INFINITE ? ALL_BITS<T>
               : bits & SIGN<T>     ? SIGN<T> - magnitude
                                    : SIGN<T> + magnitude;
    } else if constexpr (is_same<T, u8> || is_same<T, boolean>) {
        return widen(element);
    } else {
        return ((Key)element ^ SIGN<T>)&ALL_BITS<T>;
    }
}

template <class T> bool is_shared_key(Unsigned<T> key) {
    return is_float<T> && (key == SIGN<T> || key == ALL_BITS<T>);
}

// The inverse of key_of, for a key that is not shared.
template <class T> T element_of(Unsigned<T> key) {
    if constexpr (is_float<T>) {
        Unsigned<T> bits = key > SIGN<T> ? key - SIGN<T> : (SIGN<T> - key) | SIGN<T>;
        if constexpr (is_same<T, f64>)
            return __longlong_as_double(bits);
        else if constexpr (is_same<T, f32>)
            return __uint_as_float(bits);
        else
            return (T)bits;
    } else {
        return (T)(is_same<T, u8> || is_same<T, boolean> ? key : key ^ SIGN<T>);
    }
}

template <class Key> u32 digit_of(Key key, int shift) {
    return (u32)(key >> shift) % DIGITS;
}
