/* A stack machine for pickle's instructions, which builds values where Python's would build objects. */
#include "formats/pickle.h"

#include "base/memory.h"
#include "base/object.h"

#include <string.h>

enum {
    /* A tensor takes about 35 instructions and 1 KB. */
    MAX_INSTRUCTIONS = 1 << 22,
    MAX_HEAP_BYTES = 64 << 20,
    ALLOCATION_OVERHEAD = 32,
    MAX_NAME = 256,
    NEWEST_PROTOCOL = 5
};

typedef struct machine {
    const bxi_input *input;
    bxi_py_heap *heap;
    size_t start, offset;
    bxi_input_buffer buffer;
    bxi_py stack; /* a NULL item is a mark */
    bxi_py memo;  /* by the pickle's own indices; NULL where there is none */
} machine;

static bx_status malformed(const machine *m) {
    return bxi_damaged(m->input, "its pickle is damaged before byte %zu", m->offset);
}

/* ---- Bytes ---- */

static bx_status skip(machine *m, uint64_t count) {
    if (count > m->input->size - m->offset)
        return bxi_damaged(m->input, "the file is cut short inside its pickle");
    m->offset += count;
    return m->offset - m->start <= BXI_PY_MAX_BYTES
               ? BX_OK
               : bxi_unsupported(m->input, "its pickle is over the limit of 512 MiB");
}

static bx_status take(machine *m, void *data, size_t count) {
    BXI_TRY(skip(m, count));
    return bxi_input_take(&m->buffer, m->offset - count, data, count);
}

static bx_status take_unsigned(machine *m, size_t width, bool big_endian, uint64_t *number) {
    uint8_t bytes[sizeof *number] = {0};
    BXI_TRY(take(m, bytes, width));
    *number = bxi_load_unsigned(bytes, width, big_endian);
    return BX_OK;
}

/* Lines are rare, and a character costs as much as an instruction does. */
static bx_status take_line(machine *m, char line[MAX_NAME]) {
    for (size_t length = 0; length < MAX_NAME; length++, m->heap->instructions++) {
        BXI_TRY(take(m, &line[length], 1));
        if (line[length] != '\n') continue;
        line[length] = '\0';
        return BX_OK;
    }
    return malformed(m);
}

/* ---- The stack ---- */

/* Counts memory that is about to be taken. */
static bx_status charge(machine *m, size_t bytes) {
    m->heap->bytes += bytes + ALLOCATION_OVERHEAD;
    return m->heap->bytes <= MAX_HEAP_BYTES
               ? BX_OK
               : bxi_unsupported(m->input, "its pickle holds more than the limit of 64 MiB of objects");
}

/* Most containers are tuples, which get all their items at once, and so no spare room. */
static bx_status make_room(machine *m, bxi_py *container, size_t count) {
    if (count <= container->capacity) return BX_OK;
    size_t capacity = container->capacity + container->capacity / 2;
    if (capacity < count) capacity = count;
    BXI_TRY(charge(m, (capacity - container->capacity) * sizeof(bxi_py *)));
    bxi_py **items = bxi_realloc(container->items, capacity * sizeof(bxi_py *));
    if (!items) return BX_ERROR_MEMORY;
    container->items = items;
    container->capacity = capacity;
    return BX_OK;
}

static bx_status append(machine *m, bxi_py *container, bxi_py *const *items, size_t count) {
    BXI_TRY(make_room(m, container, container->count + count));
    for (size_t i = 0; i < count; i++) container->items[container->count++] = items[i];
    return BX_OK;
}

static bx_status push(machine *m, bxi_py *value) {
    return append(m, &m->stack, &value, 1);
}

static bx_status create(machine *m, bxi_py value, bxi_py **stored) {
    bxi_py_block *block = m->heap->newest;
    if (!block || block->count == BXI_COUNT(block->values)) {
        BXI_TRY(charge(m, sizeof *block));
        if (!(block = bxi_malloc(sizeof *block))) return BX_ERROR_MEMORY;
        block->older = m->heap->newest;
        block->count = 0;
        m->heap->newest = block;
    }
    *stored = &block->values[block->count++];
    **stored = value;
    return BX_OK;
}

static bx_status push_new(machine *m, bxi_py value) {
    bxi_py *stored = NULL;
    BXI_TRY(create(m, value, &stored));
    return push(m, stored);
}

static bx_status push_text(machine *m, bxi_py_kind kind, const char *text) {
    bxi_py *stored = NULL;
    BXI_TRY(charge(m, strlen(text)));
    BXI_TRY(create(m, (bxi_py){kind}, &stored));
    stored->text = bxi_strdup(text);
    return stored->text ? push(m, stored) : BX_ERROR_MEMORY;
}

static bx_status peek(const machine *m, bxi_py **value) {
    *value = m->stack.count ? m->stack.items[m->stack.count - 1] : NULL;
    return *value ? BX_OK : malformed(m);
}

static bx_status pop(machine *m, bxi_py **value) {
    BXI_TRY(peek(m, value));
    m->stack.count--;
    return BX_OK;
}

/* Values taken off the stack, which stay where they were until the next push. */
typedef struct group {
    bxi_py **items;
    size_t count;
} group;

#define TO_MARK SIZE_MAX

static bx_status pop_group(machine *m, size_t count, group *popped) {
    bxi_py *stack = &m->stack;
    size_t found = 0;
    while (found < count && found < stack->count && stack->items[stack->count - 1 - found]) found++;
    if (count == TO_MARK ? found == stack->count : found < count) return malformed(m);
    *popped = (group){found ? stack->items + stack->count - found : NULL, found};
    stack->count -= found + (count == TO_MARK);
    return BX_OK;
}

/* ---- Instructions ---- */

static bx_status push_integer(machine *m, size_t width, bool is_signed) {
    uint64_t bits = 0;
    BXI_TRY(take_unsigned(m, width, false, &bits));
    if (is_signed && width && width < sizeof bits && bits >> (8 * width - 1)) bits |= UINT64_MAX << 8 * width;
    return push_new(m, (bxi_py){BXI_PY_INTEGER, .integer = (int64_t)bits});
}

/* Python 2 writes integers over 32 bits as text, and protocol 1 does so for bools too. */
static bx_status push_decimal(machine *m) {
    char line[MAX_NAME], *end = NULL;
    BXI_TRY(take_line(m, line));
    int64_t value = strtoll(line, &end, 10);
    if (end == line) return malformed(m);
    if (value == INT64_MAX || value == INT64_MIN) return push_new(m, (bxi_py){BXI_PY_UNREAD});
    return push_new(
        m, (bxi_py){line[0] == '0' && end == line + 2 ? BXI_PY_BOOL : BXI_PY_INTEGER, .integer = value});
}

static bx_status push_real(machine *m) {
    uint64_t bits = 0;
    bxi_py value = {BXI_PY_REAL};
    BXI_TRY(take_unsigned(m, sizeof bits, true, &bits));
    memcpy(&value.real, &bits, sizeof bits);
    return push_new(m, value);
}

/* Text, bytes or a long integer, after a length of `width` bytes. */
static bx_status push_counted(machine *m, size_t width, bxi_py_kind kind) {
    uint64_t length = 0;
    BXI_TRY(take_unsigned(m, width, false, &length));
    if (kind == BXI_PY_INTEGER && length <= sizeof(int64_t)) return push_integer(m, length, true);
    if (kind != BXI_PY_TEXT || length > BXI_PY_MAX_TEXT) {
        BXI_TRY(skip(m, length));
        return push_new(m, (bxi_py){BXI_PY_UNREAD});
    }
    char text[BXI_PY_MAX_TEXT + 1];
    text[length] = '\0';
    BXI_TRY(take(m, text, length));
    return push_text(m, BXI_PY_TEXT, text);
}

static bx_status push_name(machine *m, const char *module, const char *name) {
    if (!module || !name) return malformed(m);
    char text[MAX_NAME];
    (void)snprintf(text, sizeof text, "%.100s.%.100s", module, name);
    return push_text(m, BXI_PY_GLOBAL, text);
}

static bx_status push_global(machine *m) {
    char module[MAX_NAME], name[MAX_NAME];
    BXI_TRY(take_line(m, module));
    BXI_TRY(take_line(m, name));
    return push_name(m, module, name);
}

static bx_status push_stack_global(machine *m) {
    group names;
    BXI_TRY(pop_group(m, 2, &names));
    return push_name(m, bxi_py_text(names.items[0]), bxi_py_text(names.items[1]));
}

static bx_status push_container(machine *m, bxi_py_kind kind, size_t count) {
    group parts;
    BXI_TRY(pop_group(m, count, &parts));
    if (kind == BXI_PY_DICT && parts.count % 2) return malformed(m);
    bxi_py *container = NULL;
    BXI_TRY(create(m, (bxi_py){kind}, &container));
    BXI_TRY(append(m, container, parts.items, parts.count));
    return push(m, container);
}

/* Appends items, or sets pairs, in the container under them. What a call gave is never read, so it keeps
 * none. */
static bx_status extend(machine *m, bxi_py_kind kind, size_t count) {
    group parts;
    bxi_py *container = NULL;
    BXI_TRY(pop_group(m, count, &parts));
    BXI_TRY(peek(m, &container));
    if ((container->kind != kind && container->kind != BXI_PY_CALL) ||
        (kind == BXI_PY_DICT && parts.count % 2))
        return malformed(m);
    return container->kind == kind ? append(m, container, parts.items, parts.count) : BX_OK;
}

/* Python 2 passes an ordered dictionary its pairs; Python 3 sets them afterwards. */
static bx_status push_dictionary(machine *m, const bxi_py *pairs) {
    bxi_py *dictionary = NULL;
    BXI_TRY(create(m, (bxi_py){BXI_PY_DICT}, &dictionary));
    for (size_t i = 0; bxi_py_item(pairs, i); i++) {
        const bxi_py *pair = bxi_py_item(pairs, i);
        if (!bxi_py_item(pair, 1)) return malformed(m);
        BXI_TRY(append(m, dictionary, pair->items, 2));
    }
    return push(m, dictionary);
}

static bx_status push_call(machine *m, size_t operands) {
    group call;
    BXI_TRY(pop_group(m, operands, &call));
    bxi_py *target = call.items[0], *arguments = call.items[1];
    const char *name = bxi_py_name(target);
    if (!strcmp(name, "collections.OrderedDict") || !strcmp(name, "collections.defaultdict"))
        return push_dictionary(m, bxi_py_item(arguments, 0));
    if (!strcmp(name, "torch.Size") && bxi_py_item(arguments, 0)) return push(m, arguments->items[0]);
    return push_new(m, (bxi_py){BXI_PY_CALL, .target = target, .arguments = arguments});
}

static bx_status push_persistent(machine *m) {
    bxi_py *identity = NULL;
    BXI_TRY(pop(m, &identity));
    return push_new(m, (bxi_py){BXI_PY_PERSISTENT, .target = identity});
}

static bx_status set_state(machine *m) {
    bxi_py *state = NULL, *object = NULL;
    BXI_TRY(pop(m, &state));
    BXI_TRY(peek(m, &object));
    object->state = state;
    return BX_OK;
}

/* Without a `width` the index is the next one. */
static bx_status remember(machine *m, size_t width) {
    uint64_t index = m->memo.count;
    bxi_py *value = NULL;
    if (width) BXI_TRY(take_unsigned(m, width, false, &index));
    BXI_TRY(peek(m, &value));
    BXI_TRY(make_room(m, &m->memo, index + 1));
    while (m->memo.count <= index) m->memo.items[m->memo.count++] = NULL;
    m->memo.items[index] = value;
    return BX_OK;
}

static bx_status recall(machine *m, size_t width) {
    uint64_t index = 0;
    BXI_TRY(take_unsigned(m, width, false, &index));
    return index < m->memo.count && m->memo.items[index] ? push(m, m->memo.items[index]) : malformed(m);
}

static bx_status check_protocol(machine *m) {
    uint8_t protocol = 0;
    BXI_TRY(take(m, &protocol, 1));
    return protocol <= NEWEST_PROTOCOL
               ? BX_OK
               : bxi_unsupported(m->input, "pickle protocol %d is not known", protocol);
}

/* The comments give the instructions' names in Python's pickletools. */
static bx_status step(machine *m, uint8_t code) {
    group dropped;
    switch (code) {
    case 0x80: return check_protocol(m);                           /* PROTO */
    case 0x95: return skip(m, 8);                                  /* FRAME */
    case '(': return push(m, NULL);                                /* MARK */
    case '0': return pop_group(m, 1, &dropped);                    /* POP */
    case '1': return pop_group(m, TO_MARK, &dropped);              /* POP_MARK */
    case 'N': return push_new(m, (bxi_py){BXI_PY_NONE});           /* NONE */
    case 0x88: return push_new(m, (bxi_py){BXI_PY_BOOL, 0, {1}});  /* NEWTRUE */
    case 0x89: return push_new(m, (bxi_py){BXI_PY_BOOL});          /* NEWFALSE */
    case 'K': return push_integer(m, 1, false);                    /* BININT1 */
    case 'M': return push_integer(m, 2, false);                    /* BININT2 */
    case 'J': return push_integer(m, 4, true);                     /* BININT */
    case 'I':                                                      /* INT */
    case 'L': return push_decimal(m);                              /* LONG */
    case 0x8a: return push_counted(m, 1, BXI_PY_INTEGER);          /* LONG1 */
    case 0x8b: return push_counted(m, 4, BXI_PY_INTEGER);          /* LONG4 */
    case 'G': return push_real(m);                                 /* BINFLOAT */
    case 'U':                                                      /* SHORT_BINSTRING */
    case 0x8c: return push_counted(m, 1, BXI_PY_TEXT);             /* SHORT_BINUNICODE */
    case 'T':                                                      /* BINSTRING */
    case 'X': return push_counted(m, 4, BXI_PY_TEXT);              /* BINUNICODE */
    case 'C': return push_counted(m, 1, BXI_PY_UNREAD);            /* SHORT_BINBYTES */
    case 'B': return push_counted(m, 4, BXI_PY_UNREAD);            /* BINBYTES */
    case 0x8d:                                                     /* BINUNICODE8 */
    case 0x8e:                                                     /* BINBYTES8 */
    case 0x96: return push_counted(m, 8, BXI_PY_UNREAD);           /* BYTEARRAY8 */
    case ')':                                                      /* EMPTY_TUPLE */
    case ']':                                                      /* EMPTY_LIST */
    case 0x8f: return push_container(m, BXI_PY_SEQUENCE, 0);       /* EMPTY_SET */
    case 0x85: return push_container(m, BXI_PY_SEQUENCE, 1);       /* TUPLE1 */
    case 0x86: return push_container(m, BXI_PY_SEQUENCE, 2);       /* TUPLE2 */
    case 0x87: return push_container(m, BXI_PY_SEQUENCE, 3);       /* TUPLE3 */
    case 't':                                                      /* TUPLE */
    case 'l':                                                      /* LIST */
    case 0x91: return push_container(m, BXI_PY_SEQUENCE, TO_MARK); /* FROZENSET */
    case '}': return push_container(m, BXI_PY_DICT, 0);            /* EMPTY_DICT */
    case 'd': return push_container(m, BXI_PY_DICT, TO_MARK);      /* DICT */
    case 'a': return extend(m, BXI_PY_SEQUENCE, 1);                /* APPEND */
    case 'e':                                                      /* APPENDS */
    case 0x90: return extend(m, BXI_PY_SEQUENCE, TO_MARK);         /* ADDITEMS */
    case 's': return extend(m, BXI_PY_DICT, 2);                    /* SETITEM */
    case 'u': return extend(m, BXI_PY_DICT, TO_MARK);              /* SETITEMS */
    case 'c': return push_global(m);                               /* GLOBAL */
    case 0x93: return push_stack_global(m);                        /* STACK_GLOBAL */
    case 'R':                                                      /* REDUCE */
    case 0x81: return push_call(m, 2);                             /* NEWOBJ */
    case 0x92: return push_call(m, 3);                             /* NEWOBJ_EX */
    case 'b': return set_state(m);                                 /* BUILD */
    case 'Q': return push_persistent(m);                           /* BINPERSID */
    case 0x94: return remember(m, 0);                              /* MEMOIZE */
    case 'q': return remember(m, 1);                               /* BINPUT */
    case 'r': return remember(m, 4);                               /* LONG_BINPUT */
    case 'h': return recall(m, 1);                                 /* BINGET */
    case 'j': return recall(m, 4);                                 /* LONG_BINGET */
    default: return malformed(m);
    }
}

static bx_status run(machine *m, bxi_py **root) {
    while (++m->heap->instructions <= MAX_INSTRUCTIONS) {
        uint8_t code = 0;
        BXI_TRY(take(m, &code, 1));
        if (code == '.') return pop(m, root);
        BXI_TRY(step(m, code));
    }
    return bxi_unsupported(m->input, "its pickle is over the limit of %d instructions", MAX_INSTRUCTIONS);
}

bx_status bxi_unpickle(const bxi_input *input, size_t *offset, bxi_py_heap *heap, bxi_py **root) {
    machine m = {input, heap, *offset, *offset, {input}};
    bx_status status = run(&m, root);
    *offset = m.offset;
    free(m.stack.items);
    free(m.memo.items);
    return status;
}

void bxi_py_heap_clear(bxi_py_heap *heap) {
    while (heap->newest) {
        bxi_py_block *block = heap->newest;
        heap->newest = block->older;
        for (const bxi_py *value = block->values; value < block->values + block->count; value++) {
            if (value->kind == BXI_PY_TEXT || value->kind == BXI_PY_GLOBAL) free(value->text);
            if (value->kind == BXI_PY_SEQUENCE || value->kind == BXI_PY_DICT) free(value->items);
        }
        free(block);
    }
}

const bxi_py *bxi_py_item(const bxi_py *sequence, size_t index) {
    return sequence && sequence->kind == BXI_PY_SEQUENCE && index < sequence->count ? sequence->items[index]
                                                                                    : NULL;
}

const char *bxi_py_text(const bxi_py *value) {
    return value && value->kind == BXI_PY_TEXT ? value->text : NULL;
}

bool bxi_py_integer(const bxi_py *value, int64_t *integer) {
    if (!value || value->kind != BXI_PY_INTEGER) return false;
    *integer = value->integer;
    return true;
}

const char *bxi_py_name(const bxi_py *value) {
    if (value && value->kind == BXI_PY_CALL) value = value->target;
    return value && value->kind == BXI_PY_GLOBAL ? value->text : "";
}
