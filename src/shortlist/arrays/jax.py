"""JAX arrays: DLPack producers whose integers, unless `jax_enable_x64` is set, have 32 bits at most."""

from collections.abc import Callable
from typing import Any

import jax
import jax.dlpack
import numpy as np

from .base import refused
from .capsule import View
from .dlpack import borrowing
from .views import library_on

_INT32 = np.iinfo(np.int32)


def _narrowed(op: str, first: Any, result: View) -> View:
    """A result that JAX can give 32 bits without changing it."""
    # An index is less than the input's size, so only a huge input needs a look at the data.
    if first.dtype.itemsize == 8 or (
        first.size > _INT32.max and library_on(result.device).to_host(result).max(initial=0) > _INT32.max
    ):
        raise ValueError(f"{op}: the result needs {result.dtype}, which JAX would cut to 32 bits; set jax_enable_x64")
    if result.device != "cpu":
        return result
    host = library_on("cpu")  # JAX's own conversion would compile again for each length that `nms` returns.
    return host.from_host(host.to_host(result).astype(np.int32))


def _adopt(op: str, first: Any, result: View) -> Any:
    if result.dtype.endswith("64") and not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        result = _narrowed(op, first, result)
    return jax.dlpack.from_dlpack(result, device=first.sharding)


signature = borrowing(_adopt)


def signature_for(array_type: type) -> Callable[[Any], tuple[Any, ...]]:
    if not issubclass(array_type, jax.core.Tracer):
        return signature
    reason = "must hold data, got a tracer; call this outside jax.jit, vmap and grad, or through jax.pure_callback"
    return lambda tracer: refused(reason)
