"""Which chunk files of a zarr array exist, and a stamp that changes with any of them."""

import array as typed_array
import hashlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import zarr
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import FsspecStore, LocalStore

from streamelm.data.files import local_stamp, remote_stamp
from streamelm.data.grid import chunk_grid
from streamelm.data.locations import Location

_CHUNK_KEY = re.compile(r"(c[./])?\d+([./]\d+)*")

type Stamps = Iterator[tuple[str, str]]  # each file's key within the array, and its stamp


def _flat_number(key: str, grid: tuple[int, ...]) -> int | None:
    """The position of a chunk file in the grid; None for any other key."""
    index = list(map(int, re.findall(r"\d+", key)))
    if not _CHUNK_KEY.fullmatch(key) or len(index) != len(grid):
        return None
    number = 0
    for i, size in zip(index, grid, strict=True):
        if i >= size:
            return None
        number = number * size + i
    return number


class Listing(NamedTuple):
    """Takes 8 bytes for each file that is there, and nothing for the others."""

    grid: tuple[int, ...]  # of the files: chunks, or shards
    prefix: str
    numbers: np.ndarray  # flat and sorted, of the files that are there
    stamp: int  # changes with any of them
    is_proof: bool  # whether it is sure to

    @classmethod
    def of(cls, array: zarr.Array, location: Location | None, waits: Sequence[float]) -> Listing:
        """`waits` are the seconds before each try of a web server."""
        grid = chunk_grid(array.shape, array.shards or array.chunks)
        is_web = location is not None and location.is_web
        numbers = typed_array.array("q")
        total = 0
        is_proof = location is not None
        for key, stamp in _web_stamps(array, grid, waits) if is_web else _listed_stamps(array):
            if (number := _flat_number(key, grid)) is not None:
                numbers.append(number)
                digest = hashlib.blake2b(f"{key} {stamp}".encode(), digest_size=16).digest()
                total += int.from_bytes(digest)
                # Without an ETag, a web server's size and time can stay the same through a change.
                is_proof &= not is_web or '"' in stamp
        return cls(grid, f"{array.path}/", np.unique(numbers).astype(np.int64), total, is_proof)

    def is_stored(self, key: str) -> bool:
        number = _flat_number(key.removeprefix(self.prefix), self.grid)
        at = np.searchsorted(self.numbers, -1 if number is None else number)
        return bool(at < len(self.numbers) and self.numbers[at] == number)


def _local_stamps(folder: str, prefix: str = "") -> Stamps:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _local_stamps(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, local_stamp(entry.stat())


def _listed_stamps(array: zarr.Array) -> Stamps:
    store, path = array.store, array.path
    if isinstance(store, LocalStore):
        return _local_stamps(os.fspath(store.root / path))
    if isinstance(store, FsspecStore):
        root = f"{store.path}/{path}".rstrip("/")
        store.fs.invalidate_cache()
        # In fsspec's documented async interface, the coroutines' names start with an underscore.
        found = sync(store.fs._find(root, detail=True))
        return ((key[len(root) + 1 :], remote_stamp(info)) for key, info in found.items())
    keys = collect_aiterator(store.list_prefix(f"{path}/".lstrip("/")))
    return ((key[len(path) :].lstrip("/"), "") for key in keys)


def _web_stamps(array: zarr.Array, grid: tuple[int, ...], waits: Sequence[float]) -> Stamps:
    """A web server need not list its folders, so each file is asked for."""
    root = f"{array.store.path}/{array.path}".rstrip("/")

    def stamp(index: tuple[int, ...]) -> tuple[str, str] | None:
        key = array.metadata.encode_chunk_key(index)
        for wait in waits:
            time.sleep(wait)
            try:
                return key, remote_stamp(sync(array.store.fs._info(f"{root}/{key}")))
            except FileNotFoundError as error:  # fsspec raises this for every failure
                failure = error.__cause__ or error
                if getattr(failure, "status", None) == 404:
                    return None
        raise failure

    with ThreadPoolExecutor(32) as pool:
        yield from filter(None, pool.map(stamp, np.ndindex(*grid)))
