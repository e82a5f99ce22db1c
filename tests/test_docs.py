"""Every example in the docs runs, and every link between pages leads somewhere."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from port_list import build_c
from test_vectors import play_the_board

import nmsref
from nmsref import scenes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)


def test_from_an_onnx_model_to_the_picture(monkeypatch, tmp_path, capsys):
    """The model finds one box, whose centre's x is how much of the input's first line is white."""
    onnx = pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    head = np.zeros((1, 6, 84), np.float32)
    head[0, :, 0] = 1 / 2, 32, 16, 8, 0.1, 0.9
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        net (float[1, 3, 64, 64] images) => (float[1, 6, 84] output0) {
            start = Constant<value = int64[3] {0, 0, 0}>()
            stop = Constant<value = int64[3] {1, 1, 1}>()
            line = Slice(images, start, stop)
            whole = Floor(line)
            white = ReduceSum<keepdims = 0>(whole)
            factors = Pow(white, is_x)
            output0 = Mul(head, factors)
        }""")
    constants = {"head": head, "is_x": np.float32([[1], [0], [0], [0], [0], [0]])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.helper.set_model_props(model, {"task": "detect", "imgsz": "[64, 64]", "names": "{0: 'car', 1: 'bus'}"})
    onnx.save(model, "yolo11n.onnx")
    Image.new("RGB", (480, 640), "white").save("bus.jpg")
    exec(examples(PAGES[0])[0], {})
    name, *numbers = re.findall(r"[\w.]+", capsys.readouterr().out)  # Other libraries change how NumPy prints.
    assert (name, list(map(float, numbers))) == ("bus", [0.9, 160, 280, 320, 360])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    names = {}
    for example in examples(page):
        if "import onnxruntime" not in example:  # That one has a test of its own.
            exec(example, names)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_fault_is_listed():
    from nmsref.check.faults import FAULTS

    listed = re.findall(r"^\| `([\w-]+)` \| (\w+) \| (\d+) \|", (ROOT / "docs" / "faults.md").read_text("utf-8"), re.M)
    assert listed == [(fault.id, str(fault.weight), str(fault.rule)) for fault in FAULTS.values()]


@pytest.fixture
def users_files(command, tmp_path):
    """What the examples suppose that the reader has."""
    onnx = pytest.importorskip("onnx")
    rng = np.random.default_rng(0)
    for name in ("output", "output1", "output2"):
        np.save(name, scenes.head(rng, "yolov8", rows=400, classes=4)[None])
    np.save("head", scenes.head(rng, rows=400, classes=4)[None])
    np.savetxt("detections.csv", nmsref.non_max_suppression(np.load("head.npy"))[0], delimiter=",")
    Path("backends").symlink_to(ROOT / "backends")
    Path("my_port.py").write_text("import nmsref\nnms = lambda b, s, t: nmsref.nms(b, s, t, backend='reference')")
    build_c(ROOT / "backends" / "c" / "nms.c", tmp_path).rename("my_port")
    model = '<ir_version: 8, opset_import: ["": 17]> net (float[1, 8, 400] x) => (float[1, 8, 400] y) { y = Abs(x) }'
    onnx.save(onnx.parser.parse_model(model), "yolov8n.onnx")


@pytest.mark.ports
@pytest.mark.usefixtures("users_files")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search(r"^nmsref ", page.read_text("utf-8"), re.M)],
    ids=lambda page: page.name,
)
def test_commands(page, command):
    """The lines that install and test are left out: they are how these tests came to be running."""
    lines = "".join(re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S)).splitlines()
    for program, *words in (shlex.split(line, comments=True) for line in lines):
        if program == "cc":
            subprocess.run([program, *words], check=True)
        elif program == "nmsref":
            assert command(*words).status == 0, words
            if words[0] == "vectors":
                play_the_board(words[1])
