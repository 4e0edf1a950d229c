"""Named patterns of data that selection kernels tend to get wrong, in every dtype."""

import ml_dtypes
import numpy as np
import pytest

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]


def skip_if_slow_to_compile(device, dtype, kept=("float32",)):
    if device.compiles_slowly and dtype not in kept:
        pytest.skip(f"an emulated GPU compiles too slowly for every dtype; it runs {', '.join(kept)}")


def _from_bits(bits, dtype):
    return np.asarray(bits, f"u{np.dtype(dtype).itemsize}").view(dtype)


def _ends(dtype):
    """The least value, its neighbour, the greatest value's neighbour, and the greatest."""
    if dtype == "bool":
        return np.array([False, False, True, True])
    if dtype in FLOATS:
        return np.array([-np.inf, ml_dtypes.finfo(dtype).min, ml_dtypes.finfo(dtype).max, np.inf], dtype)
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)


def any_bits(rng, shape, dtype):
    """Every bit pattern is as likely, so floats include subnormals and NaNs of any payload."""
    if dtype == "bool":
        return rng.integers(0, 2, shape, np.bool_)
    size = np.dtype(dtype).itemsize
    return _from_bits(rng.integers(0, 1 << 8 * size, shape, f"u{size}"), dtype)


def random(rng, shape, dtype):
    return rng.standard_normal(shape).astype(dtype) if dtype in FLOATS else any_bits(rng, shape, dtype)


def ascending(rng, shape, dtype):
    return np.sort(random(rng, shape, dtype))


def descending(rng, shape, dtype):
    return ascending(rng, shape, dtype)[..., ::-1]


def constant(rng, shape, dtype):
    return np.ones(shape, dtype)


def few_values(rng, shape, dtype):
    return rng.choice(random(rng, 3, dtype), shape)


def all_lowest(rng, shape, dtype):
    """Equal to the value that a kernel might start from or pad with."""
    return np.full(shape, _ends(dtype)[0])


def all_highest(rng, shape, dtype):
    return np.full(shape, _ends(dtype)[-1])


def _sprinkled(rng, x, values):
    """`x` with about three elements of each row replaced."""
    return np.where(rng.random(x.shape) < min(0.4, 3 / x.shape[-1]), rng.choice(values, x.shape), x)


def masked(rng, shape, dtype):
    """Nearly all -inf, as after a grammar has ruled out most tokens."""
    return _sprinkled(rng, all_lowest(rng, shape, dtype), random(rng, 8, dtype))


def extremes(rng, shape, dtype):
    return _sprinkled(rng, random(rng, shape, dtype), _ends(dtype))


def _nans(dtype):
    """Quiet, signalling and all-ones NaNs of both signs."""
    size = np.dtype(dtype).itemsize
    sign, infinity, quiet = 1 << 8 * size - 1, *np.array([np.inf, np.nan], dtype).view(f"u{size}").tolist()
    return _from_bits([bits | negative for bits in (quiet, infinity + 1, sign - 1) for negative in (0, sign)], dtype)


def some_nans(rng, shape, dtype):
    return _sprinkled(rng, extremes(rng, shape, dtype), _nans(dtype) if dtype in FLOATS else _ends(dtype))


def all_nans(rng, shape, dtype):
    return rng.choice(_nans(dtype) if dtype in FLOATS else _ends(dtype), shape)


def signed_zeros(rng, shape, dtype):
    return rng.choice(np.array([0.0, -0.0]).astype(dtype), shape)


def crowded(rng, shape, dtype):
    """Values that differ in their last bits only, so that they share a radix bucket."""
    if dtype == "bool":
        return any_bits(rng, shape, dtype)
    bits = f"u{np.dtype(dtype).itemsize}"
    return _from_bits(constant(rng, shape, dtype).view(bits) + rng.integers(0, 100, shape, bits), dtype)


def winners_at_the_ends(rng, shape, dtype):
    x = random(rng, shape, dtype)
    x[..., 0], x[..., -1] = rng.permutation(_ends(dtype)[[0, -1]])
    return x


def periodic(rng, shape, dtype):
    """The best values lie a power of two apart, so that they all fall to one lane."""
    x = ascending(rng, shape, dtype)
    positions = np.argsort(np.arange(shape[-1]) % 64, kind="stable")
    return x[..., np.argsort(positions)]


PATTERNS = (
    random,
    any_bits,
    ascending,
    descending,
    constant,
    few_values,
    all_lowest,
    all_highest,
    masked,
    extremes,
    some_nans,
    all_nans,
    signed_zeros,
    crowded,
    winners_at_the_ends,
    periodic,
)


def batches_of_patterns(rng, rows, n, dtype, patterns=PATTERNS):
    """[rows, n] arrays. Counting through all of them, row i has pattern i modulo their number."""
    batches = -(-len(patterns) // rows)
    each = -(-batches * rows // len(patterns))
    interleaved = np.stack([pattern(rng, (each, n), dtype) for pattern in patterns], axis=1).reshape(-1, n)
    return interleaved[: batches * rows].reshape(batches, rows, n)
