/*
 * The CPU's ways of computing a matmul or a convolution. A method is one file, and one row of a table in
 * dispatch.c. It offers candidates for a problem, and the cheapest candidate of any method runs.
 */
#ifndef BORAX_BACKEND_CPU_PRODUCT_METHOD_H
#define BORAX_BACKEND_CPU_PRODUCT_METHOD_H

#include "backend/cpu/staging.h"
#include "core/product.h"

/*
 * A product after its rewrites. These reshape the product's arrays, but not those of its loops. Both are the
 * same matrix all the same: a column for each channel, and a row for each pixel or for each row of the batch.
 */
typedef struct bxi_cpu_problem {
    bxi_product product;
    int column_axis;     /* in the arrays of the loops */
    bxi_array left_link; /* of a prologue that a rewrite has changed or added */
    bxi_assignment copy; /* the prologue that a rewrite has added */
} bxi_cpu_problem;

typedef struct bxi_cpu_method bxi_cpu_method;

typedef struct bxi_cpu_candidate {
    const char *name;
    int variant; /* for its method's own use */
    /* An estimate, in multiplications at full speed. It depends on shapes, dtypes and settings alone. */
    double cost;
    bxi_share share;                            /* of an epilogue, either nothing or everything */
    const bxi_form *forms[BXI_ROLE_RESULT + 1]; /* by role; NULL takes any array */
    /*
     * A window's taps in the padding are no terms of its sum. Most methods multiply them by zeros, which is
     * wrong beside an infinity. Those give up on such weights, and their weight gradients are checked
     * afterwards.
     */
    bool skips_padding;
    const bxi_cpu_method *method; /* filled in by the table */
} bxi_cpu_candidate;

enum {
    BXI_MOST_CPU_CANDIDATES = 12 /* of all methods together */
};

typedef enum bxi_outcome {
    BXI_DONE,
    BXI_DECLINED,       /* the next cheapest candidate runs */
    BXI_MEETS_INFINITY, /* or NaN, so the next cheapest one that skips padding runs */
} bxi_outcome;

struct bxi_cpu_method {
    const char *name;
    /* Fills in its candidates, and gives their number. It reads no elements, and allocates nothing. */
    int (*offer)(const bxi_product *product, bxi_cpu_candidate *candidates);
    /*
     * The arrays have the candidate's forms, and the loops are those of its share. `outcome` starts as
     * BXI_DONE, and may be changed as long as no input has been overwritten.
     */
    bx_status (*run)(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome);
};

extern const bxi_cpu_method bxi_cpu_depthwise, bxi_cpu_direct, bxi_cpu_winograd, bxi_cpu_weight_gradient;
extern const bxi_cpu_method bxi_cpu_unfold, bxi_cpu_by_tap, bxi_cpu_narrow, bxi_cpu_narrow_depthwise;
extern const bxi_cpu_method bxi_cpu_sparse_vector, bxi_cpu_matmul_blocks, bxi_cpu_onednn;

/* Forms that several methods ask for. Both are widened. */
extern const bxi_form bxi_row_major_form, bxi_channels_last_form;

/* Rewrites the launch into the shape that the methods serve best. The problem points into itself. */
void bxi_cpu_problem_init(bxi_cpu_problem *problem, const bxi_launch *launch);

/* Fills in every method's candidates, and gives their number. */
int bxi_cpu_candidates(const bxi_product *product, bxi_cpu_candidate *candidates);

/* Runs one candidate, and as loops whatever it leaves of the fusion. */
bx_status bxi_cpu_run_candidate(bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                                bxi_outcome *outcome);

#endif
