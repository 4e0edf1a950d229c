"""The command line, called as a shell would call it, in a folder of its own."""

import io
import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from backends import backend
from numpy.testing import assert_allclose, assert_array_equal
from processes import child_environment

import shortlist as sl
from shortlist.cli import blocks, main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Shell:
    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *self.capsys.readouterr()

    def table(self, line):
        status, out, err = self.run(line)
        assert (status, err) == (0, "")
        return [" ".join(row.split()) for row in out.splitlines()]

    def json(self, line):
        (document,) = self.table(f"{line} --json")
        return json.loads(document, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    def error(self, line, status=1):
        actual, out, err = self.run(line)
        assert (actual, out, err.count("\n")) == (status, "", 1), err
        return err


@pytest.fixture
def shell(capsys):
    return Shell(capsys)


@pytest.fixture
def pillow():
    return pytest.importorskip("PIL.Image")


class TestSample:
    def test_finds_the_cup_the_table_and_the_spoon(self, shell, device):
        result = shell.json(f"detect --device {device.device}")
        found = [(record["label"], round(record["score"], 3)) for record in result["images"][0]]
        assert found == [("cup", 0.999), ("dining table", 0.994), ("spoon", 0.992)]
        assert result["device"] == device.device

    def test_torch_holds_the_arrays_on_cuda_where_there_is_no_cupy(self, shell, monkeypatch):
        name = backend("cuda").device
        monkeypatch.setitem(sys.modules, "cupy", None)
        assert shell.json(f"detect --device {name}")["images"] == shell.json("detect")["images"]

    def test_is_printed_and_drawn(self, shell, pillow):
        lines = shell.table("detect")
        assert lines[2:4] == ["label class score x1 y1 x2 y2", "cup 47 0.999 169.6 20.1 410.8 284.3"]
        assert lines[-2].startswith("3 detections on cpu in ")
        assert pillow.open("detections.jpg").size == (600, 400)

    def test_takes_other_options(self, shell):
        assert len(shell.json("detect --iou-threshold none")["images"][0]) == 18
        assert shell.json("detect --score-threshold 1")["images"] == [[]]

    def test_runs_without_pillow_and_says_how_to_get_it(self, shell, monkeypatch):
        monkeypatch.setitem(sys.modules, "PIL", None)
        status, out, err = shell.run("detect")
        assert (status, os.listdir()) == (0, [])
        assert "169.6" in out
        assert "pip install pillow" in err
        assert "pip install pillow" in shell.error("detect --draw out.png")


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def assert_reports(images, expected):
    assert expected.counts.all()
    for records, found in zip(images, expected.unpadded(), strict=True):
        for key, array in zip(("box", "score", "class", "index"), found, strict=False):
            assert_array_equal([record[key] for record in records], array)


HEAD_CASES = {
    "yolov5": ({"head": uniform(2, 30, 10)}, "--num-classes 3", {"num_classes": 3}),
    "yolov8": ({"head": uniform(2, 7, 30)}, "--only-classes 0,2", {"only_classes": [0, 2]}),
    "yolox": (
        {"head": uniform(2, 10, 8)},
        "--input-size 16 32 --strides 8,16",
        {"input_size": (16, 32), "strides": (8, 16)},
    ),
    "detr": ({"logits": uniform(2, 30, 4), "boxes": uniform(2, 30, 4)}, "--max-detections 5", {"max_detections": 5}),
    "tflite_ssd": (
        {"encodings": uniform(2, 30, 4), "scores": uniform(2, 30, 4), "anchors": uniform(30, 4)},
        "--scales 9,8,4,3 --no-agnostic",
        {"scales": (9, 8, 4, 3), "agnostic": False},
    ),
}


class TestDetect:
    @pytest.fixture(autouse=True)
    def one_box(self, in_an_empty_folder):
        np.savez("one.npz", boxes=np.float32([[10, 40, 50, 60]]), scores=np.float32([[0.1, 0.9]]))

    @pytest.mark.parametrize("head", HEAD_CASES)
    def test_each_head_is_read_from_an_npz_or_from_npy_files(self, shell, head):
        arrays, flags, options = HEAD_CASES[head]
        expected = getattr(sl.heads, head)(**arrays, **options)
        np.savez("all.npz", **arrays)
        for role, array in arrays.items():
            np.save(role, array)
        Path("names.txt").write_text("a\nb\nc\n")
        for files in ("all.npz", " ".join(f"{role}.npy" for role in arrays)):
            images = shell.json(f"detect {files} --head {head} {flags} --labels names.txt")["images"]
            assert_reports(images, expected)
            assert all(record["label"] == "abc"[record["class"]] for record in images[0])

    def test_renamed_and_quantized_arrays_with_priors(self, shell, device):
        loc, conf = uniform(2, 30, 4), (uniform(2, 30, 3) * 255).astype(np.uint8)
        priors, objectness = uniform(30, 4), uniform(2, 30)
        np.savez("ssd.npz", loc=loc, conf=conf, priors=priors, objectness=objectness)
        result = shell.json(
            "detect ssd.npz --array boxes=loc --array scores=conf --quantized scores=0.004,3 --background 0 "
            "--variances 0.1,0.1,0.2,0.2 --box-format cxcywh --score-threshold 0.1,0.2,0.3 --multi-label "
            f"--device {device.device}"
        )
        expected = sl.detect(
            loc,
            sl.Quantized(conf, 0.004, 3),
            objectness=objectness,
            priors=sl.Priors(priors, (0.1, 0.1, 0.2, 0.2)),
            background=0,
            box_format="cxcywh",
            score_threshold=(0.1, 0.2, 0.3),
            multi_label=True,
        )
        assert_reports(result["images"], expected)

    def test_scores_without_a_class_axis_are_not_taken_for_one_image(self, shell):
        np.savez("flat.npz", boxes=uniform(1, 5, 4), scores=uniform(1, 5))
        assert "scores must have shape [B, N, C]" in shell.error("detect flat.npz")

    @pytest.mark.parametrize(
        ("fit", "box"),
        [("center", [20, 30, 100, 70]), ("top_left", [20, 80, 100, 100]), ("stretch", [20, 40, 100, 60])],
    )
    def test_boxes_are_mapped_to_the_photo(self, shell, fit, box):
        np.savez("unit.npz", boxes=np.float32([[0.1, 0.4, 0.5, 0.6]]), scores=np.float32([[0.1, 0.9]]))
        for source in (
            "one.npz --input-size 100 100",
            "unit.npz --normalized",
            "unit.npz --normalized --input-size 40 40",
        ):
            ((record,),) = shell.json(f"detect {source} --image-size 100 200 --fit {fit}")["images"]
            assert_allclose(record["box"], box, atol=1e-4)

    def test_each_image_of_a_batch_is_drawn_where_its_boxes_are(self, shell, pillow):
        np.savez("two.npz", boxes=np.float32([[[10, 40, 50, 60]]] * 2), scores=np.float32([[[0, 0.9]], [[0, 0]]]))
        pillow.new("L", (200, 100)).save("dark.png")
        shell.table("detect two.npz --input-size 100 100 --image dark.png --image dark.png --draw out.png")
        first, second = (np.asarray(pillow.open(f"out-{image}.png")).any(axis=2) for image in (0, 1))
        assert first[70, 20:101].all()
        assert not first[71:].any()
        assert not first[40:65, 25:95].any()
        assert not second.any()

    def test_the_photo_is_never_overwritten(self, shell, pillow):
        pillow.new("RGB", (20, 10)).save("detections.jpg")
        before = Path("detections.jpg").read_bytes()
        assert "will not overwrite" in shell.error("detect one.npz --normalized --image detections.jpg", status=2)
        assert Path("detections.jpg").read_bytes() == before

    def test_a_bad_photo_or_picture_name_gets_one_line(self, shell, pillow):
        assert "one.npz is not a picture" in shell.error("detect one.npz --normalized --image one.npz")
        for name in ("out.txt", "out.psd", "out"):
            assert name in shell.error(f"detect --draw {name}")
        assert os.listdir() == ["one.npz"]

    @pytest.mark.parametrize(
        ("arguments", "status", "message"),
        [
            ("--head yolov8", 2, "give a FILE"),
            ("one.npz one.npz one.npz", 2, "state its layout with --head"),
            ("one.npz --head yolox", 2, "--input-size"),
            ("one.npz --strides 8", 2, "--strides is not an option of --head plain"),
            ("one.npz --array conf=scores", 2, "got 'conf'"),
            ("one.npz --quantized conf=1,0", 2, "got 'conf'"),
            ("one.npz --variances 1 --array variances=boxes", 2, "not both"),
            ("one.npz --coding corner", 2, "priors"),
            ("one.npz --image-size 5 5", 2, "--input-size"),
            ("one.npz --fit stretch", 2, "--fit needs"),
            ("one.npz --head detr", 1, "no array 'logits'; choose among boxes, scores with --array logits=NAME"),
            ("one.npz --iou-threshold 2", 1, "iou_threshold"),
            ("one.npz --device opencl:99", 1, "cannot use opencl:99"),
        ],
    )
    def test_a_mistake_is_explained(self, shell, arguments, status, message):
        assert message in shell.error(f"detect {arguments}", status)


def few_values(*shape):
    """Full of ties, with some NaN."""
    x = np.floor(uniform(*shape) * 4)
    return np.where(uniform(*shape, 1)[..., 0] < 0.01, np.float32("nan"), x)


class TestSelection:
    @pytest.mark.parametrize("order", ["C", "F"])
    @pytest.mark.parametrize("axis", [0, -1, (2, 0), None])
    def test_results_do_not_depend_on_the_blocks(self, shell, monkeypatch, order, axis):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 600)
        x = few_values(70, 3, 67)
        np.save("x.npy", np.asarray(x, order=order))
        flag = f"--axis={str(axis).replace('None', 'all').replace(' ', '').strip('()')}"
        for option, largest in (("", True), ("--smallest", False)):
            shell.table(f"topk x.npy -k 2 {flag} {option} --values values.npy --indices indices.npy")
            expected = sl.topk(x, 2, axis, largest=largest)
            assert_array_equal(np.load("values.npy"), expected.values, strict=True)
            assert_array_equal(np.load("indices.npy"), expected.indices, strict=True)
        for operator, ties in ((sl.argmax, "first"), (sl.argmin, "last")):
            shell.table(f"{operator.__name__} x.npy {flag} --ties {ties} --index-dtype uint16 --indices indices.npy")
            assert_array_equal(np.load("indices.npy"), operator(x, axis, ties=ties, index_dtype="uint16"), strict=True)

    def test_a_label_map_of_many_pixels(self, shell):
        x = uniform(5, 100, 200)
        np.save("x.npy", x)
        shell.table("argmax x.npy --axis 0 --index-dtype uint8 --indices labels.npy --values best.npy")
        assert_array_equal(np.load("labels.npy"), x.argmax(0).astype(np.uint8), strict=True)
        assert_array_equal(np.load("best.npy"), x.max(0), strict=True)

    def test_a_big_endian_file_is_read_on_each_device(self, shell, device):
        x = uniform(3, 50)
        np.save("x.npy", x.astype(">f4"))
        assert shell.json(f"topk x.npy -k 4 --device {device.device}")["indices"] == np.argsort(-x)[:, :4].tolist()
        assert shell.json(f"argmax x.npy --axis 0 --device {device.device}")["indices"] == x.argmax(0).tolist()

    @pytest.mark.parametrize("axis", ["0", "1", "all"])
    def test_memory_is_bounded_by_a_block(self, shell, monkeypatch, axis):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 18)
        x = np.asfortranarray(uniform(2000, 1000)).astype(">f4")  # Has to be copied before a kernel can read it.
        np.save("x.npy", x)
        line = f"argmax x.npy --axis {axis} --indices out.npy"
        shell.table(line)  # Compiles.
        tracemalloc.start()
        shell.table(line)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < x.nbytes / 4
        assert_array_equal(np.load("out.npy"), x.argmax(None if axis == "all" else int(axis)))

    def test_tables(self, shell):
        np.savez("x.npz", scores=np.float32([[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]]), other=np.zeros(1))
        Path("names.txt").write_text("cat\ndog\nsea lion\n")
        assert shell.table("topk x.npz --array scores -k 2 --labels names.txt") == [
            "row rank index value label",
            "0 1 1 0.7 dog",
            "0 2 2 0.2 sea lion",
            "1 1 0 0.5 cat",
            "1 2 2 0.3 sea lion",
        ]
        assert shell.table("argmax x.npz --array scores") == ["index value", "1 0.7"]
        assert "choose among scores, other with --array" in shell.error("argmax x.npz")

    def test_a_long_table_says_that_it_was_cut(self, shell):
        np.save("x.npy", uniform(130, 2))
        assert shell.table("argmax x.npy --axis 1")[-1].startswith("... and 30 more lines")

    def test_json_is_strict(self, shell):
        np.save("x.npy", np.float32([1.5, -np.inf, np.nan, np.inf]))
        result = shell.json("topk x.npy -k 4")
        assert (result["values"], result["indices"]) == (["NaN", "Infinity", 1.5, "-Infinity"], [2, 3, 0, 1])

    def test_empty_results(self, shell):
        np.save("x.npy", np.zeros((0, 5), np.float32))
        assert shell.json("topk x.npy -k 2")["shape"] == [0, 2]
        assert "is empty" in shell.error("argmax x.npy")
        assert "k must be from 0 to 5" in shell.error("topk x.npy -k 6")

    def test_a_terminal_gets_a_progress_bar(self, shell, monkeypatch):
        terminal = io.StringIO()
        terminal.isatty = lambda: True
        monkeypatch.setattr(sys, "stderr", terminal)
        np.save("x.npy", uniform(5))
        shell.table("argmax x.npy")
        assert "%|" in terminal.getvalue()

    def test_the_input_is_never_overwritten(self, shell):
        np.save("x.npy", uniform(5))
        os.link("x.npy", "alias.npy")
        for output in ("x.npy", "alias.npy"):
            assert "will not overwrite" in shell.error(f"argmax x.npy --indices {output}", status=2)
        assert "a file of its own" in shell.error("argmax x.npy --indices a.npy --values ./a.npy", status=2)
        assert_array_equal(np.load("x.npy"), uniform(5))

    def test_an_interrupt_leaves_no_partial_result(self, shell, monkeypatch):
        def interrupt(*args):
            raise KeyboardInterrupt

        monkeypatch.setattr(blocks, "_winners", interrupt)
        np.save("x.npy", uniform(5))
        assert shell.run("argmax x.npy --indices out.npy") == (130, "", "")
        assert os.listdir() == ["x.npy"]


class Tripwire:
    """Leaves a folder behind if it is ever unpickled."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def saved(save, array):
    stream = io.BytesIO()
    save(stream, array)
    return stream.getvalue()


class TestFiles:
    @pytest.mark.parametrize("command", ["argmax", "detect --head yolov8"])
    @pytest.mark.parametrize(
        ("content", "message"),
        [
            pytest.param(None, "No such file", id="missing"),
            pytest.param(b"", "is empty", id="empty"),
            pytest.param(b"1,2,3\n", "is not an .npy or .npz file", id="text"),
            pytest.param(pickle.dumps(Tripwire()), "pickles are never loaded", id="pickle"),
            pytest.param(saved(np.save, np.array([Tripwire()])), "pickled Python objects", id="objects"),
            pytest.param(saved(np.savez, np.array([Tripwire()])), "pickled Python objects", id="zipped objects"),
            pytest.param(saved(np.save, np.array(["a"])), "got dtype <U1", id="strings"),
        ],
    )
    def test_an_unusable_file_gets_one_line(self, shell, command, content, message):
        if content is not None:
            Path("bad").write_bytes(content)
        line = shell.error(f"{command} bad")
        assert line.startswith("shortlist: bad")
        assert message in line
        assert not Path("unpickled").exists()

    @pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
    def test_a_file_cut_anywhere_is_called_truncated(self, shell, save):
        content = saved(save, uniform(8))
        for size in range(6, len(content), 7):
            Path("cut").write_bytes(content[:size])
            assert "shortlist: cut is truncated" in shell.error("argmax cut")

    @pytest.mark.parametrize("text", ["cat\ncafé", "\ufeffcat\r\ncafé\r\n", "cat\rcafé\r", "\n cat\t\n\ncafé \n\n"])
    def test_labels_are_read_however_an_editor_saved_them(self, shell, text):
        np.save("x.npy", np.float32([2, 1]))
        Path("names.txt").write_bytes(text.encode())
        assert shell.json("topk x.npy -k 2 --labels names.txt")["labels"] == ["cat", "café"]

    @pytest.mark.parametrize(
        ("content", "message"),
        [(b"name\ncat\ndog\n", "must have 2 names"), ("cat\ndog\n".encode("utf-16"), "save it as UTF-8")],
    )
    def test_labels_that_would_be_misread_are_refused(self, shell, content, message):
        np.save("x.npy", np.float32([2, 1]))
        Path("names.txt").write_bytes(content)
        assert message in shell.error("argmax x.npy --labels names.txt")


def test_devices_lists_what_works_and_why_the_rest_does_not(shell):
    result = shell.json("devices")
    assert [sl.Device(**device) for device in result["devices"]] == sl.devices()
    assert result["unavailable"] == sl.unavailable_backends()
    text = " ".join(shell.table("devices"))
    assert all(device.name in text for device in sl.devices())
    assert all(f"{kind} is unavailable: " in text for kind in sl.unavailable_backends())


@pytest.mark.parametrize("line", ["", "topk x.npy", "argmax x.npy --axis last", "detect --device gpu"])
def test_bad_usage_exits_with_2(shell, line):
    status, out, err = shell.run(line)
    assert (status, out) == (2, "")
    assert err.startswith("usage: shortlist")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe as another error")
def test_a_closed_pipe_ends_the_program_quietly():
    np.save("x.npy", uniform(5))
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        process = subprocess.run(
            [sys.executable, "-m", "shortlist", "argmax", "x.npy"],
            stdout=pipe,
            stderr=subprocess.PIPE,
            env=child_environment(),
        )
    assert (process.returncode, process.stderr) == (141, b"")
