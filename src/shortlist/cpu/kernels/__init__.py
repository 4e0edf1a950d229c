"""CPU kernels. Each takes a task number and a private workspace, then its launch's arguments."""

from . import argmax, detect, gather, nms, reframe, topk

__all__ = ["argmax", "detect", "gather", "nms", "reframe", "topk"]
