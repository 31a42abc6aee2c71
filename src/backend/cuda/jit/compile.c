#include "backend/cuda/jit/compile.h"

#include "base/map.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/threads.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum {
    COMPILER_STACK = 64 << 20,
    MOST_QUOTED_ERRORS = 5
};

static atomic_uint_fast64_t compilations;

uint64_t bxi_cuda_compilation_count(void) {
    return compilations;
}

static uint64_t hash_text(const char *text, uint64_t seed) {
    return bxi_hash(text, strlen(text) + 1, seed);
}

bxi_cuda_digest bxi_cuda_digest_of(const bxi_cuda_source *source, int architecture) {
    const int tools[] = {architecture, bxi_gpu_imitated_architecture(), source->needs_exact_architecture,
                         bxi_nvrtc_version()};
    bxi_cuda_digest digest;
    for (size_t i = 0; i < BXI_COUNT(digest.words); i++) {
        uint64_t hash =
            hash_text(source->entry, hash_text(source->text, bxi_hash(tools, sizeof tools, i + 1)));
        for (size_t j = 0; j < source->flag_count; j++) hash = hash_text(source->flags[j], hash);
        digest.words[i] = hash;
    }
    return digest;
}

/* ---- The cache on disk ---- */

static uint64_t checksum_of(const bxi_cuda_image *image, size_t size) {
    return bxi_hash((const char *)image + sizeof image->checksum, size - sizeof image->checksum, 0);
}

static size_t size_of(const bxi_cuda_image *image) {
    return sizeof *image + image->code_size + strlen(bxi_cuda_image_symbol(image)) + 1;
}

static bxi_cuda_image *read_image(const bxi_cuda_digest *digest) {
    size_t size = 0;
    bxi_cuda_image *image = bxi_cuda_cache_read(digest, &size);
    if (image && size > sizeof *image && image->checksum == checksum_of(image, size) &&
        image->code_size < size - sizeof *image && memcmp(&image->digest, digest, sizeof *digest) == 0)
        return image;
    free(image);
    return NULL;
}

/* ---- The compiler ---- */

/* The line of the source that a message such as "kernel.cu(12): error: ..." speaks of, or NULL. */
static const char *line_of_message(const bxi_cuda_source *source, const char *message) {
    size_t length = strlen(source->file_name);
    if (strncmp(message, source->file_name, length) != 0 || message[length] != '(') return NULL;
    const char *line = source->text;
    for (long number = strtol(message + length + 1, NULL, 10); line && number > 1; number--) {
        line = strchr(line, '\n');
        if (line) line++;
    }
    return line ? line + strspn(line, " \t") : NULL;
}

/* The log's errors on one line, each with the source that it points to. */
static void quote_errors(bxi_text *text, const bxi_cuda_source *source, char *log) {
    int quoted = 0;
    char *rest = NULL;
    for (char *message = strtok_r(log, "\n", &rest); message && quoted < MOST_QUOTED_ERRORS;
         message = strtok_r(NULL, "\n", &rest)) {
        if (*message == ' ' || !(strstr(message, "error") || strstr(message, "fatal"))) continue;
        if (strstr(message, "detected in the compilation")) continue;
        bxi_text_printf(text, "%s%s", quoted++ ? "; " : "", message);
        const char *line = line_of_message(source, message);
        if (line) bxi_text_printf(text, ", in `%.*s`", (int)strcspn(line, "\r\n"), line);
    }
}

static bx_status fail_compilation(nvrtcProgram program, const bxi_cuda_source *source, nvrtcResult result) {
    size_t size = 0;
    bxi_nvrtc.nvrtcGetProgramLogSize(program, &size);
    char *log = bxi_calloc(size + 1, 1);
    if (!log) return BX_ERROR_MEMORY;
    bxi_nvrtc.nvrtcGetProgramLog(program, log);
    bxi_text text = {0};
    quote_errors(&text, source, log);
    free(log);
    if (!text.length) bxi_text_printf(&text, "%s", bxi_nvrtc.nvrtcGetErrorString(result));
    char *errors = bxi_text_finish(&text);
    if (!errors) return BX_ERROR_MEMORY;
    bool at_fault = result == NVRTC_ERROR_COMPILATION || result == NVRTC_ERROR_INVALID_OPTION;
    bx_status status = at_fault ? BX_ERROR_ARGUMENT : BX_ERROR_BACKEND;
    bxi_raise(status, "the kernel %s does not compile: %s", source->entry, errors);
    free(errors);
    return status;
}

/* The assembler only remarks on it when it has made the tensor cores wait, which costs much of their speed.
 */
static void log_serialised_products(nvrtcProgram program, const bxi_cuda_source *source) {
    size_t size = 0;
    bxi_nvrtc.nvrtcGetProgramLogSize(program, &size);
    char *log = size > 1 ? bxi_calloc(size + 1, 1) : NULL;
    if (log) bxi_nvrtc.nvrtcGetProgramLog(program, log);
    const char *remark = log ? strstr(log, "(C75") : NULL;
    if (remark)
        bxi_log(BX_LOG_DEBUG, "ptxas has serialised %s: %.*s", source->entry, (int)strcspn(remark, "\n"),
                remark);
    free(log);
}

static bx_status extract(nvrtcProgram program, const bxi_cuda_source *source, bool native,
                         bxi_cuda_image **result) {
    const char *symbol = NULL;
    size_t size = 0;
    if (bxi_nvrtc.nvrtcGetLoweredName(program, source->entry, &symbol) != NVRTC_SUCCESS ||
        (native ? bxi_nvrtc.nvrtcGetCUBINSize : bxi_nvrtc.nvrtcGetPTXSize)(program, &size) != NVRTC_SUCCESS ||
        !size)
        return bxi_fail(BX_ERROR_ARGUMENT, "compiling %s gave no kernel named %s", source->file_name,
                        source->entry);
    size_t symbol_size = strlen(symbol) + 1;
    bxi_cuda_image *image = bxi_calloc(sizeof *image + size + symbol_size, 1);
    if (!image) return BX_ERROR_MEMORY;
    image->code_size = size;
    (native ? bxi_nvrtc.nvrtcGetCUBIN : bxi_nvrtc.nvrtcGetPTX)(program, image->code);
    memcpy(image->code + size, symbol, symbol_size);
    *result = image;
    return BX_OK;
}

typedef struct compilation {
    nvrtcProgram program;
    const char *const *flags;
    int flag_count;
    nvrtcResult result;
} compilation;

static void *compile_program(void *context) {
    compilation *self = context;
    self->result = bxi_nvrtc.nvrtcCompileProgram(self->program, self->flag_count, self->flags);
    return NULL;
}

/* NVRTC recurses deeply, and the caller's stack may be small. */
static nvrtcResult compile_on_large_stack(compilation work) {
    pthread_t thread;
    if (bxi_start_thread_with_stack(&thread, COMPILER_STACK, compile_program, &work) == 0)
        pthread_join(thread, NULL);
    else
        compile_program(&work);
    return work.result;
}

static bx_status run_compiler(const bxi_cuda_source *source, int architecture, bxi_cuda_image **image) {
    /* For a GPU newer than the compiler, the driver finishes the job from PTX. */
    int target = bxi_nvrtc_target(architecture);
    bool native = target / 10 == architecture / 10 && architecture != bxi_gpu_imitated_architecture();
    if (source->needs_exact_architecture && target != architecture)
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "the kernel %s needs an NVRTC that knows compute capability %d.%d", source->entry,
                        architecture / 10, architecture % 10);
    char target_flag[32];
    (void)snprintf(target_flag, sizeof target_flag, "-arch=%s_%d%s", native ? "sm" : "compute", target,
                   source->needs_exact_architecture ? "a" : "");
    /* Left to itself, NVRTC raises the stack limit of the whole process while it works. */
    const char *const fixed[] = {target_flag, "-modify-stack-limit=false"};
    size_t count = BXI_COUNT(fixed) + source->flag_count;
    const char **flags = bxi_calloc(count, sizeof *flags);
    if (!flags) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        flags[i] = i < BXI_COUNT(fixed) ? fixed[i] : source->flags[i - BXI_COUNT(fixed)];

    compilations++;
    nvrtcProgram program = NULL;
    nvrtcResult result =
        bxi_nvrtc.nvrtcCreateProgram(&program, source->text, source->file_name, 0, NULL, NULL);
    if (result == NVRTC_SUCCESS) result = bxi_nvrtc.nvrtcAddNameExpression(program, source->entry);
    if (result == NVRTC_SUCCESS) result = compile_on_large_stack((compilation){program, flags, (int)count});
    if (result == NVRTC_SUCCESS && source->needs_exact_architecture) log_serialised_products(program, source);
    bx_status status = result == NVRTC_SUCCESS ? extract(program, source, native, image)
                                               : fail_compilation(program, source, result);
    if (program) bxi_nvrtc.nvrtcDestroyProgram(&program);
    free(flags);
    return status;
}

bx_status bxi_cuda_compile(const bxi_cuda_source *source, int architecture, bxi_cuda_image **image) {
    *image = NULL;
    const char *problem = bxi_nvrtc_load();
    if (problem) return bxi_fail(BX_ERROR_UNSUPPORTED, "%s", problem);
    bxi_cuda_digest digest = bxi_cuda_digest_of(source, architecture);
    /* The digest cannot see into included files, so such a source is compiled by each process. */
    bool cacheable = !strstr(source->text, "#include");
    if (cacheable) *image = read_image(&digest);
    if (*image) return BX_OK;
    BXI_TRY(run_compiler(source, architecture, image));
    (*image)->digest = digest;
    (*image)->checksum = checksum_of(*image, size_of(*image));
    if (cacheable) bxi_cuda_cache_write(&digest, *image, size_of(*image));
    return BX_OK;
}

/* ---- Loaded kernels ---- */

typedef struct loaded_kernel {
    bxi_cuda_digest digest;
    CUfunction function;
    struct loaded_kernel *next;
} loaded_kernel;

static _Atomic(loaded_kernel *) loaded[BXI_MAX_GPUS];

bx_status bxi_cuda_load(const bxi_gpu *gpu, const bxi_cuda_source *source, CUfunction *function) {
    bxi_cuda_digest digest = bxi_cuda_digest_of(source, gpu->architecture);
    for (const loaded_kernel *kernel = loaded[gpu->index]; kernel; kernel = kernel->next) {
        *function = kernel->function;
        if (memcmp(&kernel->digest, &digest, sizeof digest) == 0) return BX_OK;
    }
    loaded_kernel *kernel = bxi_calloc(1, sizeof *kernel);
    if (!kernel) return BX_ERROR_MEMORY;
    bxi_cuda_image *image = NULL;
    CUmodule module = NULL;
    bx_status status = bxi_cuda_compile(source, gpu->architecture, &image);
    if (status == BX_OK) status = BXI_DRIVER(cuModuleLoadData, &module, image->code);
    if (status == BX_OK)
        status = BXI_DRIVER(cuModuleGetFunction, function, module, bxi_cuda_image_symbol(image));
    free(image);
    if (status != BX_OK) {
        if (module) bxi_driver.cuModuleUnload(module);
        free(kernel);
        return status;
    }
    *kernel = (loaded_kernel){digest, *function, loaded[gpu->index]};
    while (!atomic_compare_exchange_weak(&loaded[gpu->index], &kernel->next, kernel)) continue;
    return BX_OK;
}
