"""How many threads CPU kernels may use."""

import os
import sys

from .ops.checks import integer
from .planning.dispatch import forget_runners

MAX_THREADS = 256
_chosen: int | None = None


def get_num_threads() -> int:
    """The number set by `set_num_threads`, else by SHORTLIST_NUM_THREADS, else the CPUs this process may run on."""
    if _chosen is not None:
        return _chosen
    if text := os.environ.get("SHORTLIST_NUM_THREADS"):
        if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
            raise ValueError(f"SHORTLIST_NUM_THREADS must be an integer from 1 to {MAX_THREADS}, got {text!r}")
        return int(text)
    return min(MAX_THREADS, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)


def set_num_threads(n: int) -> None:
    """Let each CPU call use up to `n` threads, the caller's included. It never changes a result."""
    global _chosen
    n = integer("set_num_threads", "n", n)
    if not 1 <= n <= MAX_THREADS:
        raise ValueError(f"set_num_threads: n must be from 1 to {MAX_THREADS}, got {n}")
    _chosen = n
    forget_runners()
    from .cpu import pool

    pool.limit_to(n)
