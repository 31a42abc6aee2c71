// Keeps a stream busy while the host queues what follows. It does not let the next kernel start early.
template <class Given, TYPE(T)> __global__ void pause(T cycles) {
    for (T start = clock64(); clock64() - start < cycles;) {
    }
}
