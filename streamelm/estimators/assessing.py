"""`evaluate` and `compare` in Python."""

import os
from collections.abc import Sequence
from typing import Any

from streamelm.data.locations import PathLike
from streamelm.engine.engine import Engine
from streamelm.estimators.base import Data, Estimator, as_dataset
from streamelm.estimators.stored import load
from streamelm.jobs.fit import with_missing
from streamelm.options import OPTIONS
from streamelm.quality import comparison, evaluation
from streamelm.quality.report import Report
from streamelm.settings import RunSettings, setting_names


def evaluate(
    model: Estimator | PathLike,
    X: Data,
    y: Data = None,
    *,
    nodes: int = 1000,
    random_state: int = 0,
    metric: str | None = None,
    report: PathLike | None = None,
    picture_shape: Sequence[int] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Measure how much of the data a model keeps, or how well it predicts.

    Parameters
    ----------
    model : estimator or path
        A fitted estimator, or a model file.
    X : array-like, path or Dataset
        The rows: anything that `open_data` takes or returns.
    y : array-like, path or str, optional
        The labels, or the name of an array or column in `X`.
    nodes : int, default=1000
        Of the ELM that judges the codes by the labels.
    random_state : int, default=0
        Seed of the sample, of the held-out rows and of that ELM.
    metric : {"euclidean", "cosine"}, optional
        By which neighbours are found. By default cosine with `normalize`, and else Euclidean.
    report : path, optional
        Where to write a page of figures, as HTML.
    picture_shape : sequence of int, optional
        Show flat rows as images of this shape in the report.
    overwrite : bool, default=False
        Replace an existing report.

    Returns
    -------
    dict
        What `streamelm evaluate --json` prints.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> x = np.random.default_rng(0).random((200, 6))
    >>> round(streamelm.evaluate(streamelm.PCA(6).fit(x), x)["recall"], 2)
    1.0
    """
    estimator = model if isinstance(model, Estimator) else load(model)
    fitted = with_missing(estimator._fitted.model, estimator.missing)
    data = as_dataset(X, y, fitted.schema)
    page = (
        None if report is None else Report(report, overwrite, [data], fitted.schema, picture_shape)
    )
    with Engine(estimator._run_settings()) as engine:
        return evaluation.evaluate(
            fitted, data, engine, page, nodes=nodes, seed=random_state, metric=metric
        )


def compare(
    X: Data,
    y: Data = None,
    *,
    methods: Sequence[str] = ("selm", "pca", "rp"),
    n_components: int | Sequence[int] | None = None,
    seeds: int = 1,
    test: Data = None,
    test_y: Data = None,
    nodes: int = 1000,
    metric: str | None = None,
    report: PathLike | None = None,
    picture_shape: Sequence[int] | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Try several methods, sizes and seeds on the same data.

    Parameters
    ----------
    X : array-like, path or Dataset
        The rows: anything that `open_data` takes or returns.
    y : array-like, path or str, optional
        The labels, or the name of an array or column in `X`.
    methods : sequence of str, default=("selm", "pca", "rp")
        The reducers. A name may be followed by settings of its own, as in "selm:linear",
        "selm:n_hidden=500" or "pca:whiten".
    n_components : int or sequence of int, optional
        The sizes to try. By default 10, 20 and 40.
    seeds : int, default=1
        The trials of each.
    test : array-like, path or Dataset, optional
        Other rows to measure on.
    test_y : array-like, path or str, optional
        Their labels. By default the name given as `y`.
    nodes : int, default=1000
        Of the ELM that judges the codes by the labels.
    metric : {"euclidean", "cosine"}, optional
        By which neighbours are found. By default cosine with `normalize`, and else Euclidean.
    report : path, optional
        Where to write a page of figures, as HTML.
    picture_shape : sequence of int, optional
        Show flat rows as images of this shape in the report.
    overwrite : bool, default=False
        Replace an existing report.
    **settings : dict
        Any of the estimators' other parameters, for the methods that have them.

    Returns
    -------
    list of dict
        A row for each method and size, with each measure's mean and standard deviation.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> x = np.random.default_rng(0).random((200, 6))
    >>> [row["method"] for row in streamelm.compare(x, n_components=2)]
    ['selm', 'pca', 'rp']
    """
    run = RunSettings(
        **{name: settings.pop(name) for name in setting_names(RunSettings) if name in settings}
    )
    if unknown := settings.keys() - OPTIONS:
        raise TypeError(f"compare() got an unexpected keyword argument {min(unknown)!r}")
    data = as_dataset(X, y)
    if test_y is None and isinstance(y, str) and not os.path.exists(y):
        test_y = y
    held_out = None if test is None else as_dataset(test, test_y, data.schema)
    sizes = [n_components] if isinstance(n_components, int) else n_components
    trials = comparison.Trials(
        names=methods, sizes=sizes, seeds=seeds, nodes=nodes, metric=metric, given=settings
    )
    page = (
        None
        if report is None
        else Report(report, overwrite, [data, held_out or data], data.schema, picture_shape)
    )
    with Engine(run) as engine:
        return comparison.compare(data, held_out, engine, trials, page)
