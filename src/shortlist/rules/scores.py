"""How objectness and class scores combine, and the cheap test that rules out most anchors."""

from ..language import Value, maximum, rule, select
from .activations import activate, sigmoid
from .order import score_key

# Objectness either multiplies the class scores or, in RefineDet, zeroes them when it is under a gate.
FACTOR, GATE = "factor", "gate"


@rule
def anchor_weight(objectness: Value, gate: Value, ROLE: str | None, ACTIVATION: str | None) -> Value:
    if ROLE == GATE:
        return select(objectness < gate, 0.0, objectness.type(1.0))
    return sigmoid(objectness) if ROLE == FACTOR and ACTIVATION else objectness


@rule
def weighted(score: Value, weight: Value, ROLE: str | None) -> Value:
    if ROLE == GATE:
        return select(weight == 0.0, 0.0, score)
    return weight * score if ROLE == FACTOR else score


@rule
def may_pass(
    peak: Value, top: Value, total: Value, weight: Value, lowest: Value, ROLE: str | None, ACTIVATION: str | None
) -> Value:
    """False only if no logit up to `peak` reaches the key `lowest`. An unknown softmax `total` may be given as 1."""
    ceiling = activate(peak, top, total, ACTIVATION)
    if ACTIVATION:
        ceiling = ceiling * 1.00001 + 1e-37  # Rounding keeps exp from being quite monotonic.
    ceiling = weighted(ceiling, weight, ROLE)
    passes = (score_key(ceiling) >= lowest) | (ceiling != ceiling)
    return passes | (maximum(0.0, weight) != weight) if ROLE == FACTOR else passes  # A negative factor reverses order.
