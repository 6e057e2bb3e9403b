"""Each step against an independent reference, dense and sparse."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from sklearn import preprocessing

import streamelm
from streamelm import PCA, RandomProjection, StreamelmError, open_data
from streamelm.jobs.prepare import as_model_sees
from streamelm.methods.registry import METHODS
from support import (
    assert_is_pca_of,
    cells,
    ocean,
    output,
    refusal,
    relative_error,
    run,
    small,
    store,
)

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
CELLS = "normalize-total=1e4,log1p,variable-genes=60,zscore=3"
COUNTS = cells().X.toarray()


def by_scanpy(counts):
    import scanpy as sc

    adata = anndata.AnnData(counts.astype(float))
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=60)
    genes = np.flatnonzero(adata.var.highly_variable)
    return genes, sc.pp.scale(adata.X[:, genes], max_value=3)


def assert_steps_give(steps, data, wanted, **settings):
    """Random projection does not centre, so its codes show every shift."""
    model = RandomProjection(40, preprocess=steps, **settings).fit(data)
    assert relative_error(model.transform(data), wanted @ model.components_.T) < 1e-5
    assert_is_pca_of(PCA(4, preprocess=steps, **settings).fit(data), wanted)


def standardized(x):
    return (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0, ddof=1), 1)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda x: x.astype("i2")])
@pytest.mark.parametrize(
    ("steps", "reference"),
    [
        ("normalize-total=50", lambda x: 50 * preprocessing.normalize(x, "l1")),
        ("normalize-total", lambda x: 1e4 * preprocessing.normalize(x, "l1")),
        ("l2", preprocessing.normalize),
        (["LOG1P"], np.log1p),
        ("zscore", standardized),
        ("zscore=0.7", lambda x: standardized(x).clip(-0.7, 0.7)),
        ("zscore=2, l2", lambda x: preprocessing.normalize(standardized(x).clip(-2, 2))),
        ("weights=w.npy", lambda x: x * np.load("w.npy")),
    ],
)
def test_a_step_gives_what_its_formula_gives(steps, reference, form):
    np.save("w.npy", np.linspace(0, 2, COUNTS.shape[1]))
    assert_steps_give(steps, form(COUNTS), reference(COUNTS.astype(float)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_single_cell_steps_agree_with_scanpy(form):
    genes, wanted = by_scanpy(COUNTS)
    assert_steps_give(CELLS, form(COUNTS), wanted)
    np.testing.assert_array_equal(PCA(2, preprocess=CELLS).fit(form(COUNTS)).kept_columns_, genes)


def test_sparse_rows_stay_sparse_and_the_steps_share_a_pass():
    cells().write_h5ad("raw.h5ad")
    words = ["fit", "raw.h5ad", "--method", "pca", "--L", 5, "--preprocess", CELLS]
    assert run(*words, "--dry-run")["passes"] == run(*words)["passes"] == 2
    model = streamelm.load("raw.pca.npz")
    assert as_model_sees(open_data("raw.h5ad"), model._fitted.state).format.is_sparse
    assert relative_error(model.transform(COUNTS), model.transform("raw.h5ad")) < 1e-5


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("method", METHODS)
def test_every_method_with_any_chunks_and_workers(method):
    steps, x = "l2,log1p,variable-genes=30", np.tile(COUNTS, (4, 1))
    y = np.arange(len(x)) * 3 // len(x)
    model = small(method, preprocess=steps, workers=3).fit(store("x.zarr", x, (333, 50)), y)
    model.save("m.npz")
    ready = np.log1p(preprocessing.normalize(x))[:, model.kept_columns_]
    wanted = output(small(method, workers=1).fit(ready, y), ready)
    assert relative_error(output(streamelm.load("m.npz"), x), wanted) < 5e-3


@pytest.mark.parametrize("period", ["month", "dayofyear"])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_anomalies_and_coslat_agree_with_xarray(period, calendar):
    field = ocean(calendar=calendar)
    field.to_netcdf("sst.nc")
    groups = field.groupby(f"time.{period}")
    weighted = (groups - groups.mean()) * np.sqrt(np.cos(np.deg2rad(field.lat)))
    wanted = weighted.stack(cell=("lat", "lon")).dropna("cell").to_numpy()
    for data in ("sst.nc", field, field.chunk(time=100)):
        assert_steps_give(f"anomalies={period},coslat", data, wanted)
    steps = f"anomalies={period},zscore"
    assert_steps_give(steps, field, standardized(wanted))
    assert run("fit", "sst.nc", "--L", 3, "--preprocess", steps, "--dry-run")["passes"] == 2


def test_weights_by_name_follow_their_coordinates():
    field = ocean()
    area = xr.DataArray(np.arange(1.0, 7), {"lat": field.lat}, name="area")
    xr.merge([field, area]).to_netcdf("both.nc")
    (area * xr.ones_like(field.lon))[::-1].T.to_netcdf("flipped.nc")
    wanted = (field * area).stack(cell=("lat", "lon")).dropna("cell").to_numpy()
    assert_steps_give("weights=area", open_data("both.nc", array="sst"), wanted)
    assert_steps_give("weights=area", field.assign_coords(area=area), wanted)
    assert_steps_give("weights=flipped.nc", field, wanted)
    adata = cells()
    adata.var["size"] = np.linspace(1, 2, adata.n_vars)
    adata.write_h5ad("raw.h5ad")
    for data in (adata, "raw.h5ad"):
        assert_steps_give("weights=size", data, COUNTS * adata.var["size"].to_numpy())


def test_a_gap_is_filled_after_the_steps_and_a_dropped_row_teaches_nothing():
    field = ocean()
    field[3:400:7, 2, 2] = np.nan
    groups = field.groupby("time.month")
    anomalies = (groups - groups.mean()).stack(cell=("lat", "lon")).dropna("cell", how="all")
    assert_steps_give("anomalies=month", field, anomalies.fillna(0).to_numpy(), missing="mean")
    rows = field.stack(cell=("lat", "lon")).dropna("cell", how="all").dropna("time").to_numpy()
    assert_is_pca_of(PCA(3, preprocess="zscore", missing="drop").fit(field), standardized(rows))


def test_update_and_merge_keep_what_was_learnt():
    first, rest = sp.csr_array(COUNTS[::2]), sp.csr_array(COUNTS[1::2])
    PCA(4, preprocess=CELLS).fit(first).save("m.npz")
    model = streamelm.load("m.npz")
    logs = np.log1p(1e4 * preprocessing.normalize(COUNTS, "l1"))[:, model.kept_columns_]
    wanted = ((logs - logs[::2].mean(0)) / logs[::2].std(0, ddof=1)).clip(-3, 3)
    shard = PCA(4, preprocess=CELLS.split(",")).fit(rest, encoder_from=model)
    assert_is_pca_of(streamelm.merge([model, shard]), wanted)
    with pytest.raises(StreamelmError, match="encoder_from"):
        streamelm.merge([model, PCA(4, preprocess=CELLS).fit(rest)])
    assert_is_pca_of(model.partial_fit(rest), wanted)


def test_partial_fit_of_few_rows_keeps_their_dates():
    field, model = ocean(), PCA(3, preprocess="anomalies=month")
    model.partial_fit(field[:300]).partial_fit(field[300:])
    wanted = PCA(3, preprocess="anomalies=month").fit(field).explained_variance_
    np.testing.assert_allclose(model.explained_variance_, wanted, rtol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_inverse_undoes_what_can_be_undone(form):
    x = COUNTS[:, :30]
    np.save("w.npy", np.linspace(1, 2, 30))
    model = PCA(30, preprocess="weights=w.npy,log1p,zscore").fit(form(x))
    np.testing.assert_allclose(model.inverse_transform(model.transform(x)), x, atol=2e-3)
    model = PCA(9, preprocess="normalize-total=9,log1p,variable-genes=9,zscore").fit(form(x))
    model.save("m.npz")
    model.transform(x, out="codes.zarr")
    summary = run("inverse", "m.npz", "codes.zarr", "-o", "back.npy")
    assert summary["units"] == "those after normalize-total=9"
    wanted = 9 * preprocessing.normalize(x, "l1")[:, model.kept_columns_]
    np.testing.assert_allclose(np.load("back.npy"), wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("steps", "reason", "status"),
    [
        ("log2", "has no step log2; there are normalize-total", 2),
        ("variable-genes", "needs a number above 0", 2),
        ("zscore=-1", "needs a number above 0", 2),
        ("l2=3", "takes no value", 2),
        ("anomalies=week", "must be anomalies=month or", 2),
        ("anomalies=month", "needs one coordinate of dates", 1),
        ("coslat", "needs a latitude coordinate", 1),
        ("weights=nowhere", "neither a file nor an array", 1),
        ("variable-genes=5", "put log1p before it", 1),
        ("zscore,log1p", "log1p needs values above −1", 1),
    ],
)
def test_a_step_that_does_not_suit_is_refused(steps, reason, status):
    words = ["fit", store("x.zarr", COUNTS), "--L", 3, "--preprocess", steps]
    assert reason in refusal(*words, status=status)


def test_a_month_that_the_model_never_saw():
    field = ocean().sel(time="2001")
    model = PCA(2, preprocess="anomalies=month").fit(field[:60])
    with pytest.raises(StreamelmError, match="rows of April, but the model saw none"):
        model.transform(field)


def test_a_tables_dates():
    frame = pd.DataFrame(COUNTS[:, :8], pd.date_range("2000-01-01", periods=len(COUNTS)))
    wanted = frame - frame.groupby(frame.index.month).transform("mean")
    frame.add_prefix("c").rename_axis("day").to_csv("t.csv")
    for data in (frame, "t.csv"):
        assert_steps_give("anomalies=month", data, wanted.to_numpy(float))


def test_weights_may_be_missing_over_land():
    field = ocean()
    wanted = 2 * field.stack(cell=("lat", "lon")).dropna("cell").to_numpy()
    area = (0 * field[0] + 2).drop_vars("time")
    assert_steps_give("weights=area", field.assign_coords(area=area), wanted)


def test_a_sample_that_misses_days_is_refused():
    with pytest.raises(StreamelmError, match="with no sample="):
        PCA(2, preprocess="anomalies=dayofyear", sample=100).fit(ocean())
