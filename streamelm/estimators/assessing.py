"""`evaluate` and `compare` in Python."""

import os
from collections.abc import Sequence
from typing import Any

from streamelm.engine.engine import Engine
from streamelm.estimators.base import Estimator, PathLike
from streamelm.estimators.inputs import as_source
from streamelm.estimators.stored import load
from streamelm.io.outputs import Output
from streamelm.io.source import Source
from streamelm.options import OPTIONS
from streamelm.quality import assessing
from streamelm.quality.measures import NODES
from streamelm.settings import RunSettings


def _output(report: PathLike | None, overwrite: bool, *sources: Source | None) -> Output | None:
    inputs = [location for source in sources if source for location in source.locations]
    return None if report is None else Output(os.fspath(report), overwrite, inputs)


def evaluate(
    model: Estimator | PathLike,
    X: Any,
    y: Any = None,
    *,
    nodes: int = NODES,
    random_state: int = 0,
    report: PathLike | None = None,
    picture_shape: Sequence[int] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """What `streamelm evaluate --json` prints, for a fitted estimator or a model file."""
    estimator = model if isinstance(model, Estimator) else load(model)
    source = as_source(X, y, estimator._fitted.layout)
    with Engine(estimator._run_settings()) as engine:
        output = _output(report, overwrite, source)
        return assessing.evaluate(
            estimator._fitted.model,
            source,
            engine,
            output,
            picture_shape,
            nodes=nodes,
            seed=random_state,
        )


def compare(
    X: Any,
    y: Any = None,
    *,
    methods: Sequence[str] = ("selm", "pca", "rp"),
    n_components: int | Sequence[int] | None = None,
    seeds: int = 1,
    test: Any = None,
    test_y: Any = None,
    nodes: int = NODES,
    report: PathLike | None = None,
    picture_shape: Sequence[int] | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """One row for each method and size. `settings` are any of the estimators' other parameters."""
    run = RunSettings(
        **{name: settings.pop(name) for name in vars(RunSettings()).keys() & settings}
    )
    for name in settings.keys() - OPTIONS:
        raise TypeError(f"compare() got an unexpected keyword argument {name!r}")
    source = as_source(X, y)
    test_y = y if test_y is None and isinstance(y, str) and not os.path.exists(y) else test_y
    test = None if test is None else as_source(test, test_y, source.layout)
    options = {
        "names": methods,
        "sizes": [n_components] if isinstance(n_components, int) else n_components,
        "seeds": seeds,
        "test": test,
        "nodes": nodes,
    }
    with Engine(run) as engine:
        return assessing.compare(
            source,
            engine,
            _output(report, overwrite, source, test),
            picture_shape,
            **options,
            given=settings,
        )
