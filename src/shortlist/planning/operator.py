"""What planning needs from an operator."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..spec import Spec
from .registry import Problem


class Description(NamedTuple):
    """A validated call."""

    problem: Problem | None  # None when there is nothing to compute.
    outputs: tuple[Spec, ...]
    result_type: type | None = None  # The NamedTuple that holds several outputs.
    scalar_format: str = ""  # For `struct`, 8 bytes to each scalar.
    # For an operator that waits for its kernels' report: (report, inputs, output, libraries, scalars) -> result.
    finish: Callable[..., Any] | None = None
    instead_of_waiting: str = ""


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    inputs: tuple[str, ...]  # An optional input that is absent is passed as None.
    describe: Callable[..., Description]  # Takes a Spec for each input, then the options.


class Request(NamedTuple):
    """A call of a public function, reduced to its parts."""

    operator: Operator
    arrays: tuple[Any, ...]
    options: tuple[Hashable, ...]  # These choose the plan.
    scalars: tuple[Any, ...]  # These only reach the kernels.
    out: Any


def plannable[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a public function whose last step is one `dispatch.call`, with its first argument as the first input."""
    function.plannable = True  # type: ignore[attr-defined]
    return function
