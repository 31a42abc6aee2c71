/*
 * The model zoo, with timm's names, parameter names and preprocessing.
 *
 * A model is a module, as in module.h, that maps images [N, channels, height, width] to logits [N, classes].
 * Its source is a folder that holds config.json and weights, or else a name ("resnet50"), a name and a
 * checkpoint's tag ("resnet50.a1_in1k"), or a repository on the hub ("microsoft/resnet-50"). A folder or a
 * repository may be in timm's layout or in that of transformers.
 */
#ifndef BORAX_MODELS_H
#define BORAX_MODELS_H

#include <borax/hub.h>
#include <borax/module.h>

BX_BEGIN_DECLS

typedef enum bx_model_output {
    BX_MODEL_LOGITS = 0,
    BX_MODEL_EMBEDDING = 1, /**< [N, features]: the model without its classifier */
    BX_MODEL_FEATURES = 2,  /**< the last feature map or tokens, before the pooling and classifier */
    BX_MODEL_STAGES = 3,    /**< an output per resolution, finest first, for bx_forward_many */
} bx_model_output;

typedef struct bx_model_opts {
    size_t size;
    int64_t classes;       /**< if this is not the checkpoint's count, the classifier is a new one */
    int64_t channels;      /**< a checkpoint's first convolution is adapted to them, as timm does */
    int64_t height, width; /**< for preprocessing, and for models that take one size only */
    bx_model_output output;
    bx_device device;
    bx_dtype dtype;
    uint64_t seed;           /**< for whatever is not loaded, and for dropout */
    bx_optional dropout;     /**< before the classifier; the family's own by default */
    double stochastic_depth; /**< the last block's probability; a family without it refuses */
    bool new_classifier;     /**< bx_model_load: start the classifier afresh, whatever its size */
    bool uninitialized;      /**< bx_model_new: give the variables no values, to summarise or load it */
    const char *weights;     /**< bx_model_load: a file to use, with no download; it may have other counts */
    bool map;                /**< bx_model_load: as in bx_safetensors_opts */
    const bx_hub_opts *hub;
    const char
        *prefix; /**< bx_model_load: of the checkpoint's keys, where it holds more than one such model */
} bx_model_opts;

/** A model with its family's starting values, in BX_MODE_EVAL. An unknown name's error suggests the nearest.
 */
BX_API bx_module *bx_model_new(const char *source, const bx_model_opts *opts);

/**
 * A model with trained weights, in BX_MODE_EVAL: a folder's, a repository's, or those of timm/NAME.TAG on the
 * hub, where a bare name takes its default tag. The errors are bx_hub_fetch's and bx_module_load's.
 */
BX_API bx_module *bx_model_load(const char *source, const bx_model_opts *opts);

/** No options yet. */
typedef struct bx_model_save_opts {
    size_t size;
} bx_model_save_opts;

/** Writes model.safetensors and config.json into a folder, which it creates. Borax and timm both load them.
 */
BX_API bx_status bx_model_save(bx_module *model, const char *folder, const bx_model_save_opts *opts);

/* These give NULL or 0, with no error, for a module that is not from the zoo. */

/** The model's preprocessing and labels. Borrowed, and the caller may change it before bx_model_save. */
BX_API bx_config *bx_model_config(const bx_module *model); /* @borrowed */

/** [1, channels, height, width]: the input that it was made for. Otherwise of rank 0. */
BX_API bx_shape bx_model_input_shape(const bx_module *model);

/** The last layer with weights, whose size is the class count. Borrowed. */
BX_API bx_module *bx_model_classifier(const bx_module *model); /* @borrowed */

/** The channels of an output of BX_MODEL_STAGES. */
BX_API int64_t bx_model_stage_channels(const bx_module *model, size_t stage);

/* ---- Segmentation ---- */

typedef struct bx_model_unet_opts {
    size_t size;
    int64_t
        width; /**< the decoder's channels at full size, which each coarser level doubles; 16 by default */
    uint64_t seed; /**< for the new layers */
} bx_model_unet_opts;

/**
 * A U-Net, which maps images of any size to logits [N, classes, height, width]. It takes over `encoder`, a
 * zoo model with the output BX_MODEL_STAGES, even if it fails. Its other layers are "detail", "decoder" and
 * "head". They get the encoder's device and dtype, and starting values if the encoder has values.
 *
 *     bx_model_unet(bx_model_load("resnet18", BX_OPTS(model, .output = BX_MODEL_STAGES)), 21, NULL)
 */
BX_API bx_module *bx_model_unet(bx_module *encoder, int64_t classes,
                                const bx_model_unet_opts *opts); /* @takes encoder */

/* ---- The catalogue ---- */

/** Set `size` before asking for it. Strings are in static memory. */
typedef struct bx_model_info {
    size_t size;
    const char *name, *family;
    const char *tag; /**< the default checkpoint's, or NULL if none is published */
    int64_t channels, height, width, classes;
    int64_t parameters;
} bx_model_info;

/** The zoo's names, family by family, in static memory. NULL past the last. */
BX_API const char *bx_model_name(size_t index);

/** Describes a name, with or without a tag. */
BX_API bx_status bx_model_describe(const char *name, bx_model_info *info);

BX_END_DECLS

#endif
