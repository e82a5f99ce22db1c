"""`nmsref check` from the command line: targets, misbehaving ports, what can be declared, and reports."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from port_list import BACKENDS, build_c

from nmsref import scenes
from nmsref.check import suite
from nmsref.check.setup import Setup
from nmsref.ports import CommandPort
from nmsref.ports.levels import BOXES

PRELUDE = "import numpy as np\nfrom functools import partial\nimport nmsref\n"
PRELUDE += "right = partial(nmsref.non_max_suppression, backend='reference')\n"
RIGHT = "def f(prediction, conf_thres, iou_thres): return right(prediction, conf_thres, iou_thres)"
AGNOSTIC = "def f(p, conf, iou): return right(p, conf, iou, agnostic=True)"


@pytest.fixture
def check(command):
    def check(source, *options, target="port.py:f"):
        Path("port.py").write_text(PRELUDE + source)
        outcome = command("check", *([target] if target else []), "--json", "result.json", *options)
        return outcome, json.loads(Path("result.json").read_text()) if Path("result.json").exists() else None

    return check


def faults(result):
    return [fault["id"] for fault in result["faults"]]


def test_our_backends_are_exact(command, backend):
    if os.environ.get("NUMBA_ENABLE_CUDASIM"):
        pytest.skip("too slow in the simulator")
    assert command("check", "--backend", backend, "--strict").status == 0


@pytest.mark.ports
@pytest.mark.parametrize("level", ["", "boxes"])
@pytest.mark.parametrize("language", ["c", "javascript"])
def test_the_bundled_ports_are_exact(command, tmp_path, language, level):
    script = BACKENDS / "javascript"
    words = (
        [build_c(BACKENDS / "c" / "nms.c", tmp_path)]
        if language == "c"
        else ["node", script / "serve.mjs", script / "nms.mjs"]
    )
    assert command("check", "--cmd", f"{shlex.join(map(str, words))} {level}", "--strict").status == 0


def test_a_module_and_what_it_lacks(check):
    outcome, result = check(RIGHT, target="port:f")
    assert (outcome.status, result["verdict"]) == (0, "exact")
    assert "does not take agnostic" in outcome.out


@pytest.mark.parametrize(
    ("source", "declared", "fault"),
    [
        (AGNOSTIC, ["--agnostic"], "class-agnostic"),
        (AGNOSTIC, ["--allow", "class-agnostic"], "class-agnostic"),
        ("def f(p, c, i): return right(p, c, i, max_det=100)", ["--max-det", 100], "hidden-max-det"),
        ("def f(p, c, i): return right(p, c, 0.6)", ["--iou", 0.6], "wrong-iou-param"),
        ("def f(p, c, i): return right(p, 0.4, i)", ["--conf", 0.4], "wrong-conf-param"),
        (
            "def f(p, c, i): return right(p.reshape(1, 84, 8400), c, i, layout='yolov8')",
            ["--shape", "1x84x8400"],
            "hardcoded-shape",
        ),
    ],
)
def test_what_is_declared_is_no_fault(check, source, declared, fault):
    outcome, result = check(source)
    assert (outcome.status, faults(result)) == (1, [fault])
    outcome, result = check(source, *declared)
    assert (outcome.status, faults(result)) == (0, [])


@pytest.mark.parametrize("declared", [["--conf", 0], ["--conf", 0, "--iou", 0], ["--conf", 0.999, "--iou", 1]])
def test_thresholds_at_their_ends(check, declared):
    outcome, result = check(RIGHT, *declared)
    assert (outcome.status, result["verdict"]) == (0, "exact")


@pytest.mark.parametrize("declared", [["--conf", 1], ["--max-det", 0], ["--shape", "1x1x6", "--layout", "yolov5"]])
def test_settings_under_which_nothing_could_fail_are_refused(check, declared):
    outcome, result = check("def f(p, c, i): return [np.zeros((0, 6)) for _ in p]", *declared)
    assert (outcome.status, result) == (2, None)
    assert declared[0] in outcome.err


SLOW = """
import time
def f(boxes, scores, threshold):
    kept = nmsref.nms(boxes, scores, threshold, backend='reference')
    time.sleep(SECONDS if len(kept) == SURVIVORS else 0)
    return kept[:2000]"""


def test_a_slow_port_is_given_the_large_cases(check):
    """At this pace it would take 3 s on 3,200 boxes."""
    outcome, result = check(SLOW.replace("SECONDS", "0.4").replace("SURVIVORS", "1100"), "--strict")
    assert (outcome.status, faults(result)) == (1, ["hidden-max-det"])


def test_a_slow_case_is_not_called_hung():
    """The limit would be 0.05 s."""
    setup, script = Setup(BOXES), "echo nmsref 1 boxes; sleep 0.3; echo 0 0; exec cat >/dev/null"
    with CommandPort(shlex.join(["sh", "-c", script]), 0.01) as port:
        assert port.run(suite.build(setup)[0].call(), expected_seconds=5).failure is None


def test_a_port_too_slow_for_the_large_cases_does_not_pass(check):
    outcome, result = check(SLOW.replace("SECONDS", "1.5").replace("SURVIVORS", "120"), "--strict")
    assert (outcome.status, result["verdict"]) == (2, "inconclusive")
    assert re.search(r"about \d+ s; --timeout \d+ allows that", outcome.out)


def test_what_was_asked_for_and_not_judged_is_no_pass(check):
    np.save("masks.npy", scenes.head(np.random.default_rng(0), rows=400, classes=4)[None])
    np.save("none.npy", np.zeros((0, 400, 9), np.float32))
    for options, words in [
        (["--data", "masks.npy", "--nm", 2], "does not take nm (data/masks)"),
        (["--data", "masks.npy", "--shape", "1x100x9"], "does not fit"),
        (["--data", "none.npy"], "holds no images"),
        (["--case", "iou/", "--case", "options/agnostic"], "does not take agnostic"),
    ]:
        outcome, result = check(RIGHT, *options)
        assert (outcome.status, result["verdict"]) == (2, "inconclusive")
        assert words in outcome.out


def test_data_files_that_share_a_name(check):
    Path("other").mkdir()
    head = scenes.head(np.random.default_rng(0), rows=400, classes=4)[None]
    for save, name in [(np.save, "a"), (np.savez, "a"), (np.save, "b"), (np.save, "other/b"), (np.save, "c")]:
        save(name, head)
    _, result = check(RIGHT, "--data", "a.npy", "a.npz", "b.npy", "other", "c.npy", "c.npy", "--case", "data/")
    names = ["a.npy", "a.npz", "b.npy", "other/b.npy", "c"]
    assert [case["id"] for case in result["cases"]] == [f"data/{name}" for name in names]


def test_an_unlisted_fault_is_shrunk_and_can_be_rerun(check):
    source = "def f(b, s, t):\n k = nmsref.nms(b, s, t, backend='reference')\n return k[~(b[k, 1] > 5000)]"
    _, result = check(source)
    witness = result["unexplained"][0]
    assert (result["verdict"], faults(result), witness["counts"]["input"]) == ("wrong", [], 1)
    outcome, again = check(source, "--case", witness["case"])
    assert (outcome.status, [case["id"] for case in again["cases"]]) == (1, [witness["case"]])


def test_a_search_finds_what_no_fixed_case_does(check):
    source = "def f(b, scores, t): return nmsref.nms(b, scores, t, backend='reference')[:: -1 if len(b) == 17 else 1]"
    assert check(source)[0].status == 0
    outcome, result = check(source, "--search", 30)
    [witness] = result["unexplained"]
    assert outcome.status == 1
    assert witness["counts"]["input"] == 17
    assert check(source, "--case", witness["case"])[0].status == 1


def test_the_effect_on_the_users_data(check):
    head = np.zeros((1, 20, 7), np.float32)
    head[0, :3] = [[9, 9, 8, 8, 1, 0.9, 0], [9, 9, 8, 8, 1, 0, 0.8], [50, 50, 8, 8, 1, 0, 0.7]]
    np.save("a.npy", head)
    np.save("b.npy", head[:, 1:])
    outcome, result = check(AGNOSTIC, "--data", "a.npy", "b.npy")
    assert result["faults"][0]["data"] == {"changed": 1, "detections": 5}
    assert "changes 1 of 5 detections" in outcome.out


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ("raise KeyError('oops')", "raised KeyError: 'oops' (port.py:"),
        ("os.abort()", "crashed: Aborted"),
        ("os._exit(3)", "crashed: exit status 3"),
        ("spawn(); time.sleep(999)", "hung"),
        ("[print('x' * 9999) for _ in iter(int, 1)]", "hung"),
        ("return 'detections'", "returned a str"),
        ("return [np.full((2, 6), 0.5)]", "as a class"),
        ("return [np.ones((2, 4))]", "rows of 4 values"),
    ],
)
def test_a_misbehaving_function_is_reported_and_the_run_goes_on(check, action, words):
    source = f"""
import os, subprocess, time
def spawn(): open("pid", "w").write(str(subprocess.Popen(["sleep", "999"]).pid))
def f(p, c, i):
    if i == 0: {action}
    return right(p, c, i)"""
    outcome, result = check(source, "--timeout", 1)
    [failed] = [case for case in result["cases"] if case["verdict"] == "error"]
    assert (outcome.status, result["verdict"], failed["id"]) == (1, "error", "iou/apart-at-threshold-0")
    assert words in failed["why"]
    assert result["counts"]["exact"] > 100
    if "spawn" in action:
        time.sleep(0.2)
        state = Path(f"/proc/{Path('pid').read_text()}/stat")
        assert not state.exists() or state.read_text().split()[2] == "Z"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo hello", "could not be started: returned b'hello"),
        ("echo nmsref 1 boxes; exec yes", "logs belong on standard error"),
        ("echo nmsref 1 boxes; exec cat /dev/zero", "logs belong on standard error"),
        ("echo nmsref 1 boxes; echo 99999999999 0; exec sleep 99", "a count of 99999999999"),
        ("echo nmsref 1 boxes; echo broken >&2; exit 4", "exit status 4: broken"),
        ("echo nmsref 1 boxes; exec sleep 99", "hung"),
    ],
)
def test_a_misbehaving_program(command, script, words):
    outcome = command("check", "--cmd", shlex.join(["sh", "-c", script]), "--timeout", 0.1)
    assert outcome.status == 2
    assert words in outcome.out + outcome.err


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        ("", "port.py:f", "no attribute 'f'"),
        ("", "absent.py:f", "No such file"),
        ("", "nonsense", "file.py:function"),
        ("import not_installed", "port.py:f", "No module named 'not_installed'"),
        ("def f(prediction, conf, iou, anchors): ...", "port.py:f", "nothing is known to pass as 'anchors'"),
        ("class D:\n def f(self, p): ...", "port.py:D.f", "a method needs its object"),
        ("", None, "name one thing to check"),
    ],
)
def test_a_target_that_cannot_be_loaded(check, source, target, words):
    outcome, _ = check(source, target=target)
    assert outcome.status == 2
    assert words in outcome.err


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("thread 'main' panicked at src/main.rs:5:9:\nindex out of bounds\nnote: run with", "5:9: index out of bounds"),
        ("panic: slice bounds\n\ngoroutine 1 [running]:\nmain.main()\nexit status 2", "4: panic: slice bounds"),
        ("no Error yet\nx.mjs:3\n  throw e\nTypeError: b is null\n    at f\n\nNode.js v18", "4: TypeError: b is null"),
        ('Exception in thread "main" java.lang.NullPointerException\n\tat Nms.main', "NullPointerException"),
        ("terminate called after throwing 'std::out_of_range'\n  what():  vector::at\nAborted", "what():  vector::at"),
    ],
)
def test_a_panics_message_is_shown(command, log, words):
    Path("log").write_text(log)
    outcome = command("check", "--cmd", "sh -c 'echo nmsref 1 boxes; cat log >&2; exit 4'")
    assert any(line.rstrip().endswith(words) for line in outcome.out.splitlines())


def test_a_ports_neighbours_do_not_stand_in_for_packages(command):
    """A library's optional import must not find one either."""
    Path("project/utils").mkdir(parents=True)
    Path("site").mkdir()
    for name, text in {
        "project/utils/__init__.py": "",
        "project/utils/colorsys.py": "raise RuntimeError('not the standard one')",
        "project/utils/optional_extra.py": "raise RuntimeError('not what the library meant')",
        "project/utils/first.py": "",
        "project/utils/second.py": "",
        "project/utils/third.py": "",
        "site/library.py": "try:\n import optional_extra\nexcept ImportError:\n pass",
        "project/utils/general.py": "import sys; sys.path.append('site')\n"
        f"import colorsys, library, first, utils.second\nfrom . import third\n{PRELUDE}{RIGHT}",
    }.items():
        Path(name).write_text(text)
    assert command("check", "project/utils/general.py:f", "--case", "basic").status == 0


def test_the_report_leads_with_the_verdict(check):
    source = "def f(p, c, i): return [d * [2, 2, 2, 2, 1, 1] for d in right(p, c, i, agnostic=True)]"
    outcome, _ = check(source, "--html", "r.html")
    parts = ["wrong (class-agnostic)", "What was learnt", "--image-size 1280x1280", "what the port does", "Fix:"]
    places = [outcome.out.index(part) for part in parts]
    assert places == sorted(places)
    assert outcome.out.startswith("port.py:f: wrong")
    assert outcome.out.count("does not take") == 1
    assert "--image-size 1280x1280" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--output-format", "ltrb"], "choose from xyxy"),
        (["--resize", "stretch"], "--resize needs --image-size"),
        (["--image-size", "wide"], "height x width"),
        (["--score-step", "1/0"], "such as 1/255"),
        (["--score-step", "255"], "at most 0.1"),
        (["--level", "rows"], "choose from head"),
        (["--level", "boxes"], "cannot be called at --level boxes"),
    ],
)
def test_conventions_that_cannot_be(check, options, words):
    outcome, _ = check("def f(prediction): return right(prediction)", *options)
    assert (outcome.status, words in outcome.err) == (2, True)


def test_reports_keep_a_ports_words_as_text(check):
    source = (
        "def f(p, c, i):\n if i == 0: raise ValueError('<script>\\x1b[0m&[red]')\n return right(p, c, i, agnostic=True)"
    )
    outcome, result = check(source, "--html", "r.html", "--junit", "r.xml")
    page, suite = Path("r.html").read_text(), ElementTree.parse("r.xml").find("testsuite")
    assert "&[red]" in outcome.out
    assert "\x1b" not in outcome.out
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert page.count("<svg") == 4
    assert (int(suite.get("tests")), int(suite.get("failures"))) == (len(result["cases"]), result["counts"]["wrong"])
    assert "<script>" in suite.find("testcase/error").get("message")


def test_known_failures(check):
    assert check(AGNOSTIC, "--known", "known.txt", "--update-known")[0].status == 0
    listed = Path("known.txt").read_text()
    assert "classes/overlap-freely  # class-agnostic" in listed

    edited = listed.replace("classes/overlap-freely  #", "# was") + "basic/apart\ngone/case # why\n"
    Path("known.txt").write_bytes(edited.replace("\n", "\r\n").encode("utf-8-sig"))
    outcome, result = check(AGNOSTIC, "--known", "known.txt")
    assert outcome.status == 1
    assert result["known_failures"] == {
        "new": ["classes/overlap-freely"],
        "passing": ["basic/apart"],
        "stale": ["gone/case"],
    }
    assert check(AGNOSTIC, "--known", "known.txt", "--update-known")[0].status == 0
    assert "# was class-agnostic" in Path("known.txt").read_text()


def test_one_pytest_test_per_case(tmp_path):
    (tmp_path / "port.py").write_text(PRELUDE + AGNOSTIC)
    (tmp_path / "test_it.py").write_text(
        "from nmsref.testing import conformance_test\ntest_nms = conformance_test('port.py:f')"
    )
    out = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "FAILED test_it.py::test_nms[classes/overlap-freely]" in out
    assert "class-agnostic: Boxes of different classes" in out


def test_an_onnx_file(command):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    text = """<ir_version: 8, opset_import: ["": 17]>
    nms (float[1, n, 4] boxes, float[1, 1, n] scores, int64[1] max_boxes, float[1] iou) => (int64[k, 3] kept) {
        kept = NonMaxSuppression(boxes, scores, max_boxes, iou)
    }"""
    onnx.save(onnx.parser.parse_model(text), "nms.onnx")
    outcome = command("check", "nms.onnx")
    assert outcome.status == 0
    assert "flipped-normalised" in outcome.out


def test_layouts_are_found(check):
    outcome, result = check("def f(p, c, i): return right(p, c, i, layout='yolov8')")
    assert (outcome.status, result["setup"]["layout"]) == (0, "yolov8")
    np.save("head.npy", scenes.head(np.random.default_rng(0), "yolov8", rows=400)[None])
    assert check(RIGHT, "--data", "head.npy")[0].status == 2


def test_coarse_output_and_a_class_count_are_no_faults(check):
    source = """
def f(p, c, i, num_classes=80):
    rows = right(p[..., : 5 + num_classes], c, i)
    return [np.hstack([each[:, :4].round(), each[:, 4:].round(2)]) for each in rows]"""
    outcome, result = check(source)
    assert (outcome.status, result["verdict"]) == (0, "valid")
