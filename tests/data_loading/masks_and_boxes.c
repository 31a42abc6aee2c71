/* Targets that have places in their image, and must keep them. */
#include "data_loading/images.h"

#include "base/object.h"
#include "data/annotations.h"

#include <math.h>
#include <stdlib.h>

#define PATH test_temporary_path
#define OPTS(...) BX_OPTS(dataset_images, __VA_ARGS__)

enum {
    HEIGHT = 96,
    WIDTH = 160
};

static const bx_box patch = {.left = 48, .top = 24, .right = 96, .bottom = 56};

static bx_tensor *patch_of(int outside, int inside) {
    host_array values = host_zeros(BX_SHAPE(HEIGHT, WIDTH));
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            values.at[y * WIDTH + x] =
                x >= (int)patch.left && x < (int)patch.right && y >= (int)patch.top && y < (int)patch.bottom
                    ? inside
                    : outside;
    return host_upload(values, BX_U8, BX_CPU);
}

static void put_pixels(const char *name, bx_tensor *pixels, const bx_encode_image_opts *opts) {
    assert_ok(bx_write_image(put_text(name, ""), pixels, opts));
}

static bx_dataset *open_all(const char *name, const bx_dataset_images_opts *opts) {
    bx_dataset *all = NULL;
    bx_dataset_open(PATH(name), NULL, &all, opts);
    return all;
}

static void put_pair(const char *folder, const char *stem, int outside, int inside) {
    static uint64_t serial;
    char name[256];
    (void)snprintf(name, sizeof name, "%s/images/%s.png", folder, stem);
    put_image(name, HEIGHT, WIDTH, 100, ++serial);
    (void)snprintf(name, sizeof name, "%s/masks/%s.png", folder, stem);
    put_pixels(name, patch_of(outside, inside), NULL);
}

/* The classes, and those outside and inside the first mask's patch. */
static const char *reading_of(const char *name, const bx_dataset_images_opts *opts) {
    static char text[256];
    bx_dataset *all = open_all(name, opts);
    if (!all) test_fail("%s", bx_last_error());
    bx_tensor *mask = bx_dataset_mask(all, 0);
    int64_t last = bx_dataset_class_count(all) - 1;
    (void)snprintf(text, sizeof text, "%s to %s: %g, %g", bx_dataset_class_name(all, 0),
                   bx_dataset_class_name(all, last), nth_value(mask, 0), nth_value(mask, 40 * WIDTH + 70));
    bx_dataset_free(all);
    return text;
}

TEST(masks_hold_indices_or_black_and_white) {
    put_pair("index", "a", 255, 2), put_pair("index", "b", 0, 1);
    assert_string_equal(reading_of("index", NULL), "0 to 2: -1, 2");
    put_text("index/classes.txt", "\xef\xbb\xbfsky\r\nroad\r\ncar \r\n\r\n");
    assert_string_equal(reading_of("index", NULL), "sky to car: -1, 2");
    const char *const known[] = {"car", "sky", "road"};
    assert_string_equal(reading_of("index", OPTS(.classes = known, .class_count = 3)), "car to road: -1, 0");

    put_pair("void/zip", "a", 11, 1), put_pair("void/zip", "b", 0, 1);
    assert_string_equal(reading_of("void", OPTS(.ignore = BX_SOME(11))), "0 to 1: -1, 1");
    put_pair("white", "a", 0, 255);
    assert_string_equal(reading_of("white", NULL), "background to foreground: 0, 1");

    put_pair("greys/train", "a", 255, 128), put_pair("greys/train", "b", 0, 128),
        put_pair("greys/val", "c", 255, 0);
    assert_none(open_all("greys/train", NULL), BX_ERROR_FORMAT, "a class or unlabelled", "`ignore`");
    assert_string_equal(reading_of("greys/train", OPTS(.ignore = BX_SOME(1))), "grey 0 to grey 255: 2, 1");
    const char *const greys[] = {"grey 0", "grey 128", "grey 255"};
    assert_string_equal(reading_of("greys", OPTS(.ignore = BX_SOME(1), .classes = greys, .class_count = 3)),
                        "grey 0 to grey 255: 2, 0");
    const uint8_t web[] = {0, 0, 0, 9, 9, 9, 255, 255, 255};
    put_image("web/images/a.png", HEIGHT, WIDTH, 100, 1);
    put_pixels("web/masks/a.png", patch_of(0, 2), BX_OPTS(encode_image, .palette = web, .palette_colors = 3));
    assert_string_equal(reading_of("web", NULL), "background to foreground: 0, 1");

    put_image("smooth/Images/a.png", HEIGHT, WIDTH, 100, 1);
    put_pixels("smooth/masks/a_mask.jpg", bx_roll(patch_of(0, 255), 1, 3),
               BX_OPTS(encode_image, .quality = 60));
    assert_string_equal(reading_of("smooth", NULL), "background to foreground: 0, 1");

    const uint8_t colours[] = {0, 0, 0, 200, 0, 0, 0, 200, 0};
    put_image("palette/images/val/a.png", HEIGHT, WIDTH, 100, 1);
    put_pixels("palette/masks/val/a.png", patch_of(1, 2),
               BX_OPTS(encode_image, .palette = colours, .palette_colors = 3));
    assert_string_equal(reading_of("palette", NULL), "0 to 2: 1, 2");
    put_image("palette/images/val/b.png", HEIGHT, WIDTH, 100, 2);
    put_pixels("palette/masks/val/b.png", patch_of(0, 1),
               BX_OPTS(encode_image, .palette = colours + 3, .palette_colors = 2));
    assert_none(open_all("palette", NULL), BX_ERROR_FORMAT, "index 1", "one palette");
}

static void put_coloured(const char *name, int red, int green) {
    put_pixels(name, bx_stack(BX_LIST(patch_of(0, red), patch_of(0, green), patch_of(0, 0)), 2), NULL);
}

TEST(masks_hold_the_colours_that_a_label_map_lists) {
    put_image("cvat/JPEGImages/a.png", HEIGHT, WIDTH, 100, 1);
    put_coloured("cvat/SegmentationClass/a.png", 0, 200);
    assert_none(open_all("cvat", NULL), BX_ERROR_FORMAT, "a.png", "no palette");
    put_text("cvat/labelmap.txt",
             "# label:color_rgb:parts:actions\r\nrust:200,0,0::\r\nbackground:0, 0, 0::\r\nmoss:0,200,0");
    assert_string_equal(reading_of("cvat", NULL), "rust to moss: 1, 2");
    put_pixels("cvat/SegmentationClass/a.png", patch_of(2, 1), NULL);
    assert_string_equal(reading_of("cvat", NULL), "rust to moss: 2, 1");
    put_coloured("cvat/SegmentationClass/a.png", 7, 200);
    assert_none(open_all("cvat", NULL), BX_ERROR_FORMAT, "a.png", "colour 7,200,0", "labelmap.txt");
}

TEST(roboflows_masks_lie_beside_their_images) {
    put_image("set/train/a_jpg.rf.1.png", HEIGHT, WIDTH, 100, 1);
    put_pixels("set/train/a_jpg.rf.1_mask.png", patch_of(0, 2), NULL);
    put_image("set/valid/b_jpg.rf.2.png", HEIGHT, WIDTH, 100, 2);
    put_pixels("set/valid/b_jpg.rf.2_mask.png", patch_of(1, 0), NULL);
    const char *list = "\xef\xbb\xbfPixel Value, Class\r\n0, background\r\n1, rust\r\n2, moss, wet\r\n\r\n";
    put_text("set/train/_classes.csv", list), put_text("set/valid/_classes.csv", list);
    assert_string_equal(reading_of("set", NULL), "background to moss, wet: 1, 0");
    assert_string_equal(reading_of("set/train", NULL), "background to moss, wet: 0, 2");
    put_text("set/train/_classes.csv", "Pixel Value, Class\n0, background\n2, moss\n");
    assert_none(open_all("set", NULL), BX_ERROR_FORMAT, "train/_classes.csv", "\"2, moss\"", "value 1");
}

TEST(a_fault_among_masks_names_the_file_and_the_cause) {
    put_pair("size", "a", 0, 1), put_image("size/images/a.png", HEIGHT, WIDTH + 1, 100, 1);
    assert_none(open_all("size", NULL), BX_ERROR_FORMAT, "masks/a.png", "160 pixels wide", "161 wide");
    put_pair("lone", "a", 0, 1), put_image("lone/images/b.png", HEIGHT, WIDTH, 100, 1);
    assert_none(open_all("lone", NULL), BX_ERROR_FORMAT, "images/b.png", "no mask");
    put_pixels("lone/masks/c.png", patch_of(0, 1), NULL);
    assert_none(open_all("lone", NULL), BX_ERROR_FORMAT, "masks/c.png", "no image");
    put_pair("broken", "a", 0, 1), put_text("broken/masks/a.png", "\x89PNG\r\n\x1a\n");
    assert_none(open_all("broken", NULL), BX_ERROR_FORMAT, "masks/a.png", "cut short");
    put_pair("mixed", "a", 0, 1), put_pair("mixed", "b", 0, 255);
    assert_none(open_all("mixed", NULL), BX_ERROR_FORMAT, "masks/a.png", "masks/b.png", "`ignore`");
    assert_none(open_all("mixed", OPTS(.targets = BX_TARGETS_BOXES)), BX_ERROR_ARGUMENT,
                "has masks, and not boxes");

    put_pair("parts/train", "a", 0, 1), put_pair("parts/val", "b", 0, 7);
    bx_dataset *training, *held_out;
    assert_error(bx_dataset_open(PATH("parts"), &training, &held_out, NULL), BX_ERROR_FORMAT,
                 "val/masks/b.png", "value 7", "from 0 to 1");
}

/* Of one image in the folder "set". */
static bx_dataset *with_boxes(const char *file, bxi_annotated_image image, const bx_box *boxes,
                              size_t count) {
    bxi_annotations part = {
        .targets = BX_TARGETS_BOXES, .origin = strdup("boxes.json"), .root = strdup(PATH("set"))};
    assert_ok(bxi_strings_adopt(&part.classes, strdup("thing")));
    assert_ok(bxi_annotations_add_image(&part, file, image));
    for (size_t i = 0; i < count; i++) assert_ok(bxi_annotations_add_box(&part, boxes[i]));
    bx_dataset *all = bxi_dataset_from_annotations(&part, OPTS(.min_side = HEIGHT / 2));
    bxi_annotations_clear(&part);
    return all;
}

TEST(boxes_are_mended_or_skipped_and_counted) {
    put_image("set/a.png", 10, 20, 100, 1);
    const bx_box boxes[] = {{.left = 9, .top = -3, .right = 2, .bottom = 4},
                            {.left = 5, .right = 5, .bottom = 4},
                            {.left = 30, .right = 40, .bottom = 4},
                            {.right = 6, .bottom = 6, .is_crowd = true},
                            {.left = NAN}};
    bx_dataset *all = with_boxes("a.png", (bxi_annotated_image){0}, boxes, sizeof boxes / sizeof *boxes);
    bx_dataset_info info = {sizeof info};
    bx_tensor *fields[3];
    int64_t count = 0;
    assert_ok(bx_dataset_describe(all, &info));
    assert_true(info.mended_boxes == 1 && info.skipped_boxes == 3 && info.most_boxes == 2);
    assert_true(bx_dataset_boxes(all, 0, &count)->area == 28 && count == 2);
    assert_ok(bx_dataset_get(all, 0, fields));
    assert_holds(fields[1], BX_F32, BX_SHAPE(2, 4), 2, 0, 9, 4, 0, 0, 6, 6);
    assert_holds(fields[2], BX_I64, BX_SHAPE(2), 0, BX_UNLABELED);
    bx_dataset_free(all);
    assert_none(with_boxes("a.png", (bxi_annotated_image){.stated_height = 20, .stated_width = 40}, boxes, 1),
                BX_ERROR_FORMAT, "boxes.json", "a.png", "drawn on");
    assert_none(with_boxes("a.png", (bxi_annotated_image){0},
                           &(bx_box){.left = 0.25F, .top = 0.5F, .right = 0.75F, .bottom = 1}, 1),
                BX_ERROR_FORMAT, "boxes.json", "seem to be fractions");
}

static bx_loader *loader_of(bx_dataset *all, bx_device device, bx_crop_mode mode,
                            const bx_augment_opts *augment) {
    const bx_preprocess_opts *input =
        BX_OPTS(preprocess, .height = 48, .width = 64, .crop_mode = mode, .std = {1, 1, 1});
    return bx_loader_new(
        all, BX_OPTS(loader, .device = device, .workers = 1, .preprocess = input, .augment = augment));
}

/* The mask is the bright patch, and the box surrounds it, but for the pixels on its edges. */
static void check_alignment(bx_loader *masks, bx_loader *boxes) {
    bx_tensor *masked[2], *boxed[3];
    assert_ok(bx_loader_next(masks, masked));
    assert_ok(bx_loader_next(boxes, boxed));
    host_array image = host_read(masked[0]), mask = host_read(masked[1]), box = host_read(boxed[1]);
    assert_true(nth_value(boxed[2], 0) == 0);
    int64_t width = mask.shape.dims[2], inside = 0;
    for (int64_t i = 0; i < mask.count; i++) {
        int64_t row = i / width;
        double x = (double)(i % width) + 0.5, y = (double)row + 0.5;
        double depth = fmin(fmin(x - box.at[0], box.at[2] - x), fmin(y - box.at[1], box.at[3] - y));
        if (fabs(depth) > 1e-3 && (mask.at[i] == 1) != (depth > 0))
            test_fail("the mask and the box differ at (%g, %g)", x, y);
        if (fabs(depth) > 0.5 && mask.at[i] >= 0 && (image.at[i] > 0.5) != (depth > 0))
            test_fail("the image and the box differ at (%g, %g)", x, y);
        inside += depth > 0;
    }
    assert_true(inside > 50);
}

DEVICE_TEST(masks_and_boxes_move_with_the_image) {
    test_needs("JPEG");
    const bx_augment_opts *augments[] = {
        NULL, BX_OPTS(augment, .shrink = 0.3, .flip = 0.5),
        BX_OPTS(augment, .crop_area = 0.5, .flip = 0.5, .flip_vertical = 0.5, .shrink = 0.2)};
    const int orientations[] = {1, 5, 6, 7, 8};
    /* The targets are drawn on the stored pixels. */
    put_pixels("set/masks/a.png", patch_of(0, 1), NULL);
    for (size_t turn = 0; turn < sizeof orientations / sizeof *orientations; turn++) {
        put_turned("set/images/a.jpg", patch_of(0, 255), orientations[turn]);
        bx_dataset *masked = open_all("set", OPTS(.min_side = HEIGHT / 2));
        bx_dataset *boxed = with_boxes(
            "images/a.jpg", (bxi_annotated_image){.stated_height = HEIGHT, .stated_width = WIDTH}, &patch, 1);
        for (size_t i = 0; i < BXI_COUNT(augments); i++) {
            bx_crop_mode mode = (bx_crop_mode)((turn + i) % (BX_CROP_BORDER + 1));
            bx_loader *masks = loader_of(masked, device, mode, augments[i]),
                      *boxes = loader_of(boxed, device, mode, augments[i]);
            for (int epoch = 0; epoch < 4; epoch++) check_alignment(masks, boxes);
            bx_loader_free(masks), bx_loader_free(boxes);
        }
        bx_dataset_free(masked), bx_dataset_free(boxed);
    }
}

DEVICE_TEST(results_go_back_to_the_images_pixels) {
    put_pixels("set/a.png", patch_of(0, 255), NULL);
    bx_dataset *all = with_boxes("a.png", (bxi_annotated_image){0}, &patch, 1);
    for (bx_crop_mode mode = BX_CROP_CENTER; mode <= BX_CROP_BORDER; mode++) {
        const bx_preprocess_opts *input =
            BX_OPTS(preprocess, .height = 105, .width = 140, .crop_mode = mode, .std = {1, 1, 1});
        bx_loader *loader = bx_loader_new(all, BX_OPTS(loader, .device = device, .preprocess = input));
        bx_tensor *batch[3];
        bx_image_geometry at = {sizeof at};
        assert_ok(bx_loader_next(loader, batch));
        assert_ok(bx_dataset_geometry(all, 0, input, &at));
        /* The loader placed the image at half its size, which rounds a little differently. */
        check_matches(__FILE__, __LINE__, "the box", bx_flatten(bx_boxes_to_image(batch[1], &at), 0, -1),
                      HOST_VALUES(48, 24, 96, 56), 1e-2);
        bx_tensor *map = bx_maps_to_image(
            bx_select(bx_to_device(bx_preprocess(patch_of(0, 255), input), device), 0, 0), &at);
        assert_identical(bx_cast(bx_greater(map, bx_scalar(0.4)), BX_U8), patch_of(0, 1));
        bx_loader_free(loader);
    }
    assert_refused(bx_boxes_to_image(bx_zeros(BX_SHAPE(4), NULL), NULL), BX_ERROR_ARGUMENT, "geometry");
    bx_dataset_free(all);
}
