"""`Detections`, and the two operators behind its methods."""

import math
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import to_host
from ..integrations.tracing import is_traced, traced
from ..planning.dispatch import call
from ..planning.operator import Description, Operator
from ..planning.schedule import Scalar
from ..rules.indices import ZERO
from ..spec import Spec
from .checks import integer_array, one_of, positive
from .gather import index_check, indexed_gather, make_step

_FRAME = struct.Struct("6f"), struct.Struct("6i")


class Detections(NamedTuple):
    """Each image's detections, best first, padded to K slots so that the host never has to wait for a count.

    Unused slots hold 0, and -1 in `classes` and `indices`.
    """

    boxes: Any  # float32 [B, K, 4], as x1, y1, x2, y2.
    scores: Any  # float32 [B, K].
    classes: Any  # int64 [B, K].
    indices: Any  # int64 [B, K]: the anchor behind each detection.
    counts: Any  # int64 [B].

    def unpadded(self) -> list["Detections"]:
        """Each image's real detections, without the batch axis, and with an int for `counts`. Waits for the device."""
        if isinstance(self.counts, int):
            raise ValueError("unpadded: works on a whole batch of detections, and these are one image's already")
        counts = to_host(self.counts, "unpadded", "counts").tolist()
        return [
            Detections._make([*(array[image][:count] for array in self[:4]), count])
            for image, count in enumerate(counts)
        ]

    def take(self, extra: Any) -> Any:
        """The rows of `extra`, [B, N, ...], that belong to the detections: [B, K, ...], with zeros in unused slots."""
        if is_traced(extra):
            return traced("take", extra, self.indices)
        return call(TAKE, (extra, self.indices), ())

    def to_image(self, input_size: Any, image_sizes: Any, fit: str = "center") -> "Detections":
        """Map the boxes from the network's input to the original images, and clip them to those.

        Sizes are (height, width); `image_sizes` is one for all images or one each. `fit` is how each image was fitted
        to the input: letterboxed to the "center" or the "top_left", or by "stretch". For normalised boxes,
        `input_size` is (1, 1).
        """
        if is_traced(self.boxes):
            return Detections(traced("to_image", self.boxes, input_size, image_sizes, fit), *self[1:])
        one_of("to_image", "fit", fit, ("center", "top_left", "stretch"))
        images = len(self.boxes) if self.boxes.ndim == 3 else 1
        (network,) = _sizes("input_size", input_size, 1)
        frames = [_frame(network, image, fit) for image in _sizes("image_sizes", image_sizes, images)]
        scalars = [word for frame in frames for word in frame]
        return self._replace(boxes=call(TO_IMAGE, (self.boxes,), (), scalars))


def _sizes(name: str, sizes: Any, count: int) -> list[list[float]]:
    values = np.array(sizes, object) if isinstance(sizes, tuple | list) else to_host(sizes, "to_image", name)
    if values.shape not in ((), (2,), (1, 2), (count, 2)) or any(np.ndim(size) for size in values.flat):
        each = f", or one for each of the {count} images" * (count != 1)
        raise ValueError(f"to_image: {name} must be (height, width){each}, got shape {values.shape}")
    return [
        [positive("to_image", name, size) for size in pair] for pair in np.broadcast_to(values, (count, 2)).tolist()
    ]


def _frame(network: list[float], image: list[float], fit: str) -> tuple[int, ...]:
    """The float32 bits of (padding, scale, size) for x, then for y."""
    scales = [inner / outer for inner, outer in zip(network, image, strict=True)]
    if fit != "stretch":
        scales = [min(scales)] * 2
    numbers: list[float] = []
    for axis in (1, 0):
        fitted = image[axis] * scales[axis]
        # A letterbox starts on a whole pixel, unless the coordinates are normalised.
        padding = (network[axis] - fitted) / 2 if network == [1, 1] else (network[axis] - round(fitted)) // 2
        numbers += max(0.0, padding) if fit == "center" else 0.0, scales[axis], image[axis]
    return _FRAME[1].unpack(_FRAME[0].pack(*numbers))


@dataclass
class Reframing:
    """Input 0, [images, slots, 4], is mapped into output 1 by six scalars for each image."""

    images: int
    coordinates: int  # In each image.
    frames: tuple[Scalar, ...]

    def tuning_class(self) -> tuple[Any, ...]:
        return ()


def _describe_to_image(boxes: Spec) -> Description:
    if len(boxes.shape) not in (2, 3) or boxes.shape[-1] != 4 or boxes.dtype != "float32" or boxes.strides:
        raise ValueError(f"to_image: boxes must be contiguous float32 [B, K, 4], as `detect` returns them, got {boxes}")
    images = boxes.shape[0] if len(boxes.shape) == 3 else 1
    problem = Reframing(images, boxes.size // images, tuple(map(Scalar, range(6 * images)))) if boxes.size else None
    return Description(problem, (Spec(boxes.shape, "float32", boxes.device),), scalar_format="q" * 6 * images)


def _refuse_missing_rows(report: int, inputs: Any, output: Any, libraries: Any, scalars: Any) -> Any:
    rows = inputs[0].shape[1]
    is_short = report if rows else (libraries[1].to_host(inputs[1]) >= 0).any()
    if is_short:
        raise IndexError(f"take: extra must have a row for every anchor, got only {rows} an image")
    return output


def _describe_take(extra: Spec, indices: Spec | None) -> Description:
    indices = integer_array("take", "indices", indices)
    if len(indices.shape) != 2:
        raise ValueError("take: works on a whole batch of detections; call it before `unpadded`")
    images, slots = indices.shape
    if len(extra.shape) < 2 or extra.shape[0] != images:
        raise ValueError(f"take: extra must have shape [{images}, N, ...], one row an anchor, got {extra.shape}")
    shape = (images, slots, *extra.shape[2:])
    dims = [(images, extra.steps[0], indices.steps[0]), (slots, 0, indices.steps[1])]
    dims += [(size, stride, 0) for size, stride in zip(extra.shape[2:], extra.steps[2:], strict=True)]
    step = make_step(dims, extra.element.itemsize, math.prod(shape), extra.steps[1], extra.shape[1])
    finish = _refuse_missing_rows if extra.device == "cpu" else None  # A GPU would have to be waited for.
    # With no rows, the kernel's check would take the -1 of an unused slot to be out of range.
    check = index_check(indices, extra.shape[1]) if finish and extra.shape[1] else None
    problem = indexed_gather(extra, indices, ZERO, [step], check) if math.prod(shape) else None
    return Description(problem, (Spec(shape, extra.dtype, extra.device),), finish=finish)


TO_IMAGE = Operator("to_image", ("boxes",), _describe_to_image)
TAKE = Operator("take", ("extra", "indices"), _describe_take)
