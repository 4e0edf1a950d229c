"""The last step of neural-network inference, with the same answer on the CPU, CUDA and OpenCL."""

from . import heads
from .ops.argmax import argmax, argmin
from .ops.detect import Priors, detect
from .ops.detect_options import Quantized
from .ops.detection_output import detection_output
from .ops.detections import Detections
from .ops.flip import flip
from .ops.index_select import index_select
from .ops.nms import nms
from .ops.prior_boxes import prior_boxes
from .ops.take_along_axis import take_along_axis
from .ops.topk import TopK, topk
from .planning.devices import Device, devices, unavailable_backends
from .planning.plan import Plan, plan
from .planning.tuner import tune
from .spec import Spec
from .threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Detections",
    "Device",
    "Plan",
    "Priors",
    "Quantized",
    "Spec",
    "TopK",
    "argmax",
    "argmin",
    "detect",
    "detection_output",
    "devices",
    "flip",
    "get_num_threads",
    "heads",
    "index_select",
    "nms",
    "plan",
    "prior_boxes",
    "set_num_threads",
    "take_along_axis",
    "topk",
    "tune",
    "unavailable_backends",
]
