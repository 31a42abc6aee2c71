/* The matrix products for the type T, whose vectors are VECTOR. gemm.h includes this once for each. */

SPECIALISED VECTOR TYPED(load_lanes)(const T *source, int64_t lanes) {
    return (VECTOR)load_words(source, lanes * WORDS_IN(T));
}

/* ---- A matrix times one vector, which reads the matrix once and as it lies ---- */

SPECIALISED void TYPED(store_total)(const bxi_gemm_problem *product, int64_t row, T total) {
    T *out = ROW_OF(T, product->c, row);
    *out = product->accumulate ? *out + total : total;
}

SPECIALISED T TYPED(add_lanes)(VECTOR lanes) {
    typedef T quarter __attribute__((vector_size(16)));
    union {
        VECTOR whole;
        quarter parts[VECTOR_BYTES / 16];
    } split = {lanes};
    quarter sum = split.parts[0];
    UNROLLED(i, VECTOR_BYTES / 16 - 1) sum += split.parts[i + 1];
    T total = sum[0];
    UNROLLED(i, (int64_t)(sizeof sum / sizeof total) - 1) total += sum[i + 1];
    return total;
}

SPECIALISED void TYPED(dot_rows)(const bxi_gemm_problem *product, int64_t top, const int rows) {
    VECTOR sums[DOT_ROWS];
    UNROLLED(i, rows) sums[i] = (VECTOR){0};
    for (int64_t k = 0; k < product->k; k += LANES_OF(T)) {
        int64_t lanes = bxi_smaller(LANES_OF(T), product->k - k);
        VECTOR b = TYPED(load_lanes)((T *)product->b.data + k, lanes);
        UNROLLED(i, rows) sums[i] += TYPED(load_lanes)(ROW_OF(T, product->a, top + i) + k, lanes) * b;
    }
    UNROLLED(i, rows) TYPED(store_total)(product, top + i, TYPED(add_lanes)(sums[i]));
}

/* a's rows and b are contiguous. */
static void TYPED(multiply_by_rows)(bxi_gemm_problem product) {
    int64_t top = 0;
    for (; top + DOT_ROWS <= product.m; top += DOT_ROWS) TYPED(dot_rows)(&product, top, DOT_ROWS);
    for (; top < product.m; top++) TYPED(dot_rows)(&product, top, 1);
}

/* a's columns are contiguous. */
static void TYPED(multiply_by_columns)(bxi_gemm_problem product) {
    for (int64_t top = 0; top < product.m; top += LANES_OF(T)) {
        int64_t lanes = bxi_smaller(LANES_OF(T), product.m - top);
        VECTOR sums[PARTIAL_SUMS] = {{0}};
        for (int64_t k = 0; k < product.k; k += PARTIAL_SUMS) UNROLLED(i, PARTIAL_SUMS) {
                if (k + i >= product.k) break;
                sums[i] += TYPED(load_lanes)((T *)product.a.data + top + (k + i) * product.a.column, lanes) *
                           *ROW_OF(T, product.b, k + i);
            }
        VECTOR totals = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        for (int64_t i = 0; i < lanes; i++) TYPED(store_total)(&product, top + i, totals[i]);
    }
}

/* Takes a product whose m or n is 1. False if its strides suit neither of the two above. */
static bool TYPED(multiply_vector)(bxi_gemm_problem product) {
    if (product.n > 1) product = transposed_product(&product);
    if (product.a.column == 1 && product.b.row == 1)
        TYPED(multiply_by_rows)(product);
    else if (product.a.row == 1)
        TYPED(multiply_by_columns)(product);
    else
        return false;
    return true;
}

/* ---- Two matrices: two vectors' width of b is packed, and meets a few rows of a at a time ---- */

typedef union TYPED(panel_row) {
    VECTOR vectors[2];
    T lanes[2 * (VECTOR_BYTES / sizeof(T))];
} TYPED(panel_row);

SPECIALISED void TYPED(multiply_block)(const bxi_gemm_problem *part, const TYPED(panel_row) * panel,
                                       int64_t top, const int rows) {
    VECTOR low[BLOCK_ROWS] = {{0}}, high[BLOCK_ROWS] = {{0}};
    for (int64_t k = 0; k < part->k; k++) {
        UNROLLED(i, rows) {
            T a = ROW_OF(T, part->a, top + i)[k * part->a.column];
            low[i] += a * panel[k].vectors[0];
            high[i] += a * panel[k].vectors[1];
        }
    }
    UNROLLED(i, rows) {
        TYPED(panel_row) sums = {{low[i], high[i]}};
        T *out = ROW_OF(T, part->c, top + i);
        for (int64_t j = 0, x = 0; j < 2 && x < part->n; j++, x += LANES_OF(T)) {
            int64_t lanes = bxi_smaller(LANES_OF(T), part->n - x);
            if (part->accumulate) sums.vectors[j] += TYPED(load_lanes)(out + x, lanes);
            store_words(out + x, (F32_vector)sums.vectors[j], lanes * WORDS_IN(T));
        }
    }
}

static void TYPED(multiply_panel)(bxi_gemm_problem part) {
    TYPED(panel_row) panel[PANEL_DEPTH];
    EACH_ROW(k, part.k) {
        const T *b = ROW_OF(T, part.b, k);
        panel[k].vectors[0] = panel[k].vectors[1] = (VECTOR){0};
        if (part.b.column == 1) {
            const int64_t lanes = LANES_OF(T);
            panel[k].vectors[0] = TYPED(load_lanes)(b, bxi_smaller(lanes, part.n));
            if (part.n > lanes) panel[k].vectors[1] = TYPED(load_lanes)(b + lanes, part.n - lanes);
            continue;
        }
        for (int64_t x = 0; x < part.n; x++) panel[k].lanes[x] = b[x * part.b.column];
    }
    int64_t top = 0;
    for (; top + BLOCK_ROWS <= part.m; top += BLOCK_ROWS)
        TYPED(multiply_block)(&part, panel, top, BLOCK_ROWS);
    for (; top < part.m; top++) TYPED(multiply_block)(&part, panel, top, 1);
}

static void TYPED(multiply)(const bxi_gemm_problem *product) {
    if ((product->m == 1 || product->n == 1) && TYPED(multiply_vector)(*product)) return;
    const int64_t width = sizeof(TYPED(panel_row)) / sizeof(T);
    for (int64_t k = 0; k < product->k; k += PANEL_DEPTH)
        for (int64_t left = 0; left < product->n; left += width) {
            bxi_gemm_problem part = *product;
            part.k = bxi_smaller(PANEL_DEPTH, product->k - k);
            part.n = bxi_smaller(width, product->n - left);
            part.a.data = (T *)part.a.data + k * part.a.column;
            part.b.data = ROW_OF(T, part.b, k) + left * part.b.column;
            part.c.data = (T *)part.c.data + left;
            part.accumulate |= k > 0;
            TYPED(multiply_panel)(part);
        }
}

#undef T
#undef VECTOR
#undef TYPED
