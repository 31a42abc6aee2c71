/* Pixels of 16 bits, and masks. */
#include "io/files.h"

#include <borax/borax.h>

static const bx_decode_image_opts deep = {sizeof deep, .pixels = BX_PIXELS_DEEP};
static const bx_decode_image_opts indices = {sizeof indices, .pixels = BX_PIXELS_INDICES};

/* Grey, with each 12-bit value once. */
static const char *write_twelve_bits(void) {
    const char *path = test_temporary_path("sensor.png");
    assert_ok(
        bx_write_image(path, ramp_of(BX_I32, BX_CPU, BX_SHAPE(64, 64)), BX_OPTS(encode_image, .depth = 16)));
    return path;
}

TEST(sixteen_bits_are_read_on_request) {
    const char *path = write_twelve_bits();
    bx_tensor *values = ramp_of(BX_I32, BX_CPU, BX_SHAPE(64, 64));
    assert_identical(bx_read_image(path, &indices), values);
    assert_identical(bx_read_image(path, &deep), bx_broadcast(bx_unsqueeze(values, 2), BX_SHAPE(64, 64, 3)));
    assert_int_equal(bx_dtype_of(bx_read_image(path, NULL)), BX_U8);
    assert_int_equal(nth_value(bx_read_image(path, NULL), 3 * 4095L), 15);
    assert_identical(bx_read_image(FIXTURE("images/alpha.png"), &deep),
                     bx_read_image(FIXTURE("images/alpha.png"), NULL));
}

TEST(depth_reaches_the_models_input_and_its_config) {
    const char *path = write_twelve_bits();
    bx_config *config = bx_config_new("lenet", 2);
    bx_preprocess_opts input = {sizeof input, .height = 64, .channels = 1, .crop_pct = 1, .std = {1}};
    assert_float_equal(nth_value(bx_read_preprocessed(path, &input), 300), 1.0 / 255, 1e-8);
    input.depth = 16;
    assert_ok(bx_config_set_preprocess(config, &input));
    assert_ok(bx_write_config(test_temporary_path("config.json"), config, NULL));
    bx_config_free(config);
    config = bx_read_config(test_temporary_path("config.json"), NULL);
    assert_ok(bx_config_preprocess(config, &input));
    bx_config_free(config);
    bx_tensor *x = bx_read_preprocessed(path, &input);
    for (int i = 0; i < 4096; i += 63) assert_float_equal(nth_value(x, i), i / 65535.0, 1e-8);
}

TEST(deep_images_resize_as_bytes_do_but_for_rounding) {
    bx_tensor *bytes = host_upload(host_random(BX_SHAPE(37, 23, 3), 64, 192, 1), BX_U8, BX_CPU);
    bx_tensor *wide = bx_cast(bx_mul_scalar(bx_cast(bytes, BX_F32), 257), BX_I32);
    static const int64_t sizes[][2] = {{9, 22}, {30, 7}, {50, 41}};
    for (size_t i = 0; i < 3; i++)
        for (bx_image_filter filter = 0; filter <= BX_FILTER_LANCZOS; filter++) {
            const bx_resize_image_opts *how = BX_OPTS(resize_image, .filter = filter, .box = {4, 5, 23, 37});
            bx_tensor *coarse = bx_cast(bx_resize_image(bytes, sizes[i][0], sizes[i][1], how), BX_F32);
            bx_tensor *fine = bx_cast(bx_resize_image(wide, sizes[i][0], sizes[i][1], how), BX_F32);
            assert_true(bx_item(bx_max(bx_abs(bx_sub(bx_mul_scalar(fine, 1.0 / 257), coarse)), NULL)) < 1.3);
        }
}

TEST(a_mask_gives_its_indices_and_a_photo_none) {
    bx_tensor *mask = bx_read_image(FIXTURE("images/palette1.png"), &indices);
    assert_int_equal(bx_rank(mask), 2);
    assert_true(bx_item(bx_min(mask, NULL)) == 0 && bx_item(bx_max(mask, NULL)) == 1);
    assert_error(bx_status_of(bx_read_image(FIXTURE("images/alpha.png"), &indices)), BX_ERROR_FORMAT,
                 "no palette");
}
