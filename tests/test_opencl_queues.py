"""PyOpenCL's pools, queues and shared virtual memory."""

import time

import numpy as np
import pytest

import shortlist as sl


@pytest.mark.parametrize("out_of_order", [False, True])
def test_calls_that_share_a_memory_pool_do_not_share_scratch(opencl, out_of_order):
    from pyopencl import tools

    cl, context = opencl.cl, opencl.queue.context
    properties = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE if out_of_order else 0
    queues = [cl.CommandQueue(context, properties=properties) for _ in range(1 if out_of_order else 2)]
    pool = tools.MemoryPool(tools.ImmediateAllocator(queues[0]))
    rows = np.random.default_rng(0).random((8, 1 << 19), np.float32)
    arrays = [cl.array.to_device(queues[at % len(queues)], row, allocator=pool) for at, row in enumerate(rows)]
    for _ in range(10):
        results = [sl.argmax(array) for array in arrays]
        assert [int(result.get()) for result in results] == rows.argmax(1).tolist()


@pytest.mark.parametrize("pending", ["x", "out"])
def test_a_call_waits_for_work_on_another_queue_and_leaves_its_own_event(opencl, pending):
    cl, side = opencl.cl, opencl.cl.CommandQueue(opencl.queue.context)
    arrays = {"x": opencl.put(np.float32([1, 2, 3, 4])), "out": opencl.put(np.zeros(4, np.float32))}
    late, gate = opencl.put(np.float32([5, 6, 7, 8])), cl.UserEvent(side.context)
    sl.flip(arrays["x"], 0, out=arrays["out"]).finish()  # Compiling would outlast the delay.
    try:
        arrays[pending].add_event(cl.enqueue_copy(side, arrays[pending].data, late.data, wait_for=[gate]))
        sl.flip(arrays["x"], 0, out=arrays["out"])
        opencl.queue.flush()
        time.sleep(0.1)  # A kernel that did not wait would run now.
        for array in arrays.values():
            assert array.events[-1].command_type == cl.command_type.NDRANGE_KERNEL
            assert array.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    side.finish()
    assert arrays["out"].get().tolist() == ([8, 7, 6, 5] if pending == "x" else [4, 3, 2, 1])


def test_out_may_be_in_shared_virtual_memory(opencl):
    from pyopencl import characterize, tools

    if not characterize.has_coarse_grain_buffer_svm(opencl.queue.device):
        pytest.skip("the device has no shared virtual memory")
    allocator = tools.SVMAllocator(opencl.queue.context, alignment=64, queue=opencl.queue)
    x, out = (opencl.cl.array.to_device(opencl.queue, np.float32([1, 2, 3]), allocator=allocator) for _ in range(2))
    assert sl.flip(x, 0, out=out).get().tolist() == [3, 2, 1]
    with pytest.raises(ValueError, match="must not overlap x"):
        sl.flip(x, 0, out=x)


def test_offsets_and_thresholds_that_change_and_change_back_reach_the_kernels(opencl):
    boxes = opencl.put(np.float32([[0, 0, 10, 10], [5, 0, 15, 10], [20, 0, 30, 10], [40, 0, 50, 10]]))
    scores = opencl.put(np.float32([4, 3, 2, 1, 1, 2, 3, 4]))
    falling, rising = scores[:4], scores[4:]
    for _ in range(2):
        assert sl.nms(boxes, falling, 0.5).get().tolist() == [0, 1, 2, 3]
        assert sl.nms(boxes, rising, 0.5).get().tolist() == [3, 2, 1, 0]
        assert sl.nms(boxes, rising, 0.25).get().tolist() == [3, 2, 1]
