"""The rules give the same bits as CPU scalars, as CPU vectors and on GPUs, and those bits are right."""

import functools
import itertools

import ml_dtypes
import numpy as np
import pytest
from backends import backend
from numpy.testing import assert_allclose, assert_array_equal
from small_kernels import LANES, assert_identical, evaluate, mixed_values, special_values

from shortlist.dtypes import DTYPES
from shortlist.language import float32, int32, int64
from shortlist.rules import activations, boxes, indices, numbers, order, scores
from shortlist.rules.boxes import Box

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about the special values.

ROWS = 2**16
ORDERS = list(itertools.product((True, False), repeat=2))
SCORINGS = list(itertools.product((None, scores.FACTOR, scores.GATE), (None, "sigmoid", "softmax")))
FORMS = boxes.CORNERS, boxes.CORNER_AND_SIZE, boxes.CENTRE_AND_SIZE


def number_columns(rng):
    """Bits of each width. Those of 8 and 16 hold every pattern."""
    every = np.arange(ROWS)
    wide = [
        np.concatenate([mixed_values(rng, f"{kind}{size}", ROWS // 2).view(f"i{size}") for kind in "fi"])
        for size in (4, 8)
    ]
    return [every.astype(np.int8), every.astype(np.int16), *wide]


def number_rules(*widths):
    results = {}
    for name, dtype in DTYPES.items():
        bits = widths[dtype.itemsize.bit_length() - 1]
        results["value", name] = numbers.canonical(numbers.real_value(bits, name, float32(0.3), float32(5)))
        for largest, nan_wins in ORDERS:
            ranking = order.order_for(dtype, largest=largest, nan_wins=nan_wins)
            ranking = order.Order(*map(int64, ranking[:3]), ranking.FLOATING)
            key = results["key", name, largest, nan_wins] = order.order_key(bits, ranking)
            element, is_known = order.element_of(key, ranking)
            results["element", name, largest, nan_wins] = element
            if dtype.kind == "f":
                results["is_known", name, largest, nan_wins] = is_known
    results["score_key"] = order.score_key(results["value", "float32"])
    results["score_of"] = numbers.canonical(order.score_of(results["score_key"]))
    return results


def activation_columns(rng):
    x = np.concatenate([rng.uniform(-105, 90, ROWS * 3 // 4).astype(np.float32), mixed_values(rng, "f4", ROWS // 4)])
    # A peak a few steps above its logit is where an exp that is not monotonic would show.
    near = (x.view(np.int32) + np.where(x < 0, -1, 1) * rng.integers(4, size=ROWS)).astype(np.int32).view(np.float32)
    peak = np.fmax(x, np.where(rng.random(ROWS) < 0.7, near, mixed_values(rng, "f4", ROWS)))
    top = np.fmax(peak, peak + rng.choice(np.float32([0, 0.3, 20]), ROWS))
    total = rng.choice(np.float32([1, 1.0000001, 2.7, 900]), ROWS)
    return [x, peak, top, total, mixed_values(rng, "f4", ROWS)]


def activation_rules(x, peak, top, total, objectness):
    term = activations.softmax_term(x, top)
    results = {
        "exp": numbers.canonical(activations.exp(x)),
        "sigmoid": numbers.canonical(activations.sigmoid(x)),
        "term": term,
        "total": activations.softmax_total(term * 1001),
    }
    for role, activation in SCORINGS:
        weight = scores.anchor_weight(objectness, float32(0.5), role, activation)
        score = scores.weighted(activations.activate(x, top, total, activation), weight, role)
        results["score", role, activation] = numbers.canonical(score)
        for name, known_total in ("known", total), ("unknown", float32(1)):
            lowest = order.score_key(score)  # The highest threshold that this score still reaches.
            results[name, role, activation] = scores.may_pass(peak, top, known_total, weight, lowest, role, activation)
    return results


def box_columns(rng):
    """Two boxes and a threshold. The first half of the rows are ordinary; the rest are of any scale, or special."""
    corner, size = rng.uniform(0, 2, (2, 2, ROWS)), rng.uniform(0.5, 3, (2, 2, ROWS))
    edges = np.concatenate([corner, corner + size], axis=1).reshape(8, ROWS)
    edges[:, ROWS // 2 :] *= 10.0 ** rng.integers(-24, 21, ROWS // 2)
    edges = edges.astype(np.float32)
    tail = edges[:, -ROWS // 4 :]
    np.copyto(tail, rng.choice(special_values("f4"), tail.shape), where=rng.random(tail.shape) < 0.2)
    overlap = plain_iou(edges[:4], edges[4:])
    just_under = np.nextafter(overlap, np.float32(0))
    return [*edges, np.where(rng.random(ROWS) < 0.5, just_under, rng.choice(np.float32([0, 0.3, 0.5, 1]), ROWS))]


def box_rules(*values):
    a, b, threshold = Box(*values[:4]), Box(*values[4:8]), values[8]
    results = {
        "iou": boxes.iou(a, b),
        "intersects": boxes.intersects(a, b),
        "may_exceed": boxes.may_exceed(a, b, boxes.area(a) + boxes.area(b), boxes.share_for(threshold)),
        "touches_core": boxes.touches(boxes.core_of(a, threshold), b),
        "adapted": boxes.adapted(threshold, float32(0.9)),
        "to_image": boxes.to_image_coordinate(a.x1, float32(0.5), float32(0.3), float32(4)),
    }
    made = {("corners", form): boxes.to_corners(a, int32(form)) for form in FORMS}
    for form, coding in itertools.product(FORMS, (boxes.CORNER, boxes.CENTER_SIZE, boxes.CORNER_SIZE)):
        variances = Box(*map(float32, (0.1, 0.1, 0.2, 0.2)))
        made["decoded", form, coding] = boxes.decode(a, variances, b, int32(form), int32(coding))
    return results | {(*name, at): edge for name, box in made.items() for at, edge in enumerate(boxes.reported(box))}


def index_columns(rng):
    return [mixed_values(rng, "i8", 1024), mixed_values(rng, "u8", 1024), rng.choice([1, 2, 7, 2**40 + 1], 1024)]


def index_rules(signed, unsigned, bound):
    return {
        (rule, column): rule(index, bound)
        for rule in (indices.in_range, indices.clipped, indices.wrapped)
        for column, index in enumerate((signed, unsigned))
    }


FAMILIES = {
    "numbers": (number_columns, number_rules),
    "activations": (activation_columns, activation_rules),
    "boxes": (box_columns, box_rules),
    "indices": (index_columns, index_rules),
}


@functools.cache
def as_scalars(family):
    make_columns, rules = FAMILIES[family]
    columns = make_columns(np.random.default_rng(0))
    return columns, evaluate(backend("cpu"), rules, columns)


def plain_iou(a, b):
    width, height = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    common = width * height
    ratio = common / (np.prod(a[2:] - a[:2], axis=0) + np.prod(b[2:] - b[:2], axis=0) - common)
    return np.where((width > 0) & (height > 0) & (ratio > 0), ratio, 0)


def plain_corners(box, form):
    if form == boxes.CENTRE_AND_SIZE:
        return np.concatenate([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2])
    return box if form == boxes.CORNERS else np.concatenate([box[:2], box[:2] + box[2:]])


def elements_of(name):
    """The column of bits that a dtype reads, and the numbers that they stand for."""
    bits = as_scalars("numbers")[0][DTYPES[name].itemsize.bit_length() - 1]
    elements = bits.view({"bfloat16": ml_dtypes.bfloat16, "bool": np.uint8}.get(name, name))
    return bits, elements.astype(np.float32) if name in ("float16", "bfloat16") else elements


@pytest.mark.parametrize("family", FAMILIES)
def test_vectors_and_gpus_give_the_bits_of_cpu_scalars(device, family):
    columns, expected = as_scalars(family)
    actual = evaluate(device, FAMILIES[family][1], columns, lanes=LANES if device.name == "cpu" else 0)
    for name in expected:
        assert_identical(actual[name], expected[name], name, any_nan=False)


@pytest.mark.parametrize("name", DTYPES)
def test_keys_rank_as_the_elements_do(name):
    results, (bits, elements) = as_scalars("numbers")[1], elements_of(name)
    is_nan = elements != elements
    ranks = np.unique(elements, return_inverse=True)[1]
    for largest, nan_wins in ORDERS:
        expected = np.where(is_nan, ROWS if nan_wins else -ROWS, ranks if largest else -ranks)
        keys = results["key", name, largest, nan_wins]
        assert_array_equal(np.unique(keys, return_inverse=True)[1], np.unique(expected, return_inverse=True)[1])
        is_known = results.get(("is_known", name, largest, nan_wins), np.ones(ROWS, bool))
        assert_array_equal(is_known, ~is_nan & (elements != 0) if DTYPES[name].kind == "f" else True)
        assert_array_equal(results["element", name, largest, nan_wins][is_known], bits[is_known])


@pytest.mark.parametrize("name", DTYPES)
def test_bits_are_read_as_the_number_they_stand_for(name):
    expected = elements_of(name)[1]
    if DTYPES[name].kind != "f":
        expected = (expected.astype(np.float32) - 5) * np.float32(0.3)
    expected = np.where(np.isnan(expected), np.nan, expected)
    assert_identical(as_scalars("numbers")[1]["value", name], expected, name, any_nan=False)


def test_a_score_key_gives_its_score_back_and_puts_nan_last():
    results, score = as_scalars("numbers")[1], elements_of("float32")[1]
    assert_array_equal(results["score_of"][~np.isnan(score)], score[~np.isnan(score)])
    assert_array_equal(results["score_key"] == int32.min, np.isnan(score))


def test_exp_is_within_one_and_a_half_ulp():
    (x, *_), results = as_scalars("activations")
    exact = np.exp(x.astype(np.float64))
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    assert_array_equal(results["exp"][~finite], rounded[~finite])
    assert np.max(np.abs(results["exp"] - exact)[finite] / np.spacing(rounded[finite])) <= 1.5
    assert set(results["exp"][x == 0]) == {1}


def test_sigmoid_and_softmax_terms_are_close_to_exact():
    (x, _, top, *_), results = as_scalars("activations")
    assert_allclose(results["sigmoid"], 1 / (1 + np.exp(-x.astype(np.float64))), rtol=3e-7, atol=1e-38)
    term = np.nan_to_num(np.exp((x - top).astype(np.float64)))
    assert_allclose(results["term"], term * 2**40, rtol=2e-7, atol=1)
    assert_allclose(results["total"], results["term"] * 1001 / 2**40, rtol=1e-7)


@pytest.mark.parametrize("total", ["known", "unknown"])
@pytest.mark.parametrize(("role", "activation"), SCORINGS)
def test_may_pass_never_rejects_a_score_that_passes(role, activation, total):
    columns, results = as_scalars("activations")
    missed = ~np.isnan(results["score", role, activation]) & ~results[total, role, activation]
    assert not missed.any(), np.stack(columns, axis=1)[missed][:5]


def test_iou_is_the_plain_formula_in_float32():
    columns, results = as_scalars("boxes")
    assert_identical(results["iou"], plain_iou(np.array(columns[:4]), np.array(columns[4:8])), "iou", any_nan=False)


def test_the_cheap_overlap_tests_reject_only_what_iou_rejects():
    columns, results = as_scalars("boxes")
    overlap, threshold = results["iou"], columns[8]
    is_near = results["may_exceed"] & results["touches_core"]
    missed = ((overlap > threshold) & ~is_near) | ((overlap > 0) & ~results["intersects"])
    assert not missed.any(), (missed.sum(), np.stack(columns, axis=1)[missed][:5])
    assert not (results["may_exceed"] & (overlap < 0.99 * threshold))[: ROWS // 2].any()
    assert (results["intersects"] & ~results["touches_core"]).any()


@pytest.mark.parametrize("form", FORMS)
def test_box_formats_and_codings_follow_their_formulas(form):
    columns, results = as_scalars("boxes")
    offsets, stored = np.array(columns[:8], np.float64)[:, : ROWS // 2].reshape(2, 4, -1)
    prior, step = plain_corners(stored, form), offsets * [[0.1], [0.1], [0.2], [0.2]]
    centre, size = (prior[:2] + prior[2:]) / 2, prior[2:] - prior[:2]
    centred = np.concatenate([centre + step[:2] * size, size * np.exp(step[2:])])
    expected = {
        ("corners", form): plain_corners(offsets, form),
        ("decoded", form, boxes.CORNER): prior + step,
        ("decoded", form, boxes.CORNER_SIZE): prior + step * np.tile(size, (2, 1)),
        ("decoded", form, boxes.CENTER_SIZE): plain_corners(centred, boxes.CENTRE_AND_SIZE),
    }
    for name, box in expected.items():
        assert_allclose([results[*name, at][: ROWS // 2] for at in range(4)], box, atol=4e-6, err_msg=str(name))


@pytest.mark.parametrize("column", [0, 1], ids=["int64", "uint64"])
def test_index_rules_agree_with_python_integers(column):
    columns, results = as_scalars("indices")
    pairs = list(zip(columns[column].tolist(), columns[2].tolist(), strict=True))
    assert results[indices.in_range, column].tolist() == [-n <= index < n for index, n in pairs]
    assert results[indices.clipped, column].tolist() == [min(max(index, -n), n - 1) % n for index, n in pairs]
    assert results[indices.wrapped, column].tolist() == [index % n for index, n in pairs]
