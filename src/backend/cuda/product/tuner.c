#include "backend/cuda/product/tuner.h"

#include "backend/cuda/product/choices.h"
#include "backend/cuda/product/trial.h"
#include "base/memory.h"
#include "base/scope.h"

#include <math.h>
#include <stdio.h>

enum {
    MOST_TIMED = 48
};

typedef struct choice {
    bxi_object object;
    bxi_cuda_candidate candidate; /* it has no method until one is found */
    bool is_timed;
} choice;

/* The search for one product's candidate. */
typedef struct search {
    bxi_cuda_offers offers;
    bxi_launcher launcher; /* for real work, outside any capture */
    const bxi_cuda_method *const *methods;
    const bxi_product *product;
    const bxi_cuda_key *key;
    bool has_numbers; /* the product's own arrays hold the caller's numbers by now */
    choice *made;
    bxi_cuda_trial trial;
    bool has_trial;
    bool lacked_memory; /* so a better candidate may have been passed over */
    int count;
    bxi_cuda_candidate rivals[MOST_TIMED];
} search;

static void destroy_choice(void *object) {
    bxi_release(((choice *)object)->candidate.plan);
    free(object);
}

static bx_status accept(bxi_cuda_offers *offers, const bxi_cuda_candidate *candidate) {
    ((search *)offers)->made->candidate = *candidate;
    bxi_retain(candidate->plan);
    offers->is_done = true;
    return BX_OK;
}

static bool has_chosen(const search *self) {
    return self->made->candidate.method != NULL;
}

/* Asks for the best fits first. */
static bx_status ask_until_chosen(search *self, const bxi_cuda_method *const *methods) {
    for (bxi_cuda_fit fit = BXI_FIT_BEST; fit > BXI_FIT_NONE && !has_chosen(self); fit--)
        BXI_TRY(bxi_cuda_ask_methods(&self->launcher, methods, self->product, fit, &self->offers));
    return BX_OK;
}

/* ---- Trials ---- */

/* Ends the attempt in which a candidate was tried, and says whether it stays in the running. */
static bool survives(search *self, const bxi_cuda_candidate *candidate, bx_scope attempt) {
    char reason[256];
    bx_status status = bxi_attempt_end(attempt, reason, sizeof reason);
    if (status == BX_OK) return true;
    self->lacked_memory |= status == BX_ERROR_MEMORY;
    bxi_log(BX_LOG_DEBUG, "passing over %s, %s: %s", candidate->method->name, candidate->name, reason);
    return false;
}

static bx_status begin_trial(search *self) {
    bx_status status =
        self->has_trial ? BX_OK : bxi_cuda_trial_begin(&self->trial, &self->launcher, self->product);
    self->has_trial = status == BX_OK;
    if (!self->has_trial) bxi_cuda_trial_end(&self->trial);
    return status;
}

static bool has_room_for_trial(search *self) {
    bx_scope attempt = bxi_attempt_begin();
    begin_trial(self);
    return bxi_attempt_end(attempt, NULL, 0) != BX_ERROR_MEMORY;
}

static bx_status accept_if_right(bxi_cuda_offers *offers, const bxi_cuda_candidate *candidate) {
    search *self = (search *)offers;
    if (candidate->is_trusted) return accept(offers, candidate);
    /* A product that fits in memory only once is checked on the caller's numbers, which prove less. */
    if (self->has_numbers && !self->product->epilogue.loop && !has_room_for_trial(self)) {
        bxi_cuda_trial_borrow(&self->trial, &self->launcher, self->product);
        self->has_trial = self->lacked_memory = true;
    }
    BXI_TRY(begin_trial(self));
    bx_scope attempt = bxi_attempt_begin();
    bxi_cuda_trial_check(&self->trial, candidate);
    return survives(self, candidate, attempt) ? accept(offers, candidate) : BX_OK;
}

/* Without timing, the best guess is a method that leaves no loop. */
static bx_status ask_those_that_finish(search *self) {
    const bxi_stage *epilogue = &self->product->epilogue;
    int cut = BXI_CUT_NOTHING;
    bxi_cuda_fit best = bxi_cuda_best_fit(self->launcher.gpu, self->methods, self->product, &cut);
    for (const bxi_cuda_method *const *method = self->methods; *method && !has_chosen(self); method++) {
        const bxi_cuda_method *const alone[] = {*method, NULL};
        if (bxi_cuda_best_fit(self->launcher.gpu, alone, self->product, &cut) == best &&
            bxi_cut_ends_epilogue(epilogue, cut))
            BXI_TRY(ask_until_chosen(self, alone));
    }
    return BX_OK;
}

static bx_status choose_first_right(search *self) {
    self->offers = (bxi_cuda_offers){.take = accept_if_right};
    if (self->product->epilogue.loop) BXI_TRY(ask_those_that_finish(self));
    BXI_TRY(ask_until_chosen(self, self->methods));
    return has_chosen(self) ? BX_OK
                            : bxi_fail(BX_ERROR_UNSUPPORTED, "no method on the GPU can run this product");
}

static bx_status add_rival(bxi_cuda_offers *offers, const bxi_cuda_candidate *candidate) {
    search *self = (search *)offers;
    self->rivals[self->count++] = *candidate;
    bxi_retain(candidate->plan);
    offers->is_done = self->count == MOST_TIMED;
    return BX_OK;
}

/* Infinity if it fails. */
static float time_of(search *self, const bxi_cuda_candidate *candidate) {
    float milliseconds = INFINITY;
    bx_scope attempt = bxi_attempt_begin();
    bxi_cuda_trial_time(&self->trial, candidate, &milliseconds);
    if (!survives(self, candidate, attempt)) return INFINITY;
    bxi_log(BX_LOG_DEBUG, "%s, %s, takes %.4f ms", candidate->method->name, candidate->name, milliseconds);
    return milliseconds;
}

/* Only a candidate that would win needs its answers checked. If none does, nothing is chosen. */
static bx_status choose_fastest_right(search *self) {
    int cut = BXI_CUT_NOTHING;
    bxi_cuda_fit fit = bxi_cuda_best_fit(self->launcher.gpu, self->methods, self->product, &cut);
    self->offers = (bxi_cuda_offers){.take = add_rival, .will_be_timed = true};
    BXI_TRY(bxi_cuda_ask_methods(&self->launcher, self->methods, self->product, fit, &self->offers));
    if (self->count < 2) return self->count ? accept_if_right(&self->offers, self->rivals) : BX_OK;
    BXI_TRY(begin_trial(self));
    float times[MOST_TIMED] = {0};
    for (int i = 0; i < self->count; i++) times[i] = time_of(self, &self->rivals[i]);
    while (!has_chosen(self)) {
        int fastest = 0;
        for (int i = 1; i < self->count; i++)
            if (times[i] < times[fastest]) fastest = i;
        if (isinf(times[fastest])) break;
        times[fastest] = INFINITY;
        BXI_TRY(accept_if_right(&self->offers, &self->rivals[fastest]));
    }
    return BX_OK;
}

/* ---- Earlier choices ---- */

static bx_status choose_as_recorded(search *self, bool must_be_timed) {
    bxi_cuda_record record;
    if (!bxi_cuda_recall_choice(self->launcher.gpu, self->key, &record) ||
        (must_be_timed && !record.is_timed))
        return BX_OK;
    self->offers = (bxi_cuda_offers){.take = accept, .only = record.candidate};
    for (const bxi_cuda_method *const *method = self->methods; *method; method++)
        if (!strcmp((*method)->name, record.method))
            BXI_TRY(ask_until_chosen(self, (const bxi_cuda_method *const[]){*method, NULL}));
    self->made->is_timed = has_chosen(self) && record.is_timed;
    return BX_OK;
}

static bool is_last_resort(const search *self) {
    int cut = BXI_CUT_NOTHING;
    return self->made->candidate.method->fit(self->launcher.gpu, self->product, &cut) == BXI_FIT_LAST_RESORT;
}

/* A last resort is never recorded, since the library that was missing may be there next time. */
static void record_choice(const search *self) {
    const bxi_cuda_candidate *chosen = &self->made->candidate;
    const bxi_array *result = &self->product->arrays[BXI_ROLE_RESULT];
    bxi_log(is_last_resort(self) ? BX_LOG_INFO : BX_LOG_DEBUG, "%s, %s, runs a product that gives %s %s%s",
            chosen->method->name, chosen->name, bx_dtype_name(result->dtype), BXI_SHAPE_TEXT(result->shape),
            is_last_resort(self) ? ", since no faster method can" : "");
    if (!self->has_trial || self->lacked_memory || is_last_resort(self)) return;
    bxi_cuda_record record = {.is_timed = self->made->is_timed};
    (void)snprintf(record.method, sizeof record.method, "%s", chosen->method->name);
    (void)snprintf(record.candidate, sizeof record.candidate, "%s", chosen->name);
    bxi_cuda_remember_choice(self->launcher.gpu, self->key, &record);
}

static bx_status run_search(search *self, bool times) {
    bxi_stream *stream = self->launcher.stream;
    if (stream) BXI_TRY(choose_as_recorded(self, times));
    if (!has_chosen(self)) {
        self->made->is_timed = times;
        if (times) BXI_TRY(choose_fastest_right(self));
        if (!has_chosen(self)) BXI_TRY(choose_first_right(self));
        record_choice(self);
    }
    /* A passing lack of memory must not leave a product on the slowest kernel for good. */
    if (stream && !(self->lacked_memory && is_last_resort(self)))
        bxi_cache_put(&stream->choices, self->key->words, self->key->count * sizeof(uint64_t), self->made);
    return BX_OK;
}

/* Gives a reference, or NULL on failure. */
static choice *choose(bxi_launcher *launcher, const bxi_cuda_method *const *methods,
                      const bxi_product *product, const bxi_cuda_key *key, bool times) {
    search *self = bxi_calloc(1, sizeof *self);
    choice *made = self ? bxi_calloc(1, sizeof *made) : NULL;
    if (!made) {
        free(self);
        return NULL;
    }
    bxi_object_init(&made->object, destroy_choice);
    bxi_stream *stream = launcher->stream;
    bxi_cuda_graph *capture = stream ? stream->graph : NULL;
    self->launcher = (bxi_launcher){.gpu = launcher->gpu, .stream = stream};
    self->methods = methods;
    self->product = product;
    self->key = key;
    self->has_numbers = !launcher->dry_run && !capture && !product->prologues[BXI_ROLE_LEFT].loop;
    self->made = made;

    /* Trials run at once, beside any capture, which has a handle of its own. */
    if (stream) stream->graph = NULL;
    bx_status status = run_search(self, times);
    if (self->has_trial) bxi_cuda_trial_end(&self->trial);
    bxi_launcher_finish(&self->launcher, status);
    if (stream) stream->graph = capture;

    for (int i = 0; i < self->count; i++) bxi_release(self->rivals[i].plan);
    free(self);
    if (status == BX_OK) return made;
    bxi_release(made);
    return NULL;
}

static choice *find_choice(bxi_stream *stream, const bxi_cuda_key *key) {
    return stream ? bxi_cache_get(&stream->choices, key->words, key->count * sizeof(uint64_t)) : NULL;
}

static bool has_timed_choice(bxi_stream *stream, const bxi_cuda_key *key) {
    choice *found = find_choice(stream, key);
    bool is_timed = found && found->is_timed;
    bxi_release(found);
    return is_timed;
}

/* ---- Entries ---- */

bx_status bxi_cuda_choose_and_run(bxi_launcher *launcher, const bxi_cuda_method *const *methods,
                                  const bxi_product *product) {
    bxi_cuda_key key;
    bxi_cuda_key_init(&key, product);
    choice *found = find_choice(launcher->stream, &key);
    if (!found) found = choose(launcher, methods, product, &key, false);
    if (!found) return bxi_latest_error()->status;
    bx_status status = bxi_cuda_run_candidate(launcher, product, &found->candidate);
    bxi_release(found);
    return status;
}

bx_status bxi_cuda_choose_by_timing(bxi_launcher *launcher, const bxi_cuda_method *const *methods,
                                    const bxi_product *product) {
    bxi_cuda_key key;
    bxi_cuda_key_init(&key, product);
    if (has_timed_choice(launcher->stream, &key)) return BX_OK;
    char reason[512];
    bx_scope attempt = bxi_attempt_begin();
    bxi_release(choose(launcher, methods, product, &key, true));
    bx_status status = bxi_attempt_end(attempt, reason, sizeof reason);
    return status == BX_OK || status == BX_ERROR_MEMORY ? BX_OK : bxi_fail(status, "%s", reason);
}

typedef struct noter {
    bxi_cuda_offers offers;
    bxi_launcher *launcher;
    const bxi_product *product;
} noter;

static bx_status note_candidate(bxi_cuda_offers *offers, const bxi_cuda_candidate *candidate) {
    const noter *self = (const noter *)offers;
    bxi_launcher own = {
        .gpu = self->launcher->gpu, .stream = self->launcher->stream, .dry_run = self->launcher->dry_run};
    return bxi_launcher_finish(&own, bxi_cuda_run_candidate(&own, self->product, candidate));
}

bx_status bxi_cuda_note_trial_kernels(bxi_launcher *launcher, const bxi_cuda_method *const *methods,
                                      const bxi_product *product) {
    bxi_cuda_key key;
    bxi_cuda_record record;
    bxi_cuda_key_init(&key, product);
    if (has_timed_choice(launcher->stream, &key) ||
        (bxi_cuda_recall_choice(launcher->gpu, &key, &record) && record.is_timed))
        return BX_OK;

    /* Without a stream the libraries offer nothing, which saves building their plans twice. */
    int cut = BXI_CUT_NOTHING;
    bxi_cuda_fit fit = bxi_cuda_best_fit(launcher->gpu, methods, product, &cut);
    noter self = {
        .offers = {.take = note_candidate, .will_be_timed = true}, .launcher = launcher, .product = product};
    BXI_TRY(bxi_cuda_ask_methods(&(bxi_launcher){.gpu = launcher->gpu}, methods, product, fit, &self.offers));
    if (fit != BXI_FIT_GOOD || product->joins || !bxi_kernel_takes_fusion(product->kernel) ||
        bxi_product_has_bytes(product))
        return BX_OK;

    /* What a library's plans need: the loop after one that fuses nothing, and the check. */
    const bxi_cuda_candidate bare = {.leaves_bias = product->kernel == BXI_KERNEL_CONV};
    if (product->prologues[BXI_ROLE_LEFT].loop)
        BXI_TRY(bxi_cuda_run_prologue(launcher, product, BXI_ROLE_LEFT));
    BXI_TRY(bxi_cuda_finish_candidate(launcher, product, &bare));
    bxi_cuda_trial trial;
    bx_status status = bxi_cuda_trial_begin(&trial, launcher, product);
    if (status == BX_OK && (bxi_product_is_conv(product) || cut != BXI_CUT_NOTHING))
        status = bxi_cuda_trial_check(&trial, &bare);
    bxi_cuda_trial_end(&trial);
    return status;
}
