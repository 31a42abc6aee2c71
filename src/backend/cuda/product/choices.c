#include "backend/cuda/product/choices.h"

#include "base/map.h"
#include "base/memory.h"

static void add_bytes(bxi_cuda_key *key, const void *bytes, size_t size) {
    size_t words = (size + sizeof(uint64_t) - 1) / sizeof(uint64_t);
    key->words[key->count + words - 1] = 0;
    memcpy(&key->words[key->count], bytes, size);
    key->count += words;
}

static void add_array(bxi_cuda_key *key, const bxi_array *array) {
    const uint8_t header[] = {(uint8_t)array->dtype, (uint8_t)array->shape.rank, array->storage != NULL,
                              (uint8_t)(bxi_cuda_address(array) % BXI_CUDA_PACK_BYTES)};
    add_bytes(key, header, sizeof header);
    for (int axis = 0; axis < array->shape.rank; axis++) {
        key->words[key->count++] = (uint64_t)array->shape.dims[axis];
        key->words[key->count++] = array->shape.dims[axis] > 1 ? (uint64_t)array->strides[axis] : 0;
    }
}

static void add_stage(bxi_cuda_key *key, const bxi_stage *stage) {
    const bxi_loop *loop = stage->loop;
    key->words[key->count++] = loop->reduced;
    add_bytes(key, &loop->program, bxi_program_size(&loop->program));
    uint32_t used = 0;
    for (int i = 0; i < loop->program.length; i++)
        if (loop->program.code[i].opcode == BXI_SCALAR) used |= 1U << loop->program.code[i].operands[0];
    for (int slot = 0; slot < BXI_LOOP_MAX_SCALARS; slot++)
        if (used >> slot & 1U) add_bytes(key, &loop->scalars[slot], sizeof(bxi_number));
    for (int i = 0; i < stage->in_count; i++) add_array(key, &stage->in[i]);
    for (int j = 0; j < stage->out_count; j++) add_array(key, &stage->out[j]);
}

void bxi_cuda_key_init(bxi_cuda_key *key, const bxi_product *product) {
    const uint8_t header[] = {(uint8_t)product->kernel, product->tf32 && product->arrays->dtype == BX_F32,
                              bx_get_deterministic(), product->stores_left};
    key->count = 0;
    add_bytes(key, header, sizeof header);
    if (bxi_product_is_conv(product)) add_bytes(key, &product->conv, sizeof product->conv);
    if (!bxi_kernel_takes_fusion(product->kernel))
        add_bytes(key, &product->attention, sizeof product->attention);
    for (int role = 0; role < product->role_count; role++) add_array(key, &product->arrays[role]);
    if (product->joins) add_bytes(key, product->joins, sizeof *product->joins);
    if (product->prologues[BXI_ROLE_LEFT].loop) add_stage(key, &product->prologues[BXI_ROLE_LEFT]);
    if (product->epilogue.loop) add_stage(key, &product->epilogue);
}

/* ---- On disk ---- */

typedef struct stored_record {
    bxi_cuda_record record;
    uint64_t checksum;
} stored_record;

/* A library's version is in its candidates' names instead, so that only the one that is used need be loaded.
 */
static bxi_cuda_digest digest_of(const bxi_gpu *gpu, const bxi_cuda_key *key) {
    const size_t setting[] = {(size_t)gpu->architecture, (size_t)gpu->processors, gpu->memory_bytes >> 30,
                              (size_t)bxi_driver_version()};
    bxi_cuda_digest digest;
    for (size_t i = 0; i < BXI_COUNT(digest.words); i++)
        digest.words[i] =
            bxi_hash(key->words, key->count * sizeof *key->words, bxi_hash(setting, sizeof setting, i + 1));
    return digest;
}

static uint64_t checksum_of(const bxi_cuda_record *record, const bxi_cuda_digest *digest) {
    return bxi_hash(record, sizeof *record, digest->words[0]);
}

bool bxi_cuda_recall_choice(const bxi_gpu *gpu, const bxi_cuda_key *key, bxi_cuda_record *record) {
    bxi_cuda_digest digest = digest_of(gpu, key);
    size_t size = 0;
    stored_record *stored = bxi_cuda_cache_read(&digest, &size);
    bool is_whole =
        stored && size == sizeof *stored && stored->checksum == checksum_of(&stored->record, &digest);
    if (is_whole) *record = stored->record;
    free(stored);
    return is_whole;
}

void bxi_cuda_remember_choice(const bxi_gpu *gpu, const bxi_cuda_key *key, const bxi_cuda_record *record) {
    bxi_cuda_digest digest = digest_of(gpu, key);
    stored_record stored = {.record = *record, .checksum = checksum_of(record, &digest)};
    bxi_cuda_cache_write(&digest, &stored, sizeof stored);
}
