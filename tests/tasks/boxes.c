/* Detection: its scores against pycocotools', what each cell learns, and a run from the data to the pictures.
 */
#include "data_loading/images.h"
#include "dist/launcher.h"
#include "nn/modules.h"

#include "tasks/detect.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#define PATH test_temporary_path

/* ---- Average precision ---- */

enum {
    IMAGES = 6,
    SIDE = 256,
    CANDIDATES = 24,
    CLASSES = 3
};

/* A detector that knows its answers to one batch. */
typedef struct answers {
    float boxes[IMAGES][CANDIDATES][4], scores[IMAGES][CANDIDATES][CLASSES];
} answers;

static void recite(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)inputs, (void)count;
    const answers *known = bx_module_config(self);
    outputs[0] = bx_from_host(known->boxes, BX_SHAPE(IMAGES, CANDIDATES, 4), NULL);
    outputs[1] = bx_from_host(known->scores, BX_SHAPE(IMAGES, CANDIDATES, CLASSES), NULL);
}

static answers read_answers(void) {
    answers known = {0};
    int counts[IMAGES] = {0};
    json_t *found = json_load_file(FIXTURE("boxes/found.json"), 0, NULL);
    for (size_t i = 0; i < json_array_size(found); i++) {
        int image = 0, label = 0, x = 0, y = 0, width = 0, height = 0;
        double score = 0;
        require(!json_unpack(json_array_get(found, i), "{si si s[iiii] sF}", "image_id", &image,
                             "category_id", &label, "bbox", &x, &y, &width, &height, "score", &score) &&
                counts[image] < CANDIDATES);
        const int edges[] = {x, y, x + width, y + height};
        for (int k = 0; k < 4; k++) known.boxes[image][counts[image]][k] = (float)edges[k] / SIDE;
        known.scores[image][counts[image]++][label] = (float)score;
    }
    json_decref(found);
    return known;
}

/* The files have crowds, tied scores, objects of each size, an image with none and a class with none. */
TEST(average_precision_is_pycocotools) {
    for (char name[] = "set/0.png"; name[4] < '0' + IMAGES; name[4]++)
        put_image(name, SIDE, SIDE, 100, (uint64_t)name[4]);
    bx_dataset *set = NULL;
    assert_ok(bx_dataset_open(put_text("set/truth.json", file_contents(FIXTURE("boxes/truth.json"), NULL)),
                              NULL, &set, NULL));
    answers known = read_answers();
    bx_module *model = scoped(bx_module_new(
        "Answers", BX_OPTS(module, .forward_many = recite, .output_count = 2, BX_CONFIG(known))));
    bx_config *config = bx_config_new("answers", CLASSES);
    assert_ok(bx_config_set_task(config, BX_TASK_DETECT));
    assert_ok(bx_config_set_text(config, BXI_SELECTION_KEY, BXI_SELECT_BEST_CLASS));
    bx_score score = {sizeof score};
    bx_metrics classes[CLASSES];
    const bx_preprocess_opts *input =
        BX_OPTS(preprocess, .height = 16, .width = 32, .crop_mode = BX_CROP_SQUASH, .crop_pct = 1);
    assert_ok(bx_evaluate(model, set, &score,
                          BX_OPTS(evaluate, .preprocess = input, .config = config, .batch = IMAGES,
                                  .eager = true, .class_metrics = classes)));
    static const bx_metric expected[] = {
        {"ap", .value = 0.2262645112642622},         {"ap50", .value = 0.39175842396269694},
        {"ap75", .value = 0.27488748874887486},      {"ap_small", .value = 0.29237388024516736},
        {"ap_medium", .value = 0.17917174409748668}, {"ap_large", .value = 0.6666666666666666},
        {"ar", .value = 0.36088235294117643}};
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++) {
        double value = bx_metrics_value(&score.metrics, expected[i].name);
        if (!(fabs(value - expected[i].value) < 1e-12)) test_fail("%s is %.15g", expected[i].name, value);
    }
    assert_true(isnan(bx_metrics_value(&classes[2], "ap")));
    bx_config_free(config);
    bx_dataset_free(set);
}

/* ---- From candidates to the answer ---- */

TEST(overlapping_boxes_of_one_class_give_way_and_all_stay_in_the_image) {
    const float boxes[][4] = {{0, 0, 0.5F, 0.5F}, {0, 0, 0.5F, 0.45F}, {0.75F, -1, 2, 0.5F}, {2, 2, 3, 3}};
    const float scores[][2] = {{0.6F, 0.1F}, {0.9F, 0.5F}, {0.7F, 0}, {1, 1}};
    bx_image_geometry geometry = {sizeof geometry};
    assert_ok(bx_preprocess_geometry(
        100, 200, BX_OPTS(preprocess, .height = 32, .width = 32, .crop_mode = BX_CROP_SQUASH, .crop_pct = 1),
        &geometry));
    bxi_found_boxes found =
        bxi_select_boxes((bxi_candidates){.boxes = *boxes, .scores = *scores, .count = 4, .classes = 2},
                         &(bxi_selection){.geometry = &geometry, .threshold = 0.5});
    assert_elements(bx_from_host(found.items, BX_SHAPE((int64_t)found.count, 6), NULL), 0, 0, 100, 45, 0.9, 0,
                    150, 0, 200, 50, 0.7, 0, 0, 0, 100, 45, 0.5, 1);
}

/* ---- The loss ---- */

/* How many cells are pulled towards each of two classes. */
static bx_tensor *learners(bx_module *model, bx_tensor *boxes, bx_tensor *labels) {
    bxi_fcos_cells cells = bxi_fcos_run(model, bx_zeros(BX_SHAPE(1, 3, 64, 96), BX_LIKE(boxes)));
    cells.logits = bx_to_layout(bx_full(bx_shape_of(cells.logits), -20, BX_LIKE(boxes)), BX_LAYOUT_ROW_MAJOR);
    bx_tape *tape = bx_record(BX_LIST(cells.logits));
    bx_tensor *loss = bx_sum(bxi_fcos_losses(&cells, boxes, labels), NULL);
    assert_true(isfinite(bx_item(loss)));
    return bx_sum(bx_less(bx_grad(bx_backward(tape, loss), cells.logits), bx_scalar(0)), BX_OVER(0, 1));
}

DEVICE_TEST(every_object_has_cells_however_small_and_padding_has_none) {
    bx_module *model =
        scoped(bx_model_new("fcos_mobilenetv3_small_100", BX_OPTS(model, .classes = 2, .device = device)));
    /* The first lies between the cells' centres, and within the second. */
    bx_tensor *boxes = TENSOR(device, BX_SHAPE(1, 3, 4), 29, 29, 31, 31, 22, 14, 66, 58, 0, 0, 0, 0);
    assert_elements(learners(model, boxes, TYPED_TENSOR(BX_I64, device, BX_SHAPE(1, 3), 0, 1, BX_UNLABELED)),
                    1, 9);
    assert_elements(
        learners(model, boxes, bx_full(BX_SHAPE(1, 3), BX_UNLABELED, BX_OPTS(tensor, BX_I64, device))), 0, 0);
}

DEVICE_TEST(a_crowd_is_no_background_but_an_object_in_it_is_learnt) {
    bx_module *model =
        scoped(bx_model_new("fcos_mobilenetv3_small_100", BX_OPTS(model, .classes = 2, .device = device)));
    bx_tensor *boxes = TENSOR(device, BX_SHAPE(1, 3, 4), 22, 14, 66, 58, 0, 0, 64, 64, 0, 0, 0, 0);
    bx_tensor *labels = TYPED_TENSOR(BX_I64, device, BX_SHAPE(1, 3), 1, BX_UNLABELED, BX_UNLABELED);
    bxi_fcos_cells cells = bxi_fcos_run(model, bx_zeros(BX_SHAPE(1, 3, 64, 96), BX_LIKE(boxes)));
    bx_tape *tape = bx_record(BX_LIST(cells.logits));
    bx_grads *grads = bx_backward(tape, bx_sum(bxi_fcos_losses(&cells, boxes, labels), NULL));
    bx_tensor *is_pushed_down = bx_greater(bx_select(bx_grad(grads, cells.logits), 2, 0), bx_scalar(0));
    bx_tensor *beside_crowd = bx_greater_equal(bx_select(cells.centres, 1, 0), bx_scalar(64));
    assert_elements(bx_sum(is_pushed_down, NULL), bx_item(bx_sum(beside_crowd, NULL)) + 9);
    assert_elements(learners(model, boxes, labels), 0, 9);
}

/* ---- The commands ---- */

enum {
    HEIGHT = 48,
    WIDTH = 80,
    PATCH = 24
};

/* A red or a blue square on grey, as Pascal VOC has it. Gives its left edge. */
static int put_square(const char *part, int number) {
    int left = number * 23 % (WIDTH - PATCH), top = number * 7 % (HEIGHT - PATCH), channel = number % 2 * 2;
    host_array pixels = host_random(BX_SHAPE(HEIGHT, WIDTH, 3), 60, 90, (uint64_t)number);
    for (int y = top; y < top + PATCH; y++)
        for (int x = left; x < left + PATCH; x++) pixels.at[(y * WIDTH + x) * 3 + channel] = 250;
    char name[64], text[256];
    (void)snprintf(name, sizeof name, "squares/%s/%d.png", part, number);
    assert_ok(bx_write_image(put_text(name, ""), host_upload(pixels, BX_U8, BX_CPU), NULL));
    (void)snprintf(name, sizeof name, "squares/%s/%d.xml", part, number);
    (void)snprintf(text, sizeof text,
                   "<annotation><object><name>%s</name><bndbox><xmin>%d</xmin><ymin>%d</ymin><xmax>%d</xmax>"
                   "<ymax>%d</ymax></bndbox></object></annotation>",
                   channel ? "&lt;blue&gt;" : "red", left, top, left + PATCH, top + PATCH);
    put_text(name, text);
    return left;
}

static void put_squares(int count) {
    for (int i = 0; i < count + 4; i++) put_square(i < count ? "train" : "val", i);
}

#define ON(device) "--device", bx_device_name(device), "--threads", "1"
#define TRAIN(folder, ...)                                                                                   \
    "train", "--model", "squeezenet1_1", "--from-scratch", "--data", "squares", "--out", folder, __VA_ARGS__

DEVICE_TEST(a_trained_detector_serves_eval_detect_and_c) {
    put_squares(16);
    put_image("squares/train/flawed.png", HEIGHT, WIDTH, 75, 1);
    put_text("squares/train/flawed.xml",
             "<annotation><object><name>red</name><bndbox><xmin>5</xmin><ymin>5</ymin>"
             "<xmax>5</xmax><ymax>9</ymax></bndbox></object></annotation>");
    outcome trained = BORAX(TRAIN("run", "--epochs", "25", "--batch", "4", "--size", "48x64", ON(device)));
    assert_prints(trained, "epoch 25/25", "AP50");
    assert_non_null(strstr(trained.err, "to detect"));
    assert_non_null(strstr(trained.err, "1 skipped (no area); images with no object: 1"));
    assert_prints(BORAX("eval", "--model", "run", "--data", "squares", "--json", ON(device)), "\"ap\": 0.",
                  "\"ap50\": 1,", "\"classes\": [");
    assert_non_null(strstr(file_contents(PATH("run/report.html"), NULL), "&#60;blue&#62;"));

    int left = put_square("new", 31);
    assert_prints(
        BORAX("detect", "--model", "run", "--draw", "drawn", "--json", "squares/new/31.png", ON(device)),
        "\"boxes\": [{\"index\": 0, \"label\": \"<blue>\", \"score\": 0.", "\"box\": [");
    assert_kind(bx_read_image(PATH("drawn/31.png"), NULL), BX_U8, BX_CPU, BX_SHAPE(HEIGHT, WIDTH, 3));
    assert_prints(BORAX("detect", "--model", "run", "--threshold", "1", "squares/new/31.png", ON(device)),
                  "nothing found");
    assert_fails(BORAX("detect", "--model", "run", "--threshold", "50", "squares/new/31.png"), 2,
                 "from 0 to 1");
    assert_fails(BORAX("classify", "--model", "run", "squares/new/31.png", ON(device)), 1, "`borax detect`");

    bx_predictor *predictor = bx_predictor_load(PATH("run"), BX_OPTS(predictor, .device = device));
    bx_tensor *found = bx_predict(predictor, bx_read_image(PATH("squares/new/31.png"), NULL), NULL);
    assert_float_equal(nth_value(found, 0), left, PATCH / 4.0);
    assert_float_equal(nth_value(found, 2), left + PATCH, PATCH / 4.0);
    bx_predictor_free(predictor);
}

static bool stop_after_an_epoch(const bx_progress *progress, void *context) {
    (void)context;
    return progress->stage != BX_STAGE_EPOCH_DONE;
}

DEVICE_TEST(a_run_that_is_stopped_has_drawn_its_mistakes) {
    put_squares(4);
    bx_dataset *training = NULL, *validation = NULL;
    assert_ok(bx_dataset_open(PATH("squares"), &training, &validation, NULL));
    bx_module *model = scoped(bx_model_for_data(
        "squeezenet1_1", training,
        BX_OPTS(model_for_data, .from_scratch = true, .model = BX_OPTS(model, .device = device))));
    assert_error(bx_train(model, training, validation, PATH("run"),
                          BX_OPTS(train, .config = bx_model_config(model), .epochs = 3, .eager = true,
                                  .progress = stop_after_an_epoch)),
                 BX_ERROR_CANCELED, "stopped");
    assert_non_null(strstr(file_contents(PATH("run/private/mistakes.html"), NULL), "alt=\"the answer\""));
    bx_dataset_free(training);
    bx_dataset_free(validation);
}

DEVICE_TEST(ranks_train_and_score_a_detector_as_one_process_would) {
    put_squares(6);
#define BRIEFLY "--epochs", "1", "--batch", "3", "--precision", "f64", "--eager", "--json", ON(device)
    outcome shared = MPIRUN(2, "borax", TRAIN("shared", BRIEFLY)), alone = BORAX(TRAIN("alone", BRIEFLY));
    json_t *ours = json_loads(shared.out, JSON_DISABLE_EOF_CHECK, NULL),
           *expected = json_loads(alone.out, JSON_DISABLE_EOF_CHECK, NULL);
    static const char *const keys[] = {"train_loss", "val_loss", "val_ap", "val_ap50"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        if (!json_object_get(ours, keys[i])) test_fail("no %s in %s%s", keys[i], shared.out, shared.err);
        assert_float_equal(json_number_value(json_object_get(ours, keys[i])),
                           json_number_value(json_object_get(expected, keys[i])), 1e-6);
    }
    json_decref(ours);
    json_decref(expected);
}
