/* Which CUDA, and which of its targets, a machine gets. None of this needs a GPU. */
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/runtime/libraries.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "support/test.h"

#include <dlfcn.h>
#include <unistd.h>
#include <zlib.h>

TEST(a_jetsons_target_serves_only_that_jetson) {
    static const int known[] = {75, 80, 86, 87, 89, 90, 100, 101, 120};
    assert_int_equal(bxi_cuda_pick_target(103, known, BXI_COUNT(known)), 100);
    assert_int_equal(bxi_cuda_pick_target(101, known, BXI_COUNT(known)), 101);
    assert_int_equal(bxi_cuda_pick_target(88, known, BXI_COUNT(known)), 86);
    assert_int_equal(bxi_cuda_pick_target(70, known, BXI_COUNT(known)), 0);
}

/* Any library will do as a stand-in, since none of its functions is called. */
static void install(const char *root, const char *file) {
    Dl_info zlib;
    require(dladdr(dlsym(RTLD_DEFAULT, "zlibVersion"), &zlib));
    char *folder = bxi_format("%s/lib", test_temporary_path(root)), *path = bxi_format("%s/%s", folder, file);
    assert_ok(bxi_make_folders(folder));
    char *bytes = NULL;
    size_t size = 0;
    assert_ok(bxi_file_read(zlib.dli_fname, 1 << 24, &bytes, &size));
    assert_ok(bxi_file_write(path, bytes, size));
    free(bytes);
    free(folder);
    free(path);
}

static int major_for(int newest_cuda, int oldest_architecture) {
    bxi_cuda_library library = {.stem = "libstandin"};
    void *handle = bxi_cuda_open_for(&library, newest_cuda, oldest_architecture);
    if (handle) dlclose(handle);
    return library.found_major;
}

TEST(the_cuda_that_is_named_and_fits_the_gpu_is_taken) {
    install("twelve", "libstandin.so.12");
    install("thirteen", "libstandin.so.13");
    test_set_environment("BORAX_CUDA_ROOTS", test_temporary_path("twelve"));
    test_set_environment("VIRTUAL_ENV", test_temporary_path("thirteen"));
    assert_int_equal(major_for(13000, 90), 12);

    test_set_environment("BORAX_CUDA_ROOTS", test_temporary_path("thirteen"));
    test_set_environment("VIRTUAL_ENV", test_temporary_path("twelve"));
    assert_int_equal(major_for(13000, 90), 13);
    assert_int_equal(major_for(13000, 70), 12);
    assert_int_equal(major_for(12080, 90), 12);

    test_set_environment("VIRTUAL_ENV", NULL);
    assert_int_equal(major_for(13000, 70), 13);
    assert_int_equal(major_for(12080, 90), 0);
}
#endif
