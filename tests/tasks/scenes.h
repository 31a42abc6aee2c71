/* Small data sets for each task, in the test's folder, and small models that learn them in a moment. */
#ifndef BORAX_TESTS_TASKS_SCENES_H
#define BORAX_TESTS_TASKS_SCENES_H

#include "cli/program.h"
#include "data_loading/images.h"
#include "nn/modules.h"

#include <jansson.h>

#define ON(device) "--device", bx_device_name(device), "--threads", "1"

/* values.csv: "depth" is 5000 plus ten times an image's brightness, and "gap" a millionth of the brightness.
 */
const char *put_values_table(int count);

/* labels.csv: "top" and "bottom" say which halves of an image are bright. */
const char *put_labels_table(int count);

/*
 * FOLDER/images and masks, 20 high and 28 wide. On a dark ground of class 0, a red square is class 1 and a
 * green one class 2. The bottom row is unlabelled, with this value.
 */
const char *put_squares(const char *folder, int count, int unlabelled);

/* Two convolutions from colours to maps, on the device. The test's scope frees it. */
bx_module *small_segmenter(bx_device device, int64_t classes);

/* One line of JSON, for the caller to drop. */
json_t *parse_line(const char *text);
double number_in(const json_t *object, const char *key);

#endif
