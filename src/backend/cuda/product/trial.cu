// What trials of candidates run on the GPU.

// The plain sum of one sample, which the threads of a block share.
template <class Real> struct SampleSums {
    Real sum = 0, squares = 0;

    void add(Real term) {
        sum += term;
        squares += term * term;
    }

    template <class T> void record(const bxi_cuda_samples &samples, Real bias, const T *result, i64 offset) {
        sum = fold_along_x<Sum>(sum) + bias;
        squares = fold_along_x<Sum>(squares) + bias * bias;
        if (threadIdx.x == 0)
            samples.items[blockIdx.x] = {(f64)widen(result[offset]), sum, sqrt((f64)squares), offset};
    }
};

// Integers and bools get zeros and ones.
template <class Given, TYPE(T)> __global__ void fill(const bxi_cuda_fill_arguments args) {
    await_predecessor();
    for (i64 i = thread_number<i64>(); i < args.count; i += (i64)gridDim.x * blockDim.x) {
        f32 value = bxi_cuda_trial_value(args.seed, i);
        value = is_float<T> ? value * args.scale : value > 0;
        if (args.special_period) {
            const f32 infinity = highest<f32>(), nan = __int_as_float(0x7fc00000);
            u64 lot = bxi_cuda_scramble(args.seed + 1, i) % (u64)(3 * args.special_period);
            if (lot < 2) value = lot ? infinity : -infinity;
            if (lot == 2 || i == args.first) value = nan;
        }
        ((T *)args.data)[i] = narrow<T>(value);
    }
}
