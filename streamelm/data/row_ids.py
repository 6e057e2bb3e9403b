"""The identities of a dataset's rows, joined over its inputs and cut to the rows that it has."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.identity import Keep
from streamelm.data.inputs import Input
from streamelm.data.schema import Axes, made_up_dims
from streamelm.errors import StreamelmError, listed

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


def _numbers(rows: Input) -> np.ndarray:
    """Of the rows in their file."""
    return rows.rows.at(np.arange(rows.n_rows))


def _check_alike(data: Dataset, names: list[list[str]]) -> None:
    for rows, own in zip(data.inputs, names, strict=True):
        if sorted(own) != sorted(names[0]):
            raise StreamelmError(
                f"Beside its data, {rows.name} has {listed(own) or 'nothing'}, but "
                f"{data.inputs[0].name} has {listed(names[0]) or 'nothing'}; name the columns that "
                "they share with `--keep`."
            )


def _sizes_in_file(rows: Input) -> dict[str, int]:
    shape = rows.source.layout.sample_shape
    unnamed = made_up_dims("row", len(shape))
    return dict(zip(rows.schema.sample_dims or unnamed, shape, strict=True))


def axes_of(data: Dataset, keep: Keep = None) -> Axes:
    """Those of the files; or one flat axis, where a selection or the joining has left no grid."""
    found = [rows.identity.coordinates(keep) for rows in data.inputs]
    _check_alike(data, [list(each) for each in found])
    shape, in_file = data.schema.layout.sample_shape, _sizes_in_file(data.inputs[0])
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


def frame_of(data: Dataset, keep: Keep = None) -> "pd.DataFrame":
    """Rows that have no index are numbered as in their files, one file after another."""
    import pandas as pd

    frames, start = [], 0
    for rows in data.inputs:
        frame = rows.identity.frame(keep)
        count = rows.source.n_rows
        if frame is None or frame.index.equals(pd.RangeIndex(count)):
            frame = pd.DataFrame(frame, pd.RangeIndex(count))
            own = rows.identity.numbering
            frame.index = pd.Index(
                own if own and own != range(count) else range(start, start + count)
            )
        frames.append(frame if rows.selection is None else frame.iloc[_numbers(rows)])
        start += count
    _check_alike(data, [list(frame) for frame in frames])
    return frames[0] if len(frames) == 1 else pd.concat(frames)


def _selected_tables(rows: Input, keep: Keep, *, is_numbered: bool) -> "Iterator[pa.Table]":
    import pyarrow

    start, numbering = 0, rows.identity.numbering
    for table in rows.identity.tables(keep):
        numbers = np.arange(start, start := start + len(table))
        yield table if rows.selection is None else table.filter(rows.selection.holds(numbers))
    if not start:
        own = (
            _numbers(rows)
            if numbering is None
            else numbering.start + numbering.step * _numbers(rows)
        )
        yield pyarrow.table({"row": own}).select([0] if is_numbered else [])


class TableCursor:
    """Gives the kept columns of the next rows. A selection of a bare array gets their numbers."""

    def __init__(self, data: Dataset, keep: Keep) -> None:
        self._pieces = self._alike(data, keep)
        self._held = next(self._pieces)
        self.schema: pa.Schema = self._held.schema

    @staticmethod
    def _alike(data: Dataset, keep: Keep) -> "Iterator[pa.Table]":
        import pyarrow

        schema = None
        first = data.inputs[0].identity.numbering or range(0)
        is_selected = any(rows.selection is not None for rows in data.inputs)
        is_numbered = keep is None and (is_selected or first != range(len(first)))
        for rows in data.inputs:
            for table in _selected_tables(rows, keep, is_numbered=is_numbered):
                schema = table.schema if schema is None else schema
                try:
                    if sorted(table.column_names) != sorted(schema.names):
                        raise KeyError
                    table = table.select(schema.names)
                    yield table if table.schema.equals(schema) else table.cast(schema)
                except (KeyError, pyarrow.ArrowException):
                    raise StreamelmError(
                        f"The other columns of {rows.name} ({listed(table.column_names)}) differ "
                        f"from those of {data.inputs[0].name} in name or type; choose with `--keep`."
                    ) from None

    def take(self, count: int) -> "list[pa.ChunkedArray]":
        import pyarrow

        if not len(self.schema):
            return []
        while len(self._held) < count:
            self._held = pyarrow.concat_tables([self._held, next(self._pieces)])
        taken, self._held = self._held.slice(0, count), self._held.slice(count)
        return taken.columns
