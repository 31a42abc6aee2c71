/* Users' kernels, and the kernel cache that they share with Borax's own. */
#include "base/file.h"
#include "base/threads.h"
#include "core/tensor.h"
#include "cuda/mirror.h"
#include "parts.h"
#include "support/tensors.h"

#include <borax/cuda.h>

#include <glob.h>

static const char scale_source[] = "extern \"C\" __global__ void scale(float *x, float factor) {\n"
                                   "    x[threadIdx.x] *= factor * EXTRA;\n"
                                   "}\n";

static bx_cuda_kernel *compile_scale(const char *flag) {
    bx_cuda_kernel *kernel =
        bx_cuda_compile(scale_source, "scale", BX_OPTS(cuda_compile, .flags = &flag, .flag_count = 1));
    if (!kernel) test_fail("%s", bx_last_error());
    return kernel;
}

GPU_TEST(a_users_kernel_runs_in_stream_order) {
    bx_cuda_kernel *kernel = compile_scale("-DEXTRA=2");
    bx_tensor *x = bx_neg(VECTOR(device, 1, 2, 3));
    void *address = bxi_array_data(x->array), *arguments[] = {&address, &(float){5}};
    assert_ok(bx_cuda_launch(kernel, device, arguments, BX_OPTS(cuda_launch, .block = {3})));
    assert_error(bx_cuda_launch(kernel, device, arguments, BX_OPTS(cuda_launch, .block = {5000})),
                 BX_ERROR_ARGUMENT, "scale", "[5000, 1, 1]");
    assert_error(bx_cuda_launch(kernel, BX_CPU, arguments, NULL), BX_ERROR_DEVICE, "scale", "cpu");
    bx_cuda_kernel_free(kernel);
    assert_elements(x, -10, -20, -30);
}

TEST(compiler_errors_quote_their_lines) {
    require_nvrtc();
    assert_null(bx_cuda_compile(scale_source, "scale", BX_OPTS(cuda_compile, .file_name = "mine.cu")));
    require(!strchr(bx_last_error(), '\n'));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "mine.cu(2)", "\"EXTRA\" is undefined",
                 "`x[threadIdx.x] *= factor * EXTRA;`");
    assert_null(bx_cuda_compile("__global__ void one() {}", "other", NULL));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "other");
    assert_null(bx_cuda_compile(NULL, "scale", NULL));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "missing");
}

#if BORAX_HAVE_CUDA
#include "backend/cuda/jit/compile.h"

static bool needs_compiler(const char *flag) {
    uint64_t before = bxi_cuda_compilation_count();
    bx_cuda_kernel_free(compile_scale(flag));
    return bxi_cuda_compilation_count() > before;
}

static void *compile_deep_template(void *status) {
    bx_cuda_kernel *kernel =
        bx_cuda_compile("template <int N> __device__ float f(float x) { if constexpr (N) "
                        "return f<N - 1>(x * x); else return x; }"
                        "extern \"C\" __global__ void deep(float *x) { *x = f<150>(*x); }",
                        "deep", NULL);
    *(bx_status *)status = kernel ? BX_OK : bx_last_status();
    bx_cuda_kernel_free(kernel);
    return NULL;
}

TEST(compiling_needs_no_deep_stack) {
    require_nvrtc();
    test_set_environment("BORAX_KERNEL_CACHE", test_temporary_path("cache"));
    bx_cuda_kernel_free(compile_scale("-DEXTRA=1"));
    bx_status status = BX_ERROR_BACKEND;
    pthread_t thread;
    require(!bxi_start_thread_with_stack(&thread, 256 << 10, compile_deep_template, &status) &&
            !pthread_join(thread, NULL));
    assert_ok(status);
}

TEST(a_damaged_or_unwritable_cache_costs_time_only) {
    require_nvrtc();
    test_set_environment("BORAX_KERNEL_CACHE", test_temporary_path("cache"));
    require(needs_compiler("-DEXTRA=1") && !needs_compiler("-DEXTRA=1"));

    glob_t files;
    require(glob(test_temporary_path("cache/*"), 0, NULL, &files) == 0 && files.gl_pathc == 1);
    char *contents = NULL;
    size_t size = 0;
    assert_ok(bxi_file_read(files.gl_pathv[0], SIZE_MAX / 2, &contents, &size));
    contents[size / 2] ^= 1;
    for (size_t kept = size, i = 0; i < 2; i++, kept = 5) {
        assert_ok(bxi_file_write(files.gl_pathv[0], contents, kept));
        require(needs_compiler("-DEXTRA=1") && !needs_compiler("-DEXTRA=1"));
    }
    require(needs_compiler("-DEXTRA=3"));

    test_set_environment("BORAX_KERNEL_CACHE", files.gl_pathv[0]); /* a file, not a folder */
    require(needs_compiler("-DEXTRA=1") && needs_compiler("-DEXTRA=1"));
    free(contents);
    globfree(&files);
}
#endif
