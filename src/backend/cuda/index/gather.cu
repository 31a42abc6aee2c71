// A point is a pack of WIDTH elements that share an index. A thread takes STEPS points, since each costs two
// loads in a row, and the memory is busy only while many are in flight.
template <class Given, TYPE(T), TYPE(Index), TYPE(Offset), NUMBER(WIDTH), NUMBER(STEPS), NUMBER(RANK)>
__global__ void gather(const bxi_cuda_gather_arguments args) {
    using Number = Unsigned<Offset>;
    using Elements = Pack<T, WIDTH>;
    await_predecessor();
    Number first = (Number)blockIdx.x * (STEPS * BXI_CUDA_BLOCK) + threadIdx.x,
           count = (Number)args.points.count;
    i64 indices[STEPS];
    const T *sources[STEPS];
    T *results[STEPS];
    EACH(u, STEPS) {
        const Point<Offset, RANK> point(args.points, smaller<Number>(first + u * BXI_CUDA_BLOCK, count - 1));
        indices[u] = point.template in<Index>(BXI_GATHER_INDICES);
        sources[u] = &point.template in<T>(BXI_GATHER_SOURCE);
        results[u] = &point.template in<T>(BXI_GATHER_RESULT);
    }
    Elements values[STEPS] = {};
    Offset step = (Offset)args.points.arrays[BXI_GATHER_SOURCE].step;
    EACH(u, STEPS) {
        i64 position = resolve(args.bounds.size, indices[u]);
        if (position >= 0) values[u] = (const Elements &)sources[u][(Offset)position * step];
    }
    EACH(u, STEPS) {
        if (resolve(args.bounds.size, indices[u]) < 0) report(args.bounds, indices[u]);
        if (first + u * BXI_CUDA_BLOCK < count) *(Elements *)results[u] = values[u];
    }
}
