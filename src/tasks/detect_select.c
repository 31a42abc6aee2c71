/*
 * From a detector's candidates to its answer, on the host. One image's few boxes are settled in a tenth of a
 * millisecond here, where bx_nms would need several rounds of ops, and could not stop at a class's limit.
 */
#include "tasks/detect.h"

#include "core/tensor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SUPPRESSING_OVERLAP 0.6F

enum {
    /* Scores are counted in bins of about 3% of their size, by their first bits. */
    DROPPED_BITS = 18,
    BIN_COUNT = (0x3f800000 >> DROPPED_BITS) + 1
};

typedef struct pair {
    float score;
    uint32_t candidate, label;
} pair;

typedef struct pairs {
    pair *items;
    size_t count;
} pairs;

static bool selects(const bx_config *config, const char *rule) {
    const char *own = bx_config_text(config, BXI_SELECTION_KEY);
    return own && strcmp(own, rule) == 0;
}

static bool suppresses(const bx_config *config) {
    return !selects(config, BXI_SELECT_BEST_CLASS) && !selects(config, BXI_SELECT_BEST_PAIRS);
}

/* FCOS's scores are lower, since they also say how well a box fits. */
double bxi_usual_threshold(const bx_config *config) {
    return suppresses(config) ? 0.4 : 0.5;
}

/* ---- The pairs of a candidate and a class that may be kept ---- */

/* A score that at least `wanted` pairs reach, and few more. It saves sorting them all. */
static float rough_cutoff(bxi_candidates candidates, size_t wanted) {
    uint32_t *counts = bxi_scope_alloc(BIN_COUNT, sizeof *counts), bits = 0;
    if (!counts) return 0;
    for (size_t i = 0; i < candidates.count * candidates.classes; i++) {
        float score = candidates.scores[i] > 0 ? candidates.scores[i] : 0;
        memcpy(&bits, &score, sizeof bits);
        counts[score < 1 ? bits >> DROPPED_BITS : BIN_COUNT - 1]++;
    }
    uint32_t bin = BIN_COUNT - 1;
    for (size_t reached = counts[bin]; bin > 0 && reached < wanted;) reached += counts[--bin];
    float cutoff = 0;
    bits = bin << DROPPED_BITS;
    memcpy(&cutoff, &bits, sizeof cutoff);
    return cutoff;
}

static uint32_t best_class(const float *scores, size_t classes) {
    uint32_t best = 0;
    for (uint32_t label = 1; label < classes; label++)
        if (scores[label] > scores[best]) best = label;
    return best;
}

/* Only counts them if `items` is NULL. */
static size_t list_pairs(bxi_candidates candidates, double threshold, bool only_best, pair *items) {
    size_t count = 0;
    for (uint32_t i = 0; i < candidates.count; i++) {
        const float *scores = candidates.scores + i * candidates.classes;
        uint32_t first = only_best ? best_class(scores, candidates.classes) : 0;
        for (uint32_t label = first; label < (only_best ? first + 1 : candidates.classes); label++) {
            if (!(scores[label] >= threshold)) continue;
            if (items) items[count] = (pair){.score = scores[label], .candidate = i, .label = label};
            count++;
        }
    }
    return count;
}

static int surest_first(const void *a, const void *b) {
    const pair *first = a, *second = b;
    if (first->score != second->score) return first->score > second->score ? -1 : 1;
    if (first->candidate != second->candidate) return first->candidate < second->candidate ? -1 : 1;
    return first->label < second->label ? -1 : 1;
}

static pairs rank_pairs(bxi_candidates candidates, const bxi_selection *how) {
    bool only_best = selects(how->config, BXI_SELECT_BEST_CLASS);
    double threshold = how->threshold;
    if (how->most_considered && !only_best)
        threshold = fmax(threshold, rough_cutoff(candidates, how->most_considered));
    pairs ranked = {.count = list_pairs(candidates, threshold, only_best, NULL)};
    ranked.items = bxi_scope_alloc(ranked.count, sizeof(pair));
    if (!ranked.items) return (pairs){0};
    (void)list_pairs(candidates, threshold, only_best, ranked.items);
    qsort(ranked.items, ranked.count, sizeof(pair), surest_first);
    if (!suppresses(how->config) && ranked.count > candidates.count) ranked.count = candidates.count;
    return ranked;
}

/* ---- Keeping them ---- */

static float smaller(float a, float b) {
    return a < b ? a : b;
}

static float larger(float a, float b) {
    return a > b ? a : b;
}

static bxi_found_box in_image(const float *edges, const pair *own, const bx_image_geometry *at) {
    double width = (double)at->input_width, height = (double)at->input_height;
    return (bxi_found_box){.left = (float)((edges[0] * width - at->offset_x) / at->scale_x),
                           .top = (float)((edges[1] * height - at->offset_y) / at->scale_y),
                           .right = (float)((edges[2] * width - at->offset_x) / at->scale_x),
                           .bottom = (float)((edges[3] * height - at->offset_y) / at->scale_y),
                           .score = own->score,
                           .label = (float)own->label};
}

/* False if nothing of it is left. */
static bool cut_to_image(bxi_found_box *box, const bx_image_geometry *geometry) {
    box->left = larger(box->left, 0);
    box->top = larger(box->top, 0);
    box->right = smaller(box->right, (float)geometry->width);
    box->bottom = smaller(box->bottom, (float)geometry->height);
    return box->left < box->right && box->top < box->bottom;
}

static bool conflict(const bxi_found_box *a, const bxi_found_box *b) {
    float shared = larger(smaller(a->right, b->right) - larger(a->left, b->left), 0) *
                   larger(smaller(a->bottom, b->bottom) - larger(a->top, b->top), 0);
    float both =
        (a->right - a->left) * (a->bottom - a->top) + (b->right - b->left) * (b->bottom - b->top) - shared;
    return shared > SUPPRESSING_OVERLAP * both;
}

/* The boxes that a class has kept are a chain, from its latest back. */
typedef struct kept_class {
    size_t count, latest;
} kept_class;

static bool is_suppressed(const bxi_found_box *box, const bxi_found_box *kept, kept_class class,
                          const size_t *earlier) {
    for (size_t at = class.latest; class.count--; at = earlier[at])
        if (conflict(box, &kept[at])) return true;
    return false;
}

bxi_found_boxes bxi_select_boxes(bxi_candidates candidates, const bxi_selection *how) {
    pairs ranked = rank_pairs(candidates, how);
    bxi_found_boxes found = {.items = bxi_scope_alloc(ranked.count, sizeof(bxi_found_box))};
    kept_class *classes = bxi_scope_alloc(candidates.classes, sizeof *classes);
    size_t *earlier = bxi_scope_alloc(ranked.count, sizeof *earlier);
    if (!found.items || !classes || !earlier) return (bxi_found_boxes){0};
    /* The DETRs' boxes stay as transformers gives them, even where they pass the image's edge. */
    bool is_dense = suppresses(how->config);
    for (const pair *each = ranked.items; each < ranked.items + ranked.count; each++) {
        kept_class *class = &classes[each->label];
        if (how->most_per_class && class->count == how->most_per_class) continue;
        bxi_found_box box = in_image(candidates.boxes + 4 * (size_t)each->candidate, each, how->geometry);
        if (is_dense &&
            (!cut_to_image(&box, how->geometry) || is_suppressed(&box, found.items, *class, earlier)))
            continue;
        earlier[found.count] = class->latest;
        *class = (kept_class){.count = class->count + 1, .latest = found.count};
        found.items[found.count++] = box;
    }
    return found;
}
