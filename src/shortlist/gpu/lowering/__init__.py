"""Typed translation of the kernel language to CUDA C and OpenCL C."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ...language import Const, Pointer, ScalarType, Table, int8, int64
from ...language.traced import emitter
from ...planning.schedule import Launch, Parameter, split_arguments
from .dialects import CUDA, OPENCL, Dialect
from .interpreter import inline
from .writer import Expression, Memory, Writer, c_type, writer

__all__ = ["Lowered", "lower", "lower_launch"]

_DIALECTS = {"cuda": CUDA, "opencl": OPENCL}


class Lowered(NamedTuple):
    name: str
    source: str
    local_bytes: int
    used: tuple[bool, ...]  # For each word of the arguments: whether the C kernel has a parameter for it.


def _argument(parameter: Parameter, prefix: str, declared: list[tuple[str, str]]) -> Any:
    """The traced value of a parameter. Its C parameters are added to `declared` as (type, name)."""
    name = prefix + parameter.name

    def scalar(suffix: str, kind: ScalarType) -> Expression:
        declared.append((c_type(kind), f"{name}_{suffix}"))
        return Expression(declared[-1][1], kind)

    if parameter.kind is Const:
        return parameter.detail
    if isinstance(parameter.kind, type):
        return parameter.kind(*(_argument(field, f"{name}_", declared) for field in parameter.detail))
    if parameter.kind is Table:
        return tuple(scalar(f"at{at}", int64) for at in range(parameter.detail))
    if parameter.kind is Pointer:
        # OpenCL cannot pass an address inside a buffer, so the byte offset travels apart.
        declared.append((writer().pointer_type(int8, "global"), f"{name}_base"))
        return Memory(f"({name}_base + {scalar('offset', int64)})", int8, "global").cast(parameter.detail)
    return scalar("arg", parameter.kind)


@functools.lru_cache(maxsize=1024)
def lower(kernel: Callable[..., Any], parameters: tuple[Parameter, ...], group_size: int, api: str) -> Lowered:
    """One variant of a kernel as C for "cuda" or "opencl". Raises LanguageError, with file and line, if it cannot."""
    dialect: Dialect = _DIALECTS[api]
    code = Writer(dialect, group_size)
    declared: list[tuple[str, str]] = []
    token = emitter.set(code)
    try:
        inline(kernel, *(_argument(parameter, "", declared) for parameter in parameters), is_kernel=True)
    finally:
        emitter.reset(token)
    body = "\n".join(code.declarations + code.lines)
    mentioned = set(re.findall(r"\w+", body))
    used = tuple(name in mentioned for _, name in declared)
    signature = ",\n    ".join(f"{kind} {name}" for kind, name in declared if name in mentioned)
    head = dialect.entry.format(name=kernel.__name__, group_size=group_size)
    opening = "" if code.starts_early else f"    {dialect.awaiting}\n"
    source = f"{dialect.prelude}\n{head}(\n    {signature})\n{{\n{opening}{body}\n}}\n"
    return Lowered(kernel.__name__, source, code.local_bytes, used)


def lower_launch(launch: Launch, api: str) -> tuple[Lowered, list[tuple[Any, Any]]]:
    """A launch's kernel, and (kind, value) for each of its C parameters.

    A Ref appears twice: with the kind Pointer for its buffer, and with int64 for its offset.
    """
    leaves: list[tuple[Any, Any]] = []
    lowered = lower(launch.kernel, split_arguments(launch.kernel, launch.arguments, leaves), launch.group_size, api)
    words: list[tuple[Any, Any]] = []
    for kind, value in leaves:
        if kind is Table:
            words += [(int64, entry) for entry in value]
        else:
            words += [(kind, value), (int64, value)] if kind is Pointer else [(kind, value)]
    return lowered, [word for word, used in zip(words, lowered.used, strict=True) if used]
