"""Data that was never written is not read as zeros."""

import os
import shutil

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

import streamelm
from streamelm import PCA, StreamelmError, open_data
from support import assert_is_pca_of, refusal, run, store, table

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
X = 10 + table(2000, 8, dtype="f8")
PCA_3 = ("--method", "pca", "--L", 3, "-o", "m.npz", "--force")


def half_written(name):
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            options = {"compression": "lzf"} if "lzf" in name else {}
            file.create_dataset("X", (4000, 8), "f8", chunks=(500, 4), **options)[:2000] = X
        return
    shards = (4000, 8) if "sharded" in name else None
    folder = name.removesuffix(".zip")
    zarr.create_array(folder, shape=(4000, 8), chunks=(500, 4), shards=shards, dtype="f8")[
        :2000
    ] = X
    if name != folder:
        shutil.make_archive(folder, "zip", folder)


@pytest.mark.parametrize(
    "name", ["x.zarr", "sharded.zarr", "x.zarr.zip", "sharded.zarr.zip", "x.h5", "lzf.h5"]
)
def test_a_half_written_array(name):
    half_written(name)
    message = refusal("fit", name)
    assert all(words in message for words in ("from row 2000", "--missing drop", "--absent fill"))
    assert "--strict" in refusal("fit", name, "--strict", "--missing", "drop")
    run("fit", name, "--absent", "fill", *PCA_3)
    assert_is_pca_of(streamelm.load("m.npz"), np.vstack([X, 0 * X]))
    for words in (
        ["evaluate", "m.npz"],
        ["compare"],
        ["convert", "-o", "c"],
        ["update", "-o", "u", "m.npz"],
    ):
        assert "absent" in refusal(*words, name)
    run("fit", name, "--missing", "drop", *PCA_3)
    assert_is_pca_of(model := streamelm.load("m.npz"), X)
    np.testing.assert_array_equal(np.isnan(model.transform(name)).all(1), np.arange(4000) >= 2000)


def test_rows_that_come_later_can_still_be_added():
    half_written("x.zarr")
    run("fit", "x.zarr", "--missing", "drop", *PCA_3)
    zarr.open_array("x.zarr")[2000:] = 2 * X
    run("update", "m.npz", "x.zarr", "-o", "all.npz")
    assert_is_pca_of(streamelm.load("all.npz"), np.vstack([X, 2 * X]))


def test_objects_and_stores_that_have_no_files():
    half_written("x.zarr")
    in_memory = zarr.create_array({}, shape=(4000, 8), chunks=(500, 8), dtype="f8")
    in_memory[:2000] = X
    for data in (in_memory, da.from_zarr("x.zarr"), zarr.open_array("x.zarr")):
        with pytest.raises(StreamelmError, match=r'missing="drop".*open_data\(absent="fill"\)'):
            PCA(3).partial_fit(data)
        assert_is_pca_of(PCA(3, missing="drop").fit(data), X)


def test_absent_tiles_of_a_raster_and_parts_of_rows():
    raster = X.T.reshape(8, 40, 50).copy()
    raster[:, 14:21, 18:27] = 0
    raster[:4, :7, :9] = 0  # only some of these pixels' bands
    data = open_data(store("r.zarr", raster, (4, 7, 9)), sample_axes="1,2")
    pixels = raster.reshape(8, -1).T
    assert_is_pca_of(PCA(3, missing="drop").fit(data), pixels[pixels.any(1)])


def test_a_sparse_matrix_that_lacks_values():
    matrix = sp.csr_array(X)
    group = zarr.create_group(
        "s.zarr", attributes={"encoding-type": "csr_matrix", "shape": X.shape}
    )
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name), chunks=(4000,))
    os.remove("s.zarr/data/c/3")
    assert "from row 1500" in refusal("fit", "s.zarr")
    assert_is_pca_of(PCA(3, missing="drop").fit("s.zarr"), X[:1500])


def test_absent_labels():
    words = [
        "fit",
        store("x.zarr", X),
        "--method",
        "elm-classifier",
        "--L",
        5,
        "--force",
        "--labels",
    ]
    sorted_labels = store("sorted.zarr", np.arange(2000) // 700, (500,))
    assert run(*words, sorted_labels)["classes"] == [0, 1, 2]
    assert "--strict" in refusal(*words, sorted_labels, "--strict")
    unfinished = store(
        "unfinished.zarr", (1 + np.arange(2000) % 2) * (np.arange(2000) < 1500), (500,)
    )
    assert "of the labels unfinished.zarr, from row 1500" in refusal(*words, unfinished)
    assert run(*words, unfinished, "--missing", "drop")["classes"] == [1, 2]


def test_a_virtual_data_set_with_a_gap_or_a_lost_file():
    layout = h5py.VirtualLayout((3000, 8), "f8")
    for i, part in enumerate(np.split(X, 2)):
        with h5py.File(f"p{i}.h5", "w") as file:
            file["X"] = part
        layout[1000 * i : 1000 * i + 1000] = h5py.VirtualSource(f"p{i}.h5", "X", (1000, 8))
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    assert "from row 2000" in refusal("fit", "all.h5")
    assert_is_pca_of(PCA(3, missing="drop").fit("all.h5"), X)
    os.remove("p1.h5")
    assert "p1.h5" in refusal("fit", "all.h5", "--missing", "drop")
