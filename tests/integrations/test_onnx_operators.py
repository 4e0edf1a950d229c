import importlib

import numpy as np
import pytest

import shortlist as sl

onnx = pytest.importorskip("onnx")
from onnx import helper  # noqa: E402
from onnx.backend.test.case import node as node_tests  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402

from shortlist.onnx import OPS  # noqa: E402

STANDARD = ["ArgMax", "ArgMin", "TopK", "Gather", "GatherElements", "NonMaxSuppression"]
OPENVINO = "org.openvinotoolkit"


def onnxs_own_cases():
    """Importing a module adds its cases to the list. `collect_testcases` would build those of every operator."""
    for op in STANDARD:
        importlib.import_module(f"{node_tests.__name__}.{op.lower()}")
    return [case for case in node_tests._NodeTestCases if case.model.graph.node[0].op_type in STANDARD]


def evaluator(nodes, inputs, outputs, opset=18):
    values = [[helper.make_empty_tensor_value_info(name) for name in names] for names in (inputs, outputs)]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(OPENVINO, 1)]
    return ReferenceEvaluator(
        helper.make_model(helper.make_graph(nodes, "g", *values), opset_imports=opsets), new_ops=OPS
    )


def run_node(op, *arrays, outputs=("y",), opset=18, **attributes):
    feeds = {f"x{position}": array for position, array in enumerate(arrays)}
    return evaluator([helper.make_node(op, feeds, outputs, **attributes)], feeds, outputs, opset).run(None, feeds)


def test_onnx_has_cases_for_each_standard_operator():
    assert {case.model.graph.node[0].op_type for case in onnxs_own_cases()} == set(STANDARD)


@pytest.mark.parametrize("case", onnxs_own_cases(), ids=lambda case: case.name)
def test_onnxs_own_case_passes(case):
    session = ReferenceEvaluator(case.model, new_ops=OPS)
    assert type(session.rt_nodes_[0]) in OPS
    for inputs, outputs in case.data_sets:
        results = session.run(None, dict(zip(session.input_names, inputs, strict=True)))
        for result, expected in zip(results, outputs, strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)


def test_gather_takes_a_scalar_index_and_any_element_type():
    table = np.float32([[1, 2], [3, 4]])
    for data in table, table.astype(np.complex64), table.astype(str).astype(object):
        np.testing.assert_array_equal(run_node("Gather", data, np.array(-1), axis=1)[0], data[:, -1], strict=True)
    assert run_node("Gather", table[0], np.array(1))[0].shape == ()
    with pytest.raises(IndexError, match="got 2"):
        run_node("Gather", table, np.array([2]))


def test_gather_elements_does_not_broadcast():
    data = np.arange(9, dtype=np.float32).reshape(3, 3)
    assert run_node("GatherElements", data, np.array([[2, 0]]), axis=1)[0].tolist() == [[2, 0]]
    with pytest.raises(ValueError, match="indices must fit"):
        run_node("GatherElements", data[:1], np.zeros((2, 1), np.int64), axis=1)


def test_topk_before_opset_10_has_k_as_an_attribute():
    assert run_node("TopK", np.float32([1, 3, 2]), outputs=("v", "i"), opset=9, k=2)[1].tolist() == [1, 2]


def test_nms_without_a_limit_keeps_nothing():
    (kept,) = run_node("NonMaxSuppression", np.float32([[[0, 0, 1, 1]]]), np.float32([[[1]]]))
    assert (kept.shape, kept.dtype) == ((0, 3), np.int64)


def test_a_whole_ssd_head_runs():
    rng = np.random.default_rng(0)
    feeds = {
        "features": np.zeros((1, 8, 3, 2), np.float32),
        "image": np.zeros((1, 3, 90, 60), np.float32),
        "loc": rng.normal(size=(2, 24 * 4)).astype(np.float32),
        "logits": rng.normal(size=(2, 24, 3)).astype(np.float32),
    }
    shapes = {"min_size": [20.0], "max_size": [40.0], "aspect_ratio": [2.0], "variance": [0.1, 0.1, 0.2, 0.2]}
    layer = {"nms_threshold": 0.25, "keep_top_k": 10, "code_type": "caffe.PriorBoxParameter.CENTER_SIZE"}
    nodes = [
        helper.make_node("PriorBox", ["features", "image"], ["priors"], domain=OPENVINO, flip=1, clip=1, **shapes),
        helper.make_node("Softmax", ["logits"], ["scores"]),
        helper.make_node("Flatten", ["scores"], ["conf"]),
        helper.make_node(
            "DetectionOutput", ["loc", "conf", "priors"], ["rows"], domain=OPENVINO, normalized=1, **layer
        ),
        helper.make_node("ArgMax", ["rows"], ["best"], axis=2, keepdims=0),
    ]
    conf, rows, best = evaluator(nodes, feeds, ["conf", "rows", "best"]).run(None, feeds)
    priors = sl.prior_boxes((3, 2), (90, 60), flip=True, clip=True, **shapes)[None]
    np.testing.assert_array_equal(rows, sl.detection_output(feeds["loc"], conf, priors, **layer), strict=True)
    assert rows[0, 0, :, 0].tolist() == [0] * 10 + [1] * 10
    np.testing.assert_array_equal(best, rows.argmax(2))
