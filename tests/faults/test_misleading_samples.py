"""The pass checks what the sample decided, and later rows are added up about their own centre."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_digits

import streamelm
from streamelm import PCA, SELMAE, ELMClassifier, ELMRegressor, StreamelmError, StreamelmWarning
from streamelm.estimators.base import ESTIMATORS
from streamelm.methods.registry import Trait, methods_with
from support import (
    assert_is_pca_of,
    exact_beta,
    hidden,
    output,
    refusal,
    relative_error,
    run,
    store,
    table,
)

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")


def with_flag(rng):
    x = rng.standard_normal((60_000, 20))
    x[:, 0] = 50_000 + 20_000 * x[:, 0]
    x[:, 1] = np.arange(60_000) // 1500 == 21
    return x, x[:, 1].astype(int)


@pytest.mark.parametrize("seed", range(3))
def test_a_flag_that_the_sample_misses(rng, seed):
    x, y = with_flag(rng)
    assert ELMClassifier(100, random_state=seed).fit(x, y).predict(x[y == 1]).mean() > 0.95


def test_a_flag_that_the_first_rows_lack(rng):
    x, y = with_flag(rng)
    first = ELMClassifier(100).partial_fit(x[:20_000], y[:20_000])
    parts = slice(20_000, 40_000), slice(40_000, None)
    shard = ELMClassifier(100).fit(x[parts[0]], y[parts[0]], encoder_from=first)
    last = ELMClassifier(100).fit(x[parts[1]], y[parts[1]], encoder_from=first)
    merged = streamelm.merge([first, shard, last])
    grown = first.partial_fit(x[20_000:], y[20_000:])
    assert grown.predict(x[y == 1]).mean() > 0.95
    assert relative_error(output(merged, x), output(grown, x)) < 2e-3


@pytest.mark.parametrize("small", [1, 4])
def test_most_columns_have_large_units(rng, small):
    x = rng.normal(50_000, 20_000, (20_000, 10))
    x[:, :small] = rng.normal(0.5, 0.1, (20_000, small))
    assert ELMClassifier(300).fit(x, x[:, 0] > 0.5).score(x, x[:, 0] > 0.5) > 0.9


def test_images_cells_text_and_embeddings_keep_one_scale(rng):
    counts = rng.poisson(np.exp(rng.normal(-2, 1.5, 150)), (3000, 150))
    embedding = rng.standard_normal((500, 384)) * np.where(np.arange(384) < 3, 1e-9, 1)
    for x in (load_digits().data, counts, sp.csr_array(np.log1p(counts)), embedding):
        assert SELMAE(5).fit(x).summary()["scale"] == "global"


@pytest.mark.parametrize("change", ["level", "sentinels"])
def test_pca_of_later_rows_far_from_the_first(rng, change):
    x = rng.standard_normal((60_000, 100)) * np.geomspace(6, 0.5, 100)
    if change == "level":
        x[10_000:] += 1e4
    else:
        x[10_000::1000] = -99_999
    merged = streamelm.merge([PCA(3).fit(x[:10_000]), PCA(3).fit(x[10_000:])])
    assert_is_pca_of(merged, x)
    grown = PCA(3, whiten=True).partial_fit(x[:10_000]).partial_fit(x[10_000:])
    assert_is_pca_of(grown, x)
    np.testing.assert_allclose(grown.transform(x).std(0), 1, rtol=1e-3)
    assert not any("alone" in note for note in grown.summary()["notes"])
    assert_is_pca_of(PCA(1).fit(x).refit(n_components=20), x)


def test_a_column_that_was_missing_at_first():
    first = table(5000, 6)
    first[:, 2] = np.nan
    run("fit", store("a.zarr", first), "--L", 2, "-o", "m.npz")
    later = store("b.zarr", table(100, 6, seed=1))
    for words in (["update", "m.npz", later], ["fit", later, "--encoder-from", "m.npz"]):
        assert "column 2, but that column was always missing" in refusal(*words, "-o", "out.npz")
    with pytest.raises(StreamelmError, match="column 2"):
        PCA(2, missing="mean").fit(first).partial_fit(table(100, 6))


@pytest.mark.parametrize("scale", ["global", "feature"])
@pytest.mark.parametrize("activation", ["sigmoid", "linear", "relu"])
@pytest.mark.parametrize("size", [30, 300, 3e3, 1e5])
def test_one_outlying_cell(activation, size, scale):
    x = table(30_000, 300, rank=60)
    x[12_345, 7] = size
    model = SELMAE(100, activation=activation, scale=scale).fit(x)
    h = hidden(model, x)
    tolerance = 2e-3 if np.linalg.cond(h.T @ h) <= 1e5 else 0.05
    assert relative_error(model.components_, exact_beta(model, x)) < tolerance


def test_a_regressor_with_sentinel_rows(rng):
    x = rng.standard_normal((60_000, 100))
    target = x @ rng.standard_normal(100)
    x[500::20_000] = -99_999
    assert ELMRegressor(activation="linear").fit(x, target).score(x, target) > 0.99


@pytest.mark.parametrize(("rows", "others"), [(5000, 0), (200_000, 60), (20_000, 400)])
def test_a_target_that_is_a_small_difference(rng, rows, others):
    start, length = 1.7e9 + rng.uniform(0, 3e7, rows), rng.uniform(60, 3600, rows)
    x = np.column_stack([start, start + length, rng.standard_normal((rows, others))])
    assert ELMRegressor(activation="linear").fit(x, length).score(x, length) > 0.99


def test_encoder_from_in_python_notes_drift_and_checks_the_reducer():
    x, y = table(5000), np.arange(5000) % 2
    first = SELMAE(10).fit(x)
    with pytest.warns(StreamelmWarning, match="drifted"):
        SELMAE(10).fit(x + 3, encoder_from=first)
    network = ELMClassifier(20).fit(x, y, reducer=first)
    assert ELMClassifier(20).fit(x, y, encoder_from=network, reducer=first).n_features_in_ == 60
    with pytest.raises(StreamelmError, match="reducer"):
        ELMClassifier(20).fit(x, y, encoder_from=network, reducer=PCA(10).fit(x))


def hard_rows(kind, rng, rows=24_000, width=300):
    """Wide and long enough for the integer kernels, with labels that depend on the rows."""
    x = table(rows, width, rank=40, seed=int(rng.integers(1000)), dtype="f8")
    y = (x[:, :3] - x[:, :3].mean(0)).argmax(1)
    if kind == "sorted":
        x, y = (x + 2 * y[:, None])[np.argsort(y)], np.sort(y)
    elif kind == "drifting":
        x += np.linspace(0, 4, rows)[:, None] * rng.standard_normal(width)
    elif kind == "heavy-tailed":
        x *= np.abs(rng.standard_t(2, (rows, 1)))
    else:
        x = (x + 100) * 10 ** rng.uniform(-3, 5, width)
    return x.astype("f4"), y


@pytest.mark.parametrize("kind", ["sorted", "drifting", "heavy-tailed", "mixed-unit"])
@pytest.mark.parametrize("method", methods_with(Trait.ADDITIVE))
def test_fit_pieces_update_and_merge_agree(method, kind, rng):
    x, y = hard_rows(kind, rng)
    size = 10 if method in ("pca", "us-elm") else 40  # further eigenvalues nearly tie
    make = lambda: ESTIMATORS[method](size)  # noqa: E731
    cuts = np.sort([9000, *rng.integers(9001, len(x), 3)])
    pieces = list(zip(np.split(x, cuts), np.split(y, cuts), strict=True))
    first = make().fit(*pieces[0])
    first.save("0.npz")
    # Only a method with an encoder needs the first piece's.
    shared = {"encoder_from": first} if hasattr(first, "encoder_") else {}
    wanted = output(make().fit(x, y, **shared), x[::50])
    merged = streamelm.merge([first, *(make().fit(*p, encoder_from=first) for p in pieces[1:])])
    for i, (rows, labels) in enumerate(pieces[1:]):
        first.partial_fit(rows, labels)
        np.savez(f"rows{i}.npz", X=rows, y=labels)
        run("update", f"{i}.npz", f"rows{i}.npz", "--labels", "y", "-o", f"{i + 1}.npz")
    for model in (merged, first, streamelm.load(f"{len(pieces) - 1}.npz")):
        assert model.n_samples_seen_ == len(x)
        assert relative_error(output(model, x[::50]), wanted) < 2e-3
