/*
 * The loader's threads. Batches in the making sit in a ring of slots, and workers take runs of samples from
 * the earliest. Whichever finishes a batch copies it to the device on its own stream, beside the caller's
 * work.
 */
#include "data/loader.h"

#include "base/memory.h"
#include "base/threads.h"
#include "core/level.h"
#include "data/batch.h"

#include <inttypes.h>
#include <unistd.h>

enum {
    DEFAULT_PREFETCH = 3,
    LONGEST_RUN = 16,
    MOST_THREADS_OR_SLOTS = 1024
};

typedef struct failure {
    bx_status status;
    int64_t row; /* the earliest failure is reported, so the message does not depend on timing */
    char message[1024];
} failure;

typedef struct slot {
    bxi_batch_memory memory;
    int64_t unfinished; /* samples */
    bool ready;
    bx_tensor *fields[BX_MAX_FIELDS];
    failure failure;
} slot;

struct bx_loader {
    bxi_batcher batcher;
    slot *slots;
    pthread_t *threads;
    int slot_count, workers, running;
    pid_t process; /* a forked child has none of the threads */

    pthread_mutex_t lock; /* guards the rest, and each slot but for its memory */
    pthread_cond_t has_work, has_batch;
    bool stopping;
    int64_t end;                  /* no batch is made from here on */
    int64_t position;             /* of the next batch to be taken */
    int64_t next_batch, next_row; /* of the next run to be handed to a worker */
};

static slot *slot_of(const bx_loader *self, int64_t position) {
    return &self->slots[position % self->slot_count];
}

static void empty_slot(slot *batch) {
    for (size_t i = 0; i < BX_MAX_FIELDS; i++) {
        bx_free(batch->fields[i]);
        batch->fields[i] = NULL;
    }
    batch->ready = false;
    batch->failure.status = BX_OK;
}

/* ---- Workers ---- */

static void upload(const bx_loader *self, int64_t position, slot *batch) {
    bx_tensor *fields[BX_MAX_FIELDS];
    bx_scope attempt = bxi_attempt_begin();
    if (bxi_batch_upload(&self->batcher, position, &batch->memory, fields) == BX_OK)
        for (size_t i = 0; i < self->batcher.field_count; i++) batch->fields[i] = bx_keep(fields[i]);
    batch->failure.status = bxi_attempt_end(attempt, batch->failure.message, sizeof batch->failure.message);
}

/* Called with the lock held, which it lets go of meanwhile. */
static void do_next_run(bx_loader *self) {
    int64_t position = self->next_batch, from = self->next_row,
            size = bxi_batch_size(&self->batcher, position);
    int64_t length = size / (2 * self->workers) + 1;
    if (length > LONGEST_RUN) length = LONGEST_RUN;
    int64_t to = size - from < length ? size : from + length;
    slot *batch = slot_of(self, position);
    if (from == 0) {
        batch->unfinished = size;
        bxi_stage_empty(&batch->memory.stage);
    }
    self->next_row = to % (size ? size : 1);
    self->next_batch += to == size;
    pthread_mutex_unlock(&self->lock);

    failure outcome = {.row = from};
    bx_scope attempt = bxi_attempt_begin();
    bxi_batch_fill(&self->batcher, position, from, to, &batch->memory);
    outcome.status = bxi_attempt_end(attempt, outcome.message, sizeof outcome.message);

    pthread_mutex_lock(&self->lock);
    if (outcome.status && (!batch->failure.status || from < batch->failure.row)) batch->failure = outcome;
    batch->unfinished -= to - from;
    if (batch->unfinished) return;
    pthread_mutex_unlock(&self->lock);
    if (!batch->failure.status) upload(self, position, batch);
    pthread_mutex_lock(&self->lock);
    batch->ready = true;
    pthread_cond_signal(&self->has_batch);
}

static void *work(void *loader) {
    bx_loader *self = loader;
    bxi_set_thread_count(1);
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        if (self->next_batch < self->position + self->slot_count && self->next_batch < self->end)
            do_next_run(self);
        else
            pthread_cond_wait(&self->has_work, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static bool has_workers(const bx_loader *self) {
    return self->workers > 0 && self->process == getpid();
}

static void stop_workers(bx_loader *self) {
    if (!has_workers(self)) return;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_broadcast(&self->has_work);
    pthread_mutex_unlock(&self->lock);
    while (self->running > 0) pthread_join(self->threads[--self->running], NULL);
    self->stopping = false;
    for (int i = 0; i < self->slot_count; i++) empty_slot(&self->slots[i]);
}

static bx_status start_workers(bx_loader *self) {
    self->next_batch = self->position;
    self->next_row = 0;
    int error = 0;
    while (self->running < self->workers &&
           !(error = bxi_start_thread(&self->threads[self->running], work, self)))
        self->running++;
    if (!error) return BX_OK;
    stop_workers(self);
    return bxi_fail(BX_ERROR_MEMORY, "cannot start %d threads: %s", self->workers, strerror(error));
}

/* ---- Taking batches ---- */

static bx_status take_from_workers(bx_loader *self, bx_tensor **fields) {
    if (!self->running) BXI_TRY(start_workers(self));
    slot *batch = slot_of(self, self->position);
    pthread_mutex_lock(&self->lock);
    while (!batch->ready) pthread_cond_wait(&self->has_batch, &self->lock);
    failure outcome = batch->failure;
    for (size_t i = 0; i < self->batcher.field_count && !outcome.status; i++)
        fields[i] = bxi_tensor_share(batch->fields[i]);
    empty_slot(batch);
    self->position++;
    pthread_cond_broadcast(&self->has_work);
    pthread_mutex_unlock(&self->lock);
    return outcome.status ? bxi_fail(outcome.status, "%s", outcome.message) : bx_scope_status();
}

static bx_status make_here(bx_loader *self, bx_tensor **fields) {
    BXI_TRY(bx_device_check(self->batcher.opts.device));
    int64_t position = self->position++;
    bxi_batch_memory *memory = &self->slots[0].memory;
    bxi_stage_empty(&memory->stage);
    BXI_TRY(bxi_batch_fill(&self->batcher, position, 0, bxi_batch_size(&self->batcher, position), memory));
    return bxi_batch_upload(&self->batcher, position, memory, fields);
}

bx_status bx_loader_next(bx_loader *loader, bx_tensor **fields) {
    bx_scope scope = bxi_scope_begin_op("loader_next");
    if (!loader || !fields) {
        bxi_raise(BX_ERROR_ARGUMENT, "the %s is NULL", loader ? "array for the fields" : "loader");
        return bxi_scope_finish(scope);
    }
    size_t count = loader->batcher.field_count;
    for (size_t i = 0; i < count; i++) fields[i] = NULL;
    if (bxi_check_not_recording("taking a batch")) return bxi_scope_return_all(scope, fields, count);
    int64_t position = loader->position;
    bxi_dispatch_context transforms = bxi_suspend_transforms();
    if ((has_workers(loader) ? take_from_workers(loader, fields) : make_here(loader, fields)) == BX_OK)
        bxi_batch_finish(&loader->batcher, position, fields);
    bxi_context = transforms;
    bx_status status = bxi_scope_return_all(scope, fields, count);
    /* There is nothing wrong with such a batch, so it is not passed over. */
    if (status == BX_ERROR_MEMORY) bx_loader_seek(loader, position);
    return status;
}

bx_status bxi_loader_start_one_epoch(bx_loader *loader) {
    loader->end = loader->batcher.per_epoch;
    return has_workers(loader) ? start_workers(loader) : BX_OK;
}

int64_t bx_loader_batch_count(const bx_loader *loader) {
    return loader ? loader->batcher.per_epoch : 0;
}

int64_t bx_loader_position(const bx_loader *loader) {
    return loader ? loader->position : 0;
}

void bxi_loader_order(const bx_loader *loader, int64_t order[BXI_ORDER_COUNT]) {
    const bx_dataset *set = loader->batcher.dataset;
    const bx_loader_opts *opts = &loader->batcher.opts;
    order[BXI_ORDER_SAMPLES] = set->count;
    order[BXI_ORDER_BATCH] = opts->batch;
    order[BXI_ORDER_SHUFFLE] = opts->shuffle;
    order[BXI_ORDER_DROP_LAST] = opts->drop_last;
    order[BXI_ORDER_SEED] = (int64_t)opts->seed;
    order[BXI_ORDER_SUBSET] =
        set->indices ? (int64_t)bxi_stored_hash(set->indices, (size_t)set->count * sizeof *set->indices, 0)
                     : 0;
}

bx_status bx_loader_seek(bx_loader *loader, int64_t position) {
    if (!loader) return bxi_fail(BX_ERROR_ARGUMENT, "loader_seek: the loader is NULL");
    if (position < 0 || position > INT64_MAX / 2)
        return bxi_fail(BX_ERROR_ARGUMENT, "loader_seek: %" PRId64 " is not a position", position);
    if (position == loader->position) return BX_OK;
    stop_workers(loader);
    loader->position = position;
    return BX_OK;
}

/* ---- Life ---- */

static bx_status set_up(bx_loader *self, bx_dataset *dataset, const bx_loader_opts *given) {
    BXI_TRY(bxi_batcher_init(&self->batcher, dataset, given));
    const bx_loader_opts *opts = &self->batcher.opts;
    if (opts->workers < BX_NO_WORKERS || opts->workers > MOST_THREADS_OR_SLOTS || opts->prefetch < 0 ||
        opts->prefetch > MOST_THREADS_OR_SLOTS)
        return bxi_fail(BX_ERROR_ARGUMENT, "workers (%d) and prefetch (%d) are from 0 to %d", opts->workers,
                        opts->prefetch, MOST_THREADS_OR_SLOTS);
    bool cheap = dataset->source->in_memory && opts->device.kind == BX_DEVICE_CPU;
    int workers = opts->workers ? opts->workers : cheap ? BX_NO_WORKERS : bxi_thread_count();
    int slot_count = workers == BX_NO_WORKERS ? 1 : opts->prefetch ? opts->prefetch : DEFAULT_PREFETCH;
    self->slots = bxi_calloc((size_t)slot_count, sizeof *self->slots);
    self->threads = self->slots ? bxi_calloc((size_t)abs(workers), sizeof *self->threads) : NULL;
    if (!self->threads) return BX_ERROR_MEMORY;
    self->workers = workers;

    /* Copying from pinned memory waits for the thread's stream, which only a worker can afford. */
    while (self->slot_count < slot_count)
        BXI_TRY(bxi_batch_memory_init(&self->batcher, workers > 0, &self->slots[self->slot_count++].memory));
    return BX_OK;
}

bx_loader *bx_loader_new(bx_dataset *dataset, const bx_loader_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("loader_new");
    bx_loader *self = bxi_calloc(1, sizeof *self);
    if (self) {
        pthread_mutex_init(&self->lock, NULL);
        pthread_cond_init(&self->has_work, NULL);
        pthread_cond_init(&self->has_batch, NULL);
        self->process = getpid();
        self->end = INT64_MAX;
        bxi_dispatch_context transforms = bxi_suspend_transforms();
        set_up(self, dataset, opts);
        bxi_context = transforms;
    }
    if (bxi_scope_finish(scope) == BX_OK) return self;
    bx_loader_free(self);
    return NULL;
}

void bx_loader_free(bx_loader *loader) {
    if (!loader) return;
    stop_workers(loader);
    bool is_ours = loader->process == getpid();
    for (int i = 0; i < loader->slot_count; i++)
        bxi_batch_memory_clear(&loader->batcher, &loader->slots[i].memory);
    /* In a forked child these may still count the parent's waiters. */
    if (is_ours) {
        pthread_mutex_destroy(&loader->lock);
        pthread_cond_destroy(&loader->has_work);
        pthread_cond_destroy(&loader->has_batch);
    }
    bxi_batcher_clear(&loader->batcher);
    free(loader->slots);
    free(loader->threads);
    free(loader);
}
