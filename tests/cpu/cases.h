/* Random matmuls and convolutions, their results by plain loops, and running each candidate for them. */
#ifndef BORAX_TESTS_CPU_CASES_H
#define BORAX_TESTS_CPU_CASES_H

#include "backend/cpu/product/method.h"
#include "cpu/arrays.h"

typedef struct conv_shapes {
    bxi_conv_attrs attrs;
    bx_shape x, w, y;
} conv_shapes;

/* A convolution over two axes with a square window. Sizes are of one group. */
typedef struct square_conv {
    int64_t groups, channels, filters, size, stride;
    int64_t longest; /* by which a side may exceed the least that holds a window */
    bool is_unpadded;
} square_conv;

conv_shapes draw_square_conv(square_conv conv);

/* Each of these favours some method. */
conv_shapes draw_any_conv(void);
conv_shapes draw_winograd_conv(void);
conv_shapes draw_deep_conv(void);
conv_shapes draw_pointwise_conv(void);
conv_shapes draw_depthwise_conv(void);
conv_shapes draw_one_window_conv(void);

/* Its inputs are small whole numbers, so that every sum is exact. */
typedef struct product_case {
    bxi_kernel kernel;
    bxi_conv_attrs attrs;
    bxi_array in[3], out;
    int in_count;
} product_case;

product_case conv_case(conv_shapes shapes, bxi_kernel kernel, bx_dtype dtype);
product_case draw_matmul(void);

/* A matmul, or any kernel of any of the convolutions above. */
product_case draw_product(void);

bxi_launch launch_of(const product_case *product);

/* In row-major order. Taps in the padding are left out. */
double *plain_result(const product_case *given);

enum {
    THE_CHEAPEST = -1 /* as a candidate's number: whichever the backend chooses */
};

int count_candidates(const bxi_launch *launch);
const char *name_of_candidate(const bxi_launch *launch, int number);

/* False if it gave up. Allocations fail as in run_despite_failures. */
bool run_candidate(const bxi_launch *launch, int number);

/* Only the large tile's transforms round whole numbers, in proportion to the largest result. */
bool candidate_rounds(const bxi_launch *launch, int number);

/* Fails unless a candidate with this name has finished a launch of this kernel in this process. */
void require_candidate_ran(bxi_kernel kernel, const char *name);

#endif
