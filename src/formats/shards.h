/* The index of a checkpoint that is split over several files, such as model.safetensors.index.json. */
#ifndef BORAX_FORMATS_SHARDS_H
#define BORAX_FORMATS_SHARDS_H

#include "base/string_list.h"
#include "formats/input.h"

bool bxi_is_shard_index(const bxi_input *input);

/* Adds the names of the files, which lie beside the index. */
bx_status bxi_list_shards(const char *path, bx_strings *files);

/* Adds the tensors of them all to `dict`. */
bx_status bxi_parse_shards(const bxi_input *index, bool map, bx_dict *dict);

#endif
