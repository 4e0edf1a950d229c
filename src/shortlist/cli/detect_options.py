"""The options of `shortlist detect`."""

import argparse
from pathlib import Path
from typing import Any

from .arguments import add_device_and_labels, several, value
from .heads import HEADS


def _one_or_several_numbers(text: str) -> float | tuple[float, ...]:
    return several(float)(text) if "," in text else float(text)


def _renaming(text: str) -> tuple[str, str]:
    role, name = text.split("=", 1)
    return role, name


def _quantization(text: str) -> tuple[str, tuple[float, int]]:
    role, numbers = _renaming(text)
    scale, zero_point = numbers.split(",")
    return role, (float(scale), int(zero_point))


_COUNT = {"type": value(int, "an integer", none="none"), "metavar": "N"}
_INTEGERS = {"type": value(several(int), "integers separated by commas"), "metavar": "N,..."}
_NUMBERS = {"type": value(_one_or_several_numbers, "a number, or several separated by commas"), "metavar": "X[,...]"}
_SIZE: dict[str, Any] = {"type": int, "nargs": 2, "metavar": ("HEIGHT", "WIDTH")}

# Passed on, under the same names and only if given, so that each head keeps its own defaults.
SHARED_OPTIONS: dict[str, dict[str, Any]] = {
    "score_threshold": _NUMBERS | {"help": "keep scores above this: one number or one a class (default: 0.25)"},
    "iou_threshold": {
        "type": value(float, "a number", none="none"),
        "metavar": "X",
        "help": "suppress boxes that overlap more; 'none' skips NMS (default: 0.45, and none for detr)",
    },
    "box_format": {"choices": ("xyxy", "xywh", "cxcywh", "yxyx"), "help": "what the four numbers of a box are"},
    "activation": {"type": value(str, "a name", none="none"), "metavar": "NAME", "help": "sigmoid, softmax or none"},
    "background": _COUNT | {"help": "the score column that means no object, or 'none'"},
    "multi_label": {"action": "store_true", "help": "let an anchor offer every class, not only its best"},
    "agnostic": {
        "action": argparse.BooleanOptionalAction,
        "help": "let boxes of different classes suppress each other",
    },
    "only_classes": _INTEGERS | {"help": "drop all other classes"},
    "max_candidates": _COUNT | {"help": "how many of an image's best scores enter NMS"},
    "max_per_class": _COUNT | {"help": "how many detections of a class to keep"},
    "max_detections": _COUNT | {"help": "how many detections of an image to keep, or 'none' (default: 300)"},
}
HEAD_OPTIONS: dict[str, dict[str, Any]] = {
    "num_classes": {"type": int, "metavar": "N", "help": "yolov5, yolov8: needed if masks or keypoints follow"},
    "strides": _INTEGERS | {"help": "yolox: the strides of its grids (default: 8,16,32)"},
    "scales": _NUMBERS | {"help": "tflite_ssd: the divisors of y, x, h and w (default: 10,10,5,5)"},
    "variances": _NUMBERS | {"help": "plain, with priors: the factors of the offsets (default: 1)"},
    "coding": {"choices": ("center_size", "corner", "corner_size"), "help": "plain, with priors: how offsets apply"},
}


def flag_of(option: str) -> str:
    return "--" + option.replace("_", "-")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        type=Path,
        nargs="*",
        metavar="FILE",
        help="an .npz file, or an .npy file for each array of the head; with none, a sample is run",
    )
    add_device_and_labels(parser)

    layout = parser.add_argument_group("what the files hold")
    layout.add_argument(
        "--head",
        choices=HEADS,
        metavar="HEAD",
        help="; ".join(f"{name}: {', '.join(head.roles)}" for name, head in HEADS.items()) + " (default: plain)",
    )
    for flag, parse, form, summary in (
        ("--array", _renaming, "ROLE=NAME", "the .npz array to use, such as scores=conf"),
        ("--quantized", _quantization, "ROLE=SCALE,ZERO_POINT", "what the integers of an array stand for"),
    ):
        layout.add_argument(flag, type=value(parse, form), action="append", default=[], metavar=form, help=summary)

    for group, options in ((layout, HEAD_OPTIONS), (parser.add_argument_group("what to keep"), SHARED_OPTIONS)):
        for option, settings in options.items():
            group.add_argument(flag_of(option), default=argparse.SUPPRESS, **settings)

    photos = parser.add_argument_group("photos")
    source = photos.add_mutually_exclusive_group()
    source.add_argument(
        "--image",
        type=Path,
        action="append",
        default=[],
        metavar="PHOTO",
        help="give boxes in this photo's pixels and draw them on a copy; once for each image of the batch",
    )
    source.add_argument("--image-size", **_SIZE, help="give boxes in the pixels of a photo of this size")
    photos.add_argument("--input-size", **_SIZE, help="the size of the network's input")
    photos.add_argument(
        "--normalized", action="store_true", help="boxes run from 0 to 1, as detr's and tflite_ssd's do"
    )
    photos.add_argument(
        "--fit",
        choices=("center", "top_left", "stretch"),
        help="how the photo was fitted to the input (default: top_left for yolox, stretch for detr and tflite_ssd, "
        "else center)",
    )
    photos.add_argument("--draw", type=Path, metavar="OUT", help="where the drawing goes (default: detections.jpg)")
