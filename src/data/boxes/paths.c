/* Annotations outlive the folders that they were made in, so their files are found by name and by nearness.
 */
#include "data/boxes/formats.h"

#include "base/memory.h"
#include "base/scope.h"

#include <string.h>

enum {
    MOST_LIST_BYTES = 1 << 30
};

bx_status bxi_list_site(bxi_box_site *site) {
    if (site->is_listed) return BX_OK;
    site->is_listed = true;
    return bxi_list_folder(site->root, BXI_ANY_DEPTH, &site->listing);
}

const char *bxi_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *bxi_extension(const char *path) {
    const char *dot = strrchr(bxi_base_name(path), '.');
    return dot ? dot : path + strlen(path);
}

void bxi_use_forward_slashes(char *path) {
    for (char *at = path; (at = strchr(at, '\\'));) *at = '/';
}

static const char *below_root(const bxi_box_site *site, const char *path) {
    size_t length = strlen(site->root);
    return strncmp(path, site->root, length) == 0 ? path + length : path;
}

bxi_part_role bxi_part_of_path(const bxi_box_site *site, const char *path, bool skips_file) {
    char rest[BX_MAX_PATH];
    (void)snprintf(rest, sizeof rest, "/%s", below_root(site, path));
    for (char *slash; (slash = strrchr(rest, '/')); *slash = '\0', skips_file = false) {
        bxi_part_role part = skips_file ? BXI_UNNAMED : bxi_part_role_of(slash + 1);
        if (part != BXI_UNNAMED) return part;
    }
    return BXI_UNNAMED;
}

char *bxi_peek_text(const char *path, size_t limit) {
    bxi_input input;
    char *text = NULL;
    bx_scope attempt = bxi_attempt_begin();
    if (bxi_input_open(&input, path) == BX_OK) {
        if (input.size > limit) input.size = limit;
        (void)bxi_input_text(&input, &text);
    }
    bxi_input_close(&input);
    if (bxi_attempt_end(attempt, NULL, 0) == BX_ERROR_MEMORY) bxi_raise_out_of_memory();
    return text;
}

bx_status bxi_read_lines(const char *path, bx_strings *lines) {
    bxi_input input;
    char *text = NULL;
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = bxi_limited_text(&input, MOST_LIST_BYTES, &text);
    bxi_input_close(&input);
    for (char *rest = text, *line; status == BX_OK && (line = bxi_next_line(&rest));)
        if (*line) status = bxi_strings_adopt(lines, bxi_strdup(line));
    free(text);
    return status;
}

/* ---- Finding a file ---- */

/* Windows ignores case, and macOS stores accents in another form. */
static bx_status stem_key(const char *path, uint64_t *key) {
    char stem[BX_MAX_PATH];
    const char *name = bxi_base_name(path);
    (void)snprintf(stem, sizeof stem, "%.*s", (int)(bxi_extension(name) - name), name);
    char *folded = bxi_normalize_text(stem, true);
    if (!folded) return BX_ERROR_MEMORY;
    *key = bxi_name_key(folded, 0);
    free(folded);
    return BX_OK;
}

/* VOC's masks have the names of their images. */
static bool is_voc_mask(const bxi_box_site *site, const char *path) {
    path = below_root(site, path);
    return strstr(path, "/SegmentationClass") || strstr(path, "/SegmentationObject");
}

static bx_status index_files(bxi_file_finder *self) {
    self->earlier = bxi_calloc(self->files->count, sizeof *self->earlier);
    if (!self->earlier) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < self->files->count; i++) {
        const char *path = self->files->items[i];
        uint64_t key = 0;
        if (is_voc_mask(self->site, path)) continue;
        BXI_TRY(stem_key(path, &key));
        if (!bxi_map_get(&self->last_by_stem, key, &self->earlier[i])) self->earlier[i] = SIZE_MAX;
        BXI_TRY(bxi_map_put(&self->last_by_stem, key, i));
        self->has_part[bxi_part_of_path(self->site, path, true)] = true;
    }
    return BX_OK;
}

/* How many of the folders just above them two paths have in common. */
static int shared_last_folders(const char *a, const char *b) {
    const char *in_a = bxi_base_name(a), *in_b = bxi_base_name(b);
    int count = 0;
    while (in_a > a && in_b > b && in_a[-1] == in_b[-1]) {
        in_a--;
        in_b--;
        count += *in_a != '/' && (in_a == a || in_a[-1] == '/') && (in_b == b || in_b[-1] == '/');
    }
    return count;
}

static int shared_first_folders(const char *a, const char *b) {
    int count = 0;
    for (; *a && *a == *b; a++, b++) count += *a == '/';
    return count;
}

/* What speaks for a file, the weightiest first. */
enum {
    SAME_LAST_FOLDERS,
    NOT_AMONG_MASKS,
    SAME_PART,
    NEAR_ORIGIN,
    SAME_EXTENSION,
    SAME_SPELLING,
    MERIT_COUNT
};

/* False if the file cannot be the one. */
static bool weigh(const bxi_file_finder *self, const bxi_wanted_file *wanted, const char *path, int *merits) {
    bxi_part_role part = bxi_part_of_path(self->site, path, true);
    const char *name = bxi_base_name(wanted->name);
    merits[SAME_LAST_FOLDERS] = shared_last_folders(wanted->name, path);
    merits[NOT_AMONG_MASKS] = !strcasestr(below_root(self->site, path), "mask");
    merits[SAME_PART] = part == wanted->part;
    merits[NEAR_ORIGIN] = shared_first_folders(wanted->origin, path);
    merits[SAME_EXTENSION] = bxi_has_extension(path, bxi_extension(name));
    merits[SAME_SPELLING] = strncmp(name, bxi_base_name(path), (size_t)(bxi_extension(name) - name)) == 0;
    /* val/001.jpg must not stand in for a missing train/001.jpg. */
    bool is_another_parts = part != wanted->part && part != BXI_UNNAMED && wanted->part != BXI_UNNAMED &&
                            self->has_part[wanted->part] && !merits[SAME_LAST_FOLDERS];
    return !is_another_parts && (merits[SAME_EXTENSION] || wanted->takes_any_extension);
}

static int compare_merits(const int *a, const int *b) {
    for (int i = 0; i < MERIT_COUNT; i++)
        if (a[i] != b[i]) return a[i] - b[i];
    return 0;
}

bx_status bxi_find_file(bxi_file_finder *finder, bxi_wanted_file wanted, const char **found) {
    uint64_t key = 0;
    size_t at = 0;
    *found = NULL;
    if (!finder->earlier) BXI_TRY(index_files(finder));
    BXI_TRY(stem_key(wanted.name, &key));
    if (!bxi_map_get(&finder->last_by_stem, key, &at)) return BX_OK;
    const char *rival = NULL;
    for (int best[MERIT_COUNT] = {0}, merits[MERIT_COUNT]; at != SIZE_MAX; at = finder->earlier[at]) {
        const char *path = finder->files->items[at];
        if (!weigh(finder, &wanted, path, merits)) continue;
        int lead = *found ? compare_merits(merits, best) : 1;
        if (lead < 0) continue;
        rival = lead ? NULL : *found;
        *found = path;
        memcpy(best, merits, sizeof best);
    }
    if (!rival) return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT, "%s: %s could be %s or %s: move one of them away", wanted.origin,
                    bxi_base_name(wanted.name), *found, rival);
}

bx_status bxi_count_images_without(bxi_file_finder *finder, int64_t *count) {
    const bx_strings *images = &finder->site->listing.images;
    if (!finder->earlier) BXI_TRY(index_files(finder));
    *count = 0;
    for (size_t i = 0; i < images->count; i++) {
        uint64_t key = 0;
        BXI_TRY(stem_key(images->items[i], &key));
        *count +=
            !bxi_map_get(&finder->last_by_stem, key, NULL) && !is_voc_mask(finder->site, images->items[i]);
    }
    return BX_OK;
}

void bxi_file_finder_clear(bxi_file_finder *finder) {
    bxi_map_clear(&finder->last_by_stem);
    free(finder->earlier);
}

bx_status bxi_refuse_missing_image(const bxi_box_site *site, const char *origin, const char *name) {
    return bxi_fail(BX_ERROR_FILE,
                    "%s: the image %s is missing from %s: put it back, or remove its annotations", origin,
                    name, site->root);
}
