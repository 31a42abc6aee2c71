/* Classes' names, which file systems and people spell in more than one way. */
#ifndef BORAX_DATA_CLASSES_H
#define BORAX_DATA_CLASSES_H

#include "base/map.h"
#include "base/string_list.h"

/* The ways in which a name may match a class, the closest first. */
typedef enum bxi_match {
    BXI_MATCH_NAME,
    BXI_MATCH_SYNONYM,
    BXI_MATCH_FOLDED_NAME, /* ignoring case, and taking underscores for spaces */
    BXI_MATCH_FOLDED_SYNONYM,
    BXI_MATCH_COUNT
} bxi_match;

/* Starts zeroed. It finds names among the first `count` of a list of classes, and catches up as it is used.
 */
typedef struct bxi_class_index {
    size_t count;
    bxi_map labels[BXI_MATCH_COUNT];
} bxi_class_index;

#define BXI_NO_CLASS (-1)
#define BXI_SEVERAL_CLASSES (-2)

/* Sets `*label` to the class that `name` stands for, or to one of the two above. */
bx_status bxi_find_class(bxi_class_index *index, const bx_strings *classes, const char *name, int64_t *label);
void bxi_class_index_clear(bxi_class_index *index);

/* Makes sorted classes from folders' names. Names that are spellings of one word make one class. */
bx_status bxi_name_classes(const bx_strings *names, bx_strings *classes);

#endif
