#!/bin/bash
# Packs what a GPU's host needs, and cannot be assumed to have: pack.sh BUILT PROBE BUNDLE
set -euo pipefail

built=$1 probe=$2 bundle=$3
limit_kib=$((20 * 1024))

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib,python/lpsd}
install -s "$built/bin/lpsd" "$built/tests/gpu-check" "$built/bench/gpu-time" "$bundle/bin"
install -s "$built/lib/liblpsd.so.0" "$bundle/lib"
install -s "$built/python/lpsd/_native.abi3.so" "$bundle/python/lpsd"
cp clients/python/lpsd/*.py "$bundle/python/lpsd"
cp bench/gpu/*.py tests/gpu/*.py tests/cuda_host/torch_cases.py tests/python/slow/test_torch_ops.py \
    tests/conformance/*.{py,json} "$bundle/python"
cp bench/gpu/run "$probe" "$bundle"

# Every shared library but the C library's own.
ldd "$bundle"/bin/* "$bundle/lib/liblpsd.so.0" |
    awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread)\.so/ { print $3 }' | sort -u |
    xargs -r cp -L -t "$bundle/lib"

size_kib=$(du -sk "$bundle" | cut -f1)
if ((size_kib > limit_kib)); then
    echo "$bundle holds $size_kib KiB, and the limit is $limit_kib" >&2
    exit 1
fi
echo "$bundle: $size_kib KiB. Copy it to a machine with a GPU, and start its run script."
