/* What a model's description says of its task. */
#include "core/host.h"
#include "formats/json.h"
#include "hub/config.h"

#include <borax/elementwise.h>
#include <borax/shape.h>

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char *const statistics[] = {"mean", "std"};

const char *bxi_named_task(const json_t *document) {
    bool counts = json_number_value(json_object_get(document, BXI_JSON_FORMAT_KEY)) >= BXI_TASK_FORMAT;
    return counts ? json_string_value(json_object_get(document, BXI_TASK_KEY)) : NULL;
}

bx_status bxi_config_name_task(bx_config *config, const char *name) {
    json_t *document = config->document;
    bool is_classifier = strcmp(name, "classify") == 0;
    bool holds_users_text = json_object_get(document, BXI_TASK_KEY) && !bxi_named_task(document);
    if (!is_classifier || !holds_users_text) BXI_TRY(bx_config_set_text(config, BXI_TASK_KEY, name));
    document = config->document;
    (void)json_object_del(document, BXI_PROBLEM_KEY);
    if (strcmp(name, "regress") != 0) (void)json_object_del(document, BXI_SCALE_KEY);
    if (!is_classifier) return bxi_json_set(document, BXI_JSON_FORMAT_KEY, json_integer(BXI_TASK_FORMAT));
    (void)json_object_del(document, BXI_JSON_FORMAT_KEY);
    return BX_OK;
}

static const json_t *scale_of(const bx_config *config) {
    return config && bxi_named_task(config->document) ? bxi_json_field(config->document, BXI_SCALE_KEY)
                                                      : NULL;
}

bx_status bxi_config_check_scale(const bxi_input *input, const bx_config *config) {
    const json_t *scale = scale_of(config);
    for (size_t row = 0; scale && row < BXI_COUNT(statistics); row++) {
        const json_t *list = json_object_get(scale, statistics[row]);
        bool fits = json_is_array(list) && (int64_t)json_array_size(list) == config->class_count;
        for (size_t i = 0; fits && i < json_array_size(list); i++) {
            double number = json_number_value(json_array_get(list, i));
            fits = json_is_number(json_array_get(list, i)) && fabs(number) <= FLT_MAX &&
                   (row == 0 || number > 0);
        }
        if (!fits)
            return bxi_damaged(input,
                               "\"" BXI_SCALE_KEY
                               "\" must have a \"mean\" and a positive \"std\" for each of its %" PRId64
                               " values",
                               config->class_count);
    }
    return BX_OK;
}

bx_tensor *bxi_config_scale(const bx_config *config) {
    const json_t *scale = scale_of(config);
    if (!scale) return NULL;
    bx_scope scope = bx_scope_begin();
    size_t count = (size_t)config->class_count;
    double *numbers = bxi_scope_alloc(2 * count, sizeof *numbers);
    if (!numbers) return bx_scope_return(scope, NULL);
    for (size_t i = 0; i < 2 * count; i++)
        numbers[i] =
            json_number_value(json_array_get(json_object_get(scale, statistics[i / count]), i % count));
    return bx_scope_return(scope,
                           bx_from_host(numbers, BX_SHAPE(2, config->class_count), BX_OPTS(tensor, BX_F64)));
}

bx_status bxi_config_set_scale(bx_config *config, bx_tensor *scale) {
    const double *numbers = bxi_read_elements(scale);
    if (!numbers) return bx_last_status();
    json_t *lists = json_pack("{s[] s[]}", statistics[0], statistics[1]);
    for (int64_t i = 0; lists && i < bx_numel(scale); i++) {
        json_t *list = json_object_get(lists, statistics[i / bx_dim(scale, 1)]);
        if (json_array_append_new(list, json_real(numbers[i])) == 0) continue;
        json_decref(lists);
        lists = NULL;
    }
    return bxi_json_set(config->document, BXI_SCALE_KEY, lists);
}

bx_tensor *bxi_config_apply_scale(const bx_config *config, bx_tensor *outputs) {
    bx_tensor *scale = bxi_failed() ? NULL : bxi_config_scale(config);
    if (!scale) return outputs;
    bx_dtype dtype = bx_dtype_of(outputs) == BX_F64 ? BX_F64 : BX_F32;
    scale = bx_to_device(bx_cast(scale, dtype), bx_device_of(outputs));
    return bx_add(bx_mul(bx_cast(outputs, dtype), bx_select(scale, 0, 1)), bx_select(scale, 0, 0));
}
