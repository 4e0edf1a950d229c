"""ONNX Runtime, as prebuilt one-node models. It reads NumPy inputs in place."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import helper, numpy_helper

import shortlist as sl

from .. import postprocess
from ..case import Job, Way
from ..convert import to_numpy
from .one_node import nms_inputs, reversing_slice


def _session(op: str, feed: dict[str, Any], constants: list[Any], outputs: int = 1, **attributes: Any) -> Any:
    """`feed` gives the inputs' names and types; their shapes stay free."""
    fixed = [numpy_helper.from_array(np.array([value]), f"constant{i}") for i, value in enumerate(constants)]
    results = [f"output{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, [*feed, *(constant.name for constant in fixed)], results, **attributes)],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), None) for n, a in feed.items()],
        [helper.make_empty_tensor_value_info(name) for name in results],
        fixed,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = sl.get_num_threads()
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])


def _way(op: str, inputs: list[Any], constants: list[Any], read: Any, outputs: int = 1, **attributes: Any) -> Way:
    feed = {f"input{i}": array for i, array in enumerate(inputs)}
    session = _session(op, feed, constants, outputs, **attributes)
    results = [output.name for output in session.get_outputs()]
    return Way("onnxruntime", partial(session.run, results, feed), lambda result: read(*result))


def _behind_filter(job: Job) -> Way:
    """Of the peers' NMS operators, this one costs least on few boxes, and it stops when a class has enough."""

    @cache
    def session(threshold: float, limit: int) -> Any:
        feed = dict.fromkeys(("boxes", "scores"), np.float32(0))
        return _session("NonMaxSuppression", feed, [limit, np.float32(threshold), np.float32(0)])

    def suppress(boxes: Any, scores: Any, classes: Any, threshold: float, limit: int) -> np.ndarray:
        boxes, scores, _ = nms_inputs(boxes, scores, classes)
        return np.sort(session(threshold, limit).run(["output0"], {"boxes": boxes, "scores": scores})[0][:, 2])

    return Way("onnxruntime", postprocess.pipeline(np, job, suppress))


def ways(job: Job) -> Iterator[Way]:
    if getattr(job.arrays[0], "dtype", None) == torch.bfloat16:
        return
    job = job.converted(to_numpy)
    arrays, axis = list(job.arrays), job.options.get("axis")
    match job.operator:
        case "argmax" | "argmin":
            yield _way("ArgMax" if job.operator == "argmax" else "ArgMin", arrays, [], np.asarray, axis=axis)
        case "topk":
            yield _way("TopK", arrays, [job.options["k"]], sl.TopK, outputs=2, axis=axis)
        case "index_select":
            yield _way("Gather", arrays, [], np.asarray, axis=axis)
        case "take_along_axis":
            yield _way("GatherElements", arrays, [], np.asarray, axis=axis)
        case "flip":
            start, stop, step = reversing_slice(arrays[0].shape[axis])
            yield _way("Slice", arrays, [start, stop, axis, step], np.asarray)
        case "nms":
            boxes, scores, most = nms_inputs(*arrays, job.options["classes"])
            constants = [most, np.float32(job.options["iou_threshold"]), np.float32(0)]
            yield _way("NonMaxSuppression", [boxes, scores], constants, lambda rows: rows[:, 2])
        case _:
            yield _behind_filter(job)
