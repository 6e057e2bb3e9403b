"""From the lines of a text table to its cells.

Arrow's CSV reader is not used: it takes 40 kB for each column, and cannot tell a quote mark in a
word from one that opens a cell. Its string kernels split plain lines, and `csv` the others.
"""

import csv
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

import numpy as np

from streamelm.data.readers.text_numbers import is_number
from streamelm.errors import StreamelmError

if TYPE_CHECKING:
    import pyarrow as pa

SPACES = " "  # as a delimiter, it stands for any run of spaces
BATCH_CHARACTERS = 1 << 21
_RUNS_OF_SPACES = re.compile(r"[^ \t\n]+")


def open_text(path: str | os.PathLike[str]) -> TextIO:
    return open(path, encoding="utf-8-sig", errors="backslashreplace")


def split_plain(line: str, delimiter: str) -> list[str]:
    """The line's cells. Quote marks are plain characters, except a pair around a whole cell."""
    cells = (
        _RUNS_OF_SPACES.findall(line) if delimiter == SPACES else line.rstrip("\n").split(delimiter)
    )
    if '"' not in line:
        return cells
    return [cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell for cell in cells]


def _split_quoted(lines: Iterable[str], delimiter: str) -> list[str]:
    if delimiter == SPACES:
        lines = (line.strip(" \t\n") + "\n" for line in lines)
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter == SPACES))


def _is_row(cells: list[str], width: int) -> bool:
    return len(cells) == width > 1 and any(map(is_number, cells))


class Lines:
    """Splits the lines of a file into cells, leaving out the last `footer` lines."""

    def __init__(self, file: Iterable[str], delimiter: str, name: str, footer: int = 0) -> None:
        self._file, self._delimiter, self._name = iter(file), delimiter, name
        self._footer: deque[str] = deque()
        self._n_footer = footer
        self._queue: deque[str] = deque()
        self.n_taken = 0
        self.n_empty = 0  # lines of empty cells, which were passed over

    def _read_line(self) -> bool:
        for line in self._file:
            if self._n_footer and not line.strip(f" \t\n{self._delimiter}"):
                continue
            self._footer.append(line)
            if len(self._footer) > self._n_footer:
                self._queue.append(self._footer.popleft())
                return True
        return False

    def __iter__(self) -> Iterator[str]:
        while self._queue or self._read_line():
            self.n_taken += 1
            yield self._queue.popleft()

    def _peek(self, characters: int) -> list[str]:
        """The next lines, which stay in the queue."""
        size = sum(map(len, self._queue))
        while size < characters and self._read_line():
            size += len(self._queue[-1])
        return list(self._queue)

    def _next_filled(self) -> str:
        while not any(line.strip() for line in self._queue) and self._read_line():
            pass
        return next((line for line in self._queue if line.strip()), "")

    def record(self, width: int = 0) -> list[str] | None:
        """The next line's cells, with those of further lines if a quoted cell runs on."""
        line, delimiter = next(iter(self), None), self._delimiter
        if line is None:
            return None
        plain = split_plain(line, delimiter)
        if '"' not in line:
            return plain
        with suppress(csv.Error):  # a quote that never closes makes a cell past the module's limit
            cells = _split_quoted([line.rstrip("\n") + "\n"], delimiter)
            if not cells[-1].endswith("\n"):
                return plain if len(cells) != width == len(plain) else cells
        following = self._next_filled()
        if not following or _is_row(split_plain(following, delimiter), len(plain)):
            return plain  # the quote mark is part of a word
        return self._record_of_several_lines(line)

    def cell_batches(self, width: int) -> Iterator[pa.Array]:
        """The cells of all further lines, as arrays of strings with `width` to a row."""
        import pyarrow as pa

        while batch := self._peek(BATCH_CHARACTERS):
            cells = _split_at_once(batch, self._delimiter, width)
            if cells is None:
                cells = pa.array(self._cells_until(self.n_taken + len(batch), width), pa.string())
            else:
                self.n_taken += len(batch)
                self._queue.clear()
            yield cells

    def _cells_until(self, last_line: int, width: int) -> list[str]:
        """The slow way, record by record, for lines with quotes, comments or flaws."""
        cells: list[str] = []
        while self.n_taken < last_line and (record := self.record(width)) is not None:
            is_comment = self._delimiter == SPACES and "".join(record[:1]).startswith("#")
            if not any(cell.strip() for cell in record):
                self.n_empty += len(record) > 1
            elif is_comment and not _is_row(record, width):
                continue
            elif len(record) < width or any(cell.strip() for cell in record[width:]):
                line = self._delimiter.join(record)[:60]
                raise StreamelmError(
                    f"In {self._name}, the line {line!r} has {len(record)} cells, not {width}."
                )
            else:
                cells += record[:width]
        return cells

    def _record_of_several_lines(self, first: str) -> list[str]:
        inner: list[str] = []

        def lines() -> Iterator[str]:
            yield first
            for line in self:
                inner.append(line)
                yield line

        with suppress(csv.Error):
            cells = _split_quoted(lines(), self._delimiter)
            if not any(
                _is_row(split_plain(line, self._delimiter), len(cells)) for line in inner[:-1]
            ):
                return cells
        raise StreamelmError(
            f"In {self._name}, a quote mark in the line {first[:60]!r} would swallow the rows after "
            "it; close it or remove it."
        )


def _split_at_once(lines: list[str], delimiter: str, width: int) -> pa.Array | None:
    """The cells, row by row, or None if any line needs a closer look."""
    import pyarrow as pa
    import pyarrow.compute as pc

    text = pc.ascii_trim(pa.array(lines, pa.string()), " \t\n" if delimiter == SPACES else "\n")
    if pc.any(pc.match_substring_regex(text, f'^[\\s"{delimiter}]*$|^#')).as_py():
        return None
    rows = (
        pc.ascii_split_whitespace(text)
        if delimiter == SPACES
        else pc.split_pattern(text, delimiter)
    )
    cells, lengths = rows.flatten(), np.diff(rows.offsets.to_numpy())
    if lengths.min() != lengths.max() or lengths[0] < width:
        return None
    if lengths[0] > width:  # each line ends in a separator
        is_kept = np.tile(np.arange(lengths[0]) < width, len(lines))
        if pc.max(pc.binary_length(cells.filter(~is_kept))).as_py():
            return None
        cells = cells.filter(is_kept)
    is_quoted = pc.starts_with(cells, '"')
    if not pc.any(is_quoted).as_py():
        return cells
    quoted = cells.filter(is_quoted)
    if not pc.all(pc.match_substring_regex(quoted, '^"[^"]*"$')).as_py():
        return None
    return pc.replace_with_mask(cells, is_quoted, pc.ascii_trim(quoted, '"'))
