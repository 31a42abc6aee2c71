/* Choosing a font for a label. ASCII is drawn in Borax's own, which serves on machines that have none. */
#include "predict/lettering.h"

#include "core/host.h"

#include <string.h>
#include <utf8proc.h>

/* font.txt has strips of glyphs from the space on. Under each strip is a line that names them. */
extern const char bxi_font_text[];

enum {
    GLYPH_WIDTH = 5,
    GLYPH_HEIGHT = 9,
    GLYPHS_PER_STRIP = 16,
    LINE_BYTES = GLYPHS_PER_STRIP * (GLYPH_WIDTH + 1),
    SPACE_WIDTH = 2,
    TOP_MARGIN = 2,
    MOST_CHARACTERS = 48,
    MOST_DECOMPOSED = 32 /* from one character */
};

static bool has_dot(int character, int row, int column) {
    int glyph = character - ' ', line = glyph / GLYPHS_PER_STRIP * (GLYPH_HEIGHT + 1) + row;
    return bxi_font_text[line * LINE_BYTES + glyph % GLYPHS_PER_STRIP * (GLYPH_WIDTH + 1) + column] == '#';
}

/* A glyph takes only the columns that it has dots in. Gives their count. */
static int measure(int character, int *first) {
    int last = -1;
    *first = GLYPH_WIDTH;
    for (int column = 0; column < GLYPH_WIDTH; column++)
        for (int row = 0; row < GLYPH_HEIGHT; row++) {
            if (!has_dot(character, row, column)) continue;
            if (column < *first) *first = column;
            last = column;
        }
    if (last < 0) *first = 0;
    return last < 0 ? SPACE_WIDTH : last - *first + 1;
}

/* Drops accents, and turns dashes, quotes and the like into ASCII's. False if anything else is left. */
static bool simplify(const char *text, char plain[MOST_CHARACTERS + 1]) {
    const utf8proc_option_t options =
        UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_STRIPMARK | UTF8PROC_LUMP | UTF8PROC_IGNORE;
    size_t length = 0;
    while (*text && length < MOST_CHARACTERS) {
        utf8proc_int32_t code, parts[MOST_DECOMPOSED];
        utf8proc_ssize_t bytes = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code);
        if (bytes < 1) return false;
        text += bytes;
        utf8proc_ssize_t count = utf8proc_decompose_char(code, parts, MOST_DECOMPOSED, options, NULL);
        for (utf8proc_ssize_t i = 0; i < count && i < MOST_DECOMPOSED && length < MOST_CHARACTERS; i++) {
            if (parts[i] > '~') return false;
            plain[length++] = (char)(parts[i] < ' ' ? ' ' : parts[i]);
        }
    }
    plain[length] = '\0';
    return true;
}

/*
 * Gives the count of code points, or 0 for text that cannot be drawn glyph by glyph from left to right, as
 * Arabic and the scripts of India cannot. Drawn so, they would read as other words.
 */
static size_t decode_simple_script(const char *text, int32_t codes[MOST_CHARACTERS]) {
    size_t count = 0;
    for (; *text && count < MOST_CHARACTERS; count++) {
        utf8proc_ssize_t bytes = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &codes[count]);
        if (bytes < 1) return 0;
        const utf8proc_property_t *about = utf8proc_get_property(codes[count]);
        if (about->bidi_class == UTF8PROC_BIDI_CLASS_R || about->bidi_class == UTF8PROC_BIDI_CLASS_AL ||
            about->category == UTF8PROC_CATEGORY_MC)
            return 0;
        text += bytes;
    }
    return count;
}

static bool is_ascii(const int32_t *codes, size_t count) {
    while (count && codes[count - 1] <= '~') count--;
    return count == 0;
}

bx_status bxi_letter(bxi_fonts *fonts, const char *text, int64_t scale, bxi_lettering *line) {
    char plain[MOST_CHARACTERS + 1];
    *line = (bxi_lettering){.height = BXI_LINE_HEIGHT * scale};
    int32_t codes[MOST_CHARACTERS];
    size_t count = decode_simple_script(text, codes);
    if (!is_ascii(codes, count)) BXI_TRY(bxi_letter_in_system_font(fonts, codes, count, scale, line));
    if (line->ink || !simplify(text, plain)) return BX_OK;
    line->width = 0;
    int first;
    for (const char *at = plain; *at; at++) line->width += (measure(*at, &first) + 1) * scale;
    if (!(line->ink = bxi_scope_alloc((size_t)(line->height * line->width), 1))) return BX_ERROR_MEMORY;
    int64_t left = 0;
    for (const char *at = plain; *at; at++) {
        int64_t width = measure(*at, &first) * scale;
        for (int64_t y = 0; y < GLYPH_HEIGHT * scale; y++)
            for (int64_t x = 0; x < width; x++)
                if (has_dot(*at, (int)(y / scale), first + (int)(x / scale)))
                    line->ink[(TOP_MARGIN * scale + y) * line->width + left + x] = UINT8_MAX;
        left += width + scale;
    }
    return BX_OK;
}
