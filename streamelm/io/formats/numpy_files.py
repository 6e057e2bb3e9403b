""".npy and .npz, dense or as SciPy saves sparse matrices. Nothing is unpickled."""

import struct
import zipfile
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io.formats.containers import Container, Member
from streamelm.io.grid import GridSource
from streamelm.io.raw import RawArray, Temporary
from streamelm.io.source import Source


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], str, np.dtype]:
    formats = np.lib.format
    is_first = formats.read_magic(file) == (1, 0)
    shape, is_fortran, dtype = (
        formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    )(file)
    return shape, "F" if is_fortran else "C", dtype


def _raw(path: Any, name: str, offset: int = 0) -> RawArray:
    with open(path, "rb") as file:
        file.seek(offset)
        shape, order, dtype = _header(file)
        if dtype.hasobject:
            raise StreamelmError(f"{name} holds pickled objects, which are never loaded.")
        return RawArray(path, dtype, shape, file.tell(), order).checked(name)


def raw_source(array: Any, name: str, sample_axes: tuple[int, ...]) -> Source:
    array = getattr(array, "raw", array)
    source = GridSource(array, name, sample_axes)
    source.is_shared = isinstance(array.path, str)
    return source


def npy_container(path: Any, name: str) -> Container:
    return Container(name, {"": Member(_raw(path, name), make_source=raw_source)})


@dataclass(frozen=True)
class _Zipped:
    path: Any
    name: str
    entry: zipfile.ZipInfo
    shape: tuple[int, ...]
    dtype: np.dtype

    @cached_property
    def raw(self) -> RawArray:
        """In place if it is stored as it is, and otherwise unpacked once."""
        if self.entry.compress_type != zipfile.ZIP_STORED:
            with zipfile.ZipFile(self.path) as archive, archive.open(self.entry) as file:
                return _raw(Temporary.copy_of(file), self.name)
        with open(self.path, "rb") as file:
            file.seek(self.entry.header_offset + 26)  # to the lengths of the name and the extras
            skipped = sum(struct.unpack("<HH", file.read(4)))
            return _raw(self.path, self.name, file.tell() + skipped)

    def __getitem__(self, selection: Any) -> np.ndarray:
        return self.raw[selection]


def npz_container(path: Any, name: str) -> Container:
    members = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.filename.endswith(".npy"):
                with archive.open(entry) as file:
                    shape, _, dtype = _header(file)
                key = entry.filename.removesuffix(".npy")
                array = _Zipped(path, f"{name}/{key}", entry, shape, dtype)
                members[key] = Member(array, make_source=raw_source)
    if {"header", "sums.rows"} <= members.keys():
        raise StreamelmError(f"{name} is a streamelm model, not data.")
    if all(member.array.dtype.hasobject for member in members.values()):
        raise StreamelmError(f"{name} holds pickled objects, which are never loaded.")
    if {"format", "shape", "data"} <= members.keys():
        kind = members["format"].array[...].astype(str).item()
        if kind not in ("csr", "csc"):
            import scipy.sparse

            return Container(name, {"": in_memory(scipy.sparse.load_npz(path))})
        members[""] = Member(None, {"encoding-type": kind, "shape": members["shape"].array[...]})
    return Container(name, members)


def in_memory(matrix: Any) -> Member:
    """A dense or SciPy sparse matrix that has been loaded."""
    if isinstance(matrix, np.ndarray):
        return Member(matrix)
    from streamelm.io.sparse import from_scipy

    return Member(matrix, make_source=from_scipy)
