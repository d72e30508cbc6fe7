"""How often a seed's token changes when a real model's bf16 logits change with the batch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import transformers
from models import MODEL, TEXT
from suites import NO_FILTER, SETTINGS, TOP_K, TOP_P

import lpsd

BATCH, PADDING, DRAWS = 3, 5, 4000

# The race changes its token at most this many times as often as the total variation.
MOST_RATIO = 2.2


def logits_in_batch(model: Any, ids: Any, batch: int, padding: int) -> Any:
    """The text's rows, a step each, when it is padded on the left beside longer neighbours."""
    prompts = torch.cat([ids[:padding], ids]).expand(batch, -1)
    attended = torch.ones_like(prompts)
    attended[0, :padding] = 0
    positions = (attended.cumsum(1) - 1).clamp(min=0)
    rows, cache, start = [], None, 0
    for end in range(padding + 1, prompts.shape[1] + 1):
        step = model.base_model(
            prompts[:, start:end],
            attention_mask=attended[:, :end],
            position_ids=positions[:, start:end],
            past_key_values=cache,
        )
        rows.append(model.lm_head(step.last_hidden_state[0, -1]))
        cache, start = step.past_key_values, end
    return torch.stack(rows)


def distribution(sampler: Any, logits: Any, options: Any) -> Any:
    kept = logits.clone()
    sampler.filter(kept, **options)
    return (kept.double() / options["temperature"]).softmax(-1)


def draws(sampler: Any, logits: Any, options: Any, draw: str) -> Any:
    return np.concatenate(
        [
            sampler.sample(
                logits, rows=np.full(DRAWS, row), seed=1, offset=row, draw=draw, **options
            ).tokens
            for row in range(len(logits))
        ]
    )


def main() -> None:
    transformers.logging.disable_progress_bar()
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids[0]
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    with torch.no_grad():
        pair = logits_in_batch(model, ids, 1, 0), logits_in_batch(model, ids, BATCH, PADDING)

    print(f"{MODEL} in bf16, alone and in a batch of {BATCH}: {len(ids)} rows, {DRAWS} draws each")
    print(f"  {'':<21} {'variation':>9} {'cdf':>7} {'race':>7}  race / variation <= {MOST_RATIO}")
    sampler = lpsd.embedded()
    for setting in (NO_FILTER, TOP_P, TOP_K):
        options = SETTINGS[setting]
        p, q = (distribution(sampler, x, options) for x in pair)
        variation = float((p - q).abs().sum(-1).mean()) / 2
        if variation == 0:
            raise SystemExit("the model gave the same logits both times, so nothing was measured")
        changed = {}
        for draw in ("cdf", "race"):
            alone, batched = (draws(sampler, x, options, draw) for x in pair)
            changed[draw] = float((alone != batched).sum()) / len(alone)
        ratio = changed["race"] / variation
        print(
            f"  {setting:<21} {variation:9.2%} {changed['cdf']:7.2%} {changed['race']:7.2%}  "
            f"{ratio:.2f} {'met' if ratio <= MOST_RATIO else 'MISSED'}"
        )


if __name__ == "__main__":
    main()
