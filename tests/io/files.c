#include "io/files.h"

#include "base/file.h"
#include "core/host.h"

#include <dirent.h>
#include <stdlib.h>

const char *put_file(const char *name, const void *data, size_t size) {
    const char *path = test_temporary_path(name);
    char folder[BX_MAX_PATH];
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(path, '/') - path), path);
    assert_ok(bxi_make_folders(folder));
    FILE *file = fopen(path, "wb");
    require(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
    return path;
}

const char *put_text(const char *name, const char *text) {
    return put_file(name, text, strlen(text));
}

char *file_contents(const char *path, size_t *size) {
    char *data = NULL;
    size_t length = 0;
    assert_ok(bxi_file_read(path, SIZE_MAX / 2, &data, &length));
    char *owned = bxi_scope_alloc(length + 1, 1);
    require(data && owned);
    memcpy(owned, data, length);
    free(data);
    if (size) *size = length;
    return owned;
}

int count_entries(const char *folder) {
    DIR *listing = opendir(folder);
    require(listing);
    int count = 0;
    while (readdir(listing)) count++;
    (void)closedir(listing);
    return count - 2;
}

double nth_value(bx_tensor *x, int64_t index) {
    assert_ok(bx_status_of(x));
    require(index < bx_numel(x));
    return bxi_load_element(bxi_read_elements(x), bx_dtype_of(x), index);
}

void check_holds(const char *file, int line, bx_tensor *x, bx_dtype dtype, bx_shape shape,
                 const double *values, size_t count) {
    if (bx_status_of(x) != BX_OK) test_fail_at(file, line, "%s", bx_error_of(x));
    check_kind(file, line, x, dtype, bx_device_of(x), shape);
    require((size_t)bx_numel(x) <= count);
    check_matches(file, line, "the tensor", x, (host_array){shape, bx_numel(x), (double *)values}, 0);
}

bx_tensor *ramp_of(bx_dtype dtype, bx_device device, bx_shape shape) {
    int64_t count = bxi_shape_numel(&shape), *values = bxi_scope_alloc((size_t)count, sizeof *values);
    require(values);
    for (int64_t i = 0; i < count; i++) values[i] = i;
    return bx_cast(bx_from_host(values, shape, BX_OPTS(tensor, .dtype = BX_I64, .device = device)), dtype);
}
