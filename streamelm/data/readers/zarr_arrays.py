"""One zarr array, version 2 or 3, on disk or in an object store, as a source."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore, ZipStore

from streamelm.data.grid import Box, GridSource, absence_in, chunk_grid, overlaps
from streamelm.data.locations import Location
from streamelm.data.readers.zarr_chunks import ABSENT, ChunkReader
from streamelm.data.readers.zarr_listing import Listing
from streamelm.data.source import Absence
from streamelm.errors import MissingFileError, StreamelmError, reason

RETRY_WAITS = (0.0, 0.2, 1.0)  # seconds before each further try of a chunk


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


class SharedZipStore(ZipStore):
    """An archive that each worker opens for itself, on first use: the scheduler may not see it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        await self._ensure_open()
        return await super().get(key, prototype, byte_range)


class _StrictStore(WrapperStore):
    """Raises for a chunk that was listed and is now gone, which zarr would read as the fill value."""

    def __init__(self, store: Store, is_stored: Callable[[str], bool] = lambda _: False) -> None:
        super().__init__(store)
        self._is_stored = is_stored

    def _checked(self, key: str, found: Any) -> Any:
        if found is None and self._is_stored(key):
            # Within a shard, zarr takes a FileNotFoundError for the fill value too.
            raise OSError("it was there at the start, and is not found now")
        return found

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return self._checked(key, await super().get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        return self._checked(key, super().get_sync(key, **options))

    get_ranges = Store.get_ranges  # it calls `get`, where a wrapper's own would go round it


class ZarrSource(GridSource):
    def __init__(self, array: zarr.Array, name: str, sample_axes: tuple[int, ...]) -> None:
        self._location = location = location_of(array)
        is_on_disk = type(array.store) is LocalStore  # a subclass may read in a way of its own
        self._reader = None
        if location and is_on_disk:
            if not (array.store.root.is_absolute() and array.store.read_only):
                array = zarr.open_array(open_store(location), mode="r")  # valid on a worker too
            self._reader = ChunkReader.of(array, Path(location.path))
        has_path = location is not None and not location.path.startswith("memory:")
        super().__init__(
            array,
            name,
            sample_axes,
            chunks=array.chunks,
            is_shared=has_path or isinstance(array.store, SharedZipStore),
            is_remote=isinstance(array.store, FsspecStore),
        )
        self._zarr = array
        self._file_shape = array.shards or array.chunks
        self._listing = self._list()
        strict = StorePath(_StrictStore(array.store, self._listing.is_stored), array.path)
        self.array = zarr.Array(zarr.AsyncArray(array.metadata, strict))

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
            result[in_result] = self._with_retries(index, partial(self.array.__getitem__, in_array))
        return result

    def _with_retries(self, index: tuple[int, ...], read: Callable[[], np.ndarray]) -> np.ndarray:
        for wait in RETRY_WAITS:
            time.sleep(wait)
            try:
                return read()
            except Exception as error:
                cause = reason(error)
        if "support range requests" in cause:  # fsspec raises a plain ValueError
            raise StreamelmError(
                f"{self.name} is stored in shards, and its server does not answer range requests; "
                "download it, or use a server that does."
            )
        key = self._zarr.metadata.encode_chunk_key(index)
        raise StreamelmError(
            f"Chunk {key} of {self.name} is damaged or cannot be read ({cause}); restore it and "
            "run again."
        )

    def _list(self) -> Listing:
        with (self._location or Location("", self.name)).explained():
            return Listing.of(self._zarr, self._location, RETRY_WAITS)

    def locations(self) -> tuple[Location, ...]:
        return (self._location,) if self._location else ()

    def fingerprint(self) -> str | None:
        if not self._listing.is_proof:
            return None
        return f"{self._listing.stamp} {self._zarr.metadata.to_dict()}"

    def changed(self) -> Location | None:
        if self._location is None:
            return None
        with self._location.explained():
            now = zarr.open_array(self._zarr.store, path=self._zarr.path, mode="r")
        is_same = now.shape == self._zarr.shape and self._list().stamp == self._listing.stamp
        return None if is_same else self._location

    def absence(self) -> Absence:
        return self._absence

    @cached_property
    def _absence(self) -> Absence:
        array, listing = self._zarr, self._listing
        if not array.shards:
            return absence_in(self.layout, array.chunks, listing.numbers)
        per_shard = chunk_grid(array.shards, array.chunks)
        grid = chunk_grid(array.shape, array.chunks)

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
        settings = self._zarr.metadata.codecs[0].to_dict()["configuration"]
        size = 16 * math.prod(per_shard)
        stored = size + 4 * (len(settings["index_codecs"]) - 1)  # a checksum takes 4 bytes
        is_last = settings["index_location"] == "end"
        wanted = SuffixByteRequest(stored) if is_last else RangeByteRequest(0, stored)
        path = self._zarr.store_path / self._zarr.metadata.encode_chunk_key(shard)
        data = sync(path.get(byte_range=wanted)).to_bytes()
        return np.frombuffer(data[:size], "<u8").reshape(*per_shard, 2)
