// A network's first convolution: up to four channels in half precision, to channels-last images.
//
// A warp copies a patch of x to shared memory with four channels in each cell. Four neighbouring cells of a
// window's row then make the 16 terms of one product on the tensor cores. The warp keeps the weights of 32
// filters in registers while it goes from tile to tile of y.

constexpr int CELL_CHANNELS = 4, CELLS_PER_PRODUCT = 4, QUAD = 4;
constexpr int FILTERS_PER_THREAD = BXI_CUDA_STEM_FILTERS / 8, PRODUCTS = BXI_CUDA_STEM_FILTERS / 16;

template <class T> using Cell = Pack<T, CELL_CHANNELS>;

template <class T, int CHANNELS, class Offset>
Cell<T> read_cell(const T *first, Offset stride, bool present) {
    Cell<T> cell;
    EACH(i, CELL_CHANNELS) cell.set(i, i < CHANNELS && present ? first[i * stride] : (T)0);
    return cell;
}

// A product's rows are dealt out so that each thread ends with four neighbouring filters, and stores them at
// once.
template <class T, class Offset, int CHANNELS, int HEIGHT, int WIDTH, int SPANS>
void read_weights(u32 (&weights)[HEIGHT][SPANS][PRODUCTS][4], const bxi_cuda_images &w, Offset first_filter) {
    constexpr int ROW = SPANS * CELLS_PER_PRODUCT, CELLS = BXI_CUDA_STEM_FILTERS * HEIGHT * ROW;
    __shared__ Cell<T> staged[CELLS];
    EACH(i, CELLS / BXI_CUDA_STEM_BLOCK) {
        u32 number = i * BXI_CUDA_STEM_BLOCK + threadIdx.x;
        Offset across = number % ROW, down = number / ROW % HEIGHT,
               filter = first_filter + number / (ROW * HEIGHT);
        const T *first = (const T *)w.data + (filter * (Offset)w.strides[0] + down * (Offset)w.strides[3] +
                                              across * (Offset)w.strides[4]);
        staged[number] = read_cell<T, CHANNELS>(first, (Offset)w.strides[1],
                                                across < WIDTH && filter < (Offset)w.sizes[0]);
    }
    __syncthreads();
    u32 quad = threadIdx.x % BXI_CUDA_WARP / QUAD, member = threadIdx.x % QUAD;
    EACH(down, HEIGHT) EACH(span, SPANS) EACH(i, FILTERS_PER_THREAD) {
        Cell<T> cell = staged[((quad * FILTERS_PER_THREAD + i) * HEIGHT + down) * ROW +
                              span * CELLS_PER_PRODUCT + member];
        EACH(word, 2) weights[down][span][i / 2][2 * word + i % 2] = cell.words[word];
    }
}

template <class T, class Offset, int CHANNELS, int ROWS, int COLUMNS>
void read_patch(Cell<T> *patch, const bxi_cuda_images &x, Offset image, Offset top, Offset left) {
    const T *data = (const T *)x.data + image * (Offset)x.strides[0];
    constexpr int TURNS = (ROWS * COLUMNS + BXI_CUDA_WARP - 1) / BXI_CUDA_WARP,
                  TOGETHER = TURNS < 8 ? TURNS : 8;
#pragma unroll 1
    for (u32 first = threadIdx.x % BXI_CUDA_WARP; first < ROWS * COLUMNS; first += TOGETHER * BXI_CUDA_WARP) {
        Cell<T> cells[TOGETHER];
        EACH(i, TOGETHER) {
            u32 number = first + i * BXI_CUDA_WARP;
            Unsigned<Offset> row = top + (Offset)(number / COLUMNS),
                             column = left + (Offset)(number % COLUMNS);
            Offset offset = row * (Unsigned<Offset>)x.strides[3] + column * (Unsigned<Offset>)x.strides[4];
            bool present = number < ROWS * COLUMNS && row < (Unsigned<Offset>)x.sizes[3] &&
                           column < (Unsigned<Offset>)x.sizes[4];
            cells[i] = read_cell<T, CHANNELS>(data + offset, (Offset)x.strides[1], present);
        }
        EACH(i, TOGETHER) {
            if (first + i * BXI_CUDA_WARP < ROWS * COLUMNS) patch[first + i * BXI_CUDA_WARP] = cells[i];
        }
    }
}

template <class Given, TYPE(T), TYPE(Offset), NUMBER(CHANNELS), NUMBER(HEIGHT), NUMBER(WIDTH), NUMBER(STRIDE),
          NUMBER(BLOCKS)>
__global__ void __launch_bounds__(BXI_CUDA_STEM_BLOCK, BLOCKS) stem(const bxi_cuda_stem_arguments args) {
    constexpr int SPANS = (WIDTH + CELLS_PER_PRODUCT - 1) / CELLS_PER_PRODUCT,
                  WARPS = BXI_CUDA_STEM_BLOCK / BXI_CUDA_WARP;
    constexpr int ROWS = (BXI_CUDA_STEM_ROWS - 1) * STRIDE + HEIGHT,
                  COLUMNS = (BXI_CUDA_STEM_COLUMNS - 1) * STRIDE + WIDTH;
    constexpr int HALF = BXI_CUDA_STEM_COLUMNS / 2;
    __shared__ Cell<T> patches[WARPS][ROWS * COLUMNS];
    await_predecessor();
    u32 block = blockIdx.x, warp = threadIdx.x / BXI_CUDA_WARP;
    u32 quad = threadIdx.x % BXI_CUDA_WARP / QUAD, member = threadIdx.x % QUAD;
    Offset first_filter = peel(block, args.filter_groups) * BXI_CUDA_STEM_FILTERS;
    u32 weights[HEIGHT][SPANS][PRODUCTS][4];
    read_weights<T, Offset, CHANNELS, HEIGHT, WIDTH>(weights, args.w, first_filter);
    Offset filter = first_filter + quad * FILTERS_PER_THREAD;
    bool has_filters = filter < (Offset)args.w.sizes[0];
    Pack<T, FILTERS_PER_THREAD> bias = {};
    if (args.bias && has_filters)
        bias = load<FILTERS_PER_THREAD, BXI_ACCESS_STRIDED>((const T *)args.bias + filter * args.bias_stride,
                                                            args.bias_stride);

#pragma unroll 1
    for (u32 tile = block * WARPS + warp; tile < (u32)args.tiles; tile += (u32)args.tiles_at_once) {
        u32 image = tile;
        Offset left = peel(image, args.tiles_across) * BXI_CUDA_STEM_COLUMNS;
        Offset top = peel(image, args.tiles_down) * BXI_CUDA_STEM_ROWS;
        __syncwarp();
        read_patch<T, Offset, CHANNELS, ROWS, COLUMNS>(patches[warp], args.x, image,
                                                       top * STRIDE - (Offset)args.pad_top,
                                                       left * STRIDE - (Offset)args.pad_left);
        __syncwarp();
#pragma unroll 1
        for (Offset row = 0; row < BXI_CUDA_STEM_ROWS && top + row < (Offset)args.y.sizes[3]; row++) {
            const Cell<T> *corner = patches[warp] + ((row * COLUMNS + quad) * STRIDE + member);
            f32 sums[2][PRODUCTS][4];
            EACH(half, 2) EACH(i, FILTERS_PER_THREAD) EACH(k, 2) sums[half][i / 2][i % 2 * 2 + k] = bias[i];
            EACH(down, HEIGHT) EACH(span, SPANS) EACH(half, 2) {
                Cell<T> cell = {};
                if (span * CELLS_PER_PRODUCT + member < WIDTH)
                    cell = corner[down * COLUMNS + span * CELLS_PER_PRODUCT + half * HALF * STRIDE];
                EACH(product, PRODUCTS)
                multiply_add<T>(sums[half][product], weights[down][span][product], cell.words[0],
                                cell.words[1]);
            }
            EACH(half, 2) EACH(k, 2) {
                f32 values[FILTERS_PER_THREAD];
                EACH(i, FILTERS_PER_THREAD) values[i] = sums[half][i / 2][i % 2 * 2 + k];
                Offset column = left + half * HALF + 2 * member + k;
                if (!has_filters || column >= (Offset)args.y.sizes[4]) continue;
                finish_sums<Offset>(values, args.epilogue, {(Offset)image, filter, top + row, column});
                Offset offset = (Offset)image * (Offset)args.y.strides[0] +
                                (top + row) * (Offset)args.y.strides[3] + column * (Offset)args.y.strides[4] +
                                filter;
                store<BXI_ACCESS_PACKED>((T *)args.y.data + offset, 1, pack<T>(values));
            }
        }
    }
}
