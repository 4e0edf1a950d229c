import subprocess
import sys

import numpy as np
import pytest
from operator_calls import CALLS, arrays_in, assert_same, make_inputs

import shortlist as sl

torch = pytest.importorskip("torch")
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402


@pytest.fixture(autouse=True)
def forget_compiled_graphs():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)


def tensors(*args, **options):
    return [torch.from_numpy(array) for array in make_inputs(*args, **options)]


class OperatorCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "shortlist":
            self.calls.append((operator, args))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("name", CALLS)
def test_one_graph_with_dynamic_shapes_serves_every_size(name):
    function = compiled(CALLS[name], dynamic=True)
    assert_same(function(*tensors(3, 23)), CALLS[name](*make_inputs(3, 23)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(function(*tensors(4, 29, seed=1)), CALLS[name](*make_inputs(4, 29, seed=1)))


@pytest.mark.parametrize("name", CALLS)
def test_operator_passes_opcheck(name):
    with OperatorCalls() as seen:
        CALLS[name](*tensors())
    operator, (arrays, *others) = seen.calls[-1]
    assert operator is getattr(torch.ops.shortlist, name).default
    differentiable = name in ("topk", "index_select", "take_along_axis", "flip", "take")
    arrays = [arrays[0].detach().requires_grad_(differentiable), *arrays[1:]]
    torch.library.opcheck(operator, (arrays, *others))


def test_inductor_compiles_every_operator_as_the_first_use_in_a_process():
    program = """
import sys
import shortlist as sl
assert not {"torch", "numba", "dask", "onnx", "jax"} & set(sys.modules), "importing shortlist imported a framework"
import torch
from operator_calls import CALLS, assert_same, make_inputs

def everything(head, picks):
    return [call(head, picks) for call in CALLS.values()]

results = torch.compile(everything, fullgraph=True)(*map(torch.from_numpy, make_inputs()))
for result, expected in zip(results, everything(*make_inputs()), strict=True):
    assert_same(result, expected)
"""
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:0] = {sys.path!r}\n{program}"], check=True)


def test_eager_calls_skip_the_operators():
    head, picks = tensors()
    compiled(CALLS["topk"])(head, picks)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        CALLS["topk"](head.requires_grad_(), picks)
    names = [event.name for event in profile.events()]
    assert "aten::detach" in names  # So the profiler did see the call.
    assert not [name for name in names if name.startswith("shortlist::")]


def test_k_image_sizes_and_a_tensor_threshold_may_change_without_recompiling():
    def function(head, k, sizes, threshold):
        return sl.topk(head, k, 1), sl.heads.yolov5(head, score_threshold=threshold).to_image(head.shape[:2], sizes)

    graph = compiled(function, dynamic=True)
    graph(tensors(3, 23)[0], 4, torch.tensor([[10, 20]] * 3), torch.tensor(0.1))
    arguments = tensors(4, 29)[0], 7, torch.tensor([[30, 10], [40, 40], [5, 9], [2, 7]]), torch.tensor(0.6)
    with torch.compiler.set_stance("fail_on_recompile"):
        for result, expected in zip(graph(*arguments), function(*arguments), strict=True):
            assert_same(result, expected)


def test_records_lists_numpy_values_and_dtypes_are_traced():
    thresholds, iou = np.float32([0.1, 0.5, 0.3]), np.float32(0.4)

    def function(head):
        scores = sl.Quantized((head[..., 5:] * 255).to(torch.uint8), 1 / 255)
        priors = sl.Priors(head[0, :, :4], (0.1, 0.1, 0.2, 0.2))
        return (
            sl.detect(head[..., :4], scores, priors=priors, score_threshold=thresholds, iou_threshold=iou),
            sl.index_select(head, [[2, -1]], axis=[1]),
            sl.argmax(head, 1, index_dtype=torch.int32),
            sl.argmax(head, 1, index_dtype=np.int32),
            sl.heads.yolov5(head, only_classes={0, 2}, score_threshold=-float("inf")),
        )

    head, _ = tensors()
    for result, expected in zip(compiled(function)(head), function(head), strict=True):
        assert_same(result, expected)


def test_compiled_numpy_code_gets_numpy_results():
    head, _ = make_inputs()
    result = compiled(lambda x: sl.topk(x, 2))(head)
    assert type(result.values) is np.ndarray
    assert_same(result, sl.topk(head, 2))


def test_an_operator_can_be_compiled_by_itself_and_write_to_out():
    head, _ = tensors()
    out = torch.empty(2, 21, 2), torch.empty(2, 21, 2, dtype=torch.int64)
    compiled(sl.topk)(head, 2, out=out)
    assert_same(sl.TopK(*out), sl.topk(head, 2))


def test_the_kept_boxes_can_be_used_in_the_same_graph():
    def function(head):
        return sl.index_select(head[0], CALLS["nms"](head, None)).sum(0)

    head, _ = tensors()
    torch.testing.assert_close(compiled(function)(head), function(head))


def test_bad_input_raises_the_eager_error():
    head, picks = tensors()
    with pytest.raises(ValueError, match="topk: k must be from 0 to 8"):
        compiled(lambda x: sl.topk(x, 9))(head)
    with pytest.raises(IndexError, match="index_select: indices must be from -21 to 20"):
        compiled(CALLS["index_select"])(head, picks + 100)


@pytest.mark.parametrize("name", ["topk", "index_select", "take_along_axis", "flip", "take"])
def test_compiled_gradients_equal_eager_ones(name):
    head, picks = tensors()
    head.requires_grad_()

    def loss(head, picks):
        return arrays_in(CALLS[name](head, picks))[0].square().sum()

    expected = torch.autograd.grad(loss(head, picks), head)
    torch.testing.assert_close(torch.autograd.grad(compiled(loss)(head, picks), head), expected)


def test_compiled_detection_raises_only_when_a_gradient_reaches_it():
    head = tensors()[0].requires_grad_()
    function = compiled(lambda head: (head.sum(), sl.heads.yolov5(head).scores.sum()))
    function(head)[0].backward()
    assert torch.equal(head.grad, torch.ones_like(head))
    with pytest.raises(RuntimeError, match="yolov5: has no gradient"):
        function(head)[1].backward()


@pytest.mark.parametrize("strict", [False, True])
def test_exported_programs_run_on_new_data(strict):
    class Model(torch.nn.Module):
        def forward(self, head, picks):
            return tuple(array for name in ("topk", "nms", "take") for array in arrays_in(CALLS[name](head, picks)))

    program = torch.export.export(Model(), tuple(tensors()), strict=strict)
    assert_same(program.module()(*tensors(seed=1)), Model()(*make_inputs(seed=1)))
