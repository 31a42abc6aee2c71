/*
 * Data sets, and the loader that turns them into batches.
 *
 * A data set is a fixed number of samples, each a few tensors called fields. It never changes, many threads
 * may read it, and what is made from it keeps it alive. Functions that make one give NULL on failure, with
 * the reason in bx_last_error; the caller frees it. In a labelled set, field 1 is an i64 class index.
 */
#ifndef BORAX_DATA_H
#define BORAX_DATA_H

#include <borax/image.h>

BX_BEGIN_DECLS

typedef struct bx_dataset bx_dataset;

#define BX_MAX_FIELDS 8

/** No options yet. */
typedef struct bx_dataset_tensors_opts {
    size_t size;
} bx_dataset_tensors_opts;

/** Sample i is row i of each tensor, copied to the host. An i64 vector as the second makes the set labelled.
 */
BX_API bx_dataset *bx_dataset_from_tensors(bx_list fields, const bx_dataset_tensors_opts *opts);

typedef struct bx_dataset_csv_opts {
    size_t size;
    const char *target; /**< the header of the column to predict; the last column by default */
    bool classes;       /**< the target holds class indices, which make the set labelled */
    bx_dtype dtype;
    const bx_csv_opts *csv;
} bx_dataset_csv_opts;

/**
 * Two fields: the other columns as a vector, and the target as [1] or a class index. A target of text names
 * the classes. Any other column of text becomes a 0 or a 1 for each of its texts, of which it may have 1,000.
 */
BX_API bx_dataset *bx_dataset_from_csv(const char *path, const bx_dataset_csv_opts *opts);

/** Which sample a callback is asked for. */
typedef struct bx_sample {
    size_t size;
    int64_t index;
    uint64_t seed; /**< for its random choices: differs by sample and epoch, but not by worker */
    void *context;
} bx_sample;

/** Sets every field, in a scope of its own, and reports failure by leaving an error there. Many run at once.
 */
typedef void (*bx_sample_function)(const bx_sample *sample, bx_tensor **fields);

typedef struct bx_dataset_callback_opts {
    size_t size;
    int64_t classes; /**< says that field 1 is an i64 index of so many classes */
    void *context;
    void (*release)(void *context); /**< called when the last user of the set goes, or at once on failure */
} bx_dataset_callback_opts;

/** `count` samples, each of `field_count` tensors that `function` makes when they are read. */
BX_API bx_dataset *bx_dataset_from_callback(int64_t count, size_t field_count, bx_sample_function function,
                                            const bx_dataset_callback_opts *opts);

/* ---- Labelled images: field 0 is u8 [height, width, channels] ---- */

/** What is known of each image, and so the fields that follow it. Shapes are one sample's. */
typedef enum bx_targets {
    BX_TARGETS_UNKNOWN = 0, /**< in options: whichever kind the data holds */
    BX_TARGETS_CLASS = 1,   /**< i64 [], a class index */
    BX_TARGETS_LABELS = 2,  /**< f32 [classes]: 1 for each class that the image has, and 0 for the rest */
    BX_TARGETS_VALUES = 3,  /**< f32 [values], in the table's own units. Its columns name them, as classes */
    BX_TARGETS_MASK = 4,    /**< i32 [height, width]: each pixel's class index, or BX_UNLABELED */
    /**
     * f32 [most boxes, 4], as left, top, right and bottom in the pixels of field 0, and then i64 [most
     * boxes], their classes. After the objects come any crowds, then zeros; their class is BX_UNLABELED.
     */
    BX_TARGETS_BOXES = 5,
} bx_targets;

#define BX_UNLABELED (-1)

/** Called on the opening thread. Returning false stops it with BX_ERROR_CANCELED. */
typedef bool (*bx_scan_callback)(int64_t done, int64_t total, void *context);

typedef struct bx_dataset_images_opts {
    size_t size;
    /**
     * The classes, in order, such as a model's. A folder's name is one of them, or one of the comma-separated
     * names in one, in any case and any form of Unicode; any other is an error. By default, the folders'
     * names sorted by bytes.
     */
    const char *const *classes;
    size_t class_count;
    int64_t min_side;        /**< large images are decoded smaller, as by bx_decode_image_opts */
    bx_optional cache_bytes; /**< for decoded images; by default a quarter of memory, and at most 1.5 GiB */
    bool skip_check;         /**< open at once; a damaged image is then an error when it is read */
    /**
     * A model's split.json, or a file from bx_dataset_save_split. Images that it was trained on are left out,
     * under any name. When bx_dataset_open is asked for training images too, they go among those instead.
     */
    const char *split;
    bx_scan_callback progress;
    void *context;
    bool keep_overlap; /**< bx_dataset_open: keep held-out images that are among the training ones too */
    /** bx_dataset_open: for a folder that can be read both ways, says what its subfolders are. */
    bool as_classes, as_splits;

    /** A table's columns that hold the targets. By default, all but the file names and the parts' names. */
    const char *const *columns;
    size_t column_count;
    /** What parts several labels in one cell of a table: "" for nothing. By default the cells show it. */
    const char *label_separator;
    bx_optional ignore; /**< the value of a mask's unlabelled pixels; 255 by default */
    /**
     * bx_dataset_open: the kind of targets, for data that can be read in several ways. Data without them is
     * an error. BX_TARGETS_CLASS also accepts a table that gives an image several labels.
     */
    bx_targets targets;
} bx_dataset_images_opts;

/**
 * The images at any depth in each subfolder, which names their class. Each is decoded once, on threads, which
 * fills the cache; a damaged one is named in the log, left out, and counted by bx_dataset_describe. A class
 * that ends up empty is an error.
 */
BX_API bx_dataset *bx_dataset_from_folder(const char *path, const bx_dataset_images_opts *opts);

/** MNIST's pair of files, gzipped or not. Classes are named by their numbers; only `classes` applies. */
BX_API bx_dataset *bx_dataset_from_idx(const char *images, const char *labels,
                                       const bx_dataset_images_opts *opts);

typedef enum bx_data_layout {
    BX_DATA_CLASSES = 0, /**< a folder per class */
    BX_DATA_SPLIT = 1,   /**< parts such as train/ and val/, each with a folder per class */
    BX_DATA_IDX = 2,     /**< MNIST's four files */
    BX_DATA_TABLE = 3,   /**< a CSV file with a column of image paths */
    BX_DATA_MASKS = 4,   /**< images/ beside masks/, alone or in parts */
    BX_DATA_BOXES = 5,   /**< COCO's, YOLO's or Pascal VOC's annotations */
} bx_data_layout;

/**
 * How a folder, or a file of annotations, is arranged, by the rules in docs/training.md. One that can be read
 * in two ways is BX_ERROR_FORMAT.
 */
BX_API bx_status bx_dataset_layout(const char *folder, bx_data_layout *layout);

/**
 * Opens data of any layout. Either result pointer may be NULL, to leave that part unread. Data that has no
 * parts is divided as by bx_dataset_split, with a fifth held out; without `training`, it is all
 * `held_out`. A file that a table, a mask or an annotation names must be there and readable. A held-out image
 * that is also among the training ones is left out, and if that leaves none, the training images are divided.
 * On failure both are NULL.
 */
BX_API bx_status bx_dataset_open(const char *folder, bx_dataset **training, bx_dataset **held_out,
                                 const bx_dataset_images_opts *opts);

/* ---- Parts ---- */

/** The given samples, in that order. They may repeat. */
BX_API bx_dataset *bx_dataset_subset(bx_dataset *dataset, const int64_t *indices, int64_t count);

typedef struct bx_dataset_split_opts {
    size_t size;
    uint64_t seed;
    bool
        in_order; /**< hold out a run of samples, the last for bx_dataset_split, instead of a random choice */
} bx_dataset_split_opts;

/**
 * Holds out a fraction of the samples, between 0 and 1. A labelled set is divided class by class, and a class
 * of two or more has a sample on each side. On failure both results are NULL.
 *
 * Copies stay together: equal images, and equal inputs of 64 values or more. The side of a folder's image
 * follows from its content and the seed, so it stays as files are added, removed or renamed, and the fraction
 * is met on average.
 */
BX_API bx_status bx_dataset_split(bx_dataset *dataset, double fraction, bx_dataset **training,
                                  bx_dataset **held_out, const bx_dataset_split_opts *opts);

/** Holds out fold number `fold` of `folds`. With one seed, each sample is held out by exactly one fold. */
BX_API bx_status bx_dataset_fold(bx_dataset *dataset, int64_t fold, int64_t folds, bx_dataset **training,
                                 bx_dataset **held_out, const bx_dataset_split_opts *opts);

/** Writes as JSON that this part of a folder is held out, and the rest trained on. It holds only hashes. */
BX_API bx_status bx_dataset_save_split(const bx_dataset *part, const char *path);

/* ---- Queries. They treat NULL as empty, and strings are valid while the set lives. ---- */

/** The number of samples, and of fields in each. */
BX_API int64_t bx_dataset_count(const bx_dataset *dataset);
BX_API size_t bx_dataset_field_count(const bx_dataset *dataset);

/** BX_TARGETS_UNKNOWN for a set that has no classes, and is not of images. */
BX_API bx_targets bx_dataset_targets(const bx_dataset *dataset);

/** 0 if the targets are unknown. */
BX_API int64_t bx_dataset_class_count(const bx_dataset *dataset);

/** NULL if out of range. */
BX_API const char *bx_dataset_class_name(const bx_dataset *dataset, int64_t label);

/** A sample's class, without reading the sample. -1 if it has none. */
BX_API int64_t bx_dataset_label(const bx_dataset *dataset, int64_t index);

/** A sample's file, relative to its folder. NULL if it has none. */
BX_API const char *bx_dataset_file(const bx_dataset *dataset, int64_t index);

/** The folder that those files are in, as an absolute path. NULL if there is none. */
BX_API const char *bx_dataset_folder(const bx_dataset *dataset);

/** A sample's labels or values, one for each class, without reading the sample. NULL if it has none. */
BX_API const double *bx_dataset_values(const bx_dataset *dataset, int64_t index);

/** An object in an image. Members are never added. */
typedef struct bx_box {
    float left, top, right, bottom; /**< in the upright image's pixels */
    float area;                     /**< the object's own, where the data gives it, or else the box's */
    int32_t label;
    bool is_crowd; /**< a crowd, or an object marked as difficult: neither background nor a miss if not found
                    */
} bx_box;

/** A sample's boxes, without reading the sample. `*count` is 0 if it has none. */
BX_API const bx_box *bx_dataset_boxes(const bx_dataset *dataset, int64_t index, int64_t *count);

/** A sample's mask at the upright image's size, on the CPU, without reading the image. */
BX_API bx_tensor *bx_dataset_mask(const bx_dataset *dataset, int64_t index);

/** Where preprocessing puts a sample's image. The set is of files, and was not opened with `skip_check`. */
BX_API bx_status bx_dataset_geometry(const bx_dataset *dataset, int64_t index,
                                     const bx_preprocess_opts *preprocess, bx_image_geometry *geometry);

/** What was left out of a set. Set `size` before asking for it. The first three are of its whole folder. */
typedef struct bx_dataset_info {
    size_t size;
    int64_t damaged;     /**< images that cannot be read */
    int64_t unlabeled;   /**< images outside the class folders that are used */
    int64_t other_files; /**< files that are not images */
    int64_t trained_on;  /**< samples that cannot be held out, since they or their copies are trained on */
    /* These are of its whole folder too. */
    int64_t most_boxes;    /**< the rows of each sample's boxes, and at least 1 if it has that field */
    int64_t mended_boxes;  /**< that were cut off at the image's edge, or had their corners swapped */
    int64_t skipped_boxes; /**< that have no area inside the image */
    int64_t empty_images;  /**< that have no box */
} bx_dataset_info;

BX_API bx_status bx_dataset_describe(const bx_dataset *dataset, bx_dataset_info *info);

/** Fills `fields` with one sample on the CPU, or with error tensors. */
BX_API bx_status bx_dataset_get(const bx_dataset *dataset, int64_t index, bx_tensor **fields);

/** NULL is ignored. */
BX_API void bx_dataset_free(bx_dataset *dataset);

/* ---- Loading ---- */

/** Random changes to images. A zero member leaves that change out. */
typedef struct bx_augment_opts {
    size_t size;
    /** A random resized crop takes at least this part of the area; ImageNet's recipe has 0.08. */
    double crop_area;
    double crop_aspect; /**< and has at most this ratio of sides, either way; 4/3 by default */
    double flip;        /**< the probability of mirroring left and right */
    double flip_vertical;
    double brightness, contrast, saturation; /**< each is scaled by a factor within this distance of 1 */
    double hue;                              /**< is turned by up to this part of the circle, at most 0.5 */
    /**
     * The alphas of the beta distributions for mixing each batch with itself reversed; with both, each is
     * used half the time. The set must be labelled, and field 1 becomes probabilities, [batch, classes].
     */
    double mixup, cutmix;
    /**
     * Half of the images are made smaller, by up to this part of each side and at most 0.5, and put anywhere
     * in the frame. Their edges are drawn out to fill it.
     */
    double shrink;
} bx_augment_opts;

typedef struct bx_loader bx_loader;

#define BX_NO_WORKERS (-1)

/** Where a loader's JPEG files are decoded. */
typedef enum bx_decoding {
    BX_DECODING_EXACT = 0, /**< on the CPU, so that every device gets the same bytes */
    /**
     * By nvJPEG, if the GPU has a decoder, the set's images do not fit in its cache, and there are fewer than
     * 14 workers or the thread is deterministic. The pixels differ from the CPU's by about one level on
     * average, and are the same in every run.
     */
    BX_DECODING_FASTEST = 1,
} bx_decoding;

typedef struct bx_loader_opts {
    size_t size;
    int64_t batch;  /**< 32 by default */
    bool shuffle;   /**< in a new order each epoch */
    bool drop_last; /**< leave out each epoch's last batch if it is short */
    uint64_t seed;
    bx_device device;
    /**
     * Threads that read samples. By default one per core, or, for data in memory on its way to the CPU,
     * BX_NO_WORKERS: the caller's thread. Batches do not depend on it.
     */
    int workers;
    int prefetch; /**< batches to prepare ahead; 3 by default */

    /**
     * Makes field 0, an image, into a model's input: [batch, channels, height, width], channels-last. With a
     * `depth` of 16, a folder's images keep all the bits that their files have. Masks and boxes move with the
     * image. Where it does not reach, a mask is unlabelled, and a box goes if a crop leaves under a quarter
     * of it.
     */
    const bx_preprocess_opts *preprocess;
    const bx_augment_opts *augment; /**< needs `preprocess` */
    bx_dtype dtype;                 /**< of preprocessed images and mixed labels */

    /** Gives only part `shard` of `shards` of every batch. Parts differ by at most one, and may be empty. */
    int shard, shards;

    int64_t decoding; /**< a bx_decoding */
} bx_loader_opts;

/**
 * An endless stream of batches, epoch after epoch, in memory that does not grow with the set. Samples are
 * stacked, so each field must keep one shape and dtype. Options are copied. One thread uses a loader at a
 * time. NULL on failure.
 */
BX_API bx_loader *bx_loader_new(bx_dataset *dataset, const bx_loader_opts *opts);

/** Batches per epoch. */
BX_API int64_t bx_loader_batch_count(const bx_loader *loader);

/**
 * Fills `fields` with the next batch, on the loader's device. If a sample cannot be read they are error
 * tensors, and the next call goes on with the batch after. With a NULL loader, `fields` is left alone.
 */
BX_API bx_status bx_loader_next(bx_loader *loader, bx_tensor **fields);

/** How many batches have been taken, over all epochs. With the seed, it is the loader's whole state. */
BX_API int64_t bx_loader_position(const bx_loader *loader);
BX_API bx_status bx_loader_seek(bx_loader *loader, int64_t position);

/** Stops its threads. Batches stay valid. NULL is ignored. */
BX_API void bx_loader_free(bx_loader *loader);

/* ---- Images to predict from ---- */

typedef struct bx_image_stream bx_image_stream;

typedef struct bx_image_stream_opts {
    size_t size;
    int64_t batch; /**< 32 by default, and at most the number of files */
    const bx_preprocess_opts *preprocess;
    bx_device device;
    bx_dtype dtype;
    int workers; /**< as a loader's */
    bool pad;    /**< give the last batch as many rows as the others, so that one compiled function serves */
} bx_image_stream_opts;

/**
 * Batches of preprocessed files, in order. Threads read ahead while the caller computes, in memory that does
 * not grow with the number of files. The pixels are bx_read_preprocessed's. The paths are copied. One thread
 * uses a stream at a time. NULL on failure.
 */
BX_API bx_image_stream *bx_image_stream_new(const char *const *paths, int64_t count,
                                            const bx_image_stream_opts *opts);

/**
 * Sets `*images` to [batch, channels, height, width], whose first `*count` rows are the next files. A file
 * that cannot be read has a black row, and is no failure of this call. After the last file, `*count` is 0 and
 * `*images` is NULL.
 */
BX_API bx_status bx_image_stream_next(bx_image_stream *stream, bx_tensor **images, int64_t *count);

/** Why a row of the latest batch could not be read, naming its file, or NULL. Valid until the next batch. */
BX_API const char *bx_image_stream_error(const bx_image_stream *stream, int64_t row);

/** Where the image of a row of the latest batch lies in it. A row that could not be read gives its error. */
BX_API bx_status bx_image_stream_geometry(const bx_image_stream *stream, int64_t row,
                                          bx_image_geometry *geometry);

/** Stops its threads. Batches stay valid. NULL is ignored. */
BX_API void bx_image_stream_free(bx_image_stream *stream);

BX_END_DECLS

#endif
