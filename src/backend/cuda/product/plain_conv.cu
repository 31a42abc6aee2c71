// Convolution as plain sums. The threads along x share one element of the result.

using Arguments = bxi_cuda_conv_arguments;

// Calls `visit` with this thread's share of the terms that make the element `own`.
template <class T, int PASS, class Offset, int SPATIAL, class Visit>
void each_term(const Arguments &args, const Cell<Offset, SPATIAL> &own, Visit visit) {
    using Count = Unsigned<Offset>;
    using Place = Cell<Offset, SPATIAL>;
    Offset channels = (Offset)args.w.sizes[CHANNEL], filters = (Offset)args.filters_per_group;
    Offset group = PASS == BXI_PASS_DATA_GRAD ? own.at[CHANNEL] / channels
                                              : own.at[PASS == BXI_PASS_FORWARD ? CHANNEL : BATCH] / filters;

    for (Count t = threadIdx.x; t < (Count)args.terms.count; t += blockDim.x) {
        // A term is a tap and a channel or filter of the group, or for the weights an image and a cell of y.
        Place term;
        term.template locate<false>(args.terms, t, 1);
        Place x = own, w = PASS == BXI_PASS_WEIGHT_GRAD ? own : term,
              y = PASS == BXI_PASS_WEIGHT_GRAD ? term : own;
        if (PASS == BXI_PASS_DATA_GRAD) {
            y.at[CHANNEL] = group * filters + term.at[CHANNEL];
            w.at[CHANNEL] = own.at[CHANNEL] - group * channels;
        }
        if (PASS == BXI_PASS_WEIGHT_GRAD)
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
            if (PASS == BXI_PASS_DATA_GRAD) y.at[axis] = (x.at[axis] - shift) / (Offset)window.stride;
            Offset reached = y.at[axis] * (Offset)window.stride + shift;
            if (PASS != BXI_PASS_DATA_GRAD) x.at[axis] = reached;
            meets &= reached == x.at[axis];
        }
        if (!meets || !x.is_within(args.x) || !y.is_within(args.y)) continue;
        T first = PASS == BXI_PASS_DATA_GRAD ? *y.template in<T>(args.y) : *x.template in<T>(args.x);
        T second = PASS == BXI_PASS_WEIGHT_GRAD ? *y.template in<T>(args.y) : *w.template in<T>(args.w);
        visit(widen(first) * widen(second));
    }
}

template <class T, class Place> Wide<T> bias_at(const Arguments &args, const Place &own) {
    return args.bias ? widen(((const T *)args.bias)[own.at[CHANNEL] * args.bias_stride]) : 0;
}

template <int PASS> const bxi_cuda_images &result_of(const Arguments &args) {
    return PASS == BXI_PASS_FORWARD ? args.y : PASS == BXI_PASS_DATA_GRAD ? args.x : args.w;
}

template <class Given, TYPE(T), TYPE(Offset), NUMBER(SPATIAL), NUMBER(PASS)>
__global__ void convolve(const Arguments args) {
    await_predecessor();
    Unsigned<Offset> number = (Unsigned<Offset>)blockIdx.x * blockDim.y + threadIdx.y;
    bool active = number < (Unsigned<Offset>)args.cells.count;
    Cell<Offset, SPATIAL> own;
    own.template locate<false>(args.cells, active ? number : 0, 1);
    Wide<T> sum[1] = {};
    if (active) each_term<T, PASS>(args, own, [&](Wide<T> term) { sum[0] += term; });
    sum[0] = fold_along_x<Sum>(sum[0]);
    if (!active || threadIdx.x) return;

    sum[0] += bias_at<T>(args, own);
    Offset at[BXI_CUDA_EPILOGUE_RANK] = {own.at[BATCH], own.at[CHANNEL]};
    EACH(i, SPATIAL) at[2 + i] = own.at[ACROSS - (SPATIAL - 1) + i];
    finish_sums(sum, args.epilogue, at);
    *own.template in<T>(result_of<PASS>(args)) = narrow<T>(sum[0]);
}

// A block takes one sample of a result that another kernel has written.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(SPATIAL), NUMBER(PASS)>
__global__ void sample_convolution(const Arguments args) {
    await_predecessor();
    Cell<Offset, SPATIAL> own;
    own.template locate<false>(args.cells, bxi_cuda_sampled_element(blockIdx.x, args.cells.count), 1);
    SampleSums<Wide<T>> sums;
    each_term<T, PASS>(args, own, [&](Wide<T> term) { sums.add(term); });
    const bxi_cuda_images &result = result_of<PASS>(args);
    sums.record(args.samples, bias_at<T>(args, own), (const T *)result.data, own.offset_in(result));
}
