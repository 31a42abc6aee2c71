/* ImageNet's class names, which are built into the library. */
#include "hub/labels.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

extern const char bxi_imagenet_label_text[], bxi_imagenet21k_label_text[];

enum {
    BYTES_PER_LINE = 32, /* at most, on average */
    ALL_CLASSES = 21843
};

static char text[BYTES_PER_LINE * BX_IMAGENET_CLASSES];
static const char *labels[BX_IMAGENET_CLASSES];

static void split_lines(void) {
    (void)snprintf(text, sizeof text, "%s", bxi_imagenet_label_text);
    char *rest = text;
    for (int i = 0; i < BX_IMAGENET_CLASSES; i++) labels[i] = strsep(&rest, "\r\n");
}

const char *bx_imagenet_label(int64_t index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, split_lines);
    return index >= 0 && index < BX_IMAGENET_CLASSES ? labels[index] : NULL;
}

/* ---- The larger sets, which all keep the order of the largest. assets/README.md describes its file. ---- */

static const struct {
    int64_t class_count;
    char mark; /* that its lines have, or none for the whole file */
} large_sets[] = {{ALL_CLASSES}, {21841, 'f'}, {11821, 'a'}, {11221, 'm'}};

enum {
    LARGE_SETS = sizeof large_sets / sizeof large_sets[0]
};

static char large_text[BYTES_PER_LINE * ALL_CLASSES];
static uint32_t large_offsets[LARGE_SETS][ALL_CLASSES];

static void split_large_sets(void) {
    (void)snprintf(large_text, sizeof large_text, "%s", bxi_imagenet21k_label_text);
    size_t counts[LARGE_SETS] = {0};
    char *rest = large_text;
    for (int i = 0; i < ALL_CLASSES; i++) {
        const char *marks = strsep(&rest, ":"), *name = strsep(&rest, "\n");
        for (size_t set = 0; set < LARGE_SETS; set++)
            if (strchr(marks, large_sets[set].mark))
                large_offsets[set][counts[set]++] = (uint32_t)(name - large_text);
    }
}

const char *bxi_usual_label(int64_t class_count, int64_t index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (class_count == BX_IMAGENET_CLASSES) return bx_imagenet_label(index);
    for (size_t set = 0; set < LARGE_SETS; set++) {
        if (large_sets[set].class_count != class_count) continue;
        (void)pthread_once(&once, split_large_sets);
        return large_text + large_offsets[set][index];
    }
    return NULL;
}
