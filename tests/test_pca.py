import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from sklearn import decomposition

from streamelm import PCA, StreamelmError, UsageError
from streamelm.methods import covariance, pca
from support import assert_is_pca_of, relative_error, run, store, table

pytestmark = [
    pytest.mark.usefixtures("kernels"),
    pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning"),
]


def exact(x, count):
    return decomposition.PCA(count, svd_solver="full").fit(np.asarray(x, float))


def decaying(rows, width, power=-0.5):
    return (
        np.random.default_rng(0).normal(size=(rows, width)) * np.arange(1, width + 1) ** power
    ).astype("f4")


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "f4", "f8"])
def test_equals_the_svd(dtype):
    x = table(5003, 67, dtype=dtype)
    model, wanted = PCA(8).fit(x), exact(x, 8)
    np.testing.assert_allclose(model.explained_variance_, wanted.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(
        model.explained_variance_ratio_, wanted.explained_variance_ratio_, rtol=1e-5
    )
    assert relative_error(model.transform(x), wanted.transform(x.astype(float))) < 1e-3  # signs too
    assert model.explained_ == pytest.approx(wanted.explained_variance_ratio_.sum(), abs=1e-5)


def test_offset_of_ten_thousand():
    x = (np.random.default_rng(0).normal(size=(5000, 4)) * [2, 1, 0.5, 0.25] + 1e4).astype("f4")
    np.testing.assert_allclose(
        PCA(4).fit(x).explained_variance_, exact(x, 4).explained_variance_, rtol=1e-4
    )


@pytest.mark.parametrize("chunks", [(100, 200), (3000, 7)])
def test_slow_decay_whatever_the_chunks(chunks):
    x = decaying(3000, 200)
    model = PCA(10).fit(store("x.zarr", x, chunks))
    np.testing.assert_allclose(
        model.explained_variance_, exact(x, 10).explained_variance_, rtol=1e-4
    )


def test_tiny_variances_get_double_precision():
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(10, 10)))[0]
    x = decaying(6000, 10, -4.5) @ rotation
    np.testing.assert_allclose(
        PCA(10).fit(x).explained_variance_, exact(x, 10).explained_variance_, rtol=1e-4
    )


def test_one_cell_at_a_million_deviations():
    x = decaying(20_000, 20)
    x[777, 3] = 1e6
    np.testing.assert_allclose(
        PCA(5).fit(x).explained_variance_, exact(x, 5).explained_variance_, rtol=1e-4
    )


def test_whitening_leaves_null_directions_alone():
    x = table(1000, 10, rank=3, noise=0)
    model = PCA(10, whiten=True).fit(x)
    assert model.summary()["rank"] == 3
    np.testing.assert_allclose(model.transform(x).var(0, ddof=1), [1] * 3 + [0] * 7, atol=1e-4)
    np.testing.assert_allclose(model.inverse_transform(model.transform(x)), x, atol=1e-4)


def test_share_of_variance_partial_fit_and_refit():
    x = decaying(9000, 50)
    assert PCA(0.8).fit(x).n_components_ == exact(x, 0.8).n_components_
    model = PCA(3)
    for part in np.array_split(x, 7):
        model.partial_fit(part)
    assert relative_error(model.refit(n_components=9).components_, exact(x, 9).components_) < 1e-3


@pytest.mark.parametrize("scale", ["feature", "none"])
def test_other_scalings(scale):
    x = table(dtype="f8") * np.linspace(1, 9, 60)
    scaled = (x - x.mean(0)) / x.std(0) if scale == "feature" else x
    wanted = np.linalg.svd(scaled, compute_uv=False)[:5] ** 2 / (len(x) - 1)
    np.testing.assert_allclose(PCA(5, scale=scale).fit(x).explained_variance_, wanted, rtol=1e-4)


@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("data", ["decaying", "flat", "steep", "rank 3"])
def test_wide_data(monkeypatch, is_held, form, data):
    monkeypatch.setattr(pca, "ALWAYS_GRAM", 10)
    if not is_held:
        monkeypatch.setattr(covariance.Covariance, "can_hold_rows", lambda *_: False)
    powers = {"decaying": -0.5, "flat": 0, "steep": -3.0}
    x = decaying(300, 700, powers[data]) + 1 if data in powers else table(300, 700, rank=3, noise=0)
    model, wanted = PCA(10).fit(form(x)), exact(x, 10).explained_variance_
    np.testing.assert_allclose(model.explained_variance_, wanted, rtol=1e-3, atol=1e-12 * wanted[0])
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(10), atol=1e-3)
    np.testing.assert_allclose(
        model.transform(x.astype(float)).var(0, ddof=1), wanted, rtol=1e-3, atol=1e-12 * wanted[0]
    )
    with pytest.raises(UsageError, match="iterated"):
        model.partial_fit(x)


def test_wide_share_and_no_unconverged_answer(monkeypatch):
    x = decaying(400, 5000)
    assert PCA(0.9).fit(x).n_components_ == exact(x, 0.9).n_components_
    monkeypatch.setattr(covariance, "MOST_ROUNDS", 1)
    with pytest.raises(StreamelmError, match="did not converge"):
        PCA(10).fit(sp.csr_array(x))


def test_whitening_keeps_small_columns_beside_a_timestamp():
    x = np.random.default_rng(0).normal(size=(2000, 5))
    x[:, 0] = 1.7e9 + 1e7 * x[:, 0]
    np.testing.assert_allclose(PCA(5, whiten=True).fit_transform(x).std(0, ddof=1), 1, rtol=0.02)


def test_the_solver_goes_by_the_predicted_time():
    zarr.create_array("wide.zarr", shape=(7300, 20_000), chunks=(100, 20_000), dtype="f4")
    zarr.create_array("tall.zarr", shape=(10**7, 5000), chunks=(1000, 5000), dtype="f4")
    words = ["--method", "pca", "--L", 10, "--memory", "20GB", "--dry-run"]
    assert run("fit", "wide.zarr", *words)["passes"] > 1
    assert run("fit", "wide.zarr", *words, "--solver", "gram")["passes"] == 1
    assert run("fit", "tall.zarr", *words)["passes"] == 1


@pytest.mark.parametrize("scale", ["center", "feature"])
def test_rows_with_few_values_beside_rows_with_many(scale):
    x = table(5000, 80) * (np.random.default_rng(0).random((5000, 80)) < 0.05)
    x[4200:] = table(800, 80)
    model = PCA(10, scale=scale).fit(sp.csr_array(x))
    assert_is_pca_of(model, x / model.scale_)
