/* Telling an optimiser of parameters that join its model, which would otherwise silently never learn. */
#include "nn/module.h"

#include "base/memory.h"

typedef struct announcement {
    const bx_module *module; /* all of whose parameters are new, or NULL for the one in `newcomer` */
    bxi_newcomer newcomer;
    const bxi_optimizer_link *last_told; /* neighbouring parameters usually share an optimiser */
} announcement;

static bx_status add_newcomer(bxi_optimizer_link *link, bxi_newcomer newcomer) {
    for (size_t i = 0; i < link->newcomer_count; i++) {
        if (link->newcomers[i].variable != newcomer.variable) continue;
        link->newcomers[i].replaces |= newcomer.replaces;
        return BX_OK;
    }
    BXI_TRY(
        bxi_reserve(&link->newcomers, &link->newcomer_capacity, link->newcomer_count + 1, sizeof newcomer));
    link->newcomers[link->newcomer_count++] = newcomer;
    bxi_retain(newcomer.variable);
    return BX_OK;
}

static bx_status add_newcomers(bxi_optimizer_link *link, const bx_module *module, bool replaces) {
    for (size_t i = 0; i < module->slot_count; i++)
        if (module->slots[i].role == BX_ROLE_PARAMETER)
            BXI_TRY(add_newcomer(link, (bxi_newcomer){module->slots[i].variable->variable, replaces}));
    for (size_t i = 0; i < module->child_count; i++)
        BXI_TRY(add_newcomers(link, module->children[i].module, replaces));
    return BX_OK;
}

static bx_status announce(const bx_module *tree, announcement *news) {
    for (size_t i = 0; i < tree->slot_count; i++) {
        bxi_optimizer_link *link = tree->slots[i].variable->variable->optimizer;
        if (!link || link == news->last_told) continue;
        news->last_told = link;
        BXI_TRY(news->module ? add_newcomers(link, news->module, news->newcomer.replaces)
                             : add_newcomer(link, news->newcomer));
    }
    for (size_t i = 0; i < tree->child_count; i++) BXI_TRY(announce(tree->children[i].module, news));
    return BX_OK;
}

atomic_long bxi_live_optimizers;

bx_status bxi_announce_parameter(const bx_module *tree, bxi_newcomer newcomer) {
    return bxi_live_optimizers ? announce(tree, &(announcement){.newcomer = newcomer}) : BX_OK;
}

bx_status bxi_announce_module(const bx_module *tree, const bx_module *newcomer, bool replaces) {
    return bxi_live_optimizers
               ? announce(tree, &(announcement){.module = newcomer, .newcomer.replaces = replaces})
               : BX_OK;
}
