"""prior_boxes: SSD's PriorBox layer. It depends on no data, so it is plain NumPy, run once for a model."""

import math
from typing import Any

import numpy as np

from .checks import flag, height_and_width, number, positive

_OP = "prior_boxes"
_SAME_RATIO = 1e-6


def _positives(name: str, values: Any) -> list[float]:
    if isinstance(values, tuple | list):
        values = np.array(values, object)  # A common dtype would turn True into 1, and 1 beside a string into "1".
    return [] if values is None else [positive(_OP, name, value) for value in np.ravel(values).tolist()]


def _other_ratios(aspect_ratio: list[float], flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in aspect_ratio:
        if all(abs(ratio - known) >= _SAME_RATIO for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios[1:]


def _cell_boxes(
    min_size: list[float], max_size: list[float], ratios: list[float], scale_all_sizes: bool, max_square_first: bool
) -> list[tuple[float, float]]:
    """The (width, height) of each box in a cell."""

    def stretched(side: float) -> list[tuple[float, float]]:
        return [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]

    if not scale_all_sizes:
        return [(side, side) for side in min_size] + stretched(min_size[0])
    sizes = []
    for position, side in enumerate(min_size):
        larger = [(math.sqrt(side * max_size[position]),) * 2] if max_size else []
        sizes += [(side, side), *(larger + stretched(side) if max_square_first else stretched(side) + larger)]
    return sizes


def prior_boxes(
    output_size: Any,
    image_size: Any,
    *,
    min_size: Any,
    max_size: Any = (),
    aspect_ratio: Any = (),
    flip: bool = False,
    clip: bool = False,
    step: float = 0.0,
    offset: float = 0.5,
    variance: Any = (),
    scale_all_sizes: bool = True,
    min_max_aspect_ratios_order: bool = True,
) -> np.ndarray:
    """The priors of one SSD feature map, as a float32 NumPy array [2, 4 * H * W * K]: corners, then variances.

    `output_size` is the map's (H, W) and `image_size` the image's. The attributes are those of OpenVINO's PriorBox.
    Join several maps along the last axis to make the `priors` of `detection_output`.

    >>> prior_boxes((1, 1), (100, 100), min_size=50)
    array([[0.25, 0.25, 0.75, 0.75],
           [0.1 , 0.1 , 0.1 , 0.1 ]], dtype=float32)
    """
    rows, columns = height_and_width(_OP, "output_size", output_size)
    height, width = height_and_width(_OP, "image_size", image_size)
    smallest, largest = _positives("min_size", min_size), _positives("max_size", max_size)
    variances = _positives("variance", variance) or [0.1]
    step, offset = number(_OP, "step", step), number(_OP, "offset", offset)
    in_pixels = flag(_OP, "scale_all_sizes", scale_all_sizes)
    if not smallest:
        raise ValueError(f"{_OP}: min_size must hold at least one size, got {min_size!r}")
    if largest and (not in_pixels or len(largest) != len(smallest) or any(map(float.__le__, largest, smallest))):
        raise ValueError(
            f"{_OP}: max_size needs scale_all_sizes=True and a larger size for each min_size, got {max_size!r}"
        )
    if len(variances) not in (1, 4):
        raise ValueError(f"{_OP}: variance must hold one number or four, got {variance!r}")
    if not (0 <= step < math.inf or (step == -1 and not in_pixels)):
        raise ValueError(f"{_OP}: step must be 0 or more, or -1 with scale_all_sizes=False, got {step}")
    if not math.isfinite(offset):
        raise ValueError(f"{_OP}: offset must be finite, got {offset}")
    if not in_pixels:
        smallest = [size * height for size in smallest]
        step = height / rows if step == -1 else step * height

    ratios = _other_ratios(_positives("aspect_ratio", aspect_ratio), flag(_OP, "flip", flip))
    max_square_first = flag(_OP, "min_max_aspect_ratios_order", min_max_aspect_ratios_order)
    halves = np.array(_cell_boxes(smallest, largest, ratios, in_pixels, max_square_first)) / 2
    x = (np.arange(columns) + offset) * (step or width / columns)
    y = (np.arange(rows) + offset) * (step or height / rows)
    centres = np.stack(np.meshgrid(x, y), axis=-1)[:, :, None]
    corners = np.concatenate([centres - halves, centres + halves], axis=-1) / [width, height, width, height]
    if flag(_OP, "clip", clip):
        corners = corners.clip(0, 1)
    return np.stack([corners.ravel(), np.resize(variances, corners.size)]).astype(np.float32)
