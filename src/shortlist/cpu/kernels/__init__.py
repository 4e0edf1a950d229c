"""CPU kernels. Each takes a task number and a private workspace, then its launch's arguments."""

# Kernels are preferred in the order in which they register.
from . import columns, flip  # isort: skip
from . import argmax, detect, gather, nms, reframe, topk

__all__ = ["argmax", "columns", "detect", "flip", "gather", "nms", "reframe", "topk"]
