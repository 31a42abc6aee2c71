/* Following a forward pass on shapes alone. */
#include "nn/module.h"

#include "base/memory.h"
#include "base/options.h"
#include "core/execute.h"
#include "core/level.h"

#include <inttypes.h>
#include <string.h>

/* ---- A level under which nothing is computed or assigned ---- */

static void apply_to_shapes(bxi_level *level, const bxi_call *call) {
    bxi_execute_shapes(call);
    for (int i = 0; i < call->out_count && !bxi_failed(); i++) {
        bxi_value *value = call->out[i]->value;
        if (bxi_value_belongs_to(value, 0)) value->level = level->serial;
    }
}

static bxi_value *read_variable(bxi_level *level, bxi_variable *variable) {
    return bxi_value_symbol(&variable->array, level->serial, 0);
}

static bx_status ignore_assignment(bxi_level *level, bxi_variable *variable, bxi_value *value) {
    (void)level, (void)variable, (void)value;
    return BX_OK;
}

static const bxi_level_kind shapes_kind = {
    .state = "only a shape",
    .way_out = "a summary computes nothing",
    .apply = apply_to_shapes,
    .read = read_variable,
    .write = ignore_assignment,
};

/* ---- Recording the layers ---- */

typedef struct row {
    bx_layer_info info;
    size_t parent;
    bool is_unnamed;
} row;

typedef struct recorder {
    bxi_observer observer;
    row *rows;
    size_t count, capacity;
    size_t open; /* the row of the layer that is running */
    int depth;
    bool failed;
} recorder;

static void open_row(recorder *self, const char *name, const char *kind, int64_t parameters) {
    self->failed = self->failed || bxi_reserve(&self->rows, &self->capacity, self->count + 1, sizeof(row));
    if (self->failed || !self->rows) return;
    row *parent = self->depth ? &self->rows[self->open] : NULL;
    if (!parent || !name) name = "";
    char *path = bxi_join_path(parent ? parent->info.path : "", name);
    self->failed = !path;
    if (!path) return;
    if (parent) parent->info.is_leaf = false;
    bx_layer_info info = {sizeof info, path, kind, self->depth++, true, .parameters = parameters};
    self->rows[self->count] = (row){info, self->open, !*name};
    self->open = self->count++;
}

static void close_row(recorder *self, bx_shape shape) {
    if (self->failed) return;
    self->rows[self->open].info.shape = shape;
    self->open = self->rows[self->open].parent;
    self->depth--;
}

static void enter_layer(bxi_observer *observer, bx_module *module) {
    open_row((recorder *)observer, module->name, module->kind, bx_module_parameter_count(module));
}

static void leave_layer(bxi_observer *observer, const bx_module *module, const bx_tensor *output) {
    (void)module;
    close_row((recorder *)observer, bx_shape_of(output));
}

static void note_step(bxi_observer *observer, const bx_layer_info *step) {
    open_row((recorder *)observer, step->path, step->kind, step->parameters);
    close_row((recorder *)observer, step->shape);
}

static bx_status record(recorder *self, bx_module *module, bx_list inputs) {
    *self = (recorder){.observer = {enter_layer, leave_layer, note_step, bxi_flag_create(true)}};
    if (!self->observer.is_watching) return BX_ERROR_MEMORY;
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bxi_observer *previous = bxi_set_observer(&self->observer);
    bxi_level level;
    bxi_level_push(&level, &shapes_kind);
    bx_scope scope = bx_scope_begin();
    bx_tensor *output;
    bx_forward_many(module, inputs, &output, 1);
    bx_status status = bxi_scope_finish(scope);
    bxi_set_observer(previous);
    self->observer.is_watching->value = false;
    bxi_release(self->observer.is_watching);
    bxi_context = saved;
    return status;
}

static void clear(recorder *self) {
    for (size_t i = 0; i < self->count; i++) free((char *)self->rows[i].info.path);
    free(self->rows);
}

bx_status bx_module_trace(bx_module *module, bx_list inputs, bx_layer_callback report, void *context) {
    recorder self;
    bx_status status = record(&self, module, inputs);
    for (size_t i = 0; status == BX_OK && report && i < self.count; i++) report(&self.rows[i].info, context);
    clear(&self);
    return status;
}

/* ---- The table ---- */

/* Depth as a reader sees it: containers with no name of their own add none. */
static int named_depth(const recorder *self, size_t index) {
    int depth = 0;
    for (; index > 0; index = self->rows[index].parent) depth += !self->rows[index].is_unnamed;
    return depth;
}

static bool is_shown(const recorder *self, size_t index, int deepest) {
    const row *layer = &self->rows[index];
    int depth = named_depth(self, index);
    if (deepest > 0 && depth >= deepest) return depth == deepest && !layer->is_unnamed;
    return layer->info.is_leaf;
}

static int widest(int width, const char *text) {
    return (int)strlen(text) > width ? (int)strlen(text) : width;
}

static void print_table(const recorder *self, int deepest, FILE *stream) {
    int path_width = widest(0, "layer"), kind_width = widest(0, "kind"), shape_width = widest(0, "output");
    for (size_t i = 0; i < self->count; i++) {
        const bx_layer_info *info = &self->rows[i].info;
        if (i > 0 && !is_shown(self, i, deepest)) continue;
        path_width = widest(path_width, info->path);
        kind_width = widest(kind_width, info->kind);
        shape_width = widest(shape_width, BXI_SHAPE_TEXT(info->shape));
    }
    (void)fprintf(stream, "%-*s  %-*s  %-*s  %12s\n", path_width, "layer", kind_width, "kind", shape_width,
                  "output", "parameters");
    /* The root comes last, as the total. */
    for (size_t i = 1; i <= self->count; i++) {
        const bx_layer_info *info = &self->rows[i % self->count].info;
        if (i < self->count && !is_shown(self, i, deepest)) continue;
        (void)fprintf(stream, "%-*s  %-*s  %-*s  %12" PRId64 "\n", path_width,
                      info->depth ? info->path : "total", kind_width, info->kind, shape_width,
                      BXI_SHAPE_TEXT(info->shape), info->parameters);
    }
}

bx_status bx_module_summary(bx_module *module, bx_list inputs, FILE *stream,
                            const bx_module_summary_opts *opts) {
    bx_module_summary_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    if (!stream) return bxi_fail(BX_ERROR_ARGUMENT, "module_summary: the stream is NULL");
    recorder self;
    bx_status status = record(&self, module, inputs);
    if (status == BX_OK) print_table(&self, options.depth, stream);
    clear(&self);
    if (status == BX_OK && ferror(stream))
        return bxi_fail(BX_ERROR_FILE, "module_summary: cannot write the table");
    return status;
}
