"""What holds for every method."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamelm
from streamelm.estimators.stored import ESTIMATORS
from streamelm.methods.registry import METHODS, Trait, methods_with
from support import labelled, output, refusal, relative_error, run, small, store

pytestmark = pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
methods = pytest.mark.parametrize("method", METHODS)
X, Y = labelled(6000)


def test_the_tables_of_methods_agree():
    assert METHODS.keys() == ESTIMATORS.keys()


@parametrize_with_checks([kind() for kind in ESTIMATORS.values()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@methods
def test_save_and_load(method):
    model = small(method).fit(X, Y)
    model.save("m.npz")
    for copy in (streamelm.load("m.npz"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is type(model)
        assert copy.get_params() == model.get_params()
        assert copy.summary() == model.summary()
        np.testing.assert_array_equal(output(copy, X), output(model, X))


@methods
@pytest.mark.usefixtures("kernels")
def test_chunks_and_workers_have_no_say(method):
    wanted = output(small(method, workers=1).fit(X, Y), X)
    model = small(method, workers=4).fit(store("x.zarr", X, (333, 25)), store("y.zarr", Y, (777,)))
    assert relative_error(output(model, "x.zarr"), wanted) < 1e-5


@methods
@pytest.mark.usefixtures("kernels")
def test_sparse_equals_dense(method):
    got, wanted = small(method).fit(sp.csr_array(X), Y), small(method).fit(X, Y)
    assert relative_error(output(got, sp.csr_array(X)), output(wanted, X)) < 3e-3


@pytest.mark.parametrize(
    "method", [name for name, kind in ESTIMATORS.items() if hasattr(kind(), "inverse_transform")]
)
def test_fit_transform_and_inverse(method):
    model = small(method)
    codes = model.fit_transform(X, Y)
    np.testing.assert_array_equal(codes, small(method).fit(X, Y).transform(X))
    assert (
        relative_error(
            model.transform(
                np.maximum(model.inverse_transform(codes), 0 if method == "nmf" else -np.inf)
            ),
            codes,
        )
        < 1e-3
    )
    if Trait.DECODER not in METHODS[method].traits:
        assert relative_error(model.reconstruct(X), model.inverse_transform(codes)) < 1e-5
    if method != "nmf":
        assert relative_error(codes, (X - model.mean_) / model.scale_ @ model.components_.T) < 1e-5


@pytest.mark.parametrize("method", methods_with(Trait.ADDITIVE))
@pytest.mark.usefixtures("kernels")
def test_rows_can_be_added_and_merged(method):
    first = small(method).fit(X[:2500], Y[:2500])
    wanted = output(small(method).fit(X, Y, encoder_from=first), X)
    rest = small(method).fit(X[2500:], Y[2500:], encoder_from=first)
    assert relative_error(output(streamelm.merge([first, rest]), X), wanted) < 2e-3
    assert relative_error(output(first.partial_fit(X[2500:], Y[2500:]), X), wanted) < 2e-3


@methods
def test_commands(method):
    np.savez("d.npz", X=X, y=Y)
    passes = ["--max-passes", 8] * hasattr(ESTIMATORS[method], "max_passes")
    passes += ["--hidden", small(method).n_hidden] if method == "us-elm" else []
    words = ["fit", "d.npz", "--labels", "y", "--method", method, "--L", 6, *passes]
    assert run(*words, "--dry-run")["rows"] == run(*words, "-o", "m.npz")["rows"] == 6000
    model = small(method).fit(X, Y)
    works, refused = (
        ("transform", "predict") if hasattr(model, "transform") else ("predict", "transform")
    )
    run(works, "m.npz", "d.npz", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), getattr(model, works)(X), atol=1e-4)
    assert method in refusal(refused, "m.npz", "d.npz", "-o", "other.npy", status=2)
    assert (
        run("info", "m.npz")["L"]
        == run("evaluate", "m.npz", "d.npz", "--labels", "y", "--nodes", 20)["L"]
        == 6
    )
    if Trait.ADDITIVE not in METHODS[method].traits:
        assert "iterated" in refusal(
            "update", "m.npz", "d.npz", "--labels", "y", "-o", "more.npz", status=2
        )


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--method", "pca", "--C", 1], "--C does not apply to pca"),
        (["--method", "elm", "--density", 0.1], "--density does not apply to elm"),
        (["--activation", "gaussian"], "--activation must be one of"),
        (["--L", 0.9], "whole number"),
        (["--method", "pca", "--L", 41], "at most the 40 columns"),
        (["--method", "nmf", "--scale", "global"], "negative"),
        (["--method", "srp"], "needs labels"),
    ],
)
def test_what_does_not_apply_is_refused(words, reason):
    assert reason in refusal("fit", store("x.zarr", X), *words, status=2)
