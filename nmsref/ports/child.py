"""A child process that can be given a deadline, and leaves nothing behind."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar, cast

from nmsref.ports.answer import Failure, Trouble
from nmsref.ports.family import Family

EXIT_SECONDS = 0.5
"""How long a child that is ending may take to give its exit status and its last words."""
LAST_WORDS_BYTES = 1 << 14
MESSAGE_LENGTH = 300
_PANIC = re.compile(
    r"^(?:\S.*?)??(?:panicked at|panic:|Error\b|Exception\b|Assertion\b|error:).*|what\(\):.*", re.MULTILINE
)
"""How Rust, Go, Python, JavaScript, Java, C#, C and C++ say why they stop. A stack trace may follow."""

Result = TypeVar("Result")


class ChildFailure(Exception):
    """The child crashed, hung or broke the protocol, and has been stopped."""

    def __init__(self, kind: Trouble, detail: str) -> None:
        self.failure = Failure(kind, detail)
        super().__init__(str(self.failure))


class Child:
    def __init__(self, command: Sequence[str]) -> None:
        self._family = Family()
        self._process = self._family.start(command)
        self.requests, self.replies = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        self._last_words = b""
        self._listening = _in_background(self._listen)

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stderr) as log:
            while chunk := os.read(log.fileno(), 1 << 16):
                self._last_words = (self._last_words + chunk)[-LAST_WORDS_BYTES:]

    def within(self, seconds: float, talk: Callable[[], Result]) -> Result:
        """The result of `talk`, which raises EOFError if the child is gone, and ValueError for nonsense.

        It runs on a thread that can be abandoned, so the deadline holds even if the pipes are kept open by a
        process that cannot be killed.
        """
        talking = _in_background(talk)
        if not wait([talking], min(seconds, threading.TIMEOUT_MAX)).done:
            self.close()
            raise ChildFailure(Trouble.HUNG, f"no answer in {seconds:g} s")
        try:
            return talking.result()
        except ValueError as nonsense:
            self.close()
            raise ChildFailure(Trouble.NONSENSE, str(nonsense)) from None
        except (EOFError, OSError):
            cause = self._how_it_ended()
            self.close()
            said = _message(self._last_words.decode(errors="replace").strip())
            raise ChildFailure(Trouble.CRASHED, f"{cause}: {said}" if said else cause) from None

    def _how_it_ended(self) -> str:
        try:
            status = self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "closed its output"
        return str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"

    def read(self, size: int) -> bytes:
        data = self.replies.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def peak_memory(self) -> int | None:
        """The most bytes that it has held in memory, where the system tells."""
        with suppress(OSError):
            if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self._process.pid}/status").read_text()):
                return int(found[1]) * 1024
        return None

    def close(self) -> None:
        self._family.kill()
        # Closing a stream waits for any thread that is stuck on it.
        closing = [_in_background(stream.close) for stream in (self.requests, self.replies)]
        wait([*closing, self._listening], EXIT_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)


def _message(log: str) -> str:
    """The last line that says why a program stopped; or, if none does, its last line."""
    panics = list(_PANIC.finditer(log))
    if not panics:
        return log.rpartition("\n")[2][-MESSAGE_LENGTH:]
    lines = log[panics[-1].start() :].splitlines()
    goes_on = lines[0].rstrip().endswith(":")
    return " ".join(line.strip() for line in lines[: 2 if goes_on else 1])[:MESSAGE_LENGTH]


def _in_background(work: Callable[[], Result]) -> Future[Result]:
    """Like `ThreadPoolExecutor.submit`, but Python does not wait for this thread when it exits."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
