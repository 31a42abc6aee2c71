/* The borax program: finds the command, and runs it. */
#include "cli.h"

#include <signal.h>
#include <string.h>

static const command *const commands[] = {
    &devices_command, &models_command,  &classify_command, &regress_command,  &detect_command,
    &segment_command, &embed_command,   &run_command,      &train_command,    &eval_command,
    &inspect_command, &convert_command, &export_command,   &quantize_command,
};

static void print_help(FILE *stream) {
    (void)fputs("Usage: borax COMMAND [OPTION...]\n\n"
                "Runs, trains and inspects neural networks, on the CPU or an NVIDIA GPU.\n\n"
                "Commands:\n",
                stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        (void)fprintf(stream, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    (void)fputs("\n`borax COMMAND --help` describes one, and `borax --version` prints the version.\n",
                stream);
}

static int run(const char *name, int argc, char **argv) {
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i]->name, name) != 0) continue;
        show_library_notes();
        bx_scope scope = bx_scope_begin();
        int status = commands[i]->run(commands[i], argc, argv);
        /* A command that failed has said why. */
        return bx_scope_end(scope) == BX_OK || status != STATUS_DONE ? status : fail_with_last_error();
    }
    exit_with_usage(
        NULL, name[0] == '-' ? "the command comes before options such as '%s'" : "'%s' is not a command",
        name);
}

int main(int argc, char **argv) {
    /* A write past `ulimit -f` is then an error, after which a partial file is removed. */
    (void)signal(SIGXFSZ, SIG_IGN);
    if (argc < 2) {
        print_help(stderr);
        return STATUS_USAGE;
    }
    int status = STATUS_DONE;
    if (strcmp(argv[1], "help") == 0 && argc > 2)
        status = run(argv[2], 1, (char *[]){"--help"});
    else if (strcmp(argv[1], "help") == 0 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)
        print_help(stdout);
    else if (strcmp(argv[1], "--version") == 0)
        printf("borax %s\n", bx_version());
    else
        status = run(argv[1], argc - 2, argv + 2);
    return finish_output(status);
}
