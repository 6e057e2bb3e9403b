"""Models and checkpoints from every release open, and give the same results. Never rewrite them."""

import logging
from pathlib import Path

import numpy as np
import pytest

import streamelm
from streamelm.methods.registry import METHODS, Trait
from support import output

STORED = Path(__file__).parent / "stored"
ROWS = np.arange(240.0).reshape(40, 6) ** 2 % 17  # what they were fitted on
LABELS = np.arange(40) % 2
MODELS = [path for path in sorted(STORED.glob("*/*.npz")) if path.stem != "outputs"]


@pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name} {path.stem}")
def test_model(path):
    model = streamelm.load(path)
    wanted = np.load(path.with_name("outputs.npz"))[path.stem]
    np.testing.assert_allclose(output(model, ROWS), wanted, atol=1e-8)
    model.save("again.npz")
    np.testing.assert_array_equal(output(streamelm.load("again.npz"), ROWS), output(model, ROWS))
    if Trait.ADDITIVE in METHODS[model.method].traits:  # the sums are whole, too
        np.testing.assert_allclose(output(model.refit(), ROWS), output(model, ROWS), atol=1e-6)
        assert model.partial_fit(ROWS, LABELS).n_samples_seen_ == 80


def test_checkpoint_of_format_1_is_set_aside(caplog):
    rows = np.tile([[0.0, 4], [4, 0]], (20, 1))  # whose moments are exact on any processor
    folder = Path("fit.checkpoint")
    folder.mkdir()
    for path in (STORED / "format-1" / "checkpoint").iterdir():
        (folder / path.name).write_bytes(path.read_bytes())
    with caplog.at_level(logging.INFO, "streamelm"):
        model = streamelm.PCA(1, checkpoint=folder).fit(rows)
    assert "cannot prove that the data is unchanged; starting anew" in caplog.text
    np.testing.assert_allclose(model.explained_variance_, 8 * 40 / 39)
