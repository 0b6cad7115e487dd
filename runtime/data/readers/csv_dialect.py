"""Works out how a CSV file was saved, from its first lines."""

from __future__ import annotations

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from ...errors import ActionCodec2Error, warn
from .. import fields
from .csv_numbers import decimal_mark, is_number

SAMPLE_LINES = 300
Row = tuple[int, list[str]]
"""A line's number, and its cells without the blank ones at its end."""


@dataclass(frozen=True)
class Dialect:
    path: Path
    encoding: str
    delimiter: str
    decimal: str
    # Empty if there is none.
    header: list[str]
    names: list[str]
    first_line: int

    def rows(self) -> Iterator[Row]:
        """The rows of data. Blank lines, comments and copies of the header are not."""
        with _open(self.path, self.encoding) as file:
            skipped = line = self.first_line - 1
            try:
                # Strictly, since a stray quote would otherwise swallow the rows after it.
                for count, cells in _rows(islice(file, skipped, None), self.delimiter, True):
                    line = skipped + count
                    if cells != self.header and not _is_comment(cells):
                        yield line, cells
            except csv.Error as error:
                raise ActionCodec2Error(
                    f"{self.path} has a stray quote after line {line} ({error}). Remove it."
                ) from None


def sniff(path: Path) -> Dialect:
    encoding = _encoding(path)
    with _open(path, encoding) as file:
        lines = list(islice(file, SAMPLE_LINES))
    splits = {mark: list(_rows(lines, mark)) for mark in "\t;|, "}
    delimiter = max(splits, key=lambda mark: _score(splits[mark], mark))
    rows = splits[delimiter]
    width = _usual_width(rows)
    full = [cells for _, cells in rows if len(cells) == width and any(map(is_number, cells))]
    numeric = [i for i in range(width) if 2 * sum(is_number(row[i]) for row in full) > len(full)]
    if not numeric:
        raise ActionCodec2Error(
            f"{path} has no rows of numbers in its first {SAMPLE_LINES} lines. It needs a row for "
            "each frame and a plain number in each cell."
        )
    header, first_line = _header(path, rows, numeric)
    data = [cells for line, cells in rows if line >= first_line]
    decimal, unclear = decimal_mark((cell for cells in data for cell in cells), delimiter)
    is_pairs = delimiter == "," and width == 2 and not header and first_line > 1
    if is_pairs and all(re.fullmatch(r"-?\d+,\d+", ",".join(cells)) for cells in data):
        unclear = ",".join(data[0])
    if unclear:
        raise ActionCodec2Error(
            f"{path} has numbers such as {unclear!r}, and nothing shows whether that mark is a "
            "decimal one. Save it with decimal points, commas between cells and a header."
        )
    return Dialect(path, encoding, delimiter, decimal, header, _names(header, width), first_line)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(1 << 16)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ActionCodec2Error(f"{path} is a workbook or an archive, not text. Save it as CSV.")
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in start[:2]:
        return "utf-16-le" if start[0] else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def _open(path: Path, encoding: str) -> TextIO:
    return path.open(encoding=encoding, errors="backslashreplace")


def _rows(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[Row]:
    if delimiter == " ":
        lines = (line.replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    for row in reader:
        cells = [cell.strip().strip("\ufeff\u200b\x1a") for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _is_comment(cells: list[str]) -> bool:
    return cells[0] == "#" or cells[0].startswith(("# ", "```"))


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows if any(map(is_number, cells)))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _score(rows: list[Row], delimiter: str) -> tuple[bool, int, bool]:
    """The right delimiter leaves the most text as numbers."""
    digits = sum(len(cell) for _, cells in rows for cell in cells if is_number(cell))
    return _usual_width(rows) > 1, digits, delimiter == ","


def _header(path: Path, rows: list[Row], numeric: list[int]) -> tuple[list[str], int]:
    """The header, and the line on which the data starts."""

    def own(cells: list[str]) -> list[str]:
        return [cells[index] if index < len(cells) else "" for index in numeric]

    def is_data(cells: list[str]) -> bool:
        count = sum(map(is_number, own(cells)))
        return 2 * count > len(numeric) and not _is_comment(cells)

    start = next(index for index, (_, cells) in enumerate(rows) if is_data(cells))
    line, cells = rows[start]
    above = [(number, _uncommented(row)) for number, row in rows[:start]]
    headers = [
        (line, cells)
        for line, cells in above
        if all(own(cells)[1:] or own(cells)) and not any(map(is_number, own(cells)))
    ]
    labels = cells[1:] if not cells[0] else cells
    if not headers and len(labels) > 1 and labels == [str(index) for index in range(len(labels))]:
        if cells[0]:  # Otherwise it is surely pandas, which numbers unnamed columns.
            warn(f"Line {line} of {path} numbers the columns from 0, so it is read as the header.")
        return cells, line + 1
    if not headers:
        for above_line, names in rows[:start]:
            if len(names) > 1 and not any(map(is_number, names)) and not _is_comment(names):
                raise ActionCodec2Error(
                    f"Line {above_line} of {path} has {sum(map(bool, names))} names, and line "
                    f"{line} has {len(cells)} cells. Name every column; decimal commas need "
                    "semicolons between cells."
                )
        # A first row with gaps or mistakes is still a row, and must be refused as one.
        rough = (line for line, cells in rows[:start] if _is_rough_data(cells, numeric))
        return [], next(rough, line)
    line, header = max(headers, key=lambda row: (_likeness(row[1]), row[0]))
    below = [row for row in rows[:start] if row[0] > line and not _is_comment(row[1])]
    if below and not any(map(is_number, below[0][1])):
        line = below[0][0]
        warn(f"Line {line} of {path} has no numbers, and is taken to give the columns' units.")
    return header, line + 1


def _is_rough_data(cells: list[str], numeric: list[int]) -> bool:
    has_number = any(is_number(cells[index]) for index in numeric if index < len(cells))
    return has_number and not _is_comment(cells) and (is_number(cells[0]) or numeric[0] > 0)


def _uncommented(cells: list[str]) -> list[str]:
    """`numpy.savetxt` writes its header as a comment."""
    if cells[0] == "#":
        return cells[1:] or cells
    return [cells[0][1:].strip(), *cells[1:]] if cells[0].startswith("# ") else cells


def _likeness(cells: list[str]) -> tuple[int, int, bool]:
    """How much a row looks like names, rather than a title or units."""
    known = sum(fields.is_action(cell) or fields.is_bookkeeping(cell) for cell in cells if cell)
    is_units = any(re.fullmatch(r"[(\[].*[)\]]|[mc]?m|rad|deg|m?s|-|.*/s", cell) for cell in cells)
    return known, len(set(cells)), not is_units


def _names(header: list[str], width: int) -> list[str]:
    labels = header + [""] * (width - len(header))
    names = [label or f"column_{index}" for index, label in enumerate(labels)]
    if header and not header[0]:
        names[0] = "Unnamed: 0"  # The row numbers of pandas and R.
    return names
