"""zarr arrays and groups, also zipped, as containers."""

import base64
import dataclasses
import os
import posixpath
import struct
import warnings
import zipfile
from typing import Any

import zarr
from zarr.storage import ZipStore

from streamelm.errors import StreamelmError
from streamelm.io.formats.containers import Container, Member
from streamelm.io.outputs import MARK
from streamelm.io.paths import METADATA_FILES
from streamelm.io.request import Request
from streamelm.io.source import Layout, Source
from streamelm.io.zarr_source import ZarrSource, location_of


def _member(node: Any) -> Member:
    attributes = dict(node.attrs)
    if not isinstance(node, zarr.Array):
        return Member(None, attributes)
    dims = attributes.get("_ARRAY_DIMENSIONS") or getattr(node.metadata, "dimension_names", None)
    if node.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:  # written by xarray
        attributes.setdefault("_FillValue", node.metadata.fill_value)
    sentinel = attributes.get("_FillValue")
    if isinstance(sentinel, str) and node.dtype.kind == "f" and sentinel.endswith("="):
        (attributes["_FillValue"],) = struct.unpack("<d", base64.standard_b64decode(sentinel))
    return Member(node, attributes, dims and tuple(dims), ZarrSource)


def _walk(group: Any, prefix: str = "") -> dict[str, Member]:
    found = {}
    for key, node in group.members():
        found[prefix + key] = _member(node)
        if isinstance(node, zarr.Group) and key != "uns":  # AnnData's odds and ends
            found |= _walk(node, f"{prefix}{key}/")
    return found


def container(node: Any, name: str, request: Request) -> Container:
    members = {"": _member(node)}
    if isinstance(node, zarr.Group):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of files in the store that are not zarr's
            if not (location_of(node) or "").startswith("http"):
                members |= _walk(node)
            else:  # a web server need not list its folders
                asked = [request.array or "X", request.labels, getattr(request.like, "array", None)]
                for path in filter(None, asked):
                    for part in (
                        path,
                        *(f"{path}/{part}" for part in ("data", "indices", "indptr")),
                    ):
                        if (found := node.get(part)) is not None:
                            members[part] = _member(found)
    return Container(name, members)


def open_zarr(node: Any, name: str, request: Request) -> Source:
    found = container(node, name, request)
    top, _, rest = (request.array or "").partition("/")
    if rest and top not in found.members and top == posixpath.basename(node.path or name):
        request = dataclasses.replace(
            request, array=rest
        )  # counted from the folder around the store
    source = found.open(request)
    ours = found.members[""].attributes.get(MARK, {})
    if origin := ours.get("input"):
        source.origin = Layout(
            tuple(origin["row_shape"]), tuple(origin["sample_shape"]), tuple(origin["sample_axes"])
        )
    return source


def zipped_root(path: Any, name: str) -> Any:
    """The store's top node, which may be in a folder of the archive."""
    with zipfile.ZipFile(path) as archive:
        marks = [
            entry for entry in archive.namelist() if posixpath.basename(entry) in METADATA_FILES
        ]
    if not marks:
        raise StreamelmError(f"{name} is a zip archive with neither zarr nor NumPy arrays in it.")
    root = posixpath.dirname(min(marks, key=lambda entry: entry.count("/")))
    store = ZipStore(os.fspath(path), mode="r")
    return zarr.open(store, path=root, mode="r", use_consolidated=False)
