/* Numbers as files store them, and their way into and out of tensors. */
#ifndef BORAX_FORMATS_ELEMENTS_H
#define BORAX_FORMATS_ELEMENTS_H

#include "formats/input.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Borax reads and writes tensors in the host's byte order, which must be little-endian"
#endif

typedef struct bxi_encoding {
    char kind; /* NumPy's letters f, c, i, u and b, or B for bfloat16 */
    size_t size;
    bool big_endian;
} bxi_encoding;

bxi_encoding bxi_encoding_of(bx_dtype dtype);

/* The narrowest dtype for such numbers, or BX_DTYPE_DEFAULT if there is none. */
bx_dtype bxi_encoding_dtype(bxi_encoding encoding);

/* Whether the stored bytes are already valid elements of that dtype. */
bool bxi_encoding_is_native(bxi_encoding encoding);

/* The bytes that an array takes in a file. False if the shape is negative or too large for a tensor. */
bool bxi_encoded_bytes(bxi_encoding encoding, const bx_shape *shape, size_t *bytes);

/* The tensors below are row-major, on the CPU, and belong to the innermost scope. */

/* One whose elements the caller fills in through `*data`. */
bx_status bxi_host_tensor(bx_dtype dtype, const bx_shape *shape, bx_tensor **tensor, void **data);

/* One made from `data`, which came from bxi_malloc. Takes it, even on failure. */
bx_status bxi_adopt_elements(void *data, bx_dtype dtype, const bx_shape *shape, bx_tensor **tensor);

/* One read from the input. A value that its dtype cannot hold exactly is an error. */
bx_status bxi_decode_elements(const bxi_input *input, size_t offset, bxi_encoding encoding,
                              const bx_shape *shape, bx_tensor **tensor);

/* The row-major elements of any tensor, valid while it lives and until the innermost scope ends. */
bx_status bxi_host_elements(bx_tensor *x, const void **data, size_t *bytes);

#endif
