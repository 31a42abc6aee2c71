#include "formats/csv/cells.h"

#include "base/object.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"
#define NARROW_SPACE "\xe2\x80\xaf"
#define MINUS_SIGN "\xe2\x88\x92"
#define FULL_WIDTH_START "\xef\xbc"
enum {
    MAX_DIGITS = 400,
    MAX_UNIT = 6,
    /* In UTF-8, the full-width forms of ASCII's signs and digits have this many bytes, and the last is this
     * far above ASCII's. */
    FULL_WIDTH_BYTES = 3,
    FULL_WIDTH_SHIFT = 0x60
};

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* Skips `token` if the cell starts with it. */
static bool take(bxi_cell *rest, const char *token) {
    if (!rest->length || *rest->text != *token) return false;
    size_t length = strlen(token);
    if (rest->length < length || memcmp(rest->text, token, length) != 0) return false;
    rest->text += length;
    rest->length -= length;
    return true;
}

bxi_cell bxi_cell_trim(bxi_cell cell) {
    while (take(&cell, " ") || take(&cell, "\t") || take(&cell, NO_BREAK_SPACE)) continue;
    for (size_t blank = 1; blank && cell.length; cell.length -= blank) {
        const char *end = cell.text + cell.length;
        blank = end[-1] == ' ' || end[-1] == '\t';
        if (cell.length >= 2 && memcmp(end - 2, NO_BREAK_SPACE, 2) == 0) blank = 2;
    }
    return cell;
}

bool bxi_cell_is_word(const bxi_cell *cell, const char *word) {
    return cell->length == strlen(word) && strncasecmp(cell->text, word, cell->length) == 0;
}

/* Moves a run of digits to the end of `digits`, and gives its length. */
static size_t take_digits(bxi_cell *rest, char *digits, size_t *count) {
    size_t run = 0;
    for (; rest->length && is_digit(*rest->text); rest->text++, rest->length--, run++)
        digits[(*count)++] = *rest->text;
    return run;
}

/* Thousands come in threes after a first group of up to three, with one kind of separator. */
static bool take_groups(bxi_cell *rest, char decimal_mark, char *digits, size_t *count) {
    const char *const separators[] = {
        decimal_mark == '.' ? "," : ".", " ", "'", NO_BREAK_SPACE, NARROW_SPACE, "\xe2\x80\x99"};
    if (*count == 0 || *count > 3 || digits[0] == '0') return true;
    for (size_t i = 0; i < BXI_COUNT(separators); i++) {
        size_t before = *count;
        while (take(rest, separators[i]))
            if (take_digits(rest, digits, count) != 3) return false;
        if (*count > before) break;
    }
    return true;
}

static bool take_sign(bxi_cell *rest) {
    if (take(rest, "-") || take(rest, MINUS_SIGN)) return true;
    (void)take(rest, "+");
    return false;
}

static bool take_exponent(bxi_cell *rest, long *exponent) {
    if (!take(rest, "e") && !take(rest, "E")) return true;
    bool negative = take_sign(rest);
    char digits[MAX_DIGITS + 1];
    size_t count = 0;
    if (!take_digits(rest, digits, &count) || count > 6) return false;
    digits[count] = '\0';
    *exponent += (negative ? -1 : 1) * strtol(digits, NULL, 10);
    return true;
}

/* snprintf would take a quarter of the time that reading a table does. */
static void write_exponent(char *text, long exponent) {
    *text++ = 'e';
    if (exponent < 0) *text++ = '-';
    long place = 1;
    while (labs(exponent) / place >= 10) place *= 10;
    for (; place; place /= 10) *text++ = (char)('0' + labs(exponent) / place % 10);
    *text = '\0';
}

static bool magnitude_of(bxi_cell rest, char decimal_mark, double *value) {
    char digits[MAX_DIGITS + 24];
    size_t count = 0;
    long exponent = 0;
    (void)take_digits(&rest, digits, &count);
    if (!take_groups(&rest, decimal_mark, digits, &count)) return false;
    if (take(&rest, (char[]){decimal_mark, '\0'})) {
        exponent = -(long)take_digits(&rest, digits, &count);
        if (!exponent && decimal_mark == ',') return false;
    }
    if (!count || !take_exponent(&rest, &exponent) || rest.length) return false;
    /* With the point folded into the exponent, strtod has nothing left that depends on the locale. */
    write_exponent(digits + count, exponent);
    *value = strtod(digits, NULL);
    return isfinite(*value);
}

/* East Asian keyboards type digits and signs at full width. The result may lie in `room`. */
static bxi_cell narrowed(bxi_cell cell, char room[MAX_DIGITS + 1]) {
    if (!cell.length || cell.length > MAX_DIGITS || !memchr(cell.text, *FULL_WIDTH_START, cell.length))
        return cell;
    size_t length = 0;
    for (; cell.length; cell.text++, cell.length--) {
        bool is_wide = cell.length >= FULL_WIDTH_BYTES && take(&cell, FULL_WIDTH_START);
        room[length++] = (char)((unsigned char)*cell.text - (is_wide ? FULL_WIDTH_SHIFT : 0));
    }
    room[length] = '\0';
    return (bxi_cell){room, length};
}

bool bxi_cell_number(const bxi_cell *cell, char decimal_mark, double *value) {
    char room[MAX_DIGITS + 1];
    bxi_cell rest = narrowed(*cell, room);
    bool negative = take_sign(&rest);
    if (bxi_cell_is_word(&rest, "nan"))
        *value = NAN;
    else if (bxi_cell_is_word(&rest, "inf") || bxi_cell_is_word(&rest, "infinity"))
        *value = INFINITY;
    else if (rest.length > MAX_DIGITS || !magnitude_of(rest, decimal_mark, value))
        return false;
    if (negative) *value = -*value;
    return true;
}

bool bxi_cell_was_rounded(const bxi_cell *cell, char decimal_mark, double value) {
    if (!isfinite(value) || fabs(value) < 0x1p53) return false;
    char written[MAX_DIGITS + 2], held[MAX_DIGITS], room[MAX_DIGITS + 1];
    size_t count = 0;
    bxi_cell rest = narrowed(*cell, room);
    (void)take_sign(&rest);
    (void)take_digits(&rest, written, &count);
    (void)take_groups(&rest, decimal_mark, written, &count);
    written[count] = '\0';
    (void)snprintf(held, sizeof held, "%.0f", fabs(value));
    return !rest.length && strcmp(written + strspn(written, "0"), held) != 0;
}

bool bxi_cell_is_missing(const bxi_cell *cell) {
    return !cell->length || bxi_cell_is_word(cell, "NA") || bxi_cell_is_word(cell, "N/A") ||
           bxi_cell_is_word(cell, "#N/A") || bxi_cell_is_word(cell, "null") || bxi_cell_is_word(cell, "?");
}

size_t bxi_failed_formula_length(const char *text) {
    if (*text != '#') return 0;
    size_t length = 1 + strspn(text + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0");
    return length > 3 && (text[length] == '!' || text[length] == '?') ? length + 1 : 0;
}

/* Takes digits, and the marks that go with them. False if there is no digit. */
static bool take_number_like(bxi_cell *rest) {
    static const char *const marks[] = {".", ",", "%", "$",  "(", ")", "'", " ", NO_BREAK_SPACE,
                                        "€", "£", "¥", "￥", "₹", "₩"};
    bool has_digit = false;
    (void)take_sign(rest);
    for (size_t before = 0; rest->length && rest->length != before;) {
        before = rest->length;
        for (; rest->length && is_digit(*rest->text); rest->text++, rest->length--) has_digit = true;
        for (size_t i = 0; i < BXI_COUNT(marks); i++) (void)take(rest, marks[i]);
    }
    bxi_cell after = *rest;
    long exponent = 0;
    if (after.length <= MAX_DIGITS && take_exponent(&after, &exponent)) *rest = after;
    return has_digit;
}

static bool take_comparison(bxi_cell *rest) {
    static const char *const signs[] = {"<=", ">=", "<", ">", "~", "\u2264", "\u2265", "\u2248", "\u00b1"};
    for (size_t i = 0; i < BXI_COUNT(signs); i++)
        if (take(rest, signs[i])) return true;
    return false;
}

static bool is_any_word(const bxi_cell *cell, const char *const *words) {
    while (*words && !bxi_cell_is_word(cell, *words)) words++;
    return *words;
}

static bool is_unit(bxi_cell rest) {
    static const char *const ordinals[] = {"st", "nd", "rd", "th", NULL};
    for (size_t i = 0; i < rest.length; i++)
        if (is_digit(rest.text[i]) || strchr(" _-:", rest.text[i])) return false;
    return rest.length <= MAX_UNIT && !is_any_word(&rest, ordinals);
}

bxi_cell_kind bxi_cell_kind_of(const bxi_cell *cell) {
    static const char *const placeholders[] = {
        "-",    "--",   "---", "\u2013",  "\u2014", ".",   "..",  "...",   "*",   "nd",    "n.d.", "n/d",
        "n.a.", "none", "nil", "missing", "bdl",    "lod", "loq", "trace", "err", "error", NULL};
    double value = 0;
    if (bxi_cell_is_missing(cell)) return BXI_CELL_MISSING;
    if (bxi_cell_number(cell, '.', &value) || bxi_cell_number(cell, ',', &value)) return BXI_CELL_NUMBER;
    if (bxi_failed_formula_length(cell->text) == cell->length) return BXI_CELL_NUMBER_LIKE;
    bxi_cell rest = *cell;
    bool is_bound = take_comparison(&rest);
    rest = bxi_cell_trim(rest);
    if (is_any_word(&rest, placeholders)) return BXI_CELL_PLACEHOLDER;
    if (!take_number_like(&rest)) return BXI_CELL_WORD;
    if (!rest.length || bxi_cell_is_word(&rest, "-"))
        return is_bound ? BXI_CELL_QUANTITY : BXI_CELL_NUMBER_LIKE;
    /* With both, as in <=50K, it names a range. */
    return !is_bound && is_unit(rest) ? BXI_CELL_QUANTITY : BXI_CELL_WORD;
}

void bxi_column_observe(bxi_column_evidence *column, const bxi_cell *cell) {
    if (column->has_number || bxi_cell_is_word(cell, "nan")) return;
    bxi_cell_kind kind = bxi_cell_kind_of(cell);
    column->has_number = kind == BXI_CELL_NUMBER || kind == BXI_CELL_NUMBER_LIKE;
    if (kind == BXI_CELL_WORD && column->lead_of_words < INT32_MAX) column->lead_of_words++;
    if (kind == BXI_CELL_QUANTITY && column->lead_of_words > INT32_MIN) column->lead_of_words--;
}
