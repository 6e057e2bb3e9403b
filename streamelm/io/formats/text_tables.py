"""CSV and TSV. They are parsed once, into a temporary file."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io import labels
from streamelm.io.formats.columns import choose_columns
from streamelm.io.formats.text_numbers import NotANumber, NumberParser
from streamelm.io.formats.text_shape import (
    LONGEST_LINE,
    TextShape,
    head_lines,
    is_spaced,
    text_shape,
)
from streamelm.io.grid import GridSource
from streamelm.io.locations import reason
from streamelm.io.raw import Spool, Temporary
from streamelm.io.request import Request, library
from streamelm.io.source import Labels, Source

logger = logging.getLogger("streamelm")


def _batches(path: Any, name: str, shape: TextShape) -> Iterator[list[Any]]:
    """Columns of strings, less the empty rows."""
    import pyarrow
    import pyarrow.compute as pc
    from pyarrow import csv

    columns, ragged = [str(i) for i in range(len(shape.is_numeric))], []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f' \t"{shape.delimiter}'):
            return "skip"
        ragged.append(
            f"the line {row.text[:60]!r} has {row.actual_columns} cells, not {len(columns)}"
        )
        return "error"

    blank = 0
    size = min(2 * LONGEST_LINE, max(1 << 20, 4096 * len(columns)))
    try:
        with open(path, "rb") as file:
            # Latin-1 keeps every byte one character, so that the lines can be measured.
            with open(path, encoding="latin-1", newline="") as text:
                file.seek(sum(map(len, itertools.islice(text, shape.lines_to_skip))))
            reader = csv.open_csv(
                file,
                csv.ReadOptions(column_names=columns, block_size=size, use_threads=False),
                csv.ParseOptions(
                    delimiter=shape.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=on_ragged,
                ),
                csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(columns, pyarrow.string())
                ),
            )
            for batch in reader:
                is_filled = np.zeros(len(batch), bool)
                for column in batch.columns:
                    is_filled |= pc.binary_length(pc.ascii_trim_whitespace(column)).to_numpy() > 0
                    if is_filled.all():
                        break
                blank += int(np.sum(~is_filled))
                yield batch.columns if is_filled.all() else batch.filter(is_filled).columns
    except pyarrow.ArrowInvalid as error:
        raise StreamelmError(f"In {name}, {ragged[0] if ragged else reason(error)}.") from None
    if blank and len(columns) > 1:
        logger.warning(f"{name} has {blank:,} lines of empty cells, which do not count as rows.")


def _strings(column: Any) -> list[str]:
    return [
        cell.decode(errors="backslashreplace").strip() for cell in column.cast("binary").to_pylist()
    ]


def _label_texts(column: Any) -> list[str]:
    return ["" if cell.upper() in ("NA", "NAN", "#N/A") else cell for cell in _strings(column)]


def _as_numbers_if_all_are(found: Labels, parser: NumberParser) -> Labels:
    import pyarrow

    assert found.names is not None
    if not np.isin(np.char.lower(found.names), ("true", "false")).any():
        with suppress(NotANumber):
            numbers = np.append(parser.parse(pyarrow.array(found.names.tolist(), "string")), np.nan)
            values = numbers[found.source.read(0, found.source.rows)[:, 0]]
            is_whole = np.isfinite(values).all() and (values % 1 == 0).all()
            return labels.from_values(values.astype(int) if is_whole else values, found.source.name)
    return found


def _with_tabs(path: Any) -> Temporary:
    """A copy with a tab for each run of spaces, and no comments."""
    copy = Temporary()
    with open(path, "rb") as file:
        while lines := file.readlines(1 << 22):
            copy.append(
                b"".join(
                    b"\t".join(line.split()) + b"\n" for line in lines if not line.startswith(b"#")
                )
            )
    return copy


def open_text_table(path: Any, name: str, request: Request) -> Source:
    pyarrow = library("pyarrow", "tables", name)
    if is_spaced(head_lines(path, name)):
        path = _with_tabs(path)
    shape = text_shape(path, name, request.header)
    names = shape.names or [str(i) for i in range(len(shape.is_numeric))]
    is_named = bool(shape.names or request.columns or request.drop or request.labels)
    if not shape.names and not set((request.like and request.like.columns) or ()) <= set(names):
        request = dataclasses.replace(request, like=None)  # nothing to match by, but the position
    elif not shape.names and request.like and request.like.columns:
        is_named = True
    chosen, unused, label = choose_columns(name, names, shape.is_numeric, request)
    spool, parser = (
        Spool(np.float64, (len(chosen),)),
        NumberParser(name, request.decimal, shape.delimiter),
    )

    def label_batches() -> Iterator[list[str]]:
        """Parses the data into the spool on the way."""
        for columns in _batches(path, name, shape):
            cells, rows = pyarrow.concat_arrays([columns[i] for i in chosen]), len(columns[0])
            try:
                spool.append(parser.parse(cells).reshape(len(chosen), rows).T)
            except NotANumber as error:
                column, row = divmod(error.args[0], rows)
                (text,) = _strings(cells.slice(error.args[0], 1))
                raise StreamelmError(
                    f"{name} has {text!r} at row {spool.rows + row}, column {names[chosen[column]]}, "
                    "which is not a plain number; correct it, or leave the column out with --drop."
                ) from None
            if label is not None:
                yield _label_texts(columns[label])

    found = (
        labels.from_text(label_batches(), f"{name}/{names[label]}")
        if label is not None
        else list(label_batches())
    )
    source = GridSource(spool.array(), name)
    source.layout = dataclasses.replace(
        source.layout, columns=tuple(names[i] for i in chosen) if is_named else None
    )
    source.unused_columns = unused
    if isinstance(found, Labels):
        source.labels = _as_numbers_if_all_are(found, parser)
    return source


def label_lines(path: Any, name: str, rows: int) -> Labels | None:
    """One label to a line, under a header if the first line is one too many or unlike the rest."""
    library("pyarrow", "tables", name)
    lines = [line for line in head_lines(path, name) if line.strip()]
    if any(all(delimiter in line for line in lines) for delimiter in "\t;,"):
        return None
    cells = [
        cell
        for columns in _batches(path, name, TextShape("\t", 0, None, [False]))
        for cell in _strings(columns[0])
    ]
    is_odd_one_out = len(set(cells)) < len(cells) / 10 and cells.count(cells[0]) == 1
    found = labels.from_text([cells[len(cells) == rows + 1 or is_odd_one_out :]], name)
    return _as_numbers_if_all_are(found, NumberParser(name, None, "\t"))


def column_names(path: Any, name: str) -> list[str]:
    shape = text_shape(path, name, None)
    return shape.names or [str(i) for i in range(len(shape.is_numeric))]


def column_labels(path: Any, name: str, number: int) -> Labels:
    shape = text_shape(path, name, None)
    found = labels.from_text(
        (_label_texts(columns[number]) for columns in _batches(path, name, shape)), name
    )
    return _as_numbers_if_all_are(found, NumberParser(name, None, shape.delimiter))
