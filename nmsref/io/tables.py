"""Tables of numbers in CSV and plain text, read a line at a time. docs/files.md says what is understood."""

from __future__ import annotations

import csv
import re
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from nmsref.io.text import open_text

DETECTION_LABELS = ["file", "image", "row"]
"""The columns before the numbers in what `nmsref run` writes."""
MAX_LINE = 64 << 20
"""A line's cells are held as strings, which can take 20 times its length."""

_DELIMITERS = ";\t, "
"""Of those in a line, the first in this order separates its cells."""
_SAMPLE_LINES, _SAMPLE_LENGTH = 20, 2000
_SPREADSHEET_ERROR = re.compile(r"#[^\s,;#a-z]+([\s,;]|$)")
_LONE_DECIMAL_COMMA = re.compile(r"(?<!\S)([-+]?\d+),(?=\d+([eE][-+]?\d+)?(\s|$))")
_INDEX_NAME = re.compile(r"|unnamed: ?0(\.\d+)?|(row|index|idx|id|anchor)([ _]?(id|no|number|index))?")
_FIRST_BOX_NAME = re.compile(r"c?x[01]?|left|x[ _]?(c|min|cent(er|re))|(cent(er|re)|min)[ _]?x")
_KEYPOINT_NAME = re.compile(r"kpt\d+_(x|y|conf)")
_COUNTED_ROWS = 10
"""A first column that counts this many rows is unlikely to be a coordinate."""


class Table(NamedTuple):
    values: np.ndarray
    """(rows, columns), without the index column or the labels."""
    files: dict[str, np.ndarray] | None = None
    """In what `nmsref run` writes, the rows of each file. `values` then starts with the image and the input row."""


def read_table(path: Path, dtype: type[np.floating] = np.float32) -> Table:
    with open_text(path) as stream:
        rows = _rows(stream)
        headings: list[list[str]] = []
        for line, cells in rows:
            if _has_labels(cells[:_SAMPLE_LENGTH]):
                return _labelled_table(rows, [name.strip().lower() for name in cells], dtype)
            if not _is_heading(cells):
                others = (row for row in rows if not _is_comment(row[1][0]))
                values = _numbers(chain([(line, cells)], others), dtype)
                return Table(_without_index(headings, values))
            headings.append(cells)
    if sum(not _is_comment(cells[0]) for cells in headings) > 1:
        raise ValueError(f"it has no row of numbers; the last starts with {headings[-1][0][:40]!r}")
    return Table(np.empty((0, 0), dtype))


def _rows(stream: TextIO) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not blank."""
    lines = _lines(stream)
    sample = list(islice(lines, _SAMPLE_LINES))
    reader = csv.reader(chain(sample, lines), delimiter=_delimiter(sample), skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        is_excel_hint = reader.line_num == 1 and "".join(cells).startswith("sep=")
        if cells and not is_excel_hint:
            yield reader.line_num, cells


def _lines(stream: TextIO) -> Iterator[str]:
    for line in iter(partial(stream.readline, MAX_LINE), ""):
        if len(line) == MAX_LINE:
            raise ValueError(f"it has a line of over {MAX_LINE >> 20} MiB; save one row to a line")
        yield line


def _delimiter(sample: list[str]) -> str:
    """Titles and file names may hold anything, so the sniffer sees our own header or else a line of numbers."""
    lines = [line[:_SAMPLE_LENGTH].strip() for line in sample if not _is_comment(line) and line.strip("\n\t ,;")]
    headers = [line for line in lines if _has_labels(re.findall(r"\w+", line))]
    line = _LONE_DECIMAL_COMMA.sub(r"\1.", next(iter(headers or lines[-1:]), ""))
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    return sniffer.sniff(f"{line} 0", _DELIMITERS).delimiter  # It needs two cells.


def _has_labels(cells: list[str]) -> bool:
    return {cell.strip().lower() for cell in cells}.issuperset(DETECTION_LABELS)


def _is_comment(text: str) -> bool:
    return text.startswith("#") and not _SPREADSHEET_ERROR.match(text)


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _is_heading(cells: list[str]) -> bool:
    """Whether a row above the numbers is a title, a comment or a header, and not a row with gaps or errors in it."""
    names = {cell for cell in cells[:4] if cell[:1].isalpha() and not _is_number(cell)}
    if 2 * len(names) >= len(cells[:4]) or _is_comment(cells[0]):
        return True
    return _are_default_names(list(dropwhile(lambda cell: not _is_number(cell), cells)))


def _are_default_names(cells: list[str]) -> bool:
    """Whether these are what pandas calls columns: 0, 1, 2 and so on."""
    return len(cells) > 4 and all(cell == str(number) for number, cell in enumerate(cells))


def _labelled_table(rows: Iterator[tuple[int, list[str]]], names: list[str], dtype: type[np.floating]) -> Table:
    """What `nmsref run` writes. Its columns are found by name, so they may have been moved or added to."""
    extras = (f"extra{number}" for number in range(len(names)))
    wanted = ["image", "row", "x1", "y1", "x2", "y2", "cx", "cy", "w", "h", "score", "class", *extras, "angle"]
    wanted += filter(_KEYPOINT_NAME.fullmatch, names)
    file_column, columns = names.index("file"), [names.index(name) for name in wanted if name in names]
    files: dict[str, array[int]] = {}

    def numbered() -> Iterator[tuple[int, list[str]]]:
        for number, (line, cells) in enumerate(rows):
            if len(cells) > len(names):
                raise ValueError(f"line {line} has {len(cells)} values, but the header has {len(names)}")
            cells += [""] * (len(names) - len(cells))
            files.setdefault(cells[file_column], array("q")).append(number)
            yield line, [cells[column] for column in columns]

    values = _numbers(numbered(), dtype, len(columns))
    return Table(values, {name: np.asarray(numbers) for name, numbers in files.items()})


def _numbers(rows: Iterator[tuple[int, list[str]]], dtype: type[np.floating], width: int = 0) -> np.ndarray:
    values = array("d") if dtype is np.float64 else array("f")
    has_comma = has_point = False
    for line, cells in rows:
        width = width or len(cells)
        if len(cells) != width:
            raise ValueError(f"line {line} has {len(cells)} values, not {width} as above")
        text = "".join(cells)
        has_comma, has_point = has_comma or "," in text, has_point or "." in text
        try:
            values.extend(map(float, (cell.replace(",", ".") for cell in cells) if "," in text else cells))
        except ValueError:
            if not (has_comma and has_point and all(_is_number(cell.replace(",", "")) for cell in cells)):
                stray = next(cell for cell in cells if not _is_number(cell))
                raise ValueError(f"line {line} has {stray[:40]!r} where a number should be") from None
        if has_comma and has_point:
            raise ValueError(f"by line {line} its numbers have commas and points; save it without thousands separators")
    return np.frombuffer(values, dtype).reshape(-1 if values else 0, width)


def _without_index(headings: list[list[str]], values: np.ndarray) -> np.ndarray:
    """Drop the columns that number the rows. pandas, R and spreadsheets add one, on each save."""
    width = values.shape[1]
    # NumPy starts its header with "# ", which is a cell of its own if spaces separate them.
    headers = [cells[-width:] for cells in headings if len(cells) == width or cells[:-width] == ["#"]]
    names = [cell.lstrip("#").strip().lower() for cell in headers[-1]] if headers else []
    while len(names) > 1 and _is_index(names, values[:, 0]):
        names, values = names[1:], values[:, 1:]

    first, is_data = values[:, 0], values.shape[1] == 1 or (names and _FIRST_BOX_NAME.fullmatch(names[0]))
    if not is_data and any(map(_FIRST_BOX_NAME.fullmatch, names[1:4])):
        raise ValueError(f"its first column is {names[0][:40]!r}, but only an index may come before the box")
    if not is_data and len(first) >= _COUNTED_ROWS and first[0] in (0, 1) and (np.diff(first) == 1).all():
        raise ValueError("its first column counts the rows; in a header, call it 'index', or 'cx' if it is data")
    if not is_data and values.shape[1] == 6 and _are_yolo_labels(values):
        raise ValueError("it looks like YOLO's label format, with the class first and coordinates from 0 to 1")
    return values


def _are_yolo_labels(values: np.ndarray) -> bool:
    """Rows of class, cx, cy, w, h, score."""
    whole = values == values.round()
    return bool(whole[:, 0].all() and not whole[:, 5].all() and ((values[:, 1:] >= 0) & (values[:, 1:] <= 1)).all())


def _is_index(names: list[str], first: np.ndarray) -> bool:
    if _FIRST_BOX_NAME.fullmatch(names[0]):
        return False
    if _INDEX_NAME.fullmatch(names[0]) or _are_default_names(names[1:]):
        return True
    rises = len(first) > 1 and (first == first.round()).all() and (np.diff(first) > 0).all()
    return bool(rises and _FIRST_BOX_NAME.fullmatch(names[1]))
