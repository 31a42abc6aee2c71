/* COCO's layouts: annotations/instances_train.json beside the images' folders, or a file in each folder. */
#include "data/boxes/formats.h"

#include "base/memory.h"
#include "base/scope.h"

#include <string.h>
#include <unistd.h>

enum {
    MOST_PEEKED_BYTES = INT32_MAX - 1
};

typedef enum likeness {
    UNLIKE,
    POSSIBLE, /* it has no boxes, or is too damaged to tell: it counts beside one that is certain */
    CERTAIN
} likeness;

static bool is_cut_short(const char *text) {
    long depth = 0;
    for (const char *at = text; (at = strpbrk(at, "{}[]")); at++) depth += strchr("{[", *at) ? 1 : -1;
    return depth > 0 || !text[strspn(text, " \t\r\n")];
}

/* Sets that only classify borrow the format too, so the boxes decide. */
static likeness likeness_of(const char *path) {
    if (!bxi_has_extension(path, ".json")) return UNLIKE;
    char *text = bxi_peek_text(path, MOST_PEEKED_BYTES);
    if (!text) return POSSIBLE;
    bool has_images = strstr(text, "\"images\"") && strstr(text, "\"file_name\"");
    bool has_annotations = strstr(text, "\"annotations\"") != NULL;
    bool has_boxes = strstr(text, "\"bbox\"") || strstr(text, "\"segmentation\"");
    likeness found = (has_images || (has_annotations && strstr(text, "\"image_id\""))) && has_boxes ? CERTAIN
                     : is_cut_short(text)                           ? (has_images ? CERTAIN : POSSIBLE)
                     : has_images && strstr(text, "\"categories\"") ? POSSIBLE
                                                                    : UNLIKE;
    free(text);
    return found;
}

static bool is_of_instances(const char *path) {
    return strncmp(bxi_base_name(path), "instances", strlen("instances")) == 0 &&
           bxi_has_extension(path, ".json");
}

/* Whether some image's folder is named neither for a part nor for holding images. */
static bool may_have_class_folders(const bxi_box_site *site) {
    char folder[BX_MAX_PATH];
    for (size_t i = 0; i < site->listing.images.count; i++) {
        const char *path = site->listing.images.items[i];
        (void)snprintf(folder, sizeof folder, "%.*s", (int)(bxi_base_name(path) - path) - 1, path);
        const char *name = bxi_base_name(folder);
        if (strcmp(folder, site->root) != 0 && bxi_part_role_of(name) == BXI_UNNAMED &&
            !strcasestr(name, "images"))
            return true;
    }
    return false;
}

/* A file that is too damaged to tell goes by its name, unless the images make sense without it. */
static bool is_in(const bxi_box_site *site) {
    const bx_strings *files = &site->listing.other_files;
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->items[i];
        bool has_telling_name = is_of_instances(path) || strstr(bxi_base_name(path), ".coco.");
        likeness own = likeness_of(path);
        if (own == CERTAIN || (own == POSSIBLE && has_telling_name && !may_have_class_folders(site)))
            return true;
    }
    return false;
}

static bx_status find_image(bxi_box_site *site, bxi_file_finder *images, bxi_box_entry *entry,
                            bxi_part_role part) {
    char stated[BX_MAX_PATH];
    bxi_use_forward_slashes(entry->name);
    int folder = *entry->name == '/' ? 0 : (int)(bxi_base_name(entry->origin) - entry->origin);
    (void)snprintf(stated, sizeof stated, "%.*s%s", folder, entry->origin, entry->name);
    const char *found = stated;
    if (access(stated, F_OK) != 0) {
        BXI_TRY(bxi_list_site(site));
        BXI_TRY(bxi_find_file(images,
                              (bxi_wanted_file){.name = entry->name,
                                                .origin = entry->origin,
                                                .part = part,
                                                .takes_any_extension = !*bxi_extension(entry->name)},
                              &found));
    }
    if (!found) return bxi_refuse_missing_image(site, entry->origin, entry->name);
    entry->path = bxi_strdup(found);
    return entry->path ? BX_OK : BX_ERROR_MEMORY;
}

static bx_status read_file(bxi_box_site *site, bxi_file_finder *images, const char *path) {
    size_t first = site->entries.count;
    bxi_input input;
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = bxi_parse_coco(&input, &site->entries);
    bxi_input_close(&input);
    bxi_part_role part = bxi_part_of_path(site, path, false);
    for (size_t i = first; i < site->entries.count && status == BX_OK; i++)
        status = find_image(site, images, &site->entries.items[i], part);
    return status;
}

static bx_status read_files(bxi_box_site *site, bxi_file_finder *images, bxi_part_role part) {
    if (*site->file) return part == BXI_UNNAMED ? read_file(site, images, site->file) : BX_OK;
    const bx_strings *files = &site->listing.other_files;
    /* COCO's own download describes the same images again, with captions and keypoints. */
    bool has_instances = false;
    for (size_t i = 0; i < files->count; i++) has_instances |= is_of_instances(files->items[i]);
    for (size_t i = 0; i < files->count && !bxi_failed(); i++) {
        const char *path = files->items[i];
        if (bxi_part_of_path(site, path, false) == part &&
            (has_instances ? is_of_instances(path) : likeness_of(path) != UNLIKE))
            BXI_TRY(read_file(site, images, path));
    }
    return bx_scope_status();
}

static bx_status read_part(bxi_box_site *site, bxi_part_role part) {
    bxi_file_finder images = {.site = site, .files = &site->listing.images};
    bx_status status = read_files(site, &images, part);
    bxi_file_finder_clear(&images);
    return status;
}

const bxi_box_format bxi_coco_format = {
    .extensions = {".json"}, .is_in = is_in, .read_part = read_part, .declares_classes = true};
