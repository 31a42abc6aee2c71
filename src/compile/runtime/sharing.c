#include "compile/runtime/sharing.h"

#include "base/map.h"

#define MIX(hash, value) bxi_hash(&(value), sizeof(value), (hash))

static uint64_t hash_view(uint64_t hash, const bxi_array *array) {
    hash = MIX(MIX(hash, array->dtype), array->offset);
    hash = bxi_hash(array->shape.dims, (size_t)array->shape.rank * sizeof(int64_t), hash);
    return bxi_hash(array->strides, (size_t)array->shape.rank * sizeof(int64_t), hash);
}

static uint64_t hash_loop(const bxi_loop *loop) {
    uint64_t hash = bxi_hash(&loop->program, bxi_program_size(&loop->program), loop->reduced);
    for (const bxi_instruction *code = loop->program.code; code < loop->program.code + loop->program.length;
         code++)
        if (code->opcode == BXI_SCALAR) hash = MIX(hash, loop->scalars[code->operands[0]]);
    return hash;
}

static size_t home_index(const bxi_array *array) {
    return bxi_home_of(bxi_slot_of(array))->index;
}

/* A hash of how each slot's contents were made, back to the variables and captures at their versions. */
static void describe_origins(bxi_executable *self) {
    const bxi_step_list *folded = &self->folded;
    uint64_t *origins = memset(self->origins, 0, self->schedule->slot_count * sizeof *origins);
    for (size_t i = 0; i < folded->slot_count; i++) {
        const bxi_slot *slot = folded->slots[i];
        uint64_t identity = (uintptr_t)slot->memory;
        if (slot->kind == BXI_SLOT_VARIABLE)
            identity = self->schedule->graph->variables[slot->source].variable->id;
        if (slot->kind != BXI_SLOT_FOLDED)
            origins[slot->index] = MIX(MIX(slot->kind, identity), self->versions[i]);
    }
    for (size_t i = 0; i < folded->step_count; i++) {
        const bxi_step *step = folded->steps[i];
        /* Weights are folded by loops, so other kernels need not be told apart. */
        uint64_t hash = bxi_loop_of(step) ? hash_loop(bxi_loop_of(step)) : bxi_new_id();
        for (int k = 0; k < bxi_array_count(step); k++) {
            hash = hash_view(hash, &step->arrays[k]);
            if (step->arrays[k].storage) hash = MIX(hash, origins[home_index(&step->arrays[k])]);
        }
        for (int k = 0; k < step->launch.out_count; k++)
            origins[home_index(&step->launch.out[k])] = MIX(hash, k) | 1;
    }
}

/* Marks the slots that it has taken. The donor is in use, and may be refreshing its own values. */
static bx_status take_from(bxi_executable *donor, bxi_executable *self, bool *is_taken) {
    if (!donor || pthread_rwlock_tryrdlock(&donor->lock)) return BX_OK;
    bxi_map offered = {0};
    bx_status status = BX_OK;
    for (size_t i = 0; donor->is_fresh && i < donor->folded.slot_count && status == BX_OK; i++) {
        const bxi_slot *slot = donor->folded.slots[i];
        if (slot->kind == BXI_SLOT_FOLDED)
            status = bxi_map_put(&offered, donor->origins[slot->index], slot->index);
    }
    for (size_t i = 0, found = 0; i < self->folded.slot_count && status == BX_OK; i++) {
        bxi_slot *slot = self->schedule->slots[self->folded.slots[i]->index];
        if (slot->kind != BXI_SLOT_FOLDED || !bxi_map_get(&offered, self->origins[slot->index], &found))
            continue;
        bxi_storage *memory = donor->schedule->slots[found]->memory;
        if (memory->bytes != slot->storage.bytes || !bx_device_equal(memory->device, slot->storage.device))
            continue;
        bxi_retain(memory);
        bxi_release(slot->memory);
        slot->memory = memory;
        donor->is_shared[found] = self->is_shared[slot->index] = is_taken[slot->index] = true;
    }
    pthread_rwlock_unlock(&donor->lock);
    bxi_map_clear(&offered);
    return status;
}

static bx_status make_private(bxi_executable *self, bxi_slot *slot) {
    if (!self->is_shared[slot->index]) return BX_OK;
    bxi_storage *memory = bxi_storage_create(slot->storage.device, slot->storage.bytes);
    if (!memory) return BX_ERROR_MEMORY;
    memory->long_lived = true;
    bxi_release(slot->memory);
    slot->memory = memory;
    self->is_shared[slot->index] = false;
    return BX_OK;
}

/* Marks what must be computed: each folded value that is not taken, and whatever its steps read or also
 * write. */
static void mark_computed(const bxi_step_list *folded, const bool *is_taken, bool *is_computed) {
    for (size_t i = 0; i < folded->slot_count; i++)
        is_computed[folded->slots[i]->index] =
            folded->slots[i]->kind == BXI_SLOT_FOLDED && !is_taken[folded->slots[i]->index];
    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = folded->step_count; i-- > 0;) {
            const bxi_step *step = folded->steps[i];
            bool runs = false;
            for (int k = 0; k < step->launch.out_count; k++)
                runs |= is_computed[home_index(&step->launch.out[k])];
            for (int k = 0; runs && k < bxi_array_count(step); k++) {
                if (!step->arrays[k].storage) continue;
                size_t index = home_index(&step->arrays[k]);
                if (is_computed[index] || (k < step->launch.in_count && is_taken[index])) continue;
                grew = is_computed[index] = true;
            }
        }
    }
}

bx_status bxi_share_folded_values(bxi_executable *executable, bxi_executable *donor, const bxi_step **steps,
                                  size_t *count) {
    const bxi_step_list *folded = &executable->folded;
    size_t slot_count = executable->schedule->slot_count;
    bool *is_taken = bxi_scope_alloc(2 * slot_count, sizeof *is_taken), *is_computed = is_taken + slot_count;
    if (!is_taken) return BX_ERROR_MEMORY;
    describe_origins(executable);
    BXI_TRY(take_from(donor, executable, is_taken));
    mark_computed(folded, is_taken, is_computed);
    for (size_t i = 0; i < slot_count; i++)
        if (is_computed[i]) BXI_TRY(make_private(executable, executable->schedule->slots[i]));
    *count = 0;
    for (size_t i = 0; i < folded->step_count; i++)
        if (is_computed[home_index(folded->steps[i]->launch.out)]) steps[(*count)++] = folded->steps[i];
    return BX_OK;
}
