#include "io/files.h"

#include "base/object.h"

#include <math.h>

/* 45 high and 60 wide. */
static bx_tensor *small_photo(bx_device device) {
    bx_tensor *photo = bx_read_image(test_source_path("assets/chelsea.png"), NULL);
    return bx_to_device(bx_resize_image(photo, 45, 60, NULL), device);
}

static double largest_difference(bx_tensor *a, bx_tensor *b) {
    return bx_item(bx_max(bx_abs(bx_sub(a, bx_to_device(b, bx_device_of(a)))), NULL));
}

DEVICE_TEST(frames_match_the_host_transform_but_for_its_rounding) {
    static const bx_preprocess_opts cases[] = {
        {sizeof cases[0], 24, 24},
        {sizeof cases[0], 20, 32, .interpolation = BX_FILTER_BILINEAR},
        {sizeof cases[0], 70, 70, .crop_mode = BX_CROP_SQUASH},
        {sizeof cases[0], 33, 33, .crop_mode = BX_CROP_BORDER, .crop_pct = 1},
        {sizeof cases[0], 24, 24, .crop_pct = 1.5},
        {sizeof cases[0], 15, 15, .interpolation = BX_FILTER_NEAREST, .crop_pct = 1},
        {sizeof cases[0], 24, 24, .channels = 1},
    };
    bx_tensor *frame = small_photo(device);
    for (size_t i = 0; i < BXI_COUNT(cases); i++) {
        bx_tensor *x = bx_preprocess_frames(frame, BX_PIXEL_RGB, &cases[i]);
        require(bx_rank(x) == 4 && bx_dim(x, 3) == cases[i].width &&
                bx_device_equal(bx_device_of(x), device));
        /* The host rounds to a byte up to three times, and ImageNet's smallest std is 0.224. */
        double levels = 255 * 0.224 * largest_difference(x, bx_preprocess(frame, &cases[i]));
        if (!(levels <= 1.5)) test_fail("case %zu differs by %g levels: %s", i, levels, bx_last_error());
    }
}

DEVICE_TEST(every_pixel_format_gives_the_same_input) {
    const bx_preprocess_opts *opts = BX_OPTS(preprocess, .height = 16);
    bx_tensor *rgb = small_photo(device), *bgr = bx_flip(rgb, BX_AXES(2)), *red = bx_slice(rgb, 2, 0, 1, 1);
    bx_tensor *frames[] = {rgb, bgr, bx_concat(BX_LIST(rgb, red), 2), bx_concat(BX_LIST(bgr, red), 2)};
    bx_tensor *expected = bx_preprocess_frames(rgb, BX_PIXEL_RGB, opts);
    for (bx_pixel_format format = BX_PIXEL_RGB; format <= BX_PIXEL_BGRA; format++) {
        bx_tensor *x =
            bx_preprocess_frames(bx_stack(BX_LIST(frames[format], frames[format]), 0), format, opts);
        require(bx_dim(x, 0) == 2 && largest_difference(x, expected) < 1e-5);
    }
    bx_tensor *grey = bx_preprocess_frames(red, BX_PIXEL_GRAY, opts);
    expected = bx_preprocess_frames(bx_concat(BX_LIST(red, red, red), 2), BX_PIXEL_RGB, opts);
    require(bx_dim(grey, 1) == 3 && largest_difference(grey, expected) < 1e-5);
}

static void preprocess_camera(bx_list frames, bx_tensor **outputs, void *opts) {
    outputs[0] = bx_preprocess_frames(frames.items[0], BX_PIXEL_BGR, opts);
}

DEVICE_TEST(frames_pass_through_transforms) {
    bx_preprocess_opts opts = {sizeof opts, 16, 16, .crop_mode = BX_CROP_BORDER};
    bx_tensor *frame = small_photo(device), *result = NULL;
    bx_tensor *frames = bx_stack(BX_LIST(frame, bx_flip(frame, BX_AXES(0))), 0);
    assert_ok(bx_vmap(preprocess_camera, &opts, BX_LIST(frames), &result, 1, NULL));
    assert_matches(bx_squeeze(result, 1), bx_preprocess_frames(frames, BX_PIXEL_BGR, &opts));

    bx_compiled *compiled = bx_compile(preprocess_camera, &opts, 1, NULL);
    for (int64_t i = 0; i < 2; i++) {
        bx_tensor *one = bx_select(frames, 0, i);
        assert_ok(bx_call(compiled, BX_LIST(one), &result));
        assert_matches(result, bx_preprocess_frames(one, BX_PIXEL_BGR, &opts));
    }
    bx_compiled_free(compiled);
}

TEST(a_borrowed_buffer_may_have_padded_rows) {
    const uint8_t buffer[] = {128, 0, 255, 9, 9, 9, 9, 9, 128, 0, 255};
    const double expected[] = {2.248908, -2.035714, 0.426493};
    bx_tensor *frame =
        bx_borrow(buffer, BX_SHAPE(2, 1, 3), BX_OPTS(borrow, BX_U8, .strides = (int64_t[]){8, 3, 1}));
    bx_tensor *x = bx_preprocess_frames(frame, BX_PIXEL_BGR, BX_OPTS(preprocess, .height = 1));
    for (int64_t c = 0; c < 3; c++) require(fabs(nth_value(x, c) - expected[c]) < 1e-5);
}

TEST(frames_that_do_not_fit_their_format_are_named) {
    bx_tensor *frame = ramp_of(BX_U8, device, BX_SHAPE(2, 2, 3));
    assert_refused(bx_preprocess_frames(frame, BX_PIXEL_RGBA, NULL), BX_ERROR_SHAPE, "RGBA", "[2, 2, 3]");
    assert_refused(bx_preprocess_frames(bx_cast(frame, BX_F32), BX_PIXEL_RGB, NULL), BX_ERROR_DTYPE, "f32");
    assert_refused(
        bx_preprocess_frames(frame, BX_PIXEL_RGB, BX_OPTS(preprocess, .interpolation = BX_FILTER_LANCZOS)),
        BX_ERROR_UNSUPPORTED, "Lanczos");
}
