"""Bad arguments get an error that names the operator and the argument, however warm the plan cache is."""

import numpy as np
import pytest
from array_oracles import assert_same_bits, expected_of

import shortlist as sl

X = np.float32([[1, 5, 3], [4, 2, 6]])
PICKS = np.array([[1], [0]])
VALID = {
    sl.argmax: {"x": X, "axis": 1, "keepdims": True},
    sl.argmin: {"x": X, "axis": 0, "keepdims": False},
    sl.topk: {"x": X, "k": 1, "axis": 1, "largest": True, "sorted": True},
    sl.index_select: {"x": X, "indices": PICKS[:, 0], "axis": 0},
    sl.take_along_axis: {"x": X, "indices": PICKS, "axis": 1},
    sl.flip: {"x": X, "axis": (0, 1)},
}
# Many of these equal, and hash like, the valid value that they replace.
MISTAKES = [
    (sl.argmax, "axis", 1.0, TypeError),
    (sl.argmax, "axis", True, TypeError),
    (sl.argmax, "axis", (), ValueError),
    (sl.argmax, "keepdims", 1, TypeError),
    (sl.argmin, "keepdims", 0.0, TypeError),
    (sl.argmin, "keepdims", [], TypeError),
    (sl.argmin, "axis", False, TypeError),
    (sl.argmax, "ties", "middle", ValueError),
    (sl.argmax, "ties", ["first"], ValueError),
    (sl.argmax, "ties", None, ValueError),
    (sl.argmax, "index_dtype", "float32", TypeError),
    (sl.argmax, "index_dtype", "int8", TypeError),
    (sl.argmax, "index_dtype", None, TypeError),
    (sl.topk, "k", 1.0, TypeError),
    (sl.topk, "k", True, TypeError),
    (sl.topk, "k", "1", TypeError),
    (sl.topk, "k", None, TypeError),
    (sl.topk, "axis", np.float64(1), TypeError),
    (sl.topk, "axis", (), ValueError),
    (sl.topk, "largest", 1, TypeError),
    (sl.topk, "sorted", 1.0, TypeError),
    (sl.topk, "index_dtype", "uint8", TypeError),
    (sl.index_select, "axis", 0.0, TypeError),
    (sl.index_select, "axis", False, TypeError),
    (sl.index_select, "axis", None, ValueError),
    (sl.index_select, "mode", "fill", ValueError),
    (sl.index_select, "mode", ["clip"], ValueError),
    (sl.index_select, "indices", np.float64([1, 0]), TypeError),
    (sl.index_select, "indices", np.array([True, False]), TypeError),
    (sl.index_select, "indices", ["a"], TypeError),
    (sl.index_select, "indices", [2**70], TypeError),
    (sl.index_select, "indices", None, TypeError),
    (sl.take_along_axis, "axis", True, TypeError),
    (sl.take_along_axis, "axis", (1,), TypeError),
    (sl.take_along_axis, "mode", None, ValueError),
    (sl.take_along_axis, "indices", PICKS.astype(np.float64), TypeError),
    (sl.take_along_axis, "indices", PICKS[:, 0], ValueError),
    (sl.take_along_axis, "indices", np.zeros((3, 1), np.int64), ValueError),
    (sl.take_along_axis, "indices", None, TypeError),
    (sl.flip, "axis", (0, 1.0), TypeError),
    (sl.flip, "axis", (False, True), TypeError),
]
NOT_SUPPORTED = {
    "complex": X.astype(np.complex64),
    "object": X.astype(object),
    "string": X.astype(str),
    "datetime": X.astype("datetime64[s]"),
    "record": np.zeros(X.shape, "f4,f4"),
    "masked": np.ma.masked_greater(X, 4),
    "none": None,
    "dict": {"scores": X},
}


def _label(value):
    return getattr(value, "__name__", None) or " ".join(repr(value).split())


@pytest.mark.parametrize(("op", "name", "value", "error"), MISTAKES, ids=_label)
def test_a_mistake_is_refused_after_the_valid_call_and_by_plan(op, name, value, error):
    op(**VALID[op])
    for caller in (op, op, lambda **arguments: sl.plan(op, **arguments)):
        with pytest.raises(error, match=f"^{op.__name__}: {name} must"):
            caller(**VALID[op] | {name: value})


@pytest.mark.parametrize("op", VALID, ids=_label)
@pytest.mark.parametrize("kind", NOT_SUPPORTED)
def test_data_that_kernels_cannot_order_is_refused(op, kind):
    op(**VALID[op])
    with pytest.raises(TypeError, match=f"^{op.__name__}: x must"):
        op(**VALID[op] | {"x": NOT_SUPPORTED[kind]})


def test_several_axes_need_one_dimensional_indices():
    with pytest.raises(ValueError, match=r"index_select: indices must be 1-D .* \(2, 1\)"):
        sl.index_select(X, PICKS, (0, 1))


def test_picking_rows_through_a_shared_plan_still_checks_the_layout():
    with pytest.raises(ValueError, match="layout must have 2 different letters"):
        sl.index_select(X, PICKS[:, 0], layout="x")


@pytest.mark.parametrize("op", VALID, ids=_label)
def test_arrays_of_one_shape_do_not_share_a_plan_unless_they_are_alike(op):
    x = np.float32([[1, -5, 3], [-4, 2.5, -6]])
    unaligned = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), offset=1)
    unaligned[...] = x
    others = {name: value for name, value in VALID[op].items() if name not in ("x", "sorted")}
    for alike in (x, np.asfortranarray(x), x[::-1], x.astype(">f4"), unaligned, x.view(np.int32), x.view(np.uint32)):
        native = alike.astype(alike.dtype.name)
        assert_same_bits(op(alike, **others), expected_of(op, native, **others))


def test_inputs_on_different_devices_are_refused():
    with pytest.raises(ValueError, match="index_select: indices must be on cuda:0 like x, got an array on cpu"):
        sl.plan(sl.index_select, sl.Spec((3,), "float32", "cuda:0"), np.array([0]))


@pytest.mark.parametrize("op", VALID, ids=_label)
def test_inputs_are_left_as_they_were(device, op):
    arguments = {
        name: device.moved(value.copy() if hasattr(value, "copy") else value) for name, value in VALID[op].items()
    }
    op(**arguments)
    for name in arguments.keys() & {"x", "indices"}:
        assert_same_bits(device.get(arguments[name]), VALID[op][name])
