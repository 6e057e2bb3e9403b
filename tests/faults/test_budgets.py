"""The memory budget holds for every method and command, and for awkward inputs."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
import zarr

from streamelm import open_data
from streamelm.engine import machine
from streamelm.methods.registry import METHODS, Trait
from support import invoke, labelled, peak_memory, refusal, run, store


def assert_within_the_least_budget(*words):
    """The command, at the lowest budget that it accepts."""
    budget = "100 MB"
    while (result := invoke(*words, "--memory", budget)).exit_code:
        needed = re.search(r"needs (.*?) of memory", result.stderr)
        assert needed, result.stderr
        budget = needed[1]
    number, unit = budget.split()
    allowed = float(number) * {"MB": 1e6, "GB": 1e9}[unit]
    assert peak_memory(*words, "--memory", budget) <= allowed


@pytest.fixture
def rows():
    x, y = labelled(3000, 2500)
    np.save("y.npy", y)
    store("more.zarr", x * 2, (500, 2500))
    return store("x.zarr", x, (500, 2500))


@pytest.mark.parametrize("method", METHODS)
def test_every_method(method, rows):
    traits = METHODS[method].traits
    words = ["--method", method, "--L", 200 if Trait.ADDITIVE in traits else 16]
    if Trait.LABELS in traits:
        words += ["--labels", "y.npy"]
    elif Trait.ADDITIVE not in traits:
        words += ["--max-passes", 2]
    assert_within_the_least_budget("fit", rows, *words, "-o", "m.npz", "--force")
    action = "predict" if Trait.PREDICT in traits else "transform"
    assert_within_the_least_budget(action, "m.npz", rows, "-o", "out.npy", "--force")


@pytest.mark.parametrize(
    "command",
    [
        "update m.npz more.zarr -o out.npz",
        "merge m.npz shard.npz -o out.npz",
        "refit m.npz --L 100 -o out.npz",
        "inverse m.npz codes.zarr -o out.zarr",
        "reconstruct m.npz x.zarr -o out.zarr",
        "convert x.zarr -o out.zarr",
        "evaluate m.npz x.zarr --labels y.npy --report out.html",
        "compare x.zarr --labels y.npy --L 20 --seeds 1 --methods selm,pca",
    ],
    ids=lambda command: command.split()[0],
)
def test_every_command(command, rows):
    run("fit", rows, "--L", 400, "-o", "m.npz")
    run("fit", "more.zarr", "--encoder-from", "m.npz", "-o", "shard.npz")
    run("transform", "m.npz", rows, "-o", "codes.zarr")
    assert_within_the_least_budget(*command.split(), "--force")


def test_a_refusal_names_a_budget_that_is_enough(rows):
    run("fit", rows, "--L", 50, "-o", "m.npz")
    words = ["transform", "m.npz", rows, "-o", "out.npy", "--memory"]
    enough = re.search(r"needs (.*?) of memory", refusal(*words, "100MB"))[1]
    assert run(*words, enough)["rows"] == 3000


def test_sparse_rows_of_uneven_length():
    lengths = np.r_[np.full(100_000, 5), np.full(1200, 10_000)]
    columns = np.concatenate([np.arange(length, dtype="i4") for length in lengths])
    values = np.random.default_rng(0).random(len(columns), "f4")
    sp.save_npz("x.npz", sp.csr_array((values, columns, np.r_[0, lengths.cumsum()])), False)
    assert_within_the_least_budget("fit", "x.npz", "--L", 20, "--force")


def test_the_keys_of_many_chunks_are_not_held():
    count = 40_000
    zarr.create_array("x.zarr", shape=(count, 2), chunks=(1, 2), dtype="u1", zarr_format=2)
    for row in range(count):
        Path(f"x.zarr/{row}.0").touch()
    source = open_data("x.zarr").source
    tracemalloc.start()
    absence = source.absence()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (absence.n_chunks, absence.n_absent) == (count, 0)
    assert peak < 25 * count


def test_a_table_of_many_columns():
    x = np.random.default_rng(0).integers(100, size=(300, 20_000)) / 8
    names = ",".join(f"c{i}" for i in range(x.shape[1]))
    np.savetxt("x.csv", x, "%g", ",", header=names, comments="")
    assert_within_the_least_budget("fit", "x.csv", "--L", 5, "--force")


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000\n"},
        {"cpu/cpu.cfs_quota_us": "9\n", "cpu/cpu.cfs_period_us": "9\n"},
    ],
)
def test_the_default_is_a_containers_share_of_the_cores(monkeypatch, tmp_path, files):
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(8), raising=False)
    Path("cpu").mkdir()
    Path("cpu.max").write_text("max 100000\n")
    assert machine.allowed_cores() == 8
    for name, text in files.items():
        Path(name).write_text(text)
    assert machine.allowed_cores() == 1


def test_the_default_is_what_is_free_in_a_container(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    Path("memory.max").write_text(f"{8 * 10**9}\n")
    Path("memory.current").write_text(f"{79 * 10**8}\n")
    Path("memory.stat").write_text(f"anon 5\nactive_file 0\ninactive_file {10**8}\n")
    own = psutil.Process().memory_info().rss
    assert machine.allowed_memory() == pytest.approx(0.9 * (2e8 + own), rel=0.02)
