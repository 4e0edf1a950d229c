"""CuPy, JAX and torch on an NVIDIA GPU. Skipped without one."""

import os
import sys

import ml_dtypes
import numpy as np
import pytest
from backends import backend
from operator_calls import CALLS, arrays_in, assert_same, make_inputs

import shortlist as sl

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or JAX takes most of the memory from the others.

LONG = 1 << 22


@pytest.fixture(autouse=True)
def needs_cuda(request):
    if "cuda" not in request.config.getoption("backends"):
        pytest.skip("cuda is not among --backends")
    backend("cuda")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    return sys.modules["torch"]


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plugin")
    return jax


@pytest.mark.parametrize("name", CALLS)
def test_cupy_arrays_give_cupy_arrays(cupy, name):
    result = CALLS[name](*map(cupy.asarray, make_inputs()))
    assert all(type(array) is cupy.ndarray for array in arrays_in(result))
    assert_same(result, CALLS[name](*make_inputs()), cupy.asnumpy)


def test_cupy_work_follows_the_current_stream(cupy):
    sl.argmax(cupy.zeros(LONG, "float32"))
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros(LONG, "float32")
        for _ in range(500):
            x += 1
        x[12345:12346] += 1
        assert sl.argmax(x).item() == 12345


@pytest.mark.parametrize("name", CALLS)
def test_jax_results_stay_on_the_gpu(jax, name):
    head, picks = map(jax.numpy.asarray, make_inputs())
    result = CALLS[name](head, picks)
    assert all(array.devices() == head.devices() for array in arrays_in(result))
    assert_same(result, CALLS[name](*make_inputs()))


def test_jax_bfloat16_lists_empty_results_and_errors(jax):
    x = np.array([[0, 3, 1], [2, 0, 2]]).astype(ml_dtypes.bfloat16)
    on_gpu = jax.numpy.asarray(x)
    assert_same(sl.topk(on_gpu, 2), sl.topk(x, 2))
    assert_same(sl.topk(on_gpu, 0), sl.topk(x, 0))
    assert_same(sl.index_select(on_gpu, [1, 1]), x[[1, 1]])
    assert_same(sl.tune(sl.topk, on_gpu, k=2)(on_gpu), sl.topk(x, 2))
    with pytest.raises(IndexError, match="got 7"):
        sl.index_select(on_gpu, jax.numpy.array([0, 7]))


def test_jax_input_that_is_still_being_computed_is_waited_for(jax):
    @jax.jit
    def slowly(x, winner):
        return jax.lax.fori_loop(0, 500, lambda step, x: jax.numpy.cos(x), x).at[winner].set(2)

    for winner in (5, 12345, 777):
        assert sl.argmax(slowly(jax.numpy.zeros(LONG), winner)).item() == winner


def test_torch_work_follows_a_side_stream(torch):
    sl.argmax(torch.zeros(LONG, device="cuda"))
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(LONG, device="cuda")
        torch.cuda._sleep(50_000_000)
        x[12345:12346] += 1
        assert sl.argmax(x).item() == 12345


def test_torch_keeps_its_current_device(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    result = sl.argmax(torch.arange(5.0, device="cuda:1"))
    assert (result.device.index, result.item(), torch.cuda.current_device()) == (1, 4, 0)


def test_torch_compiles_every_operator_and_its_gradient(torch):
    def everything(head, picks):
        return {name: call(head, picks) for name, call in CALLS.items()}

    head, picks = (torch.from_numpy(array).cuda() for array in make_inputs())
    head.requires_grad_()
    results = torch.compile(everything, fullgraph=True)(head, picks)
    for name, expected in everything(*make_inputs()).items():
        assert_same(results[name], expected, lambda tensor: tensor.numpy(force=True))
    (gradient,) = torch.autograd.grad(results["topk"].values.sum(), head)
    torch.testing.assert_close(gradient, torch.autograd.grad(head.flatten(1).topk(3, largest=False)[0].sum(), head)[0])


def test_torch_replays_compiled_cuda_graphs(torch):
    function = torch.compile(lambda head: sl.heads.yolov5(head * 2), fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        head = make_inputs(seed=seed)[0]
        assert_same(function(torch.from_numpy(head).cuda()), sl.heads.yolov5(head * 2), lambda t: t.cpu().numpy())
