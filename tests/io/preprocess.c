#include "io/files.h"

#include "core/host.h"

#include <math.h>

static bx_tensor *photo(void) {
    return bx_read_image(test_source_path("assets/chelsea.png"), NULL);
}

/* A sum that any changed or moved byte changes. Element x stands for the byte x * scale + shift. */
static int64_t fingerprint(bx_tensor *x, double scale, double shift) {
    const void *elements = bxi_read_elements(x);
    if (!elements) test_fail("%s", bx_last_error());
    int64_t sum = 0;
    for (int64_t i = 0; i < bx_numel(x); i++)
        sum += llround(bxi_load_element(elements, bx_dtype_of(x), i) * scale + shift) * (i % 251 + 1);
    return sum;
}

TEST(resizing_gives_pillows_bytes) {
    static const int64_t expected[][2] = {[BX_FILTER_BICUBIC] = {257875279, 840471542},
                                          [BX_FILTER_BILINEAR] = {257816358, 840622858},
                                          [BX_FILTER_NEAREST] = {257824642, 841775466},
                                          [BX_FILTER_LANCZOS] = {257896557, 840399496}};
    bx_tensor *image = photo();
    for (bx_image_filter filter = 0; filter <= BX_FILTER_LANCZOS; filter++) {
        bx_tensor *whole = bx_resize_image(image, 61, 97, BX_OPTS(resize_image, filter));
        bx_tensor *part =
            bx_resize_image(image, 140, 150, BX_OPTS(resize_image, filter, {100.5, 20, 180, 90.25}));
        assert_int_equal(fingerprint(whole, 1, 0), expected[filter][0]);
        assert_int_equal(fingerprint(part, 1, 0), expected[filter][1]);
    }
}

TEST(every_crop_mode_gives_timms_values) {
    static const struct {
        int64_t height, width;
        bx_crop_mode mode;
        double crop;
        int64_t expected;
    } cases[] = {{224, 224, BX_CROP_CENTER, 0.95, 2099883418},
                 {96, 160, BX_CROP_CENTER, 0.875, 653614905},
                 {128, 128, BX_CROP_SQUASH, 1, 713070345},
                 {128, 128, BX_CROP_BORDER, 0.9, 729978533}};
    bx_tensor *image = photo();
    for (size_t i = 0; i < BXI_COUNT(cases); i++) {
        bx_tensor *x = bx_preprocess(image, BX_OPTS(preprocess, cases[i].height, cases[i].width,
                                                    .crop_mode = cases[i].mode, .crop_pct = cases[i].crop,
                                                    .mean = {0.5, 0.5, 0.5}, .std = {0.5, 0.5, 0.5}));
        assert_int_equal(fingerprint(x, 127.5, 127.5), cases[i].expected);
    }
}

TEST(imagenet_statistics_are_the_default) {
    const double expected[] = {2.248908, -2.035714, 0.426493};
    bx_tensor *pixel =
        bx_from_host((const uint8_t[]){255, 0, 128}, BX_SHAPE(1, 1, 3), BX_OPTS(tensor, BX_U8));
    bx_tensor *x = bx_preprocess(pixel, NULL);
    assert_int_equal(bx_numel(x), 3 * 224 * 224);
    for (int64_t c = 0; c < 3; c++) require(fabs(nth_value(x, c * 224 * 224 + 999) - expected[c]) < 1e-5);
    assert_holds(bx_preprocess(pixel, BX_OPTS(preprocess, 1, 1, 1, .std = {1})), BX_F32, BX_SHAPE(1, 1, 1),
                 91.0F / 255);
}

TEST(the_crop_of_640_by_480_starts_at_58_and_16) {
    bx_tensor *image = bx_resize_image(photo(), 480, 640, NULL);
    const uint8_t *scaled = bxi_read_elements(bx_resize_image(image, 256, 341, NULL));
    require(scaled);
    bx_tensor *crop = bx_borrow(scaled + 3 * (16 * 341 + 58), BX_SHAPE(3, 224, 224),
                                BX_OPTS(borrow, BX_U8, .strides = (int64_t[]){1, 3 * 341, 3}));
    assert_int_equal(fingerprint(bx_preprocess(image, BX_OPTS(preprocess, .std = {1, 1, 1})), 255, 0),
                     fingerprint(crop, 1, 0));
}

TEST(a_sliver_is_never_scaled_whole) {
    bx_tensor *x =
        bx_preprocess(ramp_of(BX_U8, device, BX_SHAPE(1, 1000001)), BX_OPTS(preprocess, .std = {1, 1, 1}));
    assert_int_equal(llround(255 * nth_value(x, 112)), 500000 % 256);
}

TEST(bad_requests_are_named) {
    bx_tensor *image = ramp_of(BX_U8, device, BX_SHAPE(2, 2, 3));
    assert_refused(bx_preprocess(bx_cast(image, BX_F32), NULL), BX_ERROR_DTYPE, "f32");
    assert_refused(bx_preprocess(ramp_of(BX_U8, device, BX_SHAPE(3, 0, 3)), NULL), BX_ERROR_SHAPE,
                   "[3, 0, 3]");
    assert_refused(bx_preprocess(image, BX_OPTS(preprocess, .height = -1)), BX_ERROR_ARGUMENT, "-1");
    assert_refused(bx_preprocess(image, BX_OPTS(preprocess, .mean = {0.5})), BX_ERROR_ARGUMENT, "std");
    assert_refused(bx_resize_image(image, 1 << 20, 1 << 20, NULL), BX_ERROR_SHAPE, "2^28");
    assert_refused(bx_resize_image(image, 1, 1, BX_OPTS(resize_image, .box = {0, 0, 3, 2})),
                   BX_ERROR_ARGUMENT, "box");
}
