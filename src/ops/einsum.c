/* Einsum: diagonals and lone sums first, then a matrix product for each pair of operands. */
#include "ops/axis.h"

#include <borax/einsum.h>
#include <borax/matmul.h>
#include <borax/reduce.h>

/* Labels below BX_MAX_RANK are the axes of "...", aligned at the last; the letters follow in ASCII order. */
enum {
    FIRST_LETTER = BX_MAX_RANK,
    LABEL_COUNT = FIRST_LETTER + 52
};

typedef uint64_t label_set;

#define ELLIPSIS_LABELS (((label_set)1 << FIRST_LETTER) - 1)

typedef struct term {
    bx_tensor *tensor;
    int rank;
    int labels[BX_MAX_RANK];
} term;

typedef struct problem {
    const char *equation;
    term *terms, result;
    size_t count;
    int64_t sizes[LABEL_COUNT];
} problem;

static bool has_label(label_set set, int label) {
    return (set >> label) & 1U;
}

static label_set labels_of(const term *of) {
    label_set set = 0;
    for (int axis = 0; axis < of->rank; axis++) set |= (label_set)1 << of->labels[axis];
    return set;
}

static int axis_of(const term *in, int label) {
    int axis = 0;
    while (axis < in->rank && in->labels[axis] != label) axis++;
    return axis;
}

static bx_status append_label(term *to, int label) {
    if (to->rank == BX_MAX_RANK) return bxi_fail(BX_ERROR_SHAPE, "a term has more than %d axes", BX_MAX_RANK);
    to->labels[to->rank++] = label;
    return BX_OK;
}

static void remove_axis(term *from, int axis) {
    from->rank--;
    for (int i = axis; i < from->rank; i++) from->labels[i] = from->labels[i + 1];
}

/* ---- Reading the equation ---- */

static int label_of_letter(char letter) {
    if (letter >= 'A' && letter <= 'Z') return FIRST_LETTER + letter - 'A';
    return letter >= 'a' && letter <= 'z' ? FIRST_LETTER + 26 + letter - 'a' : -1;
}

static char letter_of(int label) {
    int index = label - FIRST_LETTER;
    return (char)(index < 0 ? '.' : index < 26 ? 'A' + index : 'a' + index - 26);
}

/* Reads letters up to a comma, an arrow or the end. `ellipsis` is how many came before "...", or -1. */
static bx_status read_letters(const problem *self, const char **text, term *letters, int *ellipsis) {
    *ellipsis = -1;
    for (; **text && **text != ',' && strncmp(*text, "->", 2) != 0; ++*text) {
        if (label_of_letter(**text) >= 0) {
            BXI_TRY(append_label(letters, label_of_letter(**text)));
        } else if (*ellipsis < 0 && !strncmp(*text, "...", 3)) {
            *ellipsis = letters->rank;
            *text += 2;
        } else if (**text != ' ') {
            return bxi_fail(BX_ERROR_ARGUMENT, "cannot read \"%s\" at column %td", self->equation,
                            *text - self->equation + 1);
        }
    }
    return BX_OK;
}

static bx_status expand_ellipsis(term *into, const term *letters, int ellipsis, int axes) {
    for (int i = 0; i <= letters->rank; i++) {
        for (int label = FIRST_LETTER - axes; i == ellipsis && label < FIRST_LETTER; label++)
            BXI_TRY(append_label(into, label));
        if (i < letters->rank) BXI_TRY(append_label(into, letters->labels[i]));
    }
    return BX_OK;
}

static bx_status note_sizes(problem *self, size_t index) {
    const term *operand = &self->terms[index];
    const bx_shape *shape = &operand->tensor->array->shape;
    for (int axis = 0; axis < operand->rank; axis++) {
        int label = operand->labels[axis];
        int64_t size = shape->dims[axis], *known = &self->sizes[label],
                first = shape->dims[axis_of(operand, label)];
        if (size != first || (size != 1 && *known != 1 && size != *known))
            return bxi_fail(BX_ERROR_SHAPE,
                            "'%c' in \"%s\" has size %" PRId64 " in operand %zu, of shape %s, but %" PRId64
                            " before",
                            letter_of(label), self->equation, size, index, BXI_SHAPE_TEXT(*shape),
                            size != first ? first : *known);
        if (size != 1) *known = size;
    }
    return BX_OK;
}

static bx_status read_operand(problem *self, const char **text, size_t index) {
    term letters = {0}, *operand = &self->terms[index];
    int ellipsis;
    BXI_TRY(read_letters(self, text, &letters, &ellipsis));
    int unnamed = bx_rank(operand->tensor) - letters.rank;
    if (unnamed < 0 || (unnamed > 0 && ellipsis < 0))
        return bxi_fail(BX_ERROR_SHAPE, "\"%s\" has %d labels for operand %zu, of shape %s", self->equation,
                        letters.rank, index, BXI_SHAPE_TEXT(operand->tensor->array->shape));
    BXI_TRY(expand_ellipsis(operand, &letters, ellipsis, unnamed));
    return note_sizes(self, index);
}

static bx_status read_result(problem *self, const char *text) {
    label_set seen = 0, repeated = 0;
    for (size_t i = 0; i < self->count; i++) {
        for (int axis = 0; axis < self->terms[i].rank; axis++) {
            label_set label = (label_set)1 << self->terms[i].labels[axis];
            repeated |= seen & label & ~ELLIPSIS_LABELS;
            seen |= label;
        }
    }
    if (!*text) {
        for (int label = 0; label < LABEL_COUNT; label++)
            if (has_label(seen & ~repeated, label)) BXI_TRY(append_label(&self->result, label));
        return BX_OK;
    }
    term letters = {0};
    int ellipsis;
    text += strlen("->");
    BXI_TRY(read_letters(self, &text, &letters, &ellipsis));
    if (*text) return bxi_fail(BX_ERROR_ARGUMENT, "\"%s\" has more than one result", self->equation);
    for (int axis = 0; axis < letters.rank; axis++) {
        int label = letters.labels[axis];
        if (!has_label(seen, label) || axis_of(&letters, label) != axis)
            return bxi_fail(BX_ERROR_ARGUMENT, "the result of \"%s\" has '%c' %s", self->equation,
                            letter_of(label), has_label(seen, label) ? "twice" : "but no operand does");
    }
    return expand_ellipsis(&self->result, &letters, ellipsis, __builtin_popcountll(seen & ELLIPSIS_LABELS));
}

static bx_status read_equation(problem *self) {
    const char *text = self->equation;
    size_t named = 1;
    for (const char *c = text; *c && *c != '>'; c++) named += *c == ',';
    if (named != self->count)
        return bxi_fail(BX_ERROR_ARGUMENT, "\"%s\" names %zu operands, but got %zu", text, named,
                        self->count);
    for (int label = 0; label < LABEL_COUNT; label++) self->sizes[label] = 1;
    for (size_t i = 0; i < self->count; i++) {
        BXI_TRY(read_operand(self, &text, i));
        text += *text == ',';
    }
    return read_result(self, text);
}

/* ---- Contracting ---- */

/* Leaves an operand with distinct labels, and no axis of size 1: those broadcast, or come back at the end. */
static void simplify(const problem *self, term *operand) {
    for (int axis = operand->rank - 1; axis >= 0; axis--) {
        if (bx_dim(operand->tensor, axis) != 1) continue;
        operand->tensor = bx_squeeze(operand->tensor, axis);
        remove_axis(operand, axis);
    }
    for (int axis = operand->rank - 1; axis > 0; axis--) {
        int label = operand->labels[axis], first = axis_of(operand, label);
        if (first == axis) continue;
        bx_tensor *square = bx_flatten(bx_move_axis(operand->tensor, axis, first + 1), first, first + 1);
        operand->tensor = bx_slice(square, first, 0, BX_END, self->sizes[label] + 1);
        remove_axis(operand, axis);
    }
}

static void sum_out(term *operand, label_set labels) {
    bx_axes axes = {0};
    for (int axis = operand->rank - 1; axis >= 0; axis--) {
        if (!has_label(labels, operand->labels[axis])) continue;
        axes.at[axes.count++] = axis;
        remove_axis(operand, axis);
    }
    if (axes.count)
        operand->tensor =
            bx_cast(bx_sum(operand->tensor, BX_OPTS(reduce, .axes = axes)), bx_dtype_of(operand->tensor));
}

/* The labels of a term that are in the set, in the term's order. */
static term select_labels(const term *from, label_set set) {
    term selected = {0};
    for (int axis = 0; axis < from->rank; axis++)
        if (has_label(set, from->labels[axis])) selected.labels[selected.rank++] = from->labels[axis];
    return selected;
}

static bx_shape shape_of(const problem *self, const term *of) {
    bx_shape shape = {.rank = of->rank};
    for (int axis = 0; axis < of->rank; axis++) shape.dims[axis] = self->sizes[of->labels[axis]];
    return shape;
}

/* An operand as [batch..., rows, columns]. Two batch axes stay apart, since merging them may need a copy. */
static bx_tensor *as_matrices(const problem *self, const term *operand, const term *batch, const term *rows,
                              const term *columns) {
    const term *groups[] = {batch, rows, columns};
    bx_axes order = {0};
    bx_shape shape = {4, {1, 1, 1, 1}};
    for (int group = 0; group < 3; group++) {
        for (int i = 0; i < groups[group]->rank; i++) {
            int label = groups[group]->labels[i];
            order.at[order.count++] = axis_of(operand, label);
            shape.dims[group == 0 && i == 0 ? 0 : group + 1] *= self->sizes[label];
        }
    }
    return bx_reshape(bx_permute(operand->tensor, order), shape);
}

static bx_tensor *multiply(bx_tensor *a, bx_tensor *b) {
    if (bx_dtype_of(a) == BX_BOOL) return bx_cast(multiply(bx_cast(a, BX_I64), bx_cast(b, BX_I64)), BX_BOOL);
    return bx_dim(a, -1) == 1 ? bx_mul(a, b) : bx_matmul(a, b);
}

static term contract(const problem *self, const term *a, const term *b, label_set summed) {
    label_set shared = labels_of(a) & labels_of(b);
    term batch = select_labels(a, shared & ~summed), inner = select_labels(a, summed);
    term rows = select_labels(a, ~shared), columns = select_labels(b, ~shared), product = batch;
    for (int i = 0; i < rows.rank; i++) append_label(&product, rows.labels[i]);
    for (int i = 0; i < columns.rank && !bxi_failed(); i++) append_label(&product, columns.labels[i]);
    bx_scope scope = bx_scope_begin();
    bx_tensor *matrices =
        multiply(as_matrices(self, a, &batch, &rows, &inner), as_matrices(self, b, &batch, &inner, &columns));
    product.tensor = bx_scope_return(scope, bx_reshape(matrices, shape_of(self, &product)));
    return product;
}

/* The labels that at least one, two and three terms have. The result's count as in all. */
typedef struct label_uses {
    label_set once, twice, thrice;
} label_uses;

static label_uses count_uses(const problem *self) {
    label_set kept = labels_of(&self->result);
    label_uses uses = {kept, kept, kept};
    for (size_t i = 0; i < self->count; i++) {
        label_set labels = labels_of(&self->terms[i]);
        uses = (label_uses){uses.once | labels, uses.twice | (uses.once & labels),
                            uses.thrice | (uses.twice & labels)};
    }
    return uses;
}

static double elements_in(const problem *self, label_set labels) {
    double count = 1;
    for (; labels; labels &= labels - 1) count *= (double)self->sizes[__builtin_ctzll(labels)];
    return count;
}

/*
 * Multiplies two terms, choosing the pair whose product is smallest compared with the two that it replaces.
 */
static void contract_cheapest_pair(problem *self) {
    label_set lasting = count_uses(self).thrice, summed = 0;
    size_t first = 0, second = 0;
    double least = 0;
    for (size_t i = 0; i < self->count; i++) {
        for (size_t j = i + 1; j < self->count; j++) {
            label_set a = labels_of(&self->terms[i]), b = labels_of(&self->terms[j]), gone = a & b & ~lasting;
            double growth = elements_in(self, (a | b) & ~gone) - elements_in(self, a) - elements_in(self, b);
            if (second && growth >= least) continue;
            first = i, second = j, least = growth, summed = gone;
        }
    }
    term product = contract(self, &self->terms[first], &self->terms[second], summed);
    bx_free(self->terms[first].tensor);
    bx_free(self->terms[second].tensor);
    self->terms[first] = product;
    self->terms[second] = self->terms[--self->count];
}

static bx_tensor *evaluate(problem *self) {
    for (size_t i = 0; i < self->count; i++) simplify(self, &self->terms[i]);
    label_set lone = ~count_uses(self).twice;
    for (size_t i = 0; i < self->count; i++) sum_out(&self->terms[i], lone);
    while (self->count > 1 && !bxi_failed()) contract_cheapest_pair(self);
    if (bxi_failed()) return NULL;

    const term *last = &self->terms[0];
    term wanted = select_labels(&self->result, labels_of(last));
    bx_axes order = {.count = wanted.rank};
    for (int axis = 0; axis < wanted.rank; axis++) order.at[axis] = axis_of(last, wanted.labels[axis]);
    return bx_reshape(bx_permute(last->tensor, order), shape_of(self, &self->result));
}

bx_tensor *bx_einsum(const char *equation, bx_list operands) {
    bx_scope scope = bxi_enter("einsum", operands);
    if (bxi_failed() || bxi_check_same_device(operands)) return bx_scope_return(scope, NULL);
    if (!equation) return bxi_reject(scope, BX_ERROR_ARGUMENT, "the equation is NULL");
    problem self = {equation, bxi_scope_alloc(operands.count, sizeof(term)), .count = operands.count};
    if (!self.terms) return bx_scope_return(scope, NULL);

    bx_dtype dtype = bxi_promote(operands);
    if (self.count > 1) dtype = bxi_dtype_under_policy(dtype, BXI_PRECISION_LOWER);
    bx_device device = BX_CPU;
    for (size_t i = 0; i < self.count; i++)
        if (!bxi_is_number(operands.items[i])) device = bx_device_of(operands.items[i]);
    /* Each term gets a handle of its own, which is freed once it is contracted. */

    for (size_t i = 0; i < self.count; i++)
        self.terms[i].tensor = bx_snapshot(bxi_convert(operands.items[i], dtype, device));
    return bx_scope_return(scope, bxi_failed() || read_equation(&self) ? NULL : evaluate(&self));
}
