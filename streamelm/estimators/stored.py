"""Estimators from model files."""

from collections.abc import Iterable
from typing import Any

import streamelm.estimators.reducers
import streamelm.estimators.supervised  # noqa: F401 (their classes join ESTIMATORS)
from streamelm.data.locations import Location, PathLike
from streamelm.estimators.base import ESTIMATORS, Estimator
from streamelm.estimators.fitted import Fitted
from streamelm.jobs import merge as merging
from streamelm.jobs.fit import load_model
from streamelm.model.state import FitState


def _estimator(state: FitState) -> Estimator:
    estimator = ESTIMATORS[state.method](**vars(state.settings))
    return estimator._keep(Fitted(state, estimator._run_settings()))


def load(path: PathLike) -> Any:
    """Read a model file, of this release or an earlier one.

    Parameters
    ----------
    path : path or URL
        What `save` or `streamelm fit` wrote.

    Returns
    -------
    estimator
        The fitted estimator of the model's method.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> x = np.random.default_rng(0).random((200, 6))
    >>> streamelm.PCA(2).fit(x).save("model.npz")
    >>> streamelm.load("model.npz").n_components_
    2
    """
    return _estimator(load_model(path))


def merge(models: Iterable[Estimator | PathLike]) -> Any:
    """Join fits of different rows into the fit of them all.

    Parameters
    ----------
    models : iterable of estimators or paths
        Where the method has an encoder they must share it, by `fit(encoder_from=)`.

    Returns
    -------
    estimator
        A new one, with the first one's settings.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> x = np.random.default_rng(0).random((200, 6))
    >>> shards = [streamelm.PCA(2).fit(part) for part in (x[:50], x[50:])]
    >>> streamelm.merge(shards).n_samples_seen_
    200
    """
    named = (
        (f"model {i}", model._fitted.state)
        if isinstance(model, Estimator)
        else (Location.parse(model).name, load_model(model))
        for i, model in enumerate(models, 1)
    )
    return _estimator(merging.merge(named))
