/*
 * Moves the loop that reads a product's result into the product, whole or up to a cut, wherever the backend
 * has a method that would run it there. So too an activation with which all the result's readers start.
 */
#include "compile/schedule/product_fuser.h"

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

static const bxi_array *link_in_whole(const bxi_product_fuser *self, const pair *steps) {
    return &self->whole.arrays[self->whole.loop.program.code[steps->link].operands[0]];
}

/* Starts `head` with the load of the result, as an epilogue must. */
static void start_head(bxi_product_fuser *self, const pair *steps, bxi_transplant *copy) {
    bxi_draft_start(&self->head, &self->whole);
    bxi_transplant_init(copy, &self->head, &self->whole);
    bxi_transplant_register(copy, steps->link);
}

static bool propose_head(bxi_product_fuser *self, const pair *steps) {
    const bxi_launch *product = &steps->product->launch;
    bxi_draft *head = &self->head;
    if (head->unfit || !bxi_take_shape_of(self, head, 0, product->out)) return false;
    bxi_proposal *proposed = &self->proposed;
    bxi_array *inputs = bxi_propose(proposed, product, &proposed->fusion.epilogue, head);
    inputs[0] = *product->out;
    for (int i = 0; i < head->in_count; i++)
        if (inputs[i].storage == product->out->storage) inputs[i] = bxi_without_storage(inputs[i]);
    memcpy(proposed->out, bxi_draft_outputs(head), (size_t)head->out_count * sizeof(bxi_array));
    proposed->launch.out_count = head->out_count;
    return bxi_backend_fuses(proposed);
}

/* Folded steps run before all others, wherever they stand among them. */
static bool is_computed_ahead(const bxi_array *input, const bxi_step *reader) {
    return bxi_slot_of(input)->kind == BXI_SLOT_FOLDED && !reader->is_folded;
}

/* Whether the proposal can run where its product does now. Parts of one buffer are written in their turn. */
static bool can_stay(const bxi_product_fuser *self, const pair *steps) {
    const bxi_launch *launch = &self->proposed.launch;
    for (int i = steps->product->launch.in_count; i < launch->in_count; i++) {
        if (!launch->in[i].storage || is_computed_ahead(&launch->in[i], steps->product)) continue;
        const bxi_lifetime *input = bxi_fuser_lifetime(self, &launch->in[i]);
        if (input->writers > 0 && input->last_write > steps->position) return false;
    }
    for (int i = 0; i < launch->out_count; i++)
        if (bxi_fuser_lifetime(self, &launch->out[i])->writers != 1) return false;
    return true;
}

/* Waiting keeps the factors alive, which costs little only while no other product runs. */
static bool can_wait_for_reader(const bxi_product_fuser *self, const pair *steps) {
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

static bool fuse_whole_reader(bxi_product_fuser *self, const pair *steps) {
    if (updates_variable(self->schedule->steps[steps->reader]) || bxi_draft_rereads(&self->whole))
        return false;
    bxi_transplant copy;
    start_head(self, steps, &copy);
    for (int j = 0; j < self->whole.out_count; j++) bxi_transplant_output(&copy, j);
    const bxi_array *result = steps->product->launch.out;
    bool is_first = bxi_next_reader(self, result, steps->position) == steps->reader;
    if (!is_first || bxi_is_needed_after(self, result, steps->reader) ||
        bxi_count_reads(self->schedule->steps[steps->reader], result->storage) > 1)
        bxi_draft_store(&self->head, BXI_CUT_NOTHING, link_in_whole(self, steps), false);
    if (!propose_head(self, steps)) return false;
    bool stays = can_stay(self, steps);
    if (!stays && !(is_first && can_wait_for_reader(self, steps))) return false;
    bxi_step *fused = bxi_proposed_step(self, steps->product);
    bxi_put_step(self, stays ? steps->reader : steps->position, NULL);
    bxi_put_step(self, stays ? steps->position : steps->reader, fused);
    return true;
}

static double traffic_of(bxi_draft *draft) {
    double bytes = 0;
    for (int i = 0; i < draft->in_count + draft->out_count; i++)
        bytes += bxi_array_distinct_bytes(bxi_draft_array(draft, i));
    return bytes;
}

/* The output of `whole` that stores the cut just as the result is stored, or -1. */
static int output_at_cut(bxi_product_fuser *self, const pair *steps, int cut) {
    const bxi_array *link = link_in_whole(self, steps);
    for (int j = 0; j < self->whole.out_count; j++) {
        const bxi_array *output = &bxi_draft_outputs(&self->whole)[j];
        if (self->whole.loop.program.results[j] == cut && bxi_is_same_view(output, link)) return j;
    }
    return -1;
}

/* A cut that the reader did not store takes the result's buffer. */
static bool fuse_reader_up_to(bxi_product_fuser *self, const pair *steps, int cut) {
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
    bxi_put_step(self, steps->reader, bxi_draft_finish(&self->rest, reader, reader->launch.name));
    bxi_put_step(self, steps->position, bxi_proposed_step(self, steps->product));
    return true;
}

/* Drafts the reader as `whole`, finds its link and marks its cuts. False if it has no link. */
static bool study_reader(bxi_product_fuser *self, pair *steps, bool *is_cut) {
    const bxi_step *reader = self->schedule->steps[steps->reader];
    const bxi_storage *buffer = steps->product->launch.out->storage;
    if (!bxi_can_join_product(reader, steps->product)) return false;
    bxi_draft_from_step(&self->whole, reader);
    steps->link = find_link(&self->whole, buffer);
    if (steps->link < 0) return false;
    bxi_find_cuts(&self->whole.loop.program, steps->link, bxi_draft_outputs(&self->whole),
                  self->whole.out_count, is_cut);
    /* The first row passes by every cut. */
    if (bxi_count_reads(reader, buffer) > 1) memset(is_cut, 0, BXI_LOOP_MAX_INSTRUCTIONS * sizeof *is_cut);
    return true;
}

/* Studies the reader, and gives its cut that computes what `head` stores, or -1. */
static int find_activation(bxi_product_fuser *self, pair *steps) {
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

static void drop_activation(bxi_product_fuser *self, pair *steps) {
    int cut = find_activation(self, steps);
    bxi_transplant copy;
    bxi_draft_start(&self->rest, &self->whole);
    bxi_transplant_init(&copy, &self->rest, &self->whole);
    copy.copies[cut] = (int16_t)bxi_draft_load(&self->rest, link_in_whole(self, steps));
    for (int j = 0; j < self->whole.out_count; j++) bxi_transplant_output(&copy, j);
    const bxi_step *reader = self->schedule->steps[steps->reader];
    bxi_put_step(self, steps->reader, bxi_draft_finish(&self->rest, reader, reader->launch.name));
}

/*
 * Loops recompute a cheap activation rather than store it, as the mean and the scaling of squeeze-and-excite
 * both do. The product can store it at no cost. It reads no other array, so the readers' views do not matter.
 */
static bool fuse_shared_activation(bxi_product_fuser *self, pair first, int cut) {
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
    for (; steps.reader != BXI_NOWHERE; steps.reader = bxi_next_reader(self, result, steps.reader))
        if (find_activation(self, &steps) < 0) return false;
    for (steps = first; steps.reader != BXI_NOWHERE && !bxi_failed();
         steps.reader = bxi_next_reader(self, result, steps.reader))
        drop_activation(self, &steps);
    bxi_put_step(self, first.position, bxi_proposed_step(self, first.product));
    return true;
}

static bool fuse_first_reader(bxi_product_fuser *self, pair steps) {
    const bxi_array *result = steps.product->launch.out;
    bool is_cut[BXI_LOOP_MAX_INSTRUCTIONS];
    if (!study_reader(self, &steps, is_cut)) return false;
    if (fuse_whole_reader(self, &steps)) return true;
    int last = bxi_is_kept(result) ? steps.link : self->whole.loop.program.length - 1;
    for (int cut = last; cut > steps.link && !bxi_is_needed_after(self, result, steps.reader); cut--)
        if (is_cut[cut] && fuse_reader_up_to(self, &steps, cut)) return true;
    for (int cut = last; cut > steps.link; cut--)
        if (is_cut[cut] && fuse_shared_activation(self, steps, cut)) return true;
    return false;
}

static void fuse_epilogue(bxi_product_fuser *self, size_t position) {
    const bxi_step *product = self->schedule->steps[position];
    const bxi_array *result = product->launch.out;
    pair steps = {
        .position = position, .reader = bxi_next_reader(self, result, position), .product = product};
    if (steps.reader == BXI_NOWHERE || bxi_fuser_lifetime(self, result)->writers != 1 ||
        fuse_first_reader(self, steps))
        return;
    /* A later reader's sums, such as the gradients of a layer norm's parameters, cost the product little. */
    bool is_cut[BXI_LOOP_MAX_INSTRUCTIONS];
    while (!bxi_failed() && (steps.reader = bxi_next_reader(self, result, steps.reader)) != BXI_NOWHERE)
        if (study_reader(self, &steps, is_cut) && self->whole.loop.reduced && fuse_whole_reader(self, &steps))
            return;
}

bx_status bxi_pass_fuse_epilogues(bxi_schedule *schedule) {
    bxi_product_fuser *self = bxi_product_fuser_create(schedule);
    if (!self) return BX_ERROR_MEMORY;
    /* From the end, so that of two products that are added, the later takes the sum. */
    for (size_t i = schedule->step_count; i-- > 0 && !bxi_failed();)
        if (bxi_can_take_loops(schedule->steps[i])) fuse_epilogue(self, i);
    return bx_scope_status();
}
