"""One zarr array, version 2 or 3, on disk or in an object store, as a source."""

import array as typed_array
import hashlib
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from streamelm.data.files import local_stamp, remote_stamp
from streamelm.data.grid import Box, GridSource, absence_in, chunk_grid, overlaps
from streamelm.data.locations import Location
from streamelm.data.readers.zarr_chunks import ABSENT, ChunkReader
from streamelm.data.source import Absence
from streamelm.errors import MissingFileError, StreamelmError, reason

RETRY_WAITS = (0.0, 0.2, 1.0)  # seconds before each further try of a chunk
_CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")


def open_store(location: Location, *, read_only: bool = True) -> Store:
    if not location.is_url:
        return LocalStore(location.path, read_only=read_only)
    return FsspecStore.from_url(
        location.path, storage_options=location.secrets, read_only=read_only
    )


def location_of(node: zarr.Array | zarr.Group) -> Location | None:
    """Where an open array or group is stored, if it is in a folder or at a URL."""
    store = node.store
    if isinstance(store, LocalStore):
        return Location.parse(store.root / node.path)
    if isinstance(store, FsspecStore):
        return Location.parse(store.fs.unstrip_protocol(store.path)) / node.path
    return None


class _Expecting(WrapperStore):
    """To zarr, a chunk that is not found is the fill value. Here only one that never was there is."""

    def __init__(self, store: Store, is_stored: Callable[[str], bool] = lambda _: False) -> None:
        super().__init__(store)
        self._is_stored = is_stored

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        found = await self._store.get(key, prototype, byte_range)
        if found is None and self._is_stored(key):
            raise FileNotFoundError("it was there at the start, and is not found now")
        return found


class _Listing(NamedTuple):
    grid: tuple[int, ...]  # of the files: chunks, or shards
    prefix: str
    numbers: np.ndarray  # flat and sorted, of the files that are there
    stamp: int  # changes with any of them
    is_proof: bool

    def number_of(self, key: str) -> int | None:
        if not _CHUNK_KEY.fullmatch(key):
            return None
        index = list(map(int, re.findall(r"\d+", key)))
        if len(index) != len(self.grid):
            return None
        number = 0
        for i, size in zip(index, self.grid, strict=True):
            if i >= size:
                return None
            number = number * size + i
        return number

    def is_stored(self, key: str) -> bool:
        number = self.number_of(key.removeprefix(self.prefix))
        at = np.searchsorted(self.numbers, -1 if number is None else number)
        return bool(at < len(self.numbers) and self.numbers[at] == number)


def _local_stamps(folder: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _local_stamps(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, local_stamp(entry.stat())


class ZarrSource(GridSource):
    def __init__(self, array: zarr.Array, name: str, sample_axes: tuple[int, ...]) -> None:
        self._location = location = location_of(array)
        is_on_disk = type(array.store) is LocalStore  # a subclass may read in a way of its own
        if (
            location
            and is_on_disk
            and not (array.store.root.is_absolute() and array.store.read_only)
        ):
            array = zarr.open_array(open_store(location), mode="r")  # a path that holds on a worker
        super().__init__(
            array,
            name,
            sample_axes,
            chunks=array.chunks,
            is_shared=location is not None and not location.path.startswith("memory:"),
            is_remote=isinstance(array.store, FsspecStore),
        )
        self._zarr = array
        self._file_shape = array.shards or array.chunks
        self._reader = (
            ChunkReader.of(array, Path(location.path)) if location and is_on_disk else None
        )
        self._listing = self._list()
        expecting = StorePath(_Expecting(array.store, self._listing.is_stored), array.path)
        self.array = zarr.Array(zarr.AsyncArray(array.metadata, expecting))

    def select(self, selection: Box) -> np.ndarray:
        try:
            if self._reader:
                return self._reader.read(selection, self._listing.is_stored)
            return self.array[selection]
        except MemoryError:
            raise
        except Exception:  # each codec and store has errors of its own
            return self._select_by_file(selection)

    def _select_by_file(self, selection: Box) -> np.ndarray:
        """Read file by file, trying again after a failure, so that a bad one can be named."""
        if self._reader and not self._reader.folder.is_dir():
            raise MissingFileError(f"{self.name} went away while it was being read.")
        result = np.empty([part.stop - part.start for part in selection], self.array.dtype)
        for index, _, in_result in overlaps(selection, self._file_shape):
            in_array = tuple(
                slice(whole.start + part.start, whole.start + part.stop)
                for whole, part in zip(selection, in_result, strict=True)
            )
            result[in_result] = self._with_retries(index, lambda box=in_array: self.array[box])
        return result

    def _with_retries(self, index: tuple[int, ...], read: Callable[..., Any]) -> Any:
        for wait in RETRY_WAITS:
            time.sleep(wait)
            try:
                return read()
            except Exception as error:
                cause = reason(error)
        key = self._zarr.metadata.encode_chunk_key(index)
        raise StreamelmError(
            f"Chunk {key} of {self.name} is damaged or cannot be read ({cause}); restore it and "
            "run again."
        )

    def _list(self) -> _Listing:
        """Takes 8 bytes for each file that is there, and nothing for the others."""
        array = self._zarr
        listing = _Listing(
            chunk_grid(array.shape, self._file_shape), f"{array.path}/", np.empty(0), 0, True
        )
        numbers = typed_array.array("q")
        total, is_proof = 0, self._location is not None
        with (self._location or Location("", self.name)).explained():
            for key, stamp in self._stamps(listing.grid):
                if (number := listing.number_of(key)) is not None:
                    numbers.append(number)
                    total += int.from_bytes(
                        hashlib.blake2b(f"{key} {stamp}".encode(), digest_size=16).digest()
                    )
                    # A web server's size and time, in seconds, can stay the same through a change.
                    is_proof &= not (self._location and self._location.is_web) or '"' in stamp
        return listing._replace(
            numbers=np.unique(numbers).astype(np.int64), stamp=total, is_proof=is_proof
        )

    def _stamps(self, grid: tuple[int, ...]) -> Iterator[tuple[str, str]]:
        store, path = self._zarr.store, self._zarr.path
        if isinstance(store, LocalStore):
            yield from _local_stamps(os.fspath(store.root / path))
        elif not isinstance(store, FsspecStore):

            async def keys() -> list[str]:
                return [key async for key in store.list_prefix(f"{path}/".lstrip("/"))]

            yield from ((key[len(path) :].lstrip("/"), "") for key in sync(keys()))
        elif self._location and self._location.is_web:
            yield from self._web_stamps(f"{store.path}/{path}".rstrip("/"), grid)
        else:
            root = f"{store.path}/{path}".rstrip("/")
            store.fs.invalidate_cache()
            found = sync(store.fs._find(root, detail=True))
            yield from ((key[len(root) + 1 :], remote_stamp(info)) for key, info in found.items())

    def _web_stamps(self, root: str, grid: tuple[int, ...]) -> Iterator[tuple[str, str]]:
        """A web server need not list its folders, so each file is asked for."""

        def stamp(index: tuple[int, ...]) -> tuple[str, str] | None:
            key = self._zarr.metadata.encode_chunk_key(index)
            for wait in RETRY_WAITS:
                time.sleep(wait)
                try:
                    return key, remote_stamp(sync(self._zarr.store.fs._info(f"{root}/{key}")))
                except FileNotFoundError as error:  # fsspec raises this for every failure
                    failure = error.__cause__ or error
                    if getattr(failure, "status", None) == 404:
                        return None
            raise failure

        with ThreadPoolExecutor(32) as pool:
            yield from filter(None, pool.map(stamp, np.ndindex(*grid)))

    def locations(self) -> tuple[Location, ...]:
        return (self._location,) if self._location else ()

    def fingerprint(self) -> str | None:
        return (
            f"{self._listing.stamp} {self._zarr.metadata.to_dict()}"
            if self._listing.is_proof
            else None
        )

    def changed(self) -> Location | None:
        if self._location is None:
            return None
        with self._location.explained():
            now = zarr.open_array(self._zarr.store, path=self._zarr.path, mode="r")
        return (
            self._location
            if (now.shape, self._list().stamp) != (self._zarr.shape, self._listing.stamp)
            else None
        )

    def absence(self) -> Absence:
        return self._absence

    @cached_property
    def _absence(self) -> Absence:
        array, listing = self._zarr, self._listing
        if not array.shards:
            return absence_in(self.layout, array.chunks, listing.numbers)
        per_shard, grid = (
            chunk_grid(array.shards, array.chunks),
            chunk_grid(array.shape, array.chunks),
        )

        def stored_in(number: int) -> np.ndarray:
            shard = tuple(map(int, np.unravel_index(number, listing.grid)))
            places = self._with_retries(shard, lambda: self._shard_index(shard, per_shard))
            inner = np.argwhere(places[..., 0] != ABSENT) + np.multiply(shard, per_shard)
            return np.ravel_multi_index(tuple(inner[(inner < grid).all(1)].T), grid)

        with ThreadPoolExecutor(16 if self.storage.is_remote else 1) as pool:
            stored = np.concatenate([listing.numbers[:0], *pool.map(stored_in, listing.numbers)])
        return absence_in(self.layout, array.chunks, stored)

    def _shard_index(self, shard: tuple[int, ...], per_shard: tuple[int, ...]) -> np.ndarray:
        """The offset and the size of each chunk in a shard."""
        from zarr.abc.store import RangeByteRequest, SuffixByteRequest

        settings = self._zarr.metadata.codecs[0].to_dict()["configuration"]
        size = 16 * math.prod(per_shard)
        with_checksums = size + 4 * (len(settings["index_codecs"]) - 1)
        is_last = settings["index_location"] == "end"
        wanted = (
            SuffixByteRequest(with_checksums) if is_last else RangeByteRequest(0, with_checksums)
        )
        path = self._zarr.store_path / self._zarr.metadata.encode_chunk_key(shard)
        data = sync(path.get(byte_range=wanted)).to_bytes()
        return np.frombuffer(data[:size], "<u8").reshape(*per_shard, 2)
