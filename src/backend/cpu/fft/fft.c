/* BXI_KERNEL_FFT, as a pass along each axis. A real line of even length is a complex one of half of it. */
#include "core/fft.h"

#include "backend/cpu/allocator.h"
#include "backend/cpu/fft/plan.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/staging.h"

enum {
    SHORTEST_SHARED_LINE = 1 << 15, /* for several threads to work on together */
    LONGEST_GROUPED_LINE = 1024,
};

/* The array is [outer, length, inner], and a task is a group of its lines. */
typedef struct pass {
    bxi_fft_kind kind;
    const char *source;
    char *target;
    int64_t outer, length, inner;
    double scale;

    bxi_fft_plan *plan;
    int64_t group, groups; /* lines in a task, and tasks for each outer position if there are inner ones */
    bxi_fft_crew crew;     /* of the first thread */
    size_t crew_bytes, odd_bytes;
} pass;

static bool is_odd_and_real(const pass *self) {
    return self->kind >= BXI_FFT_FROM_REAL && self->length % 2;
}

static void run_even_lines(const pass *self, bxi_fft_lines lines, bxi_fft_crew crew) {
    int64_t half = self->plan->length;
    size_t pairs_bytes = (size_t)half * self->plan->element, bins_bytes = pairs_bytes + self->plan->element;
    const char *source = lines.source;
    char *target = lines.target;
    lines.from = (bxi_fft_strides){.line = half, .step = 1};
    lines.to = (bxi_fft_strides){.line = half + !lines.is_inverse, .step = 1};
    if (lines.is_inverse) lines.source = target;
    for (size_t j = 0; lines.is_inverse && j < (size_t)lines.count; j++)
        crew.butterflies->untangle(target + j * pairs_bytes, source + j * bins_bytes, self->plan->real_roots,
                                   half, true);
    bxi_fft_run(self->plan, &lines, crew);
    for (size_t j = 0; !lines.is_inverse && j < (size_t)lines.count; j++)
        crew.butterflies->untangle(target + j * bins_bytes, target + j * bins_bytes, self->plan->real_roots,
                                   half, false);
}

static void run_odd_lines(const pass *self, bxi_fft_lines lines, bxi_fft_crew crew) {
    size_t element = self->plan->element, whole_bytes = (size_t)self->length * element;
    size_t real_bytes = whole_bytes / 2, bins_bytes = (size_t)(self->length / 2 + 1) * element;
    const char *source = lines.source;
    char *target = lines.target, *memory = crew.spare;
    crew.spare += self->odd_bytes;
    for (size_t j = 0; j < (size_t)lines.count; j++)
        crew.butterflies->widen(memory + j * whole_bytes,
                                source + j * (lines.is_inverse ? bins_bytes : real_bytes), self->length,
                                lines.is_inverse);
    lines.source = lines.target = memory;
    bxi_fft_run(self->plan, &lines, crew);
    for (size_t j = 0; j < (size_t)lines.count; j++) {
        if (lines.is_inverse)
            crew.butterflies->take_real(target + j * real_bytes, memory + j * whole_bytes, self->length);
        else
            memcpy(target + j * bins_bytes, memory + j * whole_bytes, bins_bytes);
    }
}

static void run_tasks(const void *context, int thread, int64_t begin, int64_t end) {
    const pass *self = context;
    bxi_fft_crew crew = self->crew;
    crew.buffers += (size_t)thread * self->crew_bytes;
    crew.spare += (size_t)thread * self->crew_bytes;
    int64_t element = (int64_t)self->plan->element, length = self->length, inner = self->inner;
    int64_t real_bytes = length * element / 2, bins_bytes = (length / 2 + 1) * element;
    bxi_fft_strides strides = {.line = inner > 1 ? 1 : length, .step = inner};
    for (int64_t task = begin; task < end; task++) {
        int64_t outer = inner > 1 ? task / self->groups : task * self->group,
                within = inner > 1 ? task % self->groups * self->group : 0;
        int64_t from = (outer * length * inner + within) * element, to = from;
        if (self->kind == BXI_FFT_FROM_REAL) from = outer * real_bytes, to = outer * bins_bytes;
        if (self->kind == BXI_FFT_TO_REAL) from = outer * bins_bytes, to = outer * real_bytes;
        bxi_fft_lines lines = {.source = self->source + from,
                               .target = self->target + to,
                               .from = strides,
                               .to = strides,
                               .count =
                                   bxi_smaller(self->group, inner > 1 ? inner - within : self->outer - outer),
                               .is_inverse = self->kind == BXI_FFT_INVERSE || self->kind == BXI_FFT_TO_REAL,
                               .scale = self->scale};
        if (self->kind <= BXI_FFT_INVERSE)
            bxi_fft_run(self->plan, &lines, crew);
        else
            (is_odd_and_real(self) ? run_odd_lines : run_even_lines)(self, lines, crew);
    }
}

/* Threads take groups of lines each, or else all work on each of a few long lines. */
static bx_status share_out(pass *self) {
    self->group =
        self->inner == 1 && self->plan->length > LONGEST_GROUPED_LINE ? 1 : self->crew.butterflies->lanes;
    self->groups = bxi_divide_up(self->inner > 1 ? self->inner : self->outer, self->group);
    int64_t tasks = self->groups * (self->inner > 1 ? self->outer : 1);
    bool is_long = self->length >= SHORTEST_SHARED_LINE;
    int threads = bxi_threads_for(is_long ? self->length : tasks,
                                  8 * (double)(self->outer * self->length * self->inner));
    self->crew.threads = is_long && tasks < 2 * (int64_t)threads ? threads : 1;
    int crews = threads / self->crew.threads;

    self->crew.buffer_bytes = bxi_fft_buffer_bytes(self->plan);
    self->odd_bytes = is_odd_and_real(self)
                          ? bxi_whole_lines((size_t)(self->group * self->length) * self->plan->element)
                          : 0;
    size_t buffers_bytes = (size_t)self->crew.threads * self->crew.buffer_bytes;
    self->crew_bytes = buffers_bytes + self->odd_bytes + bxi_fft_spare_bytes(self->plan, self->group);
    if (!(self->crew.buffers = bxi_cpu_allocate((size_t)crews * self->crew_bytes))) return BX_ERROR_MEMORY;
    self->crew.spare = self->crew.buffers + buffers_bytes;
    bxi_parallel(crews, tasks, run_tasks, self);
    bxi_cpu_free(self->crew.buffers);
    return BX_OK;
}

static bx_status run_pass(pass self, bx_dtype dtype) {
    bool halves = self.kind >= BXI_FFT_FROM_REAL && !is_odd_and_real(&self);
    self.crew.butterflies = bxi_butterflies_for(dtype);
    if (!(self.plan = bxi_fft_plan_for(dtype, halves ? self.length / 2 : self.length, halves)))
        return BX_ERROR_MEMORY;
    bx_status status = share_out(&self);
    bxi_release(self.plan);
    return status;
}

/* The axes before the last, on complex numbers: from `source` to `target`, and then in place. */
static bx_status run_earlier_axes(const bxi_launch *launch, const void *source, void *target) {
    const bxi_fft_attrs *attrs = launch->attrs;
    int64_t last = attrs->lengths[attrs->rank - 1];
    pass self = {.kind = attrs->kind == BXI_FFT_INVERSE || attrs->kind == BXI_FFT_TO_REAL ? BXI_FFT_INVERSE
                                                                                          : BXI_FFT_FORWARD,
                 .source = source,
                 .target = target,
                 .outer = bxi_fft_batch(launch) * (bxi_fft_points(attrs) / last),
                 .inner = attrs->kind <= BXI_FFT_INVERSE ? last : last / 2 + 1,
                 .scale = 1};
    for (int axis = attrs->rank - 2; axis >= 0; axis--) {
        self.length = attrs->lengths[axis];
        self.outer /= self.length;
        BXI_TRY(run_pass(self, launch->in->dtype));
        self.inner *= self.length;
        self.source = target;
    }
    return BX_OK;
}

static bx_status run_dense(const bxi_launch *launch) {
    const bxi_fft_attrs *attrs = launch->attrs;
    int64_t length = attrs->lengths[attrs->rank - 1];
    pass last = {.kind = attrs->kind,
                 .source = bxi_array_data(launch->in),
                 .target = bxi_array_data(launch->out),
                 .outer = bxi_fft_batch(launch) * (bxi_fft_points(attrs) / length),
                 .length = length,
                 .inner = 1,
                 .scale = attrs->scale};
    if (attrs->kind != BXI_FFT_TO_REAL || attrs->rank == 1) {
        BXI_TRY(run_pass(last, launch->in->dtype));
        return run_earlier_axes(launch, last.target, last.target);
    }
    void *bins = bxi_cpu_allocate(bxi_array_bytes(launch->in));
    bx_status status = bins ? run_earlier_axes(launch, last.source, bins) : BX_ERROR_MEMORY;
    last.source = bins;
    if (status == BX_OK) status = run_pass(last, launch->in->dtype);
    bxi_cpu_free(bins);
    return status;
}

bx_status bxi_cpu_fft(const bxi_launch *launch) {
    return bxi_run_staged(launch, (bxi_form){.layout = BX_LAYOUT_ROW_MAJOR}, run_dense);
}
