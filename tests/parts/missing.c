/* Each call that needs an optional part works with it, and without it names the package to install. */
#include "io/files.h"
#include "io/mock_hub.h"
#include "io/readers.h"
#include "nn/modules.h"
#include "parts.h"

#include <borax/cuda.h>

/* Judges the calls made since the last check. These messages leave out ": install", which would skip the
 * test. */
static void check_at(int line, bool is_built, bx_status refusal, const char *package) {
    bx_status status = bx_scope_status();
    char message[512];
    (void)snprintf(message, sizeof message, "%s", status ? bx_last_error() : "no error");
    bx_clear_error();
    char *advice = strstr(message, ": install ");
    if (advice) *advice = ';';
    if (is_built ? status != BX_OK : status != refusal || !advice || !strstr(advice, package))
        test_fail_at(__FILE__, line, "%s %s: status %d, %s", is_built ? "with" : "without", package, status,
                     message);
}
#define CHECK(call, is_built, package)                                                                       \
    ((void)(call), check_at(__LINE__, is_built, BX_ERROR_UNSUPPORTED, package))

TEST(reading_images) {
    CHECK(bx_read_image(FIXTURE("images/baseline.jpg"), NULL), BORAX_HAVE_JPEG, "libjpeg-dev");
    CHECK(bx_read_image(FIXTURE("images/alpha.png"), NULL), BORAX_HAVE_PNG, "libpng-dev");
    CHECK(bx_read_image(FIXTURE("images/lossy.webp"), NULL), BORAX_HAVE_WEBP & BORAX_HAVE_WEBPDEMUX,
          "libwebp-dev");
    CHECK(bx_read_image(FIXTURE("images/turned.heic"), NULL), BORAX_HAVE_HEIF, "libheif-dev");
    CHECK(bx_read_image(FIXTURE("images/interlaced.gif"), NULL), BORAX_HAVE_GIF, "libgif-dev");
    CHECK(bx_read_image(FIXTURE("images/lzw.tif"), NULL), BORAX_HAVE_TIFF, "libtiff-dev");
}

TEST(writing_images) {
    bx_tensor *image = ramp_of(BX_U8, BX_CPU, BX_SHAPE(4, 4, 3));
    CHECK(bx_write_image(test_temporary_path("a.jpg"), image, NULL), BORAX_HAVE_JPEG, "libjpeg-dev");
    CHECK(bx_write_image(test_temporary_path("a.png"), image, NULL), BORAX_HAVE_PNG, "libpng-dev");
    assert_int_equal(count_entries(test_temporary_path("")), BORAX_HAVE_JPEG + BORAX_HAVE_PNG);
}

TEST(a_folder_of_images) {
    size_t size = 0;
    const char *png = file_contents(FIXTURE("images/alpha.png"), &size);
    put_file("set/a/0.png", png, size);
    put_file("set/b/0.png", png, size);
    bx_dataset_free(bx_dataset_from_folder(test_temporary_path("set"), NULL));
    check_at(__LINE__, BORAX_HAVE_PNG, BX_ERROR_FORMAT, "libpng-dev");
}

static bx_status parse_boxes(const char *format, const char *text) {
    char message[256];
    bx_status status = parse_as(format, text, strlen(text), message, sizeof message);
    return status == BX_OK ? BX_OK : bx_raise(status, message);
}

TEST(annotations) {
    CHECK(parse_boxes("voc", "<annotation/>"), BORAX_HAVE_EXPAT, "libexpat1-dev");
    CHECK(parse_boxes("yolo", "names: [cat]"), BORAX_HAVE_YAML, "libyaml-dev");
}

TEST(zip_archives) {
    CHECK(bx_dict_free(bx_read_weights(FIXTURE("tables/one.npz"), NULL)), BORAX_HAVE_ZIP, "libzip-dev");
}

TEST(onnx_models) {
    bx_module *layer = scoped(bx_nn_identity());
    CHECK(bx_onnx_export(layer, BX_LIST(bx_zeros(BX_SHAPE(1), NULL)), test_temporary_path("a.onnx"), NULL),
          BORAX_HAVE_ONNX, "libonnx-dev");
    CHECK(scoped(bx_onnx_load(FIXTURE("onnx/classifier.onnx"), NULL)), BORAX_HAVE_ONNX, "libonnx-dev");
}

TEST(downloads) {
    static mock_hub hub;
    char path[BX_MAX_PATH];
    mock_hub_start(&hub);
    test_set_environment("HF_HUB_OFFLINE", NULL);
    test_set_environment("no_proxy", "*");
    bx_hub_fetch("owner/net", "w.bin", path, sizeof path,
                 BX_OPTS(hub, .cache = test_temporary_path("cache"), .endpoint = hub.url, .token = "test"));
    CHECK(mock_hub_stop(&hub), BORAX_HAVE_CURL & BORAX_HAVE_NETTLE,
          BORAX_HAVE_CURL ? "nettle-dev" : "libcurl4-openssl-dev");
}

/* What these do when they are built depends on the machine, and is tested in cuda/ and dist/. */

#if !BORAX_HAVE_CUDA
TEST(a_gpu) {
    CHECK(bx_cuda_compile("", "k", NULL), false, "CUDA 12 or 13");
    assert_int_equal(bx_device_count(BX_DEVICE_CUDA), 0);
    bx_to_device(bx_zeros(BX_SHAPE(1), NULL), BX_CUDA(0));
    check_at(__LINE__, false, BX_ERROR_DEVICE, "CUDA 12 or 13");
}
#endif

TEST(several_processes) {
    test_set_environment("SLURM_STEP_NUM_TASKS", "2");
    test_set_environment("BORAX_DIST_LIBRARY", test_temporary_path("absent.so"));
    CHECK(bx_dist_join(NULL), false, BORAX_HAVE_MPI ? "borax-mpi" : "libopenmpi-dev");
}
