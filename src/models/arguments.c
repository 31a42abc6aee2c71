/* Sizes of a design that a config may change, as timm's "model_args" do. */
#include "models/model.h"

#include "formats/json.h"
#include "hub/config.h"
#include "models/detectors.h"

#include <math.h>
#include <string.h>

static void store(const bxi_argument *argument, void *design, int value) {
    memcpy((char *)design + argument->offset, &value, sizeof value);
}

int bxi_argument_in(const bxi_argument *argument, const void *design) {
    int value = 0;
    memcpy(&value, (const char *)design + argument->offset, sizeof value);
    return value;
}

bool bxi_argument_allows(const bxi_argument *argument, double value) {
    return value >= argument->least && value <= argument->most && value == floor(value);
}

void bxi_use_usual_arguments(const bxi_argument *arguments, void *design) {
    for (const bxi_argument *each = arguments; each->name; each++) store(each, design, each->usual);
}

bx_status bxi_net_read_arguments(const bxi_net *net, const bxi_argument *arguments, void *design) {
    for (const bxi_argument *each = arguments; each->name; each++) {
        bx_optional given = bx_config_argument(net->description, each->name);
        if (!given.is_set) continue;
        if (!bxi_argument_allows(each, given.value))
            return bxi_fail(BX_ERROR_FORMAT,
                            "config.json gives \"%s\" the value %g, but it must be from %d to %d", each->name,
                            given.value, each->least, each->most);
        store(each, design, (int)given.value);
    }
    return BX_OK;
}

bx_status bxi_describe_design(bx_config *config, const bxi_family *family, const bxi_net *net,
                              const bx_config *earlier) {
    for (const bxi_argument *each = family->arguments; each && each->name; each++) {
        bx_optional given = bx_config_argument(earlier, each->name);
        if (given.is_set) BXI_TRY(bx_config_set_argument(config, each->name, given.value));
    }
    if (!net->detect) return BX_OK;
    json_t *longest = earlier ? json_object_get(earlier->document, BXI_LONGEST_SIDE_KEY) : NULL;
    if (longest) BXI_TRY(bxi_json_set(config->document, BXI_LONGEST_SIDE_KEY, json_incref(longest)));
    if (net->box_selection) BXI_TRY(bx_config_set_text(config, BXI_SELECTION_KEY, net->box_selection));
    return bxi_config_name_task(config, "detect");
}
