#include <borax/hub.h>

#include <pthread.h>
#include <stdio.h>
#include <string.h>

extern const char bxi_imagenet_label_text[];

static char text[32 * BX_IMAGENET_CLASSES];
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
