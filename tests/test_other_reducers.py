"""rp, nmf and tae."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import nnls
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.random_projection import johnson_lindenstrauss_min_dim

from streamelm import NMF, PCA, RandomProjection, StreamelmError, TiedAutoencoder
from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer
from streamelm.data.steps import Batch
from streamelm.methods.tied import GradientStep
from support import relative_error, shared, store, table

pytestmark = [
    pytest.mark.usefixtures("kernels"),
    pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning"),
]
DIGITS = load_digits().data


@pytest.mark.parametrize("density", [1, 1 / 3, 0.05, "sqrt"])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_projection_keeps_distances(density, dtype):
    x = np.random.default_rng(0).integers(256, size=(100, 3000)).astype(dtype)
    model = RandomProjection(int(johnson_lindenstrauss_min_dim(100, eps=0.3)), density=density).fit(
        x
    )
    ratios = pdist(model.transform(x), "sqeuclidean") / pdist(x, "sqeuclidean")
    assert np.sum(np.abs(ratios - 1) > 0.3) <= 2  # the bound lets one pair in the 4,950 stray
    for form in (np.array, sp.csr_array):
        assert (
            relative_error(model.transform(form(x)), x.astype(float) @ model.components_.T) < 1e-5
        )


def test_orthogonal_projection():
    weights = RandomProjection(20, orthonormal=True).fit(table()).components_
    np.testing.assert_allclose(weights @ weights.T, np.eye(20), atol=1e-12)


@pytest.mark.parametrize(("solver", "slack"), [("hals", 1.02), ("mu", 1.08)])
def test_nmf_does_as_well_as_scikit_learn(solver, slack):
    model = NMF(12, solver=solver).fit(DIGITS)
    codes, parts = model.transform(DIGITS), model.components_
    error = np.linalg.norm(codes @ parts - DIGITS)
    assert min(codes.min(), parts.min()) >= 0
    assert error < slack * decomposition.NMF(12, max_iter=2000).fit(DIGITS).reconstruction_err_
    assert model.loss_curve_ == sorted(model.loss_curve_, reverse=True)
    assert model.loss_curve_[-1] == pytest.approx((error / np.linalg.norm(DIGITS)) ** 2, rel=0.02)
    np.testing.assert_allclose(
        codes[:50], [nnls(parts.T, row)[0] for row in DIGITS[:50]], atol=1e-6
    )
    np.testing.assert_allclose(
        model.refit(project=True).transform(DIGITS), DIGITS @ parts.T, atol=1e-9
    )


def test_nmf_names_a_negative_value():
    x = np.abs(table(20_000, 10))
    model = NMF(3, max_passes=2).fit(x)
    x[-1, 7] = -1
    for attempt in (NMF(3).fit, model.transform):
        with pytest.raises(StreamelmError, match="row 19999, column 7"):
            attempt(store("x.zarr", x, overwrite=True))
    scaled = NMF(10, scale="minmax").fit(x)
    assert relative_error(scaled.inverse_transform(scaled.transform(x)), x) < 0.2


@pytest.mark.parametrize("is_sigmoid", [False, True])
def test_tied_gradient_against_finite_differences(is_sigmoid):
    rng = np.random.default_rng(0)
    x, weights, hidden, output = (
        rng.random((20, 5)),
        rng.normal(size=(5, 3)),
        rng.normal(size=3),
        rng.normal(size=5),
    )
    step = GradientStep(Standardizer.identity(5), weights, hidden, output, is_sigmoid)

    def sums(step):
        return step([Batch(range(20), x)], Backend("f8"))

    z = expit(x @ weights + hidden) @ weights.T + output
    assert sums(step).loss == pytest.approx(np.sum(((expit(z) if is_sigmoid else z) - x) ** 2) / 2)
    for name in ("weights", "hidden_bias", "output_bias"):
        value = getattr(step, name)
        for index in np.ndindex(value.shape):
            nudge = np.zeros_like(value)
            nudge[index] = 1e-6
            up, down = (
                sums(dataclasses.replace(step, **{name: value + s * nudge})).loss[0]
                for s in (1, -1)
            )
            assert getattr(sums(step), name)[index] == pytest.approx(
                (up - down) / 2e-6, rel=1e-5, abs=1e-7
            )


@pytest.mark.parametrize(
    ("data", "count", "decoder", "slack"),
    [("digits", 10, "linear", 1.1), ("digits", 10, "sigmoid", 1.6), ("usps", 40, "linear", 1.1)],
)
def test_tied_autoencoder_comes_near_pca(data, count, decoder, slack):
    x = DIGITS if data == "digits" else np.load(shared("usps.npz"))["X_train"]
    model = TiedAutoencoder(count, decoder=decoder).fit(x)
    unexplained = np.sum((model.reconstruct(x) - x) ** 2) / np.sum((x - x.mean(0)) ** 2)
    assert unexplained < slack * (1 - PCA(count).fit(x).explained_)
    assert model.explained_ == pytest.approx(1 - unexplained, abs=1e-4)
