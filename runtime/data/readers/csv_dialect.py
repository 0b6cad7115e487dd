"""How a CSV file was saved: its header, its rows and its numbers."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from ...checks import optional
from ...errors import ActionCodec2Error, warn
from .. import fields
from ..bookkeeping import SAMPLE_ROWS
from ..opening import encoding_of

Row = tuple[int, list[str]]
"""A line's number, and its cells without the blank ones at its end."""
# Typographic minus signs, marks that only ever group digits, and full-width forms.
_TYPED = str.maketrans("\u2212\u2013", "--", "\u00a0\u202f\u2009'\u2019")
_TYPED |= {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
# In a line such as "1,5 2,5" the commas belong to the numbers.
_SPACED = re.compile(r"^ *([-+]?\d+(,\d[-+\de]*)?( +|$)){2,}$", re.MULTILINE)
_HALVES = re.compile(r"([-+]?(0|[1-9][0-9]*)\|[0-9]+([eE][-+]?[0-9]+)?\|)+")
_UNCLEAR = (
    "{} has numbers such as {!r}, and nothing shows whether that mark is a decimal one. Save it "
    "with decimal points, commas between cells and a header."
)
_OTHER_MARK = {".": ",", ",": "."}
# Only a fraction, or a second group, shows that a mark stands between thousands.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d?\d?([ {other}]\d{{3}})+([{mark}]\d+|[ {other}]\d{{3}})")
    for mark, other in _OTHER_MARK.items()
}


def parse(cell: str, mark: str) -> float | None:
    """The number in `cell`, if it is one where `mark` is the decimal mark."""
    other = _OTHER_MARK[mark]
    if not cell[-1:].isdecimal() or not cell.isascii() or "'" in cell:
        cell = {"true": "1", "false": "0"}.get(cell.lower(), cell.translate(_TYPED))
    if (other in cell or " " in cell) and _GROUPED[mark].fullmatch(cell):
        cell = cell.replace(other, "").replace(" ", "")
    try:  # Python would read 1_2 as twelve.
        return None if other in cell or "_" in cell else float(cell.replace(mark, "."))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return parse(cell, ".") is not None or parse(cell, ",") is not None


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
        with self.path.open(encoding=self.encoding, errors="backslashreplace") as file:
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
    encoding = encoding_of(path)
    with path.open(encoding=encoding, errors="backslashreplace") as file:
        lines = list(islice(file, SAMPLE_ROWS))
    # The last lines, since titles and comments stand first.
    text = "".join([line for line in lines if re.search(r"\d", line)][-20:])
    text = re.sub(r'"[^"\n]*"', "0", text)  # What is quoted parts no cells.
    text = _SPACED.sub(lambda line: line[0].replace(",", "."), text)
    found = optional("clevercsv").Sniffer().sniff(text, delimiters=",;\t| ")
    delimiter = getattr(found, "delimiter", "") or ","
    rows = list(_rows(lines, delimiter))
    widths = Counter(len(cells) for _, cells in rows if any(map(is_number, cells)))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    full = [cells for _, cells in rows if len(cells) == width and any(map(is_number, cells))]
    numeric = [i for i in range(width) if 2 * sum(is_number(row[i]) for row in full) > len(full)]
    if not numeric:
        raise ActionCodec2Error(
            f"{path} has no rows of numbers in its first {SAMPLE_ROWS} lines. It needs a row for "
            "each frame and a plain number in each cell."
        )
    header, first_line = _header(path, rows, numeric)
    data = [cells for line, cells in rows if line >= first_line]
    decimal = _decimal_mark(path, data, delimiter)
    if delimiter == "," and not header:
        _doubt_commas(path, data, first_line > 1)
    labels = header + [""] * (width - len(header))
    names = [label or f"column_{index}" for index, label in enumerate(labels)]
    if header and not header[0]:
        names[0] = "Unnamed: 0"  # The row numbers of pandas and R.
    return Dialect(path, encoding, delimiter, decimal, header, names, first_line)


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


def _decimal_mark(path: Path, rows: list[list[str]], delimiter: str) -> str:
    """The mark that most numbers show. It raises where 1,234 or 1.234 could be either."""
    cells = [cell for row in rows for cell in row]
    unclear = [cell for cell in cells if re.fullmatch(r"[-+]?[1-9]\d?\d?[.,]\d{3}", cell)]
    clear = set(cells) - set(unclear)
    votes = {m: sum(m in cell and parse(cell, m) is not None for cell in clear) for m in ".,"}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if delimiter != ";" or not any(cell.lstrip("-").isdigit() for cell in cells):
        unclear = [cell for cell in unclear if "," in cell]
    if unclear:
        raise ActionCodec2Error(_UNCLEAR.format(path, unclear[0]))
    return "."


def _doubt_commas(path: Path, rows: list[list[str]], has_title: bool) -> None:
    """With no header to count the columns, each two of them may be one number's two halves."""
    if len(set(map(len, rows))) > 1 or not all(_HALVES.fullmatch("|".join(r) + "|") for r in rows):
        return
    cells = np.array(rows)
    wholes, fractions = cells[:, ::2], cells[:, 1::2]
    # No whole number is written as -0, 05 or 2e-05.
    is_odd = "-0" in wholes or any(re.match(r"0\d|.*[eE]", cell) for cell in fractions.flat)
    message = _UNCLEAR.format(path, ",".join(rows[0][:2]))
    if is_odd or (has_title and cells.shape[1] == 2):
        raise ActionCodec2Error(message)
    # A fraction jumps when the whole part changes, and a column of its own does not.
    jumps = np.abs(np.diff(np.char.add("0.", fractions).astype(float), axis=0)) >= 0.4
    changes = wholes[1:] != wholes[:-1]
    if len(rows) >= 20 and ((jumps & changes).sum(0) >= 0.1 * changes.sum(0)).all():
        warn(f"{message} Until then, each comma is taken to part two cells.")


def _header(path: Path, rows: list[Row], numeric: list[int]) -> tuple[list[str], int]:
    """The header, and the line on which the data starts."""

    def own(cells: list[str]) -> list[str]:
        return [cells[index] if index < len(cells) else "" for index in numeric]

    def numbers(cells: list[str]) -> int:
        return 0 if _is_comment(cells) else sum(map(is_number, own(cells)))

    start = next(at for at, (_, cells) in enumerate(rows) if 2 * numbers(cells) > len(numeric))
    line, cells = rows[start]
    # `numpy.savetxt` writes its header as a comment.
    above = [(n, row[row[0] == "#" :] or row) for n, row in rows[:start]]
    above = [(n, [row[0].removeprefix("# ").strip(), *row[1:]]) for n, row in above]
    if headers := [(n, r) for n, r in above if all(own(r)[1:] or own(r)) and not numbers(r)]:
        line, header = max(headers, key=lambda row: (_likeness(row[1]), row[0]))
        below = [row for row in rows[:start] if row[0] > line and not _is_comment(row[1])]
        if below and not any(map(is_number, below[0][1])):
            line = below[0][0]
            warn(f"Line {line} of {path} has no numbers, and is taken to give the columns' units.")
        return header, line + 1
    labels = cells[1:] if not cells[0] else cells
    if len(labels) > 1 and labels == [str(index) for index in range(len(labels))]:
        if cells[0]:  # Otherwise it is surely pandas, which numbers unnamed columns.
            warn(f"Line {line} of {path} numbers the columns from 0, so it is read as the header.")
        return cells, line + 1
    for above_line, names in rows[:start]:
        if len(names) > 1 and not any(map(is_number, names)) and not _is_comment(names):
            raise ActionCodec2Error(
                f"Line {above_line} of {path} has {sum(map(bool, names))} names, and line {line} "
                f"has {len(cells)} cells. Name every column; decimal commas need semicolons "
                "between cells."
            )
    # A first row with gaps or mistakes is still a row, and must be refused as one.
    rough = (n for n, row in rows[:start] if numbers(row) and (is_number(row[0]) or numeric[0]))
    return [], next(rough, line)


def _likeness(cells: list[str]) -> tuple[int, int, bool]:
    """How much a row looks like names, rather than a title or units."""
    known = sum(fields.is_action(cell) or fields.is_bookkeeping(cell) for cell in cells if cell)
    is_units = any(re.fullmatch(r"[(\[].*[)\]]|[mc]?m|rad|deg|m?s|-|.*/s", cell) for cell in cells)
    return known, len(set(cells)), not is_units
