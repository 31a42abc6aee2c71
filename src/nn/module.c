/* Making modules, giving them members, and finding those again. */
#include "nn/module.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/releases.h"
#include "base/spelling.h"

#include <borax/bindings.h>

#include <stdarg.h>
#include <string.h>

static bxi_error no_memory = {.status = BX_ERROR_MEMORY, .message = "out of host memory"};
static bx_module no_memory_module = {.error = &no_memory};

static void clear_child(bxi_child *child) {
    free(child->name);
    bx_module_free(child->module);
}

static void destroy_module(void *object) {
    bx_module *module = object;
    if (module->opts.release) module->opts.release(module->config);
    for (size_t i = 0; i < module->slot_count; i++) {
        free(module->slots[i].name);
        bx_free(module->slots[i].variable);
    }
    for (size_t i = 0; i < module->child_count; i++) clear_child(&module->children[i]);
    for (size_t i = 0; i < BXI_COUNT(module->listings); i++) bxi_listing_clear(&module->listings[i]);
    pthread_mutex_destroy(&module->listings_lock);
    if (module->mode) module->mode->value = BX_MODE_EVAL; /* parameters that outlive it may hold the flag */
    bxi_release(module->mode);
    bxi_release(module->edits);
    bxi_release(module->error);
    free(module->slots);
    bxi_map_clear(&module->slots_by_name);
    free(module->children);
    free(module->config);
    free(module->kind);
    free(module->name);
    free(module->next_name);
    bxi_release(module->releases);
    free(module);
}

/*
 * Revisions are compared across threads, so they come from one counter. bxi_new_id rises only within a
 * thread.
 */
static void note_edit(bx_module *module) {
    static atomic_uint_fast64_t latest;
    module->revision = ++latest;
    if (module->edits) module->edits->value++;
}

void bxi_module_note_use(const bx_module *module) {
    if (module && module->edits) (void)bxi_flag_read(module->edits);
}

static bx_module *allocate_module(void) {
    bx_module *module = bxi_calloc(1, sizeof *module);
    if (!module) return &no_memory_module;
    bxi_object_init(&module->object, destroy_module);
    pthread_mutex_init(&module->listings_lock, NULL);
    note_edit(module);
    return module;
}

bx_module *bx_module_share(bx_module *module) {
    return module == &no_memory_module ? module : bxi_retain(module);
}

bx_status bx_module_on_free(bx_module *module, bx_release release, void *context) {
    return bxi_releases_add(module && module != &no_memory_module ? &module->releases : NULL, release,
                            context);
}

void bx_module_free(bx_module *module) {
    if (module != &no_memory_module) bxi_release(module);
}

/* ---- Errors ---- */

bx_status bxi_module_check(const bx_module *module) {
    if (!module) return bxi_refuse_null("module", "layer");
    return module->error ? bxi_reraise(module->error) : BX_OK;
}

bx_status bx_module_check(const bx_module *module) {
    BXI_TRY(bxi_module_check(module));
    for (size_t i = 0; i < module->child_count; i++) BXI_TRY(bx_module_check(module->children[i].module));
    return BX_OK;
}

bx_module *bxi_module_poison(bx_module *module) {
    if (module && !module->error)
        module->error = bxi_retain(bxi_latest_error() ? bxi_latest_error() : &no_memory);
    return module;
}

bx_module *bxi_module_error(void) {
    return bxi_module_poison(allocate_module());
}

bx_module *bxi_module_reject(const char *kind, const char *format, ...) {
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    bxi_raise(BX_ERROR_ARGUMENT, "%s: %s", kind, reason);
    return bxi_module_error();
}

bx_module *bx_module_fail(bx_module *self, bx_status status, const char *message) {
    if (status == BX_OK || bxi_module_check(self)) return self;
    bxi_raise(status, "%s: %s", self->kind, message ? message : "failed");
    return bxi_module_poison(self);
}

/* ---- Building ---- */

static bx_status set_up(bx_module *module, const char *kind, const bx_module_opts *opts) {
    if (!kind) return bxi_fail(BX_ERROR_ARGUMENT, "module_new: the kind is NULL");
    if (opts->forward && (opts->forward_many || opts->input_count > 1 || opts->output_count > 1))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "%s: `forward` has one input and one output: give `forward_many` alone", kind);
    if (opts->config_size && !opts->config)
        return bxi_fail(BX_ERROR_ARGUMENT, "%s: a config of %zu bytes is NULL", kind, opts->config_size);
    module->kind = bxi_strdup(kind);
    module->mode = bxi_flag_create(BXI_MODE_UNSET);
    module->edits = bxi_flag_create(0);
    if (opts->config_size) module->config = bxi_memdup(opts->config, opts->config_size);
    if (!module->kind || !module->mode || !module->edits || (opts->config_size && !module->config))
        return BX_ERROR_MEMORY;
    module->opts = *opts;
    if (!opts->input_count) module->opts.input_count = 1;
    if (!opts->output_count) module->opts.output_count = 1;
    return BX_OK;
}

bx_module *bx_module_new(const char *kind, const bx_module_opts *opts) {
    bx_module_opts options;
    if (BXI_READ_OPTIONS(options, opts)) return bxi_module_error();
    bx_module *module = allocate_module();
    if (!module->error && set_up(module, kind, &options) == BX_OK) return module;
    if (options.release) options.release((void *)options.config);
    return bxi_module_poison(module);
}

void *bx_module_config(const bx_module *self) {
    return self ? self->config : NULL;
}

bx_module *bx_named(const char *name, bx_module *module) {
    if (!module || module->error || !name) return module;
    free(module->next_name);
    module->next_name = bxi_strdup(name);
    return module->next_name ? module : bxi_module_poison(module);
}

/* Also gives the map's key for the name. Names whose keys collide take the next attempt's. */
static bxi_slot *own_slot(const bx_module *module, const char *name, uint64_t *key) {
    size_t index = 0;
    for (uint64_t attempt = 0;
         bxi_map_get(&module->slots_by_name, *key = bxi_name_key(name, attempt), &index); attempt++)
        if (strcmp(module->slots[index].name, name) == 0) return &module->slots[index];
    return NULL;
}

static bx_status check_name_is_free(const bx_module *self, const char *name, uint64_t *key) {
    bool is_taken = own_slot(self, name, key) != NULL;
    for (size_t i = 0; i < self->child_count; i++) is_taken |= strcmp(self->children[i].name, name) == 0;
    if (*name && is_taken)
        return bxi_fail(BX_ERROR_ARGUMENT, "%s: two members are named '%s'", self->kind, name);
    return BX_OK;
}

static bool contains(const bx_module *tree, const bx_module *module) {
    for (size_t i = 0; i < tree->child_count; i++)
        if (contains(tree->children[i].module, module)) return true;
    return tree == module;
}

/* Checks that `child` can go under `parent`, and tells it the name that its errors will use. */
static bx_status receive(const bx_module *parent, const char *name, bx_module *child) {
    BXI_TRY(bxi_module_check(child));
    if (contains(child, parent))
        return bxi_fail(BX_ERROR_ARGUMENT, "%s: a module cannot be its own descendant", parent->kind);
    if (!child->name && !(child->name = bxi_strdup(name))) return BX_ERROR_MEMORY;
    free(child->next_name);
    child->next_name = NULL;
    return BX_OK;
}

/*
 * Frees a child that could not be added. If it was refused for containing its would-be parent, the caller
 * still uses that tree, so its last reference is kept.
 */
static void drop_refused(const bx_module *parent, bx_module *child) {
    if (child && (!contains(child, parent) || bxi_is_shared(child))) bx_module_free(child);
}

static bx_status add_child(bx_module *self, const char *name, bx_module *child) {
    char position[24];
    (void)snprintf(position, sizeof position, "%zu", self->child_count);
    if (!name) name = child->next_name ? child->next_name : position;
    uint64_t key;
    BXI_TRY(check_name_is_free(self, name, &key));
    BXI_TRY(bxi_reserve(&self->children, &self->child_capacity, self->child_count + 1, sizeof(bxi_child)));
    char *copy = bxi_strdup(name);
    bx_status status = copy ? receive(self, copy, child) : BX_ERROR_MEMORY;
    if (status == BX_OK) status = bxi_announce_module(self, child, false);
    if (status != BX_OK) {
        free(copy);
        return status;
    }
    self->children[self->child_count++] = (bxi_child){copy, child};
    if (self->has_input_per_child) self->opts.input_count = self->child_count;
    if (self->has_output_per_child) self->opts.output_count = self->child_count;
    note_edit(self);
    return BX_OK;
}

bx_module *bx_module_add(bx_module *self, const char *name, bx_module *child) {
    if (!bxi_module_check(self) && (!child || add_child(self, name, child) == BX_OK)) return self;
    drop_refused(self, child);
    return self ? bxi_module_poison(self) : bxi_module_error();
}

/* The map cannot remove a key. The old one stays, and look-ups pass over it as they do a collision. */
bx_status bxi_module_rename_slot(bx_module *module, bxi_slot *slot, const char *name) {
    uint64_t key;
    BXI_TRY(check_name_is_free(module, name, &key));
    char *copy = bxi_strdup(name);
    bool is_listed = copy && !bxi_map_put(&module->slots_by_name, key, (size_t)(slot - module->slots));
    free(is_listed ? slot->name : copy);
    if (is_listed) slot->name = copy;
    return is_listed ? BX_OK : BX_ERROR_MEMORY;
}

static bx_status append_slot(bx_module *self, const char *name, bxi_slot *slot) {
    BXI_TRY(bxi_module_check(self));
    BXI_TRY(bxi_check_input(slot->variable));
    if (!name || !*name) return bxi_fail(BX_ERROR_ARGUMENT, "%s: a variable needs a name", self->kind);
    if (slot->role != BX_ROLE_PARAMETER && slot->role != BX_ROLE_BUFFER && slot->role != BX_ROLE_GENERATOR)
        return bxi_fail(BX_ERROR_ARGUMENT, "%s: '%s' cannot have the role %d", self->kind, name, slot->role);
    if (slot->role == BX_ROLE_PARAMETER && !bxi_is_float(bx_dtype_of(slot->variable)))
        return bxi_fail(BX_ERROR_DTYPE,
                        "%s: the parameter '%s' is %s, but only floats are learnt: make it a buffer",
                        self->kind, name, bx_dtype_name(bx_dtype_of(slot->variable)));
    uint64_t key;
    BXI_TRY(check_name_is_free(self, name, &key));
    BXI_TRY(bxi_reserve(&self->slots, &self->slot_capacity, self->slot_count + 1, sizeof *slot));
    if (slot->role == BX_ROLE_PARAMETER)
        BXI_TRY(bxi_announce_parameter(self, (bxi_newcomer){.variable = slot->variable->variable}));
    if (!(slot->name = bxi_strdup(name))) return BX_ERROR_MEMORY;
    if (bxi_map_put(&self->slots_by_name, key, self->slot_count)) {
        free(slot->name);
        return BX_ERROR_MEMORY;
    }
    self->slots[self->slot_count++] = *slot;
    note_edit(self);
    return BX_OK;
}

/* Takes over the slot's variable. */
static bx_tensor *add_slot(bx_module *self, const char *name, bxi_slot slot) {
    if (append_slot(self, name, &slot) == BX_OK) return slot.variable;
    bxi_module_poison(self);
    bx_free(slot.variable);
    return NULL;
}

static bx_status read_declaration(bx_module_declare_opts *options, bx_init_opts *init,
                                  const bx_module_declare_opts *given) {
    BXI_TRY(BXI_READ_OPTIONS(*options, given));
    if (!options->role) options->role = BX_ROLE_PARAMETER;
    if (!options->dtype) options->dtype = BX_F32;
    if (!bx_dtype_size(options->dtype)) return bxi_fail(BX_ERROR_DTYPE, "%d is not a dtype", options->dtype);
    return BXI_READ_OPTIONS(*init, options->init);
}

bx_tensor *bx_module_declare(bx_module *self, const char *name, bx_shape shape,
                             const bx_module_declare_opts *opts) {
    bx_module_declare_opts options;
    bx_init_opts init;
    if (bxi_module_check(self) || read_declaration(&options, &init, opts)) {
        bxi_module_poison(self);
        return NULL;
    }
    bx_scope scope = bxi_scope_begin_op(self->kind);
    bx_tensor *variable = bxi_variable_placeholder(options.dtype, BX_CPU, &shape);
    bxi_scope_finish(scope);
    if (variable->variable)
        variable->variable->array = bxi_array_dense(options.dtype, BX_CPU, &shape, options.layout);
    return add_slot(self, name, (bxi_slot){NULL, variable, options.role, options.optional, init});
}

bx_tensor *bx_module_declare_generator(bx_module *self, const char *name) {
    return bx_module_declare(self, name, BX_SHAPE(2),
                             BX_OPTS(module_declare, .role = BX_ROLE_GENERATOR, .dtype = BX_I64));
}

bx_tensor *bx_module_register(bx_module *self, const char *name, bx_tensor *value, bx_role role) {
    bx_tensor *variable = bx_is_variable(value) ? bx_keep(bxi_tensor_share(value)) : bx_variable(value);
    return add_slot(self, name, (bxi_slot){NULL, variable, role, false, {sizeof(bx_init_opts)}});
}

void bxi_module_remove_child(bx_module *module, size_t index) {
    bxi_child *child = &module->children[index];
    clear_child(child);
    memmove(child, child + 1, (--module->child_count - index) * sizeof *child);
    note_edit(module);
}

/* ---- Finding ---- */

/* What is left of a path below a child of that name, or NULL if it does not go there. */
static const char *path_below(const char *path, const char *name) {
    size_t length = strlen(name);
    if (length == 0) return path;
    return strncmp(path, name, length) == 0 && path[length] == '.' ? path + length + 1 : NULL;
}

static bxi_child *find_child(const bx_module *module, const char *path, bx_module **parent) {
    if (path) bxi_module_note_use(module);
    for (size_t i = 0; module && path && i < module->child_count; i++) {
        bxi_child *child = &module->children[i];
        if (strcmp(child->name, path) == 0) {
            *parent = (bx_module *)module;
            return child;
        }
        bxi_child *found = find_child(child->module, path_below(path, child->name), parent);
        if (found) return found;
    }
    return NULL;
}

bxi_slot *bxi_module_slot(const bx_module *module, const char *path, bx_module **owner) {
    if (!module || !path) return NULL;
    bxi_module_note_use(module);
    uint64_t key;
    bxi_slot *own = own_slot(module, path, &key);
    if (own && owner) *owner = (bx_module *)module;
    if (own) return own;
    for (size_t i = 0; i < module->child_count; i++) {
        const bxi_child *child = &module->children[i];
        bxi_slot *found = bxi_module_slot(child->module, path_below(path, child->name), owner);
        if (found) return found;
    }
    return NULL;
}

bx_module *bx_module_child(const bx_module *module, const char *path) {
    bx_module *parent;
    const bxi_child *child = find_child(module, path, &parent);
    if (!child) bxi_module_note_miss(module, path, BXI_LOOK_FOR_LAYER);
    return child ? child->module : NULL;
}

static bx_tensor *derive(const bx_module *module, const char *path) {
    bx_tensor *derived = module->derive ? module->derive(module, path) : NULL;
    for (size_t i = 0; !derived && i < module->child_count; i++) {
        const char *rest = path_below(path, module->children[i].name);
        if (rest) derived = derive(module->children[i].module, rest);
    }
    return derived;
}

bx_tensor *bx_module_variable(const bx_module *module, const char *path) {
    bxi_slot *slot = bxi_module_slot(module, path, NULL);
    if (slot && !slot->is_used && bxi_module_running()) slot->is_used = true;
    if (slot) return slot->variable;
    bx_tensor *derived = module && path ? derive(module, path) : NULL;
    if (!derived) bxi_module_note_miss(module, path, BXI_LOOK_FOR_VARIABLE);
    return derived;
}

const char *bx_module_kind(const bx_module *module) {
    return module ? module->kind : NULL;
}

size_t bx_module_child_count(const bx_module *module) {
    bxi_module_note_use(module);
    return module ? module->child_count : 0;
}

bx_module *bx_module_child_at(const bx_module *module, size_t index) {
    return index < bx_module_child_count(module) ? module->children[index].module : NULL;
}

const char *bx_module_child_name(const bx_module *module, size_t index) {
    return index < bx_module_child_count(module) ? module->children[index].name : NULL;
}

size_t bx_module_input_count(const bx_module *module) {
    return module ? module->opts.input_count : 0;
}

const char *bx_module_input_name(const bx_module *module, size_t index) {
    if (index >= bx_module_input_count(module)) return NULL;
    if (module->opts.input_names) return module->opts.input_names[index];
    return index == 0 ? "input" : NULL;
}

size_t bx_module_output_count(const bx_module *module) {
    return module ? module->opts.output_count : 0;
}

/* ---- Editing ---- */

bx_status bx_module_replace(bx_module *module, const char *path, bx_module *child) {
    bx_module *parent = NULL;
    bx_status status = bxi_module_check(module);
    bxi_child *place = find_child(module, path, &parent);
    if (status == BX_OK)
        status = place ? receive(parent, place->name, child)
                       : bxi_module_refuse_path(module, path, BXI_LOOK_FOR_LAYER);
    if (status == BX_OK) status = bxi_announce_module(module, child, true);
    if (status != BX_OK) {
        drop_refused(module, child);
        return status;
    }
    bx_module_free(place->module);
    place->module = child;
    note_edit(parent);
    return BX_OK;
}

bx_status bx_module_tie(bx_module *module, const char *path, bx_tensor *variable) {
    BXI_TRY(bxi_module_check(module));
    bx_module *owner = NULL;
    bxi_slot *slot = bxi_module_slot(module, path, &owner);
    if (!slot) return bxi_module_refuse_path(module, path, BXI_LOOK_FOR_VARIABLE);
    bx_scope scope = bxi_enter("module_tie", BX_LIST(variable));
    if (!bxi_failed() && !variable->variable) bxi_raise(BX_ERROR_ARGUMENT, "only a variable can be shared");
    if (bxi_failed() || bxi_check_assignable(slot->variable, variable)) return bxi_scope_finish(scope);
    bxi_newcomer newcomer = {.variable = variable->variable, .replaces = true};
    if (slot->role == BX_ROLE_PARAMETER && bxi_announce_parameter(module, newcomer))
        return bxi_scope_finish(scope);
    /* The handle stays, since the module has lent it out. */
    bxi_variable *replaced = slot->variable->variable;
    slot->variable->variable = bxi_retain(variable->variable);
    slot->variable->array = variable->array;
    bxi_release(replaced);
    note_edit(owner);
    return bxi_scope_finish(scope);
}

static void set_init_by_kind(bx_module *module, const char *kind, const char *path,
                             const bx_init_opts *init) {
    bxi_slot *slot = strcmp(module->kind, kind) == 0 ? bxi_module_slot(module, path, NULL) : NULL;
    if (slot) slot->init = *init;
    for (size_t i = 0; i < module->child_count; i++)
        set_init_by_kind(module->children[i].module, kind, path, init);
}

bx_status bx_module_set_init(bx_module *module, const char *kind, const char *path,
                             const bx_init_opts *init) {
    bx_init_opts options;
    BXI_TRY(bx_module_check(module));
    BXI_TRY(BXI_READ_OPTIONS(options, init));
    if (kind) {
        set_init_by_kind(module, kind, path, &options);
        return BX_OK;
    }
    bxi_slot *slot = bxi_module_slot(module, path, NULL);
    if (!slot) return bxi_module_refuse_path(module, path, BXI_LOOK_FOR_VARIABLE);
    slot->init = options;
    return BX_OK;
}
