/*
 * Files of each format version, which every later version must read and resume from. The expected values are
 * those of the runs that wrote them, which went on without stopping. Never write the files again.
 */
#include "cli/program.h"
#include "compat/subjects.h"
#include "io/files.h"
#include "nn/modules.h"

#include <math.h>
#include <stdlib.h>

#define KEPT(name) FIXTURE("format1/" name)

/* Several steps in f32, by kernels that may change. */
#define assert_near(x, ...) check_matches(__FILE__, __LINE__, #x, (x), HOST_VALUES(__VA_ARGS__), 1e-4)

static const char *copy_file(const char *from, const char *name) {
    size_t size;
    const char *bytes = file_contents(from, &size);
    return put_file(name, bytes, size);
}

/* A copy in which the digit that ends `text` is another. */
static const char *copy_with_digit(const char *from, const char *name, const char *text, char digit) {
    size_t size;
    char *bytes = file_contents(from, &size), *found = memmem(bytes, size, text, strlen(text));
    require(found);
    found[strlen(text) - 1] = digit;
    return put_file(name, bytes, size);
}

static double number_after(const char *json, const char *key) {
    const char *found = strstr(json, key);
    require(found);
    return strtod(found + strlen(key), NULL);
}

DEVICE_TEST(a_model_folder_gives_its_recorded_results) {
    outcome scored = BORAX("eval", "--model", KEPT("model"), "--data", KEPT("shades"), "--json", "--device",
                           bx_device_name(device));
    assert_prints(scored, "{\"samples\": 2, \"top1\": 1, ");
    require(fabs(number_after(scored.out, "\"loss\":") - 0.0574517559) < 1e-5);
    outcome classified = BORAX("classify", "--model", KEPT("model"), KEPT("shades/light/0.png"), "--json",
                               "--device", bx_device_name(device));
    assert_prints(classified, "[{\"index\": 1, \"label\": \"light\"");
    require(fabs(number_after(classified.out, "\"probability\":") - 0.888482399) < 1e-5);
}

static bx_module *resume_run(const char *checkpoint, const double losses[3], bx_device device) {
    copy_file(checkpoint, "run/checkpoint.safetensors");
    bx_module *model = scoped(small_convnet(device));
    assert_ok(train_small_convnet(model, KEPT("shades"), test_temporary_path("run"), NULL));
    const char *line = file_contents(test_temporary_path("run/metrics.jsonl"), NULL);
    assert_int_equal(count_lines(line), 3);
    for (int epoch = 0; epoch < 3; epoch++) {
        require(line && fabs(number_after(line, "\"train_loss\":") - losses[epoch]) < 1e-4);
        line = strchr(line + 1, '\n');
    }
    return model;
}

DEVICE_TEST(a_run_resumes_within_its_epoch) {
    bx_module *model = resume_run(KEPT("run/checkpoint.safetensors"),
                                  (double[]){0.59320116, 0.276318394, 0.102823284}, device);
    assert_near(bx_module_variable(model, "5.bias"), -0.1182232, 0.1013944);
    assert_near(bx_module_variable(model, "1.running_mean"), 0.002719123, 0.01141898);

    model = resume_run(FIXTURE("format2/run/checkpoint.safetensors"),
                       (double[]){0.618072819, 0.253875872, 0.109687187}, device);
    assert_near(bx_module_variable(model, "5.bias"), -0.113986, 0.09715719);
    assert_near(bx_module_variable(model, "1.running_mean"), -0.0003597269, 0.01292614);
}

DEVICE_TEST(a_regression_resumes_and_keeps_its_units) {
    copy_file(FIXTURE("format2/regress/checkpoint.safetensors"), "run/checkpoint.safetensors");
    bx_module *model = scoped(small_convnet(device));
    assert_error(train_small_convnet(model, KEPT("shades"), test_temporary_path("run"), NULL),
                 BX_ERROR_ARGUMENT, "trains a regression model", "for a classifier");
    assert_ok(train_small_convnet(model, FIXTURE("format2/values.csv"), test_temporary_path("run"), NULL));
    bx_config *config = bx_read_config(FIXTURE("format2/regress/config.json"), NULL);
    bx_predictor *predictor = bx_predictor_new(model, config, BX_OPTS(predictor, .task = BX_TASK_REGRESS));
    bx_tensor *values = bx_predict(predictor, bx_read_image(KEPT("shades/light/0.png"), NULL), NULL);
    assert_near(bx_slice(values, 0, 0, 1, 1), 2198.67896);
    assert_near(bx_slice(values, 0, 1, 2, 1), 0.00131142186);
    bx_predictor_free(predictor);
    bx_config_free(config);
}

TEST(a_segmenters_description_builds_its_model) {
    bx_module *model =
        scoped(bx_model_new(FIXTURE("format2/segment"), BX_OPTS(model, .uninitialized = true)));
    assert_int_equal(bx_config_task(bx_model_config(model)), BX_TASK_SEGMENT);
    assert_int_equal(bx_dim(bx_module_variable(model, "head.weight"), 0), 11);
    assert_int_equal(bx_model_input_shape(model).dims[3], 128);
    assert_string_equal(bx_config_text(bx_model_config(model), "data_ignore"), "11");
}

static bool stop_at_once(const bx_progress *progress, void *context) {
    (void)progress, (void)context;
    return false;
}

/* The first stop writes a checkpoint of today's format, which must leave them out too. */
TEST(a_run_resumes_without_the_images_that_it_could_not_read) {
    test_needs("PNG");
    for (int i = 0; i < 10; i++) {
        char name[32], from[BX_MAX_PATH];
        (void)snprintf(name, sizeof name, "shades/%s/%d.png", i < 5 ? "dark" : "light", i % 5);
        (void)snprintf(from, sizeof from, "%s/%s", FIXTURE("format1"), name);
        copy_file(from, name);
    }
    copy_file(FIXTURE("images/colour.bmp"), "shades/dark/1a.bmp");
    copy_file(FIXTURE("images/palette.bmp"), "shades/dark/2a.jpg");
    copy_file(FIXTURE("images/colour.ppm"), "shades/light/0a.ppm");
    copy_file(FIXTURE("images/alpha.png"), "shades/light/unnamed");
    copy_file(KEPT("run/checkpoint.safetensors"), "run/checkpoint.safetensors");
    const char *images = test_temporary_path("shades"), *run = test_temporary_path("run");
    assert_error(train_small_convnet(scoped(small_convnet(device)), images, run, stop_at_once),
                 BX_ERROR_CANCELED, "stopped");
    bx_module *model = scoped(small_convnet(device));
    assert_ok(train_small_convnet(model, images, run, NULL));
    assert_near(bx_module_variable(model, "5.bias"), -0.1182232, 0.1013944);
}

TEST(images_keep_the_hashes_that_a_split_recorded) {
    test_needs("PNG");
    test_needs("JPEG");
    copy_file(FIXTURE("images/baseline.jpg"), "set/a/0"), copy_file(FIXTURE("images/turned.jpg"), "set/a/1");
    copy_file(FIXTURE("images/interlaced16.png"), "set/a/2"),
        copy_file(FIXTURE("images/turned.png"), "set/a/3");
    copy_file(FIXTURE("images/palette1.png"), "set/a/4");
    bx_dataset *unseen = bx_dataset_from_folder(
        test_temporary_path("set"), BX_OPTS(dataset_images, .split = FIXTURE("format2/split.json")));
    assert_int_equal(bx_dataset_count(unseen), 1);
    assert_string_equal(bx_dataset_file(unseen, 0), "a/4");
    bx_dataset_free(unseen);
}

static void resume_own_loop(const char *path, const char *prefix, bx_device device) {
    own_loop loop = own_loop_new(99, device);
    bx_training_opts parts = *PARTS_OF(loop);
    parts.prefix = prefix;
    assert_ok(bx_training_load(path, &parts));
    assert_int_equal(bx_loader_position(loop.loader), 5);
    double losses[5];
    for (int i = 0; i < 5; i++) losses[i] = own_loop_step(loop);
    assert_near(bx_from_host(losses, BX_SHAPE(5), BX_OPTS(tensor, BX_F64)), 0.4157057, 0.6826133, 1.142158,
                0.06732836, 0.4674689);
    require(bx_optimizer_lr(loop.optimizer, 1) == 0.1 / 8);
    assert_ok(bx_optimizer_swap_average(loop.optimizer));
    assert_near(bx_squeeze(bx_module_variable(loop.model, "4.weight"), 0), -0.09383158, -0.3265814,
                -0.4164701, -0.1923512);
    assert_near(bx_module_variable(loop.model, "1.running_var"), 0.4221743, 0.5660625, 0.373382, 0.4132562);
    own_loop_free(loop);
}

DEVICE_TEST(a_loop_of_ones_own_resumes) {
    resume_own_loop(KEPT("loop.safetensors"), NULL, device);
    resume_own_loop(FIXTURE("format2/loops.safetensors"), NULL, device);
    resume_own_loop(FIXTURE("format2/loops.safetensors"), "second.", device);
}

/* Each file has "w" and the rule's state after six steps. The value is w after two more. */
DEVICE_TEST(every_rule_resumes_from_its_state) {
    static const struct {
        const char *name;
        bx_rule rule;
        double w;
    } rows[] = {
        {"sgd", BX_RULE_SGD, 0.2404231888703},
        {"rmsprop", BX_RULE_RMSPROP, -0.12690540191293},
        {"rprop", BX_RULE_RPROP, 0.17504576},
        {"adam", BX_RULE_ADAM, 0.62350726442329},
        {"adamw", BX_RULE_ADAMW, 0.620502026416},
        {"amsgrad", BX_RULE_AMSGRAD, 0.62350726442329},
        {"adamax", BX_RULE_ADAMAX, 0.68882860519372},
        {"nadam", BX_RULE_NADAM, 0.72849297341457},
        {"radam", BX_RULE_RADAM, 0.3720819010989},
        {"oadam", BX_RULE_OADAM, 0.63766002084214},
        {"adagrad", BX_RULE_ADAGRAD, 0.80858284119744},
        {"adadelta", BX_RULE_ADADELTA, 0.99866397417436},
        {"adabelief", BX_RULE_ADABELIEF, 0.53558116321224},
        {"lion", BX_RULE_LION, 0.6},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        char path[64];
        (void)snprintf(path, sizeof path, "tests/data/format1/optimizers/%s.safetensors", rows[i].name);
        bx_dict *saved = bx_read_safetensors(test_source_path(path), NULL);
        bx_tensor *w = bx_variable(bx_to_device(bx_dict_get(saved, "w"), device));
        bx_rule rule = rows[i].rule;
        bx_optimizer *optimizer =
            bx_optimizer_new(rule, BX_LIST(w),
                             BX_OPTS(optimizer, .lr = 1, .momentum = rule <= BX_RULE_RMSPROP ? 0.5 : 0,
                                     .centered = rule == BX_RULE_RMSPROP));
        assert_ok(bx_optimizer_restore(optimizer, saved, NULL));
        descend(optimizer, w);
        descend(optimizer, w);
        check_matches(__FILE__, __LINE__, rows[i].name, w, HOST_VALUES(rows[i].w), 1e-10);
        bx_optimizer_free(optimizer);
        bx_free(w);
        bx_dict_free(saved);
    }
}

TEST(later_checkpoints_are_refused) {
    own_loop loop = own_loop_new(1, BX_CPU);
    const char *later = copy_with_digit(KEPT("loop.safetensors"), "later", "\"borax_checkpoint\":\"1", '3');
    assert_error(bx_training_load(later, PARTS_OF(loop)), BX_ERROR_UNSUPPORTED, "version 3",
                 "up to version 2", "upgrade");
    later = copy_with_digit(KEPT("loop.safetensors"), "later", "\"optimizer.format\":\"1", '3');
    assert_error(bx_training_load(later, PARTS_OF(loop)), BX_ERROR_UNSUPPORTED, "version 3",
                 "up to version 2", "upgrade");
    assert_int_equal(bx_loader_position(loop.loader), 0);
    own_loop_free(loop);
}

TEST(later_model_folders_are_refused) {
    test_needs("PNG");
    const char *version = "\"borax_format\": 1";
    copy_file(KEPT("model/model.safetensors"), "later/model.safetensors");
    copy_with_digit(KEPT("model/config.json"), "later/config.json", version, '3');
    assert_fails(BORAX("inspect", "later", "--device", "cpu"), 1, "config.json", "format version 3",
                 "version 2", "upgrade");
    assert_none(bx_read_config(copy_with_digit(KEPT("model/config.json"), "zero.json", version, '0'), NULL),
                BX_ERROR_FORMAT, "borax_format");
    const char *split = copy_with_digit(KEPT("model/split.json"), "split.json", version, '3');
    assert_none(bx_dataset_from_folder(KEPT("shades"), BX_OPTS(dataset_images, .split = split)),
                BX_ERROR_UNSUPPORTED, "split.json", "format version 3");
}
