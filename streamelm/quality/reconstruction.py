"""The error of a model's way back to the rows, in one pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.choice import BackendChoice, precision_for
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.sums import Sums, add
from streamelm.engine.tasks import MapStep
from streamelm.matrices import Matrix, dense
from streamelm.methods.metrics import error_metrics
from streamelm.methods.registry import Trait, method_of
from streamelm.model.state import Model
from streamelm.stats.moments import ColumnSums


def inverse_steps(model: Model) -> list[MapStep]:
    """The map steps from rows to their reconstruction; none where the method has no way back."""
    method = method_of(model)
    if method.has(Trait.RECONSTRUCT):
        return [method.reconstruct(model)]
    return [method.transform(model), method.inverse(model)] if method.has(Trait.INVERSE) else []


def applied(steps: Sequence[MapStep], values: Matrix) -> np.ndarray:
    """To a sample, in float64, and a few rows at a time."""
    is_sparse = not isinstance(values, np.ndarray)
    backend = BackendChoice(precision="double", in_numpy=not is_sparse, is_sparse=is_sparse).make()
    bound = [step.bind(backend) for step in steps]
    results = []
    for start in range(0, values.shape[0], 256):
        rows = values[start : start + 256]
        for apply in bound:
            rows = apply(rows)
        results.append(np.array(rows))
    return np.concatenate(results)


@dataclass(eq=False)
class ErrorSums(Sums, kind="error sums"):
    columns: ColumnSums
    errors: np.ndarray  # each column's squares, in the standardizer's units


@dataclass(frozen=True, eq=False)
class ErrorStep:
    standardizer: Standardizer
    steps: list[MapStep]

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> ErrorSums | None:
        unshifted = Standardizer(0 * self.standardizer.shift, self.standardizer.unit)
        bound = [step.bind(backend) for step in self.steps]
        sums = None
        for batch in batches:
            output = batch.values
            for apply in bound:
                output = apply(output)
            output -= dense(batch.values)
            columns = ColumnSums.of(backend.block(batch.values, self.standardizer), batch.rows)
            sums = add(sums, ErrorSums(columns, backend.block(output, unshifted).moments.squares))
        return sums


def reconstruction_metrics(
    model: Model, data: Dataset, engine: Engine, scale: str
) -> dict[str, float | None]:
    """Of this data, as the model sees it, under that scaling of the model's own rows."""
    if not (steps := inverse_steps(model)):
        return {}
    first, origin = steps[0].cost(data.format), model.standardizer
    cost = Cost(
        flops_per_row=2 * first.flops_per_row + data.n_features,
        cells_per_row=first.cells_per_row + 3 * data.n_features,
        sums_bytes=48 * data.n_features,
        task_bytes=2 * first.task_bytes,
        shared_bytes=2 * first.shared_bytes,
    )
    precision = precision_for(data.format.dtype, engine.settings.precision)
    sums = engine.sum(
        ErrorStep(origin, steps),
        data.without_labels(),
        cost,
        label="Evaluating",
        precision=precision,
    )
    moments, scaling = sums.columns.moments(), model.moments.scaling(scale)
    if not moments.varies.any():
        return {"nmse": None, "explained": None}
    residual = np.sum(sums.errors * (origin.unit / scaling.scale) ** 2) / sums.columns.n_rows
    return {**error_metrics(moments, scaling, residual)}
