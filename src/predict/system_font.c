/* Text beyond ASCII, in one of the system's fonts: fontconfig finds one that has it, and FreeType draws it.
 */
#include "predict/lettering.h"

#include "parts.h"

#if BORAX_HAVE_FONTCONFIG && BORAX_HAVE_FREETYPE
#include "base/optional_library.h"
#include "core/host.h"

#include <fontconfig/fontconfig.h>
#include <ft2build.h>
#include FT_FREETYPE_H
#include <pthread.h>
#include <string.h>

/* In pixels, at scale 1. */
#define EM 10.5
#define BASELINE 9.5
/* FreeType's distances are in 64ths of a pixel. */
#define SUBPIXELS 64

// clang-format off
#define FONTCONFIG_FUNCTIONS(X) \
    X(Fc, InitLoadConfigAndFonts) X(Fc, NameParse) X(Fc, PatternDestroy) X(Fc, PatternAddCharSet) \
    X(Fc, PatternGetCharSet) X(Fc, PatternGetString) X(Fc, PatternGetInteger) X(Fc, CharSetCreate) \
    X(Fc, CharSetDestroy) X(Fc, CharSetAddChar) X(Fc, CharSetIsSubset) X(Fc, ConfigSubstitute) \
    X(Fc, DefaultSubstitute) X(Fc, FontMatch) X(Fc, ConfigDestroy)
#define FREETYPE_FUNCTIONS(X) \
    X(FT_, Init_FreeType) X(FT_, Done_FreeType) X(FT_, New_Face) X(FT_, Set_Pixel_Sizes) X(FT_, Load_Char)
// clang-format on
#define MEMBER(prefix, name) __typeof__(prefix##name) *(name);
#define IMPORT(prefix, name) {#prefix #name, &call.name},

static struct {
    FONTCONFIG_FUNCTIONS(MEMBER)
    FREETYPE_FUNCTIONS(MEMBER)
    bool is_loaded;
} call;

static void load(void) {
    static const bxi_import fontconfig[] = {FONTCONFIG_FUNCTIONS(IMPORT)},
                            freetype[] = {FREETYPE_FUNCTIONS(IMPORT)};
    call.is_loaded = bxi_import_library(BORAX_FONTCONFIG_SONAME, fontconfig, BXI_COUNT(fontconfig)) &&
                     bxi_import_library(BORAX_FREETYPE_SONAME, freetype, BXI_COUNT(freetype));
}

/* The font that the system prefers among those with every character, or NULL. The caller destroys it. */
static FcPattern *find_font(FcConfig *catalogue, const int32_t *codes, size_t count) {
    FcPattern *wanted = call.NameParse((const FcChar8 *)"sans-serif:scalable=true:color=false"),
              *found = NULL;
    FcCharSet *needed = call.CharSetCreate(), *offered = NULL;
    bool is_ready = wanted && needed;
    for (size_t i = 0; is_ready && i < count; i++) is_ready = call.CharSetAddChar(needed, (FcChar32)codes[i]);
    if (is_ready && call.PatternAddCharSet(wanted, FC_CHARSET, needed) &&
        call.ConfigSubstitute(catalogue, wanted, FcMatchPattern)) {
        FcResult result;
        call.DefaultSubstitute(wanted);
        found = call.FontMatch(catalogue, wanted, &result);
    }
    if (found && (call.PatternGetCharSet(found, FC_CHARSET, 0, &offered) != FcResultMatch ||
                  !call.CharSetIsSubset(needed, offered))) {
        call.PatternDestroy(found);
        found = NULL;
    }
    if (needed) call.CharSetDestroy(needed);
    if (wanted) call.PatternDestroy(wanted);
    return found;
}

static void put_glyph(const bxi_lettering *line, FT_GlyphSlot glyph, int64_t pen, int64_t baseline) {
    const FT_Bitmap *bitmap = &glyph->bitmap;
    for (int64_t row = 0; row < bitmap->rows; row++)
        for (int64_t column = 0; column < bitmap->width; column++) {
            int64_t y = baseline - glyph->bitmap_top + row, x = pen + glyph->bitmap_left + column;
            if (y < 0 || y >= line->height || x < 0 || x >= line->width) continue;
            uint8_t *pixel = &line->ink[y * line->width + x],
                    ink = bitmap->buffer[row * bitmap->pitch + column];
            if (ink > *pixel) *pixel = ink;
        }
}

/* With no `ink` it only measures. Gives the width, or 0 on failure. */
static int64_t put_glyphs(FT_Face face, const int32_t *codes, size_t count, int64_t scale,
                          const bxi_lettering *line) {
    int64_t pen = 0;
    for (size_t i = 0; i < count; i++) {
        if (call.Load_Char(face, (FT_ULong)codes[i], FT_LOAD_RENDER | FT_LOAD_NO_BITMAP) != 0) return 0;
        if (line->ink) put_glyph(line, face->glyph, pen, (int64_t)(BASELINE * (double)scale + 0.5));
        pen += face->glyph->advance.x / SUBPIXELS;
    }
    return pen + scale;
}

static bx_status draw_with(const FcPattern *font, const int32_t *codes, size_t count, int64_t scale,
                           bxi_lettering *line) {
    FcChar8 *file = NULL;
    int index = 0;
    FT_Library library = NULL;
    FT_Face face = NULL;
    (void)call.PatternGetInteger(font, FC_INDEX, 0, &index);
    if (call.PatternGetString(font, FC_FILE, 0, &file) != FcResultMatch || call.Init_FreeType(&library) != 0)
        return BX_OK;
    if (call.New_Face(library, (const char *)file, index, &face) == 0 &&
        call.Set_Pixel_Sizes(face, 0, (FT_UInt)(EM * (double)scale + 0.5)) == 0)
        line->width = put_glyphs(face, codes, count, scale, line);
    if (line->width > 0 && (line->ink = bxi_scope_alloc((size_t)(line->height * line->width), 1)))
        put_glyphs(face, codes, count, scale, line);
    call.Done_FreeType(library);
    return bx_scope_status();
}

bx_status bxi_letter_in_system_font(bxi_fonts *fonts, const int32_t *codes, size_t count, int64_t scale,
                                    bxi_lettering *line) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load);
    if (call.is_loaded && !fonts->catalogue) fonts->catalogue = call.InitLoadConfigAndFonts();
    FcPattern *font = fonts->catalogue ? find_font(fonts->catalogue, codes, count) : NULL;
    if (!font) return BX_OK;
    bx_status status = draw_with(font, codes, count, scale, line);
    call.PatternDestroy(font);
    return status;
}

void bxi_fonts_clear(bxi_fonts *fonts) {
    if (fonts->catalogue) call.ConfigDestroy(fonts->catalogue);
}

#else

bx_status bxi_letter_in_system_font(bxi_fonts *fonts, const int32_t *codes, size_t count, int64_t scale,
                                    bxi_lettering *line) {
    (void)fonts, (void)codes, (void)count, (void)scale, (void)line;
    return BX_OK;
}

void bxi_fonts_clear(bxi_fonts *fonts) {
    (void)fonts;
}

#endif
