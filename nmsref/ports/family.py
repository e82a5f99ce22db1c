"""Finding and killing everything that a command has started, wherever it has moved to."""

from __future__ import annotations

import atexit
import os
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType

import psutil

ENDING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGHUP", "SIGTERM", "SIGQUIT", "SIGBREAK")]
"""Those that this system has. Ctrl-C is not among them, since Python turns it into an exception."""
DYING_SECONDS = 5
"""How long to wait for killed processes. Only one that is stuck in a driver takes so long."""
PIPE_BYTES = 1 << 20

Handler = Callable[[int, FrameType | None], None] | signal.Handlers


class Family:
    """A command's process, and all that it starts.

    A process can leave its group and its session, outlive its parent, clear its environment or close its streams.
    So it is a member if it shows any one of several signs, none of which a stranger can have by chance.
    """

    def __init__(self) -> None:
        # The name is unique, and not the value, so that a check within a check keeps both marks.
        self._mark = f"NMSREF_CHILD_{uuid.uuid4().hex.upper()}"
        self._head: psutil.Process | None = None
        self._pipes: set[str] = set()

    def start(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        _living.add(self)
        _catch_signals()
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=os.environ | {self._mark: "1"},
                start_new_session=True,  # Windows ignores this and the next.
                pipesize=PIPE_BYTES,
            )
            with suppress(psutil.NoSuchProcess):
                self._head = psutil.Process(process.pid)
            streams = (process.stdin, process.stdout, process.stderr)
            self._pipes = {name for each in streams if each and (name := _opened(os.getpid(), each.fileno()))}
            if _shutting_down.is_set():
                raise InterruptedError("nmsref is stopping")
        except BaseException:
            self.kill()
            raise
        return process

    def kill(self) -> None:
        """Kill every member, and go on looking until none is left: one may start another before it dies."""
        deadline = time.monotonic() + DYING_SECONDS
        while time.monotonic() < deadline:
            look_again = [_kill(process) for process in self._members()]
            if not any(look_again):
                break
            time.sleep(0.002)
        _living.discard(self)
        if not _living:
            _release_signals()

    def _members(self) -> list[psutil.Process]:
        """Oldest first, so that a wrapper does not live to see its port die, and start another."""
        members, our_start = set(), psutil.Process().create_time()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):  # It has ended, or it is another user's.
                process = psutil.Process(pid)
                if process.create_time() >= our_start and process not in members and self._shows_a_sign(process):
                    members.update([process, *process.children(recursive=True)])
        return sorted(members, key=lambda each: (each.create_time(), each.pid))  # Times are only to 10 ms.

    def _shows_a_sign(self, process: psutil.Process) -> bool:
        return (
            process == self._head
            or self._in_session(process)
            # Only its standard streams count. A server that is lent our pipes, as a shared ssh connection is, has
            # them under other numbers.
            or any(_opened(process.pid, descriptor) in self._pipes for descriptor in (0, 1, 2))
            or self._mark in process.environ()
        )

    def _in_session(self, process: psutil.Process) -> bool:
        if self._head is None or not hasattr(os, "getsid") or os.getsid(process.pid) != self._head.pid:
            return False
        number_reused = psutil.pid_exists(self._head.pid) and not self._head.is_running()
        return not number_reused


def _opened(pid: int, descriptor: int) -> str | None:
    """What a descriptor is open on, such as `pipe:[1234]`. Only Linux tells."""
    try:
        return str(Path(f"/proc/{pid}/fd/{descriptor}").readlink())
    except OSError:
        return None


def _kill(process: psutil.Process) -> bool:
    """Kill it -> whether to look again. psutil refuses if its number has since gone to another process."""
    try:
        running = process.status() != psutil.STATUS_ZOMBIE
        process.kill()  # Even if it looks dead: only its first thread may have ended.
    except psutil.NoSuchProcess:
        return True  # It was a moment ago, and may have started another since.
    except psutil.AccessDenied:
        return False  # Waiting will not help.
    return running


_living: set[Family] = set()
_shutting_down = threading.Event()


def shut_down() -> None:
    """Kill every family, and any that another thread starts from now on. For a process that is about to end."""
    _shutting_down.set()
    for family in list(_living):
        family.kill()


atexit.register(shut_down)  # For one whose cleaning up was itself interrupted.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_living.clear)  # They are the parent's to kill.


def _catch_signals() -> None:
    """Take over the signals that would end this process on the spot. Those that it handles or ignores are left."""
    _swap_handlers(signal.SIG_DFL, _shut_down_and_die)


def _release_signals() -> None:
    _swap_handlers(_shut_down_and_die, signal.SIG_DFL)


def _swap_handlers(old: Handler, new: Handler) -> None:
    if threading.current_thread() is threading.main_thread():  # Python lets no other thread set a handler.
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) is old:
                signal.signal(number, new)


def _shut_down_and_die(number: int, frame: FrameType | None) -> None:
    shut_down()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
