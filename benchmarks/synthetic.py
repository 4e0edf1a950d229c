"""Seeded data. Big score tensors are made on their device; boxes and heads are small, and the same on all."""

import math

import numpy as np
import torch

import shortlist as sl

from .case import Job, job_of

PATTERNS = ("ascending", "constant", "tied", "masked", "odd length")
BOXES_PER_OBJECT = {"clustered": 25, "scattered": 1, "crowded": 500}
BOX_PATTERNS = (*BOXES_PER_OBJECT, "chained")


def scores(shape: tuple[int, ...], dtype: str, device: str, pattern: str = "random", axis: int = -1) -> torch.Tensor:
    kind, generator = getattr(torch, dtype), torch.Generator(device).manual_seed(0)
    axis %= len(shape)
    if pattern == "odd length":
        shape = (*shape[:axis], shape[axis] - 1 | 1, *shape[axis + 1 :])
    if not kind.is_floating_point:
        limits = torch.iinfo(kind)
        return torch.randint(limits.min, limits.max, shape, dtype=kind, device=device, generator=generator)
    x = torch.randn(shape, device=device, generator=generator)
    if pattern == "ascending":
        x.movedim(axis, -1).copy_(torch.linspace(-4, 4, shape[axis], device=device))
    elif pattern == "constant":
        x.fill_(1)
    elif pattern == "tied":
        x.round_().clamp_(-2, 2)
    elif pattern == "masked":  # As under a grammar: about one score in 10,000 is left, often fewer than k.
        x.masked_fill_(x < 3.7, -math.inf)
    return x.to(kind)


def indices(shape: tuple[int, ...], bound: int, device: str) -> torch.Tensor:
    return torch.randint(bound, shape, device=device, generator=torch.Generator(device).manual_seed(1))


def _around_objects(
    random: np.random.Generator, count: int, per_object: int, classes: int, side: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes as cx, cy, w, h that scatter around objects, and their labels, a fifth of which are at random."""
    objects = max(1, count // per_object)
    owner = random.permutation(count) % objects
    sizes = random.uniform(30, 120, (objects, 2))[owner]
    centres = 100 + random.uniform(0, side or 120 * math.sqrt(objects), (objects, 2))[owner]
    centres += sizes * random.normal(0, 0.06, (count, 2))
    sizes *= np.exp(random.normal(0, 0.08, (count, 2)))
    labels = random.integers(classes, size=objects)[owner]
    labels = np.where(random.random(count) < 0.2, random.integers(classes, size=count), labels)
    return np.hstack([centres, sizes]), labels


def _corners(centred: np.ndarray) -> np.ndarray:
    return np.hstack([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2])


def nms_job(count: int, pattern: str, classes: int, device: str) -> Job:
    random = np.random.default_rng(0)
    ranks = np.arange(count)
    if pattern == "chained":  # Each box overlaps only its neighbours, so its fate hangs on every better box.
        boxes, labels = np.outer(3 * ranks, [1, 0, 1, 0]) + np.array([0, 0, 10, 10]), ranks * classes // count
    else:
        centred, labels = _around_objects(random, count, BOXES_PER_OBJECT[pattern], classes)
        boxes = _corners(centred)
    shuffle = random.permutation(count)
    job = job_of(
        sl.nms,
        torch.tensor(boxes[shuffle], dtype=torch.float32),
        torch.tensor(1 - ranks[shuffle] / count, dtype=torch.float32),
        iou_threshold=0.5,
        classes=torch.tensor(labels[shuffle]) if classes > 1 else None,
    )
    return job.converted(lambda tensor: tensor.to(device))


def batch_of(images: np.ndarray, batch: int, device: str) -> torch.Tensor:
    """`batch` images, repeating those given as often as needed."""
    return torch.from_numpy(np.ascontiguousarray(images)).to(device)[torch.arange(batch, device=device) % len(images)]


def yolov8_job(batch: int, candidates: int, device: str) -> Job:
    random = np.random.default_rng(0)
    heads = random.random((min(batch, 4), 84, 8400), np.float32) * np.float32(0.01)
    for head in heads:
        anchors = random.choice(8400, candidates, replace=False)
        boxes, labels = _around_objects(random, candidates, 25, 80, side=440)
        head[:4, anchors] = boxes.T
        head[4 + labels, anchors] = random.uniform(0.3, 0.95, candidates)
    options = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_detections": 300}
    return Job(sl.heads.yolov8, (batch_of(heads, batch, device),), options, len(heads))


def ssd300_job(batch: int, candidates: int, device: str) -> Job:
    random = np.random.default_rng(0)
    images, count, classes, variances = min(batch, 4), 8732, 91, (0.1, 0.1, 0.2, 0.2)
    priors = np.hstack([random.uniform(100, 540, (count, 2)), random.uniform(30, 120, (count, 2))])
    offsets = random.standard_normal((images, count, 4), np.float32)
    logits = random.standard_normal((images, count, classes), np.float32)
    logits[..., 0] = 10
    for image in range(images):
        anchors = random.choice(count, candidates, replace=False)
        boxes, labels = _around_objects(random, candidates, 25, classes - 1, side=440)
        centres, sizes = np.hsplit(priors[anchors], 2)
        encoded = np.hstack([(boxes[:, :2] - centres) / sizes, np.log(boxes[:, 2:] / sizes)])
        offsets[image, anchors] = encoded / variances
        logits[image, anchors, 1 + labels] = random.uniform(9.5, 13, candidates)
    corners = torch.tensor(_corners(priors) / 640, dtype=torch.float32, device=device)
    options = {
        "priors": sl.Priors(corners, variances, "center_size"),
        "activation": "softmax",
        "background": 0,
        "multi_label": True,
        "score_threshold": 0.25,
        "iou_threshold": 0.45,
        "max_detections": 200,
    }
    return Job(sl.detect, (batch_of(offsets, batch, device), batch_of(logits, batch, device)), options, images)
