"""Which of a text table's first lines is its header, and whether a line of units follows it.

In every function, `numeric` are the positions of the columns of numbers.
"""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from streamelm.data.readers.text_lists import is_list
from streamelm.data.readers.text_numbers import (
    is_missing,
    is_number,
    looks_like_number,
    rough_numbers,
)
from streamelm.errors import StreamelmError

_SYMBOL = (
    r"([pnuµμmcdhkMG]?(m|g|s|l|L|K|V|W|J|Hz|Pa|Wh|eV|mol|bar)|mA|min|h|pp[mb]|rpm|dB|deg ?[CF]?"
    r"|°[CF]?|[%‰$€£¥])(\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|(1/)?{_SYMBOL}([/·*. ]{_SYMBOL})*")
_CAPTION = re.compile(r"\W*(units?|einheit(en)?|unités?)\W*", re.I)


def _is_unlike_rows(first: np.ndarray, rest: np.ndarray) -> bool:
    """Whether a first row of numbers looks like names: years, wavelengths or channels."""
    if len(first) < 2 or len(np.unique(first)) < len(first) or not len(rest):
        return False
    steps, later_steps = np.diff(first), np.diff(rest)
    if len(first) > 2 and np.ptp(steps) < 1e-6 and np.allclose(later_steps[0], steps):
        return False
    sizes = np.abs(steps)
    is_even = sizes.max() < 1.5 * sizes.min()
    is_ordered = abs(np.sign(steps).sum()) == len(steps)
    others_are_ordered = (np.sign(later_steps) == np.sign(steps)).all(1).mean() > 0.5
    if is_ordered and not others_are_ordered and (len(first) >= 8 or (len(first) > 3 and is_even)):
        return True
    if len(first) > 2 and (steps == 1).all() and (first % 1 == 0).all():
        return True
    if len(rest) < 5:
        return False
    if (first % 1 == 0).all() and len(first) > 2 and (rest % 1 > 0).mean() > 0.9:
        return True
    with np.errstate(invalid="ignore"):
        spreads = np.ptp(rest, axis=0)
        is_outlier = np.abs(first - np.median(rest, 0)) > 10 * spreads
    return bool(is_outlier.mean() > 0.75 and spreads.any())


def is_numeric_header(name: str, lines: list[list[str]], numeric: list[int], width: int) -> bool:
    """Whether a first line of numbers is a header, such as the 0, 1, 2 that pandas writes.

    Raises an error if it may be either.
    """
    cells = lines[0]
    rows = [line for line in lines[:50] if len(line) == width]
    if len(cells) < width:
        return True  # it lacks the cell above the names of the rows
    values = np.array([rough_numbers([row[i] for i in numeric]) for row in rows])
    first, rest = values[0, np.isfinite(values[0])], values[1:, np.isfinite(values[0])]
    rest = rest[np.isfinite(rest).all(1)]
    has_fractions = bool((rest % 1 > 0).any())
    is_count = (
        len(first) > 1
        and (np.diff(first) == 1).all()
        and all(cells[i].isdigit() for i in numeric if cells[i])
    )
    is_by_pandas = is_count and (not cells[0] or (has_fractions and first[0] == 0))
    if is_by_pandas and len(first) == 2:
        return True
    if not _is_unlike_rows(first, rest):
        return False
    if is_by_pandas or (is_count and len(first) >= 8):
        return True
    raise _unclear_header(name, cells)


def _unclear_header(name: str, cells: list[str]) -> StreamelmError:
    return StreamelmError(
        f"The row {', '.join(cells[:5])}… of {name} may be a header or data; say which with "
        "`--header` or `--no-header`."
    )


def find_text_header(
    name: str, lines: list[list[str]], numeric: list[int], width: int
) -> int | None:
    """The position of a header that has words above the columns of numbers, if there is one."""

    def filled(line: list[str]) -> list[str]:
        shift = width - len(line)
        cells = (line[i - shift] for i in numeric if i >= shift)
        return [cell for cell in cells if not is_missing(cell)]

    def is_above_data(line: list[str]) -> bool:
        return not all(map(looks_like_number, filled(line) or [""]))

    worded = [i for i, line in enumerate(itertools.takewhile(is_above_data, lines)) if filled(line)]
    if not worded:
        is_index_beside_text = not lines[0][0] and numeric == [0]
        return 0 if is_index_beside_text else None
    if all_text := [i for i in worded if not any(map(is_number, filled(lines[i])))]:
        # Of several, the one with the most different cells: not a line of units or of groups.
        return max(all_text, key=lambda i: (len(set(lines[i])), -i))
    cells = filled(lines[worded[0]])
    numbers = rough_numbers(list(filter(is_number, cells)))
    steps = set(np.diff(numbers).round(6))
    if 2 * len(numbers) < len(cells) or steps == {1} or (len(steps) == 1 and len(numbers) > 2):
        return worded[0]
    raise _unclear_header(name, lines[worded[0]])


def is_units(name: str, rows: Sequence[list[str]], numeric: Sequence[int]) -> bool:
    """Whether the first of `rows` holds units. Raises an error if it may as well be data."""
    line = rows[0]
    cells = [line[i] for i in numeric if line[i] != "1"]  # 1 is the unit of a ratio
    if not cells or any(map(looks_like_number, cells)) or any(map(is_list, line)):
        return False
    others = [line[i] for i in set(range(len(line))) - set(numeric)]
    if any(map(_UNIT.fullmatch, cells)) or any(map(_CAPTION.fullmatch, others)):
        return True
    if len(cells) < len(numeric):
        return False
    # A dash stands for no unit, and also for no value.
    is_dash_usual = any(row[i] == "-" for row in rows[1:] for i in numeric)
    is_unnamed = bool(others) and all(map(is_missing, others))
    if not all(map(is_missing, cells)) or ("-" in cells and (is_unnamed or not is_dash_usual)):
        raise StreamelmError(
            f"The line under the header of {name} ({', '.join(line[:5])}) may hold units or missing "
            "values; delete it, or write NA for a value that is missing."
        )
    return False
