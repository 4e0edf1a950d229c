"""Any other DLPack producer. Kernels read it in place as a `View`, and its own `from_dlpack` takes the results."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from .base import Detour
from .capsule import View, view_of
from .views import library_on

# (operator's name, the first input, a result) -> that result as an array of the first input's kind
Adopt = Callable[[str, Any, View], Any]


def _adopt(op: str, first: Any, result: View) -> Any:
    if hasattr(first, "__array_namespace__"):
        return first.__array_namespace__().from_dlpack(result)
    package = sys.modules.get(type(first).__module__.partition(".")[0])
    if hasattr(package, "from_dlpack"):
        return package.from_dlpack(result)  # type: ignore[union-attr]
    return library_on("cpu").to_host(result) if result.device == "cpu" and result.dtype != "bfloat16" else result


def borrowing(adopt: Adopt) -> Callable[[Any], tuple[Any, ...]]:
    """The `signature` function of the producers whose results `adopt` makes."""

    def handle(request: Any, operands: list[Any], run: Callable[[Any], Any]) -> Any:
        op = request.operator.name
        viewed = detour.converted(request, operands)
        if operands[0] is not detour:
            return run(viewed)
        if request.out is not None:
            raise TypeError(f"{op}: out cannot be used with a {type(request.arrays[0]).__name__}; use the result")
        result = run(viewed)
        # DLPack cannot make a producer wait for us, and it may reuse the inputs' memory once they are dropped.
        library_on(viewed.arrays[0].device).synchronize()
        adopted = functools.partial(adopt, op, request.arrays[0])
        return result._make(map(adopted, result)) if hasattr(result, "_make") else adopted(result)

    def inspect(shape: Any) -> Detour:
        return detour

    detour = Detour(handle, stage=2, convert=lambda array, home: view_of(array))
    return lambda array: (inspect, tuple(getattr(array, "shape", ())))


signature = borrowing(_adopt)
