/*
 * The maps of one compute dtype. maps.h includes this once for each, having defined the type T, its unsigned
 * form U, its ARITHMETIC_ROWS, and TYPED, which gives a name its suffix. A profile shows map_ADD_F32 and so
 * on.
 */

/* One element. The opcode is a constant, so only its own case is left. */

#define RETURN_ROW(name, arity, expression)                                                                  \
    case BXI_##name: return (expression);

SPECIALISED T TYPED(calculate)(const bxi_opcode opcode, T a, T b) {
    switch (opcode) {
        ARITHMETIC_ROWS(RETURN_ROW)
    default: return 0;
    }
}

SPECIALISED I32 TYPED(compare)(const bxi_opcode opcode, T a, T b) {
    switch (opcode) {
        BXI_COMPARISON_ROWS(RETURN_ROW)
    default: return 0;
    }
}

/* An operand that does not vary along a row is read once, before the row's results may overwrite it. */
SPECIALISED void TYPED(map_rows)(const bxi_opcode opcode, const bxi_tile *tiles, int64_t height,
                                 int64_t width, const int arity, const bool a_varies, const bool b_varies) {
    EACH_ROW(y, height) {
        const T *as = ROW_OF(T, tiles[1], y), *bs = ROW_OF(T, tiles[arity], y), first_a = *as, first_b = *bs;
        if (bxi_opcode_is_comparison(opcode)) {
            I32 *out = ROW_OF(I32, tiles[0], y);
            EACH_LANE(x, width)
            out[x] = TYPED(compare)(opcode, a_varies ? as[x] : first_a, b_varies ? bs[x] : first_b);
        } else {
            T *out = ROW_OF(T, tiles[0], y);
            EACH_LANE(x, width)
            out[x] = TYPED(calculate)(opcode, a_varies ? as[x] : first_a, b_varies ? bs[x] : first_b);
        }
    }
}

SPECIALISED void TYPED(map)(const bxi_opcode opcode, const int arity, const bxi_tile *tiles, int64_t height,
                            int64_t width) {
    const bool varies = true, is_fixed = false;
    if (arity == 1 || !tiles[2].column)
        TYPED(map_rows)(opcode, tiles, height, width, arity, varies, is_fixed);
    else if (!tiles[1].column)
        TYPED(map_rows)(opcode, tiles, height, width, arity, is_fixed, varies);
    else
        TYPED(map_rows)(opcode, tiles, height, width, arity, varies, varies);
}

#define DEFINE_MAP(name, arity, expression)                                                                  \
    TILE_MAP(TYPED(map_##name)) {                                                                            \
        TYPED(map)(BXI_##name, arity, tiles, height, width);                                                 \
    }

ARITHMETIC_ROWS(DEFINE_MAP)
BXI_COMPARISON_ROWS(DEFINE_MAP)

/* A step is 1 for an operand that varies along a row, and 0 for one that does not. */
SPECIALISED void TYPED(choose_rows)(const bxi_tile *tiles, int64_t height, int64_t width, int64_t a_step,
                                    int64_t b_step, int64_t c_step) {
    EACH_ROW(y, height) {
        T *out = ROW_OF(T, tiles[0], y);
        const I32 *as = ROW_OF(I32, tiles[1], y), first_a = *as;
        const T *bs = ROW_OF(T, tiles[2], y), *cs = ROW_OF(T, tiles[3], y), first_b = *bs, first_c = *cs;
        EACH_LANE(x, width) {
            T b = b_step ? bs[x] : first_b, c = c_step ? cs[x] : first_c;
            out[x] = (a_step ? as[x] : first_a) ? b : c;
        }
    }
}

TILE_MAP(TYPED(map_WHERE)) {
    const int64_t b_step = tiles[2].column, c_step = tiles[3].column;
    if (!tiles[1].column)
        TYPED(choose_rows)(tiles, height, width, 0, b_step, c_step);
    else if (b_step && c_step)
        TYPED(choose_rows)(tiles, height, width, 1, 1, 1);
    else if (b_step)
        TYPED(choose_rows)(tiles, height, width, 1, 1, 0);
    else if (c_step)
        TYPED(choose_rows)(tiles, height, width, 1, 0, 1);
    else
        TYPED(choose_rows)(tiles, height, width, 1, 0, 0);
}

#ifndef OTHER_MAPS
#define OTHER_MAPS
#endif

#define LIST_MAP(name, arity, expression) [BXI_##name] = TYPED(map_##name),

static bxi_tile_map *const TYPED(maps)[BXI_OPCODE_COUNT] = {
    [BXI_WHERE] = TYPED(map_WHERE), ARITHMETIC_ROWS(LIST_MAP) BXI_COMPARISON_ROWS(LIST_MAP) OTHER_MAPS};

#undef T
#undef U
#undef TYPED
#undef OTHER_MAPS
