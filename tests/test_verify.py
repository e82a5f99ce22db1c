"""`nmsref verify` on saved heads and saved results."""

import csv
import json
import os
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import nmsref
from nmsref import reference, scenes

HEAD, OTHER = (scenes.head(np.random.default_rng(seed), rows=400, classes=4)[None] for seed in (0, 1))
STORED = Path(__file__).parent / "stored"


def right(head):
    return nmsref.non_max_suppression(head)[0]


def verdicts():
    return {case["id"]: case["verdict"] for case in json.loads(Path("r.json").read_text())["cases"]}


@pytest.fixture
def folders(command):
    for folder in ("in", "out"):
        Path(folder).mkdir()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("out.npy", np.save),
        ("out.npz", lambda name, rows: np.savez(name, rows[None])),
        ("out.bin", lambda name, rows: rows.tofile(name)),
        ("out.txt", np.savetxt),
        (
            "out.csv",
            lambda name, rows: np.savetxt(
                name, rows, "%.9g", ",", "\r\n", "x1,y1,x2,y2,s,c", comments="", encoding="utf-8-sig"
            ),
        ),
        ("out.json", lambda name, rows: Path(name).write_text(json.dumps(rows.tolist()))),
        ("out.json", lambda name, rows: Path(name).write_text(json.dumps([rows.tolist()]))),
    ],
)
def test_one_saved_pair(command, name, save):
    np.save("head.npy", HEAD)
    [rows] = nmsref.non_max_suppression(HEAD)
    save(name, rows)
    assert command("verify", "head.npy", name, "--strict").status == 0
    save(name, rows[1:])
    outcome = command("verify", "head.npy", name)
    assert outcome.status == 1
    assert "is missing" in outcome.out


@pytest.mark.parametrize("out", ["out.npz", "out.json", "out.csv"])
@pytest.mark.parametrize("name", ["head", "cam 1 2024", "a;b, 'c\"", "# 1", "sep=1", "-1,5 2", " a"])
def test_what_run_writes_verifies(command, name, out):
    np.save(f"{name}.npy", np.concatenate([0 * HEAD, HEAD, 0 * HEAD, HEAD[:, ::-1], 0 * HEAD]))
    command("run", "--out", out, "--", f"{name}.npy")
    assert command("verify", "--strict", "--", f"{name}.npy", out).status == 0


@pytest.mark.parametrize("out", ["detections-1.npz", "detections-1.json", "detections-1.csv"])
def test_version_1_of_what_run_writes(command, out):
    """As the first release wrote them. Never regenerate these."""
    assert command("verify", STORED / "detections-1-input.npy", STORED / out, "--strict").status == 0


@pytest.mark.parametrize("out", ["extras-1.npz", "extras-1.json", "extras-1.csv"])
def test_version_1_of_what_run_writes_with_extras(command, out):
    """The first release multiplied them by the objectness under every profile. Never regenerate these."""
    words = "verify", STORED / "extras-1-input.npy", STORED / out, "--nm", 2
    assert command(*words, "--profile", "yolov5-7", "--strict").status == 0
    assert command(*words, "--allow", "extras-weighted").status == 0
    outcome = command(*words)
    assert outcome.status == 1
    assert "wrong (extras-weighted)" in outcome.out
    assert "extra column 0 is 55, not 110" in outcome.out


@pytest.mark.parametrize("out", ["out.npz", "out.json", "out.csv"])
def test_one_file_of_results_for_a_folder(command, folders, out):
    for name, head in [("a", HEAD), ("b", OTHER), ("empty", 0 * HEAD)]:
        np.save(f"in/{name}", head)
    command("run", "in", "--out", out)
    assert command("verify", "in", out, "--json", "r.json").status == 0
    assert verdicts() == dict.fromkeys(["data/a", "data/b", "data/empty"], "exact")
    assert command("verify", Path("in/b.npy").absolute(), out, "--strict").status == 0


@pytest.mark.parametrize(
    ("delimiter", "comma", "case"), [(";", ",", str), (",", ",", str), ("\t", ".", str.upper), (",", ".", str.title)]
)
def test_our_csv_after_a_spreadsheet(command, delimiter, comma, case):
    np.save("cam 1.2.npy", HEAD)
    command("run", "cam 1.2.npy", "--out", "out.csv")
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    rows = [[name, *(cell.replace(".", comma) for cell in cells)] for name, *cells in rows]
    with Path("out.csv").open("w", newline="", encoding="utf-8-sig") as stream:
        csv.writer(stream, delimiter=delimiter).writerows([map(case, header), *rows])
    assert command("verify", "cam 1.2.npy", "out.csv", "--strict").status == 0


def test_our_csv_with_its_columns_moved_and_added_to(command):
    np.save("head.npy", HEAD)
    command("run", "head.npy", "--nm", 2, "--out", "out.csv")
    header, *rows = (line.split(",")[::-1] for line in Path("out.csv").read_text().splitlines())
    lines = [["", *header, "note"], *([str(n), *row, "seen" if n % 2 else ""] for n, row in enumerate(rows))]
    Path("out.csv").write_text("\n".join(map(",".join, lines)))
    assert command("verify", "head.npy", "out.csv", "--nm", 2, "--strict").status == 0


@pytest.mark.parametrize("out", ["out.csv", "out.json"])
def test_results_under_a_mistyped_name_blame_no_port(command, folders, out):
    for name in ("a", "b"):
        np.save(f"in/{name}", HEAD)
    command("run", "in", "--out", out)
    Path(out).write_text(Path(out).read_text().replace("b.npy", "d.npy"))
    outcome = command("verify", "in", out)
    assert outcome.status == 2
    assert "no results for in/b.npy, but has some for in/d.npy" in outcome.out


def test_a_csv_that_has_lost_an_image_or_gained_one(command):
    np.save("one.npy", HEAD)
    np.save("two.npy", np.concatenate([HEAD, OTHER]))
    for name in ("one", "two"):
        command("run", f"{name}.npy", "--out", f"{name}.csv")
    assert command("verify", "two.npy", "one.csv").status == 1
    assert "has results for 2" in command("verify", "one.npy", "two.csv").err


def test_only_results_are_taken_for_results(command, folders):
    np.save("in/a.npy", HEAD)
    command("run", "in", "--out", "out/a.csv", "--json", "out/a.json", "--plot", "out/a.png")
    assert command("verify", "in", "out", "--strict").status == 0
    np.save("out/a.npy", right(HEAD)[1:])
    outcome = command("verify", "in", "out")
    assert outcome.status == 2
    assert "out/a.csv and out/a.npy hold different results" in outcome.out


def test_inputs_that_share_a_stem(command, folders):
    np.save("in/a.npy", HEAD)
    np.savez("in/a.npz", OTHER)
    np.savetxt("out/a.csv", right(OTHER))
    outcome = command("verify", "in", "out", "--junit", "r.xml")
    assert outcome.status == 2
    assert "call it a.npy.csv" in outcome.out
    assert ElementTree.parse("r.xml").find("testsuite").get("errors") == "2"

    Path("out/a.csv").rename("out/a.npz.csv")
    np.save("out/a.npy", right(HEAD)[1:])
    assert command("verify", "in", "out", "--json", "r.json").status == 1
    assert verdicts() == {"data/a.npy": "wrong", "data/a.npz": "exact"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
def test_a_list_of_known_failures_may_come_through_a_pipe(command):
    np.save("head.npy", HEAD)
    np.save("out.npy", right(HEAD)[1:])
    reader, writer = os.pipe()
    os.write(writer, b"data/head\n")
    os.close(writer)
    status = command("verify", "head.npy", "out.npy", "--known", f"/dev/fd/{reader}").status
    os.close(reader)
    assert status == 0


def test_json_in_another_form_names_the_cause(command):
    np.save("head.npy", HEAD)
    Path("coco.json").write_text('[{"bbox": [1, 2, 3, 4], "score": 0.9}]')
    assert "an object for each detection" in command("verify", "head.npy", "coco.json").err


def test_a_saved_pair_in_other_conventions(command):
    np.save("head.npy", HEAD)
    rows, flags = right(HEAD), ["--output-format", "xywh", "--image-size", "720x1280", "--resize", "stretch"]
    corners = (rows[:, :4] * ([2, 1.125] * 2)).clip(0, [1280, 720] * 2)
    rows = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2], rows[:, 4:]])
    np.savetxt("out.csv", rows, "%.3f", ",", header="x,y,w,h,score,class", comments="")
    outcome = command("verify", "head.npy", "out.csv")
    assert (outcome.status, " ".join(flags) in outcome.out) == (2, True)
    assert command("verify", "head.npy", "out.csv", *flags).status == 0
    np.savetxt("out.csv", rows[1:], "%.3f", ",")
    assert "is missing" in command("verify", "head.npy", "out.csv", *flags).out


def test_boxes_of_zeros_are_no_pass(command):
    head = HEAD.copy()
    head[..., :4] /= 1000
    np.save("head.npy", head)
    np.savetxt("out.txt", right(head) * [0, 0, 0, 0, 1, 1])
    outcome = command("verify", "head.npy", "out.txt")
    assert outcome.status == 2
    assert "save more digits" in outcome.out


def test_a_large_failure_is_shown_without_the_quadratic_reference(command, monkeypatch):
    rng = np.random.default_rng(0)
    head = np.float32(np.hstack([rng.uniform(10, 300, (1000, 4)), rng.uniform(0.6, 1, (1000, 21))]))[None]
    [rows] = nmsref.non_max_suppression(head, multi_label=True)
    np.save("head.npy", head)
    np.save("out.npy", rows[:5])
    monkeypatch.setattr(reference, "detect", None)
    monkeypatch.setattr("nmsref.check.faults.model._suppress", None)
    assert command("verify", "head.npy", "out.npy", "--multi-label", "--json", "r.json").status == 1
    [witness] = json.loads(Path("r.json").read_text())["unexplained"]
    assert witness["counts"] == {"input": 20_000, "expected": len(rows), "actual": 5}
    np.testing.assert_array_equal(witness["expected"], rows[:60])


ODD_NAMES = ["x #1", "x ", "#x", "a\u3000b", "\x1b]0;owned\x07", "two\nlines", os.fsdecode(b"caf\xe9"), "\u202egnp"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some of these names")
@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_any_name_can_be_reported_and_listed(command, folders, name):
    np.save(f"in/{name}.npy", HEAD)
    np.save(f"out/{name}.npy", right(HEAD)[1:])
    reports = ["--json", "r.json", "--html", "r.html", "--junit", "r.xml", "--known", "known.txt"]
    outcomes = [command("verify", "in", "out", *reports, *more) for more in (["--update-known"], [])]
    outcomes.append(command("run", "in", "--out", f"{name}.csv", "--json", "run.json"))
    outcomes.append(command("verify", "in", f"{name}.csv", "--strict"))
    shutil.copy(f"out/{name}.npy", f"{name}.onnx")
    outcomes.append(command("vectors", f"{name} vectors", "--max-rows", 16))
    assert [each.status for each in outcomes] == [0] * 5
    outcomes += [command("run", f"{name}.onnx"), command("verify", f"{name}.gone", "out")]

    shown = "".join(each.out + each.err for each in outcomes) + Path("r.html").read_text("utf-8")
    assert not {"\x1b", "\x07", "\u202e"} & set(shown)
    assert "two\nlines" not in shown
    assert ElementTree.parse("r.xml").find("testsuite").get("skipped") == "1"
    for report in ("r.json", "run.json"):
        json.dumps(json.loads(Path(report).read_text()), ensure_ascii=False).encode("utf-8")

    np.save(f"out/{name}.npy", right(HEAD))
    assert command("verify", "in", "out", "--known", "known.txt").status == 1
    assert command("verify", "in", "out", "--known", "known.txt", "--update-known").status == 0
    assert len(Path("known.txt").read_text().splitlines()) == 1
