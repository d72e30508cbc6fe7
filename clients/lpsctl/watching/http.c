#include "clients/lpsctl/watching/http.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <netdb.h>
#include <signal.h>
#include <unistd.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/base/waiting.h"

#define LOOPBACK "127.0.0.1"
#define MAX_REQUEST_BYTES 8192
#define IDLE_SECONDS 10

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

static void url_print(int listener, const char *path)
{
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    getsockname(listener, (struct sockaddr *)&bound, &size);
    getnameinfo((struct sockaddr *)&bound, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    printf(bound.ss_family == AF_INET6 ? "serving http://[%s]:%s%s\n" : "serving http://%s:%s%s\n",
           host, port, path);
    fflush(stdout);
}

static void page_send(struct evhttp_request *request, void *context)
{
    const struct http_page *page = context;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    enum evhttp_cmd_type method = evhttp_request_get_command(request);
    if (method != EVHTTP_REQ_GET && method != EVHTTP_REQ_HEAD) {
        evhttp_add_header(headers, "Allow", "GET, HEAD");
        evhttp_send_reply(request, HTTP_BADMETHOD, NULL, NULL);
        return;
    }
    char *body = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&body, &size);
    if (stream && method == EVHTTP_REQ_GET)
        page->print(page->context, stream);
    bool made = stream && fclose(stream) == 0 &&
                evbuffer_add(evhttp_request_get_output_buffer(request), body, size) == 0;
    free(body);
    evhttp_add_header(headers, "Content-Type", page->content_type);
    evhttp_send_reply(request, made ? HTTP_OK : HTTP_INTERNAL, NULL, NULL);
}

static void loop_stop_on_signal(evutil_socket_t signals, short events, void *loop)
{
    (void)events;
    if (signals_take_stop(signals))
        event_base_loopbreak(loop);
}

static lpsd_code server_run(struct event_base *loop, struct evhttp *server, const char *address,
                            const struct http_page *page, struct fault *fault)
{
    struct addrinfo *found;
    TRY(address_resolve(address, &found, fault));
    struct evconnlistener *listener = evconnlistener_new_bind(
        loop, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
        SOMAXCONN, found->ai_addr, (int)found->ai_addrlen);
    freeaddrinfo(found);
    if (!listener || !evhttp_bind_listener(server, listener) ||
        evhttp_set_cb(server, page->path, page_send, (void *)page) != 0)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot listen on %s", address);
    evhttp_set_max_headers_size(server, MAX_REQUEST_BYTES);
    evhttp_set_max_body_size(server, MAX_REQUEST_BYTES);
    evhttp_set_timeout(server, IDLE_SECONDS);
    url_print(evconnlistener_get_fd(listener), page->path);
    (void)signal(SIGPIPE, SIG_IGN); /* libevent writes to peers that may have gone */
    return event_base_dispatch(loop) == 0
               ? LPSD_OK
               : fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot wait for requests");
}

lpsd_code http_serve(const char *address, const struct http_page *page, struct fault *fault)
{
    int signals;
    TRY(signals_open(&signals, fault));
    struct event_base *loop = event_base_new();
    struct evhttp *server = loop ? evhttp_new(loop) : NULL;
    struct event *stop =
        server ? event_new(loop, signals, EV_READ | EV_PERSIST, loop_stop_on_signal, loop) : NULL;
    lpsd_code code = stop && event_add(stop, NULL) == 0
                         ? server_run(loop, server, address, page, fault)
                         : fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot start the server");
    if (stop)
        event_free(stop);
    if (server)
        evhttp_free(server);
    if (loop)
        event_base_free(loop);
    close(signals);
    return code;
}
