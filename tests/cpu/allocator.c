#include "backend/cpu/allocator.h"
#include "support/test.h"

#define MIB ((size_t)1 << 20)

static bx_memory_info query(void) {
    bx_memory_info stats = {.size = sizeof stats};
    assert_ok(bx_memory_describe(BX_CPU, &stats));
    return stats;
}

TEST(freed_blocks_are_counted_reused_and_trimmed) {
    assert_ok(bx_memory_trim(BX_CPU));
    size_t before = query().live_bytes;
    for (size_t bytes = 1; bytes < 8 * MIB; bytes = bytes * 3 + 1) {
        assert_ok(bx_memory_reset_peak(BX_CPU));
        char *block = bxi_cpu_allocate(bytes);
        require(block && (uintptr_t)block % BXI_CACHE_LINE == 0);
        block[0] = block[bytes - 1] = 1;
        assert_in_range(query().live_bytes - before, bytes, bytes + bytes / 8 + BXI_CACHE_LINE);
        bxi_cpu_free(block);
        require(query().live_bytes == before && query().peak_bytes >= before + bytes);
        assert_ptr_equal(bxi_cpu_allocate(bytes), block);
        bxi_cpu_free(block);
    }
    require(query().cached_bytes > 0);
    assert_ok(bx_memory_trim(BX_CPU));
    assert_int_equal(query().cached_bytes, 0);
}

TEST(the_cache_makes_way_before_memory_runs_out) {
    assert_ok(bx_memory_set_limit(BX_CPU, query().live_bytes + 64 * MIB));
    bxi_cpu_free(bxi_cpu_allocate(48 * MIB));
    void *fits = bxi_cpu_allocate(56 * MIB);
    bx_memory_info stats = query();
    bxi_cpu_free(fits);
    void *too_big = bxi_cpu_allocate(128 * MIB);
    assert_ok(bx_memory_set_limit(BX_CPU, 0));
    require(fits && !too_big && stats.live_bytes + stats.cached_bytes <= stats.limit_bytes);
    assert_error(bx_last_status(), BX_ERROR_MEMORY, "134217728 bytes");
    assert_null(bxi_cpu_allocate(SIZE_MAX));
    assert_error(bx_last_status(), BX_ERROR_MEMORY, "out of memory");
}

TEST(the_cache_stays_bounded_while_sizes_change) {
    assert_ok(bx_memory_trim(BX_CPU));
    size_t bound = query().live_bytes + 48 * MIB;
    for (size_t bytes = 1000; bytes < 8 * MIB; bytes += bytes / 10) {
        bxi_cpu_free(bxi_cpu_allocate(bytes));
        require(query().cached_bytes <= bound);
    }
}
