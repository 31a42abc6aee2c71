/* What the parts of borax-fuzz share. */
#ifndef BORAX_TESTS_FUZZ_H
#define BORAX_TESTS_FUZZ_H

#include <borax/base.h>

/* Each uses the bytes as the library's callers would, and leaves any error in the innermost scope. */
void use_onnx(const uint8_t *data, size_t size);
void use_config(const uint8_t *data, size_t size);
void use_keys(const uint8_t *data, size_t size);
void use_split(const uint8_t *data, size_t size);
void use_image_table(const uint8_t *data, size_t size);
void use_label_map(const uint8_t *data, size_t size);
void use_checkpoint(const uint8_t *data, size_t size);

/* Adds a real split or checkpoint to a corpus. They must match the data that their targets make. */
void seed_split(const char *file);
void seed_checkpoint(const char *file);

/* An input being mutated in place, and the state of the choices made for it. */
typedef struct mutation {
    uint8_t *data;
    size_t size, capacity;
    uint64_t random;
} mutation;

/* A number below `count`, which is not zero. */
size_t choose(mutation *m, size_t count);

/* Small, or at the edge of some integer type. */
int64_t choose_integer(mutation *m);

/* Each makes a change that keeps the format's framing, or gives false. */
bool mutate_text(mutation *m);
bool mutate_safetensors(mutation *m);
bool mutate_onnx(mutation *m);

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

#endif
