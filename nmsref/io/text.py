"""Text from outside: files in the encodings that people save, and names that may hold anything."""

from __future__ import annotations

import io
import json
import re
from pathlib import Path
from typing import TextIO

# Control characters, line separators, marks that reverse the text, the stand-ins for bytes that are not UTF-8, and
# what XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """`text` on one line, with escapes for what a terminal would act on and what a report could not hold."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], str(text))


def open_text(path: Path) -> TextIO:
    """A UTF-8, UTF-16 or UTF-32 file. Other bytes are kept as they are in file names."""
    stream = path.open("rb")  # Only once, since it may be a pipe.
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors="surrogateescape")
