// Scatter without float atomics: one thread combines all the updates of a target, in order. A point is WIDTH
// neighbouring elements that share their indices, as those of a row do.
//
// An update's rank is its place once its line is sorted by target, so a target's updates are a run of ranks.
// No thread should walk a long run alone. So aligned blocks of 32, 1024... ranks that lie within one run are
// combined beforehand, each from the blocks of the level below, and a run reads the largest that it holds.

// The first of the ranks from `low` to `high` whose target is at least that one, or `high`.
template <class Place, class Offset>
Offset first_rank_of(const Point<Offset> &line, i64 target, Offset low, Offset high) {
    while (low < high) {
        Offset middle = low + (high - low) / 2;
        if (line.template in<Place>(BXI_PUT_TARGETS, middle) < target)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Index is the type of the sources, and Place that of targets, order and starts.
template <class Given, TYPE(T), TYPE(Index), TYPE(Offset), NUMBER(WIDTH), NUMBER(COMBINE),
          NUMBER(PLACE_BYTES), NUMBER(BASE_ACCESS), NUMBER(UPDATES_ACCESS), NUMBER(GATHERS), NUMBER(WEIGHS)>
struct Combination : Point<Offset> {
    using Place = Choose<PLACE_BYTES == 8, i64, i32>;
    using Elements = Pack<T, WIDTH>;
    using Fold = Combiner<COMBINE>;
    static constexpr int BITS = BXI_PUT_BLOCK_BITS, BLOCK = 1 << BITS;
    const bxi_cuda_scatter_arguments &args;
    Wide<T> values[WIDTH];

    Combination(const bxi_cuda_scatter_arguments &all)
        : Point<Offset>(all.points, thread_number<Offset>()), args(all) {
    }

    Offset coordinate() const {
        return this->offsets[BXI_PUT_COORDINATE];
    }

    Offset place_in(int array, Offset steps) const {
        return (Offset)this->template in<Place>(array, steps);
    }

    i64 index_at(Offset j) const {
        return args.has_long_indices ? this->template in<i64>(BXI_PUT_INDICES, j)
                                     : this->template in<i32>(BXI_PUT_INDICES, j);
    }

    Elements update_at(Offset j) const {
        return load<WIDTH, UPDATES_ACCESS>(&this->template in<T>(BXI_PUT_UPDATES, j),
                                           (Offset)args.updates_gap);
    }

    Wide<T> *partial_at(Offset block) const {
        return &this->template in<Wide<T>>(BXI_PUT_PARTIALS, block);
    }

    void start_from(Elements elements) {
        EACH(v, WIDTH) values[v] = elements[v];
    }

    // A product is rounded as if it had been stored, so that fusing it changes no result.
    void take(Elements update, T weight = {}) {
        EACH(v, WIDTH) {
            Wide<T> value = update[v];
            if constexpr (WEIGHS) value = widen(narrow<T>(rounded_product(value, widen(weight))));
            values[v] = Fold::fold(values[v], value);
        }
    }

    // Each update takes up to three loads in a row, so those of a batch go side by side.
    void take_ranks(Offset first, Offset end) {
        constexpr int BATCH = 4;
        for (Offset left = end - first; left > 0; left -= BATCH) {
            Offset rows[BATCH];
            T weights[BATCH] = {};
            EACH(u, BATCH) rows[u] = place_in(BXI_PUT_ORDER, end - larger<Offset>(left - u, 1));
            if constexpr (WEIGHS) {
                EACH(u, BATCH) weights[u] = this->template in<T>(BXI_PUT_WEIGHTS, rows[u]);
            }
            if constexpr (GATHERS) {
                Index sources[BATCH];
                EACH(u, BATCH) sources[u] = this->template in<Index>(BXI_PUT_SOURCES, rows[u]);
                EACH(u, BATCH) {
                    i64 row = resolve(args.source_bounds.size, sources[u]);
                    if (row < 0) report(args.source_bounds, sources[u]);
                    rows[u] = (Offset)larger<i64>(row, 0);
                }
            }
            Elements updates[BATCH] = {};
            EACH(u, BATCH) if (u < left) updates[u] = update_at(rows[u]);
            EACH(u, BATCH) if (u < left) take(updates[u], weights[u]);
        }
    }

    // Where the blocks of a level start among the partials. Those of level 1 cover ranks.
    Offset start_of(int level) const {
        Offset start = 0;
        for (int below = 1; below < level; below++) start += (Offset)(args.length >> below * BITS);
        return start;
    }

    void take_blocks(int level, Offset first, Offset end) {
        Offset start = start_of(level);
#pragma unroll 4
        for (Offset block = first; block < end; block++) {
            const Wide<T> *partial = partial_at(start + block);
            EACH(v, WIDTH) values[v] = Fold::fold(values[v], partial[v * (Offset)args.partials_gap]);
        }
    }

    // Climbs through the levels while whole blocks of the next lie ahead, and then comes down again.
    void take_run(Offset first, Offset end) {
        if (COMBINE == 0) return take_ranks(end - 1, end);
        int level = 0;
        for (bool climbs = true; level >= 0;) {
            Offset stop = end >> level * BITS, above = first / BLOCK + (first % BLOCK != 0);
            climbs = climbs && level < args.levels && above < stop / BLOCK;
            if (climbs) stop = above * BLOCK;
            if (level == 0)
                take_ranks(first, stop);
            else
                take_blocks(level, first, stop);
            level += climbs ? 1 : -1;
            if (level >= 0) first = climbs ? above : stop * BLOCK;
        }
    }

    Elements base_at(Offset target) const {
        return load<WIDTH, BASE_ACCESS>(&this->template in<T>(BXI_PUT_BASE, target), (Offset)args.base_gap);
    }

    Elements &result_at(Offset target) const {
        return (Elements &)this->template in<T>(BXI_PUT_RESULT, target);
    }

    // Bad indices sort last.
    void check_indices() const {
        Offset last = (Offset)args.length - 1;
        if (this->template in<Place>(BXI_PUT_TARGETS, last) == args.bounds.size)
            report(args.bounds, index_at(place_in(BXI_PUT_ORDER, last)));
    }
};

template <class Offset> bool has_point(const bxi_cuda_scatter_arguments &args) {
    await_predecessor();
    return thread_number<Offset>() < (Unsigned<Offset>)args.points.count;
}

// A point for each target, and one more.
template <class Given, TYPE(Index), TYPE(Offset)>
__global__ void find_starts(const bxi_cuda_scatter_arguments args) {
    if (!has_point<Offset>(args)) return;
    const Point<Offset> line(args.points, thread_number<Offset>());
    Offset target = line.offsets[BXI_PUT_COORDINATE];
    line.template in<Index>(BXI_PUT_STARTS, target) =
        (Index)first_rank_of<Index, Offset>(line, target, 0, (Offset)args.length);
}

// A point for each block of the next level.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(WIDTH), NUMBER(COMBINE)>
__global__ void combine_blocks(const bxi_cuda_scatter_arguments args) {
    if (!has_point<Offset>(args)) return;
    Combination<Given> line(args);
    int below = (int)args.levels, bits = (below + 1) * line.BITS;
    Offset block = line.coordinate(), first = block * line.BLOCK;
    if (line.place_in(BXI_PUT_TARGETS, block << bits) !=
        line.place_in(BXI_PUT_TARGETS, ((block + 1) << bits) - 1))
        return;
    EACH(v, WIDTH) line.values[v] = Combiner<COMBINE>::template identity<Wide<T>>();
    if (below == 0)
        line.take_ranks(first, first + line.BLOCK);
    else
        line.take_blocks(below, first, first + line.BLOCK);
    Wide<T> *partial = line.partial_at(line.start_of(below + 1) + block);
    EACH(v, WIDTH) partial[v * (Offset)args.partials_gap] = line.values[v];
}

// A point for each target. It writes the whole result, so the base needs no copy.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(WIDTH)>
__global__ void scatter_by_target(const bxi_cuda_scatter_arguments args) {
    if (!has_point<Offset>(args)) return;
    Combination<Given> line(args);
    Offset target = line.coordinate();
    Offset first = line.place_in(BXI_PUT_STARTS, target), end = line.place_in(BXI_PUT_STARTS, target + 1);
    Pack<T, WIDTH> result = line.base_at(target);
    if (first < end) {
        line.start_from(result);
        line.take_run(first, end);
        result = pack<T>(line.values);
    }
    line.result_at(target) = result;
    if (target == 0) line.check_indices();
}

// For targets that far outnumber the updates. A point for each rank, and the first of a run does its work.
template <class Given, TYPE(T), TYPE(Offset)>
__global__ void scatter_by_rank(const bxi_cuda_scatter_arguments args) {
    if (!has_point<Offset>(args)) return;
    Combination<Given> line(args);
    Offset first = line.coordinate(), target = line.place_in(BXI_PUT_TARGETS, first),
           length = (Offset)args.length;
    if (first == 0) line.check_indices();
    if (target == args.bounds.size || (first && line.place_in(BXI_PUT_TARGETS, first - 1) == target)) return;
    // Most runs are short, so the search for its end starts near.
    i64 reach = 1;
    while (reach < length - first && line.place_in(BXI_PUT_TARGETS, first + (Offset)reach) == target)
        reach *= 2;
    Offset end = first_rank_of<typename Combination<Given>::Place, Offset>(
        line, (i64)target + 1, first + (Offset)(reach / 2) + 1, (Offset)smaller<i64>(first + reach, length));
    line.start_from(line.result_at(target));
    line.take_run(first, end);
    line.result_at(target) = pack<T>(line.values);
}

// For lines too short to be worth sorting. A point for each update, and the first with a target does its
// work.
template <class Given, TYPE(T), TYPE(Offset)>
__global__ void scatter_unsorted(const bxi_cuda_scatter_arguments args) {
    if (!has_point<Offset>(args)) return;
    Combination<Given> line(args);
    auto target_of = [&](Offset j) { return resolve(args.bounds.size, line.index_at(j)); };
    Offset first = line.coordinate();
    i64 target = target_of(first);
    if (target < 0) return report(args.bounds, line.index_at(first));
    for (Offset j = 0; j < first; j++)
        if (target_of(j) == target) return;
    line.start_from(line.result_at((Offset)target));
    for (Offset j = first; j < (Offset)args.length; j++)
        if (target_of(j) == target) line.take(line.update_at(j));
    line.result_at((Offset)target) = pack<T>(line.values);
}

// ---- Setting needs no sort, since only a target's last update counts, and an integer maximum finds that
// ----

// A point for each index. The last go first, so that most updates to a popular target see that they have
// lost.
template <class Given, TYPE(Index), TYPE(Offset), NUMBER(PLACE_BYTES)>
__global__ void claim_targets(const bxi_cuda_scatter_arguments args) {
    using Claim = Choose<PLACE_BYTES == 8, u64, u32>;
    if (!has_point<Offset>(args)) return;
    const Point<Offset> line(args.points, thread_number<Offset>());
    Offset own = (Offset)args.length - line.offsets[BXI_PUT_COORDINATE];
    i64 index = line.template in<Index>(BXI_PUT_INDICES, own - 1), target = resolve(args.bounds.size, index);
    if (target < 0) return report(args.bounds, index);
    Claim &claim = line.template in<Claim>(BXI_PUT_CLAIMS, (Offset)target);
    if ((volatile Claim &)claim < (Claim)own) atomicMax(&claim, (Claim)own);
}

// A point for each target.
template <class Given, TYPE(Offset)> __global__ void set_claimed(const bxi_cuda_scatter_arguments args) {
    if (!has_point<Offset>(args)) return;
    Combination<Given> line(args);
    Offset target = line.coordinate(), claim = line.place_in(BXI_PUT_CLAIMS, target);
    line.result_at(target) = claim ? line.update_at(claim - 1) : line.base_at(target);
}
