import importlib.util

import pytest
from backends import backend

import shortlist as sl

# Triton, which torch imports late, crashes on loading if PoCL's LLVM is in the process first.
if importlib.util.find_spec("triton"):
    importlib.import_module("triton")

BACKENDS = ("cpu", "opencl", "cuda")


def pytest_addoption(parser):
    parser.addoption("--workloads", help="a folder of real model outputs; without it, the tests on them are skipped")
    parser.addoption("--backends", default=",".join(BACKENDS), help="the back ends to test, separated by commas")
    parser.addoption("--fuzz-cases", type=int, help="how many cases each fuzzer runs on each back end; default: a few")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", metafunc.config.getoption("backends").split(","), indirect=True)


@pytest.fixture
def device(request):
    return backend(request.param)


def _if_chosen(request, name):
    if name not in request.config.getoption("backends").split(","):
        pytest.skip(f"{name} is not among --backends")
    return backend(name)


@pytest.fixture
def cuda(request):
    return _if_chosen(request, "cuda")


@pytest.fixture
def opencl(request):
    return _if_chosen(request, "opencl")


@pytest.fixture
def set_threads(monkeypatch):
    """`sl.set_num_threads`, undone after the test."""
    before = sl.get_num_threads()
    monkeypatch.setattr("shortlist.threads._chosen", None)
    yield sl.set_num_threads
    sl.set_num_threads(before)


@pytest.fixture(scope="session", autouse=True)
def limits_of_a_small_gpu():
    """PoCL offers a megabyte of local memory and groups of 4096, which would hide what real GPUs refuse."""
    with pytest.MonkeyPatch.context() as patch:
        if importlib.util.find_spec("pyopencl"):
            patch.setattr("shortlist.gpu.opencl.MAX_LOCAL_BYTES", 32 << 10)
            patch.setattr("shortlist.gpu.opencl.MAX_GROUP_SIZE", 256)
        yield
