/* Variables, and the flags that a compiled plan depends on. */
#ifndef BORAX_CORE_VARIABLE_H
#define BORAX_CORE_VARIABLE_H

#include "core/tensor.h"

/* A setting, such as a module's mode, whose value guards any plan that read it while tracing. Counted. */
typedef struct bxi_flag {
    bxi_object object;
    atomic_int value;
} bxi_flag;

bxi_flag *bxi_flag_create(int value);
int bxi_flag_read(bxi_flag *flag);

/* Reads it first, so that a plan is guarded by what its callback found, and not by what the callback set. */
void bxi_flag_set(bxi_flag *flag, int value);

/* A parameter that joined a module after an optimiser had taken the module's others. */
typedef struct bxi_newcomer {
    struct bxi_variable *variable; /* counted */
    bool replaces;                 /* it took the place of a member */
} bxi_newcomer;

/* The part of an optimiser that modules can reach, through its parameters. */
typedef struct bxi_optimizer_link {
    bxi_flag *holds_averages; /* the parameters have been swapped with their averages */
    bxi_newcomer *newcomers;
    size_t newcomer_count, newcomer_capacity;
} bxi_optimizer_link;

typedef struct bxi_variable {
    bxi_object object;
    uint64_t id;
    bxi_array array; /* the dtype, device, shape and dense strides that assignments keep; no storage */
    bxi_flag *frozen;
    bxi_object
        *stand_in; /* for products with this weight, as when it is quantised: see ops/layer.h. Or NULL */
    pthread_mutex_t lock; /* guards `value`, and its storage while that is written in place */
    bxi_value *value;
    atomic_uint_fast64_t version;
    /* The earliest entry of core/lineage.h that can have read the value of version `first_read_version`. */
    atomic_uint_fast64_t first_read, first_read_version;
    bool is_literal; /* a float of rank 0 that stands for a number in a model's source; plans may build it in
                      */

    /* For refusing steps that would silently go wrong. */
    atomic_int optimizer_count;
    _Atomic(bxi_optimizer_link *) optimizer; /* the latest that took it, or NULL */
    _Atomic(bxi_flag *) unset_mode; /* counted, and guarded by `lock`: see bx_module_mode. Usually NULL */
} bxi_variable;

/* The earliest entry of core/lineage.h that can have read the present value, or zero if nothing has. */
static inline uint64_t bxi_variable_first_read(const bxi_variable *variable) {
    return variable->first_read_version == variable->version ? variable->first_read : 0;
}

/* bxi_variable_read does this itself. */
void bxi_variable_note_read(bxi_variable *variable);

bx_tensor *bxi_tensor_of_variable(bxi_variable *variable);

/*
 * A variable that reads as zeros and has no memory until it is assigned, for weights about to be loaded.
 * The caller frees it.
 */
bx_tensor *bxi_variable_placeholder(bx_dtype dtype, bx_device device, const bx_shape *shape);

/*
 * The value as the transforms in force see it; a new reference, or NULL. It has the variable's identity, so
 * it must not reach a user, whose old snapshot would then collect the variable's gradient.
 */
bxi_value *bxi_variable_read(bxi_variable *variable);

/* The value in memory, whatever transforms are in force. A new reference. */
bxi_value *bxi_variable_current(bxi_variable *variable);

/* `x` itself, or for a variable a handle on bxi_variable_read. */
static inline bx_tensor *bxi_resolve(bx_tensor *x) {
    return x->variable ? bxi_tensor_adopt(bxi_variable_read(x->variable)) : x;
}

/* A number that changes whenever the value may have. */
uint64_t bxi_variable_stamp(bxi_variable *variable);

/* The checks of bx_assign, for callers that validate everything before they change anything. */
bx_status bxi_check_assignable(const bx_tensor *variable, const bx_tensor *value);

/* Assigns through the transforms in force a value that is known to fit. */
bx_status bxi_variable_write(bxi_variable *variable, bx_tensor *value);

/*
 * Changing a variable's dtype, device or layout takes two steps, so that many can change together or not at
 * all. The first makes a value that it can hold, sharing memory where it can; the second takes that over and
 * cannot fail.
 */
bxi_value *bxi_variable_prepare(bx_tensor *value);
void bxi_variable_rebind(bxi_variable *variable, bxi_value *prepared);

/* With the lock held: gives the variable memory that nobody else sees, copying its value there if it must. */
bx_status bxi_variable_make_writable(bxi_variable *variable);

/* Whether an error about this identity or storage is about the variable. */
bool bxi_variable_matches(bxi_variable *variable, uint64_t id, const void *storage);

#endif
