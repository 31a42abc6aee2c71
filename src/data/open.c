/* Opening the parts of data of any layout. */
#include "base/options.h"
#include "core/tensor.h"
#include "data/dataset.h"
#include "data/survey.h"

#include <borax/hub.h>

#include <inttypes.h>
#include <sys/stat.h>

#define HELD_OUT_FRACTION 0.2

static const bxi_annotation_reader *const readers[] = {&bxi_mask_reader, &bxi_table_reader};

/* Leaves `*reader` NULL if the path's targets are not in annotations. Boxes may lie beside any other kind. */
static bx_status find_reader(const char *path, bx_targets wanted, const bxi_annotation_reader **reader) {
    bool has_boxes = false;
    if (path && wanted != BX_TARGETS_CLASS) BXI_TRY(bxi_box_reader.recognise(path, &has_boxes));
    for (size_t i = 0;
         path && i < BXI_COUNT(readers) && !*reader && !(has_boxes && wanted == BX_TARGETS_BOXES); i++) {
        bool is_its_own = false;
        BXI_TRY(readers[i]->recognise(path, &is_its_own));
        if (is_its_own) *reader = readers[i];
    }
    if (has_boxes && !wanted && *reader == &bxi_mask_reader)
        return bxi_fail(BX_ERROR_FORMAT, "%s has both masks and boxes: choose with `targets`", path);
    if (has_boxes && (!wanted || !*reader)) *reader = &bxi_box_reader;
    return BX_OK;
}

bx_status bx_dataset_layout(const char *folder, bx_data_layout *layout) {
    if (!layout) return bxi_fail(BX_ERROR_ARGUMENT, "dataset_layout: the place for the result is NULL");
    bx_scope scope = bx_scope_begin();
    bxi_survey found;
    const bxi_annotation_reader *reader = NULL;
    if (find_reader(folder, BX_TARGETS_UNKNOWN, &reader) == BX_OK && reader)
        *layout = reader->layout;
    else if (!bxi_failed() && bxi_take_survey(folder, &(bx_dataset_images_opts){0}, &found) == BX_OK)
        *layout = found.layout;
    return bxi_scope_finish(scope);
}

static bx_status open_part(const char *folder, const bxi_survey *found, const bxi_place *place,
                           const bx_dataset_images_opts *opts, bx_dataset **dataset) {
    if (found->annotated) {
        *dataset = bxi_dataset_from_annotations(
            place == &found->training ? &found->annotated->training : &found->annotated->held_out, opts);
        return *dataset ? BX_OK : bx_last_status();
    }
    bool is_idx = found->layout == BX_DATA_IDX;
    const char *part = place == &found->training ? "train" : "t10k";
    if (is_idx && (!place->images || !place->labels))
        return bxi_fail(BX_ERROR_FILE, "%s has no %s-%s-ubyte, gzipped or not", folder, part,
                        place->images ? "labels-idx1" : "images-idx3");
    if (!place->images)
        return bxi_fail(BX_ERROR_FILE, "%s has no train/ with a folder for each class", folder);
    *dataset = is_idx ? bx_dataset_from_idx(place->images, place->labels, opts)
                      : bx_dataset_from_folder(place->images, opts);
    return *dataset ? BX_OK : bx_last_status();
}

/* Takes `all`. */
static bx_status divide(bx_dataset *all, const char *split, bx_dataset **training, bx_dataset **held_out) {
    bxi_sides sides = {0};
    const bxi_division how = {.fraction = HELD_OUT_FRACTION, .is_default = true, .inherited = &sides};
    *training = NULL;
    bx_status status = split ? bxi_sides_read(&sides, split, all->source) : BX_OK;
    if (status == BX_OK) status = bxi_divide(all, &how, training, held_out);
    bxi_sides_clear(&sides);
    bx_dataset_free(all);
    return status;
}

static bx_status open_classes(const char *folder, bx_dataset_images_opts opts, bx_dataset **training,
                              bx_dataset **held_out) {
    const char *split = opts.split;
    if (training) opts.split = NULL;
    bx_dataset *all = bx_dataset_from_folder(folder, &opts);
    if (!all) return bx_last_status();
    if (training) return divide(all, split, training, held_out);
    *held_out = all;
    return BX_OK;
}

/* Decoding a training folder that nobody asked for would be slow, so only files of a held-out size are read.
 */
static bx_status add_likely_copies(bxi_key_set *trained, const char *folder, const bx_dataset *held_out) {
    bx_strings *paths = bx_list_images(folder, NULL);
    size_t count = bx_strings_count(paths), found = 0;
    uint64_t *keys = bxi_scope_alloc(count, sizeof *keys);
    uint64_t *held_sizes = bxi_scope_alloc((size_t)held_out->count, sizeof *held_sizes);
    bxi_key_set sizes = {0};
    struct stat about;
    for (int64_t i = 0; held_sizes && i < held_out->count; i++) {
        char path[BX_MAX_PATH];
        (void)snprintf(path, sizeof path, "%s/%s", held_out->source->root, bx_dataset_file(held_out, i));
        if (stat(path, &about) == 0) held_sizes[i] = (uint64_t)about.st_size;
    }
    if (!bxi_failed()) bxi_key_set_add(&sizes, held_sizes, (size_t)held_out->count);
    for (size_t i = 0; keys && i < count && !bxi_failed(); i++)
        if (stat(paths->items[i], &about) == 0 && bxi_key_set_has(&sizes, (uint64_t)about.st_size) &&
            !(keys[found++] = bxi_key_of_file(paths->items[i])))
            bxi_raise_out_of_memory();
    bxi_key_set_clear(&sizes);
    bx_strings_free(paths);
    return bxi_failed() ? bx_scope_status() : bxi_key_set_add(trained, keys, found);
}

static bx_status leave_out_overlap(const bxi_survey *found, const char *split, const bx_dataset *training,
                                   bx_dataset **held_out) {
    bxi_sides sides = {0};
    if (split)
        bxi_sides_read(&sides, split, (*held_out)->source);
    else if (!training && found->layout == BX_DATA_SPLIT && found->training.images)
        add_likely_copies(&sides.trained, found->training.images, *held_out);
    if (!bxi_failed() && !bxi_key_set_add_samples(&sides.trained, training))
        bxi_leave_out_trained(held_out, &sides.trained);
    bxi_sides_clear(&sides);
    return bx_scope_status();
}

static bx_status open_given_parts(const char *folder, const bxi_survey *found, bx_dataset_images_opts opts,
                                  bx_dataset **training, bx_dataset **held_out) {
    const char *split = opts.split;
    opts.split = NULL;
    if (training) {
        double budget = bxi_cache_budget(&opts);
        opts.cache_bytes = BX_SOME(budget * (1 - HELD_OUT_FRACTION));
        BXI_TRY(open_part(folder, found, &found->training, &opts, training));
        BXI_TRY(bxi_dataset_check(*training));
        const bx_strings *classes = &(*training)->source->classes;
        opts.classes = (const char *const *)classes->items;
        opts.class_count = classes->count;
        opts.cache_bytes = BX_SOME(budget * HELD_OUT_FRACTION);
    }
    if (!held_out) return BX_OK;
    BXI_TRY(open_part(folder, found, &found->held_out, &opts, held_out));
    BXI_TRY(bxi_dataset_check(*held_out));
    if (!opts.keep_overlap) BXI_TRY(leave_out_overlap(found, split, training ? *training : NULL, held_out));
    int64_t overlap = (*held_out)->trained_on;
    if ((*held_out)->count || !overlap) return BX_OK;
    if (!training)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "all %" PRId64 " held-out images of %s are trained on, so none can test a model",
                        overlap, folder);
    bxi_log(BX_LOG_WARNING, "that leaves none, so a fifth of the training images is held out");
    bx_dataset_free(*held_out);
    *held_out = NULL;
    BXI_TRY(divide(*training, split, training, held_out));
    if (*held_out) (*held_out)->trained_on = overlap;
    return BX_OK;
}

/* ---- Annotations ---- */

static bx_status check_targets(const char *path, bx_targets found, const bx_dataset_images_opts *opts) {
    static const char *const names[] = {[BX_TARGETS_CLASS] = "one class for each image",
                                        [BX_TARGETS_LABELS] = "several labels for each image",
                                        [BX_TARGETS_VALUES] = "values",
                                        [BX_TARGETS_MASK] = "masks",
                                        [BX_TARGETS_BOXES] = "boxes"};
    bx_targets wanted = opts->targets;
    if (!wanted || wanted == found || (wanted == BX_TARGETS_CLASS && found == BX_TARGETS_LABELS))
        return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "%s has %s, and not %s", path, names[found], names[wanted]);
}

static bx_status open_whole(const char *path, bxi_annotations *whole, const bx_dataset_images_opts *opts,
                            bx_dataset **training, bx_dataset **held_out) {
    bx_dataset *all = bxi_dataset_from_annotations(whole, opts);
    if (!all) return bx_last_status();
    if (training) return divide(all, opts->split, training, held_out);
    *held_out = all;
    if (opts->split) BXI_TRY(leave_out_overlap(&(bxi_survey){0}, opts->split, NULL, held_out));
    if ((*held_out)->count) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT,
                    "the model was trained on all %" PRId64 " images of %s, so none can test it",
                    (*held_out)->trained_on, path);
}

static bx_status open_annotated(const char *path, const bxi_annotation_reader *reader,
                                const bx_dataset_images_opts *opts, bx_dataset **training,
                                bx_dataset **held_out) {
    bxi_annotated_parts parts = {0};
    bx_status status = reader->read(path, opts, &parts);
    bxi_annotations *first = parts.training.files.count ? &parts.training : &parts.held_out;
    if (status == BX_OK && !first->files.count)
        status = bxi_fail(BX_ERROR_FORMAT, "%s names no images", path);
    if (status == BX_OK) status = check_targets(path, first->targets, opts);
    const bxi_survey found = {.layout = reader->layout, .annotated = &parts};
    if (status == BX_OK)
        status = parts.training.files.count && parts.held_out.files.count
                     ? open_given_parts(path, &found, *opts, training, held_out)
                     : open_whole(path, first, opts, training, held_out);
    bxi_annotations_clear(&parts.training);
    bxi_annotations_clear(&parts.held_out);
    return status;
}

/* ---- Any layout ---- */

static bx_status open_parts(const char *folder, const bx_dataset_images_opts *opts, bx_dataset **training,
                            bx_dataset **held_out) {
    bx_dataset_images_opts options;
    bxi_survey found;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    if (!training && !held_out) return bxi_fail(BX_ERROR_ARGUMENT, "dataset_open: both results are NULL");
    if ((unsigned)options.targets > BX_TARGETS_BOXES)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a kind of targets", (int)options.targets);
    const bxi_annotation_reader *reader = NULL;
    if (!options.as_classes && !options.as_splits) BXI_TRY(find_reader(folder, options.targets, &reader));
    if (options.column_count && reader != &bxi_table_reader)
        return bxi_fail(BX_ERROR_ARGUMENT, "`columns` is for a table, which %s is not: name the CSV file",
                        folder ? folder : "NULL");
    if (options.ignore.is_set && reader != &bxi_mask_reader && options.targets != BX_TARGETS_MASK)
        return bxi_fail(BX_ERROR_ARGUMENT, "`ignore` is for masks, which %s does not have",
                        folder ? folder : "NULL");
    if (reader) return open_annotated(folder, reader, &options, training, held_out);
    BXI_TRY(bxi_take_survey(folder, &options, &found));
    BXI_TRY(check_targets(folder, BX_TARGETS_CLASS, &options));
    if (found.goes_by_size && found.training.images)
        bxi_log(BX_LOG_INFO, "taking %s for the training images, and %s for the held-out ones",
                found.training.images, found.held_out.images);
    BXI_TRY(found.layout == BX_DATA_CLASSES ? open_classes(found.training.images, options, training, held_out)
                                            : open_given_parts(folder, &found, options, training, held_out));
    if (!found.unused_images) return BX_OK;
    bx_dataset *first = training ? *training : *held_out;
    BXI_TRY(bxi_dataset_check(first));
    first->source->unlabelled += found.unused_images;
    bxi_log(BX_LOG_WARNING, "leaving out %" PRId64 " images of %s that are not in %s%s%s",
            found.unused_images, folder, found.training.images ? found.training.images : "",
            found.training.images && found.held_out.images ? " or " : "",
            found.held_out.images ? found.held_out.images : "");
    return BX_OK;
}

static void discard(bx_dataset **result) {
    if (!result) return;
    bx_dataset_free(*result);
    *result = NULL;
}

bx_status bx_dataset_open(const char *folder, bx_dataset **training, bx_dataset **held_out,
                          const bx_dataset_images_opts *opts) {
    if (training) *training = NULL;
    if (held_out) *held_out = NULL;
    bx_scope scope = bx_scope_begin();
    if (open_parts(folder, opts, training, held_out) != BX_OK) {
        discard(training);
        discard(held_out);
    }
    return bxi_scope_finish(scope);
}
