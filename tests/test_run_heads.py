"""`nmsref run` with a Head: from flags and files to what the reference gives."""

import csv
import dataclasses
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import raw_heads
import safetensors.numpy
from matplotlib.colors import to_rgb
from PIL import Image

import nmsref
from nmsref.cli import finders
from nmsref.io.detections import read_detections
from nmsref.io.masks import Masks
from nmsref.io.pictures import read_picture

SIZE = (90, 200)
EXIF_ORIENTATION = 0x0112
MAPS = raw_heads.build("yolov8-maps", "segment", "int8", size=raw_heads.SMALL, split=2, logits=False)
"""Thirteen outputs, each with its own scale."""
ROWS = raw_heads.build("yolov8", size=raw_heads.SMALL, logits=False, unit=False)


@pytest.fixture
def run(command):
    return partial(command, "run", "--backend", "reference")


def flags(head):
    """Every field, as flags."""
    words = []
    for name, value in vars(head).items():
        flag = "--sigmoid" if name == "logits" else "--" + name.replace("_", "-")
        if isinstance(value, bool):
            words.append(flag if value else flag.replace("--", "--no-"))
        elif value is not None:
            for each in value if name == "anchors" else [value]:
                words += [flag, ",".join(map(str, np.ravel(each)))]
    return words


def assert_found(outcome, *raws, image_size=None, **options):
    """out.npz holds what the reference makes of each input."""
    assert outcome.status == 0, outcome.err
    wanted = [each for raw in raws for each in raw_heads.expected(raw, image_size, **options)]
    saved = np.load("out.npz")
    assert len(saved["images"]) == len(wanted)
    for entry, (found, table) in enumerate(wanted):
        assert len(found)
        np.testing.assert_array_equal(saved[f"detections/{entry}"], table if found.masks is None else table[:, :6])
        for name in ("rows", "keypoints", "masks"):
            np.testing.assert_array_equal(saved.get(f"{name}/{entry}"), getattr(found, name))


def save_each(raw, folder, suffix=".npy"):
    Path(folder).mkdir(exist_ok=True)
    paths = [Path(folder, f"out{number}{suffix}") for number in range(len(raw.outputs))]
    for path, output in zip(paths, raw.outputs, strict=True):
        np.save(path, output) if suffix == ".npy" else output.tofile(path)
    return paths


@pytest.mark.parametrize(("layout", "task"), raw_heads.KINDS)
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_file_and_flags_describe_every_head(run, layout, task, dtype):
    raw = raw_heads.build(layout, task, dtype, channels_last=dtype == "int8", images=2, seed=len(layout + task))
    np.savez("in.npz", *raw.outputs)
    raw.head.save("head.json")
    for described in (["--head", "head.json"], flags(raw.head)):
        outcome = run("in.npz", *described, "--image-size", "90x200", "--out", "out.npz")
        assert_found(outcome, raw, image_size=SIZE)


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "yolov8-rows", "end2end", "boxes-scores"])
@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
def test_rows_need_no_number_of_classes_and_no_batch_axis(run, layout, task):
    raw = raw_heads.build(layout, task, logits=False, unit=False)
    np.savez("in.npz", *(output[0] for output in raw.outputs))
    points = ["--keypoint-shape", "{}x{}".format(*raw.head.keypoint_shape)] if task == "pose" else []
    outcome = run("in.npz", "--layout", layout, "--task", task, *points, "--input-size", "32x48", "--out", "out.npz")
    assert_found(outcome, raw)


@pytest.mark.parametrize(("layout", "words"), [("yolov5", []), ("yolov8", ["--profile", "ultralytics"])])
def test_an_image_size_needs_no_head(run, layout, words):
    raw = raw_heads.build(layout, size=raw_heads.FULL._replace(classes=3), logits=False, unit=False)
    np.save("in.npy", raw.outputs[0])
    outcome = run("in.npy", *words, "--image-size", "90x200", "--resize", "stretch", "--out", "out.npz")
    assert_found(outcome, raw, image_size=SIZE, resize="stretch", profile=words[1] if words else "default")


def test_flags_override_the_file_and_tensors_keep_their_type(run, monkeypatch):
    dataclasses.replace(MAPS.head, input_size=(64, 64), logits=True).save("head.json")
    np.savez("in.npz", *MAPS.outputs)
    given, call = [], nmsref.Postprocessor.__call__
    monkeypatch.setattr(finders.Postprocessor, "__call__", lambda *all_: given.extend(all_[1]) or call(*all_))
    outcome = run("in.npz", "--head", "head.json", "--input-size", "96x128", "--no-sigmoid", "--out", "out.npz")
    assert_found(outcome, MAPS)
    assert {output.dtype.name for output in given} == {"int8"}


def as_keys(save, name):
    save({f"out{number}": output for number, output in enumerate(MAPS.outputs)}, name)
    return [name]


def as_torch(outputs, name):
    torch = pytest.importorskip("torch")
    torch.save(list(map(torch.from_numpy, outputs.values())), name)


def as_json(outputs, name):
    Path(name).write_text(json.dumps({key: output.tolist() for key, output in outputs.items()}))


def as_chosen_keys():
    np.savez("in.npz", other=np.ones(3), **{f"k{n}": MAPS.outputs[n] for n in reversed(range(13))})
    return ["in.npz", *(f"--key=k{number}" for number in range(13))]


def as_raw():
    shapes = [f"--shape={'x'.join(map(str, output.shape))}" for output in MAPS.outputs]
    return [*save_each(MAPS, "in", ".bin"), *shapes, "--dtype", "int8"]


WAYS = {
    "files": lambda: save_each(MAPS, "in"),
    "folder": lambda: [save_each(MAPS, ".")[0].parent],
    "no batch axis": lambda: save_each(MAPS._replace(outputs=[output[0] for output in MAPS.outputs]), "in"),
    "raw": as_raw,
    "keys": as_chosen_keys,
    "npz": lambda: as_keys(lambda outputs, name: np.savez(name, **outputs), "in.npz"),
    "safetensors": lambda: as_keys(safetensors.numpy.save_file, "in.safetensors"),
    "json": lambda: as_keys(as_json, "in.json"),
    "torch": lambda: as_keys(as_torch, "in.pt"),
}


@pytest.mark.parametrize("way", WAYS)
def test_several_tensors_are_one_input_in_their_order(run, way):
    MAPS.head.save("head.json")
    assert_found(run(*WAYS[way](), "--head", "head.json", "--out", "out.npz"), MAPS)


@pytest.mark.parametrize(("layout", "classes"), [("yolov8-maps", 16), ("boxes-scores", 4), ("yolov8", 3)])
def test_files_are_grouped_even_if_two_outputs_have_one_shape(run, layout, classes):
    size = raw_heads.TINY._replace(classes=classes)
    first = raw_heads.build(layout, size=size, split=1, one_bin=False)
    second = first._replace(outputs=[np.flip(output, -1) if output.ndim == 4 else output for output in first.outputs])
    paths = [save_each(first, "a"), save_each(second, "b")]
    assert_found(run("a", "b", *flags(first.head), "--out", "out.npz", "--json", "out.json"), first, second)
    for entry, files in zip(json.loads(Path("out.json").read_text())["images"], paths, strict=True):
        assert entry.get("inputs", [entry["file"]]) == list(map(str, files))


def test_a_missing_output_is_refused_and_a_damaged_one_spares_the_rest(run):
    save_each(MAPS, "a")
    last = save_each(MAPS, "b")[-1]
    last.write_bytes(b"")
    outcome = run("a", "b", *flags(MAPS.head), "--out", "out.npz")
    assert outcome.status == 2
    assert outcome.err.startswith(f"error: {last}: ")
    assert_found(outcome._replace(status=0), MAPS)
    last.unlink()
    outcome = run("a", "b", *flags(MAPS.head))
    assert (outcome.status, outcome.out) == (2, "")
    assert "13 outputs, one to a file, but there are 25 files" in outcome.err


@pytest.fixture
def model(command):
    """A model whose outputs are not in the order of their names, and its outputs by name."""
    onnx = pytest.importorskip("onnx")
    raw = raw_heads.build("yolov8-maps", dtype="int8", size=raw_heads.SMALL, split=0, logits=True, one_bin=False)
    outputs = dict(zip("cab", raw.outputs, strict=True))
    declared = ", ".join(f"int8{list(output.shape)} {name}" for name, output in outputs.items())
    nodes = "\n".join(
        f"s{name} = Constant<value = float {{{scale:.9f}}}>() z{name} = Constant<value = int8 {{{zero}}}>() "
        f"{name} = QuantizeLinear(x, s{name}, z{name})"
        for name, scale, zero in zip(outputs, raw.head.scale, raw.head.zero_point, strict=True)
    )
    graph = f'<ir_version: 8, opset_import: ["": 17]> net (float[1, 3, 96, 128] x) => ({declared}) {{ {nodes} }}'
    parsed = onnx.parser.parse_model(graph)
    onnx.helper.set_model_props(parsed, {"task": "detect", "names": str(dict(enumerate("vwxyz")))})
    onnx.save(parsed, "model.onnx")
    scales = [float(f"{scale:.9f}") for scale in raw.head.scale]
    return raw._replace(head=dataclasses.replace(raw.head, scale=scales)), outputs


def test_a_model_gives_the_head_the_order_and_the_shapes(run, model):
    raw, outputs = model
    np.savez("in.npz", x=np.ones(3), **dict(sorted(outputs.items())))
    Path("in").mkdir()
    for name, output in outputs.items():
        output.tofile(f"in/{name}.bin")
    for words in (["in.npz"], ["in.npz", "--key=a", "--key=b", "--key=c"], ["in"]):
        assert_found(run(*words, "--model", "model.onnx", "--out", "out.npz"), raw)
        assert np.load("out.npz")["names"].tolist() == list("vwxyz")
    assert "each of the model's 3 outputs" in run("in/a.bin", "--model", "model.onnx").err
    assert "is also an input" in run("in", "--model", "model.onnx", "--json", "model.onnx").err
    assert "--layout" in run("in", "--model", "model.onnx", "--num-classes", 2).err


@pytest.mark.parametrize("task", ["pose", "obb", "segment"])
def test_every_format_holds_the_extras(run, task):
    raw = raw_heads.build("yolov8", task, size=raw_heads.SMALL)
    np.savez("in.npz", *raw.outputs)
    [(found, table)] = raw_heads.expected(raw)
    table = table[:, :6] if task == "segment" else table
    for name in ("out.npz", "out.json", "out.csv"):
        outcome = run("in.npz", *flags(raw.head), "--names", "a,b,c,d,e", "--out", name)
        assert {"pose": "keypoints", "obb": "angle", "segment": "mask pixels"}[task] in outcome.out
        assert ("has no masks" in outcome.err) == (task == "segment" and name == "out.csv")
        np.testing.assert_array_equal(read_detections(Path(name), table.shape[1]).files["in.npz"][0], table)
    if task == "segment":
        coded = json.loads(Path("out.json").read_text())["images"][0]["masks"]
        for mask, each in zip(found.masks, coded, strict=True):
            pixels = [place % 2 for place, count in enumerate(each["counts"]) for _ in range(count)]
            np.testing.assert_array_equal(np.reshape(pixels, each["size"][::-1]).T, mask)


@pytest.mark.parametrize("task", ["pose", "obb", "segment"])
def test_an_image_with_no_detections(run, task):
    raw = raw_heads.build("yolov8", task)
    np.savez("in.npz", *raw.outputs)
    words = ["--conf", 1, "--out", "out.npz", "--json", "out.json", "--plot", "out.png"]
    assert run("in.npz", *flags(raw.head), *words).status == 0
    assert task != "segment" or np.load("out.npz")["masks/0"].shape == (0, 32, 48)


def test_masks_that_are_empty_or_full():
    masks = np.stack([np.zeros((2, 3), bool), np.ones((2, 3), bool)])
    assert [each["counts"] for each in Masks(masks).as_coco()] == [[6], [0, 6]]
    assert Masks(masks).areas() == [0, 6]
    np.testing.assert_array_equal(Masks(masks), masks)


def test_class_names_stay_text(run):
    np.save("in.npy", ROWS.outputs[0])
    Path("names.txt").write_text("=[red]$x_$\x1b[2J é\n" * 5, "utf-8")
    outcome = run("in.npy", *flags(ROWS.head), "--names", "names.txt", "--out", "out.csv", "--plot", "out.svg")
    shown = "=[red]$x_$\\x1b[2J é"
    assert shown in outcome.out
    assert shown in Path("out.svg").read_text("utf-8")
    assert {row["name"] for row in csv.DictReader(Path("out.csv").read_text("utf-8").splitlines())} == {f"'{shown}"}


def test_a_picture_is_turned_upright_and_drawn_under_the_masks(run):
    stored, exif = np.zeros((*SIZE[::-1], 3), np.uint8), Image.Exif()
    stored[:100], exif[EXIF_ORIENTATION] = (255, 0, 255), 6  # Its top is to be on the right.
    Image.fromarray(stored).save("photo.png", exif=exif)
    np.savez("in.npz", *MAPS.outputs)
    outcome = run("in.npz", *flags(MAPS.head), "--image", "photo.png", "--out", "out.npz", "--plot", "out.png")
    assert_found(outcome, MAPS, image_size=SIZE)

    drawn = read_picture(Path("out.png")).astype(int)
    assert np.median(np.nonzero((drawn == (255, 0, 255)).all(axis=2))[1]) > drawn.shape[1] / 2
    tints = [np.multiply(to_rgb(f"C{cls}"), 0.45 * 255) for cls in range(5)]
    assert sum((np.abs(drawn - tint) < 3).all(axis=2).sum() for tint in tints) > 500


def test_grey_of_16_bits_is_scaled(tmp_path):
    Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)).save(tmp_path / "grey.png")
    assert read_picture(tmp_path / "grey.png")[0, :, 0].tolist() == [0, 128, 255]


def test_each_image_keeps_its_own_picture_when_an_input_fails(run):
    np.save("good.npy", ROWS.outputs[0])
    np.save("two.npy", np.tile(ROWS.outputs[0], (2, 1, 1)))
    sizes = ["--image-size=10x10", "--image-size=90x200"]
    outcome = run("two.npy", *flags(ROWS.head), *sizes, "--out", "out.npz")
    assert_found(outcome, ROWS._replace(outputs=[np.load("two.npy")]), image_size=[(10, 10), SIZE])
    outcome = run("gone.npy", "good.npy", *flags(ROWS.head), *sizes, "--out", "out.npz")
    assert_found(outcome._replace(status=outcome.status - 2), ROWS, image_size=SIZE)
    assert "no telling" in run("gone.npy", "two.npy", *flags(ROWS.head), *sizes, sizes[0]).err


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--head head.json --json head.json", "is also an input"),
        ("--head head.json --image photo.png --plot photo.png", "is also an input"),
        ("--head head.json --names names.csv --out names.csv", "is also an input"),
        ("--head head.json --model head.json", "not both"),
        ("--head head.json --task pose", "needs --keypoint-shape"),
        ("--head head.json --num-classes 4", "check --num-classes, --task and --layout"),
        ("--head head.json --names a,b", "--names has 2 entries, but --num-classes is 5"),
        ("--head head.json --names gone.txt", "there is no file gone.txt"),
        ("--head head.json --nm 3", "--task pose"),
        ("--head head.json --rotated --task pose", "--rotated means --task obb"),
        ("--head head.json --image photo.png --image photo.png", "one --image for each image: there are 2 for 1"),
        ("--head head.json --image photo.png --image-size 200x90", "height x width"),
        ("--head head.json --image cut.png", "cut.png cannot be read as a picture"),
        ("--head head.json --image-size 0x5", "--image-size must be"),
        ("--head head.json --resize stretch", "--resize needs --image-size"),
        ("--head head.json --scale 0.5,0.5", "--scale has 2 values for 1 outputs"),
        ("--head head.json --strides a", "--strides must be numbers"),
        ("--layout yolov8 --key a --key b", "--head"),
        ("--layout yolov5-maps --num-classes 5", "needs --anchors"),
        ("--layout yolov9", "yolov8-maps"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, words, advice):
    np.save("in.npy", ROWS.outputs[0])
    ROWS.head.save("head.json")
    Image.new("RGB", SIZE[::-1]).save("photo.png")
    Path("cut.png").write_bytes(Path("photo.png").read_bytes()[:50])
    Path("names.csv").write_text("a\nb\nc\nd\ne\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = run("in.npy", "--out", "out.npz", *words.split())
    assert outcome.status == 2
    assert advice in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_warming_up_for_a_head(command, monkeypatch):
    warmed = []
    monkeypatch.setattr(nmsref, "warm_up", lambda post, **options: warmed.append(post and post.head))
    head = nmsref.Head("yolov8-maps", num_classes=3, scale=0.1, zero_point=-5)
    head.save("head.json")
    flags = "--layout", "yolov8-maps", "--num-classes", "3", "--scale", "0.1", "--zero-point", "-5"
    for words in [(), ("--head", "head.json"), flags]:
        assert command("warm-up", *words).status == 0
    assert warmed == [None, head, head]
    for words in [("--layout", "yolov8-maps"), ("--layout", "yolov8")]:
        refused = command("warm-up", *words)
        assert (refused.status, "--num-classes" in refused.err) == (2, True)
