/* COCO, YOLO and Pascal VOC, in the layouts that tools write. Every image is 20 wide and 16 high. */
#include "data_loading/images.h"

#include "base/text.h"

#include <borax/data.h>

#include <stdlib.h>

#define PATH test_temporary_path
#define OPTS(...) BX_OPTS(dataset_images, __VA_ARGS__)

static void put_images(const char *const *names) {
    static uint64_t serial;
    for (; *names; names++) put_image(*names, 16, 20, 100, ++serial);
}
#define IMAGES(...) put_images((const char *const[]){__VA_ARGS__, NULL})

static void describe(bxi_text *text, bx_dataset *set) {
    for (int64_t i = 0, count = 0; i < bx_dataset_count(set); i++) {
        const char *file = bx_dataset_file(set, i);
        bxi_text_printf(text, " %s", strrchr(file, '/') ? strrchr(file, '/') + 1 : file);
        const bx_box *box = bx_dataset_boxes(set, i, &count);
        for (; count-- > 0; box++)
            bxi_text_printf(text, "(%s%s %.4g %.4g %.4g %.4g)", box->is_crowd ? "~" : "",
                            bx_dataset_class_name(set, box->label), box->left, box->top, box->right,
                            box->bottom);
    }
}

static bx_dataset_info last_read;

/* The classes, and the boxes of the training part and of the held-out one. Without `training`, only the last.
 */
static const char *reading(const char *name, bool has_parts, const bx_dataset_images_opts *opts) {
    static char result[1024];
    bx_dataset *training = NULL, *held_out = NULL;
    assert_ok(bx_dataset_open(PATH(name), has_parts ? &training : NULL, &held_out, opts));
    bxi_text text = {0};
    for (int64_t i = 0; i < bx_dataset_class_count(held_out); i++)
        bxi_text_printf(&text, "%s%s", i ? "," : "", bx_dataset_class_name(held_out, i));
    if (has_parts) bxi_text_printf(&text, " |");
    if (has_parts) describe(&text, training);
    bxi_text_printf(&text, " |");
    describe(&text, held_out);
    last_read.size = sizeof last_read;
    assert_ok(bx_dataset_describe(has_parts ? training : held_out, &last_read));
    bx_dataset_free(training);
    bx_dataset_free(held_out);
    (void)snprintf(result, sizeof result, "%s", text.data);
    free(text.data);
    return result;
}
#define assert_parts(name, expected) assert_string_equal(reading((name), true, NULL), (expected))
#define assert_whole(name, expected) assert_string_equal(reading((name), false, NULL), (expected))

static bx_status open_status(const char *name) {
    bx_dataset *training = NULL, *held_out = NULL;
    bx_status status = bx_dataset_open(PATH(name), &training, &held_out, NULL);
    bx_dataset_free(training);
    bx_dataset_free(held_out);
    return status;
}

#define OBJECT(name, left, top, right, bottom)                                                               \
    "<object><name>" name "</name><bndbox><xmin>" #left "</xmin><ymin>" #top "</ymin><xmax>" #right          \
    "</xmax><ymax>" #bottom "</ymax></bndbox></object>\n"
#define VOC(objects) "<annotation><size><width>20</width><height>16</height></size>\n" objects "</annotation>"
#define A_CAT VOC(OBJECT("cat", 5, 4, 15, 12))

/* Single quotes stand for double ones. */
static void put_coco(const char *name, const char *images, const char *annotations, const char *categories) {
    char *text = bxi_format(
        "{'info': {'year': 2020}, 'annotations': [%s],\n'images': [%s],\n'categories': [%s]}", annotations,
        images, categories ? categories : "{'id': 9, 'name': 'dog'}, {'id': 3, 'name': 'cat'}");
    require(text);
    for (char *at = text; (at = strchr(at, '\''));) *at = '"';
    put_text(name, text);
    free(text);
}
#define IMAGE(id, file) "{'id': " #id ", 'file_name': '" file "'}"
#define BOX(image, category, ...)                                                                            \
    "{'image_id': " #image ", 'category_id': " #category ", 'bbox': [" #__VA_ARGS__ "]}"

/* ---- The three agree ---- */

/* One box passes the edge, one has no area, and one image has no object. */
static void assert_is_the_same_set(const char *name) {
    assert_parts(name, "cat,dog | a.png(dog 5 4 15 12)(cat 10 0 20 8) b.png | c.png(cat 0 0 10 8)");
    assert_int_equal(last_read.mended_boxes, 1);
    assert_int_equal(last_read.skipped_boxes, 1);
    assert_int_equal(last_read.empty_images, 1);
}

TEST(cocos_own_layout) {
    IMAGES("set/train2017/a.png", "set/train2017/b.png", "set/val2017/c.png", "set/val2017/a.png");
    put_coco("set/annotations/instances_train2017.json", IMAGE(8, "b.png") "," IMAGE(5, "a.png"),
             BOX(5, 9, 5, 4, 10, 8) "," BOX(5, 3, 10, 0, 15, 8) "," BOX(5, 3, 5, 4, 0, 8), NULL);
    put_coco("set/annotations/instances_val2017.json", IMAGE(5, "c.png"), BOX(5, 3, 0, 0, 10, 8), NULL);
    put_coco("set/annotations/person_keypoints_val2017.json", IMAGE(5, "c.png"), BOX(5, 3, 1, 1, 2, 2), NULL);
    assert_is_the_same_set("set");
    assert_whole("set/annotations/instances_val2017.json", "cat,dog | c.png(cat 0 0 10 8)");
}

TEST(yolos_own_layout) {
    IMAGES("set/images/train/a.png", "set/images/train/b.png", "set/images/val/c.png");
    put_text("set/labels/train/a.txt", "1 0.5 0.5 0.5 0.5\r\n0 0.875 0.25 0.75 0.5\r\n\r\n0 0.25 0.5 0 0.5");
    put_text("set/labels/val/c.txt", "0.0\t0.25 0.25 0.5 5e-1\n");
    put_text("set/pets.yaml",
             "path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest: absent.txt\n"
             "names:\n  1: dog\n  0: cat # a comment\n");
    assert_is_the_same_set("set");
    assert_is_the_same_set("set/pets.yaml");
}

TEST(vocs_own_layout) {
    IMAGES("set/VOC2012/JPEGImages/a.png", "set/VOC2012/JPEGImages/b.png", "set/VOC2012/JPEGImages/c.png",
           "set/VOC2012/SegmentationObject/a.png");
    put_text("set/VOC2012/Annotations/a.xml",
             VOC(OBJECT("dog", 5, 4, 15, 12) OBJECT("cat", 10, 0, 25, 8) OBJECT("cat", 5, 4, 5, 12)));
    put_text("set/VOC2012/Annotations/b.xml", VOC(""));
    put_text("set/VOC2012/Annotations/c.xml", VOC(OBJECT("Cat", 0, 0, 10.0, 8)));
    put_text("set/VOC2012/ImageSets/Main/train.txt", "b\r\na\r\n");
    put_text("set/VOC2012/ImageSets/Main/val.txt", "c.png\n\n");
    put_text("set/VOC2012/ImageSets/Main/trainval.txt", "a\nb\nc\n");
    put_text("set/VOC2012/ImageSets/Main/train_val.txt", "a -1\n");
    put_text("set/VOC2012/ImageSets/Segmentation/train.txt", "c\n");
    assert_is_the_same_set("set");
}

/* ---- What other tools write ---- */

TEST(roboflows_exports) {
    const char *categories = "{'id': 0, 'name': 'pets', 'supercategory': 'none'}, {'id': 1, 'name': 'cat', "
                             "'supercategory': 'pets'}";
    IMAGES("coco/train/a.png", "coco/valid/a.png", "coco/test/z.png");
    put_coco("coco/train/_annotations.coco.json", IMAGE(0, "a.png"), BOX(0, 1, 5, 4, 10, 8), categories);
    put_coco("coco/valid/_annotations.coco.json", IMAGE(0, "a.png"), BOX(0, 1, 0, 0, 10, 8), categories);
    put_coco("coco/test/_annotations.coco.json", IMAGE(0, "z.png"), BOX(0, 1, 1, 1, 1, 1), categories);
    const char *expected = "cat | a.png(cat 5 4 15 12) | a.png(cat 0 0 10 8)";
    assert_parts("coco", expected);

    IMAGES("yolo/train/images/a.png", "yolo/test/images/a.png");
    put_text("yolo/train/labels/a.txt", "0 0.25 0.25 0.75 0.5 0.5 0.75\n");
    put_text("yolo/test/labels/a.txt", "0 0.25 0.25 0.5 0.5 0.93\n");
    put_text("yolo/data.yaml",
             "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n\nnc: 1\nnames: ['cat']\n");
    assert_parts("yolo", expected);

    IMAGES("voc/train/a.png", "voc/valid/a.png");
    put_text("voc/train/a.xml", A_CAT);
    put_text("voc/valid/a.xml", VOC(OBJECT("cat", 0, 0, 10, 8)));
    assert_parts("voc", expected);
}

TEST(cvats_exports) {
    IMAGES("coco/images/default/day/a.png", "coco/images/default/night/a.png");
    put_coco("coco/annotations/instances_default.json",
             IMAGE(1, "night/a.png") ", {'id': '2', 'file_name': 'day\\\\a.png'}",
             "{'image_id': 1, 'category_id': 3.0, 'bbox': [], 'segmentation': [[5, 4, 15, 4, 9, 12]]},"
             "{'image_id': 2, 'category_id': 9, 'bbox': ['0', 0, 10, 8], 'iscrowd': 1}",
             NULL);
    assert_whole("coco", "cat,dog | a.png(~dog 0 0 10 8) a.png(cat 5 4 15 12)");

    IMAGES("darknet/obj_Train_data/a.png", "darknet/obj_Validation_data/b.png");
    put_text("darknet/obj.names", "dog\ncat\n");
    put_text("darknet/train.txt", "data/obj_Train_data/a.png\n");
    put_text("darknet/obj_Train_data/a.txt", "1 0.5 0.5 0.5 0.5\n");
    put_text("darknet/obj_Validation_data/b.txt", "0 0.5 0.5 0.5 0.5\n");
    assert_parts("darknet", "dog,cat | a.png(cat 5 4 15 12) | b.png(dog 5 4 15 12)");

    IMAGES("yolo/images/train/a.png", "yolo/images/train/unlisted.png");
    put_text("yolo/labels/train/a.txt", "0 0.5 0.5 0.5 0.5 0.1 0.1 2 0.9 0.9 2\n");
    put_text("yolo/train.txt", "data/images/train/a.png\n");
    put_text("yolo/data.yaml", "names: {0: cat}\npath: .\ntrain: train.txt\nkpt_shape: [2, 3]\n");
    assert_whole("yolo", "cat | a.png(cat 5 4 15 12)");
}

TEST(labelimgs_folder) {
    IMAGES("set/Renamed.PNG", "set/old.png", "set/passed over.png");
    put_text(
        "set/renamed.xml",
        "\xef\xbb\xbf\n<?xml version='1.0' encoding='gbk'?><annotation "
        "verified='yes'><filename>old.png</filename>"
        "<size><width>0</width><height>0</height></size><object><name>\n  "
        "R&amp;D\n</name><difficult>1</difficult>"
        "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
        "<bndbox><xmax>5</xmax><xmin>15</xmin><ymin>4</ymin><ymax>12</ymax></bndbox></object></annotation>");
    put_text("set/old.xml", A_CAT);
    put_text("set/settings.xml", "<settings/>");
    assert_whole("set", "R&D,cat | Renamed.PNG(~R&D 5 4 15 12) old.png(cat 5 4 15 12)");
    assert_int_equal(last_read.unlabeled, 1);
}

TEST(without_a_list_for_training_the_rest_trains) {
    IMAGES("set/a.png", "set/b.png");
    put_text("set/a.xml", A_CAT);
    put_text("set/b.xml", A_CAT);
    put_text("set/ImageSets/test.txt", "a\n");
    assert_parts("set", "cat | b.png(cat 5 4 15 12) | a.png(cat 5 4 15 12)");
}

TEST(annotations_without_boxes_leave_class_folders_alone) {
    IMAGES("set/train/cat/a.png", "set/train/dog/b.png", "set/val/cat/c.png");
    put_text("set/annotations/instances.json", "");
    put_text("set/annotations/a.xml", "<annotation></annotation>");
    put_text("set/annotations/a.txt", "1 2 3 4 5\n");
    put_coco("set/annotations/kinds.json", IMAGE(1, "a.png"), "{'image_id': 1, 'category_id': 3}", NULL);
    assert_parts("set", "cat,dog | a.png b.png | c.png");
}

TEST(paths_from_another_machine) {
    IMAGES("set/images/train/a.png", "set/images/val/b.png");
    put_text("set/labels/train/a.txt", "0 0.5 0.5 0.5 0.5\n");
    put_text("set/labels/val/b.txt", "0 0.5 0.5 0.5 0.5\n");
    put_text("set/data.yaml",
             "train: /content/drive/pets/images/train/\nval: ['C:\\pets\\images\\val']\nnc: 1\n");
    assert_parts("set", "0 | a.png(0 5 4 15 12) | b.png(0 5 4 15 12)");
}

TEST(boxes_beside_other_targets_need_a_choice) {
    IMAGES("set/cat/a.png", "set/dog/b.png");
    put_text("set/cat/a.xml", A_CAT);
    put_text("set/dog/b.xml", VOC(OBJECT("dog", 0, 0, 10, 8)));
    assert_error(open_status("set"), BX_ERROR_FORMAT, "a folder for each class and boxes", "`targets`");
    assert_string_equal(reading("set", false, OPTS(.targets = BX_TARGETS_CLASS)), "cat,dog | a.png b.png");
    assert_string_equal(reading("set", false, OPTS(.targets = BX_TARGETS_BOXES)),
                        "cat,dog | a.png(cat 5 4 15 12) b.png(dog 0 0 10 8)");
}

/* ---- Faults name their file and their cause ---- */

TEST(cocos_faults) {
    IMAGES("set/train/a.png", "set/val/b.png");
    put_coco("set/val.json", IMAGE(1, "b.png"), BOX(1, 3, 1, 1, 2, 2), NULL);
    static const struct {
        const char *images, *annotations, *cause;
    } cases[] = {
        {IMAGE(1, "a.png"), BOX(1, 4, 1, 1, 2, 2), "category_id 4, which is not among"},
        {IMAGE(1, "a.png"), BOX(2, 3, 1, 1, 2, 2), "image_id 2, which is not among"},
        {IMAGE(1, "a.png"), BOX(1, 3, 1, 1, 2), "line 1, column 42 has no \"bbox\" of four numbers"},
        {IMAGE(1, "a.png"), BOX(1, 3, 1, 1, 2, NaN), "not valid JSON at line 1"},
        {IMAGE(1, "a.png") "," IMAGE(1, "b.png"), BOX(1, 3, 1, 1, 2, 2),
         "a.png and b.png both have the id 1"},
        {IMAGE(1, "a.png") "," IMAGE(2, "x/a.png"), BOX(1, 3, 1, 1, 2, 2), "gets different boxes"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put_coco("set/train.json", cases[i].images, cases[i].annotations, NULL);
        assert_error(open_status("set"), BX_ERROR_FORMAT, "set/train.json", cases[i].cause);
    }
    put_coco("set/train.json", IMAGE(1, "b.png"), BOX(1, 3, 1, 1, 2, 2), NULL);
    assert_error(open_status("set"), BX_ERROR_FILE, "set/train.json", "the image b.png is missing");
    put_text("set/train.json", "{\"info\": {\"ye");
    assert_error(open_status("set"), BX_ERROR_FORMAT, "set/train.json", "cut short");
    put_text("set/train.json", "");
    assert_error(open_status("set"), BX_ERROR_FORMAT, "set/train.json", "empty");
}

TEST(yolos_faults) {
    IMAGES("set/images/a.png");
    put_text("set/labels/a.txt", "0 0.5 0.5 0.5 0.5\n");
    assert_error(open_status("set"), BX_ERROR_FORMAT, "no names for their classes", "classes.txt");
    static const char *const configs[][2] = {
        {"train: images\nnc: 3\nnames: [cat]\n", "\"nc\" is 3, but there are 1"},
        {"train: images\nnames: {0: cat, 2: dog}\n", "the numbers 0 to 1"},
        {"train: images\nnames: [cat\n", "not valid YAML at line 3"},
        {"train: images\n", "no \"names\""},
        {"names: [[[[[[[[[[[[[[[[[[[[[[[[[", "deeper than the limit"},
    };
    for (size_t i = 0; i < sizeof configs / sizeof *configs; i++) {
        put_text("set/data.yaml", configs[i][0]);
        assert_error(open_status("set"), BX_ERROR_FORMAT, "set/data.yaml", configs[i][1]);
    }
    put_text("set/data.yaml", "train: images\nval: val/images\nnames: [cat]\n");
    assert_error(open_status("set"), BX_ERROR_FILE, "set/data.yaml", "val/images, which is missing");
    IMAGES("set/val/images/b.png");
    assert_error(open_status("set"), BX_ERROR_FORMAT, "no validation image has a box", "val/images/b.png");

    static const char *const costly[] = {"- &a x\n", "- *a\n", "%TAG !a! b\n"};
    for (size_t i = 0; i < sizeof costly / sizeof *costly; i++) {
        char text[2048] = "names:\n";
        for (size_t k = 0, used = strlen(text); k <= 100; k++)
            used += (size_t)snprintf(text + used, sizeof text - used, "%s", costly[i]);
        put_text("set/data.yaml", text);
        assert_error(open_status("set"), BX_ERROR_FORMAT, "set/data.yaml", "limit of 100");
    }

    put_text("set/data.yaml", "train: images\nnames: [cat]\n");
    static const char *const labels[][2] = {
        {"0 0.5 0.5 0.5 0.5\r\n1 0.5 0.5 0.5 0.5\r\n", "line 2 has the class 1"},
        {"0 10 8 10 8\n", "line 1 seems to be in pixels"},
        {"0 0,5 0,5 0,5 0,5\n", "\"0,5\", which is not a number"},
        {"cat 0.5 0.5 0.5 0.5\n", "\"cat\", which is not a number"},
        {"0 0.5 0.5 0.\n", "has 3 numbers"},
    };
    for (size_t i = 0; i < sizeof labels / sizeof *labels; i++) {
        put_text("set/labels/a.txt", labels[i][0]);
        assert_error(open_status("set"), BX_ERROR_FORMAT, "set/labels/a.txt", labels[i][1]);
    }
    put_text("set/labels/a.txt", "");
    assert_error(open_status("set"), BX_ERROR_FORMAT, "has no box for any");
    put_text("set/labels/b.txt", "0 0.5 0.5 0.5 0.5\n");
    assert_error(open_status("set"), BX_ERROR_FILE, "set/labels/b.txt", "the image b is missing");
}

TEST(vocs_faults) {
    IMAGES("set/train/a.png", "set/val/b.png");
    put_text("set/train/a.xml", A_CAT);
    static const char *const cases[][2] = {
        {VOC(OBJECT("cta", 5, 4, 15, 12)), "the class \"cta\" is unknown"},
        {VOC(OBJECT("cat", 5, 4, 15, nan)), "<ymax> of the object at line 2 is \"nan\""},
        {VOC("<object><name>cat</name></object>"), "has no <xmin>"},
        {"<annotation>\n<object><name>cat", "line 2: it is cut short"},
        {"", "empty"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put_text("set/val/b.xml", cases[i][0]);
        assert_error(open_status("set"), BX_ERROR_FORMAT, "set/val/b.xml", cases[i][1]);
    }
    put_text("set/val/b.xml", "<!DOCTYPE a [<!ENTITY x 'y'>]><annotation/>");
    assert_error(open_status("set"), BX_ERROR_UNSUPPORTED, "set/val/b.xml", "DOCTYPE");
    put_text("set/val/b.xml", A_CAT);
    put_text("set/train/b.xml", A_CAT);
    assert_error(open_status("set"), BX_ERROR_FILE, "set/train/b.xml", "is missing");
    put_text("set/ImageSets/Main/train.txt", "a\nabsent\n");
    assert_error(open_status("set"), BX_ERROR_FILE, "Main/train.txt", "absent.xml is missing");
}
