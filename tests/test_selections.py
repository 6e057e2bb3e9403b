"""--rows, --sample, masks of columns, --normalize and --metric."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import streamelm
from streamelm import PCA, ELMClassifier, StreamelmError, open_data
from streamelm.data.labels import values_of
from support import assert_is_pca_of, cells, labelled, ocean, refusal, rows_of, run, store, table

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
X = table(500, 6, dtype="f8")
MASK = X[:, 0] > np.median(X[:, 0])


@pytest.mark.parametrize(
    ("rows", "wanted"),
    [
        ("10:90", slice(10, 90)),
        (":-7", slice(-7)),
        ("5::3", slice(5, None, 3)),
        (slice(400, 900), slice(400, None)),
        (MASK, MASK),
        (pd.Series(MASK), MASK),
        ([3, 4, 70, -1], [3, 4, 70, -1]),
        ("mask.npy", MASK),
    ],
)
def test_rows(rows, wanted):
    np.save("mask.npy", MASK)
    np.testing.assert_array_equal(rows_of(store("x.zarr", X, (64, 6)), rows=rows), X[wanted])


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
@pytest.mark.parametrize(
    ("column", "rows"),
    [
        (MASK, "use"),
        (MASK * 1, "use"),
        (MASK * 2020, "use=2020"),
        (np.where(MASK, "a b", "c"), "use=a b"),
    ],
)
def test_rows_by_a_column_that_is_then_no_feature(kind, column, rows):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(use=column)
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    data = open_data(frame if kind == "frame" else f"t.{kind}", rows=rows)
    model = PCA(3).fit(data)
    assert_is_pca_of(model, X[MASK])
    np.testing.assert_allclose(model.transform(data), model.transform(X[MASK]), atol=1e-9)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("period", ["2001-03-04", "2001-03", "2001", "2001-03-04 12:00"])
def test_rows_by_a_date(calendar, period):
    field = ocean(500, calendar)
    wanted = field.sel(time=period).to_numpy().reshape(-1, 48)
    field.to_netcdf("x.nc")
    field.to_netcdf("classic.nc", engine="scipy")
    field.to_zarr("x.zarr", zarr_format=2)
    field[:430].to_netcdf("a.nc")  # each counts its times from its own first day
    field[430:].to_netcdf("b.nc")
    for data in (field, "x.nc", "classic.nc", "x.zarr", ["a.nc", "b.nc"]):
        np.testing.assert_array_equal(rows_of(data, rows=f"time={period}"), wanted)
    np.testing.assert_array_equal(rows_of(field.values, rows=f"x.nc/time={period}"), wanted)
    latitudes = rows_of("x.nc", rows=f"time={period}", sample_axes="time,lat")
    np.testing.assert_array_equal(latitudes, wanted.reshape(-1, 8))
    assert "time has 2000-01-01T12:00:00" in refusal("info", "x.nc", "--rows", "time=1999")


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_rows_by_a_date_in_a_table(zone):
    times = pd.Series(pd.date_range("2001-03-01", periods=500, freq="6h", tz=zone))
    frame = pd.DataFrame(X).add_prefix("c").assign(time=times.mask(times.index == 13))
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    for data in (frame, "t.csv", "t.parquet"):
        np.testing.assert_array_equal(rows_of(data, rows="time=2001-03-04"), X[[12, 14, 15]])


def test_times_are_numbers_as_targets():
    ocean(9).to_netcdf("x.nc")
    assert values_of(open_data("x.nc", labels="time").labels)[:, 0].tolist() == list(range(9))


def test_labels_are_for_all_rows_or_for_those_chosen():
    x, y = labelled(500)
    wanted = ELMClassifier(20).fit(x[MASK], y[MASK]).beta_
    for labels in (y, y[MASK]):
        model = ELMClassifier(20).fit(open_data(x, rows=MASK), labels)
        np.testing.assert_allclose(model.beta_, wanted, atol=1e-9)


def test_update_adds_the_rows_that_a_selection_left():
    run("fit", store("x.zarr", X), "--method", "pca", "--L", 3, "--rows", "100:200", "-o", "m.npz")
    assert_is_pca_of(streamelm.load("m.npz").partial_fit("x.zarr"), X)


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ("900:", "selects none of the 500 rows"),
        ("kind=d", "selects no rows; kind has a"),
        ("kind", "is not true or false"),
        ("sort=a", "neither a file nor an array or column"),
    ],
)
def test_a_wrong_selection(rows, reason):
    pd.DataFrame(X).add_prefix("c").assign(kind="a").to_parquet("t.parquet")
    assert reason in refusal("fit", "t.parquet", "--rows", rows)


def test_rows_out_of_order_are_refused():
    with pytest.raises(StreamelmError, match="must rise"):
        open_data(X, rows=[5, 2])


def test_columns_by_a_mask():
    adata = cells()
    mask = np.arange(adata.n_vars) % 3 == 0
    adata.var["highly_variable"] = mask
    adata.write_h5ad("raw.h5ad")
    wanted = adata.X.toarray()[:, mask]
    for data in (adata, "raw.h5ad"):
        for columns in ("highly_variable", mask):
            model = PCA(3).fit(open_data(data, columns=columns))
            assert_is_pca_of(model, wanted)
            np.testing.assert_allclose(model.transform(data), model.transform(wanted), atol=1e-4)
    np.testing.assert_array_equal(rows_of(adata.X.toarray(), columns=mask), wanted)
    with pytest.raises(StreamelmError, match=r"mask has the shape \(2,\)"):
        open_data(X, columns=[True, False])


def test_a_sample_is_spread_over_sorted_rows_whatever_the_chunks():
    x = table(50_000, 6) + np.linspace(0, 10, 50_000)[:, None]
    first, second = (PCA(2, sample=2000).fit(data) for data in (x, store("x.zarr", x)))
    assert first.n_samples_seen_ == 2000
    np.testing.assert_allclose(first.mean_, x.mean(0), atol=0.15)
    np.testing.assert_allclose(first.components_, second.components_, atol=1e-9)
    assert run("fit", "x.zarr", "--L", 2, "--sample", 2000, "--dry-run")["rows"] == 2000
    assert_is_pca_of(PCA(2, sample=10**9).fit(x), x)


def test_normalize_and_the_cosine_metric():
    plain = PCA(3).fit(X)
    model = plain.refit(normalize=True)
    model.save("m.npz")
    codes = streamelm.load("m.npz").transform(X)
    np.testing.assert_allclose(codes, normalize(plain.transform(X)), atol=1e-12)
    wanted, found = (
        NearestNeighbors(n_neighbors=10, metric="cosine").fit(rows).kneighbors()[1]
        for rows in (X, codes)
    )
    recall = np.mean([len({*a} & {*b}) / 10 for a, b in zip(wanted, found, strict=True)])
    result = run("evaluate", "m.npz", store("x.zarr", X))
    assert (result["metric"], result["recall"]) == ("cosine", pytest.approx(recall))
    assert streamelm.evaluate(plain, X, metric="cosine")["recall"] == pytest.approx(recall)
    (row,) = streamelm.compare(X, methods=["pca"], n_components=3, normalize=True)
    assert row["recall"] == pytest.approx(recall)
    with pytest.raises(streamelm.UsageError, match="no way back"):
        model.inverse_transform(codes)


def test_labelled_masks_go_by_their_labels():
    frame = pd.DataFrame(X, np.random.default_rng(0).permutation(500), list("abcdef"))
    flags = pd.Series(MASK, frame.index, "boolean").mask(~MASK)
    np.testing.assert_array_equal(rows_of(frame, rows=flags.sort_index()), X[MASK])
    np.testing.assert_array_equal(rows_of(frame.assign(use=flags), rows="use"), X[MASK])
    columns = pd.Series([True, True, False, False, False, False], list("fedcba"))
    np.testing.assert_array_equal(rows_of(frame, columns=columns), X[:, 4:])
    field = ocean(99)
    region = (field.lat < 20) & (field.lon > 50)
    wanted = PCA(2, preprocess="coslat").fit(field.where(region)).to_xarray(field).components
    for mask in (region, region.T, region[::-1]):
        model = PCA(2, preprocess="coslat").fit(open_data(field, columns=mask))
        np.testing.assert_allclose(model.to_xarray(field).components, wanted, atol=1e-9)
    summer = (field.time.dt.month > 2)[::-1]
    assert open_data(field, rows=summer).inputs[0].rows.starts.tolist() == [60]


def test_a_model_remembers_a_mask_of_unnamed_columns():
    model = PCA(2).fit(open_data(X, columns=np.arange(6) > 2))
    np.testing.assert_allclose(model.transform(X), model.transform(X[:, 3:]), atol=1e-12)


def test_a_large_id_is_compared_exactly():
    frame = pd.DataFrame(X).add_prefix("c").assign(id=2**60 + np.arange(500))
    assert open_data(frame, rows=f"id={2**60 + 7}").n_rows == 1
    with pytest.raises(StreamelmError, match="selects no rows"):
        open_data(frame, rows=f"id={2**60 - 1}")
