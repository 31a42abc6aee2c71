/* Writes a loop program as a kernel, in the terms of loop.cu. Register i is named ri. */
#include "backend/cuda/jit/expression.h"
#include "backend/cuda/loop/tiling.h"

typedef struct writer {
    bxi_text *text;
    const bxi_loop_spec *kernel;
    const bxi_instruction *code;
    int length, sweeps;
    bxi_loop_stages stages;
    bool held[BXI_LOOP_MAX_INSTRUCTIONS]; /* computed by an earlier pass over resident rows */
    bool loaded[BXI_LOOP_MAX_INSTRUCTIONS];
    bxi_expressions expressions;
} writer;

#define PRINT(...) bxi_text_printf(out->text, __VA_ARGS__)

static bxi_register_name name_of(const writer *out, int i) {
    return bxi_register_name_of(&out->expressions, i);
}

static const char *type_of(const writer *out, int i) {
    return bxi_register_type(&out->expressions, i);
}

static const char *fold_of(const writer *out, int i) {
    static const char *const folds[] = {"Sum", "Product", "Maximum", "Minimum"};
    return folds[out->code[i].opcode - BXI_REDUCE_SUM];
}

static bool is_reduction_of_pass(const writer *out, int i, int pass) {
    return bxi_opcode_is_reduction(out->code[i].opcode) && out->stages.stage[i] == pass;
}

/* Which of the reductions instruction i is. */
static int ordinal_of(const writer *out, int i) {
    int ordinal = 0;
    while (i-- > 0) ordinal += bxi_opcode_is_reduction(out->code[i].opcode);
    return ordinal;
}

/* The worker's `read` or `write`, up to its opening parenthesis and the array's slot. */
static void print_access(writer *out, const char *method, int slot) {
    const bxi_loop_operand *operand = &out->kernel->operands[slot];
    PRINT("worker.%s<%s, %d>(%d", method, bxi_cuda_type_name((bx_dtype)operand->dtype), operand->access,
          slot);
}

static void print_instruction(writer *out, int i) {
    int slot = out->code[i].operands[0];
    bool varies = out->stages.varies[i];
    if (out->code[i].opcode == BXI_LOAD)
        PRINT("%s = x%d%s[v];\n", name_of(out, i).text, i, varies ? "[u]" : "");
    else if (out->code[i].opcode == BXI_INDEX)
        PRINT(varies ? "%s = worker.index(%d, v, AT(%d));\n" : "%s = worker.index(%d, v);\n",
              name_of(out, i).text, slot, slot);
    else
        bxi_print_expression(out->text, &out->expressions, i);
}

/* The values that are the same all along a row, and are known after `stage` passes. */
static void print_row_values(writer *out, int stage) {
    for (int i = 0; i < out->length; i++) {
        if (out->stages.varies[i] || out->stages.stage[i] != stage || is_reduction_of_pass(out, i, stage))
            continue;
        if (out->code[i].opcode == BXI_LOAD) {
            PRINT("const auto x%d = ", i);
            print_access(out, "read", out->code[i].operands[0]);
            PRINT(");\n");
        }
        PRINT("%s r%d[ROWS]; EACH(v, ROWS) ", type_of(out, i), i);
        print_instruction(out, i);
    }
}

static void print_batch_load(writer *out, int i) {
    int slot = out->code[i].operands[0];
    PRINT("Pack<%s, WIDTH> x%d[STEPS]; EACH(u, STEPS) x%d[u] = ",
          bxi_cuda_type_name((bx_dtype)out->kernel->operands[slot].dtype), i, i);
    PRINT("batch.template read<%d>(a%d, u);\n", out->kernel->operands[slot].access, slot);
    out->loaded[i] = out->kernel->resident;
}

/* A store rounds, so it can skip a cast to its own dtype. */
static int stored_register(const writer *out, int output) {
    int result = out->kernel->program.results[output];
    const bxi_instruction *cast = &out->code[result];
    bool is_redundant = cast->opcode == BXI_CAST && bxi_is_half((bx_dtype)cast->dtype) &&
                        cast->dtype == out->kernel->operands[out->kernel->in_count + output].dtype &&
                        bxi_compute_dtype((bx_dtype)out->code[cast->operands[0]].dtype) == BX_F32;
    return is_redundant ? cast->operands[0] : result;
}

static bool is_stored_by_pass(const writer *out, int output, int pass) {
    return pass == out->sweeps && !bxi_has_axis(out->kernel->program.row_outputs, output);
}

/* Marks the registers that a pass must compute at each point. */
static void find_needed(const writer *out, int pass, bool *needed) {
    for (int j = 0; j < out->kernel->out_count; j++)
        if (is_stored_by_pass(out, j, pass)) needed[stored_register(out, j)] = true;
    for (int i = out->length - 1; i >= 0; i--) {
        needed[i] = needed[i] && out->stages.varies[i] && !out->held[i];
        if (!needed[i] && !is_reduction_of_pass(out, i, pass)) continue;
        for (int k = 0; k < bxi_opcode_arity(out->code[i].opcode); k++)
            needed[out->code[i].operands[k]] = true;
    }
}

static void print_point(writer *out, int pass, const bool *needed) {
    const bxi_loop_spec *kernel = out->kernel;
    for (int i = 0; i < out->length; i++) {
        if (needed[i]) {
            if (!kernel->resident) PRINT("%s r%d; ", type_of(out, i), i);
            print_instruction(out, i);
            out->held[i] = kernel->resident;
        } else if (is_reduction_of_pass(out, i, pass)) {
            PRINT("fold_if<%s, %s>(batch.has(u, v), r%d[ROW], %s);\n", fold_of(out, i), type_of(out, i), i,
                  name_of(out, out->code[i].operands[0]).text);
        }
    }
    for (int j = 0; j < kernel->out_count; j++)
        if (is_stored_by_pass(out, j, pass))
            PRINT("y%d[v] = %s;\n", j, name_of(out, stored_register(out, j)).text);
}

static void print_sweep(writer *out, int pass) {
    const bxi_loop_spec *kernel = out->kernel;
    bool needed[BXI_LOOP_MAX_INSTRUCTIONS] = {0};
    find_needed(out, pass, needed);
    if (!kernel->resident) PRINT("sweep(worker, [&](const auto &batch) {\n");
    for (int i = 0; i < out->length; i++)
        if (needed[i] && out->code[i].opcode == BXI_LOAD && !out->loaded[i]) print_batch_load(out, i);

    PRINT("EACH(u, STEPS) {\n");
    for (int j = 0; j < kernel->out_count; j++)
        if (is_stored_by_pass(out, j, pass))
            PRINT("%s y%d[WIDTH];\n", type_of(out, kernel->program.results[j]), j);
    PRINT("EACH(v, WIDTH) {\n");
    print_point(out, pass, needed);
    PRINT("}\n");
    for (int j = 0; j < kernel->out_count; j++) {
        if (!is_stored_by_pass(out, j, pass)) continue;
        int slot = kernel->in_count + j;
        PRINT("batch.template write<%d>(a%d, u, y%d);\n", kernel->operands[slot].access, slot, j);
    }
    PRINT(kernel->resident ? "}\n" : "}\n});\n");
}

static void print_pass(writer *out, int pass) {
    bxi_loop_phase phase = out->kernel->phase;
    bool is_done = phase != BXI_PHASE_WHOLE && pass < out->kernel->pass;
    for (int i = 0; i < out->length; i++) {
        if (!is_reduction_of_pass(out, i, pass)) continue;
        PRINT("%s r%d[ROWS]; ", type_of(out, i), i);
        if (is_done)
            PRINT("load_totals(worker, %d, r%d);\n", ordinal_of(out, i), i);
        else if (phase == BXI_PHASE_FINISH)
            PRINT("fold_partials<%s>(worker, %d, r%d);\n", fold_of(out, i), ordinal_of(out, i), i);
        else
            PRINT("start_fold<%s>(r%d);\n", fold_of(out, i), i);
    }
    if (is_done || phase == BXI_PHASE_FINISH) return;
    print_sweep(out, pass);
    for (int i = 0; i < out->length; i++) {
        if (!is_reduction_of_pass(out, i, pass)) continue;
        PRINT("finish_fold<%s>(r%d);\n", fold_of(out, i), i);
        if (phase == BXI_PHASE_PARTIAL) PRINT("save_partials(worker, %d, r%d);\n", ordinal_of(out, i), i);
    }
}

static void print_resident_rows(writer *out) {
    PRINT("const Batch<false> batch(worker, worker.lane);\n");
    for (int i = 0; i < out->length; i++) {
        if (!out->stages.varies[i]) continue;
        PRINT("%s r%d[STEPS][WIDTH];\n", type_of(out, i), i);
        if (out->code[i].opcode == BXI_LOAD && out->kernel->operands[out->code[i].operands[0]].early)
            print_batch_load(out, i);
    }
}

static void print_row_outputs(writer *out) {
    const bxi_loop_spec *kernel = out->kernel;
    /* An output may replace an input that the row's other threads have yet to read. */
    PRINT("__syncthreads();\n");
    for (int j = 0; j < kernel->out_count; j++) {
        if (!bxi_has_axis(kernel->program.row_outputs, j)) continue;
        print_access(out, "write", kernel->in_count + j);
        PRINT(", r%d);\n", kernel->program.results[j]);
    }
}

/* The array in slot i is named ai. */
static void print_arrays(writer *out) {
    const bxi_loop_spec *kernel = out->kernel;
    size_t bytes_before = 0;
    for (int i = 0; i < kernel->in_count + kernel->out_count; i++) {
        bx_dtype dtype = (bx_dtype)kernel->operands[i].dtype;
        if (!kernel->operands[i].staged && !kernel->operands[i].turned) {
            PRINT("[[maybe_unused]] const InMemory<%s> a%d = {worker, %d};\n", bxi_cuda_type_name(dtype), i,
                  i);
            continue;
        }
        PRINT("const %s<%s> a%d(worker, %d, %zu);\n", kernel->operands[i].turned ? "Turned" : "Staged",
              bxi_cuda_type_name(dtype), i, i, bytes_before);
        if (i < kernel->in_count) PRINT("a%d.fetch();\n", i);
        bytes_before += bx_dtype_size(dtype);
    }
}

static void print_flushes(writer *out) {
    const bxi_loop_spec *kernel = out->kernel;
    for (int i = kernel->in_count, flushed = 0; i < kernel->in_count + kernel->out_count; i++)
        if (kernel->operands[i].staged) PRINT("%sa%d.flush();\n", flushed++ ? "" : "__syncthreads();\n", i);
}

static void print_settings(writer *out) {
    const bxi_loop_spec *kernel = out->kernel;
    int scalars = 0;
    for (int i = 0; i < out->length; i++) scalars += out->code[i].opcode == BXI_SCALAR;
    /* A pass starts where the one before ended, which is still in the cache. */
    PRINT("constexpr bool BACKWARDS = %d;\n", kernel->phase == BXI_PHASE_PARTIAL && kernel->pass % 2);
    PRINT("using Offset = %s;\nconstexpr bool COLUMNS = %d;\n", kernel->wide ? "i64" : "i32",
          kernel->columns);
    PRINT("constexpr int KEPT = %d, REDUCED = %d, WIDTH = %d, STEPS = %d, ARRAYS = %d, SCALARS = %d;\n",
          kernel->kept, kernel->reduced, kernel->width, kernel->steps, kernel->in_count + kernel->out_count,
          scalars);
    PRINT("constexpr bool RESIDENT = %d, RAGGED = %d;\n", kernel->resident, kernel->ragged);
    PRINT("constexpr int LANES = %d, LEADER = %d, LEADER_BYTES = %zu;\n", kernel->fixed_lanes, kernel->leader,
          bx_dtype_size((bx_dtype)kernel->operands[kernel->leader].dtype));
}

void bxi_loop_write_source(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    const bxi_loop_spec *kernel = (const bxi_loop_spec *)spec;
    writer state = {.text = source,
                    .kernel = kernel,
                    .code = kernel->program.code,
                    .length = kernel->program.length},
           *out = &state;
    bxi_loop_nest nest = {.rank = 1, .reduced = 1};
    for (int i = 0; i < kernel->in_count; i++) nest.strides[i][0] = kernel->operands[i].varies;
    bxi_loop_stages_build(&out->stages, &kernel->program, &nest);
    out->sweeps = bxi_loop_sweeps(&kernel->program, &out->stages, kernel->out_count);

    bxi_expressions_init(&out->expressions, &kernel->program, kernel->zero_scalars, false);
    for (int i = 0; i < out->length; i++)
        out->expressions.subscripts[i] = !out->stages.varies[i] ? "[ROW]" : kernel->resident ? "[u][v]" : "";

    bxi_text_printf(entry, "loop");
    bxi_cuda_write_prelude(source);
    print_settings(out);
    bool is_staged = spec->shared_bytes > 0;
    /* With long rows, one block computes while another fetches, so the registers must do for two. */
    PRINT("%s%s\nextern \"C\" __global__ void __launch_bounds__(BXI_CUDA_LARGEST_BLOCK%s) loop(const %s) {\n",
          bxi_cuda_loop_shared_text, bxi_cuda_loop_text,
          is_staged && !kernel->resident && !kernel->columns ? ", 2" : "",
          kernel->batched ? "IN_PLACE Members all" : "Arguments args");
    PRINT("unsigned block = blockIdx.x;\n%s",
          kernel->batched ? "const Arguments &args = all.find(block);\n" : "");
    PRINT("const Worker worker(args, block);\nawait_predecessor();\n");
    print_arrays(out);
    if (kernel->resident) print_resident_rows(out);
    print_row_values(out, 0);
    if (is_staged) PRINT("await_stages();\n");
    bool whole = kernel->phase == BXI_PHASE_WHOLE;
    for (int pass = 1; pass <= (whole ? out->sweeps : kernel->pass); pass++) {
        print_pass(out, pass);
        print_row_values(out, pass);
    }
    print_flushes(out);
    bool ends_reductions = whole || (kernel->phase == BXI_PHASE_FINISH && kernel->pass == out->stages.passes);
    if (ends_reductions && kernel->program.row_outputs) print_row_outputs(out);
    PRINT("}\n");
}
