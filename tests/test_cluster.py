"""Real scheduler and worker processes, on loopback."""

import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, Scheduler, SpecCluster, Worker, get_task_stream, get_worker
from distributed.deploy.spec import ProcessInterface
from sklearn.base import clone

import streamelm
from streamelm.data.dataset import Dataset
from streamelm.data.files import Folder
from streamelm.data.locations import Location
from streamelm.data.writers.npy import NpySink
from streamelm.engine import arrivals, checkpoint, cluster, plan, worker
from streamelm.engine.tasks import Task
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


@pytest.mark.parametrize(
    "model",
    [streamelm.SELMAE(6, n_hidden=80), streamelm.USELM(4, n_hidden=100)],
    ids=["selm", "us-elm"],
)
def test_more_hidden_nodes_than_components(pair, kernels, model):
    x, _ = labelled(20_000)
    path = store("x.zarr", x)
    wanted = clone(model).fit(path).transform(x)
    with get_task_stream(pair.client) as stream:
        got = clone(model).set_params(scheduler=pair.address).fit(path).transform(x)
    assert len({task["worker"] for task in stream.data if "fold" in str(task["key"])}) == 2
    assert relative_error(got, wanted) < 1e-4


def test_workers_read_a_zipped_store(pair, wanted, monkeypatch):
    shutil.make_archive("x.zarr", "zip", "x.zarr")
    monkeypatch.setattr(Dataset, "shipped", lambda *_: pytest.fail("the rows were sent"))
    model = streamelm.SELMAE(100, scheduler=pair.address).fit("x.zarr.zip")
    assert relative_error(model.components_, wanted.components_) < 1e-6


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
    monkeypatch.setattr(arrivals, "FIRST_WORKER_SECONDS", 0.2)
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


LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


class BatchJob(ProcessInterface):
    """Like dask-jobqueue's jobs, it counts as started while it is in the queue."""

    def __init__(self, scheduler, name, suffix="", **options):
        super().__init__()
        self._scheduler, self.worker = scheduler, None
        self._options = LOOPBACK | {"name": f"{name}{suffix}" if suffix else name} | options

    async def leave_queue(self, **options):
        self.worker = await Worker(self._scheduler, **self._options | options)

    async def close(self):
        if self.worker:
            await self.worker.close(executor_wait=False)
        await super().close()


def cluster_of(kind, spec=(), **options):
    scheduler = {"cls": Scheduler, "options": LOOPBACK | {"port": 0, "dashboard": False}}
    return SpecCluster(scheduler=scheduler, worker={"cls": kind, "options": options, **dict(spec)})


@pytest.fixture
def short_partitions(kernels, wanted, monkeypatch):
    monkeypatch.setattr(plan, "BYTES_PER_SECOND", 1e12)
    monkeypatch.setattr(plan, "SHORTEST_PARTITION", 0)
    monkeypatch.setattr(cluster, "PARTITION_SECONDS", 0)


def before_each_partition(monkeypatch, action):
    """For workers in this process."""
    call = Task.__call__

    def watched(task, rows, tick):
        action(rows)
        return call(task, rows, tick)

    monkeypatch.setattr(Task, "__call__", watched)


def test_an_adaptive_cluster_with_no_workers_yet(wanted, short_partitions, monkeypatch):
    together = threading.Barrier(3, timeout=60)
    first = iter(range(3))
    before_each_partition(monkeypatch, lambda _: next(first, None) is None or together.wait())
    with cluster_of(Worker, nthreads=3, memory_limit="1TB", **LOOPBACK) as held:
        held.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1)
        with Client(held):
            model = streamelm.SELMAE(100).fit("x.zarr")
    assert next(first, None) is None
    assert relative_error(model.components_, wanted.components_) < 1e-6


def test_a_queued_job_is_waited_for_and_gives_its_own_memory(wanted, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "streamelm")
    monkeypatch.setattr(arrivals, "FIRST_WORKER_SECONDS", 0)
    monkeypatch.setattr(worker, "MEMORY_SHARE", 1e-4)  # a real limit would pause this process
    with cluster_of(BatchJob, memory_limit="2GB") as held, Client(held) as client:
        held.scale(1)
        with ThreadPoolExecutor(1) as pool:
            fit = pool.submit(streamelm.SELMAE(100, scheduler=client).fit, "x.zarr")
            wait_until(lambda: "Waiting for a worker" in caplog.text or fit.done())
            held.sync(held.workers[0].leave_queue)
            with pytest.raises(streamelm.StreamelmError, match="may use 1 MB"):
                fit.result()


def test_a_larger_worker_that_joins_uses_all_its_threads(wanted, short_partitions, monkeypatch):
    together = threading.Barrier(3, timeout=60)
    first = iter(range(3))
    with cluster_of(BatchJob, memory_limit=0) as held, Client(held):
        held.scale(2)
        wait_until(lambda: len(held.requested) == 2)
        held.sync(held.workers[0].leave_queue, nthreads=1)

        def meet(rows):
            if rows.start == 0 and not held.workers[1].worker:
                held.sync(held.workers[1].leave_queue, nthreads=3)
            elif get_worker().name == 1 and next(first, None) is not None:
                together.wait()

        before_each_partition(monkeypatch, meet)
        model = streamelm.SELMAE(100).fit("x.zarr")
    assert next(first, None) is None
    assert relative_error(model.components_, wanted.components_) < 1e-6


def test_the_last_worker_dies_before_it_has_sent_its_sums(wanted, monkeypatch):
    monkeypatch.setattr(arrivals, "WORKERLESS_SECONDS", 0.2)
    with cluster_of(BatchJob, memory_limit=0) as held, Client(held):
        held.scale(1)
        wait_until(lambda: held.requested)
        (job,) = held.workers.values()
        held.sync(job.leave_queue)

        async def die(comm, **_):
            comm.abort()
            held.loop.add_callback(job.close)

        job.worker.handlers["get_data"] = die
        with pytest.raises(streamelm.StreamelmError, match="no workers left"):
            streamelm.SELMAE(100).fit("x.zarr")


@pytest.mark.parametrize("suffix", ["", "-0"], ids=["one process a job", "a group"])
def test_the_wall_time_ends(wanted, short_partitions, monkeypatch, caplog, suffix):
    caplog.set_level(logging.INFO, "streamelm")
    monkeypatch.setattr(arrivals, "WORKERLESS_SECONDS", 0.2)
    monkeypatch.setattr(checkpoint, "SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "TIME_SHARE", 0)  # so only the error writes one
    model = streamelm.SELMAE(100, checkpoint="kept")
    spec = {"group": [suffix]} if suffix else {}
    with cluster_of(BatchJob, spec, suffix=suffix, nthreads=1, memory_limit=0) as held:
        held.scale(1)
        wait_until(lambda: held.requested)
        (job,) = held.workers.values()
        held.sync(job.leave_queue)
        with Client(held), monkeypatch.context() as patch:
            before_each_partition(patch, lambda rows: rows.start > 20_000 and held.sync(job.close))
            with pytest.raises(streamelm.StreamelmError, match="no workers left"):
                model.fit("x.zarr")
            assert held.plan
            patch.setattr(arrivals, "FIRST_WORKER_SECONDS", 0.2)
            with pytest.raises(streamelm.StreamelmError, match="no workers"):
                model.fit("x.zarr")
    assert relative_error(model.fit("x.zarr").components_, wanted.components_) < 1e-6
    assert "Resuming" in caplog.text


def test_the_scheduler_is_killed(empty):
    tiled_store("x.zarr", table(4096, 1024, dtype="u1"), 200)
    empty.add_workers(1)
    command = spawn("fit", "x.zarr", "--L", 500, "--scheduler", empty.address)
    wait_until(lambda: "fold" in str(empty.client.processing()))
    empty.started[0].kill()
    assert "The scheduler was lost" in command.communicate(timeout=300)[1]


@pytest.mark.parametrize("stage", ["capacity", "executor", "cores"])
def test_the_scheduler_is_killed_between_tasks(empty, monkeypatch, stage):
    def after_the_kill(*args, **options):
        empty.started[0].kill()
        empty.started[0].wait()
        return original(*args, **options)

    original = getattr(cluster.Cluster, stage)
    monkeypatch.setattr(cluster.Cluster, stage, after_the_kill)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    empty.add_workers(1)
    message = refusal("fit", store("x.zarr", table()), "--scheduler", empty.address)
    assert "The scheduler was lost" in message
