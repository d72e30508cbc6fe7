"""The suites that run a real model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from contenders import Contenders
from suites import BATCH, GREEDY, SAMPLED, SETTINGS, TOP_K, TOP_P, Cell, aligned, beside_peers
from timing import Call, take_turns
from transformers import AutoModelForCausalLM, AutoTokenizer

import lpsd.transformers

MODEL = "distilbert/distilgpt2"
NEW_TOKENS = 16
TEXT = (
    "The ferry left the harbour an hour late, and by the time it reached the island the light was "
    "going. Nobody was waiting on the pier, so she picked up her bag and started to walk."
)


def load() -> tuple[Any, Any]:
    ids = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    return AutoModelForCausalLM.from_pretrained(MODEL), ids


def real_logits(who: Contenders, peers: bool) -> Iterator[Cell]:
    model, ids = load()
    with torch.no_grad():
        x = aligned(model(ids).logits[0, -BATCH:].numpy())
    for setting in (GREEDY, *SAMPLED):
        yield beside_peers(who, "distilgpt2", x, setting, peers)


def generation(who: Contenders, peers: bool) -> Iterator[Cell]:
    """Whole steps of `generate`, model included. A row here is one new token."""
    model, ids = load()

    def generate(batch: int, setting: str, **adapter: Any) -> Call:
        options = {"top_k": 0, **{k: v for k, v in SETTINGS[setting].items() if k != "order"}}
        prompts = ids[:, :2].expand(batch, -1)
        return lambda: model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=True,
            max_new_tokens=NEW_TOKENS,
            eos_token_id=None,
            pad_token_id=0,
            **options,
            **adapter,
        )

    adapter = {"custom_generate": lpsd.transformers.generate, "sampler": who.sampler}
    for batch, setting in ((1, TOP_K), (BATCH, TOP_K), (BATCH, TOP_P)):
        calls = {"lpsd": generate(batch, setting, **adapter), "stock": generate(batch, setting)}
        yield Cell(f"distilgpt2 B={batch}", setting, take_turns(calls, batch * NEW_TOKENS))
