// Lays out a mask or a bias as the threads of Hopper's kernels hold their scores, so that those can fetch it
// in a few wide loads before they need it. A warp takes one square of queries by keys.

struct Square {
    bool exists;
    int of_queries, of_keys;
    i64 matrix, offset = 0; // the second in the source

    explicit Square(const bxi_cuda_packing_arguments &args) {
        u64 rest = thread_number<i64>() / BXI_CUDA_WARP;
        exists = rest < (u64)args.squares;
        of_keys = peel(rest, args.key_squares);
        of_queries = peel(rest, args.query_squares);
        matrix = rest;
        EACH(back, BXI_HOPPER_BATCH_RANK) {
            int axis = BXI_HOPPER_BATCH_RANK - 1 - back;
            offset += peel(rest, args.batch[axis]) * args.source.batch_strides[axis];
        }
    }

    // The lane's place among those for the passes that own keys, or for the others.
    i64 place(const bxi_cuda_packing_arguments &args, bool owns_keys) const {
        i64 keys = args.key_squares.size, queries = args.query_squares.size;
        i64 within = owns_keys ? of_queries * keys + of_keys : of_keys * queries + of_queries;
        return (matrix * keys * queries + within) * BXI_CUDA_WARP + threadIdx.x % BXI_CUDA_WARP;
    }
};

// A lane gets a row, as bits.
template <class Given> __global__ void pack_mask(const bxi_cuda_packing_arguments args) {
    constexpr int BITS = BXI_HOPPER_WORD_BITS;
    await_predecessor();
    Square square(args);
    if (!square.exists) return;
    int lane = threadIdx.x % BITS;
    int key = square.of_keys * BITS + lane;
    const boolean *column = (const boolean *)args.source.data + square.offset +
                            smaller(key, args.keys - 1) * args.source.column_stride;
    u32 of_query = 0, of_key = 0;
#pragma unroll 8
    for (int i = 0; i < BITS; i++) {
        int query = square.of_queries * BITS + i;
        bool bit = widen(column[smaller(query, args.queries - 1) * args.source.row_stride]);
        u32 word = __ballot_sync(~0U, bit);
        if (lane == i) of_query = word;
        of_key |= (u32)bit << i;
    }
    if (args.by_query) ((u32 *)args.by_query)[square.place(args, false)] = of_query;
    if (args.by_key) ((u32 *)args.by_key)[square.place(args, true)] = of_key;
}

// A lane gets the eight elements that it has of a chunk of sums.
template <class Given, TYPE(T)> __global__ void pack_bias(const bxi_cuda_packing_arguments args) {
    constexpr int SIDE = BXI_ATTENTION_CHUNK;
    await_predecessor();
    Square square(args);
    if (!square.exists) return;
    int lane = threadIdx.x % BXI_CUDA_WARP;
    EACH(owns_keys, 2) {
        auto *to = (Pack<T, 8> *)(owns_keys ? args.by_key : args.by_query);
        if (!to) continue;
        Pack<T, 8> values;
        EACH(i, 8) {
            int row = lane / 4 + i / 2 % 2 * 8, column = lane % 4 * 2 + i / 4 * 8 + i % 2;
            int query = smaller(square.of_queries * SIDE + (owns_keys ? column : row), args.queries - 1),
                key = smaller(square.of_keys * SIDE + (owns_keys ? row : column), args.keys - 1);
            values.set(i, ((const T *)args.source.data)[square.offset + query * args.source.row_stride +
                                                        key * args.source.column_stride]);
        }
        to[square.place(args, owns_keys)] = values;
    }
}
