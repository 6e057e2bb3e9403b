"""streamelm and its peers in turn, as whole processes: python -m benchmarks.speed [GROUP...]"""

import os
import shutil
import sys
import timeit
from pathlib import Path
from typing import Any

import click
import numpy as np
import scipy.optimize
import scipy.special
import zarr
from sklearn.decomposition import PCA

import streamelm
from benchmarks import peers
from benchmarks.cells import GROUPS, HARDWARE_GROUPS, Cell
from benchmarks.data import Data, first_rows
from benchmarks.processes import ROOT, STREAMELM, print_row, timed
from streamelm.methods.registry import METHODS, Trait

TOLERANCE = 0.005


def _unexplained(cell: Cell, model: Any, x: np.ndarray, components: np.ndarray) -> float:
    target = (x - model.mean_) / model.scale_
    if cell.method == "nmf":
        target = target[:200]
        output = (
            np.array([scipy.optimize.nnls(components.T, row)[0] for row in target]) @ components
        )
    elif cell.method in ("pca", "tae"):
        output = target @ np.linalg.pinv(components) @ components
    else:
        output = _hidden(model, x) @ components
    return float(np.sum((output - target) ** 2) / np.sum(target**2))


def _hidden(model: Any, x: np.ndarray) -> np.ndarray:
    layer = model.encoder_
    return scipy.special.expit((x - layer.mean) / layer.scale @ layer.weights + layer.bias)


def _shortfall(cell: Cell, data: Path, work: Path) -> float:
    """How much worse our answer is than the peer's, or how far from it where both must be equal."""
    model, theirs = streamelm.load(work / "model.npz"), work / "theirs"
    wanted = zarr.open_array(theirs)[:2000] if theirs.exists() else np.load(f"{theirs}.npy")
    if cell.command != "fit":
        got, wanted = zarr.open_array(work / "ours.zarr")[:2000].astype(float), wanted[:2000]
        if cell.command == "predict":
            return float(np.mean(got != wanted))
        return float(np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) or 1))
    if cell.method == "srp":
        got = np.abs(model.components_.data)
        return float(np.linalg.norm(got - np.abs(wanted).ravel()) / np.linalg.norm(got))
    x = first_rows(data)
    if cell.method == "elm-classifier":
        y = np.load(cell.data.labels(data.parent))[: len(x)]
        return float(np.mean((_hidden(model, x) @ wanted).argmax(1) == y) - model.score(x, y))
    return _unexplained(cell, model, x, model.components_) - _unexplained(cell, model, x, wanted)


def _time_cell(cell: Cell, folder: Path, work: Path, repeats: int) -> None:
    data, model, ours = cell.data.path(folder), work / "model.npz", work / "ours.zarr"
    labels = [cell.data.labels(folder)] if Trait.LABELS in METHODS[cell.method].traits else []
    quietly = ["--force", "--quiet"]
    words = ["fit", data, "--method", cell.method, "--L", cell.size, *cell.options, "-o", model]
    words += ["--labels", *labels] if labels else []
    if cell.command != "fit":
        timed(*STREAMELM, *words, *quietly)
        if cell.command == "inverse":
            timed(*STREAMELM, "transform", model, data, "-o", data := work / "codes.zarr", *quietly)
        words = [cell.command, *[model] * (cell.command != "convert"), data]
        words += ["-o", ours] * (cell.command != "evaluate")
    timed(*STREAMELM, *words, *quietly)  # compiles, and brings the data into the page cache
    for peer in cell.peers:
        runs = []
        for _ in range(repeats):
            for old in (ours, work / "theirs"):
                shutil.rmtree(old, ignore_errors=True)
            peer_words = [
                sys.executable,
                "-m",
                "benchmarks.peers",
                peer,
                data,
                model,
                work / "theirs",
                *labels,
            ]
            runs.append((timed(*STREAMELM, *words, *quietly), timed(*peer_words)))
            if runs[-1][1].seconds > 15:  # long runs vary little
                break
        shortfall = 0.0 if peer == "read_only" else _shortfall(cell, data, work)
        if shortfall > TOLERANCE:
            raise click.ClickException(f"{cell} differs from {peer} by {shortfall:.2g}.")
        we, they = (min(side) for side in zip(*runs, strict=True))
        print_row(
            [
                f"`{cell.command}` {cell.method}" if cell.command != "convert" else "`convert`",
                f"{cell.data}, on {cell.cores}" if cell.cores else cell.data,
                f"{cell.size:,}" if cell.command != "convert" else "",
                f"{we.seconds:.2f} s",
                f"{we.peak / 1e6:,.0f} MB",
                peer,
                f"{they.seconds:.2f} s",
                f"**{they.seconds / we.seconds:.2f}**",
            ]
        )


def _time_calls(folder: Path, work: Path) -> None:
    """Warm calls within one process."""

    def best(call: Any, number: int) -> float:
        call()
        return min(timeit.repeat(call, number=number, repeat=5)) / number

    path, small = (
        str(Data(24_300, 2048).path(folder)),
        first_rows(Data(1000, 64, "float32").path(folder)).astype("f4"),
    )
    x = zarr.open_array(path)[:].astype("f4")
    streamelm.SELMAE(1000).fit(path).save(work / "model.npz")
    job, ours, theirs = (
        peers.Job(path, str(work / "model.npz"), ""),
        streamelm.PCA(100).fit(x),
        PCA(100).fit(x),
    )
    calls = [
        (
            "`SELMAE(1000).fit`, 24,300 × 2,048 uint8 zarr",
            lambda: streamelm.SELMAE(1000).fit(path),
            "numpy_loop",
            lambda: peers.numpy_loop(job),
            1,
        ),
        (
            "`SELMAE(10).fit`, 1,000 × 64",
            lambda: streamelm.SELMAE(10).fit(small),
            "`PCA(10).fit`",
            lambda: PCA(10).fit(small),
            20,
        ),
        (
            "`PCA(100).fit`, 24,300 × 2,048 float32",
            lambda: streamelm.PCA(100).fit(x),
            "the same",
            lambda: PCA(100).fit(x),
            1,
        ),
        *(
            (
                f"`PCA.transform`, {rows:,} × 2,048",
                lambda rows=rows: ours.transform(x[:rows]),
                "the same",
                lambda rows=rows: theirs.transform(x[:rows]),
                number,
            )
            for rows, number in ((1, 200), (1000, 10), (24_300, 1))
        ),
    ]
    print_row(["Call", "streamelm", "Peer", "Its time", "Ratio"], is_header=True)
    for name, our_call, peer, their_call, number in calls:
        we, they = best(our_call, number), best(their_call, number)
        print_row(
            [name, f"{1e3 * we:,.4g} ms", peer, f"{1e3 * they:,.4g} ms", f"**{they / we:.2f}**"]
        )


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice([*GROUPS, *HARDWARE_GROUPS, "python"]))
@click.option(
    "--data", "folder", type=Path, default=ROOT / "benchmarks/data", help="Kept for next time."
)
@click.option("--repeats", default=2, help="The best of so many counts.")
@click.option("--only", default="", help="Only the cells with this in their description.")
def main(groups: tuple[str, ...], folder: Path, repeats: int, only: str) -> None:
    work = folder.resolve() / "work"
    work.mkdir(parents=True, exist_ok=True)
    cores = sorted(os.sched_getaffinity(0))
    for group in groups or [*GROUPS, "python"]:
        print(f"\n### {group.capitalize()}\n")
        if group == "python":
            _time_calls(work.parent, work)
            continue
        print_row(
            ["Job", "Data", "L", "streamelm", "Peak", "Peer", "Its time", "Ratio"], is_header=True
        )
        for cell in (GROUPS | HARDWARE_GROUPS)[group]:
            is_wanted = only in f"{cell.command} {cell.method} {cell.data} {cell.size}"
            if is_wanted and (cell.cores or 1) <= len(cores):
                os.sched_setaffinity(0, cores[: cell.cores])  # both sides inherit it
                _time_cell(cell, work.parent, work, repeats)
                os.sched_setaffinity(0, cores)
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
