""".npy and .npz, dense or as SciPy saves sparse matrices. Nothing is unpickled."""

import struct
import zipfile
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any, Literal, NoReturn

import numpy as np

from streamelm.data.files import File
from streamelm.data.grid import GridSource
from streamelm.data.raw import RawArray
from streamelm.data.readers.containers import Container
from streamelm.data.readers.members import Member
from streamelm.data.temporary import Temporary
from streamelm.errors import StreamelmError


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], Literal["C", "F"], np.dtype]:
    formats = np.lib.format
    is_first = formats.read_magic(stream) == (1, 0)
    read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    shape, is_fortran, dtype = read(stream)
    return shape, "F" if is_fortran else "C", dtype


def _pickled(name: str) -> StreamelmError:
    return StreamelmError(
        f"{name} holds pickled objects, which are never loaded; save it as .npy or zarr."
    )


def refuse_pickle(file: File) -> NoReturn:
    raise _pickled(file.name)


def _raw(path: str | Temporary, name: str, offset: int = 0) -> RawArray:
    with open(path, "rb") as stream:
        stream.seek(offset)
        shape, order, dtype = _header(stream)
        if dtype.hasobject:
            raise _pickled(name)
        return RawArray(path, dtype, shape, stream.tell(), order).checked(name)


def read_npy(file: File) -> Container:
    return Container.of_raw(_raw(file.path, file.name), file.name)


@dataclass(frozen=True)
class _Zipped:
    """An array in an .npz file."""

    file: File
    entry: zipfile.ZipInfo
    shape: tuple[int, ...]
    dtype: np.dtype

    @cached_property
    def _raw(self) -> RawArray:
        """Read in place if it is not compressed, and otherwise unpacked once."""
        path, name = self.file.path, f"{self.file.name}/{self.entry.filename}"
        if self.entry.compress_type != zipfile.ZIP_STORED:
            with zipfile.ZipFile(path) as archive, archive.open(self.entry) as stream:
                return _raw(Temporary.copy_of(stream), name)
        with open(path, "rb") as stream:
            stream.seek(self.entry.header_offset + 26)  # to the lengths of the name and the extras
            skipped = sum(struct.unpack("<HH", stream.read(4)))
            return _raw(path, name, stream.tell() + skipped)

    def __getitem__(self, selection: Any) -> np.ndarray:
        return self._raw[selection]

    def source(self, name: str, sample_axes: tuple[int, ...]) -> GridSource:
        return self._raw.source(name, sample_axes)


def read_zip(file: File) -> Container:
    """An .npz file; or if it holds no .npy, a zipped zarr store."""
    members = {}
    with zipfile.ZipFile(file.path) as archive:
        for entry in archive.infolist():
            if entry.filename.endswith(".npy"):
                with archive.open(entry) as stream:
                    shape, _, dtype = _header(stream)
                array = _Zipped(file, entry, shape, dtype)
                key = entry.filename.removesuffix(".npy")
                members[key] = Member(array, make_source=array.source)
    if not members:
        from streamelm.data.readers.zarr_groups import read_zipped

        return read_zipped(file)
    if {"header", "mean", "scale"} <= members.keys():
        raise StreamelmError(f"{file.name} is a streamelm model, not data.")
    if all(member.kind == "O" for member in members.values()):
        raise _pickled(file.name)
    if {"format", "shape", "data"} <= members.keys():
        kind = members["format"].values().astype(str).item()
        if kind not in ("csr", "csc"):
            import scipy.sparse

            return Container(file.name, {"": loaded(scipy.sparse.load_npz(file.path))})
        members[""] = Member(None, {"encoding-type": kind, "shape": members["shape"].values()})
    return Container(file.name, members)


def loaded(matrix: Any) -> Member:
    """A dense or SciPy sparse matrix that a reader has loaded whole."""
    if isinstance(matrix, np.ndarray):
        return Member(matrix, make_source=partial(GridSource, matrix, is_loaded=True))
    from streamelm.data.sparse import from_scipy

    return Member(matrix, make_source=partial(from_scipy, matrix, is_loaded=True))
