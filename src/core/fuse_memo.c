#include "core/fuse_memo.h"

#include "base/cache.h"
#include "base/memory.h"
#include "base/threads.h"
#include "core/level.h"

enum {
    MOST_LOOPS = 256,
    WORDS_PER_INPUT = 5, /* besides its sizes and strides */
    NO_INPUT = -1,
};

/* The builder's arrays have no storage, and their offsets count from that of the input that owns each. */
typedef struct memo {
    bxi_object object;
    bxi_builder builder;
    int owners[BXI_LOOP_MAX_INPUTS];
    bxi_builder_result results[BXI_LOOP_MAX_OUTPUTS];
    bx_shape shapes[BXI_LOOP_MAX_OUTPUTS];
} memo;

static BXI_FAST_THREAD_LOCAL struct {
    bxi_cache loops;
    bxi_thread_exit exit;
} kept = {BXI_CACHE_INIT(MOST_LOOPS)};

void bxi_memo_clear(void) {
    bxi_cache_clear(&kept.loops);
}

/* The first input in the same storage. */
static int owner_of(const bxi_call *call, const bxi_array *array) {
    for (int i = 0; array->storage && i < call->in_count; i++)
        if (call->in[i]->array->storage == array->storage) return i;
    return NO_INPUT;
}

static int64_t origin_of(const bxi_call *call, int owner) {
    return owner == NO_INPUT ? 0 : call->in[owner]->array->offset;
}

/* Inputs that are one view share a register, so the key tells how they lie in each other's storage. */
static int64_t *describe_input(int64_t *word, const bxi_call *call, const bxi_value *value) {
    const bxi_array *array = &value->array;
    int owner = owner_of(call, array);
    int8_t traits[sizeof *word] = {(int8_t)value->kind,       (int8_t)value->weak,
                                   (int8_t)array->dtype,      (int8_t)array->device.kind,
                                   (int8_t)array->shape.rank, (int8_t)owner};
    memcpy(word++, traits, sizeof traits);
    *word++ = array->device.index;
    *word++ = array->offset - origin_of(call, owner);
    if (value->kind == BXI_VALUE_CONSTANT) {
        memcpy(word++, &value->number.real, sizeof *word);
        *word++ = value->number.integer;
    }
    for (int axis = 0; axis < array->shape.rank; axis++) {
        *word++ = array->shape.dims[axis];
        *word++ = array->strides[axis];
    }
    return word;
}

void bxi_memo_key_init(bxi_memo_key *key, const bxi_call *call) {
    key->count = 0;
    /* A sink sees each call once, and its values may have no storage to tell them apart by. */
    if (!(call->op->flags & BXI_OP_MEMOISED) || bxi_context.sink) return;
    size_t attrs_size = call->op->attrs_size,
           attrs_words = (attrs_size + sizeof(int64_t) - 1) / sizeof(int64_t);
    size_t most = 2 + attrs_words;
    for (int i = 0; i < call->in_count; i++)
        most += WORDS_PER_INPUT + 2 * (size_t)call->in[i]->array->shape.rank;
    if (most > BXI_MEMO_KEY_WORDS) return;

    int64_t *word = key->words;
    *word++ = (int64_t)(intptr_t)call->op;
    *word++ = call->out_count;
    memset(word, 0, attrs_words * sizeof *word);
    if (attrs_size) memcpy(word, call->attrs, attrs_size);
    word += attrs_words;
    for (int i = 0; i < call->in_count; i++) word = describe_input(word, call, call->in[i]->value);
    key->count = (size_t)(word - key->words);
}

bool bxi_memo_run(const bxi_memo_key *key, const bxi_call *call) {
    memo *found = key->count ? bxi_cache_get(&kept.loops, key->words, key->count * sizeof *key->words) : NULL;
    if (!found) return false;
    bxi_builder builder = found->builder;
    for (int i = 0; i < builder.in_count; i++) {
        int owner = found->owners[i];
        if (owner != NO_INPUT) builder.in[i].storage = call->in[owner]->array->storage;
        builder.in[i].offset += origin_of(call, owner);
    }
    bool ran = bxi_builder_run(&builder, found->results, call);
    bxi_release(found);
    return ran;
}

void bxi_memo_keep(const bxi_memo_key *key, const bxi_call *call, const bxi_builder *builder,
                   const bxi_builder_result *results) {
    if (!key->count || builder->unfit) return;
    for (int i = 0; i < builder->in_count; i++)
        if (builder->in[i].storage && owner_of(call, &builder->in[i]) == NO_INPUT) return;
    if (!kept.exit.registered) bxi_at_thread_exit(&kept.exit, bxi_memo_clear);
    memo *fresh = kept.exit.registered ? bxi_try_malloc(sizeof *fresh) : NULL;
    if (!fresh) return;
    bxi_object_init(&fresh->object, free);
    fresh->builder = *builder;
    for (int i = 0; i < builder->in_count; i++) {
        fresh->owners[i] = owner_of(call, &builder->in[i]);
        fresh->builder.in[i].storage = NULL;
        fresh->builder.in[i].offset -= origin_of(call, fresh->owners[i]);
    }
    for (int i = 0; i < call->out_count; i++) {
        fresh->shapes[i] = *results[i].shape;
        fresh->results[i] = (bxi_builder_result){results[i].slot, results[i].dtype, &fresh->shapes[i]};
    }
    bxi_cache_put(&kept.loops, key->words, key->count * sizeof *key->words, fresh);
    bxi_release(fresh);
}
