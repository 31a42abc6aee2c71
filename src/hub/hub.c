/*
 * The Hugging Face cache. For each repository, models--owner--name/ holds:
 *   blobs/HASH              a file's bytes
 *   snapshots/COMMIT/FILE   a relative link to its blob
 *   refs/REVISION           the commit that a branch or tag stood for
 * Whoever writes a blob holds flock on .locks/models--owner--name/HASH.lock.
 */
#include "hub/hub.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/scope.h"
#include "base/string_list.h"
#include "base/text.h"
#include "hub/download.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

typedef struct fetch {
    bx_hub_opts opts;
    bxi_download download;
    const char *home, *folder_name, *folder;
    bx_strings strings; /* freed together at the end */
    bool out_of_memory;
    int lock;
    bool has_no_locks; /* as on some clusters' file systems */
} fetch;

/* After a failure this gives "" and sets `out_of_memory`, to be checked before any path is used. */
static const char *keep(fetch *f, char *text) {
    if (bxi_strings_adopt(&f->strings, text) == BX_OK) return text;
    f->out_of_memory = true;
    return "";
}

#define FORMAT(f, ...) keep(f, bxi_format(__VA_ARGS__))

static bx_status memory_status(const fetch *f) {
    return f->out_of_memory ? BX_ERROR_MEMORY : BX_OK;
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* The value of the "$NAME" or "${NAME}" that the text starts with, and its length there. NULL if it is not
 * set. */
static const char *reference_at(const char *text, size_t *length) {
    char name[128];
    bool has_braces = text[1] == '{';
    const char *start = text + 1 + has_braces;
    size_t own = 0;
    while (isalnum((unsigned char)start[own]) || start[own] == '_') own++;
    if (own >= sizeof name || (has_braces && start[own] != '}')) return NULL;
    (void)snprintf(name, sizeof name, "%.*s", (int)own, start);
    *length = (size_t)(start - text) + own + has_braces;
    return getenv(name);
}

/* As in huggingface_hub, a leading "~" and other variables are expanded, since a .env file leaves them as
 * they are. */
static const char *folder_variable(fetch *f, const char *name) {
    const char *value = variable(name);
    if (!value) return NULL;
    bxi_text text = {0};
    if (value[0] == '~' && (!value[1] || value[1] == '/') && variable("HOME")) {
        bxi_text_printf(&text, "%s", variable("HOME"));
        value++;
    }
    while (*value) {
        size_t length = 0;
        const char *inner = *value == '$' ? reference_at(value, &length) : NULL;
        bxi_text_append(&text, inner ? inner : value, inner ? strlen(inner) : 1);
        value += inner ? length : 1;
    }
    return keep(f, bxi_text_finish(&text));
}

static bool is_switched_on(const char *name) {
    const char *value = variable(name);
    return value && (!strcmp(value, "1") || !strcasecmp(value, "true") || !strcasecmp(value, "yes") ||
                     !strcasecmp(value, "on"));
}

#define SPACES " \t\r\n"

/* The first word of a small file, or "" if there is none. */
static void read_word(const char *path, char *word, size_t capacity) {
    FILE *file = fopen(path, "re");
    word[file ? fread(word, 1, capacity - 1, file) : 0] = '\0';
    if (file) (void)fclose(file);
    const char *start = word + strspn(word, SPACES);
    size_t length = strcspn(start, SPACES);
    memmove(word, start, length);
    word[length] = '\0';
}

/* Names become paths inside the cache, and must stay there. */
static bool is_relative_path(const char *path) {
    for (;; path += strcspn(path, "/") + 1) {
        size_t length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") == length) return false;
        if (!path[length]) return true;
    }
}

bool bxi_is_repository_name(const char *text) {
    return is_relative_path(text) && !text[strspn(text, PLAIN_CHARACTERS "/")] &&
           strchr(text, '/') == strrchr(text, '/') && !strstr(text, "--");
}

static bx_status check_arguments(const fetch *f) {
    const char *repository = f->download.repository, *file = f->download.file;
    if (!repository || !file) return bxi_fail(BX_ERROR_ARGUMENT, "hub_fetch: an argument is NULL");
    if (!bxi_is_repository_name(repository))
        return bxi_fail(BX_ERROR_ARGUMENT, "\"%s\" is not a repository's name, such as timm/resnet18.a1_in1k",
                        repository);
    if (!is_relative_path(file) || !is_relative_path(f->opts.revision))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "the file \"%s\" and revision \"%s\" must be names inside the repository", file,
                        f->opts.revision);
    if (f->opts.attempts < 0 || !(f->opts.retry_seconds >= 0) || !(f->opts.stall_seconds >= 0))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "hub_fetch: attempts, retry_seconds and stall_seconds cannot be negative");
    return BX_OK;
}

static bx_status find_folder(fetch *f) {
    bx_hub_opts *opts = &f->opts;
    if (!opts->cache) opts->cache = folder_variable(f, "HF_HUB_CACHE");
    if (!opts->cache) opts->cache = folder_variable(f, "HUGGINGFACE_HUB_CACHE");
    f->home = folder_variable(f, "HF_HOME");
    if (!f->home && (!opts->cache || variable("HOME"))) {
        char *home = bxi_user_cache_path("huggingface");
        if (!home) return bx_last_status();
        f->home = keep(f, home);
    }
    if (!opts->cache) opts->cache = FORMAT(f, "%s/hub", f->home);
    const char *repository = f->download.repository, *slash = strchr(repository, '/');
    f->folder_name = slash ? FORMAT(f, "models--%.*s--%s", (int)(slash - repository), repository, slash + 1)
                           : FORMAT(f, "models--%s", repository);
    f->folder = FORMAT(f, "%s/%s", opts->cache, f->folder_name);
    return memory_status(f);
}

static const char *ref_path(fetch *f) {
    return FORMAT(f, "%s/refs/%s", f->folder, f->opts.revision);
}

static const char *snapshot_path(fetch *f, const char *commit) {
    return FORMAT(f, "%s/snapshots/%s/%s", f->folder, commit, f->download.file);
}

static const char *find_cached(fetch *f) {
    char saved[BXI_SHA256_DIGITS];
    const char *commit = f->opts.revision;
    if (!bxi_is_hex(commit, BXI_SHA1_DIGITS)) {
        read_word(ref_path(f), saved, sizeof saved);
        commit = saved;
    }
    if (!bxi_is_hex(commit, BXI_SHA1_DIGITS)) return NULL;
    const char *path = snapshot_path(f, commit);
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) ? path : NULL;
}

static const char *escape(fetch *f, const char *name, const char *plain) {
    bxi_text text = {0};
    for (; *name; name++) {
        if (strchr(plain, *name))
            bxi_text_append(&text, name, 1);
        else
            bxi_text_printf(&text, "%%%02X", (unsigned char)*name);
    }
    return keep(f, bxi_text_finish(&text));
}

static const char *find_token(fetch *f) {
    char saved[4096] = "";
    if (!f->opts.token && is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return NULL;
    const char *token = f->opts.token ? f->opts.token : variable("HF_TOKEN");
    if (!token) token = variable("HUGGING_FACE_HUB_TOKEN");
    if (!token) {
        const char *path = folder_variable(f, "HF_TOKEN_PATH");
        if (path || f->home) read_word(path ? path : FORMAT(f, "%s/token", f->home), saved, sizeof saved);
        token = saved;
    }
    token += strspn(token, SPACES);
    int length = (int)strcspn(token, SPACES);
    return length ? FORMAT(f, "%.*s", length, token) : NULL;
}

static bx_status prepare_download(fetch *f) {
    bx_hub_opts *opts = &f->opts;
    const char *endpoint = opts->endpoint ? opts->endpoint : variable("HF_ENDPOINT");
    if (!endpoint) endpoint = "https://huggingface.co";
    if (strncmp(endpoint, "https://", 8) != 0 && strncmp(endpoint, "http://", 7) != 0)
        return bxi_fail(BX_ERROR_ARGUMENT, "the hub's endpoint \"%s\" must start with https:// or http://",
                        endpoint);
    size_t length = strlen(endpoint);
    while (length > strlen("https://") && endpoint[length - 1] == '/') length--;
    opts->endpoint = FORMAT(f, "%.*s", (int)length, endpoint);
    opts->token = find_token(f);
    if (!opts->attempts) opts->attempts = 5;
    if (opts->retry_seconds == 0) opts->retry_seconds = 0.5;
    const char *timeout = variable("HF_HUB_DOWNLOAD_TIMEOUT");
    if (opts->stall_seconds == 0 && timeout) opts->stall_seconds = (double)strtol(timeout, NULL, 10);
    if (opts->stall_seconds <= 0) opts->stall_seconds = 15;
    const char *revision = escape(f, opts->revision, PLAIN_CHARACTERS);
    const char *file = escape(f, f->download.file, PLAIN_CHARACTERS "/");
    f->download.url =
        FORMAT(f, "%s/%s/resolve/%s/%s", opts->endpoint, f->download.repository, revision, file);
    BXI_TRY(memory_status(f));
    return bxi_http_open(&f->download.client);
}

static bx_status cannot(const char *action, const char *path) {
    return bxi_fail(BX_ERROR_FILE, "cannot %s %s: %s" BXI_CACHE_ELSEWHERE, action, path, strerror(errno));
}

static bx_status make_parent(fetch *f, const char *path) {
    BXI_TRY(memory_status(f));
    const char *parent = FORMAT(f, "%.*s", (int)(strrchr(path, '/') - path), path);
    BXI_TRY(memory_status(f));
    char reason[BX_MAX_PATH];
    bx_scope attempt = bxi_attempt_begin();
    (void)bxi_make_folders(parent);
    bx_status status = bxi_attempt_end(attempt, reason, sizeof reason);
    return status == BX_OK ? BX_OK : bxi_fail(status, "%s" BXI_CACHE_ELSEWHERE, reason);
}

static bx_status lock_blob(fetch *f) {
    const char *path = FORMAT(f, "%s/.locks/%s/%s.lock", f->opts.cache, f->folder_name, f->download.hash);
    BXI_TRY(make_parent(f, path));
    f->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (f->lock < 0) return cannot("create", path);
    for (int tries = 0; flock(f->lock, LOCK_EX | LOCK_NB) != 0; tries++) {
        f->has_no_locks = errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP;
        if (f->has_no_locks) break;
        if (errno != EWOULDBLOCK) return cannot("lock", path);
        if (!tries)
            bxi_log(BX_LOG_INFO, "waiting for another download of %s of %s", f->download.file,
                    f->download.repository);
        BXI_TRY(bxi_download_wait(&f->download, 0.05));
    }
    return BX_OK;
}

/* Without a lock, each writer needs a name of its own, and so cannot resume. */
static const char *partial_path(fetch *f, const char *path) {
    if (!f->has_no_locks) return FORMAT(f, "%s.incomplete", path);
    char host[HOST_NAME_MAX + 1] = "";
    (void)gethostname(host, sizeof host - 1);
    return FORMAT(f, "%s.%s-%d.incomplete", path, host, (int)gettid());
}

static bx_status ensure_blob(fetch *f) {
    const char *path = FORMAT(f, "%s/blobs/%s", f->folder, f->download.hash);
    const char *partial = partial_path(f, path);
    BXI_TRY(make_parent(f, path));
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        bool matches = false;
        bx_status status = bxi_download_matches(&f->download, file, path, &matches);
        (void)close(file);
        if (status != BX_OK || matches) return status;
    }
    file = open(partial, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0) return cannot("create", partial);
    bx_status status = bxi_download_into(&f->download, file, partial);
    (void)close(file);
    if (status == BX_OK && rename(partial, path) != 0) status = cannot("create", path);
    /* What has filled the disk is not left there. */
    if (status == BX_ERROR_FILE || (status != BX_OK && f->has_no_locks)) (void)unlink(partial);
    return status;
}

/* By a rename, so that a reader never finds the name missing. */
static bx_status link_snapshot(fetch *f, const char *path) {
    const char *target = FORMAT(f, "../../blobs/%s", f->download.hash);
    for (const char *c = f->download.file; *c; c++)
        if (*c == '/') target = FORMAT(f, "../%s", target);
    const char *temporary = partial_path(f, path);
    BXI_TRY(make_parent(f, path));
    (void)unlink(temporary);
    if (symlink(target, temporary) == 0 && rename(temporary, path) == 0) return BX_OK;
    bx_status status = cannot("link", path);
    (void)unlink(temporary);
    return status;
}

static bx_status download(fetch *f, const char **path) {
    BXI_TRY(prepare_download(f));
    BXI_TRY(bxi_download_describe(&f->download));
    *path = "";
    if (f->download.is_absent) return BX_OK;
    BXI_TRY(lock_blob(f));
    BXI_TRY(ensure_blob(f));
    *path = snapshot_path(f, f->download.commit);
    BXI_TRY(link_snapshot(f, *path));
    if (bxi_is_hex(f->opts.revision, BXI_SHA1_DIGITS)) return BX_OK;
    const char *ref = ref_path(f);
    BXI_TRY(make_parent(f, ref));
    return bxi_file_write(ref, f->download.commit, BXI_SHA1_DIGITS);
}

static bx_status find_or_download(fetch *f, char *path, size_t capacity) {
    if (!f->opts.revision) f->opts.revision = "main";
    BXI_TRY(check_arguments(f));
    BXI_TRY(find_folder(f));
    const char *offline_variable = variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    bool offline = f->opts.offline || is_switched_on(offline_variable);
    const char *found = offline || !f->opts.refresh ? find_cached(f) : NULL;
    BXI_TRY(memory_status(f));
    if (!found && offline)
        return bxi_fail(BX_ERROR_NETWORK, "%s of %s is not in the cache %s, and %s forbids downloading it",
                        f->download.file, f->download.repository, f->opts.cache,
                        f->opts.offline ? "offline mode" : offline_variable);
    if (!found) BXI_TRY(download(f, &found));
    if (!path || strlen(found) >= capacity)
        return bxi_fail(BX_ERROR_ARGUMENT, "hub_fetch: the path needs %zu bytes, not %zu", strlen(found) + 1,
                        path ? capacity : 0);
    memcpy(path, found, strlen(found) + 1);
    return BX_OK;
}

static bx_status fetch_file(bxi_download wanted, char *path, size_t capacity, const bx_hub_opts *opts) {
    fetch f = {.download = wanted, .lock = -1};
    f.download.opts = &f.opts;
    if (path && capacity) *path = '\0';
    BXI_TRY(BXI_READ_OPTIONS(f.opts, opts));
    bx_status status = find_or_download(&f, path, capacity);
    if (f.lock >= 0) {
        /* Closing alone would leave the lock with any child forked meanwhile. */
        (void)flock(f.lock, LOCK_UN);
        (void)close(f.lock);
    }
    bxi_http_close(f.download.client);
    bxi_strings_clear(&f.strings);
    return status;
}

bx_status bx_hub_fetch(const char *repository, const char *file, char *path, size_t capacity,
                       const bx_hub_opts *opts) {
    return fetch_file((bxi_download){.repository = repository, .file = file}, path, capacity, opts);
}

bx_status bxi_hub_fetch_optional(const char *repository, const char *file, char path[BX_MAX_PATH],
                                 const bx_hub_opts *opts) {
    return fetch_file((bxi_download){.repository = repository, .file = file, .is_optional = true}, path,
                      BX_MAX_PATH, opts);
}
