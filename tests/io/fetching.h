/* Fetching one file from a mock hub, into a cache in the test's folder. */
#ifndef BORAX_TESTS_IO_FETCHING_H
#define BORAX_TESTS_IO_FETCHING_H

#include "io/files.h"
#include "io/mock_hub.h"

#define FOLDER "home/hub/models--owner--net/"
#define SNAPSHOT FOLDER "snapshots/" MOCK_COMMIT "/"
#define BLOB FOLDER "blobs/" MOCK_SHA256
#define COMMIT_HEADER "X-Repo-Commit: " MOCK_COMMIT "\r\n"
#define LINKED_HEADERS COMMIT_HEADER "X-Linked-Etag: \"" MOCK_SHA256 "\"\r\nX-Linked-Size: 1000000\r\n"
#define QUICK(...) BX_OPTS(hub, .retry_seconds = 0.001, __VA_ARGS__)

extern char fetched_path[BX_MAX_PATH];

/* Nothing of the user's own set-up is seen, and nothing but this hub can be reached. */
void point_at(const mock_hub *hub);

/* Starts the hub, and points at it. */
void start_hub(mock_hub *hub);

/* w.bin of owner/net. NULL options retry quickly. */
bx_status fetch(const bx_hub_opts *opts);

void assert_fetched(bx_status status);
void assert_not_cached(void);

/* Whether the request with that number holds the text. */
bool asked(const mock_hub *hub, int request, const char *text);

#endif
