"""How well labels are predicted: by a model itself, or by a network on a reducer's codes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.choice import precision_for
from streamelm.data.dataset import Dataset
from streamelm.data.inputs import Labels
from streamelm.data.steps import Batch, HoldOut
from streamelm.engine.engine import Engine
from streamelm.engine.sums import Sums, add
from streamelm.engine.tasks import MapStep
from streamelm.errors import StreamelmError
from streamelm.jobs.fit import FitJob, solve
from streamelm.jobs.prepare import as_model_sees, labelled_for
from streamelm.methods.classes import check_alike, classes_of, with_labels_like
from streamelm.methods.networks import finite_targets
from streamelm.methods.registry import Trait, method_of, methods_with
from streamelm.methods.regressor import n_targets
from streamelm.model.state import Model


@dataclass(eq=False)
class ScoreSums(Sums, kind="score sums"):
    n_rows: int
    errors: np.ndarray  # the count of wrong classes, or each target's squares
    total: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True, eq=False)
class ScoreStep:
    predict: MapStep
    names: np.ndarray | None
    target_mean: np.ndarray | None  # None for classes

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> ScoreSums | None:
        predict = self.predict.bind(backend)
        sums = None
        for batch in batches:
            predicted = predict(batch.values)
            if self.target_mean is None:
                errors = predicted != (
                    batch.labels if self.names is None else self.names[batch.labels]
                )
                targets = np.zeros((0, 1))
            else:
                targets = finite_targets(batch) - self.target_mean
                errors = (predicted - self.target_mean - targets) ** 2
            sums = add(
                sums,
                ScoreSums(len(batch.rows), errors.sum(0), targets.sum(0), np.sum(targets**2, 0)),
            )
        return sums


def score(model: Model, data: Dataset, engine: Engine) -> dict[str, float | None]:
    """A classifier's accuracy, or a regressor's R² averaged over its targets."""
    method, target_mean = method_of(model), model.solution.target_mean
    data = with_labels_like(labelled_for(method, data), model.classes)
    rows, predict = as_model_sees(data, model), method.predict(model)
    assert rows.labels
    if model.classes is not None:
        check_alike(classes_of(rows).names, model.classes)
    elif n_targets(rows) != predict.width:
        raise StreamelmError(f"The model has {predict.width} targets, not {n_targets(rows)}.")
    step = ScoreStep(predict, rows.labels.names, target_mean)
    precision = precision_for(rows.format.dtype, engine.settings.precision)
    sums = engine.run_pass(
        step, rows, predict.cost(rows.format), label="Scoring", precision=precision
    ).sums
    if sums is None:
        raise StreamelmError(f"{data.name} has too few rows to hold some back for a test.")
    if model.classes is not None:
        return {"accuracy": float((sums.n_rows - sums.errors[0]) / sums.n_rows)}
    scatter = sums.squares - sums.total**2 / sums.n_rows
    return {"r2": float(np.mean(1 - sums.errors / scatter)) if scatter.min() > 0 else None}


def split(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Four fifths of the rows to train on, and the rest to test on."""
    return data.with_steps(HoldOut(seed, is_test=False)), data.with_steps(
        HoldOut(seed, is_test=True)
    )


def _are_classes(labels: Labels) -> bool:
    source = labels.source
    if labels.names is not None:
        return True
    if source.format.n_features > 1 or any(
        (np.asarray(slab) % 1 > 0).any() for slab in source.stream_all()
    ):
        return False
    first = np.asarray(source.read(0, min(source.n_rows, 20_000)))
    return len(np.unique(first)) <= max(
        20, len(first) / 5
    )  # or whole numbers, too many to be classes


def judge(
    reducer: Model | None,
    train: Dataset,
    test: Dataset,
    engine: Engine,
    *,
    nodes: int,
    seed: int,
    scale: str = "global",
) -> dict[str, float | None]:
    """The score on `test` of a network that learns the labels from the reduced rows of `train`."""
    assert train.labels
    classifiers = methods_with(Trait.PREDICT | Trait.CLASSES)
    regressors = [name for name in methods_with(Trait.PREDICT) if name not in classifiers]
    name = (classifiers if _are_classes(train.labels) else regressors)[0]
    settings = {"n_components": nodes, "random_state": seed, "scale": scale}
    return score(solve(FitJob.of(name, settings, reducer=reducer).run(train, engine)), test, engine)


def baseline(
    model: Model, train: Dataset, test: Dataset, engine: Engine, *, nodes: int, seed: int
) -> dict[str, float | None]:
    """What `judge` gives for the rows as the model sees them, before they are reduced."""
    train, test = (as_model_sees(data, model) for data in (train, test))
    scale = "feature" if model.context.scale == "feature" else "global"
    return judge(None, train, test, engine, nodes=nodes, seed=seed, scale=scale)
