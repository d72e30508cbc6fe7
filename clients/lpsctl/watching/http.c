#include "clients/lpsctl/watching/http.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/base/waiting.h"
#include "clients/lpsctl/watching/http_request.h"
#include "core/base/clock.h"

#define LOOPBACK "127.0.0.1"
#define MAX_PEERS 64
#define PEER_PATIENCE_NS (10 * NS_PER_S)
#define ACCEPT_PAUSE_NS (100 * NS_PER_MS)

/* A peer is read, answered, and then drained: closing with bytes unread would reset the
 * connection, and could take the answer with it. */
struct peer {
    int fd; /* -1 for a free place */
    uint64_t deadline;
    char request[HTTP_MAX_REQUEST_SIZE];
    size_t received;
    char *reply;
    size_t reply_size;
    size_t sent;
};

struct server {
    const struct http_page *page;
    int listener;
    int signals;
    uint64_t accept_from;
    char *body; /* shared by the requests of one round, so a slow page is waited for once */
    size_t body_size;
    struct peer peers[MAX_PEERS];
};

static lpsd_code address_resolve(const char *address, struct addrinfo **found, struct fault *fault)
{
    const char *colon = strrchr(address, ':');
    const char *port = colon ? colon + 1 : address;
    char host[NI_MAXHOST] = LOOPBACK;
    if (colon && colon > address && strncmp(address, "localhost:", strlen("localhost:")) != 0) {
        int brackets = address[0] == '[' && colon[-1] == ']';
        snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * brackets,
                 address + brackets);
    }
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                             .ai_socktype = SOCK_STREAM};
    if (!*port || port[strspn(port, "0123456789")] || strtoull(port, NULL, 10) > UINT16_MAX ||
        getaddrinfo(host, port, &hints, found) != 0)
        return refuse(fault, "--listen is '%s'; it must be PORT, IP:PORT or [IPv6]:PORT", address);
    return LPSD_OK;
}

static void server_announce(const struct server *server)
{
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    getsockname(server->listener, (struct sockaddr *)&bound, &size);
    getnameinfo((struct sockaddr *)&bound, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    printf(bound.ss_family == AF_INET6 ? "serving http://[%s]:%s%s\n" : "serving http://%s:%s%s\n",
           host, port, server->page->path);
    fflush(stdout);
}

static lpsd_code server_listen(struct server *server, const char *address, struct fault *fault)
{
    struct addrinfo *found;
    TRY(address_resolve(address, &found, fault));
    lpsd_code code = LPSD_OK;
    server->listener = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (server->listener < 0 ||
        setsockopt(server->listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(server->listener, found->ai_addr, found->ai_addrlen) != 0 ||
        listen(server->listener, SOMAXCONN) != 0)
        code = fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot listen on %s", address);
    freeaddrinfo(found);
    return code;
}

static void peer_close(struct peer *peer)
{
    if (peer->fd >= 0)
        close(peer->fd);
    free(peer->reply);
    *peer = (struct peer){.fd = -1};
}

/* With no place free the oldest peer gives way, so idle connections cannot lock scrapers out. */
static void server_accept(struct server *server)
{
    struct peer *oldest = server->peers;
    for (struct peer *peer = server->peers; peer < server->peers + MAX_PEERS; peer++)
        if (peer->deadline < oldest->deadline)
            oldest = peer;
    int fd = accept4(server->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED)
            server->accept_from = clock_after(ACCEPT_PAUSE_NS);
        return;
    }
    peer_close(oldest);
    oldest->fd = fd;
    oldest->deadline = clock_after(PEER_PATIENCE_NS);
}

static bool server_render(struct server *server)
{
    if (server->body)
        return true;
    FILE *stream = open_memstream(&server->body, &server->body_size);
    if (!stream)
        return false;
    server->page->print(server->page->context, stream);
    return fclose(stream) == 0;
}

static bool peer_answer(struct peer *peer, const struct http_request *request,
                        struct server *server)
{
    const char *refusal = request->refusal;
    if (!refusal && !server_render(server))
        return false;
    const char *body = refusal ? refusal : server->body;
    int size =
        asprintf(&peer->reply,
                 "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
                 "Allow: GET, HEAD\r\nConnection: close\r\n\r\n%s",
                 refusal ? refusal : "200 OK", refusal ? "text/plain" : server->page->content_type,
                 strlen(body), request->head ? "" : body);
    if (size < 0)
        peer->reply = NULL;
    peer->reply_size = (size_t)size;
    peer->deadline = clock_after(PEER_PATIENCE_NS);
    return size >= 0;
}

static bool peer_is_writing(const struct peer *peer)
{
    return peer->reply && peer->sent < peer->reply_size;
}

/* These return false when the peer is done with. */
static bool peer_write(struct peer *peer)
{
    ssize_t put =
        send(peer->fd, peer->reply + peer->sent, peer->reply_size - peer->sent, MSG_NOSIGNAL);
    if (put < 0)
        return errno == EAGAIN;
    peer->sent += (size_t)put;
    return peer_is_writing(peer) || shutdown(peer->fd, SHUT_WR) == 0;
}

static bool peer_read(struct peer *peer, struct server *server)
{
    if (peer->reply)
        peer->received = 0;
    ssize_t got =
        recv(peer->fd, peer->request + peer->received, sizeof peer->request - peer->received, 0);
    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    if (peer->reply)
        return true;
    peer->received += (size_t)got;
    struct http_request request;
    if (!http_request_parse(peer->request, peer->received, server->page->path, &request))
        return true;
    return peer_answer(peer, &request, server) && peer_write(peer);
}

/* Waits for events and handles them. False once a signal asks for a stop. */
static bool server_round(struct server *server)
{
    bool accepting = clock_now() >= server->accept_from;
    uint64_t wake = accepting ? NO_DEADLINE : server->accept_from;
    struct pollfd sources[2 + MAX_PEERS] = {{server->signals, POLLIN, 0},
                                            {accepting ? server->listener : -1, POLLIN, 0}};
    struct pollfd *peer_sources = sources + 2;
    for (size_t i = 0; i < MAX_PEERS; i++) {
        const struct peer *peer = &server->peers[i];
        peer_sources[i] = (struct pollfd){peer->fd, peer_is_writing(peer) ? POLLOUT : POLLIN, 0};
        if (peer->fd >= 0 && peer->deadline < wake)
            wake = peer->deadline;
    }
    poll(sources, COUNT_OF(sources), poll_timeout(wake));

    uint64_t now = clock_now();
    for (size_t i = 0; i < MAX_PEERS; i++) {
        struct peer *peer = &server->peers[i];
        bool alive = !peer_sources[i].revents ||
                     (peer_is_writing(peer) ? peer_write(peer) : peer_read(peer, server));
        if (peer->fd >= 0 && (!alive || now >= peer->deadline))
            peer_close(peer);
    }
    free(server->body);
    server->body = NULL;
    if (sources[1].revents)
        server_accept(server);
    return !(sources[0].revents && signals_take_stop(server->signals));
}

lpsd_code http_serve(const char *address, const struct http_page *page, struct fault *fault)
{
    struct server *server = calloc(1, sizeof *server);
    if (!server)
        return out_of_memory(fault);
    server->page = page;
    server->listener = server->signals = -1;
    for (size_t i = 0; i < MAX_PEERS; i++)
        server->peers[i].fd = -1;

    lpsd_code code = signals_open(&server->signals, fault);
    if (code == LPSD_OK)
        code = server_listen(server, address, fault);
    if (code == LPSD_OK) {
        server_announce(server);
        while (server_round(server))
            continue;
    }
    for (size_t i = 0; i < MAX_PEERS; i++)
        peer_close(&server->peers[i]);
    if (server->listener >= 0)
        close(server->listener);
    if (server->signals >= 0)
        close(server->signals);
    free(server);
    return code;
}
