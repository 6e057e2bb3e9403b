"""Decode the chunk files of a local zarr array in the calling thread.

zarr itself sends every chunk through one event loop and copies it twice, which costs a fifth more
on large chunks and ten times as much on tiny ones. Layouts not known here are left to it.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any, Literal

import numcodecs
import numpy as np
import zarr

from streamelm.backends.buffers import aligned_zeros, recycled_bytes
from streamelm.data.grid import Box, chunk_grid, overlaps

_COMPRESSORS = {"zstd", "blosc", "gzip"}
_PLAIN_CODECS = {*_COMPRESSORS, "crc32c"}  # their output says how to decode it
ABSENT = 2**64 - 1  # in a shard's index
_MOST_SCRATCH_BYTES = 40 << 20
_END = np.arange(201, 217, dtype=np.uint8)
_scratch = threading.local()


def _contents(file: BufferedReader, *, is_kept: bool) -> np.ndarray:
    """The file's bytes. Unless `is_kept`, in a buffer that this thread reuses for its next file."""
    size = os.fstat(file.fileno()).st_size
    buffer = getattr(_scratch, "buffer", None)
    if is_kept or size > _MOST_SCRATCH_BYTES:
        buffer = aligned_zeros((size,), np.uint8)
    elif buffer is None:
        buffer = _scratch.buffer = np.empty(_MOST_SCRATCH_BYTES, np.uint8)  # pages come on use
    return buffer[: file.readinto(buffer[:size].data)]


@dataclass(frozen=True)
class Decoder:
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Literal["C", "F"]
    codecs: tuple[numcodecs.abc.Codec, ...]

    @classmethod
    def of(
        cls, codecs: list[dict[str, Any]], shape: Sequence[int], dtype: np.dtype
    ) -> Decoder | None:
        """From a list of version 3 codecs; None if one of them is left to zarr."""
        first, *rest = codecs
        if first["name"] != "bytes" or any(codec["name"] not in _PLAIN_CODECS for codec in rest):
            return None
        dtype = dtype.newbyteorder(first.get("configuration", {}).get("endian", "little"))
        decoders = tuple(numcodecs.get_codec({"id": codec["name"]}) for codec in rest)
        return cls(tuple(shape), dtype, "C", decoders)

    @property
    def is_compressed(self) -> bool:
        return any(codec.codec_id in _COMPRESSORS for codec in self.codecs)

    def _decoded(self, codec: numcodecs.abc.Codec, data: Any) -> Any:
        size = math.prod(self.shape) * self.dtype.itemsize
        is_last = codec is self.codecs[0] and codec.codec_id in ("zstd", "blosc")
        if is_last and 1 << 20 <= size <= _MOST_SCRATCH_BYTES:
            out = recycled_bytes(size)
            out[-len(_END) :] = _END  # the codecs do not say whether they have filled the array
            codec.decode(data, out)
            if not np.array_equal(out[-len(_END) :], _END):
                return out
        return codec.decode(data)

    def __call__(self, data: Any) -> np.ndarray:
        for codec in reversed(self.codecs):
            data = self._decoded(codec, data)
        return np.frombuffer(data, self.dtype).reshape(self.shape, order=self.order)


@dataclass(frozen=True)
class ChunkReader:
    folder: Path
    metadata: Any
    file_shape: tuple[int, ...]
    decode: Decoder
    decode_index: Decoder | None = None  # for shards
    index_is_last: bool = True

    @classmethod
    def of(cls, array: zarr.Array, folder: Path) -> ChunkReader | None:
        metadata = array.metadata
        if metadata.zarr_format == 2:
            codecs = (metadata.compressor,) if metadata.compressor else ()
            decode = Decoder(array.chunks, array.dtype, metadata.order, codecs)
            return None if metadata.filters else cls(folder, metadata, array.chunks, decode)
        listed = [codec.to_dict() for codec in metadata.codecs]
        if [codec["name"] for codec in listed] != ["sharding_indexed"]:
            plain = Decoder.of(listed, array.chunks, array.dtype)
            return cls(folder, metadata, array.chunks, plain) if plain else None
        shard = listed[0]["configuration"]
        counts = chunk_grid(array.shards, array.chunks)
        inner = Decoder.of(shard["codecs"], array.chunks, array.dtype)
        index = Decoder.of(shard["index_codecs"], (*counts, 2), np.dtype(np.uint64))
        if inner is None or index is None:
            return None
        return cls(folder, metadata, array.shards, inner, index, shard["index_location"] == "end")

    def _index(self, file: BufferedReader, decode: Decoder) -> np.ndarray:
        size = 8 * math.prod(decode.shape) + 4 * len(decode.codecs)  # a checksum takes 4 bytes
        if self.index_is_last:
            file.seek(-size, 2)
        return decode(file.read(size))

    def _pieces(self, file: BufferedReader, selection: Box) -> Iterator[tuple[Box, np.ndarray]]:
        if self.decode_index is None:
            yield (), self.decode(_contents(file, is_kept=not self.decode.is_compressed))[selection]
            return
        places = self._index(file, self.decode_index)
        for index, in_chunk, in_selection in overlaps(selection, self.decode.shape):
            offset, size = places[index].tolist()
            if offset == ABSENT:
                yield in_selection, self._fill
            else:
                file.seek(offset)
                yield in_selection, self.decode(file.read(size))[in_chunk]

    @property
    def _fill(self) -> np.ndarray:
        return np.array(self.metadata.fill_value or 0, self.decode.dtype)

    def read(self, selection: Box, is_stored: Callable[[str], bool]) -> np.ndarray:
        """Only a file that was not there at the start reads as the fill value."""
        result = np.empty([part.stop - part.start for part in selection], self.decode.dtype)
        for index, in_file, in_result in overlaps(selection, self.file_shape):
            key = self.metadata.encode_chunk_key(index)
            try:
                with open(f"{self.folder}/{key}", "rb") as file:
                    for place, piece in self._pieces(file, in_file):
                        if piece.shape == result.shape:
                            return piece
                        result[in_result][place] = piece
            except FileNotFoundError:
                if is_stored(key):
                    raise
                result[in_result] = self._fill
        return result
