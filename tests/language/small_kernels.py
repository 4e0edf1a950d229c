"""Runs a function of the kernel language over columns of numbers, on any back end.

A column takes 8 bytes for each row, whatever its type, so that one buffer holds columns of all types.
"""

import numpy as np

from shortlist import language
from shortlist.arrays import operand_of, signature
from shortlist.cpu import vectors
from shortlist.gpu.primitives import global_id
from shortlist.language import Const, Pointer, boolean, int8, int64, kernel, rule, uint8
from shortlist.planning.devices import backend_of
from shortlist.planning.schedule import Launch, Ref, Schedule

GROUP = 64  # The number of rows must be a multiple of it.
LANES = 16


@rule
def read(source, column, at, count, TYPE, LANES=0):
    if TYPE is boolean:
        return read(source, column, at, count, uint8, LANES) != 0
    place = count * (column * 8 // TYPE.bytes) + at
    return vectors.load(source.cast(TYPE), place, LANES) if LANES else source.cast(TYPE)[place]


@rule
def write(target, column, at, count, value):
    value = uint8(value) if value.type is boolean else value
    place = count * (column * 8 // value.type.bytes) + at
    if getattr(value, "lanes", None):
        vectors.store(target.cast(value.type), place, value)
    else:
        target.cast(value.type)[place] = value


def run_kernel(device, function, columns, result_dtypes, *constants):
    """`function` takes (source, target, count, *constants). `result_dtypes` is read once it has been compiled."""
    count = len(columns[0])
    table = np.zeros((len(columns), 8 * count), np.uint8)
    for row, column in zip(table, columns, strict=True):
        row[: column.nbytes] = column.view(np.uint8)
    source = device.put(table)
    library = operand_of(signature(source), "test", "source").library
    shape = (1, 1) if device.name == "cpu" else (count // GROUP, GROUP)
    launch = Launch(function, (Ref(0, int8), Ref(1, int8), count, *constants), *shape)
    run = backend_of(device.device).bind(Schedule([launch]), 2, "", library)
    target = device.put(np.zeros((len(result_dtypes), 8 * count), np.uint8))
    run(library.pointer(source), library.pointer(target))
    return [row.view(dtype)[:count] for row, dtype in zip(device.get(target), result_dtypes, strict=True)]


class _Job:
    def __init__(self, function, types, lanes):
        self.function, self.types, self.lanes = function, types, lanes
        self.dtypes = {}


@rule
def _apply(source, target, at, count, JOB):
    results = JOB.function(*(read(source, column, at, count, kind, JOB.lanes) for column, kind in enumerate(JOB.types)))
    for column, (name, value) in enumerate(results.items()):
        JOB.dtypes[name] = "bool" if value.type is boolean else value.type.name
        write(target, column, at, count, value)


@rule
def _step(JOB):
    return JOB.lanes or 1


@kernel
def _on_cpu(task: int64, workspace: Pointer, source: Pointer, target: Pointer, count: int64, JOB: Const):
    for at in range(0, count, _step(JOB)):
        _apply(source, target, at, count, JOB)


@kernel
def _on_gpu(source: Pointer, target: Pointer, count: int64, JOB: Const):
    _apply(source, target, global_id(), count, JOB)


def evaluate(device, function, columns, lanes=0):
    """Trace `function`, which takes a value from each column and returns a dict, and give a dict of columns."""
    job = _Job(function, [getattr(language, column.dtype.name, boolean) for column in columns], lanes)
    results = run_kernel(device, _on_cpu if device.name == "cpu" else _on_gpu, columns, job.dtypes.values(), job)
    return dict(zip(job.dtypes, results, strict=True))


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        return np.array(
            [0, 1, 2, 7, limits.max // 2 + 1, limits.max, limits.min, limits.min + 1, ~dtype.type(0)], dtype
        )
    limits = np.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 1 + limits.eps, limits.max, np.inf, np.nan])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def mixed_values(rng, dtype, count):
    """A third each of special values, arbitrary bits and small numbers, shuffled."""
    dtype = np.dtype(dtype)
    special = rng.choice(special_values(dtype), count)
    if dtype.kind == "b":
        return special
    arbitrary = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    small = rng.normal(0, 8, count) if dtype.kind == "f" else rng.integers(-20, 20, count)
    return np.choose(rng.integers(3, size=count), [special, arbitrary, small.astype(dtype)])


def assert_identical(actual, expected, context, any_nan=True):
    assert actual.dtype == expected.dtype, context
    bits = f"u{actual.itemsize}"
    differs = actual.view(bits) != expected.view(bits)
    if any_nan and actual.dtype.kind == "f":
        differs &= ~(np.isnan(actual) & np.isnan(expected))
    rows = np.flatnonzero(differs)[:5]
    assert not rows.size, f"rows {rows} are {actual[rows]}, not {expected[rows]}, in {context}"
