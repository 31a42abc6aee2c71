// Sorting and selection work on keys: unsigned integers whose order is that of the elements.

constexpr int DIGITS = 1 << BXI_SORT_DIGIT_BITS;
static_assert(DIGITS == BXI_CUDA_BLOCK, "a block has a thread for each value of a digit");

// A key has as many bits as its element. The two zeros share one, and every NaN has the largest.
template <class T> Unsigned<T> key_of(T element) {
    using Key = Unsigned<T>;
    constexpr Key SIGN = (Key)1 << (8 * sizeof(T) - 1), ALL = SIGN | (SIGN - 1);
    if constexpr (is_float<T>) {
        constexpr int FRACTION_BITS = is_same<T, f64> ? 52 : is_same<T, f32> ? 23 : is_same<T, f16> ? 10 : 7;
        constexpr Key INFINITE = SIGN - ((Key)1 << FRACTION_BITS);
        Key bits;
        if constexpr (is_same<T, f64>)
            bits = __double_as_longlong(element);
        else if constexpr (is_same<T, f32>)
            bits = __float_as_uint(element);
        else
            bits = (Key)element;
        Key magnitude = bits & ~SIGN;
        return magnitude > INFINITE ? ALL : bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
    } else if constexpr (is_same<T, u8> || is_same<T, boolean>) {
        return widen(element);
    } else {
        return ((Key)element ^ SIGN) & ALL;
    }
}

template <class Key> u32 digit_of(Key key, int shift) {
    return (u32)(key >> shift) % DIGITS;
}
