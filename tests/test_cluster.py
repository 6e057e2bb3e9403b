"""Real scheduler and worker processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, get_task_stream

import streamelm
from streamelm.data.dataset import Dataset
from streamelm.data.files import Folder
from streamelm.data.locations import Location
from streamelm.data.writers.npy import NpySink
from streamelm.engine import cluster
from streamelm.estimators.stored import ESTIMATORS
from support import (
    cells,
    finish,
    labelled,
    ocean,
    output,
    refusal,
    relative_error,
    rows_of,
    run,
    small,
    spawn,
    spawn_eager,
    store,
    table,
    tiled_store,
    wait_until,
)


class Processes:
    def __init__(self, folder):
        self.folder, self.started, self.file = folder, [], str(folder / "scheduler.json")
        self.start(
            "dask_scheduler", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        )
        self.client = Client(scheduler_file=self.file, set_as_default=False, timeout=60)
        self.address = self.client.scheduler.address

    def start(self, program, *words, **env):
        command = [sys.executable, "-m", f"distributed.cli.{program}", "--host", "127.0.0.1"]
        command += ["--scheduler-file", self.file, *words]
        self.started.append(
            subprocess.Popen(
                command, cwd=self.folder, env=os.environ | env, stderr=subprocess.DEVNULL
            )
        )
        return self.started[-1]

    def add_workers(self, count, **env):
        wanted = len(self.client.nthreads()) + count
        words = [
            "--nthreads",
            "1",
            "--no-nanny",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        workers = [self.start("dask_worker", *words, **env) for _ in range(count)]
        self.client.wait_for_workers(wanted, timeout=60)
        return workers

    def close(self):
        self.client.close()
        for process in self.started:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("cluster"))
    processes.add_workers(2)
    yield processes
    processes.close()


@pytest.fixture
def empty(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("cluster"))
    yield processes
    processes.close()


@pytest.fixture
def wanted():
    return streamelm.SELMAE(100).fit(store("x.zarr", table(30_000, 200, dtype="u1")))


def test_fit_and_transform(pair, wanted):
    with get_task_stream(pair.client) as stream:
        assert run("fit", "x.zarr", "--scheduler", pair.address, "-o", "m.npz")["rows"] == 30_000
        run("transform", "m.npz", "x.zarr", "--scheduler", pair.file, "-o", "codes.zarr")
        run("transform", "m.npz", "x.zarr", "--scheduler", pair.file, "-o", "codes.npy")
    assert len({task["worker"] for task in stream.data if "fold" in str(task["key"])}) == 2
    assert relative_error(streamelm.load("m.npz").components_, wanted.components_) < 1e-6
    for codes in (zarr.open_array("codes.zarr")[:], np.load("codes.npy")):
        assert relative_error(codes, wanted.transform("x.zarr")) < 1e-6


def test_whole_jobs(pair):
    cells().write_h5ad("raw.h5ad")
    ocean().to_netcdf("sst.nc")
    jobs = {"raw.h5ad": "l2,log1p,variable-genes=50,zscore=4", "sst.nc": "anomalies=month,coslat"}
    for path, steps in jobs.items():
        here = streamelm.PCA(3, preprocess=steps).fit(path).transform(path)
        there = streamelm.PCA(3, preprocess=steps, scheduler=pair.address).fit(path)
        there.transform(path, out="codes.parquet", overwrite=True)
        assert relative_error(rows_of("codes.parquet"), here) < 1e-4


def test_one_host_writes_a_npy_file(pair, wanted, monkeypatch):
    """Over NFS, hosts that share a page would overwrite each other's rows."""
    written_here, write = [], NpySink.write

    def counted(sink, start, values):
        written_here.append(len(values))
        write(sink, start, values)

    monkeypatch.setattr(NpySink, "write", counted)
    wanted.set_params(scheduler=pair.address).transform("x.zarr", out="codes.npy")
    assert sum(written_here) == 30_000


def test_callers_client_and_dask_arrays(pair, wanted):
    with Client(pair.address), get_task_stream() as stream:
        held = da.from_zarr(os.path.abspath("x.zarr")).persist()
        model = streamelm.SELMAE(100).fit(held)
        codes = model.transform(held).compute()
    assert any("fold" in str(task["key"]) for task in stream.data)
    assert relative_error(model.components_, wanted.components_) < 1e-6
    assert relative_error(codes, wanted.transform("x.zarr")) < 1e-6


@pytest.mark.parametrize("method", ESTIMATORS)
def test_every_method(pair, method):
    x, y = labelled()
    path = store("x.zarr", x)
    with get_task_stream(pair.client) as stream:
        model = small(method, scheduler=pair.address).fit(path, y)
    assert any("fold" in str(task["key"]) for task in stream.data)
    assert relative_error(output(model, x), output(small(method).fit(x, y), x)) < 1e-4


def test_rows_that_workers_cannot_read_are_sent(pair):
    x, y = labelled()
    np.savetxt("x.csv", np.column_stack([x, y]), delimiter=",")
    model = small("elm-classifier", scheduler=pair.address).fit("x.csv", "40")
    assert relative_error(output(model, x), output(small("elm-classifier").fit(x, y), x)) < 1e-4


def test_bad_data_is_named(pair):
    x = table(200_000, 20)
    x[-1, 3] = np.nan
    assert "row 199999, column 3" in refusal("fit", store("x.zarr", x), "--scheduler", pair.address)


def test_workers_that_cannot_see_the_data(pair, wanted):
    (rows,) = streamelm.open_data("x.zarr").inputs
    source = Dataset.of([replace(rows, files=(Folder(Location.parse("only-here.zarr")),))])
    with pytest.raises(streamelm.StreamelmError, match="worker cannot see"):
        streamelm.SELMAE(scheduler=pair.address).fit(source)


def test_worker_is_killed_and_one_of_another_kind_joins(empty):
    tiled_store("x.zarr", table(4096, 1024, dtype="u1"), 80)
    run("fit", "x.zarr", "--L", 500, "-o", "local.npz")
    local = streamelm.load("local.npz").components_
    for env, tolerance in [({}, 1e-6), ({"NUMBA_CPU_NAME": "generic"}, 2e-3)]:
        victim = empty.add_workers(1)[0]
        empty.add_workers(1, **env)
        command = spawn(
            "fit", "x.zarr", "--L", 500, "--scheduler", empty.address, "--json", "--force"
        )
        wait_until(
            lambda: sum("fold" in str(keys) for keys in empty.client.processing().values()) >= 2
        )
        victim.kill()
        assert json.loads(finish(command)[0])["rows"] == 4096 * 80
        assert relative_error(streamelm.load("x.selm.npz").components_, local) < tolerance


def test_command_is_killed_and_run_again(pair):
    tiled_store("x.zarr", table(4096, 1024, dtype="u1"), 100)
    run("fit", "x.zarr", "--L", 300, "-o", "local.npz")
    words = ["fit", "x.zarr", "--L", 300, "--scheduler", pair.address, "--json"]
    command = spawn_eager(*words)
    wait_until(lambda: any(Path().glob("*.checkpoint/*.npz")))
    command.kill()
    command.communicate()
    out, err = finish(spawn(*words))
    assert "Resuming" in err
    assert json.loads(out)["rows"] == 409_600
    got, wanted = (streamelm.load(name).components_ for name in ("x.selm.npz", "local.npz"))
    assert relative_error(got, wanted) < 1e-6


def test_no_workers_and_another_version(empty, wanted, monkeypatch):
    monkeypatch.setattr(cluster, "FIRST_WORKER_SECONDS", 0.2)
    assert "no workers" in refusal("fit", "x.zarr", "--scheduler", empty.address)
    Path("old/streamelm-0.0.1.dist-info").mkdir(parents=True)
    Path("old/streamelm-0.0.1.dist-info/METADATA").write_text("Name: streamelm\nVersion: 0.0.1\n")
    empty.add_workers(1, PYTHONPATH=os.path.abspath("old"))
    assert "streamelm 0.0.1" in refusal("fit", "x.zarr", "--scheduler", empty.address)


def test_unreachable_scheduler(wanted, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert "cannot be reached" in refusal("fit", "x.zarr", "--scheduler", address)
    assert "does not exist" in refusal("fit", "x.zarr", "--scheduler", "scheduler.json")
