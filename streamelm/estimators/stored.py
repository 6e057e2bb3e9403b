"""Estimators from model files."""

import os
from collections.abc import Iterable
from typing import Any

from streamelm.estimators import reducers, supervised
from streamelm.estimators.base import Estimator, PathLike
from streamelm.jobs import fitting
from streamelm.model import Model, Tally
from streamelm.model_file import read_model

ESTIMATORS: dict[str, Any] = {
    vars(kind)["method"]: kind
    for module in (reducers, supervised)
    for kind in vars(module).values()
    if isinstance(kind, type) and "method" in vars(kind)
}


def _estimator(start: Model | Tally) -> Any:
    tally = start.tally if isinstance(start, Model) else start
    return ESTIMATORS[tally.method](**vars(tally.settings))._keep(start)


def load(path: PathLike) -> Any:
    """The fitted estimator in a model file, at a path or URL."""
    return _estimator(read_model(os.fspath(path)))


def merge(models: Iterable[Estimator | PathLike]) -> Any:
    """One estimator from estimators or model files that share an encoder."""
    named = (
        (f"model {i}", model._fitted.tally)
        if isinstance(model, Estimator)
        else (os.fspath(model), read_model(os.fspath(model)).tally)
        for i, model in enumerate(models, 1)
    )
    return _estimator(fitting.merge(named))
