#!/usr/bin/env bash
# usage: licences.sh FOLDER BINARY...
# Writes to FOLDER the licence of each system library that a wheel of these binaries will carry.
# A BINARY that ends in .a is a library that was linked statically.
set -euo pipefail

licence_files() {
    local library=$1 owner
    if owner=$(dpkg-query --search "*/$(basename "$(realpath "$library")")" 2>/dev/null); then
        echo "/usr/share/doc/${owner%%[:,]*}/copyright"
    elif command -v rpm >/dev/null; then
        rpm --query --licensefiles --file "$library"
    fi
}

# Prints the name and the path of each library.
libraries() {
    local binary
    for binary; do
        if [[ $binary == *.a ]]; then
            echo "${binary##*/} $binary"
        else
            ldd "$binary" | awk '$2 == "=>" && $3 ~ /^\// { print $1, $3 }'
        fi
    done
}

folder=$1
shift
mkdir -p "$folder"
libraries "$@" | sort -u | while read -r name library; do
    case $name in
    liblpsd.* | libc.* | libm.* | libdl.* | libpthread.* | librt.* | libgcc_s.* | */ld-linux*) continue ;;
    esac
    mapfile -t files < <(licence_files "$library")
    if [[ ! -f ${files[0]:-} ]]; then
        echo "A wheel would carry $library, but neither dpkg nor rpm has its licence here." >&2
        exit 1
    fi
    name=${name%.a}
    cat "${files[@]}" >"$folder/${name%%.so*}.txt"
done
