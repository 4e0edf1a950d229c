import numpy as np
import pytest
from detection_scenes import BFLOAT16, LAYOUTS, laid_out, make_head
from numpy.testing import assert_allclose, assert_array_equal

import shortlist as sl


@pytest.fixture
def found(device):
    """On the device: a full image, an empty one and one with three detections, from 40 anchors."""
    boxes, scores = make_head(np.random.default_rng(0), 3, 40, 2, "scattered")
    scores[1] = scores[2, 3:] = 0
    return sl.detect(device.put(boxes), device.put(scores), score_threshold=0, iou_threshold=1, max_detections=8)


def taken(extra, indices):
    rows = extra[np.arange(len(extra))[:, None], indices]
    rows[indices < 0] = 0
    return rows


def test_unpadded_lists_each_image_without_its_unused_slots(device, found):
    images, padded = found.unpadded(), device.fetch(found)
    assert [image.counts for image in images] == [8, 0, 3]
    for position, image in enumerate(images):
        for array, whole in zip(image[:4], padded[:4], strict=True):
            assert_array_equal(device.get(array), whole[position, : image.counts], strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (32,), (17, 3), (0,)])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64", BFLOAT16], ids=str)
def test_take_brings_rows_along_and_zeroes_unused_slots(device, found, dtype, shape):
    extra = np.random.default_rng(0).integers(1, 200, (3, 40, *shape)).astype(dtype)
    assert_array_equal(device.get(found.take(device.put(extra))), taken(extra, device.get(found.indices)), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_take_reads_views_and_keeps_nan_out_of_unused_slots(device, found, layout):
    extra = np.random.default_rng(0).random((3, 40, 6), np.float32)
    extra[:, [0, -1]] = np.nan
    rows = found.take(device.put(laid_out(extra, layout)))
    assert_array_equal(device.get(rows), taken(extra, device.get(found.indices)))


def test_take_from_no_anchors_gives_zeros(device):
    boxes, scores = make_head(np.random.default_rng(0), 2, 0, 3)
    found = sl.detect(device.put(boxes), device.put(scores), max_detections=4)
    assert_array_equal(device.get(found.take(device.put(boxes))), np.zeros((2, 4, 4), np.float32), strict=True)


@pytest.mark.parametrize("rows", [0, 1])
def test_take_on_the_cpu_refuses_an_extra_with_too_few_rows(rows):
    found = sl.Detections(None, None, None, np.array([[1, -1]]), None)
    with pytest.raises(IndexError, match=f"a row for every anchor, got only {rows} an image"):
        found.take(np.zeros((1, rows, 3)))


def in_image(device, boxes, *args, **options):
    """One detection for each image and an unused slot, mapped by `to_image`."""
    scores = np.ones((len(boxes), 1, 1), np.float32)
    found = sl.detect(device.put(np.float32(boxes)[:, None]), device.put(scores), max_detections=2)
    before = [array.copy() for array in device.fetch(found)]
    moved = device.fetch(found.to_image(*args, **options))
    assert_array_equal(device.get(found.boxes), before[0])
    for array, original in zip(moved[1:], before[1:], strict=True):
        assert_array_equal(array, original)
    assert not moved.boxes[:, 1].any()
    return moved.boxes[:, 0]


@pytest.mark.parametrize(
    ("fit", "expected"),
    [
        ("center", [[220, 20, 540, 220], [0, 480, 40, 880]]),
        ("top_left", [[220, 240, 540, 400], [440, 480, 480, 880]]),
        ("stretch", [[220, 114.285714, 540, 209.52381], [82.5, 480, 202.5, 880]]),
    ],
)
def test_to_image_undoes_each_fit_and_clips(device, fit, expected):
    # The first image is halved, leaving 220 rows; the second is quartered, leaving 520 columns.
    boxes = in_image(device, [[110, 120, 270, 220]] * 2, (420, 640), [(400, 1280), (1680, 480)], fit=fit)
    assert_allclose(boxes, expected, rtol=1e-6)


def test_to_image_takes_one_size_for_all_images_or_an_array(device):
    for sizes in ((320, 640), np.array([[320, 640]] * 2), device.put(np.array([[320, 640]] * 2))):
        boxes = in_image(device, [[10, 90, 20, 100], [-5, 0, 400, 400]], (320, 320), sizes)
        assert_array_equal(boxes, [[20, 20, 40, 40], [0, 0, 640, 320]])


def test_a_letterbox_with_odd_padding_starts_on_a_whole_pixel(device):
    assert_array_equal(in_image(device, [[0, 106, 640, 533]], (640, 640), (427, 640)), [[0, 0, 640, 427]])


def test_to_image_scales_normalised_boxes(device):
    box = [[0.25, 0.375, 0.5, 0.625]]
    assert_allclose(in_image(device, box, (1, 1), (200, 400), fit="stretch"), [[100, 75, 200, 125]], rtol=1e-6)
    assert_allclose(in_image(device, box, (1, 1), (200, 400)), [[100, 50, 200, 150]], rtol=1e-6)


@pytest.mark.parametrize("images", [1, 7, 300])
def test_to_image_gives_each_image_its_own_size_with_the_bits_of_the_cpu(device, images):
    rng = np.random.default_rng(0)
    boxes, scores = make_head(rng, images, 30, 1, "degenerate")
    sizes = rng.integers(50, 2000, (images, 2))
    found = sl.detect(device.put(boxes), device.put(scores), max_detections=25)
    moved = device.get(found.to_image((640, 640), sizes, fit="stretch").boxes)
    limits = sizes[:, None, [1, 0, 1, 0]]
    assert_allclose(moved, (device.get(found.boxes) / 640 * limits).clip(0, limits), rtol=1e-6)
    assert moved.tobytes() == device.fetch(found).to_image((640, 640), sizes, fit="stretch").boxes.tobytes()


def test_to_image_takes_one_unpadded_image_as_one_image():
    found = sl.detect(np.float32([[[0, 0, 8, 8], [16, 16, 32, 32]]]), np.float32([[[0.9], [0.8]]]))
    (image,) = found.unpadded()
    assert image.to_image((32, 32), (64, 64)).boxes.tolist() == [[0, 0, 16, 16], [32, 32, 64, 64]]
    with pytest.raises(ValueError, match="image_sizes"):
        image.to_image((32, 32), [(64, 64), (16, 16)])


def test_tflite_ssd_has_its_background_first_or_not_at_all():
    inputs = np.zeros((1, 1, 4), np.float32), np.float32([[[0.1, 0.9]]]), np.ones((1, 4), np.float32)
    assert sl.heads.tflite_ssd(*inputs).classes[0, 0] == 0
    assert sl.heads.tflite_ssd(*inputs, background=None).classes[0, 0] == 1
    with pytest.raises(ValueError, match="background must be 0"):
        sl.heads.tflite_ssd(*inputs, background=-2)
