/* Pairing IDX files by their names, which are SET, PART, KIND and a tail, as in
 * "emnist-digits-test-images-idx3". */
#include "base/text.h"
#include "core/tensor.h"
#include "data/survey.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_NAMED_CHOICES = 8
};

static const struct {
    const char *pattern;
    bool is_held_out, is_labels;
} kinds[] = {
    {.pattern = "train[-_.]images?idx[34]*"},
    {.pattern = "train[-_.]labels?idx1*", .is_labels = true},
    {.pattern = "t10k[-_.]images?idx[34]*", .is_held_out = true},
    {.pattern = "t10k[-_.]labels?idx1*", .is_held_out = true, .is_labels = true},
    {.pattern = "test[-_.]images?idx[34]*", .is_held_out = true},
    {.pattern = "test[-_.]labels?idx1*", .is_held_out = true, .is_labels = true},
};

typedef struct idx_file {
    const char *path, *name; /* the latter within the folder */
    size_t set_length;       /* of the start of `name`, which the files of its set share */
    size_t kind;
} idx_file;

static bool parse_name(idx_file *file) {
    if (!strcasestr(file->name, "idx")) return false;
    for (file->set_length = 0; file->name[file->set_length]; file->set_length++)
        for (file->kind = 0; file->kind < BXI_COUNT(kinds); file->kind++)
            if (!fnmatch(kinds[file->kind].pattern, file->name + file->set_length, FNM_CASEFOLD)) return true;
    return false;
}

static bool are_of_one_set(const idx_file *a, const idx_file *b) {
    return a->set_length == b->set_length && strncmp(a->name, b->name, a->set_length) == 0;
}

static bx_status refuse_several(const char *folder, const idx_file *files, size_t count) {
    bxi_text choices = {0};
    size_t sets = 0;
    const idx_file *named[MOST_NAMED_CHOICES];
    for (size_t i = 0; i < count && sets < MOST_NAMED_CHOICES; i++) {
        size_t earlier = 0;
        while (earlier < sets && !are_of_one_set(named[earlier], &files[i])) earlier++;
        if (earlier < sets) continue;
        size_t length = files[i].set_length ? files[i].set_length : strlen(files[i].name);
        while (length > 1 && strchr("-_./", files[i].name[length - 1])) length--;
        bxi_text_printf(&choices, "%s%s/%.*s", sets ? ", " : "", folder, (int)length, files[i].name);
        named[sets++] = &files[i];
    }
    char *text = bxi_text_finish(&choices);
    if (text) bxi_raise(BX_ERROR_FORMAT, "%s has several IDX data sets. Name one of them: %s", folder, text);
    bx_status status = text ? BX_ERROR_FORMAT : BX_ERROR_MEMORY;
    free(text);
    return status;
}

static bx_status take_set(const idx_file *files, size_t count, const idx_file *chosen, bxi_survey *found) {
    for (size_t i = 0; i < count; i++) {
        bxi_place *place = kinds[files[i].kind].is_held_out ? &found->held_out : &found->training;
        const char **path = kinds[files[i].kind].is_labels ? &place->labels : &place->images;
        if (*path || !are_of_one_set(&files[i], chosen)) continue;
        if (!(*path = bxi_scoped_text(files[i].path, strlen(files[i].path)))) return BX_ERROR_MEMORY;
    }
    found->layout = BX_DATA_IDX;
    return BX_OK;
}

bx_status bxi_find_idx(const char *folder, const bxi_folder_listing *listing, const char *choice,
                       bxi_survey *found) {
    const bx_strings *paths = &listing->other_files;
    idx_file *files = bxi_scope_alloc(paths->count, sizeof *files);
    if (!files) return BX_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < paths->count; i++) {
        idx_file *file = &files[count];
        *file = (idx_file){.path = paths->items[i], .name = paths->items[i] + strlen(folder)};
        file->name += strspn(file->name, "/");
        /* Among folders of images, IDX files further down are the leftovers of a conversion. */
        count += parse_name(file) && !(listing->images.count && strchr(file->name, '/'));
    }
    const idx_file *chosen = NULL;
    for (size_t i = 0; i < count; i++) {
        if (strncmp(files[i].name, choice, strlen(choice)) != 0) continue;
        /* A set's whole name wins over the longer names that it starts. */
        if (*choice && files[i].set_length == strlen(choice) + 1)
            return take_set(files, count, &files[i], found);
    }
    for (size_t i = 0; i < count; i++) {
        if (strncmp(files[i].name, choice, strlen(choice)) != 0) continue;
        if (chosen && !are_of_one_set(chosen, &files[i])) return refuse_several(folder, files, count);
        chosen = &files[i];
    }
    return chosen ? take_set(files, count, chosen, found) : BX_OK;
}
