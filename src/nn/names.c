/* What errors say about a tree's names: the nearest to a mistyped path, and a descendant's own path. */
#include "nn/module.h"

#include "base/context.h"
#include "base/spelling.h"

#include <string.h>

typedef struct search {
    bxi_look_for wanted;
    const char *path;
    bxi_miss miss;
    size_t least; /* the distance of the nearest so far */
} search;

/* Layers look for an absent bias at each call, so this avoids snprintf. */
static size_t copy_text(char *to, size_t capacity, const char *text, size_t length) {
    if (length >= capacity) length = capacity - 1;
    memcpy(to, text, length);
    to[length] = '\0';
    return length;
}

/* Weighs the path with `name` in place of the `length` characters at `typed`. */
static void consider(search *self, const char *typed, size_t length, const char *name) {
    size_t own = strlen(name), allowed = length < 4 ? 1 : 2 + length / 10;
    if (own > length + allowed || length > own + allowed) return;
    size_t distance = bxi_edit_distance(typed, length, name);
    if (distance > allowed || distance >= self->least || (own == length && !memcmp(typed, name, own))) return;
    self->least = distance;
    (void)snprintf(self->miss.nearest, sizeof self->miss.nearest, "%.*s%s%s", (int)(typed - self->path),
                   self->path, name, typed + length);
}

/* The length of as many dotted parts of `typed` as `name` has. */
static size_t length_like(const char *typed, const char *name) {
    size_t length = strcspn(typed, ".");
    for (; (name = strchr(name, '.')) && typed[length]; name++)
        length += 1 + strcspn(typed + length + 1, ".");
    return length;
}

static void search_below(search *self, const bx_module *module, const char *rest) {
    for (size_t i = 0; i < module->slot_count && self->wanted == BXI_LOOK_FOR_VARIABLE; i++)
        consider(self, rest, strlen(rest), module->slots[i].name);
    for (size_t i = 0; i < module->child_count; i++) {
        const bxi_child *child = &module->children[i];
        size_t length = *child->name ? length_like(rest, child->name) : 0;
        if (length != strlen(child->name) || memcmp(rest, child->name, length) != 0) {
            if (rest[length] || self->wanted == BXI_LOOK_FOR_LAYER) consider(self, rest, length, child->name);
        } else if (rest[length]) {
            search_below(self, child->module, length ? rest + length + 1 : rest);
        }
    }
}

static bxi_miss describe_miss(const bx_module *module, const char *path, bxi_look_for wanted) {
    search self = {wanted, path, {wanted == BXI_LOOK_FOR_LAYER ? "layer" : "variable"}, SIZE_MAX};
    copy_text(self.miss.owner, sizeof self.miss.owner, module->kind, strlen(module->kind));
    copy_text(self.miss.name, sizeof self.miss.name, path, strlen(path));
    search_below(&self, module, path);
    return self.miss;
}

void bxi_module_note_miss(const bx_module *module, const char *path, bxi_look_for wanted) {
    if (!module || !module->kind || !path) return;
    bxi_miss miss = describe_miss(module, path, wanted);
    bxi_misses_add(&miss);
}

bx_status bxi_module_refuse_path(const bx_module *module, const char *path, bxi_look_for wanted) {
    bxi_miss miss = describe_miss(module, path ? path : "(null)", wanted);
    bxi_raise_miss(BX_ERROR_INDEX, "", &miss);
    return BX_ERROR_INDEX;
}

void bxi_module_check_misses(const bx_module *module, size_t mark) {
    const bxi_misses *kept = &bxi_current_context()->misses;
    for (size_t i = mark > kept->first ? mark : kept->first; i < kept->next && !bxi_failed(); i++) {
        const bxi_miss *miss = &kept->ring[i % BXI_MOST_MISSES];
        if (!*miss->nearest || strcmp(miss->what, "variable") != 0 || strcmp(miss->owner, module->kind) != 0)
            continue;
        const bxi_slot *nearest = bxi_module_slot(module, miss->nearest, NULL);
        if (nearest && !nearest->is_used) bxi_raise_miss(BX_ERROR_ARGUMENT, "", miss);
    }
}

bool bxi_module_path_to(const bx_module *ancestor, const bx_module *module, char *path, size_t capacity) {
    for (size_t i = 0; i < ancestor->child_count; i++) {
        const bxi_child *child = &ancestor->children[i];
        size_t used = copy_text(path, capacity, child->name, strlen(child->name));
        if (child->module == module) return true;
        size_t start = used ? used + 1 : 0;
        if (start >= capacity || !bxi_module_path_to(child->module, module, path + start, capacity - start))
            continue;
        if (used && path[start]) path[used] = '.';
        return true;
    }
    return false;
}
