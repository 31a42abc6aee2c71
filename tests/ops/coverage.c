/* An op with no row in the harness fails the suite. */
#include "base/file.h"
#include "core/level.h"
#include "support/harness.h"

#include <glob.h>
#include <string.h>

enum {
    MOST_NAMES = 512,
    LONGEST_NAME = 64
};

/* Calls `check` with each identifier that follows `marker` in the files that match a pattern. */
static void for_each_name(const char *pattern, const char *marker,
                          void (*check)(const char *name, const char *path)) {
    glob_t files;
    require(glob(test_source_path(pattern), GLOB_BRACE, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char *text, name[LONGEST_NAME];
        size_t size;
        assert_ok(bxi_file_read(files.gl_pathv[i], 1 << 20, &text, &size));
        for (const char *at = text; (at = strstr(at, marker));) {
            at += strlen(marker);
            if (sscanf(at, "%63[a-z0-9_]", name) == 1) check(name, files.gl_pathv[i]);
        }
        free(text);
    }
    globfree(&files);
}

static void check_has_row(const char *name, const char *path) {
    size_t length = strlen(name);
    for (size_t i = 0; i < op_row_count(); i++) {
        const char *row = op_row_at(i)->name;
        if (!strncmp(row, name, length) && (row[length] == '\0' || row[length] == '/')) return;
    }
    test_fail("bx_%s, of %s, has no row in the op harness", name, path);
}

TEST(every_public_op_has_a_row) {
    static const char headers[] = "include/borax/"
                                  "{activation,attention,audio,boxes,complex,control,conv,ctc,einsum,"
                                  "elementwise,fft,index,linalg,loss,matmul,"
                                  "norm,pad,pool,reduce,resize,shape,sort,special,statistics}.h";
    for_each_name(headers, "BX_API bx_tensor *bx_", check_has_row);
    for_each_name(headers, "BX_API bx_status bx_", check_has_row);
    for_each_name("include/borax/quantize.h", "BX_API bx_tensor *bx_", check_has_row);
}

static struct {
    const char *names[MOST_NAMES];
    size_t count;
} seen;

static bool was_seen(const char *name) {
    for (size_t i = 0; i < seen.count; i++)
        if (!strcmp(seen.names[i], name)) return true;
    return false;
}

static void note_op(bxi_level *level, const bxi_call *call) {
    if (!was_seen(call->op->name) && seen.count < MOST_NAMES) seen.names[seen.count++] = call->op->name;
    if (call->op->compose && !call->op->kernel)
        bxi_compose_at(level, call);
    else
        bxi_call_top(call);
}

static void check_was_run(const char *name, const char *path) {
    /* These have rows, but run only on a GPU: the CPU has nowhere to copy to, and lacks the kernels. */
    static const char *const only_on_a_gpu[] = {
        "to_device", "sort", "sort_indices", "grid_sample", "grid_sample_grad", "grid_sample_slopes"};
    for (size_t i = 0; i < BXI_COUNT(only_on_a_gpu); i++)
        if (!strcmp(name, only_on_a_gpu[i])) return;
    if (!was_seen(name)) test_fail("no row of the op harness runs the primitive '%s', of %s", name, path);
}

TEST(every_primitive_is_run_by_a_row) {
    static const bxi_level_kind spy = {.apply = note_op};
    static bxi_level level;
    bxi_level_push(&level, &spy);
    for (size_t i = 0; i < op_row_count(); i++) op_row_exercise(op_row_at(i));
    bxi_level_remove(&level);
    for_each_name("src/ops/*.c", ".name = \"", check_was_run);
}
