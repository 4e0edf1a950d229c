"""The problem behind every gather: fill a C-ordered output from a strided walk, shifted by indices."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..language import int8, int64
from ..planning.schedule import Ref, Scalar, Scratch, flat_table, no_array
from ..routines.addressing import Walk
from ..rules.indices import CLIP, WRAP
from ..spec import Spec
from .axes import Dim, merged
from .checks import one_of

MODES = {"raise": CLIP, "clip": CLIP, "wrap": WRAP}


class Step(NamedTuple):
    """One pass. Each position of `dims` copies `unit` bytes from x, further on by its index times `axis_stride`."""

    offset: int  # In bytes, like every stride in x.
    dims: tuple[Dim, ...]  # (size, stride in x, stride in the indices), innermost first.
    unit: int
    positions: int  # At most this many, if a size is a Scalar.
    axis_stride: int
    bound: int | Scalar


@dataclass
class Gather:
    x: Ref
    alignment: int
    span: int  # The most bytes of memory that x or the indices reach across.
    indices: Ref | None
    mode: int
    steps: list[Step]  # Each reads what the one before wrote.
    output: Ref
    # For mode="raise": the walk over the indices alone, the most positions it has, and their bound.
    check: tuple[tuple[Dim, ...], int, int | Scalar] | None = None

    def tuning_class(self) -> tuple[Any, ...]:
        steps = [(step.unit.bit_length(), step.positions.bit_length(), step.dims[0][2] != 0) for step in self.steps]
        return self.indices is None, *steps


def make_step(
    dims: Sequence[Dim], itemsize: int, count: int, axis_stride: int = 0, bound: int | Scalar = 1, offset: int = 0
) -> Step:
    """`dims` are outermost first and count elements. A contiguous innermost run becomes the unit."""
    walk, unit = merged((size, stride * itemsize, other) for size, stride, other in reversed(dims)), itemsize
    size, stride, index_stride = walk[0]
    if isinstance(size, int) and size and stride == itemsize and index_stride == 0:
        walk, unit, count = merged(walk[1:]), size * itemsize, count // size
    return Step(
        offset * itemsize,
        tuple((s, stride * (s != 1), other) for s, stride, other in walk),
        unit,
        count,
        axis_stride * itemsize,
        bound,
    )


def indexed_gather(x: Spec, indices: Spec, mode: int, steps: list[Step], check: Any = None) -> Gather:
    steps = steps if all(step.positions and step.unit for step in steps) else []
    span = max(x.span, indices.span)
    return Gather(Ref(0, int8), x.alignment, span, Ref(1, indices.element.integer), mode, steps, Ref(2, int8), check)


def checked_mode(op: str, mode: Any) -> int:
    return MODES[one_of(op, "mode", mode, MODES)]


def index_check(indices: Spec, bound: int | Scalar, length: Scalar | None = None) -> Any:
    sizes = (length,) if length else indices.shape
    dims = [(size, stride, 0) for size, stride in zip(sizes, indices.steps, strict=True)]
    return merged(reversed(dims)), math.prod(indices.shape), bound


def refuse_empty_axis(op: str, bound: int, picks: int) -> None:
    if bound == 0 and picks:
        raise IndexError(f"{op}: indices must be empty, because the axis has size 0")


def raising_out_of_range(op: str, bound: int | Scalar) -> Callable[..., Any]:
    """The `finish` of a gather: its kernels report whether any index was out of range."""

    def finish(report: int, inputs: Any, output: Any, libraries: Any, scalars: Any) -> Any:
        if report:
            size = scalars[bound.index] if isinstance(bound, Scalar) else bound
            indices = libraries[1].to_host(inputs[1]).ravel()
            culprit = indices[np.argmax((indices < -size) | (indices >= size))]
            raise IndexError(
                f"{op}: indices must be from {-size} to {size - 1} for an axis of size {size}, got {culprit}; "
                "mode='clip' and mode='wrap' take any index"
            )
        return output

    return finish


def step_arrays(problem: Gather, scratch: Scratch) -> Iterator[tuple[Step, Ref, Ref]]:
    """Each step with the memory that it reads and writes."""
    source = problem.x
    for step in problem.steps:
        target = problem.output if step is problem.steps[-1] else scratch.take(int8, step.positions * step.unit)
        yield step, source.advanced(step.offset), target
        source = target


def walk_of(problem: Gather, step: Step, source: Ref) -> Walk:
    """The step as kernels take it, in units of `source`'s element."""
    word = source.element.bytes
    dims = flat_table((size, stride // word, index_stride) for size, stride, index_stride in step.dims)
    indices = problem.indices or no_array(int64)
    return Walk(source, dims, indices, problem.indices is not None, step.axis_stride // word, step.bound, problem.mode)
