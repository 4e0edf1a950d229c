"""What an array library must provide."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import DTYPES
from ..spec import WIDEST_LOAD, Spec


class Library(abc.ABC):
    """One array library on one device."""

    kind: str  # How errors name its arrays.
    device: str
    assigns_views = True

    @abc.abstractmethod
    def pointer(self, array: Any) -> Any:
        """What the device's back end takes for the array's first element."""

    @abc.abstractmethod
    def allocator(self, dtype: str) -> Callable[[tuple[int, ...]], Any]:
        """A function from a shape to a new, C-ordered array."""

    @abc.abstractmethod
    def to_host(self, array: Any) -> np.ndarray:
        """For small arrays only: an axis, thresholds, or indices to quote in an error."""

    @abc.abstractmethod
    def from_host(self, array: np.ndarray) -> Any: ...

    def address(self, array: Any) -> int:
        """A number by which overlapping arrays can be told."""
        return self.pointer(array)

    def stream(self) -> int:
        """The CUDA stream that the library's next operation would use."""
        return 0

    def is_capturing(self) -> bool:
        return False

    def synchronize(self) -> None:  # noqa: B027
        """Wait until the device has done all that was launched."""

    def shares_memory_with(self, other: "Library") -> bool:
        """Whether one launch can take arrays of both. On a GPU, two libraries would each have a stream."""
        return self.device == other.device and (self.device == "cpu" or type(self) is type(other))

    def claim_for_writing(self, array: Any) -> bool:
        """Called before a kernel writes `out`. False if it is read-only."""
        return True

    def assign(self, destination: Any, source: Any) -> None:
        destination[...] = source

    def first(self, array: Any, count: int) -> Any:
        """The first `count` entries of a 1-D array."""
        return array[:count]


class Operand(NamedTuple):
    spec: Spec
    library: Library | None  # None when a plan is given a Spec.


class Detour(NamedTuple):
    """Stands for an array that kernels cannot read as it is."""

    # (request, an Operand, Detour or None for each input, a function that runs a request) -> result
    handle: Callable[[Any, list[Any], Callable[[Any], Any]], Any]
    stage: int  # When a call has several, the lowest goes first.
    # (array, the first input's library if it has one) -> an array that is nearer to what kernels can read.
    convert: Callable[[Any, Library | None], Any] | None = None
    follows_first: bool = False  # Whether `convert` needs that library.

    @property
    def readable(self) -> Callable[[Any, list[Any]], Any] | None:
        """(request, its operands) -> the request with such arrays converted. None if they cannot be."""
        return self.converted if self.convert else None

    def converted(self, request: Any, operands: list[Any]) -> Any:
        assert self.convert
        home = operands[0].library if isinstance(operands[0], Operand) else None
        arrays = list(request.arrays)
        for position, operand in enumerate(operands):
            if operand is self:
                try:
                    arrays[position] = self.convert(arrays[position], home)
                except UnsupportedError as error:
                    raise error.naming(request.operator.name, request.operator.inputs[position]) from None
                if position == 0 and self.follows_first:
                    break  # The others are converted next, when there is a home.
        return request._replace(arrays=tuple(arrays))


def converting(convert: Callable[[Any, Library | None], Any], stage: int, follows_first: bool = False) -> Detour:
    """A detour that only converts its arrays."""

    def handle(request: Any, operands: list[Any], run: Callable[[Any], Any]) -> Any:
        return run(detour.converted(request, operands))

    detour = Detour(handle, stage, convert, follows_first)
    return detour


class UnsupportedError(TypeError):
    """The message completes a sentence that starts with the argument's name."""

    def naming(self, operator: str, argument: str) -> TypeError:
        return TypeError(f"{operator}: {argument} {self}")


def _refuse(shape: None, reason: str) -> None:
    raise UnsupportedError(reason)


def refused(reason: str) -> tuple[Any, ...]:
    """The signature of an array that no operator takes."""
    return _refuse, None, reason


def make_operand(library: Library, shape: Any, dtype: str, strides: Any, misalignment: int = 0) -> Operand:
    if dtype not in DTYPES:
        raise UnsupportedError(f"must have one of the dtypes {', '.join(DTYPES)}, got {dtype}")
    alignment = misalignment & -misalignment or WIDEST_LOAD
    if alignment < DTYPES[dtype].itemsize:
        raise UnsupportedError(f"must start at a multiple of its item size on {library.device}; pass a copy")
    return Operand(Spec(tuple(shape), dtype, library.device, strides, alignment=alignment), library)


def element_strides(shape: Any, byte_strides: Any, itemsize: int) -> tuple[int, ...] | None:
    """None if the strides do not fall on whole elements."""
    if itemsize and any(size > 1 and stride % itemsize for size, stride in zip(shape, byte_strides, strict=True)):
        return None
    return tuple(stride // max(1, itemsize) for stride in byte_strides)


def numpy_dtype(name: str) -> np.dtype:
    return np.dtype(name)  # "bfloat16" is known once ml_dtypes is imported, as it is when an input has that type.
