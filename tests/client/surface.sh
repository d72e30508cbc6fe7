#!/usr/bin/env bash
# usage: surface.sh BUILD_FOLDER
# Checks liblpsd.so from outside: what it exports and needs, and that C and C++ programs build
# against it through pkg-config and run.
set -euo pipefail

out=$1
library=$out/lib/liblpsd.so
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "surface: $*" >&2
    exit 1
}

# Every function of the header, with a version, and nothing else.
grep -oE '^[a-z].*\blpsd_[a-z_]+\(' include/lpsd.h | grep -oE 'lpsd_[a-z_]+\($' | tr -d '(' |
    sort >"$work/declared"
nm -D --defined-only "$library" | awk '$2 != "A" { print $3 }' | sed 's/@@LPSD_[0-9.]*$/ versioned/' |
    sort >"$work/exported"
sed 's/$/ versioned/' "$work/declared" | sort | diff - "$work/exported" ||
    fail "the exports differ from lpsd.h"

readelf -d "$library" >"$work/dynamic"
grep -q 'SONAME.*\[liblpsd\.so\.0\]' "$work/dynamic" || fail "the soname changed"
if grep NEEDED "$work/dynamic" | grep -vE '\[(lib(c|m|dl|pthread)\.so|ld-linux)'; then
    fail "it needs more than the C library"
fi
if nm -D --undefined-only "$library" | grep -E ' (exit|abort|printf|puts|perror|stdout|stderr)(@|$)'; then
    fail "it can print or exit"
fi

export PKG_CONFIG_PATH=$out/lib/pkgconfig LD_LIBRARY_PATH=$out/lib
read -ra flags <<<"-Wall -Wextra -Wpedantic -Werror $(pkg-config --cflags --libs lpsd)"
"${CXX:-c++}" -std=c++11 -o "$work/cxx" tests/client/header.cpp "${flags[@]}"
"$work/cxx" || fail "the C++ program drew a wrong token"
"${CC:-cc}" -std=c11 -o "$work/example" examples/sample.c "${flags[@]}"
"$work/example" --embedded | grep -q '^row 2: no token is allowed' || fail "the example went wrong"
echo "surface: $(wc -l <"$work/declared") versioned functions; C and C++ programs build and run"
