"""A program is a schedule as a table of words. `run_program` runs it on the objects of one call."""

from ..language import Pointer, bitcast, float32, int32, int64, kernel, routine
from ..planning.schedule import OUT_OF_MEMORY
from .interpreter import (
    FIRST_FIELD,
    TYPE_FIELD,
    acquire_gil,
    float_in,
    has_error,
    integer_in,
    new_integer,
    release_gil,
    set_error,
    words_in,
)
from .pool import STEP_WORDS, run_steps, usable_threads
from .system import address_of, allocate, free, pointer_to
from .vectors import advanced

# The header ends with the addresses of three objects. The steps follow it; then each argument, as (source, the
# position of the call's object if that is its source, a number to add).
POOL, STEPS, ARGUMENT_COUNT, SCRATCH_BYTES, WORKSPACE_BYTES, THREADS, INT_TYPE, ERROR_TYPE, MESSAGE, HEADER = range(10)
ARGUMENT_WORDS = 3
NOTHING, SCRATCH_START, ARGUMENTS_START, ARRAY, INTEGER, FLOAT32, FLOAT64 = range(7)


@routine
def _word_of(thing: int64, source: int64, int_type: int64) -> int64:
    """An array comes as its address, or as an object whose first field holds that."""
    if source == ARRAY and pointer_to(thing)[TYPE_FIELD] != int_type:
        return pointer_to(thing)[FIRST_FIELD]
    if source == FLOAT32:
        return int64(bitcast(float32(float_in(thing)), int32))
    return bitcast(float_in(thing), int64) if source == FLOAT64 else integer_in(thing)


@kernel
def run_program(table: int64, call: Pointer) -> int64:
    """A built-in function of a call's arrays and scalars. It returns the program's report."""
    program, objects = words_in(table), pointer_to(address_of(call))
    pool, scratch_bytes, workspace_bytes = pointer_to(program[POOL]), program[SCRATCH_BYTES], program[WORKSPACE_BYTES]
    threads = usable_threads(pool, program[THREADS])
    block = allocate(64 + scratch_bytes + threads * workspace_bytes + 8 * program[ARGUMENT_COUNT])
    report = OUT_OF_MEMORY
    if block != 0:
        scratch = (block + 63) & -64
        workspaces = scratch + scratch_bytes
        arguments = workspaces + threads * workspace_bytes
        for at in range(program[ARGUMENT_COUNT]):
            entry = advanced(program, HEADER + STEP_WORDS * program[STEPS] + ARGUMENT_WORDS * at)
            base = scratch if entry[0] == SCRATCH_START else arguments if entry[0] == ARGUMENTS_START else 0
            if entry[0] >= ARRAY:
                base = _word_of(objects[entry[1]], entry[0], program[INT_TYPE])
            pointer_to(arguments)[at] = base + entry[2]
        if has_error():
            free(block)
            return 0
        pointer_to(scratch)[0] = 0
        thread_state = release_gil()
        run_steps(pool, threads, advanced(program, HEADER), program[STEPS], arguments, workspaces, workspace_bytes)
        report = pointer_to(scratch)[0]
        free(block)
        acquire_gil(thread_state)
    if report == OUT_OF_MEMORY:
        set_error(program[ERROR_TYPE], program[MESSAGE])
        return 0
    return new_integer(report)
