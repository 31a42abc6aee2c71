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

/* `ink` is NULL, with no error, if no font has the text's characters. Long text is cut short. */
bx_status bxi_letter(const char *text, int64_t scale, bxi_lettering *line);

#endif
