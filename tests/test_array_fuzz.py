"""Seeded property tests: the array operators match NumPy over random ranks, axes, views and dtypes."""

import pytest
from array_fuzzer import MAKERS, fuzz

QUICK_CASES = {"cpu": 2000, "cuda": 500, "opencl": 500}
CASES_IF_SLOW_TO_COMPILE = 25


@pytest.mark.parametrize("kind", MAKERS)
def test_random_calls_match_the_oracle(device, kind, request, set_threads):
    quick = CASES_IF_SLOW_TO_COMPILE if device.compiles_slowly else QUICK_CASES[device.name]
    fuzz(device, kind, -(-(request.config.getoption("fuzz_cases") or quick) // len(MAKERS)))
