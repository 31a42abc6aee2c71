/* What files of boxes say, before their images are found, and the parsers that read them. */
#ifndef BORAX_DATA_BOXES_ENTRIES_H
#define BORAX_DATA_BOXES_ENTRIES_H

#include "base/map.h"
#include "base/string_list.h"
#include "formats/input.h"

#include <borax/data.h>
#include <borax/hub.h>

#include <strings.h>

#define BXI_MOST_BOX_CLASSES 65536
#define BXI_MOST_BOXES_PER_IMAGE 20000

/* One image's annotations. */
typedef struct bxi_box_entry {
    char *name;            /* of the image, as the annotations give it; may be empty */
    char *origin;          /* the file that they are in */
    char *path;            /* of the image, once it is found */
    int64_t height, width; /* zero unless they are stated */
    bx_box *boxes;
    size_t box_count, box_capacity;
} bxi_box_entry;

/* Starts zeroed. */
typedef struct bxi_box_entries {
    bxi_box_entry *items;
    size_t count, capacity;
    bx_strings classes;
    bxi_map labels; /* by class name */
} bxi_box_entries;

/* The entry stays where it is until the next is added. NULL on failure. */
bxi_box_entry *bxi_box_entries_add(bxi_box_entries *self, const char *origin, const char *name);

/* Drops the entries from `count` on. */
void bxi_box_entries_truncate(bxi_box_entries *self, size_t count);
void bxi_box_entries_clear(bxi_box_entries *self);

/* The label of the class with this name, less the space around it, which is added if it is new. Errors blame
 * the input. */
bx_status bxi_box_entries_label(bxi_box_entries *self, const bxi_input *input, const char *name,
                                int32_t *label);
bx_status bxi_box_entry_add_box(bxi_box_entry *entry, const bxi_input *input, bx_box box);

/* Whether text is one number, with a point for its decimal mark, that a box can hold. */
bool bxi_box_number(const char *text, size_t length, double *value);

/* Widens a box to hold a point. Start from BXI_NO_POINTS. */
void bxi_box_include(bx_box *box, double x, double y);
#define BXI_NO_POINTS ((bx_box){.left = INFINITY, .top = INFINITY, .right = -INFINITY, .bottom = -INFINITY})

/* bxi_input_text, for an input of at most `limit` bytes. */
bx_status bxi_limited_text(const bxi_input *input, size_t limit, char **text);

/* Ends the line at `*rest` and moves past it. Gives it without the space around it, or NULL after the last.
 */
char *bxi_next_line(char **rest);

/* ---- Parsers. Each reads one file, and opens no other. ---- */

/* Adds an entry for each image. */
bx_status bxi_parse_coco(const bxi_input *input, bxi_box_entries *entries);

/* Adds one entry, or none if this is XML of another kind. */
bx_status bxi_parse_voc(const bxi_input *input, bxi_box_entries *entries);

/* Starts zeroed. Each part is a list of folders, of images, or of files that list images. */
typedef struct bxi_yolo_config {
    bx_strings names;
    bx_strings root; /* "path": one item, or none */
    bx_strings training, validation, test;
    bool has_keypoints; /* which follow each box */
} bxi_yolo_config;

bx_status bxi_parse_yolo_config(const bxi_input *input, bxi_yolo_config *config);
void bxi_yolo_config_clear(bxi_yolo_config *config);

/* Adds boxes, as fractions of the image, whose labels are positions among the config's names. */
bx_status bxi_parse_yolo_labels(const bxi_input *input, const bxi_yolo_config *config, bxi_box_entry *entry);

#endif
