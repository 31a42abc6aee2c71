/* Data sets made of others. */
#include "support/tensors.h"

/* Six numbers, of which the last two are of class 1. */
static bx_dataset *numbers(void) {
    bx_tensor *labels = bx_cast(VECTOR(BX_CPU, 0, 0, 0, 0, 1, 1), BX_I64);
    return bx_dataset_from_tensors(BX_LIST(VECTOR(BX_CPU, 1, 2, 3, 4, 5, 6), labels), NULL);
}

/* One field of all samples, through a loader. It frees the set. */
static bx_tensor *consume(bx_dataset *dataset, size_t field) {
    bx_loader *loader = bx_loader_new(dataset, BX_OPTS(loader, .workers = 2));
    bx_dataset_free(dataset);
    bx_tensor *fields[BX_MAX_FIELDS];
    assert_ok(bx_loader_next(loader, fields));
    bx_loader_free(loader);
    return fields[field];
}

static void scale(const bx_sample *sample, bx_list given, bx_tensor **fields) {
    fields[0] = bx_mul_scalar(given.items[0], *(double *)sample->context);
    fields[1] = given.items[1];
}

static bool is_even(int64_t index, bx_list fields, void *context) {
    (void)index, (void)context;
    return (int)bx_item(fields.items[0]) % 2 == 0;
}

TEST(sets_are_mapped_filtered_and_joined) {
    bx_dataset *all = numbers();
    bx_dataset *parts[] = {
        bx_dataset_filter(all, is_even, NULL),
        bx_dataset_map(all, scale, BX_OPTS(dataset_map, .keeps_labels = true, .context = &(double){10}))};
    bx_dataset *joined = bx_dataset_join(parts, 2);
    bx_dataset_free(all);
    bx_dataset_free(parts[0]);
    bx_dataset_free(parts[1]);
    assert_int_equal(bx_dataset_label(joined, 2), 1);
    assert_int_equal(bx_dataset_label(joined, 3), 0);
    assert_elements(consume(joined, 0), 2, 4, 6, 10, 20, 30, 40, 50, 60);
}

TEST(balancing_gives_each_class_as_many_samples) {
    bx_dataset *all = numbers();
    assert_elements(bx_sort(consume(bx_dataset_balance(all, NULL), 0), 0, NULL), 1, 2, 3, 4, 5, 5, 6, 6);
    assert_elements(consume(bx_dataset_balance(all, BX_OPTS(dataset_balance, .undersample = true)), 1), 0, 1,
                    0, 1);
    bx_dataset_free(all);
}

static void count_to_index(const bx_sample *sample, bx_tensor **fields) {
    fields[0] = bx_ones(BX_SHAPE(sample->index), NULL);
}

TEST(runs_of_samples_are_stacked_and_padded) {
    bx_dataset *all = numbers(), *ragged = bx_dataset_from_callback(5, 1, count_to_index, NULL),
               *batches = bx_dataset_padded_batches(ragged, 3, -1);
    assert_elements(consume(bx_dataset_windows(all, 3, 2), 0), 1, 2, 3, 3, 4, 5);
    bx_tensor *fields[2];
    assert_int_equal(bx_dataset_count(batches), 2);
    assert_ok(bx_dataset_get(batches, 1, fields));
    assert_elements(fields[0], 1, 1, 1, -1, 1, 1, 1, 1);
    assert_elements(fields[1], 3, 4);
    assert_error(bx_dataset_join((bx_dataset *[]){all, ragged}, 2) ? BX_OK : bx_last_status(),
                 BX_ERROR_ARGUMENT, "set 1");
    assert_error(bx_dataset_balance(ragged, NULL) ? BX_OK : bx_last_status(), BX_ERROR_ARGUMENT, "labels");
    assert_error(bx_dataset_windows(all, 0, 1) ? BX_OK : bx_last_status(), BX_ERROR_ARGUMENT, "0 samples");
    bx_dataset_free(all);
    bx_dataset_free(ragged);
    bx_dataset_free(batches);
}
