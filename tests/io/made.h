/* Files built piece by piece, and what reading one costs. For the tests of limits and of growth. */
#ifndef BORAX_TESTS_IO_MADE_H
#define BORAX_TESTS_IO_MADE_H

#include "io/files.h"

#include "base/text.h"

/* ---- Building. A call that takes a `part` empties it. ---- */

#define ADD(file, literal) bxi_text_append((file), BYTES(literal))
#define REPEAT(file, literal, times) add_repeated((file), BYTES(literal), (times))

void add_repeated(bxi_text *file, const void *bytes, size_t count, size_t times);
void add_little(bxi_text *file, uint64_t number, size_t width);
void add_big(bxi_text *file, uint64_t number, size_t width);
void add_part(bxi_text *file, bxi_text *part);

/* Writes the file, and then extends it by `zeros` bytes that take no room on disk. */
const char *save(bxi_text *part, size_t zeros);

const char *save_safetensors(bxi_text *header, size_t zeros);
const char *save_npy(const char *shape, size_t zeros);

/* What comes before the data's pickle in torch.save's older form. */
#define OLDER_FORM "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\3.}."

typedef struct archive {
    bxi_text file, directory;
    size_t count;
} archive;

/* The directory states `size`, whatever the part holds, and no checksum. */
void add_record(archive *zip, const char *name, bxi_text *part, size_t size, bool is_compressed);
void end_archive(archive *zip);

/* One member of a gzip file, `times` over. */
void add_gzipped(bxi_text *file, bxi_text *part, size_t times);

void add_png_chunk(bxi_text *file, const char *type, bxi_text *part);

/* Protocol buffers. */
void add_varint(bxi_text *message, uint64_t number);
void add_field(bxi_text *message, unsigned number, bxi_text *part);
void add_name(bxi_text *message, unsigned number, const char *prefix, size_t index);

/* A model of opset 13, whose graph gains the input v0 and the output that `last` numbers. */
const char *save_onnx(bxi_text *graph, size_t last);

/* ---- Reading ---- */

typedef void (*file_reader)(const char *path);

void read_weights(const char *path);
void read_npy(const char *path);
void read_idx(const char *path);
void read_csv_table(const char *path);
void read_config(const char *path);
void read_image(const char *path);
void read_onnx(const char *path); /* and runs it on one number */
void read_folder(const char *path);

typedef struct cost {
    bx_status status;
    char message[400];
    double seconds;   /* of the processor, so that a busy machine matters little */
    double megabytes; /* that the peak of resident memory rose by */
} cost;

/* In a process of its own, on one thread. */
cost cost_of(file_reader reader, const char *path);

/* False under a sanitizer or an emulator, whose own costs hide the reader's. */
bool costs_are_true(void);

#endif
