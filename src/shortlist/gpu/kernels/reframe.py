"""`Detections.to_image` on a GPU."""

from ...language import Pointer, float32, int64, kernel
from ...ops.detections import Reframing
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import Launch, Ref, Refusal, Schedule, Scratch, ceil_div
from ...routines.detection import store_in_image
from ..primitives import global_id
from .suppression import refuse_inexact
from .tables import stored_table


@kernel
def move_boxes(boxes: Pointer, moved: Pointer, images: int64, coordinates: int64, frames: Pointer) -> None:
    at = global_id()
    if at < images * coordinates:
        store_in_image(boxes, moved, at, frames, 6 * (at // coordinates) + 3 * (at & 1))


@register(Reframing, "gpu")
def each_coordinate(problem: Reframing, device: Device) -> Schedule | Refusal:
    scratch, group = Scratch(), min(256, device.max_group_size)
    frames, launches = stored_table(problem.frames, scratch)
    arguments = Ref(0, float32), Ref(1, float32), problem.images, problem.coordinates, frames
    launches.append(Launch(move_boxes, arguments, ceil_div(problem.images * problem.coordinates, group), group))
    return refuse_inexact(device) or Schedule(launches, scratch.bytes)
