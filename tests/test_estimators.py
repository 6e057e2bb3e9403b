"""The Python front."""

from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import streamelm
from streamelm import SELMAE, StreamelmError
from support import relative_error, store, table


def test_in_a_grid_search():
    pipeline = make_pipeline(SELMAE(), RidgeClassifier())
    search = GridSearchCV(pipeline, {"selmae__n_components": [2, 40]}, cv=2)
    search.fit(*load_digits(return_X_y=True))
    assert search.best_params_ == {"selmae__n_components": 40}
    assert search.best_score_ > 0.85


def test_kinds_of_input_agree():
    x = table(dtype="f2")
    np.save("x.npy", x)
    path, wanted = store("x.zarr", x), SELMAE(8).fit(x)
    inputs = [Path(path), zarr.open_array(path), np.load("x.npy", mmap_mode="r"), x.tolist()]
    for data in [*inputs, da.from_array(x, ((1, 1999, 1000), 25))]:
        model = SELMAE(8).fit(data)
        assert relative_error(model.components_, wanted.components_) < 1e-9
        assert relative_error(np.asarray(model.transform(data)), wanted.transform(x)) < 1e-6


def test_dask_arrays_stay_lazy():
    x, reads = table(), []
    model = SELMAE(8).fit(x)
    lazy = da.from_array(x, ((1000, 0, 2000), 60)).map_blocks(
        lambda b: reads.append(1) or b, meta=x[:0]
    )
    back = model.inverse_transform(model.transform(lazy))
    assert not reads
    np.testing.assert_allclose(
        back.compute(), model.inverse_transform(model.transform(x)), atol=1e-4
    )
    x[2500, 3] = np.nan
    with pytest.raises(StreamelmError, match="row 2500, column 3"):
        model.transform(da.from_array(x, 1000)).compute()


def test_transform_into_a_store():
    x = table()
    model, path = SELMAE(8).fit(x), store("x.zarr", x)
    model.transform(path, out="codes.zarr")
    np.testing.assert_array_equal(zarr.open_array("codes.zarr")[:], model.transform(path))
    with pytest.raises(StreamelmError, match="overwrite=True"):
        model.transform(path, out="codes.zarr")
    with pytest.raises(StreamelmError, match="input"):
        model.transform(zarr.open_array(path), out=path, overwrite=True)


def test_arrays_on_files_are_inputs_too():
    model = SELMAE(60).fit(x := table())
    np.save("x.npy", x)
    model.transform(x, out="codes.zarr")
    for data, out in (
        (np.load("x.npy", mmap_mode="r"), "x.npy"),
        (da.from_zarr("codes.zarr"), "codes.zarr"),
    ):
        with pytest.raises(StreamelmError, match="input"):
            model.transform(data, out=out, overwrite=True)


def test_save_replaces_models_only():
    model = SELMAE(8).fit(table())
    model.save("m.npz")
    model.partial_fit(table(noise=0.31)).save("m.npz")
    assert streamelm.load("m.npz").n_samples_seen_ == 6000
    np.savez("data.npz", x=table())
    with pytest.raises(StreamelmError, match="exists"):
        model.save("data.npz")


def test_failed_partial_fit_changes_nothing():
    x = table(5000)
    model = SELMAE(8).fit(x)
    x[-1, -1] = np.inf
    with pytest.raises(StreamelmError, match="infinity"):
        model.partial_fit(x)
    assert model.n_samples_seen_ == 5000
