/* A run's folder: what it inherits, what it never loses, and what it gives away. */
#include "cli/program.h"
#include "data_loading/images.h"
#include "faults/file_system.h"
#include "nn/modules.h"

#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATH test_temporary_path
#define ON_CPU "--device", "cpu", "--threads", "1", "--eager"
#define TRAIN(...) BORAX("train", "--data", "set", "--size", "12", ON_CPU, __VA_ARGS__)

static void put_shades(void) {
    put_class("set/dark", 10, 60), put_class("set/light", 10, 190);
}

static bool are_same_files(const char *name, const char *other) {
    size_t size, other_size;
    const char *bytes = file_contents(PATH(name), &size),
               *other_bytes = file_contents(PATH(other), &other_size);
    return size == other_size && memcmp(bytes, other_bytes, size) == 0;
}

/* ---- Inheritance ---- */

/* Trains on from a model's folder, or without one from scratch. A seed makes a split of its own. */
static bx_train_result train_on(const char *parent, const char *data, uint64_t seed, const char *out) {
    const bx_model_opts *small =
        BX_OPTS(model, .classes = 2, .height = 12, .width = 12, .new_classifier = true);
    bx_module *model = scoped(parent ? bx_model_load(parent, small) : bx_model_new("lenet", small));
    bx_dataset *all = bx_dataset_from_folder(PATH(data), NULL), *training, *validation;
    assert_ok(seed ? bx_dataset_split(all, 0.5, &training, &validation, BX_OPTS(dataset_split, .seed = seed))
                   : bx_dataset_open(PATH(data), &training, &validation, NULL));
    bx_train_result result = {sizeof result};
    assert_ok(bx_train(
        model, training, validation, PATH(out),
        BX_OPTS(train, .config = bx_model_config(model), .epochs = 1, .eager = true, .result = &result)));
    bx_dataset_free(all), bx_dataset_free(training), bx_dataset_free(validation);
    return result;
}

static bx_dataset *unseen_by(const char *split, const char *data) {
    bx_dataset *unseen = bx_dataset_from_folder(PATH(data), BX_OPTS(dataset_images, .split = PATH(split)));
    require(unseen);
    return unseen;
}

TEST(sides_pass_down_a_chain_of_runs) {
    put_class("set/dark", 20, 60), put_class("set/light", 20, 190);
    put_class("other/dark", 4, 61), put_class("other/light", 4, 191);
    bx_train_result first = train_on(NULL, "set", 7, "first");
    train_on(PATH("first"), "other", 0, "second");
    bx_train_result third = train_on(PATH("second"), "set", 0, "third");
    bx_dataset *before = unseen_by("first/split.json", "set"), *after = unseen_by("third/split.json", "set");
    assert_true(first.validation_samples > 12 && third.validation_samples == first.validation_samples);
    for (int64_t i = 0; i < first.validation_samples; i++)
        assert_string_equal(bx_dataset_file(after, i), bx_dataset_file(before, i));
    bx_dataset_free(before), bx_dataset_free(after);

    /* Parts that the caller chose stay as they are, less what an ancestor has seen. */
    bx_train_result chosen = train_on(PATH("third"), "set", 8, "fourth");
    assert_true(chosen.trained_on > 0 && chosen.validation_samples > 0);
    assert_int_equal(chosen.training_samples + chosen.validation_samples + chosen.trained_on, 40);
}

TEST(a_parent_of_format_1_hands_its_split_down) {
    for (int i = 0; i < 10; i++) {
        char name[64], path[BX_MAX_PATH];
        (void)snprintf(name, sizeof name, "shades/%s/%d.png", i < 5 ? "dark" : "light", i % 5);
        (void)snprintf(path, sizeof path, "%s/%s", FIXTURE("format1"), name);
        size_t size;
        const char *bytes = file_contents(path, &size);
        put_file(name, bytes, size);
    }
    put_image("shades/dark/added.png", 12, 12, 60, 1);
    train_on(FIXTURE("format1/model"), "shades", 0, "child");
    bx_dataset *held = unseen_by("child/split.json", "shades");
    assert_int_equal(bx_dataset_count(held), 2);
    assert_string_equal(bx_dataset_file(held, 0), "dark/3.png");
    assert_string_equal(bx_dataset_file(held, 1), "light/4.png");
    bx_dataset_free(held);
}

static long samples_in(outcome result) {
    assert_prints(result, "{\"samples\": ");
    return strtol(result.out + strlen("{\"samples\": "), NULL, 10);
}

TEST(eval_leaves_out_what_was_trained_on_under_any_name) {
    put_shades();
    assert_int_equal(TRAIN("--model", "lenet", "--out", "run", "--epochs", "1").status, 0);
    long held = samples_in(BORAX("eval", "--model", "run", "--data", "set", "--json", ON_CPU));
    put_class("copy/dark/a", 10, 60), put_class("copy/light/b", 10, 190), put_class("copy/light/new", 1, 191);
    outcome copied = BORAX("eval", "--model", "lenet", "--weights", "run/model.safetensors", "--data", "copy",
                           "--json", ON_CPU);
    assert_true(held < 10 && samples_in(copied) == held + 1);
    assert_prints(copied, "\"balanced_accuracy\": ",
                  "\"classes\": [{\"index\": 0, \"label\": \"dark\", \"samples\": ", "\"recall\"");
    assert_int_equal(samples_in(BORAX("eval", "--model", "run", "--data", "copy", "--json", "--all", ON_CPU)),
                     21);
}

/* ---- Overwriting ---- */

TEST(a_run_that_overwrites_its_parent_and_diverges_loses_nothing) {
    put_shades();
    assert_int_equal(TRAIN("--model", "lenet", "--out", "m", "--epochs", "1").status, 0);
    put_copy("m/model.safetensors", "weights"), put_copy("m/checkpoint.safetensors", "checkpoint");
    require(chmod(PATH("m/model.safetensors"), 0600) == 0);
    assert_int_equal(TRAIN("--model", "m", "--out", "m", "--overwrite", "--lr", "1e30").status, 1);
    assert_true(are_same_files("m/model.safetensors", "weights") &&
                are_same_files("m/checkpoint.safetensors", "checkpoint"));

    assert_prints(TRAIN("--out", "m", "--resume", "--lr", "0.001", "--epochs", "2"), "epoch 2/2");
    assert_false(are_same_files("m/model.safetensors", "weights"));
    assert_int_not_equal(access(PATH("m/" BX_TRAIN_UNFINISHED_FOLDER), F_OK), 0);
}

TEST(a_disk_that_fills_at_any_file_leaves_the_earlier_run_whole) {
    put_shades();
    train_on(NULL, "set", 0, "m");
    put_copy("m/model.safetensors", "weights"), put_copy("m/config.json", "config");
    bx_dataset *training, *validation;
    assert_ok(bx_dataset_open(PATH("set"), &training, &validation, NULL));
    for (int allowed = 0;; allowed++) {
        bx_module *model =
            scoped(bx_model_new("lenet", BX_OPTS(model, .classes = 2, .height = 14, .width = 14)));
        fill_disk_after(allowed);
        bx_status status = bx_train(
            model, training, validation, PATH("m"),
            BX_OPTS(train, .config = bx_model_config(model), .epochs = 1, .eager = true, .overwrite = true));
        lift_disk_faults();
        if (status == BX_OK) break;
        assert_error(status, BX_ERROR_FILE, "No space");
        assert_true(are_same_files("m/model.safetensors", "weights") &&
                    are_same_files("m/config.json", "config"));
    }
    bx_dataset_free(training), bx_dataset_free(validation);
    assert_int_equal(bx_model_input_shape(scoped(bx_model_load(PATH("m"), NULL))).dims[2], 14);
}

/* ---- Resuming ---- */

TEST(resuming_leaves_a_strangers_folder_alone) {
    put_shades();
    put_text("theirs/config.json", "{}");
    assert_fails(TRAIN("--model", "lenet", "--out", "theirs", "--resume"), 1, "config.json", "no checkpoint");
    assert_string_equal(file_contents(PATH("theirs/config.json"), NULL), "{}");
    assert_int_equal(count_entries(PATH("theirs")), 1);
}

static void swap_classes(void) {
    require(rename(PATH("set/dark"), PATH("aside")) == 0 &&
            rename(PATH("set/light"), PATH("set/dark")) == 0 &&
            rename(PATH("aside"), PATH("set/light")) == 0);
}

TEST(resuming_names_what_changed_in_the_data) {
    put_shades();
    assert_int_equal(TRAIN("--model", "lenet", "--out", "run", "--epochs", "1").status, 0);
    swap_classes();
    assert_fails(TRAIN("--out", "run", "--resume"), 1, "20 changed class", ".png", "--allow-changed-data");
    swap_classes();
    put_image("set/dark/3.png", 16, 20, 60, 1);
    assert_fails(TRAIN("--out", "run", "--resume"), 1, "1 new or edited, such as dark/3.png", "1 gone");
    put_class("set/dark/more", 30, 61);
    assert_prints(TRAIN("--out", "run", "--resume", "--epochs", "2", "--allow-changed-data"), "epoch 2/2");
    assert_prints(TRAIN("--out", "run", "--resume", "--epochs", "3"), "epoch 3/3");
    put_class("set/grey", 2, 128);
    assert_fails(TRAIN("--out", "run", "--resume", "--allow-changed-data"), 1, "2 known", "\"grey\"");
}

TEST(renamed_files_resume_to_the_same_bits) {
    put_shades();
    for (int renames = 0; renames < 2; renames++) {
        const char *out = renames ? "renamed" : "alone";
        assert_int_equal(TRAIN("--model", "lenet", "--out", out, "--epochs", "1", "--batch", "4").status, 0);
        for (int i = 0; renames && i < 10; i++) {
            char from[32], to[32];
            (void)snprintf(from, sizeof from, "set/dark/%d.png", i),
                (void)snprintf(to, sizeof to, "set/dark/z%d.png", 9 - i);
            require(rename(PATH(from), PATH(to)) == 0);
        }
        assert_prints(TRAIN("--out", out, "--resume", "--epochs", "3"), "epoch 3/3");
    }
    assert_true(are_same_files("alone/model.safetensors", "renamed/model.safetensors"));
}

/* ---- Sharing ---- */

TEST(only_the_private_folder_shows_images_or_names_them) {
    put_class("set/a/secret", 10, 100), put_class("set/b/secret", 10, 101);
    outcome trained = TRAIN("--model", "lenet", "--out", "run", "--epochs", "1", "--lr", "1e-9");
    assert_non_null(strstr(trained.err, "run/private/mistakes.html is private"));
    assert_non_null(strstr(trained.err, "kept the best epoch, 1"));
    const char *page = file_contents(PATH("run/private/mistakes.html"), NULL);
    assert_true(strstr(page, "secret/") && strstr(page, "base64"));

    glob_t files;
    require(glob(PATH("run/*.*"), 0, NULL, &files) == 0);
    assert_int_equal(files.gl_pathc + 1, count_entries(PATH("run")));
    const char *const traces[] = {"secret", "base64", ".png", PATH("")};
    for (size_t i = 0; i < files.gl_pathc; i++) {
        size_t size;
        const char *bytes = file_contents(files.gl_pathv[i], &size);
        for (size_t k = 0; k < sizeof traces / sizeof *traces; k++)
            assert_null(memmem(bytes, size, traces[k], strlen(traces[k])));
    }
    globfree(&files);
}
