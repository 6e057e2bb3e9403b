"""Plans, and the memory that real processes take."""

import itertools
import tracemalloc

import numpy as np
import pytest
import zarr

import streamelm
from streamelm.data.dataset import Dataset
from streamelm.data.grid import GridSource
from streamelm.data.inputs import Input
from streamelm.data.runs import cut
from streamelm.engine.plan import Capacity, Cost, make_plan
from streamelm.engine.reading import read_blocks
from support import peak_memory, refusal, run, store, table, tiled_store


def test_plans_cover_every_row_once():
    rng = np.random.default_rng(0)
    for _ in range(300):
        rows, width, chunk = (int(10 ** rng.uniform(0, top)) for top in (8, 4, 5))
        source = GridSource(np.broadcast_to(np.float32(0), (rows, width)), "x", chunks=(chunk, 1))
        capacity = Capacity(int(rng.integers(1, 65)), int(10 ** rng.uniform(9, 11)))
        cost = Cost(flops_per_row=400 * width, cells_per_row=width + 100, sums_bytes=800 * width)
        plan = make_plan(Dataset.of([Input.of(source)]), cost, capacity)
        assert (plan.partitions[0].start, plan.partitions[-1].stop) == (0, rows)
        for before, after in itertools.pairwise(plan.partitions):
            assert before.stop == after.start < after.stop
            assert after.start % plan.block_rows == 0
        assert plan.peak_bytes <= capacity.memory
        assert plan.tasks * plan.threads <= capacity.cores


def test_blocks_do_not_depend_on_the_slabs():
    rng, x = np.random.default_rng(0), table(500, 3)
    for chunk, slab, block, start in rng.integers(1, 200, (100, 4)).tolist():
        source, rows = GridSource(x, "x", chunks=(chunk, 3)), range(start, 500)
        batches = read_blocks(Dataset.of([Input.of(source)]), rows, cut(rows, block), block, slab)
        for batch, wanted in zip(batches, cut(rows, block), strict=True):
            np.testing.assert_array_equal(batch.values, x[wanted.start : wanted.stop])


def test_memmap_is_never_copied_whole():
    np.save("x.npy", np.tile(table(1000, 100, dtype="f2"), (400, 1)))
    x = np.load("x.npy", mmap_mode="r")
    streamelm.SELMAE(10).fit(x[:100_000])  # compile
    tracemalloc.start()
    streamelm.SELMAE(10, workers=2).fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


@pytest.mark.parametrize(("chunk_rows", "copies"), [(8192, 8), (64, 500)])
def test_peak_is_the_same_at_twenty_times_the_rows(chunk_rows, copies):
    chunk = table(chunk_rows, 1024, dtype="u1")
    few, many = tiled_store("few.zarr", chunk, copies), tiled_store("many.zarr", chunk, 20 * copies)
    peaks = [
        peak_memory("fit", path, "--L", 50, "--workers", 2, "--force") for path in (few, few, many)
    ]
    assert peaks[2] < 1.1 * peaks[1]  # the first run may have compiled


@pytest.mark.parametrize(
    ("shape", "chunks", "nodes", "memory"),
    [
        ((60_000, 500), (5000, 500), 500, "500MB"),
        ((100, 200_000), (10, 200_000), 10, "850MB"),
        ((3000, 20_000), (100, 20_000), 300, "800MB"),
        ((200_000, 200), (200_000, 4), 20, "450MB"),
    ],
    ids=["tall", "very wide", "wide", "by column"],
)
def test_peak_is_within_the_estimate(shape, chunks, nodes, memory):
    x = np.random.default_rng(0).integers(16, size=shape, dtype="u1").astype("f4")
    words = ["fit", store("x.zarr", x, chunks), "--L", nodes, "--memory", memory]
    estimate = run(*words, "--dry-run")["peak_memory"]
    assert peak_memory(*words) <= estimate <= int(memory[:-2]) * 1e6


def test_impossible_budget_is_refused_before_reading():
    zarr.create_array("x.zarr", shape=(10**9, 2048), chunks=(8192, 2048), dtype="u1")
    message = refusal("fit", "x.zarr", "--L", 1000, "--memory", "100MB")
    enough = message.split("needs ")[1].split(" of")[0]
    assert run("fit", "x.zarr", "--L", 1000, "--memory", enough, "--dry-run")["rows"] == 10**9


def test_a_column_major_file_is_never_mapped_whole():
    x = np.tile(table(2000, 500), (100, 1))
    np.save("rows.npy", x)
    np.save("columns.npy", np.asfortranarray(x))
    words = "--method", "pca", "--L", 3, "--workers", 2, "--force"
    peaks = [peak_memory("fit", f"{name}.npy", *words) for name in ("rows", "rows", "columns")]
    assert peaks[2] < peaks[1] + x.nbytes / 4
    by_rows, by_columns = (streamelm.load(f"{name}.pca.npz") for name in ("rows", "columns"))
    np.testing.assert_allclose(by_columns.components_, by_rows.components_, atol=1e-9)
