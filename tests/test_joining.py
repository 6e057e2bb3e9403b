"""update, merge, --encoder-from and refit."""

import numpy as np
import pytest

import streamelm
from support import exact_beta, refusal, relative_error, run, store, table

pytestmark = pytest.mark.usefixtures("kernels")


@pytest.fixture
def x():
    values = table(9000)
    for name, shard in zip("abc", np.split(values, [5000, 5100]), strict=True):
        store(f"{name}.zarr", shard)
    return values


@pytest.mark.parametrize("activation", ["sigmoid", "linear"])
@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 2e-3), ("double", 1e-9)])
def test_shards_match_one_fit(x, activation, precision, tolerance):
    run(
        "fit",
        "a.zarr",
        "--L",
        20,
        "--activation",
        activation,
        "--precision",
        precision,
        "-o",
        "a.npz",
    )
    for name in "bc":
        run("fit", f"{name}.zarr", "--encoder-from", "a.npz", "-o", f"{name}.npz")
    assert run("merge", "a.npz", "b.npz", "c.npz", "-o", "merged.npz")["rows"] == 9000
    run("update", "a.npz", "b.zarr", "-o", "ab.npz")
    run("update", "ab.npz", "c.zarr", "-o", "updated.npz")
    run("fit", store("all.zarr", x), "--encoder-from", "a.npz", "-o", "all.npz")
    whole = streamelm.load("all.npz")
    assert relative_error(whole.components_, exact_beta(whole, x)) < tolerance
    for name in ("merged.npz", "updated.npz"):
        assert relative_error(streamelm.load(name).components_, whole.components_) < tolerance
        np.testing.assert_allclose(streamelm.load(name).mean_, x.mean(0, dtype=float), rtol=1e-9)


def test_shards_in_python(x):
    first = streamelm.SELMAE(20).fit(x[:5000])
    before = first.components_.copy()
    whole = streamelm.merge([first, streamelm.SELMAE(20).fit(x[5000:], encoder_from=first)])
    assert relative_error(whole.components_, exact_beta(whole, x)) < 2e-3
    np.testing.assert_allclose(first.refit().components_, before, atol=1e-12)


def test_what_cannot_be_merged(x):
    run("fit", "a.zarr", "--L", 20, "-o", "a.npz")
    run("fit", "b.zarr", "--L", 20, "-o", "own.npz")
    run("fit", "b.zarr", "--encoder-from", "a.npz", "-o", "b.npz")
    run("update", "a.npz", "b.zarr", "-o", "ab.npz")
    assert "different encoders" in refusal("merge", "a.npz", "own.npz", "-o", "m.npz")
    for pair in [("a.npz", "a.npz"), ("ab.npz", "a.npz"), ("b.npz", "ab.npz")]:
        assert "twice" in refusal("merge", *pair, "-o", "m.npz")
    assert "already" in refusal("update", "ab.npz", "b.zarr", "-o", "abb.npz")
    words = ["fit", "b.zarr", "--encoder-from", "a.npz"]
    assert "--activation sigmoid" in refusal(*words, "--activation", "relu", status=2)
    assert "selm" in refusal(*words, "--method", "elm", status=2)


def test_inputs_are_known_one_by_one(x):
    run("fit", "a.zarr", "--L", 20, "-o", "a.npz")
    run("fit", "a.zarr", "b.zarr", "--encoder-from", "a.npz", "-o", "ab.npz")
    assert "twice" in refusal("merge", "ab.npz", "a.npz", "-o", "m.npz")
    one_hot = np.eye(4, dtype="u1")[np.arange(400) % 4]
    first = streamelm.SELMAE(3).fit(one_hot)
    assert (
        streamelm.merge(
            [first, streamelm.SELMAE(3).fit(one_hot[::-1], encoder_from=first)]
        ).n_samples_seen_
        == 800
    )


def test_refit(x):
    run("fit", "a.zarr", "--L", 20, "-o", "a.npz")
    run("refit", "a.npz", "--L", 8, "--hidden", 8, "--C", 0.5, "-o", "small.npz")
    large, small = streamelm.load("a.npz"), streamelm.load("small.npz")
    np.testing.assert_array_equal(small.encoder_.weights, large.encoder_.weights[:, :8])
    assert small.C == 0.5
    assert relative_error(small.components_, exact_beta(small, x[:5000])) < 2e-3
    assert "new fit" in refusal("refit", "a.npz", "--L", 21, "-o", "m.npz", status=2)
