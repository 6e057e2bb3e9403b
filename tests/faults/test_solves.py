"""Solves leave the stored sums alone, and a model file is checked before it is used."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import streamelm
from streamelm import PCA, SELMAE, ELMRegressor, PCELMClassifier, StreamelmError, UsageError
from streamelm.linalg import cholesky
from support import labelled, refusal, relative_error, store, table

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")


@pytest.mark.parametrize("largest", [3e6, 1e10])
def test_the_inverse_of_a_whitened_pca(rng, largest):
    x = rng.standard_normal((2000, 4)) * [largest, 20, 1, 0.5] + [1.7e9, 50, 0, 0]
    model = PCA(4, whiten=True).fit(x)
    np.testing.assert_allclose(model.transform(x).std(0, ddof=1), 1, rtol=1e-4)
    assert ((model.inverse_transform(model.transform(x)) - x).std(0) < 1e-4 * x.std(0)).all()


def test_refits_never_write_to_the_stored_sums(monkeypatch):
    monkeypatch.setattr(cholesky, "PANEL", 32)
    x, y = labelled()
    model, settings = ELMRegressor(100, C=1).fit(x, y), [1e-3, 1e-1, 1e1, None]
    wanted = [model.refit(C=c).beta_ for c in settings]
    for array in model._fitted.state.sums.arrays():
        array.flags.writeable = False
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda c: model.refit(C=c).beta_, settings))
    assert relative_error(np.array(got), np.array(wanted)) < 1e-9


def test_refit_refuses_what_would_have_no_effect():
    model = PCELMClassifier(10).fit(*labelled())
    with pytest.raises(UsageError, match="new fit"):
        model.refit(eta=5.0)
    with pytest.raises(UsageError, match="n_component is not a setting"):
        model.refit(n_component=5)


def test_refit_refuses_components_that_rounding_has_lost(rng):
    x = rng.standard_normal((30_000, 150)) @ rng.standard_normal((150, 400))
    x += 1e-4 * rng.standard_normal(x.shape)
    with pytest.raises(UsageError, match="resolve only"):
        PCA(5).fit(x).refit(n_components=200)


@pytest.mark.parametrize("format_1", [False, True])
@pytest.mark.parametrize("key", ["components", "mean", "scale", "encoder.pattern", "encoder.bias"])
@pytest.mark.parametrize("flaw", ["nan", "shape"])
def test_a_damaged_model_is_refused(format_1, key, flaw):
    SELMAE(3).fit(table(50, 6)).save("m.npz")
    arrays = dict(
        np.load(Path(__file__).parents[1] / "stored/format-1/selm.npz" if format_1 else "m.npz")
    )
    arrays[key] = arrays[key] * np.nan if flaw == "nan" else arrays[key][:-1]
    np.savez("m.npz", **arrays)
    assert "damaged" in refusal("transform", "m.npz", store("x.zarr", table(50, 6)), "-o", "out")
    with pytest.raises(StreamelmError, match="damaged"):
        streamelm.load("m.npz")
