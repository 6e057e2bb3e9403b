"""Data for timing, made once and kept. It compresses and is conditioned as photographs are."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from sklearn.datasets import load_sample_images
from zarr.codecs import BloscCodec, ZstdCodec

CODECS: dict[str, Any] = {"zstd": ZstdCodec(), "blosc": BloscCodec(), "none": None}
CLASSES = 10
CHUNK_BYTES = 16 << 20


@cache
def _planes() -> np.ndarray:
    return np.concatenate([np.moveaxis(photo, 2, 0) for photo in load_sample_images().images])


def pictures(rows: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Crops of two photographs, relit and given sensor noise; very wide rows join several."""
    side = min(128, int(np.ceil(np.sqrt(width))))
    crops = np.lib.stride_tricks.sliding_window_view(_planes(), (side, side), axis=(1, 2))
    shape = (rows, -(-width // side**2))
    chosen = crops[tuple(rng.integers(size, size=shape) for size in crops.shape[:3])]
    values = chosen.reshape(rows, -1)[:, :width] * rng.uniform(0.4, 0.7, (rows, 1)).astype("f4")
    values += rng.uniform(20, 60, (rows, 1)).astype("f4")
    values += 2 * rng.standard_normal(values.shape, "f4")
    return values


@dataclass(frozen=True)
class Data:
    rows: int
    width: int
    dtype: str = "uint8"
    chunks: tuple[int, int] | None = None  # by default, 16 MB of whole rows
    shards: tuple[int, int] | None = None
    codec: str = "zstd"
    density: float | None = None  # stored as CSR
    suffix: str = "zarr"
    distinct_chunks: int | None = None  # the others are hard links to these, to spare the disk

    def __str__(self) -> str:
        details = [f"{self.rows:,} × {self.width:,} {self.dtype}"]
        details += [f"{self.density:.1%} CSR"] if self.density else []
        for name, shape in (("chunks", self.chunks), ("shards", self.shards)):
            details += [f"{name} {shape[0]:,} × {shape[1]:,}"] if shape else []
        details += [word for word in (self.codec, self.suffix) if word not in ("zstd", "zarr")]
        return ", ".join(details)

    @property
    def _step(self) -> int:
        return min(self.rows, max(1, CHUNK_BYTES // (self.width * np.dtype(self.dtype).itemsize)))

    def _slabs(self, step: int) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(0)
        for start in range(0, self.rows, step):
            yield pictures(min(step, self.rows - start), self.width, rng).astype(self.dtype)

    def _write_dense(self, path: Path) -> None:
        chunks = self.chunks or (self._step, self.width)
        options = {"chunks": chunks, "shards": self.shards, "compressors": CODECS[self.codec]}
        array = zarr.create_array(path, shape=(self.rows, self.width), dtype=self.dtype, **options)
        stored = (self.shards or chunks)[0]
        step = stored * max(1, self._step // stored)
        for i, slab in enumerate(self._slabs(step)):
            array[i * step : i * step + len(slab)] = slab

    def _write_repeated(self, path: Path, distinct: int) -> None:
        source = replace(self, rows=distinct * self._step, distinct_chunks=None).path(path.parent)
        shape, chunks = (self.rows, self.width), (self._step, self.width)
        zarr.create_array(path, shape=shape, chunks=chunks, dtype=self.dtype)
        for i in range(-(-self.rows // self._step)):
            (path / f"c/{i}").mkdir(parents=True)
            os.link(source / f"c/{i % distinct}/0", path / f"c/{i}/0")

    def _write_sparse(self, path: Path, density: float) -> None:
        """Counts in columns of unequal popularity, as genes or words are."""
        rng, each = np.random.default_rng(0), round(self.width * density)
        group = zarr.create_group(
            path, attributes={"encoding-type": "csr_matrix", "shape": [self.rows, self.width]}
        )
        group.create_array("indptr", data=np.arange(self.rows + 1) * each)
        shape, step = (self.rows * each,), max(1, (1 << 20) // each)
        indices = group.create_array("indices", shape=shape, chunks=(step * each,), dtype="int32")
        data = group.create_array("data", shape=shape, chunks=(step * each,), dtype=self.dtype)
        stride = self.width // each
        for start in range(0, self.rows, step):
            count = min(step, self.rows - start)
            columns = np.arange(each) * stride + (
                stride * rng.random((count, each), "f4") ** 2
            ).astype("i4")
            indices[start * each : (start + count) * each] = columns.ravel()
            data[start * each : (start + count) * each] = (
                1 + rng.poisson(rng.gamma(2, size=(count, 1)), columns.shape).ravel()
            )

    def _write_file(self, path: Path) -> None:
        values = np.concatenate(list(self._slabs(self._step)))
        if self.suffix == "npy":
            with open(path, "wb") as file:
                np.save(file, values)
        elif self.suffix == "h5":
            import h5py

            with h5py.File(path, "w") as file:
                file.create_dataset("X", data=values, chunks=self.chunks)
        else:
            import pyarrow.parquet

            column = pyarrow.FixedSizeListArray.from_arrays(values.ravel(), self.width)
            pyarrow.parquet.write_table(
                pyarrow.table({"vector": column}), path, row_group_size=4 * self._step
            )

    def path(self, folder: Path) -> Path:
        name = "-".join(
            "".join(c if c.isalnum() else " " for c in str(self).replace(",", "")).split()
        )
        path, partial = folder / f"{name}.{self.suffix}", folder / f"partial.{self.suffix}"
        if not path.exists():
            shutil.rmtree(partial, ignore_errors=True)
            if self.density:
                self._write_sparse(partial, self.density)
            elif self.distinct_chunks and self.distinct_chunks * self._step < self.rows:
                self._write_repeated(partial, self.distinct_chunks)
            else:
                (self._write_dense if self.suffix == "zarr" else self._write_file)(partial)
            partial.rename(path)
        return path

    def labels(self, folder: Path) -> Path:
        """Classes that depend on the rows: the deciles of one random direction."""
        path = self.path(folder).with_suffix(".labels.npy")
        if not path.exists():
            import streamelm

            scores = streamelm.RandomProjection(1).fit_transform(self.path(folder))[:, 0]
            np.save(path, (scores.argsort().argsort() * CLASSES // len(scores)).astype("u1"))
        return path


def long_store(chunks: int, width: int = 2048) -> Data:
    """So many chunks of bytes. After the first 60 (1 GB, more than any cache), they repeat."""
    return Data(chunks * (CHUNK_BYTES // width), width, distinct_chunks=min(chunks, 60))


def first_rows(path: Path, count: int = 2000) -> Any:
    import streamelm
    from streamelm.matrices import dense

    source = streamelm.open_data(path)
    rows = source.source.read(0, min(count, source.n_rows, max(50, 10**7 // source.n_features)))
    return dense(rows).astype(float)
