"""Write a zarr array. Its metadata goes last, so that an unfinished array does not open."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore, StorePath

from streamelm.data.locations import Location
from streamelm.data.readers.containers import MARK
from streamelm.data.readers.zarr_arrays import open_store
from streamelm.data.writers.outputs import UNFINISHED, Output
from streamelm.data.writers.sinks import Meaning, Result, Sink
from streamelm.data.writers.staging import flushing_meanwhile

LEASE_SECONDS = 120  # after which a run on another machine that has not renewed it counts as dead


class ZarrSink(Sink):
    """Writes chunks only. `metadata` is the zarr.json that will publish them."""

    def __init__(self, result: Result, location: Location, separator: str) -> None:
        written: dict[str, Any] = {}
        layout = result.layout
        template = zarr.create_array(
            MemoryStore(written),
            shape=layout.shape,
            chunks=layout.interleaved(result.chunk_box, layout.row_shape),
            dtype=str if result.dtype.kind == "U" else result.dtype,
            compressors=ZstdCodec(level=1 if result.compresses_well else -5, checksum=True),
            chunk_key_encoding={"name": "default", "separator": separator},
            attributes={MARK: result.attributes},
            dimension_names=result.dims or None,
            zarr_format=3,
        )
        store = StorePath(open_store(location, read_only=False))
        array = zarr.Array(zarr.AsyncArray(template.metadata, store, {"write_empty_chunks": True}))
        super().__init__(result, array)
        self.shared_at = location
        self.metadata: bytes = written["zarr.json"].to_bytes()


@contextmanager
def write(output: Output, result: Result, meaning: Meaning) -> Iterator[Sink]:
    if output.location.is_url:
        with output.location.explained():
            yield from _write_to_object_store(output, result)
        return
    with output.staged(is_folder=True) as stage, flushing_meanwhile(stage):
        sink = ZarrSink(result, Location.parse(stage), "/")
        yield sink
        (stage / "zarr.json").write_bytes(sink.metadata)


def _is_alive(lease: bytes) -> bool:
    """Whether the run that holds a lease is still going."""
    with suppress(ValueError, KeyError):
        holder = json.loads(lease)
        if holder["host"] == socket.gethostname():
            return psutil.pid_exists(holder["process"])
        return time.time() - holder["time"] < LEASE_SECONDS
    return False


@contextmanager
def _lease(output: Output) -> Iterator[Callable[[], bool]]:
    """The sole right to write under a prefix, and a function that tells whether it still holds."""
    system, key = (output.location / UNFINISHED).filesystem()
    holder = {"host": socket.gethostname(), "process": os.getpid(), "run": uuid.uuid4().hex}
    is_done = threading.Event()

    def put(mode: str) -> None:
        system.pipe_file(key, json.dumps(holder | {"time": time.time()}).encode(), mode=mode)

    def is_held() -> bool:
        with suppress(FileNotFoundError):
            return str(holder["run"]).encode() in system.cat_file(key)
        return False

    def renew() -> None:
        while not is_done.wait(LEASE_SECONDS / 6):
            with suppress(OSError):
                if is_held():
                    put("overwrite")

    with suppress(FileNotFoundError):
        if not _is_alive(system.cat_file(key)):
            system.rm_file(key)
    try:
        put("create")
    except FileExistsError:
        raise output.taken() from None
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield is_held
    finally:
        is_done.set()
        renewer.join()
        if is_held():
            system.rm_file(key)


def _write_to_object_store(output: Output, result: Result) -> Iterator[Sink]:
    """Write the chunks in place, since an object store cannot rename.

    New chunks take the key separator that the old array does not use, so the one write of
    zarr.json switches from the whole old array to the whole new one.
    """
    system, root = output.location.filesystem()

    def remove_chunks(separator: str) -> None:
        system.invalidate_cache()
        keys = [key for key in system.find(root) if key.startswith(f"{root}/c{separator}")]
        with ThreadPoolExecutor(16) as pool:  # one by one, since `rm` takes brackets for a glob
            list(pool.map(system.rm_file, keys))

    with _lease(output) as is_held:
        output.check_before_publishing()
        new, old = "/", "."
        with suppress(FileNotFoundError):
            encoding = json.loads(system.cat_file(f"{root}/zarr.json"))["chunk_key_encoding"]
            if encoding["configuration"]["separator"] == new:
                new, old = old, new
        sink = ZarrSink(result, output.location, new)
        try:
            yield sink
            output.check_before_publishing()
        except BaseException:
            with suppress(OSError):
                if is_held():
                    remove_chunks(new)
            raise
        if not is_held():
            raise output.taken()
        system.pipe_file(f"{root}/zarr.json", sink.metadata)
        remove_chunks(old)
