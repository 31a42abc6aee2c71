// What the kernels that work along one axis share. A line is the elements that differ only along that axis.

// Where one point lies in each of several arrays. A kernel that knows the points' RANK finds it sooner.
template <class Offset, int RANK = 0> struct Point {
    const bxi_cuda_points &points;
    Offset offsets[BXI_CUDA_POINT_ARRAYS] = {};

    Point(const bxi_cuda_points &all, Unsigned<Offset> number) : points(all) {
        EACH(axis, BXI_CUDA_RANK) {
            if (axis >= (RANK ? RANK : points.rank)) break;
            Offset coordinate = axis + 1 == RANK ? (Offset)number : (Offset)peel(number, points.axes[axis]);
            EACH(i, BXI_CUDA_POINT_ARRAYS) offsets[i] += coordinate * (Offset)points.arrays[i].strides[axis];
        }
    }

    // The element that lies `steps` further along the working axis.
    template <class T> T &in(int array, Offset steps = 0) const {
        return ((T *)points.arrays[array].data)[offsets[array] + steps * (Offset)points.arrays[array].step];
    }
};

// The part of a line that this block works on. A line's parts go to blocks in ascending order.
struct Part {
    u32 line, number;

    Part(const bxi_cuda_parts &parts) {
        u32 block = blockIdx.x, fastest = peel(block, parts.interleaved ? parts.lines : parts.per_line);
        line = parts.interleaved ? fastest : block;
        number = parts.interleaved ? block : fastest;
    }
};

// The position that an index stands for on an axis of that size, or -1.
inline i64 resolve(i64 size, i64 index) {
    i64 position = index < 0 ? index + size : index;
    return (u64)position < (u64)size ? position : -1;
}

inline void report(const bxi_cuda_bounds &bounds, i64 index) {
    bounds.note[0] = index;
    bounds.note[1] = bounds.site;
}

inline int lane_number() {
    return threadIdx.x % BXI_CUDA_WARP;
}

inline int warp_number() {
    return threadIdx.x / BXI_CUDA_WARP;
}

// How many of the lanes in a mask come before this one.
inline int lanes_before(u32 lanes) {
    return __popc(lanes & ((1U << lane_number()) - 1));
}

struct Replace {
    template <class T> static T fold(T, T update) {
        return update;
    }
};

// By bxi_combine.
template <int COMBINE>
using Combiner =
    Choose<COMBINE == 0, Replace,
           Choose<COMBINE == 1, Sum, Choose<COMBINE == 2, Product, Choose<COMBINE == 3, Maximum, Minimum>>>>;

// The inclusive sum within each group of LANES neighbouring lanes. The whole warp calls this.
template <int LANES = BXI_CUDA_WARP, class Fold = Sum, class T> T sum_up_to_lane(T value) {
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2) {
        T before = __shfl_up_sync(~0U, value, distance, LANES);
        if (lane_number() % LANES >= distance) value = Fold::fold(before, value);
    }
    return value;
}

// The sum of the counts of the block's earlier threads. All BXI_CUDA_BLOCK threads call this.
template <class Count> Count count_before_thread(Count count) {
    __shared__ Count of_warps[BXI_CUDA_BLOCK_WARPS];
    Count sum = sum_up_to_lane(count);
    __syncthreads();
    if (lane_number() == BXI_CUDA_WARP - 1) of_warps[warp_number()] = sum;
    __syncthreads();
    EACH(warp, BXI_CUDA_BLOCK_WARPS - 1) sum += warp < warp_number() ? of_warps[warp] : 0;
    return sum - count;
}
