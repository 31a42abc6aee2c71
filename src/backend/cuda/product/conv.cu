// Convolution as plain sums, for tiny problems and for those that cuDNN declines. The threads along x share
// one element of the output.

enum Pass {
    FORWARD,
    DATA_GRAD,
    WEIGHT_GRAD
};

template <class T, class Offset, int SPATIAL, int PASS>
__global__ void convolve(const bxi_cuda_conv_arguments args) {
    using Count = Unsigned<Offset>;
    using Place = Cell<Offset, SPATIAL>;
    await_predecessor();
    Count number = (Count)blockIdx.x * blockDim.y + threadIdx.y;
    bool active = number < (Count)args.cells.count;
    Place own;
    own.template locate<false>(args.cells, active ? number : 0, 1);
    Offset channels = (Offset)args.w.sizes[CHANNEL], filters = (Offset)args.filters_per_group;
    Offset group =
        PASS == DATA_GRAD ? own.at[CHANNEL] / channels : own.at[PASS == FORWARD ? CHANNEL : BATCH] / filters;

    Wide<T> sum = 0;
    for (Count t = threadIdx.x; active && t < (Count)args.terms.count; t += blockDim.x) {
        // A term is a tap and a channel or filter of the group, or for the weights an image and a cell of y.
        Place term;
        term.template locate<false>(args.terms, t, 1);
        Place x = own, w = PASS == WEIGHT_GRAD ? own : term, y = PASS == WEIGHT_GRAD ? term : own;
        if (PASS == DATA_GRAD) {
            y.at[CHANNEL] = group * filters + term.at[CHANNEL];
            w.at[CHANNEL] = own.at[CHANNEL] - group * channels;
        }
        if (PASS == WEIGHT_GRAD)
            y.at[CHANNEL] = w.at[BATCH];
        else
            w.at[BATCH] = y.at[CHANNEL];
        x.at[BATCH] = y.at[BATCH];
        x.at[CHANNEL] = group * channels + w.at[CHANNEL];

        bool meets = true;
        EACH_SPATIAL(axis) {
            if (!is_used<SPATIAL>(axis)) continue;
            const bxi_cuda_window &window = args.windows[axis];
            Offset shift = w.at[axis] * (Offset)window.dilation - (Offset)window.pad_lo;
            if (PASS == DATA_GRAD) y.at[axis] = (x.at[axis] - shift) / (Offset)window.stride;
            Offset reached = y.at[axis] * (Offset)window.stride + shift;
            if (PASS != DATA_GRAD) x.at[axis] = reached;
            meets &= reached == x.at[axis];
        }
        if (!meets || !x.is_within(args.x) || !y.is_within(args.y)) continue;
        T first = PASS == DATA_GRAD ? *y.template in<T>(args.y) : *x.template in<T>(args.x);
        T second = PASS == WEIGHT_GRAD ? *y.template in<T>(args.y) : *w.template in<T>(args.w);
        sum += widen(first) * widen(second);
    }
    sum = fold_along_x<Sum>(sum);
    if (!active || threadIdx.x) return;
    if (args.bias) sum += widen(((const T *)args.bias)[own.at[CHANNEL] * args.bias_stride]);
    *own.template in<T>(PASS == FORWARD ? args.y : PASS == DATA_GRAD ? args.x : args.w) = narrow<T>(sum);
}

// ---- Folding neighbouring cells into channels; see conv_forms.c ----

// A thread makes a pack in each of ROWS rows.
template <class T, class Offset, int SPATIAL, int WIDTH, int ROWS>
__global__ void fold(const bxi_cuda_fold_arguments args) {
    constexpr bool CHANNELS_LAST = true;
    FIND_CELL(cell);
    cell.at[HEIGHT] *= ROWS;
    // Cells in the padding load the first element and ignore it, so that no load waits behind a branch.
    T loaded[ROWS][WIDTH];
    bool exists[ROWS][WIDTH];
    EACH(v, WIDTH) {
        Unsigned<Offset> rest = cell.at[CHANNEL] + v;
        auto source = cell;
        source.at[CHANNEL] = (Offset)peel(rest, args.factors[CHANNEL]);
        EACH(i, SPATIAL) {
            const bxi_cuda_window &window = args.windows[ACROSS - i];
            Offset start = cell.at[ACROSS - i] * (Offset)window.stride - (Offset)window.pad_lo;
            source.at[ACROSS - i] = start + (Offset)peel(rest, args.factors[ACROSS - i]);
        }
        EACH(row, ROWS) {
            exists[row][v] = !rest & source.is_within(args.plain);
            loaded[row][v] = ((const T *)args.plain.data)[exists[row][v] ? source.offset_in(args.plain) : 0];
            source.at[HEIGHT] += (Offset)args.windows[HEIGHT].stride;
        }
    }
    EACH(row, ROWS) {
        Pack<T, WIDTH> values;
        EACH(v, WIDTH) values.set(v, exists[row][v] ? loaded[row][v] : T());
        if (cell.at[HEIGHT] < args.folded.sizes[HEIGHT])
            cell.template write<BXI_ACCESS_PACKED>(args.folded, values);
        cell.at[HEIGHT]++;
    }
}

// The reverse, for weights, whose folded cells neither overlap nor start in padding.
template <class T, class Offset, int SPATIAL, int WIDTH, int ROWS>
__global__ void unfold(const bxi_cuda_fold_arguments args) {
    constexpr bool CHANNELS_LAST = true;
    FIND_CELL(cell);
    auto source = cell;
    Offset scale = (Offset)args.factors[CHANNEL].size;
    EACH(i, SPATIAL) {
        int axis = ACROSS - i;
        Unsigned<Offset> position = cell.at[axis];
        source.at[CHANNEL] += scale * (Offset)peel(position, args.factors[axis]);
        source.at[axis] = (Offset)position;
        scale *= (Offset)args.factors[axis].size;
    }
    *cell.template in<T>(args.plain) = *source.template in<T>(args.folded);
}
