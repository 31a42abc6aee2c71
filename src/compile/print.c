#include "compile/print.h"

#include "core/fusion.h"

#include <ctype.h>
#include <inttypes.h>

static void print_value(bxi_text *text, const bxi_graph *graph, size_t index) {
    const bxi_value *captured = graph->values[index].captured;
    if (captured && captured->kind == BXI_VALUE_CONSTANT)
        bxi_text_printf(text, " %g", captured->number.real);
    else
        bxi_text_printf(text, " %s%zu",
                        captured                     ? "captured"
                        : index < graph->input_count ? "input"
                                                     : "%",
                        index);
}

void bxi_print_graph(bxi_text *text, const bxi_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const bxi_node *node = graph->nodes[i];
        bxi_text_printf(text, " ");
        for (size_t k = node->first_out; k < node->first_out + (size_t)node->out_count; k++) {
            const bxi_array *array = &graph->values[k].array;
            bxi_text_printf(text, " %%%zu %s%s", k, bx_dtype_name(array->dtype),
                            BXI_SHAPE_TEXT(array->shape));
        }
        if (node->op)
            bxi_text_printf(text, " = %s", node->op->name);
        else
            bxi_text_printf(text, node->in_count ? " variable%zu =" : " = variable%zu", node->variable);
        for (int k = 0; k < node->in_count; k++) print_value(text, graph, node->in[k]);
        bxi_text_printf(text, "\n");
    }
    bxi_text_printf(text, "  return");
    for (size_t i = 0; i < graph->output_count; i++) print_value(text, graph, graph->outputs[i]);
    bxi_text_printf(text, "\n");
}

static void print_opcode(bxi_text *text, bxi_opcode opcode) {
#define NAME(name, arity, expression) [BXI_##name] = #name,
    static const char *const names[BXI_OPCODE_COUNT] = {[BXI_LOAD] = "load",
                                                        [BXI_INDEX] = "index",
                                                        [BXI_CAST] = "cast",
                                                        [BXI_WHERE] = "where",
                                                        [BXI_PHILOX] = "philox",
                                                        [BXI_QUICK_DRAW] = "quick_draw",
                                                        [BXI_REDUCE_SUM] = "sum",
                                                        [BXI_REDUCE_PROD] = "prod",
                                                        [BXI_REDUCE_MAX] = "max",
                                                        [BXI_REDUCE_MIN] = "min",
                                                        [BXI_AND] = "and",
                                                        [BXI_OR] = "or",
                                                        [BXI_XOR] = "xor",
                                                        [BXI_SHIFT_RIGHT] = "shift",
                                                        BXI_FLOAT_ROWS(NAME) BXI_COMPARISON_ROWS(NAME)};
#undef NAME
    for (const char *letter = names[opcode]; *letter; letter++) bxi_text_printf(text, "%c", tolower(*letter));
}

static void print_program(bxi_text *text, const char *title, const bxi_loop *loop, int out_count) {
    if (loop->program.length == 0) return;
    bxi_text_printf(text, "     %s", title);
    for (int i = 0; i < loop->program.length; i++) {
        const bxi_instruction *instruction = &loop->program.code[i];
        bxi_text_printf(text, " r%d=", i);
        if (instruction->opcode == BXI_SCALAR) {
            bxi_text_printf(text, "%g", loop->scalars[instruction->operands[0]].real);
            continue;
        }
        print_opcode(text, instruction->opcode);
        int arity = bxi_opcode_arity(instruction->opcode);
        if (arity == 0) bxi_text_printf(text, "(%d", instruction->operands[0]);
        for (int k = 0; k < arity; k++)
            bxi_text_printf(text, "%cr%d", k ? ',' : '(', instruction->operands[k]);
        bxi_text_printf(text, ")");
    }
    for (int i = 0; i < out_count; i++) bxi_text_printf(text, " store(r%d)", loop->program.results[i]);
    bxi_text_printf(text, "\n");
}

static void print_array(bxi_text *text, const bxi_array *array, bool with_shape) {
    static const char *const kinds[] = {"t", "folded", "captured", "variable", "input", "output"};
    if (array->storage) {
        const bxi_slot *slot = bxi_home_of(bxi_slot_of(array));
        bool has_source = slot->kind == BXI_SLOT_VARIABLE || slot->kind == BXI_SLOT_INPUT;
        bxi_text_printf(text, " %s%zu:%s", kinds[slot->kind], has_source ? slot->source : slot->index,
                        bx_dtype_name(array->dtype));
    } else {
        /* A product's arrays without storage are the links of its fusion. */
        bxi_text_printf(text, with_shape ? " fused" : " index");
    }
    if (with_shape) bxi_text_printf(text, "%s", BXI_SHAPE_TEXT(array->shape));
    for (int axis = 0; axis < array->shape.rank; axis++)
        bxi_text_printf(text, "%c%" PRId64, axis ? ',' : '/', array->strides[axis]);
}

static void print_step(bxi_text *text, const bxi_step *step) {
    const bxi_loop *loop = bxi_loop_of(step);
    bxi_text_printf(text, "  %s%s on %s", step->is_folded ? "(folded) " : "", step->launch.name,
                    bx_device_name(step->launch.device));
    for (int axis = 0; loop && axis < loop->shape.rank; axis++)
        bxi_text_printf(text, "%s%" PRId64 "%s", axis ? " x " : " over ", loop->shape.dims[axis],
                        bxi_has_axis(loop->reduced, axis) ? " (reduced)" : "");
    bxi_text_printf(text, ":");
    for (int i = 0; i < bxi_array_count(step); i++) {
        if (i == step->launch.in_count) bxi_text_printf(text, " ->");
        print_array(text, &step->arrays[i], !loop);
    }
    bxi_text_printf(text, "\n");
    if (loop) print_program(text, "", loop, step->launch.out_count);
    const bxi_fusion *fusion = step->launch.fusion;
    if (!fusion) return;
    print_program(text, " first factor:", &fusion->prologues[0].loop, 1);
    print_program(text, " second factor:", &fusion->prologues[1].loop, 1);
    if (fusion->joins.has_addend) bxi_text_printf(text, "      joined with a second product\n");
    if (fusion->joins.has_pooling) bxi_text_printf(text, "      joined with max pooling\n");
    print_program(text, " epilogue:", &fusion->epilogue.loop, step->launch.out_count - fusion->stores_left);
}

void bxi_print_schedule(bxi_text *text, const bxi_schedule *schedule) {
    size_t counts[2] = {0, 0};
    for (size_t i = 0; i < schedule->step_count; i++) {
        if (!schedule->steps[i]) continue;
        print_step(text, schedule->steps[i]);
        counts[schedule->steps[i]->is_folded]++;
    }
    bxi_text_printf(text, "%zu launches in each call, and %zu folded\n", counts[0], counts[1]);
    for (size_t i = 0; i < schedule->arena_count; i++)
        bxi_text_printf(text, "arena on %s: %zu bytes\n", bx_device_name(schedule->arenas[i].device),
                        schedule->arenas[i].bytes);
}
