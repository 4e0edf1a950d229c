"""Markdown tables and a chart from saved results."""

import argparse
import json
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .case import is_wanted
from .results import Row, figure, summaries

Run = dict[str, Any]


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


_COLUMNS: dict[str, Callable[[Row], str]] = {
    "Workload": lambda row: row.name,
    "shortlist": lambda row: figure(row.ours),
    "Fastest peer": lambda row: f"{figure(row.peers[row.fastest_peer])} {row.fastest_peer}" if row.peers else "-",
    "Ratio": lambda row: _times(row.ratio),
    "Floor": lambda row: figure(row.floor),
    "Target": lambda row: figure(row.target),
    "Wall": lambda row: figure(row.wall),
    "Wall ratio": lambda row: _times(row.wall_ratio),
    "Wall ratio target": lambda row: _times(row.wall_ratio_target),
    "Verdict": lambda row: row.verdict.lower(),
    "Quoted, not run": lambda row: row.quotes() or "-",
    "Notes": lambda row: "; ".join(row.notes) or "-",
}


def _table(rows: list[Row]) -> Iterator[str]:
    columns = {title: cell for title, cell in _COLUMNS.items() if any(cell(row) != "-" for row in rows)}
    yield f"| {' | '.join(columns)} |"
    yield "|---" * len(columns) + "|"
    for row in rows:
        yield f"| {' | '.join(cell(row) for cell in columns.values())} |"


def _markdown(run: Run) -> Iterator[str]:
    yield f"## `python -m benchmarks {shlex.join(run['arguments'])}`\n"
    yield f"Hardware: {', '.join(f'{name} {value}' for name, value in run['hardware'].items())}.\n"
    yield f"Versions: {', '.join(f'{name} {version}' for name, version in run['versions'].items())}.\n"
    yield "Geometric means:\n"
    yield from (f"- {line}" for line in summaries(run["command"], run["rows"]))
    for group in dict.fromkeys(row.group for row in run["rows"]):
        rows = [row for row in run["rows"] if row.group == group]
        yield f"\n### {group} ({rows[0].unit.replace('us', 'µs')})\n"
        yield from _table(rows)
    yield ""


def _draw(runs: list[Run], path: Path) -> None:
    """A panel for each run, and a bar for each row that starts at 1, so that losses point left."""
    from matplotlib.figure import Figure  # The tables need no matplotlib.

    panels = [(run, rows) for run in runs if (rows := [row for row in run["rows"] if row.ratio and not row.failed])]
    if not panels:
        raise SystemExit("--chart needs results that have peers' times, and these have none")
    heights = [1 + 0.17 * len(rows) for _, rows in panels]
    chart = Figure(figsize=(10, sum(heights)), layout="constrained")
    grid = chart.subplots(len(panels), squeeze=False, height_ratios=heights)
    groups = list(dict.fromkeys(row.group for _, rows in panels for row in rows))
    for (run, rows), (axes,) in zip(panels, grid, strict=True):
        rows.sort(key=lambda row: groups.index(row.group))
        colours = [f"C{groups.index(row.group)}" for row in rows]
        bars = axes.barh([row.name for row in rows], [row.ratio - 1 for row in rows], left=1, color=colours)
        axes.bar_label(bars, [f"{_times(row.ratio)} {row.fastest_peer}" for row in rows], fontsize=7, padding=2)
        axes.axvline(1, color="black", linewidth=0.8)
        ratios = [1, *(row.ratio for row in rows)]
        axes.set(xscale="log", xlim=(min(ratios) / 5, max(ratios) * 5), ylim=(len(rows), -1))
        axes.set_title(f"{run['command']}: {run['hardware'].get('GPU') or run['hardware']['processor']}")
        axes.set_xlabel("the fastest peer's time over shortlist's")
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.xaxis.set_minor_formatter("")
        axes.tick_params(axis="y", labelsize=7)
    chart.savefig(path, dpi=120)


def run(options: argparse.Namespace) -> None:
    runs = [json.loads(path.read_text()) for path in options.files]
    for saved in runs:
        saved["rows"] = [Row(**row) for row in saved["rows"] if is_wanted(row["name"], options.only)]
        print(*_markdown(saved), sep="\n")
    if options.chart:
        _draw(runs, options.chart)
