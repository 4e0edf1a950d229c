"""Run every GPU kernel on small inputs and compare with the CPU, so that a checker of memory and races can watch.

PYOPENCL_BUILD_OPTIONS=-cl-opt-disable oclgrind --data-races python scripts/check_kernels.py opencl
compute-sanitizer --tool racecheck python scripts/check_kernels.py cuda

Oclgrind needs that option because it lacks instructions that the optimiser brings in. With its
--uninitialized, name one call at a time with --only: a call that is clean alone may be reported after another.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from backends import backend
from language.small_calls import Call, small_calls

import shortlist as sl
from shortlist.gpu import opencl


def find_device(name, as_reported=opencl.find_device):
    """Oclgrind does not promise exact division, so the detection kernels would decline it. Results are compared."""
    device = as_reported(name)
    return device._replace(exact_division=True) if "Oclgrind" in device.model else device


def to_image(*found):
    return sl.Detections(*found).to_image((64, 64), [(30, 50), (90, 20)])


def main():
    calls = small_calls()
    calls["to_image"] = Call(to_image, tuple(sl.detect(*calls["detect"].args)), {})
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["opencl", "cuda"])
    parser.add_argument("--only", nargs="+", choices=calls, default=list(calls), metavar="CALL")
    arguments = parser.parse_args()
    if reason := sl.unavailable_backends().get(arguments.device):
        parser.error(reason)
    opencl.find_device = find_device
    for name in arguments.only:
        op, args, options, gpu_kernel = calls[name]
        print(name, flush=True)
        actual = backend(arguments.device).run(op, *args, kernel=gpu_kernel, **options)
        np.testing.assert_equal(actual, op(*args, **options))
    print("Every result equals the CPU's.")


if __name__ == "__main__":
    main()
