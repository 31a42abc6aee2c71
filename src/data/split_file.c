/* Recording which of a folder's images were held out, so that they can be scored again later. */
#include "base/file.h"
#include "base/map.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "data/markup.h"
#include "formats/json.h"

#include <inttypes.h>
#include <string.h>

static bx_status save_split(const bx_dataset *part, const char *path) {
    BXI_TRY(bxi_dataset_check(part));
    if (!part->source->root) return bxi_fail(BX_ERROR_ARGUMENT, "the data set did not come from a folder");
    bxi_text json = {0};
    bxi_text_printf(&json, "{\n  \"borax_format\": 1,\n  \"folder\": \"");
    bxi_append_name(&json, part->source->root, BXI_MARKUP_JSON);
    bxi_text_printf(&json, "\",\n  \"fingerprint\": \"%016" PRIx64 "\",\n  \"held_out\": [",
                    part->source->fingerprint);
    for (int64_t i = 0; i < part->count; i++) {
        bxi_text_printf(&json, "%s\n    \"", i ? "," : "");
        bxi_append_name(&json, bx_dataset_file(part, i), BXI_MARKUP_JSON);
        bxi_text_printf(&json, "\"");
    }
    bxi_text_printf(&json, "\n  ]\n}\n");
    bx_status status = json.failed ? BX_ERROR_MEMORY : bxi_file_write(path, json.data, json.length);
    free(json.data);
    return status;
}

bx_status bx_dataset_save_split(const bx_dataset *part, const char *path) {
    bx_scope scope = bxi_scope_begin_op("dataset_save_split");
    save_split(part, path);
    return bxi_scope_finish(scope);
}

/* A map's key for a name as it is, or would be, read from the file. */
static uint64_t key_of(bxi_text *scratch, const char *name) {
    scratch->length = 0;
    bxi_append_name(scratch, name, BXI_MARKUP_PLAIN);
    bxi_text_append(scratch, "", 1);
    return scratch->failed ? 1 : bxi_name_key(scratch->data, 0);
}

static bx_status keep_listed(bx_strings *files, const json_t *names, bxi_text *scratch) {
    bxi_map listed = {0};
    bx_status status = BX_OK;
    for (size_t i = 0; i < json_array_size(names) && status == BX_OK; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name) status = bxi_map_put(&listed, key_of(scratch, name), i);
    }
    size_t count = files->count;
    files->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (bxi_map_get(&listed, key_of(scratch, files->items[i]), NULL))
            files->items[files->count++] = files->items[i];
        else
            free(files->items[i]);
    }
    bxi_map_clear(&listed);
    return status;
}

static bx_status apply_document(bxi_source *source, const bxi_input *input, const json_t *split,
                                bxi_text *scratch) {
    BXI_TRY(bxi_json_check_format(input, split));
    const char *folder = json_string_value(json_object_get(split, "folder"));
    const char *fingerprint = json_string_value(json_object_get(split, "fingerprint"));
    const json_t *names = json_object_get(split, "held_out");
    if (!folder || !fingerprint || !json_is_array(names))
        return bxi_damaged(input, "a split needs \"folder\", \"fingerprint\" and \"held_out\"");
    if (strtoull(fingerprint, NULL, 16) != source->fingerprint &&
        key_of(scratch, folder) != key_of(scratch, source->root))
        return BX_OK;

    BXI_TRY(keep_listed(&source->files, names, scratch));
    if (scratch->failed) return BX_ERROR_MEMORY;
    size_t found = source->files.count, listed = json_array_size(names);
    if (!found)
        return bxi_fail(BX_ERROR_FORMAT, "%s is the folder that was trained on, and %s", source->root,
                        listed ? "its held-out images are gone" : "it was too small to hold any image out");
    bxi_log(BX_LOG_INFO, "%s is the folder that was trained on: using its held-out images", source->root);
    if (found < listed)
        bxi_log(BX_LOG_WARNING, "%zu of its %zu held-out images are gone", listed - found, listed);
    return BX_OK;
}

bx_status bxi_apply_split_file(bxi_source *source, const char *path) {
    bxi_input input;
    json_t *split = NULL;
    bxi_text scratch = {0};
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = bxi_json_parse(&input, 0, input.size, "the split", &split);
    if (status == BX_OK) status = apply_document(source, &input, split, &scratch);
    free(scratch.data);
    json_decref(split);
    bxi_input_close(&input);
    return status;
}
