"""Nothing is published, and no checkpoint applied, once the data has changed."""

import logging
import os

import boto3
import h5py
import numpy as np
import pytest
import zarr

import streamelm
from streamelm import PCA, StreamelmError, open_data
from streamelm.engine import checkpoint
from streamelm.engine.engine import Engine
from streamelm.methods import pca
from support import assert_is_pca_of, refusal, run, store, table

X = table(3000, 6, dtype="f8")


def overwrite(path, x):
    """In place, with the same size and time stamp."""
    before = os.stat(path)
    if path.endswith(".h5"):
        with h5py.File(path, "r+") as file:
            file["X"][...] = x
    else:
        np.save(path, x)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
@pytest.mark.parametrize(
    "words", [["fit"], ["transform", "m.npz"], ["update", "m.npz"], ["convert"]]
)
def test_an_input_that_is_replaced_during_a_run(name, words, monkeypatch):
    np.save("x.npy", X)
    array = zarr.open_array(store("x.zarr", X))
    PCA(2).fit(X + 1).save("m.npz")
    run_pass = Engine._run

    def run_and_replace(*arguments, **options):
        run_pass(*arguments, **options)
        overwrite("x.npy", -X)
        array[:5] = 0

    monkeypatch.setattr(Engine, "_run", run_and_replace)
    assert f"{name} changed while" in refusal(*words, name, "-o", "out")
    with pytest.raises(StreamelmError, match="changed while"):
        PCA(2).fit(name)


def test_a_dataset_that_was_opened_earlier_reads_what_is_there_now():
    data = open_data(store("x.zarr", X[:100]))
    zarr.open_array("x.zarr").append(X[100:])
    assert_is_pca_of(PCA(2).fit(data), X)


@pytest.fixture
def interrupt(monkeypatch):
    """Fits, and fails after the pass, which leaves its checkpoint."""
    monkeypatch.setattr(checkpoint, "SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(checkpoint, "TIME_SHARE", 1e9)

    def fit(data):
        with monkeypatch.context() as patch:
            patch.setattr(pca.PCA, "solve", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                PCA(2, checkpoint="saved").fit(data)

    return fit


@pytest.mark.parametrize("way", ["file", "link", "virtual", "web"])
def test_a_stale_checkpoint_is_never_applied(way, interrupt, host):
    x = table(20_000, 6, dtype="f8")
    with (
        h5py.File("far.h5", "w") as far,
        h5py.File("link.h5", "w") as link,
        h5py.File("virtual.h5", "w") as virtual,
    ):
        far["X"], link["X"] = x, h5py.ExternalLink("far.h5", "X")
        layout = h5py.VirtualLayout(x.shape, "f8")
        layout[:] = h5py.VirtualSource(far["X"])
        virtual.create_virtual_dataset("X", layout)
    data = {"file": "far.h5", "web": f"http://{host}/far.h5?token=hunter2"}.get(way, f"{way}.h5")
    interrupt(data)
    assert os.listdir("saved")
    x[0] += 100  # a row that the sample misses, so that nothing else differs
    overwrite("far.h5", x)
    assert_is_pca_of(PCA(2, checkpoint="saved").fit(data), x)


def test_a_web_store_without_etags_gets_no_checkpoint(interrupt, host):
    interrupt(f"http://{host}/{store('x.zarr', X)}?token=hunter2")
    assert not os.path.exists("saved")


def test_a_checkpoint_does_not_depend_on_the_names_of_classes(interrupt, monkeypatch, caplog):
    interrupt(store("x.zarr", X))
    monkeypatch.setattr(pca, "GramStep", type("Renamed", (pca.GramStep,), {}))
    with caplog.at_level(logging.INFO, "streamelm"):
        assert_is_pca_of(PCA(2, checkpoint="saved").fit("x.zarr"), X)
    assert "Resuming" in caplog.text


def test_a_remote_glob_is_listed_afresh(bucket):
    np.save("part.npy", X[:10])
    for count in (1, 2):
        boto3.client("s3").upload_file(
            "part.npy", bucket.removeprefix("s3://"), f"parts/{count}.npy"
        )
        assert (
            streamelm.open_data(f"{bucket}/parts/*.npy").n_rows
            == run("info", f"{bucket}/parts/*.npy")["rows"]
            == 10 * count
        )
