/* Reading a command's arguments by its table of options, which also makes its help. */
#include "cli.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_LISTS = 8,
    MOST_THREADS = 1024
};

typedef struct parser {
    const command *command;
    const option *tables[2];
    int argc;
    char **argv;
} parser;

void exit_with_usage(const command *self, const char *format, ...) {
    char reason[1024];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    fail("%s (see `borax %s%s--help`)", reason, self ? self->name : "", self ? " " : "");
    exit(STATUS_USAGE);
}

int read_choice(const command *self, const char *name, const char *text, const char *const *choices) {
    char list[256] = "";
    for (int i = 0; choices[i]; i++) {
        if (strcmp(choices[i], text) == 0) return i;
        size_t used = strlen(list);
        (void)snprintf(list + used, sizeof list - used, "%s'%s'",
                       !i               ? ""
                       : choices[i + 1] ? ", "
                                        : " or ",
                       choices[i]);
    }
    exit_with_usage(self, "--%s takes %s, not '%s'", name, list, text);
}

static void print_options(const char *title, const option *options) {
    if (options && options->name) printf("\n%s:\n", title);
    for (const option *o = options; o && o->name; o++) {
        int width = printf("  --%s %s", o->name, o->value ? o->value : "");
        printf("%*s %s\n", width < 26 ? 26 - width : 0, "", o->help);
    }
}

static _Noreturn void exit_with_help(const parser *self) {
    printf("Usage: borax %s %s\n\n%s\n", self->command->name, self->command->usage,
           self->command->description);
    print_options("Options", self->tables[0]);
    print_options("Common options", self->tables[1]);
    exit(finish_output(STATUS_DONE));
}

/* No list is longer than argv. Each is allocated once, and stays reachable to the end. */
static void append(const parser *self, words *list, const char *word) {
    static const char **allocated[MOST_LISTS];
    static size_t allocated_count;
    if (!list->items && allocated_count < MOST_LISTS)
        list->items = allocated[allocated_count++] = calloc((size_t)self->argc, sizeof *list->items);
    if (!list->items) exit(fail("out of memory"));
    list->items[list->count++] = word;
}

static const option *find_option(const parser *self, const char *word) {
    size_t length = strcspn(word, "=");
    for (size_t i = 0; word[1] == '-' && i < COUNT_OF(self->tables); i++)
        for (const option *o = self->tables[i]; o && o->name; o++)
            if (strlen(o->name) + 2 == length && strncmp(word + 2, o->name, length - 2) == 0) return o;
    exit_with_usage(self->command, "%s has no option '%.*s'", self->command->name, (int)length, word);
}

static void set_number(const parser *self, const option *o, const char *text) {
    char *end = NULL;
    errno = 0;
    double value =
        o->integer ? (double)(*o->integer = strtoll(text, &end, 10)) : (*o->number = strtod(text, &end));
    if (end == text || *end || errno || !isfinite(value) || value < o->least)
        exit_with_usage(self->command, "--%s takes a %snumber of at least %g, not '%s'", o->name,
                        o->integer ? "whole " : "", o->least, text);
}

/* Reads the option at `*index`, and moves on to its value if that is a word of its own. */
static const option *read_option(const parser *self, int *index) {
    const char *word = self->argv[*index], *equals = strchr(word, '=');
    const option *o = find_option(self, word);
    if (o->flag) {
        if (equals) exit_with_usage(self->command, "--%s takes no value", o->name);
        *o->flag = true;
        return o;
    }
    const char *value = equals ? equals + 1 : NULL;
    if (!equals && *index + 1 < self->argc && strncmp(self->argv[*index + 1], "--", 2) != 0)
        value = self->argv[++*index];
    if (!value || !*value) exit_with_usage(self->command, "--%s needs a value: %s", o->name, o->value);
    if (o->text)
        *o->text = value;
    else if (o->list)
        append(self, o->list, value);
    else
        set_number(self, o, value);
    return o;
}

static void read_words(const parser *self, words *operands) {
    for (int i = 0; i < self->argc && strcmp(self->argv[i], "--") != 0; i++)
        if (strcmp(self->argv[i], "--help") == 0 || strcmp(self->argv[i], "-h") == 0) exit_with_help(self);

    words *open_list = NULL;
    bool has_more_options = true;
    for (int i = 0; i < self->argc; i++) {
        const char *word = self->argv[i];
        if (has_more_options && strcmp(word, "--") == 0)
            has_more_options = false;
        else if (has_more_options && word[0] == '-' && word[1])
            open_list = read_option(self, &i)->list;
        else if (operands->count < self->command->most_operands)
            append(self, operands, word);
        else if (open_list)
            append(self, open_list, word);
        else
            exit_with_usage(self->command, "%s did not expect '%s'", self->command->name, word);
    }
}

static void check_required(const parser *self, const words *operands) {
    if (operands->count < self->command->least_operands)
        exit_with_usage(self->command, "usage: borax %s %s", self->command->name, self->command->usage);
    for (const option *o = self->tables[0]; o && o->name; o++)
        if (o->required && ((o->text && !*o->text) || (o->list && !o->list->count)))
            exit_with_usage(self->command, "%s needs --%s %s", self->command->name, o->name, o->value);
}

static void read_precision(arguments *given) {
    static const struct {
        const char *name;
        bx_precision precision;
        bx_dtype dtype;
    } choices[] = {
        {"f32", BX_PRECISION_FULL, BX_F32},  {"f64", BX_PRECISION_FULL, BX_F64},
        {"tf32", BX_PRECISION_TF32, BX_F32}, {"bf16", BX_PRECISION_BF16, BX_F32},
        {"f16", BX_PRECISION_F16, BX_F32},
    };
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        if (given->precision_name && strcmp(choices[i].name, given->precision_name) != 0) continue;
        given->precision = choices[i].precision;
        given->dtype = choices[i].dtype;
        return;
    }
    exit_with_usage(given->command, "'%s' is not a precision: use f64, f32, tf32, bf16 or f16",
                    given->precision_name);
}

static void apply_common_options(arguments *given) {
    read_precision(given);
    /* Parsing "auto" would start the GPU, which only some commands need. */
    bx_device device;
    if (given->device_name && strcmp(given->device_name, "auto") != 0 &&
        bx_device_parse(given->device_name, &device))
        exit_with_usage(given->command, "%s", bx_last_error());
    if (given->threads > MOST_THREADS)
        exit_with_usage(given->command, "--threads takes at most %d", MOST_THREADS);
    bx_set_threads((int)given->threads);
    bx_set_precision(given->precision);
    bx_set_deterministic(given->deterministic);
}

arguments parse_arguments(const command *self, const option *options, int argc, char **argv) {
    arguments given = {self};
    const option common[] = {
        {"device", "DEVICE", "auto (the default), cpu, cuda or cuda:N", .text = &given.device_name},
        {"precision", "NAME", "f64, f32, tf32, or bf16 or f16 for mixed precision",
         .text = &given.precision_name},
        {"threads", "N", "CPU threads; by default, one for each usable core", .integer = &given.threads,
         .least = 1},
        {"prefix", "TEXT", "of the keys to load, where a checkpoint holds several models",
         .text = &given.prefix},
        {"eager", NULL, "run op by op, without compiling", .flag = &given.eager},
        {"deterministic", NULL, "use only algorithms that repeat bit for bit", .flag = &given.deterministic},
        {"json", NULL, "print each result as a line of JSON", .flag = &given.json},
        {0},
    };
    parser reading = {self, {options, common}, argc, argv};
    read_words(&reading, &given.operands);
    check_required(&reading, &given.operands);
    apply_common_options(&given);
    return given;
}
