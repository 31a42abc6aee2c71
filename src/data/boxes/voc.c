/* Pascal VOC's layouts: an XML file for each image, in Annotations/ or beside it, and perhaps ImageSets/. */
#include "data/boxes/formats.h"

#include "base/memory.h"
#include "image/codecs.h"

#include <string.h>

enum {
    PEEKED_BYTES = 16384
};

typedef struct reader {
    bxi_box_site *site;
    bxi_file_finder images, annotations;
} reader;

static bool is_in(const bxi_box_site *site) {
    const bx_strings *files = &site->listing.other_files;
    bool is_found = false;
    for (size_t i = 0; i < files->count && !is_found; i++) {
        char *text =
            bxi_has_extension(files->items[i], ".xml") ? bxi_peek_text(files->items[i], PEEKED_BYTES) : NULL;
        is_found = text && (strcasestr(text, "<annotation>") || strcasestr(text, "<annotation ")) &&
                   strcasestr(text, "<bndbox");
        free(text);
    }
    return is_found;
}

/* People rename an image and its XML file together, and leave the name inside. So the file's own comes first.
 */
static bx_status find_image(reader *self, bxi_box_entry *entry) {
    char namesake[BX_MAX_PATH];
    bxi_use_forward_slashes(entry->name);
    (void)snprintf(namesake, sizeof namesake, "%.*s%s", (int)(bxi_extension(entry->origin) - entry->origin),
                   entry->origin, bxi_has_image_extension(entry->name) ? bxi_extension(entry->name) : ".jpg");
    bxi_wanted_file wanted = {.name = namesake,
                              .origin = entry->origin,
                              .part = bxi_part_of_path(self->site, entry->origin, true),
                              .takes_any_extension = true};
    const char *found = NULL;
    BXI_TRY(bxi_find_file(&self->images, wanted, &found));
    wanted.name = entry->name;
    wanted.takes_any_extension = !*bxi_extension(entry->name);
    if (!found && *entry->name) BXI_TRY(bxi_find_file(&self->images, wanted, &found));
    if (!found) return bxi_refuse_missing_image(self->site, entry->origin, bxi_base_name(namesake));
    entry->path = bxi_strdup(found);
    return entry->path ? BX_OK : BX_ERROR_MEMORY;
}

static bx_status read_file(reader *self, const char *path) {
    bxi_box_entries *entries = &self->site->entries;
    size_t count = entries->count;
    bxi_input input;
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = bxi_parse_voc(&input, entries);
    bxi_input_close(&input);
    BXI_TRY(status);
    return entries->count > count ? find_image(self, &entries->items[count]) : BX_OK;
}

/* ---- ImageSets ---- */

/* Whole names only: the lists for single classes, such as train_val.txt for trains, lie beside these. */
static bool is_image_set(const char *path, const char *name) {
    static const char *const folders[] = {"/ImageSets/Main/", "/ImageSets/"};
    const char *file = bxi_base_name(path);
    for (size_t i = 0; i < BXI_COUNT(folders) && strcasecmp(file, name) == 0; i++) {
        size_t length = strlen(folders[i]);
        if ((size_t)(file - path) >= length && strncasecmp(file - length, folders[i], length) == 0)
            return true;
    }
    return false;
}

/* The first of the names that a part's list may have which some list has, or NULL. */
static const char *name_of_image_set(const bxi_box_site *site, bxi_part_role part) {
    static const struct {
        bxi_part_role part;
        const char *name;
    } lists[] = {{BXI_TRAINS, "train.txt"},  {BXI_TRAINS, "training.txt"}, {BXI_TRAINS, "trainval.txt"},
                 {BXI_VALIDATES, "val.txt"}, {BXI_VALIDATES, "valid.txt"}, {BXI_VALIDATES, "validation.txt"},
                 {BXI_TESTS, "test.txt"}};
    const bx_strings *files = &site->listing.other_files;
    for (size_t k = 0; k < BXI_COUNT(lists); k++)
        for (size_t i = 0; i < files->count && lists[k].part == part; i++)
            if (is_image_set(files->items[i], lists[k].name)) return lists[k].name;
    return NULL;
}

/* A line is an image's name, with or without its extension. */
static bx_status read_listed(reader *self, const char *list, bxi_part_role part, char *line) {
    char name[BX_MAX_PATH];
    bxi_use_forward_slashes(line);
    bool has_extension = bxi_has_image_extension(line) || bxi_has_extension(line, ".xml");
    int lengths[] = {(int)strlen(line), (int)(bxi_extension(line) - line)};
    const char *found = NULL;
    for (int i = 0; i <= has_extension && !found; i++) {
        (void)snprintf(name, sizeof name, "%.*s.xml", lengths[i], line);
        BXI_TRY(bxi_find_file(&self->annotations,
                              (bxi_wanted_file){.name = name, .origin = list, .part = part}, &found));
    }
    if (found) return read_file(self, found);
    return bxi_fail(BX_ERROR_FILE,
                    "%s: it lists %s, but %s is missing from %s: put it back, or remove the line", list, line,
                    name, self->site->root);
}

static bx_status read_image_set(reader *self, const char *list, bxi_part_role part) {
    bx_strings lines = {0};
    bx_status status = bxi_read_lines(list, &lines);
    for (size_t i = 0; i < lines.count && status == BX_OK; i++)
        status = read_listed(self, list, part, lines.items[i]);
    bxi_strings_clear(&lines);
    return status;
}

static bx_status read_files(reader *self, bxi_part_role part) {
    const bx_strings *files = &self->site->listing.other_files;
    /* Without a list for training, whatever is not held out trains. */
    bool goes_by_lists = name_of_image_set(self->site, BXI_TRAINS) != NULL;
    const char *list = name_of_image_set(self->site, part);
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->items[i];
        if (list && is_image_set(path, list)) BXI_TRY(read_image_set(self, path, part));
        if (!list && !goes_by_lists && bxi_has_extension(path, ".xml") &&
            bxi_part_of_path(self->site, path, true) == part)
            BXI_TRY(read_file(self, path));
    }
    return BX_OK;
}

static bx_status read_part(bxi_box_site *site, bxi_part_role part) {
    reader self = {.site = site,
                   .images = {.site = site, .files = &site->listing.images},
                   .annotations = {.site = site, .files = &site->listing.other_files}};
    bx_status status = read_files(&self, part);
    /* labelImg writes no file for an image that was passed over, which so may well show objects. */
    if (status == BX_OK && part == BXI_TRAINS)
        status = bxi_count_images_without(&self.annotations, &site->unlabelled);
    bxi_file_finder_clear(&self.images);
    bxi_file_finder_clear(&self.annotations);
    return status;
}

const bxi_box_format bxi_voc_format = {.is_in = is_in, .read_part = read_part};
