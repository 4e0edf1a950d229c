"""Runs a call with every registered kernel that accepts it, and with their tunable variants."""

import functools
from unittest import mock

import numpy as np
from array_oracles import assert_same_bits, expected_of
from guards import guarded_input, run_guarded

import shortlist as sl
from shortlist.ops.gather import Gather
from shortlist.ops.selection import BestIndex, BestK
from shortlist.planning import registry

PROBLEMS = {
    sl.argmax: BestIndex,
    sl.argmin: BestIndex,
    sl.topk: BestK,
    sl.index_select: Gather,
    sl.take_along_axis: Gather,
    sl.flip: Gather,
}


def candidates(device, op, variants=True):
    """Each kernel by a label such as "rows" or "rows delegates_per_k=2", with those settings built in."""
    found = {}
    for kernel in registry.kernels_for(PROBLEMS[op], device.device):
        for variant in kernel.variants() if variants else [{}]:
            label = " ".join([kernel.name, *(f"{name}={value}" for name, value in variant.items())])
            found[label] = kernel._replace(build=functools.partial(kernel.build, **variant))
    return found


def fitting_plans(device, op, *args, variants=True, **options):
    """A plan for each candidate that does not decline."""
    plans = {}
    for label, kernel in candidates(device, op, variants).items():
        with mock.patch.object(registry, "kernels_for", lambda problem, device, kernel=kernel: [kernel]):
            try:
                plans[label] = sl.plan(op, *args, kernel=kernel.name, **options)
            except ValueError as error:
                if "no kernel fits" not in str(error):
                    raise
    assert plans, f"no kernel takes {op.__name__} with {options}"
    return plans


def check_every_kernel(device, op, *args, variants=True, **options):
    """Compare every candidate with the oracle, between guards. Returns the labels of those that ran."""
    expected = expected_of(op, *args, **options)
    arrays = [guarded_input(device, value) for value in args if isinstance(value, np.ndarray)]
    rest = args[len(arrays) :]
    plans = fitting_plans(device, op, *arrays, *rest, variants=variants, **options)
    for label, plan in plans.items():
        context = label, op.__name__, args[0].dtype.name, args[0].shape, args[0].strides, rest, options
        assert_same_bits(run_guarded(device, plan, arrays, expected, context), expected, context)
    return set(plans)
