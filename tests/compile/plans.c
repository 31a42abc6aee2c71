#include "compile/plans.h"

#include <stdlib.h>
#include <string.h>

static const char *const all_passes[] = {
    "share",          "dead-code",   "fold-norms", "thin-products", "layout",       "epilogues",
    "fold-constants", "split-loops", "fuse-loops", "mark-maxima",   "nest-buffers", "in-place",
    "batch-updates",  "scatters",    "patterns",   "join-products", "join-layers",  "quantized-products"};

static void run_trial(bx_list inputs, bx_tensor **outputs, void *context) {
    const trial *self = context;
    outputs[0] = self->f(inputs.items[0], self->captured);
}

static long number_before(const char *text, const char *marker) {
    const char *end = strstr(text, marker);
    if (!end) return 0;
    while (end > text && strchr("0123456789", end[-1])) end--;
    return strtol(end, NULL, 10);
}

void compile_with(trial *self, const char *wanted, plan_report *report) {
    char skipped[256] = "";
    for (size_t i = 0, used = 0; i < sizeof all_passes / sizeof *all_passes; i++)
        if (!strstr(wanted, all_passes[i]))
            used += (size_t)snprintf(skipped + used, sizeof skipped - used, "%s,", all_passes[i]);
    bx_compiled *compiled = bx_compile(run_trial, self, 1, BX_OPTS(compile, .skip_passes = skipped));
    bx_tensor *y;
    for (int i = 0; i < 2; i++) assert_ok(bx_call(compiled, BX_LIST(self->x), &y));
    assert_matches(y, self->f(self->x, self->captured));

    FILE *stream = fmemopen(report->text, sizeof report->text, "w");
    require(stream);
    assert_ok(bx_compiled_print(compiled, stream));
    require(fclose(stream) == 0);
    bx_compiled_free(compiled);
    report->launches = number_before(report->text, " launches in each call");
    report->arena_bytes = number_before(report->text, " bytes");
}
