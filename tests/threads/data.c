/* Threads share data sets and the image decoders. */
#include "data_loading/images.h"
#include "threads/crowd.h"

enum {
    BATCHES = 6
};

typedef struct feed {
    bx_dataset *dataset;
    bx_device device;
    bx_tensor *expected[BATCHES];
} feed;

static bx_loader *new_loader(const feed *self, bx_dataset *dataset, int workers) {
    return bx_loader_new(
        dataset, BX_OPTS(loader, .batch = 4, .shuffle = true, .device = self->device, .workers = workers));
}

static void load(int index, void *context) {
    const feed *self = context;
    bx_loader *loader = new_loader(self, self->dataset, 1 + index);
    for (int i = 0; i < 2 * BATCHES; i++) {
        bx_tensor *fields[BX_MAX_FIELDS];
        if (i == BATCHES) bx_loader_seek(loader, 0);
        if (bx_loader_next(loader, fields) == BX_OK)
            raise_unless_near(fields[0], self->expected[i % BATCHES], 0);
    }
    bx_loader_free(loader);
}

DEVICE_TEST(loaders_fill_one_cache_of_images) {
    put_class("set/dark", 6, 60);
    put_class("set/light", 6, 200);
    const char *folder = test_temporary_path("set");
    feed self = {bx_dataset_from_folder(folder, BX_OPTS(dataset_images, .skip_check = true)), device};
    bx_dataset *twin = bx_dataset_from_folder(folder, NULL);
    bx_loader *alone = new_loader(&self, twin, BX_NO_WORKERS);
    for (int i = 0; i < BATCHES; i++) {
        bx_tensor *fields[BX_MAX_FIELDS];
        assert_ok(bx_loader_next(alone, fields));
        self.expected[i] = fields[0];
    }
    run_crowd(load, &self);
    bx_loader_free(alone);
    bx_dataset_free(twin);
    bx_dataset_free(self.dataset);
}

typedef struct photo {
    const char *path;
    bx_tensor *results[CROWD];
} photo;

static bx_tensor *prepare(const char *path) {
    return bx_preprocess(bx_read_image(path, NULL), NULL);
}

static void prepare_photo(int index, void *context) {
    photo *self = context;
    self->results[index] = bx_keep(prepare(self->path));
}

static void check_format(const char *name) {
    photo self = {test_source_path(name)};
    run_crowd(prepare_photo, &self);
    for (int i = 0; i < CROWD; i++) {
        raise_unless_near(self.results[i], prepare(self.path), 0);
        bx_free(self.results[i]);
    }
}

TEST(photos_are_decoded_and_preprocessed_at_once) {
    check_format("tests/data/images/turned.jpg");
    check_format("tests/data/images/turned.png");
    check_format("tests/data/images/turned.webp");
}
