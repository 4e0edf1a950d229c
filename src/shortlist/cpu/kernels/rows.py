"""What argmax and top-k share: reading strided rows, writing winners, and splitting long rows into pieces."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...language import Pointer, Table, inlined, int8, int64, kernel, length, routine, rule
from ...ops.selection import BestK, Selection
from ...planning.devices import Device
from ...planning.schedule import Launch, Schedule, Scratch, ceil_div, flat_table
from ...routines.addressing import Winners, locate, pointer_as, store_index
from ...rules.indices import divide
from ...rules.order import Order, order_for, order_key
from ..vectors import VECTOR_BYTES, advanced
from .strided import copy_strided
from .work import share_of, task_count

CHUNK = 64  # Kernels may load up to this many elements at once.
_BYTES_PER_CYCLE = 16
_SHARED_BYTES = 256 << 10  # Interleaved rows are read in pieces this wide, which a core's own cache holds.
_LEAST_FOR_EACH_WINNER = 2048
MAX_PIECE = 1 << 30  # Indices within a piece are int32.
_SHORT_ROW = 1024  # Under 127 vectors of bytes, so that a lane of any width can count them.


class Rows(NamedTuple):
    x: Pointer
    end: int64
    dims: Table
    along: Table
    count: int64
    n: int64
    order: Order
    pieces: int64
    piece_length: int64
    piece_stride: int64  # From one piece's winners to the next's.
    tasks: int64


@routine
def _stage(rows: Rows, base: int64, start: int64, count: int64, staging: Pointer) -> None:
    done, size, stride = 0, rows.along[0], rows.along[1]
    while done < count:
        source = advanced(rows.x, base + locate(start + done, rows.along)[0])
        run = min(count - done, size - divide(start + done, size)[1]) if length(rows.along) > 3 else count
        copy_strided(advanced(staging, done), source, stride, run)
        done += run


@inlined
def next_run(rows: Rows, base: int64, start: int64, count: int64, staging: Pointer) -> tuple[Pointer, int64]:
    """Up to `count` elements of a row, contiguous, and safe to read on to a multiple of CHUNK.

    They are copied to `staging` only if the row is strided, or for the last few before the end of the array.
    """
    if length(rows.along) == 3 and rows.along[1] == 1:
        if base + start + ((count + CHUNK - 1) & -CHUNK) <= rows.end:
            return advanced(rows.x, base + start), count
        if count >= CHUNK:
            return advanced(rows.x, base + start), count & -CHUNK
    _stage(rows, base, start, count, staging)
    return staging, count


@rule
def piece_of(rows: Rows, unit: int64) -> tuple[int64, int64, int64, int64]:
    """A unit of work's row (or tile of rows), where it starts and stops along that, and its offset in the winners."""
    piece, row = divide(unit, rows.count)  # Interleaved rows then find their neighbours' reads in the cache.
    start = piece * rows.piece_length
    stop = start + rows.piece_length
    return row, start, stop + (rows.n - stop) * int64(piece == rows.pieces - 1), piece * rows.piece_stride


@inlined
def store_winner(rows: Rows, winners: Winners, at: int64, base: int64, index: int64) -> None:
    store_index(winners, at, index)
    if winners.has_values != 0:
        # Keys do not keep the sign of a zero or the bits of a NaN, so the value is read again.
        winners.values[at] = rows.x[base + locate(index, rows.along)[0]]


@kernel
def merge_pieces(
    task: int64, workspace: Pointer, rows: Rows, k: int64, last_tie: int64, partial: Winners, winners: Winners
) -> None:
    """Each piece of a row left its own sorted winners; take the best of their heads k times."""
    taken, indices = pointer_as(workspace, int64), pointer_as(partial.indices, int64)
    first, stop = share_of(task, rows.tasks, rows.count)
    for row in range(first, stop):
        at = locate(row, rows.dims)[1]
        for piece in range(rows.pieces):
            taken[piece] = at + piece * rows.piece_stride
        for slot in range(k):
            best, best_key = 0, order_key(partial.values[taken[0]], rows.order)
            for piece in range(1, rows.pieces):
                key = order_key(partial.values[taken[piece]], rows.order)
                if key > best_key or (key == best_key and last_tie != 0):
                    best, best_key = piece, key
            store_index(winners, at + slot * winners.slot_stride, indices[taken[best]])
            if winners.has_values != 0:
                winners.values[at + slot * winners.slot_stride] = partial.values[taken[best]]
            taken[best] += winners.slot_stride


def has_short_rows(problem: Selection) -> bool:
    """Whether argmax does best to track where the peak is as it reads, with no search afterwards."""
    return problem.rows_are_contiguous and problem.n <= _SHORT_ROW and problem.row_count > 1


def cycles_along_rows(problem: Selection) -> float:
    """About what one row costs the kernels that read along it."""
    n, itemsize, step = problem.n, problem.dtype.itemsize, abs(problem.along[0][1])
    copying = 0 if problem.rows_are_contiguous else 100 + n * (0.04 * itemsize * step if step <= 4 else 1.2)
    if isinstance(problem, BestK):
        return copying + min(130 + 9 * n, 330) + 20 * problem.k + 0.08 * itemsize * n
    if has_short_rows(problem):
        vectors = ceil_div(n * itemsize, VECTOR_BYTES)
        return 18 if vectors <= 2 else 44 + 6 * vectors
    return copying + 60 + 0.06 * itemsize * n


def schedule_selection(
    problem: Selection,
    device: Device,
    select: Callable[..., None],
    units: int,
    workspace_bytes: int,
    *arguments: Any,
    cycles: float,
    may_cut: bool = True,
) -> Schedule:
    """Run `select` over `units` rows or tiles of rows, cut into pieces if there are too few for the threads.

    `cycles` is what a row costs.
    """
    n, k = problem.n, problem.k
    cost = int(problem.row_count * cycles * _BYTES_PER_CYCLE)
    most_pieces = max(1, n // (16 * k + 4 * CHUNK)) if may_cut else 1
    wanted = task_count(device, cost, units * most_pieces)
    # Rows are cut only if there are too few to go round evenly, since each piece has its own winners to find.
    is_uneven = units < 4 * device.units and units % device.units != 0
    pieces = min(most_pieces, device.units // math.gcd(units, device.units)) if is_uneven and wanted > 1 else 1
    if problem.rows_interleave and units == problem.row_count:
        span = n * abs(problem.along[0][1]) * problem.dtype.itemsize
        pieces *= max(1, min(span // _SHARED_BYTES, n // (_LEAST_FOR_EACH_WINNER * k), most_pieces) // pieces)
    pieces = max(pieces, ceil_div(n, MAX_PIECE))
    piece_length = n // pieces
    outputs = problem.row_count * k
    rows = Rows(
        problem.x,
        problem.end,
        flat_table(problem.rows),
        flat_table(problem.along),
        units,
        n,
        order_for(problem.dtype, largest=problem.largest, nan_wins=problem.nan_wins),
        pieces,
        piece_length,
        outputs,
        min(wanted, units * pieces),
    )
    if pieces == 1:
        launch = Launch(select, (rows, problem.winners, *arguments), rows.tasks, workspace_bytes=workspace_bytes)
        return Schedule([launch])
    scratch = Scratch()
    indices, values = scratch.take(int64, pieces * outputs), scratch.take(problem.x.element, pieces * outputs)
    partial = Winners(indices.cast(int8), 8, values, True, problem.winners.slot_stride)
    merging = rows._replace(count=problem.row_count, tasks=task_count(device, 32 * pieces * outputs, problem.row_count))
    launches = [
        Launch(select, (rows, partial, *arguments), rows.tasks, workspace_bytes=workspace_bytes),
        Launch(merge_pieces, (merging, k, problem.last_tie, partial, problem.winners), merging.tasks, 1, 8 * pieces),
    ]
    return Schedule(launches, scratch.bytes)
