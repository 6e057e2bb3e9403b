"""Parquet: numeric columns, or one list column of embeddings."""

import bisect
import itertools
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamelm.data import labels
from streamelm.data.files import File
from streamelm.data.identity import ArrowIdentity
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import ReadOptions
from streamelm.data.readers.columns import (
    HEAD_ROWS,
    Kind,
    Table,
    as_targets,
    choose_columns,
    label_column,
)
from streamelm.data.schema import Layout
from streamelm.data.source import RowFormat, Source, Storage
from streamelm.errors import StreamelmError, reason, require
from streamelm.matrices import stack_rows

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_PAGE_BYTES = 1 << 20  # what writers aim for


def _storage_type(kind: "pa.DataType") -> "pa.DataType":
    return getattr(kind, "storage_type", kind)


def _is_number(kind: "pa.DataType") -> bool:
    from pyarrow import types

    tests = types.is_integer, types.is_floating, types.is_boolean, types.is_decimal, types.is_null
    return any(test(kind) for test in tests)


def _kind(field: "pa.Field", index: Sequence[str]) -> Kind:
    kind = _storage_type(field.type)
    if "list" in str(kind).partition("<")[0] and _is_number(kind.value_type):
        return Kind.LIST
    if _is_number(kind):
        return Kind.INDEX if field.name in index or str(kind) == "null" else Kind.NUMBER
    return Kind.TEXT if str(kind).endswith("string") and field.name not in index else Kind.OTHER


def _numpy_dtype(kind: "pa.DataType") -> np.dtype:
    """Found by the type's name, since `to_pandas_dtype` imports pandas."""
    name = "double" if str(kind).startswith(("decimal", "null")) else str(kind)
    return np.dtype({"halffloat": "f2", "float": "f4"}.get(name, name))


def _to_numpy(column: "pa.Array | pa.ChunkedArray") -> np.ndarray:
    """Categories are decoded first, since Arrow's conversion would give a null the last class."""
    from pyarrow import types

    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if types.is_timestamp(column.type) and column.type.tz:  # as a clock in that zone shows them
        from pyarrow.compute import local_timestamp

        column = local_timestamp(column)
    return column.to_numpy(zero_copy_only=False)


def _unwrapped(column: "pa.Array") -> "pa.Array":
    """The storage of an extension type, such as a tensor."""
    return getattr(column, "storage", column)


def _open(file: File, metadata: "pq.FileMetaData | None" = None) -> "pq.ParquetFile":
    """Buffered, so that pages are read as they are needed and not a row group at once."""
    return require("pyarrow.parquet", "tables", file.name).ParquetFile(
        os.fspath(file.path),
        metadata=metadata,
        buffer_size=1 << 16,
        pre_buffer=False,
        page_checksum_verification=True,
    )


class ParquetTable:
    """The `Reader` of a Parquet file."""

    def __init__(self, file: File) -> None:
        self.file = file
        with _open(file) as parquet:
            self.metadata: pq.FileMetaData = parquet.metadata
            schema = parquet.schema_arrow
        self.types = [_storage_type(kind) for kind in schema.types]
        # pandas notes the name of each column of its index, or the range of one that only counts.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self._index = [each for each in index if isinstance(each, str)]
        ranges = (range(r["start"], r["stop"], r["step"]) for r in index if isinstance(r, dict))
        self._numbering = next((r for r in ranges if len(r) == self.metadata.num_rows), None)
        kinds = [_kind(field, self._index) for field in schema]
        self.table = Table(file.name, schema.names, kinds, self._head)

    def opened(self) -> "pq.ParquetFile":
        return _open(self.file, self.metadata)

    def first_rows(self, i: int) -> "pa.Array":
        with self.opened() as parquet:
            batch = next(parquet.iter_batches(HEAD_ROWS, columns=[self.table.columns[i]]))
        return _unwrapped(batch.column(0))

    def _head(self, i: int) -> np.ndarray:
        return np.array(self.first_rows(i).drop_null().to_pylist())

    def _labels(self, i: int) -> Labels:
        name = self.table.columns[i]
        with self.opened() as parquet:
            values = _to_numpy(parquet.read([name]).column(0))
        return labels.from_values(values, f"{self.file.name}/{name}")

    def _tables(self, names: list[str]) -> "Iterator[pa.Table]":
        import pyarrow

        with self.opened() as parquet:
            for batch in parquet.iter_batches(1 << 14, columns=names, use_threads=False):
                yield pyarrow.Table.from_batches([batch])

    def open(self, options: ReadOptions) -> Input:
        shape = self.metadata.num_rows, len(self.types)
        Layout.of(shape, (0,), self.file.name)  # refuses an empty table
        choice = choose_columns(self.table, options)
        source = ParquetSource(self, choice.chosen)
        found = None if choice.label is None else self._labels(choice.label)
        return Input(
            source,
            choice.schema(self.table, source.layout),
            labels=found,
            unused_columns=choice.unused,
            identity=ArrowIdentity(
                self.file.name,
                columns=self.table.columns,
                default=choice.others(self.table),
                index=[name for name in self._index if name in choice.others(self.table)],
                numbering=self._numbering,
                read=self._tables,
            ),
        )

    def open_labels(self, name: str, options: ReadOptions) -> Labels:
        if (column := label_column(self.table, name)) is None:
            return Labels(as_targets(self.table, self.open))
        return self._labels(column)


class ParquetSource(Source):
    def __init__(self, parquet: ParquetTable, chosen: list[int]) -> None:
        self._parquet, self.name = parquet, parquet.file.name
        self._columns = [parquet.table.columns[i] for i in chosen]
        self._is_list = parquet.table.kinds[chosen[0]] is Kind.LIST
        groups = [parquet.metadata.row_group(i) for i in range(parquet.metadata.num_row_groups)]
        self._edges = [0, *itertools.accumulate(group.num_rows for group in groups)]
        types = {parquet.types[i].value_type if self._is_list else parquet.types[i] for i in chosen}
        n_features = len(chosen)
        if self._is_list:
            lengths = parquet.first_rows(chosen[0]).drop_null().value_lengths()
            n_features = max(lengths.to_pylist(), default=0)
        self.layout = Layout.of((self._edges[-1], n_features), (0,), self.name)
        self.format = RowFormat(n_features, np.result_type(*map(_numpy_dtype, types), np.uint8))
        if self.format.dtype.kind != "f" and any(map(self._may_hold_nulls, groups)):
            self.format = self.format.as_float()
        chunk_rows = max(group.num_rows for group in groups)
        chunk_bytes = min(chunk_rows * self.format.bytes, len(chosen) * _PAGE_BYTES)
        is_shared = isinstance(parquet.file.path, str)
        self.storage = Storage(chunk_rows, chunk_bytes, is_shared=is_shared)

    def _may_hold_nulls(self, group: "pq.RowGroupMetaData") -> bool:
        used = set(self._columns)
        for column in map(group.column, range(group.num_columns)):
            path, statistics = column.path_in_schema, column.statistics
            is_complete = statistics and statistics.has_null_count and not statistics.null_count
            if (path in used or path.partition(".list.")[0] in used) and not is_complete:
                return True
        return False

    def _values(self, batch: "pa.RecordBatch", start: int) -> np.ndarray:
        import pyarrow

        n_features, dtype, _ = self.format
        kind = pyarrow.from_numpy_dtype(dtype)
        if not self._is_list:
            if any(field.type != kind for field in batch.schema):
                schema = pyarrow.schema(field.with_type(kind) for field in batch.schema)
                batch = batch.cast(schema, safe=False)
            return batch.to_tensor(null_to_nan=dtype.kind == "f").to_numpy()
        column = _unwrapped(batch.column(0))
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

        first = bisect.bisect_right(self._edges, rows.start) - 1
        try:
            with self._parquet.opened() as file:
                batches = partial(file.iter_batches, columns=self._columns, use_threads=False)
                for group in range(first, bisect.bisect_left(self._edges, rows.stop)):
                    at = self._edges[group]
                    for batch in batches(slab_rows, [group]):
                        start, stop = max(at, rows.start), min(at + len(batch), rows.stop)
                        if stop > start:
                            yield self._values(batch.slice(start - at, stop - start), start)
                        if (at := at + len(batch)) >= rows.stop:
                            return
        except (OSError, pyarrow.ArrowException) as error:
            raise StreamelmError(f"{self.name} is damaged ({reason(error)}).") from None

    def read(self, start: int, stop: int) -> np.ndarray:
        return stack_rows(list(self.stream(range(start, stop), self.slab_rows(1 << 23))))
