/*
 * COCO's JSON. Such a file can hold a hundred million numbers, which as one tree of jansson's would take
 * gigabytes. So its lists are parsed an item at a time.
 */
#include "data/boxes/entries.h"

#include "base/memory.h"
#include "formats/json.h"

#include <errno.h>
#include <math.h>
#include <string.h>

enum {
    MOST_FILE_BYTES = INT32_MAX,
    MOST_ITEM_BYTES = 8 << 20,
    LONGEST_ID = 47
};

/* An id may be a number or a string, and 7, 7.0 and "7" are the same one. */
typedef struct identity {
    uint64_t key;
    char text[LONGEST_ID + 1]; /* for messages, so it may be cut short */
} identity;

/* The lists come in any order, so an annotation waits for the end of the file. */
typedef struct annotation {
    uint64_t image, category;
    bx_box box;
    size_t offset;
} annotation;

typedef struct category {
    json_t *item;
    uint64_t key;
    double number; /* its id, or zero if that is not a number */
    size_t position;
    bool is_used;
    int32_t label;
} category;

typedef struct parser {
    const bxi_input *input;
    char *text;
    size_t length, at, item_start;
    bxi_box_entries *entries;
    bxi_map entry_by_id, category_by_id;
    annotation *annotations;
    size_t annotation_count, annotation_capacity;
    category *categories;
    size_t category_count, category_capacity;
    bool has_images;
} parser;

/* ---- Walking the text ---- */

typedef struct place {
    size_t line, column;
} place;

static place place_of(const parser *self, size_t offset) {
    place found = {.line = 1, .column = 1};
    for (size_t i = 0; i < offset && i < self->length; i++)
        found = self->text[i] == '\n' ? (place){found.line + 1, 1} : (place){found.line, found.column + 1};
    return found;
}

static bx_status refuse_syntax(const parser *self, size_t offset, const char *reason) {
    place where = place_of(self, offset);
    if (offset >= self->length) return bxi_damaged(self->input, "it is cut short at line %zu", where.line);
    return bxi_damaged(self->input, "it is not valid JSON at line %zu, column %zu: %s", where.line,
                       where.column, reason);
}

static bx_status refuse_item(const parser *self, const char *kind, const char *reason) {
    place where = place_of(self, self->item_start);
    return bxi_damaged(self->input, "the %s at line %zu, column %zu %s", kind, where.line, where.column,
                       reason);
}

static char peek(parser *self) {
    self->at += strspn(self->text + self->at, " \t\r\n");
    return self->text[self->at];
}

static bool take(parser *self, char wanted) {
    bool is_there = peek(self) == wanted;
    self->at += is_there;
    return is_there;
}

/* The caller drops `*value`. */
static bx_status take_value(parser *self, json_t **value) {
    (void)peek(self);
    size_t rest = self->length - self->at, room = rest < MOST_ITEM_BYTES ? rest : MOST_ITEM_BYTES;
    json_error_t error;
    errno = 0;
    self->item_start = self->at;
    *value = json_loadb(self->text + self->at, room, JSON_DISABLE_EOF_CHECK | JSON_DECODE_ANY, &error);
    self->at += (size_t)error.position;
    if (*value) return BX_OK;
    if (!error.text[0]) errno = ENOMEM;
    BXI_TRY(bxi_check_library_memory(self->input));
    if (error.position == MOST_ITEM_BYTES) return refuse_item(self, "value", "is over the limit of 8 MiB");
    return refuse_syntax(self, self->at, error.text);
}

typedef bx_status (*item_reader)(parser *self, json_t *item);

/* `read` may be NULL. */
static bx_status take_item(parser *self, item_reader read) {
    json_t *item = NULL;
    BXI_TRY(take_value(self, &item));
    bx_status status = read ? read(self, item) : BX_OK;
    json_decref(item);
    return status;
}

static bx_status take_rest_of_list(parser *self, item_reader read) {
    if (take(self, ']')) return BX_OK;
    do {
        BXI_TRY(take_item(self, read));
    } while (take(self, ','));
    return take(self, ']') ? BX_OK : refuse_syntax(self, self->at, "',' or ']' expected");
}

/* ---- Items ---- */

static bool read_number(const json_t *value, double *number) {
    if (json_is_string(value))
        return bxi_box_number(json_string_value(value), json_string_length(value), number);
    *number = json_is_boolean(value) ? json_is_true(value) : json_number_value(value);
    return (json_is_number(value) || json_is_boolean(value)) && fabs(*number) <= INT32_MAX;
}

static bool read_identity(const json_t *item, const char *field, identity *id) {
    const json_t *value = json_object_get(item, field);
    if (json_is_string(value))
        (void)snprintf(id->text, sizeof id->text, "%s", json_string_value(value));
    else if (json_is_integer(value))
        (void)snprintf(id->text, sizeof id->text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else
        (void)snprintf(id->text, sizeof id->text, "%.17g", json_number_value(value));
    id->key = bxi_name_key(json_is_string(value) ? json_string_value(value) : id->text, 0);
    return json_is_string(value) || json_is_number(value);
}

static int64_t side_of(const json_t *item, const char *field) {
    double side = 0;
    return read_number(json_object_get(item, field), &side) && side > 0 ? llround(side) : 0;
}

static bx_status read_image(parser *self, json_t *item) {
    identity id;
    const char *name = json_string_value(json_object_get(item, "file_name"));
    if (!read_identity(item, "id", &id)) return refuse_item(self, "image", "has no \"id\"");
    if (!name || !*name) return refuse_item(self, "image", "has no \"file_name\"");
    size_t earlier = 0;
    if (bxi_map_get(&self->entry_by_id, id.key, &earlier))
        return bxi_damaged(self->input, "the images %s and %s both have the id %s",
                           self->entries->items[earlier].name, name, id.text);
    BXI_TRY(bxi_map_put(&self->entry_by_id, id.key, self->entries->count));
    bxi_box_entry *entry = bxi_box_entries_add(self->entries, self->input->name, name);
    if (!entry) return BX_ERROR_MEMORY;
    entry->height = side_of(item, "height");
    entry->width = side_of(item, "width");
    return BX_OK;
}

static bool read_bbox(const json_t *bbox, bx_box *box) {
    double x = 0, y = 0, width = 0, height = 0;
    double *const numbers[] = {&x, &y, &width, &height};
    for (size_t i = 0; i < BXI_COUNT(numbers); i++)
        if (!read_number(json_array_get(bbox, i), numbers[i])) return false;
    *box = (bx_box){
        .left = (float)x, .top = (float)y, .right = (float)(x + width), .bottom = (float)(y + height)};
    return json_array_size(bbox) == BXI_COUNT(numbers);
}

static bool read_polygons(const json_t *polygons, bx_box *box) {
    *box = BXI_NO_POINTS;
    for (size_t k = 0; k < json_array_size(polygons); k++) {
        const json_t *polygon = json_array_get(polygons, k);
        for (size_t i = 0; i < json_array_size(polygon); i += 2) {
            double x = 0, y = 0;
            if (!read_number(json_array_get(polygon, i), &x) ||
                !read_number(json_array_get(polygon, i + 1), &y))
                return false;
            bxi_box_include(box, x, y);
        }
    }
    return isfinite(box->left);
}

static bx_status read_annotation(parser *self, json_t *item) {
    identity image, class;
    bx_box box;
    const json_t *bbox = bxi_json_field(item, "bbox");
    if (!read_identity(item, "image_id", &image))
        return refuse_item(self, "annotation", "has no \"image_id\"");
    if (!read_identity(item, "category_id", &class))
        return refuse_item(self, "annotation", "has no \"category_id\"");
    if (json_array_size(bbox) ? !read_bbox(bbox, &box)
                              : !read_polygons(json_object_get(item, "segmentation"), &box))
        return refuse_item(self, "annotation", "has no \"bbox\" of four numbers: x, y, width and height");
    double area = 0, is_crowd = 0;
    if (read_number(json_object_get(item, "area"), &area) && area > 0) box.area = (float)area;
    box.is_crowd = read_number(json_object_get(item, "iscrowd"), &is_crowd) && is_crowd != 0;
    BXI_TRY(bxi_reserve(&self->annotations, &self->annotation_capacity, self->annotation_count + 1,
                        sizeof(annotation)));
    self->annotations[self->annotation_count++] =
        (annotation){.image = image.key, .category = class.key, .box = box, .offset = self->item_start};
    return BX_OK;
}

static const char *text_of(const category *class, const char *field) {
    const char *text = json_string_value(json_object_get(class->item, field));
    return text ? text : "";
}

static bx_status read_category(parser *self, json_t *item) {
    identity id;
    category class = {.item = item, .position = self->category_count};
    if (!read_identity(item, "id", &id)) return refuse_item(self, "category", "has no \"id\"");
    /* Some tools write a name such as "7" as a number. */
    identity name;
    if (json_is_number(json_object_get(item, "name")) && read_identity(item, "name", &name))
        BXI_TRY(bxi_json_set(item, "name", json_string(name.text)));
    if (!*text_of(&class, "name")) return refuse_item(self, "category", "has no \"name\"");
    if (self->category_count == BXI_MOST_BOX_CLASSES)
        return bxi_unsupported(self->input, "it has more than the limit of %d categories",
                               BXI_MOST_BOX_CLASSES);
    class.key = id.key;
    if (!read_number(json_object_get(item, "id"), &class.number)) class.number = 0;
    BXI_TRY(bxi_reserve(&self->categories, &self->category_capacity, self->category_count + 1, sizeof class));
    self->categories[self->category_count++] = class;
    json_incref(item);
    return BX_OK;
}

static bx_status take_member(parser *self) {
    static const struct {
        const char *key;
        item_reader read;
    } lists[] = {{"images", read_image}, {"annotations", read_annotation}, {"categories", read_category}};
    if (peek(self) != '"') return refuse_syntax(self, self->at, "a key expected");
    json_t *key = NULL;
    BXI_TRY(take_value(self, &key));
    size_t i = 0;
    while (i < BXI_COUNT(lists) && strcmp(json_string_value(key), lists[i].key) != 0) i++;
    json_decref(key);
    item_reader read = i < BXI_COUNT(lists) ? lists[i].read : NULL;
    self->has_images |= read == read_image;
    if (!take(self, ':')) return refuse_syntax(self, self->at, "':' expected");
    if (take(self, '[')) return take_rest_of_list(self, read);
    BXI_TRY(take_item(self, NULL));
    return read ? bxi_damaged(self->input, "\"%s\" must be a list", lists[i].key) : BX_OK;
}

static bx_status take_document(parser *self) {
    if (!peek(self)) return bxi_damaged(self->input, "the file is empty");
    if (take(self, '{') && !take(self, '}')) {
        do {
            BXI_TRY(take_member(self));
        } while (take(self, ','));
        if (!take(self, '}')) return refuse_syntax(self, self->at, "',' or '}' expected");
        if (peek(self)) return refuse_syntax(self, self->at, "the end of the file expected");
    }
    if (self->has_images) return BX_OK;
    return bxi_damaged(self->input, "it is not in COCO's format, which is an object with \"images\", "
                                    "\"annotations\" and \"categories\"");
}

/* ---- Joining the lists ---- */

static int compare_categories(const void *a, const void *b) {
    const category *first = a, *second = b;
    if (first->number != second->number) return first->number < second->number ? -1 : 1;
    return first->position < second->position ? -1 : 1;
}

static bx_status index_categories(parser *self) {
    if (self->category_count)
        qsort(self->categories, self->category_count, sizeof(category), compare_categories);
    for (size_t i = 0, earlier = 0; i < self->category_count; i++) {
        const category *class = &self->categories[i];
        if (!bxi_map_get(&self->category_by_id, class->key, &earlier))
            BXI_TRY(bxi_map_put(&self->category_by_id, class->key, i));
        else if (strcmp(text_of(class, "name"), text_of(&self->categories[earlier], "name")) != 0)
            return bxi_damaged(self->input, "the categories \"%s\" and \"%s\" have the same id",
                               text_of(&self->categories[earlier], "name"), text_of(class, "name"));
    }
    return BX_OK;
}

/* Parses the annotation again, since only a message needs the id's text. */
static bx_status refuse_reference(parser *self, const annotation *wrong, const char *field,
                                  const char *list) {
    json_t *item = NULL;
    identity id;
    self->at = wrong->offset;
    BXI_TRY(take_value(self, &item));
    (void)read_identity(item, field, &id);
    json_decref(item);
    char reason[LONGEST_ID + 80];
    (void)snprintf(reason, sizeof reason, "has the %s %s, which is not among the \"%s\"", field, id.text,
                   list);
    return refuse_item(self, "annotation", reason);
}

/* Roboflow's first category is no class: it has no boxes, and stands above the others. */
static bool is_heading(const parser *self, size_t i) {
    const category *classes = self->categories;
    return i == 0 && self->category_count > 1 && !classes[0].is_used &&
           strcmp(text_of(&classes[0], "supercategory"), "none") == 0 &&
           strcmp(text_of(&classes[0], "name"), text_of(&classes[1], "supercategory")) == 0;
}

static bx_status join_lists(parser *self) {
    BXI_TRY(index_categories(self));
    size_t class = 0, image = 0;
    for (size_t i = 0; i < self->annotation_count; i++) {
        if (!bxi_map_get(&self->category_by_id, self->annotations[i].category, &class))
            return refuse_reference(self, &self->annotations[i], "category_id", "categories");
        self->categories[class].is_used = true;
    }
    for (size_t i = 0; i < self->category_count; i++)
        if (!is_heading(self, i))
            BXI_TRY(bxi_box_entries_label(self->entries, self->input, text_of(&self->categories[i], "name"),
                                          &self->categories[i].label));
    for (size_t i = 0; i < self->annotation_count; i++) {
        annotation *each = &self->annotations[i];
        if (!bxi_map_get(&self->entry_by_id, each->image, &image))
            return refuse_reference(self, each, "image_id", "images");
        (void)bxi_map_get(&self->category_by_id, each->category, &class);
        each->box.label = self->categories[class].label;
        BXI_TRY(bxi_box_entry_add_box(&self->entries->items[image], self->input, each->box));
    }
    return BX_OK;
}

bx_status bxi_parse_coco(const bxi_input *input, bxi_box_entries *entries) {
    parser self = {.input = input, .entries = entries};
    BXI_TRY(bxi_limited_text(input, MOST_FILE_BYTES, &self.text));
    self.length = strlen(self.text);
    bx_status status = take_document(&self);
    if (status == BX_OK) status = join_lists(&self);
    for (size_t i = 0; i < self.category_count; i++) json_decref(self.categories[i].item);
    free(self.categories);
    free(self.annotations);
    bxi_map_clear(&self.entry_by_id);
    bxi_map_clear(&self.category_by_id);
    free(self.text);
    return status;
}
