#!/usr/bin/env bash
# usage: build.sh ROOT FOLDER
# Turns the files that `make install` put under ROOT into a package in FOLDER.
set -euo pipefail
umask 022

root=$1
here=$(dirname "$0")
control=$root/DEBIAN
doc=$root/usr/share/doc/lpsd
architecture=$(dpkg --print-architecture)
package=$2/lpsd_${VERSION:?}_$architecture.deb
maintainer=${DEB_MAINTAINER:-$(git log -1 --format='%an <%ae>' 2>/dev/null || echo "lpsd <root@localhost>")}
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

mapfile -t binaries < <(find "$(realpath "$root")" -type f \
    \( -path '*/usr/bin/*' -o -name lpsd-grammar -o -name '*.so' -o -name '*.so.*' \))
strip --strip-unneeded --remove-section=.comment "${binaries[@]}"

install -D -m 644 packaging/lpsd.json "$root/etc/lpsd/lpsd.json"
license=$root/usr/libexec/lpsd/llguidance/LICENSE
# A nanopb from outside Debian has no such file, and its licence asks for no text beside a binary.
nanopb=/usr/share/doc/libnanopb-dev/copyright
{
    cat "$here/copyright"
    [[ ! -f $nanopb ]] || sed -n '/^License: Zlib/I,/^$/p' "$nanopb"
    echo "/usr/libexec/lpsd/llguidance is the llguidance engine, as its makers publish it, under this licence:"
    echo
    cat "$license"
} >"$doc/copyright"
rm "$license"
printf 'lpsd (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' "$VERSION" \
    "$VERSION" "$maintainer" "$(date -uR -d "@$SOURCE_DATE_EPOCH")" >"$doc/changelog"
gzip -9n "$doc/changelog" "$root"/usr/share/man/man*/*

install -d "$control"
install -m 755 "$here"/{postinst,prerm,postrm} "$control"
echo /etc/lpsd/lpsd.json >"$control/conffiles"
echo "activate-noawait ldconfig" >"$control/triggers"
echo "liblpsd ${SOVERSION:?} lpsd (>= $VERSION)" >"$control/shlibs"
(cd "$root" && find . -type f ! -path './DEBIAN/*' ! -path './etc/*' -printf '%P\0' | sort -z |
    xargs -0 md5sum) >"$control/md5sums"

# dpkg-shlibdeps insists on a source package around it.
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
install -D /dev/null "$source/debian/control"
libraries=$(cd "$source" && dpkg-shlibdeps -O -xlpsd --warnings=0 "${binaries[@]}")

cat - "$here/description" >"$control/control" <<END
Package: lpsd
Version: $VERSION
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $(du -sk --exclude=DEBIAN "$root" | cut -f1)
Depends: ${libraries#*=}, systemd-standalone-sysusers | systemd | systemd-sysusers
Section: science
Priority: optional
END
dpkg-deb --root-owner-group -z3 --build "$root" "$package" >/dev/null
echo "Built $package"
