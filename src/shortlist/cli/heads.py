"""The detector layouts that `shortlist detect` reads, and how each finds its arrays in the user's files."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import shortlist as sl

from .arguments import UsageError
from .files import array_names, read_array

Arrays = dict[str, np.ndarray]
_SHARED_BY_IMAGES = ("anchors", "priors", "variances")


class Head(NamedTuple):
    function: Callable[..., sl.Detections]
    roles: tuple[str, ...]  # The arrays that it needs, named as the function's arguments are.
    class_counts: Callable[[Arrays, dict[str, Any]], set[int]]  # How many names a file of labels may hold.
    own_options: tuple[str, ...] = ()
    optional_roles: tuple[str, ...] = ()
    fit: str = "center"  # How this family of detectors fits a photo to its input.
    normalized: bool = False


def _detect(*, priors: Any = None, **options: Any) -> sl.Detections:
    decoding = {name: options.pop(name) for name in ("variances", "coding") if name in options}
    if decoding and priors is None:
        raise UsageError(f"{' and '.join(decoding)} can only be used with an array of priors; add --array priors=NAME")
    return sl.detect(priors=None if priors is None else sl.Priors(priors, **decoding), **options)


def _score_columns(role: str, default_background: int | None) -> Callable[[Arrays, dict[str, Any]], set[int]]:
    def counts(arrays: Arrays, options: dict[str, Any]) -> set[int]:
        columns = arrays[role].shape[2]
        ends_in_background = options.get("background", default_background) in (-1, columns - 1)
        return {columns, columns - ends_in_background}

    return counts


def _yolo_classes(axis: int, first_class: int) -> Callable[[Arrays, dict[str, Any]], set[int]]:
    return lambda arrays, options: {options.get("num_classes", arrays["head"].shape[axis] - first_class)}


def _tflite_classes(arrays: Arrays, options: dict[str, Any]) -> set[int]:
    return {arrays["scores"].shape[2] - (options.get("background", 0) == 0)}


HEADS = {
    "plain": Head(
        _detect,
        ("boxes", "scores"),
        _score_columns("scores", None),
        own_options=("variances", "coding"),
        optional_roles=("objectness", "priors", "variances"),
    ),
    "yolov5": Head(sl.heads.yolov5, ("head",), _yolo_classes(2, 5), ("num_classes",)),
    "yolov8": Head(sl.heads.yolov8, ("head",), _yolo_classes(1, 4), ("num_classes",)),
    "yolox": Head(sl.heads.yolox, ("head",), _yolo_classes(2, 5), ("strides",), fit="top_left"),
    "detr": Head(sl.heads.detr, ("logits", "boxes"), _score_columns("logits", -1), fit="stretch", normalized=True),
    "tflite_ssd": Head(
        sl.heads.tflite_ssd,
        ("encodings", "scores", "anchors"),
        _tflite_classes,
        ("scales",),
        fit="stretch",
        normalized=True,
    ),
}


def read_inputs(args: argparse.Namespace) -> Arrays:
    """The head's arrays by role, with a batch axis: all from one .npz file, or each from a file of its own."""
    head, names = HEADS[args.head], dict(args.array)
    roles = head.roles + head.optional_roles
    if unknown := names.keys() - roles:
        raise UsageError(f"--array: the arrays of --head {args.head} are {', '.join(roles)}, got {min(unknown)!r}")
    hint = f"; for a raw head, state its layout with --head {'|'.join(list(HEADS)[1:])}" * (args.head == "plain")
    if len(args.files) == 1 and len(stored := array_names(args.files[0]) or ()) > 1:
        wanted = [role for role in roles if role in head.roles or role in names or role in stored]
        sources = {role: (args.files[0], names.get(role, role)) for role in wanted}
    elif len(args.files) == len(head.roles) and names.keys() <= set(head.roles):
        sources = {role: (path, names.get(role)) for role, path in zip(head.roles, args.files, strict=True)}
    else:
        raise UsageError(
            f"--head {args.head} takes one .npz file with all its arrays, "
            f"or one file each for {', '.join(head.roles)}{hint}"
        )
    arrays = {role: read_array(path, name, f"--array {role}=NAME{hint}") for role, (path, name) in sources.items()}
    if all(arrays[role].ndim == 2 for role in head.roles):
        return {role: array if role in _SHARED_BY_IMAGES else array[None] for role, array in arrays.items()}
    return arrays
