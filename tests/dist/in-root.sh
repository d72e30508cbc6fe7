#!/usr/bin/env bash
# usage: in-root.sh ROOT PYTHON FILES COMMAND...
# Runs a command as nobody in a read-only view of ROOT, with no network and an empty /tmp. The
# folder PYTHON is at /opt there, and FILES at /mnt.
set -euo pipefail

if (($$ != 1)); then
    exec unshare --mount --net --pid --fork --kill-child "$0" "$@"
fi
root=$1 python=$2 files=$3
shift 3

mount --bind -o ro "$root" "$root"
mount --bind -o ro "$python" "$root/opt"
mount --bind -o ro "$files" "$root/mnt"
mount --rbind /dev "$root/dev"
mount -t proc proc "$root/proc"
mount -t tmpfs tmpfs "$root/tmp"
exec chroot --userspec nobody:nogroup "$root" env -i PATH=/usr/bin:/bin HOME=/tmp "$@"
