#include "models/source.h"

#include "base/options.h"
#include "base/scope.h"
#include "formats/json.h"
#include "formats/shards.h"
#include "hub/config.h"
#include "hub/hub.h"
#include "models/keys.h"
#include "models/transformers.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LONGEST_REPOSITORY = 255,
    LONGEST_REASON = 1024
};

/* In the order that transformers tries them. */
static const char *const weights_files[] = {"model.safetensors", "model.safetensors.index.json",
                                            "pytorch_model.bin", "pytorch_model.bin.index.json"};

/* The files are in a folder or in a repository. A name that has no tag has neither. */
typedef struct reader {
    bxi_source *result;
    const bx_model_opts *opts;
    char folder[BX_MAX_PATH], repository[LONGEST_REPOSITORY + 1];
    const bxi_key_table *keys; /* for the layout of transformers */
} reader;

/* ---- Finding one file ---- */

static bx_status join(char path[BX_MAX_PATH], const char *folder, const char *file) {
    bool needs_slash = *folder && folder[strlen(folder) - 1] != '/';
    if (snprintf(path, BX_MAX_PATH, "%s%s%s", folder, needs_slash && *file ? "/" : "", file) < BX_MAX_PATH)
        return BX_OK;
    return bxi_fail(BX_ERROR_FILE, "the path of the model's folder is too long");
}

typedef enum fetching {
    FROM_CACHE_ONLY,
    FROM_CACHE_FIRST,
    CHECKED_WITH_HUB
} fetching;

/* The path is empty if there is no such file. */
static bx_status find_file(const reader *self, const char *file, fetching how, char path[BX_MAX_PATH]) {
    if (*self->folder) {
        BXI_TRY(join(path, self->folder, file));
        if (access(path, F_OK) != 0) *path = '\0';
        return BX_OK;
    }
    bx_hub_opts hub;
    BXI_TRY(BXI_READ_OPTIONS(hub, self->opts->hub));
    hub.refresh |= how == CHECKED_WITH_HUB;
    if (how != FROM_CACHE_ONLY) return bxi_hub_fetch_optional(self->repository, file, path, &hub);
    hub.offline = true;
    bx_scope attempt = bxi_attempt_begin();
    (void)bx_hub_fetch(self->repository, file, path, BX_MAX_PATH, &hub);
    if (bxi_attempt_end(attempt, NULL, 0) != BX_ERROR_MEMORY) return BX_OK;
    bxi_raise_out_of_memory();
    return BX_ERROR_MEMORY;
}

static bx_status refuse_absent(const reader *self, const char *what) {
    if (*self->folder) return bxi_fail(BX_ERROR_FILE, "%s has no %s", self->folder, what);
    return bxi_fail(BX_ERROR_NETWORK, "the hub has no repository %s, or it has no %s (HTTP 404)",
                    self->repository, what);
}

typedef bx_status (*file_reader)(reader *self, const char *path, fetching how);

/* A file that was damaged in the cache is downloaded again. If it cannot be, the error is about the damage.
 */
static bx_status read_or_mend(reader *self, const char *file, const char *path, file_reader read) {
    if (*self->folder) return read(self, path, FROM_CACHE_FIRST);
    char mended[BX_MAX_PATH] = "";
    bx_scope attempt = bxi_attempt_begin();
    bx_status status = read(self, path, FROM_CACHE_FIRST);
    bool is_mended =
        status == BX_ERROR_FORMAT && find_file(self, file, CHECKED_WITH_HUB, mended) == BX_OK && *mended;
    char reason[LONGEST_REASON];
    bxi_attempt_end(attempt, reason, sizeof reason);
    if (status == BX_ERROR_NETWORK || status == BX_ERROR_CANCELED) return bxi_fail(status, "%s", reason);
    if (status == BX_OK) return BX_OK;
    return is_mended ? read(self, mended, CHECKED_WITH_HUB) : read(self, path, FROM_CACHE_FIRST);
}

/* ---- The description ---- */

static bx_status read_config_file(reader *self, const char *path, fetching how) {
    (void)how;
    bxi_input input;
    if (bxi_input_open(&input, path) == BX_OK)
        self->result->config = bxi_parse_model_config(&input, &self->keys);
    bxi_input_close(&input);
    return self->result->config ? BX_OK : bx_last_status();
}

static bx_status read_processor_file(reader *self, const char *path, fetching how) {
    (void)how;
    return bxi_config_read_processor(self->result->config, path);
}

/* Offline, a file that is not cached may not exist at all, so that alone is no reason to give up. */
static bx_status find_dispensable(const reader *self, const char *file, char path[BX_MAX_PATH]) {
    char reason[LONGEST_REASON];
    bx_scope attempt = bxi_attempt_begin();
    (void)find_file(self, file, FROM_CACHE_FIRST, path);
    bx_status status = bxi_attempt_end(attempt, reason, sizeof reason);
    return status == BX_OK || status == BX_ERROR_NETWORK ? BX_OK : bxi_fail(status, "%s", reason);
}

static bx_status read_description(reader *self, const char *config_path) {
    static const char processor[] = "preprocessor_config.json";
    char path[BX_MAX_PATH];
    BXI_TRY(read_or_mend(self, "config.json", config_path, read_config_file));
    if (!self->keys) return BX_OK;
    BXI_TRY(find_dispensable(self, processor, path));
    return *path ? read_or_mend(self, processor, path, read_processor_file) : BX_OK;
}

static bx_status require_description(reader *self) {
    char path[BX_MAX_PATH];
    BXI_TRY(find_file(self, "config.json", FROM_CACHE_FIRST, path));
    return *path ? read_description(self, path) : refuse_absent(self, "config.json");
}

/* ---- The weights ---- */

static bx_status fetch_shards(const reader *self, const char *index, fetching how) {
    bx_strings files = {0};
    char path[BX_MAX_PATH];
    bx_status status = bxi_list_shards(index, &files);
    for (size_t i = 0; i < files.count && status == BX_OK; i++) {
        status = find_file(self, files.items[i], how, path);
        if (status == BX_OK && !*path) status = refuse_absent(self, files.items[i]);
    }
    bxi_strings_clear(&files);
    return status;
}

static bx_status read_weights_at(const reader *self, const char *path) {
    BXI_TRY(join(self->result->weights_path, path, ""));
    self->result->weights = bx_read_weights(path, BX_OPTS(weights, .map = self->opts->map));
    return self->result->weights ? BX_OK : bx_last_status();
}

static bx_status read_weights_file(reader *self, const char *path, fetching how) {
    bool is_index = strcmp(strrchr(path, '.'), ".json") == 0;
    if (is_index && !*self->folder) BXI_TRY(fetch_shards(self, path, how));
    return read_weights_at(self, path);
}

/* `*file` is NULL if there is none. */
static bx_status find_weights(const reader *self, fetching how, const char **file, char path[BX_MAX_PATH]) {
    *file = NULL;
    for (size_t i = 0; i < BXI_COUNT(weights_files) && !*file; i++) {
        BXI_TRY(find_file(self, weights_files[i], how, path));
        if (*path) *file = weights_files[i];
    }
    return BX_OK;
}

/* Whichever form is cached serves, so that nothing is downloaded a second time in another. */
static bx_status read_own_weights(reader *self) {
    const char *file = NULL;
    char path[BX_MAX_PATH];
    BXI_TRY(find_weights(self, FROM_CACHE_ONLY, &file, path));
    if (file) BXI_TRY(find_file(self, file, FROM_CACHE_FIRST, path));
    if (!file || !*path) BXI_TRY(find_weights(self, FROM_CACHE_FIRST, &file, path));
    if (!file) return refuse_absent(self, "model.safetensors or pytorch_model.bin");
    return read_or_mend(self, file, path, read_weights_file);
}

/* ---- The three kinds of source ---- */

static bool is_usual_weights_file(const char *name) {
    for (size_t i = 0; i < BXI_COUNT(weights_files); i++)
        if (strcmp(name, weights_files[i]) == 0) return true;
    return false;
}

/* Whether a config.json that was refused is sound JSON about something else, such as a script's settings. */
static bool describes_something_else(const reader *self) {
    char path[BX_MAX_PATH];
    if (join(path, self->folder, "config.json")) return false;
    bxi_input input;
    json_t *document = NULL;
    if (bxi_input_open(&input, path) == BX_OK) (void)bxi_config_parse_json(&input, &document);
    bxi_input_close(&input);
    const char *name = json_string_value(json_object_get(document, "architecture"));
    bool is_other = name ? strcmp(name, self->result->entry.variant->name) != 0
                         : document && !json_object_get(document, "model_type");
    json_decref(document);
    return is_other;
}

/* A weights file has a description if it lies in a folder of the same model, under the usual name. */
static bx_status read_description_beside(reader *self, const char *file) {
    const char *slash = strrchr(file, '/');
    if (!is_usual_weights_file(slash ? slash + 1 : file)) return BX_OK;
    reader beside = {self->result, self->opts, "."};
    if (slash) (void)snprintf(beside.folder, sizeof beside.folder, "%.*s", (int)(slash + 1 - file), file);
    char reason[LONGEST_REASON];
    bx_scope attempt = bxi_attempt_begin();
    bx_status status = require_description(&beside);
    const bx_config *found = self->result->config;
    bool is_own = found ? strcmp(bx_config_architecture(found), self->result->entry.variant->name) == 0
                        : status == BX_ERROR_FORMAT && !describes_something_else(&beside);
    bxi_attempt_end(attempt, reason, sizeof reason);
    /* Going on without the model's own description would prepare images wrongly. */
    if (status != BX_OK && (is_own || status == BX_ERROR_MEMORY)) return bxi_fail(status, "%s", reason);
    if (is_own) {
        self->keys = beside.keys;
    } else {
        bx_config_free(self->result->config);
        self->result->config = NULL;
    }
    return BX_OK;
}

/* timm caches a tag's weights without its config.json, for which the zoo's table of tags then stands in. */
static bx_status read_named(reader *self) {
    const bxi_entry *entry = &self->result->entry;
    const char *cached = NULL;
    char path[BX_MAX_PATH] = "";
    if (entry->tag && snprintf(self->repository, sizeof self->repository, "timm/%s.%s", entry->variant->name,
                               entry->tag) >= (int)sizeof self->repository)
        return bxi_fail(BX_ERROR_ARGUMENT, "the tag of %s is too long", entry->variant->name);
    if (self->opts->weights) {
        BXI_TRY(read_description_beside(self, self->opts->weights));
        if (!self->result->config && !bxi_find_tag(entry))
            BXI_TRY(find_file(self, "config.json", FROM_CACHE_ONLY, path));
        return *path ? read_config_file(self, path, FROM_CACHE_ONLY) : BX_OK;
    }
    if (!entry->tag)
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "%s has no published weights on the hub: train it, or give a weights file",
                        entry->variant->name);
    self->result->is_published = true;
    BXI_TRY(find_weights(self, FROM_CACHE_ONLY, &cached, path));
    if (!cached) return require_description(self);
    BXI_TRY(find_file(self, "config.json", FROM_CACHE_ONLY, path));
    if (*path || !bxi_find_tag(entry)) BXI_TRY(find_dispensable(self, "config.json", path));
    return *path ? read_description(self, path) : BX_OK;
}

static bx_status read_described(reader *self) {
    BXI_TRY(require_description(self));
    return bxi_catalogue_find(bx_config_architecture(self->result->config), &self->result->entry);
}

/* "owner/name" may also be a mistyped path, so the error gives both readings. */
static bx_status read_repository(reader *self, const char *name) {
    char path[BX_MAX_PATH], reason[LONGEST_REASON];
    (void)snprintf(self->repository, sizeof self->repository, "%s", name);
    bx_scope attempt = bxi_attempt_begin();
    if (find_file(self, "config.json", FROM_CACHE_FIRST, path) == BX_OK && !*path)
        (void)refuse_absent(self, "config.json");
    bx_status status = bxi_attempt_end(attempt, reason, sizeof reason);
    if (status != BX_OK) return bxi_fail(status, "there is no folder %s, and %s", name, reason);
    BXI_TRY(read_description(self, path));
    return bxi_catalogue_find(bx_config_architecture(self->result->config), &self->result->entry);
}

static bool find_in_zoo(const char *name, bxi_entry *entry) {
    bx_scope attempt = bxi_attempt_begin();
    bool is_found = !strchr(name, '/') && bxi_catalogue_find(name, entry) == BX_OK;
    bxi_attempt_end(attempt, NULL, 0);
    return is_found;
}

static bx_status read_source(reader *self, const char *source, bool with_weights) {
    char path[BX_MAX_PATH];
    struct stat about;
    BXI_TRY(join(path, source, "config.json"));
    if (stat(path, &about) == 0) {
        BXI_TRY(join(self->folder, source, ""));
        return read_described(self);
    }
    /* timm's own way to name a repository. */
    if (fnmatch("hf[-_]hub:?*", source, 0) == 0) source += strlen("hf-hub:");
    const char *name = strncmp(source, "timm/", strlen("timm/")) == 0 ? source + strlen("timm/") : source;
    if (find_in_zoo(name, &self->result->entry)) return with_weights ? read_named(self) : BX_OK;
    if (stat(source, &about) == 0)
        return bxi_fail(BX_ERROR_FILE,
                        S_ISDIR(about.st_mode) ? "%s is not a model's folder: it has no config.json"
                                               : "%s is a file, not a model's name or folder",
                        source);
    if (!strchr(name, '/')) return bxi_catalogue_find(name, &self->result->entry);
    if (bxi_is_repository_name(source) && strlen(source) <= LONGEST_REPOSITORY)
        return read_repository(self, source);
    return bxi_fail(BX_ERROR_FILE, "there is no folder %s", source);
}

bx_status bxi_source_read(bxi_source *result, const char *source, const bx_model_opts *opts,
                          bool with_weights) {
    if (!source || !*source) return bxi_fail(BX_ERROR_ARGUMENT, "the model's name is empty");
    reader self = {result, opts};
    BXI_TRY(read_source(&self, source, with_weights));
    if (!with_weights) return BX_OK;
    BXI_TRY(opts->weights ? read_weights_at(&self, opts->weights) : read_own_weights(&self));
    BXI_TRY(bxi_strip_prefix(&result->weights, opts->prefix, result->weights_path));
    return bxi_rename_keys(&result->weights, self.keys ? self.keys : &result->entry.family->keys);
}

void bxi_source_clear(bxi_source *result) {
    bx_dict_free(result->weights);
    bx_config_free(result->config);
}
