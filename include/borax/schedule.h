/* Learning-rate schedules, and watching a metric for a plateau. */
#ifndef BORAX_SCHEDULE_H
#define BORAX_SCHEDULE_H

#include <borax/transform.h>

BX_BEGIN_DECLS

typedef enum bx_schedule_kind {
    BX_SCHEDULE_CONSTANT = 0,
    BX_SCHEDULE_STEP = 1,      /**< multiplies by `decay` after every `steps` updates */
    BX_SCHEDULE_COSINE = 2,    /**< half a cosine from 1 to `floor` */
    BX_SCHEDULE_LINEAR = 3,    /**< a straight line from 1 to `floor` */
    BX_SCHEDULE_ONE_CYCLE = 4, /**< PyTorch's: cosines from 1/25 up to 1, then down; momentum is left alone */
} bx_schedule_kind;

/** A factor on the learning rate, as a function of the number of updates made so far. */
typedef struct bx_schedule_opts {
    size_t size;
    bx_schedule_kind kind;
    /** Updates in all, warm-up included, after which the last factor holds. For a step schedule, its period.
     */
    int64_t steps;
    /**
     * The first updates, over which the factor climbs evenly from 1 / warmup to 1; the schedule starts after
     * them. For one-cycle, the length of its rise: 30% of `steps` by default.
     */
    int64_t warmup;
    double decay;      /**< 0.1 by default */
    bx_optional floor; /**< the last factor; 0 by default, and 4e-6 for one-cycle */
    /** Your own schedule, in place of `kind`: ordinary elementwise ops on the f64 count of updates. */
    bx_unary_function function;
    void *context;
} bx_schedule_opts;

/** The f64 factor for each count of updates in `step`. It reads nothing on the host, so it compiles. */
BX_API bx_tensor *bx_schedule_factor(bx_tensor *step, const bx_schedule_opts *opts);

/* ---- Plateaus: early stopping, and lowering the learning rate when progress stalls ---- */

typedef struct bx_plateau bx_plateau;

typedef struct bx_plateau_opts {
    size_t size;
    bx_optional patience;  /**< how many results in a row may fail to improve; 10 by default */
    bx_optional threshold; /**< the least relative change that is an improvement; 1e-4 by default */
    bool maximize;         /**< higher is better */
    int64_t cooldown;      /**< results that are not held against it after each plateau */
    /** If set, each plateau multiplies its learning rates by `factor`. It must outlive the plateau. */
    struct bx_optimizer *optimizer;
    double factor; /**< 0.1 by default */
    double min_lr;
} bx_plateau_opts;

/** The caller frees it. NULL on failure. */
BX_API bx_plateau *bx_plateau_new(const bx_plateau_opts *opts);

/**
 * Takes the next result. True if patience has just run out, and on error; the count then starts again. NaN is
 * no improvement. To stop early: `if (bx_plateau_reached(plateau, loss)) break;`
 */
BX_API bool bx_plateau_reached(bx_plateau *plateau, double result);

/** The variable that holds its whole state, to save and to assign. Borrowed. */
BX_API bx_tensor *bx_plateau_state(bx_plateau *plateau); /* @borrowed */

/** NULL is ignored. */
BX_API void bx_plateau_free(bx_plateau *plateau);

BX_END_DECLS

#endif
