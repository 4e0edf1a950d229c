"""The `shortlist` command. It is a client of the public API, like any other program."""

import argparse
import os
import sys
from collections.abc import Sequence

import shortlist as sl

from . import detect, devices, selection
from .arguments import UsageError

FAILED, MISUSED = 1, 2
INTERRUPTED, PIPE_CLOSED = 130, 141  # What a shell reports for SIGINT and SIGPIPE.


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="shortlist", description="Pick the winners from a model's saved output.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {sl.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (detect, selection, devices):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    args = _parser().parse_args(argv)
    try:
        args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return PIPE_CLOSED
    except (OSError, ValueError, TypeError, IndexError, ImportError, MemoryError, OverflowError, RuntimeError) as error:
        names_file = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if names_file else str(error)  # type: ignore[union-attr]
        print("shortlist:", *(message or type(error).__name__).split("\n"), file=sys.stderr)
        return MISUSED if isinstance(error, UsageError) else FAILED
    return 0
