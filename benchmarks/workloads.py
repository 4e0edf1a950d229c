"""The synthetic rows of the CPU and GPU tables, with their targets."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import shortlist as sl

from . import synthetic
from .case import GATHERS, Case, Job, job_of

Shape = tuple[int, ...]
_SHORT = {"float32": "", "float16": " f16", "bfloat16": " bf16"}


def label(function: Callable[..., Any], shape: Shape, dtype: str, axis: int, *details: str) -> str:
    where = "" if axis % len(shape) == len(shape) - 1 else f" axis={axis}"
    size = "x".join(map(str, shape))
    return " ".join([f"{function.__name__} {size}{_SHORT.get(dtype, f' {dtype}')}{where}", *details])


def group_of(function: Callable[..., Any]) -> str:
    return "gather" if function.__name__ in GATHERS else function.__name__.replace("argmin", "argmax")


def along(
    function: Callable[..., Any],
    shape: Shape,
    dtype: str = "float32",
    axis: int = -1,
    pattern: str = "random",
    **k: int,
) -> Case:
    """argmax, argmin, top-k or flip."""

    def build(device: str) -> Job:
        return job_of(function, synthetic.scores(shape, dtype, device, pattern, axis), axis=axis, **k)

    name = label(function, shape, dtype, axis, *(f"k={value}" for value in k.values()))
    if pattern != "random":
        return Case(f"{name} {pattern}", "patterns", build, baseline=name)
    return Case(name, group_of(function), build, ratio=2)


def index_select(shape: Shape, count: int, axis: int, mode: str = "raise") -> Case:
    def build(device: str) -> Job:
        x, chosen = synthetic.scores(shape, "float32", device), synthetic.indices((count,), shape[axis], device)
        return job_of(sl.index_select, x, chosen, axis=axis, mode=mode)

    return Case(label(sl.index_select, shape, "float32", axis, f"take {count}"), "gather", build, ratio=2)


def take_top(shape: Shape, k: int) -> Case:
    def build(device: str) -> Job:
        x = synthetic.scores(shape, "float32", device)
        return job_of(sl.take_along_axis, x.exp(), x.topk(k).indices, axis=-1)

    return Case(label(sl.take_along_axis, shape, "float32", -1, f"top {k}"), "gather", build, ratio=2)


def nms(count: int, pattern: str, classes: int = 1) -> Case:
    series = pattern if classes == 1 else f"{pattern} {classes} classes"

    def scaled(factor: int, device: str) -> Job:
        return synthetic.nms_job(factor * count, pattern, classes, device)

    name, ratio = f"nms {count} {series}", 2 if count < 1000 else 4
    return Case(name, "nms", functools.partial(scaled, 1), ratio=ratio, series=series, scaled=scaled)


def head(name: str, build: Callable[..., Job], batch: int, candidates: int) -> Case:
    name = f"{name} batch {batch}, {candidates} candidates"
    return Case(name, "detection", functools.partial(build, batch, candidates), ratio=4)


def cpu_cases() -> Iterator[Case]:
    for function in (sl.argmax, sl.argmin):
        yield along(function, (1, 1000))
        yield along(function, (1, 151936))
        for dtype in ("float32", "float16", "bfloat16"):
            yield along(function, (64, 151936), dtype)
        yield along(function, (2**26,))
        yield along(function, (1, 21, 512, 512), axis=1)
        yield along(function, (1, 150, 128, 128), axis=1)
        for dtype in ("float32", "uint8"):
            yield along(function, (512, 512, 21), dtype)
        yield along(function, (8192, 1024), axis=0)
    for dtype in ("float32", "bfloat16"):
        yield along(sl.topk, (1, 151936), dtype, k=50)
        yield along(sl.topk, (64, 151936), dtype, k=50)
    yield along(sl.topk, (256, 1000), k=5)
    yield along(sl.topk, (16384, 256), k=8)
    yield along(sl.topk, (16, 10**6), k=100)
    yield along(sl.topk, (16, 131072), k=2048)
    yield along(sl.topk, (1, 21, 512, 512), axis=1, k=3)
    for pattern in synthetic.PATTERNS:
        yield along(sl.argmax, (64, 151936), pattern=pattern)
        yield along(sl.argmax, (512, 512, 21), pattern=pattern)
        yield along(sl.argmax, (8192, 1024), axis=0, pattern=pattern)
        yield along(sl.topk, (64, 151936), pattern=pattern, k=50)
        yield along(sl.topk, (16384, 256), pattern=pattern, k=8)
        yield along(sl.topk, (16, 131072), pattern=pattern, k=2048)
        yield along(sl.topk, (1, 21, 512, 512), axis=1, pattern=pattern, k=3)
    yield index_select((200000, 128), 50000, axis=0)
    yield index_select((4096, 4096), 1024, axis=1)
    yield index_select((8, 64, 64, 64), 32, axis=1)
    yield along(sl.flip, (8, 640, 640, 3), "uint8", axis=2)
    yield along(sl.flip, (8, 640, 640, 3), "uint8", axis=3)
    yield take_top((64, 151936), 50)
    yield take_top((16384, 256), 8)
    for classes in (1, 80):
        for pattern in synthetic.BOX_PATTERNS:
            yield from (nms(count, pattern, classes) for count in (100, 1000, 10_000, 100_000))


def _h100(case: Case, target_us: float | None, *quoted: tuple[str, float], wall_ratio: float | None = None) -> Case:
    return case._replace(ratio=None, target_us=target_us, quoted=quoted, wall_ratio=wall_ratio)


def gpu_cases() -> Iterator[Case]:
    """Targets and quoted figures are device microseconds on an H100 80GB HBM3.

    CUB 3.6, FlashInfer 0.7.8 and torch.compile take too long to build, so their times come from an earlier run.
    """
    cub, loose_cub, loose_flashinfer = "CUB", "CUB unsorted", "FlashInfer unsorted"
    yield _h100(along(sl.topk, (1, 151936), k=50), 7, (cub, 18.2), (loose_cub, 13.8))
    yield _h100(along(sl.topk, (64, 151936), "bfloat16", k=50), 13, (cub, 46.7), (loose_flashinfer, 39.0))
    yield _h100(along(sl.topk, (1, 131072), k=256), 8.9, (cub, 17.9), (loose_flashinfer, 13.0))
    yield _h100(along(sl.topk, (64, 131072), k=256), 21, (cub, 60.5), (loose_cub, 55.3))
    yield _h100(along(sl.topk, (64, 131072), k=2048), 35, (cub, 73.8), (loose_cub, 64.4))
    yield _h100(along(sl.topk, (256, 1000), k=5), 3.4, (cub, 17.3), (loose_cub, 3.8))
    yield _h100(along(sl.topk, (16384, 256), "bfloat16", k=8), 7.5, (loose_cub, 27.7))
    yield _h100(along(sl.topk, (128, 2**20), k=100), 185, ("FlashInfer", 424), (loose_cub, 646))
    yield _h100(along(sl.topk, (1, 2**26), k=1000), 110, (loose_cub, 199))
    yield _h100(along(sl.topk, (8, 21, 512, 512), axis=1, k=3), 90, (loose_cub, 3227))
    for pattern in ("masked", "tied", "ascending"):
        yield along(sl.topk, (1, 151936), pattern=pattern, k=50)
        yield along(sl.topk, (64, 151936), "bfloat16", pattern=pattern, k=50)
        yield along(sl.topk, (64, 131072), pattern=pattern, k=2048)
        yield along(sl.topk, (16384, 256), "bfloat16", pattern=pattern, k=8)
    yield _h100(along(sl.argmax, (1, 1000)), 1.7)
    yield _h100(along(sl.argmax, (1, 151936)), 3.9, (cub, 4.2))
    yield _h100(along(sl.argmax, (64, 151936), "bfloat16"), 10)
    yield _h100(along(sl.argmax, (4096, 32000), "float16"), 87, (cub, 104))
    yield _h100(along(sl.argmax, (2**28,)), 345)
    yield _h100(along(sl.argmax, (8, 21, 512, 512), axis=1), 65)
    yield _h100(along(sl.argmax, (8, 150, 512, 512), "float16", axis=1), 215, ("torch.compile", 263))
    yield _h100(along(sl.argmax, (8, 512, 512, 21)), 65)
    yield _h100(along(sl.argmax, (8, 512, 512, 21), "uint8"), 24)
    yield _h100(along(sl.argmax, (65536, 1024), axis=0), 91)
    yield _h100(index_select((2**20, 128), 2**18, axis=0, mode="clip"), 91)
    yield _h100(index_select((4096, 4096), 1024, axis=1, mode="clip"), 28, ("torch.compile", 31))
    yield _h100(along(sl.flip, (32, 3, 640, 640)), 104)
    yield _h100(nms(1000, "clustered"), 19, wall_ratio=3)
    yield _h100(nms(10_000, "clustered"), 120, wall_ratio=8)
    yield _h100(nms(100_000, "clustered"), 2000, wall_ratio=40)
    yield _h100(nms(100_000, "scattered"), None, wall_ratio=10)
    yield _h100(nms(10_000, "crowded"), None, wall_ratio=2)
    yield _h100(nms(10_000, "chained"), None, wall_ratio=1)
    yield _h100(head("yolov8", synthetic.yolov8_job, 1, 200), 15, wall_ratio=10)
    yield _h100(head("yolov8", synthetic.yolov8_job, 1, 2100), 45, wall_ratio=10)
    yield _h100(head("yolov8", synthetic.yolov8_job, 32, 2100), 80, wall_ratio=200)
    yield _h100(head("ssd300", synthetic.ssd300_job, 1, 1700), 35, wall_ratio=200)
    yield _h100(head("ssd300", synthetic.ssd300_job, 32, 1700), 80, wall_ratio=2000)
