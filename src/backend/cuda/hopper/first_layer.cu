// A first layer of stride two on up to four channels, with any epilogue, and perhaps max pooling.
//
// A row of x lies in shared memory with four channels in each cell, so the windows of neighbouring pixels
// start 16 bytes apart. The tensor cores take rows of terms that are just so far apart, and so read the
// windows where they lie, overlapping. The weights of 64 filters stay in registers. A block goes down the
// image one row at a time, and shares its multiprocessor with others, which multiply while it loads and
// stores.

constexpr int STRIDE = 2, CELL_CHANNELS = 4, PAIR_BYTES = 16; // a pair is two cells
constexpr int PAIRS_ACROSS = (TAPS_ACROSS + 1) / 2, PRODUCTS_ACROSS = (PAIRS_ACROSS + 1) / 2;

// A row has up to three parts: its pairs; the same without their second cells, for a window's odd last tap;
// and zeros, for an odd last pair. A zero weight would not do, since it makes NaN of an infinity outside the
// window.
constexpr int PART_BYTES = (SPAN + PAIRS_ACROSS - 1) * PAIR_BYTES;
constexpr int ROW_BYTES = (1 + TAPS_ACROSS % 2 + PAIRS_ACROSS % 2) * PART_BYTES;
constexpr int RING_ROWS = TAPS_DOWN + STRIDE; // the next rows arrive while slower warps still read
constexpr int STAGING_PITCH = (WIDTH + PACK) * sizeof(Link), WORDS = SPAN / 4;

constexpr int offset_of_pair(int pair) {
    if (pair == PAIRS_ACROSS) return ROW_BYTES - PART_BYTES;
    return pair * PAIR_BYTES + (2 * pair + 1 == TAPS_ACROSS ? PART_BYTES : 0);
}

// For one product: two pairs of each window, in a layout without a swizzle.
inline u64 describe_windows(u32 row, int product) {
    u32 first = offset_of_pair(2 * product), distance = offset_of_pair(2 * product + 1) - first;
    return (row + first) >> 4 | (u64)(distance >> 4) << 16 | (u64)(OCTET * PAIR_BYTES >> 4) << 32;
}

// Brings the rows of one segment of an image to the ring. Each thread has one pair of every row.
struct RowLoader {
    struct Pair {
        Link cells[2][CHANNELS];
    };

    const bxi_first_layer_arguments &args;
    const u32 ring;
    const Link *corner;
    bool has_cell[2];
    int next_row, next_slot;
    Pair coming[STRIDE];

    RowLoader(const bxi_first_layer_arguments &arguments, u32 address)
        : args(arguments), ring(address), next_slot(0) {
    }

    Pair read() {
        Pair pair;
        const Link *first = corner + next_row * (Offset)args.x_strides[2];
        bool has_row = (u32)next_row++ < (u32)args.height;
        EACH(cell, 2)
        EACH(channel, CHANNELS)
        pair.cells[cell][channel] =
            has_row && has_cell[cell]
                ? first[cell * (Offset)args.x_strides[3] + channel * (Offset)args.x_strides[1]]
                : Link();
        return pair;
    }

    void write(const Pair &pair) {
        Pack<Link, 2 * CELL_CHANNELS> cells;
        EACH(cell, 2)
        EACH(channel, CELL_CHANNELS)
        cells.set(cell * CELL_CHANNELS + channel,
                  channel < CHANNELS ? pair.cells[cell][channel % CHANNELS] : Link());
        u32 to = ring + next_slot * ROW_BYTES + threadIdx.x * PAIR_BYTES;
        if (++next_slot == RING_ROWS) next_slot = 0;
        if (threadIdx.x >= PART_BYTES / PAIR_BYTES) return;
        in_shared<decltype(cells)>(to) = cells;
        cells.words[2] = cells.words[3] = 0;
        if (TAPS_ACROSS % 2) in_shared<decltype(cells)>(to + PART_BYTES) = cells;
        if (PAIRS_ACROSS % 2) in_shared<decltype(cells)>(to + ROW_BYTES - PART_BYTES) = {};
    }

    // Loads all but the last rows for the sums that start at that place.
    void start(u32 image, int row, int column) {
        column = (column + threadIdx.x) * STRIDE - args.pad_left;
        corner = (const Link *)args.x +
                 ((Offset)image * (Offset)args.x_strides[0] + column * (Offset)args.x_strides[3]);
        EACH(cell, 2)
        has_cell[cell] = threadIdx.x < PART_BYTES / PAIR_BYTES && (u32)(column + cell) < (u32)args.width;
        next_row = row * STRIDE - args.pad_top;
        Pair first[TAPS_DOWN];
        EACH(i, TAPS_DOWN) first[i] = read();
        EACH(i, TAPS_DOWN - STRIDE) write(first[i]);
        EACH(i, STRIDE) coming[i] = first[TAPS_DOWN - STRIDE + i];
    }

    // Completes the next row's windows, and gives the slot where they start.
    int advance() {
        EACH(i, STRIDE) write(coming[i]);
        publish_shared();
        EACH(i, STRIDE) coming[i] = read();
        __syncthreads();
        return next_slot + STRIDE < RING_ROWS ? next_slot + STRIDE : next_slot + STRIDE - RING_ROWS;
    }
};

// The sums are transposed: a thread has two filters, for pairs of neighbouring pixels.
struct Filters {
    const int lane = threadIdx.x % BXI_CUDA_WARP, warp = threadIdx.x / BXI_CUDA_WARP;
    u32 weights[TAPS_DOWN][PRODUCTS_ACROSS][4];
    f32 biases[2], sums[SPAN / 2];

    Filters(const bxi_first_layer_arguments &args, int first_filter) {
        EACH(half, 2) {
            int filter = first_filter + warp * WARP_ROWS + half * OCTET + lane / QUAD;
            bool exists = filter < args.common.columns;
            biases[half] = args.common.bias && exists
                               ? widen(((const Link *)args.common.bias)[filter * args.common.bias_stride])
                               : 0;
            EACH(down, TAPS_DOWN) EACH(pair, 2 * PRODUCTS_ACROSS) {
                Pack<Link, 2> word;
                int across = 2 * pair + lane % QUAD / 2;
                EACH(i, 2) {
                    int channel = lane % 2 * 2 + i;
                    int offset = filter * (int)args.w_strides[0] + channel * (int)args.w_strides[1] +
                                 down * (int)args.w_strides[2] + across * (int)args.w_strides[3];
                    word.set(i, exists && across < TAPS_ACROSS && channel < CHANNELS
                                    ? ((const Link *)args.w)[offset]
                                    : Link());
                }
                weights[down][pair / 2][pair % 2 * 2 + half] = word.words[0];
            }
        }
    }

    void multiply(u32 ring, int slot) {
        begin_products();
        EACH(down, TAPS_DOWN) {
            EACH(product, PRODUCTS_ACROSS)
            wgmma<0>(sums, weights[down][product], describe_windows(ring + slot * ROW_BYTES, product),
                     down || product);
            if (++slot == RING_ROWS) slot = 0;
        }
        end_products();
        await_products<0>();
        pin(sums);
    }

    u32 rounded(int word) const {
        return round_pair<Link>(sums[2 * word] + biases[word % 2], sums[2 * word + 1] + biases[word % 2]);
    }

    // Stores `word_at(word)` as [pixel, filter].
    template <class WordAt> void stage(u32 staging, WordAt word_at) const {
        staging += (lane % OCTET + lane / (2 * OCTET) * OCTET) * STAGING_PITCH +
                   (warp * WARP_ROWS + lane / OCTET % 2 * OCTET) * sizeof(Link);
        EACH(group, WORDS / 4) {
            u32 parts[4];
            EACH(i, 4) parts[i] = word_at(4 * group + i);
            store_matrices<true>(staging + group * 2 * OCTET * STAGING_PITCH, parts);
        }
    }
};

// The rows or columns of sums that one of the result takes. Repeating the edge leaves a maximum as it is.
struct Reach {
    int first, last;

    Reach(int place, int pad, int size)
        : first(POOL ? larger(2 * place - pad, 0) : place),
          last(POOL ? smaller(2 * place - pad + POOL, size) - 1 : place) {
    }
};

struct Line {
    u32 image, row;
    int first_column, end_column, first_sum;

    Line(const bxi_first_layer_arguments &args, u32 number) : image(number), row(peel(image, args.rows)) {
        first_column = peel(image, args.segments) * args.segment_columns;
        end_column = smaller(first_column + args.segment_columns, args.columns);
        first_sum = Reach(first_column, args.pool_pad_left, args.sums_across).first;
    }

    void read_link(Total (&link)[PACK], const bxi_first_layer_arguments &args, u32 own_staging,
                   int column) const {
        const Reach reach(column, args.pool_pad_left, args.sums_across);
        auto at = [&](int sum) {
            return in_shared<Pack<Link, PACK>>(own_staging + (sum - first_sum) * STAGING_PITCH);
        };
        auto best = at(reach.first);
        EACH(i, POOL - 1) keep_larger(best, at(smaller(reach.first + 1 + i, reach.last)));
        EACH(v, PACK) link[v] = best[v];
    }
};

extern "C" __global__ void __launch_bounds__(WARPGROUP, RESIDENT_BLOCKS)
    first_layer(const IN_PLACE bxi_first_layer_arguments args) {
    extern __shared__ __align__(PAIR_BYTES) char memory[];
    const u32 staging = __cvta_generic_to_shared(memory);
    u32 worker = blockIdx.x;
    const int first_filter = peel(worker, args.filter_groups) * WIDTH;
    let_next_kernel_start();
    if (!args.common.has_settled_right) await_earlier_kernels();
    Filters filters(args, first_filter);
    await_earlier_kernels();

    RowLoader loader(args, staging + SPAN * STAGING_PITCH);
    Epilogue epilogue(threadIdx.x);
    const Columns columns = {args.common.epilogue, first_filter + epilogue.lane * PACK};
    const u32 own_staging = staging + epilogue.lane * PACK * sizeof(Link);
    const u32 first = (u64)worker * args.lines / args.workers,
              end = (u64)(worker + 1) * args.lines / args.workers;
    u32 best[WORDS]; // of the rows so far in a window of the pooling
    int next_row = 0;
#pragma unroll 1
    for (u32 number = first; number < end; number++) {
        const Line line(args, number);
        const Reach reach(line.row, args.pool_pad_top, args.sums_down);
        if (number == first || line.row == 0)
            loader.start(line.image, next_row = reach.first, line.first_sum);
        // Windows of three share a row with the one before.
        bool has_best = POOL == 3 && next_row > reach.first;
        if (next_row > reach.last) __syncthreads();
#pragma unroll 1
        for (; next_row <= reach.last; next_row++, has_best = true) {
            filters.multiply(loader.ring, loader.advance());
            if (!POOL || next_row == reach.last) break;
            EACH(i, WORDS)
            best[i] = has_best ? larger_halves<Link>(best[i], filters.rounded(i)) : filters.rounded(i);
        }
        filters.stage(staging, [&](int i) {
            u32 latest = filters.rounded(i),
                word = POOL && has_best ? larger_halves<Link>(best[i], latest) : latest;
            best[i] = latest;
            return word;
        });
        next_row = reach.last + 1;
        __syncthreads();

        if (number == first) {
            if (HAS_ORIGIN) line.read_link(epilogue.origin, args, own_staging, line.first_column);
            epilogue.start(columns);
        }
#pragma unroll 1
        for (int column = line.first_column + epilogue.first_row; column < line.end_column;
             column += ROWS_AT_ONCE) {
            Row row(args.common.epilogue,
                    (line.image * (u32)args.rows.size + line.row) * args.columns + column);
            row.is_live = columns.has(0);
            Total link[PACK];
            line.read_link(link, args, own_staging, column);
            epilogue.run(columns, row, link, epilogue.program.read(columns, row, 0));
        }
    }
    epilogue.save_sums(args.common, worker, first_filter, staging);
}
