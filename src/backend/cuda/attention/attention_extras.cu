// What attention's kernels share for its optional parts.

// ---- Dropout, as bxi_attention_attrs defines it. A weight's draw takes one multiplication ----

struct Draws {
    enum Stream {
        QUERIES,
        KEYS
    };
    u64 key;

    Draws() = default;
    Draws(i64 seed, Stream stream) : key(quick_key(seed, stream)) {
    }

    u32 operator[](int number) const {
        return quick_hash(key, (u32)number) | 1;
    }
};

inline bool is_kept(u32 query_draw, u32 key_draw, int keep_below) {
    return (int)(query_draw * key_draw) < keep_below;
}

// ---- A bias and its gradient ----

// Stores the first `count` of two neighbours, if it is positive.
template <class Element> void store_pair(Element *to, f32 first, f32 second, int count) {
    Pack<Element, 2> pair = pack<Element>({first, second});
    if (count >= 2 && (u64)to % sizeof pair == 0) {
        *(Pack<Element, 2> *)to = pair;
    } else {
        EACH(i, 2) if (i < count) to[i] = pair.get(i);
    }
}
