#include "predicting.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    CPU_BATCH = 16,
    GPU_BATCH = 128,
    /* A batch's inputs hold at most this many times the pixels of so many usual ones. */
    USUAL_PIXELS = 256 * 256,
    /* Fewer images than this are done before compiling would have paid for itself. */
    IMAGES_WORTH_COMPILING = 128,
    IMAGES_WORTH_A_GPU_BATCH = 8 * GPU_BATCH
};

typedef struct path_list {
    char **items;
    size_t count, capacity;
} path_list;

typedef struct work {
    prediction *job;
    path_list paths;
    char **names; /* of the files that are written; NULL if none are */
    int status;
} work;

const char *label_of(const prediction *job, int64_t index) {
    static char number[24];
    const char *label = bx_config_label(bx_predictor_config(job->predictor), index);
    (void)snprintf(number, sizeof number, "%" PRId64, index);
    return label ? label : number;
}

/* ---- Finding the images ---- */

static void add_path(path_list *paths, const char *path) {
    if (paths->count == paths->capacity) {
        paths->capacity = 2 * paths->capacity + 64;
        char **grown = realloc(paths->items, paths->capacity * sizeof *grown);
        if (!grown) exit(fail("out of memory"));
        paths->items = grown;
    }
    if (!(paths->items[paths->count++] = strdup(path))) exit(fail("out of memory"));
}

static int add_folder(path_list *paths, const char *folder) {
    bx_strings *images = bx_list_images(folder, NULL);
    int status = !images ? fail_with_last_error() : STATUS_DONE;
    if (images && bx_strings_count(images) == 0) status = fail("there are no images in %s", folder);
    for (size_t i = 0; i < bx_strings_count(images); i++) add_path(paths, bx_strings_at(images, i));
    bx_strings_free(images);
    bx_clear_error();
    return status;
}

/* ---- The files that are written ---- */

static bx_status check_distinct(const char *out, const char *draw) {
    struct stat first, second;
    if (stat(out, &first) != 0 || stat(draw, &second) != 0 || first.st_dev != second.st_dev ||
        first.st_ino != second.st_ino)
        return BX_OK;
    return bx_raise(BX_ERROR_FILE,
                    "--out and --draw are the same folder, and their files have the same names");
}

static bx_status plan_files(work *self) {
    const prediction *job = self->job;
    if (!job->out && !job->draw) return BX_OK;
    size_t renamed = 0;
    self->names = name_outputs(job->paths, job->count, &renamed);
    const char *const folders[] = {job->out, job->draw};
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (folders[i] &&
            (check_outputs(folders[i], self->names, job->paths, job->count) || make_folder(folders[i])))
            return bx_last_status();
    if (job->out && job->draw && check_distinct(job->out, job->draw)) return bx_last_status();
    if (renamed)
        note("%zu images share their stems with others, so their files' names keep a folder or the extension",
             renamed);
    return BX_OK;
}

static bx_status place_file(const char *folder, const char *name, char path[BX_MAX_PATH]) {
    const char *separator = *folder && folder[strlen(folder) - 1] == '/' ? "" : "/";
    if (snprintf(path, BX_MAX_PATH, "%s%s%s.png", folder, separator, name) >= BX_MAX_PATH)
        return bx_raise(BX_ERROR_FILE, "the path of its output is too long");
    if (!strchr(name, '/')) return BX_OK;
    char *slash = strrchr(path, '/');
    *slash = '\0';
    bx_status status = make_folder(path);
    *slash = '/';
    return status;
}

/* ---- One image ---- */

static void blame(work *self, const char *path, const char *error) {
    self->status = strstr(error, path) ? fail("%s", error) : fail("%s: %s", path, error);
}

static bx_tensor *read_as_the_model_does(const prediction *job, const char *path) {
    bx_preprocess_opts preprocess = {sizeof preprocess};
    bx_config_preprocess(bx_predictor_config(job->predictor), &preprocess);
    return bx_read_image(
        path, BX_OPTS(decode_image, .pixels = preprocess.depth > 8 ? BX_PIXELS_DEEP : BX_PIXELS_RGB));
}

static void deliver(work *self, size_t index, bx_tensor *result) {
    prediction *job = self->job;
    const char *path = job->paths[index];
    if (!result) {
        blame(self, path, "the model's scores are not finite numbers");
        return;
    }
    explain_device();
    bx_scope scope = bx_scope_begin();
    if (job->draw && place_file(job->draw, self->names[index], job->draw_file) == BX_OK)
        bx_write_image(job->draw_file,
                       bx_predictor_draw(job->predictor, read_as_the_model_does(job, path), result), NULL);
    if (job->out) place_file(job->out, self->names[index], job->out_file);
    if (bx_scope_status() == BX_OK) job->report(job, path, result);
    if (bx_scope_status() != BX_OK) blame(self, path, bx_last_error());
    bx_clear_error();
    bx_scope_end(scope);
}

/* ---- All of them ---- */

/* For a model whose input follows each image's shape. */
static bx_status predict_singly(work *self) {
    const prediction *job = self->job;
    for (size_t i = 0; i < job->count; i++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *image = read_as_the_model_does(job, job->paths[i]);
        bx_tensor *result = bx_predict(job->predictor, image, &job->opts);
        bool has_failed = bx_scope_status() != BX_OK;
        if (has_failed) blame(self, job->paths[i], bx_last_error());
        bx_clear_error();
        if (!has_failed) deliver(self, i, result);
        (void)fflush(stdout);
        bx_scope_end(scope);
    }
    return BX_OK;
}

static bx_status predict_batch(work *self, bx_image_stream *stream, size_t *done) {
    const prediction *job = self->job;
    bx_tensor *inputs = NULL;
    int64_t count = 0;
    if (bx_image_stream_next(stream, &inputs, &count)) return bx_last_status();
    bx_shape *sizes = allocate((size_t)count, sizeof *sizes);
    bx_tensor **results = allocate((size_t)count, sizeof(bx_tensor *));
    bool has_image = false;
    for (int64_t row = 0; row < count; row++) {
        bx_image_geometry image = {sizeof image, .height = 1, .width = 1};
        if (!bx_image_stream_error(stream, row))
            has_image = bx_image_stream_geometry(stream, row, &image) == BX_OK;
        sizes[row] = BX_SHAPE(image.height, image.width);
    }
    bx_status status =
        has_image ? bx_predict_batch(job->predictor, inputs, sizes, (size_t)count, results, &job->opts)
                  : BX_OK;
    for (int64_t row = 0; status == BX_OK && row < count; row++, ++*done) {
        const char *error = bx_image_stream_error(stream, row);
        if (error)
            blame(self, job->paths[*done], error);
        else
            deliver(self, *done, results[row]);
    }
    (void)fflush(stdout);
    free((void *)results);
    free(sizes);
    return status;
}

static int64_t usual_batch(size_t images, bx_device device, const bx_preprocess_opts *input) {
    int64_t most = device.kind != BX_DEVICE_CPU && images >= IMAGES_WORTH_A_GPU_BATCH ? GPU_BATCH : CPU_BATCH,
            batch = most;
    while (batch > 1 && batch * input->height * input->width > most * USUAL_PIXELS) batch /= 2;
    return batch;
}

static bx_status predict_in_batches(work *self, bool compiles) {
    const prediction *job = self->job;
    bx_preprocess_opts preprocess = {sizeof preprocess};
    bx_device device;
    if (choose_device(&job->given, &device) ||
        bx_config_preprocess(bx_predictor_config(job->predictor), &preprocess))
        return bx_last_status();
    /* A second plan for a short last batch would cost a GPU more than the blank rows do. */
    bx_image_stream *stream = bx_image_stream_new(
        job->paths, (int64_t)job->count,
        BX_OPTS(image_stream, .batch = job->batch ? job->batch : usual_batch(job->count, device, &preprocess),
                .preprocess = &preprocess, .device = device, .dtype = job->given.dtype,
                .pad = compiles && device.kind != BX_DEVICE_CPU));
    bx_status status = stream ? BX_OK : bx_last_status();
    for (size_t done = 0; status == BX_OK && done < job->count;) {
        bx_scope scope = bx_scope_begin();
        predict_batch(self, stream, &done);
        status = bx_scope_end(scope);
    }
    bx_image_stream_free(stream);
    return status;
}

static int predict_paths(work *self) {
    prediction *job = self->job;
    bool compiles = job->count >= IMAGES_WORTH_COMPILING && !job->given.eager;
    job->predictor = open_predictor(&job->given, job->source, job->weights, job->task, &job->flags, compiles);
    if (!job->predictor) return STATUS_FAILED;
    /* Each shape of image would need a plan of its own. */
    if (compiles && bx_predictor_fits_input(job->predictor)) {
        bx_predictor *compiled = job->predictor;
        job->predictor = bx_predictor_new(bx_predictor_model(compiled), bx_predictor_config(compiled), NULL);
        bx_predictor_free(compiled);
        if (!job->predictor) return fail_with_last_error();
    }
    if (job->begin) job->begin(job);
    if (bx_scope_status() || plan_files(self) ||
        (bx_predictor_fits_input(job->predictor) ? predict_singly(self) : predict_in_batches(self, compiles)))
        return fail_with_last_error();
    return self->status;
}

int predict_all(prediction *job) {
    work self = {.job = job};
    bx_device device;
    if (choose_device(&job->given, &device) != BX_OK) return fail_with_last_error();
    for (size_t i = 0; i < job->given.operands.count; i++) {
        const char *path = job->given.operands.items[i];
        if (!is_folder(path))
            add_path(&self.paths, path);
        else if (add_folder(&self.paths, path) != STATUS_DONE)
            self.status = STATUS_FAILED;
    }
    job->opts.size = sizeof job->opts;
    job->paths = (const char *const *)self.paths.items;
    job->count = self.paths.count;
    int status = job->count ? predict_paths(&self) : STATUS_FAILED;
    bx_predictor_free(job->predictor);
    for (size_t i = 0; i < job->count; i++) {
        free(self.paths.items[i]);
        if (self.names) free(self.names[i]);
    }
    free((void *)self.paths.items);
    free((void *)self.names);
    return status;
}
