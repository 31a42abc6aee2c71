/* Copies for a kernel that cannot take its arrays as they are. They run the loop kernel directly. */
#ifndef BORAX_BACKEND_CPU_STAGING_H
#define BORAX_BACKEND_CPU_STAGING_H

#include "backend/cpu/kernels.h"

/* As bxi_array_copy, bxi_array_fill with zero and bxi_array_conform, but without a launch of their own. */
bx_status bxi_cpu_copy(const bxi_array *target, const bxi_array *source);
bx_status bxi_cpu_clear(const bxi_array *target);
bx_status bxi_cpu_conform(bxi_array *result, const bxi_array *source, bx_dtype dtype, bx_layout layout);

/* Whether the kernel can take an input, or fill an output, as it is. */
typedef bool bxi_array_test(const bxi_array *array);

/* The test of a kernel that follows strides. */
bool bxi_any_strides(const bxi_array *array);

/* Dense, and row-major or channels-last. */
bool bxi_has_either_layout(const bxi_array *array);

/* What a kernel asks of an array. One that falls short is replaced by a dense copy. */
typedef struct bxi_form {
    bool widens;           /* the array must have its compute dtype */
    bx_layout layout;      /* of a copy */
    bxi_array_test *takes; /* NULL takes only arrays that are dense in `layout` */
} bxi_form;

bool bxi_has_form(const bxi_array *array, const bxi_form *form);

/* Both give a fresh array in that form, with the shape of `model`. The second has its values too. */
bx_status bxi_allocate_in_form(bxi_array *result, const bxi_array *model, const bxi_form *form);
bx_status bxi_copy_in_form(bxi_array *result, const bxi_array *model, const bxi_form *form);

/* Runs a kernel of one output and at most three inputs, with all of them in that form. */
bx_status bxi_run_staged(const bxi_launch *launch, bxi_form form, bxi_cpu_kernel *kernel);

#endif
