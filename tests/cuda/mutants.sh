#!/usr/bin/env bash
# usage: mutants.sh asan|tsan PROGRAM
# The program holds mutant.cc, under that sanitizer. It must pass unchanged, and fail with each fault.
set -euo pipefail

sanitizer=$1
program=$2
export TSAN_OPTIONS=halt_on_error=1
log=$(mktemp)
trap 'rm -f "$log"' EXIT

# expect_caught FAULT PATTERN [CHECK]
expect_caught() {
    if LPSD_MUTANT=$1 timeout 120 "$program" "${3:-small}" 0 60 >"$log" 2>&1 || ! grep -qE "$2" "$log"; then
        cat "$log"
        echo "the harness did not catch the fault \"$1\"" >&2
        exit 1
    fi
    echo "caught $1: $(grep -m 1 -E "$2" "$log" | cut -c 1-200)"
}

"$program" small 0 8
if [[ $sanitizer == tsan ]]; then
    for function in bins_clear output_open cluster_run; do
        expect_caught "$function" 'ThreadSanitizer: data race'
    done
    for function in history_count fast_open; do
        expect_caught "$function" 'ThreadSanitizer: data race' usual
    done
else
    for function in once sums_accumulate list_sort_short bins_clear cluster_sync; do
        expect_caught "$function" 'force_threads=|ERROR: AddressSanitizer'
    done
    for function in segments_queue entries_sort crew_sync; do
        expect_caught "$function" 'force_threads=|ERROR: AddressSanitizer' usual
    done
    expect_caught overread 'ERROR: AddressSanitizer: (heap-buffer-overflow|unknown-crash)'
fi
