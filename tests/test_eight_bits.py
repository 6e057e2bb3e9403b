"""Long fits multiply their hidden layer in 8 bits, where that keeps the manual's accuracy."""

import numpy as np
import pytest

import streamelm
from streamelm import ELMAE, SELMAE, ELMClassifier, ELMRegressor, StreamelmWarning
from streamelm.backends.choice import multiplies_bytes
from streamelm.engine import plan
from streamelm.engine.engine import Engine
from streamelm.engine.sampling import RUNS, sample_runs
from streamelm.jobs import eight_bits
from streamelm.stats.rounding import forecast
from support import exact_beta, output, relative_error, store, table, unexplained

pytestmark = pytest.mark.skipif(not multiplies_bytes(), reason="the processor has no VNNI")
ROWS = 140_000
X = table(ROWS, 48, noise=0.6)
RNG = np.random.default_rng(2)


@pytest.fixture(autouse=True)
def passes(monkeypatch, kernels):
    """Whether each pass was rounded to 8 bits. These fits count as long enough for a trial."""
    monkeypatch.setattr(plan, "LONG_FLOPS", 0)
    monkeypatch.setattr(plan, "FEWEST_NODES", 1)
    seen, run_pass = [], Engine.run_pass

    def noted(*arguments, **options):
        found = run_pass(*arguments, **options)
        seen.append(found.sums.rounding is not None)
        return found

    monkeypatch.setattr(Engine, "run_pass", noted)
    return seen


def assert_keeps_the_promise(model, x):
    wanted = exact_beta(model, x)
    assert relative_error(model.components_, wanted) < 2e-3
    assert model.explained_ == pytest.approx(1 - unexplained(model, x, wanted), abs=1e-4)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    ("kind", "activation"), [(SELMAE, "sigmoid"), (SELMAE, "relu"), (ELMAE, "linear")]
)
def test_beta(passes, dtype, kind, activation):
    x = table(ROWS, 48, noise=0.6, dtype=dtype)
    assert_keeps_the_promise(kind(20, activation=activation).fit(x), x)
    assert passes == [True]


@pytest.mark.parametrize(
    ("make", "y"),
    [
        (lambda **given: ELMClassifier(20, C=1, **given), X[:, :3].argmax(1)),
        (
            lambda **given: ELMClassifier(20, class_weight="balanced", C=1, **given),
            X[:, :3].argmax(1),
        ),
        (lambda **given: ELMRegressor(20, activation="gaussian", C=1, **given), X[:, :40]),
    ],
)
def test_other_methods_with_a_hidden_layer(passes, make, y):
    got, wanted = make().fit(X, y), make(precision="double").fit(X, y)
    assert passes == [True, False]
    assert relative_error(got.beta_, wanted.beta_) < 2e-3
    assert relative_error(output(got, X[:999]), output(wanted, X[:999])) < 2e-3


def test_the_forecast_is_the_true_error(monkeypatch):
    found = []
    monkeypatch.setattr(
        eight_bits, "forecast", lambda *sums: found.append(forecast(*sums)) or found[-1]
    )
    model = SELMAE(40).fit(X)
    error = relative_error(model.components_, exact_beta(model, X))
    assert [each.error for each in found] == pytest.approx([error, error], rel=0.25)


def bright_and_dark(rows):
    """Brightness is most of the variance, so that the nodes saturate for many rows."""
    rng = np.random.default_rng(3)
    return (rng.uniform(0, 160, (rows, 1)) + table(rows, 1024, noise=0.6, dtype="u1") / 4).astype(
        "u1"
    )


def test_saturated_nodes_add_no_bias(passes):
    x = bright_and_dark(100_000)
    model = SELMAE(10).fit(x)
    assert passes == [True]
    assert relative_error(model.components_, exact_beta(model, x)) < 1e-3


@pytest.mark.filterwarnings("ignore:A second pass")
@pytest.mark.parametrize("seed", range(3))
def test_saturated_nodes_in_few_blocks(seed):
    x = bright_and_dark(8000)
    assert_keeps_the_promise(SELMAE(30, random_state=seed).fit(x), x)


def test_chunks_workers_and_budget_have_no_say(passes):
    wanted = SELMAE(20, workers=1).fit(X).components_
    path = store("x.zarr", X, (3333, 25))
    for settings in ({"workers": 4}, {"workers": 2, "memory": "400MB"}):
        assert relative_error(SELMAE(20, **settings).fit(path).components_, wanted) < 1e-9
    assert all(passes)


def test_update_and_merge(passes):
    first = SELMAE(20).fit(X[:60_000])
    rest = SELMAE(20).fit(X[60_000:], encoder_from=first)
    assert_keeps_the_promise(streamelm.merge([first, rest]), X)
    assert_keeps_the_promise(first.partial_fit(X[60_000:]), X)
    assert all(passes)


@pytest.mark.parametrize(
    ("x", "nodes"),
    [
        (X[:1500], 20),
        (table(ROWS, 48, noise=0.01), 40),
        (X * np.abs(np.random.default_rng(1).standard_t(4, (ROWS, 1))).astype("f4"), 20),
        (RNG.binomial(2, 0.1, X.shape).astype("f4"), 20),
        (np.log1p(RNG.poisson(0.3, X.shape), dtype="f4"), 20),
        (X[RNG.integers(300, size=ROWS)], 30),
        (np.resize(table(256, 48, noise=0.6, dtype="u1"), X.shape), 30),
        (X * (RNG.random((ROWS, 1)) < 0.1), 20),
    ],
    ids=[
        "short",
        "ill-conditioned",
        "heavy tails",
        "genotypes",
        "counts",
        "few distinct rows",
        "tiled bytes",
        "padding",
    ],
)
def test_other_fits_keep_16_bits(passes, x, nodes):
    model = SELMAE(nodes).fit(x)
    assert passes == [False]
    assert model.explained_ == pytest.approx(1 - unexplained(model, x), abs=1e-4)


@pytest.mark.filterwarnings("ignore:A second pass")
@pytest.mark.parametrize("distinct", [3000, 10_000, 30_000])
def test_rows_that_repeat_too_seldom_for_the_sample_to_show_it(distinct):
    x = X[np.arange(ROWS) % distinct]
    assert_keeps_the_promise(SELMAE(40).fit(x), x)


@pytest.mark.filterwarnings("ignore:A second pass")
@pytest.mark.parametrize("levels", [3, 5, 7, 30, 200])
def test_floats_with_few_distinct_values(levels):
    x = np.random.default_rng(levels).integers(levels, size=X.shape).astype("f4")
    assert_keeps_the_promise(SELMAE(20).fit(x), x)


def test_tails_that_the_sample_misses_are_caught_by_the_sums(passes):
    x, sampled = X.copy(), sample_runs(streamelm.open_data(X), 0, RUNS)
    spiked = np.setdiff1d(np.arange(0, ROWS, 500), np.concatenate(sampled))
    x[spiked] += 9 * (x[spiked] - X.mean(0))
    with pytest.warns(StreamelmWarning, match="8 bits were too coarse"):
        model = SELMAE(20).fit(x)
    assert passes == [True, False]
    assert_keeps_the_promise(model, x)
