import numpy as np
import pytest
import scipy.sparse as sp
import zarr

import streamelm
from streamelm import SELMAE, StreamelmError
from support import refusal, relative_error, run, store, table

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")


@pytest.fixture
def cube():
    values = table(50, 72).reshape(50, 8, 9)
    values[:, :2, 3:] = np.nan
    return values


def test_cells_that_are_always_missing(cube):
    is_land = ~np.isnan(cube[0])
    summary = run("fit", store("c.zarr", cube), "--L", 20, "-o", "m.npz")
    assert (summary["features"], summary["always_missing"]) == (60, 12)
    wanted = SELMAE(20).fit(cube[:, is_land])
    np.testing.assert_allclose(streamelm.load("m.npz").components_, wanted.components_)
    run("transform", "m.npz", "c.zarr", "-o", "codes.zarr")
    run("inverse", "m.npz", "codes.zarr", "-o", "back.zarr")
    run("reconstruct", "m.npz", "c.zarr", "-o", "clean.zarr")
    for name in ("back.zarr", "clean.zarr"):
        np.testing.assert_array_equal(np.isnan(zarr.open_array(name)[:]), np.isnan(cube))
    assert (
        relative_error(
            zarr.open_array("clean.zarr")[:][:, is_land], wanted.reconstruct(cube[:, is_land])
        )
        < 1e-5
    )
    masked = np.ma.masked_equal(np.nan_to_num(cube, nan=-999), -999)
    np.testing.assert_allclose(SELMAE(20).fit(masked).components_, wanted.components_)


def test_stray_value_is_refused_by_position(cube):
    cube[31, 5, 2] = np.nan
    assert "index [31, 5, 2]" in refusal("fit", store("c.zarr", cube))


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_mean_and_drop(form):
    x = table(3000, 20, dtype="f8")
    is_gap = np.random.default_rng(0).random(x.shape) < 0.01
    is_gap[1024:2048, 0] = True  # a whole block
    gappy, is_whole = np.where(is_gap, np.nan, x), ~is_gap.any(1)
    filled = np.where(is_gap, np.nanmean(gappy, 0), x)
    got, wanted = SELMAE(8, missing="mean").fit(form(gappy)), SELMAE(8).fit(filled)
    assert relative_error(got.transform(form(gappy)), wanted.transform(filled)) < 2e-3
    got, wanted = SELMAE(8, missing="drop").fit(form(gappy)), SELMAE(8).fit(x[is_whole])
    codes = got.transform(form(gappy))
    assert got.n_samples_seen_ == is_whole.sum()
    assert relative_error(codes[is_whole], wanted.transform(x[is_whole])) < 2e-3
    assert np.isnan(got.inverse_transform(codes)[~is_whole]).all()


def test_column_that_is_missing_in_the_sample_only():
    x = table(100_000, 6)
    x[3:, 2] = np.nan
    with pytest.raises(StreamelmError, match="column 2, where other rows have NaN"):
        SELMAE(3).fit(x)
    assert SELMAE(3, missing="mean").fit(x).mean_[2] == pytest.approx(x[:3, 2].mean())
    assert SELMAE(3, missing="drop").fit(x).n_samples_seen_ == 3


def test_first_batch_with_a_gap_is_refused_at_once():
    x, model = table(50), SELMAE(3).partial_fit(table(40))
    x[3, 3] = np.nan
    with pytest.raises(StreamelmError, match="NaN"):
        model.partial_fit(x)
    assert np.isfinite(model.components_).all()
