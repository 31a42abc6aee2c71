#include "backend/cpu/staging.h"

#include "base/error.h"

enum {
    MOST_INPUTS = 3
};

static bx_status assign(const bxi_array *target, const bxi_array *source) {
    bxi_assignment assignment;
    bxi_assignment_init(&assignment, target, source, bxi_integer_number(0));
    return bxi_cpu_loop(&assignment.launch);
}

bx_status bxi_cpu_copy(const bxi_array *target, const bxi_array *source) {
    return assign(target, source);
}

bx_status bxi_cpu_clear(const bxi_array *target) {
    return assign(target, NULL);
}

static bx_status copy_to_fresh(bxi_array *result, const bxi_array *source, bx_dtype dtype, bx_layout layout) {
    *result = bxi_array_dense(dtype, BX_CPU, &source->shape, layout);
    BXI_TRY(bxi_array_allocate(result));
    bx_status status = bxi_cpu_copy(result, source);
    if (status != BX_OK) bxi_array_release(result);
    return status;
}

bx_status bxi_cpu_conform(bxi_array *result, const bxi_array *source, bx_dtype dtype, bx_layout layout) {
    if (source->dtype != dtype || !bxi_array_has_layout(source, layout))
        return copy_to_fresh(result, source, dtype, layout);
    *result = bxi_array_dense(dtype, BX_CPU, &source->shape, layout);
    result->offset = source->offset;
    result->storage = bxi_retain(source->storage);
    return BX_OK;
}

bool bxi_any_strides(const bxi_array *array) {
    (void)array;
    return true;
}

bool bxi_has_either_layout(const bxi_array *array) {
    return bxi_array_has_layout(array, BX_LAYOUT_ROW_MAJOR) ||
           bxi_array_has_layout(array, BX_LAYOUT_CHANNELS_LAST);
}

static bx_dtype dtype_in_form(const bxi_array *array, const bxi_form *form) {
    return form->widens ? bxi_compute_dtype(array->dtype) : array->dtype;
}

bool bxi_has_form(const bxi_array *array, const bxi_form *form) {
    if (array->dtype != dtype_in_form(array, form)) return false;
    return form->takes ? form->takes(array) : bxi_array_has_layout(array, form->layout);
}

bx_status bxi_allocate_in_form(bxi_array *result, const bxi_array *model, const bxi_form *form) {
    *result = bxi_array_dense(dtype_in_form(model, form), BX_CPU, &model->shape, form->layout);
    return bxi_array_allocate(result);
}

bx_status bxi_copy_in_form(bxi_array *result, const bxi_array *model, const bxi_form *form) {
    return copy_to_fresh(result, model, dtype_in_form(model, form), form->layout);
}

static bx_status run_into_copy(bxi_launch launch, const bxi_form *form, bxi_cpu_kernel *kernel) {
    const bxi_array *target = launch.out;
    bxi_array result;
    BXI_TRY(bxi_allocate_in_form(&result, target, form));
    launch.out = &result;
    bx_status status = kernel(&launch);
    if (status == BX_OK) status = bxi_cpu_copy(target, &result);
    bxi_array_release(&result);
    return status;
}

bx_status bxi_run_staged(const bxi_launch *launch, bxi_form form, bxi_cpu_kernel *kernel) {
    bxi_array in[MOST_INPUTS];
    bool is_copy[MOST_INPUTS] = {false};
    bx_status status = BX_OK;
    for (int i = 0; i < launch->in_count && status == BX_OK; i++) {
        in[i] = launch->in[i];
        is_copy[i] = !bxi_has_form(&in[i], &form);
        if (is_copy[i]) status = bxi_copy_in_form(&in[i], &launch->in[i], &form);
    }
    bxi_launch staged = *launch;
    staged.in = in;
    if (status == BX_OK)
        status = bxi_has_form(launch->out, &form) ? kernel(&staged) : run_into_copy(staged, &form, kernel);
    for (int i = 0; i < MOST_INPUTS; i++)
        if (is_copy[i]) bxi_array_release(&in[i]);
    return status;
}
