"""No command replaces an input, and an output stays the kind of file that it was."""

import json
import os
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import nmsref
from nmsref import scenes
from nmsref.io.writing import write_text, writing

HEAD = scenes.head(np.random.default_rng(0), rows=100, classes=3)[None]
posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and permissions")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"}


@posix
@pytest.mark.parametrize(
    "line",
    [
        "check port.py:f --json port.py",
        "check port.py:f --html ./in/../port.py",
        "check port.py:f --junit link",
        "check port.py:f --json twin",
        "check port.py:f --known port.py --update-known",
        "check port:f --json port.py",
        "check package.inner:f --json package/inner.py",
        "check package.inner:f --json package/__init__.py",
        "check model.onnx --json model.onnx",
        "check --cmd ./port.py --json port.py",
        "check --cmd python+port.py+boxes --json port.py",
        "check --cmd python+-m+package.inner --json package/inner.py",
        "check --cmd sh+-c+'python+port.py' --json port.py",
        "check reference --data in --json in/a.npy",
        "check reference --known known.txt --json known.txt",
        "verify in out --json in/a.npy",
        "verify in out --json out/a.npy",
        "verify in out/a.npy --known out/a.npy --update-known",
        "verify cases out --json cases/manifest.json",
        "verify cases out --html cases/basic--apart.bin",
        "verify cases out --json out/basic--apart.txt",
        "bench --target port.py:f --json port.py",
        "bench --cmd ./port.py --markdown port.py",
        "run in --json in/a.npy",
        "export model.onnx --model model.onnx",
    ],
)
def test_an_input_is_never_overwritten(command, line):
    for folder in ("in", "out", "package"):
        Path(folder).mkdir()
    for name in ("port.py", "package/__init__.py", "package/inner.py", "model.onnx", "out/basic--apart.txt"):
        Path(name).write_text("import nmsref\nf = lambda b, s, t: nmsref.nms(b, s, t, backend='reference')")
    Path("known.txt").write_text("basic/apart")
    Path("link").symlink_to("port.py")
    Path("twin").hardlink_to("port.py")
    np.save("in/a.npy", HEAD)
    np.save("out/a.npy", nmsref.non_max_suppression(HEAD)[0])
    shutil.copytree(Path(__file__).parent / "stored" / "vectors-1", "cases")
    before = contents()
    outcome = command(*(word.replace("+", " ") for word in line.split()))
    assert outcome.status == 2
    assert "is also an input" in outcome.err
    assert contents() == before


def test_a_models_weights_are_an_input(command):
    onnx = pytest.importorskip("onnx")
    text = '<ir_version: 8, opset_import: ["": 17]> net (float[1, 9, 6] x) => (float[1, 9, 6] y) { y = Mul(x, w) }'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(6, np.float32), "w"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert "is also an input" in command("export", "weights", "--model", "model.onnx").err


@pytest.mark.parametrize(("name", "start"), [("helper.py", b""), ("port", b"\x7fELF"), ("wrapper", b"#!/bin/sh")])
def test_what_a_port_may_use_is_not_overwritten(command, name, start):
    Path(name).write_bytes(start + b"mine")
    assert "is a program or its source" in command("check", "reference", "--html", name).err
    assert contents() == {Path(name): start + b"mine"}


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".npy", np.save),
        (".npz", np.savez),
        (".csv", lambda name, head: np.savetxt(name, head[0])),
        (".json", lambda name, head: Path(name).write_text(json.dumps(head.tolist()))),
    ],
)
def test_a_forgotten_output_name_before_a_pattern(command, suffix, save):
    for stem in "ab":
        save(stem + suffix, HEAD)
    before = contents()
    for words in (["run"], ["bench"], ["check", "reference", "--data", f"b{suffix}"]):
        assert "holds a tensor" in command(*words, "--json", f"a{suffix}", f"b{suffix}").err
    assert contents() == before
    if suffix != ".npy":
        assert [command("run", f"b{suffix}", "--out", f"out{suffix}").status for _ in range(2)] == [0, 0]
        assert [command("verify", f"b{suffix}", f"out{suffix}", "--json", "r.json").status for _ in range(2)] == [0, 0]


def test_outputs_that_would_be_lost_are_refused_before_the_work(command):
    assert "two outputs" in command("run", "--out", "a.csv", "--json", "./a.csv").err
    assert "is a folder" in command("check", "absent.py:f", "--json", ".").err
    Path("notes.txt").write_text("buy milk\n")
    outcome = command("check", "absent.py:f", "--known", "notes.txt", "--update-known")
    assert "not a list of known failures" in outcome.err
    assert contents() == {Path("notes.txt"): b"buy milk\n"}


def test_a_report_may_be_written_again_among_the_results(command):
    for folder in ("in", "out"):
        Path(folder).mkdir()
    np.save("in/a.npy", HEAD)
    np.save("out/a.npy", nmsref.non_max_suppression(HEAD)[0])
    assert [command("verify", "in", "out", "--json", "out/report.json").status for _ in range(2)] == [0, 0]


@posix
@pytest.mark.parametrize("exists", [True, False])
def test_a_link_stays_a_link(command, exists):
    if exists:
        Path("real.json").write_text("old")
    Path("link.json").symlink_to("real.json")
    assert command("run", "--out", "link.json").status == 0
    assert Path("link.json").is_symlink()
    assert json.loads(Path("real.json").read_text())["images"]


@posix
@pytest.mark.parametrize("name", ["out.npz", "out.csv", "out.png"])
def test_a_pipe_stays_a_pipe(command, name):
    option, received = "--plot" if name == "out.png" else "--out", []
    os.mkfifo(name)
    reader = threading.Thread(target=lambda: received.append(Path(name).read_bytes()), daemon=True)
    reader.start()
    assert command("run", option, name).status == 0
    assert Path(name).is_fifo()
    reader.join()
    assert command("run", option, f"plain-{name}").status == 0
    assert len(received[0]) == Path(f"plain-{name}").stat().st_size


@posix
def test_standard_output_that_is_a_log_is_added_to(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    (tmp_path / "stdout").symlink_to("/dev/stdout")  # If it were replaced, only this link would be.
    with log.open("a") as stream:
        subprocess.run(
            [sys.executable, "-m", "nmsref", "run", "--json", tmp_path / "stdout"], stdout=stream, check=True
        )
    first, second = log.read_text().splitlines()
    assert (first, json.loads(second)["format"]) == ("earlier", "nmsref-detections")


@posix
@pytest.mark.parametrize("words", [["run"], ["verify", "head.npy", "out.npy"], ["backends"]])
def test_a_report_is_written_though_nobody_reads_the_terminal(tmp_path, words):
    np.save(tmp_path / "head.npy", HEAD)
    np.save(tmp_path / "out.npy", nmsref.non_max_suppression(HEAD)[0])
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([sys.executable, "-m", "nmsref", *words, "--json", "r.json"], cwd=tmp_path, stdout=writer)
    os.close(writer)
    assert json.loads((tmp_path / "r.json").read_text())["version"] == 1


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_file_keeps_its_permissions_and_owner(tmp_path, mode):
    path = tmp_path / "out"
    path.touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    before = path.stat()
    with writing(path) as stream:
        assert not Path(stream.name).parent.stat().st_mode & 0o077
    after = path.stat()
    assert (stat.S_IMODE(after.st_mode), after.st_uid, after.st_gid) == (mode, before.st_uid, before.st_gid)
    assert after.st_mtime > 0


@posix
def test_a_new_file_has_the_usual_permissions_and_any_name(tmp_path):
    (tmp_path / "usual").touch()
    write_text(tmp_path / ("n" * 255), "")
    assert (tmp_path / ("n" * 255)).stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_failed_write_leaves_the_old_file_and_names_it(tmp_path):
    def write_half():
        with writing(tmp_path / "out") as stream:
            stream.write(b"half")
            raise OSError(28, "No space left on device")

    (tmp_path / "out").write_text("old")
    with pytest.raises(OSError, match=r"No space left on device: .*out'"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
