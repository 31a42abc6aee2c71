// A first layer's forward pass, with any epilogue, and perhaps max pooling; see first_layer_rows.cu.
//
// The weights of 64 filters stay in registers. While a row is multiplied, the block brings the next and
// finishes the one before.

constexpr int PRODUCTS_ACROSS = (PAIRS_ACROSS + 1) / 2;
constexpr int STAGING_PITCH = (WIDTH + PACK) * sizeof(Link), STAGING_BYTES = SPAN * STAGING_PITCH,
              WORDS = SPAN / 4;
constexpr int BATCH = POOL ? 2 : 4; // the pixels that a thread finishes at once

constexpr int offset_of_pair(int pair) {
    if (pair == PAIRS_ACROSS) return ROW_BYTES - PART_BYTES;
    return pair * PAIR_BYTES + (2 * pair + 1 == TAPS_ACROSS ? PART_BYTES : 0);
}

// For one product: two pairs of each window.
inline u64 describe_windows(u32 row, int product) {
    u32 first = offset_of_pair(2 * product);
    return describe_blocks(row + first, offset_of_pair(2 * product + 1) - first, OCTET * PAIR_BYTES);
}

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

    void start_products(u32 ring, int slot) {
        begin_products();
        EACH(down, TAPS_DOWN) {
            EACH(product, PRODUCTS_ACROSS)
            wgmma<0>(sums, weights[down][product], describe_windows(ring + slot * ROW_BYTES, product),
                     down || product);
            if (++slot == RING_ROWS) slot = 0;
        }
        end_products();
    }

    void await() {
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

    RowLoader loader(args, staging + 2 * STAGING_BYTES);
    Epilogue epilogue(threadIdx.x);
    const Columns columns = {args.common.epilogue, first_filter + epilogue.lane * PACK};
    const u32 first = (u64)worker * args.lines / args.workers,
              end = (u64)(worker + 1) * args.lines / args.workers;
    auto finish = [&](u32 number) {
        const Line line(args, number);
        const u32 own_staging = staging + number % 2 * STAGING_BYTES + epilogue.lane * PACK * sizeof(Link);
        if (number == first) {
            if (HAS_ORIGIN) line.read_link(epilogue.origin, args, own_staging, line.first_column);
            epilogue.start(columns);
        }
#pragma unroll 1
        for (int start = line.first_column + epilogue.first_row; start < line.end_column;
             start += BATCH * ROWS_AT_ONCE) {
            Total links[BATCH][PACK];
            EACH(u, BATCH)
            line.read_link(links[u], args, own_staging,
                           smaller(start + u * ROWS_AT_ONCE, line.end_column - 1));
            EACH(u, BATCH) {
                int column = start + u * ROWS_AT_ONCE;
                Row row(columns.args, (line.image * (u32)args.rows.size + line.row) * args.columns + column);
                row.is_live = columns.has(0) && column < line.end_column;
                epilogue.run(columns, row, links[u], epilogue.program.read(columns, row, 0));
            }
        }
    };

    u32 best[WORDS]; // of the rows so far in a window of the pooling
    int next_row = 0;
#pragma unroll 1
    for (u32 number = first; number < end; number++, next_row++) {
        const Line line(args, number);
        const Reach reach(line.row, args.pool_pad_top, args.sums_down);
        if (number == first || line.row == 0 || next_row > reach.last)
            loader.start(line.image, next_row = reach.first, line.first_sum);
        // Windows of three share a row with the one before.
        bool has_best = POOL == 3 && next_row > reach.first;
#pragma unroll 1
        for (bool must_finish = number > first;; next_row++, has_best = true, must_finish = false) {
            __syncthreads();
            filters.start_products(loader.ring, loader.first_slot());
            loader.advance();
            if (must_finish) finish(number - 1);
            filters.await();
            if (!POOL || next_row == reach.last) break;
            EACH(i, WORDS)
            best[i] = has_best ? larger_halves<Link>(best[i], filters.rounded(i)) : filters.rounded(i);
        }
        filters.stage(staging + number % 2 * STAGING_BYTES, [&](int i) {
            u32 latest = filters.rounded(i),
                word = POOL && has_best ? larger_halves<Link>(best[i], latest) : latest;
            best[i] = latest;
            return word;
        });
    }
    __syncthreads();
    finish(end - 1);
    epilogue.save_sums(args.common, worker, first_filter, staging);
}
