/* The parts of the detection task. */
#ifndef BORAX_TASKS_DETECT_H
#define BORAX_TASKS_DETECT_H

#include "models/detectors.h"

#include <borax/data.h>

/* A row of BX_TASK_DETECT's result. */
typedef struct bxi_found_box {
    float left, top, right, bottom, score, label;
} bxi_found_box;

typedef struct bxi_found_boxes {
    bxi_found_box *items; /* the surest first */
    size_t count;
} bxi_found_boxes;

/* ---- detect_select.c: from a detector's candidates to its answer ---- */

/* One image's outputs, on the host. */
typedef struct bxi_candidates {
    const float *boxes, *scores;
    size_t count, classes;
} bxi_candidates;

typedef struct bxi_selection {
    const bx_config *config;
    const bx_image_geometry *geometry;
    double threshold;
    /* Zero for no limit. The first counts pairs of a candidate and a class, and is kept only roughly. */
    size_t most_considered, most_per_class;
} bxi_selection;

/* In the image's pixels, and in memory that the innermost scope frees. A failure is left in the scope. */
bxi_found_boxes bxi_select_boxes(bxi_candidates candidates, const bxi_selection *how);

/* The threshold that serves unless the caller gives one. */
double bxi_usual_threshold(const bx_config *config);

/* ---- detect_loss.c ---- */

/* [N]: each image's loss, for a loader's boxes [N, M, 4] and their labels [N, M], with crowds. */
bx_tensor *bxi_fcos_losses(const bxi_fcos_cells *cells, bx_tensor *boxes, bx_tensor *labels);

/* ---- average_precision.c: COCO's, as pycocotools computes it ---- */

#define BXI_MOST_SCORED_PER_CLASS 100 /* in each image */

/* Overlaps that count as a match: 0.5, 0.55 and so on. */
enum {
    BXI_OVERLAP_50 = 0,
    BXI_OVERLAP_75 = 5,
    BXI_OVERLAP_COUNT = 10
};

typedef enum bxi_object_size {
    BXI_ANY_SIZE,
    BXI_SMALL,
    BXI_MEDIUM,
    BXI_LARGE,
    BXI_SIZE_COUNT
} bxi_object_size;

/* What became of a found box. The members are doubles, as the scorer's records are. */
typedef struct bxi_verdict {
    double sample, label, score;
    double right, ignored; /* whole numbers, with a bit for each size and overlap */
} bxi_verdict;

/* Writes a verdict for each of one image's boxes, of which no class has more than the limit above. */
bx_status bxi_judge_boxes(bxi_found_boxes found, const bx_box *truth, size_t truth_count, int64_t sample,
                          bxi_verdict *verdicts);

bool bxi_is_right(const bxi_verdict *verdict, bxi_object_size size, int overlap);
bool bxi_is_ignored(const bxi_verdict *verdict, bxi_object_size size, int overlap);

/* Whether failing to find the object is a miss. */
bool bxi_box_counts(const bx_box *box, bxi_object_size size);

/* Orders verdicts by class, and within one from the surest down. */
void bxi_sort_verdicts(const bxi_verdict **verdicts, size_t count);

typedef struct bxi_curve {
    double average_precision, recall; /* NaN if there is no object */
} bxi_curve;

/* From one class's verdicts, in that order, and its count of objects. */
bxi_curve bxi_precision_curve(const bxi_verdict *const *verdicts, size_t count, int64_t objects,
                              bxi_object_size size, int overlap);

#endif
