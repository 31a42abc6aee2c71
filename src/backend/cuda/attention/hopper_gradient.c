/* Launches hopper_gradient.cu, and lays out its relay. */
#include "backend/cuda/attention/hopper_launch.h"

enum {
    OWNED_ROWS = BXI_HOPPER_OWNED_ROWS,
    PANEL_ROW_BYTES = BXI_HOPPER_PANEL_ROW_BYTES,
    NARROW_REGISTERS = 128, /* that the totals of a head of up to 64 leave a thread */
    STEPS_FOR_A_WAIT = 4,   /* over which one pass gains on two what a wait loses */
    LEAD = 3, /* the steps by which a unit should trail the one that it follows, so that it seldom waits */
};

static bool is_narrow(const bxi_product *attention) {
    return bxi_row_bytes_of(attention, BXI_ROLE_LEFT) == PANEL_ROW_BYTES;
}

/* On average. */
static int64_t steps_of_a_unit(const bxi_product *attention) {
    int64_t rows = is_narrow(attention) ? OWNED_ROWS : BXI_HOPPER_GROUP_ROWS;
    return bxi_cuda_divide_up(bxi_rows_of(&attention->arrays[BXI_ROLE_LEFT]),
                              attention->attention.causal ? 2 * rows : rows);
}

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    *cut = BXI_CUT_NOTHING;
    if (product->kernel != BXI_KERNEL_ATTENTION_GRAD || bxi_product_array(product, BXI_ROLE_BIAS_GRAD) ||
        !bxi_hopper_attention_fits(gpu, product))
        return BXI_FIT_NONE;
    int row_bytes = bxi_row_bytes_of(product, BXI_ROLE_LEFT);
    if (row_bytes != bxi_row_bytes_of(product, BXI_ROLE_VALUE) ||
        row_bytes > BXI_HOPPER_GROUPS * PANEL_ROW_BYTES)
        return BXI_FIT_NONE;
    /* With few heads, the units of one run side by side, and each waits about a step for the one before. */
    int64_t heads = bxi_heads_of(product),
            tiles = bxi_cuda_divide_up(bxi_rows_of(&product->arrays[BXI_ROLE_RIGHT]), OWNED_ROWS);
    int64_t waits = bxi_cuda_min(tiles, bxi_cuda_divide_up(gpu->processors, heads)) - 1;
    int64_t steps = bxi_cuda_divide_up(heads * tiles, gpu->processors) * steps_of_a_unit(product);
    return waits * STEPS_FOR_A_WAIT <= steps ? BXI_FIT_GOOD : BXI_FIT_LAST_RESORT;
}

/* Of one block's term for a tile of queries. */
static int term_bytes(const bxi_product *attention) {
    int sums = (int)bxi_cuda_min(bxi_sums_of(attention, BXI_ROLE_LEFT), BXI_HOPPER_PANEL / 2);
    return BXI_HOPPER_GROUPS * BXI_HOPPER_WARPGROUP * sums * (int)sizeof(float);
}

static void share_out_memory(bxi_cuda_template *kernel, const bxi_product *attention, int streamed_rows) {
    int row_bytes = bxi_row_bytes_of(attention, BXI_ROLE_LEFT), owned = OWNED_ROWS * row_bytes;
    int pool = 2 * OWNED_ROWS * (int)bxi_cuda_divide_up(streamed_rows, BXI_HOPPER_PANEL) * PANEL_ROW_BYTES;
    int key_stages = is_narrow(attention) ? 2 : 1;
    int fixed = (key_stages + 1) * owned + pool + term_bytes(attention) + BXI_HOPPER_BARRIER_BYTES;
    int streamed = streamed_rows * (2 * row_bytes + BXI_HOPPER_STATE_BYTES);
    int stages = (int)bxi_cuda_min((BXI_HOPPER_SHARED_BYTES - fixed) / streamed, BXI_HOPPER_MOST_STAGES);
    kernel->spec.shared_bytes = (uint32_t)(fixed + stages * streamed);
    bxi_cuda_set_number(kernel, "OWNED_STAGES", key_stages);
    bxi_cuda_set_number(kernel, "STAGES", stages);
}

/* Heads reuse the slots of earlier ones, which keeps the sums few enough to stay in the L2 cache. */
static bx_status lay_out_relay(bxi_hopper_launch *self) {
    bxi_cuda_relay *relay = &self->arguments.relay;
    int64_t blocks = self->launcher->gpu->processors;
    int64_t steps = steps_of_a_unit(self->attention);
    int64_t band = bxi_cuda_min(bxi_cuda_divide_up(blocks * LEAD, steps), blocks);
    int64_t bands = bxi_cuda_max(1, (relay->heads + band / 2) / band);
    band = bxi_cuda_divide_up(relay->heads, bands);
    int64_t running_bands = bxi_cuda_divide_up(blocks, band * self->arguments.tiles);
    relay->band = (int)band;
    relay->slots = (int)bxi_cuda_min((running_bands + 1) * band, relay->heads);
    size_t places = (size_t)relay->slots * (size_t)relay->query_tiles;
    BXI_TRY(bxi_cuda_scratch(self->launcher, (places + 1) * sizeof *relay->turns, (void **)&relay->turns));
    return bxi_cuda_scratch(self->launcher,
                            self->arguments.tiles > 1 ? places * (size_t)term_bytes(self->attention) : 0,
                            (void **)&relay->sums);
}

/* `kernel` is a copy of the main one's description. */
static bx_status prepare(bxi_hopper_launch *self, bxi_cuda_template kernel) {
    bxi_cuda_hopper_attention_arguments *arguments = &self->arguments;
    int64_t rows = (int64_t)arguments->relay.heads * arguments->padded_queries;
    BXI_TRY(bxi_cuda_scratch(self->launcher, (size_t)rows * BXI_HOPPER_STATE_BYTES,
                             &arguments->common.row_states));
    arguments->common.tiles = bxi_cuda_axis_of(arguments->padded_queries);
    kernel.name = "prepare_gradient";
    return bxi_cuda_run_template(self->launcher, &kernel, bxi_cuda_grid_of(rows * BXI_HOPPER_STATE_LANES),
                                 arguments);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *attention,
                     const bxi_cuda_candidate *candidate) {
    (void)candidate;
    bxi_hopper_launch self;
    bxi_cuda_hopper_attention_arguments *arguments = &self.arguments;
    BXI_TRY(bxi_hopper_launch_begin(&self, launcher, attention, true));
    int streamed_rows =
        is_narrow(attention)
            ? bxi_hopper_streamed_rows(
                  &self, BXI_ATTENTION_KEY_GRAD,
                  bxi_hopper_rows_in_registers(&self, NARROW_REGISTERS, BXI_HOPPER_BACKWARD_CHUNK))
            : BXI_HOPPER_GROUP_ROWS;
    bxi_cuda_template kernel;
    BXI_TRY(bxi_hopper_describe_pass(&self, BXI_ATTENTION_KEY_GRAD, streamed_rows, &kernel));
    bxi_hopper_add_source(&kernel, bxi_cuda_hopper_gradient_states_text);

    arguments->relay.heads = (int)bxi_heads_of(attention);
    arguments->relay.query_tiles = (int)bxi_cuda_divide_up(arguments->common.queries, streamed_rows);
    arguments->padded_queries = arguments->relay.query_tiles * streamed_rows;
    arguments->units = arguments->relay.heads * arguments->tiles;
    BXI_TRY(lay_out_relay(&self));
    BXI_TRY(prepare(&self, kernel));

    kernel.name = "hopper_gradient";
    bxi_hopper_add_source(&kernel, bxi_cuda_hopper_relay_text);
    bxi_hopper_add_source(&kernel, bxi_cuda_hopper_gradient_text);
    bxi_cuda_set_number(&kernel, "HAS_KEY_MASK", attention->attention.has_mask && !self.mask.is_present);
    bxi_cuda_set_number(&kernel, "HAS_KEY_BIAS", attention->attention.has_bias && !self.bias.is_present);
    share_out_memory(&kernel, attention, streamed_rows);
    return bxi_hopper_run_pass(&self, &kernel);
}

const bxi_cuda_method bxi_cuda_hopper_gradient = {
    .name = "Hopper attention's gradient", .fit = fit, .run = run};
