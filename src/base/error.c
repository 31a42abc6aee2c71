#include "base/error.h"

#include "base/memory.h"
#include "base/scope.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PATH_CAPACITY = 256,
    LOG_CAPACITY = 1024
};

static bxi_error out_of_memory = {.status = BX_ERROR_MEMORY, .message = "out of host memory"};

static pthread_mutex_t listeners_lock = PTHREAD_MUTEX_INITIALIZER;
static struct listeners {
    bx_error_hook hook;
    void *hook_context;
    bx_log_callback log;
    void *log_context;
} listeners;

static atomic_bool debug_enabled;

static void lock_listeners(void) {
    pthread_mutex_lock(&listeners_lock);
}

static void unlock_listeners(void) {
    pthread_mutex_unlock(&listeners_lock);
}

__attribute__((constructor)) static void initialise(void) {
    const char *debug = getenv("BORAX_DEBUG");
    debug_enabled = debug && *debug && strcmp(debug, "0") != 0;
    pthread_atfork(lock_listeners, unlock_listeners, unlock_listeners);
}

static struct listeners current_listeners(void) {
    lock_listeners();
    struct listeners copy = listeners;
    unlock_listeners();
    return copy;
}

void bxi_set_latest_error(bxi_error *error) {
    bx_context *context = bxi_current_context();
    bxi_error *earlier = context->latest_error;
    context->latest_error = bxi_retain(error);
    bxi_release(earlier);
}

bxi_error *bxi_latest_error(void) {
    return bxi_current_context()->latest_error;
}

bxi_error *bxi_out_of_memory_error(void) {
    return &out_of_memory;
}

bx_status bxi_reraise(bxi_error *error) {
    bx_status status = error->status; /* the latest error may be its only owner */
    bxi_scope_note_error(error);
    /* Within one op, later errors are only consequences of the first, so the first stays the latest error. */
    bxi_set_latest_error(bxi_scope_op() ? bxi_scope_error() : error);
    return status;
}

static void announce(bxi_error *error) {
    bool is_consequence = bxi_scope_op() && bxi_scope_error();
    bxi_reraise(error);
    if (is_consequence || bxi_scope_is_attempt()) return;
    struct listeners now = current_listeners();
    if (now.hook) now.hook(error->status, error->message, now.hook_context);
}

void bxi_raise_out_of_memory(void) {
    announce(&out_of_memory);
}

static const char *name_of(const bxi_location *location, char buffer[PATH_CAPACITY]) {
    return location->find_path && location->find_path(location, buffer, PATH_CAPACITY) ? buffer
                                                                                       : location->name;
}

/* Builds the dotted path backwards from the end of `buffer`, and returns where it starts. */
static const char *format_path(const bxi_location *location, const char *leaf, char buffer[PATH_CAPACITY]) {
    char *end = buffer + PATH_CAPACITY - 1, *start = end;
    *end = '\0';
    char found[PATH_CAPACITY];
    for (const char *name = leaf;; name = name_of(location, found), location = location->parent) {
        size_t length = name ? strlen(name) : 0;
        if (length > 0 && length < (size_t)(start - buffer)) {
            if (start != end) *--start = '.';
            while (length > 0) *--start = name[--length];
        }
        if (!location) return start;
    }
}

void bxi_location_path(char *path, size_t capacity) {
    char buffer[PATH_CAPACITY];
    (void)snprintf(path, capacity, "%s", format_path(bxi_location_innermost(), NULL, buffer));
}

/* NULL without memory. `*message` is set to its room for a message. */
static bxi_error *create_error(bx_status status, size_t capacity, char **message) {
    bxi_error *error = bxi_try_malloc(sizeof *error + capacity);
    if (!error) return NULL;
    bxi_object_init(&error->object, free);
    error->status = status;
    error->message = *message = (char *)(error + 1);
    return error;
}

void bxi_amend_error(bxi_error *remark) {
    const bxi_error *first = bxi_scope_error();
    if (!first) return;
    size_t capacity = strlen(first->message) + strlen(remark->message) + 3;
    char *message = NULL;
    bxi_error *amended = create_error(first->status, capacity, &message);
    if (amended) (void)snprintf(message, capacity, "%s; %s", first->message, remark->message);
    bxi_scope_note_error(NULL);
    bxi_reraise(amended ? amended : remark);
    bxi_release(amended);
}

void bxi_mask_controls(char *text) {
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f) *text = '?';
}

static bool ends_in_number(const char *path) {
    const char *dot = strrchr(path, '.'), *last = dot ? dot + 1 : path;
    return *last && !last[strspn(last, "0123456789")];
}

void bxi_raise(bx_status status, const char *format, ...) {
    char buffer[PATH_CAPACITY];
    const char *path = format_path(bxi_current_context()->location, NULL, buffer);
    const char *op = bxi_scope_op() ? bxi_scope_op() : "";
    const char *kind = *op && bxi_current_context()->location ? bxi_current_context()->location->kind : NULL;
    char remark[PATH_CAPACITY] = "";
    if (kind && ends_in_number(path)) (void)snprintf(remark, sizeof remark, " (in %s)", kind);
    if (kind && !*path) path = kind;

    va_list arguments;
    va_start(arguments, format);
    int detail_length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    size_t capacity =
        strlen(path) + strlen(op) + strlen(remark) + (size_t)(detail_length > 0 ? detail_length : 0) + 5;
    char *message = NULL;
    bxi_error *error = create_error(status, capacity, &message);
    if (!error) {
        bxi_raise_out_of_memory();
        return;
    }
    int used = snprintf(message, capacity, "%s%s%s%s", path, *path ? ": " : "", op, *op ? ": " : "");
    va_start(arguments, format);
    (void)vsnprintf(message + used, capacity - (size_t)used, format, arguments);
    va_end(arguments);
    memcpy(message + strlen(message), remark, strlen(remark) + 1);
    bxi_mask_controls(message);

    announce(error);
    bxi_release(error);
}

bx_status bx_raise(bx_status status, const char *message) {
    if (status != BX_OK) bxi_raise(status, "%s", message ? message : "failed");
    return status;
}

const char *bx_last_error(void) {
    return bxi_latest_error() ? bxi_latest_error()->message : "";
}

bx_status bx_last_status(void) {
    return bxi_latest_error() ? bxi_latest_error()->status : BX_OK;
}

void bx_clear_error(void) {
    bxi_scope_note_error(NULL);
    bxi_set_latest_error(NULL);
}

void bx_set_error_hook(bx_error_hook hook, void *context) {
    lock_listeners();
    listeners.hook = hook;
    listeners.hook_context = context;
    unlock_listeners();
}

void bx_set_log_callback(bx_log_callback callback, void *context) {
    lock_listeners();
    listeners.log = callback;
    listeners.log_context = context;
    unlock_listeners();
}

void bxi_log(bx_log_level level, const char *format, ...) {
    struct listeners now = current_listeners();
    if (!now.log) return;
    char message[LOG_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    now.log(level, message, now.log_context);
}

void bx_set_debug(bool enabled) {
    debug_enabled = enabled;
}

bool bxi_debug_enabled(void) {
    return atomic_load_explicit(&debug_enabled, memory_order_relaxed);
}

void bxi_location_push(bxi_location *location) {
    location->parent = bxi_current_context()->location;
    bxi_current_context()->location = location;
}

void bxi_location_pop(const bxi_location *location) {
    bxi_current_context()->location = location->parent;
}

const bxi_location *bxi_location_innermost(void) {
    return bxi_current_context()->location;
}

void bxi_location_reset(void) {
    bxi_current_context()->location = NULL;
}

bool bxi_location_name_variable(uint64_t id, const void *storage, char *name, size_t capacity) {
    for (const bxi_location *location = bxi_current_context()->location; location;
         location = location->parent) {
        const char *leaf = location->name_variable ? location->name_variable(location, id, storage) : NULL;
        if (!leaf) continue;
        char buffer[PATH_CAPACITY];
        (void)snprintf(name, capacity, "%s", format_path(location, leaf, buffer));
        return true;
    }
    return false;
}
