"""The rules of `prior_boxes` that the golden cases cannot show, because OpenVINO departs from them or they are rare."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shortlist as sl


def in_pixels(output_size, **attributes):
    """The centres and sizes of the priors for an image 100 high and 200 wide."""
    corners = sl.prior_boxes(output_size, (100, 200), **attributes)[0].reshape(-1, 2, 2) * [200, 100]
    return corners.mean(axis=1), corners[:, 1] - corners[:, 0]


def test_offset_is_honoured_without_a_step():
    centres, _ = in_pixels((2, 2), min_size=10, offset=0.25)
    assert_allclose(centres, [[25, 12.5], [125, 12.5], [25, 62.5], [125, 62.5]], atol=1e-4)


def test_sizes_are_not_truncated():
    assert_allclose(in_pixels((1, 1), min_size=10.75)[1], [[10.75, 10.75]], atol=1e-4)


def test_a_ratio_that_is_already_there_is_not_repeated():
    _, sizes = in_pixels((1, 1), min_size=10, aspect_ratio=[1, 4, 0.25, 4 + 1e-7], flip=True)
    assert_allclose(sizes, [[10, 10], [20, 5], [5, 20]], atol=1e-4)


def test_the_larger_square_comes_second_or_last():
    attributes = {"min_size": 10, "max_size": 40, "aspect_ratio": 4}
    assert_allclose(in_pixels((1, 1), **attributes)[1], [[10, 10], [20, 20], [20, 5]], atol=1e-4)
    _, sizes = in_pixels((1, 1), min_max_aspect_ratios_order=False, **attributes)
    assert_allclose(sizes, [[10, 10], [20, 5], [20, 20]], atol=1e-4)


def test_fractional_sizes_give_ratios_to_the_first_size_only():
    centres, sizes = in_pixels((2, 1), min_size=[0.1, 0.3], aspect_ratio=4, scale_all_sizes=False, step=-1)
    assert_allclose(sizes, [[10, 10], [30, 30], [20, 5]] * 2, atol=1e-4)
    assert_allclose(centres[::3], [[25, 25], [25, 75]], atol=1e-4)


def test_variances_repeat_for_every_box():
    for given, expected in (((), [0.1] * 4), (0.5, [0.5] * 4), (np.array([1, 2, 3, 4]), [1, 2, 3, 4])):
        priors = sl.prior_boxes((2, 3), (60, 60), min_size=10, variance=given)
        assert_allclose(priors[1], np.float32(expected * 6), strict=True)


@pytest.mark.parametrize("name", ["min_size", "max_size", "aspect_ratio", "variance"])
@pytest.mark.parametrize("culprit", [True, "a", [3, 4]])
def test_the_item_of_a_list_that_is_no_number_is_named(name, culprit):
    with pytest.raises(TypeError) as caught:
        sl.prior_boxes(1, 10, **{"min_size": 1, name: [2, culprit]})
    assert str(caught.value) == f"prior_boxes: {name} must be a number, got {culprit!r}"
