"""Many callers, the thread count, and fork."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from array_oracles import assert_same_bits, expected_of
from patterns import few_values, some_nans
from processes import run_python

import shortlist as sl

CALLERS = 16
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's affinity calls")


def at_once(work):
    """Run `work(caller)` on every caller's thread, from a common start, switching between them often."""
    start, interval = threading.Barrier(CALLERS), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(CALLERS) as pool:
            list(pool.map(lambda caller: (start.wait(), work(caller)), range(CALLERS)))
    finally:
        sys.setswitchinterval(interval)


def mixed_calls(rng):
    for shape in ((4, 37), (1, 200_000), (64, 3000)):
        x = some_nans(rng, shape, "float32")
        yield sl.argmax, x, 1
        yield sl.topk, x, 5
        yield sl.flip, x, 1
        yield sl.index_select, x.T.copy(), rng.integers(0, shape[1], rng.integers(1, 500))


def test_sixteen_threads_with_mixed_shapes_each_get_their_own_answers(device, set_threads):
    set_threads(4)
    rng = np.random.default_rng(0)
    calls = [(call, expected_of(*call)) for _ in range(3) for call in mixed_calls(rng)]

    def work(caller):
        for position in np.random.default_rng(caller).permutation(len(calls)):
            call, expected = calls[position]
            assert_same_bits(device.run(*call), expected)

    at_once(work)


def test_sixteen_threads_share_one_plan(device, set_threads):
    set_threads(4)
    inputs = np.random.default_rng(0).standard_normal((CALLERS, 2, 40_000), np.float32)
    plan = sl.plan(sl.topk, sl.Spec(inputs.shape[1:], "float32", device.device), k=5)

    def work(caller):
        x, expected = device.put(inputs[caller]), expected_of(sl.topk, inputs[caller], 5)
        out = tuple(device.put(np.zeros_like(part)) for part in expected)
        for _ in range(15):
            assert_same_bits(device.fetch(plan(x)), expected)
            assert_same_bits(device.fetch(plan(x, out=out)), expected)

    at_once(work)


def test_one_threads_bad_index_is_not_anothers_error(device):
    x = np.arange(100, dtype=np.float32)

    def work(caller):
        for _ in range(30):
            if caller % 2:
                with pytest.raises(IndexError, match=f"got {100 + caller};"):
                    device.run(sl.index_select, x, np.array([100 + caller]))
            else:
                assert device.run(sl.index_select, x, np.array([caller])).tolist() == [caller]

    at_once(work)


def test_the_thread_count_never_changes_a_result_even_while_calls_run(set_threads):
    x = few_values(np.random.default_rng(0), (3, 150_000), "float32")
    calls = [(call, expected_of(*call)) for call in [(sl.argmax, x), (sl.topk, x, 70), (sl.flip, x, 1)]]

    def work(caller):
        for step, (call, expected) in enumerate(calls * 4):
            if caller < 4:
                set_threads(1 + (caller + step) % 7)
            assert_same_bits(call[0](*call[1:]), expected)

    at_once(work)


def test_data_that_another_thread_rewrites_gives_indices_in_range(set_threads):
    set_threads(3)
    x, picks = np.zeros((2, 100_000), np.float32), np.zeros(50_000, np.int64)

    def work(caller):
        for step in range(100 if caller < 4 else 0):
            if caller == 0:
                x[...], picks[...] = -step % 7, step % 2 << 40
            else:
                for indices in (sl.argmax(x, 1), sl.topk(x, 50).indices):
                    assert 0 <= indices.min() <= indices.max() < x.shape[1]
                assert sl.index_select(x[0], picks, mode="clip").max() < 7

    at_once(work)


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (10**6, ValueError), (2.0, TypeError), (True, TypeError)])
def test_a_bad_thread_count_is_refused_and_the_old_one_stays(set_threads, n, error):
    set_threads(3)
    with pytest.raises(error, match=f"set_num_threads: n must .* got {n}"):
        sl.set_num_threads(n)
    assert sl.get_num_threads() == 3


def test_the_environment_gives_the_thread_count_until_it_is_set(set_threads, monkeypatch):
    for text in ("0", "many", "-2", "1.5"):
        monkeypatch.setenv("SHORTLIST_NUM_THREADS", text)
        with pytest.raises(ValueError, match=f"SHORTLIST_NUM_THREADS must .* got '{text}'"):
            sl.get_num_threads()
    monkeypatch.setenv("SHORTLIST_NUM_THREADS", "5")
    assert sl.get_num_threads() == 5
    set_threads(2)
    assert sl.get_num_threads() == 2


_COUNT_WORKERS = """
        import threading
        x = np.arange(2_000_000, dtype=np.float32)
        def workers_after_a_call(x=x):
            assert sl.argmax(x) == x.size - 1
            return sum(thread.name.startswith("shortlist") for thread in threading.enumerate())
"""


@on_linux
def test_the_thread_count_follows_affinity_and_then_the_user():
    script = """
        print(sl.get_num_threads())
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(sl.get_num_threads(), workers_after_a_call())
        sl.set_num_threads(3)
        print(workers_after_a_call(x[:100]), workers_after_a_call())
    """
    assert run_python(_COUNT_WORKERS + script) == [str(len(os.sched_getaffinity(0))), "1", "0", "0", "2"]


def test_many_callers_share_one_pool_and_the_process_can_exit():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        sl.set_num_threads(3)
        with ThreadPoolExecutor(16) as pool:
            print(max(pool.map(workers_after_a_call, [x] * 64)))
    """
    assert run_python(_COUNT_WORKERS + script) == ["2"]


@pytest.mark.parametrize("busy", [False, True], ids=["after_use", "during_use"])
def test_a_forked_child_gets_right_answers_from_workers_of_its_own(busy):
    script = f"""
        import signal
        sl.set_num_threads(3)
        plan, done = sl.plan(sl.argmax, x), threading.Event()
        plan(x)
        def keep_calling():
            while {busy} and not done.is_set():
                assert workers_after_a_call() == 2
        caller = threading.Thread(target=keep_calling, daemon=True)
        caller.start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(120)  # A child that hangs must not outlive the test.
                is_right = plan(x) == x.size - 1 and workers_after_a_call(x[:-5]) == 2
                os._exit(0 if is_right else 1)
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        caller.join()
        print(workers_after_a_call())
    """
    assert run_python(_COUNT_WORKERS + script) == ["2"]
