// Convolution in narrow groups and its data gradient, in half precision on the tensor cores.
//
// A warp makes a slice of one group's channels for a run of pixels. The order of a sum's terms is free, so
// each thread loads whole chunks of channels straight into its share of the factors. Neighbouring windows
// meet again in the L1 cache, and nothing passes through shared memory.

using Arguments = bxi_cuda_grouped_arguments;

constexpr int QUAD = 4, CHUNK = BXI_GROUPED_CHUNK;

template <class Given> struct Window {
    static constexpr int COUNT = Given::TAPS_0 * Given::TAPS_1 * Given::TAPS_2;

    static constexpr int size(int axis) {
        return axis == 0 ? Given::TAPS_0 : axis == 1 ? Given::TAPS_1 : Given::TAPS_2;
    }

    // A bit for each tap that has this position along the axis.
    static u32 taps_at(int axis, int position) {
        int inner = (axis < 1 ? Given::TAPS_1 : 1) * (axis < 2 ? Given::TAPS_2 : 1);
        u32 taps = 0;
        EACH(tap, COUNT) taps |= (u32)(tap / inner % size(axis) == position) << tap;
        return taps;
    }
};

template <class Given> struct Pixel {
    using Offset = typename Given::Offset;
    using Count = Unsigned<Offset>;

    Offset at[BXI_CUDA_EPILOGUE_RANK] = {};

    Pixel(const Arguments &args, Count number) {
        EACH(back, Given::SPATIAL) {
            int axis = Given::SPATIAL - 1 - back;
            at[2 + axis] = (Offset)peel(number, args.axes[axis].targets);
        }
        at[0] = (Offset)number;
    }

    // Gives a bit for each tap that meets the source. The offset may wrap, until a tap's own is added.
    u32 find_window(const Arguments &args, Count &offset) const {
        u32 taps = ~0U;
        offset = (Count)at[0] * (Count)args.source_image_stride;
        EACH(axis, Given::SPATIAL) {
            const bxi_cuda_grouped_axis &along = args.axes[axis];
            Count first = Given::BACKWARD ? (Count)at[2 + axis] + (Count)along.pad
                                          : (Count)at[2 + axis] * (Count)along.stride.size - (Count)along.pad;
            int phase = Given::BACKWARD ? (int)peel(first, along.stride) : 0;
            u32 inside = 0;
            EACH(i, Window<Given>::size(axis)) {
                bool meets = first + (Count)(Offset)along.shifts[i] < (Count)along.sources &&
                             (!Given::BACKWARD || phase == along.phases[i]);
                inside |= meets ? Window<Given>::taps_at(axis, i) : 0;
            }
            taps &= inside;
            offset += first * (Count)along.source_stride;
        }
        return taps;
    }
};

// A warp has DOWN by ACROSS products. The columns of each RUN of them are dealt out so that a thread ends
// with neighbouring channels, which it stores at once.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(CHUNKS), NUMBER(DOWN), NUMBER(ACROSS), NUMBER(RUN)>
__global__ void __launch_bounds__(BXI_GROUPED_BLOCK, 3) grouped(const IN_PLACE Arguments args) {
    using Count = Unsigned<Offset>;
    using Chunk = Pack<T, CHUNK>;
    constexpr int ALL_CHUNKS = Window<Given>::COUNT * CHUNKS, STEPS = (ALL_CHUNKS + QUAD - 1) / QUAD;
    constexpr int WIDTH = 2 * RUN, SLICE = ACROSS * CHUNK, UNROLLED = STEPS <= 9 ? STEPS : 3;
    u32 quad = threadIdx.x % BXI_CUDA_WARP / QUAD, member = threadIdx.x % QUAD;
    Count first_pixel = thread_number<Offset>() / BXI_CUDA_WARP, slice = peel(first_pixel, args.slices),
          group = slice;
    peel(group, args.slices_per_group);
    first_pixel *= DOWN * BXI_GROUPED_ROWS;
    auto pixel_of = [&](int row) { return first_pixel + row * (BXI_GROUPED_ROWS / 2) + quad; };

    Count offsets[2 * DOWN];
    u32 taps[2 * DOWN];
    EACH(row, 2 * DOWN) {
        taps[row] = Pixel<Given>(args, pixel_of(row)).find_window(args, offsets[row]);
        if (pixel_of(row) >= (Count)args.pixels) taps[row] = 0;
    }
    await_predecessor();
    if (first_pixel >= (Count)args.pixels) return;

    const T *source = (const T *)args.source + group * (CHUNKS * CHUNK);
    const Chunk *weights =
        (const Chunk *)args.weights + (slice * SLICE + quad / 2 * WIDTH + quad % 2) * ALL_CHUNKS;
    f32 sums[DOWN][ACROSS][4] = {};
#pragma unroll UNROLLED
    for (int step = 0; step < STEPS; step++) {
        u32 chunk = step * QUAD + member;
        bool exists = ALL_CHUNKS % QUAD == 0 || chunk < ALL_CHUNKS;
        u32 tap = exists ? chunk / CHUNKS : 0, tap_bit = (u32)exists << tap;
        Count shift = (Count)args.tap_offsets[tap] + chunk % CHUNKS * CHUNK;
        Chunk left[2 * DOWN] = {}, right[ACROSS] = {};
        EACH(row, 2 * DOWN)
        if (taps[row] & tap_bit) left[row] = *(const Chunk *)(source + (Count)(offsets[row] + shift));
        EACH(j, ACROSS)
        if (exists) right[j] = weights[(j / RUN * RUN * CHUNK + j % RUN * 2) * ALL_CHUNKS + chunk];
        EACH(half, 2) EACH(i, DOWN) {
            const u32 *upper = left[2 * i].words + 2 * half, *lower = left[2 * i + 1].words + 2 * half;
            const u32 factor[4] = {upper[0], lower[0], upper[1], lower[1]};
            EACH(j, ACROSS)
            multiply_add<T>(sums[i][j], factor, right[j].words[2 * half], right[j].words[2 * half + 1]);
        }
    }

    EACH(run, ACROSS / RUN) {
        Count channel = slice * SLICE + run * RUN * CHUNK + member * WIDTH;
        Pack<T, WIDTH> bias = {};
        if (args.bias)
            bias = load<WIDTH, BXI_ACCESS_STRIDED>((const T *)args.bias + (i64)channel * args.bias_stride,
                                                   args.bias_stride);
        EACH(row, 2 * DOWN) {
            if (pixel_of(row) >= (Count)args.pixels) continue;
            f32 values[WIDTH];
            EACH(v, WIDTH) values[v] = sums[row / 2][run * RUN + v / 2][row % 2 * 2 + v % 2] + bias[v];
            Pixel<Given> pixel(args, pixel_of(row));
            pixel.at[1] = (Offset)channel;
            finish_sums<Offset>(values, args.epilogue, pixel.at);
            T *target = (T *)args.target + (pixel_of(row) * (Count)args.slices.size * SLICE + channel);
            store<BXI_ACCESS_PACKED>(target, 1, pack<T>(values));
        }
    }
}
