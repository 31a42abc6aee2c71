/* NumPy's .npz: a zip archive with a NAME.npy for each array. */
#include "base/text.h"
#include "formats/parsers.h"
#include "formats/zip.h"

#include <stdlib.h>
#include <string.h>

#define EXTENSION ".npy"

enum {
    /* In the header that starts an archive. */
    NAME_LENGTH_OFFSET = 26,
    NAME_OFFSET = 30
};

bool bxi_is_npz(const bxi_input *input) {
    uint8_t header[NAME_OFFSET];
    char ending[sizeof EXTENSION] = "";
    if (bxi_input_try_read(input, 0, header, sizeof header) || memcmp(header, "PK\3\4", 4) != 0) return false;
    size_t name_end = NAME_OFFSET + bxi_load_unsigned(header + NAME_LENGTH_OFFSET, 2, false);
    return !bxi_input_try_read(input, name_end - strlen(EXTENSION), ending, strlen(EXTENSION)) &&
           strcmp(ending, EXTENSION) == 0;
}

/* The length of the array's name, or 0 for a file that is no array. */
static int array_name_length(const char *file) {
    size_t length = strlen(file), ending = strlen(EXTENSION);
    return length > ending && strcmp(file + length - ending, EXTENSION) == 0 ? (int)(length - ending) : 0;
}

static bx_status add_array(const bxi_input *input, bxi_zip *zip, const char *file, const char *name,
                           bx_dict *dict) {
    bxi_input array;
    bx_tensor *value = NULL;
    if (bx_dict_has(dict, name)) return bxi_damaged(input, "it has two arrays named \"%s\"", name);
    BXI_TRY(bxi_zip_select(zip, file, &array));
    char *title = bxi_format("%s: \"%s\"", input->name, name);
    array.name = title;
    bx_status status = title ? bxi_parse_npy(&array, &value) : BX_ERROR_MEMORY;
    free(title);
    BXI_TRY(status);
    BXI_TRY(bxi_zip_verify(zip));
    return bx_dict_set(dict, name, value);
}

static bx_status add_arrays(const bxi_input *input, bxi_zip *zip, const char *entry, bx_dict *dict) {
    const char *file = NULL;
    for (size_t i = 0; (file = bxi_zip_name(zip, i)); i++) {
        if (!array_name_length(file)) continue;
        char *name = bxi_format("%.*s", array_name_length(file), file);
        if (!name) return BX_ERROR_MEMORY;
        bx_status status =
            !entry || strcmp(name, entry) == 0 ? add_array(input, zip, file, name, dict) : BX_OK;
        free(name);
        BXI_TRY(status);
    }
    if (!entry || bx_dict_has(dict, entry)) return BX_OK;
    return bxi_fail(BX_ERROR_INDEX, "%s: it has no array \"%s\"", input->name, entry);
}

bx_status bxi_parse_npz(bxi_input *input, const char *entry, bx_dict *dict) {
    bxi_zip *zip = NULL;
    bx_status status = bxi_zip_open(input, &zip);
    if (status == BX_OK) status = add_arrays(input, zip, entry && *entry ? entry : NULL, dict);
    bxi_zip_close(zip);
    return status;
}

static bx_status read_lone_array(const bxi_input *input, bxi_zip *zip, bx_tensor **result) {
    const char *first = bxi_zip_name(zip, 0), *second = bxi_zip_name(zip, 1);
    if (!first) return bxi_damaged(input, "it holds no array");
    if (second)
        return bxi_unsupported(
            input,
            "it holds several arrays, such as \"%.*s\" and \"%.*s\": choose an entry, or read it as weights",
            array_name_length(first), first, array_name_length(second), second);
    bxi_input array;
    BXI_TRY(bxi_zip_select(zip, first, &array));
    BXI_TRY(bxi_parse_npy(&array, result));
    return bxi_zip_verify(zip);
}

bx_status bxi_parse_npy_or_npz(bxi_input *input, bx_tensor **result) {
    if (!bxi_is_npz(input)) return bxi_parse_npy(input, result);
    bxi_zip *zip = NULL;
    bx_status status = bxi_zip_open(input, &zip);
    if (status == BX_OK) status = read_lone_array(input, zip, result);
    bxi_zip_close(zip);
    return status;
}
