"""Where mapped rows go: an array in memory, a .npy file or a zarr array."""

import io
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io import locations
from streamelm.io.grid import write_rows
from streamelm.io.outputs import Output
from streamelm.io.source import Layout

CHUNK_BYTES = 8 << 20
MOST_CHUNK_ROWS = 16_384  # so that narrow outputs, too, can be shared out among workers


def chunk_box(layout: Layout, dtype: np.dtype) -> tuple[int, ...]:
    """A chunk's extent along the sample axes. Every chunk is one run of equally many rows."""
    row_bytes = layout.full_width * dtype.itemsize
    wanted = min(MOST_CHUNK_ROWS, 1 << max(1, CHUNK_BYTES // row_bytes).bit_length() - 1)
    box: list[int] = []
    for size in reversed(layout.sample_shape[1:]):
        extent = max(n for n in range(1, min(size, wanted) + 1) if size % n == 0)
        wanted = wanted // size if extent == size else 1
        box.insert(0, extent)
    return (min(wanted, layout.sample_shape[0]), *box)


class Sink:
    """Takes runs of rows that start at multiples of `chunk_rows`, from any thread."""

    locations: tuple[str, ...] = ()  # paths or URLs that workers can write it at, if any

    def __init__(self, array: Any, layout: Layout, dtype: np.dtype) -> None:
        self.array, self.layout, self.dtype = array, layout, dtype
        self.width, self.chunk_rows = (
            layout.full_width,
            math.prod(chunk_box(layout, dtype)),
        )

    def write(self, start: int, values: np.ndarray) -> None:
        write_rows(self.array, self.layout, start, values)


def memory_sink(layout: Layout, dtype: np.dtype) -> Sink:
    return Sink(np.empty(layout.shape, dtype), layout, dtype)


class NpySink(Sink):
    def __init__(self, path: Path, offset: int, layout: Layout, dtype: np.dtype) -> None:
        super().__init__(None, layout, dtype)
        self.path, self.offset, self.locations = path, offset, (str(path),)

    def write(self, start: int, values: np.ndarray) -> None:
        if self.layout.sample_axes[-1] >= len(self.layout.sample_axes):  # rows are not contiguous
            array = np.memmap(self.path, self.dtype, "r+", self.offset, self.layout.shape)
            write_rows(array, self.layout, start, values)
            return
        with open(self.path, "r+b") as file:  # a full disk raises here, where a map would crash
            file.seek(self.offset + start * values[:1].nbytes)
            file.write(np.ascontiguousarray(values).view(np.uint8).data)


@contextmanager
def _npy_sink(output: Output, layout: Layout, dtype: np.dtype) -> Iterator[Sink]:
    header = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": layout.shape}
    np.lib.format.write_array_header_1_0(header, fields)
    with output.staged() as stage, open(stage, "wb") as file:
        file.truncate(header.tell() + math.prod(layout.shape) * dtype.itemsize)
        sink = NpySink(stage, header.tell(), layout, dtype)
        if output.is_remote:
            sink.locations = ()
        yield sink
        file.write(header.getvalue())  # last, so that an unfinished file does not open


def open_sink(
    output: Output, layout: Layout, dtype: np.dtype, attributes: dict[str, Any], level: int = -5
) -> AbstractContextManager[Sink]:
    """A sink that becomes `output` if the block ends well: .npy by its suffix, or else zarr.

    `level` is zstd's. Computed floats hardly compress, so by default little time goes on trying.
    """
    suffix = Path(locations.split_query(output.name)[0]).suffix.lower()
    if suffix == ".npy":
        return _npy_sink(output, layout, dtype)
    if suffix in {
        ".npz",
        ".csv",
        ".tsv",
        ".h5",
        ".hdf5",
        ".h5ad",
        ".nc",
        ".parquet",
        ".mat",
        ".zip",
    }:
        raise StreamelmError(f"{output.name} cannot be written as {suffix}; use .zarr or .npy.")
    from streamelm.io.zarr_sink import zarr_sink

    return zarr_sink(output, layout, dtype, attributes, level)
