/* Everything that writes, on a disk that fills. */
#include "cli/program.h"
#include "data_loading/images.h"
#include "faults/file_system.h"
#include "faults/rig.h"
#include "nn/modules.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define OLD_TEXT "the old file"

static size_t size_of(const char *path) {
    struct stat about;
    require(stat(path, &about) == 0);
    return (size_t)about.st_size;
}

/* The disk fills at the first byte, half way, at the last, and on syncing. */
static void check_writer(const char *name, bx_status (*write_to)(const char *path, rig *self), rig *self) {
    const char *path = put_text(name, "");
    assert_ok(write_to(path, self));
    size_t size = size_of(path);
    (void)put_text(name, OLD_TEXT);
    int entries = count_entries(test_temporary_path("."));
    const size_t limits[] = {0, size / 2, size - 1, size};
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        limit_file_size(limits[i]);
        fill_disk_after(limits[i] < size ? -1 : 0);
        bx_status status = write_to(path, self);
        lift_disk_faults();
        assert_error(status, BX_ERROR_FILE, name, limits[i] < size ? "too large" : "No space");
        assert_string_equal(file_contents(path, NULL), OLD_TEXT);
        assert_int_equal(count_entries(test_temporary_path(".")), entries);
    }
}

static bx_status write_npy(const char *path, rig *self) {
    return bx_write_npy(path, self->images, NULL);
}

static bx_status write_csv(const char *path, rig *self) {
    return bx_write_csv(path, self->images, NULL, NULL);
}

static bx_status write_image(const char *path, rig *self) {
    return bx_write_image(path, self->images, NULL);
}

DEVICE_TEST(arrays_and_images) {
    rig self = {.images = ramp_of(BX_U8, device, BX_SHAPE(100, 200))};
    check_writer("a.npy", write_npy, &self);
    check_writer("a.csv", write_csv, &self);
    check_writer("a.png", write_image, &self);
    check_writer("a.jpg", write_image, &self);
}

static bx_status write_weights(const char *path, rig *self) {
    return bx_module_save(self->model, path, NULL);
}

static bx_status write_checkpoint(const char *path, rig *self) {
    return bx_training_save(path, BX_OPTS(training, self->model, self->optimizer));
}

DEVICE_TEST(weights_and_checkpoints) {
    rig self = {device};
    rig_for_training(&self);
    check_writer("weights.safetensors", write_weights, &self);
    check_writer("checkpoint.safetensors", write_checkpoint, &self);
    rig_clear(&self);
}

static bx_status write_config(const char *path, rig *self) {
    return bx_write_config(path, bx_model_config(self->model), NULL);
}

static bx_module *small_lenet(void) {
    return scoped(bx_model_new("lenet", BX_OPTS(model, .classes = 2, .height = 12, .width = 12)));
}

TEST(a_model_folder_is_replaced_whole_or_not_at_all) {
    rig self = {.model = small_lenet()};
    check_writer("config.json", write_config, &self);
    const char *weights = put_text("model/model.safetensors", OLD_TEXT);
    const char *config = put_text("model/config.json", OLD_TEXT);
    for (int allowed = 0; allowed < 2; allowed++) {
        fill_disk_after(allowed);
        bx_status status = bx_model_save(self.model, test_temporary_path("model"), NULL);
        lift_disk_faults();
        assert_error(status, BX_ERROR_FILE, "No space");
        assert_string_equal(file_contents(weights, NULL), OLD_TEXT);
        assert_string_equal(file_contents(config, NULL), OLD_TEXT);
        assert_int_equal(count_entries(test_temporary_path("model")), 2);
    }
}

/* ---- A training run ---- */

static bx_status train_into(const char *folder, bx_module *model) {
    bx_dataset *training = NULL, *held_out = NULL;
    assert_ok(bx_dataset_open(test_temporary_path("images"), &training, &held_out, NULL));
    bx_status status = bx_train(model, training, held_out, folder,
                                BX_OPTS(train, .config = bx_model_config(model), .epochs = 2, .resume = true,
                                        .workers = BX_NO_WORKERS));
    bx_dataset_free(training);
    bx_dataset_free(held_out);
    return status;
}

static void assert_no_hidden_file(const char *folder) {
    char pattern[BX_MAX_PATH];
    glob_t found;
    (void)snprintf(pattern, sizeof pattern, "%s/.[a-z]*", folder);
    assert_int_equal(glob(pattern, 0, NULL, &found), GLOB_NOMATCH);
    globfree(&found);
}

TEST(a_run_that_fills_the_disk_at_any_file_resumes_to_the_same_weights) {
    put_class("images/dark", 4, 60);
    put_class("images/light", 4, 190);
    bx_set_threads(1);
    bx_module *expected = small_lenet();
    assert_ok(train_into(test_temporary_path("undisturbed"), expected));
    for (int allowed = 0;; allowed++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", allowed);
        const char *folder = test_temporary_path(name);
        fill_disk_after(allowed);
        bx_status status = train_into(folder, small_lenet());
        lift_disk_faults();
        if (status == BX_OK && allowed >= count_entries(folder)) break;
        assert_error(status, BX_ERROR_FILE, folder, "No space");
        assert_no_hidden_file(folder);

        assert_ok(train_into(folder, small_lenet()));
        assert_int_equal(count_entries(folder), count_entries(test_temporary_path("undisturbed")));
        assert_identical(bx_module_variable(scoped(bx_model_load(folder, NULL)), "fc1.weight"),
                         bx_module_variable(expected, "fc1.weight"));
    }
}

/* ---- Streams ---- */

TEST(printing_reports_a_full_stream) {
    rig self = {device};
    rig_for_inference(&self);
    self.compiled = bx_compile(bx_module_function, self.model, 1, NULL);
    FILE *full = fopen("/dev/full", "we");
    require(full && setvbuf(full, NULL, _IONBF, 0) == 0);
    assert_error(bx_print(self.images, full, NULL), BX_ERROR_FILE, "stream");
    assert_error(bx_module_summary(self.model, BX_LIST(self.images), full, NULL), BX_ERROR_FILE, "table");
    assert_error(bx_compiled_print(self.compiled, full), BX_ERROR_FILE, "stream");
    (void)fclose(full);
    rig_clear(&self);
}

static void check_full_stdout(const char *command, const char *option) {
    const char *argv[] = {test_build_path("borax"), command, option, NULL}, *log = put_text("stderr", "");
    if (access(argv[0], X_OK) != 0) test_skip("the programs are not built");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/full", O_WRONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY, 0);
    pid_t child = test_spawn(argv, &actions);
    posix_spawn_file_actions_destroy(&actions);
    int status = 0;
    require(waitpid(child, &status, 0) == child && WIFEXITED(status));
    assert_fails(((outcome){WEXITSTATUS(status), "", file_contents(log, NULL)}), 1,
                 "cannot write the results");
}

TEST(the_program_reports_a_full_standard_output) {
    check_full_stdout("--version", NULL);
    check_full_stdout("train", "--help");
    check_full_stdout("inspect", "lenet");
}

TEST(the_program_survives_a_limit_on_file_size) {
    assert_ok(bx_module_save(small_lenet(), test_temporary_path("in.safetensors"), NULL));
    if (access(test_build_path("borax"), X_OK) != 0) test_skip("the programs are not built");
    /* Clang's OpenMP library writes a file of 1 KiB before main. */
    limit_file_size(2000);
    (void)signal(SIGXFSZ, SIG_DFL);
    outcome result = BORAX("convert", "in.safetensors", "out.safetensors");
    lift_disk_faults();
    assert_fails(result, 1, "out.safetensors", "too large");
    assert_int_equal(count_entries(test_temporary_path(".")), 1);
}
