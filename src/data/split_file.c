/*
 * split.json: which samples a model was trained on, and which it held out. Format 2 lists their keys. Format
 * 1 named a folder and its held-out files, so its keys come from that folder's images.
 */
#include "base/file.h"
#include "base/map.h"
#include "base/memory.h"
#include "core/tensor.h"
#include "data/dataset.h"
#include "data/markup.h"
#include "formats/json.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#define HASH_NAME "XXH3-64"

enum {
    FORMAT = 2,
    KEY_DIGITS = 16,
    KEYS_PER_LINE = 6 /* a string for each would pass JSON's limit on values sooner */
};

/* ---- Writing ---- */

static bx_status set_keys(json_t *document, const char *name, const bxi_key_set *set) {
    json_t *lines = json_array();
    BXI_TRY(bxi_json_set(document, name, lines));
    for (size_t first = 0; first < set->count; first += KEYS_PER_LINE) {
        char line[KEYS_PER_LINE * (KEY_DIGITS + 1) + 1];
        size_t length = 0;
        for (size_t i = first; i < set->count && i < first + KEYS_PER_LINE; i++)
            length += (size_t)snprintf(line + length, sizeof line - length, "%016" PRIx64 " ", set->keys[i]);
        if (json_array_append_new(lines, json_stringn(line, length - 1)) != 0)
            return bxi_fail(BX_ERROR_MEMORY, "out of memory writing a split");
    }
    return BX_OK;
}

bx_status bxi_sides_write(const bxi_sides *sides, const char *path) {
    json_t *document = json_pack("{si ss}", BXI_JSON_FORMAT_KEY, FORMAT, "hash", HASH_NAME);
    bool is_whole =
        !set_keys(document, "trained", &sides->trained) && !set_keys(document, "held_out", &sides->held_out);
    char *text = is_whole ? bxi_json_dump(document, JSON_INDENT(2)) : NULL;
    json_decref(document);
    if (!text) return bx_last_status();
    size_t length = strlen(text);
    text[length] = '\n';
    bx_status status = bxi_file_write(path, text, length + 1);
    free(text);
    return status;
}

static bx_dataset all_of(bxi_source *source) {
    return (bx_dataset){.source = source, .count = source->count};
}

/* `is_held` has a flag for each of the source's samples. */
static bx_status add_source(bxi_sides *sides, bxi_source *source, const bool *is_held) {
    bx_dataset all = all_of(source);
    const uint64_t *keys = bxi_dataset_keys(&all);
    uint64_t *chosen = keys ? bxi_scope_alloc((size_t)all.count, sizeof *chosen) : NULL;
    if (!chosen) return bx_last_status();
    for (int held = 0; held < 2; held++) {
        size_t count = 0;
        for (int64_t i = 0; i < all.count; i++)
            if (is_held[i] == held) chosen[count++] = keys[i];
        BXI_TRY(bxi_key_set_add(held ? &sides->held_out : &sides->trained, chosen, count));
    }
    return BX_OK;
}

static bx_status find_sides(bxi_sides *sides, const bx_dataset *part) {
    BXI_TRY(bxi_dataset_check(part));
    if (!part->source->root) return bxi_fail(BX_ERROR_ARGUMENT, "the data set did not come from a folder");
    bool *is_held = bxi_scope_alloc((size_t)part->source->count, sizeof *is_held);
    if (!is_held) return BX_ERROR_MEMORY;
    for (int64_t i = 0; i < part->count; i++) is_held[bxi_source_index(part, i)] = true;
    return add_source(sides, part->source, is_held);
}

bx_status bx_dataset_save_split(const bx_dataset *part, const char *path) {
    bx_scope scope = bxi_scope_begin_op("dataset_save_split");
    bxi_sides sides = {0};
    if (find_sides(&sides, part) == BX_OK) bxi_sides_write(&sides, path);
    bxi_sides_clear(&sides);
    return bxi_scope_finish(scope);
}

/* ---- Reading format 2 ---- */

static bx_status read_keys(const bxi_input *input, const json_t *split, const char *name, bxi_key_set *set) {
    const json_t *lines = json_object_get(split, name);
    if (!json_is_array(lines)) return bxi_damaged(input, "a split needs a list named \"%s\"", name);
    size_t count = 0;
    uint64_t *keys = bxi_scope_alloc(input->size / KEY_DIGITS + 1, sizeof *keys);
    if (!keys) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const char *line = json_string_value(json_array_get(lines, i));
        while (line && strspn(line, "0123456789abcdefABCDEF") == KEY_DIGITS) {
            keys[count++] = strtoull(line, NULL, 16);
            line += KEY_DIGITS + strspn(line + KEY_DIGITS, " ");
        }
        if (!line || *line)
            return bxi_damaged(input, "entry %zu of \"%s\" is not hashes of %d hexadecimal digits", i, name,
                               KEY_DIGITS);
    }
    return bxi_key_set_add(set, keys, count);
}

/* ---- Reading format 1 ---- */

typedef struct named_split {
    const char *folder;
    uint64_t fingerprint;
    bxi_map held_out;
    bool is_still_there; /* some held-out file is where it was */
    bxi_text scratch;
} named_split;

/* A map's key for a name as it is, or would be, read from the file. */
static uint64_t key_of(named_split *split, const char *name) {
    split->scratch.length = 0;
    bxi_append_name(&split->scratch, name, BXI_MARKUP_PLAIN);
    bxi_text_append(&split->scratch, "", 1);
    return split->scratch.failed ? 1 : bxi_name_key(split->scratch.data, 0);
}

static bool is_its_folder(named_split *split, const bxi_source *source) {
    return source->root && (split->fingerprint == source->fingerprint ||
                            key_of(split, split->folder) == key_of(split, source->root));
}

/* A folder that has been both moved and changed is known by having most of the held-out names. */
static bx_status add_if_alike(bxi_sides *sides, named_split *split, bxi_source *source) {
    bool *is_held = bxi_scope_alloc(source->files.count, sizeof *is_held);
    if (!is_held) return BX_ERROR_MEMORY;
    size_t found = 0;
    for (size_t i = 0; i < source->files.count; i++)
        found += is_held[i] = bxi_map_get(&split->held_out, key_of(split, source->files.items[i]), NULL);
    bool is_alike = is_its_folder(split, source) || (found && 2 * found >= split->held_out.count);
    if (split->scratch.failed) return BX_ERROR_MEMORY;
    return is_alike ? add_source(sides, source, is_held) : BX_OK;
}

static bx_status resolve_names(bxi_sides *sides, named_split *split, bxi_source *source) {
    if (!split->is_still_there || is_its_folder(split, source)) return add_if_alike(sides, split, source);
    bx_scope attempt = bxi_attempt_begin();
    bx_dataset *original = bx_dataset_from_folder(split->folder, BX_OPTS(dataset_images, .skip_check = true));
    if (bxi_attempt_end(attempt, NULL, 0) == BX_ERROR_MEMORY)
        return bxi_fail(BX_ERROR_MEMORY, "out of memory listing %s", split->folder);
    bx_status status = original ? add_if_alike(sides, split, original->source) : BX_OK;
    bx_dataset_free(original);
    return status != BX_OK || sides->held_out.count ? status : add_if_alike(sides, split, source);
}

static bool has_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat about;
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && stat(path, &about) == 0 &&
           S_ISREG(about.st_mode);
}

static bx_status read_names(bxi_sides *sides, const bxi_input *input, const json_t *document,
                            bxi_source *source) {
    const char *fingerprint = json_string_value(json_object_get(document, "fingerprint"));
    const json_t *names = json_object_get(document, "held_out");
    named_split split = {.folder = json_string_value(json_object_get(document, "folder"))};
    if (!split.folder || !fingerprint || !json_is_array(names))
        return bxi_damaged(input, "a split needs \"folder\", \"fingerprint\" and \"held_out\"");
    split.fingerprint = strtoull(fingerprint, NULL, 16);
    sides->names_and_sizes = split.fingerprint;
    bx_status status = BX_OK;
    for (size_t i = 0; i < json_array_size(names) && status == BX_OK; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!name) continue;
        status = bxi_map_put(&split.held_out, key_of(&split, name), i);
        split.is_still_there = split.is_still_there || has_file(split.folder, name);
    }
    if (status == BX_OK) status = resolve_names(sides, &split, source);
    bxi_map_clear(&split.held_out);
    free(split.scratch.data);
    return status;
}

static bx_status read_document(bxi_sides *sides, const bxi_input *input, const json_t *document,
                               bxi_source *source) {
    BXI_TRY(bxi_json_check_format(input, document, FORMAT));
    if (json_integer_value(json_object_get(document, BXI_JSON_FORMAT_KEY)) < FORMAT)
        return read_names(sides, input, document, source);
    BXI_TRY(read_keys(input, document, "trained", &sides->trained));
    return read_keys(input, document, "held_out", &sides->held_out);
}

bx_status bxi_sides_read(bxi_sides *sides, const char *path, bxi_source *source) {
    bx_scope scope = bx_scope_begin();
    bxi_input input;
    json_t *document = NULL;
    if (!bxi_input_open(&input, path) && !bxi_json_parse(&input, 0, input.size, "the split", &document))
        read_document(sides, &input, document, source);
    json_decref(document);
    bxi_input_close(&input);
    return bxi_scope_finish(scope);
}
