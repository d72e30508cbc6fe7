"""One step of SGLang's decoding: penalties, masks, bias, the draw and log-probabilities."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import torch
from sglang.srt.layers.logprob_processor import _drop_token_id_rows
from sglang.srt.runtime_context import get_exec
from sglang.srt.sampling.grammar_mask import build_grammar_mask
from sglang.srt.sampling.sampling_pipeline import _adjust_after_watermark, _adjust_before_watermark

from .._arrays import NDArray
from .._serving.engine import Engine
from .._serving.logprobs import empty_results, named_ids, without_padding
from .._serving.requests import MOST_LOGPROBS, Requests, keeps_state, reads_history
from .._serving.tables import as_argument, upload
from . import _requests
from ._history import History

# SGLang's JSON has no -inf.
_LEAST_LOGPROB = float(np.finfo(np.float32).min)
_LOGPROB_LISTS = (
    "next_token_top_logprobs_val",
    "next_token_top_logprobs_idx",
    "next_token_token_ids_logprobs_val",
    "next_token_token_ids_logprobs_idx",
)


def _store_logprobs(output: Any, batch: Any, named: list[Any], results: dict[str, Any]) -> None:
    output.next_token_logprobs = results["logprob"].clamp_(min=_LEAST_LOGPROB)
    if "top_ids" in results:
        ids = without_padding(results["top_ids"])
        values = results["top_logprobs"].clamp_(min=_LEAST_LOGPROB)
        counts = batch.top_logprobs_nums
        output.next_token_top_logprobs_idx = [row[:count] for row, count in zip(ids, counts)]
        output.next_token_top_logprobs_val = [row[:count] for row, count in zip(values, counts)]
    if any(own is not None for own in batch.token_ids_logprobs):
        values = results.get("token_logprobs", results["logprob"][:, None][:, :0])
        values = values.clamp_(min=_LEAST_LOGPROB)
        output.next_token_token_ids_logprobs_idx = named
        output.next_token_token_ids_logprobs_val = [
            row[: len(own)] for row, own in zip(values, named)
        ]


class Sampler:
    def __init__(self, engine: Engine, slots: int, vocab: int, device: torch.device) -> None:
        self._engine, self._vocab, self._device = engine, vocab, device
        self.lpsd, draw = engine.open(device)
        self._requests = Requests(self.lpsd, slots, device)
        self.history = History(self.lpsd, slots, device)
        self._owners: list[Any] = [None] * slots
        # The slots whose logits SGLang edits, and of those the ones whose tokens it draws.
        self._edited = np.zeros(slots, bool)
        self._handed_over = np.zeros(slots, bool)
        self._status = as_argument(torch.empty(slots, dtype=torch.int32, device=device))
        self._extras: list[dict[str, Any]] = [{}] * slots
        logits = torch.zeros((1, 1), device=device)
        self._sample = self.lpsd.prepare(
            "sample", logits, seed=0, stream=0, draw=draw, error_token=0, check=False
        )

    def admit(self, request: Any) -> None:
        """SGLang admits a request again for each chunk of its prompt, and after a retraction."""
        slot = request.kv.req_pool_idx
        obstacle = _requests.obstacle(request)
        reason = obstacle or _requests.edit_obstacle(request)
        if self._owners[slot] is not request.sampling_params:
            params = self._owners[slot] = request.sampling_params
            self._extras[slot] = self._engine.extras(params.custom_params, self._vocab, obstacle)
            if reason:
                self._engine.count_handover(reason)
        self._handed_over[slot], self._edited[slot] = obstacle is not None, reason is not None

        arguments = _requests.draw_arguments(request)
        if obstacle:
            arguments = {"temperature": 0.0, "seed": arguments["seed"]}
        elif not reason:
            arguments |= _requests.edit_arguments(request, self._vocab)
        self._requests.set(slot, **arguments, **self._extras[slot])
        self.history.start(slot, request, reads_history(self._requests.used_by([slot])))

    def _draw_in_engine(
        self, stock: Any, output: Any, batch: Any, slots: NDArray, edited: torch.Tensor, tokens: Any
    ) -> None:
        """Replaces the results of the requests that are handed over."""
        info, theirs = batch.sampling_info, dataclasses.replace(output, next_token_logits=edited)
        # SGLang's sampler knows no backend called lpsd, but takes torch's path for seeded rows.
        if get_exec().kernel.sampling_backend == "lpsd":
            seeds = np.ascontiguousarray(self._requests.records["seed"][slots])
            info = dataclasses.replace(info, sampling_seeds=upload(seeds, self._device))
        wanted = batch.return_logprob, batch.top_logprobs_nums, batch.token_ids_logprobs
        their_tokens = stock(theirs, info, *wanted, batch.seq_lens[: len(slots)] - 1)

        places = np.flatnonzero(self._handed_over[slots])
        index = upload(places, self._device)
        tokens[index] = their_tokens[index].long()
        output.sampling_mask_output = theirs.sampling_mask_output
        if batch.return_logprob:
            output.next_token_logprobs[index] = theirs.next_token_logprobs[index]
            for name in _LOGPROB_LISTS:
                for place in places if getattr(theirs, name) else ():
                    getattr(output, name)[place] = getattr(theirs, name)[place]

    def _bitmask(self, logits: torch.Tensor, info: Any) -> torch.Tensor | None:
        """The grammars' bitmask. The Outlines backend has none, and masks the logits here."""
        mask = build_grammar_mask(info.grammars, vocab_size=info.vocab_size, device=info.device)
        if mask is not None and mask.vocab_mask.dtype != torch.int32:
            mask.apply(logits)
            return None
        return mask and mask.vocab_mask

    def sample(self, stock: Any, output: Any, batch: Any, slots: NDArray, options: Any) -> Any:
        """Does the work of SamplingPipeline.sample, whose keywords are `options`."""
        logits, info = output.next_token_logits, batch.sampling_info
        arguments = self._requests.arguments(slots)
        step = self.history.arguments(slots)
        observer = options["observer"]
        observer = observer if observer is not None and observer.is_active(info) else None

        # SGLang's stages take a whole batch, so they edit a copy, of which only some rows are kept.
        places = np.flatnonzero(self._edited[slots])
        observed = None
        if len(places) or observer is not None:
            edited, index = logits.clone(), upload(places, self._device)
            observed = _adjust_before_watermark(edited, info, observer=observer)
            uncommitted = options.get("uncommitted_output_ids")
            _adjust_after_watermark(edited, info, uncommitted_output_ids=uncommitted)
            logits[index] = edited[index]
        if info.grammars:
            step["bitmask"] = self._bitmask(logits, info)

        tokens = torch.empty(len(slots), dtype=torch.int64, device=self._device)
        if batch.return_logprob:
            named = [own or [] for own in _drop_token_id_rows(batch.token_ids_logprobs)]
            # A longer list would fail the whole call, and its request is handed over.
            named = [own if len(own) <= MOST_LOGPROBS else [] for own in named]
            step |= empty_results(tokens, min(max(batch.top_logprobs_nums), MOST_LOGPROBS))
            step |= named_ids(named, self._device)
        if keeps_state(arguments):
            rows = upload(slots, self._device)
            step["state"] = step["next_state"] = self._requests.states[rows]
        status = self._status
        self._sample(
            len(slots),
            logits=logits,
            slots=slots,
            tokens=tokens,
            status=status,
            **arguments,
            **step,
        )
        if logits.is_cpu:
            self._engine.log_failures(status[: len(slots)])
        if keeps_state(arguments):
            self._requests.states[rows] = step["next_state"]
        if batch.return_logprob:
            _store_logprobs(output, batch, named, step)
        if len(places) and self._handed_over[slots].any():
            self._draw_in_engine(stock, output, batch, slots, edited, tokens)

        stock._sync_token_ids_across_tp(tokens, info)
        if observed is not None:
            output.auxiliary_device_output = observer.after_sample(observed, tokens)
        self.history.append(slots, tokens)
        if info.penalties is not None:
            info.penalties.commit(tokens)
        return tokens
