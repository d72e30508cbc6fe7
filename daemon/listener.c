#include "daemon/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/discard.h"
#include "daemon/log.h"
#include "daemon/systemd.h"
#include "proto/wire.h"

#define LOCK_PATH_SIZE (sizeof(struct sockaddr_un) + sizeof ".lock")
#define NO_GROUP ((gid_t)-1)

static lpsd_code group_find(const char *name, gid_t *gid, struct fault *fault)
{
    *gid = NO_GROUP;
    if (!*name)
        return LPSD_OK;
    const struct group *group = getgrnam(name);
    unsigned long long number = strtoull(name, NULL, 10);
    if (group)
        *gid = group->gr_gid;
    else if (!name[strspn(name, "0123456789")] && number < NO_GROUP)
        *gid = (gid_t)number;
    else
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "socket_group is \"%s\", and there is no such group", name);
    return LPSD_OK;
}

lpsd_code listener_check(const struct config *config, struct fault *fault)
{
    struct sockaddr_un address;
    gid_t gid;
    lpsd_code code = wire_address(config->socket, &address, fault);
    return code ? code : group_find(config->socket_group, &gid, fault);
}

static int socket_option(int fd, int name)
{
    int value = -1;
    socklen_t size = sizeof value;
    (void)getsockopt(fd, SOL_SOCKET, name, &value, &size);
    return value;
}

static lpsd_code listener_inherit(struct listener *listener, unsigned long count,
                                  struct fault *fault)
{
    int fd = SYSTEMD_FIRST_FD;
    if (count != 1 || socket_option(fd, SO_DOMAIN) != AF_UNIX ||
        socket_option(fd, SO_TYPE) != SOCK_SEQPACKET || socket_option(fd, SO_ACCEPTCONN) != 1)
        return fault_set(fault, LPSD_INVALID_ARGUMENT,
                         "socket activation must pass one listening Unix socket of type "
                         "SOCK_SEQPACKET; use one ListenSequentialPacket= line and Accept=no");
    listener->socket = fd;
    socklen_t size = sizeof listener->address - 1;
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ||
        getsockname(fd, (struct sockaddr *)&listener->address, &size) < 0)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot use the inherited socket");
    return LPSD_OK;
}

static void lock_path(const struct listener *listener, char path[LOCK_PATH_SIZE])
{
    (void)snprintf(path, LOCK_PATH_SIZE, "%s.lock", listener->address.sun_path);
}

static lpsd_code already_served(const char *path, struct fault *fault)
{
    return fault_set(fault, LPSD_BUSY, "another daemon is already serving %s", path);
}

static lpsd_code lock_take(struct listener *listener, struct fault *fault)
{
    char path[LOCK_PATH_SIZE];
    lock_path(listener, path);
    /* /run/lpsd is gone after each boot. The socket's mode decides who connects, not the umask. */
    mode_t mask = umask(0);
    (void)mkdir(dirname(path), 0755);
    umask(mask);
    lock_path(listener, path);
    for (;;) {
        int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
        if (fd < 0)
            return fault_errno(fault, LPSD_INTERNAL_ERROR,
                               "cannot open %s (choose another place with --socket)", path);
        if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
            lpsd_code code = errno == EWOULDBLOCK
                                 ? already_served(listener->address.sun_path, fault)
                                 : fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot lock %s", path);
            close(fd);
            return code;
        }
        /* A daemon that was leaving may have removed the file since it was opened. */
        struct stat held;
        struct stat named;
        if (fstat(fd, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino) {
            listener->lock = fd;
            return LPSD_OK;
        }
        close(fd);
    }
}

static void overridden_warn(const struct listener *listener, const struct config *config)
{
    bool elsewhere = strcmp(config->socket, CONFIG_DEFAULT_SOCKET) != 0 &&
                     strcmp(config->socket, listener->address.sun_path) != 0;
    if (elsewhere || config->socket_mode || *config->socket_group)
        log_warning("systemd made the socket, so socket, socket_mode and socket_group are ignored; "
                    "set them in the socket unit");
}

lpsd_code listener_claim(struct listener *listener, const struct config *config,
                         struct fault *fault)
{
    *listener = (struct listener){.socket = NO_FD, .lock = NO_FD};
    unsigned long inherited = systemd_take_sockets();
    if (inherited) {
        if (listener_inherit(listener, inherited, fault) != LPSD_OK)
            return fault->code;
        overridden_warn(listener, config);
        return LPSD_OK;
    }
    lpsd_code code = wire_address(config->socket, &listener->address, fault);
    return code ? code : lock_take(listener, fault);
}

/* The lock does not cover a socket that systemd holds, or another program's file. */
static lpsd_code stale_socket_remove(const char *path, struct fault *fault)
{
    struct stat file;
    if (lstat(path, &file) < 0)
        return LPSD_OK;
    if (!S_ISSOCK(file.st_mode))
        return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s exists, and is not a socket", path);
    int fd;
    if (wire_connect(path, 0, &fd, fault) == LPSD_OK) {
        close(fd);
        return already_served(path, fault);
    }
    if (errno == EAGAIN || errno == EPROTOTYPE)
        return already_served(path, fault);
    if (errno != ECONNREFUSED || unlink(path) < 0)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot replace the socket %s", path);
    return LPSD_OK;
}

lpsd_code listener_start(struct listener *listener, const struct config *config,
                         struct fault *fault)
{
    if (listener->socket != NO_FD)
        return LPSD_OK;
    const char *path = listener->address.sun_path;
    gid_t gid;
    lpsd_code code = group_find(config->socket_group, &gid, fault);
    if (code || (code = stale_socket_remove(path, fault)))
        return code;

    listener->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener->socket < 0 || bind(listener->socket, (const struct sockaddr *)&listener->address,
                                     sizeof listener->address) < 0)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot create the socket %s", path);
    listener->bound = true;

    /* Nobody can connect before listen(), so the umask's mode is never in force. */
    if (gid != NO_GROUP && lchown(path, (uid_t)-1, gid) < 0)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot give %s to the group %s", path,
                           config->socket_group);
    mode_t usual = gid == NO_GROUP ? 0600 : 0660;
    if (chmod(path, config->socket_mode ? (mode_t)config->socket_mode : usual) < 0 ||
        listen(listener->socket, SOMAXCONN) < 0)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot listen on %s", path);
    return LPSD_OK;
}

void listener_close(struct listener *listener)
{
    if (listener->bound)
        (void)unlink(listener->address.sun_path);
    if (listener->socket != NO_FD)
        discard_descriptor(listener->socket); /* its backlog may hold what clients passed */
    if (listener->lock != NO_FD) {
        char path[LOCK_PATH_SIZE];
        lock_path(listener, path);
        (void)unlink(path);
        close(listener->lock);
    }
    listener->bound = false;
    listener->socket = listener->lock = NO_FD;
}
