"""What holds for every method."""

import pickle

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamelm
from streamelm.estimators.stored import ESTIMATORS
from support import relative_error, store, table

methods = pytest.mark.parametrize("kind", ESTIMATORS.values(), ids=ESTIMATORS)


@pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
@parametrize_with_checks([kind() for kind in ESTIMATORS.values()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@methods
def test_save_and_load(kind):
    x = table()
    model = kind(6).fit(x)
    model.save("m.npz")
    for copy in (streamelm.load("m.npz"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is kind
        assert copy.get_params() == model.get_params()
        assert copy.summary() == model.summary()
        np.testing.assert_array_equal(copy.transform(x), model.transform(x))


@methods
@pytest.mark.usefixtures("kernels")
def test_chunks_and_workers_have_no_say(kind):
    x = table(9000)
    wanted = kind(6, workers=1).fit_transform(x)
    got = kind(6, workers=4).fit(store("x.zarr", x, (333, 25))).transform("x.zarr")
    assert relative_error(got, wanted) < 1e-6
