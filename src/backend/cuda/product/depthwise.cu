// Depthwise convolution of dense channels-last images, and its gradients.
//
// A thread takes WIDTH channels of a strip, TILE steps wide, and slides down it. Its weights and the rows
// that are not finished stay in registers, so each row of the source is read once. The source is x and the
// target y, but for the data gradient, which SPREADS each cell of dy over dx.

// One axis. A step moves the window by one stride.
template <int WINDOW, int STRIDE, bool SPREADS> struct Slide {
    static constexpr int TAPS = WINDOW;
    static constexpr int REACH = (TAPS + STRIDE - 1) / STRIDE; // the steps that a window lasts
    static constexpr int READS = SPREADS ? 1 : STRIDE, WRITES = SPREADS ? STRIDE : 1;

    // Across: the cells that some steps read, and the tap between one of those and a cell of the target.
    static constexpr int sources(int steps) {
        return SPREADS ? steps + REACH - 1 : (steps - 1) * STRIDE + TAPS;
    }
    static constexpr int tap_across(int source, int target) {
        return SPREADS ? target - STRIDE * (source - (REACH - 1)) : source - target * STRIDE;
    }

    // Down: the tap between a row that this step reads and an unfinished row of the target.
    static constexpr int tap_down(int source, int target) {
        return SPREADS ? target : (REACH - 1 - target) * STRIDE + source;
    }
};

// COUNT cells of a strip, in each row of one image.
template <class T, class Offset, int WIDTH, int COUNT> struct Strip {
    using Cells = Pack<T, WIDTH>[COUNT];
    T *first;
    u32 gap; // in bytes
    Offset row_stride, rows;
    u32 inside = 0; // bit i: cell i is not in the padding

    Strip(T *image, Offset column, Offset dilation, Offset columns, Offset column_stride, Offset rows,
          Offset row_stride)
        : first(image + (i64)column * column_stride), gap(dilation * column_stride * sizeof(T)),
          row_stride(row_stride), rows(rows) {
        EACH(i, COUNT)
        inside |= (u32)((Unsigned<Offset>)(column + i * dilation) < (Unsigned<Offset>)columns) << i;
    }

    u32 cells_in(Offset row, bool wanted) const {
        return wanted && (Unsigned<Offset>)row < (Unsigned<Offset>)rows ? inside : 0;
    }

    // Left to itself, the compiler takes six instructions for each address.
    Pack<T, WIDTH> &cell(T *start, int i) const {
        Pack<T, WIDTH> *address;
        asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(gap), "r"(i), "l"(start));
        __builtin_assume(__isGlobal(address));
        return *address;
    }

    void read(Cells &cells, Offset row, bool wanted) const {
        T *start = first + (i64)row * row_stride;
        u32 present = cells_in(row, wanted);
        EACH(i, COUNT) {
            const Pack<T, WIDTH> &stored = cell(start, i);
            cells[i] = {};
            if (present >> i & 1) cells[i] = stored;
        }
    }

    void write(const Cells &cells, Offset row, bool wanted) const {
        T *start = first + (i64)row * row_stride;
        u32 present = cells_in(row, wanted);
        EACH(i, COUNT) {
            Pack<T, WIDTH> &stored = cell(start, i);
            if (present >> i & 1) stored = cells[i];
        }
    }
};

// A thread's share of the work. Its steps count from 0; those before finish no row, but start the first ones.
template <class T, class Offset, class Down, class Across, int WIDTH, int TILE> struct Share {
    static constexpr int SOURCES = Across::sources(TILE), TARGETS = TILE * Across::WRITES;
    using Source = Strip<T, Offset, WIDTH, SOURCES>;
    using Target = Strip<T, Offset, WIDTH, TARGETS>;
    using Fetched = typename Source::Cells[Down::READS];
    using Rows = f32[Down::READS][SOURCES][WIDTH];

    const bxi_cuda_depthwise_arguments &args;
    Unsigned<Offset> slot; // the thread's number among those with its channels
    Offset channel, image, source_column, target_column, source_row, target_row, dilation;

    explicit Share(const bxi_cuda_depthwise_arguments &args) : args(args), slot(thread_number<Offset>()) {
        channel = (Offset)peel(slot, args.packs) * WIDTH;
        Unsigned<Offset> rest = slot;
        place<Across>(args.across, rest, source_column, target_column);
        place<Down>(args.down, rest, source_row, target_row);
        image = (Offset)rest;
        dilation = (Offset)args.down.phases.size;
    }

    template <class Axis>
    static void place(const bxi_cuda_slide &slide, Unsigned<Offset> &rest, Offset &source, Offset &target) {
        Offset phase = (Offset)peel(rest, slide.phases);
        Offset start = (Offset)peel(rest, slide.tiles) * (Offset)slide.steps * (Offset)slide.phases.size;
        source = (Offset)slide.source_origin + phase + start * Axis::READS;
        target = (Offset)slide.target_origin + phase + start * Axis::WRITES;
    }

    Source source() const {
        return {(T *)args.source + image * args.source_image_stride + channel,
                source_column,
                (Offset)args.across.phases.size,
                (Offset)args.across.source_size,
                (Offset)args.across.source_stride,
                (Offset)args.down.source_size,
                (Offset)args.down.source_stride};
    }

    Target target() const {
        return {(T *)args.target + image * args.target_image_stride + channel,
                target_column,
                (Offset)args.across.phases.size,
                (Offset)args.across.target_size,
                (Offset)args.across.target_stride,
                (Offset)args.down.target_size,
                (Offset)args.down.target_stride};
    }

    Offset source_row_at(Offset step, int row = 0) const {
        return source_row + (step * Down::READS + row) * dilation;
    }

    Offset target_row_at(Offset step, int row = 0) const {
        return target_row + (step * Down::WRITES + row) * dilation;
    }

    bool is_above_source(Offset step) const {
        return source_row_at(step, Down::READS - 1) < 0;
    }

    bool is_below_source(Offset step) const {
        return source_row_at(step) >= (Offset)args.down.source_size;
    }

    bool has(Offset step) const {
        return step < (Offset)args.down.steps;
    }

    void fetch(const Source &strip, Fetched &fetched, Offset step) const {
        EACH(row, Down::READS) strip.read(fetched[row], source_row_at(step, row), has(step));
    }

    // Takes this step's rows, and asks for the next's, which arrive while these are in use.
    void take(const Source &strip, Fetched &fetched, Rows &rows, Offset step) const {
        EACH(row, Down::READS) EACH(cell, SOURCES) EACH(i, WIDTH) rows[row][cell][i] = fetched[row][cell][i];
        fetch(strip, fetched, step + 1);
    }

    // Calls visit(source cell, target row, target cell, tap) for each product of a step.
    template <class Visit> static void each_product(const Rows &rows, Visit visit) {
        EACH(row, Down::READS) EACH(from, SOURCES) EACH(line, Down::REACH * Down::WRITES) EACH(to, TARGETS) {
            int down = Down::tap_down(row, line), across = Across::tap_across(from, to);
            if (down < Down::TAPS && across >= 0 && across < Across::TAPS)
                visit(rows[row][from], line, to, down * Across::TAPS + across);
        }
    }
};

// Moves each line STEP places towards the front, and fills the last ones with `fresh`.
template <int STEP, int LINES, int CELLS, int WIDTH>
void advance(f32 (&lines)[LINES][CELLS][WIDTH], const f32 (&fresh)[WIDTH]) {
    EACH(line, LINES) EACH(cell, CELLS) EACH(i, WIDTH) {
        lines[line][cell][i] = line + STEP < LINES ? lines[line + STEP][cell][i] : fresh[i];
    }
}

// A channel's taps are neighbours in memory, so the block reads them together rather than a channel per
// thread.
template <class T, class Offset, int TAPS, int WIDTH>
void read_weights(f32 (&weights)[TAPS][WIDTH], const bxi_cuda_depthwise_arguments &args) {
    __shared__ Pack<T, WIDTH> staged[BXI_CUDA_DEPTHWISE_BLOCK * TAPS];
    Unsigned<Offset> block = thread_number<Offset>() - threadIdx.x;
    Unsigned<Offset> first = peel(block, args.packs) * TAPS + threadIdx.x;
    EACH(i, TAPS) {
        Unsigned<Offset> number = first + i * BXI_CUDA_DEPTHWISE_BLOCK;
        staged[i * BXI_CUDA_DEPTHWISE_BLOCK + threadIdx.x] =
            ((const Pack<T, WIDTH> *)args.weights)[peel(number, args.weight_packs)];
    }
    __syncthreads();
    EACH(i, TAPS) {
        Pack<T, WIDTH> values = staged[threadIdx.x * TAPS + i];
        EACH(j, WIDTH) weights[(i * WIDTH + j) % TAPS][(i * WIDTH + j) / TAPS] = values[j];
    }
}

#define DEPTHWISE_PARAMETERS                                                                                 \
    TYPE(T), TYPE(Offset), NUMBER(TAPS_DOWN), NUMBER(TAPS_ACROSS), NUMBER(STRIDE_DOWN),                      \
        NUMBER(STRIDE_ACROSS), NUMBER(WIDTH), NUMBER(TILE)
#define DEPTHWISE_BOUNDS __launch_bounds__(BXI_CUDA_DEPTHWISE_BLOCK, BXI_CUDA_DEPTHWISE_BLOCKS)

template <class Given, DEPTHWISE_PARAMETERS, NUMBER(SPREADS)>
__global__ void DEPTHWISE_BOUNDS depthwise(const bxi_cuda_depthwise_arguments args) {
    using Down = Slide<TAPS_DOWN, STRIDE_DOWN, SPREADS>;
    using Mine = Share<T, Offset, Down, Slide<TAPS_ACROSS, STRIDE_ACROSS, SPREADS>, WIDTH, TILE>;
    await_predecessor();
    f32 weights[TAPS_DOWN * TAPS_ACROSS][WIDTH], bias[WIDTH] = {};
    read_weights<T, Offset>(weights, args);
    if (thread_number<Offset>() >= (Unsigned<Offset>)args.threads) return;

    const Mine mine(args);
    const auto source = mine.source();
    const auto target = mine.target();
    if (args.bias)
        EACH(i, WIDTH) bias[i] = widen(((const T *)args.bias)[(mine.channel + i) * args.bias_stride]);
    f32 sums[Down::REACH * Down::WRITES][Mine::TARGETS][WIDTH];
    advance<Down::REACH * Down::WRITES>(sums, bias);

    auto finish = [&](Offset step) {
        EACH(line, Down::WRITES) {
            typename Mine::Target::Cells cells;
            Offset row = mine.target_row_at(step, line);
            EACH(cell, Mine::TARGETS) {
                Offset column = mine.target_column + cell * (Offset)args.across.phases.size;
                if (!EPILOGUE_READS_INPUTS || target.cells_in(row, step >= 0) >> cell & 1)
                    finish_sums<Offset>(sums[line][cell], args.epilogue,
                                        {mine.image, mine.channel, row, column});
                cells[cell] = pack<T>(sums[line][cell]);
            }
            target.write(cells, row, step >= 0);
        }
    };

    Offset step = 1 - Down::REACH;
    while (step < 0 && mine.is_above_source(step)) step++;
    typename Mine::Fetched fetched;
    typename Mine::Rows rows;
    mine.fetch(source, fetched, step);
#pragma unroll 1
    for (; mine.has(step) && !mine.is_below_source(step); step++) {
        mine.take(source, fetched, rows, step);
        advance<Down::WRITES>(sums, bias);
        Mine::each_product(rows, [&](const f32 *values, int line, int cell, int tap) {
            EACH(i, WIDTH) sums[line][cell][i] += values[i] * weights[tap][i];
        });
        finish(step);
    }
#pragma unroll 1
    for (; mine.has(step); step++) {
        advance<Down::WRITES>(sums, bias);
        finish(step);
    }
}

// One tap's sums, from only the cells of dy that exist. It is slow, but makes no NaN of its own.
template <class T, class Offset, class Down, class Across, int WIDTH, int TILE, class Mine>
Pack<f32, WIDTH> sum_tap_plainly(const bxi_cuda_depthwise_arguments &args, int down, int across) {
    f32 sums[WIDTH] = {};
    Offset gap = (Offset)args.across.phases.size;
#pragma unroll 1
    for (Mine mine(args); mine.image < (Offset)args.images; mine.image += (Offset)args.images_at_once) {
        const T *x = (const T *)args.source + mine.image * args.source_image_stride + mine.channel;
        const T *dy = (const T *)args.target + mine.image * args.target_image_stride + mine.channel;
#pragma unroll 1
        for (Offset number = 0; mine.has(number / TILE); number++) {
            Offset step = number / TILE, cell = number % TILE;
            u64 target_row = mine.target_row_at(step), target_column = mine.target_column + cell * gap;
            u64 source_row = mine.source_row_at(step - (Down::REACH - 1), down);
            u64 source_column = mine.source_column + (cell * Across::READS + across) * gap;
            if (target_row >= args.down.target_size || target_column >= args.across.target_size ||
                source_row >= args.down.source_size || source_column >= args.across.source_size)
                continue;
            const T *first =
                x + source_row * args.down.source_stride + source_column * args.across.source_stride;
            const T *second =
                dy + target_row * args.down.target_stride + target_column * args.across.target_stride;
            EACH(i, WIDTH) sums[i] += widen(first[i]) * widen(second[i]);
        }
    }
    return pack<f32>(sums);
}

// Reads the target too, which is dy. Each thread writes its own sums, to `weights`: f32 [slot][tap][channel].
template <class Given, DEPTHWISE_PARAMETERS>
__global__ void DEPTHWISE_BOUNDS depthwise_weight_gradient(const bxi_cuda_depthwise_arguments args) {
    using Down = Slide<TAPS_DOWN, STRIDE_DOWN, false>;
    using Across = Slide<TAPS_ACROSS, STRIDE_ACROSS, false>;
    using Mine = Share<T, Offset, Down, Across, WIDTH, TILE>;
    constexpr int TAPS = TAPS_DOWN * TAPS_ACROSS, NEWEST = Down::REACH - 1;
    await_predecessor();
    if (thread_number<Offset>() >= (Unsigned<Offset>)args.threads) return;

    Mine mine(args);
    f32 sums[TAPS][WIDTH] = {}, nothing[WIDTH] = {};
#pragma unroll 1
    for (; mine.image < (Offset)args.images; mine.image += (Offset)args.images_at_once) {
        const auto source = mine.source();
        const auto target = mine.target();
        f32 upstream[Down::REACH][TILE][WIDTH] = {};
        typename Mine::Fetched fetched;
        typename Mine::Rows rows;
        typename Mine::Target::Cells next_upstream;
        mine.fetch(source, fetched, -NEWEST);
        target.read(next_upstream, mine.target_row_at(0), true);
#pragma unroll 1
        for (Offset step = -NEWEST; mine.has(step) && !mine.is_below_source(step); step++) {
            advance<1>(upstream, nothing);
            EACH(cell, TILE) EACH(i, WIDTH) upstream[NEWEST][cell][i] = next_upstream[cell][i];
            mine.take(source, fetched, rows, step);
            target.read(next_upstream, mine.target_row_at(step + 1 + NEWEST), mine.has(step + 1 + NEWEST));
            if (mine.is_above_source(step)) continue;
            Mine::each_product(rows, [&](const f32 *values, int line, int cell, int tap) {
                EACH(i, WIDTH) sums[tap][i] += values[i] * upstream[line][cell][i];
            });
        }
    }
    i64 channels = args.packs.size * WIDTH;
    f32 *out = (f32 *)args.weights + (i64)mine.slot * TAPS * channels + mine.channel;
    EACH(tap, TAPS) * (Pack<f32, WIDTH> *)(out + tap * channels) = pack<f32>(sums[tap]);

    // Cells beyond the strip were taken as zeros, which make NaN of an infinity that no window holds.
    bool has_nan = false;
    EACH(tap, TAPS) EACH(i, WIDTH) has_nan |= sums[tap][i] != sums[tap][i];
#pragma unroll 1
    for (int tap = 0; has_nan && tap < TAPS; tap++)
        *(Pack<f32, WIDTH> *)(out + tap * channels) =
            sum_tap_plainly<T, Offset, Down, Across, WIDTH, TILE, Mine>(args, tap / TAPS_ACROSS,
                                                                        tap % TAPS_ACROSS);
}
