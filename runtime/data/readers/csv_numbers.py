"""Numbers as spreadsheets and people write them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, timezone

_WORDS = {"true": "1", "false": "0"}
# Typographic minus signs, and the spaces and apostrophes that group digits.
_MINUS = str.maketrans("\u2212\u2013", "--")
_GROUPING = re.compile("(?<=\\d)[ \u00a0\u202f\u2009'\u2019](?=\\d{3}(?!\\d))")
_THOUSANDS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+") for mark in ".,"}
_OTHER_MARK = {".": ",", ",": "."}


def parse(cell: str, mark: str) -> float | None:
    """The number in `cell`, if it is one where `mark` is the decimal mark."""
    other = _OTHER_MARK[mark]
    if "_" in cell:  # Python would read 1_2 as twelve.
        return None
    if other not in cell:
        try:
            return float(cell.replace(mark, "."))
        except ValueError:
            pass
    # Full-width forms only: the same folding would turn a superscript into a digit.
    cell = re.sub("[\uff01-\uff5e]", lambda wide: unicodedata.normalize("NFKC", wide[0]), cell)
    text = _GROUPING.sub("", cell.strip().lstrip("'").translate(_MINUS))
    whole, has_mark, fraction = _WORDS.get(text.lower(), text).partition(mark)
    # Without a decimal mark after it, the other mark may itself be one.
    if _THOUSANDS[other].fullmatch(whole) and (has_mark or whole.count(other) > 1):
        whole = whole.replace(other, "")
    try:
        return None if "." in whole else float(f"{whole}.{fraction}" if has_mark else whole)
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return parse(cell, ".") is not None or parse(cell, ",") is not None


def parse_time(cell: str) -> float | None:
    """Seconds, from an ISO date and time."""
    try:
        moment = datetime.fromisoformat(cell.strip().replace("Z", "+00:00"))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def decimal_mark(cells: Iterable[str], delimiter: str) -> tuple[str, str | None]:
    """The mark that most numbers show, and a cell such as 1,234 if nothing says what it means."""
    votes, unclear, has_whole = {".": 0, ",": 0}, None, False
    for cell in map(str.strip, cells):
        has_whole |= cell.lstrip("-").isdigit()
        for mark in votes:
            if mark in cell and parse(cell, mark) is not None:
                if _THOUSANDS[mark].fullmatch(cell):
                    unclear = unclear or cell
                else:
                    votes[mark] += 1
    if any(votes.values()):
        return max(votes, key=votes.__getitem__), None
    is_plain = unclear is not None and "." in unclear and not (delimiter == ";" and has_whole)
    return ".", None if is_plain else unclear
