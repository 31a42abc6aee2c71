/* libmvec's maps for the type T, such as library_LOG_F32. libmvec.h includes this once for each type. */

#define VECTOR TYPED(vector)
typedef T VECTOR __attribute__((vector_size(VECTOR_BYTES)));
typedef VECTOR TYPED(unary)(VECTOR a);
typedef VECTOR TYPED(binary)(VECTOR a, VECTOR b);

/* Lanes beyond `count` repeat the first, so that they are no harder for the function than it is. */
SPECIALISED VECTOR TYPED(load)(const bxi_tile *tile, int64_t y, int64_t x, int64_t count) {
    const T *source = ROW_OF(T, *tile, y) + x * tile->column;
    VECTOR lanes = *source - (VECTOR){0};
    if (tile->column) memcpy(&lanes, source, (size_t)count * sizeof *source);
    return lanes;
}

/* In this and the next, one of the two functions is NULL. */
SPECIALISED void TYPED(call_once)(TYPED(unary) * unary, TYPED(binary) * binary, const bxi_tile *tiles,
                                  int64_t y, int64_t x, int64_t count) {
    VECTOR a = TYPED(load)(&tiles[1], y, x, count);
    VECTOR result = unary ? unary(a) : binary(a, TYPED(load)(&tiles[2], y, x, count));
    memcpy(ROW_OF(T, tiles[0], y) + x, &result, (size_t)count * sizeof(T));
}

SPECIALISED void TYPED(call_for_tile)(TYPED(unary) * unary, TYPED(binary) * binary, const bxi_tile *tiles,
                                      int64_t height, int64_t width) {
    const int64_t lanes = VECTOR_BYTES / sizeof(T);
    EACH_ROW(y, height) {
        int64_t x = 0;
        for (; x + lanes <= width; x += lanes) TYPED(call_once)(unary, binary, tiles, y, x, lanes);
        if (x < width) TYPED(call_once)(unary, binary, tiles, y, x, width - x);
    }
}

#define DEFINE_LIBRARY_MAP(name, function)                                                                   \
    TYPED(unary) TYPED(bxi_libmvec_##name) __asm__(SYMBOL("v", #function));                                  \
    TILE_MAP(TYPED(library_##name)) {                                                                        \
        TYPED(call_for_tile)(TYPED(bxi_libmvec_##name), NULL, tiles, height, width);                         \
    }

LIBRARY_ROWS(DEFINE_LIBRARY_MAP)

TYPED(binary) TYPED(bxi_libmvec_POW) __asm__(SYMBOL("vv", "pow"));
TYPED(binary) TYPED(bxi_libmvec_ATAN2) __asm__(SYMBOL("vv", "atan2"));

TILE_MAP(TYPED(library_POW)) {
    TYPED(call_for_tile)(NULL, TYPED(bxi_libmvec_POW), tiles, height, width);
}

TILE_MAP(TYPED(library_ATAN2)) {
    TYPED(call_for_tile)(NULL, TYPED(bxi_libmvec_ATAN2), tiles, height, width);
}

#define LIST_LIBRARY_MAP(name, function) [BXI_##name] = TYPED(library_##name),

static bxi_tile_map *const TYPED(library_maps)[BXI_OPCODE_COUNT] = {[BXI_EXP] = EXP_MAP,
                                                                    [BXI_POW] = TYPED(library_POW),
                                                                    [BXI_ATAN2] = TYPED(library_ATAN2),
                                                                    LIBRARY_ROWS(LIST_LIBRARY_MAP)};

#undef T
#undef TYPED
#undef VECTOR
#undef EXP_MAP
#undef SYMBOL
