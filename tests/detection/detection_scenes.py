"""Boxes and scores arranged to reach different paths of suppression, and arrays stored in different ways."""

import ml_dtypes
import numpy as np

import shortlist as sl

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "yxyx")
CODINGS = ("corner", "center_size", "corner_size")
# On both sides of each vector, sub-group, work-group and block size.
SIZES = (1, 2, *(edge + step for edge in (8, 16, 32, 64, 128, 256, 1024, 4096) for step in (-1, 0, 1)))


def _around(centres, sizes):
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)


def clustered(rng, count):
    """What a detector gives: about ten near copies of each object."""
    objects = rng.integers(count // 10 + 1, size=count)
    centres, sizes = rng.uniform(0, 640, (count + 1, 2))[objects], rng.uniform(20, 120, (count + 1, 2))[objects]
    return _around(centres + rng.normal(0, 0.1, (count, 2)) * sizes, sizes * rng.uniform(0.8, 1.25, (count, 2)))


def scattered(rng, count):
    """Most survive. Half the coordinates are negative."""
    return _around(rng.uniform(-12, 12, (count, 2)) * count**0.5, rng.uniform(8, 24, (count, 2)))


def crowded(rng, count):
    """Nearly every pair overlaps."""
    return _around(rng.uniform(0, 100, (count, 2)), rng.uniform(60, 160, (count, 2)))


def chained(rng, count):
    """Each overlaps the next by 7/13, so under falling scores every fate depends on the one before."""
    return np.arange(count)[:, None] * [3.0, 0, 3, 0] + [0, 0, 10, 1]


def multi_scale(rng, count):
    """Sides that span five orders of magnitude, slivers among them, with a near copy for many boxes."""
    twins = rng.integers(count + 1, size=count)
    centres, sizes = rng.uniform(0, 1000, (count + 1, 2))[twins], (10 ** rng.uniform(-1, 4, (count + 1, 2)))[twins]
    return _around(centres + rng.uniform(-0.4, 0.4, (count, 2)) * sizes, sizes * rng.uniform(0.5, 2, (count, 2)))


def on_a_lattice(rng, count):
    """Small whole numbers, so that edges touch, boxes repeat and overlaps equal the threshold."""
    low = rng.integers(int(count**0.5) + 2, size=(count, 2))
    return np.concatenate([low, low + rng.integers(1, 5, (count, 2))], axis=1)


def extreme(rng, count):
    """Areas that underflow and overflow float32, and boxes so far out that their corners round coarsely."""
    return scattered(rng, count // 4 + 1)[rng.integers(count // 4 + 1, size=count)] * rng.choice(
        [1e-30, 1e-23, 1e-13, 1, 1e17, 1e18, 1e30], (count, 1)
    ) + rng.choice([0, 0, 0, 2.0**26], (count, 1))


def degenerate(rng, count):
    """Empty, inverted, infinite and NaN boxes among ordinary ones."""
    boxes, kinds = clustered(rng, count), rng.integers(8, size=count)
    boxes[kinds == 0, 2] = boxes[kinds == 0, 0]
    boxes[kinds == 1] = boxes[kinds == 1][:, [2, 3, 0, 1]]
    boxes[kinds == 2] = boxes[kinds == 2][:, [2, 1, 0, 3]]
    return with_specials(rng, boxes, 0.05)


SCENES = {
    scene.__name__: scene
    for scene in (clustered, scattered, crowded, chained, multi_scale, on_a_lattice, extreme, degenerate)
}


def make_boxes(rng, scene, *shape):
    """float32 corners of shape [*shape, 4]; each run along the last of those axes is one scene."""
    scenes = [SCENES[scene](rng, shape[-1]) for _ in np.ndindex(shape[:-1])]
    return np.array(scenes, np.float32).reshape(*shape, 4)


def with_specials(rng, array, share):
    specials = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], array.shape)
    return np.where(rng.random(array.shape) < share, specials, array).astype(array.dtype)


SCORE_PATTERNS = {
    "random": lambda rng, size: rng.random(size),
    "sparse": lambda rng, size: rng.random(size) ** 30,
    "falling": lambda rng, size: np.linspace(1, 0.3, size),
    "rising": lambda rng, size: np.linspace(0.3, 1, size),
    "constant": lambda rng, size: np.full(size, 0.5),
    "few_values": lambda rng, size: rng.integers(5, size=size) / 4,
    "last_bits": lambda rng, size: 0.5 + rng.integers(300, size=size) * 2.0**-24,
    "signed": lambda rng, size: rng.normal(0, 3, size),
    "specials": lambda rng, size: with_specials(rng, rng.normal(0.3, 1, size), 0.1),
}


def make_scores(rng, pattern, *shape):
    return SCORE_PATTERNS[pattern](rng, int(np.prod(shape))).astype(np.float32).reshape(shape)


@np.errstate(all="ignore")
def in_format(boxes, box_format):
    low, high = boxes[..., :2], boxes[..., 2:]
    halves = {
        "xyxy": (low, high),
        "xywh": (low, high - low),
        "cxcywh": ((low + high) / 2, high - low),
        "yxyx": (low[..., ::-1], high[..., ::-1]),
    }
    return np.concatenate(halves[box_format], axis=-1)


@np.errstate(all="ignore")
def stored_as(array, dtype):
    """About the same numbers in another float type, or Quantized to an integer one."""
    if np.dtype(dtype).kind not in "iu":
        return array.astype(dtype)
    finite = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
    low, high = finite.min(initial=0), finite.max(initial=1)
    first, last = max(np.iinfo(dtype).min, -(2**20)), min(np.iinfo(dtype).max, 2**20)
    scale = (high - low) / (last - first)
    zero_point = first - round(low / scale)
    return sl.Quantized((finite / scale + zero_point).round().clip(first, last).astype(dtype), scale, zero_point)


def _inside_a_larger_array(array, step, margin):
    """The gaps hold a high score, which would show in a result if a kernel read them."""
    larger = np.full([*array.shape[:-1], step * array.shape[-1] + 2 * margin], 100, array.dtype)
    view = larger[..., margin : margin + step * array.shape[-1] : step]
    view[...] = array
    return view


LAYOUTS = {
    "contiguous": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "last_two_swapped": lambda array: array.mT.copy().mT if array.ndim > 1 else array,
    "padded": lambda array: _inside_a_larger_array(array, 1, 1),
    "every_other": lambda array: _inside_a_larger_array(array, 2, 0),
    "every_third": lambda array: _inside_a_larger_array(array, 3, 1),
    "reversed": lambda array: np.flip(np.flip(array).copy()),
}


def laid_out(array, layout):
    """The same values with other strides."""
    if isinstance(array, sl.Quantized):
        return array._replace(array=laid_out(array.array, layout))
    return LAYOUTS[layout](array)


def make_head(rng, images, anchors, classes, scene="clustered", pattern="random"):
    """The boxes and scores of `detect`."""
    return make_boxes(rng, scene, images, anchors), make_scores(rng, pattern, images, anchors, classes)


def make_ssd(rng, images, count, classes, pattern="random", *, prior_sets=1, refined=False, **attributes):
    """The inputs of `detection_output` to go with its attributes. No box is resized by `exp`, so all are exact."""
    corners = make_boxes(rng, "clustered", prior_sets, count) / 600
    if not attributes.get("normalized", True):
        pixels = corners * np.float32([attributes["input_width"], attributes["input_height"]] * 2)
        corners = np.concatenate([np.zeros_like(pixels[..., :1]), pixels], axis=-1)
    planes = [corners, rng.uniform(0.05, 0.2, corners.shape).astype(np.float32)]
    priors = np.stack(planes[: 2 - attributes.get("variance_encoded_in_target", False)], axis=1)
    locations = 1 if attributes.get("share_location", True) else classes
    offsets = rng.normal(0, 0.1, (2, images, count, locations, 4)).astype(np.float32)
    if attributes.get("code_type") == "CENTER_SIZE":
        offsets[..., 2:] = 0
    loc, arm_loc = offsets.reshape(2, images, -1)
    inputs = [loc, make_scores(rng, pattern, images, count * classes), priors.reshape(*priors.shape[:2], -1)]
    return [*inputs, make_scores(rng, "few_values", images, 2 * count), arm_loc] if refined else inputs
