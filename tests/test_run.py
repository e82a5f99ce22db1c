"""`nmsref run` and `nmsref backends`."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nmsref
from nmsref import backends, scenes
from nmsref.cli.shared import console

HEAD = np.stack([scenes.head(np.random.default_rng(seed), rows=300, classes=3) for seed in range(2)])


def test_with_no_file_it_runs_the_sample(tmp_path):
    out = subprocess.check_output([sys.executable, "-m", "nmsref", "run"], cwd=tmp_path, encoding="utf-8")
    assert "1 detection" in out
    assert "0.893" in out


def test_every_output_format_holds_the_same_bits(command):
    np.save("head.npy", HEAD)
    wanted, rows = nmsref.non_max_suppression(HEAD, nm=1, return_index=True)
    for name in ("out.npz", "out.json", "deep/out.csv"):
        assert command("run", "head.npy", "--nm", 1, "--out", name).status == 0
    archive, document = np.load("out.npz"), json.loads(Path("out.json").read_text())
    table = np.loadtxt("deep/out.csv", np.float32, delimiter=",", skiprows=1, usecols=range(1, 10))
    assert archive["version"] == document["version"] == 1
    for image, entry in enumerate(document["images"]):
        for found in (archive[f"detections/{image}"], entry["detections"], table[table[:, 0] == image, 2:]):
            np.testing.assert_array_equal(found, wanted[image])
        for found in (archive[f"rows/{image}"], entry["rows"], table[table[:, 0] == image, 1]):
            np.testing.assert_array_equal(found, rows[image])


def test_names_stay_text_and_json_stays_strict(command):
    name = "=[red]$x_$.npy"
    np.save(name, np.array([[np.nan, np.inf, 1, 1, 1, 1]], np.float32))
    result = command("run", name, "--out", "out.csv", "--json", "out.txt", "--plot", "out.png")
    assert name in result.out
    assert next(csv.DictReader(Path("out.csv").read_text().splitlines()))["file"] == f"./{name}"
    assert json.loads(Path("out.txt").read_text())["images"][0]["detections"] == [["nan", "inf", "nan", "inf", 1, 0]]
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "save", "advice"),
    [
        ("gone.npy", lambda name: None, "No such file"),
        ("cut.npz", lambda name: Path(name).write_bytes(b"PK\3\4"), "damaged or cut short"),
        ("empty.npy", lambda name: Path(name).touch(), "EOF"),
        ("code.npy", lambda name: np.save(name, np.array([print])), "Python objects"),
        ("two.npz", lambda name: np.savez(name, a=HEAD, b=HEAD), "a, b; choose one with --key"),
        ("v8.npy", lambda name: np.save(name, np.zeros((1, 84, 300), np.float32)), "give --layout"),
        ("int8.npy", lambda name: np.save(name, HEAD.astype(np.int8)), "--scale and --zero-point"),
    ],
)
def test_a_bad_file_is_named_and_the_rest_are_done(command, name, save, advice):
    save(name)
    np.savez("good.npz", anything=HEAD[0])
    result = command("run", name, "good.npz", "--out", "out.json")
    assert result.status == 2
    assert name in result.err
    assert advice in result.err
    assert [entry["file"] for entry in json.loads(Path("out.json").read_text())["images"]] == ["good.npz"]


def test_no_message_can_drive_the_terminal(capsys):
    console().print("Wrote \x1b[2J\udcff\nnext")
    assert capsys.readouterr().out == "Wrote \\x1b[2J\\udcff\nnext\n"


def test_backends_says_how_to_get_what_is_missing(command, monkeypatch):
    monkeypatch.setitem(backends.BUILT_IN, "absent", backends.Entry("no_such_module:Backend", "", "more"))
    assert "[more] extra" in command("backends", "--json", "list.json").out
    available = {entry["name"]: entry["available"] for entry in json.loads(Path("list.json").read_text())["backends"]}
    assert available["numba"]
    assert not available["absent"]
    assert command("run", "--backend", "absent").status == 2
