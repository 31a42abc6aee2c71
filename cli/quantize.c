/* borax quantize */
#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MARK "borax_quantized" /* in config.json */

enum {
    CALIBRATION_IMAGES = 128,
    HELD_OUT_IMAGES = 128, /* at most, and at most one image in five */
    HELD_OUT_EVERY = 5,
    FEW_IMAGES = 32,
    BATCH_ELEMENTS = 8 * 3 * 224 * 224, /* the backward pass keeps every activation of a batch */
    MOST_BATCH = 32,
    FLAT_LEVELS = 2, /* by which compression may make the pixels of one colour differ */
};

typedef struct batches {
    bx_tensor **items;
    size_t count;
    int64_t images;
} batches;

typedef struct job {
    arguments given;
    const char *source, *weights, *data, *out, *to;
    int64_t most_images;
    double tolerance;
    preprocess_flags flags;
    bx_predictor *predictor;
    bx_device device;
    batches calibration, held_out;
} job;

/* ---- Images ---- */

static bool is_one_colour(bx_tensor *image) {
    bx_tensor *spread = bx_sub(bx_max(image, BX_OVER(0, 1)), bx_min(image, BX_OVER(0, 1)));
    return bx_item(bx_max(spread, NULL)) <= FLAT_LEVELS;
}

/* Joins the last batch if that has room, and images of this size. */
static void add_input(batches *to, bx_tensor *input) {
    bx_tensor *last = to->count ? to->items[to->count - 1] : NULL;
    bool joins = last && bx_dim(last, 2) == bx_dim(input, 2) && bx_dim(last, 3) == bx_dim(input, 3) &&
                 bx_dim(last, 0) < MOST_BATCH && bx_numel(last) + bx_numel(input) <= BATCH_ELEMENTS;
    if (!joins) to->count++;
    to->items[to->count - 1] = bx_keep(joins ? bx_concat(BX_LIST(last, input), 0) : input);
    if (joins) bx_free(last);
    to->images++;
}

typedef struct passed_over {
    int64_t unreadable, flat;
    char first_reason[512];
} passed_over;

static bx_status take_image(job *self, const char *path, passed_over *left_out) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *image = bx_read_image(path, NULL);
    bx_status status = bx_status_of(image);
    if (status != BX_OK && status != BX_ERROR_MEMORY) {
        if (!left_out->unreadable++)
            (void)snprintf(left_out->first_reason, sizeof left_out->first_reason, "%s", bx_last_error());
        bx_clear_error();
    } else if (status == BX_OK && is_one_colour(image)) {
        left_out->flat++;
    } else {
        /* The second image is held out, so that two are enough. Once calibration has its own, all are. */
        int64_t taken = self->calibration.images + self->held_out.images;
        bool is_held_out = self->calibration.images == self->most_images ||
                           (taken % HELD_OUT_EVERY == 1 && self->held_out.images < HELD_OUT_IMAGES);
        add_input(is_held_out ? &self->held_out : &self->calibration,
                  bx_to_device(bx_unsqueeze(bx_predictor_prepare(self->predictor, image), 0), self->device));
    }
    return bx_scope_end(scope);
}

static int check_images(const job *self, size_t found, const passed_over *left_out) {
    if (!found) return fail("there are no images in %s to calibrate on", self->data);
    if (left_out->unreadable == (int64_t)found)
        return fail("none of the %zu images in %s can be read: %s", found, self->data,
                    left_out->first_reason);
    if (!self->calibration.images)
        return fail("every readable image in %s is all one colour: calibrate on images like those that the "
                    "model will see",
                    self->data);
    if (!self->held_out.images)
        return fail("%s has one usable image, but it takes one to calibrate on and one to check, and about a "
                    "hundred to do it well",
                    self->data);
    if (left_out->unreadable)
        note("left out %" PRId64 " images that cannot be read, such as this one: %s", left_out->unreadable,
             left_out->first_reason);
    if (left_out->flat) note("left out %" PRId64 " images that are all one colour", left_out->flat);
    if (self->calibration.images < FEW_IMAGES)
        note("calibrating on only %" PRId64
             " images, so others may overflow the ranges: about a hundred is safe",
             self->calibration.images);
    return STATUS_DONE;
}

/* Files are sorted by class or by date, so they are taken in a shuffled order, the same at every run. */
static int read_images(job *self) {
    if (!is_folder(self->data))
        return fail("--data takes a folder of images, and %s is not a folder", self->data);
    bx_strings *paths = bx_list_images(self->data, NULL);
    if (!paths) return fail_with_last_error();
    size_t count = bx_strings_count(paths);
    int64_t *order = allocate(count + 1, sizeof *order);
    self->calibration.items = (bx_tensor **)allocate(count + 1, sizeof(bx_tensor *));
    self->held_out.items = (bx_tensor **)allocate(count + 1, sizeof(bx_tensor *));
    bx_tensor *generator = bx_generator(0, BX_CPU);
    bx_status status =
        bx_to_host(bx_permutation(generator, (int64_t)count, NULL), order, count * sizeof *order);
    bx_free(generator);
    passed_over left_out = {0};
    int64_t wanted = self->most_images + HELD_OUT_IMAGES;
    for (size_t i = 0;
         i < count && status == BX_OK && self->calibration.images + self->held_out.images < wanted; i++) {
        show_bar("reading", (int64_t)i, (int64_t)count < wanted ? (int64_t)count : wanted, "images");
        status = take_image(self, bx_strings_at(paths, (size_t)order[i]), &left_out);
    }
    clear_bar();
    free(order);
    bx_strings_free(paths);
    return status == BX_OK ? check_images(self, count, &left_out) : fail_with_last_error();
}

static void free_batches(batches *own) {
    for (size_t i = 0; i < own->count; i++) bx_free(own->items[i]);
    free((void *)own->items);
}

/* ---- The folder ---- */

typedef struct file_path {
    char text[BX_MAX_PATH + 32];
} file_path;

static file_path in_folder(const char *folder, const char *name) {
    file_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

/* Only an earlier result of this command is replaced, since rounding cannot be undone. */
static int check_out(const job *self) {
    if (!has_file(self->out, "model.safetensors") && !has_file(self->out, "config.json") &&
        !has_file(self->out, "model.onnx"))
        return make_folder(self->out) == BX_OK ? STATUS_DONE : fail_with_last_error();
    bx_config *config = bx_read_config(in_folder(self->out, "config.json").text, NULL);
    bool is_result = config && bx_config_text(config, MARK) && !has_file(self->out, "checkpoint.safetensors");
    bx_config_free(config);
    bx_clear_error();
    return is_result ? STATUS_DONE
                     : fail("%s holds a model already, which would be lost: choose another --out", self->out);
}

/* So that `borax eval` still knows which images the model was trained on. */
static int copy_split(const job *self) {
    char folder[BX_MAX_PATH];
    find_weights_folder(self->source, self->weights, folder);
    file_path target = in_folder(self->out, "split.json");
    if (!*folder || !has_file(folder, "split.json")) {
        (void)remove(target.text);
        return STATUS_DONE;
    }
    json_t *split = json_load_file(in_folder(folder, "split.json").text, 0, NULL);
    bool is_copied = split && json_dump_file(split, target.text, JSON_COMPACT) == 0;
    json_decref(split);
    return is_copied ? STATUS_DONE : fail("cannot copy %s/split.json to %s", folder, self->out);
}

/* An ONNX model's folder is that of a run that tuned it: the graph, and the weights that replace its own. */
static void write_graph_folder(const job *self, bx_module *model, const bx_config *found) {
    bx_preprocess_opts preprocess = {sizeof preprocess};
    bx_config *config = bx_config_new("onnx", bx_config_class_count(found));
    if (config && !bx_config_preprocess(found, &preprocess) &&
        !bx_config_set_preprocess(config, &preprocess) && !bx_config_set_text(config, MARK, self->to) &&
        !bx_onnx_save(model, in_folder(self->out, "model.onnx").text, BX_OPTS(onnx_save, .config = found)) &&
        !bx_module_save(model, in_folder(self->out, "model.safetensors").text, NULL))
        bx_write_config(in_folder(self->out, "config.json").text, config, NULL);
    bx_config_free(config);
}

static int write_folder(const job *self) {
    bx_module *model = bx_predictor_model(self->predictor);
    const bx_config *found = bx_predictor_config(self->predictor);
    bx_preprocess_opts preprocess = {sizeof preprocess};
    bx_config *own = bx_model_config(model);
    if (!own)
        write_graph_folder(self, model, found);
    else if (!bx_config_preprocess(found, &preprocess) && !bx_config_set_preprocess(own, &preprocess) &&
             !bx_config_set_text(own, MARK, self->to))
        bx_model_save(model, self->out, NULL);
    return bx_scope_status() == BX_OK ? copy_split(self) : fail_with_last_error();
}

/* ---- The report ---- */

/* The largest of other tasks' outputs is no answer. */
static bool names_a_class(const job *self, const bx_quantize_info *info) {
    bx_task task = bx_predictor_task(self->predictor);
    return !isnan(info->agreement) && (task == BX_TASK_CLASSIFY || task == BX_TASK_SEGMENT);
}

static void report_as_json(const job *self, const bx_quantize_info *info) {
    json_t *line =
        json_pack("{so so sI sI sI sI}", "out", text_value(self->out), "to", text_value(self->to), "layers",
                  (json_int_t)info->layers, "quantized", (json_int_t)info->quantized, "calibration_images",
                  (json_int_t)self->calibration.images, "held_out_images", (json_int_t)self->held_out.images);
    set_member(line, "quantized_work", number_value(info->quantized_work));
    set_member(line, "error", number_value(info->error));
    set_member(line, "agreement", number_value(names_a_class(self, info) ? info->agreement : NAN));
    print_json(line);
}

static void report(const job *self, const bx_quantize_info *info) {
    printf("Quantized %" PRId64 " of %" PRId64
           " layers to %s, with %.0f%% of the multiplications, from %" PRId64 " images.\n",
           info->quantized, info->layers, self->to, 100 * info->quantized_work, self->calibration.images);
    printf("On %" PRId64 " other images, its outputs differ from the float model's by %.1f%% of their spread",
           self->held_out.images, 100 * info->error);
    if (names_a_class(self, info))
        printf(", and it agrees on the class of %.1f%% of the %s", 100 * info->agreement,
               bx_predictor_task(self->predictor) == BX_TASK_SEGMENT ? "pixels" : "images");
    printf(".\nWrote ");
    print_name(stdout, self->out);
    putchar('\n');
}

/* ---- The work ---- */

static void run_predictor(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)count;
    bx_predictor_function(inputs, outputs, *(bx_predictor **)bx_module_config(self));
}

static bool show_calibration(int64_t done, int64_t total, void *context) {
    (void)context;
    show_bar("calibrating", done, total, "batches");
    return true;
}

/* The layers are judged by the task's own outputs, such as logits where a graph ends in a softmax. */
static int quantize_predictor(job *self, bx_dtype dtype) {
    bx_module *whole = bx_module_new(
        "Predictor", BX_OPTS(module, .forward_many = run_predictor,
                             .output_count = bx_predictor_output_count(self->predictor),
                             .config = &self->predictor, .config_size = sizeof(bx_predictor *)));
    bx_module_add(whole, "", bx_module_share(bx_predictor_model(self->predictor)));
    bx_quantize_info info = {sizeof info};
    bx_status status = bx_module_quantize(
        whole, (bx_list){self->calibration.count, self->calibration.items}, &info,
        BX_OPTS(quantize, .dtype = dtype, .tolerance = self->tolerance,
                .held_out = {self->held_out.count, self->held_out.items}, .progress = show_calibration));
    clear_bar();
    bx_module_free(whole);
    if (status != BX_OK) return fail_with_last_error();
    if (!info.quantized)
        return fail("every layer would move the outputs by more than the tolerance: raise --tolerance");
    if (write_folder(self) != STATUS_DONE) return STATUS_FAILED;
    explain_device();
    (self->given.json ? report_as_json : report)(self, &info);
    return STATUS_DONE;
}

static int quantize(const command *self, int argc, char **argv) {
    job work = {.to = "int8", .most_images = CALIBRATION_IMAGES};
    const option options[] = {
        {"data", "IMAGES", "a folder of typical images, at any depth; they need no labels",
         .text = &work.data, .required = true},
        {"out", "DIR", "the model folder to write", .text = &work.out, .required = true},
        {"to", "int8|fp8", "int8 by default; fp8 is faster than floats only on Ada, Hopper and later GPUs",
         .text = &work.to},
        {"tolerance", "E", "the error to aim for, as a share of the outputs' spread; 0.1 by default",
         .number = &work.tolerance, .least = 1e-6},
        {"images", "N", "the most to calibrate on; 128 by default", .integer = &work.most_images, .least = 1},
        {"weights", "FILE", "the model's weights, instead of downloading them", .text = &work.weights},
        PREPROCESS_OPTIONS(&work.flags),
        {0},
    };
    work.given = parse_arguments(self, options, argc, argv);
    work.source = work.given.operands.items[0];
    bx_dtype dtype =
        read_choice(self, "to", work.to, (const char *const[]){"int8", "fp8", NULL}) ? BX_E4M3 : BX_I8;
    if (work.most_images > INT32_MAX) work.most_images = INT32_MAX;
    if (choose_device(&work.given, &work.device)) return fail_with_last_error();
    work.predictor =
        open_predictor(&work.given, work.source, work.weights, BX_TASK_DEFAULT, &work.flags, false);
    int status = work.predictor ? read_images(&work) : STATUS_FAILED;
    if (status == STATUS_DONE) status = check_out(&work);
    if (status == STATUS_DONE) status = quantize_predictor(&work, dtype);
    free_batches(&work.calibration);
    free_batches(&work.held_out);
    bx_predictor_free(work.predictor);
    return status;
}

const command quantize_command = {
    .name = "quantize",
    .summary = "make a model work in 8 bits, for speed and size",
    .usage = "MODEL --data IMAGES --out DIR [OPTION...]",
    .description =
        "Calibrates on some of the images, corrects the layers' biases, and leaves in float the layers that\n"
        "rounding would hurt most. It then says how far the answers moved on other images. DIR serves as\n"
        "MODEL for every command, on every device.",
    .least_operands = 1,
    .most_operands = 1,
    .run = quantize,
};
