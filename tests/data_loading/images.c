#include "data_loading/images.h"

const char *put_image(const char *name, int64_t height, int64_t width, int level, uint64_t seed) {
    test_needs("PNG");
    test_needs("JPEG");
    const char *path = put_text(name, "");
    bx_scope scope = bx_scope_begin();
    host_array pixels = host_random(BX_SHAPE(height, width, 3), level - 32, level + 32, seed);
    bx_write_image(path, host_upload(pixels, BX_U8, BX_CPU), NULL);
    assert_ok(bx_scope_end(scope));
    return path;
}

void put_class(const char *folder, int count, int level) {
    for (int i = 0; i < count; i++) {
        char name[256];
        (void)snprintf(name, sizeof name, "%s/%d.png", folder, i);
        put_image(name, 16, 20, level, (uint64_t)level * 1000 + (uint64_t)i);
    }
}

void put_copy(const char *name, const char *copy) {
    size_t size;
    const char *bytes = file_contents(test_temporary_path(name), &size);
    put_file(copy, bytes, size);
}

static char logged[8192];

static void append_to_log(bx_log_level level, const char *message, void *context) {
    (void)context;
    size_t used = strlen(logged);
    if (level >= BX_LOG_INFO) (void)snprintf(logged + used, sizeof logged - used, "%s\n", message);
}

void collect_log(void) {
    *logged = '\0';
    bx_set_log_callback(append_to_log, NULL);
}

int times_logged(const char *text) {
    int count = 0;
    for (const char *at = logged; (at = strstr(at, text)); at++) count++;
    return count;
}

void put_turned(const char *name, bx_tensor *pixels, int orientation) {
    char exif[] = "\xff\xd8\xff\xe1\0\x22"
                  "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0?\0\0\0\0\0\0";
    *(char *)memchr(exif, '?', sizeof exif) = (char)orientation;
    bx_tensor *file = bx_encode_image(pixels, BX_OPTS(encode_image, .format = BX_IMAGE_JPEG));
    bx_tensor *start = bx_from_host(exif, BX_SHAPE(sizeof exif - 1), BX_OPTS(tensor, BX_U8));
    file = bx_concat(BX_LIST(start, bx_slice(file, 0, 2, BX_END, 1)), 0);
    char bytes[1 << 14];
    require(bx_numel(file) <= (int64_t)sizeof bytes);
    assert_ok(bx_to_host(file, bytes, (size_t)bx_numel(file)));
    put_file(name, bytes, (size_t)bx_numel(file));
}
