/* One image's XML file, as Pascal VOC, labelImg, CVAT and Roboflow write it. */
#include "data/boxes/entries.h"

#include "base/memory.h"
#include "base/optional_library.h"
#include "formats/csv/cells.h"
#include "parts.h"

#if BORAX_HAVE_EXPAT
#include <expat.h>
#include <math.h>
#include <string.h>

enum {
    MOST_FILE_BYTES = 16 << 20,
    MOST_DEPTH = 100,
    LONGEST_TEXT = 4095,
    LONGEST_PATH = 63
};

/* The members from NAME on are an object's. */
typedef enum field {
    FILE_NAME,
    WIDTH,
    HEIGHT,
    NAME,
    DIFFICULT,
    LEFT,
    TOP,
    RIGHT,
    BOTTOM,
    FIELD_COUNT
} field;

/* Whole paths, since an object's parts, such as a person's hands, have names and boxes of their own. */
#define ROOT "/annotation"
#define OBJECT ROOT "/object"
static const char *const field_paths[FIELD_COUNT] = {
    [FILE_NAME] = ROOT "/filename", [WIDTH] = ROOT "/size/width",      [HEIGHT] = ROOT "/size/height",
    [NAME] = OBJECT "/name",        [DIFFICULT] = OBJECT "/difficult", [LEFT] = OBJECT "/bndbox/xmin",
    [TOP] = OBJECT "/bndbox/ymin",  [RIGHT] = OBJECT "/bndbox/xmax",   [BOTTOM] = OBJECT "/bndbox/ymax",
};

typedef struct parser {
    const bxi_input *input;
    XML_Parser expat;
    bx_status status;
    bxi_box_entries *entries;
    bxi_box_entry *entry; /* NULL unless the root is an annotation */
    char path[LONGEST_PATH + 1], text[LONGEST_TEXT + 1];
    size_t path_lengths[MOST_DEPTH], depth, text_length;
    char *values[FIELD_COUNT];
    unsigned long object_line;
} parser;

static void note_status(parser *self, bx_status status) {
    if (status == BX_OK) return;
    self->status = status;
    (void)XML_StopParser(self->expat, XML_FALSE);
}

static field field_at(const char *path) {
    field found = 0;
    while (found < FIELD_COUNT && strcasecmp(path, field_paths[found]) != 0) found++;
    return found;
}

static bool number_in(const parser *self, field which, double *value) {
    return self->values[which] && bxi_box_number(self->values[which], strlen(self->values[which]), value);
}

static bx_status read_edge(const parser *self, field which, float *edge) {
    const char *tag = strrchr(field_paths[which], '/') + 1;
    double value = 0;
    if (!self->values[which])
        return bxi_damaged(self->input, "the object at line %lu has no <%s> in a <bndbox>", self->object_line,
                           tag);
    if (!number_in(self, which, &value))
        return bxi_damaged(self->input,
                           "the <%s> of the object at line %lu is \"%.40s\", which is not a number", tag,
                           self->object_line, self->values[which]);
    *edge = (float)value;
    return BX_OK;
}

/*
 * VOC's own files count pixels from 1, but the tools that write this format count from 0, and converters take
 * the numbers as they are. So does this.
 */
static bx_status finish_object(parser *self) {
    if (!self->values[NAME] && !self->values[LEFT]) return BX_OK; /* for an image with no object */
    if (!self->values[NAME])
        return bxi_damaged(self->input, "the object at line %lu has no <name>", self->object_line);
    double is_difficult = 0;
    bx_box box = {.is_crowd =
                      number_in(self, DIFFICULT, &is_difficult)
                          ? is_difficult != 0
                          : self->values[DIFFICULT] && strcasecmp(self->values[DIFFICULT], "true") == 0};
    BXI_TRY(read_edge(self, LEFT, &box.left));
    BXI_TRY(read_edge(self, TOP, &box.top));
    BXI_TRY(read_edge(self, RIGHT, &box.right));
    BXI_TRY(read_edge(self, BOTTOM, &box.bottom));
    BXI_TRY(bxi_box_entries_label(self->entries, self->input, self->values[NAME], &box.label));
    return bxi_box_entry_add_box(self->entry, self->input, box);
}

static bx_status keep_text(parser *self, field which) {
    self->text[self->text_length] = '\0';
    const char *start = self->text + strspn(self->text, " \t\r\n");
    bxi_cell kept = bxi_cell_trim((bxi_cell){.text = start, .length = strcspn(start, "\r\n")});
    if (!kept.length) return BX_OK;
    if (self->values[which] && which >= LEFT)
        return bxi_damaged(self->input, "the object at line %lu has more than one box", self->object_line);
    free(self->values[which]);
    self->values[which] = bxi_calloc(kept.length + 1, 1);
    if (!self->values[which]) return BX_ERROR_MEMORY;
    memcpy(self->values[which], kept.text, kept.length);
    return BX_OK;
}

static void forget_values(parser *self, field first) {
    for (field each = first; each < FIELD_COUNT; each++) {
        free(self->values[each]);
        self->values[each] = NULL;
    }
}

static void start_element(void *context, const char *tag, const char **attributes) {
    (void)attributes;
    parser *self = context;
    if (self->status != BX_OK) return;
    if (self->depth == MOST_DEPTH) {
        note_status(self, bxi_damaged(self->input, "it nests deeper than the limit of %d", MOST_DEPTH));
        return;
    }
    size_t length = self->path_lengths[self->depth++] = strlen(self->path);
    (void)snprintf(self->path + length, sizeof self->path - length, "/%s", tag);
    self->text_length = 0;
    if (strcasecmp(self->path, OBJECT) == 0) self->object_line = XML_GetCurrentLineNumber(self->expat);
    if (strcasecmp(self->path, ROOT) != 0) return;
    self->entry = bxi_box_entries_add(self->entries, self->input->name, "");
    if (!self->entry) note_status(self, BX_ERROR_MEMORY);
}

static void end_element(void *context, const char *tag) {
    (void)tag;
    parser *self = context;
    if (self->status != BX_OK) return;
    field which = field_at(self->path);
    if (which < FIELD_COUNT) note_status(self, keep_text(self, which));
    if (strcasecmp(self->path, OBJECT) == 0) {
        note_status(self, finish_object(self));
        forget_values(self, NAME);
    }
    self->path[self->path_lengths[--self->depth]] = '\0';
}

static void add_text(void *context, const char *text, int length) {
    parser *self = context;
    if (self->status != BX_OK || field_at(self->path) == FIELD_COUNT) return;
    if ((size_t)length > LONGEST_TEXT - self->text_length) {
        note_status(self, bxi_damaged(self->input, "the text of %s is over the limit of %d bytes", self->path,
                                      LONGEST_TEXT));
        return;
    }
    memcpy(self->text + self->text_length, text, (size_t)length);
    self->text_length += (size_t)length;
}

/* Entities can expand without bound, and no annotation tool declares any. */
static void start_doctype(void *context, const char *name, const char *system, const char *public,
                          int has_declarations) {
    (void)name, (void)system, (void)public;
    parser *self = context;
    if (has_declarations)
        note_status(self, bxi_unsupported(self->input, "its DOCTYPE has declarations, which are not read"));
}

static int64_t side_in(const parser *self, field which) {
    double side = 0;
    return number_in(self, which, &side) && side > 0 ? llround(side) : 0;
}

static bx_status parse_text(parser *self, const char *text) {
    XML_SetUserData(self->expat, self);
    XML_SetElementHandler(self->expat, start_element, end_element);
    XML_SetCharacterDataHandler(self->expat, add_text);
    XML_SetStartDoctypeDeclHandler(self->expat, start_doctype);
    if (!*text) return bxi_damaged(self->input, "the file is empty");
    bool is_parsed = XML_Parse(self->expat, text, (int)strlen(text), XML_TRUE) == XML_STATUS_OK;
    BXI_TRY(self->status);
    enum XML_Error error = XML_GetErrorCode(self->expat);
    if (error == XML_ERROR_NO_MEMORY)
        return bxi_fail(BX_ERROR_MEMORY, "out of memory reading %s", self->input->name);
    if (!is_parsed)
        return bxi_damaged(
            self->input, "it is not valid XML at line %lu: %s", XML_GetCurrentLineNumber(self->expat),
            error == XML_ERROR_NO_ELEMENTS || error == XML_ERROR_UNCLOSED_TOKEN ? "it is cut short"
                                                                                : XML_ErrorString(error));
    if (!self->entry) return BX_OK;
    self->entry->height = side_in(self, HEIGHT);
    self->entry->width = side_in(self, WIDTH);
    if (self->values[FILE_NAME]) {
        free(self->entry->name);
        self->entry->name = self->values[FILE_NAME];
        self->values[FILE_NAME] = NULL;
    }
    return BX_OK;
}

bx_status bxi_parse_voc(const bxi_input *input, bxi_box_entries *entries) {
    char *text = NULL;
    BXI_TRY(bxi_limited_text(input, MOST_FILE_BYTES, &text));
    /* An editor that saves in another encoding leaves the declaration as it was. */
    parser self = {
        .input = input, .entries = entries, .expat = XML_ParserCreate(bxi_is_utf8(text) ? "UTF-8" : NULL)};
    bx_status status = self.expat ? parse_text(&self, text + strspn(text, " \t\r\n"))
                                  : bxi_fail(BX_ERROR_MEMORY, "out of memory reading %s", input->name);
    XML_ParserFree(self.expat);
    forget_values(&self, 0);
    free(text);
    return status;
}

#else

bx_status bxi_parse_voc(const bxi_input *input, bxi_box_entries *entries) {
    (void)input, (void)entries;
    return bxi_fail_not_built("read Pascal VOC's annotations", "libexpat1-dev");
}

#endif
