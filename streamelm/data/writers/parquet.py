"""Write one Parquet file: the kept columns, and the results as a fixed-size list."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from streamelm.data.readers.containers import MARK
from streamelm.data.row_ids import TableCursor
from streamelm.data.writers.outputs import Output
from streamelm.data.writers.sinks import Meaning, Result, Sink
from streamelm.data.writers.staging import flushing_meanwhile
from streamelm.errors import StreamelmError, require

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

MOST_COLUMNS = 2000  # beyond which named columns, too, become one list


def _to_arrow(values: np.ndarray) -> pa.Array:
    """Floats go by their buffer, since `pyarrow.array` would take 0.2 s to import pandas."""
    import pyarrow

    if values.dtype.kind != "f":
        return pyarrow.array(values)
    buffers = [None, pyarrow.py_buffer(np.ascontiguousarray(values))]
    return pyarrow.Array.from_buffers(pyarrow.from_numpy_dtype(values.dtype), len(values), buffers)


def _columns(values: np.ndarray, result: Result, meaning: Meaning) -> dict[str, pa.Array]:
    import pyarrow

    names = meaning.columns.feature_names if meaning.columns else None
    if names and len(set(names)) == len(names) <= MOST_COLUMNS:
        return dict(zip(names, map(_to_arrow, values.T.copy()), strict=True))
    flat = _to_arrow(values.ravel())
    if not result.layout.row_shape:
        return {meaning.name: flat}
    name = "embedding" if meaning.reducer else meaning.name
    return {name: pyarrow.FixedSizeListArray.from_arrays(flat, values.shape[1])}


def _for_pandas(kept: pa.Schema) -> dict[str, str]:
    """pandas' metadata for the kept columns, by which it restores their types and its index."""
    if not (noted := kept.pandas_metadata):
        return {}
    noted["columns"] = [each for each in noted["columns"] if each.get("field_name") in kept.names]
    noted["index_columns"] = [each for each in noted["index_columns"] if each in kept.names]
    noted["column_indexes"] = []
    return {"pandas": json.dumps(noted)}


class ParquetSink(Sink):
    is_ordered = True

    def __init__(
        self, result: Result, meaning: Meaning, ids: TableCursor, writer: pq.ParquetWriter
    ) -> None:
        super().__init__(result)
        self._meaning, self._ids, self._writer = meaning, ids, writer

    def write(self, start: int, values: np.ndarray) -> None:
        import pyarrow

        own = _columns(values, self.result, self._meaning)
        columns = [*self._ids.take(len(values)), *own.values()]
        self._writer.write_table(pyarrow.table(columns, schema=self._writer.schema))


@contextmanager
def write(output: Output, result: Result, meaning: Meaning) -> Iterator[Sink]:
    parquet = require("pyarrow.parquet", "tables", "A Parquet output")
    import pyarrow

    ids = TableCursor(meaning.data, meaning.keep)
    own = _columns(np.zeros((1, result.layout.n_features), result.dtype), result, meaning)
    if twice := own.keys() & set(ids.schema.names):
        raise StreamelmError(
            f"The input has a column {min(twice)}, and so has the result; leave it out with `--keep`."
        )
    fields = [*ids.schema, *((name, column.type) for name, column in own.items())]
    schema = pyarrow.schema(fields, {MARK: json.dumps(result.attributes)} | _for_pandas(ids.schema))
    # Computed floats neither repeat nor compress, and nobody filters by a list's extremes.
    plain = [field.name for field in schema if field.name not in own or not result.layout.row_shape]
    with (
        output.staged() as stage,
        flushing_meanwhile(stage),
        parquet.ParquetWriter(
            stage,
            schema,
            use_dictionary=[name for name in plain if name not in own],
            write_statistics=plain,
            compression=dict.fromkeys(plain, "snappy"),
            write_batch_size=1 << 14,
        ) as writer,
    ):
        yield ParquetSink(result, meaning, ids, writer)
