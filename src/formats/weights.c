/* Opening a file of named tensors, and telling its format by content. */
#include "base/options.h"
#include "base/scope.h"
#include "formats/parsers.h"
#include "formats/shards.h"

#include <string.h>

enum {
    TAR_MAGIC_OFFSET = 257,
    PICKLE_START = 0x80
};

bx_status bxi_parse_weights(bxi_input *input, const bx_weights_opts *opts, bx_dict *dict) {
    uint8_t start[TAR_MAGIC_OFFSET + 8] = {0};
    BXI_TRY(bxi_input_read(input, 0, start, input->size < sizeof start ? input->size : sizeof start));
    /* A header's length can start like either of PyTorch's forms, but then zeros and JSON follow. */
    bool has_header = memcmp(start + 4, "\0\0\0\0", 4) == 0 && start[8] && strchr("{ \t\r\n", start[8]);
    if (!has_header && bxi_is_npz(input)) return bxi_parse_npz(input, opts->entry, dict);
    if (!has_header && (memcmp(start, "PK\3\4", 4) == 0 || start[0] == PICKLE_START))
        return bxi_parse_torch(input, opts->entry, dict);
    if (!has_header && memcmp(start + TAR_MAGIC_OFFSET, "ustar", 5) == 0)
        return bxi_unsupported(input, "it is a tar archive, as PyTorch's first releases wrote: load it in "
                                      "PyTorch and save it again");
    if (opts->entry && *opts->entry)
        return bxi_fail(BX_ERROR_INDEX, "%s: it has no entry \"%s\", as it is not a PyTorch checkpoint",
                        input->name, opts->entry);
    if (bxi_is_shard_index(input)) return bxi_parse_shards(input, opts->map, dict);
    return bxi_parse_safetensors(input, opts->map, dict);
}

static bx_status parse_only_safetensors(bxi_input *input, const bx_weights_opts *opts, bx_dict *dict) {
    return bxi_parse_safetensors(input, opts->map, dict);
}

static bx_dict *read_dict(const char *path, const bx_weights_opts *opts,
                          bx_status (*parse)(bxi_input *, const bx_weights_opts *, bx_dict *)) {
    bx_dict *dict = bx_dict_new();
    if (!dict) return NULL;
    bx_scope scope = bx_scope_begin();
    bxi_input input;
    if (bxi_input_open(&input, path) == BX_OK) (void)parse(&input, opts, dict);
    bxi_input_close(&input);
    if (bxi_scope_finish(scope) == BX_OK) return dict;
    bx_dict_free(dict);
    return NULL;
}

bx_dict *bx_read_weights(const char *path, const bx_weights_opts *opts) {
    bx_weights_opts options;
    return BXI_READ_OPTIONS(options, opts) == BX_OK ? read_dict(path, &options, bxi_parse_weights) : NULL;
}

bx_dict *bx_read_safetensors(const char *path, const bx_safetensors_opts *opts) {
    bx_safetensors_opts options;
    if (BXI_READ_OPTIONS(options, opts) != BX_OK) return NULL;
    return read_dict(path, BX_OPTS(weights, .map = options.map), parse_only_safetensors);
}
