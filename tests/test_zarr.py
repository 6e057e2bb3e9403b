"""zarr stores of every make give the rows that zarr itself gives."""

import os
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.abc.store import SuffixByteRequest
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
)
from zarr.storage import LocalStore, WrapperStore

from streamelm import SELMAE, StreamelmError, open_data
from support import refusal, rows_of, run, store, table

LAYOUTS = {
    "rows": {"chunks": (100, 64)},
    "tiles": {"chunks": (100, 7)},
    "columns": {"chunks": (1000, 1)},
    "oversized": {"chunks": (5000, 100)},
    "shards": {"chunks": (10, 16), "shards": (300, 32)},
    "index first": {
        "chunks": (300, 64),
        "compressors": None,
        "serializer": ShardingCodec(chunk_shape=(50, 8), index_location="start"),
    },
    "blosc": {"compressors": BloscCodec()},
    "gzip and checksum": {"compressors": [GzipCodec(), Crc32cCodec()]},
    "plain": {"compressors": None},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "transposed": {"filters": [TransposeCodec(order=(1, 0))]},
    "v2": {"zarr_format": 2, "chunks": (130, 20)},
    "v2 Fortran": {"zarr_format": 2, "order": "F", "compressors": numcodecs.LZ4()},
    "v2 filter": {"zarr_format": 2, "filters": [numcodecs.Shuffle(4)]},
}


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("options", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_has_no_say(options):
    x = table(2500, 64)
    x[:, -1] *= 5
    x[300:400] = 7  # whole chunks of the fill value, which are not stored
    path = store("x.zarr", x, fill_value=7, **options)
    source, rng = open_data(path, absent="fill"), np.random.default_rng(0)
    for start, stop in np.sort(rng.choice(2501, (10, 2), replace=False)):
        np.testing.assert_array_equal(source.source.read(int(start), int(stop)), x[start:stop])
    got, wanted = SELMAE(10).fit(source), SELMAE(10).fit(x)
    np.testing.assert_allclose(got.components_, wanted.components_, atol=1e-10)


@pytest.mark.parametrize("shape", [(500,), (500, 1), (500, 3, 4, 2)])
def test_any_number_of_axes(shape):
    x = table(500, 24)[:, : int(np.prod(shape[1:]))].reshape(shape)
    path = store("x.zarr", x, tuple(-(-size // 2) for size in shape))
    model = SELMAE(60, activation="linear").fit(path)
    np.testing.assert_allclose(model.inverse_transform(model.transform(path)), x, atol=1e-3)


def test_absent_chunks_are_counted():
    path = store("x.zarr", table(), (1000, 60))
    os.remove("x.zarr/c/1/0")
    assert "1 of 3 chunks are absent" in run("fit", path, "--L", 5, "--absent", "fill")["notes"][0]
    os.remove("x.zarr/c/0/0")
    os.remove("x.zarr/c/2/0")
    assert "no stored chunks" in refusal("fit", path, "-o", "other.npz")


@pytest.mark.parametrize("options", [{}, {"compressors": None}, {"shards": (1400, 60)}])
@pytest.mark.parametrize("kept", [0, 100])
def test_damaged_chunk_is_named(options, kept, monkeypatch):
    monkeypatch.setattr("streamelm.data.readers.zarr_arrays.RETRY_WAITS", (0,))
    chunk = Path(store("x.zarr", table(), **options), "c/2/0")
    chunk.write_bytes(chunk.read_bytes()[:kept])
    assert "Chunk c/2/0 of x.zarr" in refusal("fit", "x.zarr")


@pytest.mark.parametrize(
    "options", [{}, {"shards": (1400, 60)}, {"filters": [TransposeCodec(order=(1, 0))]}]
)
def test_chunk_that_vanishes_is_not_the_fill_value(options, monkeypatch):
    monkeypatch.setattr("streamelm.data.readers.zarr_arrays.RETRY_WAITS", (0,))
    source = open_data(store("x.zarr", table(), **options))
    os.remove("x.zarr/c/1/0")
    with pytest.raises(StreamelmError, match="c/1/0"):
        source.source.read(0, 3000)


class Unreliable(WrapperStore):
    failures = 0

    async def get(self, key, *args, **options):
        if key == "c/2/0" and Unreliable.failures:
            Unreliable.failures -= 1
            raise ConnectionError("reset")
        return await super().get(key, *args, **options)


def test_failing_store_is_tried_again():
    x = table()
    array = zarr.open_array(Unreliable(LocalStore(store("x.zarr", x), read_only=True)), mode="r")
    Unreliable.failures = 2
    np.testing.assert_allclose(SELMAE(5).fit(array).components_, SELMAE(5).fit(x).components_)
    Unreliable.failures = 100
    with pytest.raises(StreamelmError, match=r"Chunk c/2/0 .*reset"):
        SELMAE(5).fit(array)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_rows_appended_after_consolidation_count(version):
    array = zarr.create_group("g.zarr", zarr_format=version).create_array("X", data=table(100))
    zarr.consolidate_metadata("g.zarr")
    array.append(table(50))
    assert run("fit", "g.zarr", "--L", 5)["rows"] == 150


@pytest.mark.parametrize("codec", [zarr.codecs.ZstdCodec(), zarr.codecs.BloscCodec()])
def test_large_chunks_reuse_memory_only_when_it_is_free(codec):
    x = table(12_000, 100)
    source = open_data(store("x.zarr", x, (3000, 100), compressors=codec)).source
    kept = [source.read(start, start + 3000)[5:9, ::2] for start in range(0, 12_000, 3000)]
    np.testing.assert_array_equal(kept, x.reshape(4, 3000, 100)[:, 5:9, ::2])
    del kept
    store("short.zarr", x[:2900], (2900, 100), compressors=codec)
    Path("short.zarr/c/0/0").replace("x.zarr/c/1/0")  # its end must not be an earlier chunk's
    with pytest.raises(StreamelmError, match="c/1/0"):
        rows_of("x.zarr")


class LosesAShardAfterItsIndex(zarr.storage.LocalStore):
    async def get(self, key, prototype=None, byte_range=None):
        found = await super().get(key, prototype, byte_range)
        if isinstance(byte_range, SuffixByteRequest):
            (self.root / key).unlink(missing_ok=True)
        return found


def test_a_shard_that_goes_while_it_is_read_is_not_taken_for_zeros():
    store("x.zarr", table(1000, 8), chunks=(100, 8), shards=(1000, 8))
    rows = open_data(zarr.open_array(LosesAShardAfterItsIndex("x.zarr"))).source
    with pytest.raises(StreamelmError, match="not found now"):
        rows.read(200, 300)
