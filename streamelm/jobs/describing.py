"""What `info` says of data."""

from typing import Any

from streamelm.io.source import Source


def describe_data(source: Source) -> dict[str, Any]:
    _, chunks, absent = source.inventory()
    return {
        "data": source.name,
        "rows": source.rows,
        "features": source.width,
        "shape": list(source.layout.shape),
        "dtype": str(source.dtype),
        "chunk_rows": source.chunk_rows,
        "chunks": chunks,
        "absent_chunks": absent,
    }
