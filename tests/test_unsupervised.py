"""us-elm against equation 19 with the Laplacian formed in memory."""

import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_circles
from sklearn.metrics import normalized_mutual_info_score

import streamelm
from streamelm import PCA, USELM
from streamelm.methods.unsupervised import laplacian_sums
from support import hidden, labelled, peak_memory, relative_error, run, store, table, tiled_store


def laplacian(model, x):
    """I − Z D⁻¹ Zᵀ, from the model's anchors."""
    context = model._fitted.state.context
    origin = context.sample.standardizer(context.scale)
    points = (x - origin.shift) / origin.unit @ context.frozen["directions"]
    squares = cdist(points, context.frozen["anchors"], "sqeuclidean")
    z = np.maximum(np.sort(squares)[:, 4:5] - squares, 0)
    z = (z / z.sum(1, keepdims=True))[:, z.any(0)]
    return np.eye(len(x)) - z / z.sum(0) @ z.T


def clustered(codes, y, seed=0):
    found = KMeans(len(set(y)), n_init=3, random_state=seed).fit_predict(codes)
    return normalized_mutual_info_score(y, found)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 5e-4), ("double", 1e-9)])
@pytest.mark.parametrize("is_updated", [False, True])
def test_equation_19(precision, tolerance, is_updated):
    x = labelled(2500)[0].astype(float)
    model = USELM(4, n_hidden=80, normalize=False, precision=precision).fit(x[:1500])
    if is_updated:  # these rows are added up about another origin
        x[1500:] += 0.8
        with pytest.warns(streamelm.StreamelmWarning, match="drifted"):
            model.partial_fit(x[1500:])
    x = x[: model.n_samples_seen_]
    h = hidden(model, x) - hidden(model, x).mean(0)
    gram, roughness = h.T @ h, h.T @ laplacian(model, x) @ h
    got = laplacian_sums(model._fitted.state.sums.products)
    assert relative_error(got[0], gram) < tolerance
    assert relative_error(got[1], roughness) < tolerance
    vectors = scipy.linalg.eigh(gram, roughness + np.eye(80) / model.summary()["C"])[1]
    wanted, codes = h @ vectors[:, :-5:-1], model.transform(x)
    overlap = np.abs(codes.T @ (wanted / wanted.std(0))) / len(x)
    np.testing.assert_allclose(overlap, np.eye(4), atol=10 * tolerance)
    assert relative_error(codes, hidden(model, x) @ model.beta_ + model.intercept_) < 1e-6


def test_it_separates_what_no_projection_can():
    x, y = make_circles(3000, factor=0.4, noise=0.04, random_state=0)
    model = USELM(1).fit(x[:2500])
    assert clustered(model.transform(x[2500:]), y[2500:]) > 0.95
    assert clustered(PCA(2).fit_transform(x), y) < 0.1


def test_digits_cluster_better_than_after_pca():
    x, y = load_digits(return_X_y=True)
    codes = USELM().fit_transform(x)
    np.testing.assert_allclose(np.linalg.norm(codes, axis=1), 1, rtol=1e-6)
    assert clustered(codes, y) > max(0.8, clustered(PCA(10).fit_transform(x), y) + 0.05)


def test_rows_sorted_by_class_all_get_anchors():
    rng, y = np.random.default_rng(0), np.arange(30_000) // 1000
    x = (rng.normal(size=(30, 20))[y] + 0.2 * rng.normal(size=(30_000, 20))).astype("f4")
    assert clustered(USELM(29, n_hidden=200).fit_transform(x)[::10], y[::10]) > 0.99


@pytest.mark.parametrize("distinct", [1, 2, 6])
def test_few_distinct_rows_give_finite_codes(distinct):
    x = np.tile(table(distinct, 5), (50, 1))
    codes = USELM(normalize=False).fit_transform(x)
    np.testing.assert_allclose(codes.std(0), np.arange(10) < distinct - 1, atol=5e-3)


def test_a_strong_ridge_and_a_single_output_leave_real_codes():
    x = labelled(500)[0]
    np.testing.assert_allclose(
        USELM(4, C=1e-9, normalize=False).fit_transform(x).std(0), 1, rtol=1e-3
    )
    assert len(np.unique(USELM(1).fit_transform(x))) > 400


def test_refit_and_the_flags():
    path = store("x.zarr", x := labelled()[0])
    run("fit", path, "--method", "us-elm", "--hidden", 100, "--L", 3, "-o", "m.npz")
    run("refit", "m.npz", "--L", 5, "--no-normalize", "-o", "five.npz")
    wanted = USELM(5, n_hidden=100, normalize=False).fit_transform(x)
    assert relative_error(streamelm.load("five.npz").transform(x), wanted) < 1e-5


def test_the_peak_is_the_same_for_a_million_rows():
    chunk = table(10_240, 24)
    few, many = tiled_store("few.zarr", chunk, 10), tiled_store("many.zarr", chunk, 100)
    words = "--method", "us-elm", "--hidden", 100, "--workers", 2, "--force"
    peaks = [peak_memory("fit", path, *words) for path in (few, few, many)]
    assert peaks[2] < 1.1 * peaks[1]
