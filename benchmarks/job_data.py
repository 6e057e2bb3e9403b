"""Made-up files for the whole jobs, written by each field's own tools with their defaults."""

from pathlib import Path
from typing import Literal

import numpy as np

GENES, CELL_TYPES, EMBEDDING, SHARD_ROWS = 20_000, 60, 384, 100_000


def write_cells(path: Path, count: int, compression: Literal["gzip"] | None = None) -> None:
    """Poisson counts for cell types that differ in a few marker genes; about 1,200 genes a cell."""
    import anndata
    import pandas as pd
    import scipy.sparse

    rng = np.random.default_rng(0)
    base = rng.lognormal(0, 1.7, GENES)
    types = np.sort(rng.integers(CELL_TYPES, size=count))
    parts = []
    for number, size in enumerate(np.bincount(types)):
        rates = base.copy()
        markers = rng.choice(GENES, 600, replace=False)
        rates[markers] *= rng.lognormal(0, 2.5 - number / 40, len(markers))
        reads = rng.poisson(rng.lognormal(7.6, 0.4, size))
        pool = rng.choice(GENES, 1 << 20, p=rates / rates.sum()).astype("i4")
        places = np.repeat(np.arange(size, dtype="i4"), reads), rng.choice(pool, reads.sum())
        parts.append(scipy.sparse.csr_matrix((np.ones(reads.sum(), "f4"), places), (size, GENES)))
    obs = pd.DataFrame({"type": pd.Categorical(types)}, [f"c{i}" for i in range(count)])
    var = pd.DataFrame(index=[f"g{i}" for i in range(GENES)])
    anndata.AnnData(scipy.sparse.vstack(parts), obs, var).write_h5ad(path, compression=compression)


def write_vectors(folder: Path, count: int, compression: str = "snappy") -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    mixing = (
        rng.standard_normal((EMBEDDING, EMBEDDING)) / np.arange(1, EMBEDDING + 1)[:, None] ** 0.5
    )
    folder.mkdir()
    for start in range(0, count, SHARD_ROWS):
        numbers = range(start, min(count, start + SHARD_ROWS))
        vectors = rng.standard_normal((len(numbers), EMBEDDING), "f4") @ mixing.astype("f4")
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), EMBEDDING)
        table = pa.table({"id": [f"text-{i}" for i in numbers], "embedding": column})
        path = folder / f"{start // SHARD_ROWS:04}.parquet"
        pq.write_table(table, path, row_group_size=20_000, compression=compression)


def write_ocean(path: Path, days: int, compression: str | None = None) -> None:
    """Waves that wander, seasons and noise on a 1.5° grid, packed into int16, with 30% land."""
    import xarray as xr

    rng = np.random.default_rng(0)
    lat, lon = np.linspace(-89.25, 89.25, 120), np.arange(0, 360, 1.5)
    north, east, phase = rng.integers(1, 9, (3, 81, 1, 1))
    waves = np.sin(north * np.deg2rad(lat)[:, None] * 2 + east * np.deg2rad(lon) + phase).astype(
        "f4"
    )
    strengths = (rng.standard_normal((days, 80)) / np.arange(1, 81) ** 0.7).astype("f4")
    values = np.tensordot(strengths, waves[1:], 1)
    values += rng.standard_normal(values.shape, "f4") / 5
    values += (np.outer(np.cos(np.arange(days) / 58.13), lat / 15) + 15)[:, :, None].astype("f4")
    values[:, waves[0] > 0.59] = np.nan
    coordinates = {"time": xr.date_range("2000", periods=days), "lat": lat, "lon": lon}
    packing = {"dtype": "i2", "scale_factor": np.float32(0.002), "_FillValue": -32768}
    packing |= {"zlib": bool(compression), "chunksizes": (1, len(lat), len(lon))}
    xr.DataArray(values, coordinates, name="sst").to_netcdf(path, encoding={"sst": packing})


def write_table(path: Path, count: int, compression: str | None = None) -> None:
    """256 columns of float32, in the chunks that h5py chooses."""
    import h5py

    values = np.random.default_rng(0).standard_normal((count, 256), "f4").round(2)
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=True, compression=compression)
