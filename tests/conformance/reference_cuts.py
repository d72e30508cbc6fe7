"""The rarer samplers in float64: each stage of a chain, on the list of what is still kept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from reference import OK, Params, Row, as_float32, uniform

XTC_PURPOSE = 6
# A decision that comes this near its threshold may fall either way: in a logarithm, and in a share.
LOG_MARGIN, SHARE_MARGIN = 2e-5, 4e-6
LEAST_ENTROPY = 1e-6  # below it, weights of 40 bits give the entropy too few digits

_FIRST = ("temperature", "top_n_sigma", "top_h")
_LAST = ("typical_p", "epsilon_cutoff", "eta_cutoff", "xtc")
ORDERS = {
    "joint": (*_FIRST, "top_p", "top_k", "min_p", *_LAST),
    "hf": (*_FIRST, "top_k", "top_p", "min_p", *_LAST),
    "vllm": (*_FIRST, "min_p", "top_k", "top_p", *_LAST),
    "llamacpp": (*_FIRST[1:], "top_k", "typical_p", "top_p", "min_p", *_LAST[1:], "temperature"),
}


@dataclass(frozen=True)
class Cuts:
    top_n_sigma: float = 0.0
    top_h: float = 0.0
    typical_p: float = 1.0
    epsilon_cutoff: float = 0.0
    eta_cutoff: float = 0.0
    min_keep: int = 0
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    dynatemp_range: float = 0.0
    dynatemp_exponent: float = 1.0
    mirostat: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    adaptive_target: float = -1.0
    adaptive_decay: float = 0.9
    chain: Sequence[str] | None = None

    def __post_init__(self) -> None:
        as_float32(self)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    gaps: np.ndarray = logits - logits.max()
    return gaps - math.log(np.exp(gaps).sum())


def entropy(logits: np.ndarray) -> float:
    logs = log_softmax(logits)
    return -float(np.exp(logs) @ logs)


class Chain:
    """One row's way through its stages. `ids` and `logits` are what is kept, in rank order.

    `unsure` is set if rounding could have changed a decision. Such a row proves nothing.
    """

    def __init__(
        self,
        values: np.ndarray,
        mask: np.ndarray | None,
        params: Params,
        cuts: Cuts,
        key: tuple[int, int, int],
        state: Sequence[float] | None = None,
    ) -> None:
        self.params, self.cuts, self.key, self.vocab = params, cuts, key, len(values)
        self.unsure, self.state = False, state
        row = Row(values, mask, replace(params, temperature=0))
        self.status = row.status
        if self.status != OK:
            return
        self.ids, wide = row.ranking, row.values.astype(np.float64)
        self.logits = np.log(wide) if params.probs else wide
        self.logits -= self.logits[0]
        if cuts.mirostat:
            self._heat(params.temperature)
            self._mirostat()
            return
        for stage in ORDERS[params.order] if cuts.chain is None else cuts.chain:
            getattr(self, f"_{stage}")()
        if cuts.adaptive_target >= 0:
            self._adaptive()

    def _keep(self, chosen: slice | np.ndarray) -> None:
        self.ids, self.logits = self.ids[chosen], self.logits[chosen]

    def _count_from(self, values: np.ndarray, threshold: float, margin: float) -> int:
        """How many of the values reach the threshold."""
        self.unsure |= bool((np.abs(values - threshold) <= margin).any())
        return int((values >= threshold).sum())

    def _at_least(self, share: float) -> int:
        logs = log_softmax(self.logits)
        return self._count_from(logs, math.log(share), LOG_MARGIN) if share > 0 else len(logs)

    def _prefix(self, count: int, fewest: int = 0) -> None:
        self._keep(slice(max(count, fewest, 1)))

    def _heat(self, temperature: float) -> None:
        if temperature <= 0:
            self._prefix(1)
        else:
            self.logits = self.logits / temperature

    def _temperature(self) -> None:
        heat, spread = self.params.temperature, self.cuts.dynatemp_range
        if spread > 0 and len(self.ids) > 1:
            low, evenness = max(0, heat - spread), entropy(self.logits) / math.log(len(self.ids))
            self.unsure |= low == 0 and evenness < LEAST_ENTROPY  # greedy, or very nearly
            heat = low + (heat + spread - low) * evenness**self.cuts.dynatemp_exponent
        self._heat(heat)

    def _top_k(self) -> None:
        if self.params.top_k > 0:
            self._prefix(self.params.top_k)

    def _top_p(self) -> None:
        if self.params.top_p < 1:
            mass = np.cumsum(np.exp(log_softmax(self.logits)))
            below = len(mass) - self._count_from(mass, self.params.top_p, SHARE_MARGIN)
            self._prefix(below + (self.params.top_p_rule != "within"), self.cuts.min_keep)

    def _min_p(self) -> None:
        if self.params.min_p > 0:
            gaps = self.logits - self.logits[0]
            self._prefix(
                self._count_from(gaps, math.log(self.params.min_p), LOG_MARGIN), self.cuts.min_keep
            )

    def _top_n_sigma(self) -> None:
        if self.cuts.top_n_sigma > 0 and (reach := self.cuts.top_n_sigma * self.logits.std()):
            self._prefix(self._count_from(self.logits, self.logits[0] - reach, LOG_MARGIN * reach))

    def _top_h(self) -> None:
        if self.cuts.top_h > 0 and len(self.ids) > 1:
            logs = log_softmax(self.logits[:100])
            running = np.cumsum(-np.exp(logs) * logs)
            over = self._count_from(
                running, self.cuts.top_h * running[-1], LOG_MARGIN * running[-1]
            )
            self.unsure |= running[-1] < LEAST_ENTROPY
            self._prefix(len(running) - over)

    def _typical_p(self) -> None:
        if self.cuts.typical_p >= 1:
            return
        logs = log_softmax(self.logits)
        surplus = -logs - entropy(self.logits)
        order = np.argsort(np.abs(surplus), kind="stable")
        mass = np.cumsum(np.exp(logs[order]))
        below = len(mass) - self._count_from(mass, self.cuts.typical_p, SHARE_MARGIN)
        count = min(max(below + 1, self.cuts.min_keep), len(order))
        # Tokens on either side of the entropy may swap places near the end of the run.
        edge = surplus[order[count - 1]]
        self.unsure |= bool((np.abs(surplus + edge) <= 2 * LOG_MARGIN).any()) and len(order) > 1
        self._keep(np.sort(order[:count]))

    def _cutoff(self, share: float) -> None:
        """As in transformers, the best token's ties stay with it."""
        self._prefix(self._at_least(share), int((self.logits == self.logits[0]).sum()))

    def _epsilon_cutoff(self) -> None:
        self._cutoff(self.cuts.epsilon_cutoff)

    def _eta_cutoff(self) -> None:
        eta = self.cuts.eta_cutoff
        self._cutoff(min(eta, math.sqrt(eta) * math.exp(-entropy(self.logits))))

    def _xtc(self) -> None:
        cuts = self.cuts
        if cuts.xtc_threshold <= 0.5 and uniform(*self.key, XTC_PURPOSE) < cuts.xtc_probability:
            dropped = max(self._at_least(cuts.xtc_threshold) - 1, 0)
            if len(self.ids) - dropped >= cuts.min_keep:
                self._keep(slice(dropped, None))

    def _mirostat(self) -> None:
        self.state = self.state or (2 * self.cuts.mirostat_tau, 0.0)
        if self.cuts.mirostat == 2:
            self._prefix(self._at_least(2 ** -self.state[0]))
        elif len(self.ids) > 1:
            steps = -np.diff(self.logits[:100])
            ranks = np.arange(1, len(steps) + 1)
            weights = np.log((ranks + 1) / ranks)
            zipf = (weights @ steps) / (weights @ weights)
            size = ((zipf - 1) * 2 ** self.state[0] / (1 - self.vocab ** (1 - zipf))) ** (1 / zipf)
            self.unsure |= size < len(self.ids) and abs(size - round(size)) < LOG_MARGIN * size
            self._prefix(int(size))

    def _adaptive(self) -> None:
        target, decay = min(self.cuts.adaptive_target, 1), self._decay()
        self.state = self.state or (target / (1 - decay), 1 / (1 - decay))
        aim = min(max(2 * target - self.state[0] / self.state[1], 0), 1)
        self.shares = np.exp(log_softmax(self.logits))
        distance = np.abs(self.shares - aim) / 0.3
        self.logits = 5 - 10 * distance**2 / (1 + distance)

    def _decay(self) -> float:
        return min(max(self.cuts.adaptive_decay, 0), float(np.float32(0.99)))

    def next_state(self, token: int) -> tuple[float, float]:
        """After Mirostat or adaptive-p has drawn that token."""
        assert self.state
        place, cuts = self.ids.tolist().index(token), self.cuts
        if cuts.mirostat:
            surprise = -log_softmax(self.logits)[place] / math.log(2)
            return self.state[0] - cuts.mirostat_eta * (surprise - cuts.mirostat_tau), 0
        return self.shares[place] + self._decay() * self.state[0], 1 + self._decay() * self.state[1]

    def last_row(self) -> Row:
        """What is left for the draw. It has been through more roundings than a plain row."""
        values = np.full(self.vocab, -np.inf)
        values[self.ids] = self.logits - self.logits.max()
        row = Row(values, None, Params())
        row.slack = 20
        return row
