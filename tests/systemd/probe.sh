#!/bin/sh
# Tries harmless things that an ordinary user may do and the unit forbids, and prints what came of each.

try() {
    name=$1
    shift
    if "$@" >/dev/null 2>&1; then echo "$name allowed"; else echo "$name refused"; fi
}

own=$(mktemp)
# shellcheck disable=SC2016 # The variable is Perl's.
try network perl -MSocket -e 'socket(my $s, AF_INET, SOCK_STREAM, 0) or exit 1'
try writing touch /srv/open/file
try homes ls /home/alice
try shared-tmp ls /tmp/of-another
try processes ls /proc/1
try devices sh -c ': </dev/other'
try namespaces unshare --user true
try privileged-calls chown "$(id -u)" "$own"
try setuid chmod u+s "$own"
rm "$own"
