/* libFuzzer's entry points. It passes over arguments that start with two dashes, so one picks the parser. */
#include "io/readers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *format;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    char message[1024];
    for (int i = 1; i < *argc; i++)
        if (strncmp((*argv)[i], "--format=", 9) == 0) format = (*argv)[i] + 9;
    if (format && parse_as(format, "", 0, message, sizeof message) != BX_ERROR_ARGUMENT) return 0;
    (void)fputs("usage: borax-fuzz --format=NAME corpus/NAME [libFuzzer's options]\n", stderr);
    exit(2);
}

/* Besides a crash, a finding is any error that does not blame the file in one line. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char message[1024] = "";
    bx_status status = parse_as(format, data, size, message, sizeof message);
    if (status == BX_OK) return 0;
    if ((status == BX_ERROR_FORMAT || status == BX_ERROR_UNSUPPORTED) && !strchr(message, '\n')) return 0;
    (void)fprintf(stderr, "status %d: %s\n", status, message);
    abort();
}
