"""`Detections.to_image` on the CPU."""

from ...language import Pointer, Table, float32, int64, kernel
from ...ops.detections import Reframing
from ...planning.devices import Device
from ...planning.registry import register
from ...planning.schedule import Launch, Ref, Schedule
from ...routines.detection import store_in_image


@kernel
def move_boxes(
    image: int64, workspace: Pointer, boxes: Pointer, moved: Pointer, coordinates: int64, frames: Table
) -> None:
    for at in range(image * coordinates, (image + 1) * coordinates):
        store_in_image(boxes, moved, at, frames, 6 * image + 3 * (at & 1))


@register(Reframing, "cpu")
def each_image(problem: Reframing, device: Device) -> Schedule:
    arguments = Ref(0, float32), Ref(1, float32), problem.coordinates, problem.frames
    return Schedule([Launch(move_boxes, arguments, problem.images)])
