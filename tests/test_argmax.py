"""The rules of argmax and argmin, on examples whose answers are written out."""

import numpy as np
import pytest
from array_oracles import check
from patterns import FLOATS, few_values, skip_if_slow_to_compile

import shortlist as sl

NAN, INF = np.nan, np.inf
both_ways = pytest.mark.parametrize("op", [sl.argmax, sl.argmin])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("row", "first_max", "last_max", "first_min", "last_min"),
    [
        pytest.param([1, 3, 3, 2], 1, 2, 0, 0, id="tie"),
        pytest.param([1, NAN, 3, NAN], 1, 3, 1, 3, id="nan_wins_both_ways"),
        pytest.param([INF, -NAN, NAN, -INF], 1, 2, 1, 2, id="nans_of_both_signs_tie"),
        pytest.param([-0.0, 0.0, -0.0], 0, 2, 0, 2, id="zeros_of_both_signs_tie"),
        pytest.param([0.0, -0.0, 0.0], 0, 2, 0, 2, id="zeros_the_other_way_round"),
        pytest.param([-INF] * 12, 0, 11, 0, 11, id="all_minus_infinity"),
        pytest.param([INF] * 12, 0, 11, 0, 11, id="all_infinity"),
        pytest.param([-3, -1, -2], 1, 1, 0, 0, id="negative"),
    ],
)
def test_special_values(device, dtype, row, first_max, last_max, first_min, last_min):
    skip_if_slow_to_compile(device, dtype)
    x = np.array(row, dtype)
    found = [device.run(op, x, ties=ties) for op in (sl.argmax, sl.argmin) for ties in ("first", "last")]
    assert found == [first_max, last_max, first_min, last_min]


@pytest.mark.parametrize("peak", [3, NAN])
def test_a_tie_across_lanes_blocks_and_threads_goes_by_index(device, set_threads, peak):
    set_threads(4)
    for early, late in [
        (0, 1),
        (15, 16),
        (17, 32),
        (31, 256),
        (511, 512),
        (1025, 2048),
        (5, 199_999),
        (99_999, 100_000),
    ]:
        x = np.zeros(200_000, np.float32)
        x[[early, late]] = peak
        assert [device.run(sl.argmax, x), device.run(sl.argmin, -x)] == [early, early]
        assert [device.run(sl.argmax, x, ties="last"), device.run(sl.argmin, -x, ties="last")] == [late, late]


@pytest.mark.parametrize("dtype", ["int8", "float32", "int64"])
@pytest.mark.parametrize("n", [129, 1000, 1024])
def test_ties_anywhere_in_short_rows_that_threads_cannot_share_evenly(set_threads, dtype, n):
    set_threads(64)
    early, late = np.sort(np.random.default_rng(n).integers(n, size=(2, 251)), axis=0)
    x = np.zeros((251, n), dtype)
    x[np.arange(251), [early, late]] = 1
    np.testing.assert_array_equal(sl.plan(sl.argmax, x, axis=1, kernel="rows")(x), early)
    np.testing.assert_array_equal(sl.plan(sl.argmax, x, axis=1, ties="last", kernel="rows")(x), late)


def test_argmin_is_not_the_smallest_top_one(device):
    x = np.float32([1, NAN, 0])
    assert device.run(sl.argmin, x) == 1
    assert device.run(sl.topk, x, 1, largest=False).indices.tolist() == [2]


def test_large_integers_are_not_rounded_to_floats(device):
    skip_if_slow_to_compile(device, "int64", ["int64"])
    assert device.run(sl.argmax, np.array([2**62, 2**62 + 1, -(2**63)], np.int64)) == 1
    assert device.run(sl.argmax, np.array([2**64 - 2, 2**64 - 1, 1], np.uint64)) == 1


def test_subnormals_are_ordered_even_when_another_library_flushes_them():
    torch = pytest.importorskip("torch")
    x = np.array([0, 2, 1], np.uint32).view(np.float32)
    torch.set_flush_denormal(True)
    try:
        found = sl.argmax(x), sl.topk(x, 3).indices.tolist()
    finally:
        torch.set_flush_denormal(False)
    assert found == (1, [1, 2, 0])


def test_an_index_follows_logical_order_not_memory_order(device):
    assert device.run(sl.argmax, np.float32([5, 1, 5, 2])[::-1]) == 1
    assert device.run(sl.argmax, np.float32([[0, 7], [7, 0], [0, 0]]).T) == 1
    assert device.run(sl.argmax, np.broadcast_to(np.float32([0, 7]), (3, 2)), ties="last") == 5


@both_ways
@pytest.mark.parametrize("keepdims", [False, True])
def test_every_axis_with_and_without_keepdims(device, op, keepdims):
    x = few_values(np.random.default_rng(0), (3, 4, 5), "float32")
    for axis in (None, *range(-3, 3)):
        check(device, op, x, axis, keepdims=keepdims)


@both_ways
def test_an_array_of_rank_zero_has_index_zero(device, op):
    check(device, op, np.array(7, np.float32))


@both_ways
def test_an_empty_axis_is_an_error_but_an_empty_batch_is_not(device, op):
    for shape, axis in [((3, 0), 1), ((0,), None), ((0, 3), None), ((0, 0), 1), ((2, 0, 3), (1, 2))]:
        with pytest.raises(ValueError, match=rf"{op.__name__}: axis .* is empty"):
            device.run(op, np.zeros(shape, np.float32), axis)
    check(device, op, np.zeros((0, 3), np.float32), 1)
    check(device, op, np.zeros((2, 3, 0), np.float32), 1, keepdims=True, index_dtype="uint8")


@pytest.mark.parametrize(("index_dtype", "n"), [("uint8", 256), ("uint16", 65_536)])
def test_a_narrow_index_dtype_serves_up_to_its_last_value(device, index_dtype, n):
    found = device.run(sl.argmax, np.arange(n, dtype=np.float32), index_dtype=index_dtype)
    assert (found.dtype, found) == (index_dtype, n - 1)
    with pytest.raises(ValueError, match=f"index_dtype {index_dtype} cannot hold .* {n + 1} elements"):
        device.run(sl.argmax, np.zeros(n + 1, np.float32), index_dtype=index_dtype)


@pytest.mark.parametrize("index_dtype", ["int32", np.int32, np.dtype("int32")])
def test_an_index_dtype_is_a_name_or_a_type(index_dtype):
    assert sl.argmax(np.float32([1, 2]), index_dtype=index_dtype).dtype == np.int32


def test_lists_are_arrays():
    assert sl.argmax([[1, 5], [7, 2]], 1).tolist() == [1, 0]
