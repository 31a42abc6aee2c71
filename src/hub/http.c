#include "hub/http.h"

#include "base/optional_library.h"
#include "parts.h"

#include <time.h>

double bxi_http_clock(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#if BORAX_HAVE_CURL
#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define FUNCTIONS(X)                                                                                         \
    X(global_init)                                                                                           \
    X(easy_init) X(easy_reset) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_strerror) X(easy_cleanup)
#define MEMBER(name) __typeof__(curl_##name) *(name);
#define IMPORT(name) {"curl_" #name, &curl.name},

static struct {
    FUNCTIONS(MEMBER)
    bool loaded;
} curl;

static void load(void) {
    static const bxi_import imports[] = {FUNCTIONS(IMPORT)};
    /* Debian's GnuTLS build has a name of its own. */
    curl.loaded = (bxi_import_library("libcurl.so.4", imports, BXI_COUNT(imports)) ||
                   bxi_import_library("libcurl-gnutls.so.4", imports, BXI_COUNT(imports))) &&
                  curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

bx_status bxi_http_open(bxi_http **client) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load);
    if (!curl.loaded)
        return bxi_fail(BX_ERROR_UNSUPPORTED, "downloading needs libcurl.so.4: install libcurl4");
    *client = (bxi_http *)curl.easy_init();
    return *client ? BX_OK : bxi_fail(BX_ERROR_MEMORY, "out of memory starting a download");
}

void bxi_http_close(bxi_http *client) {
    if (client) curl.easy_cleanup((CURL *)client);
}

typedef struct transfer {
    const bxi_http_request *request;
    bxi_http_response *response;
    double last_heard;
    bool stopped;
} transfer;

/* libcurl's callbacks take non-const pointers, hence void * for the bytes. */
static size_t on_header(void *bytes, size_t size, size_t count, void *context) {
    static const char *const names[BXI_HEADER_COUNT] = {
        "etag:",          "content-length:", "content-range:", "ratelimit:",
        "x-linked-etag:", "x-linked-size:",  "x-repo-commit:"};
    transfer *t = context;
    bxi_http_response *response = t->response;
    char line[sizeof response->headers[0]];
    t->last_heard = bxi_http_clock();
    (void)snprintf(line, sizeof line, "%.*s", (int)(size * count), (const char *)bytes);
    if (strncmp(line, "HTTP/", 5) == 0) {
        memset(response->headers, 0, sizeof response->headers);
        response->code = strtol(line + strcspn(line, " "), NULL, 10);
    }
    for (int i = 0; i < BXI_HEADER_COUNT && size * count < sizeof line; i++) {
        if (strncasecmp(line, names[i], strlen(names[i])) != 0) continue;
        const char *value = line + strlen(names[i]);
        value += strspn(value, " \t");
        (void)snprintf(response->headers[i], sizeof line, "%.*s", (int)strcspn(value, "\r\n"), value);
    }
    return size * count;
}

static size_t on_body(void *bytes, size_t size, size_t count, void *context) {
    transfer *t = context;
    if (t->response->code / 100 != 2) return size * count;
    t->stopped = !t->request->receive(t->request->context, t->response, bytes, size * count);
    t->last_heard = bxi_http_clock();
    return t->stopped ? 0 : size * count;
}

static int on_tick(void *context, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                   curl_off_t up) {
    (void)down_total, (void)down, (void)up_total, (void)up;
    transfer *t = context;
    double before = bxi_http_clock();
    bool stalled = before - t->last_heard > t->request->stall_seconds;
    t->stopped = t->stopped || !t->request->tick(t->request->context);
    t->last_heard += bxi_http_clock() - before;
    return stalled || t->stopped;
}

/* libcurl reads the proxy variables itself, but leaves these to its callers. */
static void use_certificates(CURL *handle) {
    static const char *const names[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"};
    for (size_t i = 0; i < BXI_COUNT(names); i++) {
        const char *file = getenv(names[i]);
        if (file && *file) (void)curl.easy_setopt(handle, CURLOPT_CAINFO, file);
    }
    const char *folder = getenv("SSL_CERT_DIR");
    if (folder && *folder) (void)curl.easy_setopt(handle, CURLOPT_CAPATH, folder);
}

static bxi_http_outcome outcome_of(CURLcode code, const transfer *t, bool connected) {
    if (t->stopped) return BXI_HTTP_STOPPED;
    if (code == CURLE_OK) return BXI_HTTP_ANSWERED;
    return connected ? BXI_HTTP_BROKEN : BXI_HTTP_UNREACHABLE;
}

void bxi_http_send(bxi_http *client, const bxi_http_request *request, bxi_http_response *response) {
    CURL *handle = (CURL *)client;
    *response = (bxi_http_response){0};
    transfer t = {request, response, bxi_http_clock()};
    char range[24], reason[CURL_ERROR_SIZE] = "";
    (void)snprintf(range, sizeof range, "%" PRIu64 "-", request->from);
    struct curl_slist headers = {.data = "Accept-Encoding: identity"};

    curl.easy_reset(handle);
    (void)curl.easy_setopt(handle, CURLOPT_URL, request->url);
    (void)curl.easy_setopt(handle, CURLOPT_NOBODY, (long)!request->receive);
    (void)curl.easy_setopt(handle, CURLOPT_RANGE, request->from ? range : NULL);
    (void)curl.easy_setopt(handle, CURLOPT_HTTPHEADER, &headers);
    if (request->token) {
        (void)curl.easy_setopt(handle, CURLOPT_HTTPAUTH, (long)CURLAUTH_BEARER);
        (void)curl.easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request->token);
    }
    (void)curl.easy_setopt(handle, CURLOPT_USERAGENT, "borax");
    (void)curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    (void)curl.easy_setopt(handle, CURLOPT_BUFFERSIZE, 1L << 18);
    (void)curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, reason);
    (void)curl.easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
    (void)curl.easy_setopt(handle, CURLOPT_HEADERDATA, &t);
    (void)curl.easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
    (void)curl.easy_setopt(handle, CURLOPT_WRITEDATA, &t);
    (void)curl.easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_tick);
    (void)curl.easy_setopt(handle, CURLOPT_XFERINFODATA, &t);
    (void)curl.easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    use_certificates(handle);
    CURLcode code = curl.easy_perform(handle);

    long request_bytes = 0;
    char *location = NULL;
    (void)curl.easy_getinfo(handle, CURLINFO_REQUEST_SIZE, &request_bytes);
    (void)curl.easy_getinfo(handle, CURLINFO_REDIRECT_URL, &location);
    curl_off_t retry_after = 0;
    (void)curl.easy_getinfo(handle, CURLINFO_RETRY_AFTER, &retry_after);
    response->retry_after = (double)retry_after;
    response->outcome = outcome_of(code, &t, request_bytes > 0);
    response->location = response->outcome == BXI_HTTP_ANSWERED ? location : NULL;
    if (code == CURLE_ABORTED_BY_CALLBACK)
        (void)snprintf(response->reason, sizeof response->reason, "nothing arrived for %g s",
                       request->stall_seconds);
    else
        (void)snprintf(response->reason, sizeof response->reason, "%s",
                       *reason ? reason : curl.easy_strerror(code));
    /* The handle outlives this frame. */
    (void)curl.easy_setopt(handle, CURLOPT_ERRORBUFFER, NULL);
    (void)curl.easy_setopt(handle, CURLOPT_NOPROGRESS, 1L);
}
#else
bx_status bxi_http_open(bxi_http **client) {
    (void)client;
    return bxi_fail_not_built("download", "libcurl4-openssl-dev");
}

void bxi_http_close(bxi_http *client) {
    (void)client;
}

void bxi_http_send(bxi_http *client, const bxi_http_request *request, bxi_http_response *response) {
    (void)client, (void)request;
    *response = (bxi_http_response){BXI_HTTP_UNREACHABLE};
}
#endif
