"""Lists, tuples, numbers and whatever else `numpy.asarray` takes."""

from typing import Any

import numpy as np

from .base import Detour, Library, UnsupportedError, converting


def _convert(values: Any, home: Library | None) -> Any:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:  # The last two come from tensors in a list.
        raise UnsupportedError(f"must be an array, or a list that makes one, but: {error}") from None
    if array.size == 0 and home is not None:
        array = array.astype(np.int64)  # NumPy makes [] a float array, yet takes it as indices.
    # A list is on no device, so it goes where the first input is.
    return home.from_host(array) if home and home.device != "cpu" and array.dtype.kind in "biuf" else array


_AS_ARRAY = converting(_convert, stage=3, follows_first=True)


def _inspect(shape: None) -> Detour:
    return _AS_ARRAY


def signature(values: Any) -> tuple[Any, ...]:
    return _inspect, None
