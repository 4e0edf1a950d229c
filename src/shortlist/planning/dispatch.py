"""The eager call: look up a cached runner, then run it."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from ..arrays import SIGNATURES, Detour, Operand, operand_of
from .devices import backend_of
from .operator import Description, Operator, Request
from .registry import choose
from .runner import Runner, make_runner
from .schedule import round_up


def describe(operator: Operator, operands: Sequence[Any], options: Sequence[Hashable]) -> Description:
    """Validate a call. `operands` hold a `spec`, and a `library` unless they stand for no array."""
    first = operands[0]
    if first is None:
        raise TypeError(f"{operator.name}: {operator.inputs[0]} must be an array, got None")
    for name, operand in zip(operator.inputs, operands, strict=True):
        if operand is None:
            continue
        if operand.spec.device != first.spec.device:
            raise ValueError(
                f"{operator.name}: {name} must be on {first.spec.device} like {operator.inputs[0]}, "
                f"got an array on {operand.spec.device}; move it there"
            )
        if first.library and operand.library and not first.library.shares_memory_with(operand.library):
            raise ValueError(
                f"{operator.name}: {name} must be a {first.library.kind} in the same context as {operator.inputs[0]}, "
                f"got a {operand.library.kind}"
            )
    return operator.describe(*[operand and operand.spec for operand in operands], *options)


def inspect_inputs(operator: Operator, signatures: Sequence[Any]) -> list[Any]:
    return [operand_of(key, operator.name, name) for key, name in zip(signatures, operator.inputs, strict=True)]


def first_detour(operands: Sequence[Operand | Detour | None]) -> Detour | None:
    return min((operand for operand in operands if isinstance(operand, Detour)), key=lambda d: d.stage, default=None)


# `typed` keeps 5.0 from finding the runner made for 5, and so from skipping validation.
@functools.lru_cache(maxsize=2048, typed=True)
def cached_runner(operator: Operator, *key: Any) -> Runner:
    """`key` is a signature for each input, then the options."""
    options = key[len(operator.inputs) :]
    operands = inspect_inputs(operator, key[: len(operator.inputs)])
    if detour := first_detour(operands):
        return lambda arrays, scalars, out=None, length=None: detour.handle(
            Request(operator, arrays, options, scalars, out), operands, run_request
        )
    description = describe(operator, operands, options)
    schedule = None
    if description.problem is not None:
        device = operands[0].spec.device
        schedule = choose(operator.name, description.problem, backend_of(device).find_device(device)).schedule
    return make_runner(operator, description, schedule, operands)


def call(
    operator: Operator, arrays: tuple[Any, ...], options: tuple[Any, ...], scalars: Any = (), out: Any = None
) -> Any:
    signatures = [SIGNATURES[type(array)](array) for array in arrays]
    try:
        runner = cached_runner(operator, *signatures, *options)
    except TypeError:
        runner = None
    # An unhashable option fails in the cache; without the cache, validation names it.
    return (runner or cached_runner.__wrapped__(operator, *signatures, *options))(arrays, scalars, out)


def call_on_one(operator: Operator, x: Any, options: tuple[Any, ...], out: Any) -> Any:
    """`call` for one input and no scalars, which is a third of a microsecond quicker."""
    try:
        runner = cached_runner(operator, SIGNATURES[type(x)](x), *options)
    except TypeError:
        runner = None
    return runner((x,), (), out) if runner else call(operator, (x,), options, (), out)


def run_request(request: Request) -> Any:
    return call(*request)


def roomy_signature(array: Any) -> Any:
    """The signature of an array as if its first axis were up to a quarter longer, so that many lengths share a runner.

    The operator must pass the true length as a scalar.
    """
    key = SIGNATURES[type(array)](array)
    if key is None or not key[1]:
        return key
    length = key[1][0]
    return key[0], (round_up(length, 1 << max(4, length.bit_length() - 3)), *key[1][1:]), *key[2:]
