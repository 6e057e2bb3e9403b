"""What `info` says of data."""

from typing import Any

from streamelm.io.source import Source


def describe_data(source: Source) -> dict[str, Any]:
    _, chunks, absent = source.inventory()
    labels = source.labels
    return {
        "data": source.name,
        "rows": source.rows,
        "features": source.width,
        "shape": list(source.layout.shape),
        "sample_axes": list(source.layout.sample_axes),
        "dtype": str(source.dtype),
        "sparse": source.is_sparse,
        "density": None if source.values_per_row is None else source.values_per_row / source.width,
        "columns": list(source.layout.columns or ()),
        "unused_columns": list(source.unused_columns),
        "labels": labels and labels.source.name,
        "chunk_rows": source.chunk_rows if source.chunk_rows > 1 else None,
        "chunks": chunks or None,
        "absent_chunks": absent if chunks else None,
    }
