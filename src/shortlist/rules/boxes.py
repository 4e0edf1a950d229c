"""Box formats, decoding against priors, and overlap."""

from typing import NamedTuple

from ..language import Value, float32, like, maximum, minimum, rule, select
from .activations import exp
from .numbers import canonical

CORNERS, CORNER_AND_SIZE, CENTRE_AND_SIZE = range(3)
NO_PRIORS, CORNER, CENTER_SIZE, CORNER_SIZE = range(4)


class Box(NamedTuple):
    """Corners, or any four numbers in the same order, such as offsets and variances."""

    x1: Value
    y1: Value
    x2: Value
    y2: Value


def _choose(condition: Value, if_true: Box, if_false: Box) -> Box:
    return Box(*(select(condition, a, b) for a, b in zip(if_true, if_false, strict=True)))


def _around(x: Value, y: Value, width: Value, height: Value) -> Box:
    return Box(x - width * 0.5, y - height * 0.5, x + width * 0.5, y + height * 0.5)


@rule
def to_corners(stored: Box, form: Value) -> Box:
    x, y, width, height = stored
    sized = _choose(form == CENTRE_AND_SIZE, _around(*stored), Box(x, y, x + width, y + height))
    return _choose(form == CORNERS, stored, sized)


@rule
def decode(offsets: Box, variances: Box, stored_prior: Box, form: Value, coding: Value) -> Box:
    """The corners of a prior moved by a network's offsets."""
    prior = to_corners(stored_prior, form)
    # What the prior states is used as it is: a trip through corners would round it.
    width = select(form == CORNERS, prior.x2 - prior.x1, stored_prior.x2)
    height = select(form == CORNERS, prior.y2 - prior.y1, stored_prior.y2)
    x = select(form == CENTRE_AND_SIZE, stored_prior.x1, (prior.x1 + prior.x2) * 0.5)
    y = select(form == CENTRE_AND_SIZE, stored_prior.y1, (prior.y1 + prior.y2) * 0.5)
    step = multiplied(offsets, variances)
    centred = _around(x + step.x1 * width, y + step.y1 * height, width * exp(step.x2), height * exp(step.y2))
    shift = _choose(coding == CORNER_SIZE, multiplied(step, Box(width, height, width, height)), step)
    return _choose(coding == CENTER_SIZE, centred, Box(*(a + b for a, b in zip(prior, shift, strict=True))))


@rule
def multiplied(first: Box, second: Box) -> Box:
    return Box(*(a * b for a, b in zip(first, second, strict=True)))


@rule
def divided(box: Box, width: Value, height: Value) -> Box:
    return Box(box.x1 / width, box.y1 / height, box.x2 / width, box.y2 / height)


@rule
def swapped_if(condition: Value, box: Box) -> Box:
    return _choose(condition, Box(box.y1, box.x1, box.y2, box.x2), box)


@rule
def clipped_if(condition: Value, box: Box) -> Box:
    """`box` clamped to the unit square; NaN stays NaN."""
    return _choose(condition, Box(*(minimum(1.0, maximum(0.0, edge)) for edge in box)), box)


@rule
def reported(box: Box) -> Box:
    return Box(*(canonical(float32(edge)) for edge in box))


@rule
def to_image_coordinate(coordinate: Value, padding: Value, scale: Value, size: Value) -> Value:
    """Undo a letterbox along one direction."""
    return canonical(minimum(size, maximum(0.0, (coordinate - padding) / scale)))


def _extent(low: Value, high: Value, other_low: Value, other_high: Value) -> Value:
    return minimum(high, other_high) - maximum(low, other_low)


@rule
def intersects(a: Box, b: Box) -> Value:
    """True wherever `iou` may be above 0, at a fraction of its cost."""
    return (a.x1 < b.x2) & (b.x1 < a.x2) & (a.y1 < b.y2) & (b.y1 < a.y2)


@rule
def has_area(box: Box) -> Value:
    """False only for boxes that overlap nothing."""
    return (box.x1 < box.x2) & (box.y1 < box.y2)


@rule
def area(box: Box) -> Value:
    return (box.x2 - box.x1) * (box.y2 - box.y1)


@rule
def share_for(threshold: Value) -> Value:
    """An IoU above `threshold` needs an intersection of at least this share of the two areas' sum."""
    return threshold / (1.0 + threshold) * 0.999


@rule
def may_exceed(a: Box, b: Box, areas: Value, share: Value) -> Value:
    """True wherever `iou` is above the threshold behind `share`, and seldom elsewhere. It needs no division."""
    width = _extent(a.x1, a.x2, b.x1, b.x2)
    return (width > 0.0) & (width * _extent(a.y1, a.y2, b.y1, b.y2) >= areas * share)


@rule
def least_cover(box: Box, threshold: Value) -> Value:
    """A box with an IoU above `threshold` covers this share of the width and of the height. 0 if that rounds badly."""
    return select(area(box) * threshold > 1e-30, threshold * 0.999, 0.0)


@rule
def core_of(box: Box, threshold: Value) -> Box:
    """Edges moved inwards, maybe past each other, so far that any box with an IoU above `threshold` `touches` them."""
    share = least_cover(box, threshold)
    across, down = (box.x2 - box.x1) * share, (box.y2 - box.y1) * share
    return Box(box.x1 + across, box.y1 + down, box.x2 - across, box.y2 - down)


@rule
def touches(a: Box, b: Box) -> Value:
    return (a.x1 <= b.x2) & (b.x1 <= a.x2) & (a.y1 <= b.y2) & (b.y1 <= a.y2)


@rule
def iou(a: Box, b: Box) -> Value:
    """Intersection over union, by one rounded division. Empty, inverted and NaN boxes give 0."""
    width, height = _extent(a.x1, a.x2, b.x1, b.x2), _extent(a.y1, a.y2, b.y1, b.y2)
    common = width * height
    ratio = common / (area(a) + area(b) - common)
    return select((width > 0.0) & (height > 0.0) & (ratio > 0.0), ratio, like(ratio, 0.0))


@rule
def still_adapting(threshold: Value, eta: Value) -> Value:
    """Whether keeping one more box of a class changes that class's IoU threshold."""
    return (eta < 1.0) & (threshold > 0.5)


@rule
def adapted(threshold: Value, eta: Value) -> Value:
    return select(still_adapting(threshold, eta), threshold * eta, threshold)
