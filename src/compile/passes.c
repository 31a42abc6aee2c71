#include "compile/passes.h"

#include "compile/graph/rewrite.h"

/* A pass works on ops or on launches. One without a name always runs. */
typedef struct pass {
    const char *name;
    bxi_graph *(*on_graph)(const bxi_graph *graph);
    bx_status (*on_schedule)(bxi_schedule *schedule);
} pass;

static const pass passes[] = {
    {"share", bxi_pass_share},
    {NULL, bxi_pass_expand},
    {"dead-code", bxi_pass_dead_code},
    {"patterns", bxi_pass_patterns},
    {"fold-norms", bxi_pass_fold_norms},
    {"dead-code", bxi_pass_dead_code},
    {"quantized-products", bxi_pass_quantised_products},
    {"dead-code", bxi_pass_dead_code},
    {"thin-products", bxi_pass_thin_products},
    {"join-products", bxi_pass_join_products},
    {"layout", bxi_pass_layout},
    {"scatters", bxi_pass_scatters},
    {"dead-code", bxi_pass_dead_code},
    {"fold-constants", .on_schedule = bxi_pass_fold_constants},
    {"split-loops", .on_schedule = bxi_pass_split_loops},
    {"fuse-loops", .on_schedule = bxi_pass_fuse_loops},
    {"epilogues", .on_schedule = bxi_pass_peel_sums},
    {NULL, .on_schedule = bxi_keep_folded_values},
    {"mark-maxima", .on_schedule = bxi_pass_mark_maxima},
    {"nest-buffers", .on_schedule = bxi_pass_nest_buffers},
    {"epilogues", .on_schedule = bxi_pass_fuse_epilogues},
    {"join-layers", .on_schedule = bxi_pass_join_layers},
    {"epilogues", .on_schedule = bxi_pass_fuse_prologues},
    {NULL, .on_schedule = bxi_add_assignments},
    {"in-place", .on_schedule = bxi_pass_in_place},
    {"batch-updates", .on_schedule = bxi_pass_batch_updates},
    {NULL, .on_schedule = bxi_tune_products},
    {NULL, .on_schedule = bxi_plan_memory},
};

static bool spells(const char *text, size_t length, const char *word) {
    return strlen(word) == length && !strncmp(text, word, length);
}

bx_status bxi_parse_passes(const char *names, bxi_pass_set *skipped) {
    *skipped = 0;
    for (const char *next = names; next && *(next += strspn(next, ", "));) {
        size_t length = strcspn(next, ", ");
        bxi_pass_set named = 0;
        for (size_t i = 0; i < BXI_COUNT(passes); i++)
            if (passes[i].name && (spells(next, length, passes[i].name) || spells(next, length, "all")))
                named |= 1U << i;
        if (!named) return bxi_fail(BX_ERROR_ARGUMENT, "there is no pass named '%.*s'", (int)length, next);
        *skipped |= named;
        next += length;
    }
    return BX_OK;
}

bxi_schedule *bxi_compile_graph(bxi_graph *trace, bxi_pass_set skipped) {
    bxi_graph *graph = bxi_retain(trace);
    bxi_schedule *schedule = NULL;
    bx_status status = BX_OK;
    for (size_t i = 0; i < BXI_COUNT(passes) && status == BX_OK; i++) {
        if (skipped >> i & 1U) continue;
        bx_scope scope = bx_scope_begin();
        if (passes[i].on_graph) {
            bxi_graph *rewritten = passes[i].on_graph(graph);
            bxi_release(graph);
            graph = rewritten;
        } else if (schedule || (schedule = bxi_lower(graph))) {
            passes[i].on_schedule(schedule);
        }
        status = bxi_scope_finish(scope);
    }
    bxi_release(graph);
    if (status == BX_OK) return schedule;
    bxi_schedule_free(schedule);
    return NULL;
}
