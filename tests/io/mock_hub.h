/* A hub on a loopback port of its own, served by a thread, that misbehaves on cue. */
#ifndef BORAX_TESTS_IO_MOCK_HUB_H
#define BORAX_TESTS_IO_MOCK_HUB_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Its one file is a million times "a", whose hashes are well known. */
#define MOCK_SIZE 1000000
#define MOCK_SHA256 "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"
#define MOCK_GIT_SHA1 "de1fbf0c2f34f67f01f355f31ed0cf7319643c5e"
#define MOCK_COMMIT "0123456789abcdef0123456789abcdef01234567"

typedef struct mock_answer {
    int status;           /* by default the file, or the range of it that was asked for */
    const char *headers;  /* whole lines, in place of those that describe the file */
    const char *location; /* makes it a redirect */
    const char *body;     /* in place of the usual file; `headers` then describes it */
    size_t body_size;
    long cut_after; /* bytes of the body, if not zero */
    bool stalls;    /* goes silent at the cut, or before the headers if there is none */
    bool ignores_range, corrupt;
    int delay_ms;
} mock_answer;

enum {
    MOCK_MOST_REQUESTS = 32
};

typedef struct mock_hub {
    mock_answer script[MOCK_MOST_REQUESTS]; /* by request; a zeroed answer is a good one */
    char url[32];
    char requests[MOCK_MOST_REQUESTS][1024];
    atomic_int count;
    int socket;
    pthread_t thread;
} mock_hub;

/* Takes a port, at which connections are refused until the hub starts. */
void mock_hub_bind(mock_hub *hub);

/* Binds first, unless that has been done. */
void mock_hub_start(mock_hub *hub);

void mock_hub_stop(mock_hub *hub);

#endif
