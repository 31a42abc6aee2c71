/* What a model family's file is written against: a table of variants, and a function that builds one. */
#ifndef BORAX_MODELS_FAMILY_H
#define BORAX_MODELS_FAMILY_H

#include "base/error.h"

#include <borax/activation.h>
#include <borax/layers.h>
#include <borax/models.h>

typedef enum bxi_statistics {
    BXI_STATISTICS_IMAGENET = 0,
    BXI_STATISTICS_HALF, /* mean and deviation 0.5 */
    BXI_STATISTICS_NONE, /* mean 0 and deviation 1 */
    BXI_STATISTICS_CLIP,
} bxi_statistics;

/* The first member of each row: a name, and what its default checkpoint's config.json says. */
typedef struct bxi_variant {
    const char *name;
    const char *tag; /* NULL if timm has no weights on the hub */
    int size;
    double crop_pct;
    bx_image_filter interpolation;
    bxi_statistics statistics;
    int channels, classes; /* 3 and 1000 by default */
    bx_crop_mode crop_mode;
} bxi_variant;

/* For `classes`: the default checkpoint has no classifier. */
#define BXI_HEADLESS (-1)

/* For the three members from `size` on. */
#define BXI_BICUBIC(size, crop_pct) (size), (crop_pct), BX_FILTER_BICUBIC
#define BXI_BILINEAR(size, crop_pct) (size), (crop_pct), BX_FILTER_BILINEAR

#define BXI_MAX_STAGES 8

/* Where a model of transformers differs from timm's of the same design. All are zero for timm's. */
typedef struct bxi_quirks {
    double norm_epsilon; /* of ViT's layer norms, and of ConvNeXt's last */
    /* The table of positions stays that of an image with this side. Each call resamples it, with no
     * antialiasing. */
    int64_t positions_side;
    bool head_pools_patches; /* the classifier sees the mean patch beside the class token */
} bxi_quirks;

/* A detector's outputs, which detectors.h describes. */
enum {
    BXI_DETECTOR_BOXES,
    BXI_DETECTOR_SCORES,
    BXI_DETECTOR_OUTPUTS
};

typedef void (*bxi_detector_function)(bx_module *root, bx_tensor *images, bx_tensor **outputs);

/* A model being built: a chain, to which the family appends its layers under timm's names. */
typedef struct bxi_net {
    bx_module *root;
    int64_t channels, classes, height, width;
    bx_optional dropout;
    double stochastic_depth;
    bxi_quirks quirks;
    const bx_config *description; /* only during the build, and NULL if there is none */
    /* A family may name subtrees of its checkpoints that it does not build, such as "AuxLogits". */
    const char *ignored[2];
    /* It may also name a table of positions, as in tokens.h, which loading fits to the model's size. */
    const char *positions;
    int64_t patch;
    bool has_weights_per_patch; /* so their shapes depend on the height and width */
    int64_t spare_classes;      /* the classifier's outputs beyond the classes, such as one for no object */

    /* The rest is set by the functions below. Positions count the root's children. */
    size_t stage_count, stage_ends[BXI_MAX_STAGES];
    int64_t stage_channels[BXI_MAX_STAGES];
    size_t head, classifier;
    bxi_detector_function detect;
    const char *box_selection;
} bxi_net;

/* Appends a layer, unless it is NULL. The formatted name may hold dots: "features.%d". */
void bxi_add(bx_module *parent, bx_module *layer, const char *format, ...) BXI_PRINTF(3);
#define bxi_net_add(net, ...) bxi_add((net)->root, __VA_ARGS__)

/* The last layer's output is a stage: the last feature map at its resolution. */
void bxi_net_end_stage(bxi_net *net, int64_t channels);

/* What follows is the head, which BX_MODEL_FEATURES leaves out. */
void bxi_net_begin_head(bxi_net *net);

/* Appends the layer whose "weight" is [classes, ...], which BX_MODEL_EMBEDDING leaves out. */
void bxi_net_add_classifier(bxi_net *net, bx_module *layer, const char *name);

/* The family's own dropout before the classifier, which serves unless the caller chose one. */
void bxi_net_prefer_dropout(bxi_net *net, double probability);

/* Appends that dropout, if there is any, and a dense classifier. */
void bxi_net_add_dense_head(bxi_net *net, int64_t features, const char *classifier_name);

/* The usual head: a global mean, and then the above. */
void bxi_net_add_pooled_head(bxi_net *net, int64_t features, const char *classifier_name);

/* Such a family's backbone, which belongs at this path, with the output BX_MODEL_STAGES. */
#define BXI_ENCODER "encoder"
bx_module *bxi_net_build_encoder(const bxi_net *net, const char *name);

/* The model is a detector, and no chain: `detect` runs its layers. `selection` is as in detectors.h, or NULL.
 */
void bxi_net_detect_with(bxi_net *net, bxi_detector_function detect, const char *selection);

/* An int of a family's design that a config may change. A list ends with one that has no name. */
typedef struct bxi_argument {
    const char *name; /* among timm's "model_args", and as a path in the config.json of transformers */
    size_t offset;
    int usual, least, most; /* the first is the default of transformers */
    /* How transformers spells it, if not as that number: as one of these words, or as a share of 1. */
    const char *choices[2];
    bool is_percentage;
} bxi_argument;

#define BXI_WIDTHS .least = 1, .most = 8192
#define BXI_DEPTHS .least = 1, .most = 64

void bxi_use_usual_arguments(const bxi_argument *arguments, void *design);

/* Changes the design where the net's description says so. */
bx_status bxi_net_read_arguments(const bxi_net *net, const bxi_argument *arguments, void *design);

/*
 * Renames a run of a key's dotted parts, wherever it lies. A '#' in `theirs` matches a number. In `ours`,
 * each '#' gives the next of those numbers, and each '+' the next plus one.
 */
typedef struct bxi_key_rule {
    const char *theirs, *ours; /* a key with no `ours` is dropped */
    int part;                  /* its place among the tensors that are joined, along axis 0, under one name */
    int64_t window;            /* a matrix becomes filters with this side */
    bool is_copy;              /* of part 0, so it serves only where that is absent */
} bxi_key_rule;

typedef struct bxi_key_table {
    const bxi_key_rule *rules;
    size_t count;
    const char *base;                 /* such as "vit.", which is dropped from before a match; may be NULL */
    const struct bxi_key_table *next; /* applied to the result; may be NULL */
} bxi_key_table;

#define BXI_KEY_TABLE(rules, base)                                                                           \
    { (rules), BXI_COUNT(rules), (base) }

typedef struct bxi_family {
    const char *name;
    /* The first parameter of rank 4 must be the convolution that reads the image. */
    void (*build)(bxi_net *net, const void *row);
    const void *rows;
    size_t row_count, row_size;
    bxi_key_table keys;  /* optional: for torchvision's checkpoints */
    const char *pooling; /* timm's name for how its head pools; "avg" by default */
    /*
     * Optional, for a family that is built on a backbone. The prefix and any other family's name then make a
     * name too, whose row is a bare bxi_variant, with the first row's preprocessing.
     */
    const char *prefix;
    const bxi_argument *arguments; /* optional */
} bxi_family;

#define BXI_FAMILY(name, build, rows)                                                                        \
    { (name), (build), (rows), BXI_COUNT(rows), sizeof((rows)[0]) }

/* Each is also listed in catalogue.c. */
extern const bxi_family bxi_lenet_family;
extern const bxi_family bxi_vgg_family;
extern const bxi_family bxi_resnet_family;
extern const bxi_family bxi_res2net_family;
extern const bxi_family bxi_densenet_family;
extern const bxi_family bxi_inception_family;
extern const bxi_family bxi_xception_family;
extern const bxi_family bxi_mobilenet_family;
extern const bxi_family bxi_efficientnet_family;
extern const bxi_family bxi_convnext_family;
extern const bxi_family bxi_convmixer_family;
extern const bxi_family bxi_vit_family;
extern const bxi_family bxi_mixer_family;
extern const bxi_family bxi_classic_family;
extern const bxi_family bxi_unet_family;
extern const bxi_family bxi_fcos_family;
extern const bxi_family bxi_detr_family;
extern const bxi_family bxi_rt_detr_family;

#endif
