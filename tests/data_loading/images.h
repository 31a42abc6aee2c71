/* Folders of images for tests of loading and training. */
#ifndef BORAX_TESTS_DATA_LOADING_IMAGES_H
#define BORAX_TESTS_DATA_LOADING_IMAGES_H

#include "io/files.h"
#include "support/tensors.h"

/* Writes noise around one level of brightness, from 32 to 223, in the test's folder. Gives its path. */
const char *put_image(const char *name, int64_t height, int64_t width, int level, uint64_t seed);

/* Writes `count` such images of 16 x 20 as FOLDER/0.png and so on. */
void put_class(const char *folder, int count, int level);

/* A JPEG that stores these pixels, with an EXIF orientation. */
void put_turned(const char *name, bx_tensor *pixels, int orientation);

/* Copies a file in the test's folder. */
void put_copy(const char *name, const char *copy);

/* From here to the test's end the log is collected. Gives how many times `text` has been in it. */
void collect_log(void);
int times_logged(const char *text);

#endif
