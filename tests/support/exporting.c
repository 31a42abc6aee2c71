#include "support/exporting.h"

#include "base/file.h"
#include "core/tensor.h"

#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A new folder for the case's files, or "" if none is wanted. */
static void start_folder(const export_case *subject, const char *model, char folder[BX_MAX_PATH]) {
    const char *root = getenv("BORAX_EXPORT_CASES");
    *folder = '\0';
    if (!root) return;
    int start = snprintf(folder, BX_MAX_PATH, "%s/", root);
    (void)snprintf(folder + start, (size_t)(BX_MAX_PATH - start), "%s", subject->name);
    for (char *slash; (slash = strchr(folder + start, '/'));) *slash = '.';
    assert_ok(bxi_make_folders(folder));
    char *bytes, path[2 * BX_MAX_PATH];
    size_t size;
    assert_ok(bxi_file_read(model, SIZE_MAX / 2, &bytes, &size));
    (void)snprintf(path, sizeof path, "%s/model.onnx", folder);
    assert_ok(bxi_file_write(path, bytes, size));
    free(bytes);
}

static bx_tensor *as_in_the_file(bx_tensor *x) {
    return bx_dtype_of(x) == BX_BF16 ? bx_cast(x, BX_F32) : x;
}

static void keep_tensors(const char *folder, size_t call, const char *kind, bx_list tensors) {
    for (size_t i = 0; *folder && i < tensors.count; i++) {
        char path[2 * BX_MAX_PATH];
        (void)snprintf(path, sizeof path, "%s/%zu-%s%zu.npy", folder, call, kind, i);
        assert_ok(bx_write_npy(path, as_in_the_file(tensors.items[i]), NULL));
    }
}

static void check_call(const export_case *subject, bx_module *model, size_t call, const char *folder) {
    bx_list inputs = subject->calls[call];
    bx_tensor **expected = bxi_scope_tensors(2 * subject->output_count + inputs.count);
    require(expected);
    bx_tensor **found = expected + subject->output_count, **given = found + subject->output_count;
    subject->function(inputs, expected, subject->context);
    double tolerance = 0;
    for (size_t i = 0; i < inputs.count; i++) {
        given[i] = as_in_the_file(inputs.items[i]);
        tolerance = fmax(tolerance, tolerance_of(bx_dtype_of(inputs.items[i])));
    }
    if (bx_forward_many(model, (bx_list){inputs.count, given}, found, subject->output_count))
        test_fail("%s, imported again: %s", subject->name, bx_last_error());
    for (size_t i = 0; i < subject->output_count; i++) {
        char what[256];
        (void)snprintf(what, sizeof what, "%s, imported again: output %zu of call %zu", subject->name, i,
                       call);
        bx_dtype dtype = bx_dtype_of(expected[i]);
        assert_int_equal(bx_dtype_of(found[i]), bx_dtype_of(as_in_the_file(expected[i])));
        check_matches(__FILE__, __LINE__, what, found[i], host_read(expected[i]),
                      bx_dtype_is_float(dtype) ? fmax(tolerance, tolerance_of(dtype)) : 0);
    }
    keep_tensors(folder, call, "input", inputs);
    keep_tensors(folder, call, "output", (bx_list){subject->output_count, expected});
}

void assert_file_matches(const export_case *subject, const char *path) {
    bx_scope scope = bx_scope_begin();
    bx_device device = subject->calls[0].count ? bx_device_of(subject->calls[0].items[0]) : BX_CPU;
    bx_module *model = bx_onnx_load(path, BX_OPTS(onnx, .device = device));
    assert_ok(bx_module_check(model));
    char folder[BX_MAX_PATH];
    start_folder(subject, path, folder);
    for (size_t call = 0; call < subject->call_count; call++) check_call(subject, model, call, folder);
    bx_module_free(model);
    assert_ok(bx_scope_end(scope));
}

/* The file is one in memory, since a disk would have to sync thousands of them. */
bool exports_and_matches(const export_case *subject, const bx_onnx_export_opts *opts, char *refusal,
                         size_t capacity) {
    int file = memfd_create("export", MFD_CLOEXEC);
    require(file >= 0);
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    bx_scope attempt = bxi_attempt_begin();
    bx_onnx_export_function(subject->function, subject->context, subject->calls[0], subject->output_count,
                            path, opts);
    bx_status status = bxi_attempt_end(attempt, refusal, capacity);
    if (status == BX_OK) assert_file_matches(subject, path);
    close(file);
    if (status != BX_OK && status != BX_ERROR_UNSUPPORTED) test_fail("%s: %s", subject->name, refusal);
    return status == BX_OK;
}
