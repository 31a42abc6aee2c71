/* Drawing masks and boxes, and their labels. */
#include "tasks/scenes.h"

#include "predict/lettering.h"

#include <math.h>

static bx_tensor *grey_image(int64_t height, int64_t width) {
    return bx_full(BX_SHAPE(height, width, 3), 100, BX_OPTS(tensor, BX_U8));
}

static bx_tensor *pixel_of(bx_tensor *picture, int64_t y, int64_t x) {
    return bx_select(bx_select(picture, 0, y), 0, x);
}

TEST(a_mask_tints_its_classes_and_leaves_the_unlabelled) {
    bx_tensor *columns =
        bx_sub(bx_floor_div(bx_arange(0, 30, 1, BX_OPTS(tensor, BX_I32)), bx_integer(10)), bx_integer(1));
    bx_tensor *mask = bx_broadcast(columns, BX_SHAPE(8, 30)), *colors = bx_class_colors(2);
    bx_tensor *picture = bx_draw_mask(grey_image(8, 30), mask, NULL);
    assert_holds(pixel_of(picture, 4, 5), BX_U8, BX_SHAPE(3), 100, 100, 100);
    assert_identical(pixel_of(picture, 4, 20), bx_select(colors, 0, 1));
    double tinted = nth_value(pixel_of(picture, 4, 15), 2);
    assert_true(tinted > 130 && tinted < nth_value(colors, 2) - 30);
    assert_refused(bx_draw_mask(grey_image(8, 31), mask, NULL), BX_ERROR_SHAPE, "[8, 30]", "31 wide");
}

TEST(boxes_get_outlines_and_tags_wherever_they_lie) {
    bx_tensor *boxes = TENSOR(BX_CPU, BX_SHAPE(3, 6), 20, 30, 60, 50, 0.9, 1, -50, -50, 1e30, 1e30, NAN, 0,
                              NAN, 5, 5, 5, 2, 300);
    bx_tensor *picture = bx_draw_boxes(grey_image(64, 80), boxes, NULL), *colors = bx_class_colors(2);
    assert_identical(pixel_of(picture, 40, 20), bx_select(colors, 0, 1));
    assert_identical(pixel_of(picture, 63, 40), bx_select(colors, 0, 0));
    assert_holds(pixel_of(picture, 40, 40), BX_U8, BX_SHAPE(3), 100, 100, 100);
    /* White letters lie above the first box. */
    assert_true(bx_item(bx_max(bx_min(bx_slice(bx_slice(picture, 0, 18, 30, 1), 1, 20, 50, 1), BX_OVER(2)),
                               NULL)) == 255);
    assert_kind(bx_draw_boxes(grey_image(1, 1), boxes, NULL), BX_U8, BX_CPU, BX_SHAPE(1, 1, 3));
    assert_refused(bx_draw_boxes(grey_image(4, 4), TENSOR(BX_CPU, BX_SHAPE(1, 6), 0, 0, 1, 1, 1, -1), NULL),
                   BX_ERROR_ARGUMENT, "class -1");
}

TEST(a_deep_image_is_stretched_to_show) {
    bx_tensor *image = TYPED_TENSOR(BX_I32, BX_CPU, BX_SHAPE(1, 2), 2048, 4096);
    assert_holds(bx_draw_boxes(image, bx_zeros(BX_SHAPE(0, 6), NULL), NULL), BX_U8, BX_SHAPE(1, 2, 3), 127,
                 127, 127, 255, 255, 255);
}

static bool can_letter(const char *text) {
    bxi_fonts fonts = {0};
    bxi_lettering line;
    assert_ok(bxi_letter(&fonts, text, 1, &line));
    bxi_fonts_clear(&fonts);
    int64_t ink = 0;
    for (int64_t i = 0; line.ink && i < line.height * line.width; i++) ink += line.ink[i];
    return ink > 0;
}

TEST(labels_in_any_script_are_drawn_or_go_by_number) {
    for (char text[2] = "!"; *text <= '~'; ++*text) assert_true(can_letter(text));
    assert_true(can_letter("d\u00e9faut \u2013 gr\u00f6ber"));
    assert_false(can_letter("\u0642\u0637\u0629"));
    assert_false(can_letter("\xff"));

    char long_name[401] = "";
    for (size_t i = 0; i < 400; i += 2) memcpy(long_name + i, "\u0436", sizeof "\u0436");
    const char *const labels[] = {"\u0642\u0637\u0629", "\u732b", long_name, "", "\U0001F431\n"};
    bx_config *config = bx_config_new("mine", 5);
    assert_ok(bx_config_set_labels(config, labels, 5));
    for (int label = 0; label < 5; label++) {
        bx_tensor *box = TENSOR(BX_CPU, BX_SHAPE(1, 6), 5, 20, 30, 30, 0.5, label);
        bx_tensor *picture = bx_draw_boxes(grey_image(40, 90), box, BX_OPTS(draw, .config = config));
        assert_kind(picture, BX_U8, BX_CPU, BX_SHAPE(40, 90, 3));
        if (label == 0) assert_identical(picture, bx_draw_boxes(grey_image(40, 90), box, NULL));
    }
    bx_config_free(config);
}
