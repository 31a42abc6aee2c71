// Attention of one query to the keys that it sees. A block takes an equal part of however many those are, so
// the grid is the same at every length. LANES threads share a key, each with packs of WIDTH features, and
// each such group keeps a softmax of its own until the block merges them.

template <class T> T shift_for(T peak) {
    return peak == lowest<T>() ? 0 : peak;
}

template <class Given, TYPE(T), TYPE(Offset), NUMBER(FEATURES), NUMBER(VALUES), NUMBER(WIDTH), NUMBER(LANES)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK) decode(const IN_PLACE bxi_cuda_decode_arguments args) {
    using W = Wide<T>;
    using Elements = Pack<T, WIDTH>;
    constexpr int GROUPS = BXI_CUDA_BLOCK / LANES, SPAN = LANES * WIDTH;
    constexpr int KEY_PACKS = (FEATURES + SPAN - 1) / SPAN, VALUE_PACKS = (VALUES + SPAN - 1) / SPAN;
    constexpr int TOGETHER = KEY_PACKS + VALUE_PACKS > 4 ? 2 : 4; // keys, so that many loads are in flight
    __shared__ W peaks[GROUPS], totals[GROUPS], all_sums[GROUPS][VALUES];
    await_predecessor();
    u32 number = blockIdx.x, part = peel(number, args.parts);
    const Point<Offset> point(args.queries, number);
    const int lane = threadIdx.x % LANES, group = threadIdx.x / LANES;
    auto load_pack = [&](int array, i64 key, int pack, int width) {
        int first = pack * SPAN + lane * WIDTH;
        return first < width ? *(const Elements *)(&point.template in<T>(array, (Offset)key) + first)
                             : Elements{};
    };

    i64 count = point.template in<i64>(BXI_DECODING_COUNTS),
        each = (count + args.parts.size - 1) / args.parts.size;
    i64 begin = part * each, end = smaller(count, begin + each);
    Elements query[KEY_PACKS];
    EACH(p, KEY_PACKS) query[p] = load_pack(BXI_DECODING_QUERY, 0, p, FEATURES);
    W peak = lowest<W>(), total = 0, sums[VALUE_PACKS][WIDTH] = {};
    for (i64 first = begin; first < end; first += GROUPS * TOGETHER) {
        Elements keys[TOGETHER][KEY_PACKS], values[TOGETHER][VALUE_PACKS];
        EACH(u, TOGETHER) {
            i64 key = first + u * GROUPS + group;
            EACH(p, KEY_PACKS) keys[u][p] = load_pack(BXI_DECODING_KEY, key, p, key < end ? FEATURES : 0);
            EACH(p, VALUE_PACKS) values[u][p] = load_pack(BXI_DECODING_VALUE, key, p, key < end ? VALUES : 0);
        }
        W scores[TOGETHER], before = peak;
        EACH(u, TOGETHER) {
            W product = 0;
            EACH(p, KEY_PACKS) EACH(i, WIDTH) product += query[p][i] * keys[u][p][i];
#pragma unroll
            for (int distance = LANES / 2; distance > 0; distance /= 2)
                product += __shfl_xor_sync(~0U, product, distance);
            scores[u] = first + u * GROUPS + group < end ? product * (W)args.scale : lowest<W>();
            peak = larger(scores[u], peak);
        }
        W shift = shift_for(peak), shrinking = exp(before - shift);
        total *= shrinking;
        EACH(p, VALUE_PACKS) EACH(i, WIDTH) sums[p][i] *= shrinking;
        EACH(u, TOGETHER) {
            W weight = exp(scores[u] - shift);
            total += weight;
            EACH(p, VALUE_PACKS) EACH(i, WIDTH) sums[p][i] += weight * values[u][p][i];
        }
    }

    if (lane == 0) peaks[group] = peak;
    __syncthreads();
    W highest = lowest<W>();
    for (int other = 0; other < GROUPS; other++) highest = larger(highest, peaks[other]);
    W shrinking = exp(peak - shift_for(highest));
    if (lane == 0) totals[group] = total * shrinking;
    EACH(p, VALUE_PACKS) EACH(i, WIDTH) {
        int feature = p * SPAN + lane * WIDTH + i;
        if (feature < VALUES) all_sums[group][feature] = sums[p][i] * shrinking;
    }
    __syncthreads();
    if (threadIdx.x >= VALUES) return;
    W sum = total = 0;
    for (int other = 0; other < GROUPS; other++) {
        sum += all_sums[other][threadIdx.x];
        total += totals[other];
    }
    if (args.parts.size == 1) {
        (&point.template in<T>(BXI_DECODING_RESULT))[threadIdx.x] = narrow<T>(total == 0 ? 0 : sum / total);
        return;
    }
    W *partial = (W *)args.partials + (i64)blockIdx.x * (VALUES + 2);
    partial[threadIdx.x] = sum;
    if (threadIdx.x == 0) partial[VALUES] = highest, partial[VALUES + 1] = total;
}

// A block takes a query, and a thread one of its values.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(VALUES)>
__global__ void merge_parts(const IN_PLACE bxi_cuda_decode_arguments args) {
    using W = Wide<T>;
    await_predecessor();
    const int parts = (int)args.parts.size;
    const W(*partials)[VALUES + 2] = (const W(*)[VALUES + 2]) args.partials + (i64)blockIdx.x * parts;
    W highest = lowest<W>(), sum = 0, total = 0;
    for (int part = 0; part < parts; part++) highest = larger(highest, partials[part][VALUES]);
    for (int part = 0; part < parts; part++) {
        W shrinking = exp(partials[part][VALUES] - shift_for(highest));
        sum += shrinking * partials[part][threadIdx.x];
        total += shrinking * partials[part][VALUES + 1];
    }
    (&Point<Offset>(args.queries, blockIdx.x).template in<T>(BXI_DECODING_RESULT))[threadIdx.x] =
        narrow<T>(total == 0 ? 0 : sum / total);
}
