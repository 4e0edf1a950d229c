"""Dividing work among threads."""

from ...language import Value, int64, minimum, rule
from ...planning.devices import Device
from ...rules.indices import divide

_BYTES_PER_TASK = 64 << 10  # A microsecond of reading: less would not repay handing it over.
_TASKS_PER_THREAD = 4  # Spare tasks let the others make up for a thread that starts late.
_BIG_RESULT_BYTES, CACHE_BYTES = 8 << 20, 24 << 20


def outgrows_cache(read_bytes: int, written_bytes: int) -> bool:
    """Whether a big result would not stay in the cache beside what is read, and so is better written past it."""
    return written_bytes >= _BIG_RESULT_BYTES and read_bytes + written_bytes >= CACHE_BYTES


def task_count(device: Device, cost_in_bytes: int, units: int) -> int:
    """How many tasks to make of `units` equal pieces of work that cost as much as reading so many bytes."""
    tasks = min(units, cost_in_bytes // _BYTES_PER_TASK, _TASKS_PER_THREAD * device.units)
    if device.units == 1 or tasks <= 1:
        return 1
    return tasks - tasks % device.units if tasks > device.units and tasks < units else tasks


@rule
def share_of(task: int64, tasks: int64, units: int64) -> tuple[Value, Value]:
    """The first unit of a task, and the first of the next."""
    each, spare = divide(units, tasks)
    return task * each + minimum(task, spare), (task + 1) * each + minimum(task + 1, spare)
