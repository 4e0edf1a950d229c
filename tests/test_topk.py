"""The rules of top-k, on examples whose answers are written out."""

import numpy as np
import pytest
from array_oracles import assert_same_bits, check, topk
from patterns import FLOATS, few_values, skip_if_slow_to_compile

import shortlist as sl

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("row", "largest", "smallest"),
    [
        pytest.param([1, 1, 1, 1], [0, 1], [0, 1], id="ties"),
        pytest.param([1, NAN, INF, -INF, 2], [1, 2, 4], [3, 0, 4], id="nan_is_above_infinity"),
        pytest.param([1, -NAN, 3], [1, 2], [0, 2], id="nan_with_its_sign_bit_set"),
        pytest.param([-NAN, NAN, 0, -NAN], [0, 1, 3, 2], [2, 0, 1, 3], id="all_nans_tie"),
        pytest.param([-0.0, 0.0, -0.0], [0, 1, 2], [0, 1, 2], id="zeros_tie_and_keep_their_signs"),
        pytest.param([-INF, 1, -INF, -INF], [1, 0, 2], [0, 2, 3], id="masked_indices_are_distinct"),
        pytest.param([1, 2], [1, 0], [0, 1], id="k_is_n"),
        pytest.param([1, 2], [], [], id="k_is_zero"),
    ],
)
def test_special_values(device, dtype, row, largest, smallest):
    skip_if_slow_to_compile(device, dtype)
    x = np.array(row, dtype)
    for direction, indices in ((True, largest), (False, smallest)):
        found = device.run(sl.topk, x, len(indices), largest=direction)
        assert_same_bits(found, (x[indices], np.array(indices, np.int64)))


@pytest.mark.parametrize("largest", [True, False])
def test_the_result_for_k_is_a_prefix_of_that_for_any_greater_k(device, largest):
    x = few_values(np.random.default_rng(0), (3, 300), "float32")
    whole = device.run(sl.topk, x, 300, largest=largest).indices
    for k in (1, 2, 3, 8, 9, 32, 33, 100, 299):
        assert_same_bits(device.run(sl.topk, x, k, largest=largest).indices, whole[:, :k])


def test_values_crowded_into_one_radix_bucket(device):
    x = (1 + np.arange(20_000) * 2.0**-23).astype(np.float32)
    assert device.run(sl.topk, x, 2048).indices.tolist() == list(range(19_999, 17_951, -1))
    assert device.run(sl.topk, x, 2048, largest=False).indices.tolist() == list(range(2048))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("crowds", [1, 5, 3000])
def test_whole_rows_are_sorted_where_only_the_last_bits_differ(device, dtype, crowds):
    skip_if_slow_to_compile(device, dtype, kept=("int32",))
    rng, limits = np.random.default_rng(crowds), np.iinfo(dtype)
    for n in (24, 25, 48, 49, 64, 65, 97, 130, 1000, 2049, 3072, 3073):
        centres = rng.integers(limits.min, limits.max - 9, crowds, dtype)
        x = rng.choice(centres, n) + rng.integers(9, size=n, dtype=dtype)
        x[:2] = limits.min, limits.max
        check(device, sl.topk, x, n)


def test_k_has_no_hidden_cap(device):
    x = np.arange(10_000, dtype=np.float32)
    assert device.run(sl.topk, x, 5000).indices.tolist() == list(range(9999, 4999, -1))


@pytest.mark.parametrize("k", [3, -1, 2**32 + 1, 2**64])
def test_k_outside_the_row_is_refused(device, k):
    with pytest.raises(ValueError, match=rf"topk: k must be from 0 to 2 .* got {k}"):
        device.run(sl.topk, np.float32([1, 2]), k)


def test_empty_results_have_the_usual_rank_and_dtypes(device):
    check(device, sl.topk, np.zeros((0, 3), np.float32), 2)
    check(device, sl.topk, np.zeros((3, 0), np.float16), 0, index_dtype="int32")
    check(device, sl.topk, np.zeros((2, 3, 4), np.int8), 0, 1)


def test_k_sits_on_the_reduced_axis(device):
    x = few_values(np.random.default_rng(0), (3, 4, 5), "float32")
    assert device.run(sl.topk, x, 2, 1).values.shape == (3, 2, 5)
    for axis in (None, *range(-3, 3)):
        check(device, sl.topk, x, 2, axis)


@pytest.mark.parametrize("k", [5, 100, 3000])
def test_unsorted_gives_the_same_set(device, k):
    x = few_values(np.random.default_rng(0), (3, 5000), "float32")
    values, indices = device.run(sl.topk, x, k, sorted=False)
    assert_same_bits(np.sort(indices), np.sort(topk(x, k)[1]))
    assert_same_bits(values, np.take_along_axis(x, indices, 1))


def test_the_result_is_a_named_pair_and_k_may_be_a_numpy_integer():
    found = sl.topk(np.float32([1, 3, 2]), np.int16(2))
    assert isinstance(found, sl.TopK)
    assert (found.values.tolist(), found.indices.tolist()) == ([3, 2], [1, 2])
