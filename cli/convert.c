/* borax convert */
#include "cli.h"

static void convert_weights(const char *in, const char *out, const char *entry) {
    bx_dict *weights = bx_read_weights(in, BX_OPTS(weights, .entry = entry));
    /* Hugging Face's loaders look for this. */
    if (weights && bx_dict_set_metadata(weights, "format", "pt") == BX_OK)
        bx_write_safetensors(out, weights, NULL);
    bx_dict_free(weights);
}

static bx_tensor *read_npz_array(const char *path, const char *entry) {
    if (!entry) return bx_read_npy(path, NULL);
    bx_dict *arrays = bx_read_weights(path, BX_OPTS(weights, .entry = entry));
    bx_tensor *array = bx_dict_get(arrays, entry);
    bx_dict_free(arrays);
    return array;
}

static void write_array(const char *path, bx_tensor *array, const reading_flags *flags) {
    if (has_extension(path, ".npy"))
        bx_write_npy(path, array, NULL);
    else if (has_extension(path, ".csv .tsv"))
        bx_write_csv(path, array, NULL, BX_OPTS(csv, .delimiter = has_extension(path, ".tsv") ? '\t' : ','));
    else
        bx_write_image(
            path, array,
            BX_OPTS(encode_image, .depth = flags->pixels && bx_dtype_of(array) == BX_I32 ? 16 : 8));
}

/* Failure is left in the scope. */
static int convert(const command *self, int argc, char **argv) {
    const char *entry = NULL;
    reading_flags flags = {0};
    const option options[] = {
        {"entry", "KEY", "the part of a checkpoint to take, such as state_dict_ema, or an array of an .npz",
         .text = &entry},
        READING_OPTIONS(&flags),
        {0},
    };
    arguments given = parse_arguments(self, options, argc, argv);
    const char *in = given.operands.items[0], *out = given.operands.items[1];
    if (check_not_input(out, in) != BX_OK) return fail_with_last_error();

    bool takes_one_array = has_extension(in, ".npz") && !has_extension(out, ".safetensors");
    if (has_extension(in, WEIGHT_EXTENSIONS) && !takes_one_array) {
        if (!has_extension(out, ".safetensors"))
            exit_with_usage(self, "weights convert to .safetensors, not to %s", out);
        convert_weights(in, out, entry);
        return STATUS_DONE;
    }
    if (entry && !takes_one_array)
        exit_with_usage(self, "--entry is for PyTorch checkpoints and .npz files, not %s", in);
    if (!has_extension(out, ".npy .csv .tsv .png .jpg .jpeg"))
        exit_with_usage(self, "an array converts to .npy, .csv, .tsv, .png or .jpg, not to %s", out);
    bx_tensor *array = takes_one_array ? read_npz_array(in, entry) : read_array(self, in, &flags);
    if (!array)
        exit_with_usage(
            self, "%s is not an image, and its extension is not that of a table, an array or weights", in);
    if (bx_status_of(array) == BX_OK) write_array(out, array, &flags);
    return STATUS_DONE;
}

const command convert_command = {
    .name = "convert",
    .summary = "convert images, tables, arrays and weights",
    .usage = "[OPTION...] IN OUT",
    .description =
        "Converts by extension:\n"
        "  an image to .npy         u8, height x width x 3, upright; .png and .jpg go the other way\n"
        "  .csv or .npy to either   CSV numbers become f64, rows x columns, without the header\n"
        "  .npz to .npy or .csv     its only array, or the one that --entry names; .safetensors takes all\n"
        "  .pth to .safetensors     nothing in the checkpoint is executed",
    .least_operands = 2,
    .most_operands = 2,
    .run = convert,
};
