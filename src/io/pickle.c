/* A stack machine for pickle's instructions, which builds values where Python's would build objects. */
#include "io/pickle.h"

#include "base/map.h"
#include "base/memory.h"
#include "base/text.h"

#include <string.h>

enum {
    /* A tensor takes about 35, and each makes at most one value. */
    MAX_INSTRUCTIONS = 1 << 22,
    MAX_NAME = 256,
    NEWEST_PROTOCOL = 5
};

typedef struct machine {
    const bxi_input *input;
    bxi_py_heap *heap;
    size_t offset;
    uint8_t window[4096];
    size_t window_start, window_size;
    bxi_py stack; /* a NULL item is a mark */
    bxi_py remembered;
    bxi_map memo; /* from a pickle's index plus one to a place in `remembered` */
} machine;

static bx_status malformed(const machine *m) {
    return bxi_damaged(m->input, "its pickle is damaged before byte %zu", m->offset);
}

/* ---- Bytes ---- */

static bx_status skip(machine *m, uint64_t count) {
    if (count > m->input->size - m->offset)
        return bxi_damaged(m->input, "the file is cut short inside its pickle");
    m->offset += count;
    return BX_OK;
}

static bx_status take(machine *m, void *data, size_t count) {
    size_t start = m->offset, rest = m->input->size - start;
    BXI_TRY(skip(m, count));
    if (count > sizeof m->window) return bxi_input_read(m->input, start, data, count);
    if (m->offset > m->window_start + m->window_size) {
        m->window_start = start;
        m->window_size = rest < sizeof m->window ? rest : sizeof m->window;
        BXI_TRY(bxi_input_read(m->input, start, m->window, m->window_size));
    }
    if (count) memcpy(data, m->window + (start - m->window_start), count);
    return BX_OK;
}

static bx_status take_unsigned(machine *m, size_t width, bool big_endian, uint64_t *number) {
    uint8_t bytes[sizeof *number] = {0};
    BXI_TRY(take(m, bytes, width));
    *number = bxi_load_unsigned(bytes, width, big_endian);
    return BX_OK;
}

static bx_status take_line(machine *m, char line[MAX_NAME]) {
    for (size_t length = 0; length < MAX_NAME; length++) {
        BXI_TRY(take(m, &line[length], 1));
        if (line[length] != '\n') continue;
        line[length] = '\0';
        return BX_OK;
    }
    return malformed(m);
}

/* ---- The stack ---- */

static bx_status append(bxi_py *container, bxi_py *item) {
    BXI_TRY(bxi_reserve(&container->items, &container->capacity, container->count + 1, sizeof(bxi_py *)));
    container->items[container->count++] = item;
    return BX_OK;
}

static bool owns_text(const bxi_py *value) {
    return value->kind == BXI_PY_TEXT || value->kind == BXI_PY_GLOBAL;
}

/* Takes the value's text, even on failure. NULL text stands for an allocation that has just failed. */
static bx_status push_new(machine *m, bxi_py value) {
    if (owns_text(&value) && !value.text) return BX_ERROR_MEMORY;
    value.older = m->heap->newest;
    bxi_py *stored = bxi_memdup(&value, sizeof value);
    if (!stored && owns_text(&value)) free(value.text);
    if (!stored) return BX_ERROR_MEMORY;
    m->heap->newest = stored;
    return append(&m->stack, stored);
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
    return push_new(m, (bxi_py){line[0] == '0' && end == line + 2 ? BXI_PY_BOOL : BXI_PY_INTEGER, {value}});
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
    if (kind != BXI_PY_TEXT || length > m->input->size - m->offset) {
        BXI_TRY(skip(m, length));
        return push_new(m, (bxi_py){BXI_PY_UNREAD});
    }
    BXI_TRY(push_new(m, (bxi_py){BXI_PY_TEXT, .text = bxi_calloc(length + 1, 1)}));
    return take(m, m->heap->newest->text, length);
}

static bx_status push_name(machine *m, const char *module, const char *name) {
    if (!module || !name) return malformed(m);
    return push_new(m, (bxi_py){BXI_PY_GLOBAL, .text = bxi_format("%.100s.%.100s", module, name)});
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
    bxi_py **items = parts.count ? bxi_memdup(parts.items, parts.count * sizeof(bxi_py *)) : NULL;
    if (parts.count && !items) return BX_ERROR_MEMORY;
    bx_status status = push_new(m, (bxi_py){kind});
    if (status != BX_OK) {
        free(items);
        return status;
    }
    bxi_py *container = m->heap->newest;
    container->items = items;
    container->count = container->capacity = parts.count;
    return BX_OK;
}

/* Appends items, or sets pairs, in the container under them. */
static bx_status extend(machine *m, bxi_py_kind kind, size_t count) {
    group parts;
    bxi_py *container = NULL;
    BXI_TRY(pop_group(m, count, &parts));
    BXI_TRY(peek(m, &container));
    if ((container->kind != kind && container->kind != BXI_PY_CALL) ||
        (kind == BXI_PY_DICT && parts.count % 2))
        return malformed(m);
    for (size_t i = 0; i < parts.count; i++) BXI_TRY(append(container, parts.items[i]));
    return BX_OK;
}

/* Python 2 passes an ordered dictionary its pairs; Python 3 sets them afterwards. */
static bx_status push_dictionary(machine *m, const bxi_py *pairs) {
    BXI_TRY(push_new(m, (bxi_py){BXI_PY_DICT}));
    for (size_t i = 0; bxi_py_item(pairs, i); i++) {
        const bxi_py *pair = bxi_py_item(pairs, i);
        if (!bxi_py_item(pair, 1) || ++m->heap->instructions > MAX_INSTRUCTIONS) return malformed(m);
        BXI_TRY(append(m->heap->newest, pair->items[0]));
        BXI_TRY(append(m->heap->newest, pair->items[1]));
    }
    return BX_OK;
}

static bx_status push_call(machine *m, size_t operands) {
    group call;
    BXI_TRY(pop_group(m, operands, &call));
    bxi_py *target = call.items[0], *arguments = call.items[1];
    const char *name = bxi_py_name(target);
    if (!strcmp(name, "collections.OrderedDict") || !strcmp(name, "collections.defaultdict"))
        return push_dictionary(m, bxi_py_item(arguments, 0));
    if (!strcmp(name, "torch.Size") && bxi_py_item(arguments, 0))
        return append(&m->stack, arguments->items[0]);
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
    BXI_TRY(append(&m->remembered, value));
    return bxi_map_put(&m->memo, index + 1, m->remembered.count - 1);
}

static bx_status recall(machine *m, size_t width) {
    uint64_t index = 0;
    size_t place = 0;
    BXI_TRY(take_unsigned(m, width, false, &index));
    if (!bxi_map_get(&m->memo, index + 1, &place) || place >= m->remembered.count) return malformed(m);
    return append(&m->stack, m->remembered.items[place]);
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
    case '(': return append(&m->stack, NULL);                      /* MARK */
    case '0': return pop_group(m, 1, &dropped);                    /* POP */
    case '1': return pop_group(m, TO_MARK, &dropped);              /* POP_MARK */
    case 'N': return push_new(m, (bxi_py){BXI_PY_NONE});           /* NONE */
    case 0x88: return push_new(m, (bxi_py){BXI_PY_BOOL, {1}});     /* NEWTRUE */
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
    machine m = {input, heap, *offset};
    bx_status status = run(&m, root);
    *offset = m.offset;
    free(m.stack.items);
    free(m.remembered.items);
    bxi_map_clear(&m.memo);
    return status;
}

void bxi_py_heap_clear(bxi_py_heap *heap) {
    while (heap->newest) {
        bxi_py *value = heap->newest;
        heap->newest = value->older;
        if (owns_text(value)) free(value->text);
        free(value->items);
        free(value);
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
