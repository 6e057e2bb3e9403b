"""CSV, TSV and columns parted by spaces. They are parsed once, into a temporary file."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamelm.data import labels
from streamelm.data.files import File
from streamelm.data.identity import ArrowIdentity
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import ReadOptions
from streamelm.data.raw import Spool
from streamelm.data.readers import text_labels
from streamelm.data.readers.columns import (
    Kind,
    Table,
    as_targets,
    choose_columns,
    label_column,
    numbers_as_text,
)
from streamelm.data.readers.text_lines import Lines, cell_batches, open_text
from streamelm.data.readers.text_numbers import (
    NotANumber,
    NumberParser,
    count_numbers,
    rough_numbers,
)
from streamelm.data.readers.text_shape import TextShape, head_lines, text_shape
from streamelm.errors import StreamelmError, require

if TYPE_CHECKING:
    import pyarrow as pa

_TOTAL = re.compile(r"(grand |column )?(totals?|totale|sum|summe|gesamt|mean|average|avg)\W*", re.I)
_LAST_ROWS = 3  # that may be totals and means

logger = logging.getLogger("streamelm")


class _Totals:
    """Watches the rows go by, to tell whether the last ones only sum up the others."""

    def __init__(self, n_features: int) -> None:
        self._n_rows = 0
        self._sums = np.zeros((3, n_features))  # the count, the sum and the squares of each column
        self._last = np.empty((0, n_features))
        self._words: list[list[str]] = []  # of the last rows, and some before them

    def add(self, values: np.ndarray, words: list[list[str]]) -> None:
        self._n_rows += len(values)
        self._words = (self._words + words)[-100:]
        rows = np.concatenate([self._last, values])
        self._sums += self._sums_of(rows[:-_LAST_ROWS])
        self._last = rows[-_LAST_ROWS:]

    @staticmethod
    def _sums_of(rows: np.ndarray) -> np.ndarray:
        is_present = np.isfinite(rows)
        values = np.where(is_present, rows, 0)
        return np.array([is_present.sum(0), values.sum(0), np.einsum("ij,ij->j", values, values)])

    def _sums_up(self, at: int) -> bool:
        """Whether this of the last rows holds the sums, or the means, of all before it."""
        count, total, squares = self._sums + self._sums_of(self._last[:at])
        with np.errstate(all="ignore"):
            mean = total / count
            std = np.sqrt(squares / count - mean**2)
            can_tell = (count >= 3) & (np.abs(total**2 - squares) > 1e-9 * squares) & (total != 0)
            is_sum = np.abs(self._last[at] - total) <= 1e-3 * np.abs(total)
            is_mean = (np.abs(self._last[at] - mean) <= 1e-3 * std) & (mean % 1 != 0)
        needed = max(1 if count.max() >= 20 else 2, can_tell.sum() / 2)
        return max((is_sum & can_tell).sum(), (is_mean & can_tell).sum()) >= needed

    def footer_rows(self, name: str) -> int:
        """Those that are both called totals and add up. With one sign alone, the user must say."""
        for at in range(len(self._last)):
            count = len(self._last) - at
            said = [any(map(_TOTAL.fullmatch, words)) for words in self._words]
            is_called_so = all(said[-count:]) and not any(said[:-count]) and self._n_rows > count
            sums_up = self._sums_up(at) and (count == 1 or said[-count])
            if is_called_so and sums_up:
                logger.warning(
                    f"{name} ends in {count} line(s) of totals, which do not count as rows."
                )
                return count
            if is_called_so or sums_up:
                raise StreamelmError(
                    f"{name} may end in totals or means, and not in data; leave them out with "
                    f"`--footer {count}`, or keep them with `--footer 0`."
                )
        return 0


class TextTable:
    def __init__(self, file: File) -> None:
        require("pyarrow", "tables", file.name)
        self.file, self.name = file, file.name

    def _table(self, shape: TextShape) -> Table:
        def head(i: int) -> np.ndarray:
            cells = [row[i] for row in shape.first_rows]
            return rough_numbers(cells) if shape.is_numeric[i] else np.array(cells, str)

        names = shape.names or [str(i) for i in range(len(shape.is_numeric))]
        kinds = [Kind.NUMBER if is_numeric else Kind.TEXT for is_numeric in shape.is_numeric]
        return Table(self.name, names, kinds, head)

    def _batches(
        self, shape: TextShape, footer: int = 0
    ) -> "Iterator[tuple[pa.Array, np.ndarray]]":
        """Cells, and the position of each row's first among them."""
        width, n_empty = len(shape.is_numeric), 0
        with open_text(self.file.path) as stream:
            for _ in range(shape.lines_to_skip):
                stream.readline()
            lines = Lines(stream, shape.delimiter, self.name, footer)
            for cells, empty in cell_batches(lines, shape.delimiter, width, self.name):
                n_empty += empty
                yield cells, np.arange(0, len(cells), width)
        if n_empty:
            logger.warning(
                f"{self.name} has {n_empty:,} lines of empty cells, which do not count as rows."
            )

    def open(self, options: ReadOptions) -> Input:
        shape = text_shape(self.file, options)
        table = self._table(shape)
        choice = choose_columns(table, options)
        chosen = np.array(choice.chosen)
        remembered = options.like.decimal if options.like else None
        is_binding = options.like is not None and options.like.delimiter == shape.delimiter
        parser = NumberParser(
            self.name, shape.delimiter, options.decimal, remembered, is_binding=is_binding
        )
        spool, totals = Spool(np.float64, (len(chosen),)), _Totals(len(chosen))
        worded = [
            i for i, kind in enumerate(table.kinds) if kind is Kind.TEXT or i == choice.label
        ][:3]
        numbers_in_text = dict.fromkeys(choice.taken_for_text, 0)

        def parse_all() -> Iterator[list[str]]:
            """Gives the labels' cells on the way."""
            for cells, starts in self._batches(shape, options.footer or 0):
                used = cells.take((starts[:, None] + chosen).ravel())
                try:
                    values = parser.parse(used).reshape(-1, len(chosen))
                except NotANumber as error:
                    row, column = divmod(error.args[0], len(chosen))
                    raise StreamelmError(
                        f"{self.name} has {used[error.args[0]].as_py().strip()!r} at row "
                        f"{spool.n_rows + row}, column {table.columns[chosen[column]]}, which is not "
                        "a plain number; correct it, or leave the column out with `--drop`."
                    ) from None
                spool.append(values)
                totals.add(
                    values,
                    [
                        [cells[start + i].as_py().strip() for i in worded]
                        for start in starts[-100:].tolist()
                    ],
                )
                for i in numbers_in_text:
                    numbers_in_text[i] += count_numbers(cells.take(starts + i))
                yield (
                    []
                    if choice.label is None
                    else text_labels.texts(cells.take(starts + choice.label))
                )

        label_name = f"{self.name}/{table.columns[choice.label or 0]}"
        found = (
            labels.from_text(parse_all(), label_name)
            if choice.label is not None
            else any(parse_all())
        )
        for i, count in numbers_in_text.items():
            if 2 * count > spool.n_rows:
                raise numbers_as_text(self.name, table.columns[i])
        n_rows = spool.n_rows - (totals.footer_rows(self.name) if options.footer is None else 0)
        source = spool.array(n_rows).source(self.name)
        schema = choice.schema(table, source.layout)
        is_all = len(chosen) == table.kinds.count(Kind.NUMBER) and (np.diff(chosen) > 0).all()
        if shape.names is None and is_all:  # nothing but the position can match its columns
            schema = replace(schema, columns=None, is_numbered=True)
        schema = replace(
            schema,
            header=shape.numeric_header,
            decimal=parser.decimal or remembered,
            delimiter=shape.delimiter if options.decimal or is_binding else None,
        )
        as_numbers = (
            text_labels.as_numbers_if_all_are(found, parser, n_rows)
            if isinstance(found, Labels)
            else None
        )
        names = [name or "index" for name in table.columns]
        identity = ArrowIdentity(
            self.name,
            columns=names,
            default=[name or "index" for name in choice.others(table)],
            read=partial(self._tables, shape, names, n_rows, options.footer or 0, parser),
        )
        return Input(
            source, schema, labels=as_numbers, unused_columns=choice.unused, identity=identity
        )

    def _tables(
        self,
        shape: TextShape,
        names: list[str],
        n_rows: int,
        footer: int,
        parser: NumberParser,
        wanted: list[str],
    ) -> "Iterator[pa.Table]":
        """In one piece, since only a whole column shows whether it holds numbers."""
        import pyarrow

        texts: dict[str, list[str]] = {name: [] for name in wanted}
        for cells, starts in self._batches(shape, footer):
            for name, found in texts.items():
                found += (
                    cell.strip() for cell in cells.take(starts + names.index(name)).to_pylist()
                )
        columns = {name: pyarrow.array(found[:n_rows]) for name, found in texts.items()}
        for name in (name for name in wanted if shape.is_numeric[names.index(name)]):
            read = labels.from_text([text_labels.texts(columns[name])], self.name)
            if (numbers := text_labels.as_numbers_if_all_are(read, parser, n_rows)).names is None:
                columns[name] = labels.values_of(numbers)[:, 0]
        yield pyarrow.table(columns)

    def open_labels(self, name: str, options: ReadOptions) -> Labels:
        lines = [line for line in head_lines(self.file) if line.strip()]
        header = None
        if not name and not any(all(mark in line for line in lines) for mark in "\t;,"):
            shape = TextShape("\t", 0, None, [False], [])
            cells = [cell for batch, _ in self._batches(shape) for cell in text_labels.texts(batch)]
            header = cells.pop(0) if cells and text_labels.has_header(cells) else None
            found = labels.from_text([cells], self.name)
        else:
            shape = text_shape(self.file, ReadOptions())
            table = self._table(shape)
            if (column := label_column(table, name)) is None:
                return Labels(as_targets(table, self.open))
            batches = (
                text_labels.texts(cells.take(starts + column))
                for cells, starts in self._batches(shape)
            )
            found = labels.from_text(batches, self.name)
        parser = NumberParser(self.name, shape.delimiter, None, None)
        found = text_labels.as_numbers_if_all_are(found, parser, found.source.n_rows)
        return found._replace(header=header)
