// A block takes one sample of a matmul's result, which another kernel has written.

template <class Given, TYPE(T)> __global__ void sample_matmul(const bxi_cuda_matmul_sample_arguments args) {
    await_predecessor();
    i64 offset = bxi_cuda_sampled_element(blockIdx.x, args.batch * args.m * args.n);
    i64 column = offset % args.n, row = offset / args.n % args.m, matrix = offset / args.n / args.m;
    const T *a = (const T *)args.a + matrix * args.a_strides[0] + row * args.a_strides[1];
    const T *b = (const T *)args.b + matrix * args.b_strides[0] + column * args.b_strides[2];
    SampleSums<Wide<T>> sums;
    for (i64 term = threadIdx.x; term < args.k; term += blockDim.x)
        sums.add(widen(a[term * args.a_strides[2]]) * widen(b[term * args.b_strides[1]]));
    Wide<T> bias = args.bias ? widen(((const T *)args.bias)[column * args.bias_stride]) : 0;
    sums.record(args.samples, bias, (const T *)args.result, offset);
}
