"""How well labels are predicted: by a model itself, or by a network on a reducer's codes."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.compute.choice import precision_for
from streamelm.engine.engine import Engine
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.errors import StreamelmError
from streamelm.io.source import RowSplit, Source
from streamelm.jobs import fitting
from streamelm.jobs.matching import labelled_for, matched
from streamelm.methods.classes import classes_of
from streamelm.methods.network_sums import finite_targets
from streamelm.methods.table import METHODS, method_of
from streamelm.model import Model
from streamelm.settings import method_settings


@dataclass(frozen=True, eq=False)
class ScoreStep:
    predict: Any
    names: np.ndarray | None
    target_shift: np.ndarray | None  # None for classes

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        predict = self.predict.bind(arithmetic)
        sums: Sums = {}
        for batch in batches:
            predicted, more = predict(batch.values), {"rows": np.array(len(batch.rows))}
            if self.target_shift is None:
                wanted = batch.labels if self.names is None else self.names[batch.labels]
                more["right"] = np.array(np.sum(predicted == wanted))
            else:
                wanted = finite_targets(batch) - self.target_shift
                residuals = predicted - self.target_shift - wanted
                more |= {
                    "sum": wanted.sum(0),
                    "squares": np.sum(wanted**2, 0),
                    "errors": np.sum(residuals**2, 0),
                }
            add_into(sums, more)
        return sums


def score(model: Model, source: Source, engine: Engine) -> dict[str, Any]:
    """A classifier's accuracy, or a regressor's R² averaged over its targets."""
    method, classes = method_of(model.tally), model.tally.classes
    source, predict = matched(labelled_for(method, source), model.tally), method.predict(model)
    assert source.labels
    if classes is not None and (classes_of(source).names.dtype.kind == "U") != (
        classes.dtype.kind == "U"
    ):
        raise StreamelmError(
            "These labels and the model's classes are not both text or both numbers."
        )
    if classes is None:
        method.step(model.tally.basis, source)  # refuses text, or another count of targets
    step = ScoreStep(predict, source.labels.names, model.tally.basis.arrays.get("target_shift"))
    sums = engine.sum(
        step,
        source,
        predict.cost(source),
        precision=precision_for(source.dtype, engine.settings.precision),
        label="Scoring",
    )
    if not sums:
        raise StreamelmError(f"{source.name} has too few rows to hold some back for a test.")
    if classes is not None:
        return {"accuracy": float(sums["right"] / sums["rows"])}
    variances = sums["squares"] - sums["sum"] ** 2 / sums["rows"]
    return {"r2": float(np.mean(1 - sums["errors"] / variances)) if variances.min() > 0 else None}


def split(source: Source, seed: int) -> tuple[Source, Source]:
    """Four fifths of the rows to train on, and the rest to test on."""
    train, test = copy.copy(source), copy.copy(source)
    train.split, test.split = RowSplit(seed, is_test=False), RowSplit(seed, is_test=True)
    return train, test


def judge(
    reducer: Model, train: Source, test: Source, engine: Engine, nodes: int, seed: int
) -> dict[str, float]:
    """The score on `test` of a network that learns the labels from the reduced rows of `train`."""
    assert train.labels
    labels = train.labels
    is_continuous = labels.names is None and (
        labels.source.width > 1
        or any((slab % 1 > 0).any() for slab in labels.source.stream(range(train.rows)))
    )
    if labels.names is None and not is_continuous:  # whole numbers, but too many to be classes
        values = np.unique(labels.source.read(0, min(train.rows, 20_000)))
        is_continuous = len(values) > max(20, min(train.rows, 20_000) / 5)
    name = "elm-regressor" if is_continuous else "elm-classifier"
    network = METHODS[name](
        method_settings(name, {"n_components": nodes, "random_state": seed, "scale": "global"})
    )
    return score(fitting.solve(fitting.fit(network, train, engine, reducer)), test, engine)
