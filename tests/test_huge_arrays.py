"""Arrays of more than 2^31 elements, where a 32-bit index or offset would wrap."""

import numpy as np
import pytest

import shortlist as sl

N = 2**31 + 8
LAST = N - 1


@pytest.fixture
def zeros(device):
    """Makes int8 zeros on the device. In the host's memory, pages that are only read take no room."""

    def on_opencl(n):
        if n > device.queue.device.max_mem_alloc_size:
            pytest.skip("the OpenCL device has no buffer of this size")
        memory = device.cl.Buffer(device.queue.context, device.cl.mem_flags.USE_HOST_PTR, hostbuf=np.zeros(n, np.int8))
        return device.cl.array.Array(device.queue, n, np.int8, data=memory)

    if device.name == "cuda":
        return lambda n: device.torch.zeros(n, dtype=device.torch.int8, device=device.device)
    return on_opencl if device.name == "opencl" else lambda n: np.zeros(n, np.int8)


def test_argmax_and_topk_of_one_huge_row(device, zeros):
    x = zeros(N)
    x[LAST] = 1
    assert device.get(sl.argmax(x)) == 2_147_483_655
    assert device.get(sl.argmin(x, ties="last", index_dtype="uint32")) == LAST - 1
    x[2**31 - 1] = 1
    values, indices = device.fetch(sl.topk(x, 4))
    assert (values.tolist(), indices.tolist()) == ([1, 1, 0, 0], [2**31 - 1, LAST, 0, 1])


@pytest.mark.parametrize("n", [2**31 - 1, 2**31])
def test_a_row_that_ends_just_below_the_wrap(device, zeros, n):
    x = zeros(n)
    x[n - 1] = 1
    assert device.get(sl.argmax(x, index_dtype="int32")) == n - 1


def test_indices_past_two_to_the_32(device, zeros):
    x = zeros(2**32 + 8)
    x[2**32 + 1] = 1
    assert device.get(sl.argmax(x)) == 2**32 + 1
    if device.name != "cpu":  # It would add a second of reading for no new path.
        assert device.get(sl.topk(x, 2).indices).tolist() == [2**32 + 1, 0]


def test_short_rows_at_huge_offsets(device, zeros):
    x = zeros(5 * 2**30).reshape(5, 2**30)[:, :100]
    for row in range(5):
        x[row, 10 * row] = row + 1
    assert device.get(sl.argmax(x, 1)).tolist() == [0, 10, 20, 30, 40]
    assert device.get(sl.argmax(x, 0))[:50:10].tolist() == [0, 1, 2, 3, 4]
    assert device.get(sl.topk(x, 2).values)[:, 0].tolist() == [1, 2, 3, 4, 5]
    assert device.get(sl.topk(x, 2, 0).values)[0, :50:10].tolist() == [1, 2, 3, 4, 5]
    assert device.get(sl.flip(x, 0))[0, 40] == 5
    assert device.get(sl.index_select(x, device.put(np.array([4, 2]))))[:, [40, 20]].tolist() == [[5, 0], [0, 3]]


def test_a_huge_array_of_rows_that_interleave(device, zeros):
    n = 2**28 + 5
    x = zeros(2 * n * 4)
    x[8 * n - 1], x[4 * n - 3] = 1, 2
    x = x.reshape(2, n, 4)
    assert device.get(sl.argmax(x, 1)).tolist() == [[0, n - 1, 0, 0], [0, 0, 0, n - 1]]
    assert device.get(sl.topk(x, 20, 1).indices)[1, :, 3].tolist() == [n - 1, *range(19)]


def test_huge_rows_that_interleave(device, zeros):
    if device.name == "cpu" or device.compiles_slowly:
        pytest.skip("only a real GPU cuts them into this many pieces")
    x = zeros(2 * N)
    x[2 * 2**31 + 1] = 1
    assert device.get(sl.argmax(x.reshape(N, 2), 0)).tolist() == [0, 2**31]
    assert device.get(sl.argmax(x.reshape(N, 2), 0, ties="last")).tolist() == [LAST, 2**31]


@pytest.mark.parametrize("op", [sl.index_select, sl.take_along_axis])
def test_gathers_from_a_huge_axis(device, zeros, op):
    x = zeros(N)
    x[LAST], x[2**31] = 1, 2
    assert device.get(op(x, device.put(np.array([LAST, 2**31, -8, 0])))).tolist() == [1, 2, 2, 0]
    assert device.get(op(x, device.put(np.int32([-1, -8])))).tolist() == [1, 2]
    assert device.get(op(x, device.put(np.array([N + 2**31, -N - 1])), mode="wrap")).tolist() == [2, 1]
    with pytest.raises(IndexError, match=f"got {N};"):
        op(x, device.put(np.array([N])))


def test_huge_results(device, zeros):
    if device.name == "cpu" or device.compiles_slowly:
        pytest.skip("each result would take 2 GB of the host's memory")

    def nonzero(result):
        flat = device.get(result).ravel()
        return {at: flat[at] for at in np.flatnonzero(flat != 0).tolist()}

    x = zeros(N)
    x[0], x[LAST] = 1, 2
    assert nonzero(sl.flip(x, 0)) == {0: 2, LAST: 1}
    assert nonzero(sl.index_select(x.reshape(2, -1), device.put(np.array([1, 0])))) == {N // 2 - 1: 2, N // 2: 1}
    x = zeros(2 * N).reshape(2, N)
    x[1, LAST] = 1
    assert nonzero(sl.argmax(x, 0, index_dtype="uint8")) == {LAST: 1}


@pytest.mark.parametrize(("index_dtype", "n"), [("int32", 2**31), ("uint32", 2**32)])
@pytest.mark.parametrize(("op", "k"), [(sl.argmax, ()), (sl.argmin, ()), (sl.topk, (1,))])
def test_an_index_dtype_that_cannot_hold_the_axis_is_refused(op, k, index_dtype, n):
    assert sl.plan(op, sl.Spec((n,), "int8"), *k, index_dtype=index_dtype).outputs[-1].dtype == index_dtype
    with pytest.raises(ValueError, match=f"{op.__name__}: index_dtype {index_dtype} cannot hold"):
        op(np.broadcast_to(np.int8(0), n + 1), *k, index_dtype=index_dtype)
