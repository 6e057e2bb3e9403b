"""Open one file or store, by what its first bytes say that it is."""

import bz2
import dataclasses
import gzip
import lzma
import os
import zipfile
from pathlib import PurePosixPath
from typing import Any

from streamelm.errors import StreamelmError
from streamelm.io import locations
from streamelm.io.formats import binary, hdf5, numpy_files, svmlight
from streamelm.io.formats.containers import Container
from streamelm.io.paths import FILE_SUFFIXES, Part, suffix_of
from streamelm.io.raw import Temporary
from streamelm.io.request import Request, listed
from streamelm.io.source import Labels, Source

_HDF5 = b"\x89HDF\r\n\x1a\n"
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_SCIPY_FILES: dict[Any, str] = {
    b"MATLAB": "matlab_container",
    (b"CDF\x01", b"CDF\x02"): "netcdf_container",
    b"%%MatrixMarket": "matrix_market_container",
}


def _head(path: Any) -> bytes:
    with open(path, "rb") as file:
        return file.read(1 << 16)


def _local_file(location: str) -> Any:
    """The file itself, or a temporary copy if it is remote or compressed as a whole."""
    path: Any = location
    if locations.is_url(location):
        system, remote = locations.filesystem(location)
        system.get_file(remote, os.fspath(path := Temporary()))
    head = _head(path)
    for magic, module in _COMPRESSIONS.items():
        if head.startswith(magic):
            with module.open(path) as file:
                return Temporary.copy_of(file)
    return path


def _container(path: Any, name: str, head: bytes) -> Container | None:
    if head.startswith(b"\x93NUMPY"):
        return numpy_files.npy_container(path, name)
    if _HDF5 in (head[:8], head[512:520]):
        return hdf5.container(path, name)
    for start, opener in _SCIPY_FILES.items():
        if head.startswith(start):
            from streamelm.io.formats import scipy_files

            return getattr(scipy_files, opener)(path, name)
    if head[1:4] == binary.NORB_MAGIC and head[0] in binary.NORB_TYPES:
        return binary.norb_container(path, name)
    if suffix_of(name) == ".bin":
        return binary.cifar_container(path, name)
    if len(head) > 8 and head[:2] == b"\0\0" and head[2] in binary.IDX_TYPES:
        return binary.idx_container(path, name)
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            if any(PurePosixPath(entry).suffix == ".npy" for entry in archive.namelist()):
                return numpy_files.npz_container(path, name)
    return None


def _is_store(location: str) -> bool:
    if locations.is_url(location):
        return suffix_of(location) not in FILE_SUFFIXES
    return not os.path.isfile(location)


def _open_file(path: Any, name: str, request: Request) -> Source:
    head = _head(path)
    if container := _container(path, name, head):
        return container.open(request)
    if head.startswith(b"PK"):
        from streamelm.io.formats.zarr_groups import open_zarr, zipped_root

        return open_zarr(zipped_root(path, name), name, request)
    if head.startswith(b"PAR1"):
        from streamelm.io.formats.parquet import ParquetSource

        return ParquetSource(path, name, request)
    if head[:1] == b"\x80" and head[1:2] <= b"\x05":
        raise StreamelmError(f"{name} is a pickle, which is never loaded; save it as .npy or zarr.")
    if suffix_of(name) not in (".csv", ".tsv") and svmlight.LINE.search(
        head.rpartition(b" ")[0] if len(head) == 1 << 16 else head
    ):
        return svmlight.open_svmlight(path, name, with_labels=not request.labels)
    if suffix_of(name) in FILE_SUFFIXES - {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ""}:
        raise StreamelmError(
            f"{name} does not start as a {suffix_of(name)} file does; it may be damaged."
        )
    from streamelm.io.formats.text_tables import open_text_table

    return open_text_table(path, name, request)


def open_part(part: Part, request: Request) -> Source:
    if part.inner:
        request = dataclasses.replace(
            request, array="/".join(filter(None, (part.inner, request.array)))
        )
    with locations.explained(part.name):
        if _is_store(part.location):
            from streamelm.io.formats.zarr_groups import open_zarr
            from streamelm.io.zarr_source import open_node

            source = open_zarr(open_node(part.location, part.name), part.name, request)
        else:
            path = _local_file(part.location)
            source = _open_file(path, part.name, request)
            if isinstance(path, Temporary):
                source.is_shared = False
                vars(source)["copy"] = path  # it lasts as long as the source
    source.locations = (part.location,)
    return source


def _table_labels(path: Any, part: Part) -> Labels | None:
    """The named column; or unasked, the only one there is, or all as a regressor's targets."""
    if _head(path).startswith(b"PAR1"):
        from streamelm.io.formats.parquet import column_labels, column_names
    else:
        from streamelm.io.formats.text_tables import column_labels, column_names
    names = column_names(path, part.name)
    if part.inner or len(named := list(filter(None, names))) == 1:
        column = part.inner or named[0]
        return column_labels(path, part.name, names.index(column)) if column in names else None
    source = _open_file(path, part.name, Request())
    if source.unused_columns or (source.read(0, min(source.rows, 1000)) % 1 == 0).all(0).any():
        raise StreamelmError(
            f"{part.name} has the columns {listed(names)}; name the labels as in "
            f"{part.name}/{names[-1]}."
        )
    return Labels(source)


def open_labels(part: Part, rows: int) -> Labels:
    """A file of labels, or an array or column in one."""
    with locations.explained(part.name):
        container: Container | None
        if _is_store(part.location):
            from streamelm.io.formats import zarr_groups
            from streamelm.io.zarr_source import open_node

            node = open_node(part.location, part.name)
            container = zarr_groups.container(node, part.name, Request(labels=part.inner or "y"))
        else:
            path = _local_file(part.location)
            head = _head(path)
            container = _container(path, part.name, head)
            if container is None and not part.inner and not head.startswith((b"PAR1", b"PK")):
                from streamelm.io.formats.text_tables import label_lines

                if found := label_lines(path, part.name, rows):
                    return found
        if container:
            arrays = [key for key, member in container.members.items() if member.array is not None]
            asked = part.inner or (arrays[0] if len(arrays) == 1 else "y")
            found = container.labels(asked)
        else:
            found = _table_labels(path, part)
    if found is None:
        raise StreamelmError(
            f"{part.name} has no labels named {part.inner or 'y'}; name them as in {part.name}/NAME."
        )
    return found
