/*
 * The functions of butterflies.h for numbers of type T. Swapping real and imaginary parts before and after a
 * transform gives its inverse, so all butterflies go forward.
 */

/* A complex number for each lane. */
#define Z TYPED(complex)
typedef struct Z {
    VECTOR re, im;
} Z;

#define PLUS(a, b) ((Z){(a).re + (b).re, (a).im + (b).im})
#define MINUS(a, b) ((Z){(a).re - (b).re, (a).im - (b).im})
#define OVER_I(a) ((Z){(a).im, -(a).re})
#define TIMES(a, b_re, b_im) ((Z){(a).re * (b_re) - (a).im * (b_im), (a).re * (b_im) + (a).im * (b_re)})

/* ---- Butterflies, on x[0], x[1] and so on ---- */

SPECIALISED void TYPED(of_four)(Z *y, Z a, Z b, Z c, Z d) {
    Z sum = PLUS(a, c), difference = MINUS(a, c), other_sum = PLUS(b, d), turned = OVER_I(MINUS(b, d));
    y[0] = PLUS(sum, other_sum);
    y[1] = PLUS(difference, turned);
    y[2] = MINUS(sum, other_sum);
    y[3] = MINUS(difference, turned);
}

SPECIALISED void TYPED(of_eight)(Z *x) {
    Z even[4], odd[4];
    TYPED(of_four)(even, x[0], x[2], x[4], x[6]);
    TYPED(of_four)(odd, x[1], x[3], x[5], x[7]);
    const T root = (T)M_SQRT1_2;
    odd[1] = (Z){(odd[1].re + odd[1].im) * root, (odd[1].im - odd[1].re) * root};
    odd[2] = OVER_I(odd[2]);
    odd[3] = (Z){(odd[3].im - odd[3].re) * root, (odd[3].im + odd[3].re) * -root};
    UNROLLED(k, 4) {
        x[k] = PLUS(even[k], odd[k]);
        x[k + 4] = MINUS(even[k], odd[k]);
    }
}

/* Bins k and radix - k share their products. `roots` are the radix's own, `stride` apart. */
SPECIALISED void TYPED(of_odd)(Z *x, int radix, const T *roots, int64_t stride) {
    Z sums[BXI_LARGEST_RADIX / 2 + 1], differences[BXI_LARGEST_RADIX / 2 + 1], first = x[0];
    _Pragma("GCC unroll 3") for (int j = 1; j <= radix / 2; j++) {
        sums[j] = PLUS(x[j], x[radix - j]);
        differences[j] = MINUS(x[j], x[radix - j]);
        x[0] = PLUS(x[0], sums[j]);
    }
    _Pragma("GCC unroll 3") for (int k = 1; k <= radix / 2; k++) {
        Z even = first, odd = {0};
        _Pragma("GCC unroll 3") for (int j = 1, turn = k; j <= radix / 2;
                                     j++, turn += turn + k < radix ? k : k - radix) {
            T cosine = roots[2 * stride * turn], sine = roots[2 * stride * turn + 1];
            even = (Z){even.re + sums[j].re * cosine, even.im + sums[j].im * cosine};
            odd = (Z){odd.re - differences[j].im * sine, odd.im + differences[j].re * sine};
        }
        x[k] = PLUS(even, odd);
        x[radix - k] = MINUS(even, odd);
    }
}

/* Splits each block of `span` points into `radix` blocks. */
SPECIALISED void TYPED(stage)(Z *points, int64_t length, int64_t span, int radix, const T *roots) {
    const int64_t gap = span / radix, stride = length / span;
    for (Z *block = points; block < points + length; block += span)
        for (int64_t j = 0; j < gap; j++) {
            Z x[BXI_LARGEST_RADIX];
            x[0] = block[j];
            _Pragma("GCC unroll 8") for (int q = 1; q < radix; q++) x[q] = block[j + q * gap];
            if (radix == 8) {
                TYPED(of_eight)(x);
            } else if (radix == 4) {
                TYPED(of_four)(x, x[0], x[1], x[2], x[3]);
            } else if (radix == 2) {
                Z sum = PLUS(x[0], x[1]);
                x[1] = MINUS(x[0], x[1]);
                x[0] = sum;
            } else {
                TYPED(of_odd)(x, radix, roots, gap * stride);
            }
            block[j] = x[0];
            _Pragma("GCC unroll 8") for (int q = 1; q < radix; q++) {
                const T *root = roots + 2 * j * q * stride;
                block[j + q * gap] = j ? TIMES(x[q], root[0], root[1]) : x[q];
            }
        }
}

static void TYPED(run_stages)(const bxi_fft_stages *stages, Z *points) {
    int64_t span = stages->length;
    for (int i = 0; i < stages->count; span /= stages->radices[i++]) {
        switch (stages->radices[i]) {
        case 8: TYPED(stage)(points, stages->length, span, 8, stages->roots); break;
        case 4: TYPED(stage)(points, stages->length, span, 4, stages->roots); break;
        case 2: TYPED(stage)(points, stages->length, span, 2, stages->roots); break;
        case 3: TYPED(stage)(points, stages->length, span, 3, stages->roots); break;
        case 5: TYPED(stage)(points, stages->length, span, 5, stages->roots); break;
        case 7: TYPED(stage)(points, stages->length, span, 7, stages->roots); break;
        default: TYPED(stage)(points, stages->length, span, stages->radices[i], stages->roots);
        }
    }
}

/* ---- Between memory and lanes ---- */

/* `count` neighbouring complex numbers. */
SPECIALISED Z TYPED(load_pairs)(const T *source, int64_t count) {
    VECTOR low = (VECTOR)load_words(source, bxi_smaller(2 * count, LANES) * WORDS_IN(T)), high = {0};
    if (2 * count > LANES)
        high = (VECTOR)load_words(source + LANES, bxi_smaller(2 * count - LANES, LANES) * WORDS_IN(T));
    return (Z){SHUFFLE(low, high, EVENS), SHUFFLE(low, high, ODDS)};
}

SPECIALISED void TYPED(store_pairs)(T *target, Z z, int64_t count) {
    STORE_LANES(T, target, SHUFFLE(z.re, z.im, LOW_HALVES), bxi_smaller(2 * count, LANES));
    if (2 * count > LANES)
        STORE_LANES(T, target + LANES, SHUFFLE(z.re, z.im, HIGH_HALVES),
                    bxi_smaller(2 * count - LANES, LANES));
}

SPECIALISED void TYPED(transpose)(VECTOR *square) {
    UNROLLED(round, __builtin_ctz(LANES)) {
        VECTOR zipped[LANES];
        UNROLLED(i, LANES / 2) {
            zipped[2 * i] = SHUFFLE(square[i], square[i + LANES / 2], LOW_HALVES);
            zipped[2 * i + 1] = SHUFFLE(square[i], square[i + LANES / 2], HIGH_HALVES);
        }
        UNROLLED(i, LANES) square[i] = zipped[i];
    }
}

/* `parts` has each point's two vectors in turn. */
static void TYPED(load_lines)(VECTOR *parts, const bxi_fft_lines *lines, int64_t length) {
    const T *source = lines->source;
    const int64_t line = 2 * lines->from.line, step = 2 * lines->from.step, count = lines->count,
                  swaps = lines->is_inverse;
    if (line == 2) {
        for (int64_t k = 0; k < length; k++) {
            Z z = TYPED(load_pairs)(source + k * step, count);
            parts[2 * k + swaps] = z.re;
            parts[2 * k + !swaps] = z.im;
        }
    } else if (step == 2) {
        for (int64_t first = 0; first < 2 * length; first += LANES) {
            VECTOR square[LANES];
            int64_t width = bxi_smaller(LANES, 2 * length - first);
            UNROLLED(j, LANES)
            square[j] = (VECTOR)load_words(source + (j < count ? j : 0) * line + first, width * WORDS_IN(T));
            TYPED(transpose)(square);
            UNROLLED(k, LANES) if (k < width) parts[(first + k) ^ swaps] = square[k];
        }
    } else {
        for (int64_t k = 0; k < 2 * length; k++)
            for (int64_t j = 0; j < LANES; j++)
                parts[k ^ swaps][j] = j < count ? source[j * line + k / 2 * step + k % 2] : 0;
    }
}

SPECIALISED Z TYPED(bin)(const Z *points, const int32_t *positions, int64_t k, T scale, bool swaps) {
    const VECTOR *parts = (const VECTOR *)&points[positions[k]];
    return (Z){parts[swaps] * scale, parts[!swaps] * scale};
}

static void TYPED(store_lines)(const Z *points, const bxi_fft_lines *lines, const bxi_fft_stages *stages) {
    T *target = lines->target, scale = (T)lines->scale;
    const int64_t line = 2 * lines->to.line, step = 2 * lines->to.step, count = lines->count,
                  length = stages->length;
    const int32_t *positions = stages->positions;
    const bool swaps = lines->is_inverse;
    if (line == 2) {
        for (int64_t k = 0; k < length; k++)
            TYPED(store_pairs)(target + k * step, TYPED(bin)(points, positions, k, scale, swaps), count);
    } else if (step == 2) {
        for (int64_t first = 0; first < length; first += LANES / 2) {
            VECTOR square[LANES];
            int64_t width = bxi_smaller(LANES / 2, length - first);
            UNROLLED(k, LANES / 2) {
                Z z = TYPED(bin)(points, positions, first + (k < width ? k : 0), scale, swaps);
                square[2 * k] = z.re;
                square[2 * k + 1] = z.im;
            }
            TYPED(transpose)(square);
            UNROLLED(j, LANES)
            if (j < count) STORE_LANES(T, target + j * line + 2 * first, square[j], 2 * width);
        }
    } else {
        for (int64_t k = 0; k < length; k++) {
            Z z = TYPED(bin)(points, positions, k, scale, swaps);
            for (int64_t j = 0; j < count; j++) {
                target[j * line + k * step] = z.re[j];
                target[j * line + k * step + 1] = z.im[j];
            }
        }
    }
}

static void TYPED(transform)(const bxi_fft_stages *stages, const bxi_fft_lines *lines, void *buffer) {
    Z *points = buffer;
    TYPED(load_lines)(buffer, lines, stages->length);
    TYPED(run_stages)(stages, points);
    for (int64_t k = 1; lines->twiddles && k < stages->length; k++) {
        Z twiddle = TYPED(load_pairs)((const T *)lines->twiddles + 2 * k * lines->twiddle_row, lines->count);
        Z *point = &points[stages->positions[k]];
        *point = TIMES(*point, twiddle.re, twiddle.im);
    }
    TYPED(store_lines)(points, lines, stages);
}

/* ---- Along one line ---- */

SPECIALISED Z TYPED(backwards)(Z z) {
    return (Z){SHUFFLE(z.re, z.re, BACKWARDS), SHUFFLE(z.im, z.im, BACKWARDS)};
}

/* Bins k and half - k are the even samples' bin, plus and minus the odd samples' times a root. */
SPECIALISED void TYPED(untangle_pair)(Z *front, Z *back, Z root, bool is_inverse) {
    const T share = is_inverse ? 1 : (T)0.5, sense = is_inverse ? -share : share;
    Z even = {(front->re + back->re) * share, (front->im - back->im) * share};
    Z odd = {front->re - back->re, front->im + back->im};
    odd = TIMES(odd, root.im * share, root.re * -sense);
    *front = PLUS(even, odd);
    *back = (Z){even.re - odd.re, odd.im - even.im};
}

static void TYPED(untangle)(void *target, const void *source, const void *roots, int64_t half,
                            bool is_inverse) {
    const T *in = source, *table = roots, first = in[0], other = in[is_inverse ? 2 * half : 1];
    T *out = target;
    int64_t k = 1;
    for (; k + LANES - 1 <= half - k; k += LANES) {
        int64_t mirror = half - k - (LANES - 1);
        Z front = TYPED(load_pairs)(in + 2 * k, LANES),
          back = TYPED(backwards)(TYPED(load_pairs)(in + 2 * mirror, LANES));
        TYPED(untangle_pair)(&front, &back, TYPED(load_pairs)(table + 2 * k, LANES), is_inverse);
        TYPED(store_pairs)(out + 2 * k, front, LANES);
        TYPED(store_pairs)(out + 2 * mirror, TYPED(backwards)(back), LANES);
    }
    /* Less than a vector is left in the middle, so a reversed copy of it can be loaded as one. */
    int64_t left = half - 2 * k + 1;
    if (left > 0) {
        T reversed[2 * LANES];
        for (int64_t i = 0; i < left; i++) memcpy(&reversed[2 * i], &in[2 * (half - k - i)], 2 * sizeof(T));
        Z front = TYPED(load_pairs)(in + 2 * k, left), back = TYPED(load_pairs)(reversed, left);
        TYPED(untangle_pair)(&front, &back, TYPED(load_pairs)(table + 2 * k, left), is_inverse);
        TYPED(store_pairs)(out + 2 * k, front, left);
    }
    out[0] = first + other;
    out[1] = is_inverse ? first - other : 0;
    if (is_inverse) return;
    out[2 * half] = first - other;
    out[2 * half + 1] = 0;
}

static void TYPED(multiply)(const bxi_fft_product *product) {
    const T *source = product->source, *factors = product->factors, scale = (T)product->scale;
    T *target = product->target;
    const int64_t from = 2 * product->source_step, to = 2 * product->target_step,
                  width = from == 2 && to == 2 ? LANES : 1;
    for (int64_t k = 0; k < product->count; k += width) {
        int64_t count = bxi_smaller(width, product->count - k);
        Z z = TYPED(load_pairs)(source + k * from, count), factor = TYPED(load_pairs)(factors + 2 * k, count);
        if (product->swaps_source) z = (Z){z.im, z.re};
        z = TIMES(z, factor.re * scale, factor.im * scale);
        TYPED(store_pairs)(target + k * to, product->swaps_target ? (Z){z.im, z.re} : z, count);
    }
}

static void TYPED(widen)(void *target, const void *source, int64_t length, bool has_bins) {
    const T *in = source;
    T *out = target;
    for (int64_t k = 0; k < length; k++) {
        int64_t bin = bxi_smaller(k, length - k);
        out[2 * k] = has_bins ? in[2 * bin] : in[k];
        out[2 * k + 1] = !has_bins || k == 0 ? 0 : bin == k ? in[2 * bin + 1] : -in[2 * bin + 1];
    }
}

static void TYPED(take_real)(void *target, const void *source, int64_t length) {
    for (int64_t k = 0; k < length; k++) ((T *)target)[k] = ((const T *)source)[2 * k];
}

#undef T
#undef VECTOR
#undef INDICES
#undef LANES
#undef TYPED
