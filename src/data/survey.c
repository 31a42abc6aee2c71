/*
 * Sibling folders are splits if they hold the same class folders. But classes may share subfolders too, as
 * cat/ and dog/ share indoor/ and outdoor/. So structure proposes, and the folders' names must agree. If
 * they do not, the user is asked. Sizes alone settle nothing: good/ outnumbers faulty/ as train/ does test/.
 */
#include "data/survey.h"

#include "base/file.h"
#include "core/tensor.h"
#include "data/classes.h"

#include <borax/hub.h>

#include <ctype.h>
#include <fnmatch.h>
#include <sys/stat.h>

/* Where only the training part's name tells, splits are few, and it has from twice to ten times each class
 * of the others. */
enum {
    MOST_UNNAMED_SPLITS = 3,
    LEAST_SPLIT_RATIO = 2,
    MOST_SPLIT_RATIO = 10
};

typedef struct branches {
    bxi_branch *items;
    size_t count;
} branches;

/* One of the siblings, which may turn out to be a split. */
typedef struct part {
    const bxi_branch *folder;
    bxi_part_role role;
    bxi_branch inside; /* past any wrappers */
    branches classes;  /* none if it is flat */
} part;

/* Names to look folders up among. */
typedef struct name_set {
    bx_strings names; /* borrowed */
    bxi_class_index index;
} name_set;

typedef struct surveyor {
    const bx_dataset_images_opts *opts;
    name_set given, own; /* the options' classes, and those of the part that trains */
    bxi_branch top;
    part *parts;
    size_t count;
    bxi_survey *found;
} surveyor;

char *bxi_scoped_text(const char *text, size_t length) {
    char *copy = bxi_scope_alloc(length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

/* ---- The tree. A failure is left in the scope, and gives an empty answer. ---- */

static branches children_of(const bxi_branch *parent) {
    branches children = {0};
    for (int pass = 0; pass < 2; pass++) {
        if (pass) children = (branches){.items = bxi_scope_alloc(children.count, sizeof(bxi_branch))};
        for (size_t first = 0, end = 0; end < parent->image_count && !bxi_failed(); first = end) {
            const char *path = parent->images[end++], *slash = strchr(path + parent->prefix, '/');
            if (!slash) continue;
            size_t prefix = (size_t)(slash - path) + 1;
            while (end < parent->image_count && strncmp(parent->images[end], path, prefix) == 0) end++;
            char *own = children.items ? bxi_scoped_text(path, prefix - 1) : NULL;
            if (own)
                children.items[children.count] = (bxi_branch){.path = own,
                                                              .name = own + parent->prefix,
                                                              .images = parent->images + first,
                                                              .image_count = end - first,
                                                              .prefix = prefix};
            children.count += own || !pass;
        }
    }
    return children;
}

/* Its subfolders, if most of its images lie in them. */
static branches classes_of(const bxi_branch *folder) {
    branches children = children_of(folder);
    size_t inside = 0;
    for (size_t i = 0; i < children.count; i++) inside += children.items[i].image_count;
    return 2 * inside > folder->image_count ? children : (branches){0};
}

static int64_t position_in(name_set *set, const char *name) {
    int64_t label = BXI_NO_CLASS;
    if (set->names.count) bxi_find_class(&set->index, &set->names, name, &label);
    return label;
}

static size_t count_among(name_set *set, branches folders) {
    size_t count = 0;
    for (size_t i = 0; i < folders.count; i++)
        count += position_in(set, folders.items[i].name) != BXI_NO_CLASS;
    return count;
}

static void take_names(name_set *set, branches folders) {
    char **names = bxi_scope_alloc(folders.count, sizeof *names);
    for (size_t i = 0; names && i < folders.count; i++) names[i] = (char *)folders.items[i].name;
    bxi_class_index_clear(&set->index);
    set->names = (bx_strings){.items = names, .count = names ? folders.count : 0};
}

/* A wrapper is a folder's only subfolder, has subfolders of its own, and is not a class. */
static bxi_branch unwrap(surveyor *self, bxi_branch folder) {
    for (;;) {
        branches only = classes_of(&folder);
        if (only.count != 1 || count_among(&self->given, only) || count_among(&self->own, only) ||
            !classes_of(only.items).count)
            return folder;
        folder = only.items[0];
    }
}

/* ---- Names ---- */

static bxi_part_role role_of_word(const char *word) {
    static const struct {
        const char *pattern;
        bxi_part_role role;
    } words[] = {{"train*", BXI_TRAINS},  {"val", BXI_VALIDATES}, {"valid*", BXI_VALIDATES},
                 {"dev", BXI_VALIDATES},  {"test*", BXI_TESTS},   {"eval*", BXI_TESTS},
                 {"hold*out", BXI_TESTS}, {"held*", BXI_TESTS}};
    for (size_t i = 0; i < BXI_COUNT(words); i++)
        if (!fnmatch(words[i].pattern, word, FNM_CASEFOLD)) return words[i].role;
    return BXI_UNNAMED;
}

bxi_part_role bxi_part_role_of(const char *name) {
    bxi_part_role best = BXI_UNNAMED;
    for (const unsigned char *at = (const unsigned char *)name; *at;) {
        int length = 1;
        while (isalpha(at[0]) && isalpha(at[length]) && !(islower(at[length - 1]) && isupper(at[length])))
            length++;
        char word[32];
        (void)snprintf(word, sizeof word, "%.*s", length, (const char *)at);
        if (role_of_word(word) < best) best = role_of_word(word);
        at += length;
    }
    return best;
}

static bool are_all_named(branches folders) {
    for (size_t i = 0; i < folders.count; i++)
        if (bxi_part_role_of(folders.items[i].name) == BXI_UNNAMED) return false;
    return true;
}

/* ---- Verdicts ---- */

static bx_status take_classes(const surveyor *self, const bxi_branch *folder) {
    *self->found = (bxi_survey){.layout = BX_DATA_CLASSES, .training = {folder->path}};
    self->found->unused_images -= (int64_t)folder->image_count;
    return bx_scope_status();
}

/* Whether it has parts that are named so, of which one has class folders. */
static bool is_a_data_set(const part *candidate) {
    bool trains = false, holds_out = false;
    for (size_t i = 0; i < candidate->classes.count; i++) {
        const bxi_branch *inner = &candidate->classes.items[i];
        bxi_part_role named = bxi_part_role_of(inner->name);
        trains |= named == BXI_TRAINS && classes_of(inner).count > 1;
        holds_out |= named == BXI_VALIDATES || named == BXI_TESTS;
    }
    return trains && holds_out;
}

static bx_status take_siblings_as_classes(const surveyor *self) {
    for (const part *each = self->parts; each < self->parts + self->count; each++)
        if (is_a_data_set(each))
            return bxi_fail(
                BX_ERROR_FORMAT,
                "%s can be read in two ways. If its folders, such as \"%s\", are the classes, give "
                "`as_classes`. If the data set is %s, which has parts and classes of its own, name "
                "that folder",
                self->top.path, each->folder->name, each->inside.path);
    return take_classes(self, &self->top);
}

static bx_status take_splits(surveyor *self, const part *training, const part *held_out) {
    branches classes = (training ? training : held_out)->classes;
    if (!self->opts->as_splits && count_among(&self->given, classes) < classes.count)
        BXI_TRY(bxi_refuse_masks(classes.items, classes.count, "as_splits"));
    if (!held_out) return take_classes(self, &training->inside);
    *self->found = (bxi_survey){.layout = BX_DATA_SPLIT,
                                .training = {training ? training->inside.path : NULL},
                                .held_out = {held_out->inside.path},
                                .goes_by_size = held_out->role == BXI_UNNAMED ||
                                                (training && training->role == BXI_UNNAMED)};
    self->found->unused_images -=
        (int64_t)(held_out->inside.image_count + (training ? training->inside.image_count : 0));
    return BX_OK;
}

static bx_status refuse_to_guess(const surveyor *self, const part *nested) {
    const part *other = &self->parts[nested == self->parts];
    return bxi_fail(
        BX_ERROR_FORMAT,
        "%s can be read in two ways. If its folders, such as \"%s\" and \"%s\", are the classes, give "
        "`as_classes`. If they are parts for training and testing, with classes such as \"%s\" inside, give "
        "`as_splits`",
        self->top.path, nested->folder->name, other->folder->name, nested->classes.items[0].name);
}

/* ---- Reading the siblings ---- */

/* "train" comes before "train_augmented". Without telling names, the larger comes first. */
static bool comes_before(const part *a, const part *b) {
    if (!b || a->role != b->role) return !b || a->role < b->role;
    size_t length = strlen(a->folder->name), other_length = strlen(b->folder->name);
    if (a->role != BXI_UNNAMED && length != other_length) return length < other_length;
    return a->inside.image_count > b->inside.image_count;
}

static void look_inside(surveyor *self) {
    for (part *each = self->parts; each < self->parts + self->count; each++) {
        each->inside = unwrap(self, *each->folder);
        each->classes = classes_of(&each->inside);
    }
}

/* The part that would train: one that is named so, or else the largest that has classes and no other role. */
static const part *find_training(const surveyor *self) {
    const part *best = NULL;
    for (const part *each = self->parts; each < self->parts + self->count; each++)
        if (each->classes.count &&
            (each->role == BXI_TRAINS || (each->role == BXI_UNNAMED && each->classes.count > 1)) &&
            comes_before(each, best))
            best = each;
    return best;
}

/* A lone subfolder that is no class, as in test/images/, labels nothing. */
static const part *find_held_out(surveyor *self, const part *training, bool may_be_unnamed) {
    const part *best = NULL;
    for (const part *each = self->parts; each < self->parts + self->count; each++) {
        size_t shared = count_among(&self->own, each->classes);
        bool is_labelled = each->role == BXI_UNNAMED ? may_be_unnamed && shared
                                                     : each->classes.count > (training && !shared);
        if (each != training && each->role != BXI_TRAINS && is_labelled && comes_before(each, best))
            best = each;
    }
    return best;
}

static bool is_a_usual_share(surveyor *self, const part *training, const part *other) {
    bool is_usual = other->classes.count == training->classes.count;
    for (size_t i = 0; is_usual && i < other->classes.count; i++) {
        int64_t label = position_in(&self->own, other->classes.items[i].name);
        size_t held = other->classes.items[i].image_count,
               trained = label < 0 ? 0 : training->classes.items[label].image_count;
        is_usual = trained >= LEAST_SPLIT_RATIO * held && trained <= MOST_SPLIT_RATIO * held;
    }
    return is_usual;
}

/* No name says which part trains, or none which is held out. */
static bx_status go_by_structure(surveyor *self, const part *training) {
    size_t alike = 0, usual = 0, flat = 0;
    for (const part *each = self->parts; each < self->parts + self->count; each++) {
        if (each == training) continue;
        flat += !each->classes.count;
        size_t shared = count_among(&self->own, each->classes);
        alike += 2 * shared > each->classes.count || shared == training->classes.count;
        usual += is_a_usual_share(self, training, each);
    }
    if (training->role == BXI_TRAINS && usual && usual + flat + 1 == self->count &&
        self->count <= MOST_UNNAMED_SPLITS && !are_all_named(training->classes))
        return take_splits(self, training, find_held_out(self, training, true));
    size_t unlike = self->count - 1 - alike - flat;
    bool could_be_splits =
        training->role == BXI_TRAINS || (alike && alike >= unlike) || (flat && self->count == 2);
    /* Classes may each be divided, as in cat/train and cat/test. */
    if (!could_be_splits || are_all_named(training->classes)) return take_siblings_as_classes(self);
    return is_a_data_set(training) ? take_siblings_as_classes(self) : refuse_to_guess(self, training);
}

static bool names_a_held_out_part(const surveyor *self) {
    for (const part *each = self->parts; each < self->parts + self->count; each++)
        if (each->role == BXI_VALIDATES || each->role == BXI_TESTS) return true;
    return false;
}

static bx_status read_parts(surveyor *self, bool are_named) {
    look_inside(self);
    const part *training = find_training(self);
    if (training) take_names(&self->own, training->classes);
    /* A part with one class only looked like a wrapper, until the classes were known. */
    if (training) look_inside(self);
    bool has_splits = self->opts->as_splits ||
                      (training && count_among(&self->given, training->classes) == training->classes.count);
    const part *held_out = find_held_out(self, training, has_splits);
    BXI_TRY(bx_scope_status());
    bool is_told = has_splits || are_named;
    if (training && (is_told || (training->role == BXI_TRAINS && names_a_held_out_part(self))))
        return take_splits(self, training, held_out);
    if (training) return go_by_structure(self, training);
    if (is_told && held_out) return take_splits(self, NULL, held_out);
    if (!is_told) return take_siblings_as_classes(self);
    return bxi_fail(BX_ERROR_FORMAT,
                    "%s has folders such as \"%s\" and \"%s\", but no class folders in them. If they are "
                    "parts for training "
                    "and testing, sort their images into a folder for each class. If they are the classes, "
                    "give `as_classes`",
                    self->top.path, self->parts[0].folder->name, self->parts[1].folder->name);
}

static bx_status read_tree(surveyor *self, bxi_branch root) {
    self->top = unwrap(self, root);
    branches siblings = children_of(&self->top);
    BXI_TRY(bx_scope_status());
    if (self->opts->as_classes || siblings.count < 2 || count_among(&self->given, siblings) == siblings.count)
        return take_classes(self, &self->top);
    if (!self->opts->as_splits) BXI_TRY(bxi_refuse_masks(siblings.items, siblings.count, "as_classes"));
    if (!(self->parts = bxi_scope_alloc(siblings.count, sizeof *self->parts))) return BX_ERROR_MEMORY;
    for (; self->count < siblings.count; self->count++) {
        const bxi_branch *folder = &siblings.items[self->count];
        self->parts[self->count] = (part){.folder = folder, .role = bxi_part_role_of(folder->name)};
    }
    return read_parts(self, are_all_named(siblings));
}

/* ---- The folder ---- */

static bx_status read_images(const char *folder, const bx_strings *images, const bx_dataset_images_opts *opts,
                             bxi_survey *found) {
    surveyor self = {.opts = opts, .found = found};
    for (size_t i = 0; opts->classes && i < opts->class_count && opts->classes[i]; i++)
        self.given.names = (bx_strings){.items = (char **)opts->classes, .count = i + 1};
    size_t prefix = strlen(folder);
    if (images->count) prefix += strspn(images->items[0] + prefix, "/");
    bx_status status = read_tree(&self, (bxi_branch){.path = folder,
                                                     .name = folder,
                                                     .images = images->items,
                                                     .image_count = images->count,
                                                     .prefix = prefix});
    found->unused_images += (int64_t)images->count;
    bxi_class_index_clear(&self.given.index);
    bxi_class_index_clear(&self.own.index);
    return status;
}

/* A path that is no folder may be how the names of one IDX set start. Only its own folder is looked in. */
static bx_status read_idx_choice(const char *path, int error, bxi_survey *found) {
    const char *slash = strrchr(path, '/'), *choice = slash ? slash + 1 : path;
    const char *folder = slash ? bxi_scoped_text(path, (size_t)(slash - path) + (slash == path)) : ".";
    if (!folder) return BX_ERROR_MEMORY;
    bxi_folder_listing listing = {0};
    bx_scope attempt = bxi_attempt_begin();
    bx_status status = *choice ? bxi_list_folder(folder, BXI_TOP_LEVEL, &listing) : BX_ERROR_FILE;
    (void)bxi_attempt_end(attempt, NULL, 0);
    if (status == BX_OK) bxi_find_idx(folder, &listing, choice, found);
    bxi_folder_listing_clear(&listing);
    if (bxi_failed() || found->layout == BX_DATA_IDX) return bx_scope_status();
    return bxi_file_fail("list", path, status == BX_ERROR_MEMORY ? ENOMEM : error);
}

bx_status bxi_take_survey(const char *path, const bx_dataset_images_opts *opts, bxi_survey *found) {
    *found = (bxi_survey){0};
    if (!path) return bxi_fail(BX_ERROR_ARGUMENT, "the folder is NULL");
    if (opts->as_classes && opts->as_splits)
        return bxi_fail(BX_ERROR_ARGUMENT, "`as_classes` excludes `as_splits`");
    struct stat about;
    if (stat(path, &about) != 0) return read_idx_choice(path, errno, found);
    if (!S_ISDIR(about.st_mode)) return read_idx_choice(path, ENOTDIR, found);
    bxi_folder_listing listing = {0};
    bx_status status = bxi_list_folder(path, BXI_ANY_DEPTH, &listing);
    if (status == BX_OK) status = bxi_find_idx(path, &listing, "", found);
    if (status == BX_OK && found->layout != BX_DATA_IDX)
        status = read_images(path, &listing.images, opts, found);
    bxi_folder_listing_clear(&listing);
    return status;
}
