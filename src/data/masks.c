/* The layout of segmentation data: images/ beside masks/, alone, inside parts, or with parts inside. Roboflow
 * has both in one folder. */
#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "core/tensor.h"
#include "data/boxes/formats.h"
#include "data/classes.h"
#include "data/survey.h"
#include "formats/csv/cells.h"
#include "formats/input.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_WRAPPERS = 4,
    MOST_NAMES_BYTES = 1 << 20
};

#define ROBOFLOWS_LIST "_classes.csv"
#define ROBOFLOWS_HEADER "Pixel Value"
#define ROBOFLOWS_ENDING "_mask.png"

/* All memory is the innermost scope's. A failure is left there, and gives an empty answer. */
typedef struct pair {
    const char *images, *masks;
} pair;

typedef struct layout {
    const char *top;
    pair parts[BXI_UNNAMED + 1]; /* by role */
} layout;

/* ---- Folders ---- */

static const char *name_of(const char *path) {
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static bool is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static bx_strings subfolders(const char *folder) {
    bxi_folder_listing listing = {0};
    bx_strings found = {0};
    if (!bxi_list_folder(folder, BXI_TOP_LEVEL, &listing))
        found.items = bxi_scope_alloc(listing.folders.count, sizeof(char *));
    for (size_t i = 0; found.items && i < listing.folders.count; i++)
        found.items[found.count++] =
            bxi_scoped_text(listing.folders.items[i], strlen(listing.folders.items[i]));
    bxi_folder_listing_clear(&listing);
    return bxi_failed() ? (bx_strings){0} : found;
}

static const char *find_named(bx_strings folders, const char *name) {
    for (size_t i = 0; i < folders.count; i++)
        if (!strcasecmp(name_of(folders.items[i]), name)) return folders.items[i];
    return NULL;
}

/* NULL unless the folder is a part of Roboflow's export of masks. The caller frees it. */
static char *roboflows_list(const char *folder) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/" ROBOFLOWS_LIST, folder) >= PATH_MAX) return NULL;
    char *text = access(path, F_OK) == 0 ? bxi_peek_text(path, MOST_NAMES_BYTES) : NULL;
    if (text && strncasecmp(text, ROBOFLOWS_HEADER, strlen(ROBOFLOWS_HEADER)) == 0) return text;
    free(text);
    return NULL;
}

static pair pair_in(const char *folder) {
    char *list = roboflows_list(folder);
    bool holds_both = list != NULL;
    free(list);
    if (holds_both) return (pair){.images = folder, .masks = folder};
    bx_strings folders = subfolders(folder);
    pair found = {.images = find_named(folders, "images"), .masks = find_named(folders, "masks")};
    /* CVAT's names are VOC's. With Annotations/ beside them, the data is for boxes first. */
    if (!found.masks && !find_named(folders, "Annotations"))
        found = (pair){.images = find_named(folders, "JPEGImages"),
                       .masks = find_named(folders, "SegmentationClass")};
    return found.images && found.masks ? found : (pair){0};
}

/* "train" comes before "train_augmented", since the folders are sorted. */
static bool take_part(layout *found, const char *folder, pair part) {
    bxi_part_role role = bxi_part_role_of(name_of(folder));
    if (role == BXI_UNNAMED || !part.images || !part.masks) return false;
    if (!found->parts[role].images) found->parts[role] = part;
    return true;
}

static void look_for_parts_inside(pair whole, layout *found) {
    bx_strings inner = subfolders(whole.images), masks = subfolders(whole.masks);
    bool has_parts = false;
    for (size_t i = 0; i < inner.count; i++)
        has_parts |=
            take_part(found, inner.items[i],
                      (pair){.images = inner.items[i], .masks = find_named(masks, name_of(inner.items[i]))});
    if (!has_parts) found->parts[BXI_UNNAMED] = whole;
}

static bool find_layout(const char *path, layout *found) {
    *found = (layout){.top = path};
    for (int depth = 0; depth <= MOST_WRAPPERS; depth++) {
        pair whole = pair_in(found->top);
        if (whole.images) {
            look_for_parts_inside(whole, found);
            return true;
        }
        bx_strings folders = subfolders(found->top);
        bool has_parts = false;
        for (size_t i = 0; i < folders.count; i++)
            if (bxi_part_role_of(name_of(folders.items[i])) != BXI_UNNAMED)
                has_parts |= take_part(found, folders.items[i], pair_in(folders.items[i]));
        if (has_parts || folders.count != 1) return has_parts;
        found->top = folders.items[0];
    }
    return false;
}

static bx_status recognise(const char *path, bool *is_its_own) {
    layout found;
    *is_its_own = is_folder(path) && find_layout(path, &found);
    return bx_scope_status();
}

/* ---- Pairs of files ---- */

static const char *within(const char *folder, const char *path) {
    return path + strlen(folder) + strspn(path + strlen(folder), "/");
}

typedef enum trimming {
    WHOLE_STEM,
    WITHOUT_ENDING, /* such as "_mask" */
    WITHOUT_START,  /* such as "mask_" */
    TRIMMINGS
} trimming;

/* Of a path within its folder and without its extension, in any form of Unicode. 0 on failure. */
static uint64_t key_of_stem(const char *folder, const char *path, trimming how) {
    char *stem = bxi_normalize_text(within(folder, path), false);
    if (!stem) return 0;
    char *name = (char *)name_of(stem), *end = strrchr(name, '.');
    if (end) *end = '\0';
    size_t first = strcspn(name, "_-"), last = strlen(name);
    while (last && !strchr("_-.", name[last - 1])) last--;
    if (how == WITHOUT_ENDING && last) name[last - 1] = '\0';
    if (how == WITHOUT_START && name[first]) memmove(name, name + first + 1, strlen(name + first));
    uint64_t key = bxi_name_key(stem, 0);
    free(stem);
    return key;
}

static bx_status index_images(const char *folder, const bx_strings *images, bxi_map *stems) {
    for (size_t i = 0, other = 0; i < images->count; i++) {
        uint64_t key = key_of_stem(folder, images->items[i], WHOLE_STEM);
        if (!key) return BX_ERROR_MEMORY;
        if (bxi_map_get(stems, key, &other))
            return bxi_fail(BX_ERROR_FORMAT, "%s and %s would have the same mask: rename or remove one",
                            images->items[other], images->items[i]);
        BXI_TRY(bxi_map_put(stems, key, i));
    }
    return BX_OK;
}

static bx_status pair_mask(pair part, const bxi_map *stems, const char *mask, const char **partners) {
    for (trimming how = WHOLE_STEM; how < TRIMMINGS; how++) {
        size_t image = 0;
        uint64_t key = key_of_stem(part.masks, mask, how);
        if (!key) return BX_ERROR_MEMORY;
        if (!bxi_map_get(stems, key, &image)) continue;
        if (partners[image])
            return bxi_fail(BX_ERROR_FORMAT, "%s and %s are masks of the same image, which can have only one",
                            partners[image], mask);
        partners[image] = mask;
        return BX_OK;
    }
    return bxi_fail(BX_ERROR_FORMAT,
                    "the mask %s has no image of its name in %s: add the image, or remove the mask", mask,
                    part.images);
}

static bx_status pair_files(const char *top, pair part, const bx_strings *images, const bx_strings *masks,
                            bxi_annotations *to) {
    if (!images->count) return bxi_fail(BX_ERROR_FORMAT, "%s has no images", part.images);
    const char **partners = bxi_scope_alloc(images->count, sizeof *partners);
    if (!partners) return BX_ERROR_MEMORY;
    bxi_map stems = {0};
    bx_status status = index_images(part.images, images, &stems);
    for (size_t i = 0; i < masks->count && status == BX_OK; i++)
        status = pair_mask(part, &stems, masks->items[i], partners);
    bxi_map_clear(&stems);
    BXI_TRY(status);
    for (size_t i = 0; i < images->count; i++) {
        if (!partners[i])
            return bxi_fail(BX_ERROR_FORMAT,
                            "the image %s has no mask of its name in %s: add the mask, or remove the image",
                            images->items[i], part.masks);
        BXI_TRY(bxi_annotations_add_image(to, within(top, images->items[i]), (bxi_annotated_image){0}));
        BXI_TRY(bxi_strings_adopt(&to->masks, bxi_strdup(within(top, partners[i]))));
    }
    return BX_OK;
}

/* ---- The names of classes ---- */

/* A name on each line, in the order of their values. CVAT's labelmap.txt has its colour after a colon. */
static bx_status split_names(const char *path, const char *text, bool has_colons, bxi_annotations *to) {
    bx_strings *names = &to->classes;
    bool has_colours = has_colons;
    for (size_t line = 1; text[strspn(text, " \t\r\n")]; line++) {
        bxi_cell name =
            bxi_cell_trim((bxi_cell){.text = text, .length = strcspn(text, has_colons ? ":\r\n" : "\r\n")});
        if (!name.length && names->count)
            return bxi_fail(BX_ERROR_FORMAT,
                            "%s: line %zu is empty, which leaves the values of the classes after it in "
                            "doubt: name that class, or remove the line",
                            path, line);
        if (name.length && *name.text != '#') {
            BXI_TRY(bxi_strings_adopt(names, bxi_format("%.*s", (int)name.length, name.text)));
            has_colours = has_colours && bxi_mask_colours_add(&to->mask_colours, text);
        }
        text += strcspn(text, "\r\n");
        text += *text == '\r';
        text += *text == '\n';
    }
    if (!has_colours) to->mask_colours.count = 0;
    return BX_OK;
}

/* After its header, lines such as "1, crack". */
static bx_status read_roboflows_names(const char *folder, bx_strings *names) {
    char *text = roboflows_list(folder), *rest = text;
    if (text) (void)bxi_next_line(&rest);
    for (char *line, *name; text && !bxi_failed() && (line = bxi_next_line(&rest));) {
        if (!*line) continue;
        if (strtoul(line, &name, 10) == names->count && *name == ',' && name[1])
            bxi_strings_adopt(names, bxi_strdup(name + 1 + strspn(name + 1, " ")));
        else
            bxi_raise(BX_ERROR_FORMAT,
                      "%s/" ROBOFLOWS_LIST
                      ": \"%.40s\" stands where the value %zu and its class's name are due",
                      folder, line, names->count);
    }
    free(text);
    return bx_scope_status();
}

static bx_status read_names(const char *top, const bx_dataset_images_opts *opts, bxi_annotations *to) {
    static const char *const files[] = {"classes.txt", "class_names.txt", "labels.txt", "labelmap.txt"};
    bx_strings *names = &to->classes;
    for (size_t i = 0; i < BXI_COUNT(files) && !names->count; i++) {
        char path[PATH_MAX], *text = NULL;
        struct stat about;
        if (snprintf(path, sizeof path, "%s/%s", top, files[i]) >= PATH_MAX || stat(path, &about) != 0)
            continue;
        bxi_input input;
        bx_status status = bxi_input_open(&input, path);
        if (status == BX_OK && input.size > MOST_NAMES_BYTES)
            status = bxi_damaged(&input, "it is larger than the limit of 1 MiB for the names of classes");
        if (status == BX_OK) status = bxi_input_text(&input, &text);
        if (status == BX_OK) status = split_names(path, text, !strcmp(files[i], "labelmap.txt"), to);
        free(text);
        bxi_input_close(&input);
        BXI_TRY(status);
    }
    /* Such a list often ends with a name for what is unlabelled. */
    if (names->count && bxi_value_or(opts->ignore, UINT8_MAX) == (double)(names->count - 1))
        free(names->items[--names->count]);
    return BX_OK;
}

/* Of a folder that holds both. */
static void keep_kind(bx_strings *files, bool masks) {
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++) {
        char *path = files->items[i];
        size_t length = strlen(path), ending = strlen(ROBOFLOWS_ENDING);
        if (masks == (length > ending && strcasecmp(path + length - ending, ROBOFLOWS_ENDING) == 0))
            files->items[kept++] = path;
        else
            free(path);
    }
    files->count = kept;
}

static bx_status read_part(const char *top, pair part, const bx_dataset_images_opts *opts,
                           bxi_annotations *to) {
    if (!part.images) return BX_OK;
    to->targets = BX_TARGETS_MASK;
    to->root = bxi_strdup(top);
    to->origin = to->root ? bxi_strdup(part.images) : NULL;
    if (!to->origin) return BX_ERROR_MEMORY;
    bool holds_both = part.images == part.masks;
    if (holds_both) BXI_TRY(read_roboflows_names(part.images, &to->classes));
    BXI_TRY(read_names(top, opts, to));
    bxi_folder_listing images = {0}, masks = {0};
    bx_status status = bxi_list_folder(part.images, BXI_ANY_DEPTH, &images);
    if (status == BX_OK) status = bxi_list_folder(part.masks, BXI_ANY_DEPTH, &masks);
    if (holds_both) {
        keep_kind(&images.images, false);
        keep_kind(&masks.images, true);
    }
    if (status == BX_OK) status = pair_files(top, part, &images.images, &masks.images, to);
    bxi_folder_listing_clear(&images);
    bxi_folder_listing_clear(&masks);
    return status;
}

static bx_status read_masks(const char *path, const bx_dataset_images_opts *opts,
                            bxi_annotated_parts *parts) {
    layout found;
    (void)find_layout(path, &found);
    BXI_TRY(bx_scope_status());
    const pair *by_role = found.parts;
    BXI_TRY(read_part(found.top, by_role[by_role[BXI_TRAINS].images ? BXI_TRAINS : BXI_UNNAMED], opts,
                      &parts->training));
    return read_part(found.top, by_role[by_role[BXI_VALIDATES].images ? BXI_VALIDATES : BXI_TESTS], opts,
                     &parts->held_out);
}

const bxi_annotation_reader bxi_mask_reader = {
    .layout = BX_DATA_MASKS, .recognise = recognise, .read = read_masks};
