/* Single HTTP requests through libcurl, which is loaded on first use. Redirects are left to the caller. */
#ifndef BORAX_HUB_HTTP_H
#define BORAX_HUB_HTTP_H

#include <borax/base.h>

typedef enum bxi_http_outcome {
    BXI_HTTP_ANSWERED,
    BXI_HTTP_UNREACHABLE, /* no such host, no connection, or no trust: trying again at once will not help */
    BXI_HTTP_BROKEN,      /* cut off or stalled */
    BXI_HTTP_STOPPED,     /* by a callback */
} bxi_http_outcome;

/* The headers that the hub uses; empty if absent or too long. */
typedef enum bxi_http_header {
    BXI_ETAG,
    BXI_CONTENT_LENGTH,
    BXI_CONTENT_RANGE,
    BXI_RATE_LIMIT,
    BXI_LINKED_ETAG,
    BXI_LINKED_SIZE,
    BXI_REPO_COMMIT,
    BXI_HEADER_COUNT,
} bxi_http_header;

typedef struct bxi_http_response {
    bxi_http_outcome outcome;
    long code;
    double retry_after;   /* the seconds that a Retry-After header, of either form, asks for; otherwise 0 */
    const char *location; /* a redirect's absolute target, valid until the next request; otherwise NULL */
    char headers[BXI_HEADER_COUNT][128];
    char reason[256]; /* unless answered */
} bxi_http_response;

typedef struct bxi_http_request {
    const char *url;
    const char *token; /* or NULL */
    uint64_t from;     /* the first byte wanted */
    double stall_seconds;
    /* Receives the body of a 2xx answer. NULL makes it a HEAD request. Both return false to stop. */
    bool (*receive)(void *context, const bxi_http_response *response, const char *data, size_t bytes);
    bool (*tick)(void *context);
    void *context;
} bxi_http_request;

/* Keeps connections open between requests. */
typedef struct bxi_http bxi_http;

bx_status bxi_http_open(bxi_http **client);
void bxi_http_close(bxi_http *client);
void bxi_http_send(bxi_http *client, const bxi_http_request *request, bxi_http_response *response);

/* Seconds on a clock that only goes forward. */
double bxi_http_clock(void);

#endif
