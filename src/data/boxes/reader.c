/* From a folder or a file in any format of boxes to a training part and a held-out one. */
#include "data/boxes/formats.h"

#include "base/file.h"
#include "base/memory.h"
#include "core/tensor.h"
#include "data/annotations.h"
#include "data/classes.h"

#include <limits.h>
#include <sys/stat.h>

/* Of several in one folder, the first is read. */
static const bxi_box_format *const formats[] = {&bxi_yolo_format, &bxi_coco_format, &bxi_voc_format};

static const bxi_box_format *format_of_file(const char *path) {
    for (size_t i = 0; i < BXI_COUNT(formats); i++)
        for (const char *const *extension = formats[i]->extensions; *extension; extension++)
            if (bxi_has_extension(path, *extension)) return formats[i];
    return NULL;
}

static void go_up(char *path) {
    char *slash = strrchr(path, '/');
    slash[slash == path] = '\0';
}

/* A file's root is its folder, or if that only holds annotations, the one above. The file may be a link. */
static bx_status place_file(bxi_box_site *site, const char *path) {
    const char *name = bxi_base_name(path);
    (void)snprintf(site->file, sizeof site->file, "%.*s.", (int)(name - path), path);
    if (!realpath(site->file, site->root)) return bxi_file_fail("open", path, errno);
    if (snprintf(site->file, sizeof site->file, "%s/%s", site->root, name) >= (int)sizeof site->file)
        return bxi_file_fail("open", path, ENAMETOOLONG);
    const char *folder = bxi_base_name(site->root);
    if (strcasestr(folder, "annot") || strcasecmp(folder, "labels") == 0) go_up(site->root);
    return BX_OK;
}

/* `*format` is NULL if the path holds no boxes. */
static bx_status survey(bxi_box_site *site, const char *path, const bxi_box_format **format) {
    _Static_assert(sizeof site->root >= PATH_MAX, "realpath needs that much room");
    struct stat about;
    *format = NULL;
    if (stat(path, &about) != 0) return BX_OK;
    if (!S_ISDIR(about.st_mode)) {
        *format = format_of_file(path);
        return *format ? place_file(site, path) : BX_OK;
    }
    if (!realpath(path, site->root)) return bxi_file_fail("open", path, errno);
    BXI_TRY(bxi_list_site(site));
    for (size_t i = 0; i < BXI_COUNT(formats) && !*format; i++)
        if (formats[i]->is_in(site)) *format = formats[i];
    return bx_scope_status();
}

static void clear_site(bxi_box_site *site) {
    bxi_folder_listing_clear(&site->listing);
    bxi_box_entries_clear(&site->entries);
}

static bx_status recognise(const char *path, bool *is_its_own) {
    bxi_box_site site = {0};
    const bxi_box_format *format = NULL;
    bx_status status = survey(&site, path, &format);
    clear_site(&site);
    *is_its_own = format != NULL;
    return status;
}

/* ---- Parts ---- */

static bool has_boxes_from(const bxi_box_entries *entries, size_t first) {
    for (size_t i = first; i < entries->count; i++)
        if (entries->items[i].box_count) return true;
    return false;
}

/* Annotations that name no part may cover every image. The held-out ones then leave the first `*count`. */
static bx_status drop_held_out(bxi_box_entries *entries, size_t *count) {
    bxi_box_entry *items = entries->items;
    bxi_map held_out = {0};
    bx_status status = BX_OK;
    for (size_t i = *count; i < entries->count && status == BX_OK; i++)
        status = bxi_map_put(&held_out, bxi_name_key(items[i].path, 0), 0);
    size_t kept = 0, first_held_out = *count;
    for (size_t i = 0; i < entries->count; i++) {
        bxi_box_entry entry = items[i];
        if (i < first_held_out && bxi_map_get(&held_out, bxi_name_key(entry.path, 0), NULL)) {
            --*count;
            continue;
        }
        items[i] = items[kept];
        items[kept++] = entry;
    }
    bxi_map_clear(&held_out);
    bxi_box_entries_truncate(entries, kept);
    return status;
}

/* The entries before `*training_count` train, and the rest are held out. Parts that neither needs stay
 * unread. */
static bx_status read_parts(bxi_box_site *site, const bxi_box_format *format, size_t *training_count) {
    static const bxi_part_role order[] = {BXI_TRAINS, BXI_UNNAMED, BXI_VALIDATES, BXI_TESTS};
    bxi_box_entries *entries = &site->entries;
    size_t next = 0;
    bool is_whole = false;
    for (; next < BXI_COUNT(order) && !entries->count; next++) {
        BXI_TRY(format->read_part(site, order[next]));
        is_whole = order[next] == BXI_UNNAMED;
    }
    if (!has_boxes_from(entries, 0))
        return bxi_fail(BX_ERROR_FORMAT,
                        "%s has no box for any of the %zu images that it offers for training",
                        *site->file ? site->file : site->root, entries->count);
    *training_count = entries->count;
    for (; next < BXI_COUNT(order) && entries->count == *training_count; next++) {
        if (order[next] != BXI_UNNAMED) BXI_TRY(format->read_part(site, order[next]));
        if (has_boxes_from(entries, *training_count)) break;
        /* A test part often comes without its answers. */
        if (order[next] == BXI_VALIDATES && entries->count > *training_count)
            return bxi_fail(
                BX_ERROR_FORMAT,
                "no validation image has a box, not even %s: add their annotations, or remove that part",
                entries->items[*training_count].path);
        bxi_box_entries_truncate(entries, *training_count);
    }
    return is_whole ? drop_held_out(entries, training_count) : BX_OK;
}

/* ---- Classes that are only the names that boxes use ---- */

static bx_status relabel(bxi_box_entries *entries, const bx_strings *classes, bxi_class_index *index) {
    int64_t *labels = bxi_scope_alloc(entries->classes.count, sizeof *labels);
    if (!labels) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < entries->classes.count; i++)
        BXI_TRY(bxi_find_class(index, classes, entries->classes.items[i], &labels[i]));
    for (bxi_box_entry *entry = entries->items; entry < entries->items + entries->count; entry++)
        for (bx_box *box = entry->boxes; box < entry->boxes + entry->box_count; box++) {
            if (labels[box->label] < 0)
                return bxi_fail(
                    BX_ERROR_FORMAT,
                    "%s: the class \"%s\" is unknown, since no training image has it: correct the name, "
                    "or move the image to the training part",
                    entry->origin, entries->classes.items[box->label]);
            box->label = (int32_t)labels[box->label];
        }
    return BX_OK;
}

/* The first entries, which train, decide. With a model's classes, all do, since any name may be known. */
static bx_status name_classes(bxi_box_entries *entries, size_t deciding_count) {
    bx_strings used = {.items = bxi_scope_alloc(entries->classes.count, sizeof(char *))}, classes = {0};
    bool *is_used = bxi_scope_alloc(entries->classes.count, sizeof *is_used);
    if (!used.items || !is_used) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < deciding_count; i++)
        for (size_t k = 0; k < entries->items[i].box_count; k++)
            is_used[entries->items[i].boxes[k].label] = true;
    for (size_t i = 0; i < entries->classes.count; i++)
        if (is_used[i]) used.items[used.count++] = entries->classes.items[i];
    bxi_class_index index = {0};
    bx_status status = bxi_name_classes(&used, &classes);
    if (status == BX_OK) status = relabel(entries, &classes, &index);
    bxi_class_index_clear(&index);
    bxi_strings_clear(&entries->classes);
    entries->classes = classes;
    return status;
}

/* Images in folders that are named for their boxes' classes make a set to classify just as well. */
static bx_status refuse_class_folders(const bxi_box_site *site, size_t count) {
    bxi_class_index index = {0};
    bx_status status = BX_OK;
    int64_t first = BXI_NO_CLASS, label = 0;
    bool has_several = false;
    for (size_t i = 0; i < count && label >= 0 && status == BX_OK; i++) {
        char folder[BX_MAX_PATH];
        (void)snprintf(folder, sizeof folder, "%s", site->entries.items[i].path);
        go_up(folder);
        status = bxi_find_class(&index, &site->entries.classes, bxi_base_name(folder), &label);
        if (i == 0) first = label;
        has_several |= label != first;
    }
    bxi_class_index_clear(&index);
    if (status != BX_OK || label < 0 || !has_several) return status;
    return bxi_fail(BX_ERROR_FORMAT, "%s has both a folder for each class and boxes: choose with `targets`",
                    site->root);
}

/* ---- Handing over ---- */

static int compare_entries(const void *a, const void *b) {
    const bxi_box_entry *first = a, *second = b;
    int order = strcmp(first->path, second->path);
    return order ? order : strcmp(first->origin, second->origin);
}

static bx_status add_entry(const bxi_box_site *site, const bxi_box_entry *entry, bxi_annotations *part) {
    size_t length = strlen(site->root);
    bool is_inside = strncmp(entry->path, site->root, length) == 0 && entry->path[length] == '/';
    BXI_TRY(bxi_annotations_add_image(
        part, is_inside ? entry->path + length + 1 : entry->path,
        (bxi_annotated_image){.stated_height = entry->height, .stated_width = entry->width}));
    for (size_t i = 0; i < entry->box_count; i++) BXI_TRY(bxi_annotations_add_box(part, entry->boxes[i]));
    return BX_OK;
}

static bool repeats(const bxi_box_entry *a, const bxi_box_entry *b) {
    for (size_t i = 0; i < a->box_count && i < b->box_count; i++) {
        const bx_box *x = &a->boxes[i], *y = &b->boxes[i];
        if (x->left != y->left || x->top != y->top || x->right != y->right || x->bottom != y->bottom ||
            x->label != y->label)
            return false;
    }
    return a->box_count == b->box_count;
}

/* In the order of the images' paths, so that every format gives the same set. */
static bx_status hand_over(const bxi_box_site *site, bxi_box_entry *entries, size_t count,
                           bxi_annotations *part) {
    part->targets = BX_TARGETS_BOXES;
    part->boxes_are_fractions = site->has_fractions;
    part->root = bxi_strdup(site->root);
    part->origin = bxi_strdup(*site->file ? site->file : site->root);
    if (!part->root || !part->origin) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < site->entries.classes.count; i++)
        BXI_TRY(bxi_strings_adopt(&part->classes, bxi_strdup(site->entries.classes.items[i])));
    qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t i = 0; i < count; i++) {
        if (!i || strcmp(entries[i - 1].path, entries[i].path) != 0)
            BXI_TRY(add_entry(site, &entries[i], part));
        else if (!repeats(&entries[i - 1], &entries[i]))
            return bxi_fail(
                BX_ERROR_FORMAT,
                "%s gets different boxes from %s (as \"%s\") and from %s (as \"%s\"): remove one of "
                "the two, or put back the image that it is for",
                entries[i].path, entries[i - 1].origin, entries[i - 1].name, entries[i].origin,
                entries[i].name);
    }
    return BX_OK;
}

static bx_status read_site(bxi_box_site *site, const char *path, const bx_dataset_images_opts *opts,
                           bxi_annotated_parts *parts) {
    const bxi_box_format *format = NULL;
    bxi_box_entries *entries = &site->entries;
    size_t training = 0;
    BXI_TRY(survey(site, path, &format));
    if (!format)
        return bxi_fail(BX_ERROR_FORMAT, "%s has no boxes in the format of COCO, YOLO or Pascal VOC", path);
    BXI_TRY(read_parts(site, format, &training));
    if (!format->declares_classes)
        BXI_TRY(name_classes(entries, opts->class_count || !training ? entries->count : training));
    if (!opts->targets && !*site->file) BXI_TRY(refuse_class_folders(site, training));
    BXI_TRY(hand_over(site, entries->items, training, &parts->training));
    BXI_TRY(hand_over(site, entries->items + training, entries->count - training, &parts->held_out));
    parts->training.unlabelled = site->unlabelled;
    return BX_OK;
}

static bx_status read_boxes(const char *path, const bx_dataset_images_opts *opts,
                            bxi_annotated_parts *parts) {
    bxi_box_site site = {0};
    bx_status status = read_site(&site, path, opts, parts);
    clear_site(&site);
    return status;
}

const bxi_annotation_reader bxi_box_reader = {
    .layout = BX_DATA_BOXES, .recognise = recognise, .read = read_boxes};
