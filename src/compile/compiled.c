/* Compiled functions: a bounded cache of plans, and the workspaces of the calls in flight. */
#include "base/memory.h"
#include "base/options.h"
#include "base/releases.h"
#include "compile/graph/literals.h"
#include "compile/passes.h"
#include "compile/print.h"
#include "compile/runtime/executable.h"
#include "compile/runtime/guard.h"
#include "compile/runtime/popularity.h"
#include "core/execute.h"
#include "ops/quantise.h"
#include "transform/callback.h"

#include <borax/bindings.h>
#include <borax/compile.h>

enum {
    DEFAULT_PLANS = 16
};

typedef struct plan {
    bxi_object object;
    bxi_signature signature;
    bxi_graph *trace;
    _Atomic(bxi_executable *) executable; /* made by the first call outside any transform */
    bxi_literals literals;                /* that it has built in */
    _Atomic(bxi_executable *) general;    /* takes over for good once one of those changes */
    struct plan *older;
} plan;

struct bx_compiled {
    bx_function f;
    void *context;
    size_t output_count, most_plans;
    bxi_pass_set skipped;
    pthread_mutex_t building; /* so that threads that arrive together trace and compile once */
    pthread_mutex_t lock;     /* guards the lists, the counts and the flag */
    plan *plans;
    bxi_workspace *idle;
    bool has_overflowed;
    atomic_uint_fast64_t calls, traces;
    atomic_bool may_run_eagerly;
    bxi_popularity popularity;
    bxi_releases *releases;
};

/* ---- Plans ---- */

static void destroy_plan(void *object) {
    plan *self = object;
    bxi_executable_free(self->executable);
    bxi_executable_free(self->general);
    free(self->literals.items);
    bxi_release(self->trace);
    free(self->signature.inputs);
    free(self);
}

static void release_plans(plan *newest) {
    while (newest) {
        plan *older = newest->older;
        bxi_release(newest);
        newest = older;
    }
}

/* A new reference, or NULL. */
static plan *find_plan(bx_compiled *self, const bxi_signature *signature) {
    pthread_mutex_lock(&self->lock);
    plan **link = &self->plans;
    while (*link && ((*link)->signature.bytes != signature->bytes ||
                     memcmp((*link)->signature.inputs, signature->inputs, signature->bytes) != 0 ||
                     !bxi_guards_hold((*link)->trace)))
        link = &(*link)->older;
    plan *found = bxi_retain(*link);
    if (found) {
        *link = found->older;
        found->older = self->plans;
        self->plans = found;
    }
    pthread_mutex_unlock(&self->lock);
    return found;
}

static void warn_of_overflow(bx_compiled *self) {
    pthread_mutex_lock(&self->lock);
    bool is_first = !self->has_overflowed;
    self->has_overflowed = true;
    pthread_mutex_unlock(&self->lock);
    if (is_first)
        bxi_log(
            BX_LOG_WARNING,
            "a compiled function has outgrown its %zu plans, so some calls will be slow: pad inputs to a few "
            "shapes, pass a changing number as a tensor rather than a bx_scalar, or raise max_plans",
            self->most_plans);
}

static void remember_plan(bx_compiled *self, plan *fresh) {
    pthread_mutex_lock(&self->lock);
    fresh->older = self->plans;
    self->plans = bxi_retain(fresh);
    plan **link = &self->plans;
    for (size_t kept = 0; *link && kept < self->most_plans; kept++) link = &(*link)->older;
    plan *dropped = *link;
    *link = NULL;
    pthread_mutex_unlock(&self->lock);
    if (dropped) warn_of_overflow(self);
    release_plans(dropped);
}

static bxi_graph *trace(const bx_compiled *self, bx_list inputs) {
    return bxi_graph_record(self->f, self->context, inputs, self->output_count, "traced by bx_compile",
                            "return it from the callback, or run the callback eagerly");
}

/* Such a trace is of no use once the transform that it took a value from has ended. */
static bool captures_a_symbol(const bxi_graph *graph) {
    for (size_t i = 0; i < graph->value_count; i++)
        if (graph->values[i].captured && graph->values[i].captured->kind == BXI_VALUE_SYMBOLIC) return true;
    return false;
}

/* Ranks must agree on how they run their collectives, and only a plan multiplies quantised numbers as such.
 */
static bool needs_a_plan(const bxi_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const bxi_op *op = graph->nodes[i]->op;
        if (op && (op->flags & BXI_OP_EFFECT || op == &bxi_op_dequantise)) return true;
    }
    return false;
}

static plan *create_plan(bx_compiled *self, const bxi_signature *signature, bx_list inputs) {
    plan *fresh = bxi_calloc(1, sizeof *fresh);
    if (!fresh) return NULL;
    bxi_object_init(&fresh->object, destroy_plan);
    fresh->signature = (bxi_signature){signature->bytes, bxi_memdup(signature->inputs, signature->bytes)};
    if (!fresh->signature.inputs || !(fresh->trace = trace(self, inputs))) {
        bxi_release(fresh);
        return NULL;
    }
    self->traces++;
    if (needs_a_plan(fresh->trace)) self->may_run_eagerly = false;
    if (!captures_a_symbol(fresh->trace)) remember_plan(self, fresh);
    return fresh;
}

static void check_against_new_trace(const bx_compiled *self, const plan *found, bx_list inputs) {
    bxi_graph *now = trace(self, inputs);
    if (now) bxi_check_same_trace(found->trace, now);
    bxi_release(now);
}

/* Counts the call, and says whether a plan made for it would only push out one that is as useful. */
static bool is_rare(bx_compiled *self, const bxi_signature *signature) {
    pthread_mutex_lock(&self->lock);
    bxi_count_call(&self->popularity, signature);
    const plan *oldest = self->plans;
    for (size_t kept = 1; oldest && kept < self->most_plans; kept++) oldest = oldest->older;
    bool rare = oldest && !bxi_deserves_plan(&self->popularity, signature, &oldest->signature);
    pthread_mutex_unlock(&self->lock);
    return rare;
}

/* NULL on failure, and for a call that had better run eagerly. */
static plan *plan_for(bx_compiled *self, bx_list inputs) {
    bxi_signature signature;
    if (bxi_signature_of(inputs, &signature)) return NULL;
    plan *found = find_plan(self, &signature);
    if (self->may_run_eagerly && is_rare(self, &signature) && !found && !bx_get_deterministic()) {
        warn_of_overflow(self);
        return NULL;
    }
    if (found && !bxi_debug_enabled()) return found;
    pthread_mutex_lock(&self->building);
    if (found)
        check_against_new_trace(self, found, inputs);
    else if (!(found = find_plan(self, &signature)))
        found = create_plan(self, &signature, inputs);
    pthread_mutex_unlock(&self->building);
    return found;
}

static bxi_executable *latest_executable(const plan *self) {
    return self->general ? self->general : self->executable;
}

static bxi_executable *executable_for(bx_compiled *self, plan *chosen) {
    if (chosen->general || (chosen->executable && bxi_literals_hold(chosen->trace, &chosen->literals)))
        return latest_executable(chosen);
    pthread_mutex_lock(&self->building);
    if (!chosen->executable) {
        bxi_graph *graph = bxi_build_in_literals(chosen->trace, &chosen->literals);
        if (graph) chosen->executable = bxi_executable_create(bxi_compile_graph(graph, self->skipped));
        bxi_release(graph);
    } else if (!chosen->general && !bxi_literals_hold(chosen->trace, &chosen->literals) && !bxi_failed()) {
        chosen->general = bxi_executable_create(bxi_compile_graph(chosen->trace, self->skipped));
    }
    pthread_mutex_unlock(&self->building);
    return bxi_failed() ? NULL : latest_executable(chosen);
}

/* ---- Calls ---- */

static void run(bx_compiled *self, bxi_executable *executable, bx_list inputs, bx_tensor **outputs) {
    pthread_mutex_lock(&self->lock);
    bxi_workspace *workspace = self->idle;
    if (workspace) self->idle = workspace->next;
    plan *donor = self->plans;
    while (donor && (!donor->executable || donor->executable == executable)) donor = donor->older;
    bxi_retain(donor);
    pthread_mutex_unlock(&self->lock);
    if (!workspace) workspace = bxi_workspace_create(self->most_plans);
    if (workspace)
        bxi_executable_run(executable, donor ? donor->executable : NULL, workspace, inputs, outputs);
    bxi_release(donor);
    if (!workspace) return;

    pthread_mutex_lock(&self->lock);
    workspace->next = self->idle;
    self->idle = workspace;
    pthread_mutex_unlock(&self->lock);
}

/* The callback never runs in two threads at once. */
static void run_eagerly(bx_compiled *self, bx_list inputs, bx_tensor **outputs) {
    atomic_fetch_add_explicit(&self->calls, 1, memory_order_relaxed);
    pthread_mutex_lock(&self->building);
    bxi_run_callback(self->f, self->context, inputs, outputs, self->output_count);
    pthread_mutex_unlock(&self->building);
}

/* A plan binds its inputs by address, so those that take no memory are given some. */
static bx_list with_memory(bx_list inputs) {
    bx_tensor **stored = bxi_scope_tensors(inputs.count);
    for (size_t i = 0; stored && i < inputs.count; i++) {
        bx_tensor *x = inputs.items[i];
        bool has_memory = x->variable || bxi_is_number(x) || x->value->kind == BXI_VALUE_STORED;
        stored[i] = has_memory ? x : bx_to_layout(x, BX_LAYOUT_ROW_MAJOR);
    }
    return (bx_list){inputs.count, stored};
}

bx_status bx_call(bx_compiled *compiled, bx_list inputs, bx_tensor **outputs) {
    size_t count = compiled ? compiled->output_count : outputs != NULL;
    bx_scope scope = bxi_enter_transform("call", true, inputs, outputs, count);
    if (!compiled) bxi_raise(BX_ERROR_ARGUMENT, "the compiled function is NULL: bx_compile failed");
    bool is_transformed = bxi_context.top || bxi_context.sink;
    if (!bxi_failed() && !is_transformed) inputs = with_memory(inputs);
    plan *chosen = !compiled || bxi_failed() ? NULL : plan_for(compiled, inputs);
    if (chosen && !bxi_failed()) {
        atomic_fetch_add_explicit(&compiled->calls, 1, memory_order_relaxed);
        bxi_repeat_flag_changes(chosen->trace);
        if (is_transformed || (!chosen->executable && captures_a_symbol(chosen->trace)))
            bxi_graph_replay(&(bxi_replay){chosen->trace}, inputs, outputs);
        else if (executable_for(compiled, chosen))
            run(compiled, latest_executable(chosen), inputs, outputs);
        if (!is_transformed && !bxi_failed()) bxi_graph_note_lineage(chosen->trace, inputs, outputs);
    } else if (compiled && !bxi_failed()) {
        run_eagerly(compiled, inputs, outputs);
    }
    bxi_release(chosen);
    return bxi_return_results(scope, outputs, count);
}

/* ---- The rest ---- */

bx_compiled *bx_compile(bx_function f, void *context, size_t output_count, const bx_compile_opts *opts) {
    bx_scope scope = bxi_enter_transform("compile", f, BX_NO_TENSORS, NULL, 0);
    bx_compile_opts options;
    bxi_pass_set skipped = 0;
    bool is_valid =
        !bxi_failed() && !BXI_READ_OPTIONS(options, opts) &&
        !bxi_parse_passes(options.skip_passes ? options.skip_passes : getenv("BORAX_SKIP_PASSES"), &skipped);
    bx_compiled *self = is_valid ? bxi_malloc(sizeof *self) : NULL;
    if (self)
        *self = (bx_compiled){f,
                              context,
                              output_count,
                              options.max_plans ? options.max_plans : DEFAULT_PLANS,
                              skipped,
                              PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
                              PTHREAD_MUTEX_INITIALIZER,
                              .may_run_eagerly = !options.max_plans};
    bxi_scope_finish(scope);
    return self;
}

bx_status bx_compiled_describe(bx_compiled *compiled, bx_compiled_info *info) {
    if (!compiled) return bxi_fail(BX_ERROR_ARGUMENT, "compiled_describe: the compiled function is NULL");
    bx_compiled_info now = {sizeof now, compiled->calls, compiled->traces};
    pthread_mutex_lock(&compiled->lock);
    for (const plan *kept = compiled->plans; kept; kept = kept->older) now.plans++;
    pthread_mutex_unlock(&compiled->lock);
    return bxi_write_result(info, &now, sizeof now);
}

bx_status bx_compiled_print(bx_compiled *compiled, FILE *stream) {
    bx_scope scope = bxi_scope_begin_op("compiled_print");
    if (!compiled || !stream) {
        bxi_raise(BX_ERROR_ARGUMENT, "the %s is NULL", compiled ? "stream" : "compiled function");
        return bxi_scope_finish(scope);
    }
    pthread_mutex_lock(&compiled->lock);
    plan *newest = bxi_retain(compiled->plans);
    pthread_mutex_unlock(&compiled->lock);

    bxi_text text = {0};
    const bxi_executable *executable = newest ? latest_executable(newest) : NULL;
    bxi_text_printf(&text, newest ? "ops:\n" : "no plan yet\n");
    if (newest) bxi_print_graph(&text, executable ? executable->schedule->graph : newest->trace);
    if (executable) {
        bxi_text_printf(&text, "launches (arrays are name:dtype/strides):\n");
        bxi_print_schedule(&text, executable->schedule);
    }
    bxi_release(newest);
    char *whole = bxi_text_finish(&text);
    if (whole && fputs(whole, stream) < 0) bxi_raise(BX_ERROR_FILE, "the stream cannot be written");
    free(whole);
    return bxi_scope_finish(scope);
}

bx_status bx_compiled_on_free(bx_compiled *compiled, bx_release release, void *context) {
    return bxi_releases_add(compiled ? &compiled->releases : NULL, release, context);
}

void bx_compiled_free(bx_compiled *compiled) {
    if (!compiled) return;
    while (compiled->idle) {
        bxi_workspace *workspace = compiled->idle;
        compiled->idle = workspace->next;
        bxi_workspace_free(workspace);
    }
    release_plans(compiled->plans);
    pthread_mutex_destroy(&compiled->building);
    pthread_mutex_destroy(&compiled->lock);
    bxi_release(compiled->releases);
    free(compiled);
}
