"""From a text table's first lines: its separator, where its data starts, and its columns."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from streamelm.data.files import File
from streamelm.data.options import ReadOptions
from streamelm.data.readers.text_headers import find_text_header, is_numeric_header, is_units
from streamelm.data.readers.text_lines import SPACES, Lines, open_text, split_plain
from streamelm.data.readers.text_lists import has_list, is_list, list_length
from streamelm.data.readers.text_numbers import (
    is_missing,
    is_number,
    looks_like_number,
)
from streamelm.data.schema import NoRowsError
from streamelm.errors import StreamelmError

DELIMITERS = "\t;|,"  # in a tie the earlier wins, since a comma may also be a decimal mark
LONGEST_LINE = 1 << 24
MOST_COLUMNS = 100_000
_HEAD_LINES = 300
_HEAD_CHARACTERS = 1 << 18


class _Record(NamedTuple):
    first_line: int  # counted from 0
    cells: list[str]


class TextShape(NamedTuple):
    delimiter: str
    is_numeric: list[bool]  # for each column
    lines_to_skip: int = 0
    names: list[str] | None = None  # "" for a saved index
    first_rows: Sequence[list[str]] = ()
    numeric_header: bool | None = None  # whether a first line of numbers was said to be a header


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


def _records(head: list[str], delimiter: str) -> list[_Record]:
    lines = Lines(head, delimiter, "")
    records: list[_Record] = []
    at = 0
    with suppress(StreamelmError):  # with this delimiter, a quote never closes
        while (cells := lines.record(len(records[-1].cells) if records else 0)) is not None:
            if any(cell.strip() for cell in cells):
                records.append(_Record(at, [cell.strip() for cell in cells]))
            at = lines.n_taken
    return records


def _width(records: list[_Record]) -> int:
    """The usual count of cells in the later records, which are past any title."""
    counts = Counter(len(record.cells) for record in reversed(records[len(records) // 2 :]))
    return counts.most_common(1)[0][0] if counts else 0


def _score(records: list[_Record]) -> tuple[bool, int, bool]:
    """How well a delimiter suits: by the lists and numbers that it yields, then by parting lines."""
    width = _width(records)
    rows = [record.cells[:200] for record in records[-20:] if len(record.cells) == width]
    has_lists = any(map(list_length, zip(*rows, strict=True)))
    return has_lists, sum(is_number(cell) for cells in rows for cell in cells), width > 1


def _is_spaced_line(first: str, rest: str) -> bool:
    if (
        not rest
        or has_list(f"{first} {rest}")
        or any(mark in rest for mark in ("\t", ";", "|", ", "))
    ):
        return False
    has_marks = len(first) > 1 and any(mark in first for mark in DELIMITERS)
    if "," not in rest and not has_marks:
        return True
    if not is_number(first) and any(map(is_number, re.split(f"[{DELIMITERS}]", first))):
        return False  # cells of a line that ends in a name, such as "item 7"
    return not first.endswith(",") and "\t" not in first and all(map(is_number, rest.split()[:200]))


def _is_spaced(head: list[str]) -> bool:
    """Whether runs of spaces part the cells, as in NumPy's savetxt. The first may be any word."""
    later = head[len(head) // 2 :][-20:]
    rows = [line.strip(" \n").partition(" ") for line in later if line.strip()]
    widths = Counter(
        len(split_plain(rest, SPACES)) for first, _, rest in rows if _is_spaced_line(first, rest)
    )
    return max(widths.values(), default=0) > 0.75 * len(rows)


def _without_last_separators(records: list[_Record]) -> list[_Record]:
    """The records without the empty last cells that separators at the ends of lines make."""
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


def _find_header(
    name: str, lines: list[list[str]], numeric: list[int], width: int, options: ReadOptions
) -> tuple[int | None, bool | None]:
    """The position of the header among `lines`, if any, and what the user or the model said of it."""
    if options.header is None and all(any(map(is_list, line)) for line in lines[:2]):
        return None, None
    if options.header is not None or not numeric:
        return None if options.header is False else 0, options.header
    if (position := find_text_header(name, lines, numeric, width)) is not None:
        return position, None
    said = options.like.header if options.like else None
    is_header = is_numeric_header(name, lines, numeric, width) if said is None else said
    return 0 if is_header else None, said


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
    position, said = _find_header(name, [r.cells for r in candidates], numeric, width, options)
    shape = TextShape(delimiter, is_numeric, numeric_header=said)

    if position is None:
        is_one_column = delimiter == "," and width == 2 and records[0] is not everything[0]
        if is_one_column and all(cell.lstrip("-").isdigit() for cells in body for cell in cells):
            raise StreamelmError(
                f"{name} may have two columns, or one with decimal commas; add a header or use points."
            )
        return shape._replace(lines_to_skip=records[0].first_line, first_rows=body)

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
    n_skipped = after[0].first_line if after else len(head)
    return shape._replace(
        is_numeric=is_numeric, lines_to_skip=n_skipped, names=names, first_rows=rows
    )
