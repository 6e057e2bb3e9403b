"""Parquet, h5ad and netCDF outputs, and their like in Python, keep each row's identity."""

import errno
import os
import threading
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import streamelm
from streamelm import PCA, SELMAE, ELMClassifier, open_data
from streamelm.data.writers.staging import flushing_meanwhile
from support import cells, ocean, refusal, relative_error, run, store, table

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
X = table(40_000, 12)
IDS = [f"doc-{i}" for i in range(len(X))]


@pytest.fixture
def shards():
    Path("shards").mkdir()
    frame = pd.DataFrame({"id": IDS, "year": np.arange(len(X)) % 7, "embedding": list(X)})
    for i, start in enumerate(range(0, len(X), 3500)):
        frame[start : start + 3500].to_parquet(f"shards/part-{i}.parquet", row_group_size=900)
    run("fit", "shards", "--method", "pca", "--L", 4, "-o", "m.npz")
    return streamelm.load("m.npz")


def test_each_id_has_its_own_vector(shards):
    run("transform", "m.npz", "shards", "-o", "out.parquet", "--workers", 3)
    frame = pd.read_parquet("out.parquet")
    assert list(frame) == ["id", "year", "embedding"]
    assert frame.id.tolist() == IDS
    assert relative_error(np.stack(frame.embedding), shards.transform(X)) < 1e-5
    assert pq.read_schema("out.parquet").field("embedding").type.list_size == 4
    run("inverse", "m.npz", "out.parquet", "-o", "back.parquet", "--keep", "id")
    back = pd.read_parquet("back.parquet")
    assert list(back) == ["id", "embedding"]
    wanted = shards.inverse_transform(shards.transform(X))
    assert relative_error(np.stack(back.embedding), wanted) < 1e-5


def test_rows_keep_and_dtype(shards):
    options = ["--rows", "year=3", "--keep", "ID", "--dtype", "float16"]
    run("transform", "m.npz", "shards", "-o", "out.parquet", *options)
    frame = pd.read_parquet("out.parquet")
    assert frame.id.tolist() == IDS[3::7]
    assert frame.embedding[0].dtype == np.float16
    assert relative_error(np.stack(frame.embedding), shards.transform(X[3::7])) < 1e-3
    words = ["transform", "m.npz", "shards", "--keep"]
    assert "has no column title" in refusal(*words, "title", "-o", "other.parquet")
    assert "cannot carry --keep" in refusal(*words, "id", "-o", "other.zarr", status=2)


def test_float16_never_overflows_silently():
    model = PCA(2).fit(X * 1e5)
    with pytest.raises(streamelm.StreamelmError, match="past float16"):
        model.transform(X * 1e5, dtype="float16")
    assert model.transform(X[:5], dtype=np.float64).dtype == np.float64


def test_a_csvs_ids_and_a_frames_index():
    frame = pd.DataFrame(X[:50, :3], columns=list("abc"))
    frame.insert(0, "user_id", 2**60 + np.arange(50))
    frame.insert(1, "zip", [f"{i:05}" for i in range(50)])
    frame["kind"] = np.where(frame.a > frame.a.median(), "high", "low")
    frame.to_csv("t.csv", index=False)
    model = ELMClassifier(20).fit(open_data("t.csv", drop="zip"), "kind")
    model.predict("t.csv", out="p.parquet")
    wanted = frame[["user_id", "zip", "kind"]].assign(prediction=model.predict(frame))
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet"), wanted)
    SELMAE(3).fit(frame[list("abc")]).reconstruct(frame.set_index("zip"), out="r.parquet")
    assert list(pd.read_parquet("r.parquet")) == ["zip", "user_id", "kind", "a", "b", "c"]


def test_a_selection_of_a_bare_array_is_numbered_and_a_dropped_row_keeps_its_place():
    x = X[:30].copy()
    x[12, 0] = np.nan
    PCA(2, missing="drop").fit(x).transform(open_data(x, rows="10:14"), out="out.parquet")
    frame = pd.read_parquet("out.parquet")
    assert frame.row.tolist() == [10, 11, 12, 13]
    assert np.isnan(np.stack(frame.embedding)).all(1).tolist() == [False, False, True, False]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", ["raw.h5ad", "raw.zarr"])
def test_h5ad(path):
    import scanpy as sc

    raw = cells()
    raw.write_h5ad(path) if path.endswith("h5ad") else raw.write_zarr(path)
    run("fit", path, "--method", "pca", "--L", 5, "--preprocess", "l2,log1p,variable-genes=40")
    run("transform", "raw.pca.npz", path, "-o", "cells.h5ad")
    model, out = streamelm.load("raw.pca.npz"), anndata.read_h5ad("cells.h5ad")
    pd.testing.assert_frame_equal(out.obs, raw.obs, check_index_type=False, check_categorical=False)
    assert out.X is None
    assert list(out.var_names) == list(raw.var_names[model.kept_columns_])
    np.testing.assert_array_equal(out.varm["PCs"], model.components_.T)
    np.testing.assert_array_equal(out.uns["pca"]["variance"], model.explained_variance_)
    sc.pp.neighbors(out, use="obsm.X_pca", transformer="sklearn", method="gauss")
    turned = raw[:, ::-1].copy()
    model.annotate(turned)
    np.testing.assert_allclose(turned.obsm["X_pca"], out.obsm["X_pca"], atol=1e-5)
    np.testing.assert_array_equal(turned[:, out.var_names].varm["PCs"], out.varm["PCs"])
    run("inverse", "raw.pca.npz", "cells.h5ad", "-o", "back.h5ad")
    assert anndata.read_h5ad("back.h5ad").to_df().columns.tolist() == list(out.var_names)


def test_predictions_join_obs_and_cells_keep_their_names_elsewhere():
    raw = cells()
    model = ELMClassifier(30).fit(raw, "kind")
    model.predict(open_data(raw, rows="is_good"), out="p.h5ad")
    obs = anndata.read_h5ad("p.h5ad").obs
    assert list(obs.index) == list(raw.obs_names[raw.obs.is_good])
    assert obs.prediction.tolist() == model.predict(raw)[raw.obs.is_good].tolist()
    reducer = SELMAE(3).fit(raw)
    reducer.transform(raw, out="c.parquet")
    assert pd.read_parquet("c.parquet")["index"].tolist() == list(raw.obs_names)
    assert list(reducer.set_output(transform="pandas").transform(raw).index) == list(raw.obs_names)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_netcdf(calendar):
    field = ocean(calendar=calendar)
    field[:500].to_netcdf("a.nc")
    field[500:, ::-1].to_netcdf("b.nc")
    steps = ["--preprocess", "anomalies=month,coslat"]
    run("fit", "a.nc", "b.nc", "--method", "pca", "--L", 40, *steps, "-o", "m.npz")
    run("transform", "m.npz", "a.nc", "b.nc", "-o", "modes.nc")
    model, modes = streamelm.load("m.npz"), xr.load_dataset("modes.nc")
    xr.testing.assert_allclose(modes, model.to_xarray(field), atol=1e-4)
    assert (modes.scores.dims, modes.components.dims) == (("time", "mode"), ("mode", "lat", "lon"))
    assert (modes.time.to_numpy() == field.time.to_numpy()).all()
    assert (modes.components[0].isnull() == field[0].isnull()).all()
    np.testing.assert_allclose(modes.explained_variance_ratio, model.explained_variance_ratio_)
    assert run("inverse", "m.npz", "modes.nc", "-o", "back.nc")["units"] == "the input's"
    back = xr.load_dataset("back.nc").sst
    xr.testing.assert_allclose(back, field, atol=1e-3)
    assert back.units == "K"
    run("transform", "m.npz", "a.nc", "-o", "codes.zarr")
    assert zarr.open_array("codes.zarr").metadata.dimension_names == ("time", "mode")
    undated = run("inverse", "m.npz", "codes.zarr", "-o", "anomalies.zarr")
    assert undated["units"] == "those after anomalies=month"


def test_pixels_as_rows():
    bands = xr.DataArray(X[:600, :4].T.reshape(4, 20, 30), dims=("band", "y", "x"), name="light")
    bands = bands.assign_coords(y=np.arange(20.0)[::-1], x=np.arange(30) * 10)
    model = PCA(4).fit(open_data(bands, sample_axes="y,x"))
    model.transform(bands, out="s.nc")
    scores = xr.load_dataset("s.nc").scores
    assert scores.dims == ("y", "x", "mode")
    np.testing.assert_allclose(scores.to_numpy().reshape(600, 4), model.transform(bands))
    model.inverse_transform("s.nc", out="back.nc")
    xr.testing.assert_allclose(xr.load_dataset("back.nc").light, bands, atol=1e-4)
    model.transform(open_data(bands, sample_axes="y,x", rows=[1, 31]), out="two.parquet")
    assert pd.read_parquet("two.parquet")[["y", "x"]].to_numpy().tolist() == [[19, 10], [18, 10]]
    index = model.set_output(transform="pandas").transform(bands).index
    assert (index.names, index[31]) == (["y", "x"], (18, 10))


def test_a_reconstruction_has_the_coordinates_of_its_input():
    field = ocean()
    model, turned = SELMAE(20).fit(field), field[:, ::-1].transpose("time", "lon", "lat")
    model.reconstruct(turned, out="r.nc")
    rebuilt = xr.load_dataset("r.nc").sst
    assert rebuilt.dims == turned.dims
    np.testing.assert_allclose(
        rebuilt.sortby("lat").transpose(*field.dims), model.reconstruct(field)
    )


@pytest.mark.parametrize("suffix", ["parquet", "h5ad", "nc"])
def test_a_failed_run_leaves_nothing(suffix):
    PCA(2).fit(X).save("m.npz")
    x = X.copy()
    x[-1, 0] = np.inf
    assert "infinity" in refusal("transform", "m.npz", store("x.zarr", x), "-o", f"out.{suffix}")


def test_columns_of_every_kind_and_a_saved_index():
    frame = pd.DataFrame(X[:4, :3], pd.Index(list("wxyz"), name="doc"), list("abc"))
    model = PCA(2).fit(frame)
    others = {
        "id": pd.array([2**60, 2**60 + 1, None, 3], "Int64"),
        "title": ["p", None, "q", "r"],
        "flag": [True, None, False, True],
        "when": pd.date_range("2020", periods=4, tz="US/Eastern"),
        "tags": [["s"], [], ["t", "u"], ["v"]],
    }
    frame.assign(**others).to_parquet("k.parquet")
    for suffix in ("parquet", "h5ad", "nc"):
        model.transform("k.parquet", out=f"o.{suffix}")
    kept = pd.read_parquet("o.parquet").drop(columns="embedding")
    pd.testing.assert_frame_equal(kept, pd.read_parquet("k.parquet")[list(others)])
    obs, grid = anndata.read_h5ad("o.h5ad").obs, xr.load_dataset("o.nc")
    assert (list(obs.index), obs.id.iloc[1]) == (list("wxyz"), 2**60 + 1)
    assert (grid.id[1].item(), grid.when[0].dt.hour.item()) == (str(2**60 + 1), 5)
    frame.reset_index(drop=True)[2:].to_parquet("half.parquet")
    assert pd.read_parquet(model.transform("half.parquet", out="h.parquet")).row.tolist() == [2, 3]


def test_parquet_keeps_the_calendar():
    field = ocean(calendar="360_day")
    model = PCA(40, preprocess="anomalies=dayofyear").fit(field)
    model.inverse_transform(model.transform(field, out="codes.parquet"), out="back.nc")
    xr.testing.assert_allclose(xr.load_dataset("back.nc").sst, field, atol=1e-3)


def test_a_flush_that_fails_in_mid_write_is_reported(monkeypatch):
    failed = threading.Event()

    def fsync(_):
        failed.set()
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fsync)
    Path("file").touch()
    with pytest.raises(OSError, match="Input/output"), flushing_meanwhile(Path("file")):
        assert failed.wait(30)


def test_a_folder_is_flushed_as_it_gains_files(monkeypatch):
    flushed, is_done = [], threading.Event()

    def sync(path):
        flushed.append(path.name)
        if path.name == "late":
            is_done.set()
        Path("stage/late").touch()

    monkeypatch.setattr("streamelm.data.writers.staging._sync", sync)
    Path("stage").mkdir()
    for name in ("early", "0.partial"):
        Path("stage", name).touch()
    with flushing_meanwhile(Path("stage")):
        assert is_done.wait(30)
    assert flushed == ["early", "late"]
