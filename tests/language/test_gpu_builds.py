"""Every GPU kernel builds, and keeps within a device's limits. Only the tests of refused launches need a device."""

import ast
from pathlib import Path

import numpy as np
import pytest
from small_calls import small_calls
from small_kernels import run_kernel

import shortlist as sl
from shortlist.gpu import cuda, kernels, nvrtc, opencl
from shortlist.gpu.delay import delay
from shortlist.gpu.lowering import lower_launch
from shortlist.gpu.primitives import barrier, local_array, local_id
from shortlist.language import Const, Pointer, int8, int64, kernel
from shortlist.ops.detections import TO_IMAGE
from shortlist.planning import registry

CALLS = small_calls()
DEVICES = {
    "cuda": sl.Device("cuda:0", "large", 132, 48 << 10, 1024),
    "opencl": sl.Device("opencl:0", "small", 20, 32 << 10, 256),
}
BOXES = np.zeros((8, 30_000, 4), np.float32)


@pytest.fixture(autouse=True)
def imagined_devices(monkeypatch):
    monkeypatch.setattr(cuda, "find_device", lambda name: DEVICES["cuda"])
    monkeypatch.setattr(opencl, "find_device", lambda name: DEVICES["opencl"])


def plan_on(api, op, args, options, gpu_kernel=None):
    def spec_of(x):
        if not isinstance(x, np.ndarray):
            return x
        return sl.Spec(x.shape, x.dtype.name, DEVICES[api].name, [stride // x.itemsize for stride in x.strides])

    options = {name: spec_of(value) for name, value in options.items()}
    return sl.plan(op, *map(spec_of, args), kernel=gpu_kernel, **options)


def choice_for(name):
    if name == "to_image":  # A method, which `sl.plan` does not take.
        return registry.choose(name, TO_IMAGE.describe(sl.Spec((2, 9, 4), "float32")).problem, DEVICES["cuda"])
    return plan_on("cuda", *CALLS[name])._choice


def assert_within_limits(launch, api):
    lowered = lower_launch(launch, api)[0]
    assert lowered.local_bytes <= DEVICES[api].local_bytes, lowered.name
    assert launch.group_size <= DEVICES[api].max_group_size, lowered.name


def test_the_small_calls_leave_out_no_kernel():
    choices = [choice_for(name) for name in [*CALLS, "to_image"]]
    written = {
        node.name
        for path in Path(kernels.__file__).parent.glob("*.py")
        for node in ast.parse(path.read_text()).body
        if "kernel" in map(ast.unparse, getattr(node, "decorator_list", ()))
    }
    assert {launch.kernel.__name__ for choice in choices for launch in choice.schedule.launches} == written
    registered = {entry.name for (_, family), found in registry._KERNELS.items() if family == "gpu" for entry in found}
    assert {choice.kernel for choice in choices} == registered


# The sub-group primitives have one form before sm_80 and another since.
@pytest.mark.parametrize(
    ("name", "architecture"),
    [(name, ("sm_75", "sm_90")[at % 2]) for at, name in enumerate([*CALLS, "to_image"])]
    + [("topk in registers", "sm_75"), ("argmax of a long row", "sm_75")],
)
def test_kernels_compile_under_nvrtc(name, architecture):
    pytest.importorskip("cuda.bindings")
    launches = choice_for(name).schedule.launches
    cubins = nvrtc.compile_together([*map(cuda.source, launches)], architecture)
    for launch, cubin in zip(launches, cubins, strict=True):
        assert_within_limits(launch, "cuda")
        assert cubin.startswith(b"\x7fELF")
        assert launch.kernel.__name__.encode() in cubin


def test_every_cuda_kernel_waits_for_the_one_before():
    for name in CALLS:
        for launch in choice_for(name).schedule.launches:
            assert "await_earlier_launches();" in cuda.source(launch)


def test_nvrtc_reports_the_source_that_it_refused():
    pytest.importorskip("cuda.bindings")
    with pytest.raises(RuntimeError, match=r"(?s)NVRTC_ERROR_COMPILATION.*nonsense"):
        nvrtc.compile_together([cuda.source(*delay().launches), "nonsense"], "sm_90")


def test_the_tuners_delay_compiles_under_nvrtc():
    pytest.importorskip("cuda.bindings")
    (launch,) = delay().launches
    assert nvrtc.compile_source(cuda.source(launch), "sm_75").startswith(b"\x7fELF")


def demanding_calls():
    for dtype in ("uint8", "float32", "float64"):
        for shape, k in [((10**5, 24), 8), ((64, 150_000), 1000), ((2, 10**6), 2048), ((1, 10**6), 10**5)]:
            yield sl.topk, (np.empty(shape, dtype), k), {}
    for dtype in ("float32", "float64"):
        yield sl.nms, (BOXES[0].astype(dtype), np.empty(30_000, dtype), 0.5), {}
    yield sl.detect, (BOXES, np.empty((8, 30_000, 80), np.float32)), {"max_per_class": 100, "max_detections": None}


@pytest.mark.parametrize("api", DEVICES)
def test_plans_keep_within_the_devices_local_memory_and_group_size(api):
    for call in demanding_calls():
        for launch in plan_on(api, *call)._launches():
            assert_within_limits(launch, api)


@pytest.mark.parametrize(
    ("platform", "is_refused"),
    [
        ("OpenCL 3.0 PoCL 3.1+debian  Linux, None+Asserts, RELOC, SPIR, LLVM 15.0.6", True),
        ("OpenCL 1.2 pocl 1.8, None+Asserts", True),
        ("OpenCL 3.0 PoCL 6.0  Linux, Release", True),
        ("OpenCL 3.0 PoCL 7.1  Linux, Release", False),
        ("OpenCL 3.0 PoCL 10.0  Linux, Release", False),
        ("OpenCL 3.0 CUDA 12.4.131", False),
    ],
)
def test_pocl_before_7_is_refused(platform, is_refused):
    assert (opencl.refusal_of(platform) is not None) == is_refused


def test_a_refused_driver_is_not_listed_and_runs_nothing(request, monkeypatch):
    device = request.getfixturevalue("opencl")  # Here the plain name is the module's.
    monkeypatch.setattr(opencl, "refusal_of", lambda platform: "it is too old")
    assert sl.unavailable_backends()["opencl"] == "it is too old"
    with pytest.raises(ValueError, match="too old"):
        sl.plan(sl.flip, x := device.put(np.arange(5.0)), 0)(x)


@kernel
def reverse_through_local_memory(source: Pointer, target: Pointer, count: int64, BYTES: Const):
    staged = local_array(int8, BYTES)
    staged[BYTES - 1 - local_id()] = source[local_id()]
    barrier()
    target[local_id()] = staged[BYTES - 64 + local_id()]


@pytest.fixture
def reverse(opencl):
    row = np.arange(64, dtype=np.int8)
    return lambda size: run_kernel(opencl, reverse_through_local_memory, [row], ["int8"], size)[0].tolist()


def test_a_launch_may_use_all_the_local_memory_and_no_more(reverse):
    assert reverse(32 << 10) == list(range(63, -1, -1))
    with pytest.raises(ValueError, match=r"needs 32784 bytes of local memory .* has 32768"):
        reverse((32 << 10) + 1)


def test_a_launch_with_too_large_a_group_is_refused(reverse, monkeypatch):
    monkeypatch.setitem(DEVICES, "opencl", DEVICES["opencl"]._replace(max_group_size=32))
    with pytest.raises(ValueError, match=r"groups of 64; .* and 32"):
        reverse(64)


def test_a_launch_above_the_kernels_own_group_limit_is_refused(reverse, monkeypatch):
    pyopencl = pytest.importorskip("pyopencl")
    enqueue, too_many = pyopencl.enqueue_nd_range_kernel, (1 << 20,)
    monkeypatch.setattr(
        pyopencl, "enqueue_nd_range_kernel", lambda queue, kernel, *sizes: enqueue(queue, kernel, too_many, too_many)
    )
    with pytest.raises(ValueError, match="cannot run this call's kernels in groups so large"):
        reverse(64)
