"""A run's rows: judged, printed and saved as they come."""

import contextlib
import dataclasses
import json
import os
import platform
import statistics
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_LIBRARIES = "shortlist numpy numba torch torchvision onnxruntime openvino cv2 jax cupy pyopencl".split()
MEAN_TARGETS = {"cpu": {"topk": 4, "nms": 8, "detection": 8}}


@dataclasses.dataclass
class Row:
    """Figures are in `unit`. On a GPU they are device times, and `wall` has the eager calls' times."""

    name: str
    group: str
    unit: str = "us"
    ours: float | None = None
    floor: float | None = None
    target: float | None = None
    peers: dict[str, float] = dataclasses.field(default_factory=dict)
    quoted: dict[str, float] = dataclasses.field(default_factory=dict)
    wall: float | None = None
    peer_walls: dict[str, float] = dataclasses.field(default_factory=dict)
    wall_ratio_target: float | None = None
    launches: list[tuple[str, float]] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    failed: bool = False

    @property
    def fastest_peer(self) -> str | None:
        return min(self.peers, key=self.peers.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        return min(self.peers.values()) / self.ours if self.peers and self.ours else None

    @property
    def wall_ratio(self) -> float | None:
        return min(self.peer_walls.values()) / self.wall if self.peer_walls and self.wall else None

    @property
    def shortfall(self) -> float | None:
        """How many times too slow we are for the hardest target that can be judged. Up to 1 holds."""
        misses = []
        if self.target and self.ours is not None:
            misses.append(self.ours / self.target)
        if self.wall_ratio_target and self.wall_ratio:
            misses.append(self.wall_ratio_target / self.wall_ratio)
        return max(misses, default=None)

    @property
    def verdict(self) -> str:
        if self.failed:
            return "FAILED"
        if self.shortfall is None:
            return "-"
        return "holds" if self.shortfall <= 1 else f"SHORT {self.shortfall:.2f}x"

    def line(self) -> str:
        parts = [f"{self.name:<44} {figure(self.ours):>7} {self.unit}"]
        if self.ratio:
            parts.append(f"{self.fastest_peer} {figure(min(self.peers.values()))} = {self.ratio:.2f}x")
        parts += [f"{name} {figure(getattr(self, name))}" for name in ("floor", "target") if getattr(self, name)]
        if self.wall:
            wanted = f" of {self.wall_ratio_target:g}x" if self.wall_ratio_target else ""
            parts.append(
                f"wall {figure(self.wall)}" + (f" = {self.wall_ratio:.1f}x{wanted}" if self.wall_ratio else "")
            )
        parts.append(self.verdict)
        if self.quoted:
            parts.append(f"not run: {self.quotes()}")
        launches = [f"\n    {figure(us):>7} us {name}" for name, us in self.launches]
        return " | ".join(parts + self.notes) + "".join(launches)

    def quotes(self) -> str:
        return ", ".join(f"{name} {figure(us)}" for name, us in self.quoted.items())


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


@contextlib.contextmanager
def isolated(row: Row, peer: str | None = None) -> Iterator[None]:
    """Print an exception and go on. Unless it is a peer's, it fails the row."""
    try:
        yield
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = " ".join(str(error).split())[: 160 if peer else 600]
        where = f"{Path(place.filename).name}:{place.lineno}"
        print(f"! {row.name}: {peer or 'shortlist'}: {type(error).__name__} at {where}: {message}", flush=True)
        row.notes.append(f"{peer or 'shortlist'} raised {type(error).__name__}")
        row.failed |= peer is None


def summaries(command: str, rows: Iterable[Row]) -> Iterator[str]:
    """For each group: geometric means of the ratios, and how many rows hold."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.group].append(row)
    for group, members in groups.items():
        timed = [row for row in members if row.ours and not row.failed]
        means = {
            "the fastest peer's speed": [row.ratio for row in timed if row.ratio],
            "torch's speed": [row.peers["torch"] / row.ours for row in timed if "torch" in row.peers],
            "NumPy's speed": [row.peers["numpy"] / row.ours for row in timed if "numpy" in row.peers],
            "the floor": [row.ours / row.floor for row in timed if row.floor],
            "the target": [row.ours / row.target for row in timed if row.target],
        }
        parts = [f"{statistics.geometric_mean(ratios):.2f}x {name}" for name, ratios in means.items() if ratios]
        if means["the fastest peer's speed"] and (wanted := MEAN_TARGETS.get(command, {}).get(group)):
            parts[0] += f" (target {wanted}x)"
        verdicts = [row.verdict for row in members if row.verdict != "-"]
        yield f"{group}: " + ", ".join([*parts, f"{verdicts.count('holds')} of {len(verdicts)} judged rows hold"])


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())


class Results:
    def __init__(self, command: str, path: Path | None) -> None:
        self.command, self.path = command, path
        self.rows: dict[str, Row] = {}
        self.hardware: dict[str, Any] = {"processor": _processor(), "logical CPUs": os.cpu_count()}

    def add(self, row: Row, show: bool = True) -> None:
        """Saves at once, so that a run that is cut off keeps its rows. A row may be added again when it is complete."""
        self.rows[row.name] = row
        if show:
            print(row.line(), flush=True)
        if self.path:
            run = {
                "command": self.command,
                "arguments": [Path(argument).name for argument in sys.argv[1:]],  # Reports get published: no folders.
                "hardware": self.hardware,
                "versions": {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules},
                "rows": [dataclasses.asdict(row) for row in self.rows.values()],
            }
            draft = self.path.with_name(f"{self.path.name}.part")
            draft.write_text(json.dumps(run, indent=1))
            draft.replace(self.path)

    def finish(self) -> int:
        """Prints the means, and returns the exit status: a slow row is no failure, but a wrong one is."""
        print("\nGeometric means", *summaries(self.command, self.rows.values()), sep="\n  ")
        failed = [row.name for row in self.rows.values() if row.failed]
        if failed:
            print("Failed or wrong:", *failed, sep="\n  ")
        return int(bool(failed))
