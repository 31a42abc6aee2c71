// CTC's recurrence. A block walks one sample's frames, and keeps the paths that leave two of them in turn.

template <class T> T &at(const bxi_cuda_ctc_array &array, i64 frame, i64 state) {
    return ((T *)array.data)[blockIdx.x * array.sample + frame * array.frame + state * array.state];
}

template <class T> T log_of_sum(T a, T b, T c) {
    T peak = Maximum::fold(Maximum::fold(a, b), c);
    return peak == lowest<T>() ? peak : log(exp(a - peak) + exp(b - peak) + exp(c - peak)) + peak;
}

template <class Given, TYPE(T)>
__global__ void __launch_bounds__(BXI_CUDA_LARGEST_BLOCK) ctc_arrivals(const bxi_cuda_ctc_arguments args) {
    extern __shared__ __align__(16) unsigned char shared_paths[];
    await_predecessor();
    const i64 states = args.states, own = threadIdx.x;
    T *before = args.paths ? (T *)args.paths + blockIdx.x * 2 * states : (T *)shared_paths,
      *after = before + states;
    auto emission = [&](i64 frame, i64 state) {
        return frame < args.frames && state < states ? at<T>(args.emissions, frame, state) : 0;
    };
    auto advance = [&](i64 frame, i64 state, bool skips, T emitted) {
        T arrived = log_of_sum(before[state], state > 0 ? before[state - 1] : lowest<T>(),
                               state > 1 && skips ? before[state - 2] : lowest<T>());
        at<T>(args.arrivals, frame, state) = arrived;
        after[state] = arrived + emitted;
    };
    for (i64 state = own; state < states; state += blockDim.x)
        before[state] = state == at<i64>(args.starts, 0, 0) ? 0 : lowest<T>();

    // A thread's first state is usually its only one. What that reads is fetched some frames ahead.
    constexpr int AHEAD = 4;
    bool skips = own < states && widen(at<boolean>(args.skips, 0, own));
    T coming[AHEAD];
    EACH(u, AHEAD) coming[u] = emission(u, own);
    for (i64 first = 0; first <= args.frames; first += AHEAD) {
        EACH(u, AHEAD) {
            i64 frame = first + u;
            if (frame > args.frames) break;
            T emitted = coming[u];
            coming[u] = emission(frame + AHEAD, own);
            __syncthreads();
            if (own < states) advance(frame, own, skips, emitted);
#pragma unroll 1
            for (i64 state = own + blockDim.x; state < states; state += blockDim.x)
                advance(frame, state, widen(at<boolean>(args.skips, 0, state)), emission(frame, state));
            T *spent = before;
            before = after;
            after = spent;
        }
    }
}
