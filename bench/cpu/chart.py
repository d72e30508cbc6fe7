"""Draws the comparison that the README shows."""

from __future__ import annotations

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from suites import BATCH, GREEDY, SAMPLED, VOCAB, Cell

COLOURS = {
    "read": "#d5d8dc",
    "race": "#0b6e4f",
    "lpsd": "#6bbf9f",
    "llama.cpp": "#e09f3e",
    "transformers": "#8d99ae",
}
TITLES = {"chat": "chat: a few likely tokens", "prose": "prose: dozens", "flat": "flat: 66,000"}
LEGEND = {"read": "a plain read of the logits", "race": "lpsd, race", "lpsd": "lpsd, cdf"}
BAR = 0.17


def draw(cells: list[Cell], machine: str, path: Path) -> None:
    matplotlib.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "lpsd"})
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    panels = figure.subplots(1, len(TITLES), sharex=True, sharey=True)
    settings = (GREEDY, *SAMPLED)
    every = [time for cell in cells for time in cell.times.values()]
    for panel, (shape, title) in zip(panels, TITLES.items()):
        shown = [c for s in settings for c in cells if (c.rows, c.setting) == (shape, s)]
        for place, (name, colour) in enumerate(COLOURS.items()):
            positions = [i + (place - 2) * BAR for i in range(len(shown))]
            times = [cell.times[name] for cell in shown]
            bars = panel.barh(
                positions, times, BAR * 0.92, color=colour, label=LEGEND.get(name, name)
            )
            labels = [f"{time:,.0f}" for time in times]
            if name in ("race", "lpsd"):
                labels = [f"{t}  ({c.speedup(name):.1f}x faster)" for t, c in zip(labels, shown)]
            panel.bar_label(bars, labels, padding=3, fontsize=8)
        panel.set(title=title, xscale="log", xlim=(min(every) / 3, max(every) * 6))
        panel.set_yticks(range(len(settings)), settings)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    panels[1].set_xlabel("microseconds a row (log scale; shorter is better)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.suptitle(f"Sampling {BATCH} rows of {VOCAB:,} f32 logits on one core of {machine}")
    figure.savefig(path.with_suffix(".svg"), metadata={"Date": None, "Creator": None})
    figure.savefig(path.with_suffix(".png"), dpi=110)
