/* YOLO's two kinds of file: data.yaml, and an image's labels. */
#include "data/boxes/entries.h"

#include "base/memory.h"
#include "base/optional_library.h"
#include "parts.h"

#include <math.h>
#include <string.h>

enum {
    MOST_CONFIG_BYTES = 4 << 20,
    MOST_LABEL_BYTES = 64 << 20,
    MOST_DEPTH = 20,
    MOST_REFERENCES = 100,
    BOX_NUMBERS = 4,
    LEAST_POLYGON_NUMBERS = 6
};

/* A box may reach past the edge, but a number beyond this is in pixels. */
#define LARGEST_FRACTION 2.5

/* ---- Labels ---- */

/* What follows a line's class: a box's centre and size, perhaps with a score or keypoints, or a polygon. */
typedef struct row {
    size_t count;
    double first[BOX_NUMBERS];
    bx_box polygon;
} row;

static bx_status take_number(const bxi_input *input, size_t line, const char **rest, double *value) {
    size_t length = strcspn(*rest, " \t");
    if (!bxi_box_number(*rest, length, value))
        return bxi_damaged(input,
                           "line %zu has \"%.*s\", which is not a number: write a class's number, then x, y, "
                           "width and height, with decimal points and spaces between",
                           line, length < 40 ? (int)length : 40, *rest);
    *rest += length + strspn(*rest + length, " \t");
    return BX_OK;
}

static bx_status read_row(const bxi_input *input, size_t line, const char *rest, row *numbers) {
    *numbers = (row){.polygon = BXI_NO_POINTS};
    for (double previous = 0, value = 0; *rest && *rest != '#'; previous = value, numbers->count++) {
        BXI_TRY(take_number(input, line, &rest, &value));
        if (numbers->count < BOX_NUMBERS) numbers->first[numbers->count] = value;
        if (numbers->count % 2) bxi_box_include(&numbers->polygon, previous, value);
    }
    return BX_OK;
}

static bx_status read_box(const bxi_input *input, const bxi_yolo_config *config, size_t line,
                          const char *text, bx_box *box) {
    double class = 0;
    row numbers;
    BXI_TRY(take_number(input, line, &text, &class));
    BXI_TRY(read_row(input, line, text, &numbers));
    bool is_polygon = numbers.count >= LEAST_POLYGON_NUMBERS && !config->has_keypoints;
    if (numbers.count < BOX_NUMBERS || (is_polygon && numbers.count % 2))
        return bxi_damaged(
            input, "line %zu has %zu numbers after its class, but a box has 4, and a polygon has pairs", line,
            numbers.count);
    if (class < 0 || class >= (double)config->names.count || class != floor(class))
        return bxi_damaged(input, "line %zu has the class %g, but the classes that have names are 0 to %zu",
                           line, class, config->names.count - 1);
    double x = numbers.first[0], y = numbers.first[1], width = numbers.first[2], height = numbers.first[3];
    *box = is_polygon ? numbers.polygon
                      : (bx_box){.left = (float)(x - width / 2),
                                 .top = (float)(y - height / 2),
                                 .right = (float)(x + width / 2),
                                 .bottom = (float)(y + height / 2)};
    box->label = (int32_t) class;
    if (fmaxf(fmaxf(fabsf(box->left), fabsf(box->top)), fmaxf(fabsf(box->right), fabsf(box->bottom))) >
        LARGEST_FRACTION)
        return bxi_damaged(input, "line %zu seems to be in pixels: divide by the image's width and height",
                           line);
    return BX_OK;
}

bx_status bxi_parse_yolo_labels(const bxi_input *input, const bxi_yolo_config *config, bxi_box_entry *entry) {
    char *text = NULL;
    BXI_TRY(bxi_limited_text(input, MOST_LABEL_BYTES, &text));
    bx_status status = BX_OK;
    size_t number = 1;
    for (char *rest = text, *line; status == BX_OK && (line = bxi_next_line(&rest)); number++) {
        if (!*line || *line == '#') continue;
        bx_box box;
        status = read_box(input, config, number, line, &box);
        if (status == BX_OK) status = bxi_box_entry_add_box(entry, input, box);
    }
    free(text);
    return status;
}

/* ---- data.yaml ---- */

void bxi_yolo_config_clear(bxi_yolo_config *config) {
    bx_strings *const lists[] = {&config->names, &config->root, &config->training, &config->validation,
                                 &config->test};
    for (size_t i = 0; i < BXI_COUNT(lists); i++) bxi_strings_clear(lists[i]);
}

#if BORAX_HAVE_YAML
#include "base/text.h"

#include <yaml.h>

static bx_status refuse_yaml(const bxi_input *input, const yaml_parser_t *parser) {
    if (parser->error == YAML_MEMORY_ERROR || !parser->problem)
        return bxi_fail(BX_ERROR_MEMORY, "out of memory reading %s", input->name);
    if (parser->error == YAML_READER_ERROR)
        return bxi_damaged(input, "it is not UTF-8 text at byte %zu: %s", parser->problem_offset,
                           parser->problem);
    return bxi_damaged(input, "it is not valid YAML at line %zu: %s", parser->problem_mark.line + 1,
                       parser->problem);
}

/* libyaml compares each anchor or directive with all before it, and an alias repeats a text of any length. */
static bx_status check_references(const bxi_input *input, yaml_parser_t *parser) {
    for (int count = 0, depth = 0; count <= MOST_REFERENCES;) {
        yaml_token_t token;
        if (!yaml_parser_scan(parser, &token))
            return parser->error == YAML_MEMORY_ERROR ? refuse_yaml(input, parser) : BX_OK;
        yaml_token_type_t type = token.type;
        yaml_token_delete(&token);
        count += type == YAML_ANCHOR_TOKEN || type == YAML_ALIAS_TOKEN || type == YAML_TAG_DIRECTIVE_TOKEN;
        depth += type == YAML_FLOW_SEQUENCE_START_TOKEN || type == YAML_FLOW_MAPPING_START_TOKEN;
        depth -= depth && (type == YAML_FLOW_SEQUENCE_END_TOKEN || type == YAML_FLOW_MAPPING_END_TOKEN);
        /* The next check refuses what is damaged or too deep. */
        if (type == YAML_STREAM_END_TOKEN || depth > MOST_DEPTH) return BX_OK;
    }
    return bxi_damaged(input, "it has more than the limit of %d anchors, aliases and directives",
                       MOST_REFERENCES);
}

/* libyaml's time grows with the square of the depth, and its loader has no limit. */
static bx_status check_depth(const bxi_input *input, yaml_parser_t *parser) {
    for (int depth = 0; depth <= MOST_DEPTH;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event)) return refuse_yaml(input, parser);
        yaml_event_type_t type = event.type;
        yaml_event_delete(&event);
        if (type == YAML_DOCUMENT_END_EVENT || type == YAML_STREAM_END_EVENT) return BX_OK;
        depth += type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
    }
    return bxi_damaged(input, "it nests deeper than the limit of %d", MOST_DEPTH);
}

/* Runs `check`, or if that is NULL fills `document`. */
static bx_status load(const bxi_input *input, const char *text,
                      bx_status (*check)(const bxi_input *, yaml_parser_t *), yaml_document_t *document) {
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return bxi_fail(BX_ERROR_MEMORY, "out of memory reading %s", input->name);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    bx_status status = check                                 ? check(input, &parser)
                       : yaml_parser_load(&parser, document) ? BX_OK
                                                             : refuse_yaml(input, &parser);
    yaml_parser_delete(&parser);
    return status;
}

typedef struct reader {
    const bxi_input *input;
    yaml_document_t document;
} reader;

/* NULL for a list or a map. */
static const char *text_of(const yaml_node_t *node) {
    return node && node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static bool is_null(const yaml_node_t *node) {
    const char *text = text_of(node);
    return !node || (text && (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0));
}

/* NULL if the key is absent or null. Of two, the last counts, as in Python. */
static const yaml_node_t *member(reader *self, const char *key) {
    const yaml_node_t *root = yaml_document_get_root_node(&self->document), *found = NULL;
    if (!root || root->type != YAML_MAPPING_NODE) return NULL;
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start; pair < root->data.mapping.pairs.top;
         pair++) {
        const char *name = text_of(yaml_document_get_node(&self->document, pair->key));
        if (name && strcmp(name, key) == 0) found = yaml_document_get_node(&self->document, pair->value);
    }
    return is_null(found) ? NULL : found;
}

static bx_status copy_text(reader *self, const char *key, const yaml_node_t *node, char **copy) {
    const char *text = text_of(node);
    if (!text || !*text || strlen(text) >= BX_MAX_PATH)
        return bxi_damaged(self->input, "\"%s\" must hold names, which line %zu does not", key,
                           node->start_mark.line + 1);
    *copy = bxi_strdup(text);
    return *copy ? BX_OK : BX_ERROR_MEMORY;
}

static bx_status append_text(reader *self, const char *key, const yaml_node_t *node, bx_strings *texts) {
    char *copy = NULL;
    if (texts->count == BXI_MOST_BOX_CLASSES)
        return bxi_unsupported(self->input, "\"%s\" has more than the limit of %d items", key,
                               BXI_MOST_BOX_CLASSES);
    BXI_TRY(copy_text(self, key, node, &copy));
    return bxi_strings_adopt(texts, copy);
}

/* One text, or a list of them. */
static bx_status read_texts(reader *self, const char *key, bx_strings *texts) {
    const yaml_node_t *node = member(self, key);
    if (!node) return BX_OK;
    if (node->type != YAML_SEQUENCE_NODE) return append_text(self, key, node, texts);
    for (const yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
         item++)
        BXI_TRY(append_text(self, key, yaml_document_get_node(&self->document, *item), texts));
    return BX_OK;
}

static bool read_count(const yaml_node_t *node, size_t limit, size_t *count) {
    const char *text = text_of(node);
    double value = 0;
    if (!text || !bxi_box_number(text, strlen(text), &value) || value < 0 || value > (double)limit)
        return false;
    *count = (size_t)value;
    return value == floor(value);
}

static bx_status read_numbered_names(reader *self, const yaml_node_t *map, bx_strings *names) {
    const yaml_node_pair_t *pairs = map->data.mapping.pairs.start;
    size_t count = (size_t)(map->data.mapping.pairs.top - pairs);
    if (count > BXI_MOST_BOX_CLASSES)
        return bxi_unsupported(self->input, "it has more than the limit of %d names", BXI_MOST_BOX_CLASSES);
    names->items = bxi_calloc(count, sizeof *names->items);
    if (!names->items) return BX_ERROR_MEMORY;
    names->count = names->capacity = count;
    for (size_t i = 0, class = 0; i < count; i++) {
        const yaml_node_t *key = yaml_document_get_node(&self->document, pairs[i].key);
        if (!read_count(key, count - 1, &class) || names->items[class])
            return bxi_damaged(self->input,
                               "its %zu names must have the numbers 0 to %zu, once each: see line %zu", count,
                               count - 1, key->start_mark.line + 1);
        BXI_TRY(copy_text(self, "names", yaml_document_get_node(&self->document, pairs[i].value),
                          &names->items[class]));
    }
    return BX_OK;
}

static bx_status read_names(reader *self, bx_strings *names) {
    const yaml_node_t *node = member(self, "names"), *stated = member(self, "nc");
    size_t count = 0;
    if (stated && !read_count(stated, BXI_MOST_BOX_CLASSES, &count))
        return bxi_damaged(self->input, "\"nc\" must be a whole number up to %d", BXI_MOST_BOX_CLASSES);
    BXI_TRY(node && node->type == YAML_MAPPING_NODE ? read_numbered_names(self, node, names)
                                                    : read_texts(self, "names", names));
    while (!node && names->count < count) BXI_TRY(bxi_strings_adopt(names, bxi_format("%zu", names->count)));
    if (!names->count) return bxi_damaged(self->input, "it has no \"names\" of classes");
    if (stated && count != names->count)
        return bxi_damaged(self->input, "\"nc\" is %zu, but there are %zu \"names\"", count, names->count);
    return BX_OK;
}

static bx_status read_config(reader *self, bxi_yolo_config *config) {
    config->has_keypoints = member(self, "kpt_shape") != NULL;
    BXI_TRY(read_names(self, &config->names));
    BXI_TRY(read_texts(self, "path", &config->root));
    /* CVAT uses the names of its subsets. */
    const struct {
        const char *key;
        bx_strings *part;
    } keys[] = {{"train", &config->training},
                {"Train", &config->training},
                {"val", &config->validation},
                {"valid", &config->validation},
                {"validation", &config->validation},
                {"Validation", &config->validation},
                {"test", &config->test},
                {"Test", &config->test}};
    for (size_t i = 0; i < BXI_COUNT(keys); i++)
        if (!keys[i].part->count) BXI_TRY(read_texts(self, keys[i].key, keys[i].part));
    return BX_OK;
}

bx_status bxi_parse_yolo_config(const bxi_input *input, bxi_yolo_config *config) {
    char *text = NULL;
    reader self = {.input = input};
    BXI_TRY(bxi_limited_text(input, MOST_CONFIG_BYTES, &text));
    bx_status status = load(input, text, check_references, NULL);
    if (status == BX_OK) status = load(input, text, check_depth, NULL);
    if (status == BX_OK) status = load(input, text, NULL, &self.document);
    free(text);
    BXI_TRY(status);
    status = read_config(&self, config);
    yaml_document_delete(&self.document);
    return status;
}

#else

bx_status bxi_parse_yolo_config(const bxi_input *input, bxi_yolo_config *config) {
    (void)input, (void)config;
    return bxi_fail_not_built("read YOLO's data.yaml", "libyaml-dev");
}

#endif
