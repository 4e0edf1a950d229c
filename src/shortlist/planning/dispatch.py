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


def _make_runner(operator: Operator, key: tuple[Any, ...], serial: bool = False) -> Runner:
    signatures, options = key[: len(operator.inputs)], key[len(operator.inputs) :]
    operands = inspect_inputs(operator, signatures)
    if detour := first_detour(operands):

        def run_detour(arrays: tuple[Any, ...], scalars: Any, out: Any = None, length: int | None = None) -> Any:
            resume = functools.partial(_resume, signatures, length, serial)
            return detour.handle(Request(operator, arrays, options, scalars, out), operands, resume)

        return run_detour
    description = describe(operator, operands, options)
    schedule = None
    if description.problem is not None:
        name = operands[0].spec.device
        device = backend_of(name).find_device(name)
        schedule = choose(operator.name, description.problem, device._replace(units=1) if serial else device).schedule
    return make_runner(operator, description, schedule, operands)


# `typed` keeps 5.0 from finding the runner made for 5, and so from skipping validation.
@functools.lru_cache(maxsize=2048, typed=True)
def cached_runner(operator: Operator, *key: Any) -> Runner:
    """`key` is a signature for each input, then the options."""
    return _make_runner(operator, key)


@functools.lru_cache(maxsize=256, typed=True)
def _serial_runner(operator: Operator, *key: Any) -> Runner:
    return _make_runner(operator, key, serial=True)


def _resume(before: Sequence[Any], length: int | None, serial: bool, request: Request) -> Any:
    """Run the request that a detour has converted. Its arrays keep their shapes, so roomy ones still share a runner."""
    operator, arrays, options, scalars, out = request
    keys = [SIGNATURES[type(array)](array) for array in arrays]
    keys = [(new[0], old[1], *new[2:]) if old and old[1] else new for old, new in zip(before, keys, strict=True)]
    try:
        runner = (_serial_runner if serial else cached_runner)(operator, *keys, *options)
    except (TypeError, ValueError, IndexError):
        runner = None  # The exact call raises it again, with the true shapes.
    if runner is None:
        return call(*request)
    return runner(arrays, scalars, out) if length is None else runner(arrays, scalars, out, length)


def call(
    operator: Operator, arrays: tuple[Any, ...], options: tuple[Any, ...], scalars: Any = (), out: Any = None
) -> Any:
    signatures = [None if array is None else SIGNATURES[type(array)](array) for array in arrays]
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


def call_serially(operator: Operator, x: Any, options: tuple[Any, ...]) -> Any:
    """`call_on_one` on the caller's thread alone, for a scheduler that has its own threads."""
    return _serial_runner(operator, SIGNATURES[type(x)](x), *options)((x,), ())


def roomy_runner(operator: Operator, arrays: tuple[Any, ...], options: tuple[Any, ...]) -> Runner | None:
    """A runner for arrays whose first axes are up to a quarter longer, so that many lengths share one plan.

    The operator must pass the true lengths as scalars. It is None if the call is not valid: `call` then raises the
    error, with the true shapes.
    """
    try:
        signatures = [None if array is None else SIGNATURES[type(array)](array) for array in arrays]
        return _cached_roomy_runner(operator, *signatures, *options)
    except (TypeError, ValueError, IndexError):
        return None


@functools.lru_cache(maxsize=512, typed=True)
def _cached_roomy_runner(operator: Operator, *key: Any) -> Runner:
    return cached_runner(operator, *map(_with_room, key[: len(operator.inputs)]), *key[len(operator.inputs) :])


def _with_room(key: Any) -> Any:
    if key is None or not key[1]:
        return key
    length = key[1][0]
    return key[0], (round_up(length, 1 << max(1, length.bit_length() - 3)), *key[1][1:]), *key[2:]


def forget_runners() -> None:
    """Make eager calls choose their kernels again."""
    for cache in (cached_runner, _cached_roomy_runner, _serial_runner):
        cache.cache_clear()
