/*
 * BXI_KERNEL_DECODE: attention in which each query sees only the first keys, and reads no others. Its inputs
 * have one batch: query [batch..., queries, features], key [batch..., keys, features], value [batch..., keys,
 * values], and i64 counts [batch..., queries, 1] of the keys that are seen, from 0 to `keys`. The result is
 * row-major, and zero for a query that sees nothing.
 */
#ifndef BORAX_CORE_DECODE_H
#define BORAX_CORE_DECODE_H

#include "core/kernel.h"

enum {
    BXI_DECODE_QUERY,
    BXI_DECODE_KEY,
    BXI_DECODE_VALUE,
    BXI_DECODE_COUNTS,
    BXI_DECODE_INPUTS,
};

enum {
    BXI_MOST_DECODED_QUERIES = 16, /* each reads the keys for itself, so more are better off as products */
    BXI_MOST_DECODED_FEATURES = 256,
};

typedef struct bxi_decode_attrs {
    double scale;
} bxi_decode_attrs;

#endif
