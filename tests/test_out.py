"""`out=` is filled and returned, or refused before anything is written."""

import functools

import numpy as np
import pytest
from array_oracles import assert_same_bits, expected_of
from backends import backend
from guards import run_guarded
from patterns import DTYPES, any_bits, skip_if_slow_to_compile

import shortlist as sl

# With int64 data, every input and output has one dtype, so any two can be made to overlap.
X = np.array([[1, 5, 3, 7], [4, 2, 6, 0], [9, 8, 9, 1]])
CALLS = {
    "argmax": (sl.argmax, [X], {"axis": 0}),
    "argmin": (sl.argmin, [X], {"axis": 1, "keepdims": True}),
    "topk": (sl.topk, [X], {"k": 2}),
    "index_select": (sl.index_select, [X, np.array([2, 0])], {}),
    "take_along_axis": (sl.take_along_axis, [X, np.array([[1, 0], [2, 3], [0, 0]])], {}),
    "flip": (sl.flip, [X], {"axis": 1}),
}
UNTOUCHED = 77


class Call:
    """A call whose last output is the one under test."""

    def __init__(self, device, name, planned):
        op, inputs, options = CALLS[name]
        self.device, self.name, self.expected = device, name, expected_of(op, *inputs, **options)
        self.last = self.expected[-1] if name == "topk" else self.expected
        self.arrays = [device.put(array.copy()) for array in inputs]
        self.function = sl.plan(op, *self.arrays, **options) if planned else functools.partial(op, **options)
        self.values = self.blank()

    def blank(self, shape=None, dtype=np.int64):
        return self.device.put(np.full(self.last.shape if shape is None else shape, UNTOUCHED, dtype))

    def into(self, out):
        if self.name == "topk":
            return self.function(*self.arrays, out=(self.values, out)).indices
        return self.function(*self.arrays, out=out)

    def assert_refuses(self, out, error, message):
        """Even just after a good `out` was accepted."""
        self.into(self.blank())
        self.values = self.blank()
        with pytest.raises(error, match=f"{self.name}: out must {message}"):
            self.into(out)
        assert (self.device.get(self.values) == UNTOUCHED).all()


@pytest.fixture(params=[(name, planned) for name in CALLS for planned in (False, True)], ids=str)
def call(request, device):
    return Call(device, *request.param)


def test_out_is_filled_and_returned(call, device):
    out = call.blank()
    assert call.into(out) is out
    assert_same_bits(device.get(out), call.last)


def test_out_may_start_at_any_element(call, device):
    for shift in range(3):
        assert_same_bits(run_guarded(device, call.function, call.arrays, call.expected, shift=shift), call.expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_unaligned_out_may_have_any_dtype(device, dtype):
    x = any_bits(np.random.default_rng(0), 9, dtype)
    assert_same_bits(run_guarded(device, functools.partial(sl.flip, axis=0), [device.put(x)], x, shift=1), x[::-1])


def test_a_strided_out_is_filled_and_its_gaps_are_kept(call, device):
    memory = call.blank((*call.last.shape, 2))
    if device.name == "opencl":  # PyOpenCL cannot assign to such a view.
        call.assert_refuses(memory[..., 0], ValueError, "be contiguous")
        return
    call.into(memory[..., 0])
    assert_same_bits(device.get(memory), np.stack([call.last, np.full_like(call.last, UNTOUCHED)], -1))


def test_the_wrong_shape_is_refused(call, device):
    rows, *rest = call.last.shape
    for shape in ((rows + 1, *rest), (rows - 1, *rest), (1, rows, *rest)):
        out = call.blank(shape)
        call.assert_refuses(out, ValueError, r"have shape \(.*\), got")
        assert (device.get(out) == UNTOUCHED).all()


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float64"])
def test_the_wrong_dtype_is_refused(call, device, dtype):
    out = call.blank(dtype=dtype)
    call.assert_refuses(out, TypeError, f"have dtype int64, got {dtype}")
    assert (device.get(out) == UNTOUCHED).all()


def test_what_is_no_array_on_the_same_device_is_refused(call, device):
    call.assert_refuses(call.last.tolist(), TypeError, "be a plain")
    if device.name != "cpu":
        call.assert_refuses(call.last.copy(), TypeError, "be a plain")
    if device.name == "cuda":
        call.assert_refuses(call.blank().cpu(), ValueError, "be on the input's device")


def test_an_out_whose_elements_share_memory_is_refused(call, device):
    for stride in (0, 8) if call.last.squeeze().ndim > 1 else (0,):
        shared = np.lib.stride_tricks.as_strided(np.zeros(16, np.int64), call.last.shape, [stride] * call.last.ndim)
        call.assert_refuses(device.put(shared), ValueError, "(be contiguous|not overlap)")


@pytest.mark.parametrize("position", [0, -1])
def test_an_out_that_overlaps_an_input_by_one_element_is_refused(call, device, position):
    data = CALLS[call.name][1][position]
    size, start = call.last.size, 16
    memory = device.put(np.concatenate([np.zeros(start, np.int64), data.ravel(), np.zeros(16, np.int64)]))
    call.arrays[position] = memory[start : start + data.size].reshape(data.shape)
    for overlapping, beside in ((start - size + 1, start - size), (start + data.size - 1, start + data.size)):
        call.assert_refuses(memory[overlapping:][:size].reshape(call.last.shape), ValueError, "not overlap")
        assert_same_bits(device.get(call.into(memory[beside:][:size].reshape(call.last.shape))), call.last)


def test_overlap_with_a_reversed_view_is_seen():
    memory = np.arange(8)
    with pytest.raises(ValueError, match="flip: out must not overlap x"):
        sl.flip(memory[5:1:-1], 0, out=memory[:4])
    assert memory.tolist() == list(range(8))


@pytest.mark.parametrize("name", CALLS)
def test_a_read_only_or_byte_swapped_out_is_refused(name):
    call = Call(backend("cpu"), name, planned=False)
    out = call.blank()
    out.flags.writeable = False
    call.assert_refuses(out, ValueError, "be writable")
    assert (out == UNTOUCHED).all()
    call.assert_refuses(call.blank(dtype=np.dtype(np.int64).newbyteorder()), TypeError, "")


def test_the_out_of_topk_is_a_pair_of_separate_arrays(device):
    x, out = device.put(X), device.put(np.zeros((3, 2), np.int64))
    for wrong in (out, (out,), (out, out, out), (out, None), (None, out)):
        with pytest.raises(TypeError, match="topk: out must"):
            sl.topk(x, 2, out=wrong)
    with pytest.raises(ValueError, match="topk: out must not overlap"):
        sl.topk(x, 2, out=(out, out))


def test_an_empty_out_is_checked_too(device):
    x, out = device.put(X[:0]), device.put(np.zeros(0, np.int64))
    assert sl.argmax(x, 1, out=out) is out
    with pytest.raises(ValueError, match="argmax: out must have shape"):
        sl.argmax(x, 1, out=device.put(np.zeros(1, np.int64)))


@pytest.mark.parametrize("op", [sl.index_select, sl.take_along_axis])
def test_an_index_out_of_range_leaves_out_as_it_was(device, op):
    out = device.put(np.full(3, UNTOUCHED))
    with pytest.raises(IndexError):
        op(device.put(X[0]), device.put(np.array([0, 1, 4])), out=out)
    assert device.get(out).tolist() == [UNTOUCHED] * 3


def test_a_repeated_plan_call_checks_out_as_the_first_did():
    """From its second call a small NumPy plan checks natively, so each refusal is tried on a warm plan."""
    x, out = np.float32([[3, 9, 1], [7, 2, 8]]), np.zeros((2, 3), np.float32)
    plan = sl.plan(sl.flip, x, 1)
    for shift in range(3):
        assert plan(x + shift, out=out) is out
        assert out.tolist() == (x[:, ::-1] + shift).tolist()
    read_only = np.zeros_like(out)
    read_only.flags.writeable = False
    for bad in (x, read_only, np.zeros((3, 2), np.float32), np.zeros(6, np.float32), np.zeros((2, 3), np.int32), 5):
        before = np.array(bad)
        with pytest.raises((TypeError, ValueError), match="out must"):
            plan(x, out=bad)
        assert np.array_equal(bad, before)
    for bad in (x.astype(np.float64), x[:1], np.asfortranarray(x)):
        with pytest.raises((TypeError, ValueError), match="this plan needs x"):
            plan(bad, out=out)
    assert plan(x, out=np.zeros((3, 2), np.float32).T).tolist() == x[:, ::-1].tolist()


def test_a_repeated_plan_call_still_raises_for_a_bad_index():
    x, out = np.float32([10, 20, 30]), np.zeros(2, np.float32)
    plan = sl.plan(sl.index_select, x, np.array([0, 1]))
    for _ in range(2):
        plan(x, np.array([2, 0]), out=out)
    with pytest.raises(IndexError, match="got 3"):
        plan(x, np.array([1, 3]), out=out)
    assert out.tolist() == [30, 10]


def test_a_plan_takes_no_out_if_its_operator_takes_none():
    boxes, scores, out = np.float32([[0, 0, 1, 1]] * 2), np.float32([1, 2]), np.zeros(2, np.int64)
    with pytest.raises(TypeError, match="nms: takes no out"):
        sl.plan(sl.nms, boxes, scores, 0.5)(boxes, scores, out=out)
    assert out.tolist() == [0, 0]


def test_none_is_no_array_for_out():
    with pytest.raises(TypeError, match=r"topk: out must be .* got NoneType"):
        sl.topk(np.float32([1, 2]), 1, out=(np.zeros(1, np.float32), None))


@pytest.mark.parametrize(
    ("dtype", "index_dtype", "width"), [("float32", "int64", 750_001), ("uint8", "int32", 2_000_001)]
)
def test_an_out_too_big_for_the_cache_may_start_at_any_element(device, dtype, index_dtype, width):
    skip_if_slow_to_compile(device, dtype)
    x = any_bits(np.random.default_rng(0), (3, width), dtype)
    expected = expected_of(sl.topk, x, 2, axis=0, index_dtype=index_dtype)
    function = functools.partial(sl.topk, k=2, axis=0, index_dtype=index_dtype)
    for shift in range(2):
        assert_same_bits(run_guarded(device, function, [device.put(x)], expected, shift=shift), expected)
