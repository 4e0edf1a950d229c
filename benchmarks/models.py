"""Rows on real models' outputs, read from a folder of .npz files. README.md lists the files and their arrays."""

import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import shortlist as sl

from .case import Case, Job, job_of
from .synthetic import batch_of

File = dict[str, np.ndarray]
Settings = dict[str, Any]


@functools.cache
def _load(path: Path) -> File:
    with np.load(path) as file:
        return dict(file)


def _ssd(file: File, settings: Settings, batch: Callable[[np.ndarray], torch.Tensor]) -> Job:
    priors = torch.from_numpy(np.stack([file["priors"].ravel(), file["variances"].ravel()])[None])
    loc, conf = batch(file["loc"]).flatten(1), batch(file["conf"]).flatten(1)
    return job_of(sl.detection_output, loc, conf, priors, code_type="CENTER_SIZE", **settings)


def _tflite(file: File, settings: Settings, batch: Callable[[np.ndarray], torch.Tensor]) -> Job:
    arrays = {"loc": batch(file["loc"]), "conf": batch(file["conf"]), "anchors": torch.from_numpy(file["anchors"])}
    inputs = [
        sl.Quantized(array, float(file[f"{name}_quant"][0]), int(file[f"{name}_quant"][1]))
        for name, array in arrays.items()
    ]
    return job_of(
        sl.heads.tflite_ssd,
        *inputs,
        score_threshold=settings["nms_score_threshold"],
        iou_threshold=settings["nms_iou_threshold"],
        max_detections=settings["max_detections"],
    )


def _yolo_options(settings: Settings) -> Settings:
    return {"max_detections" if name == "max_det" else name: value for name, value in settings.items()}


def _yolox(file: File, settings: Settings, batch: Callable[[np.ndarray], torch.Tensor]) -> Job:
    side = int((file["grid"][-1, 0] + 1) * file["grid"][-1, 2])
    return job_of(sl.heads.yolox, batch(file["head"]), input_size=(side, side), **_yolo_options(settings))


def _as_yolov8(file: File, settings: Settings, batch: Callable[[np.ndarray], torch.Tensor]) -> Job:
    head, cells, strides = file["head"], file["grid"][:, :2], file["grid"][:, 2:]
    columns = [(head[..., :2] + cells) * strides, np.exp(head[..., 2:4]) * strides, head[..., 4:5] * head[..., 5:]]
    return job_of(sl.heads.yolov8, batch(np.concatenate(columns, 2).transpose(0, 2, 1)), **_yolo_options(settings))


def _blazeface(file: File, settings: Settings, batch: Callable[[np.ndarray], torch.Tensor]) -> Job:
    boxes = file["regressors"][..., :4] + np.pad(file["anchors"], ((0, 0), (0, 2)))
    options = {"box_format": "cxcywh", "activation": "sigmoid", "max_detections": 100}
    return job_of(sl.detect, batch(boxes), batch(file["logits"]), **options, **settings)


def _detr(file: File, settings: Settings, batch: Callable[[np.ndarray], torch.Tensor]) -> Job:
    options = {"score_threshold": settings["threshold"], "max_detections": 100}
    return job_of(sl.heads.detr, batch(file["logits"]), batch(file["boxes"]), **options)


_BOTH = ("deploy", "eval")
_DETECTORS = (
    ("detection_output", "ssd_mobilenet_v1_coco_f32", _ssd, _BOTH),
    ("detection_output", "ssd_ultraface_640", _ssd, _BOTH),
    ("tflite_ssd", "ssd_mobilenet_v1_coco_u8", _tflite, ("tflite",)),
    ("yolox", "yolox_nano_640", _yolox, _BOTH),
    ("yolox", "yolox_nano_416", _yolox, _BOTH),
    ("yolov8", "yolox_nano_640", _as_yolov8, _BOTH),
    ("detect", "blazeface_keypoints", _blazeface, ("deploy",)),
    ("detr", "detr_resnet50", _detr, _BOTH),
)


def _detection_job(path: Path, build: Callable[..., Job], preset: str, batch: int, device: str) -> Job:
    file = _load(path)
    job = build(file, json.loads(str(file["params"]))[preset], lambda images: batch_of(images, batch, device))
    return job._replace(distinct_images=min(batch, len(file["photos"]))).converted(lambda tensor: tensor.to(device))


def _stored_job(path: Path, array: str, function: Callable[..., Any], options: Settings, device: str) -> Job:
    return job_of(function, torch.from_numpy(_load(path)[array]).to(device), **options)


def _upsampled_job(path: Path, device: str) -> Job:
    logits = torch.from_numpy(_load(path)["logits_nchw"]).to(device).contiguous()
    return job_of(sl.argmax, torch.nn.functional.interpolate(logits, 513, mode="bilinear", align_corners=True), axis=1)


def cases(folder: Path | None) -> Iterator[Case]:
    if folder is None:
        return
    deeplab = folder / "deeplabv3_voc.npz"
    yield Case("argmax real deeplabv3 2x21x513x513 axis=1", "argmax", functools.partial(_upsampled_job, deeplab), 2)
    build = functools.partial(_stored_job, deeplab, "upsampled_u8_nhwc", sl.argmax, {"axis": -1})
    yield Case("argmax real deeplabv3 1x513x513x21 uint8", "argmax", build, ratio=2)
    for stem, array, k in (
        ("lm_distilgpt2", "logits", 50),
        ("retrieval_minilm", "scores", 10),
        ("retrieval_minilm", "scores", 100),
        ("classify_resnet18", "logits", 5),
    ):
        build = functools.partial(_stored_job, folder / f"{stem}.npz", array, sl.topk, {"k": k, "axis": -1})
        yield Case(f"topk real {stem} k={k}", "topk", build, ratio=2)
    for operator, stem, make, presets in _DETECTORS:
        for preset in presets:
            for batch in (1, 32):
                build = functools.partial(_detection_job, folder / f"{stem}.npz", make, preset, batch)
                series = f"{operator} real {stem} {preset}"
                yield Case(f"{series} batch {batch}", "detection", build, ratio=4, series=series)
