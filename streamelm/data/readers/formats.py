"""The table of file formats. A file is known by its first bytes, and its reader loads on first use."""

import bz2
import gzip
import lzma
import os
import pkgutil
import re
from collections.abc import Callable
from dataclasses import replace
from typing import IO, NamedTuple, NoReturn, Protocol

from streamelm.data.files import File, Folder, Stored
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import ReadOptions
from streamelm.data.paths import Part, is_store
from streamelm.data.temporary import Temporary
from streamelm.errors import StreamelmError

HEAD_BYTES = 1 << 16


class Reader(Protocol):
    """Opens the data or the labels of one file."""

    def open(self, options: ReadOptions) -> Input: ...

    def open_labels(self, name: str, options: ReadOptions) -> Labels | None:
        """The array or column of that name; for no name, the file's only labels."""


class Format(NamedTuple):
    signature: bytes  # a regular expression for the file's first bytes
    reader: str  # "module:function", which takes a `File` and returns a `Reader`
    suffixes: str = ""  # a file with one of these that matches no signature is damaged


_HERE = "streamelm.data.readers"
_HDF5, _HDF5_SIGNATURE = f"{_HERE}.hdf5:read", b"\x89HDF\r\n"
FORMATS = [
    Format(rb"\x93NUMPY", f"{_HERE}.numpy_files:read_npy", ".npy"),
    Format(_HDF5_SIGNATURE, _HDF5, ".h5 .hdf5 .hdf .h5ad .nc4 .loom"),
    Format(rb"MATLAB", f"{_HERE}.scipy_files:read_matlab", ".mat"),
    Format(rb"CDF[\x01\x02]", f"{_HERE}.scipy_files:read_netcdf", ".nc"),
    Format(rb"CDF\x05", f"{_HERE}.cdf5:read", ".nc"),
    Format(rb"%%MatrixMarket", f"{_HERE}.matrix_market:MatrixMarket", ".mtx"),
    Format(rb"[QSTUV]L=\x1e", f"{_HERE}.binary:read_norb"),
    Format(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08].{5}", f"{_HERE}.binary:read_idx"),
    Format(rb"PK[\x03\x05]", f"{_HERE}.numpy_files:read_zip", ".npz .zip"),
    Format(rb"PAR1", f"{_HERE}.parquet:ParquetTable", ".parquet .pq"),
    Format(rb"\x80[\0-\x05]", f"{_HERE}.numpy_files:refuse_pickle"),
    Format(rb'\s*\{.*"(refs|\.zgroup|\.zarray)"\s*:', f"{_HERE}.zarr_groups:refuse_references"),
    Format(rb"ARROW1|FEA1", f"{__name__}:refuse_feather"),
    Format(rb'\s*\[?\s*\{\s*"[^"]*"\s*:', f"{__name__}:refuse_json"),
    Format(
        rb"([^\n\0]*\n){,200}?(\xef\xbb\xbf)?"  # after any lines with a comment or no values:
        rb"[-+.,\deE]*([ \t]+qid:\d+)?([ \t]+\d+:[-+.\w]+)+[ \t]*(#|\r|\n|\Z)",
        f"{_HERE}.svmlight:SvmlightFile",
        ".svm .libsvm",
    ),
]
_TEXT = f"{_HERE}.text_tables:TextTable"  # for whatever matches no signature
BY_SUFFIX = {".bin": f"{_HERE}.binary:read_cifar", ".csv": _TEXT, ".tsv": _TEXT}  # no signature
BY_SUFFIX |= dict.fromkeys((".fvecs", ".dvecs", ".ivecs", ".bvecs"), f"{_HERE}.vectors:read_vecs")
BY_SUFFIX |= dict.fromkeys((".fbin", ".ibin", ".u8bin", ".i8bin"), f"{_HERE}.vectors:read_bin")

_COMPRESSIONS: dict[bytes, Callable[..., IO[bytes]]] = {
    b"\x1f\x8b": gzip.open,  # type: ignore[dict-item]
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def refuse_feather(file: File) -> NoReturn:
    raise StreamelmError(f"{file.name} is an Arrow (Feather) file; save the table as Parquet.")


def refuse_json(file: File) -> NoReturn:
    raise StreamelmError(f"{file.name} holds JSON; save the table as Parquet or CSV.")


def _has_signature(suffix: str) -> bool:
    return any(suffix in each.suffixes.split() for each in FORMATS)


def _head(file: File) -> bytes:
    """The first bytes. Text is cut at a space, so that a signature never meets half a word."""
    with open(file.path, "rb") as stream:
        head = stream.read(HEAD_BYTES)
    return head.rpartition(b" ")[0] or head if head.isascii() and len(head) == HEAD_BYTES else head


def _has_user_block(file: File) -> bool:
    """Whether HDF5 starts after other bytes, whose count is a power of two from 512 up."""
    with open(file.path, "rb", buffering=0) as stream:
        for power in range(9, os.path.getsize(file.path).bit_length()):
            stream.seek(1 << power)
            if stream.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
                return True
    return False


def _uncompressed(file: File) -> File:
    head = _head(file)
    for magic, open_compressed in _COMPRESSIONS.items():
        if head.startswith(magic):
            with open_compressed(file.path) as stream:
                return replace(file, path=Temporary.copy_of(stream))
    return file


def _reader_of(file: File) -> Reader:
    head, suffix = _head(file), file.location.suffix
    matches = (each.reader for each in FORMATS if re.match(each.signature, head, re.DOTALL))
    reader = BY_SUFFIX.get(suffix) or (_HDF5 if _has_user_block(file) else next(matches, None))
    if reader is None and _has_signature(suffix):
        raise StreamelmError(
            f"{file.name} does not start as a {suffix} file does; it may be damaged."
        )
    return pkgutil.resolve_name(reader or _TEXT)(file)


def _open(part: Part) -> tuple[Reader, tuple[Stored, ...]]:
    """The reader of a part, and the places that it reads from."""
    location = part.location
    found_in = (Folder(part.found_in),) if part.found_in else ()
    is_file = location.is_url and _has_signature(location.suffix)
    if not is_file and is_store(location):
        from streamelm.data.readers.zarr_groups import read_store

        return read_store(location), (Folder(location), *found_in)
    file = _uncompressed(File.at(location))
    return _reader_of(file), (file, *found_in)


def open_part(part: Part, options: ReadOptions) -> Input:
    if part.inner:
        options = replace(options, array="/".join(filter(None, (part.inner, options.array))))
    with part.location.explained():
        reader, files = _open(part)
        return replace(reader.open(options), files=files)


def open_labels(part: Part, options: ReadOptions) -> Labels:
    """A file of labels, or an array or column in one."""
    with part.location.explained():
        reader, files = _open(part)
        labels = reader.open_labels(part.inner, options)
    if labels is None:
        raise StreamelmError(
            f"{part.location} has no labels named {part.inner or 'y'}; name them as in "
            f"{part.location}/NAME."
        )
    return labels._replace(source=replace(Input.of(labels.source), files=files))
