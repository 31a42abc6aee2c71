/*
 * Modules: trees of named variables and children, each with a forward function.
 *
 * Building a module describes it and computes nothing. bx_module_init or bx_module_load then gives its
 * variables their values:
 *
 *     bx_module *model = bx_nn_chain(BX_MODULES(bx_nn_dense(4, 16, NULL), bx_nn_activation(bx_relu),
 *                                               bx_nn_dense(16, 3, NULL)));
 *     if (bx_module_init(model, 42) != BX_OK) return fail(bx_last_error());
 *     bx_tensor *y = bx_forward(model, x);
 *     bx_module_free(model);
 *
 * A constructor never returns NULL. On failure it returns an error module, which passes its error to whatever
 * it is added to or used by, so one check serves a whole model. No scope owns a module, but a parent owns its
 * children. A path joins names with dots: "layer1.0.conv1.weight".
 *
 * Many threads may run and query one module while none changes it. Initialising, loading or moving one is
 * BX_ERROR_TRANSFORM inside the callback of bx_compile or bx_checkpoint, where it would act only once.
 */
#ifndef BORAX_MODULE_H
#define BORAX_MODULE_H

#include <borax/init.h>
#include <borax/io.h>

BX_BEGIN_DECLS

typedef struct bx_module bx_module;

/** Modules whose ownership passes to the function that is given them, even if it fails. */
typedef struct bx_modules {
    size_t count;
    bx_module *const *items;
} bx_modules;

#define BX_MODULES(...) ((bx_modules){BX_COUNT_OF(bx_module *, __VA_ARGS__), (bx_module *[]){__VA_ARGS__}})
#define BX_NO_MODULES ((bx_modules){0, NULL})

/** BX_OK, or the error that an error module carries, which is raised again. */
BX_API bx_status bx_module_check(const bx_module *module);

/** One more reference to a module, for a second parent to own. Returns `module`. */
BX_API bx_module *bx_module_share(bx_module *module);

/** Drops a reference; the last one frees the tree. NULL is ignored. */
BX_API void bx_module_free(bx_module *module);

/* ---- Running ---- */

/** The first output for one input. Errors start with the path of the layer at fault. */
BX_API bx_tensor *bx_forward(bx_module *module, bx_tensor *x);

/** Fills the first `count` outputs, with error tensors on failure. An optional input may be NULL or left off.
 */
BX_API bx_status bx_forward_many(bx_module *module, bx_list inputs, bx_tensor **outputs, size_t count);

/** A bx_function that fills every output of the module that is its context, for bx_compile and the
 * transforms. */
BX_API void bx_module_function(bx_list inputs, bx_tensor **outputs, void *module);

/* ---- The whole tree ---- */

/**
 * Gives a value to each variable that has none, and seeds every generator. A value depends on the seed and
 * the variable's path alone.
 */
BX_API bx_status bx_module_init(bx_module *module, uint64_t seed);

/** Moves every variable or, on failure, none. Handles stay valid, and shared variables stay shared. */
BX_API bx_status bx_module_to_device(bx_module *module, bx_device device);

/** Likewise converts every float variable to a float dtype. */
BX_API bx_status bx_module_to_dtype(bx_module *module, bx_dtype dtype);

typedef enum bx_mode {
    BX_MODE_EVAL = 0,  /**< what a module runs in until its mode is set */
    BX_MODE_TRAIN = 1, /**< dropout is on, and batch norm learns its statistics */
} bx_mode;

/**
 * Sets the mode of every module in the tree. Until then it runs in BX_MODE_EVAL, and if that matters to one
 * of its layers, an optimiser's step on it is an error.
 */
BX_API bx_status bx_module_set_mode(bx_module *module, bx_mode mode);

/** The module's own mode. A compiled function that reads it is traced again when it changes. */
BX_API bx_mode bx_module_mode(const bx_module *module);

/** bx_set_frozen on every parameter. Running statistics follow the mode, not this. */
BX_API bx_status bx_module_set_frozen(bx_module *module, bool frozen);

/** What a variable is to its module. Roles combine with `|` to choose variables. */
typedef enum bx_role {
    BX_ROLE_PARAMETER = 1, /**< learnt by gradient */
    BX_ROLE_BUFFER = 2,    /**< other saved state, such as running statistics */
    BX_ROLE_GENERATOR = 4, /**< random state, which moves with the module but is saved only on request */
} bx_role;

/**
 * The tree's variables with those roles, parents first, each shared one once. The list is borrowed, and valid
 * until the tree gains or loses a member. On failure it is empty.
 */
BX_API bx_list bx_module_variables(bx_module *module, unsigned roles);

/** Their paths, in the same order and valid as long. NULL on failure. */
BX_API const char *const *bx_module_paths(bx_module *module, unsigned roles);

/** Short for the variables with the role BX_ROLE_PARAMETER, frozen ones too, as bx_record takes them. */
BX_API bx_list bx_module_parameters(bx_module *module);

/** The number of elements in those. */
BX_API int64_t bx_module_parameter_count(bx_module *module);

/* ---- Saving and loading ---- */

typedef struct bx_module_state_opts {
    size_t size;
    const char *prefix; /**< starts each key, as "model." does; loading ignores keys without it */
    bool generators;    /**< save the generators too, or require them; loading always takes those present */
    /** Paths of variables or subtrees, left alone in the module and ignored among the keys. */
    const char *const *skip;
    size_t skip_count;
    bool allow_missing; /**< loading: a variable with no key stays as it is */
    bool allow_unused;  /**< loading: a key with no variable is ignored */
    bool map;           /**< bx_module_load: as in bx_safetensors_opts */
} bx_module_state_opts;

/** Adds a snapshot of each parameter and buffer to `dict`, under every path that it has. It is an error if
 * another variable was stored there under one of those keys. */
BX_API bx_status bx_module_store(bx_module *module, bx_dict *dict, const bx_module_state_opts *opts);

/**
 * Gives each variable the tensor under its path, converted to its dtype and device. "module." and
 * "_orig_mod.", which PyTorch's wrappers add, are dropped from keys. With no `prefix`, keys that all lie
 * under one, such as "model.", are found there. Missing keys, unused keys and wrong shapes are listed in a
 * BX_ERROR_FORMAT. On any failure the module is unchanged.
 */
BX_API bx_status bx_module_restore(bx_module *module, const bx_dict *dict, const bx_module_state_opts *opts);

/** The two above, with a file. Saving writes safetensors, and loading takes what bx_read_weights does. */
BX_API bx_status bx_module_save(bx_module *module, const char *path, const bx_module_state_opts *opts);
BX_API bx_status bx_module_load(bx_module *module, const char *path, const bx_module_state_opts *opts);

/* ---- Summaries ---- */

/** One call of a layer. Its strings are valid during the callback. */
typedef struct bx_layer_info {
    size_t size;
    const char *path; /**< "" for the root */
    const char *kind;
    int depth;          /**< 0 for the root */
    bool is_leaf;       /**< it called no other layer */
    bx_shape shape;     /**< of its first output */
    int64_t parameters; /**< with its children's */
} bx_layer_info;

typedef void (*bx_layer_callback)(const bx_layer_info *layer, void *context);

/**
 * Follows a forward pass on shapes alone, and reports the layers in the order that they start. It computes
 * and changes nothing, and needs no values: inputs may be bx_zeros, which take no memory.
 */
BX_API bx_status bx_module_trace(bx_module *module, bx_list inputs, bx_layer_callback report, void *context);

typedef struct bx_module_summary_opts {
    size_t size;
    int depth; /**< show deeper layers as part of their parent; all of them by default */
} bx_module_summary_opts;

/** Writes that as a table of layers, output shapes and parameter counts. */
BX_API bx_status bx_module_summary(bx_module *module, bx_list inputs, FILE *stream,
                                   const bx_module_summary_opts *opts);

/* ---- Looking inside. Results are borrowed, and what is absent is NULL or 0 with no error. ---- */

/** "Conv", "Chain", or what was given to bx_module_new. */
BX_API const char *bx_module_kind(const bx_module *module);

/** The descendant, or the variable, at a path. */
BX_API bx_module *bx_module_child(const bx_module *module, const char *path);    /* @borrowed */
BX_API bx_tensor *bx_module_variable(const bx_module *module, const char *path); /* @borrowed */

/** Its own children, in the order that they were added. */
BX_API size_t bx_module_child_count(const bx_module *module);
BX_API bx_module *bx_module_child_at(const bx_module *module, size_t index); /* @borrowed */
BX_API const char *bx_module_child_name(const bx_module *module, size_t index);

/** The most inputs that it takes, their names, and the most outputs that it gives. */
BX_API size_t bx_module_input_count(const bx_module *module);
BX_API const char *bx_module_input_name(const bx_module *module, size_t index);
BX_API size_t bx_module_output_count(const bx_module *module);

/* ---- Writing a module. A failure here makes `self` an error module, so check once, at the end. ---- */

/** Give one of the two functions, or neither for a mere holder. Each runs in a scope of its own. */
typedef struct bx_module_opts {
    size_t size;
    bx_tensor *(*forward)(bx_module *self, bx_tensor *x);
    /** Sets `count` outputs. `inputs.count` omits trailing NULLs, but all `input_count` items may be read. */
    void (*forward_many)(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count);
    size_t input_count, output_count; /**< the most of each; 1 by default */
    const char *const *input_names;   /**< borrowed for the module's life; by default the first is "input" */
    const void *config;               /**< plain data, which is copied */
    size_t config_size;
    void (*release)(
        void *config);  /**< called on the copy when the module goes, or on `config` if this fails */
    bool copies_inputs; /**< it takes inputs on another device than its parameters', which is otherwise an
                           error */
} bx_module_opts;

/** In bx_module_opts: `BX_CONFIG(settings)` for a struct. */
#define BX_CONFIG(value) .config = &(value), .config_size = sizeof(value)

/** A module with no members yet, which the caller or a parent frees. `kind` names it in summaries. */
BX_API bx_module *bx_module_new(const char *kind, const bx_module_opts *opts);

/** The module's copy of its `config`. */
BX_API void *bx_module_config(const bx_module *self);

/** Raises an error, such as for a bad argument, and makes `self` carry it. Returns `self`. */
BX_API bx_module *bx_module_fail(bx_module *self, bx_status status, const char *message); /* @borrowed */

/**
 * Takes over `child`; NULL adds nothing. A NULL name means the one from bx_named or else the child's
 * position, as "0". A name may hold dots, and "" puts the child's members directly under `self`. Returns
 * `self`.
 */
BX_API bx_module *bx_module_add(bx_module *self, const char *name,
                                bx_module *child); /* @borrowed @takes child */

/** Names a module for the container that it is about to be given to. Returns `module`, which may be NULL. */
BX_API bx_module *bx_named(const char *name, bx_module *module); /* @borrowed */

typedef struct bx_module_declare_opts {
    size_t size;
    bx_role role; /**< BX_ROLE_PARAMETER by default */
    bx_dtype dtype;
    bx_layout layout;
    const bx_init_opts *init;
    bool optional; /**< a checkpoint may lack it, and then it is initialised */
} bx_module_declare_opts;

/** Adds a variable on the CPU, with no value or memory yet. Returns a borrowed handle, or NULL on failure. */
BX_API bx_tensor *bx_module_declare(bx_module *self, const char *name, bx_shape shape,
                                    const bx_module_declare_opts *opts); /* @borrowed */

/** Declares a generator for the module's own draws, such as a dropout's. */
BX_API bx_tensor *bx_module_declare_generator(bx_module *self, const char *name); /* @borrowed */

/** As bx_module_declare, with a variable to share or a tensor to start from. The caller keeps `value`. */
BX_API bx_tensor *bx_module_register(bx_module *self, const char *name, bx_tensor *value,
                                     bx_role role); /* @borrowed */

/* ---- Editing a tree. A failure here changes nothing. ---- */

/** Takes over `child`, and puts it in place of the descendant at `path`, such as a classifier. */
BX_API bx_status bx_module_replace(bx_module *module, const char *path, bx_module *child); /* @takes child */

/** Shares `variable`, which the caller keeps, in place of the one of the same shape at `path`. */
BX_API bx_status bx_module_tie(bx_module *module, const char *path, bx_tensor *variable);

/**
 * Changes how bx_module_init will fill the variable at `path`. If `kind` is not NULL, it does so in each
 * module of that kind in the tree that has such a variable: ("Conv", "weight").
 */
BX_API bx_status bx_module_set_init(bx_module *module, const char *kind, const char *path,
                                    const bx_init_opts *init);

BX_END_DECLS

#endif
