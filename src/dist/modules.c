#include "dist/modules.h"

#include "base/memory.h"
#include "dist/group.h"
#include "nn/module.h"
#include "ops/norm_primitives.h"

#include <borax/elementwise.h>

#include <inttypes.h>

/* Odd, and far from any small number, so that no rank gets a seed that a user is likely to choose. */
#define SEED_STRIDE UINT64_C(0x9e3779b97f4a7c15)

static bx_status check_alike(bx_dist *group, bx_list variables) {
    uint64_t hash = 0;
    int64_t elements = 0;
    for (size_t i = 0; i < variables.count; i++) {
        const bxi_array *array = variables.items[i]->array;
        int64_t kind[] = {array->dtype, array->device.kind, bxi_array_has_layout(array, BX_LAYOUT_ROW_MAJOR),
                          variables.items[i]->variable->frozen->value};
        hash = bxi_hash(array->shape.dims, (size_t)array->shape.rank * sizeof(int64_t), hash);
        hash = bxi_hash(kind, sizeof kind, hash);
        elements += bxi_array_numel(array);
    }
    char step[160];
    (void)snprintf(step, sizeof step,
                   "sharing %zu variables of %" PRId64
                   " elements, whose kinds and shapes hash to %016" PRIx64,
                   variables.count, elements, hash);
    return bxi_dist_agree(group, BX_ERROR_SHAPE, step);
}

bx_status bxi_dist_share_variables(bx_dist *group, bx_module *module, unsigned roles) {
    BXI_TRY(bx_module_check(module));
    bx_list variables = bx_module_variables(module, roles);
    BXI_TRY(check_alike(group, variables));
    for (size_t i = 0; i < variables.count && group->transport; i++) {
        bx_scope scope = bx_scope_begin();
        bx_assign(variables.items[i], bx_dist_broadcast(group, variables.items[i], 0));
        BXI_TRY(bxi_scope_finish(scope));
    }
    return BX_OK;
}

/* Rank 0 keeps its seed, so its checkpoint gives the others theirs again. */
static void vary_seeds(const bx_dist *group, bx_list generators) {
    for (size_t i = 0; i < generators.count && group->rank > 0; i++) {
        uint64_t state[2];
        if (bx_to_host(generators.items[i], state, sizeof state)) return;
        state[0] += SEED_STRIDE * (uint64_t)group->rank;
        bx_assign(generators.items[i], bx_from_host(state, BX_SHAPE(2), BX_LIKE(generators.items[i])));
    }
}

bx_status bx_dist_share_module(bx_dist *group, bx_module *module) {
    bx_scope scope = bxi_scope_begin_op("dist_share_module");
    if (!bxi_dist_check(group) && !bxi_dist_share_variables(group, module, BXI_ALL_ROLES))
        vary_seeds(group, bx_module_variables(module, BX_ROLE_GENERATOR));
    return bxi_scope_finish(scope);
}

static bx_tensor *sum_over_ranks(bxi_object *group, bx_tensor *x) {
    return bx_dist_all_reduce((bx_dist *)group, x, BX_DIST_SUM);
}

bx_status bx_dist_sync_batch_norm(bx_dist *group, bx_module *module) {
    bx_scope scope = bxi_scope_begin_op("dist_sync_batch_norm");
    bxi_peers peers = {group && group->transport ? &group->object : NULL, sum_over_ranks};
    if (!bx_module_check(module) && (!group || !bxi_dist_check(group))) bxi_module_set_peers(module, &peers);
    return bxi_scope_finish(scope);
}
