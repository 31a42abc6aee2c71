/* Published models: files from the Hugging Face hub, timm's config.json, and ImageNet's labels. */
#ifndef BORAX_HUB_H
#define BORAX_HUB_H

#include <borax/image.h>

BX_BEGIN_DECLS

/* ---- Downloads ---- */

/**
 * Called on the fetching thread as a download advances, and about once a second while it waits. `total` is 0
 * while unknown. Returning false stops it with BX_ERROR_CANCELED; the next fetch resumes.
 */
typedef bool (*bx_download_callback)(const char *file, uint64_t done, uint64_t total, void *context);

typedef struct bx_hub_opts {
    size_t size;
    const char *revision; /**< a branch, tag or commit; "main" by default */
    const char *cache;    /**< the cache folder; by default as HF_HUB_CACHE, HF_HOME or XDG_CACHE_HOME say */
    const char *endpoint; /**< by default HF_ENDPOINT, or https://huggingface.co */
    const char *token;    /**< by default HF_TOKEN, or the one that huggingface_hub saved at login */
    bool refresh;         /**< ask the hub for a newer version even if the file is cached */
    bool offline;         /**< use the cache only, as HF_HUB_OFFLINE=1 does */
    int attempts;         /**< tries in a row that bring no data, before giving up; 5 by default */
    double retry_seconds; /**< the first wait between tries, which doubles; 0.5 by default */
    double stall_seconds; /**< the longest silence; by default HF_HUB_DOWNLOAD_TIMEOUT, or 15 */
    bx_download_callback progress;
    void *context;
} bx_hub_opts;

/** Room for any path that bx_hub_fetch writes. */
#define BX_MAX_PATH 4096

/**
 * Writes to `path` where a file of a model repository is, such as "model.safetensors" of
 * "timm/resnet18.a1_in1k". A file in the cache, which huggingface_hub shares, is used without touching the
 * network; any other is downloaded and verified first. Processes and threads may share a cache.
 *
 * BX_ERROR_NETWORK: the file is not cached, and the hub is unreachable, lacks it, refuses it or sent it
 * damaged. BX_ERROR_FILE: the cache cannot be written.
 */
BX_API bx_status bx_hub_fetch(const char *repository, const char *file, char *path, size_t capacity,
                              const bx_hub_opts *opts);

/* ---- Model descriptions ---- */

/**
 * What timm's config.json says about a model. Free it with bx_config_free. Functions that make one give NULL
 * on failure, with the reason in bx_last_error. Strings that it gives are valid until it is changed or freed.
 */
typedef struct bx_config bx_config;

/** A description with default preprocessing and no labels. */
BX_API bx_config *bx_config_new(const char *architecture, int64_t class_count);

/** No options yet. */
typedef struct bx_config_opts {
    size_t size;
} bx_config_opts;

/**
 * Takes the current form and the older flat one. A value of the wrong type or range is BX_ERROR_FORMAT, and a
 * later "borax_format" BX_ERROR_UNSUPPORTED.
 */
BX_API bx_config *bx_read_config(const char *path, const bx_config_opts *opts);

/** Writes the form that timm loads, keeping the fields of a file that Borax does not use. */
BX_API bx_status bx_write_config(const char *path, const bx_config *config, const bx_config_opts *opts);

/** NULL is ignored. */
BX_API void bx_config_free(bx_config *config);

/** timm's name for the model, such as "resnet18". */
BX_API const char *bx_config_architecture(const bx_config *config);

/** 0 for NULL. */
BX_API int64_t bx_config_class_count(const bx_config *config);

/** Whether the description names its own classes. */
BX_API bool bx_config_has_labels(const bx_config *config);

/** A class's name. Without names of its own, a model with the class count of ImageNet-1k, 12k, 21k or 22k has
 * that set's; otherwise NULL. */
BX_API const char *bx_config_label(const bx_config *config, int64_t index);

/** Sets the classes' names, which must be UTF-8, and their count. */
BX_API bx_status bx_config_set_labels(bx_config *config, const char *const *labels, size_t count);

/** Fills every member of `preprocess`. Set its `size` first. */
BX_API bx_status bx_config_preprocess(const bx_config *config, bx_preprocess_opts *preprocess);

/** Also sets the argument "in_chans" to match. */
BX_API bx_status bx_config_set_preprocess(bx_config *config, const bx_preprocess_opts *preprocess);

/** The model's constructor arguments, timm's "model_args". A name out of range is NULL. */
BX_API size_t bx_config_argument_count(const bx_config *config);
BX_API const char *bx_config_argument_name(const bx_config *config, size_t index);

/** An argument such as "in_chans". True is 1 and false 0. Not set if it is absent or not a number. */
BX_API bx_optional bx_config_argument(const bx_config *config, const char *name);

/** A whole number is written as an integer. */
BX_API bx_status bx_config_set_argument(bx_config *config, const char *name, double value);

/** A top-level string, such as "global_pool" or one of the caller's own. NULL if there is none. */
BX_API const char *bx_config_text(const bx_config *config, const char *key);

/** Keys that have their own functions above are refused. */
BX_API bx_status bx_config_set_text(bx_config *config, const char *key, const char *value);

/* ---- ImageNet ---- */

#define BX_IMAGENET_CLASSES 1000

/** An ImageNet-1k class, such as "tabby, tabby cat" for 281, in static memory. NULL if out of range. */
BX_API const char *bx_imagenet_label(int64_t index);

BX_END_DECLS

#endif
