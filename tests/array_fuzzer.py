"""Differential fuzzing of argmax, top-k and the gathers against their oracles, between guards.

The suite runs a few cases; `pytest tests/test_array_fuzz.py --fuzz-cases 100000` runs many. A case depends only on
its kind, seed and number. Touching a guard page kills the process, so to find such a case, run this file, which
names each one first: `python tests/array_fuzzer.py --seed 0 --first 0 --cases 1000`.
"""

import argparse
import functools
import math

import numpy as np
import pytest
from array_oracles import assert_same_bits, expected_of
from backends import backend
from every_kernel import fitting_plans
from guards import between_guard_pages, run_guarded
from patterns import DTYPES, INTEGERS, PATTERNS, any_bits

import shortlist as sl

_SIZES = (1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 127, 129, 255, 256, 257, 1000, 2049)
_MAX_OUTPUT = 1 << 20


class Draw:
    """The random choices of one case."""

    def __init__(self, device, *seeds):
        self.rng = np.random.default_rng(seeds)
        self.device = device

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def shape(self, min_rank):
        rank = self.pick(*range(min_rank, 4 if self.device.compiles_slowly else 7), 1, 2, 2, 3)
        room, shape = self.pick(100, 3000, 3000, 30_000, 30_000, 300_000), []
        for _ in range(rank):
            size = self.pick(*(size for size in _SIZES if size <= room))
            shape.append(int(self.rng.integers(1, room + 1)) if self.chance(0.15) else size)
            room //= shape[-1]
        if shape and self.chance(0.03):
            shape[0] = 0
        return tuple(self.rng.permutation(shape).tolist())

    def axes(self, rank):
        """One axis or a tuple of them, some counted from the end."""
        count = 1 if self.chance(0.6) else self.rng.integers(1, rank + 1)
        axes = tuple(axis - rank * self.chance(0.3) for axis in self.rng.permutation(rank)[:count].tolist())
        return axes[0] if count == 1 and self.chance(0.9) else axes

    def data(self, min_rank):
        shape, dtype = self.shape(min_rank), "float32" if self.device.compiles_slowly else self.pick(*DTYPES)
        size = math.prod(shape)
        return self.view(self.pick(*PATTERNS)(self.rng, (max(size, 1),), dtype)[:size].reshape(shape))

    def view(self, x):
        """Values like those of `x`, permuted, padded, stepped, reversed or broadcast in memory."""
        if not x.size or not x.ndim or self.chance(0.3):
            return x.copy()
        order = self.rng.permutation(x.ndim) if self.chance(0.5) else np.arange(x.ndim)
        steps = [self.pick(1, 1, 1, 1, 1, -1, 2, -3) for _ in x.shape]
        starts = [self.pick(0, 0, 0, 1, 3) for _ in x.shape]
        outer = np.array([start + size * abs(step) for start, size, step in zip(starts, x.shape, steps, strict=True)])
        if outer.prod() > 4 * _MAX_OUTPUT:
            return x.copy()
        memory = any_bits(self.rng, outer[order], x.dtype.name).transpose(np.argsort(order))
        view = memory[tuple(slice(start, None) for start in starts)][tuple(slice(None, None, step) for step in steps)]
        view[...] = x
        if self.chance(0.15):
            view = np.broadcast_to(view[tuple(slice(self.pick(1, None)) for _ in x.shape)], x.shape)
        return view

    def placed(self, x, at_end):
        """`x` on the device. On the CPU it may also be unaligned, read-only or byte-swapped."""
        if self.device.name != "cpu":
            return self.device.put(x)
        if self.chance(0.07) and x.dtype.name != "bfloat16":
            x = x.byteswap().view(x.dtype.newbyteorder())
        if self.chance(0.05):  # Strides that are no whole number of elements.
            records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
            records["value"] = x
            x = records["value"]
        x = between_guard_pages(x, at_end, slack=self.pick(0, 0, 0, 0, 1, 3))
        if self.chance(0.3):
            x.flags.writeable = False
        return x

    def indices(self, shape, bound, mode):
        dtype = "int64" if self.device.compiles_slowly else self.pick(*INTEGERS)
        limits, reach = np.iinfo(dtype), bound if mode == "raise" else 3 * bound
        indices = self.rng.integers(max(limits.min, -reach), min(limits.max + 1, reach), shape, dtype)
        if indices.size and self.chance(0.15):
            culprit = self.pick(limits.min, limits.max, min(limits.max, bound), max(limits.min, -bound - 1))
            indices.flat[self.rng.integers(indices.size)] = culprit
        return self.view(indices)


def _length(x, axis):
    return x.size if axis is None else math.prod(np.take(x.shape, axis).ravel().tolist())


def _best_index(draw):
    x = draw.data(min_rank=0)
    axis = draw.axes(x.ndim) if x.ndim and draw.chance(0.85) else None
    n = _length(x, axis)
    index_dtypes = [name for name in ("int64", "int32", "uint32", "uint16", "uint8") if n - 1 <= np.iinfo(name).max]
    options = {
        "keepdims": draw.chance(0.3),
        "ties": draw.pick("first", "last"),
        "index_dtype": draw.pick(*index_dtypes),
    }
    return n and (draw.pick(sl.argmax, sl.argmin), [x], {"axis": axis, **options})


def _topk(draw):
    x = draw.data(min_rank=1)
    axis = draw.axes(x.ndim) if draw.chance(0.9) else None
    n = _length(x, axis)
    k = min(n, draw.pick(0, 1, 2, 5, 5, n, int(draw.rng.integers(n + 1)), *draw.rng.choice(_SIZES, 5).tolist()))
    options = {"largest": draw.chance(0.5), "index_dtype": draw.pick("int64", "int32", "uint32")}
    return sl.topk, [x], {"k": k, "axis": axis, **options}


def _index_select(draw):
    x, mode = draw.data(min_rank=1), draw.pick("raise", "clip", "wrap")
    axis = draw.axes(x.ndim)
    sizes = np.take(x.shape, axis).ravel().tolist()
    shape = (draw.pick(0, *_SIZES),) if len(sizes) > 1 or draw.chance(0.7) else draw.shape(min_rank=1)
    if not min(sizes) or x.size * math.prod(max(1, math.prod(shape) / size) for size in sizes) > _MAX_OUTPUT:
        return None
    if not x.size and math.prod(shape) ** len(sizes) > _MAX_OUTPUT:
        return None
    return sl.index_select, [x, draw.indices(shape, min(sizes), mode)], {"axis": axis, "mode": mode}


def _take_along_axis(draw):
    x, mode = draw.data(min_rank=1), draw.pick("raise", "clip", "wrap")
    axis = int(draw.rng.integers(-x.ndim, x.ndim))
    shape = [draw.pick(1, 3) if size == 1 else draw.pick(size, size, 1) for size in x.shape]
    shape[axis] = draw.pick(0, *_SIZES)
    if not x.size or x.size // x.shape[axis] * shape[axis] * 3 ** x.shape.count(1) > _MAX_OUTPUT:
        return None
    return sl.take_along_axis, [x, draw.indices(shape, x.shape[axis], mode)], {"axis": axis, "mode": mode}


def _flip(draw):
    x = draw.data(min_rank=0)
    return sl.flip, [x], {"axis": draw.axes(x.ndim) if x.ndim and draw.chance(0.9) else None}


MAKERS = {maker.__name__[1:]: maker for maker in (_best_index, _topk, _index_select, _take_along_axis, _flip)}


def run_case(device, kind, seed, number, announce=None):
    draw, case = Draw(device, list(MAKERS).index(kind), seed, number), None
    while not case:
        case = MAKERS[kind](draw)
    op, inputs, options = case
    at_end = draw.chance(0.7)
    arrays = [draw.placed(array, at_end) for array in inputs]
    call, label = functools.partial(op, **options), "eager"
    if draw.chance(0.5):
        plans = fitting_plans(device, op, *arrays, variants=not device.compiles_slowly, **options)
        label, call = draw.pick(*plans.items())
    layouts = [(array.dtype.name, array.shape, array.strides) for array in inputs]
    context = f"{kind} seed {seed} case {number}: {op.__name__} of {layouts} with {options}, {label}"
    if announce:
        announce(context)
    try:
        expected = expected_of(op, *inputs, **options)
    except IndexError:
        with pytest.raises(IndexError, match=op.__name__):
            call(*arrays)
        return
    if draw.chance(0.6):
        actual = run_guarded(device, call, arrays, expected, context, at_end, shift=draw.pick(0, 0, 0, 1))
    else:
        actual = device.fetch(call(*arrays))
    assert_same_bits(actual, expected, context)


def fuzz(device, kind, cases, seed=0, first=0, announce=None):
    """Changes the number of threads as it goes, since that decides how work is split."""
    for number in range(first, first + cases):
        sl.set_num_threads((1, 2, 3, 5)[number // 25 % 4])
        try:
            run_case(device, kind, seed, number, announce)
        except BaseException as error:
            error.add_note(f"while fuzzing {kind} on {device.name} with seed {seed}, in case {number}")
            raise


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--kinds", nargs="+", default=list(MAKERS), choices=list(MAKERS))
    parser.add_argument("--cases", type=int, default=1000, help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0)
    settings = parser.parse_args()
    for kind in settings.kinds:
        log = functools.partial(print, flush=True)
        fuzz(backend(settings.backend), kind, settings.cases, settings.seed, settings.first, log)
