"""Generated functions give NumPy's bits under Numba, on OpenCL and on CUDA."""

import numpy as np
from generated_functions import INPUTS, INTEGERS, dtype_of, generate, in_numpy, module_of
from small_kernels import assert_identical, evaluate, mixed_values, run_kernel

FUNCTIONS_IN_A_KERNEL = 66
ROWS = 128


def test_generated_functions_mean_the_same_everywhere(device, request, tmp_path):
    cases = request.config.getoption("fuzz_cases") or FUNCTIONS_IN_A_KERNEL
    for first in range(0, cases, FUNCTIONS_IN_A_KERNEL):
        rng = np.random.default_rng(first)
        numbers = range(first, min(cases, first + FUNCTIONS_IN_A_KERNEL))
        types, sources = zip(*(generate(rng, number) for number in numbers), strict=True)
        module = module_of(tmp_path / f"generated_{first}.py", dict(zip(numbers, sources, strict=True)))
        columns = [mixed_values(rng, dtype_of(name), ROWS) for _, name in INPUTS]
        kernel = module.on_cpu if device.name == "cpu" else module.on_gpu
        results = run_kernel(device, kernel, columns, list(map(dtype_of, types)))
        for number, source, result in zip(numbers, sources, results, strict=True):
            assert_identical(result, in_numpy(number, source, columns), source)


def test_a_run_time_shift_counts_modulo_the_width(device):
    def shifts(*values):
        return {(at, "<<"): value << value for at, value in enumerate(values)} | {
            (at, ">>"): value >> value for at, value in enumerate(values)
        }

    columns = [mixed_values(np.random.default_rng(0), name, ROWS) for name in INTEGERS]
    results = evaluate(device, shifts, columns)
    for at, column in enumerate(columns):
        amount = column & 8 * column.itemsize - 1
        assert_identical(results[at, "<<"], column << amount, column.dtype)
        assert_identical(results[at, ">>"], column >> amount, column.dtype)
