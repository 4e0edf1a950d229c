"""Every registered argmax and top-k kernel, exactly against the oracle, across every boundary."""

from typing import NamedTuple

import numpy as np
import pytest
from array_oracles import check
from every_kernel import candidates, check_every_kernel, fitting_plans
from patterns import DTYPES, PATTERNS, ascending, batches_of_patterns, masked, random, skip_if_slow_to_compile

import shortlist as sl


def by_rows(x):
    return x, 1


def by_columns(x):
    return np.ascontiguousarray(x.T), 0


def _within(x, shape, window):
    """`x` as a view into an array of other values, which a kernel that reads the gaps would pick up."""
    view = np.resize(x[::-1], shape)[window]
    view[...] = x
    return view


def padded(x):
    """Rows that start at every alignment."""
    return _within(x, (len(x), x.shape[1] + 3), np.s_[:, 1:-2]), 1


def strided(x):
    return _within(x, (len(x), 2 * x.shape[1]), np.s_[:, ::2]), 1


def stepping(step, orientation):
    def storage(x):
        x, axis = orientation(x)
        return _within(x, (len(x), abs(step) * x.shape[1]), np.s_[:, ::step]), axis

    return storage


def in_runs(run, step=1):
    """A few rows side by side, then the next few: the runs of a tile."""

    def storage(x):
        stacked = np.ascontiguousarray(x.reshape(-1, run, x.shape[1]).transpose(0, 2, 1)).reshape(-1, run)
        return _within(stacked, (len(stacked), step * run), np.s_[:, ::step]).reshape(-1, x.shape[1], run), 1

    return storage


def two_axes(x):
    """Axes that cannot be merged, around the rows."""
    return np.ascontiguousarray(x.reshape(len(x), 3, -1).transpose(1, 0, 2)), (0, 2)


class Case(NamedTuple):
    rows: int
    n: int
    k: int = 1
    storage: object = by_rows


def around(*boundaries):
    return [boundary + step for boundary in boundaries for step in (-1, 0, 1)]


ALL = len(PATTERNS)
EVERY_SHORT_LENGTH = range(1, 132)  # Past two vectors of the narrowest items, and four sub-groups.
BOUNDARIES = [1, 2, 3, *around(8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)]


def sweep(lengths, ks):
    return [Case(ALL, n, min(n, k), storage) for n in lengths for k in ks for storage in (by_rows, by_columns)]


def shared_families(k):
    return {
        "row_counts": [Case(rows, 37, k, storage) for rows in BOUNDARIES[:-3] for storage in (by_rows, by_columns)],
        "views": [Case(ALL + 1, n, k, storage) for n in (6, 66, 321, 4101) for storage in (padded, strided, two_axes)],
        "long_rows": [
            Case(1, 70_001, k),
            Case(3, 33_000, k, padded),
            Case(2, 20_001, k, strided),
            Case(5, 20_001, k, by_columns),
            Case(3, 140_003, k, by_columns),
            Case(1, 30_003, k, two_axes),
            Case(12, 3001, k, in_runs(3)),
            Case(10, 2000, k, in_runs(5, step=2)),
        ],
    }


ARGMAX_FAMILIES = {"boundaries": sweep(BOUNDARIES, [1]), **shared_families(1)}
TOPK_FAMILIES = {
    "boundaries": sweep(BOUNDARIES, [5]),
    **shared_families(5),
    "sizes_of_k": sweep([300], [1, 2, 3, 4, *around(8, 16, 32, 64, 128, 256)]),
    "k_near_n": [Case(ALL, n, k) for n in (2, 33, 257, 1025, 5000) for k in (n // 2, n - 1, n)],
    "large_k": [
        *(Case(4, 9001, k) for k in (100, *around(1024), 2049, 4097)),
        Case(2, 40_000, 1000),
        Case(3, 40_001, 2100, padded),
        Case(6, 40_001, 2100, in_runs(3)),
        Case(5, 9001, 100, by_columns),
    ],
}
# These take longer, so they run in one dtype of each item size.
ARGMAX_EXHAUSTIVE = [*sweep(EVERY_SHORT_LENGTH, [1]), Case(1, 600_001)]
TOPK_EXHAUSTIVE = [*sweep(EVERY_SHORT_LENGTH, [3]), Case(1, 300_001, 50), Case(1, 70_000, 70_000)]
# The CPU moves small steps a vector at a time, and holds indices in the narrowest type that will do.
STEPS = [Case(131, 131, 3, stepping(step, way)) for step in (-2, -1, 2, 3, 4, 5) for way in (by_rows, by_columns)]
SHORT_RUNS = [
    Case(run * runs, n, 3, in_runs(run, step))
    for run, runs in ((2, 129), (3, 44), (15, 9), (17, 8), (32, 5))
    for n, step in ((3, 1), (70, 1), (5, 2))
]
INDEX_WIDTHS = [Case(2, n, 3, by_columns) for n in (256, 257, 65_536, 65_537)]
# A large GPU changes its tactics at these sizes: wider loads, smaller teams, more levels.
FILLING_A_GPU = [
    Case(8192, 300, 2, by_columns),
    Case(100_000, 21, 3, by_columns),
    Case(100_001, 21, 3, by_columns),
    Case(100_000, 21, 3),
    Case(4500, 1000, 5),
    Case(600, 3000, 200),
    Case(9000, 700, 2, in_runs(3)),
    Case(24, 300_001, 20, in_runs(12)),
    Case(1, 4_000_003, 1000),
]
# For the dtypes in which an emulated GPU cannot afford the rest.
THIN = [
    Case(ALL, 321, 4),
    Case(1024, 40, 4, by_columns),
    Case(ALL, 20_001, 4, padded),
    Case(ALL, 21, 4),
    Case(ALL, 2001, 20, by_columns),
]
ONE_OF_EACH_SIZE = ["int8", "bfloat16", "float32", "int64"]


@pytest.fixture(autouse=True)
def three_threads(set_threads):
    """So that long rows are split, unevenly, on any machine."""
    set_threads(3)


def inputs_of(cases, dtype):
    rng = np.random.default_rng(0)
    for case in cases:
        for batch in batches_of_patterns(rng, case.rows, case.n, dtype):
            yield case, *case.storage(batch)


def check_argmax(device, cases, dtype):
    for _, x, axis in inputs_of(cases, dtype):
        for op, ties in [(op, ties) for op in (sl.argmax, sl.argmin) for ties in ("first", "last")]:
            check_every_kernel(device, op, x, axis=axis, ties=ties, variants=wants_variants(device, dtype))


def check_topk(device, cases, dtype):
    for case, x, axis in inputs_of(cases, dtype):
        for largest in (True, False):
            check_every_kernel(
                device, sl.topk, x, case.k, axis=axis, largest=largest, variants=wants_variants(device, dtype)
            )


def wants_variants(device, dtype):
    return dtype in ONE_OF_EACH_SIZE if device.name == "cpu" else dtype == "float32" and not device.compiles_slowly


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", ARGMAX_FAMILIES)
def test_every_argmax_kernel_matches_the_oracle(device, family, dtype):
    skip_if_slow_to_compile(device, dtype)
    check_argmax(device, ARGMAX_FAMILIES[family], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", TOPK_FAMILIES)
def test_every_topk_kernel_matches_the_oracle(device, family, dtype):
    skip_if_slow_to_compile(device, dtype)
    check_topk(device, TOPK_FAMILIES[family], dtype)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_every_argmax_kernel_in_each_item_size(device, dtype):
    check_argmax(device, THIN if device.compiles_slowly else ARGMAX_EXHAUSTIVE, dtype)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("quarter", range(4))
def test_every_topk_kernel_in_each_item_size(device, quarter, dtype):
    """In quarters, which can run side by side: with every variant, the whole takes minutes on a GPU."""
    check_topk(device, (THIN if device.compiles_slowly else TOPK_EXHAUSTIVE)[quarter::4], dtype)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_every_kernel_on_steps_short_runs_and_each_index_width(device, dtype):
    cases = STEPS[:2] if device.compiles_slowly else STEPS + SHORT_RUNS + INDEX_WIDTHS
    skip_if_slow_to_compile(device, dtype)
    check_argmax(device, cases, dtype)
    check_topk(device, cases, dtype)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize("case", FILLING_A_GPU, ids=lambda case: f"{case.rows}x{case.n}-{case.storage.__name__}")
def test_every_kernel_at_sizes_that_fill_a_gpu(device, case, dtype):
    if device.name == "cpu" or device.compiles_slowly:
        pytest.skip("needs a real GPU")
    batches = batches_of_patterns(np.random.default_rng(0), case.rows, case.n, dtype, (random, ascending, masked))
    for x, axis in map(case.storage, batches):
        check_every_kernel(device, sl.argmax, x, axis=axis, variants=False)
        check_every_kernel(device, sl.topk, x, case.k, axis=axis, variants=False)


def test_a_row_long_enough_for_a_second_level_of_chunk_peaks(device):
    for x in batches_of_patterns(np.random.default_rng(0), 1, 2_000_003, "float32", (ascending, masked)):
        check(device, sl.topk, x, 500)
    launches = sl.plan(sl.topk, device.put(x), 500).describe()["kernel"]["launches"]
    assert device.name == "cpu" or len(launches) == 3


@pytest.mark.parametrize(
    ("op", "families"), [(sl.argmax, ARGMAX_FAMILIES), (sl.topk, TOPK_FAMILIES)], ids=["argmax", "topk"]
)
def test_the_cases_reach_every_registered_kernel(device, op, families):
    variants, reached = wants_variants(device, "float32"), set()
    for case in (case for cases in families.values() for case in cases):
        x, axis = case.storage(np.zeros((case.rows, case.n), np.float32))
        k = [case.k] if op is sl.topk else []
        reached |= fitting_plans(device, op, device.put(x), *k, axis=axis, variants=variants).keys()
    assert reached == candidates(device, op, variants).keys()


@pytest.mark.parametrize("op", [sl.argmax, sl.topk], ids=["argmax", "topk"])
def test_one_long_row_is_shared_out(device, op):
    plan = sl.plan(op, sl.Spec((1, 600_001), "float32", device.device), *[5] * (op is sl.topk), axis=1)
    assert plan.describe()["kernel"]["launches"][0]["groups"] > 1


@pytest.mark.parametrize(
    ("shape", "k", "fast_kernels"),
    [
        ((64, 151_936), 50, {"chunk_peaks"}),
        ((16_384, 256), 8, {"registers"}),
        ((4_194_304, 53), 30, {"counting"}),
        ((8, 21, 262_144), 3, {"columns"}),
        ((103, 6105, 31), 14, {"chunk_peaks", "sorted_chunks"}),
        ((1, 51_410, 9), 11, {"chunk_peaks", "sorted_chunks"}),
        ((75_207, 186), 78, {"merge_sort"}),
    ],
)
def test_a_large_gpu_is_not_given_a_kernel_that_is_known_to_be_far_slower(shape, k, fast_kernels):
    """Each set holds the fastest kernel on an H100, where the first two shapes were timed in bfloat16."""
    assert sl.plan(sl.topk, sl.Spec(shape, "float32", "cuda:0"), k, axis=1).kernel in fast_kernels


@pytest.mark.parametrize("storage", [by_rows, by_columns])
def test_every_kernel_writes_every_index_dtype(device, storage):
    for case, x, axis in inputs_of([Case(37, 256, 5, storage), Case(ALL, 33_000, 5, storage)], "float32"):
        for index_dtype in ("int32", "uint32", "uint16", "uint8")[: 4 if case.n <= 256 else 3]:
            check_every_kernel(device, sl.argmax, x, axis=axis, index_dtype=index_dtype, variants=False)
        for index_dtype in ("int32", "uint32"):
            check_every_kernel(device, sl.topk, x, case.k, axis=axis, index_dtype=index_dtype, variants=False)
