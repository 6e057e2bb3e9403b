"""pandas data frames and series."""

from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.data import labels
from streamelm.data.identity import FrameIdentity
from streamelm.data.inputs import Input
from streamelm.data.options import OBJECT_NAME, ReadOptions
from streamelm.data.readers.columns import HEAD_ROWS, Kind, Table, choose_columns
from streamelm.data.readers.transposed import is_transposed, open_transposed
from streamelm.data.schema import Layout
from streamelm.data.source import RowFormat, Source, Storage
from streamelm.errors import StreamelmError

if TYPE_CHECKING:
    import pandas as pd


def _first(frame: pd.DataFrame, i: int) -> object:
    return next(iter(frame.iloc[:HEAD_ROWS, i].dropna()), None)


def _kind(frame: pd.DataFrame, i: int, dtype: np.dtype) -> Kind:
    if dtype.kind in "biuf":
        return Kind.NUMBER
    if dtype.kind not in "OU" or str(dtype) == "category":
        return Kind.OTHER
    first = _first(frame, i)
    is_list = isinstance(first, list | np.ndarray) and np.asarray(first).dtype.kind in "biuf"
    return Kind.LIST if is_list else Kind.TEXT


class FrameSource(Source):
    """Columns of numbers, or one column of lists."""

    storage = Storage(is_in_memory=True)

    def __init__(self, frame: pd.DataFrame, chosen: list[int], name: str, *, is_list: bool) -> None:
        self.name = name
        self._frame, self._chosen, self._is_list = frame, chosen, is_list
        if is_list:
            first = np.asarray(frame.iloc[:HEAD_ROWS, chosen[0]].dropna().iat[0])
            self.format = RowFormat(first.size, first.dtype).as_float()
        else:
            dtypes = set(frame.dtypes.iloc[chosen])
            self._is_plain = all(isinstance(each, np.dtype) for each in dtypes)  # else with pd.NA
            dtype = np.result_type(*dtypes, np.uint8) if self._is_plain else np.dtype(float)
            self.format = RowFormat(len(chosen), dtype)
        self.layout = Layout((self.format.n_features,), (len(frame),))

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self._frame.iloc[start:stop].iloc[:, self._chosen]
        n_features, dtype, _ = self.format
        if not self._is_list:
            return rows.to_numpy(dtype) if self._is_plain else rows.to_numpy(dtype, na_value=np.nan)
        values = np.full((stop - start, n_features), np.nan, dtype)
        for i, cell in enumerate(rows.iloc[:, 0]):
            if np.ndim(cell) and np.size(cell) != n_features:
                raise StreamelmError(
                    f"Row {start + i} of {self.name} has {np.size(cell)} values, not {n_features}."
                )
            values[i] = np.ravel(cell) if np.ndim(cell) else np.nan
        return values


def open_table(data: Any, options: ReadOptions) -> Input:
    frame = data.to_frame() if data.ndim == 1 else data
    name = OBJECT_NAME
    Layout.of(frame.shape, (0,), name)  # refuses an empty table
    if np.dtype(object) in set(frame.dtypes):
        frame = frame.infer_objects()
        for i in np.flatnonzero(frame.dtypes == np.dtype(object)).tolist():
            if isinstance(_first(frame, i), Decimal):
                frame.isetitem(i, frame.iloc[:, i].astype(float))
    kinds = [_kind(frame, i, dtype) for i, dtype in enumerate(frame.dtypes)]
    table = Table(
        name,
        list(map(str, frame.columns)),
        kinds,
        lambda i: frame.iloc[:HEAD_ROWS, i].dropna().to_numpy(),
        is_bare=list(frame.columns) == list(range(frame.shape[1])),
    )
    if is_transposed(table, options):
        return open_transposed(partial(open_table, frame), options)
    choice = choose_columns(table, options)
    source = FrameSource(frame, choice.chosen, name, is_list=kinds[choice.chosen[0]] is Kind.LIST)
    found = None
    if choice.label is not None:
        found = labels.from_values(frame.iloc[:, choice.label], table.columns[choice.label])
    return Input(
        source,
        choice.schema(table, source.layout),
        labels=found,
        unused_columns=choice.unused,
        identity=FrameIdentity(name, load=lambda: frame, default=choice.others(table)),
    )
