/* The cache of kernels and of timed choices when it is shared, read-only, damaged or full. It needs no GPU.
 */
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/jit/compile.h"
#include "backend/cuda/product/choices.h"
#include "faults/file_system.h"
#include "io/files.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define CACHE test_temporary_path("cache")

enum {
    ENTRY_BYTES = 8000, /* 8 KiB on disk */
};

static const bxi_gpu gpu = {.architecture = 90, .processors = 132};

static void remember(int problem, int choice) {
    bxi_cuda_record record = {.candidate = {(char)choice}};
    bxi_cuda_remember_choice(&gpu, &(bxi_cuda_key){.count = 1, .words = {(uint64_t)problem}}, &record);
}

static int recall(int problem) {
    bxi_cuda_record record;
    bool is_there =
        bxi_cuda_recall_choice(&gpu, &(bxi_cuda_key){.count = 1, .words = {(uint64_t)problem}}, &record);
    return is_there ? record.candidate[0] : -1;
}

static void use_cache(const char *most_bytes) {
    test_set_environment("BORAX_KERNEL_CACHE", CACHE);
    test_set_environment("BORAX_KERNEL_CACHE_BYTES", most_bytes);
}

TEST(a_choice_with_any_byte_damaged_is_forgotten) {
    use_cache(NULL);
    remember(1, 7);
    glob_t files;
    require(glob(test_temporary_path("cache/*"), 0, NULL, &files) == 0 && files.gl_pathc == 1);
    const char *name = files.gl_pathv[0] + strlen(test_temporary_path(""));
    size_t size = 0;
    char *bytes = file_contents(files.gl_pathv[0], &size);
    for (size_t at = 0; at < size; at++) {
        (void)put_file(name, bytes, at);
        assert_int_equal(recall(1), -1);
        bytes[at] ^= 1;
        (void)put_file(name, bytes, size);
        assert_int_equal(recall(1), -1);
        bytes[at] ^= 1;
    }
    globfree(&files);
    remember(1, 8);
    assert_int_equal(recall(1), 8);
}

TEST(a_full_disk_keeps_the_old_entry) {
    use_cache(NULL);
    remember(1, 7);
    limit_file_size(10);
    remember(1, 8);
    lift_disk_faults();
    require(recall(1) == 7 && count_entries(CACHE) == 1);
}

static bool recalls_but_cannot_add(void) {
    if (!become_an_ordinary_user()) return false;
    remember(2, 8);
    return recall(1) == 7 && recall(2) == -1 && bx_scope_status() == BX_OK;
}

TEST(a_read_only_cache_serves_what_it_has) {
    use_cache(NULL);
    mode_t usual = umask(022);
    remember(1, 7);
    (void)umask(usual);
    require(chmod(test_temporary_path("."), 0755) == 0 && chmod(CACHE, 0555) == 0);
    bool passed = succeeded(in_a_child(recalls_but_cannot_add));
    require(chmod(CACHE, 0755) == 0 && passed);
}

/* ---- The bound ---- */

static void put_entry(uint64_t number) {
    char bytes[ENTRY_BYTES];
    memset(bytes, (int)number, sizeof bytes);
    bxi_cuda_cache_write(&(bxi_cuda_digest){{0, number}}, bytes, sizeof bytes);
}

/* 1 if it is there and whole, 0 if it is absent, and -1 if it is wrong. */
static int find_entry(uint64_t number) {
    size_t size = 0;
    unsigned char *bytes = bxi_cuda_cache_read(&(bxi_cuda_digest){{0, number}}, &size);
    int found = !bytes ? 0 : size == ENTRY_BYTES && bytes[0] == number && bytes[size - 1] == number ? 1 : -1;
    free(bytes);
    return found;
}

static void set_last_use(const char *path, time_t seconds) {
    require(utimensat(AT_FDCWD, path, (struct timespec[]){{seconds}, {seconds}}, 0) == 0);
}

TEST(the_least_recently_used_entries_go_and_other_files_stay) {
    use_cache("131072");
    const char *notes = put_text("cache/notes.txt", ""),
               *abandoned = put_text("cache/.borax-1-1.partial", "");
    const char *in_progress = put_text("cache/.borax-1-2.partial", "");
    set_last_use(notes, 0);
    set_last_use(abandoned, 0);
    for (int i = 0; i < 50; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "cache/%032x", i);
        put_entry((uint64_t)i);
        set_last_use(test_temporary_path(name), 1000 + i);
        assert_int_equal(find_entry(0), 1);
        assert_in_range(count_entries(CACHE), 1, 16 + 3);
    }
    require(find_entry(1) == 0 && find_entry(30) == 0 && find_entry(40) == 1 && find_entry(49) == 1);
    require(access(notes, F_OK) == 0 && access(in_progress, F_OK) == 0 && access(abandoned, F_OK) != 0);
}

static bool churns(void) {
    bool is_right = true;
    for (uint64_t i = 0; i < 100; i++) {
        put_entry(i % 10);
        for (uint64_t k = 0; k < 10; k++) is_right &= find_entry(k) >= 0;
        remember(1, 7);
        int choice = recall(1);
        is_right &= choice == 7 || choice == -1;
    }
    return is_right && bx_scope_status() == BX_OK;
}

TEST(two_processes_write_read_and_prune_at_once) {
    use_cache("65536");
    pid_t first = in_a_child(churns), second = in_a_child(churns);
    require(succeeded(first) && succeeded(second));
    assert_in_range(count_entries(CACHE), 1, 11);
    assert_int_equal(find_entry(9), 1);
}
#endif
