"""What differs on Windows, as far as another system can show it."""

import shlex
import subprocess
import sys

import pytest
from port_list import BACKENDS

from nmsref.ports import CommandPort


def words_started(command, platform, monkeypatch):
    def record(words, **options):
        raise LookupError(words)

    monkeypatch.setattr(subprocess, "Popen", record)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        port = CommandPort(command, 1)
    with pytest.raises(LookupError) as started, port:
        pass
    return started.value.args[0]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (r"build\Release\port.exe boxes", [r"build\Release\port.exe", "boxes"]),
        (r'"C:\Program Files\node.exe" .\serve.mjs', [r"C:\Program Files\node.exe", r".\serve.mjs"]),
        (r'"\\server\share\port" --dir="C:\a b\" #1', [r"\\server\share\port", "--dir=C:\\a b\\", "#1"]),
        ("ssh board './port boxes'", ["ssh", "board", "./port boxes"]),
    ],
)
def test_a_command_keeps_its_backslashes_on_windows(command, words, monkeypatch):
    assert words_started(command, "win32", monkeypatch) == words


def test_elsewhere_a_command_is_split_as_a_shell_would(monkeypatch):
    command = r"""./my\ port "a \"b\"" 'c\d' #1 ''"""
    assert words_started(command, "linux", monkeypatch) == shlex.split(command)


WINDOWS_HEADERS = {
    "io.h": """#define _O_BINARY 0x8000
#define _fileno(stream) ((stream) == stdin ? 0 : (stream) == stdout ? 1 : 2)
#define _setmode(descriptor, mode) dprintf(1, "mode of %d is %#x\\n", descriptor, mode)
""",
    "windows.h": """typedef struct { long long QuadPart; } LARGE_INTEGER;
static long long counter;
#define QueryPerformanceCounter(ticks) ((ticks)->QuadPart = counter += 25)
#define QueryPerformanceFrequency(ticks) ((ticks)->QuadPart = 10000000)
""",
}
"""Stand-ins that say what they are asked, and a clock on which each call takes 2.5 microseconds."""


@pytest.mark.ports
@pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are written for Linux")
def test_the_c_loop_asks_windows_for_binary_streams_and_a_fine_clock(tmp_path):
    for name, text in WINDOWS_HEADERS.items():
        (tmp_path / name).write_text(text)
    sources, program = [BACKENDS / "c" / "serve.c", BACKENDS / "c" / "nms.c"], tmp_path / "port"
    subprocess.run(["cc", "-D_WIN32", "-I", tmp_path, *sources, "-lm", "-o", program], check=True)
    out = subprocess.check_output([program, "boxes"], input="boxes 0 0.5\n", text=True, timeout=30)
    assert out.splitlines() == [
        "mode of 0 is 0x8000",
        "mode of 1 is 0x8000",
        "nmsref 1 boxes iou_thres",
        "0 0.000002500",
    ]
