"""selm and elm against their float64 definitions."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from streamelm import ELMAE, SELMAE, UsageError
from support import (
    ACTIVATIONS,
    exact_beta,
    hidden,
    relative_error,
    scaled,
    shared,
    store,
    table,
    unexplained,
)

pytestmark = pytest.mark.usefixtures("kernels")
both = pytest.mark.parametrize("kind", [SELMAE, ELMAE])


@both
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("auto", 2e-3), ("single", 2e-4), ("double", 1e-9)]
)
def test_beta(kind, activation, precision, tolerance):
    x = table(6000)
    model = kind(20, activation=activation, precision=precision).fit(x)
    assert relative_error(model.components_, exact_beta(model, x)) < tolerance
    assert model.explained_ == pytest.approx(1 - unexplained(model, x), abs=1e-4)


@both
@pytest.mark.parametrize("activation", ["sigmoid", "linear"])
@pytest.mark.parametrize("scale", ["global", "feature", "minmax", "center", "none"])
def test_scalings(kind, activation, scale):
    x = table(6000, dtype="f8") * np.linspace(0.5, 2, 60)
    model = kind(12, activation=activation, scale=scale, precision="double").fit(x)
    mean, divisor = {
        "global": (x.mean(0), np.sqrt(x.var(0).mean())),
        "feature": (x.mean(0), x.std(0)),
        "minmax": (x.min(), np.ptp(x)),
        "center": (x.mean(0), 1),
        "none": (0, 1),
    }[scale]
    np.testing.assert_allclose(model.mean_, mean, rtol=1e-10)
    np.testing.assert_allclose(model.scale_, divisor, rtol=1e-10)
    assert relative_error(model.components_, exact_beta(model, x)) < 1e-8
    target, output = scaled(model, x), hidden(model, x) @ model.components_
    unit = x.std(0) if scale == "feature" else np.sqrt(x.var(0).mean())  # one scale for NMSE
    errors = (output - target) * model.scale_ / unit
    assert model.nmse_ == pytest.approx(np.mean(errors**2) / np.ptp((x - x.mean(0)) / unit))
    np.testing.assert_allclose(model.transform(x), target @ model.components_.T, atol=1e-8)
    np.testing.assert_allclose(model.reconstruct(x), output * model.scale_ + model.mean_, atol=1e-8)


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", ">i2", "i4", "u8", "f2", ">f4", "f8", "g"]
)
def test_dtypes(dtype):
    x = table() > 0 if dtype == "?" else table(dtype=dtype)
    model = SELMAE(20).fit(x)
    assert relative_error(model.components_, exact_beta(model, x)) < 2e-3
    np.testing.assert_allclose(model.mean_, x.astype(float).mean(0), rtol=1e-10, atol=1e-12)
    assert relative_error(model.transform(x), scaled(model, x) @ model.components_.T) < 2e-6


@both
@pytest.mark.parametrize("activation", ["sigmoid", "linear"])
@pytest.mark.parametrize("nodes", [5, 30, 90])
def test_fewer_as_many_and_more_nodes_than_columns(kind, activation, nodes):
    x = table(width=30)
    model = kind(nodes, activation=activation).fit(x)
    assert unexplained(model, x) == pytest.approx(
        unexplained(model, x, exact_beta(model, x)), abs=2e-3
    )
    assert model.explained_ == pytest.approx(1 - unexplained(model, x), abs=1e-4)
    back, components = model.inverse_transform(model.transform(x)), model.components_
    wanted = scaled(model, x) @ np.linalg.pinv(components, rcond=1e-6) @ components
    assert (
        relative_error(scaled(model, back), wanted) < 5e-3
    )  # float32 codes, times the condition of β


def test_thousands_of_nodes():
    x = table(4000, 12)
    model = SELMAE(2100).fit(x)
    assert unexplained(model, x) < 1e-3
    assert model.explained_ == pytest.approx(1 - unexplained(model, x), abs=1e-5)


@pytest.mark.parametrize("C", [1e-2, 10, 1e4])
def test_ridge(C):
    x = table()
    model = SELMAE(40, C=C).fit(x)
    assert relative_error(model.components_, exact_beta(model, x)) < 2e-3
    assert model.explained_ == pytest.approx(1 - unexplained(model, x), abs=1e-4)


def test_sparse_weights_follow_equation_34():
    layer = SELMAE(300).fit(table(200, 400)).encoder_
    values, counts = np.unique(layer.weights, return_counts=True)
    np.testing.assert_allclose(values, [-0.1, 0, 0.1])
    np.testing.assert_allclose(counts / counts.sum(), [1 / 6, 2 / 3, 1 / 6], atol=0.005)
    assert set(layer.bias) == set(values)
    assert not SELMAE(9, activation="linear").fit(table()).encoder_.bias.any()


@pytest.mark.parametrize("nodes", [10, 60, 80])
def test_orthogonal_weights_follow_equation_20(nodes):
    layer = ELMAE(nodes).fit(table()).encoder_
    a = layer.weights if nodes <= 60 else layer.weights.T
    np.testing.assert_allclose(a.T @ a, np.eye(min(nodes, 60)), atol=1e-12)
    assert layer.bias @ layer.bias == pytest.approx(1)


def test_orthonormal_spans_beta():
    x = table()
    plain, model = SELMAE(10).fit(x), SELMAE(10, orthonormal=True).fit(x)
    basis = model.components_
    np.testing.assert_allclose(basis @ basis.T, np.eye(10), atol=1e-12)
    np.testing.assert_allclose(plain.components_ @ basis.T @ basis, plain.components_, atol=1e-10)
    np.testing.assert_array_equal(model.reconstruct(x), plain.reconstruct(x))
    with pytest.raises(UsageError, match="at most the 60 columns"):
        SELMAE(61, orthonormal=True).fit(x)


def test_seed_decides_and_workers_do_not():
    path = store("x.zarr", table(20_000))
    first = SELMAE(30, workers=2).fit(path).components_
    np.testing.assert_array_equal(SELMAE(30, workers=2).fit(path).components_, first)
    for workers in (1, 4):
        assert relative_error(SELMAE(30, workers=workers).fit(path).components_, first) < 1e-9
    assert relative_error(SELMAE(30, random_state=1).fit(path).components_, first) > 0.5


@both
@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 2e-3), ("double", 1e-6)])
@pytest.mark.parametrize("data", ["digits", "usps"])
def test_handwritten_digits(kind, precision, tolerance, data):
    x = load_digits().data if data == "digits" else np.load(shared("usps.npz"))["X_train"]
    model = kind(40, precision=precision).fit(x)
    assert relative_error(model.components_, exact_beta(model, x)) < tolerance
