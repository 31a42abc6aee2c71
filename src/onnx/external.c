/* Finding a tensor's external data without leaving the model's folder. */
#include "base/memory.h"
#include "base/text.h"
#include "onnx/proto.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

static bool climbs(const char *location) {
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0) return true;
        part += length;
    }
    return *location == '/';
}

/* The length of a path up to and including its last slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static bool is_under(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || length == 1);
}

/* The model and its data may both be links, to files that lie side by side in another folder. */
static bool is_beside_target_of(const char *path, const char *link) {
    char target[PATH_MAX];
    int length = folder_length(path);
    return realpath(link, target) && folder_length(target) == length &&
           strncmp(path, target, (size_t)length) == 0;
}

/*
 * In huggingface_hub's cache, CACHE/models--OWNER--NAME/snapshots/ holds links to that repository's blobs/,
 * and those may lead on to the blobs/ that the whole cache shares.
 */
static bool is_blob_of_snapshot(const char *path, const char *folder) {
    for (const char *at = folder; (at = strstr(at, "/snapshots/")); at++) {
        const char *repository = memrchr(folder, '/', (size_t)(at - folder));
        if (!repository || strncmp(repository, "/models--", strlen("/models--")) != 0) continue;
        const char *owners[] = {at, repository};
        for (size_t i = 0; i < BXI_COUNT(owners); i++) {
            size_t length = (size_t)(owners[i] - folder);
            if (strncmp(path, folder, length) == 0 && is_under(path + length, "/blobs")) return true;
        }
    }
    return false;
}

bx_status bxi_onnx_open_external(const bxi_input *model, const char *location, bxi_input *file, char **path) {
    *file = (bxi_input){0};
    *path = NULL;
    if (!model->file)
        return bxi_unsupported(model, "the external data '%s' needs a model that is read from a file",
                               location);
    if (!*location || climbs(location))
        return bxi_damaged(model, "the external data '%s' is outside the model's folder", location);

    char named[2 * PATH_MAX], folder[PATH_MAX], resolved[PATH_MAX];
    int length = folder_length(model->name);
    (void)snprintf(named, sizeof named, "%.*s.", length, model->name);
    bool found = realpath(named, folder) != NULL;
    (void)snprintf(named, sizeof named, "%.*s%s", length, model->name, location);
    if (!found || !realpath(named, resolved))
        return bxi_fail(BX_ERROR_FILE, "%s: cannot open its external data '%s': %s", model->name, location,
                        strerror(errno));
    if (!is_under(resolved, folder) && !is_beside_target_of(resolved, model->name) &&
        !is_blob_of_snapshot(resolved, folder))
        return bxi_damaged(model, "the external data '%s' is a link out of the model's folder", location);
    *path = bxi_strdup(resolved);
    return *path ? bxi_input_open(file, *path) : BX_ERROR_MEMORY;
}
