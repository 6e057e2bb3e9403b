"""Rows keep their order, and none is counted twice."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

import streamelm
from streamelm import PCA, SELMAE, ELMClassifier, StreamelmError
from streamelm.data.runs import Runs
from support import assert_is_pca_of, labelled, refusal, run, store, table

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
X = table(12_000, 8)
PCA_3 = ("--method", "pca", "--L", 3)


def test_a_list_keeps_its_order_and_the_order_is_recorded():
    x, y = labelled(1200)
    files = sorted(f"part-{i}.npy" for i in range(12))
    for name, part in zip(files, np.split(x, 12), strict=True):
        np.save(name, part)
    model = ELMClassifier(50).fit(files, y)
    np.testing.assert_allclose(model.beta_, ELMClassifier(50).fit(x, y).beta_)
    assert model.summary()["inputs"] == files
    model.predict(files, out="out.zarr")
    assert [
        each["name"] for each in zarr.open_array("out.zarr").attrs["streamelm"]["inputs"]
    ] == files


@pytest.mark.parametrize("first", [100, 10_000])
def test_update_adds_only_the_new_rows_of_a_store(first):
    array = zarr.open_array(store("log.zarr", X[:first]))
    run("fit", "log.zarr", *PCA_3, "-o", "m.npz")
    in_python = PCA(3).partial_fit("log.zarr")
    assert "already" in refusal("update", "m.npz", "log.zarr", "-o", "same.npz")
    for stop in (first + 7, first + 1000):
        array.append(X[array.shape[0] : stop])
        run("update", "m.npz", "log.zarr", "-o", "grown.npz")
        os.replace("grown.npz", "m.npz")
        assert_is_pca_of(streamelm.load("m.npz"), X[:stop])
        assert_is_pca_of(in_python.partial_fit("log.zarr"), X[:stop])
    with pytest.raises(StreamelmError, match="already"):
        in_python.partial_fit(array)
    assert in_python.partial_fit(X[:5]).partial_fit(X[:5]).n_samples_seen_ == first + 1010


def test_a_moved_copy_a_grown_folder_and_a_longer_table():
    os.mkdir("shards")
    np.save("shards/b.npy", X[:5000])
    run("fit", "shards", *PCA_3, "-o", "m.npz")
    np.save("shards/a.npy", X[5000:])
    assert run("update", "m.npz", "shards", "-o", "all.npz")["rows"] == 12_000
    shutil.copytree("shards", "elsewhere")
    assert "already" in refusal("update", "all.npz", "elsewhere", "-o", "twice.npz")
    pd.DataFrame(X.astype(float)).to_csv("longer.csv", index=False)
    run("update", "m.npz", "longer.csv", "-o", "longer.npz")
    assert_is_pca_of(streamelm.load("longer.npz"), X)


def test_a_path_with_other_rows_is_new_but_one_with_edited_rows_is_refused():
    np.save("today.npy", X[:6000])
    run("fit", "today.npy", *PCA_3, "-o", "m.npz")
    np.save("today.npy", X[6000:])
    run("update", "m.npz", "today.npy", "-o", "both.npz")
    assert_is_pca_of(streamelm.load("both.npz"), X)
    np.save("today.npy", np.vstack([X[:3] + 1, X[3:7000]]))
    assert "have changed" in refusal("update", "m.npz", "today.npy", "-o", "edited.npz")


def test_merge_refuses_an_overlap():
    array = zarr.open_array(store("log.zarr", X[:10_000]))
    before = PCA(3).fit("log.zarr")
    array.append(X[10_000:])
    for data in ("log.zarr", X, X[:10_000].astype(float), sp.csr_array(X[:10_000])):
        with pytest.raises(StreamelmError, match="twice"):
            streamelm.merge([before, PCA(3).fit(data)])
    assert "more than once" in refusal("fit", "log.zarr", "./log.zarr")


def test_different_shards_that_start_alike_are_merged(rng):
    tiles = rng.integers(256, size=(2, 20_000, 6), dtype="u1")
    tiles[:, :17_000] = 255
    pattern = sp.random_array((3000, 50), density=0.1, format="csr", rng=rng)
    for first, second in (tiles, (pattern, 2 * pattern), (X, -X)):
        model = SELMAE(4).fit(first)
        merged = streamelm.merge([model, SELMAE(4).fit(second, encoder_from=model)])
        assert merged.n_samples_seen_ == 2 * first.shape[0]


def test_a_model_of_format_1_knows_its_rows():
    rows = np.arange(240.0).reshape(40, 6) ** 2 % 17
    old = Path(__file__).parents[1] / "stored" / "format-1" / "pca.npz"
    assert "already" in refusal("update", old, store("x.zarr", rows), "-o", "m.npz")
    assert "twice" in refusal("merge", old, old, "-o", "m.npz")
    zarr.open_array("x.zarr").append(X[:9, :6])
    run("update", old, "x.zarr", "-o", "m.npz")
    assert_is_pca_of(streamelm.load("m.npz"), np.vstack([rows, X[:9, :6]]))


@pytest.mark.parametrize("data", ["shards", "shards/*.npy"])
def test_an_output_does_not_join_its_own_input(data):
    os.mkdir("shards")
    np.save("shards/a.npy", X)
    run("fit", data, "--L", 3, "-o", "m.npz")
    assert "input" in refusal("reconstruct", "m.npz", data, "-o", "shards/clean.npy")
    assert os.listdir("shards") == ["a.npy"]


def test_runs_are_sets(rng):
    for _ in range(100):
        a, b = rng.random((2, 40)) < rng.random((2, 1))
        first, second, rows = Runs.where(a), Runs.where(b), np.arange(40)
        for runs, mask in (
            (first | second, a | b),
            (first & second, a & b),
            (first - second, a & ~b),
        ):
            np.testing.assert_array_equal(runs.at(np.arange(len(runs))), np.flatnonzero(mask))
        np.testing.assert_array_equal(first.take(first.positions_of(second)).holds(rows), a & b)
