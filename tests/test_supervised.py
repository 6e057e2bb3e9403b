"""The networks and SRP against plain float64 references."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import zarr
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.datasets import load_digits, make_friedman1
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline

import streamelm
from streamelm import (
    SELMAE,
    SRP,
    ELMClassifier,
    ELMRegressor,
    PCELMClassifier,
    StackedSRP,
    StreamelmError,
)
from streamelm.linalg import cholesky
from support import hidden, labelled, refusal, relative_error, run, scaled, table

pytestmark = [
    pytest.mark.usefixtures("kernels"),
    pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning"),
]
X, Y = labelled()
NAMES = np.array(["cat", "dog", "émù"])


def equation_4(h, targets, C, weights=1):
    weighted = h.T * weights
    return h @ np.linalg.solve(np.eye(h.shape[1]) / C + weighted @ h, weighted @ targets)


def signs(y):
    return 2.0 * (y[:, None] == np.unique(y)) - 1


@pytest.mark.parametrize("rows", [3000, 70], ids=["equation 4", "equation 5"])
@pytest.mark.parametrize("activation", ["sigmoid", "relu", "sine"])
@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 2e-3), ("double", 1e-9)])
def test_networks(rows, activation, precision, tolerance, monkeypatch):
    monkeypatch.setattr(cholesky, "PANEL", 32)
    x, y, settings = (
        X[:rows],
        Y[:rows],
        {"activation": activation, "C": 3.0, "precision": precision},
    )
    model = ELMClassifier(100, **settings).fit(x, y)
    assert (
        relative_error(model.decision_function(x), equation_4(hidden(model, x), signs(y), 3))
        < tolerance
    )
    targets = np.column_stack([y + 5, 1e3 * x[:, 0] ** 2])
    model = ELMRegressor(100, **settings).fit(x, targets)
    assert relative_error(model.predict(x), equation_4(hidden(model, x), targets, 3)) < tolerance


@pytest.mark.parametrize("rows", [3000, 70])
@pytest.mark.parametrize("class_weight", ["balanced", {"cat": 5}, "cat=5"])
def test_class_weights(rows, class_weight):
    x, y = X[:rows], Y[:rows]
    model = ELMClassifier(100, C=1, class_weight=class_weight).fit(x, NAMES[y])
    weights = (rows / 3 / np.bincount(y) if class_weight == "balanced" else np.array([5, 1, 1]))[y]
    assert (
        relative_error(
            model.decision_function(x), equation_4(hidden(model, x), signs(y), 1, weights)
        )
        < 2e-3
    )


@pytest.mark.parametrize("activation", ["gaussian", "multiquadric"])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_radial_nodes(activation, form):
    model = ELMClassifier(80, activation=activation, C=1).fit(form(X), Y)
    layer = model.encoder_
    squares = layer.radial * cdist(
        (X - layer.mean) / layer.scale, layer.weights.T / (-2 * layer.radial), "sqeuclidean"
    )
    h = np.exp(-squares) if activation == "gaussian" else np.sqrt(1 + squares)
    assert relative_error(model.decision_function(form(X)), equation_4(h, signs(Y), 1)) < 2e-3
    assert model.score(X, Y) > 0.9


@pytest.mark.parametrize("scale", ["none", "feature"])
def test_linear_nodes_are_ridge(scale):
    settings = {"activation": "linear", "C": 0.01, "scale": scale, "precision": "double"}
    model = ELMRegressor(**settings).fit(X, Y + 100.0)
    x = scaled(model, X)
    np.testing.assert_allclose(model.predict(X), Ridge(100).fit(x, Y + 100.0).predict(x))
    wanted = RidgeClassifier(100, class_weight={0: 3}).fit(x, Y).decision_function(x)
    np.testing.assert_allclose(
        ELMClassifier(class_weight={0: 3}, **settings).fit(X, Y).decision_function(X),
        wanted,
        atol=1e-9,
    )


@pytest.mark.parametrize("rows", [200, 900, 5000])
def test_chosen_c_is_near_the_best(rows):
    x, y = make_friedman1(rows + 2000, noise=2, random_state=0)
    model = ELMRegressor(800).fit(x[:rows], y[:rows] + 1e9)
    centred = ELMRegressor(800, C=1).fit(x[:rows], y[:rows] - y[:rows].mean())
    best = max(
        centred.refit(C=C).score(x[rows:], y[rows:] - y[:rows].mean())
        for C in np.logspace(-3, 5, 9)
    )
    assert model.score(x[rows:].astype("f4"), y[rows:] + 1e9) > best - 0.02


def test_classes_that_come_late_and_few_rows_that_grow():
    order = np.argsort(Y)[::-1]
    x, y = X[order], NAMES[Y[order]]
    model = ELMClassifier(200, C=1).fit(
        x[1000:1100:2].tolist() + x[:50].tolist(), [*y[1000:1100:2], *y[:50]]
    )
    seen = np.r_[1000:1100:2, :50]
    for rows in (np.r_[2990:3000], np.r_[50:1000], np.r_[1100:2990]):
        model.partial_fit(x[rows], y[rows])
        seen = np.r_[seen, rows]
        assert (
            relative_error(
                model.decision_function(x[seen]),
                equation_4(hidden(model, x[seen]), signs(y[seen]), 1),
            )
            < 2e-3
        )
    assert model.classes_.tolist() == NAMES.tolist()


def srp_reference(x, y, subsets, eta):
    weights = np.zeros((len(subsets), x.shape[1]))
    for row, subset in zip(weights, subsets, strict=True):
        parts = [x[y == label][:, subset] for label in np.unique(y)]
        within = sum((part - part.mean(0)).T @ (part - part.mean(0)) for part in parts)
        offsets = np.array(
            [(part.mean(0) - x[:, subset].mean(0)) * len(part) ** 0.5 for part in parts]
        )
        values, vectors = scipy.linalg.eigh(offsets.T @ offsets, within + eta * np.eye(len(subset)))
        top = vectors[:, -1] / np.linalg.norm(vectors[:, -1])
        row[subset] = values[-1] ** 0.5 * top * np.sign(top[np.abs(top).argmax()])
    return weights


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize(
    ("width", "classes", "scale"), [(40, 2, "global"), (40, 5, "feature"), (2100, 3, "none")]
)
def test_srp(form, width, classes, scale):
    x, y = labelled(1200, width, classes)
    model = SRP(9, eta=2.0, scale=scale).fit(form(x), y)
    subsets = model.components_.indices.reshape(9, int(width**0.5))
    assert (
        relative_error(
            model.components_.toarray(), srp_reference(scaled(model, x), y, subsets, 2.0)
        )
        < 1e-3
    )


def test_stacked_srp_and_pc_elm():
    x, y = labelled(width=400)
    model = StackedSRP(m=3, eta=1.0).fit(x, y)
    assert model.summary()["widths"] == [60, 21, 12, 9]
    frozen, values = model._fitted.state.context.frozen, x.astype(float)
    for i in range(4):
        values = (values - values.mean(0)) / np.sqrt(values.var(0).mean())
        subsets = frozen[f"weights_{i}"].T.tocsr()
        z = values @ srp_reference(values, y, subsets.indices.reshape(subsets.shape[0], -1), 1.0).T
        values = expit(z / np.sqrt(z.var(0).mean()))
    assert relative_error(model.transform(x), values) < 2e-3
    model = PCELMClassifier(30, C=1, eta=1.0).fit(x, y)
    z = SRP(30, eta=1.0).fit_transform(x, y).astype(float)
    assert (
        relative_error(
            model.decision_function(x),
            equation_4(expit(z / np.sqrt(z.var(0).mean()) + model.encoder_.bias), signs(y), 1),
        )
        < 2e-3
    )


def test_reducer_in_front_of_a_classifier():
    x, y = load_digits(return_X_y=True)
    x[5, 7] = np.nan
    np.savez("d.npz", X=x, y=NAMES[y % 3])
    run("fit", "d.npz", "--L", 30, "--missing", "mean", "-o", "r.npz")
    run(
        "fit",
        "d.npz",
        "--labels",
        "y",
        "--method",
        "elm-classifier",
        "--L",
        300,
        "--reducer",
        "r.npz",
        "-o",
        "c.npz",
    )
    for name in ("p.zarr", "p.npy"):
        run("predict", "c.npz", "d.npz", "-o", name)
    run("predict", "c.npz", "d.npz", "--scores", "-o", "s.npy")
    pipeline = make_pipeline(SELMAE(30, missing="mean"), ELMClassifier(300)).fit(
        "d.npz", NAMES[y % 3]
    )
    assert relative_error(np.load("s.npy"), pipeline.decision_function(x)) < 1e-6
    assert (
        np.load("p.npy").tolist()
        == zarr.open_array("p.zarr")[:].tolist()
        == pipeline.predict(x).tolist()
    )
    assert (
        run("evaluate", "c.npz", "d.npz", "--labels", "y")["accuracy"]
        == pipeline.score(x, NAMES[y % 3])
        > 0.95
    )
    assert (
        streamelm.load("c.npz").partial_fit(x[:9], NAMES[y[:9] % 3]).n_samples_seen_ == len(x) + 9
    )


@pytest.mark.parametrize("kind", [ELMClassifier, SRP, StackedSRP, PCELMClassifier])
@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (Y[:-1], "2,999 labels"),
        (np.where(np.arange(3000) == 7, np.nan, Y), "row 7"),
        (np.array([None, *NAMES[Y[1:]]]), "row 0"),
        (np.zeros(3000), "one class"),
        (Y + 0.5, "continuous"),
    ],
    ids=range(5),
)
def test_bad_labels(kind, y, cause):
    with pytest.raises(StreamelmError, match=cause):
        kind(5).fit(X, y)


def test_bad_targets():
    np.savez(
        "d.npz",
        X=table(20_000, 5),
        text=NAMES[np.arange(20_000) % 3],
        gap=np.r_[np.ones(19_999), np.nan],
    )
    assert "text" in refusal("fit", "d.npz", "--method", "elm-regressor", "--labels", "text")
    assert "row 19999" in refusal(
        "fit", "d.npz", "--method", "elm-regressor", "--labels", "gap", "--L", 5
    )


@pytest.mark.parametrize("y", [Y, Y > 0, NAMES[Y]], ids=["numbers", "booleans", "text"])
def test_small_batches_keep_their_labels(y):
    model = ELMClassifier(30)
    for rows in np.split(np.arange(3000), 6):
        model.partial_fit(X[rows], y[rows])
    np.testing.assert_array_equal(
        model.predict(X), ELMClassifier(30).fit(X, y).predict(X), strict=True
    )


def test_targets_of_other_sizes_and_far_from_zero():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 5))
    targets = np.column_stack(
        [np.sin(x[:, 0]) * x[:, 1], 1e4 * (x[:, 2] + 2 * rng.normal(size=1500))]
    )
    predicted = ELMRegressor().fit(x[:1000], targets[:1000]).predict(x[1000:])
    assert relative_error(predicted[:, 0], targets[1000:, 0]) < 0.3
    assert ELMRegressor(50, C=1).fit(x, x[:, 0] + 1e4).score(x, x[:, 0] + 1e4) > 0.99


def test_dropped_rows_do_not_count_in_the_score():
    x = X.copy()
    x[5, 5] = np.nan
    model = ELMClassifier(30, missing="drop").fit(x, Y)
    assert model.score(x, Y) == model.score(np.delete(x, 5, 0), np.delete(Y, 5))


@pytest.mark.parametrize("nodes", [590, 660, 2000])
def test_chosen_c_holds_with_about_as_many_nodes_as_rows(nodes):
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=1800)
    x = rng.normal(size=(5, 10))[y]
    x += rng.normal(size=x.shape) * rng.lognormal(-0.3, 0.6, (len(x), 1))  # some rows lie far out
    model = streamelm.ELMClassifier(nodes).fit(x[:600], y[:600])
    best = max(model.refit(C=10.0**k).score(x[600:], y[600:]) for k in range(-2, 4))
    assert model.score(x[600:], y[600:]) > best - 0.03
