"""What `info` says of data."""

from typing import Any

from streamelm.data.dataset import Dataset


def describe_data(data: Dataset) -> dict[str, Any]:
    absence, rows, layout = data.source.absence(), data.format, data.schema.layout
    chunk_rows = data.source.storage.chunk_rows
    return {
        "data": data.name,
        "inputs": data.input_names,
        "rows": data.n_rows,
        "features": rows.n_features,
        "shape": list(layout.shape),
        "sample_axes": list(layout.sample_axes),
        "dtype": str(rows.dtype),
        "sparse": rows.is_sparse,
        "density": rows.values_per_row and rows.values_per_row / rows.n_features,
        "columns": list(data.schema.columns or ()),
        "unused_columns": data.unused_columns,
        "labels": data.labels and data.labels.source.name,
        "chunk_rows": chunk_rows if chunk_rows > 1 else None,
        "chunks": absence.n_chunks or None,
        "absent_chunks": absence.n_absent if absence.n_chunks else None,
        "absent_rows": len(absence.rows) or None,
    }
