"""Where mapped rows go, and the table of the formats of output."""

import math
import pkgutil
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.grid import write_rows
from streamelm.data.identity import Keep
from streamelm.data.locations import Location
from streamelm.data.schema import Layout, Schema
from streamelm.data.writers.outputs import Output
from streamelm.errors import StreamelmError, UsageError
from streamelm.matrices import Matrix

CHUNK_BYTES = 8 << 20
MOST_CHUNK_ROWS = 16_384  # so that narrow outputs, too, can be shared out among workers

# By suffix: "module:function", a context manager of (Output, Result, Meaning) that gives a `Sink`.
WRITERS = {
    ".zarr": "streamelm.data.writers.zarr_arrays:write",  # and any suffix that is not named here
    ".npy": "streamelm.data.writers.npy:write",
    ".parquet": "streamelm.data.writers.parquet:write",
    ".h5ad": "streamelm.data.writers.h5ad:write",
    ".nc": "streamelm.data.writers.netcdf:write",
}
WRITE_GRIDS = (".nc",)  # their codes keep all the axes that count the rows
WITH_IDS = (".parquet", ".h5ad", ".nc")
_NOT_WRITTEN = {".npz", ".csv", ".tsv", ".h5", ".hdf5", ".nc4", ".pq", ".mat", ".zip"}
_NOT_WRITTEN |= {".txt", ".xlsx", ".json", ".jsonl", ".feather", ".arrow", ".loom", ".mtx", ".pkl"}
_NOT_WRITTEN |= {".fvecs", ".fbin", ".tif", ".tiff"}


@dataclass(frozen=True)
class Result:
    """All that a writer knows before the rows come."""

    layout: Layout
    dtype: np.dtype
    attributes: dict[str, Any] = field(default_factory=dict)  # plain values that say what it is
    dims: tuple[str, ...] = ()  # the names of the axes
    compresses_well: bool = False  # computed floats do not, so little time goes on trying

    @property
    def sample_dims(self) -> list[str]:
        return [self.dims[axis] for axis in self.layout.sample_axes]

    @property
    def row_dims(self) -> list[str]:
        return [dim for axis, dim in enumerate(self.dims) if axis not in self.layout.sample_axes]

    @property
    def chunk_box(self) -> tuple[int, ...]:
        """A chunk's extent along the sample axes. Every chunk is one run of equally many rows."""
        row_bytes = self.layout.n_features * self.dtype.itemsize
        wanted = min(MOST_CHUNK_ROWS, 1 << max(1, CHUNK_BYTES // row_bytes).bit_length() - 1)
        box: list[int] = []
        for size in reversed(self.layout.sample_shape[1:]):
            extent = max(n for n in range(1, min(size, wanted) + 1) if size % n == 0)
            wanted = wanted // size if extent == size else 1
            box.insert(0, extent)
        return (min(wanted, self.layout.sample_shape[0]), *box)

    @property
    def chunk_rows(self) -> int:
        return math.prod(self.chunk_box)


@dataclass(frozen=True, kw_only=True)
class Reducer:
    """What an output of codes says of the model that made them."""

    method: str
    loadings_key: str  # in AnnData's varm
    settings: dict[str, Any]
    schema: Schema  # of its input
    columns: np.ndarray  # the positions in `schema` that the components cover
    components: Matrix | None
    variances: np.ndarray | None
    shares: np.ndarray | None


@dataclass(frozen=True)
class Meaning:
    """What the results are, for the formats that can say so. It stays in this process."""

    data: Dataset  # whose rows they are
    name: str = "values"
    keep: Keep = None
    reducer: Reducer | None = None  # if they are codes
    columns: Schema | None = None  # if they are rows like the input's
    classes: np.ndarray | None = None


class Sink:
    """Takes the rows a chunk at a time, and puts them into anything that takes a slice."""

    shared_at: Location | None = None  # where a cluster's workers may write it for themselves
    is_ordered = False  # whether the chunks must come in order, in one thread
    is_in_memory = False

    def __init__(self, result: Result, array: Any = None) -> None:
        self.result, self.array = result, array

    def write(self, start: int, values: np.ndarray) -> None:
        write_rows(self.array, self.result.layout, start, values)


class MemorySink(Sink):
    is_in_memory = True

    def __init__(self, result: Result) -> None:
        super().__init__(result, np.empty(result.layout.shape, result.dtype))


def open_sink(output: Output, result: Result, meaning: Meaning) -> AbstractContextManager[Sink]:
    """A sink that becomes `output` if the block ends well."""
    suffix = output.location.suffix
    if suffix in _NOT_WRITTEN:
        raise StreamelmError(
            f"{output.name} cannot be written as {suffix}; use {' or '.join(WRITERS)}."
        )
    if meaning.keep and suffix not in WITH_IDS:
        raise UsageError(f"A bare array cannot carry `--keep`; write {' or '.join(WITH_IDS)}.")
    return pkgutil.resolve_name(WRITERS.get(suffix, WRITERS[".zarr"]))(output, result, meaning)
