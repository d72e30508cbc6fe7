"""The examples for llama-cpp-python and onnxruntime-genai, each in its own environment."""

import os
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
PROMPT, TOKENS = "The lighthouse keeper", 10

LLAMA_GREEDY = f"""
import llama_cpp, sys
model = llama_cpp.Llama(sys.argv[1], verbose=False)
print({PROMPT!r} + model({PROMPT!r}, max_tokens={TOKENS}, temperature=0)["choices"][0]["text"])
"""
ONNX_GREEDY = f"""
import onnxruntime_genai as og, sys
model = og.Model(sys.argv[1])
tokenizer, params = og.Tokenizer(model), og.GeneratorParams(model)
params.set_search_options(do_sample=False, repetition_penalty=1.0)
generator = og.Generator(model, params)
generator.append_tokens(tokenizer.encode({PROMPT!r}))
for _ in range({TOKENS}):
    generator.generate_next_token()
print(tokenizer.decode(generator.get_sequence(0)))
"""
RUNTIMES = {
    "llama-cpp-python": ("llama_cpp_python.py", "gpt2.gguf", LLAMA_GREEDY),
    "onnxruntime-genai": ("onnx_genai.py", "smollm2-onnx", ONNX_GREEDY),
}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_greedy_text_is_the_runtimes_own_and_seeds_repeat(start_daemon, runtime):
    example, model, greedy = RUNTIMES[runtime]
    python = Path(os.environ["LPSD_OVERLAYS"], runtime, "bin/python")
    model, daemon = Path(os.environ["LPSD_MODELS"], model), start_daemon()

    def run(*flags):
        command = [python, EXAMPLES / example, model, PROMPT, f"--tokens={TOKENS}", *flags]
        return subprocess.check_output([*command, "--socket", daemon.socket], text=True)

    stock = subprocess.check_output([python, "-c", greedy, model], text=True)
    assert run("--temperature=0") == stock
    with daemon.connect() as sampler:
        assert sampler.describe()["rows_by_status"]["OK"] == TOKENS
    assert run("--seed=1") == run("--seed=1") != run("--seed=2")
