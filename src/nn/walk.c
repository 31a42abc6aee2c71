/* The walk over a tree, and the listings and settings that follow from it. */
#include "nn/module.h"

#include "base/memory.h"
#include "base/text.h"

#include <string.h>

char *bxi_join_path(const char *parent, const char *name) {
    return bxi_format("%s%s%s", parent, *parent && *name ? "." : "", name);
}

static bx_status walk_from(bx_module *module, const char *path, bxi_visitor visit, void *context) {
    bx_status status = visit(module, path, context);
    for (size_t i = 0; status == BX_OK && i < module->child_count; i++) {
        char *child_path = bxi_join_path(path, module->children[i].name);
        status =
            child_path ? walk_from(module->children[i].module, child_path, visit, context) : BX_ERROR_MEMORY;
        free(child_path);
    }
    return status;
}

bx_status bxi_module_walk(bx_module *root, bxi_visitor visit, void *context) {
    BXI_TRY(bx_module_check(root));
    return walk_from(root, "", visit, context);
}

/* ---- Members ---- */

/* Also gives the map's key for the path. Paths whose hashes collide take the next seed. */
static size_t locate(const bxi_members *members, const char *path, uint64_t *key) {
    for (uint64_t seed = 0;; seed++) {
        size_t index = 0;
        *key = bxi_name_key(path, seed);
        if (!bxi_map_get(&members->by_path, *key, &index)) return members->count;
        if (strcmp(members->items[index].path, path) == 0) return index;
    }
}

size_t bxi_members_find(const bxi_members *members, const char *path) {
    uint64_t key;
    return locate(members, path, &key);
}

static bx_status add_member(bxi_members *members, const char *parent, bxi_slot *slot) {
    size_t index = members->count;
    BXI_TRY(bxi_reserve(&members->items, &members->capacity, index + 1, sizeof(bxi_member)));
    char *path = bxi_join_path(parent, slot->name);
    if (!path) return BX_ERROR_MEMORY;
    uint64_t key, id = slot->variable->variable->id;
    bool is_taken = locate(members, path, &key) < index;
    bxi_member *member = &members->items[members->count++];
    *member = (bxi_member){path, slot, index};
    if (is_taken) return bxi_fail(BX_ERROR_ARGUMENT, "two variables have the path '%s'", path);
    BXI_TRY(bxi_map_put(&members->by_path, key, index));
    if (bxi_map_get(&members->by_variable, id, &member->first)) return BX_OK;
    return bxi_map_put(&members->by_variable, id, index);
}

static bx_status add_members(bx_module *module, const char *path, void *context) {
    bxi_members *members = context;
    for (size_t i = 0; i < module->slot_count; i++)
        if (module->slots[i].role & members->roles) BXI_TRY(add_member(members, path, &module->slots[i]));
    return BX_OK;
}

bx_status bxi_members_collect(bxi_members *members, bx_module *root, unsigned roles) {
    *members = (bxi_members){.roles = roles};
    return bxi_module_walk(root, add_members, members);
}

void bxi_members_clear(bxi_members *members) {
    for (size_t i = 0; i < members->count; i++) free(members->items[i].path);
    free(members->items);
    bxi_map_clear(&members->by_path);
    bxi_map_clear(&members->by_variable);
    *members = (bxi_members){0};
}

/* ---- Listings ---- */

void bxi_listing_clear(bxi_listing *listing) {
    for (size_t i = 0; i < listing->count; i++) free(listing->paths[i]);
    free(listing->paths);
    free(listing->variables);
    *listing = (bxi_listing){0};
}

static uint64_t latest_revision(const bx_module *module) {
    bxi_module_note_use(module);
    uint64_t latest = module->revision;
    for (size_t i = 0; i < module->child_count; i++) {
        uint64_t revision = latest_revision(module->children[i].module);
        if (revision > latest) latest = revision;
    }
    return latest;
}

static bx_status fill_listing(bxi_listing *listing, bxi_members *members) {
    listing->variables = bxi_calloc(members->count, sizeof(bx_tensor *));
    listing->paths = bxi_calloc(members->count + 1, sizeof(char *));
    if (!listing->variables || !listing->paths) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < members->count; i++) {
        bxi_member *member = &members->items[i];
        if (member->first != i) continue;
        listing->variables[listing->count] = member->slot->variable;
        listing->paths[listing->count++] = member->path;
        member->path = NULL;
    }
    return BX_OK;
}

static const bxi_listing *current_listing(bx_module *module, unsigned roles) {
    if (bx_module_check(module)) return NULL;
    bxi_listing *listing = &module->listings[roles & BXI_ALL_ROLES];
    uint64_t revision = latest_revision(module);
    pthread_mutex_lock(&module->listings_lock);
    if (listing->revision != revision) {
        bxi_members members;
        bxi_listing_clear(listing);
        if (!bxi_members_collect(&members, module, roles) && !fill_listing(listing, &members))
            listing->revision = revision;
        bxi_members_clear(&members);
    }
    bool is_current = listing->revision == revision;
    pthread_mutex_unlock(&module->listings_lock);
    return is_current ? listing : NULL;
}

bx_list bx_module_variables(bx_module *module, unsigned roles) {
    const bxi_listing *listing = current_listing(module, roles);
    return listing ? (bx_list){listing->count, listing->variables} : BX_NO_TENSORS;
}

const char *const *bx_module_paths(bx_module *module, unsigned roles) {
    const bxi_listing *listing = current_listing(module, roles);
    return listing ? (const char *const *)listing->paths : NULL;
}

bx_list bx_module_parameters(bx_module *module) {
    return bx_module_variables(module, BX_ROLE_PARAMETER);
}

int64_t bx_module_parameter_count(bx_module *module) {
    bx_list parameters = bx_module_parameters(module);
    int64_t count = 0;
    for (size_t i = 0; i < parameters.count; i++) count += bx_numel(parameters.items[i]);
    return count;
}

/* ---- Settings ---- */

bx_status bx_module_set_frozen(bx_module *module, bool frozen) {
    const bxi_listing *listing = current_listing(module, BX_ROLE_PARAMETER);
    if (!listing) return bx_last_status();
    for (size_t i = 0; i < listing->count; i++) bxi_flag_set(listing->variables[i]->variable->frozen, frozen);
    return BX_OK;
}
