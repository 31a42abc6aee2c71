/* What is held out stays held out, whatever happens to the files. */
#include "data_loading/images.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_IMAGES = 128
};

/* The held-out images of a folder, each known by the sum of its squared pixels. */
typedef struct held_images {
    int64_t count, training_count;
    double marks[MOST_IMAGES];
} held_images;

static double mark_of(const bx_dataset *dataset, int64_t index) {
    bx_tensor *fields[2];
    assert_ok(bx_dataset_get(dataset, index, fields));
    return bx_item(bx_sum(bx_square(bx_cast(fields[0], BX_F64)), NULL));
}

static bool holds(const held_images *held, double mark) {
    for (int64_t i = 0; i < held->count; i++)
        if (held->marks[i] == mark) return true;
    return false;
}

/* It also asserts that no image is on both sides. */
static held_images held_out_of(const char *folder, const bx_dataset_images_opts *opts) {
    bx_dataset *training, *held_out;
    assert_ok(bx_dataset_open(test_temporary_path(folder), &training, &held_out, opts));
    held_images held = {bx_dataset_count(held_out), bx_dataset_count(training)};
    require(held.count <= MOST_IMAGES);
    for (int64_t i = 0; i < held.count; i++) held.marks[i] = mark_of(held_out, i);
    for (int64_t i = 0; i < held.training_count; i++) assert_false(holds(&held, mark_of(training, i)));
    bx_dataset_free(training), bx_dataset_free(held_out);
    return held;
}

static void assert_all_held(const held_images *before, const held_images *after) {
    for (int64_t i = 0; i < before->count; i++) assert_true(holds(after, before->marks[i]));
}

TEST(a_side_survives_added_renamed_and_copied_files) {
    put_class("set/a", 30, 60), put_class("set/b", 30, 190);
    held_images first = held_out_of("set", NULL);
    assert_in_range(first.count, 6, 20);

    for (int i = 0; i < 30; i++) {
        char name[32], other[32];
        (void)snprintf(name, sizeof name, "set/a/%d.png", i),
            (void)snprintf(other, sizeof other, "set/a/z%d.png", 29 - i);
        require(rename(test_temporary_path(name), test_temporary_path(other)) == 0);
        name[strlen("set/")] = other[strlen("set/")] = 'b';
        put_copy(name, other);
    }
    held_images copied = held_out_of("set", BX_OPTS(dataset_images, .min_side = 4096, .skip_check = true));
    assert_int_equal(copied.count + copied.training_count, 90);
    assert_all_held(&first, &copied), assert_all_held(&copied, &first);

    put_class("set/a/more", 3, 61), put_class("set/c", 2, 128);
    held_images added = held_out_of("set", NULL);
    assert_all_held(&first, &added);
    assert_in_range(added.count - copied.count, 1, 4);
}

TEST(an_image_is_known_by_its_content_in_any_wrapping) {
    size_t size;
    const char *jpeg = file_contents(put_image("set/train/a/0.jpg", 16, 16, 100, 1), &size);
    /* The same picture, with a comment after its first marker. */
    FILE *commented = fopen(put_text("set/val/a/commented.jpg", ""), "wb");
    require(commented && fwrite(BYTES("\xff\xd8\xff\xfe\0\4hi"), 1, commented) == 1 &&
            fwrite(jpeg + 2, size - 2, 1, commented) == 1 && fclose(commented) == 0);
    bx_tensor *grey = ramp_of(BX_U8, device, BX_SHAPE(8, 8, 1));
    assert_ok(bx_write_image(put_text("set/train/b/grey.png", ""), grey, NULL));
    assert_ok(bx_write_image(put_text("set/val/b/colour.png", ""), bx_tile(grey, BX_SHAPE(1, 1, 3)), NULL));
    put_class("set/val/b", 1, 50);

    bx_dataset *training, *held;
    bx_dataset_info info = {sizeof info};
    assert_ok(bx_dataset_open(test_temporary_path("set"), &training, &held, NULL));
    assert_ok(bx_dataset_describe(held, &info));
    assert_true(bx_dataset_count(training) == 2 && bx_dataset_count(held) == 1 && info.trained_on == 2);
    assert_string_equal(bx_dataset_file(held, 0), "b/0.png");
    bx_dataset_free(training), bx_dataset_free(held);
}

TEST(overlap_is_left_out_even_without_the_training_set) {
    put_class("set/train/a", 10, 60), put_class("set/train/b", 10, 190), put_class("set/val/a", 4, 60);
    bx_dataset *held;
    assert_error(bx_dataset_open(test_temporary_path("set"), NULL, &held, NULL), BX_ERROR_ARGUMENT, "all 4");
    held_images instead = held_out_of("set", NULL);
    assert_true(instead.count >= 2 && instead.count + instead.training_count == 20);

    put_class("set/val/b", 3, 191);
    for (int keeps = 0; keeps < 2; keeps++) {
        assert_ok(bx_dataset_open(test_temporary_path("set"), NULL, &held,
                                  BX_OPTS(dataset_images, .keep_overlap = keeps)));
        assert_int_equal(bx_dataset_count(held), keeps ? 7 : 3);
        bx_dataset_free(held);
    }
}

TEST(small_classes_get_both_sides) {
    for (int label = 0; label < 24; label++) {
        char name[32];
        (void)snprintf(name, sizeof name, "set/%02d", label);
        put_class(name, 1 + label % 4, 40 + label);
    }
    bx_dataset *parts[2];
    assert_ok(bx_dataset_open(test_temporary_path("set"), &parts[0], &parts[1], NULL));
    int counts[2][24] = {{0}};
    for (int side = 0; side < 2; side++)
        for (int64_t i = 0; i < bx_dataset_count(parts[side]); i++)
            counts[side][bx_dataset_label(parts[side], i)]++;
    for (int label = 0; label < 24; label++) {
        assert_true(counts[0][label] >= 1 && counts[0][label] >= counts[1][label]);
        assert_int_equal(counts[1][label] > 0, label % 4 > 0);
    }
    bx_dataset_free(parts[0]), bx_dataset_free(parts[1]);
}

TEST(copies_in_memory_stay_together_in_splits_and_folds) {
    bx_tensor *images = sample_tensor(BX_CPU, BX_SHAPE(20, 8, 8), 1);
    bx_dataset *all = bx_dataset_from_tensors(
        BX_LIST(bx_concat(BX_LIST(images, images), 0), bx_zeros(BX_SHAPE(40), BX_OPTS(tensor, BX_I64))),
        NULL);
    for (int way = 0; way < 4; way++) {
        bx_dataset *training, *held_out;
        const bx_dataset_split_opts *opts = BX_OPTS(dataset_split, .in_order = way % 2);
        assert_ok(way < 2 ? bx_dataset_split(all, 0.2, &training, &held_out, opts)
                          : bx_dataset_fold(all, 1, 5, &training, &held_out, opts));
        held_images held = {bx_dataset_count(held_out)};
        assert_int_equal(held.count, 8);
        for (int64_t i = 0; i < held.count; i++) held.marks[i] = mark_of(held_out, i);
        for (int64_t i = 0; i < bx_dataset_count(training); i++)
            assert_false(holds(&held, mark_of(training, i)));
        bx_dataset_free(training), bx_dataset_free(held_out);
    }
    assert_error(bx_dataset_fold(all, 0, 21, NULL, NULL, NULL), BX_ERROR_ARGUMENT, "copies of 20");
    bx_dataset_free(all);
}

static int64_t count_unseen(const char *folder) {
    bx_dataset *set = bx_dataset_from_folder(
        test_temporary_path(folder), BX_OPTS(dataset_images, .split = test_temporary_path("split.json")));
    int64_t count = bx_dataset_count(set);
    bx_dataset_free(set);
    return count;
}

TEST(a_saved_split_knows_its_images_anywhere_and_names_none) {
    put_class("set/\"ants\"\n", 5, 50), put_class("set/bees", 5, 60);
    bx_dataset *all = bx_dataset_from_folder(test_temporary_path("set"), NULL);
    bx_dataset *held = bx_dataset_subset(all, (int64_t[]){0, 5, 6}, 3);
    assert_ok(bx_dataset_save_split(held, test_temporary_path("split.json")));
    bx_dataset_free(all), bx_dataset_free(held);
    const char *text = file_contents(test_temporary_path("split.json"), NULL);
    assert_true(!strstr(text, "bees") && !strstr(text, "png") && !strchr(text, '/'));

    put_class("other/x", 4, 50), put_class("other/y", 2, 70);
    assert_int_equal(count_unseen("set"), 3);
    assert_int_equal(count_unseen("other"), 3);
    assert_int_equal(
        held_out_of("set", BX_OPTS(dataset_images, .split = test_temporary_path("split.json"))).count, 3);

    put_text("split.json", "{\"borax_format\": 2, \"trained\": [\"0123\"], \"held_out\": []}");
    assert_int_equal(count_unseen("set"), 0);
    assert_error(bx_last_status(), BX_ERROR_FORMAT, "split.json", "entry 0 of \"trained\"");
}

TEST(a_split_of_format_1_finds_its_folder_and_copies_of_it) {
    put_class("set/a", 5, 50), put_class("set/b\xe9", 5, 60);
    char text[BX_MAX_PATH], *root = realpath(test_temporary_path("set"), NULL);
    (void)snprintf(
        text, sizeof text,
        "{\"folder\": \"%s\", \"fingerprint\": \"0\", \"held_out\": [\"a/1.png\", \"b%%E9/4.png\"]}", root);
    free(root);
    put_text("split.json", text);
    put_class("set/c", 3, 70);
    assert_int_equal(count_unseen("set"), 2);
    put_class("renamed/x", 5, 50), put_class("renamed/y", 2, 80);
    assert_int_equal(count_unseen("renamed"), 3);

    require(rename(test_temporary_path("set"), test_temporary_path("moved")) == 0);
    require(unlink(test_temporary_path("moved/a/0.png")) == 0);
    assert_int_equal(count_unseen("moved"), 2);
    assert_int_equal(count_unseen("renamed"), 7);
}
