#!/usr/bin/env bash
# usage: install.sh FOLDER/vllm-VERSION | FOLDER/sglang-VERSION | FOLDER/client
# Makes an environment with an engine from its makers' package, to run on any x86-64 processor with
# AVX2, or one with what drives the engines.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
env=$(realpath -m "$1")
folder=${env%/*} name=${env##*/}
version=${name#*-}

# uv links each environment's files to one cache, so the engines share their large packages.
export UV_CACHE_DIR=$folder/cache UV_SYSTEM_CERTS=1 VIRTUAL_ENV=$env
uv=$folder/uv/bin/uv

# vLLM's wheel holds CUDA kernels only, and its own CPU build needs sources that no registry has.
# This compiles the CPU kernels that a small model needs, as one unit, since most of the time goes
# into torch's headers.
compile_vllm_kernels() {
    local units=(sampling_kernels cpu_attn utils cpu_isa activation layernorm pos_encoding
        block_table input_batch torch_bindings)
    [[ ! -e cpu/topk_topp_exact.cpp ]] || units=(topk_topp_exact "${units[@]}")
    printf '#include "cpu/%s.cpp"\n' "${units[@]}" >kernels.cpp
    (cd cpu && python3 -c 'import generate_cpu_attn_dispatch as g
g.HEAD_DIMS_32, g.HEAD_DIMS_16, g.ISA_FOR_32 = [64], [], ["VEC"]
g.main()')
    g++ -std=gnu++20 -O2 -w -fPIC -fopenmp -mf16c -mavx2 -c kernels.cpp -I. \
        -I"$site/torch/include" -I"$site/torch/include/torch/csrc/api/include" \
        -I"$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
        -DVLLM_CPU_EXTENSION -DVLLM_STANDALONE_CPU_MRV2 -DVLLM_NUMA_DISABLED \
        -DTORCH_EXTENSION_NAME=_C -DPy_LIMITED_API=3
}

# Each kernel that was left out throws, and vLLM then uses torch's. vLLM imports the library under
# a name that depends on the processor.
link_vllm_kernels() {
    local library=../vllm/_C.abi3.so missing
    local link=(g++ -shared -fPIC -fopenmp -o "$library" kernels.o missing.cpp -L"$site/torch/lib"
        "-Wl,-rpath,$site/torch/lib" -ltorch_cpu -lc10)
    echo '#include <stdexcept>
extern "C" void missing() { throw std::runtime_error("this kernel was not built"); }' >missing.cpp
    "${link[@]}"
    mapfile -t missing < <(ldd -r "$library" |
        awk '/^undefined symbol: _Z/ { print "-Wl,--defsym=" $3 "=missing" }')
    "${link[@]}" "${missing[@]}"
    ln -s _C.abi3.so ../vllm/_C_AVX2.abi3.so
    ln -s _C.abi3.so ../vllm/_C_AVX512.abi3.so
}

install_vllm() {
    local url torch
    url=$("$uv" pip compile --quiet --no-deps --format pylock.toml - <<<"vllm==$version" |
        sed -n 's/^sdist = { url = "\([^"]*\)".*/\1/p')
    mkdir "$env/source"
    curl --fail --silent --show-error --location "$url" | tar -xz -C "$env/source" --strip-components 1
    echo "$env/source" >"$site/vllm.pth"
    cd "$env/source/csrc"
    torch=$(grep -om1 '^torch==[0-9.]*' ../requirements/cpu.txt)
    "$uv" pip install --quiet --no-deps "$torch"
    compile_vllm_kernels &
    "$uv" pip install --quiet "$torch" torchvision numba pytest -r ../requirements/common.txt
    wait $!
    link_vllm_kernels
}

# SGLang's own kernels are for GPUs, and stubs/ stands in for their package.
install_sglang() {
    local unused='cuda-|flashinfer|humming|nvidia-|nvshmem|quack|sgl-|sglang-kernel|tilelang|tml-'
    unused+='|torch_memory|outlines|modelscope|py-spy|torchaudio|torchcodec'
    "$uv" pip install --quiet --no-deps "sglang==$version"
    sed -n '/extra ==/!s/^Requires-Dist: //p' "$site"/sglang-*.dist-info/METADATA |
        grep -vE "^($unused)" | "$uv" pip install --quiet pytest -r -
    cp "$here"/stubs/*.py "$site"
    # Each server's processes would otherwise all compile the same modules at once.
    PYTHONDONTWRITEBYTECODE='' SGLANG_USE_CPU_ENGINE=1 "$env/bin/python" \
        -c 'import sglang.srt.entrypoints.http_server'
}

install_client() {
    "$uv" pip install --quiet openai pytest numpy typing_extensions
}

echo "Installing from PyPI into $env"
"$uv" venv --quiet --clear --no-project --python python3 "$env"
site=$(echo "$env"/lib/python*/site-packages)
"install_${name%%-*}"
touch "$env/installed"
