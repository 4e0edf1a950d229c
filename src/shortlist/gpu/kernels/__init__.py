"""GPU kernels, one source for CUDA and OpenCL. No kernel waits on another work-group."""

from . import detect, gather, nms, reframe, selection

__all__ = ["detect", "gather", "nms", "reframe", "selection"]
