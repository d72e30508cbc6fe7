#!/usr/bin/env bash
# usage: prepare.sh BARE_ROOT ROOT PACKAGE...
# Makes ROOT a copy of a bare root that can boot. What the packages depend on is only downloaded,
# so that the guest, which has no network, installs just what they declare.
set -euo pipefail

bare=$1 root=$2
shift 2

apt_get() {
    DEBIAN_FRONTEND=noninteractive chroot "$root" apt-get -qq --no-install-recommends "$@" >/dev/null
}

if [[ ! $root/.prepared -nt $0 ]]; then
    echo "Installing systemd into $root"
    rm -rf --one-file-system "$root"
    mkdir -p "$root"
    cp -a "$bare/." "$root"
    apt_get update
    apt_get install systemd dbus sudo 2>"$root/install.log" || { cat "$root/install.log" >&2 && false; }
    echo localhost >"$root/etc/hostname"
    echo 127.0.0.1 localhost >"$root/etc/hosts"
    touch "$root/.prepared"
fi

for package; do
    needs=$(dpkg-deb --field "$package" Depends)
    # The lists of packages may have grown old since the root was made.
    apt_get satisfy --download-only "$needs" ||
        { apt_get update && apt_get satisfy --download-only "$needs"; }
done
