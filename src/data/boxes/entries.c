#include "data/boxes/entries.h"

#include "base/memory.h"
#include "formats/csv/cells.h"

#include <math.h>
#include <string.h>

enum {
    LONGEST_NAME = 1000
};

/* Far past any image, and small enough that an area is finite in f32. */
#define LARGEST_NUMBER 1e18

bxi_box_entry *bxi_box_entries_add(bxi_box_entries *self, const char *origin, const char *name) {
    if (bxi_reserve(&self->items, &self->capacity, self->count + 1, sizeof *self->items)) return NULL;
    bxi_box_entry *entry = &self->items[self->count++];
    *entry = (bxi_box_entry){.name = bxi_strdup(name), .origin = bxi_strdup(origin)};
    return entry->name && entry->origin ? entry : NULL;
}

void bxi_box_entries_truncate(bxi_box_entries *self, size_t count) {
    while (self->count > count) {
        bxi_box_entry *entry = &self->items[--self->count];
        free(entry->name);
        free(entry->origin);
        free(entry->path);
        free(entry->boxes);
    }
}

void bxi_box_entries_clear(bxi_box_entries *self) {
    bxi_box_entries_truncate(self, 0);
    free(self->items);
    bxi_strings_clear(&self->classes);
    bxi_map_clear(&self->labels);
}

bx_status bxi_box_entries_label(bxi_box_entries *self, const bxi_input *input, const char *name,
                                int32_t *label) {
    bxi_cell kept = bxi_cell_trim((bxi_cell){.text = name, .length = strlen(name)});
    char trimmed[LONGEST_NAME + 1];
    if (!kept.length || kept.length > LONGEST_NAME)
        return bxi_damaged(input, "a class's name must have from 1 to %d bytes", LONGEST_NAME);
    (void)snprintf(trimmed, sizeof trimmed, "%.*s", (int)kept.length, kept.text);
    size_t found = 0;
    uint64_t key = bxi_name_key(trimmed, 0);
    if (!bxi_map_get(&self->labels, key, &found)) {
        found = self->classes.count;
        if (found == BXI_MOST_BOX_CLASSES)
            return bxi_unsupported(input, "there are more than the limit of %d classes",
                                   BXI_MOST_BOX_CLASSES);
        BXI_TRY(bxi_strings_adopt(&self->classes, bxi_strdup(trimmed)));
        BXI_TRY(bxi_map_put(&self->labels, key, found));
    }
    *label = (int32_t)found;
    return BX_OK;
}

bx_status bxi_box_entry_add_box(bxi_box_entry *entry, const bxi_input *input, bx_box box) {
    if (entry->box_count == BXI_MOST_BOXES_PER_IMAGE)
        return bxi_unsupported(input, "an image has more than the limit of %d boxes: cut it into tiles",
                               BXI_MOST_BOXES_PER_IMAGE);
    BXI_TRY(bxi_reserve(&entry->boxes, &entry->box_capacity, entry->box_count + 1, sizeof box));
    entry->boxes[entry->box_count++] = box;
    return BX_OK;
}

bool bxi_box_number(const char *text, size_t length, double *value) {
    bxi_cell cell = bxi_cell_trim((bxi_cell){.text = text, .length = length});
    /* A table's cell may group its thousands, but here "260,500" is more likely a decimal comma. */
    return cell.length && !memchr(cell.text, ',', cell.length) && !memchr(cell.text, ' ', cell.length) &&
           bxi_cell_number(&cell, '.', value) && fabs(*value) <= LARGEST_NUMBER;
}

void bxi_box_include(bx_box *box, double x, double y) {
    box->left = fminf(box->left, (float)x);
    box->top = fminf(box->top, (float)y);
    box->right = fmaxf(box->right, (float)x);
    box->bottom = fmaxf(box->bottom, (float)y);
}

bx_status bxi_limited_text(const bxi_input *input, size_t limit, char **text) {
    if (input->size <= limit) return bxi_input_text(input, text);
    return bxi_unsupported(input, "it takes %zu bytes, and the limit is %zu", input->size, limit);
}

char *bxi_next_line(char **rest) {
    char *line = *rest;
    if (!*line) return NULL;
    size_t length = strcspn(line, "\r\n");
    *rest = line + length + (strncmp(line + length, "\r\n", 2) == 0 ? 2 : line[length] != '\0');
    bxi_cell kept = bxi_cell_trim((bxi_cell){.text = line, .length = length});
    line += kept.text - line;
    line[kept.length] = '\0';
    return line;
}
