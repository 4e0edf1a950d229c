"""The rules of index_select, take_along_axis and flip."""

import numpy as np
import pytest
from array_oracles import assert_same_bits, check

import shortlist as sl

DATA = np.float32([10, 20, 30])
CUBE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
both_gathers = pytest.mark.parametrize("op", [sl.index_select, sl.take_along_axis])


@both_gathers
@pytest.mark.parametrize("mode", ["raise", "clip", "wrap"])
def test_negative_indices_count_from_the_end_in_every_mode(device, op, mode):
    assert device.run(op, DATA, np.array([-1, -3, 0, 2]), mode=mode).tolist() == [30, 10, 10, 30]


@both_gathers
def test_clip_and_wrap_bring_any_index_into_range(device, op):
    indices = np.array([3, -4, 2**32 + 1, -(2**63)])
    assert device.run(op, DATA, indices, mode="clip").tolist() == [30, 10, 30, 10]
    assert device.run(op, DATA, indices, mode="wrap").tolist() == [10, 30, 30, 20]


@both_gathers
@pytest.mark.parametrize(
    "culprit",
    [*np.int64([3, -4, 2**32 + 1, -(2**32), 2**63 - 1, -(2**63)]), np.uint64(2**64 - 1), np.int8(-128)],
    ids=str,
)
def test_an_index_out_of_range_is_named_and_the_device_still_works(device, op, culprit):
    with pytest.raises(IndexError, match=f"{op.__name__}: indices must be from -3 to 2 .* got {culprit};"):
        device.run(op, DATA, np.array([0, culprit, 1], culprit.dtype))
    assert device.run(op, DATA, np.array([2, 0, 1], culprit.dtype)).tolist() == [30, 10, 20]


@both_gathers
@pytest.mark.parametrize("position", [0, 255, 256, 50_000, 99_999])
def test_one_bad_index_among_many_is_found(device, set_threads, op, position):
    set_threads(3)
    indices = np.zeros(100_000, np.int64)
    indices[position] = 7
    with pytest.raises(IndexError, match="got 7;"):
        device.run(op, DATA, indices)


def test_the_gaps_of_a_view_of_indices_are_not_checked(device):
    assert device.run(sl.index_select, DATA, np.array([2, 99, 0, 99])[::2]).tolist() == [30, 10]


def test_lengths_that_share_a_cached_plan_keep_their_own_bounds(device):
    for n in (48, 33, 47, 40):
        x = np.arange(2 * n, dtype=np.float32).reshape(n, 2)
        check(device, sl.index_select, x, np.arange(-n, n))
        check(device, sl.index_select, x, np.array([n, -n - 1]), mode="clip")
        check(device, sl.index_select, x, np.array([n, -n - 1]), mode="wrap")
        with pytest.raises(IndexError, match=f"size {n}, got {n};"):
            device.run(sl.index_select, x, np.array([n]))


def test_a_bad_index_is_an_error_even_if_the_result_is_empty(device):
    with pytest.raises(IndexError, match="got 3;"):
        device.run(sl.index_select, np.zeros((3, 0), np.float32), np.array([3]))


@both_gathers
@pytest.mark.parametrize("mode", ["raise", "clip", "wrap"])
def test_nothing_can_be_picked_from_an_empty_axis(device, op, mode):
    with pytest.raises(IndexError, match="size 0"):
        device.run(op, np.zeros(0, np.float32), np.array([0]), mode=mode)
    check(device, op, np.zeros(0, np.float32), np.zeros(0, np.int64), mode=mode)


def test_empty_results_have_the_usual_rank_and_dtype(device):
    for axis in (0, 1, (0, 2)):
        check(device, sl.index_select, CUBE, np.zeros(0, np.int32), axis)
    check(device, sl.index_select, CUBE[:0], np.array([1]), 1)
    check(device, sl.take_along_axis, CUBE, np.zeros((3, 0, 5), np.int64), 1)
    check(device, sl.flip, CUBE[:, :0], (0, 1))


def test_indices_of_any_rank_replace_the_axis(device):
    indices = np.array([[[0, 2], [1, 1]], [[-1, 0], [2, 2]]])
    for axis in range(-3, 3):
        assert_same_bits(device.run(sl.index_select, CUBE, indices, axis), np.take(CUBE, indices, axis))


def test_several_axes_take_the_same_indices_each(device):
    picks = np.array([2, 0, -1, 0])
    assert_same_bits(device.run(sl.index_select, CUBE, picks, (2, 0)), CUBE[np.ix_(picks, range(4), picks)])
    assert_same_bits(device.run(sl.index_select, CUBE, picks, (0, 1, 2)), CUBE[np.ix_(picks, picks, picks)])
    with pytest.raises(IndexError, match="size 3, got 3;"):
        device.run(sl.index_select, CUBE, np.array([3]), (2, 0))


@pytest.mark.parametrize(("x", "shape"), [(CUBE, (1, 6, 5)), (CUBE, (3, 2, 1)), (CUBE[:1], (7, 2, 5))])
def test_take_along_axis_broadcasts_both_ways(device, x, shape):
    check(device, sl.take_along_axis, x, np.random.default_rng(0).integers(-4, 4, shape), 1)


def test_take_along_axis_of_topk_indices_gives_its_values(device):
    x = device.put(np.random.default_rng(0).standard_normal((6, 50), np.float32))
    values, indices = sl.topk(x, 4)
    assert_same_bits(device.get(sl.take_along_axis(x, indices)), device.get(values))


@pytest.mark.parametrize("axis", [0, -1, (0, 2), (2, 1), (), None], ids=str)
def test_flip_makes_a_contiguous_copy(device, axis):
    for x in (CUBE, CUBE.T, CUBE[::-1, ::-1, ::-1]):
        flipped = device.run(sl.flip, x, axis)
        assert_same_bits(flipped, np.flip(x, axis))
        assert flipped.flags.c_contiguous
        assert not np.shares_memory(flipped, x)


def test_indices_may_be_a_list(device):
    assert device.run(sl.index_select, DATA, [2, -3]).tolist() == [30, 10]
    assert_same_bits(device.run(sl.index_select, DATA, []), DATA[:0])


@pytest.mark.parametrize("dim", [0, 1, np.int64(1), np.array(1)], ids=repr)
def test_the_argument_order_of_torch_is_explained_not_misread(dim):
    for index in (np.array([0]), np.array([0, 1]), np.array([7])):
        with pytest.raises(TypeError, match=r"index_select\(x, indices, axis\)"):
            sl.index_select(CUBE, dim, index)
