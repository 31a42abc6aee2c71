#include "data_loading/images.h"

#include <math.h>

#include <unistd.h>

static bx_tensor *field_of(const bx_dataset *dataset, int64_t index, int field) {
    bx_tensor *fields[BX_MAX_FIELDS];
    bx_dataset_get(dataset, index, fields);
    return fields[field];
}

static int64_t count_of_class(const bx_dataset *dataset, int64_t label) {
    int64_t count = 0;
    for (int64_t i = 0; i < bx_dataset_count(dataset); i++) count += bx_dataset_label(dataset, i) == label;
    return count;
}

/* ---- In memory ---- */

DEVICE_TEST(tensors_give_their_rows) {
    bx_tensor *x = bx_transpose(TENSOR(device, BX_SHAPE(2, 3), 1, 2, 3, 4, 5, 6), 0, 1);
    bx_dataset *all =
        bx_dataset_from_tensors(BX_LIST(x, host_upload(HOST_VALUES(2, 0, 2), BX_I64, device)), NULL);
    bx_dataset *some = bx_dataset_subset(all, (int64_t[]){2, 1}, 2),
               *one = bx_dataset_subset(some, (int64_t[]){1}, 1);
    assert_none(bx_dataset_subset(all, (int64_t[]){3}, 1), BX_ERROR_INDEX, "sample 3 among 3");
    bx_dataset_free(all);
    bx_dataset_free(some);
    assert_elements(field_of(one, 0, 0), 2, 5);
    assert_int_equal(bx_dataset_label(one, 0), 0);
    assert_string_equal(bx_dataset_class_name(one, 2), "2");
    assert_refused(field_of(one, 1, 0), BX_ERROR_INDEX, "sample 1 among 1");
    bx_dataset_free(one);
    assert_none(bx_dataset_from_tensors(BX_LIST(x, VECTOR(device, 1)), NULL), BX_ERROR_SHAPE, "3 rows",
                "has 1");
}

TEST(a_csv_is_divided_at_its_target) {
    const char *path = put_text("table.csv", "a;kind;b\n1,5;1;3\n4;0;6,5\n");
    bx_dataset *last = bx_dataset_from_csv(path, NULL);
    bx_dataset *named =
        bx_dataset_from_csv(path, BX_OPTS(dataset_csv, "kind", .classes = true, .dtype = BX_F64));
    assert_holds(field_of(last, 1, 0), BX_F32, BX_SHAPE(2), 4, 0);
    assert_holds(field_of(last, 1, 1), BX_F32, BX_SHAPE(1), 6.5);
    assert_holds(field_of(named, 0, 0), BX_F64, BX_SHAPE(2), 1.5, 3);
    assert_holds(field_of(named, 0, 1), BX_I64, BX_RANK0, 1);
    assert_none(bx_dataset_from_csv(path, BX_OPTS(dataset_csv, "price")), BX_ERROR_FORMAT, "\"price\"");
    assert_none(bx_dataset_from_csv(path, BX_OPTS(dataset_csv, .classes = true)), BX_ERROR_FORMAT, "6.5");
    bx_dataset_free(last);
    bx_dataset_free(named);
}

TEST(text_in_a_csv_names_classes) {
    bx_dataset *set = bx_dataset_from_csv(
        put_text("iris.csv", "size,soil,kind\n1.5,wet,rose\n2,dry,iris\n3,wet,rose\n"), NULL);
    assert_holds(field_of(set, 1, 0), BX_F32, BX_SHAPE(3), 2, 1, 0);
    assert_string_equal(bx_dataset_class_name(set, bx_dataset_label(set, 2)), "rose");
    bx_dataset_free(set);
}

TEST(a_missing_text_is_no_class) {
    bx_dataset *set = bx_dataset_from_csv(put_text("gaps.csv", "size,soil,yield\n1,wet,5\n2,dry,6\n3,,7\n"),
                                          BX_OPTS(dataset_csv, .csv = BX_OPTS(csv, .allow_missing = true)));
    assert_holds(field_of(set, 2, 0), BX_F32, BX_SHAPE(3), 3, NAN, NAN);
    bx_dataset_free(set);
}

TEST(idx_labels_go_by_name) {
    const char *images =
        put_file("idx/train-images.idx3-ubyte", BYTES("\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2\1\2\3\4"));
    const char *labels = put_file("idx/train-labels-idx1-ubyte", BYTES("\0\0\x08\1\0\0\0\2\7\3"));
    bx_dataset *training, *test;
    assert_error(bx_dataset_open(test_temporary_path("idx"), &training, &test, NULL), BX_ERROR_FILE,
                 "t10k-images-idx3-ubyte");
    assert_ok(bx_dataset_open(test_temporary_path("idx"), &training, NULL,
                              BX_OPTS(dataset_images, (const char *[]){"3", "7"}, 2)));
    assert_holds(field_of(training, 1, 0), BX_U8, BX_SHAPE(1, 2, 1), 3, 4);
    assert_int_equal(bx_dataset_label(training, 0), 1);
    bx_dataset_free(training);
    assert_none(bx_dataset_from_idx(labels, images, NULL), BX_ERROR_FORMAT, "labels are a vector");
    assert_none(bx_dataset_from_idx(images, put_file("short", BYTES("\0\0\x08\1\0\0\0\1\7")), NULL),
                BX_ERROR_FORMAT, "2 images", "1 labels");
}

/* ---- Parts ---- */

static bx_dataset *numbered(bx_tensor *labels) {
    return bx_dataset_from_tensors(
        BX_LIST(bx_arange(0, (double)bx_numel(labels), 1, NULL), bx_cast(labels, BX_I64)), NULL);
}

/* A bit for each sample's number. Frees the set. */
static uint64_t members_of(bx_dataset *part) {
    uint64_t members = 0;
    for (int64_t i = 0; i < bx_dataset_count(part); i++)
        members |= (uint64_t)1 << (int)bx_item(field_of(part, i, 0));
    bx_dataset_free(part);
    return members;
}

TEST(a_split_divides_each_class) {
    bx_dataset *all = numbered(VECTOR(device, 0, 0, 0, 0, 0, 1, 0, 0, 2, 0, 0, 0, 1)), *training, *held;
    assert_ok(bx_dataset_split(all, 0.2, &training, &held, NULL));
    assert_true(count_of_class(held, 0) == 2 && count_of_class(held, 1) == 1 && count_of_class(held, 2) == 0);
    uint64_t first = members_of(held);
    assert_int_equal(members_of(training) ^ first, 0x1fff);
    assert_ok(bx_dataset_split(all, 0.2, NULL, &held, BX_OPTS(dataset_split, .seed = 1)));
    assert_int_not_equal(members_of(held), first);
    assert_ok(bx_dataset_split(all, 0.2, NULL, &held, BX_OPTS(dataset_split, .in_order = true)));
    assert_int_equal(members_of(held), 0x1c00);
    assert_error(bx_dataset_split(all, 1, &training, &held, NULL), BX_ERROR_ARGUMENT, "not 1");
    assert_null(held);
    bx_dataset_free(all);
}

TEST(folds_hold_each_sample_out_once) {
    bx_dataset *all = numbered(VECTOR(device, 0, 1, 0, 2, 0, 1, 0, 2, 0, 1, 0)), *training, *held;
    for (int in_order = 0; in_order < 2; in_order++) {
        uint64_t total = 0;
        for (int fold = 0; fold < 3; fold++) {
            assert_ok(bx_dataset_fold(all, fold, 3, &training, &held, BX_OPTS(dataset_split, 5, in_order)));
            assert_in_range(bx_dataset_count(held), 3, 4);
            uint64_t members = members_of(held);
            assert_int_equal(members_of(training) ^ members, 0x7ff);
            total += members;
        }
        assert_int_equal(total, 0x7ff);
    }
    assert_error(bx_dataset_fold(all, 0, 12, &training, &held, NULL), BX_ERROR_ARGUMENT, "11 samples", "12");
    bx_dataset_free(all);
}

/* ---- Folders ---- */

TEST(stray_files_are_not_samples) {
    put_image("pets/cat/a.jpg", 8, 8, 100, 1);
    put_image("pets/dog/b.JPG", 8, 8, 100, 2);
    put_image("pets/.ipynb_checkpoints/c.jpg", 8, 8, 100, 3);
    put_text("pets/cat/._a.jpg", "fork"), put_text("pets/cat/Thumbs.db", "db"),
        put_text("pets/.DS_Store", "store");
    put_text("pets/notes/readme.txt", "no images here");
    bx_dataset *pets = bx_dataset_from_folder(test_temporary_path("pets/"), NULL);
    assert_int_equal(bx_dataset_count(pets), 2);
    assert_int_equal(bx_dataset_class_count(pets), 2);
    assert_string_equal(bx_dataset_class_name(pets, 0), "cat");
    assert_string_equal(bx_dataset_class_name(pets, 1), "dog");
    assert_string_equal(bx_dataset_file(pets, 1), "dog/b.JPG");
    bx_dataset_free(pets);
    assert_none(bx_dataset_from_folder(test_temporary_path("pets/cat"), NULL), BX_ERROR_FORMAT,
                "in subfolders");
    assert_none(bx_dataset_from_folder(test_temporary_path("absent"), NULL), BX_ERROR_FILE, "absent");
}

TEST(damaged_images_are_named_once_and_left_out) {
    size_t size;
    const char *whole = file_contents(put_image("set/a/1.jpg", 64, 64, 100, 1), &size);
    put_image("set/a/3.jpg", 8, 8, 100, 2), put_image("set/b/5.jpg", 8, 8, 100, 3);
    put_file("set/a/2_cut.jpg", whole, size / 2), put_text("set/b/4_empty.jpg", "");
    for (int cached = 0; cached < 2; cached++) {
        collect_log();
        bx_dataset *set = bx_dataset_from_folder(test_temporary_path("set"),
                                                 BX_OPTS(dataset_images, .cache_bytes = {!cached, 0}));
        assert_int_equal(bx_dataset_count(set), 3);
        assert_int_equal(bx_dataset_class_count(set), 2);
        assert_identical(field_of(set, 1, 0), bx_read_image(test_temporary_path("set/a/3.jpg"), NULL));
        assert_true(times_logged("2_cut.jpg") == 1 && times_logged("4_empty.jpg") == 1);
        bx_dataset_info info = {sizeof info};
        assert_ok(bx_dataset_describe(set, &info));
        assert_int_equal(info.damaged, 2);
        bx_dataset_free(set);
    }
    bx_dataset *unchecked =
        bx_dataset_from_folder(test_temporary_path("set"), BX_OPTS(dataset_images, .skip_check = true));
    assert_refused(field_of(unchecked, 1, 0), BX_ERROR_FORMAT, "2_cut.jpg");
    bx_dataset_free(unchecked);

    put_text("set/c/6_empty.jpg", "");
    assert_none(bx_dataset_from_folder(test_temporary_path("set"), NULL), BX_ERROR_FORMAT, "class \"c\"",
                "6_empty.jpg");
}

TEST(the_cache_is_bounded_and_holds_reduced_images) {
    const char *paths[] = {put_image("set/a/1.jpg", 64, 96, 100, 1),
                           put_image("set/a/2.jpg", 64, 96, 100, 2)};
    bx_set_threads(1);
    bx_dataset *set = bx_dataset_from_folder(
        test_temporary_path("set"), BX_OPTS(dataset_images, .min_side = 16, .cache_bytes = BX_SOME(2000)));
    assert_kind(field_of(set, 1, 0), BX_U8, BX_CPU, BX_SHAPE(16, 24, 3));
    require(unlink(paths[0]) == 0 && unlink(paths[1]) == 0);
    assert_kind(field_of(set, 0, 0), BX_U8, BX_CPU, BX_SHAPE(16, 24, 3));
    assert_refused(field_of(set, 1, 0), BX_ERROR_FILE, "2.jpg");
    bx_dataset_free(set);
}

TEST(labels_go_by_name_not_position) {
    put_class("set/train/ant", 1, 50), put_class("set/train/ant-eater", 1, 50),
        put_class("set/train/bee", 1, 50);
    put_class("set/val/bee", 1, 51), put_class("set/test/wasp", 1, 50);
    bx_dataset *training, *held;
    assert_ok(bx_dataset_open(test_temporary_path("set"), &training, &held, NULL));
    assert_string_equal(bx_dataset_class_name(training, 0), "ant");
    assert_int_equal(bx_dataset_label(held, 0), 2);
    bx_dataset_free(training), bx_dataset_free(held);

    held = bx_dataset_from_folder(test_temporary_path("set/val"),
                                  BX_OPTS(dataset_images, (const char *[]){"beetle", "honeybee, bee"}, 2));
    assert_int_equal(bx_dataset_label(held, 0), 1);
    bx_dataset_free(held);
    put_class("set/val/wasp", 1, 50);
    assert_error(bx_dataset_open(test_temporary_path("set"), &training, &held, NULL), BX_ERROR_FORMAT,
                 "\"wasp\"", "3 known");
    assert_null(training);
}
