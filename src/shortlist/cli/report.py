"""Tables for people, and strict JSON for programs."""

import json
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: Collection[str]) -> None:
    """Text is aligned to the left, and numbers to the right."""
    lines = [headings, *([str(cell) for cell in row] for row in rows)]
    formats = [
        f"{'<' if column[0] in text_columns else '>'}{max(map(len, column))}" for column in zip(*lines, strict=True)
    ]
    for line in lines:
        print("  ".join(map(format, line, formats)).rstrip())


def print_json(document: Any) -> None:
    print(json.dumps(_strict(document), allow_nan=False))


def _strict(item: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings that Python's `float` and JavaScript's `Number` read."""
    if isinstance(item, dict):
        return {key: _strict(part) for key, part in item.items()}
    if isinstance(item, list):
        return list(map(_strict, item))
    return json.dumps(item) if isinstance(item, float) and not math.isfinite(item) else item


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
