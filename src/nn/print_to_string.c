/* The library's printers, with a string in place of their stream. */
#include "base/memory.h"
#include "base/scope.h"

#include <borax/bindings.h>

#include <string.h>

struct bx_string {
    char *text;
    size_t length, capacity;
};

/* A string that is being written. */
typedef struct capture {
    bx_scope scope;
    bx_string *string;
    FILE *stream; /* NULL on failure */
} capture;

static ssize_t append(void *cookie, const char *bytes, size_t count) {
    bx_string *self = cookie;
    if (bxi_reserve(&self->text, &self->capacity, self->length + count + 1, 1)) return 0;
    memcpy(self->text + self->length, bytes, count);
    self->length += count;
    self->text[self->length] = '\0';
    return (ssize_t)count;
}

static capture begin(void) {
    capture self = {.scope = bx_scope_begin(), .string = bxi_calloc(1, sizeof(bx_string))};
    if (self.string) self.stream = fopencookie(self.string, "w", (cookie_io_functions_t){.write = append});
    if (self.string && !self.stream) bxi_raise_out_of_memory();
    return self;
}

static bx_string *finish(capture self) {
    /* A write that fails has raised its own error. */
    if (self.stream) (void)fclose(self.stream);
    if (bxi_scope_finish(self.scope) == BX_OK) return self.string;
    bx_string_free(self.string);
    return NULL;
}

bx_string *bx_print_to_string(bx_tensor *x, const bx_print_opts *opts) {
    capture into = begin();
    if (into.stream) bx_print(x, into.stream, opts);
    return finish(into);
}

bx_string *bx_compiled_print_to_string(bx_compiled *compiled) {
    capture into = begin();
    if (into.stream) bx_compiled_print(compiled, into.stream);
    return finish(into);
}

bx_string *bx_profile_print_to_string(const bx_profile *profile) {
    capture into = begin();
    if (into.stream) bx_profile_print(profile, into.stream);
    return finish(into);
}

bx_string *bx_module_summary_to_string(bx_module *module, bx_list inputs,
                                       const bx_module_summary_opts *opts) {
    capture into = begin();
    if (into.stream) bx_module_summary(module, inputs, into.stream, opts);
    return finish(into);
}

const char *bx_string_text(const bx_string *string) {
    return string && string->text ? string->text : "";
}

void bx_string_free(bx_string *string) {
    if (string) free(string->text);
    free(string);
}
