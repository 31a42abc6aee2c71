/*
 * Moves loops into the matmuls and convolutions beside them, wherever the backend has a method that would run
 * them there. The loop that reads a product's result becomes its epilogue, whole or up to a cut. So does an
 * activation with which all its readers start. A loop that makes a factor for one product alone becomes a
 * prologue.
 */
#include "compile/schedule/align.h"
#include "core/backend.h"
#include "core/product.h"

#define NOWHERE SIZE_MAX

enum {
    MOST_INPUTS = 3 + 3 * BXI_LOOP_MAX_INPUTS
};

/* A product with one more loop than it had. */
typedef struct proposal {
    bxi_launch launch;
    bxi_fusion fusion;
    bxi_array in[MOST_INPUTS], out[BXI_LOOP_MAX_OUTPUTS];
} proposal;

typedef struct fuser {
    bxi_schedule *schedule;
    bxi_lifetime *lifetimes;
    proposal proposed;
    bxi_draft whole, head, rest, points;
} fuser;

static bxi_lifetime *lifetime_of(const fuser *self, const bxi_array *array) {
    return &self->lifetimes[bxi_slot_of(array)->index];
}

static bool can_take_loops(const bxi_step *step) {
    return step && bxi_kernel_takes_fusion(step->launch.kernel) && bxi_backend_of(step->launch.device)->fuses;
}

static bool can_join(const bxi_step *loop, const bxi_step *product) {
    return bxi_loop_of(loop) && !loop->flags && loop->is_folded == product->is_folded &&
           bx_device_equal(loop->launch.device, product->launch.device);
}

static int count_reads(const bxi_step *step, const bxi_storage *buffer) {
    int count = 0;
    for (int i = 0; step && i < step->launch.in_count; i++) count += step->launch.in[i].storage == buffer;
    return count;
}

/* The first step after `position` that reads the array's buffer, or NOWHERE. */
static size_t next_reader(const fuser *self, const bxi_array *array, size_t position) {
    for (size_t last = lifetime_of(self, array)->last_read; ++position <= last;)
        if (count_reads(self->schedule->steps[position], array->storage)) return position;
    return NOWHERE;
}

/* Whether a buffer is needed by anything but the steps that read it. */
static bool is_kept(const bxi_array *array) {
    return bxi_slot_of(array)->kind != BXI_SLOT_TEMPORARY || bxi_slot_of(array)->is_assigned;
}

static bool is_needed_after(const fuser *self, const bxi_array *array, size_t position) {
    return is_kept(array) || next_reader(self, array, position) != NOWHERE;
}

/* Takes over the step, which may be NULL, and frees the one that was there. */
static void put_step(fuser *self, size_t position, bxi_step *step) {
    bxi_step_free(self->schedule->steps[position]);
    self->schedule->steps[position] = step;
    for (int i = 0; step && i < bxi_array_count(step); i++) {
        if (!step->arrays[i].storage) continue;
        bxi_lifetime *lifetime = lifetime_of(self, &step->arrays[i]);
        if (i < step->launch.in_count && lifetime->last_read < position) lifetime->last_read = position;
        if (i >= step->launch.in_count && lifetime->writers == 1)
            lifetime->first_write = lifetime->last_write = position;
    }
}

static bxi_step *proposed_step(const fuser *self, const bxi_step *product) {
    bxi_step *step = bxi_step_create(&self->proposed.launch, product->launch.name);
    if (step) step->is_folded = product->is_folded;
    return step;
}

/* Gives a loop the shape of `link`, which is dense, such that its array number `shared` becomes that view. */
static bool take_shape_of(fuser *self, bxi_draft *loop, int shared, const bxi_array *link) {
    bxi_draft *points = &self->points;
    points->loop.shape = link->shape;
    points->loop.reduced = 0;
    points->in_count = 1;
    points->out_count = 0;
    points->arrays[0] = *link;
    bxi_draft_normalise(loop);
    return bxi_align(loop, shared, points, 0, true) && bxi_shape_equal(&loop->loop.shape, &link->shape);
}

static bxi_array without_storage(bxi_array array) {
    array.storage = NULL;
    array.offset = 0;
    return array;
}

/* Proposes the product with `draft` as the loop `added` of the proposal. Gives the draft's inputs there. */
static bxi_array *propose(proposal *proposed, const bxi_launch *product, bxi_fused_loop *added,
                          const bxi_draft *draft) {
    static const bxi_fusion no_fusion;
    bxi_fusion *fusion = &proposed->fusion;
    *fusion = product->fusion ? *product->fusion : no_fusion;
    /* Loops are added from the left factor's on, but the epilogue, whose inputs come last, before them. */
    int after = fusion->epilogue.in_count, before = product->in_count - after;
    *added = (bxi_fused_loop){.loop = draft->loop, .in_count = draft->in_count};
    memcpy(proposed->in, product->in, (size_t)before * sizeof(bxi_array));
    memcpy(proposed->in + before, draft->arrays, (size_t)draft->in_count * sizeof(bxi_array));
    memcpy(proposed->in + before + draft->in_count, product->in + before, (size_t)after * sizeof(bxi_array));
    memcpy(proposed->out, product->out, (size_t)product->out_count * sizeof(bxi_array));
    proposed->launch = *product;
    proposed->launch.fusion = fusion;
    proposed->launch.in = proposed->in;
    proposed->launch.out = proposed->out;
    proposed->launch.in_count += draft->in_count;
    return proposed->in + before;
}

static bool backend_fuses(const proposal *proposed) {
    return bxi_backend_of(proposed->launch.device)->fuses(&proposed->launch);
}

/* ---- Epilogues ---- */

/* A product at `position`, and the first step to read its result. */
typedef struct pair {
    size_t position, reader;
    const bxi_step *product;
    int link; /* the register of `whole` that loads the result */
} pair;

/* Whether it is what the reduced axes' first points hold of `link`. */
static bool is_first_row(const bxi_draft *draft, const bxi_array *array, const bxi_array *link) {
    bool is_row = draft->loop.reduced && array->offset == link->offset && array->dtype == link->dtype;
    for (int axis = 0; axis < draft->loop.shape.rank && is_row; axis++)
        is_row = array->strides[axis] == (bxi_has_axis(draft->loop.reduced, axis) ? 0 : link->strides[axis]);
    return is_row;
}

/* The load of the buffer beside which there is at most one of its first row, or -1. */
static int find_link(const bxi_draft *draft, const bxi_storage *buffer) {
    int loads[2], count = 0;
    const bxi_array *views[2];
    for (int i = 0; i < draft->loop.program.length; i++) {
        const bxi_instruction *instruction = &draft->loop.program.code[i];
        if (instruction->opcode != BXI_LOAD || draft->arrays[instruction->operands[0]].storage != buffer)
            continue;
        if (count == 2) return -1;
        views[count] = &draft->arrays[instruction->operands[0]];
        loads[count++] = i;
    }
    if (count < 2) return count ? loads[0] : -1;
    return is_first_row(draft, views[1], views[0])   ? loads[0]
           : is_first_row(draft, views[0], views[1]) ? loads[1]
                                                     : -1;
}

static const bxi_array *link_in_whole(const fuser *self, const pair *steps) {
    return &self->whole.arrays[self->whole.loop.program.code[steps->link].operands[0]];
}

/* Starts `head` with the load of the result, as an epilogue must. */
static void start_head(fuser *self, const pair *steps, bxi_transplant *copy) {
    bxi_draft_start(&self->head, &self->whole);
    bxi_transplant_init(copy, &self->head, &self->whole);
    bxi_transplant_register(copy, steps->link);
}

static bool propose_head(fuser *self, const pair *steps) {
    const bxi_launch *product = &steps->product->launch;
    bxi_draft *head = &self->head;
    if (head->unfit || !take_shape_of(self, head, 0, product->out)) return false;
    proposal *proposed = &self->proposed;
    bxi_array *inputs = propose(proposed, product, &proposed->fusion.epilogue, head);
    inputs[0] = *product->out;
    for (int i = 0; i < head->in_count; i++)
        if (inputs[i].storage == product->out->storage) inputs[i] = without_storage(inputs[i]);
    memcpy(proposed->out, bxi_draft_outputs(head), (size_t)head->out_count * sizeof(bxi_array));
    proposed->launch.out_count = head->out_count;
    return backend_fuses(proposed);
}

/* Folded steps run before all others, wherever they stand among them. */
static bool is_computed_ahead(const bxi_array *input, const bxi_step *reader) {
    return bxi_slot_of(input)->kind == BXI_SLOT_FOLDED && !reader->is_folded;
}

/* Whether the proposal can run where its product does now. Parts of one buffer are written in their turn. */
static bool can_stay(const fuser *self, const pair *steps) {
    const bxi_launch *launch = &self->proposed.launch;
    for (int i = steps->product->launch.in_count; i < launch->in_count; i++) {
        if (!launch->in[i].storage || is_computed_ahead(&launch->in[i], steps->product)) continue;
        const bxi_lifetime *input = lifetime_of(self, &launch->in[i]);
        if (input->writers > 0 && input->last_write > steps->position) return false;
    }
    for (int i = 0; i < launch->out_count; i++)
        if (lifetime_of(self, &launch->out[i])->writers != 1) return false;
    return true;
}

/* Waiting keeps the factors alive, which costs little only while no other product runs. */
static bool can_wait_for_reader(const fuser *self, const pair *steps) {
    for (size_t i = steps->position + 1; i < steps->reader; i++) {
        const bxi_step *step = self->schedule->steps[i];
        if (step && bxi_kernel_is_product(step->launch.kernel)) return false;
    }
    return true;
}

/* Such a loop gains more from running in place, and in one launch with the other updates. */
static bool updates_variable(const bxi_step *loop) {
    for (int i = 0; i < loop->launch.out_count; i++)
        if (bxi_slot_of(&loop->launch.out[i])->is_assigned &&
            !bxi_has_axis(bxi_loop_of(loop)->program.row_outputs, i))
            return true;
    return false;
}

static bool fuse_whole_reader(fuser *self, const pair *steps) {
    if (updates_variable(self->schedule->steps[steps->reader]) || bxi_draft_rereads(&self->whole))
        return false;
    bxi_transplant copy;
    start_head(self, steps, &copy);
    for (int j = 0; j < self->whole.out_count; j++) bxi_transplant_output(&copy, j);
    const bxi_array *result = steps->product->launch.out;
    bool is_first = next_reader(self, result, steps->position) == steps->reader;
    if (!is_first || is_needed_after(self, result, steps->reader) ||
        count_reads(self->schedule->steps[steps->reader], result->storage) > 1)
        bxi_draft_store(&self->head, BXI_CUT_NOTHING, link_in_whole(self, steps), false);
    if (!propose_head(self, steps)) return false;
    bool stays = can_stay(self, steps);
    if (!stays && !(is_first && can_wait_for_reader(self, steps))) return false;
    bxi_step *fused = proposed_step(self, steps->product);
    put_step(self, stays ? steps->reader : steps->position, NULL);
    put_step(self, stays ? steps->position : steps->reader, fused);
    return true;
}

static double traffic_of(bxi_draft *draft) {
    double bytes = 0;
    for (int i = 0; i < draft->in_count + draft->out_count; i++)
        bytes += bxi_array_distinct_bytes(bxi_draft_array(draft, i));
    return bytes;
}

/* The output of `whole` that stores the cut just as the result is stored, or -1. */
static int output_at_cut(fuser *self, const pair *steps, int cut) {
    const bxi_array *link = link_in_whole(self, steps);
    for (int j = 0; j < self->whole.out_count; j++) {
        const bxi_array *output = &bxi_draft_outputs(&self->whole)[j];
        if (self->whole.loop.program.results[j] == cut && bxi_is_same_view(output, link)) return j;
    }
    return -1;
}

/* A cut that the reader did not store takes the result's buffer. */
static bool fuse_reader_up_to(fuser *self, const pair *steps, int cut) {
    int stored = output_at_cut(self, steps, cut);
    const bxi_array *home =
        stored < 0 ? link_in_whole(self, steps) : &bxi_draft_outputs(&self->whole)[stored];
    bxi_transplant copy;
    bxi_draft_start(&self->rest, &self->whole);
    bxi_transplant_init(&copy, &self->rest, &self->whole);
    copy.copies[cut] = (int16_t)bxi_draft_load(&self->rest, home);
    for (int j = 0; j < self->whole.out_count; j++)
        if (j != stored) bxi_transplant_output(&copy, j);
    /* Moving a bias or a scale would save nothing worth a product's effort. */
    double saved = traffic_of(&self->whole) - traffic_of(&self->rest);
    if (self->rest.unfit || self->rest.out_count == 0 || saved < bxi_array_distinct_bytes(home)) return false;

    start_head(self, steps, &copy);
    self->head.loop.reduced = 0;
    bxi_draft_store(&self->head, bxi_transplant_register(&copy, cut), home, false);
    if (!propose_head(self, steps) || !can_stay(self, steps)) return false;
    const bxi_step *reader = self->schedule->steps[steps->reader];
    put_step(self, steps->reader, bxi_draft_finish(&self->rest, reader, reader->launch.name));
    put_step(self, steps->position, proposed_step(self, steps->product));
    return true;
}

/* Drafts the reader as `whole`, finds its link and marks its cuts. False if it has no link. */
static bool study_reader(fuser *self, pair *steps, bool *is_cut) {
    const bxi_step *reader = self->schedule->steps[steps->reader];
    const bxi_storage *buffer = steps->product->launch.out->storage;
    if (!can_join(reader, steps->product)) return false;
    bxi_draft_from_step(&self->whole, reader);
    steps->link = find_link(&self->whole, buffer);
    if (steps->link < 0) return false;
    bxi_find_cuts(&self->whole.loop.program, steps->link, bxi_draft_outputs(&self->whole),
                  self->whole.out_count, is_cut);
    /* The first row passes by every cut. */
    if (count_reads(reader, buffer) > 1) memset(is_cut, 0, BXI_LOOP_MAX_INSTRUCTIONS * sizeof *is_cut);
    return true;
}

/* Studies the reader, and gives its cut that computes what `head` stores, or -1. */
static int find_activation(fuser *self, pair *steps) {
    bool is_cut[BXI_LOOP_MAX_INSTRUCTIONS];
    if (!study_reader(self, steps, is_cut) || bxi_array_distinct_bytes(link_in_whole(self, steps)) <
                                                  (double)bxi_array_bytes(steps->product->launch.out))
        return -1;
    for (int cut = steps->link + 1; cut < self->whole.loop.program.length; cut++) {
        if (!is_cut[cut]) continue;
        /* A draft repeats no instruction, so an equal computation ends in the same register. */
        bxi_transplant copy;
        self->rest = self->head;
        bxi_transplant_init(&copy, &self->rest, &self->whole);
        copy.copies[steps->link] = BXI_CUT_NOTHING;
        if (bxi_transplant_register(&copy, cut) == self->head.loop.program.results[0] && !self->rest.unfit)
            return cut;
    }
    return -1;
}

static void drop_activation(fuser *self, pair *steps) {
    int cut = find_activation(self, steps);
    bxi_transplant copy;
    bxi_draft_start(&self->rest, &self->whole);
    bxi_transplant_init(&copy, &self->rest, &self->whole);
    copy.copies[cut] = (int16_t)bxi_draft_load(&self->rest, link_in_whole(self, steps));
    for (int j = 0; j < self->whole.out_count; j++) bxi_transplant_output(&copy, j);
    const bxi_step *reader = self->schedule->steps[steps->reader];
    put_step(self, steps->reader, bxi_draft_finish(&self->rest, reader, reader->launch.name));
}

/*
 * Loops recompute a cheap activation rather than store it, as the mean and the scaling of squeeze-and-excite
 * both do. The product can store it at no cost. It reads no other array, so the readers' views do not matter.
 */
static bool fuse_shared_activation(fuser *self, pair first, int cut) {
    const bxi_array *result = first.product->launch.out;
    bool is_cut[BXI_LOOP_MAX_INSTRUCTIONS];
    bxi_transplant copy;
    study_reader(self, &first, is_cut);
    start_head(self, &first, &copy);
    int activated = bxi_transplant_register(&copy, cut);
    if (self->head.in_count > 1) return false;
    self->head.loop.shape = result->shape;
    self->head.loop.reduced = 0;
    self->head.arrays[0] = *result;
    bxi_draft_store(&self->head, activated, result, false);
    if (!propose_head(self, &first)) return false;

    pair steps = first;
    for (; steps.reader != NOWHERE; steps.reader = next_reader(self, result, steps.reader))
        if (find_activation(self, &steps) < 0) return false;
    for (steps = first; steps.reader != NOWHERE && !bxi_failed();
         steps.reader = next_reader(self, result, steps.reader))
        drop_activation(self, &steps);
    put_step(self, first.position, proposed_step(self, first.product));
    return true;
}

static bool fuse_first_reader(fuser *self, pair steps) {
    const bxi_array *result = steps.product->launch.out;
    bool is_cut[BXI_LOOP_MAX_INSTRUCTIONS];
    if (!study_reader(self, &steps, is_cut)) return false;
    if (fuse_whole_reader(self, &steps)) return true;
    int last = is_kept(result) ? steps.link : self->whole.loop.program.length - 1;
    for (int cut = last; cut > steps.link && !is_needed_after(self, result, steps.reader); cut--)
        if (is_cut[cut] && fuse_reader_up_to(self, &steps, cut)) return true;
    for (int cut = last; cut > steps.link; cut--)
        if (is_cut[cut] && fuse_shared_activation(self, steps, cut)) return true;
    return false;
}

static void fuse_epilogue(fuser *self, size_t position) {
    const bxi_step *product = self->schedule->steps[position];
    const bxi_array *result = product->launch.out;
    pair steps = {.position = position, .reader = next_reader(self, result, position), .product = product};
    if (steps.reader == NOWHERE || lifetime_of(self, result)->writers != 1 || fuse_first_reader(self, steps))
        return;
    /* A later reader's sums, such as the gradients of a layer norm's parameters, cost the product little. */
    bool is_cut[BXI_LOOP_MAX_INSTRUCTIONS];
    while (!bxi_failed() && (steps.reader = next_reader(self, result, steps.reader)) != NOWHERE)
        if (study_reader(self, &steps, is_cut) && self->whole.loop.reduced && fuse_whole_reader(self, &steps))
            return;
}

/* ---- Prologues ---- */

/* A reduction over axes of size one has left no reduced axis behind, but is still in the program. */
static bool has_reduction(const bxi_loop *loop) {
    for (int i = 0; i < loop->program.length; i++)
        if (bxi_opcode_is_reduction(loop->program.code[i].opcode)) return true;
    return loop->reduced != 0;
}

/* A link starts at its first element, so a reversed view cannot be one. */
static bool can_be_link(const bxi_array *factor) {
    for (int axis = 0; axis < factor->shape.rank; axis++)
        if (factor->shape.dims[axis] > 1 && factor->strides[axis] <= 0) return false;
    return bxi_array_is_dense(factor);
}

static void fuse_prologue(fuser *self, size_t position, bxi_role role) {
    const bxi_step *product = self->schedule->steps[position];
    const bxi_array *factor = &product->launch.in[role];
    if (!can_be_link(factor) || lifetime_of(self, factor)->writers != 1 ||
        count_reads(product, factor->storage) != 1)
        return;
    size_t writer = lifetime_of(self, factor)->first_write;
    const bxi_step *loop = self->schedule->steps[writer];
    if (!loop || !can_join(loop, product) || has_reduction(bxi_loop_of(loop)) ||
        loop->launch.out_count != 1 || next_reader(self, factor, writer) != position ||
        is_needed_after(self, factor, position))
        return;
    bxi_draft_from_step(&self->head, loop);
    if (!take_shape_of(self, &self->head, self->head.in_count, factor)) return;
    proposal *proposed = &self->proposed;
    propose(proposed, &product->launch, &proposed->fusion.prologues[role], &self->head);
    proposed->in[role] = without_storage(*factor);
    if (!backend_fuses(proposed)) return;
    put_step(self, position, proposed_step(self, product));
    put_step(self, writer, NULL);
}

bx_status bxi_pass_fuse_products(bxi_schedule *schedule) {
    fuser *self = bxi_scope_alloc(1, sizeof *self);
    bxi_lifetime *lifetimes = bxi_find_lifetimes(schedule);
    if (!self || !lifetimes) return BX_ERROR_MEMORY;
    self->schedule = schedule;
    self->lifetimes = lifetimes;
    /* From the end, so that of two products that are added, the later takes the sum. */
    for (size_t i = schedule->step_count; i-- > 0 && !bxi_failed();)
        if (can_take_loops(schedule->steps[i])) fuse_epilogue(self, i);
    for (size_t i = 0; i < schedule->step_count; i++)
        for (bxi_role role = BXI_ROLE_LEFT; role <= BXI_ROLE_RIGHT && !bxi_failed(); role++)
            if (can_take_loops(schedule->steps[i])) fuse_prologue(self, i, role);
    return bx_scope_status();
}
