/* Writes an epilogue or a prologue as the `Program` that the kernels call. Register i is named ri. */
#include "backend/cuda/hopper/loops.h"
#include "backend/cuda/jit/expression.h"

typedef struct writer {
    bxi_text *text;
    const bxi_tile_program *loop;
    const bxi_instruction *code;
    int length;
    bool is_kept[BXI_LOOP_MAX_INSTRUCTIONS];   /* from row to row: a sum, or a value of the column alone */
    bool is_coarse[BXI_LOOP_MAX_INSTRUCTIONS]; /* a small error in it stays small, and is then rounded away */
    bxi_expressions expressions;
} writer;

#define PRINT(...) bxi_text_printf(out->text, __VA_ARGS__)

static bool is_sum(const writer *out, int i) {
    return out->code[i].opcode == BXI_REDUCE_SUM;
}

static bool comes_from(const writer *out, int i, bxi_opcode opcode, bxi_tile_source source) {
    return out->code[i].opcode == opcode && out->loop->arrays[out->code[i].operands[0]].source == source;
}

static bool is_loaded_for_each_row(const writer *out, int i) {
    return comes_from(out, i, BXI_LOAD, BXI_SOURCE_FETCHED) ||
           comes_from(out, i, BXI_LOAD, BXI_SOURCE_DIRECT);
}

static void find_kept(writer *out) {
    for (int i = 0; i < out->length; i++) {
        bool is_kept =
            i > 0 && !is_loaded_for_each_row(out, i) && !comes_from(out, i, BXI_INDEX, BXI_SOURCE_DIRECT);
        for (int k = 0; k < bxi_opcode_arity(out->code[i].opcode); k++)
            is_kept &= out->is_kept[out->code[i].operands[k]];
        out->is_kept[i] = is_kept || is_sum(out, i);
        out->expressions.subscripts[i] = out->is_kept[i] ? "[v]" : "";
    }
}

static bool has_steps(const bxi_instruction *instruction) {
    bxi_opcode opcode = instruction->opcode;
    return (opcode >= BXI_SIGN && opcode <= BXI_TRUNC) || opcode == BXI_FMOD ||
           bxi_compute_dtype((bx_dtype)instruction->dtype) != BX_F32;
}

static void find_coarse(writer *out) {
    for (int i = 0; i < out->length; i++)
        out->is_coarse[i] = out->loop->is_coarse && !has_steps(&out->code[i]);
    for (int i = out->length - 1; i >= 0; i--)
        for (int k = 0; k < bxi_opcode_arity(out->code[i].opcode); k++)
            out->is_coarse[out->code[i].operands[k]] &= out->is_coarse[i];
}

/* The function of product_common.cu that may stand in for an instruction, or NULL. */
static const char *coarse_function(const writer *out, int i) {
    if (!out->is_coarse[i]) return NULL;
    switch (out->code[i].opcode) {
    case BXI_EXP: return "coarse_exp";
    case BXI_DIV: return "coarse_quotient";
    case BXI_ERF: return out->loop->adds_to_each_erf ? "coarse_erf" : NULL;
    default: return NULL;
    }
}

static void print_call(writer *out, int i, const char *function) {
    PRINT("r%d%s = %s", i, out->expressions.subscripts[i], function);
    for (int k = 0; k < bxi_opcode_arity(out->code[i].opcode); k++)
        PRINT("%s%s", k ? ", " : "(", bxi_register_name_of(&out->expressions, out->code[i].operands[k]).text);
    PRINT(");\n");
}

/* Up to the call's opening parenthesis. */
static void print_access(writer *out, const char *method, int slot) {
    PRINT("columns.%s<%s, %d>(", method, bxi_cuda_type_name((bx_dtype)out->loop->arrays[slot].dtype),
          out->loop->arrays[slot].access);
}

static void print_assignment(writer *out, int i) {
    const char *subscript = out->expressions.subscripts[i];
    int slot = out->code[i].operands[0];
    if (out->code[i].opcode == BXI_INDEX)
        PRINT("r%d%s = columns.index(%d, row, v);\n", i, subscript, slot);
    else if (out->code[i].opcode == BXI_LOAD)
        PRINT("r%d%s = %sx%d[v];\n", i, subscript, is_loaded_for_each_row(out, i) ? "inputs." : "", i);
    else if (coarse_function(out, i))
        print_call(out, i, coarse_function(out, i));
    else
        bxi_print_expression(out->text, &out->expressions, i);
}

static void print_start(writer *out) {
    PRINT("void start(const Columns &columns, const Total (&origin)[PACK]) {\n");
    PRINT("const auto &args = columns.args;\nconst Row row;\n");
    for (int i = 0; i < out->length; i++) {
        if (comes_from(out, i, BXI_LOAD, BXI_SOURCE_ORIGIN)) PRINT("const auto &x%d = origin;\n", i);
        if (!comes_from(out, i, BXI_LOAD, BXI_SOURCE_COLUMN)) continue;
        PRINT("const auto x%d = ", i);
        print_access(out, "read", out->code[i].operands[0]);
        PRINT("%d, row);\n", out->code[i].operands[0]);
    }
    PRINT("EACH(v, PACK) {\n");
    for (int i = 0; i < out->length; i++) {
        if (is_sum(out, i))
            PRINT("r%d[v] = 0;\n", i);
        else if (out->is_kept[i])
            print_assignment(out, i);
    }
    PRINT("}\n}\n");
}

static void print_fetch_and_read(writer *out) {
    PRINT("static void fetch(const Columns &columns, const Row &row, u32 cell) {\n");
    for (int i = 0; i < out->length; i++) {
        int slot = out->code[i].operands[0];
        if (!comes_from(out, i, BXI_LOAD, BXI_SOURCE_FETCHED)) continue;
        print_access(out, "fetch", slot);
        PRINT("%d, row, cell + %d * PLANE_BYTES);\n", slot, out->loop->arrays[slot].first_plane);
    }
    PRINT("}\nstatic Inputs read(const Columns &columns, const Row &row, u32 cell) {\nInputs inputs;\n");
    for (int i = 0; i < out->length; i++) {
        int slot = out->code[i].operands[0];
        if (!is_loaded_for_each_row(out, i)) continue;
        PRINT("inputs.x%d = ", i);
        if (comes_from(out, i, BXI_LOAD, BXI_SOURCE_FETCHED)) {
            print_access(out, "fetched", slot);
            PRINT("cell + %d * PLANE_BYTES);\n", out->loop->arrays[slot].first_plane);
        } else {
            print_access(out, "read", slot);
            PRINT("%d, row);\n", slot);
        }
    }
    PRINT("return inputs;\n}\n");
}

static int register_stored(const writer *out, int output) {
    int result = out->loop->program.results[output];
    const bxi_instruction *cast = &out->code[result];
    /* A store converts as a cast does. */
    bool is_same_cast =
        cast->opcode == BXI_CAST && cast->dtype == out->loop->arrays[out->loop->in_count + output].dtype;
    return is_same_cast ? cast->operands[0] : result;
}

/* Whether an output is bytes of a rounded value, which one instruction rounds and packs. */
static bool stores_nearest_bytes(const writer *out, int output) {
    const bxi_instruction *result = &out->code[register_stored(out, output)];
    bx_dtype dtype = (bx_dtype)out->loop->arrays[out->loop->in_count + output].dtype;
    return (dtype == BX_U8 || dtype == BX_I8) && result->opcode == BXI_ROUND &&
           bxi_compute_dtype((bx_dtype)result->dtype) == BX_F32;
}

/* It gives its last output, as it was stored. */
static void print_run(writer *out) {
    const bxi_tile_program *loop = out->loop;
    PRINT("auto run(const Columns &columns, const Row &row, const Total (&x0)[PACK], const Inputs &inputs) "
          "{\n");
    for (int j = 0; j < loop->out_count; j++)
        PRINT("%s y%d[PACK];\n", bxi_register_type(&out->expressions, register_stored(out, j)), j);
    PRINT("EACH(v, PACK) {\n");
    for (int i = 0; i < out->length; i++) {
        if (is_sum(out, i))
            PRINT("if (row.is_live) r%d[v] += %s;\n", i,
                  bxi_register_name_of(&out->expressions, out->code[i].operands[0]).text);
        if (out->is_kept[i]) continue;
        PRINT("%s r%d; ", bxi_register_type(&out->expressions, i), i);
        print_assignment(out, i);
    }
    for (int j = 0; j < loop->out_count; j++) {
        int stored = register_stored(out, j);
        if (stores_nearest_bytes(out, j)) stored = out->code[stored].operands[0];
        PRINT("y%d[v] = %s;\n", j, bxi_register_name_of(&out->expressions, stored).text);
    }
    PRINT("}\n");
    for (int j = 0, slot = loop->in_count; j < loop->out_count; j++, slot++) {
        if (j == loop->out_count - 1) PRINT("return ");
        print_access(out, "write", slot);
        PRINT("%d, row, %s<%s>(y%d));\n", slot, stores_nearest_bytes(out, j) ? "pack_nearest_bytes" : "pack",
              bxi_cuda_type_name((bx_dtype)loop->arrays[slot].dtype), j);
    }
    PRINT("}\n");
}

static void print_program(bxi_text *source, const bxi_tile_program *program) {
    writer state = {.text = source,
                    .loop = program,
                    .code = program->program.code,
                    .length = program->program.length},
           *out = &state;
    bxi_expressions_init(&out->expressions, &program->program, program->zero_scalars, false);
    find_kept(out);
    find_coarse(out);
    PRINT("struct Program {\n");
    for (int i = 0; i < out->length; i++)
        if (out->is_kept[i]) PRINT("%s r%d[PACK];\n", bxi_register_type(&out->expressions, i), i);
    PRINT("struct Inputs {\n");
    for (int i = 0; i < out->length; i++)
        if (is_loaded_for_each_row(out, i))
            PRINT("Pack<%s, PACK> x%d;\n", bxi_cuda_type_name((bx_dtype)out->code[i].dtype), i);
    PRINT("};\n");
    print_start(out);
    print_fetch_and_read(out);
    print_run(out);
    PRINT("template <class Visit> void each_sum(Visit visit) const {\n");
    for (int i = 0; i < out->length; i++)
        if (is_sum(out, i)) PRINT("visit(r%d);\n", i);
    PRINT("}\n};\n");
}

static void print_loop(bxi_text *source, const bxi_tile_program *program) {
    bxi_text_printf(source,
                    "using Offset = %s;\nconstexpr int ROW_AXES = %d, PLANES = %d, IS_PACKED = %d;\n%s",
                    program->is_wide ? "i64" : "i32", program->row_axes, program->planes, program->is_packed,
                    bxi_cuda_product_columns_text);
    print_program(source, program);
}

void bxi_tile_write_epilogue(bxi_text *source, const bxi_tile_program *program, bx_dtype link_dtype) {
    bxi_text_printf(source, "using Link = %s;\n%s%s%s", bxi_cuda_type_name(link_dtype), bxi_cuda_hopper_text,
                    bxi_cuda_product_shared_text, bxi_cuda_product_common_text);
    if (program->program.length == 0) return;
    bxi_text_printf(source, "constexpr int WORKERS = FINISHERS, SUMS = %d, HAS_ORIGIN = %d;\n",
                    program->sum_count, program->has_origin);
    print_loop(source, program);
    bxi_text_printf(source, "%s", bxi_cuda_product_sums_text);
}

void bxi_tile_write_prologue(bxi_text *source, const bxi_tile_program *program, int batch) {
    bxi_text_printf(source,
                    "namespace prologue {\nconstexpr int WIDTH = PANEL, WORKERS = WARPGROUP, BATCH = %d;\n",
                    batch);
    print_loop(source, program);
    bxi_text_printf(source, "}\n");
}
