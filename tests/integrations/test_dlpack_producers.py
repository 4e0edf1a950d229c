import gc
import types
import weakref

import ml_dtypes
import numpy as np
import pytest
from operator_calls import CALLS, arrays_in, assert_same, make_inputs

import shortlist as sl
from shortlist.arrays.capsule import view_of
from shortlist.planning.dispatch import cached_runner


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


class Producer:
    """The least that DLPack asks for, from before version 1.0."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class StandardArray(Producer):
    def __array_namespace__(self):
        return types.SimpleNamespace(from_dlpack=lambda other: StandardArray(np.from_dlpack(other)))


@pytest.mark.parametrize("name", CALLS)
def test_jax_arrays_give_jax_arrays_with_the_same_answers(jax, name):
    head, picks = map(jax.numpy.asarray, make_inputs())
    result = CALLS[name](head, picks)
    assert_same(result, CALLS[name](*make_inputs()))
    for array in arrays_in(result):
        assert isinstance(array, jax.Array) and array.devices() == head.devices()
        assert array.dtype in (np.float32, np.int32)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.bool_, np.uint8])
def test_jax_dtypes_are_kept(jax, dtype):
    x = np.array([[0, 3, 1], [2, 0, 2]]).astype(dtype)
    result = sl.topk(jax.numpy.asarray(x), 2)
    assert result.values.dtype == dtype
    assert_same(result, sl.topk(x, 2))
    assert sl.topk(jax.numpy.asarray(x), 0).values.shape == (2, 0)


def test_jax_gets_64_bits_if_enabled_and_never_loses_them_in_silence(jax):
    with jax.enable_x64(True):
        x = jax.numpy.array([1, 2**40])
        values, indices = sl.topk(x, 1)
        assert (values.item(), indices.dtype) == (2**40, np.int64)
    with pytest.raises(ValueError, match=r"topk: .* jax_enable_x64"):
        sl.topk(x, 1)


def test_an_index_too_large_for_jax_raises(jax, monkeypatch):
    monkeypatch.setattr("shortlist.arrays.jax._INT32", np.iinfo(np.int8))  # In place of an array of 2 GB.
    x = jax.numpy.arange(200.0)
    assert sl.argmin(x) == 0
    with pytest.raises(ValueError, match=r"argmax: .* jax_enable_x64"):
        sl.argmax(x)


def test_jax_memory_is_not_copied_in_or_out(jax):
    from shortlist.arrays.jax import _adopt
    from shortlist.arrays.views import library_on

    x = jax.numpy.arange(100.0)
    assert view_of(x).pointer == x.unsafe_buffer_pointer()
    result = library_on("cpu").allocator("float32")((100,))
    assert _adopt("flip", x, result).unsafe_buffer_pointer() == result.pointer


def test_jax_arrays_can_be_planned_tuned_and_given_as_options(jax):
    x = jax.numpy.array([[1.0, 4.0, 2.0]])
    for plan in sl.plan(sl.topk, x, k=2), sl.tune(sl.topk, x, k=2):
        assert isinstance(plan(x).indices, jax.Array) and plan(x).indices.tolist() == [[1, 2]]
    assert sl.argmax(x, jax.numpy.array(1)).tolist() == [1]
    assert sl.index_select(x, [2], 1).tolist() == [[2.0]]
    assert type(sl.index_select(np.arange(3), sl.argmax(x, 1))) is np.ndarray
    head = make_inputs()[0]
    assert_same(sl.heads.yolov5(jax.numpy.asarray(head)).unpadded()[1].boxes, sl.heads.yolov5(head).unpadded()[1].boxes)


def test_nearby_lengths_share_a_plan(jax):
    heads = [jax.numpy.asarray(make_inputs(anchors=anchors)[0]) for anchors in (21, 22)]
    CALLS["nms"](heads[0], None)
    planned = cached_runner.cache_info().misses
    CALLS["nms"](heads[1], None)
    assert cached_runner.cache_info().misses == planned


def test_what_jax_cannot_lend_is_refused_clearly(jax):
    x = jax.numpy.ones(3)
    with pytest.raises(TypeError, match=r"argmax: x must hold data, got a tracer.*pure_callback"):
        jax.jit(sl.argmax)(x)
    with pytest.raises(TypeError, match="flip: out cannot be used"):
        sl.flip(x, 0, out=x + 1)
    with pytest.raises(TypeError, match=r"argmax: x must have one of the dtypes .* got complex64"):
        sl.argmax(x * 1j)
    with pytest.raises(IndexError, match="from -3 to 2 for an axis of size 3, got 7"):
        sl.index_select(x, jax.numpy.array([7]))
    x.delete()
    with pytest.raises(TypeError, match="argmax: x must be one block of memory"):
        sl.argmax(x)


def test_a_strided_producer_gets_results_of_its_own_kind_or_else_numpy():
    x = make_inputs()[0][::-1, 1::2].T
    result = sl.topk(StandardArray(x), 2, axis=1)
    assert type(result.values) is StandardArray
    assert_same(sl.TopK(*map(np.from_dlpack, result)), sl.topk(x, 2, axis=1))
    assert_same(sl.topk(Producer(x), 2, axis=1), sl.topk(x, 2, axis=1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_nms_takes_producers_that_tell_neither_shape_nor_dtype(dtype):
    torch = pytest.importorskip("torch")
    boxes = np.float32([[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30], [40, 40, 50, 50]])
    scores = Producer(torch.tensor([0.5, 0.9, 0.6, 0.3], dtype=getattr(torch, dtype)))
    assert sl.nms(Producer(boxes), scores, 0.5, score_threshold=0.4).tolist() == [1, 2]
    scores.dtype, scores.shape = "a name of its own", (4,)
    assert sl.nms(Producer(boxes), scores, 0.5, score_threshold=0.4).tolist() == [1, 2]


def test_plain_dlpack_results_can_be_trimmed_and_mapped_to_the_image():
    """On CUDA, these are what a producer with no `from_dlpack` gets."""
    head = make_inputs()[0]
    plain, usual = (sl.heads.yolov5(x).to_image(64, (30, 50)).unpadded() for x in (view_of(head), head))
    assert [image.counts for image in plain] == [image.counts for image in usual] != [0] * len(head)
    for found, expected in zip(plain, usual, strict=True):
        assert_same(tuple(map(np.from_dlpack, found[:4])), tuple(expected[:4]))


def test_borrowed_memory_is_given_back():
    x = np.ones(3, np.float32)
    alive = weakref.ref(x)
    result = sl.flip(Producer(x), 0)
    del x
    gc.collect()
    assert alive() is None and result.tolist() == [1, 1, 1]


def test_a_producer_on_another_kind_of_device_is_refused():
    class OnRocm(Producer):
        def __dlpack_device__(self):
            return 10, 0

    with pytest.raises(TypeError, match="argmax: x must be on the CPU or an NVIDIA GPU"):
        sl.argmax(OnRocm(None))


def test_lists_are_taken_as_numpy_takes_them():
    assert sl.argmax([[1, 5], [7, 2]], 1).tolist() == [1, 0]
    assert sl.topk((0.5, 2), 1).values.dtype == np.float64
    assert sl.index_select([1.5, 2.5], []).dtype == np.float64
    assert sl.nms([[0, 0, 9, 9], [0, 0, 9, 8]], [0.5, 0.9], 0.5).tolist() == [1]
    with pytest.raises(TypeError, match="argmax: x must be an array, or a list that makes one"):
        sl.argmax([[1, 2], [3]])
    with pytest.raises(TypeError, match="argmax: x must have one of the dtypes"):
        sl.argmax(["a"])


def test_masked_arrays_are_refused():
    masked = np.ma.array([1, 0], mask=[True, False])
    with pytest.raises(TypeError, match="argmax: x must not be a masked array"):
        sl.argmax(masked)
    with pytest.raises(TypeError, match="index_select: indices must not be a masked array"):
        sl.index_select(np.arange(3), masked)
    for nested in ([masked, masked], [[[5, 6], masked]]):
        with pytest.raises(TypeError, match="argmax: x must not hold a masked array"):
            sl.argmax(nested)
