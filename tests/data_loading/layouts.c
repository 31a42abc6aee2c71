/* Folders as people have them. */
#include "data_loading/images.h"

#include <stdlib.h>
#include <sys/stat.h>

#define PATH test_temporary_path

/* Puts so many images, all different, in each of the space-separated folders under `root`. */
static void put_tree(const char *root, const char *folders, int count) {
    static uint64_t serial;
    for (const char *at = folders; *at; at += strcspn(at, " "), at += strspn(at, " "))
        for (int i = 0; i < count; i++) {
            char name[256];
            (void)snprintf(name, sizeof name, "%s/%.*s/%d.png", root, (int)strcspn(at, " "), at, i);
            put_image(name, 8, 8, 100, ++serial);
        }
}

/* The classes, then the number of images for training and held out, or in all if the parts were not given. */
static const char *reading_of(const char *root, const bx_dataset_images_opts *opts) {
    static char text[256];
    bx_dataset *training, *held;
    if (bx_dataset_open(PATH(root), &training, &held, opts)) test_fail("%s", bx_last_error());
    int length = 0;
    for (int64_t i = 0; i < bx_dataset_class_count(training); i++)
        length +=
            snprintf(text + length, sizeof text - (size_t)length, "%s ", bx_dataset_class_name(training, i));
    bx_dataset_info info = {sizeof info};
    assert_ok(bx_dataset_describe(training, &info));
    (void)snprintf(text + length, sizeof text - (size_t)length, "/ %d used, %d not",
                   (int)(bx_dataset_count(training) + bx_dataset_count(held)), (int)info.unlabeled);
    bx_dataset_free(training), bx_dataset_free(held);
    return text;
}

static bx_status try_to_open(const char *root) {
    bx_dataset *training;
    bx_status status = bx_dataset_open(PATH(root), &training, NULL, NULL);
    bx_dataset_free(training);
    return status;
}

TEST(the_classes_are_found_inside_parts_and_wrappers) {
    static const struct {
        const char *large, *small; /* folders of 4 images and of 1 */
        bx_data_layout layout;
        const char *reading;
    } rows[] = {
        {"Training/a Training/b", "Testing/a Testing/b", BX_DATA_SPLIT, "a b / 10 used, 0 not"},
        {"MyTestSet/a MyTestSet/b", "MyTrainSet/a MyTrainSet/b", BX_DATA_SPLIT, "a b / 10 used, 0 not"},
        {"train/a train/b", "pruefen/a pruefen/b offen", BX_DATA_SPLIT, "a b / 10 used, 1 not"},
        {"x_train/x_train/a x_train/x_train/b", "x_test/x_test/b x_pred/x_pred", BX_DATA_SPLIT,
         "a b / 9 used, 1 not"},
        {"train/a train/b", "val/a/day1 test/a test/b train_more/a", BX_DATA_SPLIT, "a b / 9 used, 3 not"},
        {"zip/v1/train/a zip/v1/train/b", "zip/v1/valid/a __MACOSX/zip", BX_DATA_SPLIT,
         "a b / 9 used, 0 not"},
        {"train/a train/b", "test", BX_DATA_CLASSES, "a b / 8 used, 1 not"},
        {"Train/a Train/b", "Test Meta", BX_DATA_CLASSES, "a b / 8 used, 2 not"},
        {"train/train/a train/train/b", "test/test", BX_DATA_CLASSES, "a b / 8 used, 1 not"},
        {"photos/a photos/b", ".", BX_DATA_CLASSES, "a b / 8 used, 1 not"},
        {"a/train b/train", "a/test b/test", BX_DATA_CLASSES, "a b / 10 used, 0 not"},
        {"a/x a/y b/z", "c", BX_DATA_CLASSES, "a b c / 13 used, 0 not"},
        {"car train", "test", BX_DATA_CLASSES, "car test train / 9 used, 0 not"},
        {"valid invalid", "", BX_DATA_CLASSES, "invalid valid / 8 used, 0 not"},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        char root[32], notes[64];
        (void)snprintf(root, sizeof root, "%zu", i),
            (void)snprintf(notes, sizeof notes, "%zu/annotations/a.xml", i);
        put_tree(root, rows[i].large, 4), put_tree(root, rows[i].small, 1), put_text(notes, "<a/>");
        bx_data_layout layout;
        assert_ok(bx_dataset_layout(PATH(root), &layout));
        assert_string_equal(reading_of(root, NULL), rows[i].reading);
        assert_int_equal(layout, rows[i].layout);
    }
}

TEST(a_folder_with_two_readings_is_refused_until_one_is_chosen) {
    put_tree("pets", "cat/in cat/out dog/in dog/out", 2);
    assert_error(try_to_open("pets"), BX_ERROR_FORMAT, "two ways", "\"cat\"", "\"in\"", "as_classes",
                 "as_splits");
    assert_string_equal(reading_of("pets", BX_OPTS(dataset_images, .as_classes = true)),
                        "cat dog / 8 used, 0 not");
    assert_string_equal(reading_of("pets", BX_OPTS(dataset_images, .as_splits = true)),
                        "in out / 8 used, 0 not");
    assert_string_equal(reading_of("pets", BX_OPTS(dataset_images, (const char *[]){"dog", "cat"}, 2)),
                        "dog cat / 8 used, 0 not");
    assert_string_equal(reading_of("pets", BX_OPTS(dataset_images, (const char *[]){"out", "in"}, 2)),
                        "out in / 8 used, 0 not");

    put_tree("parts", "good/left good/right", 4), put_tree("parts", "faulty/left faulty/right", 1);
    assert_error(try_to_open("parts"), BX_ERROR_FORMAT, "two ways");
    put_tree("coins", "invalid/heads invalid/tails", 4), put_tree("coins", "valid/heads valid/tails", 1);
    assert_error(try_to_open("coins"), BX_ERROR_FORMAT, "two ways");
    put_tree("nearly", "lernen/a lernen/b lernen/c", 2),
        put_tree("nearly", "pruefen/a pruefen/b pruefen/d", 1);
    assert_error(try_to_open("nearly"), BX_ERROR_FORMAT, "two ways");
    put_tree("extra", "lernen/a lernen/b", 2), put_tree("extra", "pruefen/a pruefen/b rest/x rest/y", 1);
    assert_error(try_to_open("extra"), BX_ERROR_FORMAT, "two ways");
    put_tree("project", "images/train/a images/train/b images/val/a images/val/b samples", 1);
    assert_error(try_to_open("project"), BX_ERROR_FORMAT, "two ways", "project/images,", "name that folder");
    put_tree("versions", "v1/train/a v1/train/b v1/test/a v2/train/a v2/train/b v2/test/a", 1);
    assert_error(try_to_open("versions"), BX_ERROR_FORMAT, "two ways", "versions/v1,");
    put_tree("vehicles", "train/steam train/diesel car boat", 1);
    assert_error(try_to_open("vehicles"), BX_ERROR_FORMAT, "two ways");
    put_tree("unnamed", "lernen/a lernen/b pruefen", 1);
    assert_error(try_to_open("unnamed"), BX_ERROR_FORMAT, "two ways");
    put_tree("flat", "train test", 2);
    assert_error(try_to_open("flat"), BX_ERROR_FORMAT, "no class folders", "as_classes");
    assert_string_equal(reading_of("flat", BX_OPTS(dataset_images, .as_classes = true)),
                        "test train / 4 used, 0 not");
}

static void put_masks(const char *folder, const char *ending) {
    for (int i = 0; i < 2; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "%s/%d%s.png", folder, i, ending);
        bx_tensor *mask = bx_greater(ramp_of(BX_F32, BX_CPU, BX_SHAPE(8, 8)), bx_scalar(20 + i));
        assert_ok(bx_write_image(put_text(name, ""), bx_cast(mask, BX_U8), NULL));
    }
}

TEST(images_beside_their_masks_are_not_two_classes) {
    put_tree("unnamed", "bilder", 2), put_masks("unnamed/wahrheit", "_gt");
    put_tree("inside", "train/img val/img", 2), put_masks("inside/train/lab", ""),
        put_masks("inside/val/lab", "");
    put_tree("outside", "img/train img/val", 2), put_masks("outside/lab/train", ""),
        put_masks("outside/lab/val", "");
    const char *const roots[] = {"unnamed", "inside", "outside"};
    for (size_t i = 0; i < sizeof roots / sizeof *roots; i++)
        assert_error(try_to_open(roots[i]), BX_ERROR_UNSUPPORTED, "segmentation", "holds the masks");
    assert_string_equal(reading_of("inside", BX_OPTS(dataset_images, .as_splits = true)),
                        "img lab / 6 used, 0 not");
    put_tree("faces", "masks no_masks", 2);
    assert_string_equal(reading_of("faces", NULL), "masks no_masks / 4 used, 0 not");
}

TEST(spellings_of_a_name_are_one_class) {
    put_tree("set", "train/cafe\xcc\x81 train/Cat train/cat train/m\xfcll train/sea_lion train/a train/A", 1);
    put_tree("set", "val/caf\xc3\xa9 val/CAT val/M\xc3\x9cLL val/Sea_Lion val/a", 1);
    assert_string_equal(reading_of("set", NULL),
                        "A Cat a cafe\xcc\x81 m\xc3\xbcll sea_lion / 12 used, 0 not");
    bx_dataset *training, *held;
    assert_ok(bx_dataset_open(PATH("set"), &training, &held, NULL));
    const int64_t labels[] = {1, 4, 5, 2, 3};
    for (int64_t i = 0; i < 5; i++) assert_int_equal(bx_dataset_label(held, i), labels[i]);
    bx_dataset_free(training), bx_dataset_free(held);
}

TEST(a_class_without_images_is_an_error_and_other_files_are_counted) {
    put_tree("set", "a b", 2);
    put_copy("set/a/0.png", "set/a/photo"), put_copy("set/a/0.png", "set/b/scan.0017");
    put_text("set/a/README", "These are not images."), put_text("set/notes/a.txt", "Nor are these.");
    put_file("set/run/model.safetensors", BYTES("\0\0"));
    bx_dataset *set = bx_dataset_from_folder(PATH("set"), NULL);
    bx_dataset_info info = {sizeof info};
    assert_ok(bx_dataset_describe(set, &info));
    assert_true(bx_dataset_count(set) == 6 && info.other_files == 3);
    bx_dataset_free(set);

    require(mkdir(PATH("set/c"), 0777) == 0);
    assert_error(try_to_open("set"), BX_ERROR_FORMAT, "class \"c\"", "no images");
    put_file("set/c/0.dcm", BYTES("\0\0DICM"));
    assert_error(try_to_open("set"), BX_ERROR_FORMAT, "class \"c\"", "c/0.dcm");
}

static void put_idx_set(const char *start, char label) {
    const char *const names[] = {"train-images-idx3-ubyte", "train-labels-idx1-ubyte",
                                 "test-images-idx3-ubyte", "test-labels-idx1-ubyte"};
    char images[] = "\0\0\x08\3\0\0\0\1\0\0\0\1\0\0\0\1?", labels[] = "\0\0\x08\1\0\0\0\1?", name[64];
    labels[sizeof labels - 2] = label;
    for (int i = 0; i < 4; i++) {
        (void)snprintf(name, sizeof name, "%s%s", start, names[i]);
        put_file(name, i % 2 ? labels : images, (i % 2 ? sizeof labels : sizeof images) - 1);
    }
}

TEST(idx_files_are_paired_by_name) {
    put_idx_set("emnist/gzip/by-", 1);
    assert_string_equal(reading_of("emnist", NULL), "0 1 / 2 used, 0 not");
    put_idx_set("emnist/gzip/by-merge-", 2);
    assert_error(try_to_open("emnist"), BX_ERROR_FORMAT, "several", "emnist/gzip/by-merge, ",
                 "emnist/gzip/by");
    assert_string_equal(reading_of("emnist/gzip/by", NULL), "0 1 / 2 used, 0 not");
    assert_string_equal(reading_of("emnist/gzip/by-merge", NULL), "0 1 2 / 2 used, 0 not");
    assert_string_equal(reading_of("emnist/gzip/by-merge-test-labels-idx1-ubyte", NULL),
                        "0 1 2 / 2 used, 0 not");
    assert_error(try_to_open("emnist/gzip/letters"), BX_ERROR_FILE, "letters");
}
