#include "io/made.h"

#include "base/scope.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

static void discard(bxi_text *part) {
    free(bxi_text_finish(part));
}

void add_repeated(bxi_text *file, const void *bytes, size_t count, size_t times) {
    bxi_text run = {0};
    size_t together = 1 + 4096 / count;
    for (size_t i = 0; i < together && times >= together; i++) bxi_text_append(&run, bytes, count);
    for (; times >= together; times -= together) bxi_text_append(file, run.data, run.length);
    for (; times; times--) bxi_text_append(file, bytes, count);
    discard(&run);
}

void add_little(bxi_text *file, uint64_t number, size_t width) {
    bxi_text_append(file, &number, width);
}

void add_big(bxi_text *file, uint64_t number, size_t width) {
    add_little(file, __builtin_bswap64(number) >> (64 - 8 * width), width);
}

void add_part(bxi_text *file, bxi_text *part) {
    bxi_text_append(file, part->data, part->length);
    discard(part);
}

const char *save(bxi_text *part, size_t zeros) {
    const char *path = put_file("made", part->data ? part->data : "", part->length);
    require(truncate(path, (off_t)(part->length + zeros)) == 0);
    discard(part);
    return path;
}

const char *save_safetensors(bxi_text *header, size_t zeros) {
    bxi_text file = {0};
    add_little(&file, header->length, 8);
    add_part(&file, header);
    return save(&file, zeros);
}

const char *save_npy(const char *shape, size_t zeros) {
    bxi_text file = {0}, header = {0};
    bxi_text_printf(&header, "{'descr': '|u1', 'fortran_order': False, 'shape': (%s,)}", shape);
    ADD(&file, "\x93NUMPY\1\0");
    add_little(&file, header.length, 2);
    add_part(&file, &header);
    return save(&file, zeros);
}

/* What a record's own header and its entry in the directory share. */
static void add_description(bxi_text *file, const char *name, size_t packed, size_t size,
                            bool is_compressed) {
    add_little(file, 20, 4);
    add_little(file, is_compressed ? 8 : 0, 2);
    add_little(file, 0, 8);
    add_little(file, packed, 4);
    add_little(file, size, 4);
    add_little(file, strlen(name), 4);
}

void add_record(archive *zip, const char *name, bxi_text *part, size_t size, bool is_compressed) {
    zip->count++;
    ADD(&zip->directory, "PK\1\2\0\0");
    add_description(&zip->directory, name, part->length, size, is_compressed);
    REPEAT(&zip->directory, "\0", 10);
    add_little(&zip->directory, zip->file.length, 4);
    bxi_text_printf(&zip->directory, "%s", name);
    ADD(&zip->file, "PK\3\4");
    add_description(&zip->file, name, part->length, size, is_compressed);
    bxi_text_printf(&zip->file, "%s", name);
    add_part(&zip->file, part);
}

void end_archive(archive *zip) {
    size_t offset = zip->file.length, size = zip->directory.length;
    add_part(&zip->file, &zip->directory);
    ADD(&zip->file, "PK\5\6\0\0\0\0");
    add_little(&zip->file, zip->count, 2);
    add_little(&zip->file, zip->count, 2);
    add_little(&zip->file, size, 4);
    add_little(&zip->file, offset, 6);
}

void add_gzipped(bxi_text *file, bxi_text *part, size_t times) {
    size_t room = 2 * part->length + 100;
    Bytef *packed = malloc(room);
    z_stream stream = {(Bytef *)part->data, (uInt)part->length, .next_out = packed, .avail_out = (uInt)room};
    require(deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY) ==
            Z_OK);
    require(deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK);
    add_repeated(file, packed, stream.total_out, times);
    free(packed);
    discard(part);
}

void add_png_chunk(bxi_text *file, const char *type, bxi_text *part) {
    add_big(file, part->length, 4);
    size_t start = file->length;
    bxi_text_append(file, type, 4);
    add_part(file, part);
    add_big(file, crc32_z(0, (Bytef *)file->data + start, file->length - start), 4);
}

void add_varint(bxi_text *message, uint64_t number) {
    for (; number >= 0x80; number >>= 7) add_little(message, number | 0x80, 1);
    add_little(message, number, 1);
}

void add_field(bxi_text *message, unsigned number, bxi_text *part) {
    add_varint(message, number << 3 | 2);
    add_varint(message, part->length);
    add_part(message, part);
}

void add_name(bxi_text *message, unsigned number, const char *prefix, size_t index) {
    bxi_text name = {0};
    bxi_text_printf(&name, "%s%zu", prefix, index);
    add_field(message, number, &name);
}

const char *save_onnx(bxi_text *graph, size_t last) {
    bxi_text model = {0}, port = {0};
    add_name(&port, 1, "v", 0);
    add_field(graph, 11, &port);
    add_name(&port, 1, "v", last);
    add_field(graph, 12, &port);
    ADD(&model, "\x42\2\x10\x0d");
    add_field(&model, 7, graph);
    return save(&model, 0);
}

/* ---- Reading ---- */

void read_weights(const char *path) {
    bx_dict_free(bx_read_weights(path, NULL));
}

void read_npy(const char *path) {
    (void)bx_read_npy(path, NULL);
}

void read_idx(const char *path) {
    (void)bx_read_idx(path, NULL);
}

void read_csv_table(const char *path) {
    (void)bx_read_csv(path, NULL, NULL);
}

void read_config(const char *path) {
    bx_config_free(bx_read_config(path, NULL));
}

void read_image(const char *path) {
    (void)bx_read_image(path, NULL);
}

void read_onnx(const char *path) {
    bx_module *model = bx_onnx_load(path, NULL);
    (void)bx_forward(model, bx_ones(BX_SHAPE(1), NULL));
    bx_module_free(model);
}

/* With the split that lies in it. */
void read_folder(const char *path) {
    char split[BX_MAX_PATH];
    (void)snprintf(split, sizeof split, "%s/split.json", path);
    bx_dataset_free(
        bx_dataset_from_folder(path, BX_OPTS(dataset_images, .split = split, .skip_check = true)));
}

static void add_usage(cost *total, double sign) {
    struct rusage usage = {0};
    struct timespec time = {0};
    (void)getrusage(RUSAGE_SELF, &usage);
    (void)clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    total->seconds += sign * ((double)time.tv_sec + 1e-9 * (double)time.tv_nsec);
    total->megabytes += sign * (double)usage.ru_maxrss * 1024 / 1e6;
}

cost cost_of(file_reader reader, const char *path) {
    cost *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shared != MAP_FAILED);
    /* Memory that is free but still resident would be reused unseen. */
    assert_ok(bx_memory_trim(BX_CPU));
    (void)malloc_trim(0);
    pid_t child = fork();
    if (child == 0) {
        bx_set_threads(1);
        add_usage(shared, -1);
        bx_scope attempt = bxi_attempt_begin();
        reader(path);
        shared->status = bxi_attempt_end(attempt, shared->message, sizeof shared->message);
        add_usage(shared, 1);
        _exit(0);
    }
    int ending = -1;
    require(child > 0 && waitpid(child, &ending, 0) == child && ending == 0);
    cost result = *shared;
    (void)munmap(shared, sizeof *shared);
    return result;
}

bool costs_are_true(void) {
#ifdef TEST_IS_SLOWED
    return false;
#else
    return true;
#endif
}
