#!/usr/bin/env bash
# usage: install.sh install|uninstall
# One list of files for both. packaging/build.mk sets the variables.
set -euo pipefail

action=$1
: "${OUT:?} ${VERSION:?} ${BINDIR:?} ${LIBDIR:?} ${INCLUDEDIR:?} ${UNITDIR:?}"
share=${PREFIX?}/share
libexec=${LIBEXECDIR:?}/lpsd
engine=$libexec/llguidance

# put MODE SOURCE TARGET
put() {
    if [[ $action == uninstall ]]; then
        rm -f "$DESTDIR$3"
    else
        install -D -m "$1" "$2" "$DESTDIR$3"
    fi
}

# put_all MODE FOLDER SOURCE...
put_all() {
    local mode=$1 folder=$2 source
    shift 2
    for source; do
        put "$mode" "$source" "$folder/${source##*/}"
    done
}

# put_edited SOURCE TARGET PATTERN TEXT...: each PATTERN in the file becomes its TEXT.
put_edited() {
    local text target=$2
    text=$(<"$1")
    shift 2
    while (($#)); do
        text=${text//$1/"$2"}
        shift 2
    done
    put 644 <(printf '%s\n' "$text") "$target"
}

# put_link TEXT TARGET
put_link() {
    rm -f "$DESTDIR$2"
    [[ $action == uninstall ]] || ln -s "$1" "$DESTDIR$2"
}

programs() {
    put_all 755 "$BINDIR" "$OUT"/bin/{lpsd,lpsctl}
    put_all 755 "$libexec" "$OUT/libexec/lpsd/lpsd-grammar"
    if [[ $action == uninstall ]]; then
        rm -rf "$DESTDIR$engine"
    elif [[ -f ${GRAMMAR_ENGINE:?} ]]; then
        put_all 644 "$engine" "$GRAMMAR_ENGINE" "${GRAMMAR_ENGINE%/*}/LICENSE"
    else
        echo "Constraints need the grammar engine: run 'make engine', then install again."
    fi
}

library() {
    local soname=liblpsd.so.${SOVERSION:?} file=liblpsd.so.$VERSION
    put_all 644 "$LIBDIR" "$OUT/lib/$file" "$OUT/lib/liblpsd-llama.so"
    put_link "$file" "$LIBDIR/$soname"
    put_link "$soname" "$LIBDIR/liblpsd.so"
    put_all 644 "$INCLUDEDIR" include/lpsd.h include/lpsd_batch.h
    put_edited clients/lib/lpsd.pc.in "$LIBDIR/pkgconfig/lpsd.pc" @VERSION@ "$VERSION" \
        @PREFIX@ "$PREFIX" @LIBDIR@ "$LIBDIR" @INCLUDEDIR@ "$INCLUDEDIR"
    # Programs copy the adapter as two files, so its parts are joined.
    put_all 644 "$share/lpsd/llama" clients/llama/lpsd_llama.h
    put 644 <(grep -hv --exclude=lpsd_llama.c '^#include "lpsd_adapter.h"' \
        clients/llama/{lpsd_adapter.h,*.c}) "$share/lpsd/llama/lpsd_llama.c"
}

units() {
    local moved=("=/usr/bin/lpsd" "=$BINDIR/lpsd")
    put_edited lpsd.service "$UNITDIR/lpsd.service" "${moved[@]}"
    put_edited lpsd.service "$UNITDIR/lpsd@.service" "${moved[@]}"
    put_edited packaging/systemd/gpu.conf "$UNITDIR/lpsd@.service.d/gpu.conf" "${moved[@]}"
    put_all 644 "$UNITDIR" packaging/systemd/*.{socket,service}
    put 644 packaging/systemd/sysusers.conf "$PREFIX/lib/sysusers.d/lpsd.conf"
}

manuals() {
    local page
    for page in docs/man/*.[1-9]; do
        put_edited "$page" "${MANDIR:?}/man${page##*.}/${page##*/}" /usr/share/doc "$share/doc" \
            /etc/lpsd "${SYSCONFDIR:?}/lpsd"
    done
    put_all 644 "$share/doc/lpsd" docs/*.*
    put_all 644 "$share/doc/lpsd/examples" packaging/lpsd.json
    for page in packaging/completion/*.bash; do
        put 644 "$page" "$share/bash-completion/completions/$(basename "$page" .bash)"
    done
    put_all 644 "${ZSHDIR:?}" packaging/completion/_*
}

programs
library
units
manuals

if [[ $action == uninstall ]]; then
    for folder in "$libexec" "$share"/{lpsd/llama,lpsd,doc/lpsd/examples,doc/lpsd} \
        "$UNITDIR/lpsd@.service.d"; do
        [[ ! -d $DESTDIR$folder ]] || rmdir --ignore-fail-on-non-empty "$DESTDIR$folder"
    done
fi
if [[ -z $DESTDIR && $EUID == 0 && $LIBDIR == /usr/* ]]; then
    ldconfig
fi
