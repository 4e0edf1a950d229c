"""On CUDA, work goes to the caller's current stream and device, and graphs can capture it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from array_oracles import assert_same_bits, expected_of

import shortlist as sl

SHAPE = (4, 300_000)  # Long rows take several launches and scratch memory.
_CYCLES_OF_DELAY = 100_000_000
PICKS = np.array([[3, 0, -1, 2]] * 4)
CALLS = {
    "argmax": (sl.argmax, [], {"axis": None}),
    "argmin_of_columns": (sl.argmin, [], {"axis": 0}),
    "topk": (sl.topk, [], {"k": 50}),
    "large_topk": (sl.topk, [], {"k": 5000}),
    "index_select": (sl.index_select, [PICKS[0]], {"axis": (0, 1), "mode": "clip"}),
    "take_along_axis": (sl.take_along_axis, [PICKS], {"mode": "wrap"}),
    "flip": (sl.flip, [], {"axis": 1}),
}


@pytest.fixture
def torch(cuda):
    return cuda.torch


class Call:
    def __init__(self, cuda, op, indices, options):
        self.cuda, self.op, self.indices, self.options = cuda, op, indices, options
        self.moved = [cuda.put(array) for array in indices]

    def __call__(self, x):
        return self.op(x, *self.moved, **self.options)

    def check(self, result, data):
        assert_same_bits(self.cuda.fetch(result), expected_of(self.op, data, *self.indices, **self.options))


@pytest.fixture(params=CALLS)
def call(request, cuda):
    return Call(cuda, *CALLS[request.param])


def scores(seed):
    return np.random.default_rng(seed).standard_normal(SHAPE, np.float32)


def test_an_input_still_being_written_on_a_side_stream_is_waited_for(cuda, torch, call):
    x, final, side = cuda.put(scores(0)), cuda.put(scores(1)), torch.cuda.Stream()
    with torch.cuda.stream(side):
        call(x)  # Compiling, or a first allocation, would outlast the delay.
        torch.cuda.synchronize()
        torch.cuda._sleep(_CYCLES_OF_DELAY)
        x.copy_(final)
        result = call(x)
        x.zero_()
    side.synchronize()
    call.check(result, scores(1))


def test_indices_still_being_written_on_a_side_stream_are_checked_afterwards(cuda, torch):
    x, indices, side = cuda.put(np.float32([10, 20, 30])), cuda.put(np.array([0])), torch.cuda.Stream()
    with torch.cuda.stream(side):
        sl.index_select(x, indices)
        torch.cuda._sleep(_CYCLES_OF_DELAY)
        indices.fill_(3)
        with pytest.raises(IndexError, match="got 3;"):
            sl.index_select(x, indices)


def test_streams_that_run_one_call_at_once_share_no_scratch(cuda, torch, call):
    streams, inputs = [torch.cuda.Stream() for _ in range(4)], [cuda.put(scores(seed)) for seed in range(4)]
    call(inputs[0])
    torch.cuda.synchronize()
    results = [None] * 4
    for repeat in range(10):
        for seed, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                if repeat == 0:
                    torch.cuda._sleep(_CYCLES_OF_DELAY)  # The launches queue up behind this, then overlap.
                results[seed] = call(inputs[seed])
    torch.cuda.synchronize()
    for seed, result in enumerate(results):
        call.check(result, scores(seed))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_data_that_another_stream_rewrites_gives_indices_in_range(cuda, torch, dtype):
    x, writer, results = cuda.put(scores(0).astype(dtype)), torch.cuda.Stream(), []
    for _ in range(200):
        with torch.cuda.stream(writer):
            x.neg_()
        results += [sl.argmax(x, 1), sl.topk(x, 50).indices.ravel(), sl.topk(x[:, :3000], 500).indices.ravel()]
    torch.cuda.synchronize()
    indices = torch.cat(results)
    assert 0 <= indices.min() <= indices.max() < SHAPE[1]


def test_a_graph_orders_calls_among_copies_and_each_other(cuda, torch, call):
    """A launch may come before the kernel ahead of it has ended, so each kind of predecessor is tried."""
    x, source, graph = cuda.put(scores(0)), cuda.put(scores(0)), torch.cuda.CUDAGraph()
    call(sl.flip(x, 1))
    with torch.cuda.graph(graph):
        x.copy_(source)
        after_copy, after_ours, after_torch = call(x), call(sl.flip(x, 1)), call(x.neg_())
        x.zero_()
    for seed in (1, 2):
        source.copy_(cuda.put(scores(seed)))
        graph.replay()
        for result, data in (
            (after_copy, scores(seed)),
            (after_ours, scores(seed)[:, ::-1]),
            (after_torch, -scores(seed)),
        ):
            call.check(result, data)


def test_a_graph_replays_on_new_data(cuda, torch, call):
    x, graph = cuda.put(scores(0)), torch.cuda.CUDAGraph()
    call(x)
    with torch.cuda.graph(graph):
        result = call(x)
    for data in (scores(1), np.full(SHAPE, np.nan, np.float32), scores(2)):
        x.copy_(cuda.put(data))
        graph.replay()
        call(cuda.put(scores(3)))  # An eager call between replays must not disturb the graph's memory.
        call.check(result, data)


def test_a_graph_can_capture_a_plan_with_out(cuda, torch):
    x, out, graph = cuda.put(scores(0)), cuda.put(np.zeros(4, np.int64)), torch.cuda.CUDAGraph()
    plan = sl.plan(sl.argmax, x, 1)
    plan(x, out=out)
    with torch.cuda.graph(graph):
        plan(x, out=out)
    x.copy_(cuda.put(scores(1)))
    graph.replay()
    assert_same_bits(cuda.get(out), scores(1).argmax(1))


@pytest.mark.parametrize("op", [sl.index_select, sl.take_along_axis])
def test_a_gather_that_must_wait_refuses_capture_and_leaves_it_intact(cuda, torch, op):
    x, indices, graph = cuda.put(np.float32([10, 20, 30])), cuda.put(np.array([2, 0])), torch.cuda.CUDAGraph()
    op(x, indices), op(x, indices, mode="clip")
    with torch.cuda.graph(graph):
        with pytest.raises(ValueError, match=f"{op.__name__}: this call waits .* mode='clip'"):
            op(x, indices)
        result = op(x, indices, mode="clip")
    graph.replay()
    assert cuda.get(result).tolist() == cuda.get(op(x, indices)).tolist() == [30, 10]


def test_a_thread_that_never_used_cuda_can_call(cuda, call):
    x = cuda.put(scores(0))
    call(x)  # With torch's memory cached, nothing but the call itself sets the new thread's context.
    with ThreadPoolExecutor(1) as pool:
        call.check(pool.submit(call, x).result(), scores(0))


def test_an_input_on_another_gpu_is_served_there_and_the_current_one_stays(cuda, torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    found = sl.topk(torch.from_numpy(scores(0)).to("cuda:1"), 50)
    assert (found.indices.device.index, torch.cuda.current_device()) == (1, 0)
    assert_same_bits(cuda.fetch(found), expected_of(sl.topk, scores(0), 50))
