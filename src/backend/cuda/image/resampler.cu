// One pass of the host's resampler over a batch of RGB images, each of its own size, with a thread for each
// pixel.

constexpr int CHANNELS = 3, WHITE = 255;

template <class Given, NUMBER(WEIGHT_BITS), NUMBER(COUNT_ROW), NUMBER(WEIGHT_ROW)>
__global__ void resample(const bxi_cuda_resampling_arguments args) {
    await_predecessor();
    const bxi_cuda_resampling_pass pass = args.passes[blockIdx.x / args.blocks_per_image];
    const int outputs = pass.goes_down ? pass.height : pass.width,
              others = pass.goes_down ? pass.width : pass.height;
    const i64 step = pass.goes_down ? pass.row_step : pass.column_step,
              other_step = pass.goes_down ? pass.column_step : pass.row_step;
    for (i64 pixel = blockIdx.x % args.blocks_per_image * blockDim.x + threadIdx.x;
         pixel < (i64)outputs * others; pixel += args.blocks_per_image * blockDim.x) {
        const int y = (unsigned)pixel / pass.width, x = (unsigned)pixel % pass.width;
        const int output = pass.goes_down ? y : x, other = pass.goes_down ? x : y;
        const int taps = __ldg(pass.table + COUNT_ROW * outputs + output);
        const unsigned char *from = pass.source + __ldg(pass.table + output) * step + other * other_step;
        const int *weight = pass.table + WEIGHT_ROW * outputs + output;
        int sums[CHANNELS];
        EACH(c, CHANNELS) sums[c] = 1 << (WEIGHT_BITS - 1);
#pragma unroll 4
        for (int k = 0; k < taps; k++, from += step, weight += outputs) {
            EACH(c, CHANNELS) sums[c] += __ldg(from + c) * __ldg(weight);
        }
        const bool is_padding =
            !taps || (pass.other_table && !__ldg(pass.other_table + COUNT_ROW * others + other));
        EACH(c, CHANNELS)
        pass.target[pixel * CHANNELS + c] =
            is_padding ? pass.padding[c] : smaller(larger(sums[c] >> WEIGHT_BITS, 0), WHITE);
    }
}
