// Turns a mask, or dropout's draws, into bits, so that attention's kernels neither wait for a load nor make a
// draw at each score. A warp takes a square of 32 queries by 32 keys, a key to each lane.

template <class Given, NUMBER(DRAWS)> __global__ void pack_bits(const bxi_cuda_bits_arguments args) {
    constexpr int BITS = BXI_HOPPER_WORD_BITS;
    await_predecessor();
    u64 rest = thread_number<i64>() / BITS;
    if (rest >= (u64)args.squares) return;
    int lane = threadIdx.x % BITS, key_word = peel(rest, args.key_words),
        query_word = peel(rest, args.query_words);
    if (args.is_causal && key_word > query_word) return;
    i64 matrix = rest, offset = 0;
    EACH(back, BXI_HOPPER_BATCH_RANK) {
        int axis = BXI_HOPPER_BATCH_RANK - 1 - back;
        offset += peel(rest, args.batch[axis]) * args.source.batch_strides[axis];
    }

    int key = key_word * BITS + lane;
    i64 seed = DRAWS ? ((const i64 *)args.source.data)[offset] : 0;
    const boolean *column =
        (const boolean *)args.source.data + offset + smaller(key, args.keys - 1) * args.source.column_stride;
    u32 of_query = 0, of_key = 0;
#pragma unroll 8
    for (int i = 0; i < BITS; i++) {
        int query = query_word * BITS + i;
        bool bit = DRAWS ? philox(seed, (u32)query, (u32)key) >= args.drop_below
                         : widen(column[smaller(query, args.queries - 1) * args.source.row_stride]);
        u32 word = __ballot_sync(~0U, bit);
        if (lane == i) of_query = word;
        of_key |= (u32)bit << i;
    }
    i64 key_words = args.key_words.size, query_words = args.query_words.size;
    args.by_query[((matrix * key_words + key_word) * query_words + query_word) * BITS + lane] = of_query;
    if (args.by_key)
        args.by_key[((matrix * query_words + query_word) * key_words + key_word) * BITS + lane] = of_key;
}
