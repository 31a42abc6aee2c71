#include "io/mock_hub.h"

#include "support/test.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static bool send_text(int peer, const char *text) {
    return send(peer, text, strlen(text), MSG_NOSIGNAL) >= 0;
}

static void wait_for_hangup(int peer) {
    char byte;
    while (recv(peer, &byte, 1, 0) > 0) continue;
}

static void send_body(int peer, const mock_answer *answer, long size) {
    if (answer->body) {
        (void)send(peer, answer->body, answer->body_size, MSG_NOSIGNAL);
        return;
    }
    char block[8192];
    memset(block, answer->corrupt ? 'b' : 'a', sizeof block);
    for (long rest = answer->cut_after ? answer->cut_after : size; rest > 0;) {
        ssize_t sent =
            send(peer, block, rest < (long)sizeof block ? (size_t)rest : sizeof block, MSG_NOSIGNAL);
        if (sent < 0) return;
        rest -= sent;
    }
}

static void respond(int peer, const char *request, const mock_answer *answer) {
    const char *range = answer->ignores_range ? NULL : strstr(request, "Range: bytes=");
    long from = range ? strtol(range + strlen("Range: bytes="), NULL, 10) : 0;
    int status = answer->location ? 302 : answer->status ? answer->status : range ? 206 : 200;
    long size = answer->body ? (long)answer->body_size : status / 100 == 2 ? MOCK_SIZE - from : 0;
    char head[1024], extra[256] = "";
    if (answer->location) (void)snprintf(extra, sizeof extra, "Location: %s\r\n", answer->location);
    if (status == 206)
        (void)snprintf(extra, sizeof extra, "Content-Range: bytes %ld-%d/%d\r\n", from, MOCK_SIZE - 1,
                       MOCK_SIZE);
    (void)snprintf(head, sizeof head,
                   "HTTP/1.1 %d Mock\r\nConnection: close\r\nContent-Length: %ld\r\n%s%s\r\n", status, size,
                   extra,
                   answer->headers ? answer->headers
                                   : "ETag: \"" MOCK_SHA256 "\"\r\nX-Repo-Commit: " MOCK_COMMIT "\r\n");
    (void)usleep(1000 * (useconds_t)answer->delay_ms);
    bool silent = answer->stalls && !answer->cut_after;
    if (!silent && send_text(peer, head) && strncmp(request, "GET", 3) == 0) send_body(peer, answer, size);
    if (answer->stalls) wait_for_hangup(peer);
}

static void *serve(void *context) {
    mock_hub *hub = context;
    while (hub->count < MOCK_MOST_REQUESTS) {
        int peer = accept4(hub->socket, NULL, NULL, SOCK_CLOEXEC), index = hub->count;
        if (peer < 0) break;
        char *request = hub->requests[index];
        for (ssize_t got = 1; got > 0 && !strstr(request, "\r\n\r\n");)
            got = recv(peer, request + strlen(request), sizeof hub->requests[0] - 1 - strlen(request), 0);
        hub->count++;
        respond(peer, request, &hub->script[index]);
        /* A process that was forked meanwhile has the socket too. */
        (void)shutdown(peer, SHUT_RDWR);
        (void)close(peer);
    }
    return NULL;
}

void mock_hub_bind(mock_hub *hub) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    hub->socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(hub->socket >= 0 && bind(hub->socket, (struct sockaddr *)&address, size) == 0);
    require(getsockname(hub->socket, (struct sockaddr *)&address, &size) == 0);
    (void)snprintf(hub->url, sizeof hub->url, "http://127.0.0.1:%d", ntohs(address.sin_port));
}

void mock_hub_start(mock_hub *hub) {
    if (!*hub->url) mock_hub_bind(hub);
    require(listen(hub->socket, MOCK_MOST_REQUESTS) == 0);
    require(pthread_create(&hub->thread, NULL, serve, hub) == 0);
}

void mock_hub_stop(mock_hub *hub) {
    (void)shutdown(hub->socket, SHUT_RDWR);
    require(pthread_join(hub->thread, NULL) == 0);
    (void)close(hub->socket);
}
