/* Writes a loop program as a kernel, in the terms of loop.cu. Register i is named ri. */
#include "backend/cuda/loop/tiling.h"

#include <stdio.h>

extern const char bxi_cuda_loop_text[];

#define EXPRESSION(name, arity, expression) [BXI_##name] = #expression,
static const char *const float_expressions[BXI_OPCODE_COUNT] = {BXI_FLOAT_ROWS(EXPRESSION)
                                                                    BXI_COMPARISON_ROWS(EXPRESSION)};
static const char *const integer_expressions[BXI_OPCODE_COUNT] = {BXI_INTEGER_ROWS(EXPRESSION)
                                                                      BXI_COMPARISON_ROWS(EXPRESSION)};

typedef struct writer {
    bxi_text *text;
    const bxi_loop_spec *kernel;
    const bxi_instruction *code;
    int length, sweeps;
    bxi_loop_stages stages;
    bool held[BXI_LOOP_MAX_INSTRUCTIONS]; /* computed by an earlier pass over resident rows */
    bool loaded[BXI_LOOP_MAX_INSTRUCTIONS];
    unsigned exact_in[BXI_LOOP_MAX_INSTRUCTIONS]; /* a bit for each dtype */
} writer;

#define PRINT(...) bxi_text_printf(out->text, __VA_ARGS__)

typedef struct name {
    char text[24];
} name;

static name name_of(const writer *out, int i) {
    name result;
    const char *subscript = !out->stages.varies[i] ? "[ROW]" : out->kernel->resident ? "[u][v]" : "";
    (void)snprintf(result.text, sizeof result.text, "r%d%s", i, subscript);
    return result;
}

static bx_dtype dtype_of(const writer *out, int i) {
    return bxi_compute_dtype((bx_dtype)out->code[i].dtype);
}

static const char *type_of(const writer *out, int i) {
    return bxi_cuda_type_name(dtype_of(out, i));
}

static const char *fold_of(const writer *out, int i) {
    static const char *const folds[] = {"Sum", "Product", "Maximum", "Minimum"};
    return folds[out->code[i].opcode - BXI_REDUCE_SUM];
}

static bool is_reduction_of_pass(const writer *out, int i, int pass) {
    return bxi_opcode_is_reduction(out->code[i].opcode) && out->stages.stage[i] == pass;
}

/* Which scalar, or which reduction, instruction i is. */
static int ordinal_of(const writer *out, int i) {
    bool reduces = bxi_opcode_is_reduction(out->code[i].opcode);
    int ordinal = 0;
    while (i-- > 0)
        ordinal += reduces ? bxi_opcode_is_reduction(out->code[i].opcode) : out->code[i].opcode == BXI_SCALAR;
    return ordinal;
}

/* The call of `read` or `write`, up to its opening parenthesis and the array's slot. */
static void print_access(writer *out, const char *method, int slot, const char *more_parameters) {
    const bxi_loop_operand *operand = &out->kernel->operands[slot];
    PRINT("worker.%s<%s, %d%s>(%d", method, bxi_cuda_type_name((bx_dtype)operand->dtype), operand->access,
          more_parameters, slot);
}

static void print_table_row(writer *out, int i) {
    const bxi_instruction *instruction = &out->code[i];
    int first = instruction->operands[0];
    bool is_float = bxi_is_float(dtype_of(out, first));
    const char *expression = (is_float ? float_expressions : integer_expressions)[instruction->opcode];
    PRINT("{ using T = %s; %sT a = %s", type_of(out, first), is_float ? "" : "using U = Unsigned<T>; ",
          name_of(out, first).text);
    if (bxi_opcode_arity(instruction->opcode) > 1)
        PRINT(", b = %s", name_of(out, instruction->operands[1]).text);
    PRINT("; %s = %s; }\n", name_of(out, i).text, expression ? expression : "no_such_instruction");
}

static bool is_zero(const writer *out, int i) {
    return out->code[i].opcode == BXI_SCALAR && out->kernel->zero_scalars >> out->code[i].operands[0] & 1U;
}

/* The dtypes known to hold each register exactly. Fusing leaves many roundings that change nothing. */
static void find_exact_dtypes(writer *out) {
    for (int i = 0; i < out->length; i++) {
        const uint8_t *operands = out->code[i].operands;
        bx_dtype dtype = (bx_dtype)out->code[i].dtype;
        switch (out->code[i].opcode) {
        case BXI_LOAD: out->exact_in[i] = 1U << out->kernel->operands[operands[0]].dtype; break;
        case BXI_SCALAR: out->exact_in[i] = is_zero(out, i) ? ~0U : 0; break;
        case BXI_CAST:
            out->exact_in[i] = 1U << dtype;
            if (dtype == dtype_of(out, operands[0])) out->exact_in[i] |= out->exact_in[operands[0]];
            break;
        case BXI_MAXIMUM:
        case BXI_MINIMUM: out->exact_in[i] = out->exact_in[operands[0]] & out->exact_in[operands[1]]; break;
        case BXI_WHERE: out->exact_in[i] = out->exact_in[operands[1]] & out->exact_in[operands[2]]; break;
        default: break;
        }
    }
}

static bool is_idle_cast(const writer *out, int i) {
    int source = out->code[i].operands[0];
    return dtype_of(out, i) == dtype_of(out, source) && out->exact_in[source] >> out->code[i].dtype & 1U;
}

static void print_instruction(writer *out, int i) {
    const bxi_instruction *instruction = &out->code[i];
    const uint8_t *operands = instruction->operands;
    bool varies = out->stages.varies[i];
    if (instruction->opcode > BXI_REDUCE_MIN) {
        print_table_row(out, i);
        return;
    }
    PRINT("%s = ", name_of(out, i).text);
    switch (instruction->opcode) {
    case BXI_LOAD: PRINT("x%d%s[v]", i, varies ? "[u]" : ""); break;
    case BXI_INDEX:
        PRINT(varies ? "worker.index(%d, v, AT(%d))" : "worker.index(%d, v)", operands[0], operands[0]);
        break;
    case BXI_SCALAR:
        if (is_zero(out, i))
            PRINT("0");
        else
            PRINT("args.scalars[%d].as_%s", ordinal_of(out, i), type_of(out, i));
        break;
    case BXI_CAST:
        if (is_idle_cast(out, i))
            PRINT("%s", name_of(out, operands[0]).text);
        else
            PRINT("widen(narrow<%s>(%s))", bxi_cuda_type_name((bx_dtype)instruction->dtype),
                  name_of(out, operands[0]).text);
        break;
    default:
        PRINT(instruction->opcode == BXI_WHERE ? "%s ? %s : %s" : "philox(%s, %s, %s)",
              name_of(out, operands[0]).text, name_of(out, operands[1]).text, name_of(out, operands[2]).text);
    }
    PRINT(";\n");
}

/* The values that are the same all along a row, and are known after `stage` passes. */
static void print_row_values(writer *out, int stage) {
    for (int i = 0; i < out->length; i++) {
        if (out->stages.varies[i] || out->stages.stage[i] != stage || is_reduction_of_pass(out, i, stage))
            continue;
        if (out->code[i].opcode == BXI_LOAD) {
            PRINT("const auto x%d = ", i);
            print_access(out, "read", out->code[i].operands[0], "");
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
    print_access(out, "read", slot, ", WIDTH");
    PRINT(", AT(%d), batch.live[u]);\n", slot);
    out->loaded[i] = out->kernel->resident;
}

static bool is_stored_by_pass(const writer *out, int output, int pass) {
    return pass == out->sweeps && !bxi_has_axis(out->kernel->program.row_outputs, output);
}

/* Marks the registers that a pass must compute at each point. */
static void find_needed(const writer *out, int pass, bool *needed) {
    for (int j = 0; j < out->kernel->out_count; j++)
        if (is_stored_by_pass(out, j, pass)) needed[out->kernel->program.results[j]] = true;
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
            PRINT("if (batch.live[u]) r%d[ROW] = %s::fold<%s>(r%d[ROW], %s);\n", i, fold_of(out, i),
                  type_of(out, i), i, name_of(out, out->code[i].operands[0]).text);
        }
    }
    for (int j = 0; j < kernel->out_count; j++)
        if (is_stored_by_pass(out, j, pass))
            PRINT("y%d[v] = %s;\n", j, name_of(out, kernel->program.results[j]).text);
}

static void print_sweep(writer *out, int pass) {
    const bxi_loop_spec *kernel = out->kernel;
    bool needed[BXI_LOOP_MAX_INSTRUCTIONS] = {0};
    find_needed(out, pass, needed);
    if (!kernel->resident) PRINT("SWEEP(first) {\nconst Batch batch(worker, first);\n");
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
        print_access(out, "write", kernel->in_count + j, "");
        PRINT(", y%d, AT(%d), batch.live[u]);\n", j, kernel->in_count + j);
    }
    PRINT(kernel->resident ? "}\n" : "}\n}\n");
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
    PRINT("const Batch batch(worker, worker.lane);\n");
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
        print_access(out, "write", kernel->in_count + j, "");
        PRINT(", r%d, 0, worker.leads() && args.stores_rows);\n", kernel->program.results[j]);
    }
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
}

void bxi_loop_write_source(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    const bxi_loop_spec *kernel = (const bxi_loop_spec *)spec;
    writer state = {source, kernel, kernel->program.code, kernel->program.length}, *out = &state;
    bxi_loop_nest nest = {.rank = 1, .reduced = 1};
    for (int i = 0; i < kernel->in_count; i++) nest.strides[i][0] = kernel->operands[i].varies;
    bxi_loop_stages_build(&out->stages, &kernel->program, &nest);
    out->sweeps = bxi_loop_sweeps(&kernel->program, &out->stages, kernel->out_count);

    find_exact_dtypes(out);

    bxi_text_printf(entry, "loop");
    bxi_cuda_write_prelude(source);
    print_settings(out);
    PRINT("%s\nextern \"C\" __global__ void __launch_bounds__(BXI_CUDA_LARGEST_BLOCK) loop(const %s) {\n",
          bxi_cuda_loop_text, kernel->batched ? "IN_PLACE Members all" : "Arguments args");
    PRINT("unsigned block = blockIdx.x;\n%s",
          kernel->batched ? "const Arguments &args = all.find(block);\n" : "");
    PRINT("const Worker worker(args, block);\nawait_predecessor();\n");
    if (kernel->resident) print_resident_rows(out);
    print_row_values(out, 0);
    bool whole = kernel->phase == BXI_PHASE_WHOLE;
    for (int pass = 1; pass <= (whole ? out->sweeps : kernel->pass); pass++) {
        print_pass(out, pass);
        print_row_values(out, pass);
    }
    bool ends_reductions = whole || (kernel->phase == BXI_PHASE_FINISH && kernel->pass == out->stages.passes);
    if (ends_reductions && kernel->program.row_outputs) print_row_outputs(out);
    PRINT("}\n");
}
