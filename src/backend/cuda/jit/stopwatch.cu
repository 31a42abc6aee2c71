// Keeps a stream busy until the host has queued what follows. It does not let the next kernel start early.
// A launch may itself wait for the stream, or fill its queue, so the pause has a limit.
template <class Given, TYPE(T)> __global__ void pause(const volatile T *is_queued) {
    constexpr i64 MOST_CYCLES = 20000000;
    for (i64 start = clock64(); !*is_queued && clock64() - start < MOST_CYCLES;) {
    }
}
