/* Messages and progress on stderr, and text on stdout. */
#include "cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum {
    BAR_WIDTH = 20,
    MEBIBYTE = 1 << 20
};

static bool is_bar_showing, is_quiet;
static char speaker[32];

void speak_as_rank(int rank) {
    (void)snprintf(speaker, sizeof speaker, "rank %d: ", rank);
    is_quiet = rank > 0;
}

void print_name(FILE *stream, const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        (void)fputc(*c < ' ' || *c == 0x7f ? '?' : *c, stream);
}

void clear_bar(void) {
    if (is_bar_showing) (void)fputs("\r\033[K", stderr);
    is_bar_showing = false;
}

/* One write, so that lines from several threads or processes do not mix. */
__attribute__((format(printf, 2, 0))) static void print_line(const char *prefix, const char *format,
                                                             va_list values) {
    char line[8192];
    (void)vsnprintf(line, sizeof line, format, values);
    for (char *c = line; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f) *c = '?';
    (void)fflush(stdout);
    clear_bar();
    (void)fprintf(stderr, "borax: %s%s\n", prefix, line);
}

void note(const char *format, ...) {
    if (is_quiet) return;
    va_list values;
    va_start(values, format);
    print_line("", format, values);
    va_end(values);
}

int fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line(speaker, format, values);
    va_end(values);
    return STATUS_FAILED;
}

int fail_with_last_error(void) {
    return fail("%s", bx_last_error());
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) exit(fail("out of memory"));
    return memory;
}

static void show_note(bx_log_level level, const char *message, void *context) {
    (void)context;
    /* A rank that keeps quiet still says what went wrong on its own machine. */
    if (level >= BX_LOG_WARNING && is_quiet)
        (void)fail("%s", message);
    else if (level >= BX_LOG_INFO)
        note("%s", message);
}

void show_library_notes(void) {
    bx_set_log_callback(show_note, NULL);
}

void show_bar(const char *title, int64_t done, int64_t total, const char *format, ...) {
    static int64_t shown_tenth;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t tenth = now.tv_sec * 10 + now.tv_nsec / (100 * 1000 * 1000);
    if (is_quiet || (is_bar_showing && tenth == shown_tenth) || !isatty(STDERR_FILENO)) return;
    shown_tenth = tenth;

    char bar[BAR_WIDTH + 1] = "", details[128], line[256];
    if (done > 0 && done <= total) memset(bar, '#', (size_t)(done * BAR_WIDTH / total));
    va_list values;
    va_start(values, format);
    (void)vsnprintf(details, sizeof details, format, values);
    va_end(values);
    (void)snprintf(line, sizeof line, "%.64s [%-*s] %s", title, BAR_WIDTH, bar, details);
    /* A line that wraps cannot be drawn over. */
    struct winsize window = {0};
    (void)ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    (void)fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : (int)sizeof line, line);
    is_bar_showing = true;
}

bool show_download(const char *file, uint64_t done, uint64_t total, void *context) {
    (void)context;
    static uint64_t announced_total;
    if (total < MEBIBYTE) return true;
    if (!isatty(STDERR_FILENO)) {
        if (total != announced_total) note("downloading %s (%" PRIu64 " MiB)", file, total / MEBIBYTE);
        announced_total = total;
    } else if (done >= total) {
        clear_bar();
    } else {
        show_bar(file, (int64_t)done, (int64_t)total, "%" PRIu64 " of %" PRIu64 " MiB", done / MEBIBYTE,
                 total / MEBIBYTE);
    }
    return true;
}

void print_shape(bx_shape shape) {
    putchar('[');
    for (int i = 0; i < shape.rank; i++) printf("%s%" PRId64, i ? ", " : "", shape.dims[i]);
    putchar(']');
}

int finish_output(int status) {
    if (fflush(stdout) != 0) return fail("cannot write the results: %s", strerror(errno));
    /* The reason for an earlier write's failure is gone by now. */
    return ferror(stdout) ? fail("cannot write the results to the standard output") : status;
}
