"""Plain NumPy statements of what argmax, top-k and the gathers must return."""

import math

import numpy as np


def assert_same_bits(actual, expected, context=""):
    """Stricter than equality: the sign of a zero and the payload of a NaN count. Takes arrays or tuples of them."""
    if isinstance(expected, tuple):
        for part, expected_part in zip(actual[::-1], expected[::-1], strict=True):  # Wrong indices say more.
            assert_same_bits(part, expected_part, context)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if actual.tobytes() != expected.tobytes():
        bits = f"u{expected.itemsize}"
        np.testing.assert_array_equal(actual.view(bits), expected.view(bits), err_msg=str(context))


def _comparable(x):
    """The same numbers in a type that NumPy orders correctly, which bfloat16 with NaN is not."""
    with np.errstate(invalid="ignore"):
        return x if x.dtype.kind in "biu" else x.astype(np.float64)


def _as_rows(x, axis):
    """`x` with the named axes flattened into a last one, and their positions."""
    axes = tuple(range(x.ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    kept = [position for position in range(x.ndim) if position not in axes]
    shape = *(x.shape[position] for position in kept), math.prod(x.shape[position] for position in axes)
    return x.transpose(*kept, *axes).reshape(shape), axes


def _best_index(find, x, axis=None, *, keepdims=False, ties="first", index_dtype="int64"):
    rows, axes = _as_rows(_comparable(x), axis)
    indices = find(rows, axis=-1) if ties == "first" else rows.shape[-1] - 1 - find(rows[..., ::-1], axis=-1)
    indices = np.asarray(indices, index_dtype)
    return np.expand_dims(indices, axes) if keepdims else indices


def argmax(x, axis=None, **options):
    return _best_index(np.argmax, x, axis, **options)


def argmin(x, axis=None, **options):
    return _best_index(np.argmin, x, axis, **options)


def topk(x, k, axis=-1, *, largest=True, index_dtype="int64"):
    rows, axes = _as_rows(x, axis)
    numbers = _comparable(rows)
    # A stable sort puts NaN last and keeps equals in order; sorting the mirrored row and mirroring back descends.
    if largest:
        order = rows.shape[-1] - 1 - np.argsort(numbers[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(numbers, kind="stable")
    indices = order[..., :k]
    values, slot = np.take_along_axis(rows, indices, -1), min(axes, default=0)
    return np.moveaxis(values, -1, slot), np.moveaxis(indices, -1, slot).astype(index_dtype)


def _in_range(indices, n, mode):
    exact = indices.astype(object)  # Python's integers, so that no index type overflows.
    if mode == "wrap":
        exact = exact % n
    elif mode == "clip":
        exact = np.clip(exact, -n, n - 1)
    elif ((exact < -n) | (exact >= n)).any():
        raise IndexError
    return exact.astype(np.int64)


def index_select(x, indices, axis=0, *, mode="raise"):
    for position in np.lib.array_utils.normalize_axis_tuple(axis, x.ndim):
        x = np.take(x, _in_range(indices, x.shape[position], mode), position)
    return x


def take_along_axis(x, indices, axis=-1, *, mode="raise"):
    return np.take_along_axis(x, _in_range(indices, x.shape[axis], mode), axis)


def flip(x, axis):
    return np.flip(x, axis) if x.ndim else x


def expected_of(op, *args, **options):
    """What the shortlist operator `op` must return."""
    return globals()[op.__name__](*args, **options)


def check(device, op, *args, **options):
    """Run an operator on a back end, and compare it with its oracle."""
    shapes = [(value.shape, value.strides) if isinstance(value, np.ndarray) else value for value in args]
    assert_same_bits(
        device.run(op, *args, **options), expected_of(op, *args, **options), (op.__name__, shapes, options)
    )
