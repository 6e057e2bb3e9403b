"""Parquet: numeric columns, or one list column of embeddings."""

import bisect
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io import labels
from streamelm.io.formats.columns import choose_columns
from streamelm.io.locations import reason
from streamelm.io.request import Request, library, listed
from streamelm.io.source import Labels, Layout, Source, check_size, joined

_PAGE_BYTES = 1 << 20  # what writers aim for


def _is_number(kind: Any) -> bool:
    from pyarrow import types

    return any(
        test(kind)
        for test in (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal)
    )


def _is_embedding(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return "list" in str(kind).partition("<")[0] and _is_number(kind.value_type)


def _numpy_dtype(kind: Any) -> np.dtype:
    return np.dtype(np.float64 if "decimal" in str(kind) else kind.to_pandas_dtype())


class ParquetSource(Source):
    def __init__(self, path: Any, name: str, request: Request) -> None:
        library("pyarrow.parquet", "tables", name)
        self.path, self.name, self.is_shared = path, name, isinstance(path, str)
        self._metadata = None
        file = self._open()
        schema, self._metadata = file.schema_arrow, file.metadata
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        lists = [i for i, field in enumerate(schema) if _is_embedding(field.type)]
        usable = [
            _is_embedding(f.type) or (_is_number(f.type) and f.name not in index) for f in schema
        ]
        chosen, self.unused_columns, label = choose_columns(
            name, schema.names, usable, request, lists
        )
        fields = [schema.field(i) for i in chosen]
        self._columns, self._is_list = [field.name for field in fields], chosen[0] in lists
        if len(chosen) > 1 and set(chosen) & set(lists):
            raise StreamelmError(
                f"{name} has the list columns {listed(schema.names[i] for i in lists)}; choose one "
                "alone with --columns."
            )
        groups = [self._metadata.row_group(i) for i in range(self._metadata.num_row_groups)]
        self._edges = [0, *itertools.accumulate(group.num_rows for group in groups)]
        width = len(chosen)
        if self._is_list and self._edges[-1]:
            first = next(file.iter_batches(1024, columns=self._columns)).column(0)
            width = max(getattr(first, "storage", first).value_lengths().fill_null(0).to_pylist())
        check_size(name, self._edges[-1], width, (self._edges[-1], width))
        self.layout = Layout((width,), (self._edges[-1],), columns=tuple(self._columns))
        kinds = {getattr(f.type, "storage_type", f.type) for f in fields}
        self.dtype = np.result_type(
            *(_numpy_dtype(k.value_type if self._is_list else k) for k in kinds), np.uint8
        )
        if self.dtype.kind != "f" and any(map(self._may_hold_nulls, groups)):
            self.dtype = np.result_type(self.dtype, np.float32)
        self.chunk_rows = max(group.num_rows for group in groups)
        self.chunk_bytes = min(self.chunk_rows * self.row_bytes, len(chosen) * _PAGE_BYTES)
        if label is not None:
            self.labels = column_labels(path, name, label)

    def _may_hold_nulls(self, group: Any) -> bool:
        used = set(self._columns)
        for column in map(group.column, range(group.num_columns)):
            path, statistics = column.path_in_schema, column.statistics
            is_used = path in used or path.partition(".list.")[0] in used
            if is_used and not (
                statistics and statistics.has_null_count and not statistics.null_count
            ):
                return True
        return False

    def _open(self) -> Any:
        from pyarrow.parquet import ParquetFile

        # Buffered, so that pages are read as they are needed and not a row group at once.
        return ParquetFile(
            os.fspath(self.path), metadata=self._metadata, buffer_size=1 << 16, pre_buffer=False
        )

    def _values(self, batch: Any, start: int) -> np.ndarray:
        import pyarrow

        kind = pyarrow.from_numpy_dtype(self.dtype)
        if not self._is_list:
            if any(field.type != kind for field in batch.schema):
                batch = batch.cast(
                    pyarrow.schema(field.with_type(kind) for field in batch.schema), safe=False
                )
            return batch.to_tensor(null_to_nan=self.dtype.kind == "f").to_numpy()
        column = getattr(batch.column(0), "storage", batch.column(0))
        lengths = column.value_lengths().fill_null(-1).to_numpy()
        if len(ragged := np.flatnonzero((lengths != self.width) & (lengths >= 0))):
            raise StreamelmError(
                f"Row {start + ragged[0]} of {self.name} has {lengths[ragged[0]]} values, and "
                f"others have {self.width}."
            )
        values = (
            column.flatten()
            .cast(kind, safe=False)
            .to_numpy(zero_copy_only=False)
            .reshape(-1, self.width)
        )
        if column.null_count:
            present, values = values, np.full((len(column), self.width), np.nan, self.dtype)
            values[lengths >= 0] = present
        return values

    def slab_rows(self, size: int) -> int:
        return max(1024, size // self.row_bytes // 1024 * 1024)  # a row group is not read at once

    def stream(self, rows: range, slab_rows: int | None = None) -> Iterator[np.ndarray]:
        import pyarrow

        first = bisect.bisect_right(self._edges, rows.start) - 1
        try:
            with self._open() as file:
                for group in range(first, bisect.bisect_left(self._edges, rows.stop)):
                    at, size = self._edges[group], slab_rows or self.slab_rows(1 << 23)
                    for batch in file.iter_batches(size, [group], self._columns, use_threads=False):
                        start, stop = max(at, rows.start), min(at + len(batch), rows.stop)
                        if stop > start:
                            yield self._values(batch.slice(start - at, stop - start), start)
                        if (at := at + len(batch)) >= rows.stop:
                            return
        except (OSError, pyarrow.ArrowException) as error:
            raise StreamelmError(f"{self.name} is damaged ({reason(error)}).") from None

    def read(self, start: int, stop: int) -> np.ndarray:
        return joined(list(self.stream(range(start, stop))))


def column_names(path: Any, name: str) -> list[str]:
    schema = library("pyarrow.parquet", "tables", name).read_schema(os.fspath(path))
    return ["" if column.startswith("__index_level_") else column for column in schema.names]


def column_labels(path: Any, name: str, number: int) -> Labels:
    with library("pyarrow.parquet", "tables", name).ParquetFile(os.fspath(path)) as file:
        column = file.schema_arrow.names[number]
        return labels.from_values(file.read([column]).column(0).to_numpy(), f"{name}/{column}")
