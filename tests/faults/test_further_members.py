"""Further inputs of the same kinds: each once gave a wrong result, or was wrongly refused."""

from decimal import Decimal
from pathlib import Path

import dask.array as da
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import streamelm
from streamelm import PCA, ELMClassifier, ELMRegressor, StreamelmError, open_data
from streamelm.data.locations import Location
from support import assert_is_pca_of, ocean, refusal, relative_error, rows_of, run, store, table

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
X = table(6000, 5, dtype="f8")


def test_a_decimal_mark_that_was_only_seen_is_not_forced_on_another_file():
    Path("a.csv").write_text("a;b\n" + "".join(f"{i},5;{i * i % 7},25\n" for i in range(20)))
    Path("b.csv").write_text("a,b\n1.125,2.250\n3.375,1.500\n")
    Path("c.csv").write_text("a\tb\n1.125\t2.250\n3.375\t1.500\n")
    np.testing.assert_array_equal(rows_of(["a.csv", "b.csv"])[20:], [[1.125, 2.25], [3.375, 1.5]])
    with pytest.raises(StreamelmError, match="decimal mark or a thousands"):
        PCA(2).fit("a.csv").transform("c.csv")


@pytest.mark.parametrize("rows", [[20, 40], [100], [4999]])
def test_any_edit_of_a_held_row_is_refused(rows):
    np.save("a.npy", X[:5000])
    model, edited = PCA(2).fit("a.npy"), X.copy()
    edited[rows, 2] = 0
    for changed in (edited, np.delete(X, rows, 0)):
        np.save("a.npy", changed)
        with pytest.raises(StreamelmError, match="changed or moved since"):
            model.partial_fit("a.npy")
    np.save("a.npy", X)
    assert_is_pca_of(model.partial_fit("a.npy"), X)


def test_edited_labels_are_refused_and_other_targets_are_new_rows():
    frame = pd.DataFrame(X[:300]).add_prefix("c").assign(y=np.where(X[:300, 0] > 0, "p", "q"))
    frame[:200].to_csv("a.csv", index=False)
    model = ELMClassifier(10).fit("a.csv", "y")
    flipped = frame.assign(y=frame.y.map({"p": "q", "q": "p"}))
    flipped.to_csv("a.csv", index=False)
    with pytest.raises(StreamelmError, match="changed or moved since"):
        model.partial_fit("a.csv", "y")
    flipped[:200].to_csv("b.csv", index=False)
    assert model.partial_fit("b.csv", "y").n_samples_seen_ == 400


def test_mostly_empty_inputs_are_told_apart():
    first, second = np.zeros((2, 5000, 5))
    first[0] = second[0] = 1
    first[70:90], second[70:90] = X[:20], X[20:40]
    np.save("a.npy", first)
    np.save("b.npy", second)
    models = [PCA(2).fit("a.npy"), PCA(2).fit("b.npy")]
    assert_is_pca_of(streamelm.merge(models), np.vstack([first, second]))
    np.save("a.npy", second)
    assert_is_pca_of(models[0].partial_fit("a.npy"), np.vstack([first, second]))


def test_no_route_replaces_an_input():
    np.save("a.npy", X)
    run("fit", "a.npy", "--L", 3, "-o", "m.npz")
    assert "is an input" in refusal("refit", "m.npz", "--L", 2, "-o", "a.npy", "--force")
    mapped, model = np.load("a.npy", mmap_mode="r"), streamelm.load("m.npz")
    for data in (pd.DataFrame(mapped, copy=False), xr.DataArray(mapped), iter([mapped])):
        with pytest.raises(StreamelmError, match="overwrite an input"):
            model.transform(data, out="a.npy", overwrite=True)
    Path("out").mkdir()
    assert len(np.load(model.transform("*.npy", out="out/codes.npy"))) == len(X)


def test_a_raster_of_labels_is_aligned_by_its_coordinates():
    coords = {"y": np.arange(20.0), "x": np.arange(20.0)}
    bands = xr.DataArray(X[:400].T.reshape(5, 20, 20), coords, ("band", "y", "x"))
    mask = (bands[0] > bands[0].median()).astype(int).rename("mask")
    mask[::-1].T.to_netcdf("turned.nc")
    data = open_data(bands, sample_axes="y,x")
    wanted = ELMClassifier(10).fit(X[:400], mask.to_numpy().ravel()).beta_
    for labels in (mask[::-1], mask.T, "turned.nc/mask", "turned.nc"):
        np.testing.assert_allclose(ELMClassifier(10).fit(data, labels).beta_, wanted, atol=1e-9)
    with pytest.raises(StreamelmError, match="another grid"):
        ELMClassifier(10).fit(data, mask.assign_coords(y=mask.y + 0.5))


def test_absent_rows_behind_objects():
    values = xr.DataArray(table(400, 5, dtype="u1"), dims=("t", "c"), name="v")
    values.to_zarr("x.zarr", encoding={"v": {"chunks": (100, 5)}}, consolidated=False)
    Path("x.zarr/v/c/3/0").unlink()
    opened = [xr.open_zarr("x.zarr", chunks=each, consolidated=False) for each in ({}, None)]
    lazy = da.from_zarr("x.zarr/v")
    for data in (*opened, *(each.v for each in opened), lazy.astype("f4"), lazy.rechunk(200)):
        with pytest.raises(StreamelmError, match="wholly in absent chunks"):
            PCA(2).fit(data)


@pytest.mark.parametrize("kind", [ELMRegressor, ELMClassifier])
def test_half_written_labels_that_hold_a_zero(kind):
    y = X[:400, 0] * (np.arange(400) != 3) if kind is ELMRegressor else np.arange(400) % 2
    zarr.create_array("y.zarr", shape=(400,), chunks=(100,), dtype=y.dtype)[:200] = y[:200]
    with pytest.raises(StreamelmError, match="wholly in absent chunks"):
        kind(5).fit(store("x.zarr", X[:400]), "y.zarr")


def test_an_undecoded_xarray_object_keeps_its_valid_range():
    attributes = {"scale_factor": 0.5, "valid_range": np.int16([0, 100]), "missing_value": "N/A"}
    packed = xr.DataArray(np.int16([[4, 5000]]), attrs=attributes)
    np.testing.assert_array_equal(rows_of(packed), [[2, np.nan]])


def test_names_in_a_coordinate_stacked_grids_and_short_time_steps():
    frame = pd.DataFrame(X[:99], columns=list("abcde"))
    array = xr.DataArray(X[:99, ::-1], {"name": list("edcba")}, ("row", "name"))
    field = ocean(99)
    times = xr.DataArray(
        X[:99], {"t": pd.date_range("2000", periods=5, freq="100ms")}, ("row", "t")
    )
    stacked = field.stack(cell=("lon", "lat"))
    pairs = [
        (frame, array),
        (array, frame),
        (field, stacked),
        (stacked, field),
        (times, times[:, ::-1]),
    ]
    for fitted, other in pairs:
        model = PCA(2).fit(fitted)
        assert relative_error(model.transform(other), model.transform(fitted)) < 1e-9


def test_quantities_are_not_ids():
    counts = np.random.default_rng(0).integers(5, size=(50, 4))
    assert rows_of(pd.DataFrame(counts, columns=["CO", "NO", "number", "uv_idx"])).shape == (50, 4)
    assert rows_of(pd.DataFrame(np.c_[np.arange(50), X[:50]])).shape == (50, 6)
    assert rows_of(pd.DataFrame({"price": [Decimal("1.5"), Decimal(2)]})).tolist() == [[1.5], [2]]
    counted = np.c_[np.arange(50), X[:50]]
    np.savetxt("t.csv", counted, delimiter=",")
    model = PCA(2).fit(counted)
    np.testing.assert_allclose(model.transform("t.csv"), model.transform(counted), atol=1e-9)


def test_labels_take_the_models_type():
    frame = pd.DataFrame(X[:90]).add_prefix("c").assign(y=["01", "10", "11"] * 30)
    frame.to_csv("a.csv", index=False)
    frame[frame.y != "01"][::-1].to_csv("b.csv", index=False)
    model = ELMClassifier(10).fit("a.csv", "y")
    wanted = model.score(frame[frame.y != "01"].drop(columns="y"), frame.y[frame.y != "01"])
    assert streamelm.evaluate(model, "b.csv", "y")["accuracy"] == pytest.approx(wanted)
    assert model.partial_fit("b.csv", "y").classes_.tolist() == ["01", "10", "11"]


def test_a_list_in_your_order_is_not_paired_with_a_sorted_glob():
    for number in (1, 10, 2):
        np.save(f"p{number}.npy", X[number * 50 :][:50])
        np.save(f"y{number}.npy", np.full(50, number))
    with pytest.raises(StreamelmError, match="in the same order"):
        ELMClassifier(5).fit(["p1.npy", "p10.npy", "p2.npy"], "y*.npy")


def test_a_fragment_of_a_url_is_dropped():
    assert "SECRET" not in repr(Location.parse("http://127.0.0.1:1/a.npy#t=SECRET"))


@pytest.mark.parametrize(
    "units", ["hours since 0000-01-01", "nanoseconds since 2000-01-01", "days since start"]
)
def test_odd_times_among_the_columns(units):
    with netCDF4.Dataset("v.nc", "w") as file:
        file.createDimension("row", 9)
        file.createDimension("time", 5)
        file.createVariable("time", "i8", ("time",)).units = units
        file["time"][:] = np.arange(5) * 1000
        file.createVariable("v", "f8", ("row", "time"))[:] = X[:9]
    np.testing.assert_array_equal(rows_of("v.nc"), X[:9])
