"""One HDF5 data set as a source.

h5py holds one lock for the whole process, and reads small chunks a row at a time. So contiguous
data, and chunks that are plain, shuffled or deflated, are read around it, on all cores.
"""

import math
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.data.files import File
from streamelm.data.grid import Box, GridSource, absence_in, chunk_grid, overlaps
from streamelm.data.raw import RawArray
from streamelm.data.runs import Runs
from streamelm.data.source import Absence
from streamelm.data.temporary import Temporary
from streamelm.errors import StreamelmError, listed, reason

if TYPE_CHECKING:
    import h5py

_DEFLATE, _SHUFFLE = 1, 2  # the numbers of HDF5's filters


@contextmanager
def opened(path: str | Temporary) -> Iterator[h5py.File]:
    import h5py

    with suppress(ImportError):
        import hdf5plugin  # noqa: F401 (registers further codecs)
    with ExitStack() as stack:  # HDF5 cannot open a file that has no name
        name = path if isinstance(path, str) else stack.enter_context(open(path, "rb"))
        yield stack.enter_context(h5py.File(name, "r"))


@dataclass(frozen=True)
class Hdf5Array:
    """Opens its file for each use, so that it can be pickled and many files can be one data set."""

    holder: File | h5py.Dataset
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    is_reversed: bool  # MATLAB stores its axes in the opposite order

    @classmethod
    def of(cls, node: h5py.Dataset, key: str, file: File | None, *, is_reversed: bool) -> Hdf5Array:
        shape = (node.shape or ())[:: -1 if is_reversed else 1]
        return cls(file or node, key, shape, node.dtype, is_reversed)

    @contextmanager
    def node(self) -> Iterator[h5py.Dataset]:
        if isinstance(self.holder, File):
            with opened(self.holder.path) as root:
                yield root[self.key]
        else:
            yield self.holder

    def __getitem__(self, selection: Any) -> np.ndarray:
        with self.node() as node:
            values = node[
                selection[::-1] if self.is_reversed and selection is not ... else selection
            ]
        return values.T if self.is_reversed else values


@dataclass(frozen=True, eq=False)
class _Chunks:
    """Where the stored chunks lie in the file, by their flat numbers."""

    shape: tuple[int, ...]
    grid: tuple[int, ...]
    numbers: np.ndarray  # sorted
    places: np.ndarray  # for each: the offset, the size, and the mask of the filters it skipped

    @classmethod
    def of(cls, node: h5py.Dataset) -> _Chunks:
        found = np.empty((node.id.get_num_chunks(), node.ndim + 3), np.int64)
        lines = iter(found)

        def note(chunk: Any) -> None:
            next(lines)[:] = (*chunk.chunk_offset, chunk.byte_offset, chunk.size, chunk.filter_mask)

        node.id.chunk_iter(note)
        grid = chunk_grid(node.shape, node.chunks)
        numbers = np.ravel_multi_index(tuple((found[:, :-3] // node.chunks).T), grid)
        order = np.argsort(numbers)
        return cls(node.chunks, grid, numbers[order], found[order, -3:])


@dataclass(frozen=True, eq=False)
class _ChunkReader:
    path: str | Temporary
    chunks: _Chunks
    filters: tuple[int, ...]
    fill: np.ndarray

    def _decoded(self, data: Any, skipped: int) -> np.ndarray:
        dtype = self.fill.dtype
        for i, number in reversed(list(enumerate(self.filters))):
            if skipped >> i & 1:
                continue
            if number == _DEFLATE:
                data = zlib.decompress(data, bufsize=math.prod(self.chunks.shape) * dtype.itemsize)
            else:
                import numcodecs

                data = numcodecs.Shuffle(dtype.itemsize).decode(data)
        return np.frombuffer(data, dtype).reshape(self.chunks.shape)

    def __getitem__(self, selection: Box) -> np.ndarray:
        chunks = self.chunks
        result = np.empty([part.stop - part.start for part in selection], self.fill.dtype)
        indices, in_chunks, in_results = zip(*overlaps(selection, chunks.shape), strict=True)
        numbers = np.ravel_multi_index(tuple(np.transpose(indices)), chunks.grid)
        found = np.minimum(np.searchsorted(chunks.numbers, numbers), len(chunks.numbers) - 1)
        are_stored, places = (
            (chunks.numbers[found] == numbers).tolist(),
            chunks.places[found].tolist(),
        )
        with open(self.path, "rb", buffering=0) as file:
            for is_stored, (offset, size, skipped), in_chunk, in_result in zip(
                are_stored, places, in_chunks, in_results, strict=True
            ):
                target = result[in_result]
                file.seek(offset)
                if not is_stored:
                    target[...] = self.fill
                elif not self.filters and target.nbytes == size and target.flags.c_contiguous:
                    if file.readinto(target.reshape(-1).view(np.uint8).data) != size:
                        raise OSError("it is cut short")
                else:
                    target[...] = self._decoded(file.read(size), skipped)[in_chunk]
        return result


def _is_plain(node: h5py.Dataset) -> bool:
    """Whether the stored bits are those of the dtype, which 12-bit integers, say, are not."""
    import h5py

    return node.dtype.kind in "iuf" and node.id.get_type() == h5py.h5t.py_create(node.dtype)


def _files_behind(node: h5py.Dataset) -> Iterator[str]:
    """The files that hold a data set's values, or were meant to."""
    import h5py

    own = node.file.filename
    folder = os.path.dirname(own)
    yield own
    for path, _, _ in node.external or ():
        yield path if os.path.exists(path) else os.path.join(folder, path)
    sources = node.virtual_sources() if node.is_virtual else ()
    for path, key in sorted({(each.file_name, each.dset_name) for each in sources}):
        tried = os.path.join(folder, path), os.path.join(folder, os.path.basename(path)), path
        found = own if path == "." else next(filter(os.path.exists, tried), path)
        with h5py.File(found, "r") if os.path.exists(found) else nullcontext({}) as source:
            yield from _files_behind(source[key]) if key in source else [f"{path}/{key}"]


def _unmapped_rows(node: h5py.Dataset, axis: int) -> Runs:
    """Of a virtual data set: those before, between and after all its sources."""
    bounds = [each.vspace.get_select_bounds() for each in node.virtual_sources()]
    mapped = Runs.between([low[axis] for low, _ in bounds], [high[axis] + 1 for _, high in bounds])
    return Runs.of(range(node.shape[axis])) - mapped


class Hdf5Source(GridSource):
    def __init__(self, array: Hdf5Array, name: str, sample_axes: tuple[int, ...]) -> None:
        file = array.holder if isinstance(array.holder, File) else None
        step = -1 if array.is_reversed else 1
        with array.node() as node:
            super().__init__(
                array,
                name,
                sample_axes,
                chunks=node.chunks and node.chunks[::step],
                is_shared=file is not None and isinstance(file.path, str),
            )
            paths = list(_files_behind(node)) if node.file.driver == "sec2" else []
            # A link leads to another file, which a change may then be in.
            self._files = [
                File.local(path, is_proof=file is not None) for path in dict.fromkeys(paths)
            ]
            self._direct: RawArray | _ChunkReader | None = None
            self._is_reversed = array.is_reversed
            chunks = _Chunks.of(node) if node.chunks else None
            self._absence = self._absence_of(node, chunks)
            if file and _is_plain(node) and not node.external:
                self._direct = self._direct_reader(
                    node, self._files[0].path if paths else file.path, chunks
                )

        del node  # HDF5 crashes at exit if a traceback still holds a virtual data set
        if lost := [
            path for path in paths if not os.path.exists(path)
        ]:  # it would read as fill values
            raise StreamelmError(
                f"{name} takes its values from {listed(lost)}, which is gone; restore it."
            )

    def _absence_of(self, node: h5py.Dataset, chunks: _Chunks | None) -> Absence:
        if chunks and self._is_reversed:
            index = np.unravel_index(chunks.numbers, chunks.grid)[::-1]
            return absence_in(
                self.layout, chunks.shape[::-1], np.ravel_multi_index(index, chunks.grid[::-1])
            )
        if chunks:
            return absence_in(self.layout, chunks.shape, chunks.numbers)
        if node.is_virtual:
            is_simple = len(self.layout.sample_axes) == 1
            rows = (
                _unmapped_rows(node, self.layout.sample_axes[0]) if is_simple else Runs.of(range(0))
            )
            return (
                Absence(len(node.virtual_sources()) + len(rows.starts), len(rows.starts), rows)
                if rows
                else Absence()
            )
        is_written = node.id.get_storage_size() or node.external
        return Absence() if is_written else Absence(1, 1, Runs.of(range(self.n_rows)))

    @staticmethod
    def _direct_reader(
        node: h5py.Dataset, path: str | Temporary, chunks: _Chunks | None
    ) -> RawArray | _ChunkReader | None:
        if chunks is None:
            is_contiguous = node.id.get_offset() and node.id.get_storage_size() == node.nbytes
            return (
                RawArray(path, node.dtype, node.shape, node.id.get_offset())
                if is_contiguous
                else None
            )
        properties = node.id.get_create_plist()
        filters = tuple(properties.get_filter(i)[0] for i in range(properties.get_nfilters()))
        # HDF5's releases differ on whether a chunk's offset counts the user block.
        if (
            not len(chunks.numbers)
            or node.file.userblock_size
            or not {*filters} <= {_DEFLATE, _SHUFFLE}
        ):
            return None
        return _ChunkReader(path, chunks, filters, np.array(node.fillvalue, node.dtype))

    @property
    def parts(self) -> list[File]:
        return self._files

    def absence(self) -> Absence:
        return self._absence

    def select(self, selection: Box) -> np.ndarray:
        try:
            if self._direct is None:
                return self.array[selection]
            return self._direct[selection[::-1]].T if self._is_reversed else self._direct[selection]
        except (OSError, ValueError, zlib.error) as error:
            raise StreamelmError(
                f"{self.name} is damaged, or needs a codec from hdf5plugin ({reason(error)})."
            ) from None
