"""The tuner may pick any of a kernel's settings, so each must give the oracle's result."""

import functools

import detection_oracles as oracles
import numpy as np
import pytest
from detection_checks import assert_same, expected_detections
from detection_scenes import make_head, make_ssd

import shortlist as sl
from shortlist.ops.nms import Suppression
from shortlist.ops.pipeline import Detection
from shortlist.planning import registry


@pytest.fixture
def check_each_setting(device, monkeypatch):
    def check(problem, expected, op, *args, **options):
        for kernel in registry.kernels_for(problem, device.device):
            for settings in kernel.variants():
                fixed = kernel._replace(build=functools.partial(kernel.build, **settings))
                with monkeypatch.context() as patch:
                    patch.setattr(registry, "kernels_for", lambda problem, device, fixed=fixed: [fixed])
                    result = device.run(op, *args, kernel=kernel.name, **options)
                assert_same(result, expected, f"{kernel.name} with {settings}")

    return check


@pytest.mark.parametrize("eta", [1, 0.999])
def test_nms(check_each_setting, eta):
    boxes, scores = make_head(np.random.default_rng(0), 1, 9000, 1, pattern="few_values")
    arguments, options = (boxes[0], scores[0, :, 0], 0.6), {"classes": np.arange(9000) % 3, "eta": eta}
    check_each_setting(Suppression, oracles.nms(*arguments, **options), sl.nms, *arguments, **options)


@pytest.mark.parametrize("options", [{}, {"multi_label": True, "max_per_class": 90, "max_detections": 1500}], ids=str)
def test_detect(check_each_setting, options):
    boxes, scores = make_head(np.random.default_rng(0), 2, 1300, 19, pattern="sparse")
    expected = expected_detections(boxes, scores, score_threshold=0.01, **options)
    check_each_setting(Detection, expected, sl.detect, boxes, scores, score_threshold=0.01, **options)


def test_detection_output(check_each_setting):
    inputs = make_ssd(np.random.default_rng(0), 2, 300, 17)
    options = {"nms_threshold": 0.7, "eta": 0.99, "top_k": 150, "keep_top_k": 600}
    check_each_setting(Detection, oracles.detection_output(*inputs, **options), sl.detection_output, *inputs, **options)
