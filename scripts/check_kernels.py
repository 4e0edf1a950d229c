"""Run every GPU kernel on small inputs and compare with the CPU, so that a checker of memory and races can watch.

oclgrind --data-races --uninitialized python scripts/check_kernels.py opencl
compute-sanitizer --tool racecheck python scripts/check_kernels.py cuda
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from backends import backend
from language.small_calls import Call, small_calls

import shortlist as sl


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
    for name in arguments.only:
        op, args, options, gpu_kernel = calls[name]
        print(name, flush=True)
        actual = backend(arguments.device).run(op, *args, kernel=gpu_kernel, **options)
        np.testing.assert_equal(actual, op(*args, **options))
    print("Every result equals the CPU's.")


if __name__ == "__main__":
    main()
