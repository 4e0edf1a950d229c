"""What holds for every detection operator: plans, untouched inputs, other array libraries and CUDA graphs."""

import json

import numpy as np
import pytest
from detection_checks import assert_same, kernel_names
from detection_scenes import in_format, make_head, make_scores, make_ssd, stored_as
from numpy.testing import assert_array_equal

import shortlist as sl

FIXED_SHAPE = ["detect", "yolov5", "yolov8", "yolox", "detr", "tflite_ssd", "detection_output"]
each_operator = pytest.mark.parametrize("name", ["nms", *FIXED_SHAPE])


def make_call(name, seed):
    """An operator, its arrays and its options. Only the values in the arrays depend on the seed."""
    rng = np.random.default_rng(seed)
    boxes, scores = make_head(rng, 2, 336, 20, pattern="sparse")
    centred, offsets = in_format(boxes, "cxcywh"), make_scores(rng, "random", 2, 336, 5)
    ssd_options = {"nms_threshold": 0.45, "top_k": 50, "keep_top_k": 100, "clip_before_nms": True}
    return {
        "nms": (sl.nms, [boxes[0], scores[0, :, 0].copy()], {"iou_threshold": 0.5, "max_detections": 200}),
        "detect": (sl.detect, [boxes, scores], {"score_threshold": np.linspace(0.1, 0.9, 20).tolist()}),
        "yolov5": (sl.heads.yolov5, [np.dstack([centred, scores])], {"multi_label": True}),
        "yolov8": (sl.heads.yolov8, [np.dstack([centred, scores]).mT.copy()], {"activation": "sigmoid"}),
        "yolox": (sl.heads.yolox, [np.dstack([offsets, scores])], {"input_size": (128, 128)}),
        "detr": (sl.heads.detr, [scores * 9, centred], {}),
        "tflite_ssd": (sl.heads.tflite_ssd, [offsets, scores, centred[0]], {}),
        "detection_output": (sl.detection_output, make_ssd(rng, 2, 336, 5), ssd_options),
    }[name]


def spec_of(array, device):
    return sl.Spec(array.shape, array.dtype.name, device.device)


@each_operator
def test_a_plan_made_from_specs_gives_the_eager_result_on_any_data(device, name):
    op, arrays, options = make_call(name, 0)
    plan = sl.plan(op, *(spec_of(array, device) for array in arrays), **options)
    for seed in (0, 1):
        arrays = make_call(name, seed)[1]
        result = device.fetch(plan(*map(device.put, arrays)))
        assert_same(result, op(*arrays, **options))
    if op is sl.nms:
        assert plan.outputs == (sl.Spec((200,), "int64", device.device),)
    else:
        assert plan.outputs == tuple(spec_of(a, device) for a in (result if isinstance(result, tuple) else [result]))


@each_operator
def test_a_plan_describes_itself_as_json_and_accounts_for_every_kernel(device, name):
    op, arrays, options = make_call(name, 0)
    plan = sl.plan(op, *map(device.put, arrays), **options)
    description = json.loads(json.dumps(plan.describe(), allow_nan=False))
    assert description["operator"] == name
    assert json.loads(json.dumps(options)).items() <= description["attributes"].items()
    assert sorted([plan.kernel, *description["other_kernels"]]) == sorted(kernel_names(device, op))


@each_operator
def test_a_plan_refuses_other_arrays_and_unknown_kernels(device, name):
    op, (first, *others), options = make_call(name, 0)
    plan = sl.plan(op, *map(device.put, (first, *others)), **options)
    for wrong, error in ((first[1:], ValueError), (first.astype(np.float16), TypeError)):
        with pytest.raises(error, match=f"{name}: this plan needs"):
            plan(*map(device.put, (wrong, *others)))
    with pytest.raises(ValueError, match=f"{name}: kernel must be one of .*{plan.kernel}"):
        sl.plan(op, *map(device.put, (first, *others)), kernel="fastest", **options)


def test_a_plan_keeps_its_priors_and_checks_quantisation(device):
    offsets, scores, anchors = (stored_as(array, "uint8") for array in make_call("tflite_ssd", 0)[1])
    offsets = offsets._replace(array=offsets.array[..., :4])
    options = {"box_format": "cxcywh", "priors": sl.Priors(anchors, 0.1)}
    moved = device.moved(offsets), device.moved(scores)
    plan = sl.plan(sl.detect, *moved, box_format="cxcywh", priors=device.moved(options["priors"]))
    assert_same(device.fetch(plan(*moved)), sl.detect(offsets, scores, **options))
    with pytest.raises(ValueError, match="quantised and coded as they were"):
        plan(moved[0], moved[1]._replace(scale=0.5))


@each_operator
def test_inputs_are_left_intact_and_a_second_call_does_not_disturb_the_first(device, name):
    op, arrays, options = make_call(name, 0)
    moved = [device.put(array.copy()) for array in arrays]
    first = op(*moved, **options)
    device.run(op, *make_call(name, 1)[1], **options)
    for array, original in zip(moved, arrays, strict=True):
        assert_array_equal(device.get(array), original)
    assert_same(device.fetch(first), op(*arrays, **options))


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder())


@each_operator
@pytest.mark.parametrize("odd", [read_only, unaligned, byte_swapped])
def test_odd_numpy_arrays_give_the_same_result(name, odd):
    op, arrays, options = make_call(name, 0)
    assert_same(op(*map(odd, arrays), **options), op(*arrays, **options))


@each_operator
def test_torch_tensors_give_torch_tensors(name):
    torch = pytest.importorskip("torch")
    op, arrays, options = make_call(name, 0)
    result = op(*map(torch.from_numpy, arrays), **options)
    result = result._make(map(torch.Tensor.numpy, result)) if isinstance(result, tuple) else result.numpy()
    assert_same(result, op(*arrays, **options))


def captured(cuda, function):
    """A CUDA graph of `function`, and the result that replaying it overwrites."""
    function()  # Kernels cannot be built during capture.
    graph = cuda.torch.cuda.CUDAGraph()
    with cuda.torch.cuda.graph(graph):
        result = function()
    return graph, result


@pytest.mark.parametrize("name", FIXED_SHAPE)
def test_a_cuda_graph_replays_on_new_data(cuda, name):
    op, arrays, options = make_call(name, 0)
    inputs = [cuda.put(array) for array in arrays]
    graph, result = captured(cuda, lambda: op(*inputs, **options))
    blank = [np.full_like(array, np.nan) for array in arrays]
    for fresh in (make_call(name, 1)[1], blank, arrays):
        for tensor, array in zip(inputs, fresh, strict=True):
            tensor.copy_(cuda.put(array))
        graph.replay()
        assert_same(cuda.fetch(result), op(*fresh, **options))


def test_a_cuda_graph_takes_in_take_and_to_image(cuda):
    def pipeline(head):
        found = sl.heads.yolov8(head, num_classes=2).to_image((640, 640), [(480, 640), (900, 300)])
        return found.boxes, found.take(head[:, 6:].mT)

    head, fresh = cuda.put(make_call("yolov8", 0)[1][0]), make_call("yolov8", 1)[1][0]
    graph, results = captured(cuda, lambda: pipeline(head))
    head.copy_(cuda.put(fresh))
    graph.replay()
    for result, expected in zip(results, pipeline(fresh), strict=True):
        assert_array_equal(cuda.get(result), expected)


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_nms_refuses_cuda_graph_capture_and_points_to_detect(cuda):
    _, arrays, options = make_call("nms", 0)
    inputs = [cuda.put(array) for array in arrays]
    with pytest.raises(ValueError, match=r"nms: .*detect"):
        captured(cuda, lambda: sl.nms(*inputs, **options))
    assert_same(cuda.get(sl.nms(*inputs, **options)), sl.nms(*arrays, **options))
