"""Memory, clusters and object stores at scale: python -m benchmarks.scale [CHECK...]"""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
import zarr

from benchmarks.cells import LARGE
from benchmarks.data import Data, long_store
from benchmarks.processes import ENVIRONMENT, ROOT, STREAMELM, Run, print_row, timed


def _fit(data: Any, work: Path, *options: Any, **environment: str) -> Run:
    words = [
        "fit",
        data,
        "--L",
        1000,
        "-o",
        work / "model.npz",
        "--force",
        "--quiet",
        "--json",
        *options,
    ]
    return timed(*STREAMELM, *words, **environment)


def _show(name: str, run: Run) -> None:
    rows = json.loads(run.printed)["rows"]
    print_row(
        [
            name,
            f"{rows:,}",
            f"{run.seconds:.1f} s",
            f"{rows / run.seconds:,.0f}",
            f"{run.peak / 1e6:,.0f} MB",
        ]
    )


def memory(folder: Path, work: Path) -> None:
    for chunks in (180, 1800):
        store = long_store(chunks).path(folder)
        _show(f"`fit` of {chunks * 2**24 / 1e9:.0f} GB", _fit(store, work))


def growth(folder: Path, work: Path) -> None:
    """Every streaming command, and again with ten times the rows."""
    data = Data(200_000, 1001)
    model, network, out = (
        work / "model.npz",
        work / "network.npz",
        ["-o", work / "out.zarr", "--force"],
    )
    timed(*STREAMELM, "fit", data.path(folder), "-o", model, "--force")
    timed(
        *STREAMELM,
        "fit",
        data.path(folder),
        "--labels",
        data.labels(folder),
        "--method",
        "elm-classifier",
        "--L",
        100,
        "-o",
        network,
        "--force",
    )
    stores = [long_store(chunks, data.width).path(folder) for chunks in (10, 100)]
    codes = {store: work / f"{store.stem}.codes" for store in stores}
    for store in stores:
        timed(*STREAMELM, "transform", model, store, "-o", codes[store], "--force")
    commands: dict[str, list[Any]] = {
        "fit": ["-o", work / "other.npz", "--force"],
        **{name: [model, *out] for name in ("transform", "inverse", "reconstruct")},
        "predict": [network, *out],
        "evaluate": [model],
        "convert": out,
    }
    for name, words in commands.items():
        for i, store in enumerate((stores[0], *stores)):
            path = codes[store] if name == "inverse" else store
            shutil.rmtree(work / "out.zarr", ignore_errors=True)
            run = timed(*STREAMELM, name, *words, path, "--json", "--quiet")
            if i:  # the first run compiles
                _show(f"`{name}`", run)


@contextmanager
def _cluster(work: Path) -> Iterator[Path]:
    file = work / "scheduler.json"
    common = [
        "--host",
        "127.0.0.1",
        "--scheduler-file",
        str(file),
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    programs = [
        ["dask_scheduler", "--port", "0"],
        *[["dask_worker", "--nthreads", "1", "--no-nanny"]] * 2,
    ]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", f"distributed.cli.{name}", *words, *common],
            stderr=subprocess.DEVNULL,
            env=ENVIRONMENT,
        )
        for name, *words in programs
    ]
    try:
        from distributed import Client

        with Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(2)
        yield file
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def cluster(folder: Path, work: Path) -> None:
    _show("two local threads", min(_fit(LARGE.path(folder), work) for _ in range(2)))
    with _cluster(work) as file:
        _show(
            "two workers of one thread",
            min(_fit(LARGE.path(folder), work, "--scheduler", file) for _ in range(2)),
        )


def s3(folder: Path, work: Path) -> None:
    import boto3
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    application, delay = DomainDispatcherApplication(create_backend_app), 0.0

    def delayed(*request: Any) -> Any:
        time.sleep(delay)
        return application(*request)

    server = make_server("127.0.0.1", 0, delayed, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "testing")
    environment |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    os.environ.update(environment)
    client, store = boto3.client("s3"), long_store(60).path(folder)
    client.create_bucket(Bucket="data")
    for path in filter(Path.is_file, store.rglob("*")):
        client.put_object(
            Bucket="data", Key=f"x.zarr/{path.relative_to(store)}", Body=path.read_bytes()
        )
    for delay in (0.0, 0.05):
        _show(
            f"S3, {1000 * delay:.0f} ms added",
            min(_fit("s3://data/x.zarr", work, **environment) for _ in range(2)),
        )
    server.shutdown()


def planning(folder: Path, work: Path) -> None:
    zarr.create_array(
        work / "empty.zarr",
        shape=(10**9, 2048),
        chunks=(8192, 2048),
        dtype=np.uint8,
        overwrite=True,
    )
    run = timed(sys.executable, "-m", "benchmarks.planning", work / "empty.zarr")
    _show("plan and first graph for 1,000 cores", run)


CHECKS: dict[str, Callable[[Path, Path], None]] = {
    check.__name__: check for check in (memory, growth, cluster, s3, planning)
}


@click.command(help=__doc__)
@click.argument("checks", nargs=-1, type=click.Choice(list(CHECKS)))
@click.option(
    "--data", "folder", type=Path, default=ROOT / "benchmarks/data", help="Kept for next time."
)
def main(checks: tuple[str, ...], folder: Path) -> None:
    work = folder.resolve() / "scale"
    work.mkdir(parents=True, exist_ok=True)
    print_row(["Job", "Rows", "Time", "Rows a second", "Peak"], is_header=True)
    for name in checks or CHECKS:
        CHECKS[name](work.parent, work)
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
