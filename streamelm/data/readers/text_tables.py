"""CSV, TSV and columns parted by spaces. They are parsed once, into a temporary file."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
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
    Choice,
    Kind,
    Table,
    as_targets,
    choose_columns,
    id_columns,
    label_column,
    numbers_as_text,
)
from streamelm.data.readers.text_lines import Lines, open_text
from streamelm.data.readers.text_lists import list_length, parse_lists
from streamelm.data.readers.text_numbers import (
    NotANumber,
    NumberParser,
    count_numbers,
    rough_numbers,
)
from streamelm.data.readers.text_shape import TextShape, head_lines, text_shape
from streamelm.data.readers.text_totals import WATCHED_ROWS, Totals
from streamelm.data.readers.transposed import is_transposed, open_transposed
from streamelm.data.source import Source
from streamelm.errors import StreamelmError, require

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger("streamelm")


@dataclass(frozen=True)
class _Body:
    """The rows of a file, between its header and its footer."""

    file: File
    shape: TextShape
    footer: int | None = None

    @cached_property
    def table(self) -> Table:
        shape = self.shape

        def head(i: int) -> np.ndarray:
            cells = [row[i] for row in shape.first_rows]
            return rough_numbers(cells) if shape.is_numeric[i] else np.array(cells, str)

        names = shape.names or [str(i) for i in range(len(shape.is_numeric))]
        kinds = [
            Kind.NUMBER if is_numeric else Kind.LIST if self._list_length(i) else Kind.TEXT
            for i, is_numeric in enumerate(shape.is_numeric)
        ]
        return Table(self.file.name, names, kinds, head)

    def _list_length(self, column: int) -> int:
        return list_length([row[column] for row in self.shape.first_rows])

    @property
    def names(self) -> list[str]:
        """The names that the columns get in an output."""
        return [name or "index" for name in self.table.columns]

    def batches(self) -> Iterator[tuple[pa.Array, np.ndarray]]:
        """Cells row by row, and the position of each row's first cell among them."""
        name, width = self.file.name, len(self.shape.is_numeric)
        with open_text(self.file.path) as stream:
            for _ in range(self.shape.lines_to_skip):
                stream.readline()
            lines = Lines(stream, self.shape.delimiter, name, self.footer or 0)
            for cells in lines.cell_batches(width):
                yield cells, np.arange(0, len(cells), width)
        if lines.n_empty:
            logger.warning(
                f"{name} has {lines.n_empty:,} lines of empty cells, which do not count as rows."
            )

    def parse(self, choice: Choice, parser: NumberParser) -> tuple[Source, Labels | None]:
        """The chosen columns as numbers on disk, and the labels, in one pass over the file."""
        name, table, chosen = self.file.name, self.table, np.array(choice.chosen)
        is_list = table.kinds[chosen[0]] is Kind.LIST
        width = self._list_length(chosen[0]) if is_list else len(chosen)
        spool, totals = Spool(np.float64, (width,)), Totals(width)
        captions = [  # the columns that may say "Total"
            i for i, kind in enumerate(table.kinds) if kind is Kind.TEXT or i == choice.label
        ][:3]
        numbers_in_text = dict.fromkeys(choice.taken_for_text, 0)
        encoder = labels.TextEncoder()
        for cells, starts in self.batches():
            used = cells.take((starts[:, None] + chosen).ravel())
            try:
                values = (
                    parse_lists(used, width, name, spool.n_rows)
                    if is_list
                    else parser.parse(used).reshape(-1, width)
                )
            except NotANumber as error:
                row, column = divmod(error.args[0], len(chosen))
                raise StreamelmError(
                    f"{name} has {used[error.args[0]].as_py().strip()!r} at row "
                    f"{spool.n_rows + row}, column {table.columns[chosen[column]]}, which is not "
                    "a plain number; correct it, or leave the column out with `--drop`."
                ) from None
            spool.append(values)
            last = starts[-WATCHED_ROWS:].tolist()
            totals.add(values, [[cells[at + i].as_py().strip() for i in captions] for at in last])
            for i in numbers_in_text:
                numbers_in_text[i] += count_numbers(cells.take(starts + i))
            if choice.label is not None:
                encoder.add(text_labels.texts(cells.take(starts + choice.label)))
        for i, count in numbers_in_text.items():
            if 2 * count > spool.n_rows:
                raise numbers_as_text(name, table.columns[i])
        n_rows = spool.n_rows - (totals.footer_rows(name) if self.footer is None else 0)
        source = spool.array(n_rows).source(name)
        if choice.label is None:
            return source, None
        found = encoder.labels(f"{name}/{table.columns[choice.label]}")
        return source, text_labels.as_numbers_if_all_are(found, parser, n_rows)

    def arrow_tables(
        self, n_rows: int, parser: NumberParser, wanted: list[str]
    ) -> Iterator[pa.Table]:
        """The wanted columns as one table, since only a whole column shows that it is numbers."""
        import pyarrow

        positions = {name: self.names.index(name) for name in wanted}
        texts: dict[str, list[str]] = {name: [] for name in wanted}
        for cells, starts in self.batches():
            for name, i in positions.items():
                texts[name] += map(str.strip, cells.take(starts + i).to_pylist())
        columns = {name: pyarrow.array(found[:n_rows]) for name, found in texts.items()}
        for name, i in positions.items():
            if self.shape.is_numeric[i]:
                found = labels.from_text([text_labels.texts(columns[name])], self.file.name)
                numbers = text_labels.as_numbers_if_all_are(found, parser, n_rows)
                if numbers.names is None:
                    columns[name] = labels.values_of(numbers)[:, 0]
        yield pyarrow.table(columns)


class TextTable:
    """The `Reader` of a text table, or of a file with one label a line."""

    def __init__(self, file: File) -> None:
        require("pyarrow", "tables", file.name)
        self.file, self.name = file, file.name

    def open(self, options: ReadOptions) -> Input:
        shape = text_shape(self.file, options)
        body = _Body(self.file, shape, options.footer)
        if is_transposed(body.table, options):
            return open_transposed(self.open, options)
        choice = choose_columns(body.table, options)
        remembered = options.like.decimal if options.like else None
        is_binding = options.like is not None and options.like.delimiter == shape.delimiter
        parser = NumberParser(
            self.name, shape.delimiter, options.decimal, remembered, is_binding=is_binding
        )
        source, found = body.parse(choice, parser)
        schema = replace(
            choice.schema(body.table, source.layout),
            header=shape.numeric_header,
            decimal=parser.decimal or remembered,
            delimiter=shape.delimiter if options.decimal or is_binding else None,
        )
        if shape.names is None and choice.chosen == np.flatnonzero(shape.is_numeric).tolist():
            schema = replace(schema, columns=None, is_numbered=True)  # matched by position
        identity = ArrowIdentity(
            self.name,
            columns=body.names,
            default=[name or "index" for name in choice.others(body.table)],
            read=partial(body.arrow_tables, source.n_rows, parser),
        )
        return Input(source, schema, labels=found, unused_columns=choice.unused, identity=identity)

    def _texts(self, body: _Body, column: int) -> Labels:
        batches = (cells.take(starts + column) for cells, starts in body.batches())
        return labels.from_text(map(text_labels.texts, batches), self.name)

    def open_labels(self, name: str, options: ReadOptions) -> Labels:
        lines = [line for line in head_lines(self.file) if line.strip()]
        header, ids = None, {}
        if name or any(all(mark in line for line in lines) for mark in "\t;,"):
            body = _Body(self.file, text_shape(self.file, ReadOptions()))
            if (column := label_column(body.table, name)) is None:
                return Labels(as_targets(body.table, self.open))
            found = self._texts(body, column)
            ids = {
                key: partial(self._texts, body, i)
                for key, i in id_columns(body.table, column).items()
            }
        else:
            body = _Body(self.file, TextShape(delimiter="\t", is_numeric=[False]))
            texts = [text for cells, _ in body.batches() for text in text_labels.texts(cells)]
            header = texts.pop(0) if texts and text_labels.has_header(texts) else None
            found = labels.from_text([texts], self.name)
        parser = NumberParser(self.name, body.shape.delimiter)
        found = text_labels.as_numbers_if_all_are(found, parser, found.source.n_rows)
        return found._replace(header=header, ids=ids)
