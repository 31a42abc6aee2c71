/* Lays a chain's vectors over a tile: down its columns, or along its rows if that fills the accumulator
 * better. */
#include "backend/cpu/loop/tile.h"

/* With strides in bytes. */
static bxi_tile tile_of(const bxi_loop_worker *worker, const bxi_chain_source *source) {
    const bxi_loop_plan *plan = worker->plan;
    bxi_tile tile = {.data = (void *)&source->number};
    if (source->kind == BXI_FROM_REGISTER) {
        tile = worker->values[source->index];
    } else if (source->kind == BXI_FROM_ARRAY && source->index == plan->link) {
        tile = worker->link;
    } else if (source->kind == BXI_FROM_ARRAY) {
        const int64_t *strides = plan->nest.strides[source->index];
        int64_t offset = 0;
        for (int axis = 0; axis < plan->nest.rank; axis++) offset += worker->position[axis] * strides[axis];
        tile = (bxi_tile){.data = plan->data[source->index] + offset * source->size,
                          .row = strides[plan->y],
                          .column = strides[plan->x]};
    }
    tile.row *= source->size;
    tile.column *= source->size;
    return tile;
}

typedef struct layout {
    const bxi_chain *chain;
    bxi_tile tiles[BXI_CHAIN_MOST_OPERANDS];
    _Alignas(BXI_CHAIN_VECTOR_BYTES) char temporaries[BXI_CHAIN_MOST_TEMPORARIES]
                                                     [BXI_CHAIN_ROWS * BXI_CHAIN_VECTOR_BYTES];
} layout;

/* From column `left` on. */
static void run_vectors(layout *self, int64_t left, bool along_rows, bxi_chain_work work) {
    const bxi_chain *chain = self->chain;
    int64_t lanes = chain->machine->lanes;
    bxi_chain_operand operands[BXI_CHAIN_MOST_OPERANDS];
    for (int k = 0; k < chain->source_count; k++) {
        bxi_tile tile = self->tiles[k];
        int64_t down = along_rows ? lanes * tile.column : tile.row;
        operands[k] = (bxi_chain_operand){.data = (char *)tile.data + left * tile.column,
                                          .down = down,
                                          .across = along_rows ? tile.row : lanes * tile.column,
                                          .next = down,
                                          .is_broadcast = !tile.column};
        if (chain->sources[k].kind == BXI_FROM_TEMPORARY)
            operands[k] = (bxi_chain_operand){.data = self->temporaries[chain->sources[k].index],
                                              .next = lanes * (int64_t)sizeof(float)};
    }
    work.steps = chain->steps;
    work.end = chain->steps + chain->step_count;
    work.operands = operands;
    chain->machine->run(&work);
}

void bxi_chain_run(const bxi_loop_worker *worker) {
    layout self;
    const bxi_chain *chain = self.chain = &worker->plan->chain;
    int64_t height = worker->height, width = worker->width;
    bool is_flat = true;
    for (int k = 0; k < chain->source_count; k++) {
        self.tiles[k] = tile_of(worker, &chain->sources[k]);
        is_flat &= self.tiles[k].row == self.tiles[k].column * width;
    }
    if (is_flat) {
        width *= height;
        height = 1;
    }
    const uint32_t lanes = (uint32_t)chain->machine->lanes, group = (uint32_t)chain->machine->group;
    int64_t vectors = width >> __builtin_ctz(lanes), left = vectors * lanes;
    int64_t groups_down = (height + group - 1) >> __builtin_ctz(group);
    int64_t groups_along = (vectors + group - 1) >> __builtin_ctz(group);
    if (height * groups_along < groups_down * vectors)
        run_vectors(&self, 0, true, (bxi_chain_work){.runs = height, .vectors = vectors, .lanes = lanes});
    else if (vectors)
        run_vectors(&self, 0, false, (bxi_chain_work){.runs = vectors, .vectors = height, .lanes = lanes});
    if (left < width)
        run_vectors(&self, left, false,
                    (bxi_chain_work){.runs = 1, .vectors = height, .lanes = width - left});
}
