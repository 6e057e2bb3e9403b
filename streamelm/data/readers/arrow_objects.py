"""Arrow's tables, datasets and streams of batches, and Polars' frames."""

import itertools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.data.files import File
from streamelm.data.inputs import Input
from streamelm.data.locations import Location
from streamelm.data.options import OBJECT_NAME, ReadOptions
from streamelm.data.readers.arrow_tables import BATCH_ROWS, ArrowTable, batches_of_groups
from streamelm.data.readers.parquet import ParquetTable
from streamelm.data.source import RowFormat, Storage
from streamelm.data.temporary import Temporary
from streamelm.errors import StreamelmError, require

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.dataset as ds

# Arrow would otherwise read many batches and files ahead, outside the memory budget.
_NO_READAHEAD = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}


class _MemoryTable(ArrowTable):
    def __init__(self, table: pa.Table) -> None:
        super().__init__(OBJECT_NAME, table.schema, table.num_rows)
        self._held = table

    def batches(self, columns: list[str], rows: range, size: int) -> Iterator[pa.RecordBatch]:
        batches = self._held.select(columns).slice(rows.start, len(rows)).to_batches(size)
        return (batch for batch in batches if len(batch))

    def storage(self, rows: RowFormat, n_columns: int) -> Storage:
        return Storage(is_in_memory=True)

    def may_hold_nulls(self, columns: list[str]) -> bool:
        chunks = (chunk for name in columns for chunk in self._held[name].chunks)
        return any(
            getattr(chunk, "values", chunk).null_count or chunk.null_count for chunk in chunks
        )


def _row_groups(fragment: ds.Fragment) -> list[tuple[ds.Fragment, int]]:
    """The smallest pieces that can be read on their own, with their counts of rows."""
    if not hasattr(fragment, "split_by_row_group"):
        return [(fragment, fragment.count_rows())]
    # `count_rows` of a piece gives that of its whole file.
    return [(piece, piece.row_groups[0].num_rows) for piece in fragment.split_by_row_group()]


class _DatasetTable(ArrowTable):
    def __init__(self, schema: pa.Schema, fragments: list[ds.Fragment]) -> None:
        from pyarrow.dataset import get_partition_keys

        groups = [group for fragment in fragments for group in _row_groups(fragment)]
        self._groups = [piece for piece, _ in groups]
        self._edges = [0, *itertools.accumulate(count for _, count in groups)]
        keys = {key for each in fragments for key in get_partition_keys(each.partition_expression)}
        super().__init__(OBJECT_NAME, schema, self._edges[-1], keys)

    def batches(self, columns: list[str], rows: range, size: int) -> Iterator[pa.RecordBatch]:
        def read_group(i: int) -> Iterator[pa.RecordBatch]:
            return self._groups[i].to_batches(
                self.schema, columns, batch_size=size, **_NO_READAHEAD
            )

        return batches_of_groups(self._edges, rows, read_group)

    def storage(self, rows: RowFormat, n_columns: int) -> Storage:
        chunk_rows = int(np.diff(self._edges).max())
        return Storage(chunk_rows, chunk_rows * rows.bytes)


def _table_in(copy: Temporary) -> ParquetTable:
    return ParquetTable(File(Location("", OBJECT_NAME), copy, "", None))


def _copy_of(reader: pa.RecordBatchReader) -> ParquetTable:
    """Batches that can be read only once are copied, since the sample must come from all of them."""
    from pyarrow.parquet import ParquetWriter

    copy = Temporary()
    with ParquetWriter(os.fspath(copy), reader.schema, use_dictionary=False) as writer:
        for batch in reader:
            writer.write_batch(batch, BATCH_ROWS)
    return _table_in(copy)


def _table_of(data: Any) -> ArrowTable:
    import pyarrow as pa

    if isinstance(data, pa.Array | pa.ChunkedArray):
        return _MemoryTable(pa.table({"0": data}))
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _MemoryTable(pa.table(data))
    if isinstance(data, pa.RecordBatchReader):
        return _copy_of(data)
    import pyarrow.dataset as ds

    if isinstance(data, ds.Scanner):
        return _copy_of(data.to_reader())
    if not isinstance(data, ds.Dataset):
        raise StreamelmError(
            f"Arrow's {type(data).__name__} is no table; pass a Table, a Dataset or the file's path."
        )
    try:
        fragments = list(data.get_fragments())
    except ValueError:  # a filtered dataset can only be scanned
        return _copy_of(data.scanner(batch_size=BATCH_ROWS, **_NO_READAHEAD).to_reader())
    return _DatasetTable(data.schema, fragments)


def open_arrow(data: Any, options: ReadOptions) -> Input:
    return _table_of(data).open(options)


def open_polars(data: Any, options: ReadOptions) -> Input:
    """A lazy frame's query runs once, into a temporary file."""
    require("pyarrow", "tables", "A Polars frame")
    if not hasattr(data, "sink_parquet"):
        return open_arrow(data.to_arrow(), options)
    copy = Temporary()
    with open(copy, "wb") as file:
        data.sink_parquet(file, row_group_size=BATCH_ROWS)
    return _table_in(copy).open(options)
