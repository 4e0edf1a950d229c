"""What a kernel choice produces: launches whose arguments refer to a call's arrays and scalars."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..language import Const, Pointer, ScalarType, Table, int64

SCRATCH = -1
_SCRATCH_ALIGNMENT = 64


@dataclass(slots=True)
class Ref:
    """Memory known only at the call: an operator's inputs and then its outputs are numbered from 0."""

    array: int
    element: ScalarType
    offset: int = 0  # In bytes.

    def advanced(self, elements: int) -> "Ref":
        return Ref(self.array, self.element, self.offset + elements * self.element.bytes)

    def cast(self, element: ScalarType) -> "Ref":
        return Ref(self.array, element, self.offset)


@dataclass(slots=True)
class Scalar:
    """A number known only at the call, such as a threshold, so that changing it costs no planning."""

    index: int


def no_array(element: ScalarType) -> Ref:
    """Stands in for an optional array, which the kernel then never touches."""
    return Ref(SCRATCH, element)


# How `struct` packs a Scalar into its 8-byte word, by the type that kernels take it as.
WORD_FORMATS = {"int32": "q", "int64": "q", "float32": "f4x", "float64": "d"}


class Launch(NamedTuple):
    kernel: Callable[..., None]
    arguments: tuple[Any, ...]
    groups: int  # Work-groups on a GPU, tasks on the CPU.
    group_size: int = 1
    workspace_bytes: int = 0  # CPU only: memory private to a thread.


REPORT = Ref(SCRATCH, int64)  # One number that a schedule may hand back to the host, at the price of waiting.
OUT_OF_MEMORY = -1  # Reported by a kernel that allocates for itself.


class Scratch:
    """Hands out temporary memory that lives for one call."""

    def __init__(self) -> None:
        self.bytes = 0

    def take(self, element: ScalarType, count: int) -> Ref:
        start = self.bytes or _SCRATCH_ALIGNMENT  # The first bytes are REPORT's.
        self.bytes = start + round_up(count * element.bytes, _SCRATCH_ALIGNMENT)
        return Ref(SCRATCH, element, start)


class Schedule(NamedTuple):
    launches: list[Launch]
    scratch_bytes: int = 0
    reports: bool = False
    drawback: str = ""  # Why a later kernel, if one fits, is likely to be faster.
    cost: float = 0  # An estimate of its time, if all the problem's kernels give one. The lowest is then chosen.


class Refusal(NamedTuple):
    reason: str


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def round_up(total: int, multiple: int) -> int:
    return ceil_div(total, multiple) * multiple


def power_of_two_from(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << max(0, count - 1).bit_length()


def flat_table(dims: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(entry for dim in dims for entry in dim)


class Parameter(NamedTuple):
    """One parameter of a compiled kernel. All of a kernel's together name the variant to compile."""

    name: str
    kind: Any  # Pointer, Const, Table, a ScalarType or a NamedTuple class.
    detail: Any = None  # In that order: the element type, the value, the length, nothing, the fields' Parameters.


@functools.cache
def _annotations(owner: Any) -> list[tuple[str, Any]]:
    return [(name, kind) for name, kind in owner.__annotations__.items() if name != "return"]


def split_arguments(owner: Any, arguments: tuple[Any, ...], leaves: list[tuple[Any, Any]]) -> tuple[Parameter, ...]:
    """The variant that `arguments` select, for the last parameters of `owner`.

    What is passed at run time is appended to `leaves` as (kind, value).
    """
    parameters = []
    detail: Any
    for (name, kind), value in zip(_annotations(owner)[-len(arguments) :], arguments, strict=True):
        if isinstance(kind, type):
            detail = split_arguments(kind, value, leaves)
        elif kind is Const:
            detail = value
        else:
            leaves.append((kind, value))
            detail = value.element if kind is Pointer else len(value) if kind is Table else None
        parameters.append(Parameter(name, kind, detail))
    return tuple(parameters)


def variant_of(launch: Launch) -> tuple[Parameter, ...]:
    return split_arguments(launch.kernel, launch.arguments, [])


def flattened(parameters: tuple[Parameter, ...], prefix: str = "") -> Iterator[tuple[str, Parameter]]:
    """Each parameter that is not a tuple, with its dotted path."""
    for parameter in parameters:
        if isinstance(parameter.kind, type):
            yield from flattened(parameter.detail, f"{prefix}{parameter.name}.")
        else:
            yield prefix + parameter.name, parameter
