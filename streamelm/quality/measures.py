"""How good a model is on some data. Each measure streams, or takes a bounded sample."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic, dense
from streamelm.compute.choice import ArithmeticChoice, precision_for
from streamelm.compute.frame import Frame
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.errors import StreamelmError, UsageError
from streamelm.io.source import RowSplit, Source
from streamelm.jobs import fitting
from streamelm.jobs.matching import labelled_for, matched, stored_chunks_note, without_labels
from streamelm.methods.base import input_frame
from streamelm.methods.classes import classes_of
from streamelm.methods.network_sums import finite_targets
from streamelm.methods.table import METHODS, method_of
from streamelm.model import Model
from streamelm.scaling import Moments, column_sums
from streamelm.settings import method_settings

NEIGHBOURS = 10
NODES = 1000  # of the network that judges a reduction


def sparsity(components: Any) -> float:
    """‖w‖₂ / ‖w‖₁, averaged over the components that are not 0. Higher is sparser."""
    ones = np.asarray(abs(components).sum(1), float)
    twos = np.sqrt(np.asarray((components * components).sum(1), float))
    return float(np.mean(twos[ones > 0] / ones[ones > 0])) if ones.any() else 0.0


def neighbours(rows: Any) -> np.ndarray:
    """For each row, the numbers of its nearest others."""
    rows = rows - rows.mean(0) if isinstance(rows, np.ndarray) else rows
    count, squares = min(NEIGHBOURS, rows.shape[0] - 1), np.asarray((rows * rows).sum(1))
    found = []
    for start in range(0, rows.shape[0], 256):
        distances = squares - 2 * dense(rows[start : start + 256] @ rows.T)
        own = np.arange(len(distances))
        distances[own, start + own] = np.inf
        found.append(np.argpartition(distances, max(0, count - 1), axis=1)[:, :count].copy())
    return np.concatenate(found)


def recall(wanted: np.ndarray, found: np.ndarray) -> float | None:
    return float((wanted[:, :, None] == found[:, None, :]).any(2).mean()) if wanted.size else None


def way_back(model: Model) -> list[Any]:
    """The map steps from rows to their reconstruction; none where the method has no way back."""
    method = method_of(model.tally)
    try:
        return [method.reconstruct(model)]
    except UsageError:
        try:
            return [method.transform(model), method.inverse(model)]
        except UsageError:
            return []


def applied(steps: list[Any], values: Any) -> np.ndarray:
    for step in steps:
        is_sparse = not isinstance(values, np.ndarray)
        values = step.bind(ArithmeticChoice("double", 1, not is_sparse, is_sparse).make())(values)
    return values


@dataclass(frozen=True, eq=False)
class ErrorStep:
    frame: Frame
    steps: list[Any]
    kept: np.ndarray | None

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        unshifted = Frame(0 * self.frame.shift, self.frame.unit)
        bound = [step.bind(arithmetic) for step in self.steps]
        sums: Sums = {}
        for batch in batches:
            output = batch.values
            for apply in bound:
                output = apply(output)
            output = output if self.kept is None else output.take(self.kept, 1)
            output -= dense(batch.values)
            errors = arithmetic.block(output, unshifted).moments.squares
            add_into(
                sums,
                column_sums(arithmetic.block(batch.values, self.frame), batch.rows)
                | {"errors": errors},
            )
        return sums


def _total_cost(steps: list[Any], source: Source) -> Cost:
    first = steps[0].cost(source)
    cells = first.cells_per_row + 3 * source.width
    return Cost(
        2 * first.flops_per_row + source.width,
        cells,
        48 * source.width,
        2 * first.task_bytes,
        2 * first.shared_bytes,
    )


def errors(model: Model, source: Source, engine: Engine, scale_kind: str) -> dict[str, Any]:
    """NMSE and the share of variance, of this data under that scaling of the model's rows."""
    tally, steps, frame = model.tally, way_back(model), input_frame(model)
    if not steps:
        return {}
    step = ErrorStep(frame, steps, tally.layout.kept if len(tally.layout.left_out) else None)
    sums = engine.sum(
        step,
        without_labels(source),
        _total_cost(steps, source),
        precision=precision_for(source.dtype, engine.settings.precision),
        label="Evaluating",
    )
    moments, (mean, scale) = (
        Moments.from_sums(sums, frame),
        tally.moments.scaling(scale_kind),
    )
    residual = np.sum(sums["errors"] * (frame.unit / scale) ** 2) / sums["rows"]
    variance = np.sum((moments.deviation / scale) ** 2)
    span = ((moments.high - mean) / scale).max() - ((moments.low - mean) / scale).min()
    return {
        "nmse": float(residual / len(mean) / span) if span else None,
        "explained": float(1 - residual / variance) if variance else None,
    }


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


class Sample:
    """A bounded sample of some data, as models of one layout see it."""

    def __init__(self, model: Model, source: Source, engine: Engine, seed: int) -> None:
        rows = matched(source, model.tally)
        self.batch = engine.sample(
            rows, Cost(rows.row_cells, rows.row_cells, needs_kernels=False), seed
        )
        self.names = source.labels and source.labels.names
        self._neighbours: dict[str, np.ndarray] = {}

    @cached_property
    def labels(self) -> np.ndarray | None:
        if self.batch.labels is None:
            return None
        first = self.batch.labels[:, 0]
        return first if self.names is None else self.names[first]

    def codes(self, model: Model) -> np.ndarray:
        return applied([method_of(model.tally).transform(model)], self.batch.values)

    def recall(self, model: Model, scale_kind: str) -> float | None:
        """The share of each row's nearest neighbours, in the scaled data, that its code keeps."""
        kind = "feature" if scale_kind == "feature" else "global"
        if kind not in self._neighbours:
            values, unit = self.batch.values, model.tally.moments.frame(kind).unit
            self._neighbours[kind] = neighbours(
                values / unit if isinstance(values, np.ndarray) else (values * (1 / unit)).tocsr()
            )
        return recall(self._neighbours[kind], neighbours(self.codes(model)))


def measures(
    model: Model, source: Source, sample: Sample, engine: Engine, scale: str | None = None
) -> dict[str, Any]:
    """Those of a reducer that need no labels; on the model's own scale, unless one is given."""
    kind = model.tally.moments.chosen_scale(scale) if scale else model.tally.basis.scale
    result: dict[str, Any] = errors(model, matched(source, model.tally), engine, kind)
    if "components" in model.arrays:
        result["sparsity"] = sparsity(model.arrays["components"])
    return result | {"recall": sample.recall(model, kind)}


def evaluate(
    model: Model, source: Source, engine: Engine, *, nodes: int = NODES, seed: int = 0
) -> tuple[dict[str, Any], Sample | None]:
    summary, method = model.summary(), method_of(model.tally)
    result = {"method": method.name, "L": summary["L"], "rows": source.rows}
    notes = list(filter(None, [stored_chunks_note(source)]))
    if "beta" in model.arrays and method.uses_labels:
        return result | score(model, source, engine) | {"notes": notes}, None
    sample = Sample(model, source, engine, seed)
    result |= measures(model, source, sample, engine)
    if source.labels:
        result |= judge(model, *split(source, seed), engine, nodes, seed)
        if method.uses_labels:
            notes.append(
                f"{method.name} learns from labels, so the accuracy is too high on rows that "
                "it was fitted on."
            )
    return result | {"notes": notes}, sample


def by_size(model: Model) -> list[dict[str, Any]]:
    """The training error and the sparsity of `refit` with 1, 2, 5, 10, … components."""
    method, count = method_of(model.tally), model.summary()["L"]
    sizes = [
        step * 10**power for power in range(7) for step in (1, 2, 5) if step * 10**power < count
    ]
    smaller = [method.smaller(model, size) for size in sizes]
    if "nmse" not in model.figures or None in smaller:
        return []
    return [
        {
            "method": method.name,
            "L": size,
            "nmse": held.figures["nmse"],
            "explained": held.figures["explained"],
            "sparsity": sparsity(held.arrays["components"]),
        }
        for size, held in zip([*sizes, count], [*smaller, model], strict=True)
        if held
    ]
