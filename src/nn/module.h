/* The inside of a module, and the walk that every operation on a whole tree uses. */
#ifndef BORAX_NN_MODULE_H
#define BORAX_NN_MODULE_H

#include "base/map.h"
#include "core/variable.h"

#include <borax/module.h>

#define BXI_ALL_ROLES (BX_ROLE_PARAMETER | BX_ROLE_BUFFER | BX_ROLE_GENERATOR)

/* The value of a module's mode until someone sets it. It runs as BX_MODE_EVAL, but cannot be trained. */
#define BXI_MODE_UNSET (-1)

typedef struct bxi_slot {
    char *name;
    bx_tensor *variable; /* the module's own handle */
    bx_role role;
    bool optional;
    bx_init_opts init;
    atomic_bool is_used; /* a forward function has asked for it by name */
} bxi_slot;

typedef struct bxi_child {
    char *name;
    bx_module *module;
} bxi_child;

/* What bx_module_variables and bx_module_paths last gave for a set of roles. */
typedef struct bxi_listing {
    uint64_t revision;
    size_t count;
    bx_tensor **variables;
    char **paths;
} bxi_listing;

struct bx_module {
    bxi_object object;
    bxi_error *error;
    char *kind;
    char *name;      /* what errors call it: its name in its first parent */
    char *next_name; /* from bx_named, until a parent takes it */
    bx_module_opts opts;
    bool has_input_per_child, has_output_per_child; /* the counts in `opts` grow as children are added */
    void *config;
    bxi_flag *mode;
    bxi_slot *slots;
    size_t slot_count, slot_capacity;
    bxi_map slots_by_name; /* an imported model has all its variables in one module */
    bxi_child *children;
    size_t child_count, child_capacity;
    /* Optional: computes a parameter that has been replaced by others, or gives NULL. */
    bx_tensor *(*derive)(const bx_module *module, const char *name);
    /* Optional: makes a copy of the module own what the bytes of its config point to. It raises on failure.
     */
    void (*own_config)(bx_module *copy);

    /* When it last gained or lost a member, among all modules. The flag changes then too, to guard plans. */
    uint64_t revision;
    bxi_flag *edits;
    struct bxi_releases *releases;
    pthread_mutex_t listings_lock;
    bxi_listing listings[BXI_ALL_ROLES + 1];
};

/* Raises the error of this module alone, and one for NULL. */
bx_status bxi_module_check(const bx_module *module);

/* Makes the module carry the error that was just raised, unless it has one. Returns it. */
bx_module *bxi_module_poison(bx_module *module);

/* An error module for the error that was just raised. */
bx_module *bxi_module_error(void);

/* An error module for a constructor's bad argument. */
bx_module *bxi_module_reject(const char *kind, const char *format, ...) BXI_PRINTF(2);

/* bx_module_new for a layer with one input, one output and plain settings. */
#define BXI_LAYER(kind, function, settings)                                                                  \
    bx_module_new((kind), BX_OPTS(module, .forward = (function), BX_CONFIG(settings)))

/* The slot of the variable at a path, or NULL. `owner` may be NULL. */
bxi_slot *bxi_module_slot(const bx_module *module, const char *path, bx_module **owner);

/* For one of the module's own slots. */
bx_status bxi_module_rename_slot(bx_module *module, bxi_slot *slot, const char *name);

/* Has a plan that is being traced depend on which members the module has. */
void bxi_module_note_use(const bx_module *module);

void bxi_module_remove_child(bx_module *module, size_t index);
void bxi_listing_clear(bxi_listing *listing);

/* Has the tree's batch norms take their statistics over the peers, whose group they retain. */
struct bxi_peers;
bx_status bxi_module_set_peers(bx_module *root, struct bxi_peers *peers);

/* ---- Names in errors ---- */

typedef enum bxi_look_for {
    BXI_LOOK_FOR_LAYER,
    BXI_LOOK_FOR_VARIABLE
} bxi_look_for;

/* For a path that the module lacks: remembers it for the error that the NULL may cause, or refuses it now. */
void bxi_module_note_miss(const bx_module *module, const char *path, bxi_look_for wanted);
bx_status bxi_module_refuse_path(const bx_module *module, const char *path, bxi_look_for wanted);

/*
 * Refuses a forward function that, since the mark, asked for a variable that is absent, if it has never asked
 * for the one with nearly that name. Ops would take the NULL for an optional tensor, such as a bias.
 */
void bxi_module_check_misses(const bx_module *module, size_t mark);

/* Writes the path from `ancestor` down to `module`. False if it is not below it. */
bool bxi_module_path_to(const bx_module *ancestor, const bx_module *module, char *path, size_t capacity);

/* The outermost module that is running in this context, or NULL. */
bx_module *bxi_module_running(void);

/* ---- Modes ---- */

/* The mode of each module in a tree, unset ones too, in memory that the scope frees. NULL on failure. */
const int *bxi_module_save_modes(bx_module *root);

/* For the same tree, with the same modules. NULL does nothing. */
void bxi_module_restore_modes(bx_module *root, const int *modes);

/* Leaves a tree as a new one is: it runs in BX_MODE_EVAL, and a step on it is refused until its mode is set.
 */
void bxi_module_unset_mode(bx_module *root);

/* Whether a forward pass through this parameter's model depended on a mode that is still unset. */
bool bxi_ran_without_a_mode(bxi_variable *parameter);

/* ---- Optimisers ---- */

/* While there is none, building a large model need not search it for their parameters at every step. */
extern atomic_long bxi_live_optimizers;

/* Tells the optimisers of a tree's parameters of a parameter, or of a module's, that is about to join it. */
bx_status bxi_announce_parameter(const bx_module *tree, bxi_newcomer newcomer);
bx_status bxi_announce_module(const bx_module *tree, const bx_module *newcomer, bool replaces);

/* ---- Walking ---- */

/* Visits each module, parents first, with its path. It stops at an error module or a visitor's error. */
typedef bx_status (*bxi_visitor)(bx_module *module, const char *path, void *context);
bx_status bxi_module_walk(bx_module *root, bxi_visitor visit, void *context);

/* "parent.name", or whichever of the two is not empty, for the caller to free. */
char *bxi_join_path(const char *parent, const char *name);

typedef struct bxi_member {
    char *path;
    bxi_slot *slot;
    size_t first; /* the earliest member with the same variable; its own index if it is that one */
} bxi_member;

/* A tree's variables, each under every path that it has. */
typedef struct bxi_members {
    bxi_member *items;
    size_t count, capacity;
    unsigned roles;
    bxi_map by_path, by_variable;
} bxi_members;

/* Clear the result whether or not this succeeds. */
bx_status bxi_members_collect(bxi_members *members, bx_module *root, unsigned roles);
void bxi_members_clear(bxi_members *members);

/* The index of the member with a path, or the count if there is none. */
size_t bxi_members_find(const bxi_members *members, const char *path);

/* ---- Values ---- */

/* False until the variable is first initialised, loaded or assigned. */
bool bxi_has_value(const bx_tensor *variable);

/* What bx_module_init would give the member. */
bx_tensor *bxi_initial_value(const bxi_member *member, uint64_t seed);

/* `value` with that dtype and device and the variable's layout, ready to be rebound. NULL on failure. */
bxi_value *bxi_prepare_for(const bx_tensor *variable, bx_tensor *value, bx_dtype dtype, bx_device device);

/*
 * Gives each variable the value that `prepare` makes for it or, if any of those fails, changes none. NULL
 * with no error leaves a variable as it is. Each call has a scope of its own, and no transform sees it.
 */
typedef bxi_value *(*bxi_preparer)(const bxi_member *member, void *context);
bx_status bxi_members_rebind(const bxi_members *members, bxi_preparer prepare, void *context);

/* ---- Watching a forward pass ---- */

/* One without `is_watching` needs only `leave`. While a thread has another, modules may run without values.
 */
typedef struct bxi_observer {
    void (*enter)(struct bxi_observer *observer, bx_module *module);
    void (*leave)(struct bxi_observer *observer, const bx_module *module, const bx_tensor *output);
    void (*step)(struct bxi_observer *observer, const bx_layer_info *step);
    bxi_flag *is_watching; /* cleared afterwards, so that no plan traced without values is used again */
} bxi_observer;

/* Returns the previous one. */
bxi_observer *bxi_set_observer(bxi_observer *observer);

/* Tells any observer of a part of the running module that is not a module itself. The strings outlive it. */
void bxi_observe_step(const char *name, const char *kind, int64_t parameters, const bx_tensor *output);

/* bx_module_restore, with a name for the dictionary in errors. */
bx_status bxi_module_restore(bx_module *module, const bx_dict *dict, const bx_module_state_opts *opts,
                             const char *source);

/*
 * The prefix under which a dictionary holds the tree's variables, in memory that the scope frees. It is ""
 * unless the keys lie inside a wrapper. NULL, with an error that names them, if several fit.
 */
const char *bxi_module_find_prefix(bx_module *module, const bx_dict *dict, const bx_module_state_opts *opts,
                                   const char *source);

/* A key without the prefixes that PyTorch's wrappers add. It points into `key`. */
const char *bxi_unwrapped_key(const char *key);

#endif
