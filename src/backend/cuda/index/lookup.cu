// Kernels in which a thread takes one value to one place in a line.

// NaN is the largest value, as it is to a sort.
template <class T> bool is_below(T a, T b) {
    return a < b || (b != b && a == a);
}

template <class Given, TYPE(T), TYPE(Offset), NUMBER(AFTER_EQUALS)>
__global__ void search(const bxi_cuda_lookup_arguments args) {
    await_predecessor();
    if (thread_number<Offset>() >= args.points.count) return;
    const Point<Offset> point(args.points, thread_number<Offset>());
    const T value = point.template in<T>(BXI_LOOKUP_VALUES);
    Offset low = 0, high = (Offset)args.bounds.size;
    while (low < high) {
        Offset middle = low + (high - low) / 2;
        T element = point.template in<T>(BXI_LOOKUP_LINES, middle);
        if (AFTER_EQUALS ? !is_below(value, element) : is_below(element, value))
            low = middle + 1;
        else
            high = middle;
    }
    point.template in<i64>(BXI_LOOKUP_PLACES) = low;
}

template <class Given, TYPE(T), TYPE(Index), TYPE(Offset)>
__global__ void put(const bxi_cuda_lookup_arguments args) {
    await_predecessor();
    if (thread_number<Offset>() >= args.points.count) return;
    const Point<Offset> point(args.points, thread_number<Offset>());
    i64 index = point.template in<Index>(BXI_LOOKUP_PLACES), position = resolve(args.bounds.size, index);
    if (position < 0)
        report(args.bounds, index);
    else
        point.template in<T>(BXI_LOOKUP_LINES, (Offset)position) = point.template in<T>(BXI_LOOKUP_VALUES);
}
