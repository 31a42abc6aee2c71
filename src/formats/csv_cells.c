#include "formats/csv_cells.h"

#include "base/object.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"
#define NARROW_SPACE "\xe2\x80\xaf"
#define MINUS_SIGN "\xe2\x88\x92"
enum {
    MAX_DIGITS = 400
};

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool ends_row(char c) {
    return c == '\n' || c == '\r' || c == '\0';
}

static bool ends_cell(char c, char delimiter) {
    return c == delimiter || ends_row(c) || (delimiter == ' ' && c == '\t');
}

static const char *skip_blanks(const char *at, char delimiter) {
    while (*at == ' ' || (*at == '\t' && delimiter != '\t')) at++;
    return at;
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

static void trim(bxi_cell *cell) {
    while (take(cell, " ") || take(cell, "\t") || take(cell, NO_BREAK_SPACE)) continue;
    for (size_t blank = 1; blank; cell->length -= blank) {
        const char *end = cell->text + cell->length;
        blank = cell->length && (end[-1] == ' ' || end[-1] == '\t');
        if (cell->length >= 2 && memcmp(end - 2, NO_BREAK_SPACE, 2) == 0) blank = 2;
    }
}

/* The quote that closes a well-formed quoted cell, or NULL. */
static const char *closing_quote(const char *at, char delimiter) {
    if (*at != '"') return NULL;
    const char *quote = strchr(at + 1, '"');
    while (quote && quote[1] == '"') quote = strchr(quote + 2, '"');
    return quote && (ends_cell(quote[1], delimiter) ||
                     ends_cell(*skip_blanks(quote + 1, delimiter), delimiter))
               ? quote
               : NULL;
}

bool bxi_csv_next_cell(bxi_csv_cursor *cursor, bxi_cell *cell) {
    char delimiter = cursor->delimiter;
    const char *start = skip_blanks(cursor->at, delimiter), *quote = closing_quote(start, delimiter),
               *at = start;
    if (quote) {
        for (; at < quote; at++) cursor->line += *at == '\n' || (*at == '\r' && at[1] != '\n');
        *cell = (bxi_cell){start + 1, (size_t)(quote - start - 1), true};
        at = quote + 1;
    } else {
        while (!ends_cell(*at, delimiter)) at++;
        *cell = (bxi_cell){start, (size_t)(at - start), false};
    }
    trim(cell);
    at = skip_blanks(at, delimiter);
    if (!ends_row(*at)) {
        cursor->at = at + (delimiter != ' ');
        return true;
    }
    at += *at == '\r';
    cursor->at = at + (*at == '\n');
    cursor->line++;
    return false;
}

static bool is_word(const bxi_cell *cell, const char *word) {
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
    (void)snprintf(digits + count, sizeof digits - count, "e%ld", exponent);
    *value = strtod(digits, NULL);
    return isfinite(*value);
}

bool bxi_cell_number(const bxi_cell *cell, char decimal_mark, double *value) {
    bxi_cell rest = *cell;
    bool negative = take_sign(&rest);
    if (is_word(&rest, "nan"))
        *value = NAN;
    else if (is_word(&rest, "inf") || is_word(&rest, "infinity"))
        *value = INFINITY;
    else if (rest.length > MAX_DIGITS || !magnitude_of(rest, decimal_mark, value))
        return false;
    if (negative) *value = -*value;
    return true;
}

bool bxi_cell_is_missing(const bxi_cell *cell) {
    return !cell->length || is_word(cell, "NA") || is_word(cell, "N/A") || is_word(cell, "#N/A") ||
           is_word(cell, "null") || is_word(cell, "?");
}

size_t bxi_failed_formula_length(const char *text) {
    if (*text != '#') return 0;
    size_t length = 1 + strspn(text + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0");
    return length > 3 && (text[length] == '!' || text[length] == '?') ? length + 1 : 0;
}

bool bxi_cell_looks_numeric(const bxi_cell *cell) {
    static const char *const marks[] = {
        ".", ",", "%", "$", "(", ")", "'", " ", NO_BREAK_SPACE, "\xe2\x82\xac", "\xc2\xa3"};
    double value = 0;
    if (cell->length && bxi_failed_formula_length(cell->text) == cell->length) return true;
    if (bxi_cell_number(cell, '.', &value) || bxi_cell_number(cell, ',', &value)) return true;
    bxi_cell rest = *cell;
    bool has_digit = false;
    (void)take_sign(&rest);
    for (size_t before = 0; rest.length && rest.length != before;) {
        before = rest.length;
        for (; rest.length && is_digit(*rest.text); rest.text++, rest.length--) has_digit = true;
        for (size_t i = 0; i < BXI_COUNT(marks); i++) (void)take(&rest, marks[i]);
    }
    long exponent = 0;
    return has_digit && (rest.length > MAX_DIGITS || take_exponent(&rest, &exponent)) && !rest.length;
}
