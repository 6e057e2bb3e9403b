"""Parquet files, with the partition columns that the names of their folders give."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from streamelm.data.files import File
from streamelm.data.inputs import Input
from streamelm.data.locations import Location
from streamelm.data.options import ReadOptions
from streamelm.data.readers.arrow_tables import ArrowTable, batches_of_groups
from streamelm.data.source import RowFormat, Storage
from streamelm.errors import require

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_PAGE_BYTES = 1 << 20  # what writers aim for
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # 007 stays text


def _open(file: File, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    """Buffered, so that pages are read as they are needed and not a row group at once."""
    return require("pyarrow.parquet", "tables", file.name).ParquetFile(
        os.fspath(file.path),
        metadata=metadata,
        buffer_size=1 << 16,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _partition(location: Location) -> dict[str, pa.Scalar]:
    """The values of the folders named key=value that lead up to the file."""
    import pyarrow

    folders = reversed(PurePath(location.name).parent.parts)
    values = {}
    for folder in reversed(list(itertools.takewhile(lambda name: "=" in name, folders))):
        key, _, text = map(unquote, folder.partition("="))
        value = pyarrow.scalar(None if text == _NULL_PARTITION else text, pyarrow.string())
        values[key] = value.cast(pyarrow.int64()) if _INTEGER.fullmatch(text) else value
    return values


class ParquetTable(ArrowTable):
    """The `Reader` of a Parquet file."""

    def __init__(self, file: File) -> None:
        self._file = file
        with _open(file) as parquet:
            self._metadata: pq.FileMetaData = parquet.metadata
            schema = parquet.schema_arrow
        import pyarrow

        self._constants = {
            key: value
            for key, value in _partition(file.location).items()
            if key not in schema.names
        }
        for key, value in self._constants.items():
            schema = schema.append(pyarrow.field(key, value.type))
        super().__init__(file.name, schema, self._metadata.num_rows, list(self._constants))
        self._typed_by: dict[str, ParquetTable] = {}
        self._edges = [0, *itertools.accumulate(group.num_rows for group in self._groups())]

    def _groups(self) -> Iterator[pq.RowGroupMetaData]:
        return map(self._metadata.row_group, range(self._metadata.num_row_groups))

    def _take_types_from(self, other: ParquetTable) -> None:
        import pyarrow

        for i, field in enumerate(self.schema):
            if str(field.type) == "null" and field.name in other.schema.names:
                typed = other.schema.field(field.name)
                self.schema = self.schema.set(i, typed)
                self._constants[field.name] = pyarrow.scalar(None, typed.type)
                self._typed_by[field.name] = other

    def list_length(self, column: str) -> int:
        other = self._typed_by.get(column)
        return other.list_length(column) if other else super().list_length(column)

    def open(self, options: ReadOptions) -> Input:
        """A column that is all null is written with no type, so it takes that of a later file."""
        for location in options.later_files if self.n_rows else ():
            if "null" not in map(str, self.schema.types):
                break
            with location.explained():
                if (other := ParquetTable(File.at(location))).n_rows:
                    self._take_types_from(other)
        return super().open(options)

    def batches(self, columns: list[str], rows: range, size: int) -> Iterator[pa.RecordBatch]:
        import pyarrow

        stored = [name for name in columns if name not in self._constants]
        with _open(self._file, self._metadata) as file:
            for batch in batches_of_groups(
                self._edges, rows, lambda i: file.iter_batches(size, [i], stored, use_threads=False)
            ):
                if len(stored) == len(columns):
                    yield batch
                    continue
                arrays = [
                    batch[name]
                    if name in stored
                    else pyarrow.repeat(self._constants[name], len(batch))
                    for name in columns
                ]
                yield pyarrow.record_batch(arrays, columns)

    def storage(self, rows: RowFormat, n_columns: int) -> Storage:
        chunk_rows = max(group.num_rows for group in self._groups())
        chunk_bytes = min(chunk_rows * rows.bytes, n_columns * _PAGE_BYTES)
        return Storage(chunk_rows, chunk_bytes, is_shared=isinstance(self._file.path, str))

    def may_hold_nulls(self, columns: list[str]) -> bool:
        used = set(columns)
        for group in self._groups():
            for column in map(group.column, range(group.num_columns)):
                path, statistics = column.path_in_schema, column.statistics
                is_complete = statistics and statistics.has_null_count and not statistics.null_count
                if (path in used or path.partition(".list.")[0] in used) and not is_complete:
                    return True
        return False
