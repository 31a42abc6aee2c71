/*
 * Importing and exporting ONNX models. An import is an ordinary module, so it moves, compiles, differentiates
 * and saves like any other. docs/onnx.md lists the operators, and says which initialisers become parameters.
 *
 *     bx_module *model = bx_onnx_load("resnet50.onnx", BX_OPTS(onnx, .device = bx_device_best()));
 *     bx_tensor *logits = bx_forward(model, images);
 */
#ifndef BORAX_ONNX_H
#define BORAX_ONNX_H

#include <borax/hub.h>
#include <borax/module.h>
#include <borax/transform.h>

BX_BEGIN_DECLS

typedef struct bx_onnx_opts {
    size_t size;
    bx_device device;
    bx_dtype dtype; /**< a float dtype to compute in, in place of the file's own */
    /**
     * Replaces the graph's last Gemm, MatMul or Conv, and all after it, by a new classifier of so many
     * logits. Its parameters, "new_head.weight" and "new_head.bias", start at zero.
     */
    int64_t classes;
} bx_onnx_opts;

/**
 * Reads a model, and any external data, which must lie in the model's folder. The module's inputs, outputs
 * and variables have the graph's names. The caller frees it.
 *
 * BX_ERROR_UNSUPPORTED lists every operator, attribute and type in the file that Borax lacks. A damaged file
 * is BX_ERROR_FORMAT.
 */
BX_API bx_module *bx_onnx_load(const char *path, const bx_onnx_opts *opts);

/** The same from memory, which is not needed afterwards. Such a model cannot have external data. */
BX_API bx_module *bx_onnx_decode(const void *data, size_t size, const bx_onnx_opts *opts);

/** A module that shares the parameters of that last layer, for bx_train_opts. The caller frees it. */
BX_API bx_module *bx_onnx_classifier(bx_module *model);

typedef struct bx_onnx_save_opts {
    size_t size;
    /** Goes in the metadata, for bx_find_config. The file's own keys then get "original." before them. */
    const bx_config *config;
    const bx_dict *weights; /**< from bx_module_store, to write in place of the model's own values */
    bool external_data;     /**< as in bx_onnx_export_opts */
} bx_onnx_save_opts;

/**
 * Writes an imported model with its graph unchanged, and its variables' values in the dtypes that they had in
 * its file. One thread at a time may save a model.
 */
BX_API bx_status bx_onnx_save(bx_module *model, const char *path, const bx_onnx_save_opts *opts);

/** Set `size` before asking for it. Strings live as long as the module. */
typedef struct bx_onnx_info {
    size_t size;
    int64_t opset;
    const char *producer, *producer_version;
    size_t input_count, output_count, node_count;
} bx_onnx_info;

/** This, bx_onnx_input and bx_onnx_output are BX_ERROR_ARGUMENT for a module that is not an imported one. */
BX_API bx_status bx_onnx_describe(const bx_module *model, bx_onnx_info *info);

/** The value of a key in the file's metadata, or NULL. It lives as long as the module. */
BX_API const char *bx_onnx_metadata(const bx_module *model, const char *key);

/** The metadata's keys. NULL past the last, and for a module that is not an imported one. */
BX_API const char *bx_onnx_metadata_key(const bx_module *model, size_t index);

/** What an output holds, going by the operators that make it. */
typedef enum bx_onnx_scores {
    BX_ONNX_RAW = 0,     /**< logits, or anything else that is not a probability */
    BX_ONNX_SOFTMAX = 1, /**< probabilities that share a total */
    BX_ONNX_SIGMOID = 2, /**< probabilities that each stand alone */
} bx_onnx_scores;

/** BX_ONNX_RAW for an index past the last, and for a module that is not an imported one. */
BX_API bx_onnx_scores bx_onnx_output_scores(const bx_module *model, size_t index);

/** An input or an output, as the file declares it. Set `size` before asking for it. */
typedef struct bx_onnx_port {
    size_t size;
    const char *name;
    bx_dtype dtype;                      /**< BX_DTYPE_DEFAULT if the file gives none */
    bx_shape shape;                      /**< -1 for a size that may vary, or as the rank if that may */
    const char *size_names[BX_MAX_RANK]; /**< such as "batch"; NULL for a size that has no name */
} bx_onnx_port;

/** An index past the count in bx_onnx_info is an error. */
BX_API bx_status bx_onnx_input(const bx_module *model, size_t index, bx_onnx_port *port);
BX_API bx_status bx_onnx_output(const bx_module *model, size_t index, bx_onnx_port *port);

/** Whether a module was imported from ONNX. */
BX_API bool bx_is_onnx(const bx_module *model);

/** The names of the supported operators, in static memory. NULL past the last. */
BX_API const char *bx_onnx_operator(size_t index);

/* ---- Exporting. docs/export.md has the details. ---- */

typedef struct bx_onnx_export_opts {
    size_t size;
    /** For each input, the axis of its batch or BX_UNMAPPED. By default every input has one first. */
    const int *batch_axes;
    const char *const *input_names;  /**< one for each; by default a module's own, or "input", "input1"... */
    const char *const *output_names; /**< one for each; by default "output", "output1"... */
    const bx_config *config; /**< goes in the metadata, for bx_find_config; by default a zoo model's own */
    size_t output_count;     /**< of a module: its first so many outputs; all by default */
    int opset;               /**< from 17 to 20; 20 by default */
    bool fixed_batch;        /**< the file takes the examples' shapes and no others */
    bool external_data;      /**< puts the weights in PATH.data, as any model over 2 GiB has them */
} bx_onnx_export_opts;

/**
 * Writes a function as an ONNX model, with the present values of the variables and tensors that it reads. The
 * examples give the inputs' dtypes and shapes, and may be bx_zeros. One that is NULL stays so, and is no
 * input of the file. `f` is traced as bx_compile would trace it, about twenty times, with batches of many
 * sizes.
 *
 * BX_ERROR_UNSUPPORTED names each op that has no ONNX form, a variable that `f` assigns, or the place where
 * `f` does not follow the batch. After any failure, the file at `path` is as it was.
 */
BX_API bx_status bx_onnx_export_function(bx_function f, void *context, bx_list examples, size_t output_count,
                                         const char *path, const bx_onnx_export_opts *opts);

/** The same for a module. It is in BX_MODE_EVAL meanwhile, so no other thread may use it. */
BX_API bx_status bx_onnx_export(bx_module *module, bx_list examples, const char *path,
                                const bx_onnx_export_opts *opts);

BX_END_DECLS

#endif
