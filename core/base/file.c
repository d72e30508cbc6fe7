#include "core/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_SIZE 65536

static lpsd_code file_drain(int fd, uint64_t limit, struct bytes *content, struct fault *fault)
{
    struct stat about;
    uint64_t known = fstat(fd, &about) == 0 && S_ISREG(about.st_mode) ? (uint64_t)about.st_size : 0;
    while (known <= limit && content->size <= limit) {
        if (!bytes_reserve(content, (content->size ? 0 : known) + READ_SIZE))
            return fault_set(fault, LPSD_NO_MEMORY, "no memory to read it");
        ssize_t got = read(fd, bytes_end(content), content->capacity - content->size);
        if (got == 0)
            return LPSD_OK;
        if (got < 0 && errno != EINTR)
            return fault_errno(fault, LPSD_INVALID_ARGUMENT, "cannot read it");
        content->size += got < 0 ? 0 : (size_t)got;
    }
    return fault_set(fault, LPSD_INVALID_ARGUMENT, "it is longer than %" PRIu64 " bytes", limit);
}

lpsd_code file_read(const char *path, uint64_t limit, struct bytes *content, struct fault *fault)
{
    *content = (struct bytes){0};
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (fd < 0)
        return fault_errno(fault, LPSD_INVALID_ARGUMENT, "cannot open it");
    lpsd_code code = file_drain(fd, limit, content, fault);
    if (path)
        close(fd);
    return code;
}
