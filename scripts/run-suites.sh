#!/usr/bin/env bash
# usage: run-suites.sh TARGET... [--beside TARGET...]
# Makes each target in turn, whatever became of the others, and ends with a summary. The targets
# after --beside run in turn too, at the same time as the rest, and their output comes last.
# A suite that prints a line "skipped: REASON" and succeeds counts as skipped.
set -uo pipefail

read -ra make <<<"${SUITE_MAKE:-make}"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# run_lane NAME TARGET...: writes a line of the summary for each target to the file NAME.
run_lane() {
    local lane=$work/$1 target start result reason
    shift
    : >"$lane"
    for target; do
        echo "==== $target"
        start=$SECONDS result=passed reason=
        if ! "${make[@]}" "$target" | tee "$lane.log"; then
            result=FAILED
        elif reason=$(grep -a -m 1 '^skipped: ' "$lane.log"); then
            result=skipped reason="  (${reason#skipped: })"
        fi
        printf '  %-26s %-7s %4d s%s\n' "$target" "$result" $((SECONDS - start)) "$reason" >>"$lane"
    done
}

count() {
    awk -v result="$1" '$2 == result' "$work"/{main,beside} | wc -l
}

main=()
while (($#)) && [[ $1 != --beside ]]; do
    main+=("$1")
    shift
done
beside=("${@:2}")
total=$((${#main[@]} + ${#beside[@]}))

# A pipeline, unlike a background job, ends as a whole on Ctrl-C.
run_lane beside "${beside[@]}" >"$work/beside.out" 2>&1 | run_lane main "${main[@]}"
cat "$work/beside.out"

echo "==== summary"
cat "$work"/{main,beside}
passed=$(count passed) skipped=$(count skipped)
echo "$passed of $total suites passed, and $skipped skipped, in $SECONDS s"
((total > 0 && passed + skipped == total))
