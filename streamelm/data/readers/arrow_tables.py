"""Tables of Arrow's types, in a file or in memory: numeric columns, or one list column."""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamelm.data import labels
from streamelm.data.identity import ArrowIdentity
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import ReadOptions
from streamelm.data.readers.columns import (
    HEAD_ROWS,
    Kind,
    Table,
    as_targets,
    choose_columns,
    id_columns,
    label_column,
)
from streamelm.data.readers.transposed import is_transposed, open_transposed
from streamelm.data.schema import Layout, Schema
from streamelm.data.source import RowFormat, Source, Storage
from streamelm.errors import StreamelmError, reason
from streamelm.matrices import stack_rows

if TYPE_CHECKING:
    import pyarrow as pa

BATCH_ROWS = 1 << 14  # of columns that are not data


def _storage_type(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def _is_number(kind: pa.DataType) -> bool:
    from pyarrow import types

    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_decimal, types.is_null
    return any(test(kind) for test in tests)


def _kind(field: pa.Field, index: Sequence[str]) -> Kind:
    kind = _storage_type(field.type)
    if "list" in str(kind).partition("<")[0] and _is_number(kind.value_type):
        return Kind.LIST
    if _is_number(kind):
        return Kind.INDEX if field.name in index or str(kind) == "null" else Kind.NUMBER
    return Kind.TEXT if str(kind).endswith("string") and field.name not in index else Kind.OTHER


def _numpy_dtype(kind: pa.DataType) -> np.dtype:
    """Found by the type's name, since `to_pandas_dtype` imports pandas."""
    name = "double" if str(kind).startswith(("decimal", "null")) else str(kind)
    return np.dtype({"halffloat": "f2", "float": "f4"}.get(name, name))


def _to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Categories are decoded first, since Arrow's conversion would give a null the last class."""
    from pyarrow import types

    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if types.is_timestamp(column.type) and column.type.tz:  # as a clock in that zone shows them
        from pyarrow.compute import local_timestamp

        column = local_timestamp(column)
    return column.to_numpy(zero_copy_only=False)


def _unwrapped(column: pa.Array) -> pa.Array:
    """The storage of an extension type, such as a tensor."""
    return getattr(column, "storage", column)


def batches_of_groups(
    edges: Sequence[int], rows: range, read_group: Callable[[int], Iterator[pa.RecordBatch]]
) -> Iterator[pa.RecordBatch]:
    """These rows, of groups that lie between `edges` and can only be read from their start."""
    first = bisect.bisect_right(edges, rows.start) - 1
    for group in range(first, bisect.bisect_left(edges, rows.stop)):
        at = edges[group]
        for batch in read_group(group):
            start, stop = max(at, rows.start), min(at + len(batch), rows.stop)
            if stop > start:
                yield batch.slice(start - at, stop - start)
            if (at := at + len(batch)) >= rows.stop:
                return


class ArrowTable(ABC):
    """A `Reader` of record batches. The columns in `partition_keys` come from folders' names."""

    def __init__(
        self, name: str, schema: pa.Schema, n_rows: int, partition_keys: Collection[str] = ()
    ) -> None:
        self.name, self.schema, self.n_rows = name, schema, n_rows
        self._partition_keys = partition_keys
        # pandas notes the name of each column of its index, or the range of one that only counts.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self._index = [each for each in index if isinstance(each, str)]
        ranges = (range(r["start"], r["stop"], r["step"]) for r in index if isinstance(r, dict))
        self._numbering = next((r for r in ranges if len(r) == n_rows), None)

    @abstractmethod
    def batches(self, columns: list[str], rows: range, size: int) -> Iterator[pa.RecordBatch]:
        """These columns and rows, at most `size` rows at a time."""

    @abstractmethod
    def storage(self, rows: RowFormat, n_columns: int) -> Storage:
        """What it costs to read such rows from so many columns."""

    def may_hold_nulls(self, columns: list[str]) -> bool:
        return True

    def _table(self) -> Table:
        kinds = [
            Kind.OTHER if field.name in self._partition_keys else _kind(field, self._index)
            for field in self.schema
        ]
        names = self.schema.names
        return Table(
            self.name, names, kinds, lambda i: np.array(self._first_values(names[i]).to_pylist())
        )

    def _first_values(self, column: str) -> pa.Array:
        """Of the column's first rows, less the nulls."""
        import pyarrow

        batches = self.batches([column], range(min(HEAD_ROWS, self.n_rows)), HEAD_ROWS)
        return pyarrow.concat_arrays([_unwrapped(each.column(0)) for each in batches]).drop_null()

    def list_length(self, column: str) -> int:
        """Of the lists in a column's first rows; 0 if all of those are null."""
        return max(self._first_values(column).value_lengths().to_pylist(), default=0)

    def _labels(self, column: str) -> Labels:
        import pyarrow

        values = _to_numpy(pyarrow.concat_tables(self._tables([column])).column(0))
        return labels.from_values(values, f"{self.name}/{column}")

    def _tables(self, columns: list[str]) -> Iterator[pa.Table]:
        import pyarrow

        for batch in self.batches(columns, range(self.n_rows), BATCH_ROWS):
            yield pyarrow.Table.from_batches([batch])

    def open(self, options: ReadOptions) -> Input:
        Layout.of((self.n_rows, len(self.schema)), (0,), self.name)  # refuses an empty table
        table = self._table()
        if is_transposed(table, options):
            return open_transposed(self.open, options)
        choice = choose_columns(table, options)
        source = ArrowSource(self, [self.schema.field(i) for i in choice.chosen], options.like)
        others = choice.others(table)
        return Input(
            source,
            choice.schema(table, source.layout),
            labels=None if choice.label is None else self._labels(table.columns[choice.label]),
            unused_columns=choice.unused,
            identity=ArrowIdentity(
                self.name,
                columns=table.columns,
                default=others,
                index=[name for name in self._index if name in others],
                numbering=self._numbering,
                read=self._tables,
            ),
        )

    def open_labels(self, name: str, options: ReadOptions) -> Labels:
        table = self._table()
        if (column := label_column(table, name)) is None:
            return Labels(as_targets(table, self.open))
        ids = {name: partial(self._labels, name) for name in id_columns(table, column)}
        return self._labels(table.columns[column])._replace(ids=ids)


class ArrowSource(Source):
    """A list column that is all null takes its width from `like`."""

    def __init__(self, table: ArrowTable, fields: list[pa.Field], like: Schema | None) -> None:
        self._table, self.name = table, table.name
        self._columns = [field.name for field in fields]
        types = [_storage_type(field.type) for field in fields]
        n_features = len(fields)
        self._is_list = _kind(fields[0], ()) is Kind.LIST
        if self._is_list:
            types = [types[0].value_type]
            n_features = table.list_length(self._columns[0]) or (like.n_features if like else 0)
        elif like and list(map(str, types)) == ["null"]:
            self._is_list, n_features = True, like.n_features
        self.layout = Layout.of((table.n_rows, n_features), (0,), self.name)
        dtype = np.result_type(*map(_numpy_dtype, set(types)), np.uint8)
        self.format = RowFormat(n_features, dtype)
        if dtype.kind != "f" and table.may_hold_nulls(self._columns):
            self.format = self.format.as_float()
        self.storage = table.storage(self.format, len(fields))

    def _values(self, batch: pa.RecordBatch, start: int) -> np.ndarray:
        import pyarrow

        n_features, dtype, _ = self.format
        kind = pyarrow.from_numpy_dtype(dtype)
        if not self._is_list:
            if any(field.type != kind for field in batch.schema):
                schema = pyarrow.schema(field.with_type(kind) for field in batch.schema)
                batch = batch.cast(schema, safe=False)
            return batch.to_tensor(null_to_nan=dtype.kind == "f").to_numpy()
        column = _unwrapped(batch.column(0))
        if column.null_count == len(column):
            return np.full((len(column), n_features), np.nan, dtype)
        is_whole = getattr(column.type, "list_size", None) and not column.null_count
        if is_whole and (flat := column.flatten()).type == kind and not flat.null_count:
            return np.from_dlpack(flat).reshape(-1, n_features)  # `to_numpy` would import pandas
        lengths = column.value_lengths().fill_null(-1).to_numpy()
        if len(ragged := np.flatnonzero((lengths != n_features) & (lengths >= 0))):
            raise StreamelmError(
                f"Row {start + ragged[0]} of {self.name} has {lengths[ragged[0]]} values, and "
                f"others have {n_features}."
            )
        present = _to_numpy(column.flatten().cast(kind, safe=False)).reshape(-1, n_features)
        if not column.null_count:
            return present
        values = np.full((len(column), n_features), np.nan, dtype)
        values[lengths >= 0] = present
        return values

    def slab_rows(self, size: int) -> int:
        return max(1024, size // self.row_bytes // 1024 * 1024)  # a row group is not read at once

    def stream(self, rows: range, slab_rows: int) -> Iterator[np.ndarray]:
        import pyarrow

        start = rows.start
        try:
            for batch in self._table.batches(self._columns, rows, slab_rows):
                yield self._values(batch, start)
                start += len(batch)
        except (OSError, pyarrow.ArrowException) as error:
            raise StreamelmError(f"{self.name} is damaged ({reason(error)}).") from None

    def read(self, start: int, stop: int) -> np.ndarray:
        return stack_rows(list(self.stream(range(start, stop), self.slab_rows(1 << 23))))
