"""Threads, caches and other things about the process."""

import os
import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest
from threadpoolctl import threadpool_info

import streamelm
from streamelm.backends.threads import blas_threads
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.sums import Sums
from streamelm.settings import RunSettings
from support import finish, relative_error, spawn, store, table

FIT = ("fit", "x.zarr", "--L", 100, "--json")


@pytest.fixture
def wanted():
    return streamelm.SELMAE(100).fit(store("x.zarr", table(20_000, 200, dtype="u1"))).components_


@dataclass
class Count(Sums):
    n_rows: int


def blas_limits():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_workqueue_threading_layer(wanted):
    finish(spawn(*FIT, "--workers", 4, env=os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}))
    assert relative_error(streamelm.load("x.selm.npz").components_, wanted) < 1e-6


def test_six_cold_processes_at_once(wanted, tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    processes = [spawn(*FIT, "-o", f"{i}.npz", env=env) for i in range(6)]
    errors = [finish(process)[1] for process in processes]
    assert all("rows/s" in text and "left" in text for text in errors)  # compiling makes them long
    finish(spawn(*FIT, "-o", "6.npz", env=env))
    for i in range(7):
        assert relative_error(streamelm.load(f"{i}.npz").components_, wanted) < 1e-6


def test_nowhere_to_cache_on_a_processor_without_kernels(wanted):
    # Permissions do not bind root, so numba is told to try one folder, which cannot be made.
    env = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": os.path.join(os.devnull, "cache"),
        "NUMBA_CPU_NAME": "generic",
    }
    finish(spawn(*FIT, env=env))
    assert 0 < relative_error(streamelm.load("x.selm.npz").components_, wanted) < 2e-3


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
def test_affinity_mask_sets_the_workers():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from streamelm.engine.machine import local_capacity; print(local_capacity(None, None).cores)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"


@pytest.mark.usefixtures("kernels")
def test_busy_threads_stay_within_the_workers():
    before, threads, limits = blas_limits(), set(), set()

    def step(batches, _):
        threads.add(threading.get_ident())
        limits.update(blas_limits())
        return Count(sum(len(batch.values) for batch in batches))

    with Engine(RunSettings(workers=2)) as engine:
        cost = Cost(flops_per_row=1e8, cells_per_row=4)
        sums = engine.sum(step, streamelm.open_data(table(50_000, 4)), cost, label="Counting")
    assert sums.n_rows == 50_000
    assert len(threads) <= 2
    assert limits == {1}
    assert blas_limits() == before


def test_blas_limits_may_overlap():
    before, first, second = blas_limits(), blas_threads(1), blas_threads(1)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert set(blas_limits()) == {1}
    second.__exit__(None, None, None)
    assert blas_limits() == before
