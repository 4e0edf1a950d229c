"""Times top-k and argmax of a Dask array beside Dask's own, at one and ten times a size, with the workers' memory.

    python benchmarks/dask_scaling.py [--chunks 16] [--chunk-mib 32] [--workers 2] [--json]

The array is made chunk by chunk and never held whole. "read" makes every chunk and keeps one element of it, which is
the floor under the other timings. Each answer is checked against Dask's.
"""

import argparse
import functools
import json
import statistics
import time

import dask.array as da
import distributed
import numpy as np
import psutil

import shortlist as sl

K = 100
CONTENDERS = {
    "read": {"dask": lambda x: x.map_blocks(lambda block: block[:1].copy(), chunks=(1,), dtype=x.dtype)},
    "topk": {"dask": lambda x: da.argtopk(x, K), "shortlist": lambda x: sl.topk(x, K).indices},
    "argmax": {"dask": da.argmax, "shortlist": sl.argmax},
}


@functools.cache
def noise(length):
    return np.random.default_rng(0).standard_normal(length, np.float32)


def make_chunk(length, block_id=None):
    """Drawing new random numbers would take longer than any contender, so a chunk is the same ones, rescaled."""
    return noise(length) * np.float32(1 + np.random.default_rng(block_id).random() / 10)


def values_at(indices, length):
    chunks, positions = np.divmod(np.ravel(indices), length)
    values = np.empty(len(chunks), np.float32)
    for chunk in np.unique(chunks):
        values[chunks == chunk] = make_chunk(length, (int(chunk),))[positions[chunks == chunk]]
    return values


def measure(client, result, repeats):
    """The answer, the median seconds, and the most that any worker's resident memory grew, in MiB."""
    workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
    idle = [worker.memory_info().rss for worker in workers]
    timings, growth = [], 0
    for _ in range(repeats):
        start = time.perf_counter()
        future = client.compute(result)
        while not future.done():
            growth = max(growth, *(w.memory_info().rss - rss for w, rss in zip(workers, idle, strict=True)))
            time.sleep(0.002)
        answer = future.result()
        timings.append(time.perf_counter() - start)
        client.cancel(future)  # Or the next repeat would be handed this result.
        while client.who_has():
            time.sleep(0.01)
    return answer, statistics.median(timings), growth / 2**20


def run(client, chunks, length, repeats):
    x = da.map_blocks(make_chunk, length, chunks=((length,) * chunks,), meta=np.float32([]))
    for operation, contenders in CONTENDERS.items():
        answers = []
        for library, select in contenders.items():
            answer, seconds, growth = measure(client, select(x), repeats)
            answers.append(answer)
            yield {
                "operation": operation,
                "library": library,
                "array_mib": x.nbytes / 2**20,
                "seconds": seconds,
                "worker_growth_mib": growth,
            }
        if len(answers) == 2:  # Dask orders ties as it likes, so compare values.
            np.testing.assert_array_equal(*(values_at(answer, length) for answer in answers))


def warm_up(length):
    for contenders in CONTENDERS.values():
        for select in contenders.values():
            select(da.from_array(noise(length), length // 2, name=False)).compute(scheduler="sync")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chunks", type=int, default=16, help="chunks in the smaller array")
    parser.add_argument("--chunk-mib", type=int, default=32)
    parser.add_argument("--workers", type=int, default=2, help="processes, of one thread each")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    options = parser.parse_args()
    length = options.chunk_mib * 2**20 // 4
    cluster = distributed.LocalCluster(
        n_workers=options.workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, distributed.Client(cluster) as client:
        client.run(warm_up, length)
        if not options.json:
            print(f"{'operation':10}{'library':10}{'array MiB':>10}{'seconds':>10}{'worker growth MiB':>19}")
        for scale in (1, 10):
            for row in run(client, scale * options.chunks, length, options.repeats):
                table_row = "{:10}{:10}{:10.0f}{:10.3f}{:19.0f}".format(*row.values())
                print(json.dumps(row) if options.json else table_row, flush=True)


if __name__ == "__main__":
    main()
