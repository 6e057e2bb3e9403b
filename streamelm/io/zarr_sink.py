"""Write a zarr array. Its metadata goes last, so that an unfinished array does not open."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore, StorePath

from streamelm.io import locations
from streamelm.io.outputs import MARK, UNFINISHED, Output
from streamelm.io.sinks import Sink, chunk_box
from streamelm.io.source import Layout
from streamelm.io.zarr_source import open_store


def _unpublished(
    location: str,
    layout: Layout,
    dtype: np.dtype,
    attributes: dict[str, Any],
    level: int,
    separator: str,
) -> tuple[Sink, bytes]:
    """A sink that writes chunks only, and the zarr.json that will publish them."""
    written: dict[str, Any] = {}
    template = zarr.create_array(
        MemoryStore(written),
        shape=layout.shape,
        chunks=dataclasses.replace(layout, sample_shape=chunk_box(layout, dtype)).shape,
        dtype=str if dtype.kind == "U" else dtype,
        compressors=ZstdCodec(level=level, checksum=True),
        chunk_key_encoding={"name": "default", "separator": separator},
        attributes={MARK: attributes},
        zarr_format=3,
    )
    store = StorePath(open_store(location, read_only=False))
    array = zarr.Array(zarr.AsyncArray(template.metadata, store, {"write_empty_chunks": True}))
    sink = Sink(array, layout, dtype)
    sink.locations = (location,)
    return sink, written["zarr.json"].to_bytes()


@contextmanager
def zarr_sink(
    output: Output, layout: Layout, dtype: np.dtype, attributes: dict[str, Any], level: int
) -> Iterator[Sink]:
    if not output.is_remote:
        with output.staged() as stage:
            stage.mkdir()
            sink, metadata = _unpublished(str(stage), layout, dtype, attributes, level, "/")
            yield sink
            (stage / "zarr.json").write_bytes(metadata)
        return

    # An object store cannot rename. New chunks take the key separator that the old array does not
    # use, so the one write of zarr.json switches from the whole old array to the whole new one.
    system, root = locations.filesystem(output.location)

    def remove_chunks(separator: str) -> None:
        system.invalidate_cache()
        keys = [key for key in system.find(root) if key.startswith(f"{root}/c{separator}")]
        system.rm([*keys, f"{root}/{UNFINISHED}"])

    with locations.explained(output.name):
        new, old = "/", "."
        if system.exists(f"{root}/zarr.json"):
            encoding = json.loads(system.cat_file(f"{root}/zarr.json"))["chunk_key_encoding"]
            if encoding["configuration"]["separator"] == new:
                new, old = old, new
        system.pipe_file(f"{root}/{UNFINISHED}", b"")
        sink, metadata = _unpublished(output.location, layout, dtype, attributes, level, new)
        try:
            yield sink
        except BaseException:
            with suppress(OSError):
                remove_chunks(new)
            raise
        system.pipe_file(f"{root}/zarr.json", metadata)
        remove_chunks(old)
