"""The identities of a dataset's rows, joined over its inputs and cut to the rows that it has."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.identity import Keep
from streamelm.data.inputs import Input
from streamelm.data.schema import Axes, made_up_dims
from streamelm.errors import StreamelmError, listed, reason

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


def _numbers(rows: Input) -> np.ndarray:
    """The numbers that the selected rows have in their file."""
    return rows.rows.at(np.arange(rows.n_rows))


def _check_alike(
    rows: Input, names: Collection[str], first: Input, wanted: Collection[str]
) -> None:
    """Refuse an input whose kept columns have other names than those of the first."""
    if sorted(names) != sorted(wanted):
        raise StreamelmError(
            f"Beside its data, {rows.name} has {listed(names) or 'nothing'}, but {first.name} has "
            f"{listed(wanted) or 'nothing'}; name the columns that they share with `--keep`."
        )


def _sizes_in_file(rows: Input) -> dict[str, int]:
    shape = rows.source.layout.sample_shape
    unnamed = made_up_dims("row", len(shape))
    return dict(zip(rows.schema.sample_dims or unnamed, shape, strict=True))


def axes_of(data: Dataset, keep: Keep = None) -> Axes:
    """The sample axes and their coordinates; one flat axis if selecting or joining left no grid."""
    found = [rows.identity.coordinates(keep) for rows in data.inputs]
    for rows, each in zip(data.inputs, found, strict=True):
        _check_alike(rows, each, data.inputs[0], found[0])
    shape = data.schema.layout.sample_shape
    in_file = _sizes_in_file(data.inputs[0])
    dims = tuple(in_file) if len(in_file) == len(shape) else ("row",)
    coordinates = {}
    for name, first in found[0].items():
        parts = [each[name] for each in found]
        if len(dims) == 1:
            values = [
                part.spread(_sizes_in_file(rows))[_numbers(rows)]
                for part, rows in zip(parts, data.inputs, strict=True)
            ]
            first = replace(first, dims=dims, values=np.concatenate(values))
        elif dims[0] in first.dims:
            joined = np.concatenate([part.values for part in parts], first.dims.index(dims[0]))
            first = replace(first, values=joined)
        elif not all(np.array_equal(part.values, first.values) for part in parts):
            raise StreamelmError(f"The inputs differ in {name}, so their rows form no one grid.")
        coordinates[name] = first
    return Axes(dict(zip(dims, shape, strict=True)), coordinates)


def frame_of(data: Dataset, keep: Keep = None) -> pd.DataFrame:
    """The kept columns. Rows without an index are numbered as in their files, one after another."""
    import pandas as pd

    frames, start = [], 0
    for rows in data.inputs:
        frame = rows.identity.frame(keep)
        count = rows.source.n_rows
        if frame is None or frame.index.equals(pd.RangeIndex(count)):
            frame = pd.DataFrame(frame, pd.RangeIndex(count))
            own = rows.identity.numbering
            is_plain = not own or own == range(count)
            frame.index = pd.Index(range(start, start + count) if is_plain else own)
        frames.append(frame if rows.selection is None else frame.iloc[_numbers(rows)])
        _check_alike(rows, list(frame), data.inputs[0], list(frames[0]))
        start += count
    return frames[0] if len(frames) == 1 else pd.concat(frames)


def _selected_tables(rows: Input, keep: Keep, *, is_numbered: bool) -> Iterator[pa.Table]:
    """The kept columns of the selected rows; if there are none, perhaps the rows' numbers."""
    import pyarrow

    start = 0
    for table in rows.identity.tables(keep):
        numbers = np.arange(start, start + len(table))
        yield table if rows.selection is None else table.filter(rows.selection.holds(numbers))
        start += len(table)
    if not start:
        numbering = rows.identity.numbering or range(0)
        numbers = numbering.start + numbering.step * _numbers(rows)
        yield pyarrow.table({"row": numbers}).select([0] if is_numbered else [])


def _tables_of(data: Dataset, keep: Keep) -> Iterator[pa.Table]:
    """The kept columns of all inputs, in the order and the types of the first."""
    import pyarrow

    first, schema = data.inputs[0], None
    numbering = first.identity.numbering or range(0)
    is_selected = any(rows.selection is not None for rows in data.inputs)
    is_numbered = keep is None and (is_selected or numbering != range(len(numbering)))
    for rows in data.inputs:
        for table in _selected_tables(rows, keep, is_numbered=is_numbered):
            schema = table.schema if schema is None else schema
            _check_alike(rows, table.column_names, first, schema.names)
            try:
                table = table.select(schema.names)
                yield table if table.schema.equals(schema) else table.cast(schema)
            except (KeyError, pyarrow.ArrowException) as error:
                raise StreamelmError(
                    f"The other columns of {rows.name} cannot take the types of those of "
                    f"{first.name} ({reason(error)}); choose with `--keep`."
                ) from None


class TableCursor:
    """Gives the kept columns of the next rows. A selection of a bare array gets their numbers."""

    def __init__(self, data: Dataset, keep: Keep) -> None:
        self._tables = _tables_of(data, keep)
        self._held = next(self._tables)
        self.schema: pa.Schema = self._held.schema

    def take(self, count: int) -> list[pa.ChunkedArray]:
        import pyarrow

        if not len(self.schema):
            return []
        while len(self._held) < count:
            self._held = pyarrow.concat_tables([self._held, next(self._tables)])
        taken = self._held.slice(0, count)
        self._held = self._held.slice(count)
        return taken.columns
