/*
 * Loop fusion. There are two moves, and each is made wherever it lowers the cost:
 *
 * - recomputing: a reader computes a value itself instead of loading it. When all readers do, it is not
 * stored.
 * - merging: two loops over the same points become one, with the outputs of both.
 *
 * Values are rounded wherever they would have been stored, so results do not change.
 */
#include "base/memory.h"
#include "compile/schedule/align.h"
#include "compile/schedule/cost.h"

enum {
    /* More readers than this are not weighed together, nor paired with each other. */
    MOST_READERS = 8,
    MOST_ROUNDS = 6,
    NARROW_BYTES = 64,
    LARGE_BYTES = 4 << 20, /* from here on, traffic and memory count for more than a launch */
};

#define NOBODY SIZE_MAX

typedef struct usage {
    size_t writer; /* the last */
    size_t writers;
    size_t *readers; /* steps, once each */
    size_t reader_count, reader_capacity;
} usage;

typedef struct fuser {
    bxi_schedule *schedule;
    usage *usages; /* by slot */
    bool changed;
    bxi_draft first, second, scratch, results[MOST_READERS];
} fuser;

/* ---- Keeping track of who reads and writes what ---- */

static usage *usage_of(const fuser *self, const bxi_array *array) {
    return &self->usages[bxi_slot_of(array)->index];
}

static size_t find_reader(const usage *use, size_t position) {
    size_t i = 0;
    while (i < use->reader_count && use->readers[i] != position) i++;
    return i;
}

static void enter_step(fuser *self, size_t position, bxi_step *step) {
    self->schedule->steps[position] = step;
    for (int i = 0; step && i < bxi_array_count(step); i++) {
        if (!step->arrays[i].storage) continue;
        usage *use = usage_of(self, &step->arrays[i]);
        if (i >= step->launch.in_count) {
            if (use->writers++ == 0 || use->writer < position) use->writer = position;
        } else if (find_reader(use, position) == use->reader_count &&
                   !bxi_reserve(&use->readers, &use->reader_capacity, use->reader_count + 1,
                                sizeof position)) {
            use->readers[use->reader_count++] = position;
        }
    }
}

/* Replaces a step by a draft, or with NULL or a draft that has no outputs, by nothing. */
static void replace_step(fuser *self, size_t position, bxi_draft *draft, const char *name) {
    bxi_step *old = self->schedule->steps[position];
    for (int i = 0; i < bxi_array_count(old); i++) {
        if (!old->arrays[i].storage) continue;
        usage *use = usage_of(self, &old->arrays[i]);
        size_t found = find_reader(use, position);
        if (i >= old->launch.in_count)
            use->writers--;
        else if (found < use->reader_count)
            use->readers[found] = use->readers[--use->reader_count];
    }
    enter_step(self, position, draft && draft->out_count ? bxi_draft_finish(draft, old, name) : NULL);
    bxi_step_free(old);
    self->changed = true;
}

static bool is_fusable(const bxi_step *step) {
    return bxi_loop_of(step) && !step->flags && bxi_shape_numel(&bxi_loop_of(step)->shape) > 0;
}

/* The loop that writes all of an array's buffer, or NOBODY. */
static size_t producer_of(const fuser *self, const bxi_array *array) {
    const usage *use = array->storage ? usage_of(self, array) : NULL;
    return use && use->writers == 1 && is_fusable(self->schedule->steps[use->writer]) ? use->writer : NOBODY;
}

/* Whether a buffer is needed once `leaving` of its readers no longer read it. */
static bool is_needed(const fuser *self, const bxi_array *array, size_t leaving) {
    const bxi_slot *slot = bxi_slot_of(array);
    return slot->kind != BXI_SLOT_TEMPORARY || slot->is_assigned ||
           usage_of(self, array)->reader_count > leaving;
}

static int find_array(const bxi_step *step, const bxi_storage *storage) {
    int i = 0;
    while (step->arrays[i].storage != storage) i++;
    return i;
}

static double cost_of_step(fuser *self, size_t position) {
    const bxi_step *step = self->schedule->steps[position];
    bxi_draft_from_step(&self->scratch, step);
    return bxi_loop_cost(&self->scratch, step->launch.device);
}

/* A loop without the outputs that nothing needs, nor the one on `dropped`, which may be NULL. */
static bxi_draft *without_output(fuser *self, size_t position, const bxi_storage *dropped) {
    bxi_transplant copy;
    bxi_draft_from_step(&self->first, self->schedule->steps[position]);
    bxi_draft_start(&self->second, &self->first);
    bxi_transplant_init(&copy, &self->second, &self->first);
    for (int i = 0; i < self->first.out_count; i++) {
        const bxi_array *output = &bxi_draft_outputs(&self->first)[i];
        if (output->storage != dropped && is_needed(self, output, 0)) bxi_transplant_output(&copy, i);
    }
    return &self->second;
}

static void drop_dead_outputs(fuser *self) {
    for (size_t position = self->schedule->step_count; position-- > 0;) {
        const bxi_step *step = self->schedule->steps[position];
        if (!step || step->flags & BXI_OP_EFFECT) continue;
        int needed = 0;
        for (int i = 0; i < step->launch.out_count; i++) needed += is_needed(self, &step->launch.out[i], 0);
        if (needed == 0)
            replace_step(self, position, NULL, NULL);
        else if (needed < step->launch.out_count && is_fusable(step))
            replace_step(self, position, without_output(self, position, NULL), step->launch.name);
    }
}

/* ---- Joining the aligned drafts ---- */

/*
 * The second loop's outputs, taking from the first's registers what it loaded from that loop's outputs. Any
 * other view of those stays a load if `may_load`, and otherwise makes the result unfit.
 */
static void join(fuser *self, bxi_transplant *from_first, const bxi_storage *only, bool may_load) {
    bxi_draft *first = &self->first, *second = &self->second, *result = from_first->to;
    bxi_transplant from_second;
    bxi_transplant_init(&from_second, result, second);
    for (int i = 0; i < second->loop.program.length; i++) {
        const bxi_instruction *load = &second->loop.program.code[i];
        for (int k = 0; load->opcode == BXI_LOAD && k < first->out_count; k++) {
            const bxi_array *stored = &bxi_draft_outputs(first)[k],
                            *loaded = &second->arrays[load->operands[0]];
            if (loaded->storage != stored->storage || (only && stored->storage != only)) continue;
            if (bxi_is_same_view(loaded, stored))
                from_second.copies[i] = (int16_t)bxi_draft_cast(
                    result, bxi_transplant_register(from_first, first->loop.program.results[k]),
                    stored->dtype);
            else if (!may_load)
                result->unfit = true;
        }
    }
    for (int i = 0; i < second->out_count; i++) bxi_transplant_output(&from_second, i);
}

/* ---- Recomputing ---- */

/* Folded work stays out of each call, unless it reads nothing, and so is cheaper to do than to load. */
static bool may_move_into(const bxi_step *producer, const bxi_step *reader) {
    bool reads_memory = false;
    for (int i = 0; i < producer->launch.in_count; i++)
        reads_memory |= producer->launch.in[i].storage != NULL;
    return is_fusable(reader) && (producer->is_folded == reader->is_folded || !reads_memory);
}

/* The reader as it would be without its loads of a buffer, each view of which is recomputed in turn. */
static bool draft_recomputing(fuser *self, size_t producer, size_t reader, const bxi_storage *buffer,
                              bxi_draft *result) {
    const bxi_step *source = self->schedule->steps[producer], *target = self->schedule->steps[reader];
    if (!may_move_into(source, target)) return false;
    int output = find_array(source, buffer);
    bxi_draft_from_step(result, target);
    for (int input = 0; input < result->in_count; input++) {
        if (result->arrays[input].storage != buffer) continue;
        bxi_loop_stages stages;
        bxi_draft_from_step(&self->first, source);
        bxi_draft_stages(&self->first, &stages);
        self->second = *result;
        if (stages.stage[self->first.loop.program.results[output - self->first.in_count]] > 0 ||
            !bxi_align(&self->first, output, &self->second, input, false))
            return false;
        bxi_transplant from_first;
        bxi_draft_start(result, &self->second);
        bxi_transplant_init(&from_first, result, &self->first);
        join(self, &from_first, buffer, true);
        if (result->unfit) return false;
        input = -1;
    }
    return true;
}

/* Has the given readers recompute a loop's output, if that pays. `readers` may be the usage's own list. */
static bool try_recomputing(fuser *self, bxi_array array, const size_t *readers, size_t count) {
    size_t producer = producer_of(self, &array), chosen[MOST_READERS];
    if (producer == NOBODY || count == 0 || count > MOST_READERS) return false;
    bx_device device = self->schedule->steps[producer]->launch.device;
    double gain = 0;
    for (size_t i = 0; i < count; i++) {
        chosen[i] = readers[i];
        if (!draft_recomputing(self, producer, chosen[i], array.storage, &self->results[i])) return false;
        gain += cost_of_step(self, chosen[i]) - bxi_loop_cost(&self->results[i], device);
    }
    bool stays = is_needed(self, &array, count);
    if (!stays && !self->schedule->steps[producer]->is_folded)
        gain += cost_of_step(self, producer) -
                bxi_loop_cost(without_output(self, producer, array.storage), device);
    else if (!stays && self->schedule->steps[chosen[0]]->is_folded)
        gain = 1; /* folded work is done once, and its temporaries need no room */
    if (gain <= 0) return false;

    for (size_t i = 0; i < count; i++) replace_step(self, chosen[i], &self->results[i], "fused");
    if (!stays)
        replace_step(self, producer, without_output(self, producer, array.storage),
                     self->schedule->steps[producer]->launch.name);
    return true;
}

/* ---- Merging ---- */

/* How much more memory stays in use if a step waits until a later one, as a bias's gradient might for its
 * update. */
static double held_by_waiting(const fuser *self, const bxi_step *step, size_t until) {
    double bytes = 0;
    for (int i = 0; i < bxi_array_count(step); i++) {
        const bxi_array *array = &step->arrays[i];
        if (!array->storage || bxi_slot_of(array)->kind != BXI_SLOT_TEMPORARY) continue;
        const usage *use = usage_of(self, array);
        bool stays_anyway = false;
        for (size_t k = 0; k < use->reader_count; k++) stays_anyway |= use->readers[k] >= until;
        if (i >= step->launch.in_count)
            bytes -= (double)array->storage->bytes;
        else if (!stays_anyway)
            bytes += (double)array->storage->bytes;
    }
    return bytes;
}

/* Where the merged loop can run: at the later step, or at the earlier one. NOBODY if other steps are in the
 * way. */
static size_t place_for_merge(const fuser *self, size_t early, size_t late) {
    const bxi_step *first = self->schedule->steps[early], *second = self->schedule->steps[late];
    bool can_rise = true;
    bool can_sink = !bxi_loop_of(first)->reduced || held_by_waiting(self, first, late) <= LARGE_BYTES;
    for (int i = 0; i < first->launch.out_count; i++) {
        const usage *use = usage_of(self, &first->launch.out[i]);
        if (use->writers != 1) return NOBODY;
        for (size_t k = 0; k < use->reader_count; k++) can_sink &= use->readers[k] >= late;
    }
    for (int i = 0; i < bxi_array_count(second); i++) {
        const usage *use = second->arrays[i].storage ? usage_of(self, &second->arrays[i]) : NULL;
        if (use)
            can_rise &=
                i < second->launch.in_count ? use->writers == 0 || use->writer <= early : use->writers == 1;
    }
    return can_rise ? early : can_sink ? late : NOBODY;
}

/* `shared` is a buffer that the later step reads, and the earlier one writes or reads. */
static bool try_merging(fuser *self, size_t early, size_t late, const bxi_storage *shared) {
    const bxi_step *first = self->schedule->steps[early], *second = self->schedule->steps[late];
    if (!is_fusable(first) || !is_fusable(second) || first->is_folded != second->is_folded) return false;
    size_t place = place_for_merge(self, early, late);
    if (place == NOBODY) return false;
    bxi_draft_from_step(&self->first, first);
    bxi_draft_from_step(&self->second, second);
    if (!bxi_align(&self->first, find_array(first, shared), &self->second, find_array(second, shared), true))
        return false;

    bxi_draft *result = &self->results[0];
    bxi_transplant from_first;
    bxi_draft_start(result, &self->second);
    bxi_transplant_init(&from_first, result, &self->first);
    for (int i = 0; i < first->launch.out_count; i++) {
        const usage *use = usage_of(self, &first->launch.out[i]);
        if (is_needed(self, &first->launch.out[i], find_reader(use, late) < use->reader_count))
            bxi_transplant_output(&from_first, i);
    }
    join(self, &from_first, NULL, false);
    if (result->unfit || (bxi_draft_rereads(result) && !bxi_draft_keeps_rows_close(result)) ||
        bxi_loop_cost(result, first->launch.device) >= cost_of_step(self, early) + cost_of_step(self, late))
        return false;
    replace_step(self, place == early ? late : early, NULL, NULL);
    replace_step(self, place, result, "fused");
    return true;
}

/* Whether two outputs are columns of one matrix that share none of its elements, but share its cache lines.
 */
static bool are_narrow_neighbours(const bxi_array *a, const bxi_array *b) {
    int64_t width = a->shape.rank == 2 ? a->shape.dims[1] : 1, gap = llabs(a->offset - b->offset);
    return a->storage == b->storage && a->shape.rank <= 2 && bxi_array_same_strides(a, b) &&
           (a->shape.rank == 1 || a->strides[1] == 1) &&
           width * (int64_t)bx_dtype_size(a->dtype) < NARROW_BYTES && gap >= width &&
           gap + width <= a->strides[0];
}

/* Narrow parts of a concatenation are written together, or each would go over all of its memory. */
static void try_writing_together(fuser *self, size_t early, size_t late) {
    const bxi_step *first = self->schedule->steps[early], *second = self->schedule->steps[late];
    if (!is_fusable(first) || !is_fusable(second) || first->is_folded != second->is_folded ||
        second->launch.out_count != 1 || second->launch.out->storage != first->launch.out->storage)
        return;
    bxi_draft_from_step(&self->first, first);
    bxi_draft_from_step(&self->second, second);
    if (self->first.loop.reduced || self->second.loop.reduced ||
        !bxi_shape_equal(&self->first.loop.shape, &self->second.loop.shape))
        return;
    bxi_transplant from_first;
    bxi_draft_start(&self->results[0], &self->second);
    bxi_transplant_init(&from_first, &self->results[0], &self->first);
    for (int i = 0; i < self->first.out_count; i++) {
        if (!are_narrow_neighbours(&bxi_draft_outputs(&self->first)[i], bxi_draft_outputs(&self->second)))
            return;
        bxi_transplant_output(&from_first, i);
    }
    join(self, &from_first, NULL, false);
    if (self->results[0].unfit) return;
    replace_step(self, early, NULL, NULL);
    replace_step(self, late, &self->results[0], "fused");
}

static void write_neighbours_together(fuser *self) {
    size_t previous = NOBODY;
    for (size_t position = 0; position < self->schedule->step_count && !bxi_failed(); position++) {
        if (!self->schedule->steps[position]) continue;
        if (previous != NOBODY) try_writing_together(self, previous, position);
        previous = position;
    }
}

/* ---- The order of trying ---- */

/* Tries one kind of move on a step's input. True if it changed the schedule. */
typedef bool (*move)(fuser *self, size_t position, const bxi_array *input);

static bool recompute_for_only_reader(fuser *self, size_t position, const bxi_array *input) {
    return !is_needed(self, input, 1) && try_recomputing(self, *input, &position, 1);
}

static bool recompute_here(fuser *self, size_t position, const bxi_array *input) {
    return try_recomputing(self, *input, &position, 1);
}

static bool recompute_everywhere(fuser *self, size_t position, const bxi_array *input) {
    const usage *use = usage_of(self, input);
    return use->readers[0] == position && try_recomputing(self, *input, use->readers, use->reader_count);
}

static bool merge_with_producer(fuser *self, size_t position, const bxi_array *input) {
    size_t producer = producer_of(self, input);
    return producer != NOBODY && try_merging(self, producer, position, input->storage);
}

/* This comes before recomputing, which would have a chain of sums load all of its terms again and again. */
static bool merge_for_only_reader(fuser *self, size_t position, const bxi_array *input) {
    return input->storage->bytes > LARGE_BYTES && !is_needed(self, input, 1) &&
           merge_with_producer(self, position, input);
}

static bool merge_with_fellow_reader(fuser *self, size_t position, const bxi_array *input) {
    const usage *use = usage_of(self, input);
    /* A small shared input, such as a rate, is no reason to join two loops. */
    if (use->reader_count > MOST_READERS ||
        input->storage->bytes < (size_t)bxi_array_numel(input) * bx_dtype_size(input->dtype))
        return false;
    for (size_t i = 0; i < use->reader_count; i++)
        if (use->readers[i] < position && try_merging(self, use->readers[i], position, input->storage))
            return true;
    return false;
}

static void sweep(fuser *self, move attempt) {
    for (size_t position = 0; position < self->schedule->step_count && !bxi_failed(); position++) {
        const bxi_step *step = self->schedule->steps[position];
        for (int i = 0; is_fusable(step) && i < step->launch.in_count && !bxi_failed(); i++) {
            if (!step->launch.in[i].storage || !attempt(self, position, &step->launch.in[i])) continue;
            step = self->schedule->steps[position];
            i = -1;
        }
    }
    if (!bxi_failed()) drop_dead_outputs(self);
}

bx_status bxi_pass_fuse_loops(bxi_schedule *schedule) {
    static const move moves[] = {recompute_for_only_reader, merge_for_only_reader, recompute_here,
                                 recompute_everywhere,      merge_with_producer,   merge_with_fellow_reader};
    fuser *self = bxi_scope_alloc(1, sizeof *self);
    usage *usages = bxi_scope_alloc(schedule->slot_count, sizeof *usages);
    if (!self || !usages) return BX_ERROR_MEMORY;
    self->schedule = schedule;
    self->usages = usages;
    for (size_t i = 0; i < schedule->step_count; i++) enter_step(self, i, schedule->steps[i]);
    if (!bxi_failed()) drop_dead_outputs(self);
    for (int round = 0; round < MOST_ROUNDS && (round == 0 || self->changed); round++) {
        self->changed = false;
        for (size_t i = 0; i < BXI_COUNT(moves); i++) sweep(self, moves[i]);
    }
    write_neighbours_together(self);
    for (size_t i = 0; i < schedule->slot_count; i++) free(usages[i].readers);
    return bx_scope_status();
}
