#!/usr/bin/env bash
# usage: boot.sh [ROOT FILES]
# Boots ROOT with no network, and with the folder FILES as /mnt, until SIGTERM. What the guest
# writes is kept in memory and lost. Without arguments it only tries the cgroup, the namespaces and
# the mounts that a boot needs.
set -euo pipefail

if [[ ${1-} != --inside ]]; then
    hierarchy=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET) ||
        { echo "no cgroup2 file system is mounted" >&2 && false; }
    cgroup=$hierarchy$(sed -n 's/^0:://p' /proc/self/cgroup)/lpsd-guest-$$
    mkdir "$cgroup"
    (
        echo 0 >"$cgroup/cgroup.procs"
        exec unshare --cgroup --pid --mount-proc --kill-child "$0" --inside "$@"
    ) &
    trap 'kill -KILL $!' TERM INT HUP
    status=0
    wait $! || status=$?
    while grep -q 'populated 1' "$cgroup/cgroup.events"; do sleep 0.05; done
    find "$cgroup" -depth -type d -delete
    exit "$status"
fi

# systemd-nspawn sees only the guest's cgroup, as a whole unified hierarchy, and a /run of its own.
# So it behaves alike on every host, with or without systemd, and leaves nothing there.
root=$(realpath "${2-$(dirname "$0")}")
mount -t tmpfs tmpfs /sys/fs/cgroup
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mkdir /run/{upper,work,root}
mount -t overlay overlay -o "lowerdir=$root,upperdir=/run/upper,workdir=/run/work" /run/root
(($# > 1)) || exec unshare --net --uts --ipc mknod /run/null c 1 3

# The guest's systemd needs bpf() to enforce a unit's DevicePolicy and IPAddressDeny.
exec systemd-nspawn --quiet --boot --directory /run/root --machine lpsd-guest --register no \
    --keep-unit --private-network --link-journal no --console read-only --bind-ro "$3:/mnt" \
    --system-call-filter bpf
