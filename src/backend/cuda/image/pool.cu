// Pooling. Each gradient is a gather: a cell of dx visits the windows that hold it.

using Arguments = bxi_cuda_pool_arguments;

// As a template's SIZE: windows of any size, or adaptive ones. A positive SIZE is that of every axis.
constexpr int ANY_SIZE = 0, ADAPTIVE = -1;

template <class Offset> Offset divide_up(Offset count, Offset unit) {
    return unit == 1 ? count : unit == 2 ? (count + 1) / 2 : (count + unit - 1) / unit;
}

template <class Offset> Offset divide_down(Offset count, Offset unit) {
    return unit == 1 ? count : unit == 2 ? count / 2 : count / unit;
}

template <class Offset> Offset quotient(Offset count, const bxi_cuda_axis &unit) {
    Unsigned<Offset> number = count;
    peel(number, unit);
    return (Offset)number;
}

// The cells first + k * step, for k below count.
template <class Offset> struct Run {
    Offset first = 0, step = 1, count = 1;
    Offset divisor = 1;

    Offset operator[](Offset k) const {
        return first + k * step;
    }
};

template <class Offset, int SIZE> Run<Offset> window_of(const Arguments &args, int axis, Offset output) {
    Offset inputs = (Offset)args.x.sizes[axis], outputs = (Offset)args.y.sizes[axis];
    if (SIZE == ADAPTIVE) {
        Offset first = quotient(output * inputs, args.outputs[axis]);
        Offset count = quotient((output + 1) * inputs + outputs - 1, args.outputs[axis]) - first;
        return {first, 1, count, count};
    }
    const bxi_cuda_window &window = args.windows[axis];
    Offset step = SIZE ? 1 : (Offset)window.dilation,
           start = output * (Offset)window.stride - (Offset)window.pad_lo;
    auto taps_before = [&](Offset limit) {
        return smaller(divide_up(larger<Offset>(limit - start, 0), step), SIZE ? SIZE : (Offset)window.size);
    };
    Offset skipped = taps_before(0), count = taps_before(inputs) - skipped;
    Offset divisor = args.counts_padding ? taps_before(inputs + (Offset)window.pad_hi) : count;
    return {start + skipped * step, step, count, args.divides ? divisor : 1};
}

// The outputs whose windows span an input. With dilation, some of them step over it.
template <class Offset, int SIZE> Run<Offset> readers_of(const Arguments &args, int axis, Offset input) {
    Offset inputs = (Offset)args.x.sizes[axis], outputs = (Offset)args.y.sizes[axis], first, end;
    if (SIZE == ADAPTIVE) {
        first = quotient(input * outputs, args.inputs[axis]);
        end = quotient((input + 1) * outputs + inputs - 1, args.inputs[axis]);
    } else {
        const bxi_cuda_window &window = args.windows[axis];
        Offset padded = input + (Offset)window.pad_lo, stride = (Offset)window.stride;
        Offset reach = SIZE ? SIZE - 1 : (Offset)((window.size - 1) * window.dilation);
        first = divide_up(larger<Offset>(padded - reach, 0), stride);
        end = divide_down(padded, stride) + 1;
    }
    return {first, 1, smaller(end, outputs) - first};
}

// Calls visit(depth, height, across) for each cell of three runs, in row-major order.
template <class Offset, class Visit> void visit_cells(const Run<Offset> *runs, Visit visit) {
#pragma unroll 1
    for (Offset i = 0; i < runs[DEPTH].count; i++)
#pragma unroll 1
        for (Offset j = 0; j < runs[HEIGHT].count; j++)
#pragma unroll 2
            for (Offset k = 0; k < runs[ACROSS].count; k++)
                visit(runs[DEPTH][i], runs[HEIGHT][j], runs[ACROSS][k]);
}

// As above, for runs that are not empty and have up to SIZE cells. A short run repeats its last cell, which
// changes no maximum, so that all the loads are independent.
template <int SIZE, int SPATIAL, class Offset, class Visit>
void visit_repeating(const Run<Offset> *runs, Visit visit) {
    auto cell = [&](int axis, Offset k) { return runs[axis][smaller(k, runs[axis].count - 1)]; };
#pragma unroll 1
    for (Offset i = 0; i < runs[DEPTH].count; i++) {
        EACH(j, SPATIAL > 1 ? SIZE : 1) {
            EACH(k, SIZE) visit(runs[DEPTH][i], cell(HEIGHT, j), cell(ACROSS, k));
        }
    }
}

#define FIND_RUNS(runs, run_of)                                                                              \
    Run<Offset> runs[BXI_CUDA_IMAGE_RANK];                                                                   \
    EACH_SPATIAL(axis)                                                                                       \
    if (is_used<SPATIAL>(axis)) runs[axis] = run_of<Offset, SIZE>(args, axis, cell.at[axis])

// In a byte it is only a mark, which tells a cell from the others of a small window.
template <class Index, class Offset>
Offset position_of(const Arguments &args, Offset depth, Offset height, Offset across) {
    constexpr int PERIOD = BXI_CUDA_MARK_PERIOD;
    if (sizeof(Index) == 1) return (height & (PERIOD - 1)) * PERIOD + (across & (PERIOD - 1));
    return (depth * (Offset)args.x.sizes[HEIGHT] + height) * (Offset)args.x.sizes[ACROSS] + across;
}

// Writes the maxima, or with FINDS their positions.
template <class Given, TYPE(T), TYPE(Index), LAYOUT_PARAMETERS, NUMBER(SIZE), NUMBER(FINDS)>
__global__ void max_pool(const Arguments args) {
    FIND_CELL(cell);
    FIND_RUNS(runs, window_of);
    bool is_empty = runs[DEPTH].count <= 0 || runs[HEIGHT].count <= 0 || runs[ACROSS].count <= 0;
    Wide<T> best[WIDTH];
    Offset positions[WIDTH];
    EACH(v, WIDTH) {
        best[v] = lowest<T>();
        positions[v] =
            is_empty ? -1 : position_of<Index>(args, runs[DEPTH][0], runs[HEIGHT][0], runs[ACROSS][0]);
    }
    auto visit = [&](Offset depth, Offset height, Offset across) {
        auto values = cell.moved_to(depth, height, across).template read<T, WIDTH, ACCESS>(args.x);
        EACH(v, WIDTH) {
            if (!FINDS) {
                best[v] = Maximum::fold(best[v], values[v]);
            } else if (!(values[v] <= best[v]) & (best[v] == best[v])) {
                best[v] = values[v];
                positions[v] = position_of<Index>(args, depth, height, across);
            }
        }
    };
    if constexpr (SIZE <= 0)
        visit_cells(runs, visit);
    else if (!is_empty)
        visit_repeating<SIZE, SPATIAL>(runs, visit);
    if constexpr (FINDS)
        cell.template write<ACCESS>(args.y, pack<Index>(positions));
    else
        cell.template write<ACCESS>(args.y, pack<T>(best));
}

template <class Given, TYPE(T), TYPE(Index), LAYOUT_PARAMETERS, NUMBER(SIZE)>
__global__ void max_pool_grad(const Arguments args) {
    FIND_CELL(cell);
    FIND_RUNS(runs, readers_of);
    Offset position = position_of<Index>(args, cell.at[DEPTH], cell.at[HEIGHT], cell.at[ACROSS]);
    Wide<T> sums[WIDTH] = {};
    visit_cells(runs, [&](Offset depth, Offset height, Offset across) {
        auto output = cell.moved_to(depth, height, across);
        auto winners = output.template read<Index, WIDTH, ACCESS>(args.positions);
        auto values = output.template read<T, WIDTH, ACCESS>(args.y);
        EACH(v, WIDTH) sums[v] += winners[v] == position ? values[v] : 0;
    });
    cell.template write<ACCESS>(args.x, pack<T>(sums));
}

// The tiled kernels are for images pooled with stride two. A thread makes the 2x2 cells that a window starts
// with. The same windows hold all four, so it reads each once.
template <class Offset> Offset tile_start(const Arguments &args, const Cell<Offset, 2> &cell, int axis) {
    return 2 * cell.at[axis] - (Offset)args.windows[axis].pad_lo;
}

template <class T, int ACCESS, class Offset, int WIDTH>
void write_tile(const Arguments &args, const Cell<Offset, 2> &cell, const Wide<T> (&sums)[2][2][WIDTH]) {
    EACH(j, 2) EACH(k, 2) {
        auto input = cell.moved_to(0, tile_start(args, cell, HEIGHT) + j, tile_start(args, cell, ACROSS) + k);
        if (input.is_within(args.x)) input.template write<ACCESS>(args.x, pack<T>(sums[j][k]));
    }
}

template <class Given, TYPE(T), TYPE(Index), LAYOUT_PARAMETERS, NUMBER(SIZE)>
__global__ void max_pool_grad_tiled(const Arguments args) {
    FIND_CELL(cell);
    Offset top = tile_start(args, cell, HEIGHT), left = tile_start(args, cell, ACROSS);
    Wide<T> sums[2][2][WIDTH] = {};
    EACH(up, SIZE - 1) EACH(back, SIZE - 1) {
        auto output = cell.moved_to(0, cell.at[HEIGHT] - up, cell.at[ACROSS] - back);
        Pack<Index, WIDTH> winners = {};
        Pack<T, WIDTH> values = {};
        if (output.is_within(args.y)) {
            winners = output.template read<Index, WIDTH, ACCESS>(args.positions);
            values = output.template read<T, WIDTH, ACCESS>(args.y);
        }
        EACH(j, 2 - up) EACH(k, 2 - back) EACH(v, WIDTH) {
            if ((Offset)winners[v] == position_of<Index, Offset>(args, 0, top + j, left + k))
                sums[j][k][v] += values[v];
        }
    }
    write_tile<T, ACCESS>(args, cell, sums);
}

// Rounding to half precision hides the error of multiplying by a reciprocal, which costs less.
template <class T, int WIDTH> Pack<T, WIDTH> mean_of(Wide<T> (&sums)[WIDTH], Wide<T> count) {
    count = larger<Wide<T>>(count, 1);
    Wide<T> share = 1 / count;
    EACH(v, WIDTH) sums[v] = is_half<T> ? sums[v] * share : sums[v] / count;
    return pack<T>(sums);
}

template <class Given, TYPE(T), LAYOUT_PARAMETERS, NUMBER(SIZE)>
__global__ void mean_pool(const Arguments args) {
    FIND_CELL(cell);
    FIND_RUNS(runs, window_of);
    Wide<T> sums[WIDTH] = {};
    // The loads of a piece of the window go side by side.
    constexpr int DOWN = SIZE > 0 && SPATIAL > 1 ? SIZE : 1, ALONG = SIZE > 0 ? SIZE : 4;
#pragma unroll 1
    for (Offset i = 0; i < runs[DEPTH].count; i++)
#pragma unroll 1
        for (Offset top = 0; top < runs[HEIGHT].count; top += DOWN)
#pragma unroll 1
            for (Offset left = 0; left < runs[ACROSS].count; left += ALONG) {
                Pack<T, WIDTH> piece[DOWN][ALONG] = {};
                EACH(j, DOWN) EACH(k, ALONG) {
                    auto input = cell.moved_to(runs[DEPTH][i], runs[HEIGHT][top + j], runs[ACROSS][left + k]);
                    if (top + j < runs[HEIGHT].count && left + k < runs[ACROSS].count)
                        piece[j][k] = input.template read<T, WIDTH, ACCESS>(args.x);
                }
                EACH(j, DOWN) EACH(k, ALONG) EACH(v, WIDTH) sums[v] += piece[j][k][v];
            }
    cell.template write<ACCESS>(
        args.y, mean_of<T>(sums, (Wide<T>)runs[DEPTH].divisor * runs[HEIGHT].divisor * runs[ACROSS].divisor));
}

// For images pooled with stride one. A thread slides down ROWS cells, and sums each row of their windows
// once. The gradient is the same sum, of outputs that are divided first.
template <class Given, TYPE(T), LAYOUT_PARAMETERS, NUMBER(SIZE), NUMBER(ROWS), NUMBER(IS_GRADIENT)>
__global__ void mean_pool_sliding(const Arguments args) {
    FIND_CELL(cell);
    const bxi_cuda_images &from = IS_GRADIENT ? args.y : args.x, &to = IS_GRADIENT ? args.x : args.y;
    cell.at[HEIGHT] *= ROWS;
    auto start = [&](int axis) {
        Offset pad = (Offset)args.windows[axis].pad_lo;
        return cell.at[axis] + (IS_GRADIENT ? pad - (SIZE - 1) : -pad);
    };
    auto divisor = [&](int axis, Offset output) {
        return window_of<Offset, SIZE>(args, axis, output).divisor;
    };
    auto share = [&](int axis, Offset output) {
        return IS_GRADIENT ? 1 / (Wide<T>)larger<Offset>(divisor(axis, output), 1) : 1;
    };
    Wide<T> shares[SIZE], of_rows[SIZE][WIDTH];
    EACH(k, SIZE) shares[k] = share(ACROSS, start(ACROSS) + k);
    Pack<T, WIDTH> values[ROWS + SIZE - 1][SIZE] = {};
    auto fetch = [&](int row) {
        EACH(k, SIZE) {
            auto source = cell.moved_to(0, start(HEIGHT) + row, start(ACROSS) + k);
            if (source.is_within(from)) values[row][k] = source.template read<T, WIDTH, ACCESS>(from);
        }
    };
    // The compiler would move no load past a store, so rows are fetched some way ahead.
    constexpr int AHEAD = 3;
    EACH(row, AHEAD) if (row < ROWS + SIZE - 1) fetch(row);
    EACH(row, ROWS + SIZE - 1) {
        if (row + AHEAD < ROWS + SIZE - 1) fetch(row + AHEAD);
        Wide<T>(&of_row)[WIDTH] = of_rows[row % SIZE], row_share = share(HEIGHT, start(HEIGHT) + row);
        EACH(k, SIZE)
        EACH(v, WIDTH) of_row[v] = (k ? of_row[v] : -0.0f) + values[row][k][v] * (shares[k] * row_share);
        auto target = cell.moved_to(0, cell.at[HEIGHT] + row - (SIZE - 1), cell.at[ACROSS]);
        if (row < SIZE - 1 || target.at[HEIGHT] >= (Offset)to.sizes[HEIGHT]) continue;
        Wide<T> sums[WIDTH];
        EACH(j, SIZE) EACH(v, WIDTH) sums[v] = (j ? sums[v] : -0.0f) + of_rows[(row + 1 + j) % SIZE][v];
        Wide<T> count = (Wide<T>)divisor(HEIGHT, target.at[HEIGHT]) * divisor(ACROSS, target.at[ACROSS]);
        target.template write<ACCESS>(to, IS_GRADIENT ? pack<T>(sums) : mean_of<T>(sums, count));
    }
}

template <class Given, TYPE(T), LAYOUT_PARAMETERS, NUMBER(SIZE)>
__global__ void mean_pool_grad(const Arguments args) {
    FIND_CELL(cell);
    FIND_RUNS(runs, readers_of);
    Wide<T> sums[WIDTH] = {};
    visit_cells(runs, [&](Offset depth, Offset height, Offset across) {
        auto output = cell.moved_to(depth, height, across);
        Wide<T> divisor = 1;
        EACH_SPATIAL(axis) {
            if (!is_used<SPATIAL>(axis)) continue;
            Run<Offset> window = window_of<Offset, SIZE>(args, axis, output.at[axis]);
            if (window.step > 1 && (cell.at[axis] - window.first) % window.step) return;
            divisor *= window.divisor;
        }
        auto values = output.template read<T, WIDTH, ACCESS>(args.y);
        Wide<T> share = 1 / divisor;
        EACH(v, WIDTH) sums[v] += values[v] * share;
    });
    cell.template write<ACCESS>(args.x, pack<T>(sums));
}

template <class Given, TYPE(T), LAYOUT_PARAMETERS, NUMBER(SIZE)>
__global__ void mean_pool_grad_tiled(const Arguments args) {
    FIND_CELL(cell);
    Wide<T> sums[2][2][WIDTH] = {};
    EACH(up, SIZE - 1) EACH(back, SIZE - 1) {
        auto output = cell.moved_to(0, cell.at[HEIGHT] - up, cell.at[ACROSS] - back);
        if (!output.is_within(args.y)) continue;
        auto values = output.template read<T, WIDTH, ACCESS>(args.y);
        Wide<T> share = 1 / ((Wide<T>)window_of<Offset, SIZE>(args, HEIGHT, output.at[HEIGHT]).divisor *
                             window_of<Offset, SIZE>(args, ACROSS, output.at[ACROSS]).divisor);
        EACH(j, 2 - up) EACH(k, 2 - back) EACH(v, WIDTH) sums[j][k][v] += values[v] * share;
    }
    write_tile<T, ACCESS>(args, cell, sums);
}
