"""selm and elm with more nodes than outputs, against reduced-rank regression in float64."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import streamelm
from streamelm import ELMAE, PCA, SELMAE, StreamelmWarning, UsageError
from support import (
    cells,
    hidden,
    invoke,
    labelled,
    refusal,
    relative_error,
    run,
    scaled,
    store,
    table,
)

pytestmark = pytest.mark.usefixtures("kernels")
X = table(5000)


def decoder_output(model, x):
    h, target = hidden(model, x), scaled(model, x)
    h, mean = h - h.mean(0), target.mean(0)
    ridge = np.eye(h.shape[1]) / np.sqrt(model.C or np.inf)
    padded = np.vstack([target - mean, np.zeros((len(ridge), len(mean)))])
    return h @ np.linalg.lstsq(np.vstack([h, ridge]), padded, rcond=1e-9)[0] + mean


@pytest.mark.parametrize("kind", [SELMAE, ELMAE])
@pytest.mark.parametrize(
    "settings",
    [{}, {"activation": "linear"}, {"C": 0.01}, {"scale": "none"}, {"scale": "feature"}],
    ids=str,
)
@pytest.mark.parametrize("nodes", [30, 90])
def test_components_are_the_leading_directions_of_the_decoder(kind, settings, nodes):
    model = kind(6, n_hidden=nodes, **settings).fit(X)
    _, values, directions = np.linalg.svd(decoder_output(model, X), full_matrices=False)
    np.testing.assert_allclose(np.abs(model.components_ @ directions[:6].T), np.eye(6), atol=3e-3)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(6), atol=1e-12)
    np.testing.assert_allclose(model.explained_variance_, values[:6] ** 2 / 4999, rtol=2e-4)
    np.testing.assert_allclose(
        model.explained_variance_ratio_, values[:6] ** 2 / np.sum(scaled(model, X) ** 2), rtol=2e-4
    )
    codes = model.transform(X)
    assert (np.sum(codes**2, 0) / 4999 > 0.999 * model.explained_variance_).all()
    projected = scaled(model, X) @ model.components_.T @ model.components_
    assert relative_error(scaled(model, model.reconstruct(X)), projected) < 1e-5


def test_it_keeps_what_pca_keeps_and_removes_as_much_noise():
    clean = table(5000, noise=0)
    noisy = clean + 0.5 * np.random.default_rng(1).standard_normal(clean.shape, "f4")
    ours, pca = SELMAE(8, n_hidden=300).fit(noisy), PCA(8).fit(noisy)
    got, wanted = (streamelm.evaluate(model, noisy) for model in (ours, pca))
    assert got["explained"] == pytest.approx(wanted["explained"], abs=1e-3)
    assert got["recall"] == pytest.approx(wanted["recall"], abs=0.01)
    left = [np.mean((model.reconstruct(noisy) - clean) ** 2) / 0.25 for model in (ours, pca)]
    assert left[0] < 1.05 * left[1] < 0.2


def test_whitening_and_a_share_of_the_variance():
    codes = SELMAE(5, n_hidden=300, whiten=True).fit_transform(X)
    np.testing.assert_allclose(np.cov(codes.T), np.eye(5), atol=0.01)
    model = SELMAE(0.8, n_hidden=300).fit(X)
    shares = model.explained_variance_ratio_
    assert shares[:-1].sum() < 0.8 <= shares.sum()
    assert model.transform(X).shape[1] == model.n_components_ == PCA(0.8).fit(X).n_components_
    with pytest.warns(StreamelmWarning, match="10 nodes explain only .* all their directions"):
        assert SELMAE(0.99, n_hidden=10).fit(X).n_components_ == 10
    with pytest.warns(StreamelmWarning, match="variances above 1"):
        assert SELMAE(5, n_hidden=10, whiten=True).fit_transform(X).var(0).min() > 1


def test_fewer_rows_than_outputs_still_give_an_orthonormal_basis():
    model = SELMAE(20, n_hidden=40, whiten=False).fit(X[:8])
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(20), atol=1e-10)
    assert model.summary()["rank"] == 7
    np.testing.assert_allclose(model.reconstruct(X[:8]), X[:8], atol=1e-4)


def test_as_many_nodes_as_outputs_are_the_papers_form():
    plain = SELMAE(9).fit(X)
    np.testing.assert_array_equal(SELMAE(9, n_hidden=9).fit(X).components_, plain.components_)
    assert not hasattr(plain, "explained_variance_")


def test_refit_keeps_all_nodes_unless_told_otherwise():
    wide = SELMAE(50).fit(X)
    fewer = wide.refit(n_components=5)
    assert fewer.n_hidden == 50
    assert relative_error(fewer.components_, SELMAE(5, n_hidden=50).fit(X).components_) < 1e-9
    assert relative_error(fewer.refit(n_components=50).components_, wide.components_) < 1e-9
    first = wide.refit(n_components=5, n_hidden=5)
    beta = np.linalg.lstsq(hidden(wide, X)[:, :5], scaled(wide, X))[0]
    assert relative_error(first.components_, beta) < 2e-3
    assert len(fewer.partial_fit(X + 1).encoder_.bias) == 50
    with pytest.raises(UsageError, match="has 50 nodes; a larger n_hidden="):
        wide.refit(n_hidden=51)
    with pytest.raises(UsageError, match="has 50 nodes; a larger n_components="):
        fewer.refit(n_components=51)


def test_refit_of_format_1():
    path = Path(__file__).parent / "stored" / "format-1" / "selm.npz"
    rows, old = np.arange(240.0).reshape(40, 6) ** 2 % 17, streamelm.load(path)
    assert run("refit", path, "--L", 1, "-o", "m.npz")["n_hidden"] == old.n_components
    wanted = np.linalg.svd(decoder_output(old, rows))[2][0]
    assert abs(streamelm.load("m.npz").components_[0] @ wanted) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("activation", ["sigmoid", "linear"])
def test_sparse_rows_update_and_merge(activation):
    x, settings = labelled(6000)[0], {"n_hidden": 25, "activation": activation}
    first = SELMAE(4, **settings).fit(sp.csr_array(x[:2500]))
    wanted = SELMAE(4, **settings).fit(x, encoder_from=first).components_
    rest = SELMAE(4, **settings).fit(sp.csr_array(x[2500:]), encoder_from=first)
    assert relative_error(streamelm.merge([first, rest]).components_, wanted) < 2e-3
    assert relative_error(first.partial_fit(sp.csr_array(x[2500:])).components_, wanted) < 2e-3


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--L", 10, "--hidden", 5], "at least the 10 outputs"),
        (["--L", 61, "--hidden", 100], "at most the 60 columns"),
        (["--L", 5, "--whiten"], "give them with --hidden"),
        (["--method", "pca", "--hidden", 9], "a setting of selm, elm, us-elm"),
    ],
)
def test_refusals(words, reason):
    assert reason in refusal("fit", store("x.zarr", X), *words, status=2)


def test_more_outputs_than_columns_are_noted_for_as_long_as_that_holds():
    with pytest.warns(StreamelmWarning, match="more than the 60 columns.*n_hidden=80"):
        SELMAE(80).fit(X).save("wide.npz")
    printed = invoke("info", "wide.npz").stdout
    assert "--hidden 80" in printed
    assert "decoder's variance explained" in printed
    assert run("refit", "wide.npz", "--L", 5, "-o", "few.npz")["notes"] == []
    assert run("refit", "wide.npz", "--L", 70, "-o", "first.npz")["n_hidden"] is None


def test_annotate_leaves_the_loadings_of_pca_alone():
    adata = cells()
    PCA(3).fit(adata).annotate(adata)
    loadings = adata.varm["PCs"].copy()
    SELMAE(3, n_hidden=20, scale="global").fit(adata).annotate(adata)
    np.testing.assert_array_equal(adata.varm["PCs"], loadings)
    assert adata.varm["selm_components"].shape == (200, 3)
    assert len(adata.uns["selm"]["variance_ratio"]) == 3
