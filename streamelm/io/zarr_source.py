"""zarr arrays, version 2 or 3, on disk or in an object store."""

import dataclasses
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from streamelm.errors import MissingFileError, StreamelmError
from streamelm.io import locations
from streamelm.io.grid import GridSource
from streamelm.io.source import Inventory
from streamelm.io.zarr_chunks import ChunkReader, overlaps

RETRY_WAITS = (0.0, 0.2, 1.0)  # seconds before each further try of a chunk


def open_store(location: str, *, read_only: bool = True) -> Any:
    if not locations.is_url(location):
        return LocalStore(location, read_only=read_only)
    url, options = locations.split_query(location)
    return FsspecStore.from_url(url, storage_options=options, read_only=read_only)


def open_node(location: str, name: str) -> Any:
    """The array or group at `location`."""
    with locations.explained(name):
        try:
            # Consolidated metadata goes stale when rows are appended.
            return zarr.open(open_store(location), mode="r", use_consolidated=False)
        except FileNotFoundError:
            if os.path.exists(location):
                raise StreamelmError(f"{name} is not a zarr array or group.") from None
            raise MissingFileError(f"{name} does not exist; check the path.") from None


def location_of(array: Any) -> str | None:
    """Where an open array is stored, if another process could open it there."""
    store = array.store
    if isinstance(store, LocalStore):
        return locations.resolved(store.root / array.path)
    if isinstance(store, FsspecStore):
        return store.fs.unstrip_protocol(f"{store.path}/{array.path}".rstrip("/"))
    return None


class _Expecting(WrapperStore):
    """To zarr, a chunk that is not found is the fill value. Here only those known to be absent are."""

    def __init__(self, store: Any, absent: frozenset[str] = frozenset()) -> None:
        super().__init__(store)
        self._absent = absent

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        found = await self._store.get(key, prototype, byte_range)
        if found is None and key not in self._absent:
            raise FileNotFoundError("it was there at the start, and is not found now")
        return found


class ZarrSource(GridSource):
    def __init__(self, array: Any, name: str, sample_axes: tuple[int, ...] = (0,)) -> None:
        location = location_of(array)
        is_on_disk = type(array.store) is LocalStore  # a subclass may read in a way of its own
        if location and is_on_disk:
            # A relative path would not hold on a worker.
            is_settled = array.store.root.is_absolute() and array.store.read_only
            array = array if is_settled else open_node(location, name)
        super().__init__(array, name, sample_axes, array.chunks)
        self.locations = (location,) if location else ()
        self._store = array.store
        self._location = location or ""
        self.is_shared = bool(location) and not self._location.startswith("memory:")
        self.is_remote = isinstance(array.store, FsspecStore)
        self._stored_shape = array.shards or array.chunks  # what one file holds
        self._reader = ChunkReader.of(array, Path(location)) if location and is_on_disk else None

    def select(self, selection: tuple[slice, ...]) -> np.ndarray:
        try:
            return self._reader.read(selection) if self._reader else self.array[selection]
        except MemoryError:
            raise
        except Exception:  # each codec and store has errors of its own
            return self._select_by_chunk(selection)

    def _select_by_chunk(self, selection: tuple[slice, ...]) -> np.ndarray:
        """Read file by file, trying again after a failure, so that a bad one can be named."""
        if self._reader and not self._reader.folder.is_dir():
            raise MissingFileError(f"{self.name} went away while it was being read.")
        result = np.empty([part.stop - part.start for part in selection], self.array.dtype)
        for index, _, in_result in overlaps(selection, self._stored_shape):
            in_array = tuple(
                slice(whole.start + part.start, whole.start + part.stop)
                for whole, part in zip(selection, in_result, strict=True)
            )
            result[in_result] = self._read_chunk(index, in_array)
        return result

    def _read_chunk(self, index: tuple[int, ...], selection: tuple[slice, ...]) -> np.ndarray:
        for wait in RETRY_WAITS:
            time.sleep(wait)
            try:
                return self.array[selection]
            except Exception as error:
                cause = locations.reason(error)
        key = self.array.metadata.encode_chunk_key(index)
        raise StreamelmError(
            f"Chunk {key} of {self.name} is damaged or cannot be read ({cause}); restore it and "
            "run again."
        )

    def inventory(self) -> Inventory:
        return self._inventory if self._location else super().inventory()

    @cached_property
    def _inventory(self) -> Inventory:
        grid = [-(-size // n) for size, n in zip(self.array.shape, self._stored_shape, strict=True)]
        keys = [self.array.metadata.encode_chunk_key(index) for index in np.ndindex(*grid)]
        with locations.explained(self.name):
            found = (
                self._remote_stamps(keys) if self.is_remote else locations.stamps(self._location)
            )
        stamped = {key: found[key] for key in keys if key in found}
        absent = frozenset(keys) - stamped.keys()
        self._expect_all_but(absent)
        stamped[""] = repr(self.array.metadata.to_dict())
        return Inventory(locations.version_of(stamped), math.prod(grid), len(absent))

    def _expect_all_but(self, absent: frozenset[str]) -> None:
        array = self.array
        keys = frozenset(f"{array.path}/{key}".lstrip("/") for key in absent)
        store = StorePath(_Expecting(self._store, keys), array.path)
        self.array = zarr.Array(zarr.AsyncArray(array.metadata, store))
        self._reader = self._reader and dataclasses.replace(self._reader, absent=absent)

    def _remote_stamps(self, keys: list[str]) -> dict[str, str]:
        from zarr.core.sync import sync

        store = self._store
        root = f"{store.path}/{self.array.path}".rstrip("/")
        if not self._location.startswith("http"):
            store.fs.invalidate_cache()
            found = sync(store.fs._find(root, detail=True))
            return {path[len(root) + 1 :]: locations.remote_stamp(found[path]) for path in found}

        def stamp(key: str) -> str | None:  # a web server need not list its folders
            for wait in RETRY_WAITS:
                time.sleep(wait)
                try:
                    return locations.remote_stamp(sync(store.fs._info(f"{root}/{key}")))
                except FileNotFoundError as error:  # fsspec raises this for every failure
                    failure = error.__cause__ or error
                    if getattr(failure, "status", None) == 404:
                        return None
            raise failure

        with ThreadPoolExecutor(32) as pool:
            pairs = zip(keys, pool.map(stamp, keys), strict=True)
            return {key: found for key, found in pairs if found is not None}
