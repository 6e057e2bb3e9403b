"""Columns are known by their names or coordinates, on every route."""

from pathlib import Path

import anndata
import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from sklearn.datasets import dump_svmlight_file

import streamelm
from streamelm import PCA, SELMAE, StreamelmError, open_data
from support import assert_is_pca_of, refusal, relative_error, rows_of, run, table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
X = table(80, 30, dtype="f8")
GENES = np.array([f"g{i}" for i in range(30)], object)


def field():
    coords = {"lat": np.linspace(-40.1, 40.1, 5), "lon": np.arange(6) * 60.0}
    return xr.DataArray(X.reshape(80, 5, 6), coords, ("time", "lat", "lon"), name="t")


def cells(order=slice(None)):
    anndata.settings.allow_write_nullable_strings = True
    made = anndata.AnnData(sp.csr_matrix(X[:, order]), var=pd.DataFrame(index=GENES[order]))
    made.raw = made.copy()
    return made


def saved(data, kind, name):
    """The same data as an object, or at a path."""
    if kind == "object":
        return data
    path = f"{name}.{kind}"
    writers = {"nc": "to_netcdf", "zarr": "to_zarr", "csv": "to_csv", "parquet": "to_parquet"}
    getattr(data, writers.get(kind, "write_h5ad"))(path)
    return path


def shuffled(data, rng):
    if isinstance(data, xr.DataArray):
        order = {dim: rng.permutation(data.sizes[dim]) for dim in ("lat", "lon")}
        return data.isel(order).transpose(*rng.permutation(data.dims).tolist())
    order = rng.permutation(30)
    return data.iloc[:, order] if isinstance(data, pd.DataFrame) else data[:, order].copy()


CASES = [(field, kind) for kind in ("object", "nc", "zarr")]
CASES += [(lambda: pd.DataFrame(X, columns=GENES), kind) for kind in ("object", "csv", "parquet")]
CASES += [(cells, "object"), (cells, "h5ad"), (lambda: pd.DataFrame(X), "object")]


@pytest.mark.parametrize(("make", "kind"), CASES)
@pytest.mark.parametrize("seed", range(3))
def test_the_stored_order_never_changes_a_result(make, kind, seed):
    rng, whole = np.random.default_rng(seed), make()
    first, rest = saved(whole[:40], kind, "a"), saved(shuffled(whole[40:], rng), kind, "b")
    model = SELMAE(5).fit(first)
    model.save("m.npz")
    model = streamelm.load("m.npz")
    for data in (rest, open_data(rest)):
        assert relative_error(model.transform(data), model.transform(X[40:])) < 1e-9
    scores = [streamelm.evaluate(model, data)["explained"] for data in (rest, X[40:])]
    assert scores[0] == pytest.approx(scores[1])
    wanted = SELMAE(5).fit(X, encoder_from=model).components_
    merged = streamelm.merge([model, SELMAE(5).fit(rest, encoder_from=model)])
    for grown in (merged, model.partial_fit(rest)):
        assert relative_error(grown.components_, wanted) < 1e-6
    assert_is_pca_of(PCA(3).fit(iter([first, rest]) if kind == "object" else [first, rest]), X)
    assert_is_pca_of(PCA(3).partial_fit(first).partial_fit(rest), X)


def test_longitudes_from_minus_180_and_coordinates_in_float32():
    model = PCA(3).fit(field())
    moved = field().assign_coords(lon=(field().lon + 180) % 360 - 180, lat=field().lat.astype("f4"))
    assert relative_error(model.transform(moved.sortby("lon")), model.transform(X)) < 1e-9


def test_a_reconstruction_is_on_the_grid_of_its_input():
    model, flipped = SELMAE(8).fit(field()), field().sortby("lat", ascending=False)
    np.testing.assert_allclose(model.reconstruct(flipped)[:, ::-1], model.reconstruct(field()))


def test_another_grid_is_refused_by_its_axis():
    field().to_netcdf("a.nc")
    field().assign_coords(lon=field().lon + 1).to_netcdf("b.nc")
    assert "its lon has" in refusal("fit", "a.nc", "b.nc")
    run("fit", "a.nc", "--L", 3, "-o", "m.npz")
    for command in ("transform", "update"):
        assert "its lon has" in refusal(command, "m.npz", "b.nc", "-o", "out")
    assert "its lon has" in refusal("compare", "a.nc", "--test", "b.nc")
    with pytest.raises(StreamelmError, match="different coordinates"):
        streamelm.merge([PCA(2).fit("a.nc"), PCA(2).fit(field()[:9, ::-1])])


def test_stations_and_curved_grids():
    stations = xr.DataArray(X, {"name": ("station", GENES)}, ("time", "station"))
    model = PCA(3).fit(stations)
    assert relative_error(model.transform(stations[:, ::-1]), model.transform(X)) < 1e-9
    curved = (
        field().drop_vars(["lat", "lon"]).assign_coords(north=(("lat", "lon"), X[0].reshape(5, 6)))
    )
    with pytest.raises(StreamelmError, match="its north has"):
        PCA(3).fit(curved).transform(curved[:, ::-1])


def test_genes_of_raw_older_layouts_and_remote_stores(host, bucket):
    order = np.arange(30)[::-1]
    cells().write_h5ad("a.h5ad")
    cells(order).write_h5ad("b.h5ad")
    cells(order).write_zarr("b.zarr")
    fsspec.filesystem("s3").put("b.zarr", f"{bucket}/b.zarr", recursive=True)
    with h5py.File("old.h5ad", "w") as file:
        file["X"], file["obs"] = X[:, order], np.zeros(80, [("index", "S4")])
        file["var"] = np.array([(gene,) for gene in GENES[order]], [("index", "S4")])
    model = PCA(3).fit("a.h5ad/raw/X")
    with h5py.File("b.h5ad") as file:
        for data in (
            "b.h5ad",
            "b.zarr/raw/X",
            "old.h5ad/X",
            f"http://{host}/b.zarr?token=hunter2",
            f"http://{host}/b.zarr/X?token=hunter2",
            f"{bucket}/b.zarr/raw/X",
            zarr.open_group("b.zarr", mode="r")["X"],
            file["X"],
            cells(order),
        ):
            assert relative_error(model.transform(data), model.transform(X)) < 1e-9
    with pytest.raises(StreamelmError, match="no names"):
        PCA(3).fit(cells()).transform(anndata.AnnData(X))


def test_open_data_does_not_get_round_the_names():
    model = PCA(2).fit(pd.DataFrame(X[:, :3], columns=["age", "height", "weight"]))
    other = pd.DataFrame(X[:, :3], columns=["pulse", "weight", "age"])
    for data in (other, open_data(other), open_data(iter([other]))):
        with pytest.raises(StreamelmError, match="no column height"):
            model.transform(data)


def test_a_model_remembers_how_its_text_was_read(rng):
    x = rng.integers(1000, 50_000, (50, 3))
    lines = ["2019\t2020\t2021", *("\t".join(f"{v / 1000:.3f}" for v in row) for row in x)]
    Path("t.tsv").write_text("\n".join(lines))
    run("fit", "t.tsv", "--decimal", ",", "--header", "--L", 2, "-o", "m.npz")
    run("transform", "m.npz", "t.tsv", "-o", "codes.npy")
    model = streamelm.load("m.npz")
    for codes in (np.load("codes.npy"), model.transform(open_data("t.tsv", header=True))):
        assert relative_error(codes, model.transform(x)) < 1e-9
    pd.DataFrame(x + 0.5, columns=[2019, 2020, 2021]).to_csv("points.csv", index=False)
    assert relative_error(model.transform("points.csv"), model.transform(x + 0.5)) < 1e-9


@pytest.mark.parametrize("kind", ["object", "csv", "parquet"])
@pytest.mark.parametrize("name", ["id", "ID", "index", "customer_id", "PassengerId", "sample"])
def test_an_id_is_no_feature_unless_it_is_asked_for(kind, name, rng):
    frame = pd.DataFrame(X[:, :3], columns=["paid", "grid", "uv_index"]).assign(
        year=1950 + np.arange(80)
    )
    wanted = frame.to_numpy()
    frame.insert(0, name, np.arange(1, 81) if name == "sample" else rng.integers(10**9, size=80))
    data = saved(frame, kind, "t")
    np.testing.assert_allclose(rows_of(data), wanted)
    assert rows_of(data, columns=[name, "paid"]).shape == (80, 2)


def test_a_small_array_follows_the_models_axes():
    square = X[:30]
    model = PCA(3).fit(open_data(square, sample_axes=1))
    assert relative_error(model.transform(square), PCA(3).fit_transform(square.T)) < 1e-9


def test_svmlight_keeps_its_base():
    first, later = np.abs(X[:40]) * (np.arange(30) > 0), np.abs(X[40:]) * (np.arange(30) < 29)
    dump_svmlight_file(first, np.zeros(40), "first.svm")
    dump_svmlight_file(later, np.zeros(40), "later.svm")
    model = PCA(3).fit("first.svm")
    assert relative_error(model.transform("later.svm"), PCA(3).fit(first).transform(later)) < 1e-6
    model.save("m.npz")
    assert "column 0" in refusal("update", "m.npz", "later.svm", "-o", "more.npz")


def test_inverse_takes_named_codes_in_any_order():
    x = table(300, 15)
    model = streamelm.PCA(12).set_output(transform="pandas").fit(x)
    codes = model.transform(x)
    wanted = model.inverse_transform(codes.to_numpy())
    np.testing.assert_allclose(model.inverse_transform(codes.sort_index(axis=1)), wanted, atol=1e-5)
