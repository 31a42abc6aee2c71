/* The parsers behind the public readers, for input from memory too. Call them inside a scope. */
#ifndef BORAX_FORMATS_PARSERS_H
#define BORAX_FORMATS_PARSERS_H

#include "formats/input.h"

#include <borax/hub.h>

bx_status bxi_parse_npy(bxi_input *input, bx_tensor **result);
bx_status bxi_parse_npy_or_npz(bxi_input *input, bx_tensor **result); /* an .npz must hold one array */
bx_status bxi_parse_idx(bxi_input *input, bx_tensor **result);

/* NULL on failure. */
bx_table *bxi_parse_csv(bxi_input *input, const bx_csv_opts *opts);

/* Whether it is a zip archive that starts with an npy file. */
bool bxi_is_npz(const bxi_input *input);

/* These add to `dict`. Only a file can be mapped. `opts` is this version's, and not NULL. */
bx_status bxi_parse_weights(bxi_input *input, const bx_weights_opts *opts, bx_dict *dict);
bx_status bxi_parse_torch(bxi_input *input, const char *entry, bx_dict *dict);
bx_status bxi_parse_npz(bxi_input *input, const char *entry, bx_dict *dict);
bx_status bxi_parse_safetensors(bxi_input *input, bool map, bx_dict *dict);

/* NULL on failure. */
bx_config *bxi_parse_config(bxi_input *input);

#endif
