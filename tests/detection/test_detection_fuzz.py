"""Random calls against the oracles. Case N is the same in every run; `--fuzz-cases` sets how many there are.

Long lists keep the oracle busy, so they run a tenth as many.
"""

import numpy as np
import pytest
from detection_checks import check_detect, check_detection_output, check_nms
from detection_scenes import (
    BFLOAT16,
    BOX_FORMATS,
    CODINGS,
    LAYOUTS,
    SCENES,
    SCORE_PATTERNS,
    in_format,
    laid_out,
    make_boxes,
    make_scores,
    make_ssd,
    stored_as,
)

import shortlist as sl

QUICK_CASES = 60


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.is_quick = seed < QUICK_CASES

    def pick(self, choices):
        return list(choices)[self.rng.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def size(self, most):
        """From 1 to `most`, with as many small sizes as large ones."""
        return int((most + 1) ** self.rng.random())

    def limit(self, most, unlimited=None):
        return unlimited if self.chance() else self.size(most + 1) - 1

    def iou_threshold(self):
        return self.pick([0, 1, 0.5, 1 / 3, 0.25, 1e-4, self.rng.random(), self.rng.random()])

    def score_threshold(self):
        return self.pick([-np.inf, -1, 0, 0.25, 0.5, self.rng.random()])

    def eta(self):
        return self.pick([1, 1, 0.999, self.rng.uniform(0.3, 1)])

    def boxes(self, box_format, *shape):
        return in_format(make_boxes(self.rng, self.pick(SCENES), *shape), box_format)

    def scores(self, *shape):
        return make_scores(self.rng, self.pick(SCORE_PATTERNS), *shape)

    def view(self, array):
        return laid_out(array, self.pick(LAYOUTS)) if self.chance() else array


def fuzz_nms(device, dice):
    count, box_format = dice.size(3000), dice.pick(BOX_FORMATS)
    dtype = dice.pick(["float32"] * 5 + ["float16", BFLOAT16, "float64"])
    boxes, scores = (
        dice.view(stored_as(array, dtype)) for array in (dice.boxes(box_format, count), dice.scores(count))
    )
    has_classes = dtype == "float32" and dice.chance(0.7)
    check_nms(
        device,
        boxes,
        scores,
        dice.iou_threshold(),
        classes=dice.view(dice.rng.integers(-1, dice.size(100), count)) if has_classes else None,
        score_threshold=dice.score_threshold() if dice.chance() else None,
        max_candidates=dice.limit(4 * count),
        max_detections=dice.limit(2 * count),
        box_format=box_format,
        eta=dice.eta(),
    )


def fuzz_long_nms(device, dice):
    """Scenes of many scales, side by side or on top of each other, so that a grid has work at several levels."""
    scenes, unit = [], dice.pick([1, 1, 1e-3, 1e-6, 1e4])
    while sum(map(len, scenes)) < 5000:
        scale, shift = 4 ** dice.rng.uniform(-2, 2), dice.rng.normal(0, dice.pick([0, 1e3, 1e5]), 2)
        scenes.append((dice.boxes("xyxy", dice.size(4000)) * scale + np.tile(shift, 2)) * unit)
    boxes = stored_as(np.vstack(scenes), dice.pick(["float32"] * 3 + ["float64"]))
    check_nms(
        device,
        boxes,
        stored_as(dice.scores(len(boxes)), boxes.dtype),
        dice.pick([0.05, 0.9, dice.iou_threshold()]),
        classes=dice.rng.integers(dice.size(30), size=len(boxes)) if dice.chance() else None,
        max_detections=dice.pick([None, None, int(dice.rng.integers(1000, 4000))]),
    )


def fuzz_detect(device, dice):
    images, classes, box_format = dice.size(4), dice.size(70), dice.pick(BOX_FORMATS)
    anchors = dice.size(4000 // classes)
    narrow = [("float16", None), (BFLOAT16, "sigmoid"), ("uint8", None), ("int8", "softmax")]
    if device.name == "opencl" and dice.is_quick:
        narrow = [("float32", None)]  # Building their kernels would take far longer than running the cases.
    dtype, activation = dice.pick(
        narrow if dice.chance(0.3) else [("float32", a) for a in (None, "sigmoid", "softmax")]
    )
    shape = (images, anchors) if dice.chance(0.8) else (images, anchors, classes)
    boxes = dice.boxes(box_format, images, np.prod(shape[1:])).reshape(*shape, 4)
    options = {}
    if dtype == "float32" and dice.chance(0.3):
        variances = dice.pick([0.1, (0.1, 0.2, 0.3, 0.4), dice.view(dice.rng.random((anchors, 4), np.float32))])
        options["priors"] = sl.Priors(dice.view(dice.boxes(box_format, anchors)), variances, dice.pick(CODINGS))
        boxes = dice.scores(*shape, 4)
    if dtype == "float32" and activation != "softmax" and dice.chance():
        options["objectness"] = dice.view(dice.scores(images, anchors))
    check_detect(
        device,
        dice.view(stored_as(boxes, dtype)),
        dice.view(stored_as(dice.scores(images, anchors, classes), dtype)),
        box_format=box_format,
        activation=activation,
        background=dice.pick([None, None, 0, -1, dice.size(classes) - 1]),
        score_threshold=dice.score_threshold()
        if dice.chance(0.7)
        else [dice.score_threshold() for _ in range(classes)],
        iou_threshold=dice.iou_threshold() if dice.chance(0.85) else None,
        multi_label=dice.chance(),
        agnostic=dice.chance(),
        only_classes=dice.rng.integers(classes, size=dice.size(classes)).tolist() if dice.chance(0.2) else None,
        max_candidates=dice.limit(4000),
        max_per_class=dice.limit(100),
        max_detections=dice.limit(1000),
        **options,
    )


def fuzz_detection_output(device, dice):
    images, classes = dice.size(4), dice.size(40)
    count = dice.size(2000 // classes)
    flags = "share_location", "variance_encoded_in_target", "normalized", "clip_before_nms", "clip_after_nms"
    attributes = {name: dice.chance() for name in flags}
    attributes |= {
        "input_width": dice.size(640),
        "input_height": dice.size(640),
        "code_type": dice.pick(CODINGS).upper(),
    }
    layout = {"prior_sets": dice.pick([1, images]), "refined": dice.chance(0.3)}
    inputs = make_ssd(dice.rng, images, count, classes, dice.pick(SCORE_PATTERNS), **layout, **attributes)
    if not attributes["normalized"] and dice.chance():
        inputs[2][-1, 0, 5 * dice.rng.integers(count)] = -1
    background = dice.pick([0, 0, -1, dice.size(classes)])
    check_detection_output(
        device,
        *map(dice.view, inputs),
        nms_threshold=dice.iou_threshold(),
        confidence_threshold=dice.score_threshold(),
        objectness_score=dice.score_threshold(),
        eta=dice.eta(),
        top_k=dice.limit(2 * count, -1),
        keep_top_k=dice.limit(1000, -1),
        background_label_id=background,
        decrease_label_id=background == 0 and dice.chance(),
        **attributes,
    )


@pytest.mark.parametrize("fuzz", [fuzz_nms, fuzz_long_nms, fuzz_detect, fuzz_detection_output])
def test_random_calls_agree_with_the_oracle(device, request, fuzz):
    cases = request.config.getoption("fuzz_cases") or QUICK_CASES
    for case in range(0, cases, 10 if fuzz is fuzz_long_nms else 1):
        try:
            fuzz(device, Dice(case))
        except Exception as error:
            error.add_note(f"To repeat it: {fuzz.__name__}(backend({device.name!r}), Dice({case}))")
            raise
