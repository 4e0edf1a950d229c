"""Dask arrays, which `integrations.dask` reduces lazily."""

from typing import Any

from ..integrations.dask import select_lazily
from .base import Detour

_LAZY = Detour(lambda request, operands, run: select_lazily(request), stage=0)


def _inspect(shape: None) -> Detour:
    return _LAZY


def signature(array: Any) -> tuple[Any, ...]:
    return _inspect, None
