/*
 * One op for scans, loops and branches: a recorded body, run again and again. Its inputs are the carried
 * values, those that are scanned, and those that stay fixed; its outputs the carried values, and the stacks.
 */
#ifndef BORAX_COMPILE_CONTROL_REPEAT_H
#define BORAX_COMPILE_CONTROL_REPEAT_H

#include "ops/rules.h"
#include "transform/graph.h"

#include <borax/compile.h>

/* But for a scan, the first carried value is a rank-0 bool, and nothing is scanned or stacked. */
typedef enum bxi_repeat_kind {
    BXI_REPEAT_SCAN,
    BXI_REPEAT_WHILE,
    BXI_REPEAT_ONCE_IF,
} bxi_repeat_kind;

typedef struct bxi_repetition {
    bxi_repeat_kind kind;
    int64_t steps;
    bool reverse;
    size_t carried, scanned, stacked;
} bxi_repetition;

/* The op's payload. Variables that the callback writes are carried, and whatever else it uses is fixed. */
typedef struct bxi_repeated {
    bxi_object object;
    bxi_repetition form;
    size_t written, fixed;
    bxi_graph *graph;
    bool *is_fixed; /* by value: a capture that is an input of the op, and not a constant of the body */
    bx_compiled *compiled;
} bxi_repeated;

/* Records `f`, and applies the op to carried and scanned tensors. */
bx_status bxi_repeat(const bxi_repetition *form, bx_function f, void *context, bx_tensor *const *in,
                     bx_tensor **out);

/* One step, as a pure bx_function of a slice of the op's inputs, whose context is a bxi_repeated. */
void bxi_run_step_of(bx_list inputs, bx_tensor **outputs, void *body);

/* Each rule is another repetition. */
void bxi_repeat_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                    bx_tensor **grad_in);
void bxi_repeat_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out);
void bxi_repeat_vmap(const bxi_call *call, const bool *batched, int64_t size);

/* A list under construction, in memory that the scope frees. Adding does nothing if there was none. */
typedef struct bxi_tensor_list {
    size_t count;
    bx_tensor **items;
} bxi_tensor_list;

static inline bxi_tensor_list bxi_room_for(size_t capacity) {
    return (bxi_tensor_list){0, bxi_scope_tensors(capacity + 1)};
}

static inline void bxi_append_all(bxi_tensor_list *list, bx_tensor *const *tensors, size_t count) {
    for (size_t i = 0; list->items && i < count; i++) list->items[list->count++] = tensors[i];
}

static inline void bxi_append(bxi_tensor_list *list, bx_tensor *x) {
    bxi_append_all(list, &x, 1);
}

static inline bx_list bxi_as_list(bxi_tensor_list list) {
    return (bx_list){list.count, list.items};
}

#endif
