#include "clients/lpsctl/watching/doctor_socket.h"

#include <errno.h>
#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "lpsd.h"

#define PATH_SIZE sizeof(((struct sockaddr_un *)NULL)->sun_path)
#define PERMISSION_BITS 0777

static void advise_start(struct finding *finding, const char *path)
{
    if (strcmp(path, LPSD_DEFAULT_SOCKET) == 0)
        finding_advise(finding, "run `systemctl enable --now lpsd.socket`, or point --socket or "
                                "LPSD_SOCKET at a daemon that runs elsewhere");
    else
        finding_advise(finding, "start the daemon with `lpsd --socket %s`, or correct the path",
                       path);
}

/* `group_bit` is the permission that the file's group would need. */
static void denial_explain(struct finding *finding, const char *path, const struct stat *about,
                           mode_t group_bit)
{
    const struct passwd *owner = getpwuid(about->st_uid);
    const struct group *group = getgrgid(about->st_gid);
    finding_set(finding, VERDICT_FAILED, "user %u may not use %s (owner %s, group %s, mode %04o)",
                (unsigned)geteuid(), path, owner ? owner->pw_name : "unknown",
                group ? group->gr_name : "unknown", (unsigned)(about->st_mode & PERMISSION_BITS));
    if (group && about->st_gid != 0 && (about->st_mode & group_bit))
        finding_advise(finding, "join the group with `usermod -aG %s USER`, and log in again",
                       group->gr_name);
    else if (S_ISDIR(about->st_mode))
        finding_advise(finding, "let this user enter the folder, or move the socket");
    else
        finding_advise(finding, "run as its owner, or start lpsd with --socket-group and a group "
                                "of this user's");
}

/* The first folder on the way that can be examined is the one that cannot be entered. */
static void folder_explain(struct finding *finding, const char *path)
{
    char copy[PATH_SIZE];
    snprintf(copy, sizeof copy, "%s", path);
    char *folder = copy;
    struct stat about;
    do {
        folder = dirname(folder);
        if (stat(folder, &about) == 0) {
            denial_explain(finding, folder, &about, S_IXGRP);
            return;
        }
    } while (strlen(folder) > 1);
}

/* The errno of a plain connection, or 0. */
static int socket_try(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    int error = connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ? 0 : errno;
    close(fd);
    return error;
}

static void refusal_advise(struct finding *finding, lpsd_code code)
{
    if (code == LPSD_DENIED)
        finding_advise(finding, "add user %u to the daemon's allowed_uids", (unsigned)geteuid());
    else if (code == LPSD_BUSY)
        finding_advise(finding, "raise the daemon's max_clients, or end some clients");
    else if (code == LPSD_TIMEOUT)
        finding_advise(finding, "the socket is open but nothing answers: the daemon is stopped, "
                                "stuck or out of descriptors; see its log, and restart it");
    else if (code == LPSD_PROTOCOL_ERROR || code == LPSD_UNSUPPORTED)
        finding_advise(finding, "check that it is lpsd that listens there, and upgrade the older "
                                "of lpsd and lpsctl");
    else
        finding_advise(finding, "see the daemon's log (`journalctl -u lpsd` under systemd)");
}

static void socket_explain(struct finding *finding, const char *path, const struct stat *about,
                           lpsd_code code)
{
    int error = socket_try(path);
    if (error == EACCES) {
        denial_explain(finding, path, about, S_IWGRP);
    } else if (error == ECONNREFUSED) {
        finding_set(finding, VERDICT_FAILED, "nothing listens on %s; a daemon left it behind",
                    path);
        advise_start(finding, path);
    } else if (error == EPROTOTYPE) {
        finding_set(finding, VERDICT_FAILED, "%s is not a sequential-packet socket", path);
        finding_advise(finding, "it belongs to another program, or a socket unit has ListenStream "
                                "where lpsd needs ListenSequentialPacket");
    } else {
        refusal_advise(finding, code);
    }
}

void socket_diagnose(struct finding *finding, const char *path, const struct fault *failure)
{
    finding_set(finding, VERDICT_FAILED, "%s", failure->message);
    struct stat about;
    if (strlen(path) >= PATH_SIZE) {
        finding_advise(finding, "choose a path of at most %zu bytes", PATH_SIZE - 1);
    } else if (stat(path, &about) != 0) {
        if (errno == EACCES) {
            folder_explain(finding, path);
            return;
        }
        finding_set(finding, VERDICT_FAILED, "%s: %s", path, strerror(errno));
        advise_start(finding, path);
    } else if (!S_ISSOCK(about.st_mode)) {
        finding_set(finding, VERDICT_FAILED, "%s is a %s, not a socket", path,
                    S_ISDIR(about.st_mode) ? "folder" : "file");
        finding_advise(finding, "name the socket itself; in a container, mount the folder that "
                                "holds it");
    } else {
        socket_explain(finding, path, &about, failure->code);
    }
}
