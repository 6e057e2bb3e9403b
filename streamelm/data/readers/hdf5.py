"""HDF5, and the formats built on it: netCDF-4, AnnData's .h5ad and MATLAB v7.3."""

import posixpath
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from streamelm.data.files import File
from streamelm.data.inputs import Input
from streamelm.data.options import OBJECT_NAME, ReadOptions
from streamelm.data.readers import cf, single_cell
from streamelm.data.readers.containers import Container
from streamelm.data.readers.hdf5_arrays import Hdf5Array, Hdf5Source, opened
from streamelm.data.readers.members import Member
from streamelm.errors import StreamelmError, require

if TYPE_CHECKING:
    import h5py

_MATLAB_SPARSE_PARTS = {"data": "data", "ir": "indices", "jc": "indptr"}
_MATLAB_NUMBERS = {"double", "single", "logical", "struct"}
_MATLAB_NUMBERS |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_SKIPPED_GROUPS = {"#refs#", "#subsystem#", "uns"}


def _attributes(node: h5py.HLObject) -> dict[str, Any]:
    found = {}
    for key in node.attrs.keys() - {"DIMENSION_LIST", "REFERENCE_LIST"}:
        with suppress(OSError, TypeError):  # a type that h5py cannot read is of no use here either
            value = node.attrs[key]
            found[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return found


def _dimension_names(dataset: h5py.Dataset) -> tuple[str | None, ...]:
    """The name of each axis's dimension scale, by which its coordinate is found; else its label."""
    return tuple(
        posixpath.basename(dim[0].name) if len(dim) else dim.label or None for dim in dataset.dims
    )


def _nodes(
    group: h5py.Group, prefix: str, above: set[object], name: str
) -> Iterator[tuple[str, Any]]:
    """Each node below `group` with its path. Unlike h5py's `visit`, this follows links."""
    for base in group.keys() - _SKIPPED_GROUPS:
        node = group.get(base)
        if node is None and base == "X":
            raise StreamelmError(f"{name}/{prefix}X is a link to something that is not there.")
        if node is None or node.id in above:
            continue
        # Text, tables and other objects are stored as numbers too.
        if _attributes(node).get("MATLAB_class", "double") in _MATLAB_NUMBERS:
            yield prefix + base, node
            if hasattr(node, "keys"):
                yield from _nodes(node, f"{prefix}{base}/", above | {node.id}, name)


def _members_of(root: h5py.File, name: str, file: File | None) -> dict[str, Member]:
    """With no `file`, the arrays are read through `root`, which must stay open."""
    members = {"": Member(None, _attributes(root))}
    nodes = dict(_nodes(root, "", {root.id}, name))
    is_netcdf = "_NCProperties" in root.attrs or any(
        "_Netcdf4Dimid" in node.attrs for node in nodes.values()
    )
    for key, node in nodes.items():
        attributes = _attributes(node)
        if "MATLAB_sparse" in attributes:
            shape = int(attributes["MATLAB_sparse"]), len(node["jc"]) - 1
            members[key] = Member(None, {"encoding-type": "csc_matrix", "shape": shape})
        elif hasattr(node, "keys"):
            members[key] = Member(None, attributes)
        elif hasattr(node, "shape") and "MATLAB_empty" not in attributes:
            if str(attributes.get("NAME")).startswith("This is a netCDF dimension but not"):
                continue
            array = Hdf5Array.of(node, key, file, is_reversed="MATLAB_class" in attributes)
            if "MATLAB_sparse" in node.parent.attrs:
                parent, base = posixpath.split(key)
                key = f"{parent}/{_MATLAB_SPARSE_PARTS[base]}"
            if is_netcdf:
                attributes = cf.with_default_fill(attributes, node.dtype)
            dims = _dimension_names(node)
            members[key] = Member(array, attributes, dims, partial(Hdf5Source, array))
    return members | single_cell.as_anndata(members)


def read(file: File) -> Container:
    require("h5py", "hdf5", file.name)
    with opened(file.path) as root:
        members = _members_of(root, file.name, file)
    return Container(file.name, members, open_root=partial(opened, file.path))


def open_node(node: h5py.Dataset | h5py.Group, options: ReadOptions) -> Input:
    options = replace(options, array=posixpath.join(node.name, options.array or "").strip("/"))
    members = _members_of(node.file, OBJECT_NAME, None)
    return Container(OBJECT_NAME, members, open_root=partial(nullcontext, node.file)).open(options)
