"""Small calls that between them launch every GPU kernel."""

from typing import Any, NamedTuple

import numpy as np

import shortlist as sl


class Call(NamedTuple):
    op: Any
    args: tuple
    options: dict
    gpu_kernel: str | None = None


def small_calls():
    rng = np.random.default_rng(0)

    def scores(*shape, dtype="float32"):
        return rng.random(shape).astype(dtype)

    def boxes(*shape):
        corners = scores(*shape, 2)
        return np.concatenate([corners, corners + 0.05 + scores(*shape, 2) / 4], axis=-1)

    priors = np.stack([boxes(40).ravel(), np.full(160, 0.1, np.float32)])[None]
    return {
        "argmax of tiny rows": Call(sl.argmax, (scores(300, 5), 1), {}, "tiny_rows"),
        "argmax of a long row": Call(sl.argmax, (scores(40_001),), {}, "team_per_row"),
        "topk down columns": Call(sl.topk, (scores(200, 12, dtype="float16"), 3, 0), {}, "columns"),
        "argmax down odd columns": Call(sl.argmax, (scores(20, 27_101), 0), {}, "columns"),
        "argmax down narrow runs": Call(sl.argmax, (scores(7, 700, 3), 1), {}, "columns"),
        "topk by two merges": Call(sl.topk, (scores(16_000, 2, dtype="float16"), 8, 0), {}, "columns"),
        "topk by counting": Call(sl.topk, (scores(25, 53), 30), {}, "counting"),
        "topk by counting down columns": Call(sl.topk, (scores(53, 25), 53, 0), {}, "counting"),
        "topk in registers": Call(sl.topk, (scores(9, 201), 5), {}, "registers"),
        "topk by chunk peaks": Call(sl.topk, (scores(20_001), 50), {}, "chunk_peaks"),
        "topk by peaks of columns": Call(sl.topk, (scores(3001, 5), 40, 0), {}, "chunk_peaks"),
        "topk of whole vectors": Call(sl.topk, (scores(2, 8200, dtype="float16"), 300), {}, "chunk_peaks"),
        "topk by one group": Call(sl.topk, (scores(2, 3001, dtype="float64"), 200), {}, "group_per_row"),
        "topk by merging": Call(sl.topk, (scores(5001), 3000), {}, "merge_sort"),
        "topk of sorted chunks": Call(sl.topk, (scores(9001)[1:], 600), {}, "sorted_chunks"),
        "index_select": Call(sl.index_select, (scores(30, 7), rng.integers(-30, 30, 50)), {}),
        "index_select of bytes": Call(
            sl.index_select, (np.arange(99, dtype=np.uint8), rng.integers(99, size=1031)), {}
        ),
        "flip": Call(sl.flip, (rng.integers(256, size=(5, 33, 3), dtype=np.uint8), 1), {}),
        "transposed index_select": Call(sl.index_select, (scores(70, 45).T, rng.integers(-45, 45, 50)), {}, "tiles"),
        "index_select in rows": Call(
            sl.index_select, (scores(5, 701), rng.integers(-701, 701, 300), 1), {}, "copied_rows"
        ),
        "nms": Call(sl.nms, (boxes(300), scores(300), 0.2), {}),
        "nms with a grid": Call(sl.nms, (boxes(4300), scores(4300), 0.2), {"classes": rng.integers(200, size=4300)}),
        "nms with eta": Call(sl.nms, (boxes(2100), scores(2100), 0.6), {"eta": 0.5}),
        "detect": Call(
            sl.detect,
            (boxes(2, 200), scores(2, 200, 3)),
            {"activation": "softmax", "score_threshold": [0.3, 0.2, 0.35], "max_detections": 50},
        ),
        "detection_output": Call(
            sl.detection_output, (scores(1, 160), scores(1, 120), priors), {"nms_threshold": 0.4, "top_k": 10}
        ),
    }
