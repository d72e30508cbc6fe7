"""Completes a prompt with onnxruntime-genai, with every token drawn by the daemon."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime_genai as og

import lpsd


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with a genai_config.json")
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper opened the door and")
    parser.add_argument("--socket", help="default: $LPSD_SOCKET, then /run/lpsd/lpsd.sock")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    sampler = lpsd.connect(args.socket)
    model = og.Model(str(args.model))
    config = json.loads((args.model / "genai_config.json").read_bytes())
    eos = np.atleast_1d(config["model"]["eos_token_id"])
    tokenizer = og.Tokenizer(model)
    ids = fresh = tokenizer.encode(args.prompt).tolist()
    params = og.GeneratorParams(model)
    params.set_search_options(max_length=len(ids) + args.tokens)
    generator = og.Generator(model, params)

    # This loop takes the place of generate_next_token.
    for offset in range(args.tokens):
        generator.append_tokens(np.array(fresh, np.int32))
        result = sampler.sample(
            generator.get_logits()[0, -1],
            temperature=args.temperature,
            top_p=0.9,
            draw="race",
            seed=args.seed,
            offset=offset,
        )
        fresh = [int(result.tokens)]
        if fresh[0] in eos:
            break
        ids = ids + fresh
    print(tokenizer.decode(np.array(ids, np.int32)))


if __name__ == "__main__":
    try:
        main()
    except lpsd.Error as error:
        raise SystemExit(f"onnx_genai.py: {error}") from None
