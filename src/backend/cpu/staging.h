/* Running a kernel on converted copies of the arrays that it cannot take as they are. */
#ifndef BORAX_BACKEND_CPU_STAGING_H
#define BORAX_BACKEND_CPU_STAGING_H

#include "backend/cpu/kernels.h"

/* Whether the kernel can take an input, or fill an output, as it is. */
typedef bool bxi_array_test(const bxi_array *array);

/* The test of a kernel that follows strides. */
bool bxi_any_strides(const bxi_array *array);

typedef struct bxi_staging {
    bool widen;             /* every array gets its compute dtype */
    bx_layout layout;       /* of the copies */
    bxi_array_test *takes;  /* NULL takes only arrays that are dense in `layout` */
    unsigned untouched;     /* bit i: input i is passed on as it is, whatever its dtype */
    bool either_layout_out; /* the output may be row-major or channels-last */
} bxi_staging;

/* For launches of one output and at most four inputs. */
bx_status bxi_run_staged(const bxi_launch *launch, bxi_staging staging, bxi_cpu_kernel *kernel);

#endif
