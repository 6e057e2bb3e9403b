"""What belongs together is matched by its ids, coordinates and units, also in a converted copy."""

import gzip
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from streamelm import PCA, StreamelmError, load, open_data
from streamelm.data.labels import values_of
from support import cells, ocean, refusal, rows_of, run, table

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
X = table(400, 4, dtype="f8")
Y = np.where(X[:, 0] > np.median(X[:, 0]), "high", "low")


def save(frame, path):
    frame.to_csv(path, index=False) if path.endswith("csv") else frame.to_parquet(path)


def labels_of(*arguments, **options):
    return values_of(open_data(*arguments, **options).labels).ravel()


@pytest.mark.parametrize("data", ["d.csv", "d.parquet"])
@pytest.mark.parametrize("meta", ["meta.csv", "meta.parquet"])
@pytest.mark.parametrize("ids", [np.arange(400) * 3, [f"doc-{i}" for i in range(400)]])
def test_labels_follow_the_ids(data, meta, ids):
    save(pd.DataFrame(X, columns=list("abcd")).assign(id=ids), data)
    labelled = pd.DataFrame({"id": ids, "y": Y}).sample(frac=1, random_state=0)
    save(labelled, meta)
    np.testing.assert_array_equal(labels_of(data, labels=f"{meta}/y"), Y)
    np.testing.assert_array_equal(labels_of(data, labels=f"{meta}/y", rows="50:90"), Y[50:90])
    save(labelled[labelled.id != ids[7]], meta)
    with pytest.raises(StreamelmError, match=f"no label for {ids[7]}"):
        open_data(data, labels=f"{meta}/y")


def test_labels_follow_the_names_of_cells():
    obs = pd.DataFrame({"y": Y}, [f"cell{i}" for i in range(400)])
    anndata.AnnData(X, obs[[]]).write_h5ad("a.h5ad")
    obs.sample(frac=1, random_state=0).to_csv("obs.csv")
    np.testing.assert_array_equal(labels_of("a.h5ad", labels="obs.csv/y"), Y)


def test_a_saved_index_of_numbers_is_no_id():
    pd.DataFrame(X, columns=list("abcd")).to_csv("d.csv")
    pd.DataFrame({"y": Y}, np.arange(400)[::-1]).to_csv("y.csv")
    np.testing.assert_array_equal(labels_of("d.csv", labels="y.csv/y"), Y)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("labels", [[], ["--labels", "y.npy"]])
def test_a_converted_grid_keeps_its_coordinates(calendar, labels):
    sst = ocean(400, calendar)
    sst.to_netcdf("sst.nc")
    sst.isel(lat=slice(None, None, -1)).to_netcdf("flipped.nc")
    np.save("y.npy", np.arange(400) % 3)
    run("convert", "flipped.nc", *labels, "-o", "copy.zarr")
    model = PCA(3, preprocess="anomalies=month,coslat").fit("sst.nc")
    got, wanted = (model.to_xarray(path).scores for path in ("copy.zarr", "sst.nc"))
    np.testing.assert_allclose(got, wanted, atol=1e-4)
    assert list(got.time.values) == list(wanted.time.values)


def test_a_coordinate_may_have_the_name_of_the_labels():
    sst = ocean(60).rename(lat="y", lon="x")
    sst.isel(y=slice(None, None, -1)).to_netcdf("flipped.nc")
    np.save("kinds.npy", kinds := np.arange(60) % 3)
    run("convert", "flipped.nc", "--labels", "kinds.npy", "-o", "copy.zarr")
    model = PCA(3).fit(sst)
    np.testing.assert_allclose(model.transform("copy.zarr"), model.transform(sst), atol=1e-3)
    np.testing.assert_array_equal(labels_of("copy.zarr"), kinds)


def test_convert_says_that_ids_stay_behind():
    cells().write_h5ad("a.h5ad")
    assert "not their ids" in str(run("convert", "a.h5ad", "-o", "a.zarr"))


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("K", "degC", False),
        ("Pa", "hPa", False),
        ("m/s", "m s-2", False),
        ("K", "kelvin", True),
        ("degC", "degrees_Celsius", True),
        ("m/s", "m s**-1", True),
        ("W/m^2", "W m-2", True),
    ],
)
def test_units(first, second, is_same):
    sst = ocean(60)
    for path, units, days in (("a.nc", first, slice(30)), ("b.nc", second, slice(30, None))):
        sst.isel(time=days).assign_attrs(units=units).to_netcdf(path)
    for read in (
        lambda: rows_of(["a.nc", "b.nc"])[30:],
        lambda: PCA(2).fit("a.nc").transform("b.nc"),
    ):
        if is_same:
            assert len(read()) == 30
        else:
            with pytest.raises(StreamelmError, match=f"is in {second}, but"):
                read()


def test_time_counts_the_rows_of_maps_wherever_it_is():
    sst = ocean(60)
    sst.to_netcdf("first.nc")
    sst.transpose("lat", "lon", "time").to_netcdf("last.nc")
    for data in ("last.nc", sst.transpose("lat", "lon", "time")):
        np.testing.assert_array_equal(rows_of(data), rows_of("first.nc"))


@pytest.mark.parametrize(("genes", "suffix"), [("features", ".gz"), ("genes", "")])
def test_cell_rangers_folder(genes, suffix):
    counts = np.random.default_rng(0).poisson(1, (40, 12))
    lines = {
        genes: [f"ENSG{i}\tG#{i}\tGene Expression" for i in range(12)],
        "barcodes": [f"AC{i}-1" for i in range(40)],
    }
    Path("run").mkdir()
    opener = gzip.open if suffix else open
    with opener(f"run/matrix.mtx{suffix}", "wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(counts.T))
    for name, own in lines.items():
        with opener(f"run/{name}.tsv{suffix}", "wt") as file:
            file.write("\n".join(own) + "\n")
    for path in ("run", f"run/matrix.mtx{suffix}"):
        np.testing.assert_array_equal(rows_of(path), counts)
    np.testing.assert_array_equal(rows_of(f"run/matrix.mtx{suffix}", sample_axes=1), counts)
    PCA(2).fit("run").transform("run", out="cells.h5ad")
    found = anndata.read_h5ad("cells.h5ad")
    assert list(found.obs_names) == lines["barcodes"]
    assert found.var_names[3] == "ENSG3"


def test_repeated_names_beside_text():
    pd.DataFrame(X, columns=list("abac")).assign(s="word").to_csv("d.csv", index=False)
    model = PCA(2).fit("d.csv")
    np.testing.assert_allclose(model.transform("d.csv"), model.transform(X))


def test_labels_that_the_model_took_for_data():
    save(pd.DataFrame(X, columns=list("abcd")).assign(y=np.arange(400) % 2), "d.csv")
    run("fit", "d.csv", "--method", "pca", "--L", 2, "-o", "m.npz")
    assert load("m.npz").n_features_in_ == 5
    assert "--drop" in refusal("evaluate", "m.npz", "d.csv", "--labels", "y")


def test_formats_that_are_not_read_or_written():
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame.to_feather("d.feather")
    frame.to_json("d.jsonl", orient="records", lines=True)
    for path in ("d.feather", "d.jsonl"):
        assert "as Parquet" in refusal("info", path)
    with pytest.raises(StreamelmError, match=r"cannot be written as \.txt"):
        PCA(2).fit(X).transform(X, out="codes.txt")
