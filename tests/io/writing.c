/* What the writer does to whatever already has the file's name. */
#include "cli/program.h"
#include "io/files.h"

#include "base/file.h"

#include <borax/borax.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    NOBODY = 65534
};

static struct stat about(const char *name) {
    struct stat found;
    require(lstat(test_temporary_path(name), &found) == 0);
    return found;
}

static void make_link(const char *target, const char *name) {
    require(symlink(target, test_temporary_path(name)) == 0);
}

TEST(a_replaced_file_keeps_its_mode_and_owner) {
    static const mode_t modes[] = {0600, 0640, 0775};
    for (size_t i = 0; i < BXI_COUNT(modes); i++) {
        const char *path = put_text("a", "old");
        require(chmod(path, modes[i]) == 0 && (geteuid() != 0 || chown(path, NOBODY, NOBODY) == 0));
        struct stat before = about("a");
        assert_ok(bxi_file_write(path, BYTES("new")));
        assert_string_equal(file_contents(path, NULL), "new");
        assert_int_equal(about("a").st_mode, before.st_mode);
        assert_true(about("a").st_uid == before.st_uid && about("a").st_gid == before.st_gid);
    }
}

TEST(links_stay_and_lead_to_the_new_file) {
    const char *real = put_text("far/real", "old");
    make_link("real", "far/near");
    make_link("far/near", "link");
    bxi_output_file file;
    assert_ok(bxi_output_begin(&file, test_temporary_path("link")));
    assert_ok(bxi_output_write(&file, BYTES("half")));
    assert_int_equal(bxi_output_finish(&file, BX_ERROR_CANCELED), BX_ERROR_CANCELED);
    assert_string_equal(file_contents(real, NULL), "old");
    assert_ok(bxi_file_write(test_temporary_path("link"), BYTES("new")));
    assert_string_equal(file_contents(real, NULL), "new");
    assert_true(S_ISLNK(about("link").st_mode) && S_ISLNK(about("far/near").st_mode));
    assert_int_equal(count_entries(test_temporary_path("far")), 2);

    make_link("far/absent", "dangling");
    assert_ok(bxi_file_write(test_temporary_path("dangling"), BYTES("new")));
    assert_true(S_ISLNK(about("dangling").st_mode) && S_ISREG(about("far/absent").st_mode));
    make_link("loop", "loop");
    assert_error(bxi_file_write(test_temporary_path("loop"), BYTES("new")), BX_ERROR_FILE, "loop");
}

TEST(pipes_and_open_descriptors_are_written_and_not_replaced) {
    char text[32] = "";
    require(mkfifo(test_temporary_path("pipe"), 0600) == 0);
    int reader = open(test_temporary_path("pipe"), O_RDONLY | O_NONBLOCK);
    assert_ok(bxi_file_write(test_temporary_path("pipe"), BYTES("new")));
    require(read(reader, text, sizeof text) == 3 && S_ISFIFO(about("pipe").st_mode));
    close(reader);

    /* As /dev/stdout is after `>> log`. */
    int log = open(put_text("log", "first "), O_WRONLY | O_APPEND);
    (void)snprintf(text, sizeof text, "/dev/fd/%d", log);
    assert_ok(bxi_file_write(text, BYTES("second ")));
    require(write(log, BYTES("third")) > 0 && close(log) == 0);
    assert_string_equal(file_contents(test_temporary_path("log"), NULL), "first second third");
}

TEST(no_command_writes_over_its_input) {
    const char *table = put_text("a.csv", "x,y\n0.10,2\n");
    make_link("a.csv", "soft.csv");
    require(link(table, test_temporary_path("hard.npy")) == 0);
    static const char *const outputs[] = {"a.csv", "./a.csv", "soft.csv", "hard.npy"};
    for (size_t i = 0; i < BXI_COUNT(outputs); i++)
        assert_fails(BORAX("convert", "a.csv", outputs[i]), 1, "would replace the input a.csv");
    assert_string_equal(file_contents(table, NULL), "x,y\n0.10,2\n");

    bx_module *model = bx_model_new("lenet", NULL);
    assert_ok(bx_model_save(model, test_temporary_path("model"), NULL));
    bx_tensor *input = bx_zeros(bx_model_input_shape(model), NULL);
    bx_module_free(model);
    assert_ok(bx_write_npy(put_text("out/grad_input.npy", ""), input, NULL));
    assert_fails(
        BORAX("run", "model", "--input", "input=out/grad_input.npy", "--grad", "input", "--out", "out"), 1,
        "would replace the input");
    assert_int_equal(count_entries(test_temporary_path("out")), 1);
}

TEST(no_library_is_loaded_from_the_current_folder) {
    static const char *const names[] = {"libgomp.so.1", "libm.so.6", "libjansson.so.4", "libz.so.1"};
    for (size_t i = 0; i < BXI_COUNT(names); i++) put_text(names[i], "not a library");
    assert_prints(BORAX("--version"), bx_version());
}

TEST(the_command_line_prints_the_librarys_warnings) {
    put_text("a.csv", "1,2\n");
    test_set_environment("BORAX_CPU_ISA", "avx9");
    assert_non_null(strstr(BORAX("inspect", "a.csv").err, "borax: ignoring BORAX_CPU_ISA=avx9"));
}
