"""A deadline holds whatever a port's processes do, and none of them outlives the check."""

import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nmsref.ports.answer import Trouble
from nmsref.ports.child import Child, ChildFailure

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses setsid, timeout and nohup")

PATIENCE = 30
"""Seconds. Only a test that fails waits this long."""
SLEEPER = "echo $$ > pid.part; mv pid.part pid; echo nmsref 1 boxes; exec sleep 99"
NO_STREAMS = "</dev/null >/dev/null 2>&1"
WRAPPERS = {
    "none": "exec sh port.sh",
    "another group": "timeout 600 sh port.sh; true",
    "another session": "setsid -w sh port.sh; true",
    "a wrapper that has exited": "setsid -f sh port.sh",
    "a wrapper that starts it again": "while true; do setsid -w sh port.sh; done",
    # Each of these shows one sign of being ours, and no other.
    "only a descendant": f"env -i setsid -w sh port.sh {NO_STREAMS}; true",
    "only in the session": f"(env -i timeout 600 sh port.sh {NO_STREAMS} &); exec sleep 99",
    "only on the pipes": "env -i setsid -f sh port.sh",
    "only marked": f"setsid -f sh port.sh {NO_STREAMS}; exec sleep 99",
}


def running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def sleeper(tmp_path, monkeypatch):
    """Writes port.sh, which greets and hangs. Call it to wait for that process, or one that does as it does."""
    monkeypatch.chdir(tmp_path)
    Path("port.sh").write_text(SLEEPER)
    seen = []

    def started():
        deadline = time.monotonic() + PATIENCE
        while not Path("pid").exists():
            assert time.monotonic() < deadline, "the port did not start"
            time.sleep(0.005)
        seen.append(psutil.Process(int(Path("pid").read_text())))
        Path("pid").unlink()
        return seen[-1]

    yield started
    for process in filter(running, seen):
        process.kill()


@pytest.fixture
def start():
    """`subprocess.Popen`, with default signals whatever the tests were started with."""
    processes = []

    def popen(*command):
        words = ["env", "--default-signal", *command]
        processes.append(subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL))
        return processes[-1]

    yield popen
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_hang_leaves_nothing_running(sleeper, wrapper):
    child = Child(["sh", "-c", WRAPPERS[wrapper]])
    port = sleeper()
    with pytest.raises(ChildFailure, match=r"hung: no answer in 0\.05 s"):
        child.within(0.05, child.replies.read)
    assert not running(port)
    assert not Path("pid").exists()


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_normal_end_leaves_nothing_running(sleeper, wrapper):
    child = Child(["sh", "-c", WRAPPERS[wrapper]])
    port = sleeper()
    child.close()
    assert not running(port)


def test_a_crash_is_not_a_hang_and_leaves_nothing_running(sleeper):
    child = Child(["sh", "-c", f"setsid -f sh port.sh {NO_STREAMS}; read line; echo broken >&2; exit 4"])
    port = sleeper()
    child.requests.close()
    with pytest.raises(ChildFailure, match="crashed: exit status 4: broken") as failure:
        child.within(PATIENCE, lambda: child.read(1))
    assert failure.value.failure.kind is Trouble.CRASHED
    assert not running(port)


@pytest.mark.parametrize("how", ["reading", "writing"])
def test_the_deadline_holds_when_a_stranger_has_the_pipes_and_the_stranger_lives(sleeper, start, how):
    child = Child(["sh", "port.sh"])
    port = sleeper()
    streams = f"/proc/{port.pid}/fd"
    start("sh", "-c", f"exec 7<{streams}/0 8>{streams}/1 9>{streams}/2; exec sh port.sh")
    stranger, began = sleeper(), time.monotonic()
    talks = {"reading": child.replies.read, "writing": lambda: child.requests.write(bytes(8 << 20))}
    with pytest.raises(ChildFailure, match="hung"):
        child.within(0.05, talks[how])
    assert time.monotonic() - began < PATIENCE
    assert (running(port), running(stranger)) == (False, True)


def test_closing_one_child_spares_another(sleeper):
    first, first_port = Child(["setsid", "-f", "sh", "port.sh"]), sleeper()
    second, second_port = Child(["setsid", "-f", "sh", "port.sh"]), sleeper()
    first.close()
    assert (running(first_port), running(second_port)) == (False, True)
    second.close()


def test_nothing_is_left_in_this_process(sleeper):
    def state():
        return psutil.Process().num_fds(), threading.active_count(), signal.getsignal(signal.SIGHUP)

    handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    descriptors, threads, _ = state()
    Child(["sh", "port.sh"]).close()
    with pytest.raises(FileNotFoundError):
        Child(["./absent"])
    deadline = time.monotonic() + PATIENCE
    while threading.active_count() > threads and time.monotonic() < deadline:
        time.sleep(0.005)
    after = state()
    signal.signal(signal.SIGHUP, handler)
    assert after[0] <= descriptors
    assert after[1] <= threads
    assert after[2] is signal.SIG_DFL


NMSREF = [sys.executable, "-m", "nmsref"]
WRAPPED = shlex.join(["sh", "-c", WRAPPERS["another group"]])
CHECK = [*NMSREF, "check", "--cmd", WRAPPED, "--timeout", "99"]
LIBRARY = [sys.executable, "-c", f"from nmsref.testing import conformance_test as t; t(cmd={WRAPPED!r}, timeout=99)"]
SIGNALS = ["SIGHUP", "SIGTERM", "SIGQUIT", "SIGINT"]


def test_a_check_of_a_wrapped_port_that_hangs_ends(sleeper, start):
    check = start(*NMSREF, "check", "--cmd", WRAPPED, "--timeout", "0.02")
    assert check.wait(PATIENCE) == 2
    assert not psutil.pid_exists(pid := int(Path("pid").read_text())) or not running(psutil.Process(pid))


@pytest.mark.parametrize("name", SIGNALS)
def test_a_signal_to_the_command(sleeper, start, name):
    check, port = start(*CHECK), sleeper()
    check.send_signal(signal.Signals[name])
    assert check.wait(PATIENCE) == (130 if name == "SIGINT" else 2)
    assert not running(port)


@pytest.mark.parametrize("name", SIGNALS)
def test_a_signal_to_a_program_that_uses_the_library(sleeper, start, name):
    program, port = start("prlimit", "--core=0", *LIBRARY), sleeper()
    program.send_signal(signal.Signals[name])
    assert program.wait(PATIENCE) == -signal.Signals[name]
    assert not running(port)


@pytest.mark.parametrize("command", [CHECK, LIBRARY], ids=["command", "library"])
def test_nohup_still_ignores_a_hangup(sleeper, start, command):
    program, port = start("nohup", *command), sleeper()
    program.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        program.wait(0.5)
    assert running(port)
    program.terminate()
    program.wait(PATIENCE)
    assert not running(port)


def test_what_a_python_port_has_started(sleeper, start):
    Path("port.py").write_text("import os\ndef nms(boxes, scores, iou): os.system('setsid -w sh port.sh')")
    check, helper = start(*NMSREF, "check", "port.py:nms", "--timeout", "99"), sleeper()
    check.send_signal(signal.SIGHUP)
    assert check.wait(PATIENCE) == 2
    assert not running(helper)


@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT"])
def test_a_signal_to_a_benchmark_that_waits_for_a_greeting(sleeper, start, name):
    silent = f"setsid -w sh port.sh {NO_STREAMS}; true"
    contenders = ["--backend", "reference", "--cmd", shlex.join(["sh", "-c", silent])]
    bench, port = start(*NMSREF, "bench", *contenders), sleeper()
    bench.send_signal(signal.Signals[name])
    assert bench.wait(PATIENCE) == (130 if name == "SIGINT" else 2)
    assert not running(port)


def run_python(code):
    prelude = "import os, signal\nfrom nmsref.ports import child, family\n"
    return [sys.executable, "-c", prelude + code]


def test_a_child_that_was_never_closed(sleeper):
    code = "port = child.Child(['sh', 'port.sh']); input()"
    with subprocess.Popen(run_python(code), stdin=subprocess.PIPE) as program:
        port = sleeper()
        program.communicate(b"\n", PATIENCE)
    assert not running(port)


def test_a_fork_that_ends_spares_its_parents_children():
    code = """port = child.Child(['sh', '-c', 'read line; cat; true'])
def echo(text):
    os.write(port.requests.fileno(), text)
    assert port.read(1) == b'x'
if not os.fork():
    echo(b'start cat\\nx')
    signal.raise_signal(signal.SIGTERM)
os.wait()
echo(b'x')"""
    subprocess.run(run_python(code), check=True, timeout=PATIENCE)


def test_no_child_is_started_while_shutting_down():
    code = "family.shut_down(); child.Child(['sleep', '99'])"
    result = subprocess.run(run_python(code), capture_output=True, text=True, timeout=PATIENCE)
    assert "InterruptedError: nmsref is stopping" in result.stderr


def test_ctrl_c_sets_the_status_even_if_its_exception_is_lost():
    """Python drops one that is raised in a finaliser, for example. The command then fails at its next child."""
    code = """
import contextlib, signal, nmsref.cli, nmsref.cli.app
def app(prog_name):
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    raise InterruptedError("nmsref is stopping")
nmsref.cli.app.app = app
nmsref.cli.main()
"""
    assert subprocess.run(["env", "--default-signal", sys.executable, "-c", code], timeout=PATIENCE).returncode == 130
