/* Weights in several files, whose index is JSON: {"weight_map": {TENSOR: FILE}}. */
#include "formats/shards.h"

#include "base/memory.h"
#include "base/scope.h"
#include "base/text.h"
#include "formats/json.h"
#include "formats/parsers.h"

#include <string.h>

enum {
    MOST_INDEX_BYTES = 16 << 20,
    MOST_SHARDS = 1024,
    LONGEST_NAME = 255
};

bool bxi_is_shard_index(const bxi_input *input) {
    char start[16] = "";
    if (bxi_input_try_read(input, 0, start, input->size < sizeof start ? input->size : sizeof start - 1))
        return false;
    const char *text = strncmp(start, "\xef\xbb\xbf", 3) == 0 ? start + 3 : start;
    /* A safetensors file may start with any byte, but its length holds zeros. */
    return strlen(start) == sizeof start - 1 && text[strspn(text, " \t\r\n")] == '{';
}

static bool is_plain_name(const json_t *name) {
    const char *text = json_string_value(name);
    return text && text[strspn(text, ".")] && !strchr(text, '/') && strlen(text) <= LONGEST_NAME;
}

/* Turns the map round, to an object from each file to a list of its tensors. */
static bx_status group_by_shard(const bxi_input *input, json_t *map, json_t *shards) {
    if (json_object_size(map) == 0)
        return bxi_damaged(input, "it is JSON, but not an index of weights: it has no \"weight_map\"");
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *tensor = json_object_iter_key(at), *file = json_string_value(json_object_iter_value(at));
        if (!is_plain_name(json_object_iter_value(at)))
            return bxi_damaged(input, "the place of \"%s\" is not the name of a file beside it", tensor);
        if (!json_object_get(shards, file)) BXI_TRY(bxi_json_set(shards, file, json_array()));
        if (json_object_size(shards) > MOST_SHARDS)
            return bxi_unsupported(input, "it names more than the limit of %d files", MOST_SHARDS);
        if (json_array_append_new(json_object_get(shards, file), json_string(tensor)) == 0) continue;
        bxi_raise_out_of_memory();
        return BX_ERROR_MEMORY;
    }
    return BX_OK;
}

/* The caller drops `*shards`, whether or not this succeeds. */
static bx_status parse_index(const bxi_input *input, json_t **shards) {
    if (input->size > MOST_INDEX_BYTES)
        return bxi_unsupported(input, "it takes %zu bytes, and the limit for an index is 16 MiB",
                               input->size);
    char *text = NULL;
    BXI_TRY(bxi_input_text(input, &text));
    bxi_input decoded = bxi_memory_input(input->name, text, strlen(text));
    json_t *document = NULL;
    bx_status status = bxi_json_parse(&decoded, 0, decoded.size, "it", &document);
    free(text);
    if (status == BX_OK && !(*shards = json_object())) {
        bxi_raise_out_of_memory();
        status = BX_ERROR_MEMORY;
    }
    if (status == BX_OK) status = group_by_shard(input, json_object_get(document, "weight_map"), *shards);
    json_decref(document);
    return status;
}

bx_status bxi_list_shards(const char *path, bx_strings *files) {
    bxi_input input;
    json_t *shards = NULL;
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = parse_index(&input, &shards);
    for (void *at = json_object_iter(shards); at && status == BX_OK; at = json_object_iter_next(shards, at))
        status = bxi_strings_adopt(files, bxi_strdup(json_object_iter_key(at)));
    json_decref(shards);
    bxi_input_close(&input);
    return status;
}

static bx_status take_tensors(const bxi_input *shard, const bx_dict *held, const json_t *names,
                              bx_dict *dict) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!bx_dict_has(held, name))
            return bxi_damaged(shard, "it lacks \"%s\", which its index puts there", name);
        BXI_TRY(bx_dict_set(dict, name, bx_dict_get(held, name)));
    }
    for (size_t i = 0; i < bx_dict_metadata_count(held); i++) {
        const char *key = bx_dict_metadata_key(held, i);
        BXI_TRY(bx_dict_set_metadata(dict, key, bx_dict_metadata(held, key)));
    }
    return BX_OK;
}

static bx_status read_shard(const char *path, const json_t *names, bool map, bx_dict *dict) {
    bx_scope scope = bx_scope_begin();
    bx_dict *held = bx_dict_new();
    bxi_input shard;
    if (bxi_input_open(&shard, path) == BX_OK && held) {
        if (bxi_is_shard_index(&shard))
            (void)bxi_damaged(&shard, "it is an index, where its own index expects weights");
        else if (bxi_parse_weights(&shard, BX_OPTS(weights, .map = map), held) == BX_OK)
            (void)take_tensors(&shard, held, names, dict);
    }
    bxi_input_close(&shard);
    bx_dict_free(held);
    return bxi_scope_finish(scope);
}

bx_status bxi_parse_shards(const bxi_input *index, bool map, bx_dict *dict) {
    json_t *shards = NULL;
    bx_status status = parse_index(index, &shards);
    if (status == BX_OK && !index->file) status = bxi_unsupported(index, "an index must be read from a file");
    const char *slash = strrchr(index->name, '/');
    int folder_length = slash ? (int)(slash - index->name) + 1 : 0;
    for (void *at = json_object_iter(shards); at && status == BX_OK; at = json_object_iter_next(shards, at)) {
        char *path = bxi_format("%.*s%s", folder_length, index->name, json_object_iter_key(at));
        status = path ? read_shard(path, json_object_iter_value(at), map, dict) : BX_ERROR_MEMORY;
        free(path);
    }
    json_decref(shards);
    return status;
}
