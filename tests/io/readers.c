#include "io/readers.h"

#include "core/host.h"
#include "data/boxes/entries.h"
#include "formats/json.h"
#include "formats/parsers.h"
#include "hub/config.h"
#include "image/codecs.h"
#include "models/transformers.h"

#include <borax/onnx.h>

#include <stdlib.h>
#include <string.h>

enum {
    MOST_ELEMENTS = 1 << 16
};

/* Reading every element lets a sanitizer see a view that strays. */
static void use(bx_tensor *x) {
    if (!bxi_failed() && bx_numel(x) <= MOST_ELEMENTS) (void)bxi_read_elements(x);
}

static void parse_weights(bxi_input *input) {
    bx_dict *dict = bx_dict_new();
    if (dict) (void)bxi_parse_weights(input, BX_OPTS(weights, .map = false), dict);
    for (size_t i = 0; i < bx_dict_count(dict) && i < 64 && !bxi_failed(); i++)
        use(bx_dict_get(dict, bx_dict_name(dict, i)));
    bx_dict_free(dict);
}

/* The size picks the options, so that a fuzzer reaches them all. */
static void parse_csv(bxi_input *input) {
    bx_table *table =
        bxi_parse_csv(input, BX_OPTS(csv, .header = input->size % 3, .allow_missing = input->size % 2));
    if (table) use(bx_table_values(table));
    bx_table_free(table);
}

static void parse_config(bxi_input *input) {
    bx_config *config = bxi_parse_config(input);
    (void)bx_config_label(config, bx_config_class_count(config) - 1);
    (void)bx_config_argument(config, bx_config_argument_name(config, 0));
    bx_config_free(config);
}

static void parse_processor(bxi_input *input) {
    json_t *document = NULL;
    bx_preprocess_opts preprocess;
    if (bxi_config_parse_json(input, &document)) return;
    bx_config *config = bx_config_new("onnx", 0);
    const json_t *labels = json_object_get(document, "id2label");
    if (config && labels) (void)bxi_config_parse_labels(config, input, labels);
    if (config && !bxi_parse_image_processor(input, document, &preprocess))
        (void)bx_config_set_preprocess(config, &preprocess);
    bx_config_free(config);
    json_decref(document);
}

static void parse_transformers(bxi_input *input) {
    const bxi_key_table *keys;
    bx_config_free(bxi_parse_model_config(input, &keys));
}

static void parse_npy(bxi_input *input) {
    bx_tensor *x = NULL;
    if (bxi_parse_npy_or_npz(input, &x) == BX_OK) use(x);
}

static void parse_idx(bxi_input *input) {
    bx_tensor *x = NULL;
    if (bxi_parse_idx(input, &x) == BX_OK) use(x);
}

static void parse_exif(bxi_input *input) {
    (void)bxi_exif_orientation(input->data, input->size);
    (void)bxi_xmp_orientation(input->data, input->size);
    (void)bxi_read_png_text(&(bxi_decoding){input});
}

static void parse_image(bxi_input *input) {
    bx_tensor *image = bx_decode_image(input->data, input->size,
                                       BX_OPTS(decode_image, .max_pixels = MOST_ELEMENTS,
                                               .pixels = input->size % 2 ? BX_PIXELS_DEEP : BX_PIXELS_RGB));
    use(bx_preprocess(image,
                      BX_OPTS(preprocess, .height = 5, .depth = bx_dtype_of(image) == BX_I32 ? 16 : 8)));
}

static void parse_onnx(bxi_input *input) {
    bx_module_free(bx_onnx_decode(input->data, input->size, NULL));
}

static void parse_coco(bxi_input *input) {
    bxi_box_entries entries = {0};
    (void)bxi_parse_coco(input, &entries);
    bxi_box_entries_clear(&entries);
}

static void parse_voc(bxi_input *input) {
    bxi_box_entries entries = {0};
    (void)bxi_parse_voc(input, &entries);
    bxi_box_entries_clear(&entries);
}

static void parse_yolo(bxi_input *input) {
    bxi_yolo_config config = {0};
    (void)bxi_parse_yolo_config(input, &config);
    bxi_yolo_config_clear(&config);
}

static void parse_yolo_labels(bxi_input *input) {
    bxi_box_entry entry = {0};
    (void)bxi_parse_yolo_labels(input, &(bxi_yolo_config){.names.count = 3, .has_keypoints = input->size % 2},
                                &entry);
    free(entry.boxes);
}

static void parse(const char *format, bxi_input *input) {
    static const struct {
        const char *format;
        void (*parse)(bxi_input *input);
    } parsers[] = {{"safetensors", parse_weights},
                   {"torch", parse_weights},
                   {"npy", parse_npy},
                   {"idx", parse_idx},
                   {"csv", parse_csv},
                   {"config", parse_config},
                   {"processor", parse_processor},
                   {"transformers", parse_transformers},
                   {"shards", parse_weights},
                   {"exif", parse_exif},
                   {"coco", parse_coco},
                   {"voc", parse_voc},
                   {"yolo", parse_yolo},
                   {"yolo_labels", parse_yolo_labels},
                   {"image", parse_image},
                   {"onnx", parse_onnx}};
    size_t i = 0;
    while (i < BXI_COUNT(parsers) && strcmp(parsers[i].format, format) != 0) i++;
    if (i < BXI_COUNT(parsers))
        parsers[i].parse(input);
    else
        bxi_raise(BX_ERROR_ARGUMENT, "there is no parser for %s", format);
}

bx_status parse_as(const char *format, const void *data, size_t size, char *message, size_t capacity) {
    bxi_input input = bxi_memory_input("input", data, size);
    bx_scope attempt = bxi_attempt_begin();
    parse(format, &input);
    return bxi_attempt_end(attempt, message, capacity);
}
