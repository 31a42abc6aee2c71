// Linear sampling at given points, and its gradients. A row of a block's threads takes one point or one cell,
// and shares out its channels in packs of WIDTH.
//
// The image's gradient uses no float atomics. A point's bucket is the lowest corner of the cells that it
// reads. The points are sorted by bucket, and then each cell adds up those of the few buckets that touch it,
// in order.

using Arguments = bxi_cuda_sample_arguments;

// The number of a point, a cell or a bucket, and its sample.
template <class Offset> struct Item {
    Offset sample, number;
    bool exists;

    Item(const Arguments &args, Unsigned<Offset> overall) : exists(overall < (Unsigned<Offset>)args.count) {
        if (!exists) overall = 0;
        number = (Offset)peel(overall, args.per_sample);
        sample = (Offset)overall;
    }

    static Item of_row(const Arguments &args, unsigned row) {
        return Item(args, (Unsigned<Offset>)blockIdx.x * blockDim.y + row);
    }
};

template <class Real, class Offset> Real &at(const bxi_cuda_by_point &array, Offset sample, Offset point) {
    return ((Real *)array.data)[sample * (Offset)array.sample + point * (Offset)array.point];
}

// Where a point lies. Bit i of a corner says whether it is the higher one along axis i.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(SPATIAL), NUMBER(REAL_BYTES), NUMBER(WIDTH),
          NUMBER(ACCESS)>
struct Spot {
    using Real = Choose<REAL_BYTES == 8, f64, f32>;
    static constexpr int CORNERS = 1 << SPATIAL, FIRST_AXIS = BXI_CUDA_IMAGE_RANK - SPATIAL;
    Offset low[SPATIAL];
    Real fraction[SPATIAL];

    Spot() = default;

    Spot(const Arguments &args, Offset sample, Offset point) {
        EACH(axis, SPATIAL) {
            Real coordinate = at<Real>(args.coordinates[axis], sample, point), whole = floor(coordinate);
            fraction[axis] = coordinate - whole;
            low[axis] = clamp<Offset>(narrow<Offset>(whole), -2, (Offset)args.sizes[axis].size);
        }
    }

    Real share(int axis, bool is_higher) const {
        return is_higher ? fraction[axis] : 1 - fraction[axis];
    }

    // The corner's weight, or its derivative along one axis.
    Real weight(int corner, int derived = -1) const {
        Real product = 1;
        EACH(axis, SPATIAL) {
            bool is_higher = corner >> axis & 1;
            product *= axis != derived ? share(axis, is_higher) : is_higher ? 1 : -1;
        }
        return product;
    }

    static T *element(const bxi_cuda_images &images, Offset sample, Offset channel, Offset within) {
        return (T *)images.data +
               (sample * (Offset)images.strides[0] + channel * (Offset)images.strides[1] + within);
    }

    static Pack<T, WIDTH> read(const bxi_cuda_images &images, Offset sample, Offset channel, Offset within) {
        return load<WIDTH, ACCESS>(element(images, sample, channel, within), (Offset)images.strides[1]);
    }

    static void write(const bxi_cuda_images &images, Offset sample, Offset channel, Offset within,
                      const Real (&values)[WIDTH]) {
        store<ACCESS>(element(images, sample, channel, within), (Offset)images.strides[1], pack<T>(values));
    }

    static Offset offset_of_point(const Arguments &args, Offset point) {
        return point * (Offset)args.y.strides[BXI_CUDA_IMAGE_RANK - 1];
    }

    Pack<T, WIDTH> read_corner(const Arguments &args, Offset sample, Offset channel, int corner) const {
        Offset within = 0;
        bool is_inside = true;
        EACH(axis, SPATIAL) {
            Offset cell = low[axis] + (corner >> axis & 1);
            is_inside &= (Unsigned<Offset>)cell < (Unsigned<Offset>)args.sizes[axis].size;
            within += (Unsigned<Offset>)cell * (Offset)args.x.strides[FIRST_AXIS + axis];
        }
        return is_inside ? read(args.x, sample, channel, within) : Pack<T, WIDTH>{};
    }
};

#define EACH_PACK_OF_CHANNELS(channel)                                                                       \
    for (Offset channel = threadIdx.x * WIDTH; channel < (Offset)args.x.sizes[1];                            \
         channel += blockDim.x * WIDTH)

template <class Given, TYPE(T), TYPE(Offset), NUMBER(WIDTH)> __global__ void sample(const Arguments args) {
    using Here = Spot<Given>;
    await_predecessor();
    const auto point = Item<Offset>::of_row(args, threadIdx.y);
    if (!point.exists) return;
    const Here spot(args, point.sample, point.number);
    EACH_PACK_OF_CHANNELS(channel) {
        Pack<T, WIDTH> cells[Here::CORNERS];
        EACH(corner, Here::CORNERS) cells[corner] = spot.read_corner(args, point.sample, channel, corner);
        typename Here::Real sums[WIDTH] = {};
        EACH(corner, Here::CORNERS) EACH(v, WIDTH) sums[v] += cells[corner][v] * spot.weight(corner);
        Here::write(args.y, point.sample, channel, Here::offset_of_point(args, point.number), sums);
    }
}

template <class Given, TYPE(T), TYPE(Offset), NUMBER(SPATIAL), NUMBER(WIDTH)>
__global__ void sample_slopes(const Arguments args) {
    using Here = Spot<Given>;
    using Real = typename Here::Real;
    await_predecessor();
    const auto point = Item<Offset>::of_row(args, threadIdx.y);
    const Here spot(args, point.sample, point.number);
    Real products[Here::CORNERS] = {};
    EACH_PACK_OF_CHANNELS(channel) {
        auto upstream = Here::read(args.y, point.sample, channel, Here::offset_of_point(args, point.number));
        Pack<T, WIDTH> cells[Here::CORNERS];
        EACH(corner, Here::CORNERS) cells[corner] = spot.read_corner(args, point.sample, channel, corner);
        EACH(corner, Here::CORNERS) EACH(v, WIDTH) products[corner] += (Real)cells[corner][v] * upstream[v];
    }
    EACH(axis, SPATIAL) {
        Real slope = 0;
        EACH(corner, Here::CORNERS) slope += products[corner] * spot.weight(corner, axis);
        slope = fold_along_x<Sum>(slope);
        if (point.exists && threadIdx.x == 0) at<Real>(args.slopes[axis], point.sample, point.number) = slope;
    }
}

// ---- The image's gradient. Buckets are numbered row-major, from -1 along each axis ----

template <class Given, TYPE(Offset), NUMBER(SPATIAL)> __global__ void find_buckets(const Arguments args) {
    await_predecessor();
    const Item<Offset> point(args, thread_number<Offset>());
    if (!point.exists) return;
    const Spot<Given> spot(args, point.sample, point.number);
    Unsigned<Offset> bucket = 0;
    bool touches = true;
    EACH(axis, SPATIAL) {
        touches &= spot.low[axis] >= -1 && spot.low[axis] < (Offset)args.sizes[axis].size;
        bucket = bucket * ((Offset)args.sizes[axis].size + 1) + (spot.low[axis] + 1);
    }
    ((Offset *)args.keys)[thread_number<Offset>()] = touches ? (Offset)bucket : (Offset)args.buckets;
}

template <class Given, TYPE(Offset)> __global__ void find_bucket_starts(const Arguments args) {
    await_predecessor();
    const Item<Offset> bucket(args, thread_number<Offset>());
    if (!bucket.exists) return;
    Offset low = 0, high = (Offset)args.y.sizes[BXI_CUDA_IMAGE_RANK - 1];
    const Offset *keys = (const Offset *)args.sorted_keys + bucket.sample * high;
    while (low < high) {
        Offset middle = low + (high - low) / 2;
        if (keys[middle] < bucket.number)
            low = middle + 1;
        else
            high = middle;
    }
    ((Offset *)args.starts)[thread_number<Offset>()] = low;
}

// The points that read a cell. Two buckets that are neighbours along the last axis make one run of ranks.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(SPATIAL), NUMBER(WIDTH)> struct Readers {
    using Here = Spot<Given>;
    using Real = typename Here::Real;
    static constexpr int RUNS = Here::CORNERS / 2, BATCH = 4;
    const Arguments &args;
    Offset sample, cell[SPATIAL], within = 0;
    Offset firsts[RUNS], lengths[RUNS], count = 0;

    Readers(const Arguments &all, Item<Offset> item) : args(all), sample(item.sample) {
        Unsigned<Offset> number = item.number;
        EACH(i, SPATIAL) cell[SPATIAL - 1 - i] = (Offset)peel(number, args.sizes[SPATIAL - 1 - i]);
        EACH(axis, SPATIAL) within += cell[axis] * (Offset)args.x.strides[Here::FIRST_AXIS + axis];
        const Offset *starts = (const Offset *)args.starts + sample * ((Offset)args.buckets + 1);
        EACH(run, RUNS) {
            Offset bucket = 0;
            EACH(axis, SPATIAL)
            bucket = bucket * ((Offset)args.sizes[axis].size + 1) + cell[axis] + (run >> axis & 1);
            firsts[run] = starts[bucket];
            count += lengths[run] = starts[bucket + 2] - firsts[run];
        }
    }

    Offset point_at(Offset i) const {
        Offset rank = 0;
        EACH(run, RUNS) {
            if (i >= 0) rank = firsts[run] + i;
            i -= lengths[run];
        }
        if (!args.order) return rank;
        return ((const Offset *)args.order)[sample * (Offset)args.y.sizes[BXI_CUDA_IMAGE_RANK - 1] + rank];
    }

    // Adds the shares of every `step`th batch of the points, from batch `first`.
    void add(Real (&sums)[WIDTH], Offset channel, Offset first, Offset step) const {
        for (Offset left = count - first * BATCH; left > 0; left -= step * BATCH) {
            Offset points[BATCH];
            Pack<T, WIDTH> upstream[BATCH];
            Here spots[BATCH];
            EACH(u, BATCH) points[u] = point_at(count - larger<Offset>(left - u, 1));
            EACH(u, BATCH) {
                upstream[u] = Here::read(args.y, sample, channel, Here::offset_of_point(args, points[u]));
                spots[u] = Here(args, sample, points[u]);
            }
            EACH(u, BATCH) {
                Real weight = 1;
                EACH(axis, SPATIAL) weight *= spots[u].share(axis, spots[u].low[axis] != cell[axis]);
                EACH(v, WIDTH) if (u < left) sums[v] += upstream[u][v] * weight;
            }
        }
    }

    // All the block's threads call this.
    void add_together_and_write() const {
        __shared__ Real of_threads[WIDTH][BXI_CUDA_BLOCK];
        int thread = threadIdx.y * blockDim.x + threadIdx.x;
        for (Offset first = 0; first < (Offset)args.x.sizes[1]; first += blockDim.x * WIDTH) {
            Offset channel = first + threadIdx.x * WIDTH;
            bool has_channel = channel < (Offset)args.x.sizes[1];
            Real sums[WIDTH] = {};
            if (has_channel) add(sums, channel, threadIdx.y, blockDim.y);
            for (int half = BXI_CUDA_BLOCK / 2; half >= blockDim.x; half /= 2) {
                __syncthreads();
                EACH(v, WIDTH) of_threads[v][thread] = sums[v];
                __syncthreads();
                EACH(v, WIDTH) if (thread < half) sums[v] += of_threads[v][thread + half];
            }
            if (has_channel && threadIdx.y == 0) Here::write(args.x, sample, channel, within, sums);
        }
    }
};

// A cell that very many points read, as those of a border may be, is left for the whole block.
template <class Given, TYPE(Offset), NUMBER(WIDTH)>
__global__ void __launch_bounds__(BXI_CUDA_BLOCK) sample_grad(const Arguments args) {
    using Here = Spot<Given>;
    constexpr int MOST_READERS_ALONE = 512;
    __shared__ bool is_crowded[BXI_CUDA_BLOCK];
    await_predecessor();
    const auto cell = Item<Offset>::of_row(args, threadIdx.y);
    const Readers<Given> readers(args, cell);
    bool waits = cell.exists && readers.count > MOST_READERS_ALONE;
    if (threadIdx.x == 0) is_crowded[threadIdx.y] = waits;
    if (cell.exists && !waits) {
        EACH_PACK_OF_CHANNELS(channel) {
            typename Here::Real sums[WIDTH] = {};
            readers.add(sums, channel, 0, 1);
            Here::write(args.x, cell.sample, channel, readers.within, sums);
        }
    }
    if (!__syncthreads_or(waits)) return;
    for (unsigned row = 0; row < blockDim.y; row++)
        if (is_crowded[row]) Readers<Given>(args, Item<Offset>::of_row(args, row)).add_together_and_write();
}
