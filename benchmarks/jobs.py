"""Whole jobs, from the raw file to a labelled result: python -m benchmarks.jobs [GROUP...]"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from benchmarks import job_data
from benchmarks.processes import ROOT, STREAMELM, Run, print_row, timed

PEER = [sys.executable, "-m", "benchmarks.job_peers"]


def _cells_error(ours: Path, theirs: Path) -> float:
    import anndata

    own, other = anndata.read_h5ad(ours), anndata.read_h5ad(theirs)
    if list(own.var_names) != list(other.var_names):
        return np.inf
    return np.abs(own.uns["pca"]["variance"] / other.uns["pca"]["variance"] - 1).max()


def _vectors_error(ours: Path, theirs: Path) -> float:
    """The two were fitted on other rows, so what they share is the angles between vectors."""
    import pandas as pd

    own, other = (pd.read_parquet(path) for path in (ours, theirs))
    if not own.id.equals(other.id):
        return np.inf
    first, second = (np.stack(frame.embedding[:: len(frame) // 500]) for frame in (own, other))
    return 1 - np.corrcoef((first @ first.T).ravel(), (second @ second.T).ravel())[0, 1]


def _ocean_error(ours: Path, theirs: Path) -> float:
    import xarray as xr

    own, other = (xr.load_dataset(path).explained_variance_ratio for path in (ours, theirs))
    return float(abs(own / other - 1).max())


class Job(NamedTuple):
    file: str
    write: Callable[..., None]
    rows: int
    options: str
    suffix: str
    peers: tuple[str, ...]
    error: Callable[[Path, Path], float]
    tolerance: float


JOBS = {
    "cells": Job(
        file="raw.h5ad",
        write=job_data.write_cells,
        rows=200_000,
        options="--L 50 --preprocess normalize-total=1e4,log1p,variable-genes=2000,zscore=10",
        suffix=".h5ad",
        peers=("scanpy", "scanpy_dask"),
        error=_cells_error,
        tolerance=1e-3,
    ),
    "vectors": Job(
        file="shards.parquet",
        write=job_data.write_vectors,
        rows=1_200_000,
        options="--L 64 --normalize --sample 100000",
        suffix=".parquet",
        peers=("faiss",),
        error=_vectors_error,
        tolerance=0.01,
    ),
    "days": Job(
        file="sst.nc",
        write=job_data.write_ocean,
        rows=7300,
        options="--L 10 --preprocess anomalies=month,coslat",
        suffix=".nc",
        peers=("xeofs",),
        error=_ocean_error,
        tolerance=1e-3,
    ),
}
# The rows of each file whose reading is timed.
FILES = {
    "table.h5": (job_data.write_table, 500_000),
    "raw.h5ad": (job_data.write_cells, 50_000),
    "sst.nc": (job_data.write_ocean, 3650),
    "shards.parquet": (job_data.write_vectors, 300_000),
}


def _made(folder: Path, name: str, write: Callable[..., None], rows: int, *codec: str) -> Path:
    path = folder / "-".join([str(rows), *codec, name])
    if not path.exists():
        write(unfinished := path.with_name(f"unfinished-{path.name}"), rows, *codec)
        unfinished.rename(path)
    return path


def _ours(job: Job, data: Path, out: Path) -> Run:
    model = out.with_name("model.npz")
    words = ["--method", "pca", *job.options.split()]
    fit = timed(*STREAMELM, "fit", data, *words, "-o", model, "--force")
    transform = timed(*STREAMELM, "transform", model, data, "-o", out, "--force")
    return Run(fit.seconds + transform.seconds, max(fit.peak, transform.peak), "")


def _shown(run: Run) -> list[str]:
    return [f"{run.seconds:.2f} s", f"{run.peak / 1e6:,.0f} MB"]


def peers(folder: Path, repeats: int) -> None:
    print_row(["Job", "streamelm", "Peak", "Peer", "Its time", "Its peak", "Ratio"], is_header=True)
    for name, job in JOBS.items():
        data = _made(folder, job.file, job.write, job.rows)
        out, theirs = (folder / f"{owner}{job.suffix}" for owner in ("ours", "theirs"))
        for peer in job.peers:
            pairs = [
                (_ours(job, data, out), timed(*PEER, peer, data, theirs)) for _ in range(repeats)
            ]
            own, other = map(min, zip(*pairs, strict=True))
            if (error := job.error(out, theirs)) > job.tolerance:
                raise click.ClickException(f"Our {name} are {error:.2g} from those of {peer}.")
            ratio = f"**{other.seconds / own.seconds:.2f}**"
            print_row([f"{job.rows:,} {name}", *_shown(own), peer, *_shown(other), ratio])


def growth(folder: Path, repeats: int) -> None:
    print_row(["Job", "A tenth of the rows", "Peak", "All", "Peak"], is_header=True)
    for name, job in JOBS.items():
        files = [_made(folder, job.file, job.write, rows) for rows in (job.rows // 10, job.rows)]
        out = folder / f"ours{job.suffix}"
        few, many = (min(_ours(job, data, out) for _ in range(repeats)) for data in files)
        print_row([f"{job.rows:,} {name}", *_shown(few), *_shown(many)])


def reading(folder: Path, repeats: int) -> None:
    """The start-up is what a line through the times for a twelfth of the rows and for all leaves."""
    print_row(["File", "Rows", "`fit` rp", "Start-up", "Its library", "Ratio"], is_header=True)
    for name, (write, rows) in FILES.items():
        for codec in ((), ("gzip",)):
            data = _made(folder, name, write, rows, *codec)
            fit = [*STREAMELM, "fit", data, "--method", "rp", "-o", folder / "model.npz", "--force"]
            whole, start = (
                min(timed(*fit, *more).seconds for _ in range(repeats))
                for more in ([], ["--rows", f":{rows // 12}"])
            )
            start -= (whole - start) / 11  # less the time of those rows
            floor = min(float(timed(*PEER, "read", data, "").printed) for _ in range(repeats))
            times = (f"{seconds:.2f} s" for seconds in (whole, start, floor))
            print_row(
                [", ".join([name, *codec]), f"{rows:,}", *times, f"{(whole - start) / floor:.2f}"]
            )


GROUPS = {"peers": peers, "growth": growth, "reading": reading}


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option("--data", type=Path, default=ROOT / "benchmarks/data", help="Kept for next time.")
@click.option("--repeats", default=2, help="The fastest of so many runs counts.")
def main(groups: tuple[str, ...], data: Path, repeats: int) -> None:
    data.mkdir(exist_ok=True)
    for group in groups or GROUPS:
        GROUPS[group](data.resolve(), repeats)
        print()


if __name__ == "__main__":
    main()
