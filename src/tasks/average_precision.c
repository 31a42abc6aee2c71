/* COCO's average precision: Lin et al., "Microsoft COCO", with the rules and the rounding of pycocotools. */
#include "tasks/detect.h"

#include "core/tensor.h"

#include <math.h>
#include <stdlib.h>

enum {
    RECALL_STEPS = 100
};

/* In square pixels, with both ends included. */
static const struct {
    double least, most;
} areas[BXI_SIZE_COUNT] = {
    [BXI_ANY_SIZE] = {0, INFINITY},
    [BXI_SMALL] = {0, 32 * 32},
    [BXI_MEDIUM] = {32 * 32, 96 * 96},
    [BXI_LARGE] = {96 * 96, INFINITY},
};

static bool has_size(double area, bxi_object_size size) {
    return area >= areas[size].least && area <= areas[size].most;
}

bool bxi_box_counts(const bx_box *box, bxi_object_size size) {
    return !box->is_crowd && has_size(box->area, size);
}

static double least_overlap(int overlap) {
    return 0.5 + overlap * ((0.95 - 0.5) / (BXI_OVERLAP_COUNT - 1));
}

static uint64_t bit_of(bxi_object_size size, int overlap) {
    return (uint64_t)1 << (size * BXI_OVERLAP_COUNT + overlap);
}

bool bxi_is_right(const bxi_verdict *verdict, bxi_object_size size, int overlap) {
    return (uint64_t)verdict->right & bit_of(size, overlap);
}

bool bxi_is_ignored(const bxi_verdict *verdict, bxi_object_size size, int overlap) {
    return (uint64_t)verdict->ignored & bit_of(size, overlap);
}

/* ---- Matching ---- */

static double area_of(const bxi_found_box *box) {
    return ((double)box->right - box->left) * ((double)box->bottom - box->top);
}

/* With a crowd, what counts is the share of the found box that lies in it. */
static double overlap_of(const bxi_found_box *a, const bx_box *b) {
    double width = (double)fminf(a->right, b->right) - fmaxf(a->left, b->left);
    double height = (double)fminf(a->bottom, b->bottom) - fmaxf(a->top, b->top);
    if (width <= 0 || height <= 0) return 0;
    double shared = width * height, other = ((double)b->right - b->left) * ((double)b->bottom - b->top);
    return shared / (b->is_crowd ? area_of(a) : area_of(a) + other - shared);
}

/* An object that a found box overlaps enough for the loosest match. */
typedef struct suitor {
    const bx_box *object;
    uint64_t *taken; /* by surer boxes, with a bit for each size and overlap */
    double overlap;
} suitor;

/* The free object that overlaps most. One that counts comes before any that does not. */
static const suitor *best_suitor(const suitor *suitors, size_t count, bxi_object_size size, int overlap) {
    const suitor *best = NULL;
    for (const suitor *each = suitors; each < suitors + count; each++) {
        bool is_free = each->object->is_crowd || !(*each->taken & bit_of(size, overlap));
        if (!is_free || each->overlap < least_overlap(overlap)) continue;
        int lead = best ? bxi_box_counts(each->object, size) - bxi_box_counts(best->object, size) : 1;
        if (lead > 0 || (lead == 0 && each->overlap >= best->overlap)) best = each;
    }
    return best;
}

static void judge(const bxi_found_box *box, const suitor *suitors, size_t count, bxi_verdict *verdict) {
    uint64_t right = 0, ignored = 0;
    for (bxi_object_size size = 0; size < BXI_SIZE_COUNT; size++)
        for (int overlap = 0; overlap < BXI_OVERLAP_COUNT; overlap++) {
            const suitor *match = best_suitor(suitors, count, size, overlap);
            bool counts = match ? bxi_box_counts(match->object, size) : has_size(area_of(box), size);
            if (match) *match->taken |= bit_of(size, overlap);
            if (match && counts) right |= bit_of(size, overlap);
            if (!counts) ignored |= bit_of(size, overlap);
        }
    verdict->right = (double)right;
    verdict->ignored = (double)ignored;
}

bx_status bxi_judge_boxes(bxi_found_boxes found, const bx_box *truth, size_t truth_count, int64_t sample,
                          bxi_verdict *verdicts) {
    uint64_t *taken = bxi_scope_alloc(truth_count, sizeof *taken);
    suitor *suitors = bxi_scope_alloc(truth_count, sizeof *suitors);
    if (!taken || !suitors) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < found.count; i++) {
        const bxi_found_box *box = &found.items[i];
        size_t count = 0;
        for (size_t k = 0; k < truth_count; k++) {
            double overlap = truth[k].label == (int32_t)box->label ? overlap_of(box, &truth[k]) : 0;
            if (overlap >= least_overlap(BXI_OVERLAP_50))
                suitors[count++] = (suitor){.object = &truth[k], .taken = &taken[k], .overlap = overlap};
        }
        verdicts[i] = (bxi_verdict){.sample = (double)sample, .label = box->label, .score = box->score};
        judge(box, suitors, count, &verdicts[i]);
    }
    return BX_OK;
}

/* ---- The curve ---- */

static int compare_verdicts(const void *a, const void *b) {
    const bxi_verdict *first = *(const bxi_verdict *const *)a, *second = *(const bxi_verdict *const *)b;
    if (first->label != second->label) return first->label < second->label ? -1 : 1;
    if (first->score != second->score) return first->score > second->score ? -1 : 1;
    return first < second ? -1 : 1;
}

void bxi_sort_verdicts(const bxi_verdict **verdicts, size_t count) {
    qsort((void *)verdicts, count, sizeof(const bxi_verdict *), compare_verdicts);
}

/* The mean, over recalls of 0, 0.01 and so on, of the best precision that is reached at that recall or past
 * it. */
bxi_curve bxi_precision_curve(const bxi_verdict *const *verdicts, size_t count, int64_t objects,
                              bxi_object_size size, int overlap) {
    if (!objects) return (bxi_curve){.average_precision = NAN, .recall = NAN};
    double best[RECALL_STEPS + 1] = {0}, right = 0, counted = 0;
    int step = 0;
    for (size_t i = 0; i < count; i++) {
        counted += !bxi_is_ignored(verdicts[i], size, overlap);
        if (!bxi_is_right(verdicts[i], size, overlap)) continue;
        right++;
        while (step < RECALL_STEPS && (step + 1) * (1.0 / RECALL_STEPS) <= right / (double)objects) step++;
        best[step] = fmax(best[step], right / counted);
    }
    double total = 0, precision = 0;
    for (; step >= 0; step--) {
        precision = fmax(precision, best[step]);
        total += precision;
    }
    return (bxi_curve){.average_precision = total / (RECALL_STEPS + 1), .recall = right / (double)objects};
}
