"""Starts llama-server, stock or with liblpsd-llama.so preloaded."""

import os

from servers import Server, sampler_env


def llama_server(sampler, *flags, slots=4, ubatch=1, preload=(), env=None):
    """`preload` names libraries that come after lpsd's.

    With a `ubatch` of 1, the logits depend on neither the batch nor the cached prompt.
    """
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["LLAMA_MODEL"], "--threads", 1]
    command += ["--parallel", slots, "--ctx-size", 256 * slots, "--chat-template", "chatml"]
    command += ["--ubatch-size", ubatch, "--cache-ram", 0, "--no-warmup", "--fit", "off", *flags]
    libraries = [os.environ["LLAMA_PRELOAD"]] * (sampler is not None) + list(map(str, preload))
    return Server(command, sampler_env(sampler) | {"LD_PRELOAD": ":".join(libraries)} | (env or {}))
