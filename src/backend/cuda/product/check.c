/*
 * Checks a candidate by its answers. The plain kernel works out a sample of the sums, and the host puts them
 * through as much of the epilogue as the candidate took. A second round plants NaN and infinities, which must
 * reach the very elements that they reach in plain sums.
 */
#include "backend/cuda/product/trial.h"

#include "base/memory.h"

#include <float.h>
#include <math.h>

#define F16_STEP 0x1p-24 /* between its smallest numbers */

enum {
    MOST_SAMPLES = 2048,
    FEWEST_SAMPLES = 256,
    SAMPLED_TERMS = 1 << 23,
    POISON = 0xff, /* repeated, NaN in every float dtype */
};

/* An epilogue may be steep or have steps, so it is evaluated at both ends of what rounding allows a sum. */
enum {
    AT_LOWEST,
    AT_EXPECTED,
    AT_HIGHEST,
    PROBES
};

/* The largest relative error of one rounding. */
static double rounding_of(bx_dtype dtype) {
    return ldexp(1, -bxi_dtype_row_of(dtype)->digits);
}

/* What a sound kernel may lose while it sums, relative to a sample's scale. */
static double summing_error(const bxi_product *product) {
    bx_dtype dtype = product->arrays[BXI_ROLE_LEFT].dtype;
    double terms = (double)bxi_product_terms(product);
    double error = rounding_of(bxi_compute_dtype(dtype)) * (256 + 16 * sqrt(terms));
    bool rounds_factors = dtype == BX_F32 && product->tf32;
    /* Tensor cores truncate their partial sums, so those errors do not cancel. */
    if (rounds_factors || bxi_is_half(dtype)) error += fmin(terms * 0x1p-25, 0x1p-8);
    return rounds_factors ? error + 0x1p-8 : error;
}

/* Runs the candidate, and fetches the samples. */
static bx_status take_samples(bxi_cuda_trial *trial, const bxi_cuda_candidate *candidate,
                              bxi_cuda_samples on_host) {
    bxi_launcher *memory = &trial->memory, launcher = bxi_cuda_trial_launcher(trial);
    bxi_product product = trial->product;
    const bxi_array *result = &product.arrays[BXI_ROLE_RESULT];
    size_t bytes = (size_t)on_host.count * sizeof(bxi_cuda_sample);
    void *on_gpu = NULL;
    bx_status status = bxi_cuda_scratch(&launcher, bytes, &on_gpu);
    if (status == BX_OK && !memory->dry_run)
        status = BXI_DRIVER(cuMemsetD8Async, bxi_cuda_address(result), POISON, bxi_array_bytes(result),
                            memory->stream->handle);
    if (status == BX_OK && candidate->method) status = candidate->method->run(&launcher, &product, candidate);

    if (candidate->leaves_bias) product.arrays[BXI_ROLE_BIAS] = (bxi_array){0};
    if (status == BX_OK)
        status = (product.kernel == BXI_KERNEL_MATMUL ? bxi_cuda_sample_matmul : bxi_cuda_sample_conv)(
            &launcher, &product, (bxi_cuda_samples){.items = on_gpu, .count = on_host.count});
    if (status == BX_OK && !memory->dry_run) {
        status =
            BXI_DRIVER(cuMemcpyDtoHAsync, on_host.items, (CUdeviceptr)on_gpu, bytes, memory->stream->handle);
        if (status == BX_OK) status = BXI_DRIVER(cuStreamSynchronize, memory->stream->handle);
    }
    return bxi_launcher_finish(&launcher, status);
}

/* Where an array of the epilogue has the point that the link has at `offset`. */
static int64_t offset_of_point(const bxi_array *array, const bxi_array *link, int64_t offset) {
    int64_t found = array->offset;
    for (int axis = 0; axis < link->shape.rank; axis++)
        if (link->shape.dims[axis] > 1)
            found += offset / link->strides[axis] % link->shape.dims[axis] * array->strides[axis];
    return found;
}

/* Writes each sample's probes, for each input of the epilogue in turn. */
static void write_probes(const bxi_cuda_trial *trial, int cut, bxi_cuda_samples samples, double *probes) {
    const bxi_product *product = &trial->product;
    double error = summing_error(product);
    /* A library may round the sum before it applies the epilogue. */
    if (cut != BXI_CUT_NOTHING) error += 2 * rounding_of(product->arrays[BXI_ROLE_RESULT].dtype);
    for (int64_t s = 0; s < samples.count; s++, probes += PROBES) {
        const bxi_cuda_sample *sample = &samples.items[s];
        double slack = isfinite(sample->expected) ? error * (sample->scale + fabs(sample->expected)) : 0;
        probes[AT_LOWEST] = sample->expected - slack;
        probes[AT_EXPECTED] = sample->expected;
        probes[AT_HIGHEST] = sample->expected + slack;
    }
    for (int input = 1; cut != BXI_CUT_NOTHING && input < product->epilogue.in_count; input++) {
        for (int64_t s = 0; s < samples.count; s++, probes += PROBES) {
            int64_t offset = offset_of_point(&trial->in[input], &trial->in[0], samples.items[s].offset);
            for (int i = 0; i < PROBES; i++) probes[i] = bxi_cuda_trial_side_value(trial, input, offset);
        }
    }
}

static bool is_among(double found, const double *probes, bx_dtype dtype) {
    bool may_be_nan = isnan(probes[AT_LOWEST]) || isnan(probes[AT_EXPECTED]) || isnan(probes[AT_HIGHEST]);
    if (isnan(found)) return may_be_nan;
    double lowest = fmin(probes[AT_LOWEST], fmin(probes[AT_EXPECTED], probes[AT_HIGHEST]));
    double highest = fmax(probes[AT_LOWEST], fmax(probes[AT_EXPECTED], probes[AT_HIGHEST]));
    double largest = bxi_dtype_row_of(dtype)->highest;
    if (isinf(found)) return found > 0 ? highest >= largest : lowest <= -largest;
    /* The smallest numbers lose digits, or are flushed to zero. */
    double slack = 2 * rounding_of(dtype) * fabs(found) + (dtype == BX_F16 ? F16_STEP : FLT_MIN);
    return found >= lowest - slack && found <= highest + slack;
}

static bx_status compare(const bxi_cuda_trial *trial, int cut, bxi_cuda_samples samples) {
    const bxi_product *product = &trial->product;
    int64_t count = samples.count * PROBES;
    size_t inputs = cut == BXI_CUT_NOTHING ? 1 : (size_t)product->epilogue.in_count;
    double *probes = bxi_calloc(inputs * (size_t)count, sizeof *probes);
    if (!probes) return BX_ERROR_MEMORY;
    write_probes(trial, cut, samples, probes);
    bx_status status =
        cut == BXI_CUT_NOTHING ? BX_OK : bxi_evaluate_cut(&product->epilogue, cut, probes, count);
    for (int64_t s = 0; s < samples.count && status == BX_OK; s++)
        if (!is_among(samples.items[s].found, &probes[s * PROBES], product->arrays[BXI_ROLE_RESULT].dtype))
            status = bxi_fail(BX_ERROR_BACKEND, "it gives %g where plain sums give %g",
                              samples.items[s].found, probes[s * PROBES + AT_EXPECTED]);
    free(probes);
    return status;
}

bx_status bxi_cuda_trial_check(bxi_cuda_trial *trial, const bxi_cuda_candidate *candidate) {
    if (!bxi_kernel_takes_fusion(trial->product.kernel))
        return bxi_fail(BX_ERROR_UNSUPPORTED, "there are no plain sums to check it against");
    int64_t affordable = SAMPLED_TERMS / bxi_product_terms(&trial->product);
    bxi_cuda_samples samples = {.count =
                                    bxi_cuda_min(bxi_cuda_max(affordable, FEWEST_SAMPLES), MOST_SAMPLES)};
    samples.items = bxi_calloc((size_t)samples.count, sizeof *samples.items);
    bx_status status = samples.items ? BX_OK : BX_ERROR_MEMORY;
    for (int round = 0; round < (trial->is_borrowed ? 1 : 2) && status == BX_OK; round++) {
        if (!trial->is_borrowed) status = bxi_cuda_trial_refill(trial, round == 1);
        if (status == BX_OK) status = take_samples(trial, candidate, samples);
        if (status == BX_OK && !trial->memory.dry_run) status = compare(trial, candidate->cut, samples);
    }
    free(samples.items);
    return status;
}
