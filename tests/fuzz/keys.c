/* The names in a checkpoint, one a line, on their way to a model's variables. */
#include "fuzz.h"

#include "core/tensor.h"
#include "models/keys.h"
#include "models/transformers.h"

#include <string.h>

void use_keys(const uint8_t *data, size_t size) {
    static const char *const configs[] = {"{\"model_type\": \"vit\"}", "{\"model_type\": \"resnet\"}",
                                          "{\"model_type\": \"convnext\"}"};
    char *text = bxi_scope_alloc(size + 1, 1);
    if (!text) return;
    if (size) memcpy(text, data, size);
    bx_dict *weights = bx_dict_new();
    for (const char *key; (key = strsep(&text, "\n"));)
        bx_dict_set(weights, key, bx_zeros(strlen(key) % 2 ? BX_SHAPE(2, 84) : BX_SHAPE(2), NULL));

    const char *config = configs[size % BXI_COUNT(configs)];
    bxi_input input = bxi_memory_input("input", config, strlen(config));
    const bxi_key_table *table = NULL;
    bx_config_free(bxi_parse_model_config(&input, &table));
    bx_module *model = bx_model_new("lenet", BX_OPTS(model, .uninitialized = true));
    if (!bxi_failed() && !bxi_rename_keys(&weights, table) && !bxi_unwrap_keys(&weights, model, "input") &&
        !bxi_drop_other_head(&weights, model))
        bx_module_restore(model, weights, BX_OPTS(module_state, .allow_missing = size % 2));
    bx_module_free(model);
    bx_dict_free(weights);
}
