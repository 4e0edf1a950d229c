"""OpenVINO, as prebuilt one-node models with shared inputs and outputs."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
import openvino as ov
import openvino.opset13 as ops

import shortlist as sl

from ..case import Job, Way
from ..convert import to_numpy
from .one_node import nms_inputs, reversing_slice

_core = functools.cache(ov.Core)


def _shared(array: np.ndarray) -> ov.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return ov.Tensor(array.view(np.uint16), ov.Shape(array.shape), ov.Type.bf16)
    return ov.Tensor(array, shared_memory=True)


def _way(inputs: Any, build: Callable[..., list[Any]], read: Callable[..., Any] = np.asarray) -> Way:
    tensors = [_shared(array) for array in inputs]
    parameters = [ops.parameter(tensor.shape, tensor.element_type) for tensor in tensors]
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": sl.get_num_threads(), "NUM_STREAMS": 1}
    settings |= {"ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}  # The same CPUs as the others get.
    request = _core().compile_model(ov.Model(build(*parameters), parameters), "CPU", settings).create_infer_request()
    for position, tensor in enumerate(tensors):
        request.set_input_tensor(position, tensor)

    def run(keep_alive: Any = inputs) -> Any:
        return request.infer(share_outputs=True)

    return Way("openvino", run, lambda result: read(*result.to_tuple()))


def _topk(x: Any, k: int, axis: int, mode: str = "max") -> list[Any]:
    return ops.topk(x, k, axis, mode, "value", "i32").outputs()


def ways(job: Job) -> Iterator[Way]:
    job = job.converted(to_numpy)
    arrays, options, axis = job.arrays, job.options, job.options.get("axis")
    if axis is not None and (not arrays[0].flags.c_contiguous or arrays[0].itemsize == 8):
        return  # It cannot read a view in place, and it rounds 64-bit types to 32 bits.

    def retyped(result: np.ndarray) -> np.ndarray:
        return result.view(arrays[0].dtype)  # It hands bfloat16 back under another type's name.

    match job.operator:
        case "argmax" | "argmin":
            yield _way(arrays, lambda x: _topk(x, 1, axis, job.operator.removeprefix("arg"))[1:])
        case "topk":
            yield _way(arrays, lambda x: _topk(x, options["k"], axis), lambda v, i: (retyped(v), i))
        case "index_select":
            yield _way(arrays, lambda x, indices: ops.gather(x, indices, axis).outputs(), retyped)
        case "take_along_axis":
            yield _way(arrays, lambda x, indices: ops.gather_elements(x, indices, axis).outputs(), retyped)
        case "flip":
            start, stop, step = reversing_slice(arrays[0].shape[axis])
            yield _way(arrays, lambda x: ops.slice(x, [start], [stop], [step], [axis]).outputs(), retyped)
        case "nms":
            *inputs, most = nms_inputs(*arrays, options["classes"])
            # Unlike the others, it suppresses at an IoU equal to the threshold.
            threshold = np.nextafter(np.float32(options["iou_threshold"]), np.float32(1))
            limits = [ops.constant(value) for value in (np.int64(most), threshold, np.float32(0))]
            yield _way(
                inputs,
                lambda boxes, scores: ops.non_max_suppression(boxes, scores, *limits).outputs()[:1],
                lambda rows: rows[rows[:, 2] >= 0, 2],
            )
        case "detection_output":
            attributes = options | {"normalized": True, "keep_top_k": [options["keep_top_k"]]}
            attributes["code_type"] = f"caffe.PriorBoxParameter.{options['code_type']}"
            yield _way(arrays, lambda *inputs: ops.detection_output(*inputs, attributes).outputs())
