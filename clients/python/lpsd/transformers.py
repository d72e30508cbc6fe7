"""Makes transformers sample through lpsd.

import lpsd.transformers
model.generate(**inputs, custom_generate=lpsd.transformers.generate, sampler=s, seed=7)
"""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from typing import Any

import torch
from transformers import generation

from . import _processors
from ._columns import is_list
from ._constraints import Constraint
from ._errors import Unsupported, refusal
from ._functions import shared_sampler
from ._sampler import Sampler

__all__ = ["generate"]

# Each of these asks for another search than one token a step.
_SEARCH_SETTINGS = (
    *("constraints", "force_words_ids", "num_beams", "penalty_alpha", "dola_layers"),
    *("prompt_lookup_num_tokens", "assistant_early_exit", "use_mtp"),
)
# The options with which lpsd needs the sequences so far.
_HISTORY_OPTIONS = {
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
    *("sequence_bias", "bad_words", "no_repeat_ngram_size"),
}
_NEUTRAL = {"num_beams": 1}


def _settings_in_use(config: Any, names: tuple[str, ...]) -> list[str]:
    values = {name: getattr(config, name, None) for name in names}
    return [f"{k}={v!r}" for k, v in values.items() if v and v != _NEUTRAL.get(k)]


def _outer_arguments(model: Any) -> dict[str, Any]:
    """model.generate accepts a streamer and an assistant, but hands neither to a custom loop."""
    code, frame = inspect.unwrap(generation.GenerationMixin.generate).__code__, sys._getframe()
    while frame.f_back:  # the caller may have wrapped the loop
        frame = frame.f_back
        if frame.f_code is code and frame.f_locals.get("self") is model:
            return dict(frame.f_locals)
    return {}


def _refuse_searches(config: Any, outer: dict[str, Any]) -> None:
    found = ["assistant_model"] if outer.get("assistant_model") else []
    if config.get_generation_mode() not in ("greedy_search", "sample"):
        found += _settings_in_use(config, _SEARCH_SETTINGS)
    if found:
        raise Unsupported(f"lpsd draws one token a step, so it cannot honour {', '.join(found)}")


def _ranks_in_step(model: Any, outer: dict[str, Any]) -> bool:
    """Whether every rank must run as many steps: `synced_gpus`, which ZeRO-3 and FSDP turn on."""
    mode = model._extract_generation_mode_kwargs(None, {}, outer.get("synced_gpus"), None, None)
    return bool(mode["synced_gpus"])


def _forks(constraint: Any, count: int) -> list[Any] | None:
    """A fresh constraint, or None, for each sequence. The caller's own stay where they are."""
    if constraint is None:
        return None
    each = constraint if is_list(constraint) else [constraint] * count
    if len(each) != count:
        raise refusal("constraint", constraint, f"one, or one for each of the {count} sequences")
    return [item.fork() if isinstance(item, Constraint) else item for item in each]


def _refuse_conflicts(config: Any, extras: dict[str, Any]) -> None:
    """lpsd's own options act inside its kernel, where transformers' later steps cannot see them."""
    found = _settings_in_use(config, ("watermarking_config",)) if config.do_sample else []
    if config.return_dict_in_generate and config.output_scores:
        found.append("output_scores=True")
    if extras and found:
        raise Unsupported(f"lpsd cannot honour {', '.join(found)} beside {', '.join(extras)}")


def _seeds(seed: Any, config: Any, count: int) -> dict[str, Any]:
    if seed is None:  # from torch's generator, so that transformers.set_seed repeats a run
        return {"seed": int(torch.randint(1 << 62, ())) if config.do_sample else 0}
    if not is_list(seed := seed.tolist() if hasattr(seed, "tolist") else seed):
        return {"seed": seed}
    choices = config.num_return_sequences or 1
    if len(seed) * choices != count:
        raise refusal("seed", seed, f"one seed, or one for each of the {count // choices} prompts")
    return {
        "seed": [value for value in seed for _ in range(choices)],
        "stream": [i % choices for i in range(count)],
    }


def _float_copy(logits: Any) -> Any:
    return logits.to(torch.float32, copy=True)


class _Record:
    """What `return_dict_in_generate` asks to keep of each step."""

    def __init__(self, model: Any, config: Any) -> None:
        self.config = config
        self.seq2seq = model.config.is_encoder_decoder
        self.kinds = [k for k in ("attentions", "hidden_states") if getattr(config, f"output_{k}")]
        self.steps: dict[str, list[Any]] = defaultdict(list)

    def add(self, outputs: Any) -> None:
        if self.config.output_logits:
            self.steps["logits"].append(_float_copy(outputs.logits[:, -1]))
        names = [f"decoder_{kind}" if self.seq2seq else kind for kind in self.kinds]
        if "decoder_attentions" in names:
            names.append("cross_attentions")
        for name in names:
            self.steps[name].append(getattr(outputs, name))

    def result(self, sequences: Any, model_kwargs: dict[str, Any]) -> Any:
        fields: dict[str, Any] = {name: tuple(steps) for name, steps in self.steps.items()}
        caches = (model_kwargs.get(name) for name in generation.utils.ALL_CACHE_NAMES)
        renamed = "cache" in generation.GenerateDecoderOnlyOutput.__dataclass_fields__
        cache = next((cache for cache in caches if cache is not None), None)
        fields["cache" if renamed else "past_key_values"] = cache
        if not self.seq2seq:
            return generation.GenerateDecoderOnlyOutput(sequences, **fields)
        for kind in self.kinds:
            fields[f"encoder_{kind}"] = model_kwargs["encoder_outputs"].get(kind)
        return generation.GenerateEncoderDecoderOutput(sequences, **fields)


class _Decoder:
    """Runs the model a step at a time, with the cache and the compilation that it asks for."""

    def __init__(self, model: Any, config: Any, model_kwargs: dict[str, Any]) -> None:
        self.model, self.config, self.kwargs = model, config, model_kwargs
        compiled = model._valid_auto_compile_criteria(model_kwargs, config)
        self.forward = model.get_compiled_call(config.compile_config) if compiled else model
        self.started = False

    def step(self, input_ids: Any) -> Any:
        model = self.model
        if self.started:
            fresh = 1 if self.kwargs["use_cache"] else None
            inputs = model.prepare_inputs_for_generation(
                input_ids, next_sequence_length=fresh, **self.kwargs
            )
            outputs = self.forward(**inputs, return_dict=True)
        else:
            outputs = model._prefill(input_ids, self.config, self.kwargs)
        self.started = True
        self.kwargs = model._update_model_kwargs_for_generation(
            outputs, self.kwargs, is_encoder_decoder=model.config.is_encoder_decoder
        )
        return outputs


def generate(
    model: Any,
    input_ids: Any,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    sampler: Sampler | None = None,
    seed: Any = None,
    constraint: Any = None,
    frequency_penalty: Any = None,
    presence_penalty: Any = None,
    bias: Any = None,
    draw: Any = None,
    **model_kwargs: Any,
) -> Any:
    """The decoding loop for `model.generate(custom_generate=...)`, which passes these keywords on.

    `sampler` defaults to an embedded one. `seed` is one, or one for each prompt. `constraint` is
    one, or a list with one or None for each sequence; each is forked. The two penalties count
    generated tokens only. They, `bias` and `draw` are one value, or one for each sequence.
    """
    outer = _outer_arguments(model)
    config, streamer, count = generation_config, outer.get("streamer"), len(input_ids)
    _refuse_searches(config, outer)
    extras = {
        "bias": bias,
        "frequency_penalty": frequency_penalty,
        "presence_penalty": presence_penalty,
    }
    extras = {name: value for name, value in extras.items() if value is not None}
    _refuse_conflicts(config, extras)

    decoder, record = _Decoder(model, config, model_kwargs), _Record(model, config)
    mask = model_kwargs.get("decoder_attention_mask" if record.seq2seq else "attention_mask")
    processors = _processors.without_padding(logits_processor, input_ids, mask)
    in_torch, options = _processors.fuse(processors, config, input_ids.shape[1])
    constraints = _forks(constraint, count)
    options |= extras | _seeds(seed, config, count) | {"constraints": constraints}
    if draw is not None:
        options["draw"] = draw
    sampler, prompt_length = sampler or shared_sampler(), input_ids.shape[1]
    scored = config.return_dict_in_generate and config.output_scores
    pads = any(hasattr(criterion, "eos_token_id") for criterion in stopping_criteria)
    rows = torch.arange(count, device=input_ids.device)
    finished = skipped = torch.zeros_like(rows, dtype=torch.bool)
    in_step, all_finished = _ranks_in_step(model, outer), False

    while model._has_unfinished_sequences(all_finished, in_step, device=input_ids.device):
        outputs = decoder.step(input_ids)
        if all_finished:
            continue  # the other ranks still need this one's share of the model
        logits, banned = outputs.logits[:, -1].to(input_ids.device), None
        if constraints and (in_torch or scored):
            blank = torch.zeros_like(logits, dtype=torch.float32)
            banned = sampler.filter(blank, constraints=constraints).isneginf()
        if in_torch:
            logits = _processors.run(in_torch, input_ids, _float_copy(logits), banned)
        if config.return_dict_in_generate:
            record.add(outputs)
        if scored:
            fused = processors[len(in_torch) :]
            record.steps["scores"].append(
                _processors.run(fused, input_ids, _float_copy(logits), banned)
            )
        if _HISTORY_OPTIONS & options.keys():
            options |= {"history": input_ids, "count_from": prompt_length}
        options |= {
            "rows": rows.masked_fill(skipped, -1),
            "offset": input_ids.shape[1] - prompt_length,
        }
        tokens = sampler.sample(logits, **options).tokens
        if pads or constraints:
            pad = config._pad_token_tensor
            tokens = tokens.where(
                ~skipped, input_ids[:, -1] if pad is None else pad.to(tokens.device)
            )
        input_ids = torch.cat([input_ids, tokens[:, None]], dim=-1)
        if streamer is not None:
            streamer.put(tokens.cpu())
        if constraints:  # a constraint's EOS need not be the model's
            skipped = skipped | skipped.new_tensor([bool(c and c.done) for c in constraints])
        scores = tuple(record.steps.get("scores", ())) or None
        finished = finished | skipped | stopping_criteria(input_ids, scores)
        skipped, all_finished = finished if pads else skipped, bool(finished.all())
        del outputs, logits  # a prompt's logits may be large

    if streamer is not None:
        streamer.end()
    return record.result(input_ids, decoder.kwargs) if config.return_dict_in_generate else input_ids
