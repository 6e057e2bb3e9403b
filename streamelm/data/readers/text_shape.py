"""From a text table's first lines: its separator, where its data starts, and its columns."""

import itertools
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamelm.data.files import File
from streamelm.data.options import ReadOptions
from streamelm.data.readers.text_lines import SPACES, Lines, open_text, split_plain
from streamelm.data.readers.text_numbers import (
    is_missing,
    is_number,
    looks_like_number,
    rough_numbers,
)
from streamelm.data.readers.text_units import is_units
from streamelm.data.schema import NoRowsError
from streamelm.errors import StreamelmError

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
    first_rows: list[list[str]]
    numeric_header: bool | None = None  # how a first line of numbers was settled


def head_lines(file: File) -> list[str]:
    lines: list[str] = []
    size = 0
    with open_text(file.path) as stream:
        while len(lines) < _HEAD_LINES and (size < _HEAD_CHARACTERS or len(lines) < 12):
            if not (line := stream.readline(LONGEST_LINE)):
                break
            if "\0" in line:
                raise StreamelmError(
                    f"{file.name} is in no format that streamelm reads; if it is text, save it as UTF-8."
                )
            if len(line) == LONGEST_LINE or max(map(line.count, DELIMITERS)) >= MOST_COLUMNS:
                raise StreamelmError(
                    f"{file.name} is past the limits for text of {MOST_COLUMNS:,} columns and 16 MB "
                    "a line; save it as .npy or zarr."
                )
            lines.append(line)
            size += len(line)
    return lines


def _records(head: list[str], delimiter: str) -> list[Record]:
    lines = Lines(head, delimiter, "")
    records: list[Record] = []
    at = 0
    with suppress(StreamelmError):  # with this delimiter, a quote never closes
        while (cells := lines.record(len(records[-1].cells) if records else 0)) is not None:
            if any(cell.strip() for cell in cells):
                records.append(Record(at, [cell.strip() for cell in cells]))
            at = lines.n_taken
    return records


def _width(records: list[Record]) -> int:
    """The usual count of cells in the later records, which are past any title."""
    counts = Counter(len(record.cells) for record in reversed(records[len(records) // 2 :]))
    return counts.most_common(1)[0][0] if counts else 0


def _score(records: list[Record]) -> tuple[int, bool]:
    width = _width(records)
    rows = [record.cells[:200] for record in records[-20:] if len(record.cells) == width]
    return sum(is_number(cell) for cells in rows for cell in cells), width > 1


def _is_spaced(head: list[str]) -> bool:
    """Whether runs of spaces part the cells, as in NumPy's savetxt. The first may be any word."""
    rows = [
        line.strip(" \n").partition(" ") for line in head[len(head) // 2 :][-20:] if line.strip()
    ]

    def is_spaced(first: str, rest: str) -> bool:
        if not rest or any(mark in rest for mark in ("\t", ";", "|", ", ")):
            return False
        has_marks = len(first) > 1 and any(mark in first for mark in DELIMITERS)
        is_plain = "," not in rest and not has_marks
        return is_plain or (
            not first.endswith(",")
            and "\t" not in first
            and all(map(is_number, rest.split()[:200]))
        )

    widths = Counter(
        len(split_plain(rest, SPACES)) for first, _, rest in rows if is_spaced(first, rest)
    )
    return max(widths.values(), default=0) > 0.75 * len(rows)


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
        distances = np.abs(first - np.median(rest, 0))
        return bool(
            (distances > 10 * np.ptp(rest, axis=0)).mean() > 0.75 and np.ptp(rest, axis=0).any()
        )


def _is_numeric_header(name: str, records: list[Record], numeric: list[int], width: int) -> bool:
    """True for the 0, 1, 2 that pandas writes, and an error where it could be either."""
    cells = records[0].cells
    rows = [record.cells for record in records[:50] if len(record.cells) == width]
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
    if is_count and len(first) == 2 and (not cells[0] or (has_fractions and first[0] == 0)):
        return True
    if not _is_unlike_rows(first, rest):
        return False
    if is_count and (not cells[0] or len(first) >= 8 or (has_fractions and first[0] == 0)):
        return True
    raise _unclear_header(name, cells)


def _unclear_header(name: str, cells: list[str]) -> StreamelmError:
    return StreamelmError(
        f"The row {', '.join(cells[:5])}… of {name} may be a header or data; say which with "
        "`--header` or `--no-header`."
    )


def _worded_header(name: str, records: list[Record], numeric: list[int], width: int) -> int | None:
    """The position of a header that has words above the columns of numbers, if there is one."""

    def filled(record: Record) -> list[str]:
        shift = width - len(record.cells)
        cells = (record.cells[i - shift] for i in numeric if i >= shift)
        return [cell for cell in cells if not is_missing(cell)]

    opening = itertools.takewhile(
        lambda record: not all(map(looks_like_number, filled(record) or [""])), records
    )
    worded = [i for i, record in enumerate(opening) if filled(record)]
    if not worded:
        return (
            0 if not records[0].cells[0] and numeric == [0] else None
        )  # a saved index beside text
    if all_text := [i for i in worded if not any(map(is_number, filled(records[i])))]:
        # Of several, the one with the most different cells: not a line of units or of groups.
        return max(all_text, key=lambda i: (len(set(records[i].cells)), -i))
    cells = filled(records[worded[0]])
    numbers = rough_numbers(list(filter(is_number, cells)))
    steps = set(np.diff(numbers).round(6))
    if 2 * len(numbers) < len(cells) or steps == {1} or (len(steps) == 1 and len(numbers) > 2):
        return worded[0]
    raise _unclear_header(name, records[worded[0]].cells)


def _without_last_separators(records: list[Record]) -> list[Record]:
    """Lines may end in a separator, whether or not the header does."""
    width = _width(records)
    while width > 1 and not any(
        cell for record in records for cell in record.cells[width - 1 : width]
    ):
        width -= 1
    return [
        record if any(record.cells[width:]) else record._replace(cells=record.cells[:width])
        for record in records
    ]


def _is_title(cells: list[str], width: int) -> bool:
    if len(cells) == width or (len(cells) == width - 1 > 1):  # R's header lacks the first cell
        return width > 1 and not any(cells[1:]) and not is_number(cells[0])
    is_sizes = len(cells) == 2 and cells[0].isdigit() and cells[1] == str(width - 1)  # word2vec's
    return is_sizes or not (len(cells) > 1 and all(map(is_number, cells)))


def text_shape(file: File, options: ReadOptions) -> TextShape:
    name, head = file.name, head_lines(file)
    parsed = {each: _records(head, each) for each in (SPACES if _is_spaced(head) else DELIMITERS)}
    delimiter = max(parsed, key=lambda each: _score(parsed[each]))
    everything = _without_last_separators(parsed[delimiter])
    if not everything:
        raise NoRowsError(f"{name} has no rows.")
    width = _width(everything)
    records = list(itertools.dropwhile(lambda record: _is_title(record.cells, width), everything))
    body = [record.cells for record in records if len(record.cells) == width]
    if not body:
        raise StreamelmError(f"The lines of {name} do not form a table.")
    present = [
        [cell for cell in column if not is_missing(cell)]
        for column in zip(*body[1:] or body, strict=True)
    ]
    is_numeric = [2 * sum(map(looks_like_number, cells)) >= len(cells) for cells in present]
    numeric = [i for i in range(width) if is_numeric[i] and present[i]]
    candidates = [record for record in records if width - 1 <= len(record.cells) <= width]
    settled = options.header
    position = 0 if options.header or not numeric else None
    if options.header is None and numeric:
        position = _worded_header(name, candidates, numeric, width)
        if position is None:
            settled = options.like.header if options.like else None
            is_header = (
                _is_numeric_header(name, candidates, numeric, width) if settled is None else settled
            )
            position = 0 if is_header else None
    if position is None or options.header is False:
        is_one_column = delimiter == "," and width == 2 and records[0] is not everything[0]
        if is_one_column and all(cell.lstrip("-").isdigit() for cells in body for cell in cells):
            raise StreamelmError(
                f"{name} may have two columns, or one with decimal commas; add a header or use points."
            )
        return TextShape(delimiter, records[0].first_line, None, is_numeric, body, settled)
    header = candidates[position]
    after = [record for record in records if record.first_line > header.first_line]
    rows = [record.cells for record in after if len(record.cells) == width]
    if rows and rows[0] is after[0].cells and is_units(name, rows, numeric):
        del after[0], rows[0]
    if not after and (numeric or options.like):
        raise NoRowsError(f"{name} has no rows.")
    if len(header.cells) < width and is_numeric[0] and not all(row[0].isdigit() for row in rows):
        raise StreamelmError(
            f"The header of {name} has {width - 1} names for {width} columns; add the one it lacks."
        )
    names = [""] * (width - len(header.cells)) + header.cells
    names[0] = names[0].removeprefix("# ")
    for i in range(width):
        if not names[i] and not (present[i] and any(names[:i])):  # a saved index, or nothing at all
            is_numeric[i] = False
    skipped = after[0].first_line if after else len(head)
    return TextShape(delimiter, skipped, names, is_numeric, rows, settled)
