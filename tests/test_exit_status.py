"""Status 1 is a verdict. Whatever else goes wrong, the status is 2."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from nmsref.check import run as checking

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
MODULE, FUNCTION = PROJECT["scripts"]["nmsref"].split(":")
SCRIPT = f"import sys; from {MODULE} import {FUNCTION}; sys.exit({FUNCTION}())"
RIGHT = "import nmsref\ndef nms(boxes, scores, iou): return nmsref.nms(boxes, scores, iou, backend='reference')\n"
CHECK = ["check", "port.py:nms", "--case", "iou"]


@pytest.fixture(params=["nmsref", "python -m nmsref"])
def launch(request, tmp_path):
    """Run the command in a process of its own. Modules in `tmp_path` come before those that are installed."""
    (tmp_path / "nmsref-script").mkdir()
    (tmp_path / "nmsref-script" / "nmsref").write_text(SCRIPT)
    (tmp_path / "port.py").write_text(RIGHT)
    program = ["nmsref-script/nmsref"] if request.param == "nmsref" else ["-m", "nmsref"]
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": ""}

    def run(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
        command = [sys.executable, *program, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, stdout=stdout, stderr=stderr, text=True, timeout=60
        )

    return run


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.fixture
def full_disk():
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    with Path("/dev/full").open("w") as file:
        yield file


class Panic(BaseException):
    """As a Rust extension raises."""


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (KeyError("oops"), "please report it"),
        (RecursionError(), "please report it"),
        (Panic(), "please report it"),
        (EOFError(), "please report it"),
        (typer.Abort(), "please report it"),
        (SystemExit(1), "please report it"),
        (SystemExit(0), "please report it"),
        (SystemExit("a library gives up"), "please report it"),
        (MemoryError(), "out of memory"),
        (ImportError("late"), "missing or broken"),
    ],
    ids=repr,
)
def test_an_unexpected_error_in_a_command(command, monkeypatch, error, words):
    def where_it_went_wrong(*arguments):
        raise error

    monkeypatch.setattr(checking, "check", where_it_went_wrong)
    Path("port.py").write_text(RIGHT)
    outcome = command(*CHECK)
    assert outcome.status == 2
    assert "in where_it_went_wrong" in outcome.err
    assert words in outcome.err.splitlines()[-1]


@pytest.mark.parametrize(("arguments", "status"), [(["--version"], 0), (["--help"], 0), (["nonsense"], 2)])
def test_what_is_expected_has_no_traceback(command, arguments, status):
    outcome = command(*arguments)
    assert outcome.status == status
    assert "Traceback" not in outcome.err


def test_a_verdict_is_still_1(launch, tmp_path):
    (tmp_path / "port.py").write_text(RIGHT.replace("iou, backend", "iou / 2, backend"))
    result = launch(*CHECK)
    assert (result.returncode, result.stderr.strip()) == (1, "")


@pytest.mark.parametrize(
    ("package", "error"),
    [("numpy", "ImportError"), ("typer", "ModuleNotFoundError"), ("rich", "ValueError"), ("psutil", "MemoryError")],
)
def test_a_broken_dependency(launch, tmp_path, package, error):
    (tmp_path / f"{package}.py").write_text(f"raise {error}('broken')")
    result = launch(*CHECK)
    assert result.returncode == 2
    assert f"{error}: broken" in result.stderr


@pytest.mark.parametrize("program", [["user/__init__.py"], ["-m", "user.tool", "nmsref"]], ids=["script", "module"])
def test_another_program_gets_the_import_error(tmp_path, program):
    (tmp_path / "user").mkdir()
    (tmp_path / "user" / "tool.py").touch()
    (tmp_path / "user" / "__init__.py").write_text(
        "import sys\nsys.modules['numpy'] = None\ntry: import nmsref\nexcept ImportError: print('caught')"
    )
    assert subprocess.check_output([sys.executable, *program], cwd=tmp_path, text=True, timeout=60) == "caught\n"


@pytest.mark.parametrize("arguments", [CHECK, ["--version"]], ids=["through rich", "through typer"])
@pytest.mark.parametrize(("output", "words"), [("closed_pipe", "was closed"), ("full_disk", "No space left")])
def test_output_that_cannot_be_written(launch, request, arguments, output, words):
    result = launch(*arguments, stdout=request.getfixturevalue(output))
    assert result.returncode == 2
    [line] = result.stderr.strip().splitlines()
    assert words in line


@pytest.mark.parametrize("output", ["closed_pipe", "full_disk"])
def test_an_error_that_cannot_be_written(launch, request, output):
    assert launch("check", stderr=request.getfixturevalue(output)).returncode == 2


@pytest.mark.parametrize("step", ["pickle.load", "nmsref.arrays.to_numpy"])
def test_a_port_is_not_blamed_when_our_side_of_its_process_runs_out_of_memory(command, step):
    Path("port.py").write_text(f"""
import nmsref, pickle
def exhausted(*arguments): raise MemoryError
{step} = exhausted
def nms(boxes, scores, iou): return [0]""")
    outcome = command(*CHECK)
    assert outcome.status == 2
    assert "out of memory" in outcome.err


def test_the_commands_import_nothing_heavy():
    code = "import sys, nmsref.cli.app; print(*{'torch', 'numba', 'matplotlib', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
