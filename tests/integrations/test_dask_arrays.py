import threading

import numpy as np
import pytest
from operator_calls import assert_same

import shortlist as sl

da = pytest.importorskip("dask.array")
import dask  # noqa: E402

SELECTIONS = [
    lambda x, axis: sl.argmax(x, axis),
    lambda x, axis: sl.argmin(x, axis, ties="last", keepdims=True, index_dtype="int32"),
    lambda x, axis: sl.topk(x, 4, axis),
    lambda x, axis: sl.topk(x, 3, axis, largest=False, index_dtype="int32"),
]
CHUNKINGS = [-1, (2, 3, 2), (1, -1, 3), ((0, 3, 0, 1), (2, 0, 4), (0, 5, 0))]


def awkward(shape):
    """Few distinct values, so that most winners are tied."""
    values = np.float32([-np.inf, -0.0, 0.0, 1, 1, 2, 2, np.inf, np.nan])
    return np.random.default_rng(0).choice(values, shape)


def assert_computes_to(lazy, expected, **options):
    (result,) = dask.compute(tuple(lazy) if isinstance(lazy, tuple) else (lazy,), **{"scheduler": "sync"} | options)
    declared, expected = (x if isinstance(x, tuple) else (x,) for x in (lazy, expected))
    for array, got, wanted in zip(declared, result, expected, strict=True):
        assert isinstance(array, da.Array)
        assert (array.shape, array.dtype) == (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert got.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("axis", [0, -1, None, (2, 0), (1, 2)])
@pytest.mark.parametrize("chunks", CHUNKINGS)
def test_results_do_not_depend_on_the_chunks(chunks, axis):
    x = awkward((4, 6, 5))
    for select in SELECTIONS:
        assert_computes_to(select(da.from_array(x, chunks), axis), select(x, axis))


@pytest.mark.parametrize("axis", [0, (1, 0)])
@pytest.mark.parametrize("chunks", [-1, (2, 1, -1, -1)])
def test_one_winner_for_each_of_many_rows_in_a_chunk(chunks, axis):
    x = np.random.default_rng(0).random((5, 2, 100, 200), np.float32)  # More rows than NumPy's buffers hold.
    for select in (*SELECTIONS[:2], lambda x, axis: sl.topk(x, 1, axis)):
        assert_computes_to(select(da.from_array(x, chunks), axis), select(x, axis))


def test_a_tie_goes_to_the_lower_index_not_the_earlier_chunk():
    assert sl.argmax(da.from_array(np.float32([[0, 0, 1, 0], [1, 0, 0, 0]]), 2)).compute() == 2


@pytest.mark.parametrize("k", [0, 1, 300])
def test_k_may_exceed_a_chunk_through_several_levels_of_merging(k):
    x = awkward(300)
    assert_computes_to(sl.topk(da.from_array(x, 1 if k == 1 else 7), k), sl.topk(x, k))


def test_scalars_empty_batches_and_lettered_axes():
    for x, axis in (np.float32(3), None), (awkward((0, 4)), 1):
        for select in SELECTIONS[:2]:
            assert_computes_to(select(da.from_array(x), axis), select(x, axis))
    x = awkward((4, 6, 5))
    assert_computes_to(sl.topk(da.from_array(x, 3), 2, "xf", layout="bfx"), sl.topk(x, 2, (2, 1)))


def test_nothing_is_computed_until_asked_and_then_once():
    reads = []

    def read(block):
        reads.append(block.shape)
        return block

    result = sl.topk(da.ones(8, chunks=4, dtype="float32").map_blocks(read, meta=np.float32([])), 2)
    assert not reads
    dask.compute(*result)
    assert len(reads) == 2


def test_unknown_lengths_are_fine_except_along_the_axis():
    x = awkward((6, 4))
    lazy = da.from_array(x, 2)
    rows = lazy[lazy[:, 0] > 0]
    assert_same(sl.argmax(rows, 1).compute(), sl.argmax(x[x[:, 0] > 0], 1))
    with pytest.raises(ValueError, match=r"argmax: .*compute_chunk_sizes"):
        sl.argmax(rows, 0)


def test_bad_calls_are_refused_before_any_work():
    x = da.ones((4, 4), chunks=2)
    with pytest.raises(ValueError, match="topk: k must be from 0 to 4"):
        sl.topk(x, 5)
    with pytest.raises(TypeError, match="argmax: out cannot be used"):
        sl.argmax(x, out=np.empty((), np.int64))
    with pytest.raises(TypeError, match="argmax: the chunks of x must be plain NumPy arrays"):
        sl.argmax(da.ma.masked_less(x, 0))
    with pytest.raises(TypeError, match="plan: topk cannot be planned"):
        sl.plan(sl.topk, x, k=1)
    for call, name in [
        (lambda: sl.flip(x, 0), "flip: x"),
        (lambda: sl.index_select(np.ones(3), x[0].astype(int)), "index_select: indices"),
        (lambda: sl.nms(x, x[0], 0.5), "nms: boxes"),
        (lambda: sl.heads.yolov8(x[None]), "yolov8: head"),
    ]:
        with pytest.raises(TypeError, match=f"{name} must be in memory, got a Dask array"):
            call()


def thread_names():
    return [thread.name for thread in threading.enumerate()]


def test_a_cluster_gives_the_same_answers_and_starts_no_threads_of_ours():
    distributed = pytest.importorskip("distributed")
    x = awkward((8, 300_000))  # A chunk is large enough that an eager call would share it among threads.
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0", scheduler_port=0
    )
    with cluster, distributed.Client(cluster) as client:
        client.run(sl.set_num_threads, 4)
        lazy = da.from_array(x, (4, 100_000)).persist()
        for select, axis in zip(SELECTIONS, (None, 1, 1, None), strict=True):
            assert_computes_to(select(lazy, axis), select(x, axis), scheduler=client)
        for names in client.run(thread_names).values():
            assert not [name for name in names if name.startswith("shortlist")]
