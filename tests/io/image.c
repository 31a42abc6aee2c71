#include "io/files.h"

#include "core/host.h"

#include <stdlib.h>
#include <unistd.h>

static bx_tensor *read_fixture(const char *name) {
    char path[100];
    (void)snprintf(path, sizeof path, "tests/data/images/%s", name);
    return bx_read_image(test_source_path(path), NULL);
}

/* `colours` has a letter for each corner, row by row. Lossy codecs get a margin. */
static void assert_corners(bx_tensor *image, int64_t height, int64_t width, const char *colours, int margin) {
    assert_ok(bx_status_of(image));
    assert_int_equal(bx_dim(image, 0), height);
    assert_int_equal(bx_dim(image, 1), width);
    for (int corner = 0; corner < 4; corner++)
        for (int c = 0; c < 3; c++) {
            int64_t pixel = corner / 2 * (height - 1) * width + corner % 2 * (width - 1);
            int value = (int)nth_value(image, 3 * pixel + c);
            if (abs(value - (colours[corner] == 'W' || colours[corner] == "RGB"[c] ? 255 : 0)) > margin)
                test_fail("corner %d of %s has %d in channel %d", corner, colours, value, c);
        }
}

TEST(colour_forms) {
    const char *const exact[] = {"alpha.png", "interlaced16.png", "alpha.webp", "animated.webp"};
    const char *const lossy[] = {"baseline.jpg", "progressive.jpg", "cmyk.jpg", "lossy.webp"};
    for (size_t i = 0; i < BXI_COUNT(exact); i++) assert_corners(read_fixture(exact[i]), 16, 32, "RGBW", 0);
    for (size_t i = 0; i < BXI_COUNT(lossy); i++) assert_corners(read_fixture(lossy[i]), 16, 32, "RGBW", 6);
    assert_holds(read_fixture("grey.jpg"), BX_U8, BX_SHAPE(1, 2, 3), 128, 128, 128, 128, 128, 128);
    assert_holds(read_fixture("grey16.png"), BX_U8, BX_SHAPE(1, 2, 3), 128, 128, 128, 255, 255, 255);
    assert_holds(read_fixture("palette1.png"), BX_U8, BX_SHAPE(1, 2, 3), 255, 0, 0, 0, 0, 255);
}

TEST(orientation_six_puts_the_left_half_on_top) {
    static const char exif[] =
        "\xff\xd8\xff\xe1\0\42Exif\0\0II*\0\10\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0\0\0\0\0";
    bx_tensor *row = TYPED_TENSOR(BX_U8, device, BX_SHAPE(2, 1), 0, 255);
    bx_tensor *stored = bx_reshape(bx_broadcast(row, BX_SHAPE(8, 2, 24)), BX_SHAPE(8, 16, 3));
    bx_tensor *jpeg = bx_encode_image(stored, BX_OPTS(encode_image, .format = BX_IMAGE_JPEG, .quality = 100));
    bx_tensor *start = bx_from_host(exif, BX_SHAPE(sizeof exif - 1), BX_OPTS(tensor, BX_U8));
    bx_tensor *file = bx_concat(BX_LIST(start, bx_slice(jpeg, 0, 2, BX_END, 1)), 0);
    assert_ok(bx_status_of(file));
    bx_tensor *upright = bx_decode_image(bxi_read_elements(file), (size_t)bx_numel(file), NULL);
    assert_kind(upright, BX_U8, device, BX_SHAPE(16, 8, 3));
    assert_identical(upright, bx_transpose(stored, 0, 1));
}

TEST(every_orientation_comes_out_upright) {
    const char *const corners[] = {"RGBW", "RGBW", "GRWB", "WBGR", "BWRG",
                                   "RBGW", "BRWG", "WGBR", "GWRB", "RGBW"};
    size_t size = 0;
    char *jpeg = file_contents(FIXTURE("images/turned.jpg"), &size);
    char *tag = memmem(jpeg, size, BYTES("\1\x12\0\3\0\0\0\1\0\6"));
    require(tag);
    for (size_t i = 0; i < BXI_COUNT(corners); i++) {
        bool tall = i >= 5 && i <= 8;
        tag[9] = (char)i;
        assert_corners(bx_decode_image(jpeg, size, NULL), tall ? 32 : 16, tall ? 16 : 32, corners[i], 6);
    }
    assert_corners(read_fixture("turned.png"), 32, 16, "BRWG", 0);
    assert_corners(read_fixture("turned.webp"), 32, 16, "BRWG", 0);
}

TEST(heic_is_turned_once) {
    assert_corners(read_fixture("turned.heic"), 32, 16, "BRWG", 6);
}

TEST(bmp_and_pnm) {
    const char *const small[] = {"runs8.bmp", "runs4.bmp", "masks.bmp"}, *const usual[] = {"colour.bmp",
                                                                                           "palette.bmp",
                                                                                           "colour.ppm"};
    for (size_t i = 0; i < BXI_COUNT(small); i++) assert_corners(read_fixture(small[i]), 2, 4, "RGBW", 0);
    for (size_t i = 0; i < BXI_COUNT(usual); i++) assert_corners(read_fixture(usual[i]), 16, 32, "RGBW", 0);
    assert_corners(read_fixture("text.ppm"), 2, 2, "RGBW", 0);
    assert_holds(bx_decode_image(BYTES("P1 2 1 10"), NULL), BX_U8, BX_SHAPE(1, 2, 3), 0, 0, 0, 255, 255, 255);
    assert_holds(bx_decode_image(BYTES("P4 1 2\n\x80\0"), NULL), BX_U8, BX_SHAPE(2, 1, 3), 0, 0, 0, 255, 255,
                 255);
}

TEST(gif_tiff_and_avif) {
    const char *const exact[] = {"interlaced.gif", "lzw.tif", "cmyk.tif", "palette.tif"};
    for (size_t i = 0; i < BXI_COUNT(exact); i++) assert_corners(read_fixture(exact[i]), 16, 32, "RGBW", 0);
    assert_corners(read_fixture("lossy.tif"), 16, 32, "RGBW", 6);
    assert_refused(read_fixture("floats.tif"), BX_ERROR_UNSUPPORTED, "floats from 0 to 1");
    assert_corners(read_fixture("lossy.avif"), 16, 32, "RGBW", 8);
    assert_corners(read_fixture("turned.avif"), 32, 16, "BRWG", 8);
}

TEST(orientation_is_found_outside_exif_blocks) {
    const char *const names[] = {"turned_xmp.png",  "turned_profile.png", "turned_xmp.jpg",
                                 "turned_xmp.webp", "turned_xmp.tif",     "turned.tif"};
    for (size_t i = 0; i < BXI_COUNT(names); i++) assert_corners(read_fixture(names[i]), 32, 16, "BRWG", 6);
}

TEST(every_format_keeps_indices_and_depth_on_request) {
    const char *const masks[] = {FIXTURE("images/palette.bmp"), FIXTURE("images/interlaced.gif"),
                                 FIXTURE("images/palette.tif")};
    for (size_t i = 0; i < BXI_COUNT(masks); i++) {
        bx_tensor *mask = bx_read_image(masks[i], BX_OPTS(decode_image, .pixels = BX_PIXELS_INDICES));
        assert_holds(bx_slice(bx_slice(mask, 0, 7, 9, 1), 1, 15, 17, 1), BX_U8, BX_SHAPE(2, 2), 0, 1, 2, 3);
    }
    const char *const deep[] = {FIXTURE("images/grey16.pgm"), FIXTURE("images/grey16.tif")};
    for (size_t i = 0; i < BXI_COUNT(deep); i++) {
        assert_holds(bx_read_image(deep[i], BX_OPTS(decode_image, .pixels = BX_PIXELS_DEEP)), BX_I32,
                     BX_SHAPE(1, 2, 3), 0x8080, 0x8080, 0x8080, 4095, 4095, 4095);
        assert_holds(bx_read_image(deep[i], NULL), BX_U8, BX_SHAPE(1, 2, 3), 128, 128, 128, 15, 15, 15);
    }
}

TEST(no_format_gives_part_of_a_picture_or_hides_under_another_name) {
    const char *const paths[] = {FIXTURE("images/colour.bmp"),     FIXTURE("images/runs8.bmp"),
                                 FIXTURE("images/colour.ppm"),     FIXTURE("images/text.ppm"),
                                 FIXTURE("images/interlaced.gif"), FIXTURE("images/grey16.tif")};
    for (size_t i = 0; i < BXI_COUNT(paths); i++) {
        size_t size = 0;
        const char *whole = file_contents(paths[i], &size);
        assert_refused(bx_decode_image(whole, size - (strstr(paths[i], ".gif") ? 10 : 3), NULL),
                       BX_ERROR_FORMAT, "cut short");
    }
    assert_error(bx_write_image(test_temporary_path("a.bmp"), read_fixture("colour.bmp"), NULL),
                 BX_ERROR_UNSUPPORTED, ".bmp");
}

TEST(content_decides_the_format) {
    size_t size = 0;
    const char *png = file_contents(FIXTURE("images/alpha.png"), &size);
    assert_corners(bx_read_image(put_file("a.jpg", png, size), NULL), 16, 32, "RGBW", 0);
    assert_refused(bx_read_image(put_text("a.jpg", ""), NULL), BX_ERROR_FORMAT, "a.jpg", "empty");
    assert_refused(bx_read_image(put_text("a.jpg", "<html>Not found"), NULL), BX_ERROR_FORMAT, "not a JPEG");
    assert_refused(bx_read_image(put_text("a.jpg", "P7\nWIDTH 1"), NULL), BX_ERROR_UNSUPPORTED, "P7");
    assert_refused(bx_read_image(test_temporary_path("b.jpg"), NULL), BX_ERROR_FILE, "b.jpg");
}

TEST(a_jpeg_may_lack_its_end_marker_or_have_a_trailer) {
    size_t size = 0;
    const char *jpeg = file_contents(FIXTURE("images/baseline.jpg"), &size);
    assert_corners(bx_decode_image(jpeg, size - 2, NULL), 16, 32, "RGBW", 6);
    assert_corners(bx_decode_image(jpeg, size + 1, NULL), 16, 32, "RGBW", 6);
}

TEST(too_many_pixels_are_refused_from_the_header) {
    size_t size = 0;
    char *jpeg = file_contents(FIXTURE("images/progressive.jpg"), &size);
    char *frame = memmem(jpeg, size, BYTES("\xff\xc2"));
    require(frame);
    memset(frame + 5, 0xf0, 4);
    assert_refused(bx_decode_image(jpeg, size, NULL), BX_ERROR_FORMAT, "61680 x 61680", "268435456");
    const bx_decode_image_opts *small = BX_OPTS(decode_image, .max_pixels = 511);
    assert_refused(bx_read_image(FIXTURE("images/alpha.png"), small), BX_ERROR_FORMAT, "32 x 16", "511");
    assert_refused(bx_read_image(FIXTURE("images/alpha.webp"), small), BX_ERROR_FORMAT, "32 x 16", "511");
}

TEST(large_images_can_be_reduced_while_decoding) {
    const bx_decode_image_opts *opts = BX_OPTS(decode_image, .min_side = 7);
    assert_corners(bx_read_image(FIXTURE("images/turned.jpg"), opts), 16, 8, "BRWG", 6);
    assert_corners(bx_read_image(FIXTURE("images/alpha.png"), opts), 8, 16, "RGBW", 0);
}

DEVICE_TEST(written_images_read_back) {
    const char *png = test_temporary_path("a.png"), *jpeg = test_temporary_path("a.JPG");
    bx_tensor *image = bx_to_device(read_fixture("alpha.png"), device);
    assert_ok(bx_write_image(png, image, NULL));
    assert_ok(bx_write_image(jpeg, image, NULL));
    assert_corners(bx_read_image(png, NULL), 16, 32, "RGBW", 0);
    assert_corners(bx_read_image(jpeg, NULL), 16, 32, "RGBW", 8);
    assert_memory_equal(file_contents(jpeg, NULL), "\xff\xd8", 2);
    bx_tensor *grey = bx_encode_image(ramp_of(BX_U8, device, BX_SHAPE(1, 2)), NULL);
    assert_holds(bx_decode_image(bxi_read_elements(grey), (size_t)bx_numel(grey), NULL), BX_U8,
                 BX_SHAPE(1, 2, 3), 0, 0, 0, 1, 1, 1);
    assert_error(bx_write_image(png, bx_cast(image, BX_F32), NULL), BX_ERROR_DTYPE, "f32");
    assert_refused(bx_encode_image(ramp_of(BX_U8, device, BX_SHAPE(3, 4, 4)), NULL), BX_ERROR_SHAPE,
                   "[3, 4, 4]");
}

TEST(listing_skips_stray_files) {
    const char *const names[] = {
        "dog/b.JPG",     "cat/a.jpg", "cat/._a.jpg",        "cat/Thumbs.db",
        "cat/notes.txt", ".DS_Store", "__MACOSX/cat/a.jpg", ".ipynb_checkpoints/c.jpg"};
    for (size_t i = 0; i < BXI_COUNT(names); i++) (void)put_text(names[i], "");
    require(symlink("..", test_temporary_path("dog/loop")) == 0);
    bx_strings *paths = bx_list_images(test_temporary_path(""), NULL);
    assert_int_equal(bx_strings_count(paths), 2);
    assert_string_equal(bx_strings_at(paths, 0), test_temporary_path("cat/a.jpg"));
    assert_string_equal(bx_strings_at(paths, 1), test_temporary_path("dog/b.JPG"));
    bx_strings_free(paths);
    assert_none(bx_list_images(test_temporary_path("absent"), NULL), BX_ERROR_FILE, "absent");
    assert_none(bx_list_images(test_temporary_path("cat/a.jpg"), NULL), BX_ERROR_FILE, "Not a directory");
}
