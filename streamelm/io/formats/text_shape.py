"""From a text table's first lines: its separator, where its data starts, and its columns."""

import csv
import itertools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io.formats.text_numbers import is_missing, is_number

DELIMITERS = "\t;|,"  # in a tie the earlier wins, since a comma may also be a decimal mark
LONGEST_LINE = 1 << 24
MOST_COLUMNS = 100_000
_HEAD_LINES, _HEAD_CHARACTERS = 300, 1 << 18


class Record(NamedTuple):
    first_line: int  # counted from 0
    cells: list[str]


class TextShape(NamedTuple):
    delimiter: str
    lines_to_skip: int
    names: list[str] | None  # "" for a saved index
    is_numeric: list[bool]


def head_lines(path: Any, name: str) -> list[str]:
    lines: list[str] = []
    size = 0
    with open(path, encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        while len(lines) < _HEAD_LINES and (size < _HEAD_CHARACTERS or len(lines) < 12):
            if not (line := file.readline(LONGEST_LINE)):
                break
            if "\0" in line:
                raise StreamelmError(
                    f"{name} is in no format that streamelm reads; if it is text, save it as UTF-8."
                )
            if len(line) == LONGEST_LINE or max(map(line.count, DELIMITERS)) >= MOST_COLUMNS:
                raise StreamelmError(
                    f"{name} is past the limits for text of {MOST_COLUMNS:,} columns and 16 MB a line; "
                    "save it as .npy or zarr."
                )
            lines.append(line)
            size += len(line)
    return lines


def _records(lines: list[str], delimiter: str) -> list[Record]:
    reader, records, at = csv.reader(lines, delimiter=delimiter), [], 0
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                records.append(Record(at, [cell.strip() for cell in cells]))
            at = reader.line_num
    except csv.Error:  # with this delimiter, a quote never closes
        pass
    return records


def _width(records: list[Record]) -> int:
    """The usual count of cells in the later records, which are past any title."""
    counts = Counter(len(record.cells) for record in reversed(records[len(records) // 2 :]))
    return counts.most_common(1)[0][0] if counts else 0


def _score(records: list[Record]) -> tuple[int, bool]:
    width = _width(records)
    rows = [record.cells for record in records[-20:] if len(record.cells) == width]
    return sum(is_number(cell) for cells in rows for cell in cells), width > 1


def is_spaced(lines: list[str]) -> bool:
    """Whether the cells are parted by runs of spaces, as NumPy's savetxt and Fortran write them."""
    later = [line for line in lines[len(lines) // 2 :][-20:] if line.strip()]
    if not later or any(mark in line for line in later for mark in ("\t", ";", "|", ", ")):
        return False
    rows = [line.split() for line in later]
    if len({len(cells) for cells in rows}) > 1 or len(rows[0]) < 2:
        return False
    return not any("," in line for line in later) or all(
        is_number(cell) for cells in rows for cell in cells
    )


def _steps(cells: list[str]) -> set[float]:
    """The differences between neighbours, which are all alike in a header of years or positions."""
    try:
        return set(
            np.diff([float(cell.replace(",", ".")) for cell in cells if is_number(cell)]).round(6)
        )
    except ValueError:
        return set()


def _is_numbered_header(name: str, first: list[str], rest: list[list[str]]) -> bool:
    """Whether a first row of numbers is a header, such as the 0, 1, 2 that pandas writes."""
    numbers, steps = [cell for cell in first if is_number(cell)], _steps(first)
    is_count = steps == {1} and all(cell.isdigit() for cell in numbers)
    rises = len(numbers) > 3 and min(steps, default=0) > 0  # as wavelengths do
    is_axis = rises and (len(numbers) >= 8 or max(steps) < 1.5 * min(steps) or not first[0])
    if not (is_count or is_axis) or not rest:
        return False
    if len(numbers) > 2 and (
        _steps(rest[0]) == steps or (not is_count and min(_steps(rest[0]), default=0) > 0)
    ):
        return False
    has_fractions = any(
        is_number(c) and not c.lstrip("-").isdigit() for cells in rest for c in cells
    )
    if is_count and (not first[0] or len(numbers) >= 8 or (has_fractions and numbers[0] == "0")):
        return True
    if len(numbers) < 3:
        return False
    raise _unclear_header(name, first)


def _unclear_header(name: str, cells: list[str]) -> StreamelmError:
    return StreamelmError(
        f"The row {', '.join(cells[:5])}… of {name} may be a header or data; say which with --header "
        "or --no-header."
    )


def _header_position(
    name: str, records: list[Record], numeric: list[int], width: int
) -> int | None:
    def filled(record: Record) -> list[str]:
        shift = width - len(record.cells)
        return [
            cell for i in numeric if i >= shift and not is_missing(cell := record.cells[i - shift])
        ]

    opening = list(
        itertools.takewhile(lambda r: not all(map(is_number, filled(r) or [""])), records)
    )
    worded = [i for i, record in enumerate(opening) if filled(record)]
    if not worded and not records[0].cells[0] and numeric == [0]:
        return 0  # a saved index beside text
    if not worded:
        rest = [record.cells for record in records[1:]]
        return 0 if _is_numbered_header(name, records[0].cells, rest) else None
    if all_text := [i for i in worded if not any(map(is_number, filled(records[i])))]:
        # Of several, the one with the most different cells: not a line of units or of groups.
        return max(all_text, key=lambda i: (len(set(records[i].cells)), -i))
    cells = filled(records[worded[0]])
    numbers, steps = sum(map(is_number, cells)), _steps(cells)
    if 2 * numbers < len(cells) or steps == {1} or (len(steps) == 1 and numbers > 2):
        return worded[0]
    raise _unclear_header(name, records[worded[0]].cells)


def text_shape(path: Any, name: str, header: bool | None) -> TextShape:
    lines = head_lines(path, name)
    parsed = {delimiter: _records(lines, delimiter) for delimiter in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda delimiter: _score(parsed[delimiter]))
    everything, width = parsed[delimiter], _width(parsed[delimiter])
    if not everything:
        raise StreamelmError(f"{name} has no rows.")

    def is_title(record: Record) -> bool:
        cells = record.cells
        if len(cells) == width or (len(cells) == width - 1 > 1):  # R's header lacks the first cell
            return width > 1 and not any(cells[1:]) and not is_number(cells[0])
        return not (len(cells) > 1 and all(map(is_number, cells)))

    records = list(itertools.dropwhile(is_title, everything))
    body = [record.cells for record in records if len(record.cells) == width]
    if not body:
        raise StreamelmError(f"The lines of {name} do not form a table.")
    present = [
        [cell for cell in column if not is_missing(cell)]
        for column in zip(*body[1:] or body, strict=True)
    ]
    is_numeric = [2 * sum(map(is_number, cells)) >= len(cells) for cells in present]
    numeric = [i for i in range(width) if is_numeric[i] and present[i]]
    if not numeric and header is None:
        return TextShape(delimiter, records[0].first_line + 1, records[0].cells, [False] * width)
    candidates = [record for record in records if width - 1 <= len(record.cells) <= width]
    position = (
        _header_position(name, candidates, numeric, width)
        if header is None
        else (0 if header else None)
    )
    if position is None:
        if (
            delimiter == ","
            and width == 2
            and records[0] is not everything[0]
            and all(cell.lstrip("-").isdigit() for cells in body for cell in cells)
        ):
            raise StreamelmError(
                f"{name} may have two columns, or one with decimal commas; add a header or use points."
            )
        is_numeric = [
            numeric and bool(cells or i < width - 1)
            for i, (numeric, cells) in enumerate(zip(is_numeric, present, strict=True))
        ]
        return TextShape(delimiter, records[0].first_line, None, is_numeric)
    after = [record for record in records if record.first_line > candidates[position].first_line]
    if not after:
        raise StreamelmError(f"{name} has no rows.")
    names = [""] * (width - len(candidates[position].cells)) + candidates[position].cells
    names[0] = names[0].removeprefix("# ")
    for i in range(width):
        if not names[i] and not (present[i] and any(names[:i])):  # a saved index, or nothing at all
            is_numeric[i] = False
    return TextShape(delimiter, after[0].first_line, names, is_numeric)
