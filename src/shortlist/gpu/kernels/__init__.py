"""GPU kernels, one source for CUDA and OpenCL. No kernel waits on another work-group.

Kernels register in the order in which `selection` lists them, which is their order of preference.
"""

from . import detect, gather, nms, reframe, selection

__all__ = ["detect", "gather", "nms", "reframe", "selection"]
