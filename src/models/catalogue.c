/* The list of families, and finding a model in it by name. */
#include "models/model.h"

#include "base/options.h"
#include "base/spelling.h"

#include <pthread.h>
#include <string.h>

enum {
    LONGEST_NAME = 80,
    MOST_COMPOUNDS = 1024 /* more than all the prefixes times all the backbones */
};

static const bxi_family *const families[] = {
    &bxi_lenet_family,        &bxi_vgg_family,       &bxi_resnet_family,    &bxi_res2net_family,
    &bxi_densenet_family,     &bxi_inception_family, &bxi_xception_family,  &bxi_mobilenet_family,
    &bxi_efficientnet_family, &bxi_convnext_family,  &bxi_convmixer_family, &bxi_vit_family,
    &bxi_mixer_family,        &bxi_classic_family,   &bxi_unet_family,      &bxi_fcos_family,
    &bxi_detr_family,         &bxi_rt_detr_family,
};

static bool entry_at(size_t index, bxi_entry *entry) {
    for (size_t i = 0; i < BXI_COUNT(families); index -= families[i++]->row_count) {
        if (index >= families[i]->row_count) continue;
        const bxi_variant *variant =
            (const void *)((const char *)families[i]->rows + index * families[i]->row_size);
        *entry = (bxi_entry){families[i], variant, variant->tag};
        return true;
    }
    return false;
}

const char *bx_model_name(size_t index) {
    bxi_entry entry;
    return entry_at(index, &entry) ? entry.variant->name : NULL;
}

static const char *nearest_name(const char *typed, size_t length) {
    const char *nearest = NULL, *name;
    size_t least = SIZE_MAX;
    for (size_t i = 0; (name = bx_model_name(i)); i++) {
        /* The start of a long name, such as "convnext", is nearer to it than to any short one. */
        size_t distance =
            length >= 3 && strncmp(name, typed, length) == 0 ? 1 : bxi_edit_distance(typed, length, name);
        if (distance >= least) continue;
        least = distance;
        nearest = name;
    }
    return nearest;
}

/* ---- Names made of a family's prefix and a backbone's name. Their rows are made when first asked for. ----
 */

typedef struct compound {
    bxi_variant variant;
    char name[LONGEST_NAME];
} compound;

static const bxi_variant *compound_row(const bxi_family *family, const char *backbone) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static compound made[MOST_COMPOUNDS];
    char name[LONGEST_NAME];
    (void)snprintf(name, sizeof name, "%s%s", family->prefix, backbone);
    pthread_mutex_lock(&lock);
    compound *row = made, *end = made + MOST_COMPOUNDS;
    while (row < end && *row->name && strcmp(row->name, name) != 0) row++;
    if (row < end && !*row->name) {
        memcpy(row->name, name, sizeof name);
        row->variant = *(const bxi_variant *)family->rows;
        row->variant.name = row->name;
        row->variant.tag = NULL;
    }
    pthread_mutex_unlock(&lock);
    return row < end ? &row->variant : NULL;
}

static bool find_listed(const char *name, size_t length, bxi_entry *entry) {
    for (size_t i = 0; entry_at(i, entry); i++)
        if (strncmp(entry->variant->name, name, length) == 0 && !entry->variant->name[length]) return true;
    return false;
}

static bool find_compound(const char *name, size_t length, bxi_entry *entry) {
    for (size_t i = 0; i < BXI_COUNT(families); i++) {
        const char *prefix = families[i]->prefix;
        bxi_entry backbone;
        if (!prefix || strncmp(name, prefix, strlen(prefix)) != 0 ||
            !find_listed(name + strlen(prefix), length - strlen(prefix), &backbone) ||
            backbone.family->prefix)
            continue;
        *entry = (bxi_entry){families[i], compound_row(families[i], backbone.variant->name)};
        return entry->variant;
    }
    return false;
}

bx_status bxi_catalogue_find(const char *name, bxi_entry *entry) {
    if (!name) return bxi_fail(BX_ERROR_ARGUMENT, "the model's name is NULL");
    size_t length = strcspn(name, ".");
    if (find_listed(name, length, entry) || find_compound(name, length, entry)) {
        if (name[length] && name[length + 1]) entry->tag = name + length + 1;
        return BX_OK;
    }
    return bxi_fail(BX_ERROR_ARGUMENT, "no model is named '%.*s': did you mean '%s'?", (int)length, name,
                    nearest_name(name, length));
}

bx_preprocess_opts bxi_variant_preprocess(const bxi_variant *variant) {
    static const bx_preprocess_opts statistics[] = {
        [BXI_STATISTICS_IMAGENET] = {.mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225}},
        [BXI_STATISTICS_HALF] = {.mean = {0.5, 0.5, 0.5}, .std = {0.5, 0.5, 0.5}},
        [BXI_STATISTICS_CLIP] = {.mean = {0.48145466, 0.4578275, 0.40821073},
                                 .std = {0.26862954, 0.26130258, 0.27577711}},
        [BXI_STATISTICS_NONE] = {.std = {1, 1, 1}},
    };
    bx_preprocess_opts opts = statistics[variant->statistics];
    opts.size = sizeof opts;
    opts.height = opts.width = variant->size;
    opts.channels = variant->channels ? variant->channels : 3;
    opts.interpolation = variant->interpolation;
    opts.crop_mode = variant->crop_mode;
    opts.crop_pct = variant->crop_pct;
    return opts;
}

bx_status bx_model_describe(const char *name, bx_model_info *info) {
    bxi_entry entry;
    BXI_TRY(bxi_catalogue_find(name, &entry));
    const bxi_variant *variant = entry.variant;
    bx_preprocess_opts input = bxi_variant_preprocess(variant);
    bxi_net net = {NULL, input.channels, bxi_variant_classes(variant), input.height, input.width};

    bx_module *model = bxi_model_build(&entry, net);
    bx_model_info result = {sizeof result, variant->name, entry.family->name,
                            variant->tag,  net.channels,  net.height,
                            net.width,     net.classes,   bx_module_parameter_count(model)};
    bx_module_free(model);
    return result.parameters ? bxi_write_result(info, &result, sizeof result) : bx_last_status();
}
