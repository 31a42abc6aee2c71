#include "cpu/arrays.h"

#include "backend/cpu/vector/primitives.h"
#include "base/memory.h"

#include <math.h>

static uint64_t random_state;
static int current_seed;
static const char *current_description;
static bxi_storage *storages[512];
static size_t storage_count;

static void release_storages(void) {
    while (storage_count) bxi_release(storages[--storage_count]);
}

static void keep_until_trial_ends(bxi_array *array) {
    require(storage_count < BXI_COUNT(storages));
    assert_ok(bxi_array_allocate(array));
    storages[storage_count++] = array->storage;
}

void run_trials(void (*trial)(void), int count) {
    for (bxi_isa isa = BXI_ISA_PORTABLE; isa < BXI_ISA_COUNT; isa++) {
        test_set_environment("BORAX_CPU_ISA", bxi_isa_name(isa));
        bxi_cpu_forget_isa();
        for (int i = 0; i < count && bxi_cpu_isa() == isa; i++) {
            current_seed = (int)isa * count + i;
            random_state = (uint64_t)current_seed * 0x9E3779B97F4A7C15U;
            assert_ok(bx_set_threads(i % 8 == 3 ? 5 : 1 + i % 2));
            bxi_cpu_stream_from(i % 3 == 2);
            describe_trial("the kernel");
            trial();
            bxi_cpu_stream_from(0);
            release_storages();
        }
    }
    bxi_cpu_forget_isa();
}

void describe_trial(const char *description) {
    current_description = description;
}

int64_t draw(int64_t low, int64_t high) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((random_state >> 33) % (uint64_t)(high - low + 1));
}

bx_dtype draw_dtype(void) {
    return (bx_dtype)draw(BX_F64, BX_BOOL);
}

bx_dtype draw_float_dtype(void) {
    static const bx_dtype dtypes[] = {BX_F32, BX_F32, BX_F32, BX_F64, BX_F64, BX_F16, BX_BF16};
    return DRAW_FROM(dtypes);
}

bxi_array dense_array(bx_dtype dtype, const bx_shape *shape) {
    bxi_array array =
        bxi_array_dense(dtype, BX_CPU, shape, draw(0, 1) ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR);
    keep_until_trial_ends(&array);
    return array;
}

static bxi_array scattered_array(bx_dtype dtype, const bx_shape *shape) {
    int order[BX_MAX_RANK] = {0};
    for (int i = 0; i < shape->rank; i++) {
        int64_t other = draw(0, i);
        order[i] = order[other];
        order[other] = i;
    }
    bxi_array view = {.dtype = dtype, .shape = *shape};
    int64_t span = 1;
    for (int i = 0; i < shape->rank; i++) {
        static const int64_t steps[] = {1, 1, 1, 1, 1, 1, 2, -1};
        int64_t step = DRAW_FROM(steps), size = shape->dims[order[i]];
        view.strides[order[i]] = step * span;
        if (step < 0 && size) view.offset += (size - 1) * span;
        span *= size * (step < 0 ? 1 : step);
    }
    view.storage = dense_array(dtype, &(bx_shape){1, {span}}).storage;
    return view;
}

bxi_array random_array(bx_dtype dtype, const bx_shape *shape, int64_t low, int64_t high) {
    bxi_array array = draw(0, 1) ? dense_array(dtype, shape) : scattered_array(dtype, shape);
    for (int64_t i = 0, count = bxi_array_numel(&array); i < count; i++)
        set_element(&array, i, (double)draw(low, high));
    return array;
}

double *zeroed_values(int64_t count) {
    bxi_array array = dense_array(BX_F64, &(bx_shape){1, {count + 1}});
    double *values = array.storage->data;
    for (int64_t i = 0; i <= count; i++) values[i] = 0;
    return values;
}

void unravel(const bx_shape *shape, int64_t position, int64_t *index) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        index[axis] = position % shape->dims[axis];
        position /= shape->dims[axis];
    }
}

int64_t ravel(const bx_shape *shape, const int64_t *index) {
    int64_t position = 0;
    for (int axis = 0; axis < shape->rank; axis++) position = position * shape->dims[axis] + index[axis];
    return position;
}

static int64_t offset_of(const bxi_array *array, int64_t position) {
    int64_t index[BX_MAX_RANK] = {0}, offset = array->offset;
    unravel(&array->shape, position, index);
    for (int axis = 0; axis < array->shape.rank; axis++) offset += index[axis] * array->strides[axis];
    return offset;
}

double element_at(const bxi_array *array, int64_t position) {
    return bxi_load_element(array->storage->data, array->dtype, offset_of(array, position));
}

static void store(void *data, bx_dtype dtype, int64_t offset, double value) {
    switch (dtype) {
    case BX_F64: ((double *)data)[offset] = value; break;
    case BX_F32: ((float *)data)[offset] = (float)value; break;
    case BX_F16: ((uint16_t *)data)[offset] = bxi_float_to_f16((float)value); break;
    case BX_BF16: ((uint16_t *)data)[offset] = bxi_float_to_bf16((float)value); break;
    case BX_E4M3: ((uint8_t *)data)[offset] = bxi_float_to_e4m3((float)value); break;
    case BX_I64: ((int64_t *)data)[offset] = (int64_t)value; break;
    case BX_I32: ((int32_t *)data)[offset] = (int32_t)value; break;
    case BX_BOOL: ((uint8_t *)data)[offset] = value != 0; break;
    default: ((uint8_t *)data)[offset] = (uint8_t)(int64_t)value; break;
    }
}

void set_element(const bxi_array *array, int64_t position, double value) {
    store(array->storage->data, array->dtype, offset_of(array, position), value);
}

double *elements_of(const bxi_array *array) {
    int64_t count = bxi_array_numel(array);
    double *values = zeroed_values(count);
    for (int64_t i = 0; i < count; i++) values[i] = element_at(array, i);
    return values;
}

double rounded_to(bx_dtype dtype, double value) {
    _Alignas(double) char bytes[sizeof(double)] = {0};
    store(bytes, dtype, 0, value);
    return bxi_load_element(bytes, dtype, 0);
}

void expect_elements(const bxi_array *array, const double *expected, double tolerance) {
    for (int64_t i = 0, count = bxi_array_numel(array); i < count; i++) {
        double got = element_at(array, i), want = rounded_to(array->dtype, expected[i]);
        if (got == want || (isnan(got) && isnan(want))) continue;
        if (isfinite(want) && fabs(got - want) <= tolerance * (1 + fabs(want))) continue;
        test_fail("seed %d, %s, %s: element %lld of %s %s is %.17g, not %.17g", current_seed,
                  bxi_isa_name(bxi_cpu_isa()), current_description, (long long)i, bx_dtype_name(array->dtype),
                  BXI_SHAPE_TEXT(array->shape), got, want);
    }
}

double rounding_of(bx_dtype dtype) {
    static const double rounding[BXI_DTYPE_COUNT] = {
        [BX_F64] = 1e-13, [BX_F32] = 1e-5, [BX_F16] = 0x1p-9, [BX_BF16] = 0x1p-6};
    return rounding[dtype];
}

bx_status launch_on_cpu(bxi_kernel kernel, const void *attrs, const bxi_array *in, int in_count,
                        const bxi_array *out, int out_count) {
    return bxi_launch_kernel(&(bxi_launch){.kernel = kernel,
                                           .attrs = attrs,
                                           .in = in,
                                           .in_count = in_count,
                                           .out = out,
                                           .out_count = out_count});
}

size_t cpu_bytes_in_use(void) {
    bx_memory_info stats = {.size = sizeof stats};
    assert_ok(bx_memory_describe(BX_CPU, &stats));
    return stats.live_bytes;
}

void run_despite_failures(bx_status (*run)(const bxi_launch *launch), const bxi_launch *launch) {
    size_t before = cpu_bytes_in_use();
    for (long successes = current_seed % 4 ? -1 : 0;; successes++) {
        bxi_fail_allocation_after(successes);
        bx_status status = run(launch);
        bxi_fail_allocation_after(-1);
        require(cpu_bytes_in_use() == before);
        if (status == BX_OK) break;
        require(successes >= 0);
        assert_error(status, BX_ERROR_MEMORY, "memory");
    }
}
