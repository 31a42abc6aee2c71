/* Running out of memory while reading files and making batches. */
#include "data_loading/images.h"
#include "faults/sweep.h"
#include "parts.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

static void read_weights(rig *self) {
    self->dict = bx_read_weights(self->path, NULL);
}

static void map_weights(rig *self) {
    self->dict = bx_read_weights(self->path, BX_OPTS(weights, .map = true));
}

TEST(safetensors) {
    sweep(device, &(scenario){FIXTURE("weights/dtypes.safetensors"), .work = read_weights});
    sweep(device, &(scenario){FIXTURE("weights/dtypes.safetensors"), .work = map_weights});
}

TEST(pytorch_files) {
    sweep(device, &(scenario){FIXTURE("weights/checkpoint.pt"), .work = read_weights});
    sweep(device, &(scenario){FIXTURE("weights/dtypes_older.pth"), .work = read_weights});
}

static void read_npy(rig *self) {
    self->results[0] = bx_to_device(bx_read_npy(self->path, NULL), self->device);
}

DEVICE_TEST(npy) {
    sweep(device, &(scenario){FIXTURE("tables/fortran.npy"), .work = read_npy});
}

static void read_csv(rig *self) {
    bx_strings *names = NULL;
    self->results[0] = bx_read_csv(self->path, &names, NULL);
    bx_strings_free(names);
}

TEST(csv) {
    sweep(device, &(scenario){put_text("table.csv", "a;b\n1,5;2\n3;4\n"), .work = read_csv});
}

static void read_image(rig *self) {
    bx_tensor *image = bx_read_image(self->path, NULL);
    self->results[0] = bx_preprocess(image, BX_OPTS(preprocess, .height = 6, .width = 6));
}

TEST(images) {
    sweep(device, &(scenario){put_image("noise.png", 9, 12, 128, 1), .work = read_image});
    sweep(device, &(scenario){FIXTURE("images/turned.png"), .work = read_image});
    sweep(device, &(scenario){FIXTURE("images/turned.jpg"), .work = read_image});
    if (BORAX_HAVE_WEBP) sweep(device, &(scenario){FIXTURE("images/turned.webp"), .work = read_image});
    if (BORAX_HAVE_HEIF) sweep(device, &(scenario){FIXTURE("images/turned.heic"), .work = read_image});
}

static void encode_png(rig *self) {
    bx_tensor *image = bx_ones(BX_SHAPE(5, 7, 3), BX_OPTS(tensor, BX_U8));
    self->results[0] = bx_encode_image(image, BX_OPTS(encode_image, .format = BX_IMAGE_PNG));
}

TEST(encoding_an_image) {
    sweep(device, &(scenario){.work = encode_png});
}

static long json_allocations_left;

static void *allocate_for_json(size_t bytes) {
    if (json_allocations_left-- > 0) return malloc(bytes);
    errno = ENOMEM;
    return NULL;
}

TEST(a_json_parser_without_memory_does_not_blame_the_file) {
    bx_dict *dict = NULL;
    for (long allowed = 0; !dict; allowed++) {
        json_allocations_left = allowed;
        json_set_alloc_funcs(allocate_for_json, free);
        dict = bx_read_weights(FIXTURE("weights/dtypes.safetensors"), NULL);
        json_set_alloc_funcs(malloc, free);
        if (!dict) assert_error(bx_last_status(), BX_ERROR_MEMORY, "dtypes.safetensors");
    }
    bx_dict_free(dict);
}

/* ---- Models ---- */

static void make_onnx_input(rig *self) {
    self->images = sample_tensor(self->device, BX_SHAPE(2, 3, 8, 8), 1);
}

static void import_and_run(rig *self) {
    bx_module_free(self->model);
    self->model = bx_onnx_load(self->path, BX_OPTS(onnx, .device = self->device));
    self->results[0] = bx_forward(self->model, self->images);
}

DEVICE_TEST(onnx) {
    test_needs("ONNX");
    sweep(device, &(scenario){FIXTURE("onnx/external.onnx"), make_onnx_input, import_and_run});
}

static const char *saved_model;

static void give_a_new_head_and_save(rig *self) {
    bx_module_free(self->model);
    self->model = bx_onnx_load(self->path, BX_OPTS(onnx, .classes = 2));
    if (bx_module_check(self->model) == BX_OK) bx_onnx_save(self->model, saved_model, NULL);
}

static void export_and_run(rig *self) {
    if (bx_onnx_export(self->model, BX_LIST(self->images), self->path,
                       BX_OPTS(onnx_export, .external_data = true)))
        return;
    bx_module *imported = bx_onnx_load(self->path, NULL);
    self->results[0] = bx_forward(imported, self->images);
    bx_module_free(imported);
}

TEST(exporting_onnx) {
    test_needs("ONNX");
    sweep(device, &(scenario){test_temporary_path("exported.onnx"), rig_for_inference, export_and_run});
    assert_int_equal(count_entries(test_temporary_path(".")), 2);
}

TEST(onnx_with_a_new_head) {
    test_needs("ONNX");
    saved_model = test_temporary_path("saved.onnx");
    sweep(device, &(scenario){FIXTURE("onnx/external.onnx"), .work = give_a_new_head_and_save});
}

static void load_folder(rig *self) {
    bx_module_free(self->model);
    self->model = bx_model_load(self->path, BX_OPTS(model, .device = self->device));
    if (bx_module_check(self->model) != BX_OK) return;
    bx_shape input = bx_model_input_shape(self->model);
    self->results[0] = bx_from_host(input.dims, BX_SHAPE(input.rank), BX_OPTS(tensor, BX_I64));
}

DEVICE_TEST(a_model_folder) {
    bx_module *model = bx_model_new("lenet", BX_OPTS(model, .classes = 3, .height = 12, .width = 12));
    assert_ok(bx_model_save(model, test_temporary_path("lenet"), NULL));
    bx_module_free(model);
    sweep(device, &(scenario){test_temporary_path("lenet"), .work = load_folder});
}

/* Its config.json is looked for beside it, and is all that has the labels. */
static void load_weights_file(rig *self) {
    bx_module_free(self->model);
    self->model = bx_model_load("lenet", BX_OPTS(model, .weights = self->path, .height = 12, .width = 12));
    if (bx_module_check(self->model) == BX_OK) require(bx_config_has_labels(bx_model_config(self->model)));
}

TEST(a_weights_file_and_its_description) {
    bx_module *model = bx_model_new("lenet", BX_OPTS(model, .classes = 2, .height = 12, .width = 12));
    assert_ok(bx_config_set_labels(bx_model_config(model), (const char *[]){"cat", "dog"}, 2));
    assert_ok(bx_model_save(model, test_temporary_path("lenet"), NULL));
    bx_module_free(model);
    sweep(device, &(scenario){test_temporary_path("lenet/model.safetensors"), .work = load_weights_file});
}

static void start_run(rig *self) {
    rig_for_training(self);
    self->variable = bx_variable(VECTOR(self->device, 1, 2));
}

#define PARTS_OF(self) BX_OPTS(training, (self)->model, (self)->optimizer, NULL, BX_LIST((self)->variable))

/* Writes the weights and a checkpoint of a run that is one step further than start_run's. */
static void save_a_later_run(bx_device device) {
    rig later = {device};
    start_run(&later);
    training_step(BX_LIST(later.images, later.labels), later.results, &later);
    assert_ok(bx_assign(later.variable, VECTOR(device, 3, 4)));
    assert_ok(bx_module_save(later.model, test_temporary_path("weights"), NULL));
    assert_ok(bx_training_save(test_temporary_path("checkpoint"), PARTS_OF(&later)));
    rig_clear(&later);
}

static void load_weights(rig *self) {
    bx_module_load(self->model, self->path, NULL);
}

DEVICE_TEST(weights_into_a_model) {
    save_a_later_run(device);
    sweep(device, &(scenario){test_temporary_path("weights"), rig_for_inference, load_weights});
}

static void load_checkpoint(rig *self) {
    bx_training_load(self->path, PARTS_OF(self));
}

DEVICE_TEST(a_checkpoint) {
    save_a_later_run(device);
    sweep(device, &(scenario){test_temporary_path("checkpoint"), start_run, load_checkpoint});
}

static void save_checkpoint(rig *self) {
    if (bx_training_save(self->path, PARTS_OF(self)) == BX_OK) self->dict = bx_read_weights(self->path, NULL);
}

DEVICE_TEST(saving_a_checkpoint) {
    sweep(device, &(scenario){test_temporary_path("checkpoint"), start_run, save_checkpoint});
    assert_int_equal(count_entries(test_temporary_path(".")), 1);
}

/* ---- Batches ---- */

static void take_a_batch(rig *self, int workers) {
    if (!self->dataset && !(self->dataset = bx_dataset_from_folder(self->path, NULL))) return;
    if (!self->loader)
        self->loader = bx_loader_new(
            self->dataset,
            BX_OPTS(loader, .batch = 4, .shuffle = true, .device = self->device, .workers = workers,
                    .prefetch = 1, .preprocess = BX_OPTS(preprocess, .height = 4, .width = 4),
                    .augment = BX_OPTS(augment, .crop_area = 0.5, .hue = 0.1, .mixup = 1)));
    if (self->loader) bx_loader_next(self->loader, self->results);
}

static void take_a_batch_here(rig *self) {
    take_a_batch(self, BX_NO_WORKERS);
}

static void take_a_batch_from_workers(rig *self) {
    take_a_batch(self, 2);
}

static const char *put_images(void) {
    put_class("images/cat", 2, 64);
    put_class("images/dog", 2, 192);
    put_text("images/dog/damaged.png", "\x89PNG\r\n\x1a\n");
    bx_set_threads(1);
    return test_temporary_path("images");
}

DEVICE_TEST(a_loader) {
    sweep(device, &(scenario){put_images(), .work = take_a_batch_here});
}

DEVICE_TEST(a_loader_with_workers) {
    sweep(device, &(scenario){put_images(), .work = take_a_batch_from_workers});
}

static void open_parts(rig *self) {
    bx_dataset *training = NULL, *held_out = NULL;
    if (bx_dataset_open(self->path, &training, &held_out, NULL) == BX_OK)
        self->results[0] = bx_full(BX_RANK0, (double)bx_dataset_count(held_out), NULL);
    bx_dataset_free(training);
    bx_dataset_free(held_out);
}

TEST(tables_of_images) {
    put_class("set/i", 4, 64);
    const char *const tables[] = {"file,tags\ni/0.png,a b\ni/1.png,a\ni/2.png,b\ni/3.png,\n",
                                  "file,x,y\ni/0.png,1.5,2\ni/1.png,3,4\n"};
    bx_set_threads(1);
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        sweep(device, &(scenario){put_text("set/table.csv", tables[i]), .work = open_parts});
}

TEST(images_with_masks) {
    put_class("set/images", 1, 64);
    bx_tensor *mask = bx_cast(bx_greater(ramp_of(BX_F32, BX_CPU, BX_SHAPE(16, 20)), bx_scalar(99)), BX_U8);
    assert_ok(bx_write_image(put_text("set/masks/0.png", ""), mask, NULL));
    put_text("set/classes.txt", "sky\nland\n");
    bx_set_threads(1);
    sweep(device, &(scenario){test_temporary_path("set"), .work = open_parts});

    put_class("coloured/images", 1, 64);
    assert_ok(bx_write_image(put_text("coloured/masks/0.png", ""),
                             bx_stack(BX_LIST(mask, mask, bx_zeros(bx_shape_of(mask), BX_LIKE(mask))), 2),
                             NULL));
    put_text("coloured/labelmap.txt", "sky:0,0,0\nland:1,1,0\n");
    sweep(device, &(scenario){test_temporary_path("coloured"), .work = open_parts});
}

TEST(images_with_boxes) {
    static const struct {
        const char *part, *file, *text;
    } formats[] = {
        {"PNG", "set/boxes.json",
         "{\"images\": [{\"id\": 1, \"file_name\": \"0.png\"}], \"categories\": [{\"id\": 1, \"name\": "
         "\"a\"}], "
         "\"annotations\": [{\"image_id\": 1, \"category_id\": 1, \"bbox\": [1, 1, 4, 4]}]}"},
        {"EXPAT", "set/0.xml",
         "<annotation><filename>0.png</filename><object><name>a</name><bndbox><xmin>1</xmin><ymin>1</ymin>"
         "<xmax>4</xmax><ymax>4</ymax></bndbox></object></annotation>"},
        {"YAML", "set/data.yaml", "train: images\nnames: {0: a}\n"},
    };
    put_class("set/images", 1, 64);
    bx_set_threads(1);
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        test_needs(formats[i].part);
        if (strstr(formats[i].file, "yaml")) put_text("set/labels/0.txt", "0 0.5 0.5 0.5 0.5\n");
        const char *file = put_text(formats[i].file, formats[i].text);
        sweep(device, &(scenario){test_temporary_path("set"), .work = open_parts});
        assert_int_equal(remove(file), 0);
    }
}

static void stream_a_file(rig *self) {
    int64_t count = 0;
    bx_image_stream *stream = bx_image_stream_new((const char *const[]){self->path, "absent.png"}, 2,
                                                  BX_OPTS(image_stream, .device = self->device, .workers = 1,
                                                          .preprocess = BX_OPTS(preprocess, .height = 4)));
    if (stream) bx_image_stream_next(stream, self->results, &count);
    bx_image_stream_free(stream);
}

TEST(a_stream_of_images) {
    sweep(device, &(scenario){put_image("a.png", 8, 8, 64, 1), .work = stream_a_file});
}

TEST(a_folder_of_parts_that_overlap) {
    put_class("set/zip/train/cat", 2, 64), put_class("set/zip/train/dog", 2, 192);
    put_class("set/zip/val/Cat", 1, 64), put_text("set/zip/train/notes/a.txt", "text");
    bx_set_threads(1);
    sweep(device, &(scenario){test_temporary_path("set"), .work = open_parts});
}
