"""Every registered gather kernel, exactly against the oracle, for every size of unit."""

import itertools

import numpy as np
import pytest
from array_oracles import assert_same_bits
from every_kernel import candidates, check_every_kernel
from patterns import DTYPES, INTEGERS, any_bits, skip_if_slow_to_compile

import shortlist as sl

ONE_OF_EACH_SIZE = ["uint8", "float16", "float32", "int64"]
WIDTHS = [*range(1, 19), 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1000, 2047, 2048, 2049]


@pytest.fixture
def rng(set_threads):
    set_threads(3)
    return np.random.default_rng(0)


def check(device, op, *args, **options):
    return check_every_kernel(device, op, *args, variants=not device.compiles_slowly, **options)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_index_select_of_rows_and_columns_of_every_width(device, rng, dtype):
    skip_if_slow_to_compile(device, dtype)
    for width in WIDTHS:
        x = any_bits(rng, (7, width), dtype)
        check(device, sl.index_select, x, rng.integers(-7, 7, 11), axis=0)
        check(device, sl.index_select, x, rng.integers(-width, width, width + 1), axis=1)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_take_along_axis_of_every_width(device, rng, dtype):
    skip_if_slow_to_compile(device, dtype)
    for width in WIDTHS:
        x = any_bits(rng, (5, width), dtype)
        check(device, sl.take_along_axis, x, rng.integers(-width, width, (5, width + 2)), axis=1)
        check(device, sl.take_along_axis, x, rng.integers(-5, 5, (3, width)), axis=0)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_flip_of_every_width(device, rng, dtype):
    skip_if_slow_to_compile(device, dtype)
    for width in WIDTHS:
        for axis in (0, 1, None):
            check(device, sl.flip, any_bits(rng, (3, width), dtype), axis)


def test_flip_of_pixels_of_every_size(device, rng):
    for channels in (3, 4) if device.compiles_slowly else range(1, 19):
        for width in (2, 21, 22, 43, 64, 131):
            check(device, sl.flip, any_bits(rng, (2, width, channels), "uint8"), 1)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_gathers_large_enough_to_be_shared_out(device, rng, dtype):
    skip_if_slow_to_compile(device, dtype)
    wide, tall = any_bits(rng, (3, 200_003), dtype), any_bits(rng, (50_001, 5), dtype)
    for x in (wide, tall):
        for axis, n in enumerate(x.shape):
            check(device, sl.index_select, x, rng.integers(-n, n, n + 1), axis=axis)
            check(device, sl.take_along_axis, x, rng.integers(-n, n, x.shape), axis=axis)
            check(device, sl.flip, x, axis)
    check(device, sl.index_select, wide, np.array([1]), axis=0)


@pytest.mark.parametrize("width", [80, 81, 70_000])
def test_results_too_big_for_the_cache(device, rng, width):
    x = any_bits(rng, (9, width), "uint8")
    check(device, sl.index_select, x, rng.integers(9, size=(13 << 20) // width), axis=0)


@pytest.mark.parametrize("width", [4, 9, 16])
def test_short_rows_of_an_array_too_big_for_the_cache(device, rng, width):
    x = any_bits(rng, (7_000_000 // width, width), "float32")
    check(device, sl.index_select, x, rng.integers(-len(x), len(x), 5000), axis=0)


def test_single_elements_of_an_array_too_big_for_the_cache(device, rng):
    x = any_bits(rng, (7000, 1000), "float32")
    check(device, sl.take_along_axis, x, rng.integers(-1000, 1000, (7000, 5)), axis=1)
    check(device, sl.index_select, x, rng.integers(1000, size=5), axis=1)
    for count in (1, 64, 65, 5000):
        check(device, sl.index_select, x.reshape(7, -1), rng.integers(10**6, size=count), axis=1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_gathers_keep_every_bit_of_every_dtype(device, rng, dtype):
    skip_if_slow_to_compile(device, dtype, ONE_OF_EACH_SIZE)
    x = any_bits(rng, (9, 71), dtype)
    check(device, sl.index_select, x, rng.integers(-71, 71, 40), axis=1)
    check(device, sl.take_along_axis, x, rng.integers(-71, 71, (9, 40)), axis=1)
    check(device, sl.flip, x, 1)


@pytest.mark.parametrize("index_dtype", INTEGERS)
def test_every_index_dtype_in_every_mode(device, rng, index_dtype):
    skip_if_slow_to_compile(device, index_dtype, ["int64", "uint64", "int8"])
    limits = np.iinfo(index_dtype)
    for n in (1, 7, 300):  # The last is more than a byte can count.
        x = any_bits(rng, (3, n), "float32")
        near = [index for index in range(-2 * n - 1, 2 * n + 2) if limits.min <= index <= limits.max]
        valid = np.array([index for index in near if -n <= index < n], index_dtype)
        wild = np.array([*near, limits.min, limits.max, *any_bits(rng, 50, index_dtype).tolist()], index_dtype)
        for mode, indices in (("raise", valid), ("clip", wild), ("wrap", wild)):
            check(device, sl.index_select, x, indices, axis=1, mode=mode)
            check(device, sl.take_along_axis, x, np.stack([indices] * 3), axis=1, mode=mode)


def test_plain_gathers_reach_every_registered_kernel(device, rng):
    reached = set()
    for shape in ((7, 3), (7, 1000), (1000, 7)):
        x = any_bits(rng, shape, "float32")
        for axis, n in enumerate(shape):
            reached |= check(device, sl.index_select, x, rng.integers(-n, n, n + 1), axis=axis)
            reached |= check(device, sl.take_along_axis, x, rng.integers(-n, n, shape), axis=axis)
            reached |= check(device, sl.flip, x, axis)
    reached |= check(device, sl.flip, any_bits(rng, (20, 30), "float32").T, 0)
    assert reached == candidates(device, sl.flip, variants=not device.compiles_slowly).keys()


@pytest.mark.parametrize("mode", ["raise", "wrap"])
@pytest.mark.parametrize("picks", [2, 3, 7, 8, 65, 127])
def test_a_few_columns_of_many_rows(device, picks, mode):
    """The CPU works out the first rows' offsets and repeats them, across tiles, planes and threads."""
    random = np.random.default_rng(picks)
    x = random.integers(0, 2**31, (3, 2500, 6), np.int32)[:, :-1]
    indices = random.integers(-6, 6, picks)
    check_every_kernel(device, sl.index_select, x, indices, axis=2, mode=mode, variants=False)


@pytest.mark.parametrize("inner", [(2, 2), (5, 3), (2, 3, 7), (11, 11), (127,)])
def test_take_along_each_of_several_short_axes(device, rng, inner):
    x = any_bits(rng, (2, 301, *inner), "float32")
    for axis, n in enumerate(x.shape):
        indices = rng.integers(-n, n, (*x.shape[:axis], 2, *x.shape[axis + 1 :]))
        for picks in (indices, indices[:, :1], indices[..., :1], indices[..., ::-1]):
            check_every_kernel(device, sl.take_along_axis, x, picks, axis=axis, variants=False)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_flip_of_views_with_steps(device, rng, dtype):
    skip_if_slow_to_compile(device, dtype)
    for step, width, axis in itertools.product((-3, 2, 3, 4, 5), (1, 64, 65, 131), (0, 1)):
        check(device, sl.flip, any_bits(rng, (3, abs(step) * width), dtype)[:, ::step], axis)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_flip_of_transposed_views(device, rng, dtype):
    skip_if_slow_to_compile(device, dtype)
    for shape, axis in itertools.product([(16, 2, 16), (17, 3, 47), (301, 2, 130)], (0, 1, 2, None)):
        check(device, sl.flip, any_bits(rng, shape, dtype).transpose(2, 1, 0), axis)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_gathers_from_transposed_and_channels_last_views(device, rng, dtype):
    skip_if_slow_to_compile(device, dtype)
    for shape in (2, 1100, 3), (3, 2, 1100), (2, 67, 130):
        for x in (stored := any_bits(rng, shape, dtype)).mT, stored[:, ::-1].T:
            for axis, n in enumerate(x.shape):
                check(device, sl.flip, x, axis)
                check(device, sl.index_select, x, rng.integers(-n, n, n + 3), axis=axis)
                check(device, sl.take_along_axis, x, rng.integers(-n, n, x.shape), axis=axis)


def test_a_transposed_gather_takes_any_length_with_one_plan(device, rng):
    for rows, picks in (600, 601), (590, 577):
        x, indices = any_bits(rng, (3660, rows), "float32").T, rng.integers(-rows, rows, picks)
        for view in x, x.reshape(rows, 2, 1830).mT:
            assert_same_bits(device.run(sl.index_select, view, indices), view[indices])


def test_gpu_gathers_with_64_bit_offsets(device, rng, monkeypatch):
    if device.name == "cpu":
        pytest.skip("the CPU has no others")
    monkeypatch.setattr("shortlist.gpu.kernels.gather.MOST_BYTES_FOR_INT32", 0)
    x = any_bits(rng, (70, 45), "float32").T
    assert "tiles" in check(device, sl.index_select, x, rng.integers(-70, 70, 50), axis=1)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
@pytest.mark.parametrize(("row_bytes", "picks"), [(296, 300), (4104, 401), (16376, 5001)])
def test_picks_from_rows_that_a_gpu_copies(device, rng, dtype, row_bytes, picks):
    skip_if_slow_to_compile(device, dtype)
    rows, n = 141, row_bytes // np.dtype(dtype).itemsize
    x = any_bits(rng, (rows * n + 1,), dtype)[1:].reshape(rows, n)
    kernels = check(device, sl.index_select, x, rng.integers(-n, n, picks), axis=1)
    assert device.name == "cpu" or "copied_rows" in kernels
    check(device, sl.index_select, x[::-2], rng.integers(-2 * n, 2 * n, picks), axis=1, mode="wrap")
    check(device, sl.take_along_axis, x, rng.integers(-n, n, (picks, rows)).T, axis=1)
