#include "backend/cpu/product/sink.h"

#include "backend/cpu/product/matrices.h"

bxi_share bxi_sink_share(const bxi_product *product) {
    const bxi_loop *loop = product->epilogue.loop;
    return (bxi_share){.cut = loop && bxi_loop_is_pointwise(loop) ? BXI_CUT_EVERYTHING : BXI_CUT_NOTHING};
}

bool bxi_epilogue_overwrites_input(const bxi_stage *epilogue) {
    for (int j = 0; epilogue->loop && j < epilogue->out_count; j++)
        for (int i = 1; i < epilogue->in_count; i++)
            if (bxi_array_data(&epilogue->out[j]) == bxi_array_data(&epilogue->in[i])) return true;
    return false;
}

/* The epilogue or, if there is none, a copy to the result. Either way, the link is the first input. */
static void launch_from_link(bxi_stage_launch *self, const bxi_product *product) {
    const bxi_stage *epilogue = &product->epilogue;
    if (epilogue->loop) {
        self->launch = (bxi_launch){.kernel = BXI_KERNEL_LOOP,
                                    .attrs = epilogue->loop,
                                    .in = epilogue->in,
                                    .in_count = epilogue->in_count,
                                    .out = epilogue->out,
                                    .out_count = epilogue->out_count};
        return;
    }
    const bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
    self->in[0] = (bxi_array){.dtype = bxi_compute_dtype(result->dtype), .shape = result->shape};
    self->loop = (bxi_loop){
        .shape = result->shape,
        .program = {.length = 1, .code = {{.opcode = BXI_LOAD, .dtype = (uint8_t)self->in[0].dtype}}}};
    self->launch = (bxi_launch){.kernel = BXI_KERNEL_LOOP,
                                .attrs = &self->loop,
                                .in = self->in,
                                .in_count = 1,
                                .out = result,
                                .out_count = 1};
}

/*
 * Gives an array that can take the sums as they are, and sets the loop that finishes them there, if one is
 * needed. Gives NULL if there is no such array. A loop is then needed, and the caller sets it.
 */
static const bxi_array *find_home(bxi_sink *sink, const bxi_product *product, bxi_sink_needs needs) {
    const bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
    const bxi_stage *epilogue = &product->epilogue;
    bx_layout layout = product->kernel == BXI_KERNEL_MATMUL ? BX_LAYOUT_ROW_MAJOR : BX_LAYOUT_CHANNELS_LAST;
    bool is_matrix = result->dtype == sink->dtype && bxi_array_has_layout(result, layout);
    sink->has_loop = false;
    if (is_matrix && !epilogue->loop) return result;
    if (is_matrix && needs.applies_finish && bxi_recognise_finish(epilogue, &sink->finish))
        return epilogue->out;
    const bxi_array *home = is_matrix ? bxi_home_for_link(epilogue) : NULL;
    sink->has_loop = !home || bxi_launch_after_cut(&sink->loop, epilogue, BXI_CUT_NOTHING, home);
    return home;
}

void bxi_sink_init(bxi_sink *sink, const bxi_cpu_problem *problem, bxi_sink_needs needs,
                   bxi_workspace *workspace) {
    const bxi_product *product = &problem->product;
    const bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
    sink->dtype = bxi_compute_dtype(result->dtype);
    sink->finish = (bxi_finish){.bias = bxi_array_data(&product->arrays[BXI_ROLE_BIAS])};
    sink->workspace = workspace;
    int64_t columns = result->shape.dims[bxi_column_axis(product)];
    bxi_block_layout layout = {.column_axis =
                                   product->epilogue.loop ? problem->column_axis : bxi_column_axis(product),
                               .most_columns = bxi_smaller(needs.most_columns, columns),
                               .link = BXI_NO_LINK};
    const bxi_array *home = find_home(sink, product, needs);
    sink->home = home ? bxi_array_data(home) : NULL;
    sink->pitch = home ? columns : layout.most_columns;
    if (!sink->has_loop) return;
    if (!home) {
        launch_from_link(&sink->loop, product);
        layout.link = 0;
        int64_t elements = needs.most_rows * sink->pitch;
        bx_dtype link_dtype = sink->loop.launch.in->dtype;
        sink->sums = bxi_workspace_add(workspace, elements, bxi_element_size(sink->dtype));
        layout.has_wide_link = link_dtype != sink->dtype;
        if (layout.has_wide_link)
            sink->rounded = bxi_workspace_add(workspace, elements, bxi_element_size(link_dtype));
    }
    bxi_plan_blocks(&sink->plan, &sink->loop.launch, layout);
    sink->registers = bxi_workspace_add(workspace, (int64_t)sink->plan.workspace_bytes, 1);
}

void bxi_sink_fetch(const bxi_sink *sink, bxi_block block) {
    if (sink->has_loop) bxi_fetch_block(&sink->plan, block);
}

void bxi_sink_finish(const bxi_sink *sink, int thread, bxi_block block, bxi_tile sums) {
    if (!sink->has_loop) return;
    /* Sums are rounded to a narrower link's dtype, as they would be if they were stored. */
    if (sink->plan.has_wide_link && !sink->plan.chain.machine) {
        bxi_tile rounded = sums;
        rounded.data = bxi_workspace_at(sink->workspace, thread, sink->rounded);
        sink->plan.primitives->conversions[sink->dtype][sink->loop.launch.in->dtype](
            (bxi_tile[]){rounded, sums}, bxi_range_length(block.rows), bxi_range_length(block.columns));
        sums = rounded;
    }
    bxi_run_block(&sink->plan, bxi_workspace_at(sink->workspace, thread, sink->registers), block, sums);
}
