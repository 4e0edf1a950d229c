"""A quick verdict on overlap, with no division. What it leaves in doubt, `iou` decides.

An IoU is above t if the intersection exceeds t / (1 + t) of the two areas' sum. A rival's excess is the intersection
less the rival's share, so only the highest excess of many rivals needs comparing with the candidate's share.
"""

from ...language import Value, bitcast, integer_type, like, maximum, minimum, rule, select
from ...rules.boxes import Box, area

_INFINITY = float("inf")


@rule
def share_at(threshold: Value) -> Value:
    return threshold / (1.0 + threshold)


@rule
def area_as_rival(box: Box) -> Value:
    """Infinite for an empty, inverted or NaN box, which suppresses nothing."""
    return select(area(box) > 0.0, area(box), _INFINITY)


@rule
def rounds_well(box: Box, threshold: Value) -> Value:
    """Whether an IoU with this box that is near the threshold is safe from overflow and underflow."""
    return (area(box) > 1e-25) & (area(box) < 1e30) & (threshold > 1e-3)


@rule
def doubt_about(box: Box, threshold: Value) -> Value:
    """How near to the box's share an excess must be for rounding to matter. Its errors are under a third of this."""
    return select(rounds_well(box, threshold), area(box) * 1e-5, _INFINITY)


def _higher(number: Value, not_negative: Value) -> Value:
    """By their bits, since the integer units would otherwise be idle. A NaN may win, and then leaves a doubt."""
    word = integer_type(number.type.bytes)
    return bitcast(maximum(bitcast(number, word), bitcast(not_negative, word)), number.type)


@rule
def raised_excess(excess: Value, box: Box, rival: Box, rival_share: Value, is_rival: Value) -> Value:
    """`excess` starts from 0."""
    width = _higher(minimum(box.x2, rival.x2) - maximum(box.x1, rival.x1), like(excess, 0.0))
    height = minimum(box.y2, rival.y2) - maximum(box.y1, rival.y1)
    return _higher(width * height - select(is_rival, rival_share, _INFINITY), excess)
