/* Naming a file for each image, so that none replaces another or an input. */
#include "predicting.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct candidate {
    size_t index;
    char *whole;        /* the absolute path, with no "." or ".." */
    const char *start;  /* of the name, within that */
    bool has_extension; /* the name keeps it */
} candidate;

static size_t name_length(const candidate *self) {
    const char *base = strrchr(self->whole, '/') + 1, *dot = strrchr(base, '.');
    return dot && dot > base && !self->has_extension ? (size_t)(dot - self->start) : strlen(self->start);
}

/* Case does not count, since the folder may be on a disk where it does not. */
static int compare_names(const candidate *a, const candidate *b) {
    size_t first = name_length(a), second = name_length(b);
    int order = strncasecmp(a->start, b->start, first < second ? first : second);
    return order ? order : (first > second) - (first < second);
}

static int by_name_and_path(const void *a, const void *b) {
    int order = compare_names(a, b);
    return order ? order : strcmp(((const candidate *)a)->whole, ((const candidate *)b)->whole);
}

/* Only the folder's links are followed, since the image's own name is the one that the user knows. */
static char *absolute_path(const char *path) {
    char folder[BX_MAX_PATH], resolved[BX_MAX_PATH];
    const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
    (void)snprintf(folder, sizeof folder, "%.*s.", (int)(base - path), path);
    if (!realpath(folder, resolved)) *resolved = '\0';
    size_t size = strlen(resolved) + strlen(base) + sizeof "/";
    char *whole = allocate(size, 1);
    (void)snprintf(whole, size, "%s/%s", strcmp(resolved, "/") == 0 ? "" : resolved, base);
    return whole;
}

static bool share_a_folder(const candidate *a, const candidate *b) {
    size_t length = (size_t)(strrchr(a->whole, '/') - a->whole);
    return strrchr(b->whole, '/') == b->whole + length && strncmp(a->whole, b->whole, length) == 0;
}

/* Lengthens the names of a group that collides: by a folder if they lie in several, and else by the
 * extension. */
static bool tell_apart(candidate *group, size_t count) {
    if (strcmp(group[0].whole, group[count - 1].whole) == 0) return false;
    bool is_one_folder = true, has_changed = false;
    for (size_t i = 1; i < count; i++) is_one_folder &= share_a_folder(&group[0], &group[i]);
    for (candidate *own = group; own < group + count; own++) {
        if (!is_one_folder && own->start > own->whole + 1) {
            for (own->start--; own->start[-1] != '/';) own->start--;
            has_changed = true;
        } else if (!own->has_extension) {
            has_changed = own->has_extension = true;
        }
    }
    return has_changed;
}

char **name_outputs(const char *const *paths, size_t count, size_t *renamed) {
    candidate *all = allocate(count, sizeof *all);
    for (size_t i = 0; i < count; i++) {
        all[i] = (candidate){.index = i, .whole = absolute_path(paths[i])};
        all[i].start = strrchr(all[i].whole, '/') + 1;
    }
    /* What still collides at the end differs in case alone, so it is on a disk where that counts. */
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        qsort(all, count, sizeof *all, by_name_and_path);
        for (size_t first = 0, end = 0; first < count; first = end) {
            while (end < count && compare_names(&all[first], &all[end]) == 0) end++;
            has_changed |= tell_apart(all + first, end - first);
        }
    }
    char **names = allocate(count, sizeof *names);
    *renamed = 0;
    for (const candidate *own = all; own < all + count; own++) {
        names[own->index] = memcpy(allocate(name_length(own) + 1, 1), own->start, name_length(own));
        *renamed += own->has_extension || strchr(own->start, '/');
        free(own->whole);
    }
    free(all);
    return names;
}

/* ---- Outputs that are inputs ---- */

typedef struct identity {
    dev_t device;
    ino_t inode;
    const char *path;
} identity;

static int compare_identities(const void *a, const void *b) {
    const identity *first = a, *second = b;
    if (first->device != second->device) return first->device < second->device ? -1 : 1;
    return (first->inode > second->inode) - (first->inode < second->inode);
}

static bool identify(const char *path, identity *file) {
    struct stat about;
    if (stat(path, &about) != 0) return false;
    *file = (identity){.device = about.st_dev, .inode = about.st_ino, .path = path};
    return true;
}

bx_status check_outputs(const char *folder, char *const *names, const char *const *paths, size_t count) {
    identity *inputs = allocate(count, sizeof *inputs), output;
    size_t known = 0;
    for (size_t i = 0; i < count; i++) known += identify(paths[i], &inputs[known]);
    qsort(inputs, known, sizeof *inputs, compare_identities);
    bx_status status = BX_OK;
    for (size_t i = 0; i < count && status == BX_OK; i++) {
        char path[BX_MAX_PATH];
        (void)snprintf(path, sizeof path, "%s/%s.png", folder, names[i]);
        const identity *same = identify(path, &output)
                                   ? bsearch(&output, inputs, known, sizeof *inputs, compare_identities)
                                   : NULL;
        if (same) status = check_not_input(path, same->path);
    }
    free(inputs);
    return status;
}
