#include "hub/download.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_REDIRECTS = 10,
    MAX_BACKOFF_SECONDS = 60,
    MAX_ASKED_SECONDS = 300, /* the window of the hub's rate limits */
};

bool bxi_is_hex(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static bx_status give_up(const bxi_download *d, const char *reason) {
    return bxi_fail(BX_ERROR_NETWORK, "cannot download %s of %s from %s: %s", d->file, d->repository,
                    d->opts->endpoint, reason);
}

static bx_status cancelled(const bxi_download *d) {
    return bxi_fail(BX_ERROR_CANCELED, "the download of %s of %s was cancelled", d->file, d->repository);
}

static bool report(const bxi_download *d) {
    return !d->opts->progress || d->opts->progress(d->file, d->done, d->size, d->opts->context);
}

bx_status bxi_download_wait(const bxi_download *download, double seconds) {
    double end = bxi_http_clock() + seconds;
    while (seconds > 0) {
        if (!report(download)) return cancelled(download);
        (void)nanosleep(&(struct timespec){.tv_nsec = (long)(fmin(seconds, 0.25) * 1e9)}, NULL);
        seconds = end - bxi_http_clock();
    }
    return BX_OK;
}

/* Whether the scheme, host and port are the endpoint's. */
static bool is_at_endpoint(const bxi_download *d, const char *url) {
    const char *endpoint = d->opts->endpoint, *host = strstr(endpoint, "://") + 3;
    size_t length = (size_t)(host - endpoint) + strcspn(host, "/");
    return strncasecmp(url, endpoint, length) == 0 && url[length] == '/';
}

/* The hub describes a file in its redirect, and the host that it redirects to need not. */
static void inherit_description(const bxi_http_response *redirect, bxi_http_response *response) {
    static const bxi_http_header headers[] = {BXI_REPO_COMMIT, BXI_LINKED_ETAG, BXI_LINKED_SIZE};
    for (size_t i = 0; i < BXI_COUNT(headers); i++)
        if (*redirect->headers[headers[i]])
            memcpy(response->headers[headers[i]], redirect->headers[headers[i]], sizeof response->headers[0]);
}

/* Sends a request for the file, following redirects until one describes the file if it is a HEAD. */
static bx_status follow(bxi_download *d, bxi_http_request request, bxi_http_response *response) {
    request.url = d->url;
    request.stall_seconds = d->opts->stall_seconds;
    bxi_http_response previous = {0};
    for (int hop = 0;; hop++) {
        request.token = is_at_endpoint(d, request.url) && !d->was_token_rejected ? d->opts->token : NULL;
        bxi_http_send(d->client, &request, response);
        if (hop) free((char *)request.url);
        inherit_description(&previous, response);
        previous = *response;
        const char *target = response->location;
        if (!target ||
            (!request.receive && *response->headers[BXI_LINKED_ETAG] && *response->headers[BXI_LINKED_SIZE]))
            return BX_OK;
        if (hop == MAX_REDIRECTS) return give_up(d, "it redirects without end");
        bool plain_allowed = strncmp(d->url, "http://", 7) == 0;
        if (strncmp(target, "https://", 8) != 0 && !(plain_allowed && strncmp(target, "http://", 7) == 0))
            return give_up(d, "it redirects to an address that is not https");
        request.url = bxi_strdup(target);
        if (!request.url) return BX_ERROR_MEMORY;
    }
}

static const char *explain(const bxi_download *d, long code) {
    if (d->was_token_rejected && (code == 401 || code == 403))
        return "the token was rejected, and without one the repository is private or does not exist: renew "
               "the token in HF_TOKEN, or log in again";
    switch (code) {
    case 401:
    case 403: return "the repository does not exist, or needs a token in HF_TOKEN with access to it";
    case 404: return "there is no such repository, revision or file";
    case 429: return "too many requests; a token in HF_TOKEN raises the limit";
    default: return code >= 500 ? "the server has a fault" : "the request was refused";
    }
}

/* The hub itself says when a limit lifts in another header, such as `RateLimit: "resolvers";r=0;t=55`. */
static double wait_asked_for(const bxi_http_response *response) {
    const char *reset = response->code == 429 ? strstr(response->headers[BXI_RATE_LIMIT], ";t=") : NULL;
    return fmax(response->retry_after, reset ? (double)strtol(reset + strlen(";t="), NULL, 10) : 0);
}

/* After a failed try: waits and gives BX_OK if another is worth making. */
static bx_status back_off(const bxi_download *d, bxi_http_response *response, int failures) {
    if (response->outcome == BXI_HTTP_STOPPED) return cancelled(d);
    long code = response->code;
    bool answered = response->outcome == BXI_HTTP_ANSWERED;
    if (answered)
        (void)snprintf(response->reason, sizeof response->reason, "%s (HTTP %ld)", explain(d, code), code);
    if (failures >= d->opts->attempts || (answered && code != 408 && code != 429 && code < 500))
        return give_up(d, response->reason);
    double seconds = fmax(fmin(ldexp(d->opts->retry_seconds, failures - 1), MAX_BACKOFF_SECONDS),
                          fmin(wait_asked_for(response), MAX_ASKED_SECONDS));
    bxi_log(BX_LOG_WARNING, "%s of %s: %s; trying again in %g s", d->file, d->repository, response->reason,
            seconds);
    return bxi_download_wait(d, seconds);
}

static bool report_head(void *context) {
    return report(context);
}

static bx_status read_description(bxi_download *d, bxi_http_response *response) {
    char *hash = response->headers[*response->headers[BXI_LINKED_ETAG] ? BXI_LINKED_ETAG : BXI_ETAG];
    const char *size =
        response->headers[*response->headers[BXI_LINKED_SIZE] ? BXI_LINKED_SIZE : BXI_CONTENT_LENGTH];
    char *end = NULL;
    const char *commit = response->headers[BXI_REPO_COMMIT];
    if (strncmp(hash, "W/", 2) == 0) hash += 2;
    hash += *hash == '"';
    hash[strcspn(hash, "\"")] = '\0';
    d->size = strtoull(size, &end, 10);
    if (!bxi_is_hex(commit, BXI_SHA1_DIGITS) || end == size || d->size > INT64_MAX ||
        !(bxi_is_hex(hash, BXI_SHA1_DIGITS) || bxi_is_hex(hash, BXI_SHA256_DIGITS)))
        return give_up(d, "the answer lacks the file's commit, hash or size, so it did not come from a hub");
    memcpy(d->commit, commit, sizeof d->commit);
    memcpy(d->hash, hash, strlen(hash) + 1);
    return BX_OK;
}

/* The hub refuses an expired token even for a public file. */
static bx_status ask(bxi_download *d, bxi_http_response *response) {
    bxi_http_request request = {.tick = report_head, .context = d};
    BXI_TRY(follow(d, request, response));
    if (response->outcome != BXI_HTTP_ANSWERED || response->code != 401 || !d->opts->token ||
        d->was_token_rejected)
        return BX_OK;
    d->was_token_rejected = true;
    bxi_log(BX_LOG_WARNING, "the hub rejected your token, which may have expired: trying %s of %s without it",
            d->file, d->repository);
    return follow(d, request, response);
}

bx_status bxi_download_describe(bxi_download *download) {
    for (int failures = 1;; failures++) {
        bxi_http_response response;
        BXI_TRY(ask(download, &response));
        download->is_absent =
            download->is_optional && response.outcome == BXI_HTTP_ANSWERED && response.code == 404;
        if (download->is_absent) return BX_OK;
        if (response.outcome == BXI_HTTP_ANSWERED && (response.code == 200 || response.location))
            return read_description(download, &response);
        /* Someone who is offline should hear so at once. */
        if (response.outcome == BXI_HTTP_UNREACHABLE && failures == 1)
            return give_up(download, response.reason);
        BXI_TRY(back_off(download, &response, failures));
    }
}

/* The file that a response's body goes to. */
typedef struct sink {
    bxi_download *download;
    int descriptor;
    bool started, misfit;
    int error;
} sink;

static bool report_body(void *context) {
    return report(((sink *)context)->download);
}

static bool receive(void *context, const bxi_http_response *response, const char *data, size_t bytes) {
    sink *out = context;
    bxi_download *d = out->download;
    if (!out->started) {
        /* A server may ignore the range and send everything. */
        if (response->code != 206) d->done = 0;
        const char *range = response->headers[BXI_CONTENT_RANGE];
        out->misfit = response->code == 206 && strtoull(range + strcspn(range, " "), NULL, 10) != d->done;
        out->started = true;
    }
    out->misfit = out->misfit || bytes > d->size - d->done;
    while (bytes && !out->misfit && !out->error) {
        ssize_t count = TEMP_FAILURE_RETRY(pwrite(out->descriptor, data, bytes, (off_t)d->done));
        if (count < 0) {
            out->error = errno;
            break;
        }
        data += count;
        bytes -= (size_t)count;
        d->done += (uint64_t)count;
    }
    return bytes == 0;
}

static bx_status cannot_write(const char *path, int error) {
    return bxi_fail(BX_ERROR_FILE, "cannot write %s: %s" BXI_CACHE_ELSEWHERE, path, strerror(error));
}

/* Fetches until the file is full, or the server sends what cannot be part of it. */
static bx_status fill(bxi_download *d, int descriptor, const char *path) {
    uint64_t furthest = d->done;
    for (int failures = 1; d->done < d->size; failures++) {
        sink out = {d, descriptor};
        bxi_http_response response;
        BXI_TRY(follow(
            d, (bxi_http_request){.from = d->done, .receive = receive, .tick = report_body, .context = &out},
            &response));
        if (out.error) return cannot_write(path, out.error);
        if (out.misfit || response.code == 416) break;
        if (d->done == d->size && response.outcome != BXI_HTTP_STOPPED) break;
        if (response.outcome == BXI_HTTP_ANSWERED && response.code / 100 == 2) {
            response.outcome = BXI_HTTP_BROKEN;
            (void)snprintf(response.reason, sizeof response.reason,
                           "it was cut off at %" PRIu64 " of %" PRIu64 " bytes", d->done, d->size);
        }
        if (d->done > furthest) {
            furthest = d->done;
            failures = 0;
        }
        BXI_TRY(back_off(d, &response, failures));
    }
    return BX_OK;
}

bx_status bxi_download_into(bxi_download *download, int descriptor, const char *path) {
    off_t kept = lseek(descriptor, 0, SEEK_END);
    if (kept < 0) return cannot_write(path, errno);
    download->done = (uint64_t)kept < download->size ? (uint64_t)kept : download->size;
    /* The bytes kept from before may be the bad ones, so a mismatch earns one try from the start. */
    for (int pass = 0; pass < 2; pass++) {
        bool matches = false;
        BXI_TRY(fill(download, descriptor, path));
        BXI_TRY(bxi_download_matches(download, descriptor, path, &matches));
        if (matches && fsync(descriptor) != 0) return cannot_write(path, errno);
        if (matches) return report(download) ? BX_OK : cancelled(download);
        if (ftruncate(descriptor, 0) != 0) return cannot_write(path, errno);
        download->done = 0;
    }
    return give_up(download, "twice it did not match its published size and hash");
}
