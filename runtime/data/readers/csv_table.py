"""CSV files with a row for each frame, read in batches."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ActionCodec2Error
from .. import fields
from ..division import Table
from ..layout import SAMPLE_ROWS, Layout
from ..opening import encoding_of
from ..text import parse_time
from . import tables

# A line's number, and its cells without the blank ones at its end.
Row = tuple[int, list[str]]
_BATCH_ROWS = 4096
# Of two that part every line alike, the later may be a decimal mark or mere spacing.
_DELIMITERS = ";\t|, "
# Typographic minus signs, and marks that only ever group digits.
_TYPED = str.maketrans("\u2212\u2013", "--", "\u00a0\u202f\u2009'\u2019")
# Only a fraction, or a second group, shows that a mark stands between thousands.
_GROUPED = re.compile(r"[-+]?[1-9]\d?\d?([ ,]\d{3})+(\.\d+|[ ,]\d{3})")
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|min|max|count|std):?", re.I)
_PLAIN = "Save it with a header, commas between cells, and plain numbers with decimal points."


def _number(cell: str, mark: str = ".") -> float | None:
    if not cell[-1:].isdecimal() or not cell.isascii() or "'" in cell:
        cell = unicodedata.normalize("NFKC", cell.translate(_TYPED))
        cell = {"true": "1", "false": "0"}.get(cell.lower(), cell)
    cell = cell.translate({ord(","): ".", ord("."): ","}) if mark == "," else cell
    try:  # Python would read 1_2 as twelve.
        return None if "_" in cell else float(cell)
    except ValueError:
        return float(re.sub("[ ,]", "", cell)) if _GROUPED.fullmatch(cell) else None


def _is_number(cell: str) -> bool:
    return _number(cell) is not None or _number(cell, ",") is not None


def describe(path: Path) -> Layout:
    sheet = _Sheet(path)
    rows, layout, head = (
        list(islice(sheet.data(), SAMPLE_ROWS)),
        Layout({}, is_spreadsheet=True),
        {},
    )
    for name in dict.fromkeys(sheet.names):
        cells = sheet.cells(rows, name)
        # One number is enough, so that a column with mistakes is refused rather than left out.
        if any(_is_number(c) or re.fullmatch(r"[-+\[(]*\d[-+\d.,e \]);]*", c) for c in cells):
            layout.fields[name] = 1
        elif name != sheet.episode:
            layout.unfit[name] = f"{'text' if any(cells) else 'nothing'} in {path}"
        if name in layout.fields or name == sheet.episode or fields.is_a(name, fields.TIME):
            head[name] = sheet.values(rows, name)
    layout.unfit = {name: held for name, held in layout.unfit.items() if name in sheet.header}
    return tables.describe(path, [tables.TableFile(path, layout, head, sheet.batches)])[0]


class _Sheet:
    """A file, with its encoding, its delimiter, its header and its decimal mark."""

    def __init__(self, path: Path) -> None:
        self._path, self._encoding, self._delimiter = path, encoding_of(path), ","
        with path.open(encoding=self._encoding, errors="backslashreplace") as file:
            lines = [line for line in islice(file, SAMPLE_ROWS) if re.search(r"\d", line)]
        (sniffer := csv.Sniffer()).preferred = list(_DELIMITERS)
        # The last lines, since titles stand first. A single column has no delimiter.
        with suppress(csv.Error):
            self._delimiter = sniffer.sniff("".join(lines[-20:]), _DELIMITERS).delimiter
        rows = list(islice(self._rows(), SAMPLE_ROWS))
        shapes = Counter((len(row), sum(map(_is_number, row))) for _, row in rows)
        width, numbers = max(shapes, key=lambda s: (s[1] > 0, shapes[s], s), default=(0, 0))
        if not numbers:
            raise ActionCodec2Error(
                f"{path} has no rows of numbers in its first {SAMPLE_ROWS} lines. It needs a row "
                f"for each frame and a plain number in each cell. {_PLAIN}"
            )
        self.header, self._first_line = self._heading(rows, width, numbers)
        labels = self.header + [""] * (width - len(self.header))
        self.names = [label or f"column_{index}" for index, label in enumerate(labels)]
        if self.header and not self.header[0]:
            self.names[0] = "Unnamed: 0"  # The row numbers of pandas and R.
        self.episode = fields.episode_among(self.names)
        self._mark = self._decimal_mark([row for line, row in rows if line >= self._first_line])

    def _rows(self) -> Iterator[Row]:
        with self._path.open(encoding=self._encoding, errors="backslashreplace") as file:
            lines = (text.replace("\t", " ") for text in file) if self._delimiter == " " else file
            reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
            for row in reader:
                cells = [cell.strip().strip("\ufeff\u200b\x1a") for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and re.search(r"\n[-\d].*\n[-\d]", "".join(cells)):  # It swallows rows.
                    raise ActionCodec2Error(
                        f"{self._path} has a stray quote before line {reader.line_num}. Remove it."
                    )
                if cells and not cells[0].startswith("```"):
                    yield reader.line_num, cells

    def _heading(self, rows: list[Row], width: int, numbers: int) -> tuple[list[str], int]:
        """The header, and the line on which the data starts."""
        counts = [0 if _is_comment(row) else sum(map(_is_number, row)) for _, row in rows]
        start = next((at for at, count in enumerate(counts) if 2 * count > numbers), 0)
        while start and counts[start - 1] and len(rows[start - 1][1]) == width > 2:
            start -= 1  # A first row with gaps or mistakes is still a row, and must be refused.
        line, first = rows[start]
        last = max(at for at, cell in enumerate(first) if _is_number(cell) or not at)
        # `numpy.savetxt` writes its header as a comment.
        above = [[row[0].lstrip("# "), *row[1:]][row[0] == "#" :] for _, row in rows[:start]]
        worded = [row for row in above if row and not any(map(_is_number, row))]
        if headers := [row for row in worded if last < len(row) <= 2 * sum(map(bool, row))]:
            return max(reversed(headers), key=_likeness), line
        if any(len(row) > 1 or width == 2 for _, row in rows[:start] if row in worded):
            raise ActionCodec2Error(
                f"{self._path} has {width} cells in line {line}, and fewer names above. {_PLAIN}"
            )
        # pandas numbers unnamed columns. A row of data would be followed by others like it.
        labels, after = first[not first[0] :], rows[min(start + 1, len(rows) - 1)][1]
        is_numbered = len(labels) > 1 and labels == list(map(str, range(len(labels))))
        is_header = is_numbered and (not first[0] or max(map(len, after)) > 1)
        return (first, line + 1) if is_header else ([], line)

    def _decimal_mark(self, rows: list[list[str]]) -> str:
        """The mark that most numbers show. It raises where 1,234 or 3,05 could mean two things."""
        cells = {cell for row in rows for cell in row}
        odd = {cell for cell in cells if re.fullmatch(r"[-+]?[1-9]\d?\d?[.,]\d{3}", cell)}
        votes = {m: sum(m in c and _number(c, m) is not None for c in cells - odd) for m in ".,"}
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
        if self._delimiter != ";" or not any(cell.lstrip("-").isdigit() for cell in cells):
            odd = {cell for cell in odd if "," in cell}
        # With no header to count the columns, two cells may be one number's halves. No whole
        # number is written as -0 or 05, and tenths take every digit.
        halves = [(row[at - 1], row[at]) for row in rows for at in range(1, len(row), 2)]
        are_tenths = {b for _, b in halves} == set("0123456789") and len(rows[0]) % 2 == 0
        if self._delimiter == "," and len(self.header) < len(rows[0]):
            odd |= {f"{a},{b}" for a, b in halves if are_tenths or a == "-0" or re.match(r"0\d", b)}
        if odd:
            raise ActionCodec2Error(
                f"{self._path} has numbers such as {min(odd)!r}, and nothing shows whether that "
                f"mark is a decimal one. {_PLAIN}"
            )
        return "."

    def data(self) -> Iterator[Row]:
        """The rows of data. Blank lines, comments and copies of the header are not."""
        for line, cells in self._rows():
            if line < self._first_line or cells == self.header or _is_comment(cells):
                continue
            if len(cells) > len(self.names):
                raise ActionCodec2Error(
                    f"Line {line} of {self._path} has {len(cells)} cells, and there are "
                    f"{len(self.names)} columns. {_PLAIN}"
                )
            if (first := next(filter(None, cells)))[-1] > "9" and _SUMMARY.fullmatch(first):
                raise ActionCodec2Error(f"Line {line} of {self._path} is a summary. Remove it.")
            yield line, cells

    def cells(self, rows: list[Row], name: str) -> list[str]:
        index = self.names.index(name)
        return [cells[index] if index < len(cells) else "" for _, cells in rows]

    def values(self, rows: list[Row], name: str) -> Any:
        """The episodes' labels, or else numbers, with NaN for a cell that holds none."""
        cells = self.cells(rows, name)
        if name == self.episode and all(cells):
            # A spreadsheet writes 3 as 3.0 or 3,00 in some rows and not in others.
            return np.array([re.sub(r"^(\d+)[.,]0+$", r"\1", cell) for cell in cells])
        parsed = [_number(cell, self._mark) for cell in cells]
        if fields.is_a(name, fields.TIME) and not any(parsed):
            parsed = [parse_time(cell) for cell in cells] if None in parsed else parsed
        return np.array(parsed, np.float64)

    def batches(self, names: Sequence[str]) -> Iterator[Table]:
        data = self.data()
        while rows := list(islice(data, _BATCH_ROWS)):
            table = {name: self.values(rows, name) for name in names}
            for name, values in table.items():
                if self.names.count(name) > 1:
                    raise ActionCodec2Error(f"{self._path} has two columns named {name!r}.")
                if values.dtype == float and not (is_finite := np.isfinite(values)).all():
                    cell = self.cells(rows, name)[at := int(is_finite.argmin())]
                    raise ActionCodec2Error(
                        f"Line {rows[at][0]} of {self._path} has "
                        f"{repr(cell[:40]) if cell else 'nothing'} under {name!r}. Each cell needs "
                        f"one finite number, written as -1234{self._mark}5 is. Correct it, or "
                        "choose other columns with column= or --column."
                    )
            yield table or {"": np.zeros(len(rows))}


def _is_comment(cells: list[str]) -> bool:
    return cells[0] == "#" or cells[0].startswith("# ")


def _likeness(cells: list[str]) -> tuple[int, int, bool]:
    """How much a row looks like names, rather than a title or units."""
    known = sum(fields.is_action(cell) or fields.is_bookkeeping(cell) for cell in cells if cell)
    is_units = any(re.fullmatch(r"[(\[].*[)\]]|[mc]?m|rad|deg|m?s|-|.*/s", cell) for cell in cells)
    return known, len(set(cells)), not is_units
