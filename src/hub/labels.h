#ifndef BORAX_HUB_LABELS_H
#define BORAX_HUB_LABELS_H

#include <borax/hub.h>

/* The name of a class, in range, of the ImageNet set that has so many; as in timm, the count tells which. Or
 * NULL. */
const char *bxi_usual_label(int64_t class_count, int64_t index);

#endif
