/* Python's pickle, read as data. Classes and calls are recorded by name, and never looked up or run. */
#ifndef BORAX_FORMATS_PICKLE_H
#define BORAX_FORMATS_PICKLE_H

#include "formats/input.h"

typedef enum bxi_py_kind {
    BXI_PY_NONE,
    BXI_PY_BOOL,
    BXI_PY_INTEGER,
    BXI_PY_REAL,
    BXI_PY_TEXT,
    BXI_PY_UNREAD,     /* bytes, long text, or an integer over 64 bits */
    BXI_PY_SEQUENCE,   /* a tuple, list or set */
    BXI_PY_DICT,       /* its items are keys and values in turn */
    BXI_PY_GLOBAL,     /* its text is "module.name" */
    BXI_PY_CALL,       /* `target` applied to `arguments`, with any `state` given to the result */
    BXI_PY_PERSISTENT, /* `target` identifies something stored outside the pickle */
} bxi_py_kind;

#define BXI_PY_MAX_TEXT 1024
#define BXI_PY_MAX_BYTES ((size_t)512 << 20)

/* Values may be shared, and may form cycles. They are kept small, as one byte of a file can make one. */
typedef struct bxi_py {
    bxi_py_kind kind;
    uint32_t count; /* of `items` */
    union {
        int64_t integer;
        double real;
        char *text;
        struct bxi_py **items;
        struct bxi_py *target;
    };
    union {
        size_t capacity; /* of `items` */
        struct bxi_py *arguments;
    };
    struct bxi_py *state;
} bxi_py;

typedef struct bxi_py_block {
    struct bxi_py_block *older;
    size_t count;
    bxi_py values[256];
} bxi_py_block;

/* Owns the values of one or more pickles, which share the limits. Starts zeroed. */
typedef struct bxi_py_heap {
    bxi_py_block *newest;
    size_t instructions, bytes;
} bxi_py_heap;

/* Reads the pickle, of protocol 1 to 5, that starts at `*offset`, and moves `*offset` past it. */
bx_status bxi_unpickle(const bxi_input *input, size_t *offset, bxi_py_heap *heap, bxi_py **root);

void bxi_py_heap_clear(bxi_py_heap *heap);

/* The queries take NULL, and give NULL, "" or false where the value is of another kind. */

const bxi_py *bxi_py_item(const bxi_py *sequence, size_t index);
const char *bxi_py_text(const bxi_py *value);
bool bxi_py_integer(const bxi_py *value, int64_t *integer);

/* The name of a global, or of the global that a call applies. */
const char *bxi_py_name(const bxi_py *value);

#endif
