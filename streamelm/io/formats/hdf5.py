"""HDF5, and the formats built on it: netCDF-4, AnnData's .h5ad and MATLAB v7.3."""

import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io.formats.containers import Container, Member
from streamelm.io.grid import GridSource
from streamelm.io.locations import reason
from streamelm.io.raw import RawArray
from streamelm.io.request import library
from streamelm.io.source import Source

_MATLAB_SPARSE_PARTS = {"data": "data", "ir": "indices", "jc": "indptr"}


@dataclass(frozen=True)
class Dataset:
    """Opens the file for each read, so that it can be pickled and many files can be one data set."""

    path: Any
    key: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] | None
    is_reversed: bool  # MATLAB stores its axes in the opposite order

    def __getitem__(self, selection: Any) -> np.ndarray:
        import h5py

        with suppress(ImportError):
            import hdf5plugin  # noqa: F401 (registers further codecs)
        if self.is_reversed and selection is not ...:
            selection = selection[::-1]
        try:
            with h5py.File(self.path, "r", rdcc_nbytes=0) as file:
                values = file[self.key][selection]
        except OSError as error:
            raise StreamelmError(
                f"{self.name}/{self.key} is damaged, or needs a codec from hdf5plugin ({reason(error)})."
            ) from None
        return values.T if self.is_reversed else values


def attributes_of(node: Any) -> dict[str, Any]:
    found = {}
    for key in node.attrs.keys() - {"DIMENSION_LIST", "REFERENCE_LIST"}:
        with suppress(OSError, TypeError):  # a type that h5py cannot read is of no use here either
            value = node.attrs[key]
            found[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return found


def _shared_source(array: Any, name: str, sample_axes: tuple[int, ...]) -> Source:
    source = GridSource(array, name, sample_axes, getattr(array, "chunks", None))
    source.is_shared = isinstance(array.path, str)
    return source


def dimension_names(dataset: Any) -> tuple[str | None, ...]:
    return tuple(
        dim.label or (posixpath.basename(dim[0].name) if len(dim) else None) for dim in dataset.dims
    )


def _array(path: Any, name: str, key: str, node: Any, is_reversed: bool) -> Any:
    step = -1 if is_reversed else 1
    shape = (node.shape or ())[::step]
    if (
        node.file.filename == os.fspath(path)
        and node.dtype.kind in "iuf"
        and node.id.get_offset()
        and node.id.get_storage_size() == node.nbytes
    ):
        order = "F" if is_reversed else "C"  # contiguous: read around h5py, whose lock is global
        return RawArray(path, node.dtype, shape, node.id.get_offset(), order)
    return Dataset(
        path, key, name, shape, node.dtype, node.chunks and node.chunks[::step], is_reversed
    )


def container(path: Any, name: str) -> Container:
    h5py, members = library("h5py", "hdf5", name), {}

    def visit(key: str, node: Any) -> None:
        attributes, (parent, base) = attributes_of(node), posixpath.split(key)
        if attributes.get("MATLAB_class") in ("char", "cell"):
            return
        if "MATLAB_sparse" in attributes:
            shape = (int(attributes["MATLAB_sparse"]), len(node["jc"]) - 1)
            attributes = {"encoding-type": "csc_matrix", "shape": shape}
        if isinstance(node, h5py.Group):
            members[key] = Member(None, attributes)
        elif isinstance(node, h5py.Dataset) and "MATLAB_empty" not in attributes:
            array = _array(path, name, key, node, "MATLAB_class" in attributes)
            if "MATLAB_sparse" in node.parent.attrs:
                key = f"{parent}/{_MATLAB_SPARSE_PARTS[base]}"
            is_netcdf = "_NCProperties" in node.file.attrs or "_Netcdf4Coordinates" in attributes
            is_measured = node.dtype.kind == "f" or "scale_factor" in attributes
            if is_netcdf and is_measured and node.dtype.itemsize > 1 and node.fillvalue:
                attributes.setdefault("_FillValue", node.fillvalue)  # gaps with no value named
            members[key] = Member(array, attributes, dimension_names(node), _shared_source)

    def walk(group: Any, prefix: str, above: set[Any]) -> None:
        """Unlike h5py's own walk, this follows links."""
        for base in group.keys() - {"#refs#", "#subsystem#", "uns"}:
            if (node := group.get(base)) is None:
                if base == "X":
                    raise StreamelmError(
                        f"{name}/{prefix}X is a link to something that is not there."
                    )
            elif node.id not in above:
                visit(prefix + base, node)
                if isinstance(node, h5py.Group):
                    walk(node, f"{prefix}{base}/", above | {node.id})

    with h5py.File(path, "r") as file:
        members[""] = Member(None, attributes_of(file))
        walk(file, "", {file.id})
    return Container(name, members)
