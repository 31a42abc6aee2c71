/* libFuzzer's entry points. It passes over arguments that start with two dashes, so those are ours. */
#include "fuzz/fuzz.h"
#include "io/readers.h"

#include "base/scope.h"
#include "formats/parsers.h"

#include <borax/device.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

#define MEMORY_LIMIT ((size_t)48 << 20)

typedef struct target {
    const char *format;
    bool (*mutate)(mutation *m);
    void (*use)(const uint8_t *data, size_t size); /* follows the parser, if that succeeds */
    const char *parser;                            /* if it is another format's */
    void (*seed)(const char *path);
} target;

static void use_entry(const uint8_t *data, size_t size) {
    bxi_input input = bxi_memory_input("input", data, size);
    bx_dict *dict = bx_dict_new();
    if (dict) (void)bxi_parse_torch(&input, "optimizer.state.0", dict);
    bx_dict_free(dict);
}

static void use_mask(const uint8_t *data, size_t size) {
    (void)bx_decode_image(data, size, BX_OPTS(decode_image, .pixels = BX_PIXELS_INDICES));
}

static const target targets[] = {
    {"safetensors", mutate_safetensors},
    {"torch", NULL, use_entry},
    {"npy", mutate_text},
    {"idx"},
    {"csv", mutate_text},
    {"exif"},
    {"image", NULL, use_mask},
    {"onnx", mutate_onnx, use_onnx},
    {"config", mutate_text, use_config},
    {"processor", mutate_text},
    {"transformers", mutate_text, use_config},
    {"shards", mutate_text},
    {"coco", mutate_text},
    {"voc", mutate_text},
    {"yolo", mutate_text},
    {"yolo_labels", mutate_text},
    {"keys", mutate_text, use_keys, ""},
    {"split", mutate_text, use_split, "", seed_split},
    {"image_table", mutate_text, use_image_table, ""},
    {"label_map", mutate_text, use_label_map, ""},
    {"checkpoint", mutate_safetensors, use_checkpoint, "safetensors", seed_checkpoint},
};

static const target *chosen;

static const char *option(char **arguments, const char *prefix) {
    for (; *arguments; arguments++)
        if (strncmp(*arguments, prefix, strlen(prefix)) == 0) return *arguments + strlen(prefix);
    return NULL;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc;
    const char *format = option(*argv, "--format="), *seed = option(*argv, "--write-seed=");
    for (size_t i = 0; format && i < BXI_COUNT(targets); i++)
        if (strcmp(targets[i].format, format) == 0) chosen = &targets[i];
    if (!chosen || (seed && !chosen->seed)) {
        (void)fputs("usage: borax-fuzz --format=NAME [--write-seed=FILE] [libFuzzer's arguments]\n", stderr);
        exit(2);
    }
    bx_set_threads(1);
    bx_memory_set_limit(BX_CPU, MEMORY_LIMIT);
    if (!seed) return 0;
    chosen->seed(seed);
    exit(0);
}

static void expect(bool holds, bx_status status, const char *message) {
    if (holds && !strchr(message, '\n')) return;
    (void)fprintf(stderr, "status %d: %s\n", status, message);
    abort();
}

/* Besides a crash, a finding is an error of several lines, or one from a parser that does not blame the file.
 */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char message[1024] = "";
    const char *parser = chosen->parser ? chosen->parser : chosen->format;
    bx_status status = *parser ? parse_as(parser, data, size, message, sizeof message) : BX_OK;
    expect(status == BX_OK || status == BX_ERROR_FORMAT || status == BX_ERROR_UNSUPPORTED, status, message);
    if (status != BX_OK || !chosen->use) return 0;
    bx_scope attempt = bxi_attempt_begin();
    chosen->use(data, size);
    status = bxi_attempt_end(attempt, message, sizeof message);
    expect(true, status, message);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    mutation m = {data, size, capacity, seed};
    return chosen->mutate && choose(&m, 4) && chosen->mutate(&m) ? m.size
                                                                 : LLVMFuzzerMutate(data, size, capacity);
}
