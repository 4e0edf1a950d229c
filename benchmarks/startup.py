"""Times in new processes: the import, and the first result with an empty cache and then with a filled one."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

from .case import is_wanted
from .results import Results, Row, isolated

_TIMED = """
import time
import numpy as np
x = np.zeros((1, 84, 8400), np.float32)
x[0, :5, 7] = 9, 9, 4, 4, 10
{to_device}
start = time.perf_counter()
import shortlist as sl
{statement}
print(time.perf_counter() - start)
"""
# The model that made x would have started CUDA already.
_TO_DEVICE = "import torch; x = torch.from_numpy(x).to({device!r}); x[0, 0, 0].item()"
_SSD = "x[:, :4].reshape(1, -1), x[:, 4:6].reshape(1, -1), x[:, 6:14].reshape(1, 2, -1)"
_FIRST_RESULTS = (
    ("argmax", "sl.argmax(x, -1)[0, 4].item() == 7", 4000),
    ("topk", "sl.topk(x, 50).indices[0, 4, 0].item() == 7", 4000),
    ("nms", "sl.nms(x[0, :4].T, x[0, 4], 0.5)[0].item() == 7", 12000),
    ("detection", "sl.heads.yolov8(x).indices[0, 0].item() == 7", 12000),
    ("detection_output", f"sl.detection_output({_SSD}, nms_threshold=0.5, top_k=100)[0, 0, 0, 2].item() == 10", 12000),
)
_IMPORT_MS, _WARM_MS, _COLD_GPU_MS = 50, 1000, 1000


def _milliseconds(statement: str, cache: str, device: str) -> float:
    """From when the input is ready, so it includes our import."""
    to_device = "" if device == "cpu" else _TO_DEVICE.format(device=device)
    command = [sys.executable, "-c", _TIMED.format(to_device=to_device, statement=statement)]
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    settings = {"SHORTLIST_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    settings["CUDA_CACHE_PATH"] = os.path.join(cache, "driver")  # NVRTC has a cache of its own.
    process = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr[-500:])
    return float(process.stdout) * 1e3


def run(options: argparse.Namespace, results: Results) -> None:
    def measure(name: str, statement: str, target: float, cache: str, warm: bool) -> None:
        row = Row(name, "startup", unit="ms", target=target)
        if not is_wanted(name, options.only):
            return
        with isolated(row):
            if warm and not os.listdir(cache):
                _milliseconds(statement, cache, options.device)
            row.ours = statistics.median(
                _milliseconds(statement, cache, options.device) for _ in range(5 if warm else 1)
            )
        results.add(row)

    with tempfile.TemporaryDirectory() as cache:
        measure("import, after NumPy's", "", _IMPORT_MS, cache, warm=True)
    for operator, expression, cold_ms in _FIRST_RESULTS:
        cold_ms = cold_ms if options.device == "cpu" else _COLD_GPU_MS
        statement = f"assert {expression}, 'WRONG RESULT'"
        with tempfile.TemporaryDirectory() as cache:
            measure(f"first {operator}, cold cache", statement, cold_ms, cache, warm=False)
            measure(f"first {operator}, warm cache", statement, _WARM_MS, cache, warm=True)
