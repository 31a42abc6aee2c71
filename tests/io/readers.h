/* Every parser behind one signature, for the tests of damaged input and for the fuzzers. */
#ifndef BORAX_TESTS_IO_READERS_H
#define BORAX_TESTS_IO_READERS_H

#include <borax/base.h>

/*
 * Parses the bytes as "safetensors", "torch", "npy", "idx", "csv", "config", "exif", "image" or "onnx", uses
 * the result and frees it. Any error is cleared, after its message is copied to `message`.
 */
bx_status parse_as(const char *format, const void *data, size_t size, char *message, size_t capacity);

#endif
