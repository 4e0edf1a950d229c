"""Selection over an array of any size, one block at a time.

Each block gives its own winners, and the same operator then picks among those and the winners so far. The candidates
are kept in index order wherever their values tie, so the result is that of one call on the whole array.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from tqdm import tqdm

import shortlist as sl

BLOCK_BYTES = 32 << 20
# A block holds this many elements of a row for each winner, if it can, so that merging costs little beside reading.
_ELEMENTS_PER_WINNER = 32

Region = tuple[slice, ...]
# (an array, its last axes) -> the flat positions of the winners in those axes, with one last axis in their place.
Pick = Callable[[np.ndarray, tuple[int, ...]], np.ndarray]


def select_in_blocks(x: np.ndarray, row_axes: int, k: int, pick: Pick) -> Iterator[tuple[Region, sl.TopK]]:
    """Yield, region by region, the `k` winners of each row. A row is the last `row_axes` axes, flattened."""
    split = x.ndim - row_axes
    block = _block_shape(x, split, k)
    with tqdm(total=x.nbytes, unit="B", unit_scale=True, leave=False, disable=None) as progress:
        for region in _regions(x.shape[:split], block[:split]):
            best = None
            for part in _regions(x.shape[split:], block[split:]):
                data = x[region + part]
                winners = _winners(data, part, x.shape[split:], pick)
                best = winners if best is None else _merged(best, winners, pick, in_order=row_axes == 1)
                progress.update(data.nbytes)
            assert best is not None  # Rows are never empty.
            yield region, best


def _block_shape(x: np.ndarray, split: int, k: int) -> list[int]:
    """Grow a block in storage order, so that the file is read in long runs, once it is long enough along the row."""
    block = [1] * x.ndim
    storage_order = sorted(range(x.ndim), key=lambda axis: x.strides[axis])
    row_order = [axis for axis in storage_order if axis >= split]
    for axes, elements in ((row_order, k * _ELEMENTS_PER_WINNER), (storage_order, BLOCK_BYTES // x.itemsize)):
        for axis in axes:
            others = math.prod(block) // block[axis]
            block[axis] = max(block[axis], min(x.shape[axis], elements // others))
    return block


def _regions(shape: Sequence[int], block: Sequence[int]) -> Iterator[Region]:
    cuts = ([slice(at, at + step) for at in range(0, size, step)] for size, step in zip(shape, block, strict=True))
    return itertools.product(*cuts)


def _winners(data: np.ndarray, part: Region, row_shape: tuple[int, ...], pick: Pick) -> sl.TopK:
    split = data.ndim - len(part)
    positions = pick(data, tuple(range(split, data.ndim)))
    # Flattened, because NumPy 2.4's unravel_index gives wrong results for a large array whose last axis has length 1.
    within = [flat.reshape(positions.shape) for flat in np.unravel_index(positions.ravel(), data.shape[split:])]
    rows = np.indices(positions.shape, sparse=True)[:-1]
    in_row = [coordinate + cut.start for coordinate, cut in zip(within, part, strict=True)]
    return sl.TopK(data[(*rows, *within)], np.ravel_multi_index(in_row, row_shape))


def _merged(earlier: sl.TopK, later: sl.TopK, pick: Pick, in_order: bool) -> sl.TopK:
    both = sl.TopK._make(np.concatenate(pair, axis=-1) for pair in zip(earlier, later, strict=True))
    if not in_order:  # Blocks of several axes interleave in the flattened row.
        both = _taken(both, np.argsort(both.indices))
    return _taken(both, pick(both.values, (both.values.ndim - 1,)))


def _taken(candidates: sl.TopK, positions: np.ndarray) -> sl.TopK:
    return sl.TopK._make(np.take_along_axis(array, positions, -1) for array in candidates)
