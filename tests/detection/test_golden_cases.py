"""Results recorded from OpenVINO and OpenCV; see golden/README.md."""

import json
from pathlib import Path

import detection_oracles as oracles
import numpy as np
import pytest
from detection_checks import results_by_kernel
from numpy.testing import assert_allclose, assert_array_equal

import shortlist as sl

GOLDEN = Path(__file__).parent / "golden"


def golden_cases(*stems):
    cases = []
    for stem in stems:
        with np.load(GOLDEN / f"{stem}.npz") as store:
            for case in json.loads((GOLDEN / f"{stem}.json").read_text())["cases"]:
                inputs = [store[f"{case['name']}/{name}"] for name in case.get("inputs", ())]
                cases.append(pytest.param(case, inputs, store[f"{case['name']}/expected"], id=case["name"]))
    return pytest.mark.parametrize(("case", "inputs", "expected"), cases)


each_detection_case = golden_cases("detection_output", "detection_output_edges")


def assert_matches(rows, expected, capacity):
    expected = oracles.padded_rows(expected, capacity)
    assert_array_equal(rows[..., :3], expected[..., :3], strict=True)
    assert_allclose(rows[..., 3:], expected[..., 3:], rtol=0, atol=1e-5)


@each_detection_case
def test_detection_output_gives_the_recorded_rows(device, case, inputs, expected):
    for rows in results_by_kernel(device, sl.detection_output, *inputs, **case["attrs"]).values():
        assert_matches(rows, expected, case["capacity"])


@each_detection_case
def test_the_oracle_gives_the_recorded_rows(case, inputs, expected):
    attributes = {name: value for name, value in case["attrs"].items() if name != "num_classes"}
    assert_matches(oracles.detection_output(*inputs, **attributes), expected, case["capacity"])


@golden_cases("prior_box")
def test_prior_boxes_gives_the_recorded_boxes(case, inputs, expected):
    priors = sl.prior_boxes(case["output_size"], case["image_size"], **case["attrs"])
    assert_allclose(priors, expected, rtol=0, atol=1e-5, strict=True)
