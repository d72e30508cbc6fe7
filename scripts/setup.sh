#!/usr/bin/env bash
# usage: setup.sh [--check | --list] JOB_OR_PACKAGE...
# Installs the system packages that the jobs of packages.txt lack. With --check, or where it
# cannot install, it names them and fails. --list only prints them.
set -euo pipefail

table=$(dirname "$0")/packages.txt
# The last flag is NANOPB_FLAGS of proto/build.mk.
read -ra compiler <<<"${CC:-cc} ${CPPFLAGS:-} -idirafter /usr/include/nanopb"

present() {
    case $1 in
    program) command -v "$2" ;;
    file) test -e "$2" ;;
    header) "${compiler[@]}" -M -x c -include "$2" /dev/null ;;
    module) "${PKG_CONFIG:-pkg-config}" --exists "$2" ;;
    python) "${PYTHON:-python3}" -c "import $2" ;;
    libpython) "${PYTHON:-python3}" -c 'import os, sysconfig as s
assert os.path.exists(s.get_path("include") + "/Python.h")' ;;
    fuzzer) compgen -G "$(clang -print-resource-dir)/lib/*/libclang_rt.fuzzer*.a" ;;
    *) return 1 ;;
    esac >/dev/null 2>&1
}

find_missing() {
    local job package probe argument
    missing=()
    while read -r job package probe argument; do
        [[ -n $job && $job != "#" ]] || continue
        if [[ " $* " == *" $job "* || " $* " == *" $package "* ]] && ! present "$probe" "$argument"; then
            missing+=("$package")
        fi
    done <"$table"
}

refuse() {
    echo "lpsd needs these packages, as Debian and Ubuntu name them: ${missing[*]}" >&2
    echo "$1" >&2
    exit 1
}

mode=install
if [[ ${1:-} == --check || ${1:-} == --list ]]; then
    mode=$1
    shift
fi

find_missing "$@"
((${#missing[@]})) || exit 0
if [[ $mode == --list ]]; then
    echo "${missing[*]}"
    exit 0
fi

command -v apt-get >/dev/null ||
    refuse "Install their equivalents with this system's package manager."
by_hand="sudo apt-get install ${missing[*]}"
[[ $mode == install ]] || refuse "'make setup' installs them, and so does: $by_hand"

as_root=()
if ((EUID != 0)); then
    command -v sudo >/dev/null || refuse "As root, run: ${by_hand#sudo }"
    as_root=(sudo)
fi
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)

echo "Installing with apt-get: ${missing[*]}"
# One unreachable source fails the update, and need not fail the install.
"${apt[@]}" update || true
"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
    refuse "Installing them failed. Try: $by_hand"

find_missing "$@"
((${#missing[@]} == 0)) || refuse "They are installed, but the build still cannot find them."
