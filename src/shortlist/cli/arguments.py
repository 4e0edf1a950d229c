"""The options and the kinds of value that several commands share."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

Parse = Callable[[str], Any]


class UsageError(ValueError):
    """Options that do not go together."""


def add_command(commands: Any, name: str, summary: str, run: Callable[[argparse.Namespace], None]) -> Any:
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.set_defaults(run=run)
    return parser


def add_device_and_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", type=_device_name, default="cpu", help="cpu (the default), cuda:N or opencl:N")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="a text file with the name of each class on a line")


def value(parse: Parse, expected: str, none: str | None = None) -> Parse:
    """An argparse type that says what was `expected` when `parse` fails, and reads the word `none` as None."""

    def parse_or_explain(text: str) -> Any:
        try:
            return None if text.lower() == none else parse(text)
        except ValueError:
            alternative = f", or '{none}'" if none else ""
            raise argparse.ArgumentTypeError(f"expected {expected}{alternative}, got {text!r}") from None

    return parse_or_explain


def several(parse: Parse) -> Parse:
    return lambda text: tuple(map(parse, text.split(",")))


def _device_name(text: str) -> str:
    if not re.fullmatch(r"cpu|(cuda|opencl)(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"expected cpu, cuda:N or opencl:N, got {text!r}")
    return f"{text}:0" if text in ("cuda", "opencl") else text
