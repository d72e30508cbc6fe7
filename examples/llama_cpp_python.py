"""Completes a prompt with llama-cpp-python, with every token drawn by the daemon."""

import argparse
from typing import Any

import llama_cpp
import numpy as np

import lpsd


class Llama(llama_cpp.Llama):  # type: ignore[misc]
    """A Llama whose `sample` is lpsd's. Its completion and chat methods work as before."""

    def __init__(self, model_path: str, sampler: lpsd.Sampler, **options: Any) -> None:
        super().__init__(model_path, **options)
        self.lpsd = sampler

    def sample(self, idx: int | None = None, **settings: Any) -> int:
        usual = {"typical_p": 1, "mirostat_mode": 0, "grammar": None, "logits_processor": None}
        if any(settings.get(name, value) != value for name, value in usual.items()):
            return int(super().sample(idx=idx, **settings))
        last = self.n_tokens - 1 if idx is None else idx
        row = llama_cpp.llama_get_logits_ith(self.ctx, last - self.n_tokens)
        result = self.lpsd.sample(
            np.ctypeslib.as_array(row, (self.n_vocab(),)),
            order="llamacpp",
            temperature=settings.get("temp", 0.8),
            top_k=settings.get("top_k", 40),
            top_p=settings.get("top_p", 0.95),
            min_p=settings.get("min_p", 0.05),
            history=self.input_ids[max(0, last + 1 - self.last_n_tokens_size) : last + 1],
            repetition_penalty=settings.get("repeat_penalty", 1.0),
            frequency_penalty=settings.get("frequency_penalty", 0.0),
            presence_penalty=settings.get("presence_penalty", 0.0),
            draw="race",
            seed=self._seed,  # a completion sets it from its own `seed`
            offset=last,
        )
        return int(result.tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper opened the door and")
    parser.add_argument("--socket", help="default: $LPSD_SOCKET, then /run/lpsd/lpsd.sock")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    model = Llama(args.model, lpsd.connect(args.socket), verbose=False)
    answer = model(
        args.prompt, max_tokens=args.tokens, temperature=args.temperature, seed=args.seed
    )
    print(args.prompt + answer["choices"][0]["text"])


if __name__ == "__main__":
    try:
        main()
    except lpsd.Error as error:
        raise SystemExit(f"llama_cpp_python.py: {error}") from None
