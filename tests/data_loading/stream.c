/* Streams of files to predict from. */
#include "data_loading/images.h"

DEVICE_TEST(a_streams_loader_gives_each_file_in_order_or_its_error) {
    const char *const paths[] = {put_image("a.png", 30, 40, 64, 1), put_text("b.png", "\x89PNG\r\n\x1a\n"),
                                 FIXTURE("images/turned.jpg"), test_temporary_path("absent.jpg"),
                                 FIXTURE("images/grey16.png")};
    const int64_t total = sizeof paths / sizeof *paths;
    const bx_preprocess_opts *inputs[] = {
        BX_OPTS(preprocess, .height = 12, .width = 16),
        BX_OPTS(preprocess, .height = 9, .channels = 1, .crop_mode = BX_CROP_BORDER, .depth = 16)};
    for (int pads = 0; pads < 2; pads++) {
        const bx_preprocess_opts *input = inputs[pads];
        bx_image_stream *stream = bx_image_stream_new(
            paths, total,
            BX_OPTS(image_stream, .batch = 2, .preprocess = input, .device = device, .pad = pads));
        bx_tensor *images = NULL;
        int64_t count = 0;
        for (int64_t i = 0; i < total; i++) {
            int64_t row = i % 2;
            if (!row) assert_ok(bx_image_stream_next(stream, &images, &count));
            assert_int_equal(count, i < 4 ? 2 : 1);
            assert_int_equal(bx_dim(images, 0), pads ? 2 : count);
            const char *error = bx_image_stream_error(stream, row);
            bx_image_geometry at = {sizeof at};
            bx_tensor *expected = bx_read_preprocessed(paths[i], input);
            if (i % 2) {
                require(error);
                assert_refused(expected, bx_status_of(expected), error, paths[i]);
                assert_error(bx_image_stream_geometry(stream, row, &at), bx_status_of(expected), error);
                continue;
            }
            assert_matches(bx_select(images, 0, row), expected);
            assert_null(error);
            assert_ok(bx_image_stream_geometry(stream, row, &at));
            assert_int_equal(at.height, bx_dim(bx_read_image(paths[i], NULL), 0));
        }
        assert_ok(bx_image_stream_next(stream, &images, &count));
        assert_true(!images && !count);
        bx_image_stream_free(stream);
    }
}
