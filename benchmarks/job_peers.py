"""Each field's own tools: python -m benchmarks.job_peers NAME INPUT OUTPUT"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np


def _single_cell_steps(adata: Any, out: str) -> None:
    import scanpy as sc

    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, 50, svd_solver="covariance_eigh")
    adata.obsm["X_pca"] = np.asarray(adata.obsm["X_pca"])
    del adata.X
    adata.write_h5ad(out)


def scanpy(path: str, out: str) -> None:
    import anndata

    _single_cell_steps(anndata.read_h5ad(path), out)


def scanpy_dask(path: str, out: str) -> None:
    import anndata
    import h5py

    with h5py.File(path) as file:
        tables: dict[str, Any] = {key: anndata.io.read_elem(file[key]) for key in ("obs", "var")}
        lazy = anndata.experimental.read_elem_lazy(file["X"], chunks=(10_000, -1))
        _single_cell_steps(anndata.AnnData(lazy, **tables), out)


def faiss(folder: str, out: str) -> None:
    """It trains on the first shard, and then writes a file for each, on two threads."""
    import faiss
    import pyarrow as pa
    import pyarrow.parquet as pq

    def matrix(table: Any) -> np.ndarray:
        return table["embedding"].combine_chunks().values.to_numpy().reshape(len(table), -1)

    paths = sorted(Path(folder).iterdir())
    first = matrix(pq.read_table(paths[0]))
    pca = faiss.PCAMatrix(first.shape[1], 64)
    pca.train(first)
    Path(out).mkdir(exist_ok=True)

    def write(path: Path) -> None:
        table = pq.read_table(path)
        codes = pca.apply(matrix(table))
        faiss.normalize_L2(codes)
        table = table.set_column(
            1, "embedding", pa.FixedSizeListArray.from_arrays(codes.ravel(), 64)
        )
        pq.write_table(table, Path(out, path.name), use_dictionary=False, compression="none")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, paths))


def xeofs(path: str, out: str) -> None:
    import xarray as xr
    from xeofs.single import EOF

    months = xr.load_dataarray(path).groupby("time.month")
    eof = EOF(10, use_coslat=True, random_state=0)
    eof.fit((months - months.mean()).drop_vars("month"), "time")
    names = "scores", "components", "explained_variance_ratio"
    xr.Dataset({name: getattr(eof, name)() for name in names}).drop_attrs().to_netcdf(out)


def read(path: str, _: str) -> None:
    """No peer but a floor. Prints the seconds that the format's library takes, less its import."""
    import time

    import anndata
    import h5py
    import netCDF4
    import pyarrow.parquet as pq

    readers = {
        ".h5": lambda: h5py.File(path)["x"][:],
        ".h5ad": lambda: anndata.read_h5ad(path),
        ".nc": lambda: netCDF4.Dataset(path)["sst"][:],
        ".parquet": lambda: pq.read_table(path),
    }
    started = time.perf_counter()
    readers[Path(path).suffix]()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
