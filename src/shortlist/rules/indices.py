"""What a gather does with an index."""

from ..language import Value, int64, integer_type, like, maximum, minimum, rule, select, uint64

# "raise" is a check before the gather, which then clips. ZERO fills the slots of negative indices with zeros.
CLIP, WRAP, ZERO = range(3)


def _signed(index: Value) -> Value:
    return int64(minimum(index, int64.max) if index.type is uint64 else index)


@rule
def in_range(index: Value, bound: Value) -> Value:
    return (_signed(index) >= -bound) & (_signed(index) < bound)


@rule
def clipped(index: Value, bound: Value) -> Value:
    """The nearest position on the axis, with negative indices counting from its end."""
    index = _signed(index)
    return minimum(maximum(select(index < 0, index + bound, index), 0), bound - 1)


@rule
def wrapped(index: Value, bound: Value) -> Value:
    return int64(index % uint64(bound)) if index.type is uint64 else int64(index) % bound


@rule
def divide(position: Value, size: Value) -> tuple[Value, Value]:
    """Quotient and remainder of two numbers that are not negative, which spares the work on signs."""
    UNSIGNED = integer_type(position.type.bytes, signed=False)
    quotient = like(position, UNSIGNED(position) // UNSIGNED(size))
    return quotient, position - quotient * size
