/* The tuner, given methods that are quick but wrong, that fail, or that want too much memory. */
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/tuner.h"
#include "core/backend.h"
#include "core/tensor.h"
#include "support/tensors.h"

#include <borax/borax.h>

#include <math.h>
#include <stdio.h>

extern const bxi_cuda_method bxi_cuda_plain_conv;

typedef enum flaw {
    FAILS,
    LACKS_MEMORY,
    WRITES_NOTHING,
    WRITES_ZEROS,
    IS_SLIGHTLY_OFF,
    IS_WRONG_AT_THE_END,
    LOSES_NAN,
    IS_SLOW, /* and right, as the next is */
    IS_QUICK,
    FLAWS
} flaw;

static bool offers_backwards, has_enough_memory;
static int runs[FLAWS];
static flaw latest;

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    (void)gpu, (void)product;
    *cut = BXI_CUT_NOTHING;
    return BXI_FIT_GOOD;
}

static bx_status offer(bxi_launcher *launcher, const bxi_product *product, bxi_cuda_offers *offers) {
    (void)launcher, (void)product;
    for (int i = 0; i < FLAWS; i++) {
        bxi_cuda_candidate candidate = {.variant = offers_backwards ? FLAWS - 1 - i : i};
        (void)snprintf(candidate.name, sizeof candidate.name, "flaw %d", candidate.variant);
        BXI_TRY(bxi_cuda_offer(offers, &candidate));
    }
    return BX_OK;
}

/* Replaces x by `x * factor`, or by zero where that is NaN. */
static bx_status spoil(bxi_launcher *launcher, const bxi_array *x, double factor, bool loses_nan) {
    bxi_loop loop = {.shape = x->shape,
                     .scalars = {bxi_real_number(factor), bxi_real_number(0)},
                     .program = {.length = 6,
                                 .results = {loses_nan ? 5 : 2},
                                 .code = {{BXI_LOAD, BX_F32, {0}},
                                          {BXI_SCALAR, BX_F32, {0}},
                                          {BXI_MUL, BX_F32, {0, 1}},
                                          {BXI_SCALAR, BX_F32, {1}},
                                          {BXI_EQUAL, BX_BOOL, {2, 2}},
                                          {BXI_WHERE, BX_F32, {4, 2, 3}}}}};
    return bxi_cuda_loop(launcher,
                         &(bxi_launch){.attrs = &loop, .in = x, .in_count = 1, .out = x, .out_count = 1});
}

static bx_status run(bxi_launcher *launcher, const bxi_product *product,
                     const bxi_cuda_candidate *candidate) {
    bxi_array result = product->arrays[BXI_ROLE_RESULT];
    latest = (flaw)candidate->variant;
    runs[latest]++;
    if (latest == FAILS || (latest == LACKS_MEMORY && has_enough_memory))
        return bxi_fail(BX_ERROR_BACKEND, "a planted failure");
    if (latest == LACKS_MEMORY) return bxi_cuda_scratch(launcher, (size_t)1 << 50, &(void *){NULL});
    if (latest == WRITES_NOTHING) return spoil(launcher, &product->arrays[BXI_ROLE_RIGHT], 1, false);
    if (latest == WRITES_ZEROS) return spoil(launcher, &result, 0, true);
    int repeats = latest == IS_SLOW ? 8 : latest == IS_QUICK ? 3 : 1;
    while (repeats--) BXI_TRY(bxi_cuda_plain_conv.run(launcher, product, candidate));
    if (latest == IS_WRONG_AT_THE_END)
        for (int axis = 0; axis < result.shape.rank; axis++)
            bxi_array_slice(&result, axis, result.shape.dims[axis] - 1, 1, 1);
    double factor = latest == IS_SLIGHTLY_OFF ? 1.002 : latest == IS_WRONG_AT_THE_END ? -1 : 1;
    return spoil(launcher, &result, factor, latest == LOSES_NAN);
}

static const bxi_cuda_method planted = {.name = "planted", .fit = fit, .offer = offer, .run = run};
static const bxi_cuda_method *const methods[] = {&planted, &bxi_cuda_plain_conv, NULL};

typedef struct problem {
    bxi_stream *stream;
    bxi_conv_attrs attrs;
    bxi_array in[2];
    bxi_product product;
    bx_tensor *expected, *found;
} problem;

static void set_up(problem *self, bx_device device) {
    test_set_environment("BORAX_KERNEL_CACHE", test_temporary_path("cache"));
    offers_backwards = has_enough_memory = false;
    memset(runs, 0, sizeof runs);
    bx_tensor *x = host_upload(host_random(BX_SHAPE(8, 32, 34, 34), -1, 1, 1), BX_F32, device),
              *w = host_upload(host_random(BX_SHAPE(32, 32, 3, 3), -1, 1, 2), BX_F32, device);
    self->expected = bx_conv(x, w, NULL, NULL);
    self->found = bx_neg(self->expected);
    self->attrs = (bxi_conv_attrs){.window = {.stride = {1, 1}, .dilation = {1, 1}}, .groups = 1};
    self->in[0] = *x->array;
    self->in[1] = *w->array;
    bxi_product_init(&self->product, &(bxi_launch){.kernel = BXI_KERNEL_CONV,
                                                   .device = device,
                                                   .attrs = &self->attrs,
                                                   .in = self->in,
                                                   .in_count = 2,
                                                   .out = self->found->array,
                                                   .out_count = 1});
    assert_ok(bxi_stream_enter(device.index, &self->stream));
    bxi_cache_clear(&self->stream->choices);
    test_set_environment("BORAX_KERNEL_CACHE", test_temporary_path("planted"));
}

/* Runs the product with the planted methods, checks it, and forgets the choice as a new process would. */
static flaw run_chosen(problem *self) {
    bxi_launcher launcher = {.gpu = self->stream->gpu, .stream = self->stream};
    assert_ok(bxi_launcher_finish(&launcher, bxi_cuda_choose_and_run(&launcher, methods, &self->product)));
    require(bx_item(bx_max(bx_abs(bx_sub(self->found, self->expected)), NULL)) < 1e-4);
    bxi_cache_clear(&self->stream->choices);
    return latest;
}

static void tune(const problem *self) {
    bxi_kernel_specs unused = {0};
    bxi_launcher launcher = {.gpu = self->stream->gpu, .stream = self->stream, .dry_run = &unused};
    assert_ok(bxi_launcher_finish(&launcher, bxi_cuda_choose_by_timing(&launcher, methods, &self->product)));
    bxi_kernel_specs_clear(&unused);
}

GPU_TEST(eager_code_gets_the_first_candidate_that_is_right) {
    problem self;
    set_up(&self, device);
    assert_int_equal(run_chosen(&self), IS_SLOW);
    for (flaw tried = FAILS; tried < IS_SLOW; tried++) require(runs[tried] > 0);
    assert_int_equal(runs[IS_QUICK], 0);
    /* With more memory another might have won, so the choice is not kept for later runs. */
    offers_backwards = true;
    assert_int_equal(run_chosen(&self), IS_QUICK);
}

GPU_TEST(timing_passes_over_wrong_and_failing_candidates) {
    problem self;
    set_up(&self, device);
    tune(&self);
    assert_int_equal(run_chosen(&self), IS_QUICK);
}

GPU_TEST(a_choice_is_remembered_by_its_name) {
    problem self;
    set_up(&self, device);
    has_enough_memory = true;
    assert_int_equal(run_chosen(&self), IS_SLOW);
    offers_backwards = true;
    memset(runs, 0, sizeof runs);
    assert_int_equal(run_chosen(&self), IS_SLOW);
    require(runs[IS_SLOW] == 1 && runs[IS_QUICK] == 0);

    /* Timing replaces a choice that was only checked, and is not repeated. */
    tune(&self);
    bxi_cache_clear(&self.stream->choices);
    offers_backwards = false;
    memset(runs, 0, sizeof runs);
    tune(&self);
    assert_int_equal(run_chosen(&self), IS_QUICK);
    require(runs[IS_QUICK] == 1 && runs[IS_SLOW] == 0);
}

GPU_TEST(without_room_for_a_trial_candidates_are_checked_on_the_callers_numbers) {
    problem self;
    set_up(&self, device);
    bx_memory_info memory = {.size = sizeof memory};
    assert_ok(bx_memory_describe(device, &memory));
    assert_ok(bx_memory_set_limit(device, memory.live_bytes + (256 << 10)));
    bxi_launcher launcher = {.gpu = self.stream->gpu, .stream = self.stream};
    bx_status status =
        bxi_launcher_finish(&launcher, bxi_cuda_choose_and_run(&launcher, methods, &self.product));
    assert_ok(bx_memory_set_limit(device, 0));
    bxi_cache_clear(&self.stream->choices);
    assert_ok(status);
    require(bx_item(bx_max(bx_abs(bx_sub(self.found, self.expected)), NULL)) < 1e-4);
    /* Those numbers held no NaN, so their verdict is not kept for later runs. */
    assert_int_equal(run_chosen(&self), IS_SLOW);
}
#endif
