#!/usr/bin/env bash
# usage: debian-root.sh SUITE FOLDER
# Makes a bare Debian root of a suite, such as bookworm, with apt and no compiler. A root that is
# already there is kept, so work on a copy. DEBIAN_MIRROR replaces debootstrap's default mirror.
set -euo pipefail

if (($# != 2)); then
    echo "usage: $0 SUITE FOLDER" >&2
    exit 2
fi
suite=$1 root=${2%/}
unfinished=$root.unfinished

if [[ -e $root ]]; then
    grep -qsx "VERSION_CODENAME=$suite" "$root/usr/lib/os-release" && exit 0
    echo "$root exists, and is not a root of Debian $suite." >&2
    exit 1
fi
if ((EUID != 0)); then
    echo "Only root can make a Debian root." >&2
    exit 1
fi

echo "Bootstrapping Debian $suite into $root"
rm -rf --one-file-system "$unfinished"
mkdir -p "$unfinished"
# In a mount namespace of its own, an interrupted debootstrap leaves no /proc mounted in the root.
if ! unshare --mount debootstrap --variant=minbase "$suite" "$unfinished" \
    ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >"$root.log" 2>&1; then
    tail -n 20 "$root.log" >&2
    exit 1
fi
rm -f "$root.log" "$unfinished"/var/cache/apt/archives/*.deb
mv "$unfinished" "$root"
