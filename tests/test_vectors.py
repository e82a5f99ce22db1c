"""`nmsref vectors` and `nmsref verify`, with this test playing the board."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from port_list import BACKENDS

import nmsref
from nmsref.ports.levels import HEAD

STORED = Path(__file__).parent / "stored"


def play_the_board(folder, change=lambda rows: rows, read=lambda prediction: prediction, **options):
    Path("results").mkdir()
    for line in (Path(folder) / "cases.txt").read_text().splitlines():
        name, _, images, rows, columns, conf, iou, *_ = line.split()
        prediction = np.fromfile(f"{folder}/{name}.bin", "<f4").reshape(int(images), int(rows), int(columns))
        given = {"layout": "yolov5", "check_head": False, "iou_thres": float(iou)} | options
        [found] = nmsref.non_max_suppression(read(prediction), float(conf), **given)
        np.float32(change(found)).tofile(f"results/{name}.bin")


@pytest.mark.parametrize("declared", [[], ["--shape", "1x500x9", "--conf", 0.3, "--iou", 0.5]])
def test_files(command, declared):
    assert command("vectors", "cases", *declared).status == 0
    play_the_board("cases")
    assert command("verify", "cases", "results", "--strict").status == 0
    Path("results/basic--apart.bin").unlink()
    outcome = command("verify", "cases", "results")
    assert outcome.status == 2
    assert "no result was saved" in outcome.out


def verified(command, *options):
    status = command("verify", "cases", "results", "--json", "r.json", *options).status
    result = json.loads(Path("r.json").read_text())
    return status, [fault["id"] for fault in result["faults"]], result["flags"]


FRAME = ["--output-format", "xywh", "--image-size", "1080x1920"]


def in_a_frame(rows):
    corners = ((rows[:, :4] - [0, 140, 0, 140]) * 3).clip(0, [1920, 1080] * 2)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2], rows[:, 4:]])


@pytest.mark.parametrize("told", ["vectors", "verify"])
def test_conventions_can_be_told_to_either(command, told):
    command("vectors", "cases", *(FRAME if told == "vectors" else []))
    play_the_board("cases", in_a_frame)
    if told == "verify":
        assert verified(command) == (2, [], FRAME)
    assert verified(command, *(FRAME if told == "verify" else [])) == (0, [], [])


@pytest.mark.parametrize("told", ["vectors", "verify"])
def test_a_fault_can_be_allowed_to_either(command, told):
    allow = ["--allow", "class-agnostic"]
    command("vectors", "cases", *(allow if told == "vectors" else []))
    play_the_board("cases", in_a_frame, agnostic=True)
    if told == "verify":
        assert verified(command) == (1, ["class-agnostic"], FRAME)
    assert verified(command, *FRAME, *(allow if told == "verify" else [])) == (0, [], [])


@pytest.mark.parametrize("options", [{"overlap": "ios"}, {"overlap": "diou"}, {"soft": "gaussian"}])
def test_vectors_give_no_name_to_what_has_none(command, options):
    command("vectors", "cases")
    play_the_board("cases", **options)
    assert verified(command) == (1, [], [])


@pytest.mark.parametrize(
    ("fault", "read", "layout"),
    [
        ("objectness-assumed", lambda head: head.mT, "yolov5"),
        ("not-transposed", lambda head: head.reshape(head.mT.shape), "yolov8-rows"),
    ],
)
def test_vectors_show_a_misread_layout(command, fault, read, layout):
    assert "in the yolov8 layout" in command("vectors", "cases", "--shape", "1x12x200").out
    play_the_board("cases", read=read, layout=layout)
    assert verified(command) == (1, [fault], [])


def test_the_inputs_of_vectors_cannot_be_declared_later(command):
    play_the_board(STORED / "vectors-1")
    assert "written for conf_thres 0.25" in command("verify", STORED / "vectors-1", "results", "--conf", 0.5).err


def test_version_1_of_the_stored_formats(command):
    """Vectors and a known-failure list as the first release wrote them. Never regenerate these."""
    play_the_board(STORED / "vectors-1", agnostic=True)
    outcome = command("verify", STORED / "vectors-1", "results", "--known", STORED / "known-1.txt", "--json", "r.json")
    assert outcome.status == 0
    assert [fault["id"] for fault in json.loads(Path("r.json").read_text())["faults"]] == ["class-agnostic"]


def test_vectors_have_no_extras(command):
    """The format does not record whether they are weighted, so a case that has some needs a new version."""
    assert command("vectors", "cases", "--supports", "nm").status == 2
    everything = [word for name in HEAD.features if name != "batch" for word in ("--supports", name)]
    assert command("vectors", "cases", *everything).status == 0
    assert {case["options"]["nm"] for case in json.loads(Path("cases/manifest.json").read_text())["cases"]} == {0}


BOARD = r"""
#include <stdio.h>
#include "nms.h"
#include "nmsref_vectors.h"
static float input[NMSREF_MAX_VALUES], found[6 * NMSREF_MAX_VALUES];
int main(void) {
    puts("booting");
    for (const nmsref_case *c = nmsref_cases; c < nmsref_cases + NMSREF_CASE_COUNT; c++) {
        nms_options options = {c->conf_thres, c->iou_thres, AGNOSTIC, c->multi_label, c->max_det};
        nmsref_load(c, input);
        int count = nms_detect(input, c->rows, c->columns, &options, found);
        for (float *d = found; d < found + 6 * count; d += 6)
            printf("[tty] nmsref %s %.9g %.9g %.9g %.9g %.9g %g\r\n", c->name, d[0], d[1], d[2], d[3], d[4], d[5]);
        printf("[tty] nmsref %s end\r\n", c->name);
    }
}
"""


@pytest.mark.ports
@pytest.mark.parametrize(("agnostic", "words"), [(0, "exact (bit for bit"), (1, "wrong (class-agnostic)")])
def test_a_c_header_and_a_serial_log(command, agnostic, words):
    command("vectors", "cases", "--header", "--supports", "max_det")
    Path("board.c").write_text(BOARD)
    flags = ["-Wall", "-Werror", "-ffp-contract=off", f"-DAGNOSTIC={agnostic}", "-Icases", "-I", BACKENDS / "c"]
    subprocess.run(["cc", *flags, "board.c", BACKENDS / "c" / "nms.c", "-lm", "-o", "board"], check=True)
    Path("serial.log").write_bytes(subprocess.check_output("./board"))
    assert words in command("verify", "cases", "serial.log").out


@pytest.mark.parametrize(
    "manifest", [None, '{"name": "my app"}', "[1]", "{", '{"format": "nmsref-vectors", "version": 3}']
)
def test_vectors_leave_other_files_alone(command, manifest):
    path = Path("manifest.json" if manifest else "notes.txt")
    path.write_text(manifest or "mine")
    assert "holds other files" in command("vectors", ".").err
    assert [(each, each.read_text()) for each in Path().iterdir()] == [(path, manifest or "mine")]


def test_vectors_can_be_written_again(command):
    assert [command("vectors", "my cases", "--max-rows", 16).status for _ in range(2)] == [0, 0]
    assert "nmsref verify 'my cases' RESULTS" in command("vectors", "my cases", "--header").out


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdin")
def test_a_log_may_come_through_a_pipe():
    words = [sys.executable, "-m", "nmsref", "verify", STORED / "vectors-1", "/dev/stdin"]
    out = subprocess.run(words, input="nmsref basic--apart end\n", capture_output=True, text=True).stdout
    assert "is missing" in out


def test_a_picture_beside_a_result_is_passed_over(command):
    play_the_board(STORED / "vectors-1")
    Path("results/basic--apart.png").write_bytes(bytes(48))
    assert command("verify", STORED / "vectors-1", "results", "--strict").status == 0
