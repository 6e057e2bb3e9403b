"""zarr arrays and groups, also zipped, as containers."""

import base64
import os
import posixpath
import struct
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

import zarr
from zarr.core.sync import collect_aiterator
from zarr.storage import LocalStore, ZipStore

from streamelm.data.files import File
from streamelm.data.inputs import Input
from streamelm.data.locations import Location
from streamelm.data.options import OBJECT_NAME, ReadOptions
from streamelm.data.paths import METADATA_FILES, expand
from streamelm.data.readers.containers import Container
from streamelm.data.readers.formats import open_part
from streamelm.data.readers.members import Member
from streamelm.data.readers.zarr_arrays import SharedZipStore, ZarrSource, location_of, open_store
from streamelm.errors import StreamelmError


@contextmanager
def _regular_chunks_only(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "rectilinear" not in str(error).lower():
            raise
        raise StreamelmError(
            f"{name} has rectilinear chunks, of varying size; write it with chunks of one size."
        ) from None


def _member(node: zarr.Array | zarr.Group) -> Member:
    attributes = dict(node.attrs)
    if not isinstance(node, zarr.Array):
        return Member(None, attributes)
    dims = attributes.get("_ARRAY_DIMENSIONS") or getattr(node.metadata, "dimension_names", None)
    if node.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:  # written by xarray
        attributes.setdefault("_FillValue", node.metadata.fill_value)
    sentinel = attributes.get("_FillValue")
    if isinstance(sentinel, str) and node.dtype.kind == "f" and sentinel.endswith("="):
        (attributes["_FillValue"],) = struct.unpack("<d", base64.standard_b64decode(sentinel))
    return Member(node, attributes, dims and tuple(dims), partial(ZarrSource, node))


class ZarrMembers(Mapping[str, Member]):
    """Opens each member on demand, since a store may be slow, or unable to list itself."""

    def __init__(self, root: zarr.Array | zarr.Group) -> None:
        self._root = root
        self._known: dict[str, Member | None] = {"": _member(root)}

    def __getitem__(self, path: str) -> Member:
        if path.startswith("/"):
            raise KeyError(path)
        if path not in self._known:
            parent = self.get(posixpath.dirname(path))
            with warnings.catch_warnings(), _regular_chunks_only(f"The array {path}"):
                warnings.simplefilter("ignore")  # of dtypes that have no specification yet
                node = self._root.get(path) if parent and parent.array is None else None
            self._known[path] = None if node is None else _member(node)
        if (member := self._known[path]) is None:
            raise KeyError(path)
        return member

    def _children(self, path: str) -> list[str]:
        root = self._root
        group = posixpath.join(root.path, path)
        if (
            location := location_of(root)
        ) and location.is_web:  # only consolidated metadata can tell
            with suppress(ValueError, KeyError):
                return list(zarr.open_consolidated(root.store, path=group, mode="r"))
            return []
        keys = collect_aiterator(root.store.list_dir(group))
        return [key for key in keys if key and not key.startswith(".") and key != "zarr.json"]

    def _below(self, path: str) -> Iterator[str]:
        # Skips what is not zarr's, or of a type that it cannot open.
        with suppress(KeyError, ValueError, TypeError):
            is_group = self[path].array is None
            yield path
            for key in self._children(path) if is_group and path != "uns" else ():
                yield from self._below(posixpath.join(path, key))

    def __iter__(self) -> Iterator[str]:
        return self._below("")

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _container_of(root: zarr.Array | zarr.Group, name: str, folder: str = "") -> Container:
    return Container(name, ZarrMembers(root), folder, partial(nullcontext, root))


def read_store(location: Location) -> Container:
    with _regular_chunks_only(location.name):
        # Consolidated metadata goes stale when rows are appended.
        root = zarr.open(open_store(location), mode="r", use_consolidated=False)
    return _container_of(root, location.name, os.path.basename(location.path))


def read_zipped(file: File) -> Container:
    """A zipped store, whose root may be in a folder of the archive."""
    with zipfile.ZipFile(file.path) as archive:
        marks = [key for key in archive.namelist() if posixpath.basename(key) in METADATA_FILES]
    if not marks:
        raise StreamelmError(
            f"{file.name} is a zip archive with neither zarr nor NumPy arrays in it."
        )
    top = posixpath.dirname(min(marks, key=lambda entry: entry.count("/")))
    is_copy = file.path != file.location.path  # which only this machine has
    store = (ZipStore if is_copy else SharedZipStore)(os.fspath(file.path), mode="r")
    root = zarr.open(store, path=top, mode="r", use_consolidated=False)
    return _container_of(root, file.name, posixpath.basename(top))


def refuse_references(file: File) -> NoReturn:
    raise StreamelmError(
        f"{file.name} only refers to the chunks of other files; give those files, or open it with "
        "xarray and pass the object in Python."
    )


def open_node(node: zarr.Array | zarr.Group, options: ReadOptions) -> Input:
    """An open array or group is read through its store's root, which has names and coordinates."""
    location = location_of(node)
    if location and type(node.store) is LocalStore and (part := expand(location.path)[0]).inner:
        return open_part(part, options)
    if node.path:
        with suppress(FileNotFoundError, ValueError):  # the store has no root group
            root = zarr.open_group(node.store, mode="r", use_consolidated=False)
            options = replace(options, array=posixpath.join(node.path, options.array or ""))
            node = root
    return _container_of(node, OBJECT_NAME).open(options)
