/* Regions and events that are not what their owner says. A child process plays that owner. */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/checks.h"

#define HONEST_SIZE ((size_t)2 << 20)
#define CLAIMED_SIZE ((size_t)1 << 30)
#define MARK UINT32_C(0x600dda7a)

struct share_packet {
    struct gpu_share share;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
};

static void packet_prepare(struct share_packet *packet)
{
    packet->part = (struct iovec){&packet->share, sizeof packet->share};
    packet->message = (struct msghdr){.msg_iov = &packet->part,
                                      .msg_iovlen = 1,
                                      .msg_control = packet->control,
                                      .msg_controllen = sizeof packet->control};
}

static void offer(int channel, int index)
{
    struct gpu *gpu;
    struct gpu_memory *memory;
    struct share_packet packet = {0};
    CHECK_GPU(gpu_shared(index, &gpu, &rig.fault));
    CHECK_GPU(gpu_memory_new(gpu, HONEST_SIZE, &memory, &rig.fault));
    CHECK_GPU(gpu_memory_export(memory, &packet.share, &rig.fault));
    if (index == 0)
        rig_copy(gpu_memory_data(memory), &(uint32_t){MARK}, sizeof(uint32_t));
    packet_prepare(&packet);
    struct cmsghdr *rights = CMSG_FIRSTHDR(&packet.message);
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &packet.share.fd, sizeof(int));
    if (packet.share.fd < 0)
        packet.message.msg_controllen = 0;
    CHECK(sendmsg(channel, &packet.message, 0) == sizeof packet.share);
}

static struct gpu_share receive(int channel)
{
    struct share_packet packet = {0};
    packet_prepare(&packet);
    CHECK(recvmsg(channel, &packet.message, 0) == sizeof packet.share);
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&packet.message);
    if (rights)
        memcpy(&packet.share.fd, CMSG_DATA(rights), sizeof(int));
    return packet.share;
}

static int count_gpus(void)
{
    int count = 0;
    CHECK_CUDA(driver.cuDeviceGetCount(&count));
    return count;
}

static _Noreturn void own_regions(int channel)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    rig_open();
    offer(channel, 0);
    if (count_gpus() > 1)
        offer(channel, 1);
    char nothing;
    _exit(read(channel, &nothing, 1) != 0);
}

static void expect_refusal(struct gpu_share share, const char *cause)
{
    struct gpu_memory *memory;
    lpsd_code code = gpu_memory_import(rig.gpu, &share, &memory, &rig.fault);
    if (code != LPSD_INVALID_ARGUMENT || !strstr(rig.fault.message, cause))
        FAIL("expected a refusal with \"%s\", and got %s: %s", cause, code_name(code),
             code ? rig.fault.message : "");
}

static void try_lies(struct gpu_share honest, int channel)
{
    struct gpu_share lie = honest;
    lie.size = CLAIMED_SIZE;
    expect_refusal(lie, "1073741824");
    lie.size = honest.size + 1;
    expect_refusal(lie, "size");
    lie.size = UINT64_MAX;
    expect_refusal(lie, "18446744073709551615");

    lie = honest;
    lie.uuid[0] ^= 1;
    expect_refusal(lie, "but the daemon serves");

    lie = honest;
    lie.fd = channel;
    memset(lie.handle, 0, sizeof lie.handle);
    expect_refusal(lie, honest.kind == GPU_SHARE_HANDLE ? "handle" : "descriptor");
    struct gpu_event *event;
    CHECK(gpu_event_import(rig.gpu, lie.handle, &event, &rig.fault) == LPSD_INVALID_ARGUMENT);

    if (count_gpus() > 1) {
        lie = receive(channel);
        memcpy(lie.uuid, honest.uuid, sizeof lie.uuid);
        expect_refusal(lie, "the CUDA region");
    }
}

void check_bad_regions(void)
{
    int channel[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) == 0);
    pid_t owner = fork();
    CHECK(owner >= 0);
    close(channel[owner ? 1 : 0]);
    if (!owner)
        own_regions(channel[1]);

    rig_open();
    struct gpu_share honest = receive(channel[0]);
    try_lies(honest, channel[0]);

    struct gpu_memory *memory;
    uint32_t mark = 0;
    CHECK(!gpu_is_lost(rig.gpu));
    CHECK_GPU(gpu_memory_import(rig.gpu, &honest, &memory, &rig.fault));
    rig_copy(&mark, gpu_memory_data(memory), sizeof mark);
    CHECK(mark == MARK);
    gpu_memory_free(memory);

    int status = -1;
    close(channel[0]);
    CHECK(waitpid(owner, &status, 0) == owner && status == 0);
}
