"""A public call's arguments in the form that a torch operator takes: tensors, integers, floats and a template.

`topk(x, 5, (1, 2))` has the template "(Tensor, int, (int, int,), True, True, 'int64', None,)". Integers stay apart
from it so that they can be symbolic, and tensors may stand anywhere: for thresholds and image sizes too.
"""

import ast
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ..ops.detect import Priors
from ..ops.detect_options import Quantized

_RECORDS: dict[str, Any] = {"Priors": Priors, "Quantized": Quantized}


def pack(op: str, value: Any, tensors: list[Any], integers: list[Any], floats: list[Any]) -> str:
    """The template of `value`, whose leaves are appended to the lists. Dynamo traces this."""
    if value is None or isinstance(value, bool | str):
        return repr(value)
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return "Tensor"
    if isinstance(value, (np.ndarray, np.generic)):
        tensors.append(torch.as_tensor(value))
        return "ndarray"
    if isinstance(value, (int, torch.SymInt)):
        integers.append(value)
        return "int"
    if isinstance(value, (float, torch.SymFloat)):
        floats.append(value)
        return "float"
    if isinstance(value, dict):
        entries = [f"{name!r}: {pack(op, part, tensors, integers, floats)}" for name, part in value.items()]
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, (tuple, list, set, frozenset, range)):
        record = "Priors" if isinstance(value, Priors) else "Quantized" if isinstance(value, Quantized) else ""
        return record + "(" + " ".join([pack(op, part, tensors, integers, floats) + "," for part in value]) + ")"
    if isinstance(value, torch.dtype):
        return repr(str(value))
    if isinstance(value, type):
        return repr(value.__name__)
    if isinstance(value, np.dtype):
        return repr(value.name)
    raise TypeError(f"{op}: a compiled call takes tensors, numbers, strings and sequences, got {type(value).__name__}")


Builder = Callable[[dict[str, Iterator[Any]]], Any]


def _builder(node: Any) -> Builder:
    if isinstance(node, ast.Constant):
        return lambda leaves: node.value
    if isinstance(node, ast.Name):
        return lambda leaves: next(leaves[node.id])
    if isinstance(node, ast.Dict):
        entries = {key.value: _builder(part) for key, part in zip(node.keys, node.values, strict=True)}  # type: ignore[union-attr]
        return lambda leaves: {name: build(leaves) for name, build in entries.items()}
    make, nodes = (_RECORDS[node.func.id]._make, node.args) if hasattr(node, "func") else (tuple, node.elts)
    parts = [_builder(part) for part in nodes]
    return lambda leaves: make([build(leaves) for build in parts])


@functools.lru_cache(maxsize=256)
def _parsed(template: str) -> Builder:
    return _builder(ast.parse(template, mode="eval").body)


def unpack(tensors: list[Any], integers: list[Any], floats: list[Any], template: str, has_data: bool) -> Any:
    """The inverse of `pack`, except that sequences are tuples, and NumPy arrays stay tensors unless they have data."""
    remaining = iter(tensors)
    ndarrays = (tensor.numpy()[()] for tensor in remaining) if has_data else remaining
    return _parsed(template)({"Tensor": remaining, "ndarray": ndarrays, "int": iter(integers), "float": iter(floats)})
