"""How vLLM and SGLang are started on a CPU, from the environment that runs this."""

import functools
import os
import sys
import tempfile
from pathlib import Path

import tomllib
from huggingface_hub import snapshot_download
from servers import CHAT_TEMPLATE, Server, sampler_env

PROJECT = Path(__file__).parents[2] / "clients/python/pyproject.toml"
MODEL = "distilbert/distilgpt2"
# The plugins beside lpsd's own. The benchmark adds to them.
PLUGINS = {"vllm.general_plugins": {"cpu_runner": "vllm_cpu_runner:register"}}


@functools.cache
def model_folder(model):
    return snapshot_download(model, allow_patterns=["*.json", "merges.txt", "model.safetensors"])


@functools.cache
def _site():
    """A folder that declares the package's entry points, as installing the package would."""
    folder = tempfile.TemporaryDirectory(prefix="lpsd-site-")
    groups = tomllib.loads(PROJECT.read_text())["project"]["entry-points"]
    for group, points in PLUGINS.items():
        groups[group] |= points
    metadata = Path(folder.name) / "lpsd-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: lpsd\nVersion: 0\n")
    with open(metadata / "entry_points.txt", "w") as file:
        for group, points in groups.items():
            print(
                f"[{group}]", *(f"{name} = {points[name]}" for name in points), sep="\n", file=file
            )
    (Path(folder.name) / "chat.jinja").write_text(CHAT_TEMPLATE)
    return folder


def _env(sampler):
    return sampler_env(sampler) | {
        "PYTHONPATH": f"{_site().name}:{os.environ['PYTHONPATH']}",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }


def vllm_env(runner):
    """`runner` is "cpu", or "cuda" for the CUDA runner's code under Triton's interpreter."""
    # vLLM keeps Triton without a GPU only if the list of devices is empty.
    by_runner = {
        "cpu": {"USE_CPU_RUNNER": "1", "TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": "-1"},
        "cuda": {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""},
    }
    return by_runner[runner] | {
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_CACHE_ROOT": f"{sys.prefix}/cache",
    }


def vllm(sampler, *flags, runner="cpu", model=MODEL, env=None):
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve"]
    defaults = f"""--served-model-name model --chat-template {_site().name}/chat.jinja
        --dtype float32 --max-model-len 256 --max-num-seqs 32 --kv-cache-memory-bytes 512M
        --enforce-eager --no-enable-prefix-caching"""
    environment = _env(sampler) | vllm_env(runner) | (env or {})
    return Server([*command, model_folder(model), *defaults.split(), *flags], environment)


def sglang(sampler, *flags, model=MODEL, env=None):
    command = [sys.executable, "-m", "sglang.launch_server"]
    defaults = f"""--model-path {model_folder(model)} --chat-template {_site().name}/chat.jinja
        --served-model-name model --dtype float32 --context-length 256 --max-total-tokens 4096
        --device cpu --attention-backend torch_native --disable-radix-cache --skip-server-warmup
        --sleep-on-idle --mem-fraction-static 0.99
        --sampling-backend {"pytorch" if sampler is None else "lpsd"}"""
    environment = _env(sampler) | {
        "SGLANG_USE_CPU_ENGINE": "1",
        "SGLANG_HOST_IP": "127.0.0.1",
        "TORCH_COMPILE_DISABLE": "1",  # the repetition penalty would compile for minutes
    }
    return Server([*command, *defaults.split(), *flags], environment | (env or {}))
