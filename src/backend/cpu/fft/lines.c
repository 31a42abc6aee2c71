/* Running a plan on complex lines. */
#include "backend/cpu/allocator.h"
#include "backend/cpu/fft/plan.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector/primitives.h"

enum {
    LONGEST_IN_FIRST_CACHE = 512 /* a vector of such lines; a longer one that is contiguous is better split */
};

const bxi_butterflies *bxi_butterflies_for(bx_dtype dtype) {
    bool is_double = dtype == BX_F64;
#ifdef __x86_64__
    if (bxi_cpu_isa() == BXI_ISA_AVX512) return &bxi_avx512_butterflies[is_double];
    if (bxi_cpu_isa() == BXI_ISA_AVX2) return &bxi_avx2_butterflies[is_double];
#endif
    return &bxi_portable_butterflies[is_double];
}

/* Of padded lines, how many are held at once. */
static int64_t padded_together(const bxi_fft_plan *plan, int64_t lines) {
    return plan->padded->length <= LONGEST_IN_FIRST_CACHE ? lines : 1;
}

size_t bxi_fft_buffer_bytes(const bxi_fft_plan *plan) {
    if (plan->padded) plan = plan->padded;
    return (size_t)bxi_larger(plan->whole.length, plan->second.length) * 2 * BXI_FFT_VECTOR_BYTES;
}

static size_t bytes_of_lines(const bxi_fft_plan *plan, int64_t lines) {
    return bxi_whole_lines((size_t)(lines * plan->length) * plan->element);
}

size_t bxi_fft_spare_bytes(const bxi_fft_plan *plan, int64_t lines) {
    if (!plan->padded) return bytes_of_lines(plan, 1);
    return bytes_of_lines(plan->padded, padded_together(plan, lines)) + bytes_of_lines(plan->padded, 1);
}

static bxi_fft_lines some_of(bxi_fft_lines lines, int64_t first, int64_t most, size_t element) {
    lines.source = (const char *)lines.source + first * lines.from.line * (int64_t)element;
    lines.target = (char *)lines.target + first * lines.to.line * (int64_t)element;
    if (lines.twiddles) lines.twiddles = (const char *)lines.twiddles + first * (int64_t)element;
    lines.count = bxi_smaller(most, lines.count - first);
    return lines;
}

typedef struct vectors {
    const bxi_fft_stages *stages;
    const bxi_fft_lines *lines;
    const bxi_fft_crew *crew;
    size_t element;
} vectors;

static void run_vectors(const void *context, int thread, int64_t begin, int64_t end) {
    const vectors *all = context;
    const bxi_butterflies *butterflies = all->crew->butterflies;
    for (int64_t vector = begin; vector < end; vector++) {
        bxi_fft_lines some =
            some_of(*all->lines, vector * butterflies->lanes, butterflies->lanes, all->element);
        butterflies->transform(all->stages, &some,
                               all->crew->buffers + (size_t)thread * all->crew->buffer_bytes);
    }
}

static void run_stages(const bxi_fft_plan *plan, const bxi_fft_stages *stages, const bxi_fft_lines *lines,
                       const bxi_fft_crew *crew) {
    vectors all = {.stages = stages, .lines = lines, .crew = crew, .element = plan->element};
    int64_t count = bxi_divide_up(lines->count, crew->butterflies->lanes);
    if (crew->threads > 1)
        bxi_parallel(crew->threads, count, run_vectors, &all);
    else
        run_vectors(&all, 0, 0, count);
}

static void run_split(const bxi_fft_plan *plan, bxi_fft_lines line, const bxi_fft_crew *crew) {
    int64_t rows = plan->first.length, columns = plan->second.length;
    bxi_fft_lines down = {.source = line.source,
                          .from = {.line = line.from.step, .step = columns * line.from.step},
                          .target = crew->spare,
                          .to = {.line = rows, .step = 1},
                          .count = columns,
                          .is_inverse = line.is_inverse,
                          .scale = 1,
                          .twiddles = plan->twiddles,
                          .twiddle_row = columns};
    run_stages(plan, &plan->first, &down, crew);
    line.source = crew->spare;
    line.from = (bxi_fft_strides){.line = 1, .step = rows};
    line.to = (bxi_fft_strides){.line = line.to.step, .step = rows * line.to.step};
    line.count = rows;
    run_stages(plan, &plan->second, &line, crew);
}

static void run_padded(const bxi_fft_plan *plan, const bxi_fft_lines *lines, bxi_fft_crew crew) {
    int64_t padded = plan->padded->length;
    size_t line_bytes = (size_t)padded * plan->element, used_bytes = (size_t)plan->length * plan->element;
    char *memory = crew.spare;
    crew.spare += bytes_of_lines(plan->padded, lines->count);
    for (int64_t j = 0; j < lines->count; j++) {
        char *own = memory + (size_t)j * line_bytes;
        crew.butterflies->multiply(&(bxi_fft_product){.source = some_of(*lines, j, 1, plan->element).source,
                                                      .source_step = lines->from.step,
                                                      .swaps_source = lines->is_inverse,
                                                      .factors = plan->chirp,
                                                      .target = own,
                                                      .target_step = 1,
                                                      .count = plan->length,
                                                      .scale = 1});
        memset(own + used_bytes, 0, line_bytes - used_bytes);
    }
    bxi_fft_strides dense = {.line = padded, .step = 1};
    bxi_fft_lines inner = {
        .source = memory, .target = memory, .from = dense, .to = dense, .count = lines->count, .scale = 1};
    bxi_fft_run(plan->padded, &inner, crew);
    for (char *own = memory; own < memory + (size_t)lines->count * line_bytes; own += line_bytes)
        crew.butterflies->multiply(&(bxi_fft_product){.source = own,
                                                      .source_step = 1,
                                                      .factors = plan->chirp_spectrum,
                                                      .target = own,
                                                      .target_step = 1,
                                                      .count = padded,
                                                      .scale = 1});
    inner.is_inverse = true;
    bxi_fft_run(plan->padded, &inner, crew);
    for (int64_t j = 0; j < lines->count; j++)
        crew.butterflies->multiply(&(bxi_fft_product){.source = memory + (size_t)j * line_bytes,
                                                      .source_step = 1,
                                                      .factors = plan->chirp,
                                                      .target = some_of(*lines, j, 1, plan->element).target,
                                                      .target_step = lines->to.step,
                                                      .swaps_target = lines->is_inverse,
                                                      .count = plan->length,
                                                      .scale = lines->scale});
}

static bool splits(const bxi_fft_plan *plan, const bxi_fft_lines *lines, int lanes) {
    if (!plan->first.length || !plan->whole.length) return plan->first.length;
    return lines->from.step == 1 && (plan->length > LONGEST_IN_FIRST_CACHE || 2 * lines->count < lanes);
}

void bxi_fft_run(const bxi_fft_plan *plan, const bxi_fft_lines *lines, bxi_fft_crew crew) {
    if (plan->padded) {
        for (int64_t j = 0, together = padded_together(plan, lines->count); j < lines->count; j += together) {
            bxi_fft_lines some = some_of(*lines, j, together, plan->element);
            run_padded(plan, &some, crew);
        }
    } else if (splits(plan, lines, crew.butterflies->lanes)) {
        for (int64_t j = 0; j < lines->count; j++)
            run_split(plan, some_of(*lines, j, 1, plan->element), &crew);
    } else {
        run_stages(plan, &plan->whole, lines, &crew);
    }
}
