/* Checking an export by importing it again. */
#ifndef BORAX_TESTS_EXPORTING_H
#define BORAX_TESTS_EXPORTING_H

#include "support/tensors.h"

typedef struct export_case {
    const char *name;
    bx_function function;
    void *context;
    size_t output_count;
    const bx_list *calls; /* the inputs of each call that is compared; the first are the examples */
    size_t call_count;
} export_case;

/*
 * Compares the file's results with the function's. If BORAX_EXPORT_CASES names a folder, the file and those
 * results go there too, for `scripts/parity export` to give to ONNX Runtime.
 */
void assert_file_matches(const export_case *subject, const char *path);

/* Exports the function, and checks the file so. If the export is refused, `refusal` gets the message. */
bool exports_and_matches(const export_case *subject, const bx_onnx_export_opts *opts, char *refusal,
                         size_t capacity);

#endif
