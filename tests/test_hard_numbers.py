"""Ordinary inputs that break a simple form of the arithmetic. The defaults must handle them."""

import numpy as np
import pytest

from streamelm import ELMAE, SELMAE, StreamelmWarning
from streamelm.engine.sums import merged
from support import exact_beta, relative_error, scaled, store, table, unexplained

pytestmark = pytest.mark.usefixtures("kernels")


def test_one_hot_rows():
    x = np.eye(300, dtype="f4")[np.random.default_rng(0).integers(300, size=6000)]
    model = SELMAE(40).fit(x)
    assert relative_error(model.components_, exact_beta(model, x)) < 2e-3


@pytest.mark.parametrize(
    ("dtype", "offset"), [("f4", 1e4), ("f8", 1e9), ("i8", 10**9), ("i8", 10**14)]
)
def test_offset_changes_nothing(dtype, offset):
    far = table(6000, dtype=dtype) + np.array(offset, dtype)
    near = far - np.array(offset, dtype)
    got, wanted = SELMAE(20).fit(far), SELMAE(20).fit(near)
    assert relative_error(got.components_, wanted.components_) < 5e-3
    assert relative_error(got.transform(far), wanted.transform(near)) < 5e-3


@pytest.mark.parametrize(
    ("dtype", "size"), [("f4", 1e20), ("f4", 1e-20), ("f4", 1e36), ("f8", 1e200), ("f8", 1e-200)]
)
def test_magnitude_changes_nothing(dtype, size):
    x = table(6000, dtype=dtype)
    sized = x * np.array(size, dtype)
    got, wanted = SELMAE(20).fit(sized), SELMAE(20).fit(x)
    assert relative_error(got.components_, wanted.components_) < 2e-3
    assert relative_error(got.transform(sized), wanted.transform(x)) < 2e-3
    assert relative_error(got.reconstruct(sized) / size, wanted.reconstruct(x)) < 2e-3


def test_rows_with_a_period():
    x = table(16_384) + 5 * table(4, seed=1)[np.arange(16_384) % 4]
    model = SELMAE(20).fit(x)
    assert model.summary()["notes"] == []
    np.testing.assert_allclose(model.encoder_.scale, model.scale_, rtol=0.02)


def test_sorted_rows_do_as_well_as_shuffled():
    x = table(30_000) + 3 * table(6, seed=1)[np.arange(30_000) // 5900]
    shuffled = np.random.default_rng(0).permutation(x)
    assert (
        SELMAE(20).fit(store("x.zarr", x)).explained_ > SELMAE(20).fit(shuffled).explained_ - 0.005
    )


def test_cluster_that_the_sample_misses():
    x = table(200_000, 20)
    x[:100] += 300 * table(100, 20, seed=1)
    with pytest.warns(StreamelmWarning, match="second pass"):
        model = SELMAE(10).fit(x)
    np.testing.assert_allclose(model.encoder_.mean, model.mean_, rtol=1e-6)
    np.testing.assert_allclose(model.encoder_.scale, model.scale_, rtol=1e-6)


def test_partial_fit_reports_drift_and_keeps_its_encoder():
    x = table(5000)
    model = SELMAE(10).fit(x)
    before = model.encoder_
    with pytest.warns(StreamelmWarning, match="drifted"):
        model.partial_fit(x + 3)
    np.testing.assert_equal(vars(model.encoder_), vars(before))
    assert relative_error(model.components_, exact_beta(model, np.vstack([x, x + 3]))) < 2e-3


def test_column_constant_in_the_sample_only():
    x = table(100_000, 30)
    x[3:, 4] = 0.1
    x[:3, 4] = 0.2
    with pytest.warns(StreamelmWarning, match="second pass"):
        model = SELMAE(15, scale="feature").fit(x)
    assert model.encoder_.weights[4].any()
    assert model.encoder_.scale[4] == pytest.approx(x[:, 4].std(dtype=float))


@pytest.mark.parametrize("kind", [SELMAE, ELMAE])
def test_zero_constant_and_duplicate_columns(kind):
    x = table(6000, 20)
    x[:, 0], x[:, 1], x[:, 2] = 0, 0.1, x[:, 3]
    model = kind(10, scale="feature").fit(x)
    assert not model.components_[:, :2].any()
    assert not model.encoder_.weights[:2].any()
    assert relative_error(model.components_, exact_beta(model, x)) < 2e-3


def test_partial_fit_from_one_row():
    x, model, batch = table(6000), SELMAE(20), np.empty((1, 60), "f4")
    for row in x[:5]:
        batch[:] = row  # one buffer for every batch
        model.partial_fit(batch)
    assert np.isfinite(model.transform(x)).all()
    for start in range(5, 6000, 500):
        model.partial_fit(x[start : start + 500])
    assert model.n_samples_seen_ == 6000
    assert relative_error(model.components_, exact_beta(model, x)) < 2e-3
    assert model.explained_ == pytest.approx(SELMAE(20).fit(x).explained_, abs=2e-3)


@pytest.mark.parametrize("mixture", ["timestamp", "units"])
def test_mixed_units(mixture):
    x = table(6000, 20, dtype="f8")
    if mixture == "timestamp":
        x[:, 0] = 1.7e9 + 60 * np.arange(6000)
    else:
        x *= np.logspace(-3, 6, 20)
    model = SELMAE(15).fit(x)
    assert model.summary()["scale"] == "feature"
    assert np.median(np.var(model.reconstruct(x) - x, 0) / x.var(0)) < 0.15
    assert SELMAE(15).fit(table()).summary()["scale"] == "global"


def test_fewer_rows_than_nodes():
    x = table(1100, 100, noise=0.1)
    model = SELMAE(300).fit(x[:100])
    assert unexplained(model, x[100:]) < 0.05


def test_hardlim_with_few_columns():
    x = table(20_000, 4)
    model = SELMAE(6, activation="hardlim").fit(x)
    assert relative_error(model.components_, exact_beta(model, x)) < 2e-3


def test_one_cell_at_a_million_deviations():
    x = table(20_000, 30)
    x[12_345, 7] = 1e6
    with pytest.warns(StreamelmWarning) as caught:
        model = SELMAE(12, activation="linear", scale="global").fit(x)
    assert "Row 12345" in str(caught[0].message)
    assert relative_error(model.components_, exact_beta(model, x)) < 1e-4


@pytest.mark.parametrize("activation", ["sigmoid", "linear"])
def test_rank_is_reported(activation):
    x = table(1000, 10, rank=3, noise=0)
    model = SELMAE(10, activation=activation).fit(x)
    assert model.summary()["rank"] == 3
    assert (
        relative_error(scaled(model, model.inverse_transform(model.transform(x))), scaled(model, x))
        < 5e-3
    )


def test_constant_data():
    x = np.full((5000, 9), 255, "u1")
    model = SELMAE(4).fit(x)
    assert not model.transform(x).any()
    np.testing.assert_array_equal(model.reconstruct(x), x)


def test_three_billion_rows():
    x = table(3000, dtype="u1")
    sums = SELMAE(10).fit(x)._fitted.state.sums
    for _ in range(20):
        sums = merged(sums, sums)
    assert sums.columns.n_rows == 3000 * 2**20
    np.testing.assert_allclose(sums.columns.moments().std, x.std(0))


def test_last_short_chunk_counts():
    x = table(1001, 120)
    x[-1] += 3
    model = SELMAE(100).fit(store("x.zarr", x, (1000, 120)))
    assert model.n_samples_seen_ == 1001
    np.testing.assert_allclose(model.mean_, x.mean(0, dtype=float), rtol=1e-9)
