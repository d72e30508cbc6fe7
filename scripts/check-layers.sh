#!/usr/bin/env bash
# usage: check-layers.sh FILE...
# Fails if a C or CUDA file includes a header from a part of the tree that it may not use. Run it
# from the top of the tree, with paths from there.
set -euo pipefail

# A folder or file, and what it may include besides itself and include/. A file may use what any
# of its lines allows, and a file with no line may use only include/.
readonly LAYERS='
core/base/
core/batch/                       core/base/
proto/                            core/base/
kernels/                          core/
kernels/cuda/host/self_check.c    kernels/cpu/cpu.h
grammar/                          core/
daemon/                           core/ proto/ kernels/cpu/cpu.h kernels/cuda/gpu.h grammar/grammar.h
clients/lib/                      core/ proto/ kernels/cpu/cpu.h kernels/cuda/gpu.h grammar/grammar.h
clients/python/                   core/
clients/lpsctl/                   core/ grammar/token_name.h
clients/lpsctl/watching/doctor.c  kernels/cuda/gpu.h grammar/grammar.h
clients/llama/
clients/llama/server/             core/base/
tests/                            core/ proto/ kernels/ grammar/ daemon/ clients/
bench/                            core/ proto/ kernels/ grammar/ daemon/ clients/ tests/
'

LAYERS_TABLE=$LAYERS awk '
function under(path, prefix) { return index(path, prefix) == 1 }

function allowed(file, header,    i, j, count, words) {
    if (header ~ /(^|\/)\.\.\//)
        return 0
    for (i in layers) {
        count = split(layers[i], words, " ")
        if (count == 0 || !under(file, words[1]))
            continue
        for (j = 1; j <= count; j++)
            # A back end is private: its own files and those that name its header may use it.
            if (under(header, words[j]) && !(words[1] == "kernels/" && foreign(file, header)))
                return 1
    }
    return 0
}

function foreign(file, header) {
    return match(header, /^kernels\/[^\/]+\//) && !under(file, substr(header, 1, RLENGTH))
}

BEGIN { split(ENVIRON["LAYERS_TABLE"], layers, "\n") }

# Headers of the tree are named from its top. Any other name is public, generated or foreign.
/^[ \t]*#[ \t]*include[ \t]*["<](\.\.|core|proto|kernels|grammar|daemon|clients|tests|bench)\// {
    split($0, parts, /["<>]/)
    if (!allowed(FILENAME, parts[2])) {
        print FILENAME ":" FNR ": this layer may not include " parts[2]
        failed = 1
    }
}

END { exit failed }
' "$@" </dev/null >&2
