// The work before and after cuFFT's, which does not scale. A thread takes one complex number.

template <class Given, TYPE(T)> __global__ void scale_pairs(const bxi_cuda_fft_arguments args) {
    await_predecessor();
    u64 i = thread_number<i64>();
    if (i >= args.count) return;
    Pack<T, 2> z = ((const Pack<T, 2> *)args.source)[i];
    EACH(part, 2) z.words[part] *= (T)args.scale;
    ((Pack<T, 2> *)args.target)[i] = z;
}

// The first bin and, for an even length, the last are their own mirrors. cuFFT's result is undefined unless
// they have the symmetry of a real signal's, so they are given it.
template <class Given, TYPE(T)> __global__ void symmetrise_bins(const bxi_cuda_fft_arguments args) {
    await_predecessor();
    u64 i = thread_number<i64>(), signal = i;
    if (i >= args.count) return;
    const Pack<T, 2> *source = (const Pack<T, 2> *)args.source;
    Pack<T, 2> z = source[i];
    u64 bin = peel(signal, args.axes[0]);
    if (bin == 0 || 2 * bin == args.last_length) {
        u64 row = peel(signal, args.axes[1]), plane = peel(signal, args.axes[2]), rows = args.axes[1].size,
            planes = args.axes[2].size;
        Pack<T, 2> mirror =
            source[((signal * planes + (plane ? planes - plane : 0)) * rows + (row ? rows - row : 0)) *
                       args.axes[0].size +
                   bin];
        z.words[0] = z[0] / 2 + mirror[0] / 2;
        z.words[1] = z[1] / 2 - mirror[1] / 2;
    }
    EACH(part, 2) z.words[part] *= (T)args.scale;
    ((Pack<T, 2> *)args.target)[i] = z;
}
