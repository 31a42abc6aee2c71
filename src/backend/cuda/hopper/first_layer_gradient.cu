// The gradient of a first layer's weights; see first_layer_rows.cu.
//
// The terms of its sums are the pixels of a row. For each pair of taps across, one product takes the gradient
// of 64 filters times that pair in each of the window's rows. A block stores its share of the sums for a loop
// to add.

constexpr int GRADIENT_BYTES = SPAN * PANEL_ROW_BYTES, STEP_PIXELS = 16;

extern "C" __global__ void __launch_bounds__(WARPGROUP, RESIDENT_BLOCKS)
    first_layer_gradient(const IN_PLACE bxi_first_layer_arguments args) {
    extern __shared__ char memory[];
    const u32 gradients =
        (__cvta_generic_to_shared(memory) + PANEL_ALIGNMENT - 1) / PANEL_ALIGNMENT * PANEL_ALIGNMENT;
    const u32 barriers = gradients + 2 * GRADIENT_BYTES;
    u32 worker = blockIdx.x;
    const int first_filter = peel(worker, args.filter_groups) * WIDTH;
    const u32 first = (u64)worker * args.lines / args.workers,
              end = (u64)(worker + 1) * args.lines / args.workers;
    auto fetch_gradient = [&](u32 number) {
        u32 image = number, row = peel(image, args.rows), column = peel(image, args.segments) * SPAN;
        u32 buffer = (number - first) % 2, barrier = barriers + buffer * sizeof(u64);
        arrive_expecting(barrier, GRADIENT_BYTES);
        start_tile_copy(gradients + buffer * GRADIENT_BYTES, args.common.pairs[0].left,
                        {first_filter, (int)column, (int)row, (int)image, 0}, barrier);
    };
    if (threadIdx.x < 2) init_barrier(barriers + threadIdx.x * sizeof(u64), 1);
    __syncthreads();
    await_predecessor();
    if (threadIdx.x == 0) fetch_gradient(first);

    RowLoader loader(args, barriers + 2 * sizeof(u64));
    f32 sums[PAIRS_ACROSS][TAPS_DOWN * QUAD] = {};
#pragma unroll 1
    for (u32 number = first; number < end; number++) {
        u32 image = number, row = peel(image, args.rows), column = peel(image, args.segments) * SPAN,
            count = number - first;
        if (number == first || row == 0) loader.start(image, row, column);
        __syncthreads();
        if (threadIdx.x == 0 && number + 1 < end) fetch_gradient(number + 1);
        await_barrier(barriers + count % 2 * sizeof(u64), count / 2 % 2);
        u64 gradient = describe_factor(gradients + count % 2 * GRADIENT_BYTES, PANEL * PANEL_ROW_BYTES);
        u64 windows =
            describe_blocks(loader.ring + loader.first_slot() * ROW_BYTES, OCTET * PAIR_BYTES, ROW_BYTES);
        // Pixels past the row's end are left out, since their zeros would make NaN of an infinity.
        int left = smaller(args.columns - (int)column, SPAN);
#pragma unroll 1
        do {
            begin_products();
            EACH(pair, PAIRS_ACROSS)
            wgmma<1, 1>(sums[pair], gradient, moved(windows, pair * PAIR_BYTES), true);
            end_products();
            gradient = moved(gradient, STEP_PIXELS * PANEL_ROW_BYTES);
            windows = moved(windows, STEP_PIXELS * PAIR_BYTES);
        } while ((left -= STEP_PIXELS) > 0);
        loader.advance();
        await_products<0>();
        EACH(pair, PAIRS_ACROSS) pin(sums[pair]);
    }

    // As [worker, filter, down, across, channel].
    const int lane = threadIdx.x % BXI_CUDA_WARP;
    EACH(half, 2) {
        int filter = first_filter + threadIdx.x / BXI_CUDA_WARP * WARP_ROWS + half * OCTET + lane / QUAD;
        f32 *to = args.common.partials +
                  ((i64)worker * args.common.columns + filter) * (TAPS_DOWN * PAIRS_ACROSS * OCTET) +
                  2 * (lane % QUAD);
        EACH(down, TAPS_DOWN)
        EACH(pair, PAIRS_ACROSS)
        store_if(filter < args.common.columns, to + (down * PAIRS_ACROSS + pair) * OCTET,
                 Pack<f32, 2>{{sums[pair][4 * down + 2 * half], sums[pair][4 * down + 2 * half + 1]}});
    }
}
