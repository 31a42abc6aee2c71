/* borax models */
#include "cli.h"

#include <inttypes.h>
#include <string.h>

static void print_row(const bx_model_info *info) {
    char input[72];
    (void)snprintf(input, sizeof input, "%" PRId64 "x%" PRId64 "x%" PRId64, info->channels, info->height,
                   info->width);
    printf("%-26s %-14s %8.2f M  %-10s %s\n", info->name, info->family, (double)info->parameters / 1e6, input,
           info->tag ? info->tag : "(no published weights)");
}

static void print_json_row(const bx_model_info *info) {
    print_json(json_pack("{ss ss sI so sI so}", "name", info->name, "family", info->family, "parameters",
                         (json_int_t)info->parameters, "input_size",
                         shape_value(BX_SHAPE(info->channels, info->height, info->width)), "classes",
                         (json_int_t)info->classes, "tag", text_value(info->tag)));
}

static int list_models(const command *self, int argc, char **argv) {
    arguments given = parse_arguments(self, NULL, argc, argv);
    const char *text = given.operands.count ? given.operands.items[0] : "", *name;
    size_t listed = 0;
    for (size_t i = 0; (name = bx_model_name(i)); i++) {
        if (!strcasestr(name, text)) continue;
        bx_model_info info = {sizeof info};
        if (bx_model_describe(name, &info) != BX_OK) return fail_with_last_error();
        if (listed++ == 0 && !given.json)
            printf("%-26s %-14s %10s  %-10s %s\n", "name", "family", "parameters", "input", "default tag");
        (given.json ? print_json_row : print_row)(&info);
    }
    return listed ? STATUS_DONE : fail("no model's name contains '%s'", text);
}

const command models_command = {
    .name = "models",
    .summary = "list the model zoo",
    .usage = "[OPTION...] [TEXT]",
    .description =
        "Lists the zoo's models, or those whose names contain TEXT, with their parameter counts, input\n"
        "sizes and default tags. NAME.TAG picks another of timm's checkpoints.",
    .most_operands = 1,
    .run = list_models,
};
