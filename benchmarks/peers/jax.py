"""JAX under `jit`. Its indices are int32, so it writes half as many bytes of them as the others."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or it takes most of the card from torch.

import jax
import jax.numpy as jnp
import torch

from ..case import Job, Way


def _topk(x: Any, k: int, axis: int) -> tuple[Any, ...]:
    return tuple(jnp.moveaxis(part, -1, axis) for part in jax.lax.top_k(jnp.moveaxis(x, axis, -1), k))


_FUNCTIONS = {
    "argmax": jax.jit(jnp.argmax, static_argnames="axis"),
    "argmin": jax.jit(jnp.argmin, static_argnames="axis"),
    "topk": jax.jit(_topk, static_argnames=("k", "axis")),
    "index_select": jax.jit(jnp.take, static_argnames=("axis", "mode")),
    "take_along_axis": jax.jit(jnp.take_along_axis, static_argnames=("axis", "mode")),
    "flip": jax.jit(jnp.flip, static_argnames="axis"),
}


def _shared(tensor: torch.Tensor) -> Any:
    return jnp.from_dlpack(tensor.int() if tensor.dtype == torch.int64 else tensor.contiguous())


def ways(job: Job) -> Iterator[Way]:
    if job.operator in _FUNCTIONS:
        yield Way("jax", partial(_FUNCTIONS[job.operator], *job.converted(_shared).arrays, **job.options))


wait = jax.block_until_ready
