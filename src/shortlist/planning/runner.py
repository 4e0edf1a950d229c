"""Joins a chosen kernel to array libraries: the function that allocates, launches and returns."""

from collections.abc import Callable, Sequence
from operator import call
from typing import Any

from ..arrays import Library, Operand, operand_of, signature
from ..spec import WIDEST_LOAD, Spec
from .devices import backend_of
from .operator import Description, Operator
from .schedule import Schedule

# (inputs, scalars, out, the first output's length if it is not the planned one) -> result
Runner = Callable[..., Any]


def _nothing_to_launch(*words: Any) -> int:
    return 0


def _no_pointer(array: None) -> int:
    return 0


def make_runner(
    operator: Operator, description: Description, schedule: Schedule | None, operands: Sequence[Operand | None]
) -> Runner:
    libraries = [operand and operand.library for operand in operands]
    home = libraries[0]
    assert home is not None
    specs, result_type, finish = description.outputs, description.result_type, description.finish
    launch: Callable[..., int] = _nothing_to_launch
    if schedule is not None:
        launch = backend_of(home.device).bind(schedule, len(operands) + len(specs), description.scalar_format, home)
    pointer = home.pointer
    readers = [library.pointer if library else _no_pointer for library in libraries]
    allocators = [home.allocator(spec.dtype) for spec in specs]
    shapes = [spec.shape for spec in specs]
    destinations = _Destinations(operator, specs, home, operands)
    may_be_captured = finish is not None and home.device != "cpu"

    def run(inputs: Sequence[Any], scalars: Sequence[Any], out: Any = None) -> Any:
        if may_be_captured and home.is_capturing():
            raise ValueError(
                f"{operator.name}: this call waits for the device, so a CUDA graph cannot capture it; "
                f"use {description.instead_of_waiting}"
            )
        if out is not None:
            wanted = destinations.checked(inputs, out)
            outputs = [array if direct else allocators[at](shapes[at]) for at, (array, direct) in enumerate(wanted)]
        else:
            outputs = [*map(call, allocators, shapes)]
        report = launch(*map(call, readers, inputs), *map(pointer, outputs), *scalars)
        if finish is not None:
            outputs[0] = finish(report, inputs, outputs[0], libraries, scalars)
        if out is not None:
            for at, (array, direct) in enumerate(wanted):
                if not direct:
                    home.assign(array, outputs[at])
                    outputs[at] = array
        return outputs[0] if result_type is None else tuple.__new__(result_type, outputs)

    # Most calls have no `out`, and many are tiny, so these two skip the loops above.
    allocate_first, allocate_last, shape, trailing = allocators[0], allocators[-1], shapes[0], shapes[0][1:]

    def run_to_one(inputs: Sequence[Any], scalars: Sequence[Any], out: Any = None, length: int | None = None) -> Any:
        if out is not None or (may_be_captured and home.is_capturing()):
            return run(inputs, scalars, out)
        output = allocate_first(shape if length is None else (length, *trailing))
        report = launch(*map(call, readers, inputs), pointer(output), *scalars)
        return output if finish is None else finish(report, inputs, output, libraries, scalars)

    def run_to_pair(inputs: Sequence[Any], scalars: Sequence[Any], out: Any = None) -> Any:
        if out is not None:
            return run(inputs, scalars, out)
        first, second = pair = allocate_first(shape), allocate_last(shape)
        launch(pointer(inputs[0]), pointer(first), pointer(second), *scalars)
        return tuple.__new__(result_type, pair)  # type: ignore[arg-type]

    return run_to_one if len(specs) == 1 else run_to_pair if len(specs) == 2 and len(operands) == 1 else run


def _may_overlap_itself(spec: Spec) -> bool:
    reach = 0
    for stride, size in sorted(zip(map(abs, spec.steps), spec.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


class _Destinations:
    """Checks `out=` before anything is written."""

    def __init__(
        self, operator: Operator, specs: Sequence[Spec], home: Library, inputs: Sequence[Operand | None]
    ) -> None:
        self._operator, self._specs, self._home, self._inputs = operator, specs, home, inputs
        self._accepted: list[tuple[Any, bool, int, int]] = [((), False, 0, 0)] * len(specs)
        self._input_extents: list[tuple[int, Library, int, int]] = []

    def checked(self, inputs: Sequence[Any], out: Any) -> list[tuple[Any, bool]]:
        """Each array of `out`, and whether kernels can write it directly."""
        name, home = self._operator.name, self._home
        if len(self._specs) == 1:
            out = (out,)
        elif not isinstance(out, tuple | list) or len(out) != len(self._specs):
            raise TypeError(f"{name}: out must be a tuple of {len(self._specs)} arrays, got {type(out).__name__}")
        if not self._input_extents:
            self._input_extents = [
                (position, operand.library, *operand.spec.byte_extent)
                for position, operand in enumerate(self._inputs)
                if operand and operand.library and operand.spec.size
            ]
        taken = []
        for position, library, start, end in self._input_extents:
            address = library.address(inputs[position])
            taken.append((address + start, address + end, self._operator.inputs[position]))
        wanted = []
        for position, array in enumerate(out):
            known, direct, start, end = self._accepted[position]
            if signature(array) != known:
                _, direct, start, end = self._accepted[position] = self._inspect(array, self._specs[position])
            if not home.claim_for_writing(array):
                raise ValueError(f"{name}: out must be writable, got a read-only array")
            address = home.address(array)
            for other_start, other_end, other in taken:
                if end and address + start < other_end and other_start < address + end:
                    raise ValueError(f"{name}: out must not overlap {other}; pass a separate array")
            taken.append((address + start, address + end, "itself"))
            wanted.append((array, direct))
        return wanted

    def _inspect(self, array: Any, expected: Spec) -> tuple[Any, bool, int, int]:
        name = self._operator.name
        operand = operand_of(signature(array), name, "out")
        if not isinstance(operand, Operand) or type(operand.library) is not type(self._home):
            raise TypeError(
                f"{name}: out must be a plain {self._home.kind} with no gradient, got {type(array).__name__}"
            )
        spec = operand.spec
        if spec.dtype != expected.dtype:
            raise TypeError(f"{name}: out must have dtype {expected.dtype}, got {spec.dtype}")
        if spec.shape != expected.shape:
            raise ValueError(f"{name}: out must have shape {expected.shape}, got {spec.shape}")
        if not self._home.shares_memory_with(operand.library):
            raise ValueError(
                f"{name}: out must be on the input's device and context, {expected.device}, got {spec.device}"
            )
        if spec.strides is not None and (_may_overlap_itself(spec) or not self._home.assigns_views):
            raise ValueError(f"{name}: out must be contiguous, got strides {spec.strides}")
        return signature(array), spec.strides is None and spec.alignment == WIDEST_LOAD, *spec.byte_extent
