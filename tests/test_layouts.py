"""Axes by letter, tuple and array; and views, which are read in place."""

import tracemalloc

import numpy as np
import pytest
from array_oracles import assert_same_bits, check, expected_of
from patterns import few_values

import shortlist as sl

BFYX = few_values(np.random.default_rng(0), (2, 3, 4, 5), "float32")
PICKS = np.array([1, 0, -1])
OPERATORS = {
    "argmax": (sl.argmax,),
    "argmin": (sl.argmin,),
    "topk": (sl.topk, 2),
    "index_select": (sl.index_select, PICKS),
    "flip": (sl.flip,),
}
every_operator = pytest.mark.parametrize("name", OPERATORS)


@every_operator
@pytest.mark.parametrize(
    ("layout", "letters", "axis"),
    [
        ("bfyx", "f", 1),
        ("bfyx", "fyx", (1, 2, 3)),
        ("bfyx", "xy", (3, 2)),
        ("yxfb", "b", 3),
        ("yxfb", "fyx", (2, 0, 1)),
        ("NHWC", ("H", "W"), (1, 2)),
        ("NHWC", ["C", 0], (3, 0)),
        ("NHWC", -2, 2),
    ],
    ids=str,
)
def test_letters_name_the_axes_of_the_layout(device, name, layout, letters, axis):
    op, *args = OPERATORS[name]
    assert_same_bits(device.run(op, BFYX, *args, letters, layout=layout), expected_of(op, BFYX, *args, axis))


def test_the_top_k_of_each_image_is_the_same_in_either_layout(device):
    yxfb = np.ascontiguousarray(BFYX.transpose(2, 3, 1, 0))
    expected = np.argsort(-BFYX.reshape(2, 60), kind="stable")[:, :7]
    assert_same_bits(device.run(sl.topk, BFYX, 7, "fyx", layout="bfyx").indices, expected)
    assert_same_bits(device.run(sl.topk, yxfb, 7, "fyx", layout="yxfb").indices, expected.T)


def test_several_axes_are_flattened_in_the_order_given(device):
    x = np.float32([[0, 0, 0], [9, 0, 0]])
    assert [device.run(sl.argmax, x, axis) for axis in ((0, 1), (1, 0), None)] == [3, 1, 3]


@every_operator
@pytest.mark.parametrize("axis", [np.int32([1]), np.int64([-3]), np.array(1), np.int64([[1]]), np.uint8(1)], ids=repr)
def test_an_axis_may_be_a_one_element_array_on_the_device_or_the_host(device, name, axis):
    op, *args = OPERATORS[name]
    expected = expected_of(op, BFYX, *args, 1)
    assert_same_bits(device.run(op, BFYX, *args, axis), expected)
    assert_same_bits(device.fetch(op(device.put(BFYX), *map(device.moved, args), axis)), expected)


def test_an_axis_array_is_read_at_every_call():
    axis = np.array([0])
    for axis[0] in range(4):
        assert_same_bits(sl.argmax(BFYX, axis), np.argmax(BFYX, axis[0]))


@every_operator
@pytest.mark.parametrize(
    ("axis", "layout", "error", "message"),
    [
        (4, None, ValueError, "axis must be from -4 to 3 .* got 4"),
        (-5, None, ValueError, "axis must be from -4 to 3 .* got -5"),
        (np.int32([4]), None, ValueError, "axis must be from -4 to 3 .* got 4"),
        ((1, -3), None, ValueError, "axis must name each axis at most once"),
        ("ff", "bfyx", ValueError, "axis must name each axis at most once"),
        ("f", None, ValueError, "axis 'f' .* pass a layout"),
        ("c", "bfyx", ValueError, "axis must be letters of the layout 'bfyx', got 'c'"),
        ("", "bfyx", ValueError, "axis must be letters"),
        (0, "bfy", ValueError, "layout must have 4 different letters.* got 'bfy'"),
        (0, "bfyy", ValueError, "layout must have 4 different letters"),
        (0, ["b", "f", "y", "x"], TypeError, "layout must be a string"),
        (1.0, None, TypeError, "axis must be an integer, got 1.0"),
        (True, None, TypeError, "axis must be an integer, got True"),
        ((0, 1.0), None, TypeError, "axis must be an integer, got 1.0"),
        (np.float32([1]), None, TypeError, "an axis .* integer dtype, got float32"),
        (np.int64([1, 2]), None, ValueError, "an axis .* one element"),
    ],
    ids=repr,
)
def test_a_bad_axis_or_layout_is_explained(name, axis, layout, error, message):
    op, *args = OPERATORS[name]
    with pytest.raises(error, match=f"{name}: {message}"):
        op(BFYX, *args, axis, layout=layout)


def _images(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


VIEWS = {
    "contiguous": lambda: _images(2, 21, 128, 256),
    "channels_last": lambda: _images(2, 128, 256, 21).transpose(0, 3, 1, 2),
    "transposed": lambda: _images(256, 128, 21, 2).T,
    "sliced": lambda: _images(2, 21, 128, 512)[..., ::2],
    "padded": lambda: _images(2, 23, 130, 259)[:, 1:-1, 1:-1, 1:-2],
    "reversed": lambda: _images(2, 21, 128, 256)[:, ::-1, :, ::-1],
    "broadcast": lambda: np.broadcast_to(_images(21, 1, 256), (2, 21, 128, 256)),
}
SMALL_RESULTS = [
    (sl.argmax, {"axis": 1, "index_dtype": "uint8"}),
    (sl.argmin, {"axis": 3}),
    (sl.argmax, {"axis": None}),
    (sl.topk, {"k": 1, "axis": 1, "index_dtype": "int32"}),
    (sl.topk, {"k": 3, "axis": (1, 2, 3)}),
    (sl.index_select, {"indices": np.array([5]), "axis": 1}),
    (sl.take_along_axis, {"indices": np.array([[[[5]]]]), "axis": 3}),
]


@pytest.mark.parametrize("view", VIEWS)
def test_views_give_the_answers_of_their_copies(device, view):
    x = VIEWS[view]()[:, :, :16]
    for op, options in [*SMALL_RESULTS, (sl.flip, {"axis": (1, 3)})]:
        check(device, op, x, **options)


@pytest.mark.parametrize("view", VIEWS)
def test_views_need_no_scratch_that_could_hold_a_copy(device, view):
    x = VIEWS[view]()
    on_device = device.put(x)
    for op, options in [*SMALL_RESULTS, (sl.flip, {"axis": 3})]:
        described = sl.plan(op, on_device, **{name: device.moved(value) for name, value in options.items()}).describe()
        assert described["kernel"]["scratch_bytes"] < x.nbytes / 2, (op, options)


def peak_bytes_of(call):
    call()  # Compiling allocates.
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("view", VIEWS)
def test_views_are_not_copied_on_the_cpu(set_threads, view):
    set_threads(2)
    x = VIEWS[view]()
    for op, options in SMALL_RESULTS:
        assert peak_bytes_of(lambda op=op, options=options: op(x, **options)) < x.nbytes / 4, (op, options)
    assert x.nbytes <= peak_bytes_of(lambda: sl.flip(x, 3)) < 1.25 * x.nbytes


def test_the_memory_that_kernels_allocate_is_traced():
    """Without this, the test above could not see a copy made inside a kernel."""
    x, out = _images(100_000), (np.empty(100_000, np.float32), np.empty(100_000, np.int64))
    assert peak_bytes_of(lambda: sl.topk(x, x.size, out=out)) > x.nbytes


@pytest.mark.parametrize(("shape", "dtype", "axis"), [((21, 512, 512), "float32", 0), ((64, 50_000), "float16", 1)])
def test_jobs_that_numpy_is_slow_at_need_no_copy_or_conversion(set_threads, shape, dtype, axis):
    set_threads(2)
    x = _images(*shape).astype(dtype)
    assert peak_bytes_of(lambda: sl.argmax(x, axis)) < x.nbytes / 8


def test_ascending_data_does_not_swell_the_list_of_candidates(set_threads):
    set_threads(2)
    x = np.arange(1_000_000, dtype=np.float32)
    assert peak_bytes_of(lambda: sl.topk(x, 100)) < x.nbytes / 16
    assert sl.topk(x, 100).indices.tolist() == list(range(999_999, 999_899, -1))
