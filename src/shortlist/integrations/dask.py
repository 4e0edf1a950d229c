"""argmax, argmin and top-k of a Dask array.

Each chunk offers its best (value, index in the whole array) pairs, and a tree merges them. A merge puts the pairs in
index order and selects again with the same kernels, so ties and NaN come out as they would without chunks.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from ..dtypes import DTYPES
from ..ops.argmax import ARGMAX, ARGMIN
from ..ops.axes import resolve_axes
from ..ops.topk import TOPK, TopK
from ..planning.dispatch import call_serially
from ..planning.operator import Request
from ..spec import Spec

_MERGED_AT_ONCE = 16


def _unravelled(positions: np.ndarray, lengths: tuple[int, ...]) -> list[np.ndarray]:
    # Flattened, because NumPy 2.4's unravel_index gives wrong results for a large array whose last axis has length 1.
    return [flat.reshape(positions.shape) for flat in np.unravel_index(positions.ravel(), lengths)]


class _Selection(NamedTuple):
    """What to select along the last `rank` axes."""

    op: str
    k: int
    rule: Any  # `largest` for top-k, and `ties` for the others.
    rank: int

    def best(self, block: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """The values and flat positions of up to k winners, along one last axis in place of `rank`."""
        rows, lengths = block.shape[: block.ndim - rank], block.shape[block.ndim - rank :]
        axes, k = tuple(range(-rank, 0)), min(self.k, math.prod(lengths))
        # Dask already runs a task on each core.
        if self.op == "topk" or k == 0:
            return call_serially(TOPK, block, (k, axes, bool(self.rule), True, "int64", None))
        operator = ARGMAX if self.op == "argmax" else ARGMIN
        positions = call_serially(operator, block, (axes, False, self.rule, "int64", None))[..., None]
        return block[*np.indices((*rows, 1), sparse=True)[:-1], *_unravelled(positions, lengths)], positions


def _pair_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype([("value", dtype.newbyteorder("=")), ("index", np.int64)], align=True)


def _offer(block: np.ndarray, selection: _Selection, starts: Any, lengths: Any, block_id: Any = None) -> np.ndarray:
    """A chunk's pairs. `starts` holds each reduced axis's chunk boundaries, and `lengths` their whole lengths."""
    rank = selection.rank
    values, positions = selection.best(block, rank)
    pairs = np.empty(values.shape, _pair_dtype(block.dtype))
    if pairs.size:
        inside = _unravelled(positions, block.shape[-rank:])
        origin = [axis[chunk] for axis, chunk in zip(starts, block_id[-rank - 1 : -1], strict=True)]
        pairs["index"] = np.ravel_multi_index(tuple(map(np.add, inside, origin)), lengths)
        pairs["value"] = values
    return pairs


def _leaves(nested: Any) -> Iterator[np.ndarray]:
    if isinstance(nested, list):
        for part in nested:
            yield from _leaves(part)
    else:
        yield nested


def _merge(offers: Any, selection: _Selection, **dask_options: Any) -> np.ndarray:
    pairs = np.concatenate(list(_leaves(offers)), axis=-1)
    pairs = np.take_along_axis(pairs, np.argsort(pairs["index"], axis=-1), axis=-1)
    return np.take_along_axis(pairs, selection.best(pairs["value"], 1)[1], axis=-1)


def _unchanged(offer: np.ndarray, **dask_options: Any) -> np.ndarray:
    return offer


def _winners(x: da.Array, selection: _Selection) -> da.Array:
    """The best pairs along the last axes of `x`, along one new last axis.

    Between the chunks and the last merge a block's shape is not the declared one; `reduction` never looks at it.
    """
    rank, pair = selection.rank, _pair_dtype(x.dtype)
    rows = x.ndim - rank
    offers = x.map_blocks(
        _offer,
        selection=selection,
        starts=[np.cumsum((0, *chunks)) for chunks in x.chunks[rows:]],
        lengths=x.shape[rows:],
        new_axis=x.ndim,
        chunks=(*x.chunks[:rows], *[(1,) * len(chunks) for chunks in x.chunks[rows:]], (selection.k,)),
        meta=np.empty((0,) * (x.ndim + 1), pair),
    )
    merge = functools.partial(_merge, selection=selection)
    return da.reduction(
        offers,
        _unchanged,
        merge,
        axis=tuple(range(rows, x.ndim)),
        dtype=pair,
        split_every=_MERGED_AT_ONCE,
        concatenate=False,
        name=f"shortlist-{selection.op}",
        meta=np.empty((0,) * (rows + 1), pair),
    )


def _checked_input(request: Request) -> da.Array:
    op, x = request.operator.name, request.arrays[0]
    if request.operator not in (ARGMAX, ARGMIN, TOPK):
        inputs = zip(request.operator.inputs, request.arrays, strict=True)
        name = next(name for name, array in inputs if isinstance(array, da.Array))
        raise TypeError(
            f"{op}: {name} must be in memory, got a Dask array, which only argmax, argmin and topk take; "
            "pass its .compute(), or call this on each chunk with map_blocks"
        )
    if request.out is not None:
        raise TypeError(f"{op}: out cannot be used with a Dask array, whose result is lazy; use dask.array.store")
    if type(x._meta) not in (np.ndarray, np.memmap):
        raise TypeError(f"{op}: the chunks of x must be plain NumPy arrays, got {type(x._meta).__name__}")
    if x.dtype.name not in DTYPES:
        raise TypeError(f"{op}: x must have one of the dtypes {', '.join(DTYPES)}, got {x.dtype}")
    return x


def select_lazily(request: Request) -> Any:
    x, op = _checked_input(request), request.operator.name
    options: tuple[Any, ...] = request.options
    if op == "topk":
        k, axis, rule, _, _, layout = options
    else:
        k, (axis, keepdims, rule, _, layout) = 1, options
    axes = resolve_axes(op, axis, layout, x.ndim)
    if any(math.isnan(x.shape[axis]) for axis in axes):
        raise ValueError(f"{op}: x must have a known length along axis {axis!r}; call x.compute_chunk_sizes() first")
    known = Spec(tuple(1 if math.isnan(size) else size for size in x.shape), x.dtype.name)
    outputs = request.operator.describe(known, *options).outputs

    ordered = x.transpose(*[axis for axis in range(x.ndim) if axis not in axes], *axes) if axes else x[None]
    pairs = _winners(ordered, _Selection(op, k, rule, max(1, len(axes))))
    indices = pairs["index"].astype(outputs[-1].dtype)
    if op == "topk":
        values = pairs["value"].map_blocks(np.ascontiguousarray, dtype=pairs.dtype["value"])
        return TopK(*(da.moveaxis(array, -1, min(axes, default=0)) for array in (values, indices)))
    return indices[
        *(None if axis in axes else slice(None) for axis in range(x.ndim) if keepdims or axis not in axes), 0
    ]
