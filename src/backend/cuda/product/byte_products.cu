// Matmuls and convolutions of 8-bit factors. T is the left one's type.

using Arguments = bxi_cuda_byte_arguments;

template <class T> using Weight = Choose<is_float<T>, T, i8>;

// Where one window starts, and which of its taps is next.
template <class Offset> struct Window {
    Offset image, corner[BXI_BYTE_AXES], tap[BXI_BYTE_AXES] = {};

    // `number` counts through all matrices, as if they were more images.
    Window(const Arguments &args, Offset number) {
        EACH(i, BXI_BYTE_AXES) {
            const bxi_cuda_byte_axis &axis = args.axes[BXI_BYTE_AXES - 1 - i];
            corner[BXI_BYTE_AXES - 1 - i] =
                number % (Offset)axis.outputs * (Offset)axis.stride - (Offset)axis.pad;
            number /= (Offset)axis.outputs;
        }
        image = number;
    }

    // Negative in the padding.
    Offset pixel(const Arguments &args) const {
        Offset found = image;
        bool is_inside = true;
        EACH(i, BXI_BYTE_AXES) {
            Offset cell = corner[i] + tap[i] * (Offset)args.axes[i].dilation;
            is_inside &= (Unsigned<Offset>)cell < (Unsigned<Offset>)args.axes[i].inputs;
            found = found * (Offset)args.axes[i].inputs + (is_inside ? cell : 0);
        }
        return is_inside ? found : -1;
    }

    void advance(const Arguments &args) {
        bool carries = true;
        EACH(i, BXI_BYTE_AXES) {
            Offset &moved = tap[BXI_BYTE_AXES - 1 - i];
            moved += carries;
            carries = moved == (Offset)args.axes[BXI_BYTE_AXES - 1 - i].taps;
            if (carries) moved = 0;
        }
    }
};

// ---- Plain sums. A thread takes WIDTH filters: one, or four of a depthwise convolution ----

template <class Given, TYPE(T), TYPE(Offset), NUMBER(WIDTH)> __global__ void sum_bytes(const Arguments args) {
    await_predecessor();
    const Offset all_filters = (Offset)(args.groups * args.filters),
                 all_channels = (Offset)(args.groups * args.channels);
    const Offset channels = (Offset)args.channels, terms = (Offset)args.terms;
    Unsigned<Offset> first = thread_number<Offset>() * WIDTH;
    if (first >= (Unsigned<Offset>)(args.matrices * args.windows * all_filters)) return;
    Offset number = (Offset)first / all_filters, filter = (Offset)first % all_filters;
    const T *x = (const T *)args.x + filter / (Offset)args.filters * channels;
    const Weight<T> *w =
        (const Weight<T> *)args.w + (number / (Offset)args.windows * all_filters + filter) * terms;

    Wide<T> sums[WIDTH];
    EACH(i, WIDTH) sums[i] = args.bias ? args.bias[filter + i] : 0;
    Window<Offset> window(args, number);
    for (Offset term = 0; term < terms; window.advance(args)) {
        Offset pixel = window.pixel(args);
        for (Offset channel = 0; channel < channels; channel++, term++) {
            Pack<T, WIDTH> inputs;
            EACH(i, WIDTH) inputs.set(i, (T)args.padding);
            if (pixel >= 0) inputs = *(const Pack<T, WIDTH> *)(x + pixel * all_channels + channel);
            EACH(i, WIDTH) sums[i] = Sum::fold(sums[i], inputs[i] * widen(w[i * terms + term]));
        }
    }
    ((Pack<Wide<T>, WIDTH> *)args.y)[first / WIDTH] = pack<Wide<T>>(sums);
}

// ---- Tiles on the tensor cores of Ampere and later ----

constexpr int TILE_WORDS = BXI_BYTE_TILE_TERMS / 4;
constexpr int ROW_PITCH =
    TILE_WORDS + 4; // in words: the eight rows of a fragment then lie in different banks

// sums [16, 8] += a [16, 32] b [32, 8]
template <class T> void multiply_fragments(Wide<T> (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    if constexpr (is_same<T, u8>) {
        asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    } else if constexpr (is_same<T, i8>) {
        asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    } else {
        // As f16, which holds every e4m3. Both factors' terms change places alike.
        EACH(half, 2) {
            const u32 upper = a[2 * half], lower = a[2 * half + 1];
            asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, "
                "%9}, {%0, %1, %2, %3};"
                : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                : "r"(e4m3_pair_as_f16(upper)), "r"(e4m3_pair_as_f16(lower)),
                  "r"(e4m3_pair_as_f16(upper >> 16)), "r"(e4m3_pair_as_f16(lower >> 16)),
                  "r"(e4m3_pair_as_f16(b[half])), "r"(e4m3_pair_as_f16(b[half] >> 16)));
        }
    }
}

// Puts piece number `piece` of UNIT bytes into a row's words. Without a source, each byte is that of
// `filling`.
template <int UNIT> void fetch_piece(u32 *words, int piece, const u8 *source, u32 filling) {
    if constexpr (UNIT == 1) {
        u32 bits = (source ? *source : filling & 0xff) << piece % 4 * 8;
        words[piece / 4] = piece % 4 ? words[piece / 4] | bits : bits;
    } else {
        Pack<u32, UNIT / 4> found;
        EACH(i, UNIT / 4) found.words[i] = filling;
        if (source) found = *(const Pack<u32, UNIT / 4> *)source;
        EACH(i, UNIT / 4) words[piece * (UNIT / 4) + i] = found.words[i];
    }
}

template <int COUNT> void put_words(u32 *target, const u32 (&words)[COUNT]) {
    EACH(i, COUNT / 4)
    ((uint4 *)target)[i] = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
}

// Each thread fetches one window of the tile and half a filter, UNIT bytes at a time, while the terms before
// are multiplied. Each warp multiplies 32 windows by all the tile's filters.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(UNIT)>
__global__ void __launch_bounds__(BXI_BYTE_TILE_ROWS) multiply_byte_tiles(const Arguments args) {
    await_predecessor();
    __shared__ alignas(16) u32 of_x[BXI_BYTE_TILE_ROWS * ROW_PITCH], of_w[BXI_BYTE_TILE_COLUMNS * ROW_PITCH];
    const Offset windows = (Offset)args.windows, filters = (Offset)args.filters, terms = (Offset)args.terms;
    const Offset groups = (Offset)args.groups, channels = (Offset)args.channels;
    const Offset across = (filters - 1) / BXI_BYTE_TILE_COLUMNS + 1,
                 down = (windows - 1) / BXI_BYTE_TILE_ROWS + 1;
    const Offset block = blockIdx.x, left = block % across * BXI_BYTE_TILE_COLUMNS,
                 group = block / across % groups;
    const Offset top = block / across / groups % down * BXI_BYTE_TILE_ROWS,
                 matrix = block / across / groups / down;

    // Threads beyond an edge repeat the last window or filter.
    Window<Offset> window(args, matrix * windows + smaller<Offset>(top + threadIdx.x, windows - 1));
    const Offset own_filter = smaller<Offset>(left + threadIdx.x / 2, filters - 1);
    const u8 *x = (const u8 *)args.x + group * channels;
    const u8 *w = (const u8 *)args.w + ((matrix * groups + group) * filters + own_filter) * terms;
    Offset channel = 0, pixel = window.pixel(args);
    u32 x_words[TILE_WORDS], w_words[TILE_WORDS / 2];
    auto fetch = [&](Offset first) {
        EACH(piece, BXI_BYTE_TILE_TERMS / UNIT) {
            bool is_term = first + piece * UNIT < terms;
            fetch_piece<UNIT>(x_words, piece,
                              is_term && pixel >= 0 ? x + pixel * groups * channels + channel : nullptr,
                              args.padding);
            if ((channel += UNIT) < channels) continue;
            channel = 0;
            window.advance(args);
            pixel = window.pixel(args);
        }
        first += threadIdx.x % 2 * (BXI_BYTE_TILE_TERMS / 2);
        EACH(piece, BXI_BYTE_TILE_TERMS / 2 / UNIT)
        fetch_piece<UNIT>(w_words, piece, first + piece * UNIT < terms ? w + first + piece * UNIT : nullptr,
                          0);
    };

    const int lane = threadIdx.x % BXI_CUDA_WARP, quad = lane / 4, member = lane % 4,
              warp_top = threadIdx.x - lane;
    Wide<T> sums[2][BXI_BYTE_TILE_COLUMNS / 8][4] = {};
    fetch(0);
    for (Offset first = 0; first < terms; first += BXI_BYTE_TILE_TERMS) {
        __syncthreads();
        put_words(of_x + threadIdx.x * ROW_PITCH, x_words);
        put_words(of_w + threadIdx.x / 2 * ROW_PITCH + threadIdx.x % 2 * (TILE_WORDS / 2), w_words);
        __syncthreads();
        if (first + BXI_BYTE_TILE_TERMS < terms) fetch(first + BXI_BYTE_TILE_TERMS);
        EACH(step, TILE_WORDS / 8) {
            u32 a[2][4];
            EACH(i, 2)
            EACH(k, 4)
            a[i][k] =
                of_x[(warp_top + 16 * i + k % 2 * 8 + quad) * ROW_PITCH + 8 * step + k / 2 * 4 + member];
            EACH(j, BXI_BYTE_TILE_COLUMNS / 8) {
                const u32 *column = of_w + (8 * j + quad) * ROW_PITCH + 8 * step + member;
                const u32 b[] = {column[0], column[4]};
                EACH(i, 2) multiply_fragments<T>(sums[i][j], a[i], b);
            }
        }
    }

    EACH(i, 2) EACH(half, 2) EACH(j, BXI_BYTE_TILE_COLUMNS / 8) {
        Offset row = top + warp_top + 16 * i + 8 * half + quad, column = left + 8 * j + 2 * member;
        if (row >= windows || column >= filters) continue;
        Wide<T> pair[2] = {sums[i][j][2 * half], sums[i][j][2 * half + 1]};
        EACH(k, 2)
        if (args.bias && column + k < filters)
            pair[k] = Sum::fold(pair[k], (Wide<T>)args.bias[group * filters + column + k]);
        Wide<T> *y = (Wide<T> *)args.y + ((matrix * windows + row) * groups + group) * filters + column;
        if (filters % 2 == 0) {
            *(Pack<Wide<T>, 2> *)y = pack<Wide<T>>(pair);
        } else {
            EACH(k, 2) if (column + k < filters) y[k] = pair[k];
        }
    }
}
