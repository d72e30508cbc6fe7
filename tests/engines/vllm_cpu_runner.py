"""A vLLM plugin that picks its Triton-free runner, which vLLM keeps for other architectures."""

import os
from unittest import mock


def register():
    import torch

    # install.sh builds the kernels for AVX2, so neither runner may ask for wider ones.
    for feature in ("amx_tile", "avx512", "avx512_bf16"):
        setattr(torch.cpu, f"_is_{feature}_supported", lambda: False)
    if not os.environ.get("USE_CPU_RUNNER"):
        return
    from vllm.platforms.cpu import CpuPlatform

    check = CpuPlatform.check_and_update_config

    def check_without_triton(config):
        with mock.patch("vllm.triton_utils.HAS_TRITON", True):
            check(config)
        # A spawned worker would import everything again, which takes longer than the tests.
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    CpuPlatform.check_and_update_config = staticmethod(check_without_triton)
    CpuPlatform.uses_standalone_cpu_model_runner = staticmethod(lambda: True)
    torch.compiler.set_stance("force_eager")  # the stock logprobs would compile for minutes
