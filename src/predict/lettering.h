/* A line of text as pixels, for the labels in pictures. */
#ifndef BORAX_PREDICT_LETTERING_H
#define BORAX_PREDICT_LETTERING_H

#include <borax/base.h>

/* The height of a line at scale 1, with the space above and below its letters. */
#define BXI_LINE_HEIGHT 12

/* How much ink each pixel has, up to 255, in the innermost scope's memory. */
typedef struct bxi_lettering {
    uint8_t *ink;
    int64_t height, width;
} bxi_lettering;

/* The system's fonts, which are listed when first needed. Starts zeroed. */
typedef struct bxi_fonts {
    void *catalogue;
} bxi_fonts;

void bxi_fonts_clear(bxi_fonts *fonts);

/* `ink` is NULL, with no error, if no font can show the text. Long text is cut short. */
bx_status bxi_letter(bxi_fonts *fonts, const char *text, int64_t scale, bxi_lettering *line);

/* Its part in system_font.c, for Unicode's code points. The line has its height already. */
bx_status bxi_letter_in_system_font(bxi_fonts *fonts, const int32_t *codes, size_t count, int64_t scale,
                                    bxi_lettering *line);

#endif
