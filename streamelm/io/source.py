"""What the engine knows of any input: its size, how it is best cut, and how to read rows."""

import copy
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io import locations


@dataclass(frozen=True, eq=False)
class Layout:
    """How rows were cut from an input, so that the next is cut alike and results can be put back."""

    row_shape: tuple[int, ...]
    sample_shape: tuple[int, ...]
    sample_axes: tuple[int, ...] = (0,)
    array: str | None = None  # its path in a file that holds several
    columns: tuple[str, ...] | None = None  # of a table
    dims: tuple[str, ...] = ()  # the names of the array's axes
    first_index: int | None = None  # of an svmlight file's columns
    left_out: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # always missing

    @property
    def full_width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def width(self) -> int:
        return self.full_width - len(self.left_out)

    @property
    def kept(self) -> np.ndarray:
        """The numbers of the columns that are not left out."""
        return np.delete(np.arange(self.full_width), self.left_out)

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape."""
        sizes = list(self.row_shape)
        for axis, size in zip(self.sample_axes, self.sample_shape, strict=True):
            sizes.insert(axis, size)
        return tuple(sizes)


class Inventory(NamedTuple):
    """What is stored: `version` changes when the data does."""

    version: str
    chunks: int = 0
    absent_chunks: int = 0


class Labels(NamedTuple):
    """One row for each row of data. With `names`, `source` holds their numbers, or −1 for none."""

    source: "Source"
    names: np.ndarray | None = None


@dataclass(frozen=True)
class RowSplit:
    """A fifth of the rows are for testing. A hash of its number says which side a row is on."""

    seed: int
    is_test: bool

    def holds(self, rows: Any) -> np.ndarray:
        mixed = (np.asarray(rows, np.uint64) + np.uint64(self.seed + 1)) * np.uint64(
            0x9E3779B97F4A7C15
        )
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        return ((mixed >> np.uint64(32)) % np.uint64(5) == 0) == self.is_test


class Source(ABC):
    """A table of `rows` × `width` real numbers. Safe to read from several threads."""

    name: str  # for messages, so it holds no credentials
    layout: Layout
    dtype: np.dtype
    chunk_rows: int = 1  # reading fewer rows costs as much as reading this many
    chunk_bytes: int = 0  # the least that a read decodes
    values_per_row: float | None = None  # on average, where rows come as CSR arrays
    locations: tuple[str, ...] = ()  # the paths or URLs that it comes from
    is_shared: bool = False  # whether a worker can read it there itself
    is_remote: bool = False
    is_in_memory: bool = False
    drops_rows: bool = False  # whether a row with NaN is passed over, not refused
    split: RowSplit | None = None  # the rows on its other side are passed over
    refuses_negatives: bool = False
    is_strict: bool = False  # whether an absent chunk is refused
    labels: Labels | None = None
    unused_columns: tuple[str, ...] = ()
    origin: Layout | None = None  # of the data that these rows were reduced from, if known

    @property
    def rows(self) -> int:
        return math.prod(self.layout.sample_shape)

    @property
    def width(self) -> int:
        return self.layout.width

    @property
    def is_sparse(self) -> bool:
        return self.values_per_row is not None

    @property
    def row_cells(self) -> int:
        """The values that a row holds, on average."""
        return self.width if self.values_per_row is None else math.ceil(self.values_per_row) + 1

    @property
    def row_bytes(self) -> int:
        return self.row_cells * (self.dtype.itemsize + 4 * self.is_sparse)

    @property
    def identity(self) -> Any:
        """Whatever, beside its files and its layout, decides the values."""
        return None

    @abstractmethod
    def read(self, start: int, stop: int) -> Any:
        """These rows as a two-dimensional or CSR array, which the caller must not change."""

    def lazy_rows(self, start: int, stop: int) -> Any:
        """What to send a worker that cannot read these rows itself: them, or a dask array."""
        return self.read(start, stop)

    def slabs(self, rows: range, slab_rows: int) -> Iterator[range]:
        """Cut `rows` into reads of at most `slab_rows`, at the borders of chunks where possible."""
        chunks_at_once = max(1, slab_rows // self.chunk_rows)
        for whole in cut(rows, chunks_at_once * self.chunk_rows):
            for start in range(whole.start, whole.stop, slab_rows):
                yield range(start, min(start + slab_rows, whole.stop))

    def stream(self, rows: range, slab_rows: int | None = None) -> Iterator[Any]:
        """These rows, a slab at a time."""
        for slab in self.slabs(rows, slab_rows or self.slab_rows(1 << 23)):
            yield self.read(slab.start, slab.stop)

    def slab_rows(self, size: int) -> int:
        """The rows of as many whole chunks as fit in `size` bytes, and of one at least."""
        return max(1, size // self.row_bytes // self.chunk_rows) * self.chunk_rows

    def inventory(self) -> Inventory:
        if self.locations and not self.is_in_memory:
            stamps = {location: repr(locations.stamps(location)) for location in self.locations}
            return Inventory(locations.version_of(stamps))
        digest = hashlib.sha256()  # with no files, only the values can tell of a change
        for slab in self.stream(range(self.rows)):
            for part in (slab.indptr, slab.indices, slab.data) if self.is_sparse else (slab,):
                digest.update(np.ascontiguousarray(part).data)
        return Inventory(digest.hexdigest())

    def signatures(self) -> list[str]:
        """One for each stored input, the same whenever that is read again unchanged."""
        if inner := getattr(self, "inner", None):
            return inner.signatures()
        if not self.is_shared:
            return []
        return [locations.version_of({self.inventory().version: repr(self.layout.array)})[:32]]

    def place(self, row: int, column: int) -> str:
        """Where a value is, in words."""
        layout = self.layout
        column = int(layout.kept[column])
        if layout.columns and len(layout.columns) == layout.full_width:
            return f"row {row}, column {column} ({layout.columns[column]})"
        if len(layout.shape) <= 2 and layout.sample_axes == (0,):
            return f"row {row}, column {column}"
        index = [int(i) for i in np.unravel_index(column, layout.row_shape)]
        samples = np.unravel_index(row, layout.sample_shape)
        for axis, position in zip(layout.sample_axes, samples, strict=True):
            index.insert(axis, int(position))
        return f"row {row}, column {column} (index {index})"


class Wrapper(Source):
    """A source whose rows are those of another, converted. It starts with the other's attributes."""

    def __init__(self, inner: Source) -> None:
        names = Source.__annotations__
        vars(self).update({name: getattr(inner, name) for name in names})
        self.inner = inner

    @abstractmethod
    def convert(self, values: Any) -> Any: ...

    def read(self, start: int, stop: int) -> Any:
        return self.convert(self.inner.read(start, stop))

    def slabs(self, rows: range, slab_rows: int) -> Iterator[range]:
        return self.inner.slabs(rows, slab_rows)

    def stream(self, rows: range, slab_rows: int | None = None) -> Iterator[Any]:
        return map(self.convert, self.inner.stream(rows, slab_rows))

    def lazy_rows(self, start: int, stop: int) -> Any:
        rows = self.inner.lazy_rows(start, stop)
        if not hasattr(rows, "dask"):
            return self.convert(rows)
        light = copy.copy(self)
        light.inner = Elsewhere(self.inner)
        chunks, meta = (rows.chunks[0], self.width), np.empty((0, 0), self.dtype)
        return rows.map_blocks(light.convert, chunks=chunks, meta=meta)

    def inventory(self) -> Inventory:
        return self.inner.inventory()


class Elsewhere(Source):
    """Stands in for a source on a worker, to which its rows come as arrays."""

    _values: Any
    _start: int

    def __init__(self, like: Source) -> None:
        for name in (
            "name",
            "layout",
            "dtype",
            "values_per_row",
            "drops_rows",
            "split",
            "refuses_negatives",
            "labels",
        ):
            setattr(self, name, getattr(like, name))

    def holding(self, values: Any, start: int) -> "Elsewhere":
        held = copy.copy(self)
        held._values, held._start = values, start
        return held

    def read(self, start: int, stop: int) -> Any:
        return self._values[start - self._start : stop - self._start]


def cut(rows: range, step: int) -> Iterator[range]:
    """`rows`, cut at every multiple of `step`."""
    for start in range(rows.start - rows.start % step, rows.stop, step):
        yield range(max(start, rows.start), min(start + step, rows.stop))


def joined(pieces: list[Any]) -> Any:
    """The rows of all pieces, in order."""
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    import scipy.sparse

    return scipy.sparse.vstack(pieces, format="csr")


def working_dtype(dtype: Any, name: str) -> np.dtype:
    """The native dtype in which values stored as `dtype` are read."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind not in "iuf":
        kinds = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}
        held = "text" if dtype.kind in "SUT" else kinds.get(dtype.kind, "text or objects")
        raise StreamelmError(f"{name} holds {held} ({dtype}), and only real numbers can be used.")
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def check_size(name: str, rows: int, columns: int, shape: tuple[int, ...]) -> None:
    if not rows or not columns:
        raise StreamelmError(
            f"{name} has no {'columns' if rows else 'rows'}: its shape is {shape}."
        )
    if columns >= 2**31 or rows > 2**40:
        raise StreamelmError(
            f"{name} has {rows:,} rows of {columns:,} columns; the limits are 2⁴⁰ and 2³¹ − 1."
        )
