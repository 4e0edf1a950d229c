"""`shortlist detect`."""

import argparse
import functools
import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import shortlist as sl

from .arguments import UsageError, add_command
from .detect_options import HEAD_OPTIONS, SHARED_OPTIONS, add_options, flag_of
from .files import check_outputs, read_labels
from .heads import HEADS, Arrays, read_inputs
from .report import counted, print_json, print_table
from .transfer import Transfer, transfer_to

SAMPLE = Path(__file__).with_name("sample")
_SAMPLE_SIZE = (400, 600)
_SAMPLE_OPTIONS = {"score_threshold": 0.9, "iou_threshold": 0.5}
_NEEDS_PILLOW = 'drawing needs Pillow: pip install pillow, or pip install ".[picture]" in a clone of shortlist'

Record = dict[str, Any]


def add_commands(commands: Any) -> None:
    add_options(add_command(commands, "detect", "turn a detector's raw output into boxes, or run a sample", _run))


def _run(args: argparse.Namespace) -> None:
    is_sample = not args.files
    can_draw = importlib.util.find_spec("PIL") is not None
    if not can_draw and (args.image or args.draw):
        raise ImportError(_NEEDS_PILLOW)
    if is_sample:
        _use_sample(args, can_draw)
    args.head = args.head or "plain"
    options = _head_options(args)
    arrays = read_inputs(args)
    transfer = transfer_to(args.device)
    inputs = _on_device(args, arrays, options, transfer)

    head = HEADS[args.head]
    call = functools.partial(head.function, **inputs, **options)
    _, first_seconds = _timed(call, transfer)
    found, seconds = _timed(call, transfer)
    found = sl.Detections._make(map(transfer.get, found))

    labels = args.labels and read_labels(args.labels, head.class_counts(arrays, options))
    images, pictures = _place_on_photos(args, found, labels)
    if args.json:
        timing = {"milliseconds": 1e3 * seconds, "first_call_milliseconds": 1e3 * first_seconds}
        print_json({"device": args.device, **timing, "images": images, "pictures": list(map(str, pictures))})
        return
    if is_sample:
        print("The sample: 600 boxes that DETR proposed for a photo of a cup of coffee.\n")
    _print_detections(images)
    print(
        f"{counted(sum(map(len, images)), 'detection')} on {args.device} in {1e3 * seconds:.3f} ms "
        f"({1e3 * first_seconds:,.0f} ms the first time, to compile or load the kernels)"
    )
    for picture in pictures:
        print(f"Drawn in {picture}")
    if is_sample and not can_draw:
        print(f"shortlist: {_NEEDS_PILLOW}", file=sys.stderr)


def _use_sample(args: argparse.Namespace, can_draw: bool) -> None:
    for option in ("head", "array", "quantized", "image", "input_size"):
        if getattr(args, option):
            raise UsageError(f"{flag_of(option)} describes your own data, so give a FILE too")
    args.files, args.head = [SAMPLE / "coffee.npz"], "detr"
    args.labels = args.labels or SAMPLE / "labels.txt"
    if not args.image_size:
        args.image, args.image_size = ([SAMPLE / "coffee.jpg"], None) if can_draw else ([], _SAMPLE_SIZE)
    vars(args).update(_SAMPLE_OPTIONS | vars(args))


def _head_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for the head's function. Refuses options that would have no effect, or that need another."""
    head = HEADS[args.head]
    options = {name: value for name, value in vars(args).items() if name in SHARED_OPTIONS | HEAD_OPTIONS}
    if foreign := options.keys() & HEAD_OPTIONS.keys() - set(head.own_options):
        raise UsageError(f"{flag_of(min(foreign))} is not an option of --head {args.head}")
    if "variances" in options and "variances" in dict(args.array):
        raise UsageError("give the variances by --variances or by --array variances=NAME, not both")
    if args.head == "yolox":
        if not args.input_size:
            raise UsageError("--head yolox needs --input-size HEIGHT WIDTH to lay out its grid")
        options["input_size"] = args.input_size
    if args.draw and not args.image:
        raise UsageError("--draw needs --image PHOTO to draw on")
    if args.image or args.image_size:
        if not (args.input_size or args.normalized or head.normalized):
            raise UsageError("to place boxes on a photo, give --input-size HEIGHT WIDTH, or --normalized")
    elif args.fit:
        raise UsageError("--fit needs --image PHOTO or --image-size HEIGHT WIDTH")
    return options


def _on_device(args: argparse.Namespace, arrays: Arrays, options: dict[str, Any], transfer: Transfer) -> dict[str, Any]:
    inputs = {role: transfer.put(array) for role, array in arrays.items() if role not in options}
    for role, quantization in dict(args.quantized).items():
        if role not in inputs:
            raise UsageError(f"--quantized: the arrays are {', '.join(inputs)}, got {role!r}")
        inputs[role] = sl.Quantized(inputs[role], *quantization)
    return inputs


def _timed(call: Callable[[], sl.Detections], transfer: Transfer) -> tuple[sl.Detections, float]:
    start = time.perf_counter()
    found = call()
    transfer.get(found.counts)  # Waits for the device.
    return found, time.perf_counter() - start


def _place_on_photos(
    args: argparse.Namespace, found: sl.Detections, labels: list[str] | None
) -> tuple[list[list[Record]], list[Path]]:
    """Each image's detections, in the pixels of its photo if that is known, and the pictures that were drawn."""
    if not args.image:
        return _records(_in_pixels(args, found, args.image_size), labels), []
    from .drawing import draw, read_photo

    if len(args.image) != len(found.counts):
        raise UsageError(f"give --image once for each of the batch's {len(found.counts)} images, got {len(args.image)}")
    pictures = [args.draw or Path("detections.jpg")]
    if len(args.image) > 1:
        pictures = [pictures[0].with_stem(f"{pictures[0].stem}-{number}") for number in range(len(args.image))]
    check_outputs(pictures, (*args.files, *args.image, args.labels))
    photos = list(map(read_photo, args.image))
    images = _records(_in_pixels(args, found, [(photo.height, photo.width) for photo in photos]), labels)
    for photo, records, picture in zip(photos, images, pictures, strict=True):
        draw(photo, records, picture)
    return images, pictures


def _in_pixels(args: argparse.Namespace, found: sl.Detections, image_sizes: Any) -> sl.Detections:
    head = HEADS[args.head]
    if args.input_size and (args.normalized or head.normalized):
        found = found.to_image((1, 1), args.input_size, "stretch")
    return found.to_image(args.input_size or (1, 1), image_sizes, args.fit or head.fit) if image_sizes else found


def _records(found: sl.Detections, labels: list[str] | None) -> list[list[Record]]:
    return [
        [
            ({"label": labels[label]} if labels else {}) | {"class": label, "score": score, "box": box, "index": index}
            for box, score, label, index in zip(*(array.tolist() for array in image[:4]), strict=True)
        ]
        for image in found.unpadded()
    ]


def _print_detections(images: list[list[Record]]) -> None:
    in_pixels = any(abs(edge) > 2 for records in images for record in records for edge in record["box"])
    rows = [
        ({"image": number} if len(images) > 1 else {})
        | {name: record[name] for name in ("label", "class") if name in record}
        | {"score": f"{record['score']:.3f}"}
        | {
            name: format(edge, ".1f" if in_pixels else ".4f")
            for name, edge in zip(("x1", "y1", "x2", "y2"), record["box"], strict=True)
        }
        for number, records in enumerate(images)
        for record in records
    ]
    if rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows), text_columns=("label",))
        print()
