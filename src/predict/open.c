/* Opening a model of any kind: from the zoo, from an ONNX file, or from the folder of a run that tuned one.
 */
#include "base/options.h"
#include "base/scope.h"
#include "nn/module.h"

#include <borax/onnx.h>
#include <borax/predict.h>

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXTENSION ".onnx"

static bool is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static bool join(char path[BX_MAX_PATH], const char *folder, const char *name) {
    return snprintf(path, BX_MAX_PATH, "%s/%s", folder, name) < BX_MAX_PATH;
}

/* A hub's folder may hold an export beside the weights that its config describes. */
static bool describes_a_graph(const char *folder) {
    char path[BX_MAX_PATH];
    bx_scope attempt = bxi_attempt_begin();
    bx_config *config = join(path, folder, "config.json") ? bx_read_config(path, NULL) : NULL;
    bool is_tuned = config && strcmp(bx_config_architecture(config), "onnx") == 0;
    bx_config_free(config);
    bxi_attempt_end(attempt, NULL, 0);
    return is_tuned;
}

bool bx_find_onnx_file(const char *source, char *path, size_t capacity) {
    if (!source) return false;
    char inside[BX_MAX_PATH];
    size_t length = strlen(source);
    if (is_folder(source)) {
        if (!join(inside, source, "model" EXTENSION) || access(inside, F_OK) != 0 ||
            !describes_a_graph(source))
            return false;
        source = inside;
    } else if (length < strlen(EXTENSION) ||
               strcasecmp(source + length - strlen(EXTENSION), EXTENSION) != 0) {
        return false;
    }
    if (path) (void)snprintf(path, capacity, "%s", source);
    return true;
}

bx_module *bx_model_open(const char *source, const bx_model_opts *opts) {
    char file[BX_MAX_PATH], trained[BX_MAX_PATH];
    bx_model_opts options;
    if (!bx_find_onnx_file(source, file, sizeof file)) return bx_model_load(source, opts);
    if (BXI_READ_OPTIONS(options, opts)) return bxi_module_error();
    bx_module *model = bx_onnx_load(file, BX_OPTS(onnx, .device = options.device, .dtype = options.dtype));
    /* A run writes its graph as it starts, and has trained weights only once it writes these. */
    if (!options.weights && is_folder(source) && join(trained, source, "model.safetensors"))
        options.weights = trained;
    if (!options.weights || bxi_module_check(model) != BX_OK ||
        bx_module_load(model, options.weights, BX_OPTS(module_state, .prefix = options.prefix)) == BX_OK)
        return model;
    return bxi_module_poison(model);
}
