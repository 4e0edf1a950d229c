"""The branch that every public function takes under `torch.compile` and `torch.export`. It imports no torch."""

from sys import modules
from typing import Any

from numpy import ndarray


def is_traced(first: Any) -> bool:
    """Whether torch is recording the call whose first input is `first`. Every eager call pays for this."""
    if "torch._dynamo" not in modules:
        return False
    torch = modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    # torch.export and make_fx watch through a dispatch mode, which sees torch operators but not a kernel's writes.
    if type(first) is ndarray or not torch._C._len_torch_dispatch_stack():
        return False
    return isinstance(getattr(first, "array", first), torch.Tensor)  # A Quantized input has an `array`.


def traced(name: str, *arguments: Any, out: Any = None) -> Any:
    """Call `torch.ops.shortlist.<name>`. `arguments` are all of the public function's but `out`, in their order."""
    # Dynamo runs an import for real, and this one registers the operators. It could not trace a call that did.
    from .torch_operators import call_operator

    return call_operator(name, arguments, out)
