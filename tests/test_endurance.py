"""Interrupts, exhausted memory and long service: each leaves the next call working."""

import gc
import importlib
import sys
import tracemalloc

import numpy as np
import pytest
from array_oracles import check
from processes import run_python

import shortlist as sl
from shortlist import cache
from shortlist.planning.dispatch import cached_runner


def test_ctrl_c_during_calls_interrupts_them_and_the_next_one_works():
    script = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sl.set_num_threads(3)
        x = np.random.default_rng(0).standard_normal((6, 200_000), np.float32)
        expected = np.argsort(-x, kind="stable")
        sl.topk(x, 200_000)
        for delay in (0.0, 0.001, 0.003, 0.01, 0.03):
            try:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    sl.topk(x, 200_000)
            except KeyboardInterrupt:
                print(np.array_equal(sl.topk(x, 200_000).indices, expected))
    """
    assert run_python(script) == ["True"] * 5


def test_ctrl_c_during_compilation_leaves_the_compiler_usable(tmp_path):
    script = """
        import signal
        from shortlist.cpu import emitter
        signal.signal(signal.SIGINT, signal.default_int_handler)
        create = emitter.LLVMEmitter.__init__
        def interrupted(*args):
            emitter.LLVMEmitter.__init__ = create
            signal.raise_signal(signal.SIGINT)
        emitter.LLVMEmitter.__init__ = interrupted
        for _ in range(2):
            try:
                print(sl.flip(np.arange(100), 0)[0])
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert run_python(script, SHORTLIST_CACHE_DIR=tmp_path) == ["interrupted", "99"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_a_call_with_no_memory_for_its_scratch_says_so_and_works_later():
    script = """
        import resource
        sl.set_num_threads(1)
        x = np.arange(8_000_000, dtype=np.float32)
        out = sl.topk(x, x.size)
        out.indices[...] = -1
        limits = resource.getrlimit(resource.RLIMIT_AS)
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (16 << 20), limits[1]))
        try:
            sl.topk(x, x.size, out=out)
        except MemoryError as error:
            print("not enough memory" in str(error), out.indices.max())
        resource.setrlimit(resource.RLIMIT_AS, limits)
        print(sl.topk(x, x.size, out=out).indices[0])
    """
    assert run_python(script) == ["True", "-1", "7999999"]


def test_a_result_too_large_for_the_device_is_an_error_and_the_next_call_works(device):
    petabyte = np.broadcast_to(np.zeros(1, np.float32), (1 << 24, 1 << 24))
    x = device.put(petabyte)
    with pytest.raises(Exception, match=r"(?i)allocate|memory|buffer_size|at most"):
        sl.flip(x, 0)
    check(device, sl.flip, np.float32([[1, 2], [3, 4]]), 0)


def calls_with_new_shapes(data, picks, lengths):
    for n in lengths:
        x = data[: n * 3].reshape(3, n)
        sl.argmax(x, 1, ties=("first", "last")[n % 2], index_dtype=("int64", "int32")[n % 3 % 2])
        sl.topk(x, 5 + n % 3, largest=n % 2 == 0)
        sl.index_select(data[:n], picks[: n // 2], mode=("raise", "clip", "wrap")[n % 3])
        sl.flip(x, 1)


def opencl_builds(device):
    """PyOpenCL has a disk cache of its own, so ours never hears of these."""
    return (
        importlib.import_module("shortlist.gpu.opencl")._program.cache_info().misses if device.name == "opencl" else 0
    )


def test_new_shapes_and_options_compile_nothing_new(device, monkeypatch, set_threads):
    set_threads(1)
    data, picks = device.put(np.arange(3000, dtype=np.float32)), device.put(np.zeros(500, np.int64))
    calls_with_new_shapes(data, picks, [*range(520, 528), *range(992, 1000)])
    fetched = []
    monkeypatch.setattr(cache, "fetch", lambda section, key, build: fetched.append(key) or build())
    built_before = opencl_builds(device)
    calls_with_new_shapes(data, picks, range(528, 992, 3))
    assert fetched == []
    assert opencl_builds(device) == built_before


def test_memory_stays_flat_under_ever_new_shapes(set_threads):
    set_threads(1)
    data, picks = np.zeros(30_000, np.float32), np.zeros(5000, np.int64)
    batch = cached_runner.cache_info().maxsize // 3 + 1  # Enough to fill the plan cache.
    calls_with_new_shapes(data, picks, [1000, 10_000])
    tracemalloc.start()
    try:
        sizes = []
        for start in range(1000, 1000 + 3 * batch, batch):
            calls_with_new_shapes(data, picks, range(start, start + batch))
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[2] - sizes[1] < sizes[0] / 50


def test_calls_give_back_their_scratch_even_when_they_raise():
    x, bad = np.zeros((4, 1000), np.float32), np.array([4])

    def calls(count):
        for _ in range(count):
            sl.topk(x, 10)
            with pytest.raises(IndexError):
                sl.index_select(x, bad)

    calls(1)
    tracemalloc.start()
    try:
        calls(2000)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2000 * 16
    finally:
        tracemalloc.stop()
