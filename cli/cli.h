/* What the commands of `borax` share. */
#ifndef BORAX_CLI_CLI_H
#define BORAX_CLI_CLI_H

#include <borax/borax.h>

#include <jansson.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum {
    STATUS_DONE = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2
};

/* ---- Commands: one file each, listed in main.c ---- */

typedef struct command {
    const char *name;
    const char *summary;     /* one line, for the list of commands */
    const char *usage;       /* what follows "borax NAME" */
    const char *description; /* for its own help */
    size_t least_operands, most_operands;
    /* Runs inside a scope, with the arguments after its name. Returns the exit status. */
    int (*run)(const struct command *self, int argc, char **argv);
} command;

extern const command devices_command;
extern const command models_command;
extern const command classify_command;
extern const command regress_command;
extern const command detect_command;
extern const command segment_command;
extern const command embed_command;
extern const command run_command;
extern const command train_command;
extern const command eval_command;
extern const command inspect_command;
extern const command convert_command;
extern const command quantize_command;
extern const command export_command;

/* ---- Arguments ---- */

/* Borrowed from argv, in memory that lasts until the program ends. */
typedef struct words {
    size_t count;
    const char **items;
} words;

/* Set exactly one target. A table of options ends with one that has no name. */
typedef struct option {
    const char *name;  /* without the dashes */
    const char *value; /* what the help calls its value; NULL for a flag */
    const char *help;
    bool *flag;
    const char **text;
    int64_t *integer;
    double *number;
    words *list;  /* it may be repeated, or be followed by several values */
    double least; /* of an integer or a number */
    bool required;
} option;

/* The operands, and the options that every command takes. */
typedef struct arguments {
    const command *command;
    words operands;
    const char *device_name; /* NULL unless it was given, as is the next */
    const char *precision_name;
    const char *prefix; /* of a checkpoint's keys */
    bx_precision precision;
    bx_dtype dtype; /* of weights and inputs: f64 or f32 */
    int64_t threads;
    bool eager, deterministic, json;
} arguments;

/*
 * Fills the options' targets, and applies the precision, the thread count and determinism. It exits after
 * printing the help, and on wrong usage. `options` may be NULL.
 */
arguments parse_arguments(const command *self, const option *options, int argc, char **argv);

/* The position of an option's value among `choices`, which end with NULL. Any other value is wrong usage. */
int read_choice(const command *self, const char *name, const char *text, const char *const *choices);

/* Says what is wrong and where the help is, and exits with STATUS_USAGE. `self` may be NULL. */
_Noreturn void exit_with_usage(const command *self, const char *format, ...) PRINTF_LIKE(2);

/* ---- Output ---- */

/* Each writes one line to stderr. The last two return STATUS_FAILED. */
void note(const char *format, ...) PRINTF_LIKE(1);
int fail(const char *format, ...) PRINTF_LIKE(1);
int fail_with_last_error(void);

/* Zeroed memory for the caller to free. Without it, the program says so and exits. */
void *allocate(size_t count, size_t size);

/* Flushes stdout. Gives `status`, or a failure if any of the output was lost. */
int finish_output(int status);

/* In a job of several processes: errors and warnings name the rank, and only rank 0 shows other notes and
 * bars. */
void speak_as_rank(int rank);

/* Sends the library's notes and warnings to stderr. */
void show_library_notes(void);

/* A name from outside, with control characters replaced, so that it stays on its line. */
void print_name(FILE *stream, const char *text);

/* As [1, 3, 224], on stdout. */
void print_shape(bx_shape shape);

/* On a terminal only: draws a bar and its details over the last, at most ten times a second. */
void show_bar(const char *title, int64_t done, int64_t total, const char *format, ...) PRINTF_LIKE(4);
void clear_bar(void);

/* A bx_download_callback: a bar on a terminal, and otherwise one note for each large file. */
bool show_download(const char *file, uint64_t done, uint64_t total, void *context);

/* ---- JSON. A function that is given a value takes it over, and exits if memory has run out. ---- */

/* NULL and what is not finite become null, and bytes that are not UTF-8 U+FFFD. */
json_t *text_value(const char *text);
json_t *number_value(double number);
json_t *shape_value(bx_shape shape);

void append_value(json_t *array, json_t *value);
void set_member(json_t *object, const char *key, json_t *value);

/* One line on stdout. */
void print_json(json_t *object);

/* ---- Files ---- */

bool is_folder(const char *path);
bool has_file(const char *folder, const char *name);

/* Whether the path ends in one of the space-separated extensions, in any case: ".pth .pt". */
bool has_extension(const char *path, const char *extensions);

#define IMAGE_EXTENSIONS                                                                                     \
    ".jpg .jpeg .jpe .jfif .png .webp .heic .heif .hif .avif .gif .tif .tiff .bmp .pbm .pgm .ppm .pnm"
#define WEIGHT_EXTENSIONS ".safetensors .pth .pt .bin .ckpt .pth.tar .npz"

/* Raises an error if `output` is the file `input`, by whatever path or link. `input` may be NULL. */
bx_status check_not_input(const char *output, const char *input);

/* Creates a folder and its parents. A failure is raised. */
bx_status make_folder(const char *path);

/* What the options of READING_OPTIONS set. */
typedef struct reading_flags {
    const char *delimiter, *decimal_mark, *header, *pixels;
    bool allow_missing;
    int64_t skip_lines;
    words text_columns;
} reading_flags;

// clang-format off
#define READING_OPTIONS(flags) \
    {"delimiter", "C", "of a table: one character, or tab", .text = &(flags)->delimiter}, \
    {"decimal-mark", "C", "of a table: . or ,", .text = &(flags)->decimal_mark}, \
    {"header", "yes|no", "whether a table's first row holds names", .text = &(flags)->header}, \
    {"skip-lines", "N", "lines to pass over above a table", .integer = &(flags)->skip_lines}, \
    {"allow-missing", NULL, "read an empty cell or NA as NaN", .flag = &(flags)->allow_missing}, \
    {"text-column", "NAME", "a column to read as classes, by name or number", .list = &(flags)->text_columns}, \
    {"pixels", "FORM", "of an image: rgb, deep (16 bits) or indices (a mask)", .text = &(flags)->pixels}
// clang-format on

/* The array in an npy, CSV, image or IDX file, by its name. NULL, with no error, for any other file. */
bx_tensor *read_array(const command *self, const char *path, const reading_flags *flags);

/* ---- Models ---- */

/* The device that was asked for. A failure is raised. */
bx_status choose_device(const arguments *given, bx_device *device);

/* Says why `auto` passed a GPU over. Call it once the work is under way, so that a failure stays one line. */
void explain_device(void);

/* MODEL on the chosen device and in the chosen dtype, with a progress bar. `weights` may be NULL. */
bx_module *open_model(const arguments *given, const char *source, const char *weights, bx_device device);

/* Reports a model's error, with the way out if a download failed. Returns STATUS_FAILED. */
int fail_to_open_model(void);

/* A function, compiled unless it is to run eagerly. */
typedef struct runner {
    bx_function function;
    void *context;
    bx_compiled *compiled;
} runner;

runner start_runner(bx_function function, void *context, size_t output_count, bool eager);

/* Failure is left in the scope. What cannot be compiled runs eagerly from then on, with a note. */
void call_runner(runner *self, bx_list inputs, bx_tensor **outputs);
void stop_runner(runner *self);

/* ---- ONNX files ---- */

/* An .onnx file, or the folder of a run that tuned one. */
static inline bool is_onnx(const char *source) {
    return bx_find_onnx_file(source, NULL, 0);
}

/* The opset, the inputs and the outputs. */
void print_onnx_interface(const bx_module *model, bool json);

/* Fills `inputs` with zeros that fit the model, and gives their count. */
size_t sample_onnx_inputs(const bx_module *model, bx_tensor **inputs);

/* ---- Preprocessing ---- */

/* What the options of PREPROCESS_OPTIONS set. Each replaces its part of what the model says. */
typedef struct preprocess_flags {
    const char *size, *mean, *std, *crop_mode, *interpolation;
    double crop_pct;
} preprocess_flags;

// clang-format off
#define PREPROCESS_OPTIONS(flags) \
    {"size", "N|HxW", "the size that images are given to the model at", .text = &(flags)->size}, \
    {"mean", "V[,V,V]", "what is taken from each channel, on a scale from 0 to 1", .text = &(flags)->mean}, \
    {"std", "V[,V,V]", "what each is then divided by; 1/255 gives values up to 255", .text = &(flags)->std}, \
    {"crop-mode", "NAME", "center, squash (stretch the image) or border (pad it)", .text = &(flags)->crop_mode}, \
    {"crop-pct", "P", "the share of each side that is kept", .number = &(flags)->crop_pct, .least = 0.01}, \
    {"interpolation", "NAME", "bicubic, bilinear, nearest or lanczos", .text = &(flags)->interpolation}
// clang-format on

/* Reads the value of --size, N or HxW, or exits. */
void read_size(const command *self, const char *text, int64_t *height, int64_t *width);

bool has_preprocess_flags(const preprocess_flags *flags);

/* Changes a config as the flags say. A failure is raised. */
bx_status apply_preprocess_flags(const command *self, const preprocess_flags *flags, bx_config *config);

/* The same, with a note of what is taken for granted if nothing that came with the model said it. */
bx_status settle_preprocessing(const command *self, const preprocess_flags *flags, const char *source,
                               bool is_assumed, bx_config *config);

/*
 * MODEL for a task, on the chosen device and after the flags. `weights` and `flags` may be NULL. On failure
 * it says why, and gives NULL.
 */
bx_predictor *open_predictor(const arguments *given, const char *source, const char *weights, bx_task task,
                             const preprocess_flags *flags, bool compiles);

#endif
