/* Launches hopper_attention.cu, with tiles sized to the heads and the sequences. */
#include "backend/cuda/attention/hopper_launch.h"

enum {
    SPARE_BYTES = 1024 + 256, /* of shared memory, to align the panels and for barriers */
    ROOM = BXI_HOPPER_SHARED_BYTES - SPARE_BYTES,
    OWNED_ROWS = BXI_HOPPER_OWNED_ROWS,
    /* The registers that a thread can spend on totals and scores. */
    FORWARD_REGISTERS = 188,
    QUERY_REGISTERS = 176,
    KEY_REGISTERS = 192,
    FORWARD_CHUNK = 12, /* for 16 streamed rows: their scores, and the weights of those before */
    NARROW_TOTALS = 32,
    MOST_KEY_TOTALS = 160,
};

typedef struct pass_plan {
    bxi_attention_pass pass;
    int makes;
    int owned_bytes, streamed_bytes; /* of a row in shared memory */
    int streamed_rows;
} pass_plan;

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    *cut = BXI_CUT_NOTHING;
    return bxi_hopper_attention_fits(gpu, product) ? BXI_FIT_GOOD : BXI_FIT_NONE;
}

/* The most rows that a pass streams at once before its registers run short. */
static int64_t widest_tile(const bxi_hopper_launch *self, const pass_plan *plan) {
    const bxi_attention_attrs *attrs = &self->attention->attention;
    int features = bxi_sums_of(self->attention, BXI_ROLE_LEFT),
        values = bxi_sums_of(self->attention, BXI_ROLE_VALUE);
    if (plan->pass == BXI_ATTENTION_FORWARD) {
        int rows = bxi_hopper_rows_in_registers(
            self, FORWARD_REGISTERS - (int)bxi_cuda_max(values, NARROW_TOTALS), FORWARD_CHUNK);
        /* Under the causal rule, a tile as long as the owned ones wastes least at the diagonal. */
        bool is_plain = !attrs->causal && !attrs->has_bias && !attrs->has_mask && !attrs->has_seeds;
        return is_plain ? rows : bxi_cuda_min(rows, OWNED_ROWS);
    }
    int registers = plan->pass == BXI_ATTENTION_QUERY_GRAD
                        ? QUERY_REGISTERS - features
                        : KEY_REGISTERS - (plan->makes & BXI_MAKES_KEYS ? features : 0) -
                              (plan->makes & BXI_MAKES_VALUES ? values : 0);
    return bxi_cuda_min(bxi_hopper_rows_in_registers(self, registers, BXI_HOPPER_BACKWARD_CHUNK), OWNED_ROWS);
}

static pass_plan plan_pass(const bxi_hopper_launch *self, bxi_attention_pass pass, int makes) {
    int features = bxi_row_bytes_of(self->attention, BXI_ROLE_LEFT),
        values = bxi_row_bytes_of(self->attention, BXI_ROLE_VALUE);
    pass_plan plan = {.pass = pass,
                      .makes = makes,
                      .owned_bytes = pass == BXI_ATTENTION_FORWARD || makes == BXI_MAKES_VALUES
                                         ? features
                                         : features + values,
                      .streamed_bytes = features + values +
                                        (pass == BXI_ATTENTION_KEY_GRAD ? BXI_ATTENTION_ROW_STATE_BYTES : 0)};
    int two_stages_hold = (ROOM - OWNED_ROWS * plan.owned_bytes) / (2 * plan.streamed_bytes);
    plan.streamed_rows =
        bxi_hopper_streamed_rows(self, pass, (int)bxi_cuda_min(widest_tile(self, &plan), two_stages_hold));
    return plan;
}

/* Streamed rows get two stages first, then owned rows a second, then streamed ones any more that fit. */
static void share_out_memory(bxi_cuda_template *kernel, const pass_plan *plan) {
    int owned = OWNED_ROWS * plan->owned_bytes, streamed = plan->streamed_rows * plan->streamed_bytes;
    int owned_stages = 2 * (owned + streamed) <= ROOM ? 2 : 1;
    int stages = (int)bxi_cuda_min((ROOM - owned_stages * owned) / streamed, BXI_HOPPER_MOST_STAGES);
    kernel->spec.shared_bytes = (uint32_t)(SPARE_BYTES + owned_stages * owned + stages * streamed);
    bxi_cuda_set_number(kernel, "OWNED_STAGES", owned_stages);
    bxi_cuda_set_number(kernel, "STAGES", stages);
}

static bx_status run_pass(bxi_hopper_launch *self, pass_plan plan) {
    bxi_cuda_hopper_attention_arguments *arguments = &self->arguments;
    bxi_cuda_template kernel;
    BXI_TRY(bxi_hopper_describe_pass(self, plan.pass, plan.streamed_rows, &kernel));
    arguments->common.tiles = bxi_cuda_axis_of(
        self->attention->attention.causal ? bxi_cuda_divide_up(arguments->tiles, 2) : arguments->tiles);
    arguments->units = (int)(bxi_heads_of(self->attention) * arguments->common.tiles.size);
    kernel.name = "hopper_attention";
    bxi_hopper_add_source(&kernel, bxi_cuda_hopper_attention_pipeline_text);
    bxi_hopper_add_source(&kernel, bxi_cuda_hopper_attention_text);
    bxi_cuda_set_number(&kernel, "MAKES", plan.makes);
    share_out_memory(&kernel, &plan);
    return bxi_hopper_run_pass(self, &kernel);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *attention,
                     const bxi_cuda_candidate *candidate) {
    (void)candidate;
    bxi_hopper_launch self;
    BXI_TRY(bxi_hopper_launch_begin(&self, launcher, attention, false));
    if (attention->kernel == BXI_KERNEL_ATTENTION)
        return run_pass(&self, plan_pass(&self, BXI_ATTENTION_FORWARD, 0));

    bool splits =
        bxi_sums_of(attention, BXI_ROLE_LEFT) + bxi_sums_of(attention, BXI_ROLE_VALUE) > MOST_KEY_TOTALS;
    pass_plan keys = plan_pass(&self, BXI_ATTENTION_KEY_GRAD,
                               splits ? BXI_MAKES_KEYS : BXI_MAKES_KEYS | BXI_MAKES_VALUES),
              values = splits ? plan_pass(&self, BXI_ATTENTION_KEY_GRAD, BXI_MAKES_VALUES) : keys;
    bxi_cuda_attention_arguments *common = &self.arguments.common;
    self.arguments.padded_queries =
        (int)bxi_cuda_max(bxi_cuda_divide_up(common->queries, keys.streamed_rows) * keys.streamed_rows,
                          bxi_cuda_divide_up(common->queries, values.streamed_rows) * values.streamed_rows);
    size_t states = (size_t)bxi_heads_of(attention) * (size_t)self.arguments.padded_queries;
    BXI_TRY(bxi_cuda_scratch(launcher, states * BXI_ATTENTION_ROW_STATE_BYTES, &common->row_states));
    BXI_TRY(bxi_cuda_clear_unseen_bias_grad(launcher, attention));
    int makes = bxi_product_array(attention, BXI_ROLE_BIAS_GRAD) ? BXI_MAKES_BIAS : 0;
    BXI_TRY(run_pass(&self, plan_pass(&self, BXI_ATTENTION_QUERY_GRAD, makes)));
    BXI_TRY(run_pass(&self, keys));
    return splits ? run_pass(&self, values) : BX_OK;
}

const bxi_cuda_method bxi_cuda_hopper_attention = {.name = "Hopper attention", .fit = fit, .run = run};
