/*
 * YOLO's layouts: a text file for each image, in labels/ beside images/ or beside the image. A data.yaml
 * names the classes and the parts. Darknet, CVAT and labelImg write a plain list of the classes instead.
 */
#include "data/boxes/formats.h"

#include "base/memory.h"
#include "base/scope.h"
#include "image/codecs.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

enum {
    PEEKED_CONFIG_BYTES = 4 << 20,
    PEEKED_LABEL_BYTES = 512,
    LEAST_LABEL_NUMBERS = 5
};

typedef struct reader {
    bxi_box_site *site;
    const char *config_path;
    bxi_yolo_config config;
    int32_t *labels;  /* for each of the config's names */
    bxi_map has_read; /* the files of labels, by path */
} reader;

static bool is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static bool exists(const char *path) {
    struct stat about;
    return stat(path, &about) == 0;
}

/* ---- Recognising the files ---- */

static bool is_yaml(const char *path) {
    return bxi_has_extension(path, ".yaml") || bxi_has_extension(path, ".yml");
}

static bool is_config(const char *path) {
    if (!is_yaml(path)) return false;
    if (strncasecmp(bxi_base_name(path), "data.", strlen("data.")) == 0) return true;
    char *text = bxi_peek_text(path, PEEKED_CONFIG_BYTES);
    bool has_names = false;
    for (char *rest = text, *line; text && !has_names && (line = bxi_next_line(&rest));)
        has_names = strncmp(line, "names:", strlen("names:")) == 0 || strstr(line, "\"names\":");
    free(text);
    return has_names;
}

static bool is_class_list(const char *path) {
    return bxi_has_extension(path, ".names") || strcasecmp(bxi_base_name(path), "classes.txt") == 0 ||
           strcmp(bxi_base_name(path), "_darknet.labels") == 0;
}

/* Whether a file starts with a class's number and a box. */
static bool holds_labels(const char *path) {
    char *text = bxi_has_extension(path, ".txt") ? bxi_peek_text(path, PEEKED_LABEL_BYTES) : NULL;
    int count = 0;
    for (const char *at = text ? text + strspn(text, " \t\r\n") : ""; count < LEAST_LABEL_NUMBERS; count++) {
        size_t length = strcspn(at, " \t\r\n");
        double value = 0;
        if (!bxi_box_number(at, length, &value) || (count == 1 && !memchr(at, '.', length))) break;
        at += length + strspn(at + length, " \t");
    }
    free(text);
    return count == LEAST_LABEL_NUMBERS;
}

static bool has_file(const bxi_box_site *site, bool (*is_wanted)(const char *path)) {
    for (size_t i = 0; i < site->listing.other_files.count; i++)
        if (is_wanted(site->listing.other_files.items[i])) return true;
    return false;
}

/* The same path under labels/, in place of its last images/. False if it has no such folder. */
static bool under_labels(const char *path, char result[BX_MAX_PATH]) {
    static const char *const folders[] = {"/images", "/JPEGImages"};
    for (const char *at = path + strlen(path); at-- > path;)
        for (size_t i = 0; i < BXI_COUNT(folders); i++) {
            size_t length = strlen(folders[i]);
            if (strncasecmp(at, folders[i], length) != 0 || (at[length] && at[length] != '/')) continue;
            (void)snprintf(result, BX_MAX_PATH, "%.*s/Labels", (int)(at - path), path);
            const char *labels = is_folder(result) ? "Labels" : "labels";
            return snprintf(result, BX_MAX_PATH, "%.*s/%s%s", (int)(at - path), path, labels, at + length) <
                   BX_MAX_PATH;
        }
    return false;
}

/* False if the image has none, which in this format says that it shows no object. */
static bool find_labels(const char *image, char result[BX_MAX_PATH]) {
    char beside[BX_MAX_PATH];
    (void)snprintf(beside, sizeof beside, "%.*s.txt", (int)(bxi_extension(image) - image), image);
    if (under_labels(beside, result) && exists(result)) return true;
    memcpy(result, beside, sizeof beside);
    return exists(result);
}

static bool is_among_labels(const char *path) {
    return bxi_has_extension(path, ".txt") && strcasestr(path, "/labels/");
}

static bool is_in(const bxi_box_site *site) {
    if (has_file(site, is_config))
        return has_file(site, is_among_labels) || has_file(site, holds_labels) || !site->listing.images.count;
    if (!has_file(site, holds_labels)) return false;
    char labels[BX_MAX_PATH];
    for (size_t i = 0; i < site->listing.images.count; i++)
        if (find_labels(site->listing.images.items[i], labels) && holds_labels(labels)) return true;
    return false;
}

/* ---- The classes ---- */

/* Lower is better: the nearest the root, and there the one with the usual name. */
static int rank_of_config(const char *path) {
    int depth = 0;
    for (const char *at = path; (at = strchr(at, '/')); at++) depth++;
    return 2 * depth + (strcasecmp(bxi_base_name(path), "data.yaml") != 0);
}

static bx_status find_config(reader *self) {
    const bx_strings *files = &self->site->listing.other_files;
    const char *rival = NULL;
    int best = INT_MAX;
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->items[i];
        if (!is_config(path) || rank_of_config(path) > best) continue;
        rival = rank_of_config(path) == best ? self->config_path : NULL;
        best = rank_of_config(path);
        self->config_path = path;
    }
    if (!rival) return bx_scope_status();
    return bxi_fail(BX_ERROR_FORMAT,
                    "%s and %s both describe the data: name one of them in place of the folder", rival,
                    self->config_path);
}

static bool are_equal(const bx_strings *a, const bx_strings *b) {
    for (size_t i = 0; i < a->count && i < b->count; i++)
        if (strcmp(a->items[i], b->items[i]) != 0) return false;
    return a->count == b->count;
}

/* Each part's folder may have a copy. */
static bx_status read_class_lists(reader *self) {
    const bx_strings *files = &self->site->listing.other_files;
    for (size_t i = 0; i < files->count; i++) {
        if (!is_class_list(files->items[i])) continue;
        bx_strings copy = {0};
        bx_status status = bxi_read_lines(files->items[i], self->config_path ? &copy : &self->config.names);
        bool differs = self->config_path && !are_equal(&copy, &self->config.names);
        bxi_strings_clear(&copy);
        BXI_TRY(status);
        if (differs)
            return bxi_fail(BX_ERROR_FORMAT,
                            "%s and %s list different classes: make them the same, or write a data.yaml",
                            self->config_path, files->items[i]);
        self->config_path = files->items[i];
    }
    if (self->config.names.count) return BX_OK;
    return bxi_fail(
        BX_ERROR_FORMAT,
        "%s has YOLO's labels, but no names for their classes: add a data.yaml, or a classes.txt with a "
        "name on each line",
        self->site->root);
}

static bx_status read_config(reader *self) {
    if (*self->site->file)
        self->config_path = self->site->file;
    else
        BXI_TRY(find_config(self));
    bxi_input input = {0};
    bx_status status = self->config_path ? bxi_input_open(&input, self->config_path) : read_class_lists(self);
    if (status == BX_OK && input.file) status = bxi_parse_yolo_config(&input, &self->config);
    bxi_input_close(&input);
    BXI_TRY(status);
    const bx_strings *names = &self->config.names;
    self->labels = bxi_calloc(names->count, sizeof *self->labels);
    if (!self->labels) return BX_ERROR_MEMORY;
    input.name = self->config_path;
    for (size_t i = 0; i < names->count; i++)
        BXI_TRY(bxi_box_entries_label(&self->site->entries, &input, names->items[i], &self->labels[i]));
    return BX_OK;
}

/* ---- Images and their labels ---- */

static bx_status read_image(reader *self, const char *image) {
    char path[BX_MAX_PATH];
    bool has_labels = find_labels(image, path);
    bxi_box_entry *entry =
        bxi_box_entries_add(&self->site->entries, has_labels ? path : self->config_path, "");
    if (!entry || !(entry->path = bxi_strdup(image))) return BX_ERROR_MEMORY;
    if (!has_labels) return BX_OK;
    BXI_TRY(bxi_map_put(&self->has_read, bxi_name_key(path, 0), 0));
    bxi_input input;
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = bxi_parse_yolo_labels(&input, &self->config, entry);
    bxi_input_close(&input);
    for (size_t i = 0; i < entry->box_count; i++) entry->boxes[i].label = self->labels[entry->boxes[i].label];
    return status;
}

static bx_status check_has_image(const reader *self, const char *labels) {
    if (bxi_map_get(&self->has_read, bxi_name_key(labels, 0), NULL) || !holds_labels(labels)) return BX_OK;
    char name[BX_MAX_PATH];
    const char *file = bxi_base_name(labels);
    (void)snprintf(name, sizeof name, "%.*s", (int)(bxi_extension(file) - file), file);
    return bxi_refuse_missing_image(self->site, labels, name);
}

static bx_status read_folder(reader *self, const char *folder) {
    char labels[BX_MAX_PATH];
    bxi_folder_listing inside = {0};
    bx_status status = bxi_list_folder(folder, BXI_ANY_DEPTH, &inside);
    for (size_t i = 0; i < inside.images.count && status == BX_OK; i++)
        status = read_image(self, inside.images.items[i]);
    if (status == BX_OK && under_labels(folder, labels) && is_folder(labels)) {
        bxi_folder_listing_clear(&inside);
        status = bxi_list_folder(labels, BXI_ANY_DEPTH, &inside);
    }
    for (size_t i = 0; i < inside.other_files.count && status == BX_OK; i++)
        status = check_has_image(self, inside.other_files.items[i]);
    bxi_folder_listing_clear(&inside);
    return status;
}

/* ---- Paths in a data.yaml, or in a list of images ---- */

/* Resolves the folders but not the last name: an image may be a link to a place that has no labels. */
static bool is_at(const char *base, int base_length, const char *rest, char result[BX_MAX_PATH]) {
    char joined[BX_MAX_PATH], folder[PATH_MAX];
    if (snprintf(joined, sizeof joined, "%.*s/%s", base_length, base, rest) >= BX_MAX_PATH || !exists(joined))
        return false;
    for (size_t length = strlen(joined); length > 1 && joined[length - 1] == '/';) joined[--length] = '\0';
    const char *name = bxi_base_name(joined);
    bool is_plain = !strstr(joined, "/.") && !strstr(joined, "//");
    if (is_plain) return snprintf(result, BX_MAX_PATH, "%s", joined) < BX_MAX_PATH;
    if (*name == '.')
        return realpath(joined, folder) && snprintf(result, BX_MAX_PATH, "%s", folder) < BX_MAX_PATH;
    joined[name - joined - 1] = '\0';
    return realpath(*joined ? joined : "/", folder) &&
           snprintf(result, BX_MAX_PATH, "%s/%s", folder, name) < BX_MAX_PATH;
}

/*
 * Stated paths are often another machine's, and Roboflow's start with a "../" too many. So after the path as
 * it stands, shorter and shorter ends of it are tried beside the file that states it.
 */
static bool locate(const reader *self, const char *origin, char *stated, char result[BX_MAX_PATH]) {
    bxi_use_forward_slashes(stated);
    int beside = (int)(bxi_base_name(origin) - origin) - 1,
        home = (int)(bxi_base_name(self->config_path) - self->config_path) - 1;
    if (*stated == '/' && is_at("", 0, stated + 1, result)) return true;
    const char *end = stated;
    while (strncmp(end, "../", strlen("../")) == 0) end += strlen("../");
    if (*end && *end != '/' && is_at(origin, beside, end, result)) return true;
    if (*stated != '/' && is_at(origin, beside, stated, result)) return true;
    char root[BX_MAX_PATH];
    for (size_t i = 0; i < self->config.root.count; i++) {
        const char *given = self->config.root.items[i];
        (void)snprintf(root, sizeof root, "%.*s/%s", *given == '/' ? 0 : home, self->config_path, given);
        if (is_at(root, (int)strlen(root), stated, result)) return true;
    }
    /* val/images must not be shortened to images, where training's are. */
    bxi_part_role part = bxi_part_of_path(self->site, stated, false);
    for (; (end = strchr(end, '/')) && end[1]; end++)
        if (bxi_part_of_path(self->site, end, false) == part &&
            (is_at(origin, beside, end + 1, result) || is_at(self->config_path, home, end + 1, result)))
            return true;
    return is_at(self->config_path, home, stated, result);
}

static bx_status read_list(reader *self, const char *list) {
    char image[BX_MAX_PATH];
    bx_strings lines = {0};
    bx_status status = bxi_read_lines(list, &lines);
    for (size_t i = 0; i < lines.count && status == BX_OK; i++)
        status = locate(self, list, lines.items[i], image)
                     ? read_image(self, image)
                     : bxi_refuse_missing_image(self->site, list, lines.items[i]);
    bxi_strings_clear(&lines);
    return status;
}

static bx_status read_stated(reader *self, const bx_strings *places, bxi_part_role part) {
    char path[BX_MAX_PATH];
    for (size_t i = 0; i < places->count; i++) {
        if (locate(self, self->config_path, places->items[i], path))
            BXI_TRY(is_folder(path)                 ? read_folder(self, path)
                    : bxi_has_image_extension(path) ? read_image(self, path)
                                                    : read_list(self, path));
        /* Roboflow names every part, whether or not it has exported it. */
        else if (part == BXI_TRAINS || strncmp(places->items[i], "../", strlen("../")) != 0)
            return bxi_fail(BX_ERROR_FILE, "%s: it names %s, which is missing: correct that, or its \"path\"",
                            self->config_path, places->items[i]);
    }
    return BX_OK;
}

/* Without parts in a data.yaml, the folders' names tell. */
static bx_status read_by_folders(reader *self, bxi_part_role part) {
    const bxi_folder_listing *listing = &self->site->listing;
    BXI_TRY(bxi_list_site(self->site));
    for (size_t i = 0; i < listing->images.count; i++)
        if (bxi_part_of_path(self->site, listing->images.items[i], true) == part)
            BXI_TRY(read_image(self, listing->images.items[i]));
    for (size_t i = 0; i < listing->other_files.count; i++)
        if (bxi_part_of_path(self->site, listing->other_files.items[i], true) == part)
            BXI_TRY(check_has_image(self, listing->other_files.items[i]));
    return BX_OK;
}

static bx_status read_part(bxi_box_site *site, bxi_part_role part) {
    reader self = {.site = site};
    const bxi_yolo_config *config = &self.config;
    const bx_strings *const stated[] = {[BXI_TRAINS] = &config->training,
                                        [BXI_VALIDATES] = &config->validation,
                                        [BXI_TESTS] = &config->test,
                                        [BXI_UNNAMED] = &(bx_strings){0}};
    site->has_fractions = true;
    bx_status status = read_config(&self);
    if (status == BX_OK)
        status = config->training.count || config->validation.count || config->test.count
                     ? read_stated(&self, stated[part], part)
                     : read_by_folders(&self, part);
    bxi_yolo_config_clear(&self.config);
    bxi_map_clear(&self.has_read);
    free(self.labels);
    return status;
}

const bxi_box_format bxi_yolo_format = {
    .extensions = {".yaml", ".yml"}, .is_in = is_in, .read_part = read_part, .declares_classes = true};
