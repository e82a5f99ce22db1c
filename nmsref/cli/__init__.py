"""The `nmsref` command, and how it ends.

Status 1 is a verdict: the port does not conform. Python, typer and rich also use 1 for their own troubles, so
everything but a command's own `typer.Exit` becomes 2 here. This file imports only the standard library at its top,
so that it can report a missing or broken dependency too.
"""

from __future__ import annotations

import os
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TextIO

CANNOT_RUN = 2
INTERRUPTED = 128 + signal.SIGINT


def main() -> NoReturn:
    signals: list[int] = []
    try:
        status = _run(signals)
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BaseException as error:  # Rust extensions panic with a BaseException.
        status = CANNOT_RUN
        _report_unexpected(error)
    if signal.SIGINT in signals:  # Its exception may have been lost on the way.
        status = INTERRUPTED
    if not _flush(sys.stdout):
        status = CANNOT_RUN
    _flush(sys.stderr)
    sys.exit(status)


def exit_if_starting(error: Exception) -> None:
    """For an error in `import nmsref`, which comes before `main`. It returns if another program is the importer."""
    if sys.argv[:1] == ["-m"]:  # Python is still looking for the module, whose name comes just before its arguments.
        program = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    else:
        program = Path(sys.argv[0]).name.removesuffix(".exe") if sys.argv else ""
    if program == "nmsref":
        _report_unexpected(error)
        sys.exit(CANNOT_RUN)


def _run(signals: list[int]) -> int:
    import typer

    from nmsref.cli.app import app
    from nmsref.cli.shared import USER_ERRORS, complain

    try:
        _stop_on_signals(signals)
        app(prog_name="nmsref")
    except USER_ERRORS as error:
        complain(error)
    except SystemExit as stop:
        reason = stop.__context__  # What typer or rich was handling when it chose to exit.
        if stop.code == CANNOT_RUN:  # A signal, or a mistake that has been reported.
            return CANNOT_RUN
        if isinstance(reason, typer.Exit):
            return reason.exit_code
        if not isinstance(reason, BrokenPipeError):
            raise
        complain("the output was closed before everything was written")
    return CANNOT_RUN


def _stop_on_signals(received: list[int]) -> None:
    """Unwind, which removes temporary files. A signal that is ignored, as SIGHUP is under nohup, stays so."""
    from nmsref.ports import family

    def stop(number: int, frame: object) -> NoReturn:
        received.append(number)
        family.shut_down()  # First, since unwinding waits for threads that may be waiting for a child.
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        sys.exit(CANNOT_RUN)

    for number in (signal.SIGINT, *family.ENDING_SIGNALS):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)


def _report_unexpected(error: BaseException) -> None:
    if isinstance(error, MemoryError):
        summary = "out of memory"
    elif isinstance(error, ImportError):
        summary = "a package that nmsref needs is missing or broken"
    else:
        summary = "nmsref failed unexpectedly; please report it, with the traceback above"
    # There may be no memory to do this with, or nowhere to write.
    with suppress(Exception):
        traceback.print_exception(error)
    with suppress(Exception):
        sys.stderr.write(f"error: {summary}\n")


def _flush(stream: TextIO | None) -> bool:
    """Whether it could be written. If not, what is left is thrown away, or Python would try again and exit with 120."""
    if stream is None:
        return True
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return False
    return True
