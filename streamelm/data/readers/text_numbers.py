"""Numbers as spreadsheets write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from streamelm.errors import StreamelmError

if TYPE_CHECKING:
    import pyarrow as pa

MISSING = ("", "na", "n/a", "nan", "-nan", "null", "none", "#n/a", "?", "-", ".", "<na>")
_OTHER_MARK = {".": ",", ",": "."}
_WORDS = {"true": "1", "false": "0", "−": "-"}
_GROUPING = " '’\u00a0\u202f"  # which group digits whatever the decimal mark


def _pattern(decimal: str) -> str:
    group = f"[{_OTHER_MARK[decimal]}{_GROUPING}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"^[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf(inity)?)$"


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}
_NUMBER = re.compile("|".join([*_PATTERNS.values(), "^(true|false)$"]))
_UNIT_SIGNS = re.compile(r"^[-(]?[$€£¥]?\s*|\s*[$€£¥%]?\)?$")
_FLAWED = re.compile(
    r"\s*[<>≤≥~≈=']*\s*[-+−]?[$€£¥]?(\d+([.,]\d+)*|[.,]\d+)([eEdD][-+]?\d+)?"
    r"([-−*]+|\s?[%€$£°]\w?| [a-zA-Zµ/]{1,5}| ?± ?[\d.,]+)?\s*"
)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_number(cell: str) -> bool:
    """True also for 12% or $5, so that such a column is refused and not left out as text."""
    return bool(_NUMBER.match(_UNIT_SIGNS.sub("", cell.strip().lower().replace("−", "-"))))


def looks_like_number(cell: str) -> bool:
    """True also for 12.5-, <0.1 or 3 kg: values with a flaw, and not words."""
    return bool(_FLAWED.fullmatch(cell)) or is_number(cell)


def count_numbers(cells: pa.Array) -> int:
    import pyarrow.compute as pc

    return pc.sum(pc.match_substring_regex(cells, f"^{_FLAWED.pattern}$")).as_py() or 0


def rough_numbers(cells: Iterable[str]) -> np.ndarray:
    """Floats by which to judge a few rows before the decimal mark is known; NaN for a word."""

    def number(cell: str) -> float:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            return np.nan

    return np.array(list(map(number, cells)))


class NotANumber(Exception):
    """Its argument is the cell's position."""


class NumberParser:
    """Infers the decimal mark from the first cells that show one, and holds the rest to it.

    `remembered` is the mark of the model's data, which decides where the cells cannot. It makes
    the other mark a thousands separator only if it `is_binding`.
    """

    def __init__(
        self,
        name: str,
        delimiter: str,
        decimal: str | None = None,
        remembered: str | None = None,
        *,
        is_binding: bool = False,
    ) -> None:
        self.name, self.decimal = name, decimal
        self._delimiter, self._is_binding = delimiter, is_binding
        self._remembered = remembered if is_binding or remembered != delimiter else None

    def _infer_decimal(self, cells: pa.Array) -> None:
        import pyarrow.compute as pc

        marked = cells.filter(pc.match_substring_regex(cells, r"\d[.,]|[.,]\d"))
        if not len(marked):
            return
        point, comma = (pc.match_substring_regex(marked, _PATTERNS[mark]) for mark in ".,")
        only_point = pc.sum(pc.and_not(point, comma)).as_py()
        only_comma = pc.sum(pc.and_not(comma, point)).as_py()
        other_mark = _OTHER_MARK[self._remembered or "."]
        may_differ = not self._is_binding and pc.any(pc.match_substring(marked, other_mark)).as_py()
        has_no_comma = not pc.any(pc.match_substring(marked, ",")).as_py()
        if only_point or only_comma:
            self.decimal = "." if only_point >= only_comma else ","
        elif self._remembered and not may_differ and pc.any(point).as_py():
            self.decimal = self._remembered
        elif self._delimiter != ";" and self._remembered != "," and has_no_comma:
            self.decimal = "."
        elif pc.any(point).as_py():
            raise StreamelmError(
                f"In {self.name}, {marked.filter(point)[0]} may have a decimal mark or a thousands "
                "separator; name the decimal mark with `--decimal .` or `--decimal ,`"
            )

    def parse(self, cells: pa.Array) -> np.ndarray:
        """An Arrow array of strings as float64, with NaN for what is missing."""
        import pyarrow
        import pyarrow.compute as pc

        is_plain = self.decimal is None and self._delimiter == "," and self._remembered != ","
        if self.decimal == "." or is_plain:
            with suppress(pyarrow.ArrowInvalid):
                return cells.cast(pyarrow.float64()).to_numpy(zero_copy_only=False)
        cells = pc.ascii_lower(pc.ascii_trim_whitespace(cells))
        cells = pc.if_else(pc.is_in(cells, pyarrow.array(MISSING)), None, cells)
        for word, meaning in _WORDS.items():
            cells = pc.replace_substring(cells, word, meaning)
        if self.decimal is None:
            self._infer_decimal(cells)
        decimal = self.decimal or "."
        is_valid = pc.match_substring_regex(cells, _PATTERNS[decimal])
        if (position := pc.index(is_valid, False).as_py()) >= 0:
            raise NotANumber(position)
        for mark in _OTHER_MARK[decimal] + _GROUPING + "+":
            cells = pc.replace_substring(cells, mark, "")
        cells = pc.replace_substring(cells, ",", ".")
        return cells.cast(pyarrow.float64()).to_numpy(zero_copy_only=False)
