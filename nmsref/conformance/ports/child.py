"""A child process that can be given a deadline, and leaves nothing behind."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast


class ChildFailure(Exception):
    """The child crashed, hung or broke the protocol, and has been stopped."""


class Child:
    def __init__(self, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, pipesize=1 << 20
        )
        self.requests, self.replies = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        self._last_words = b""
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stderr) as log:
            while chunk := os.read(log.fileno(), 1 << 16):
                self._last_words = (self._last_words + chunk)[-300:]

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Talk to the child in this block. It raises EOFError if the child is gone, and ValueError for nonsense."""
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self._kill()

        timer = threading.Timer(seconds, give_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        except (EOFError, OSError, ValueError) as error:
            timer.cancel()
            if not isinstance(error, ValueError):
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(0.5)
            status = self._process.poll()
            self.close()
            if late.is_set():
                raise ChildFailure(f"hung: no answer in {seconds:g} s") from None
            if isinstance(error, ValueError):
                raise ChildFailure(f"returned {error}") from None
            cause = (
                "closed its output"
                if status is None
                else signal.strsignal(-status)
                if status < 0
                else f"exit status {status}"
            )
            said = self._last_words.decode(errors="replace").strip().splitlines()[-1:]
            raise ChildFailure(": ".join(["crashed", str(cause), *said])) from None
        finally:
            timer.cancel()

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

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)  # Its own children too.
            else:
                self._process.kill()

    def close(self) -> None:
        self._kill()
        self._process.wait()
        self._listener.join(1)
        for stream in (self.requests, self.replies):
            with suppress(OSError):
                stream.close()
