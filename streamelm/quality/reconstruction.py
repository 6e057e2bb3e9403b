"""The error of a model's way back to the rows, in one pass."""

from collections.abc import Iterable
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
from streamelm.methods.registry import Trait, method_of
from streamelm.model.state import Model
from streamelm.stats.moments import ColumnSums


def applied(step: MapStep, values: Matrix) -> np.ndarray:
    """To a sample, in float64, and a few rows at a time."""
    is_sparse = not isinstance(values, np.ndarray)
    backend = BackendChoice(precision="double", in_numpy=not is_sparse, is_sparse=is_sparse).make()
    apply, starts = step.bind(backend), range(0, values.shape[0], 256)
    return np.concatenate([np.array(apply(values[start : start + 256])) for start in starts])


@dataclass(eq=False)
class ErrorSums(Sums, kind="error sums"):
    columns: ColumnSums
    errors: np.ndarray  # for each way back: each column's squares, in the standardizer's units


@dataclass(frozen=True, eq=False)
class ErrorStep:
    standardizer: Standardizer
    ways_back: list[MapStep]

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> ErrorSums | None:
        unshifted = Standardizer(0 * self.standardizer.shift, self.standardizer.unit)
        bound = [step.bind(backend) for step in self.ways_back]
        sums = None
        for batch in batches:
            errors = []
            for rebuild in bound:
                output = rebuild(batch.values)
                output -= dense(batch.values)
                errors.append(backend.get(backend.block(output, unshifted).moments.squares))
            columns = ColumnSums.of(backend.block(batch.values, self.standardizer), batch.rows)
            sums = add(sums, ErrorSums(columns, np.array(errors)))
        return sums


def reconstruction_metrics(
    model: Model, data: Dataset, engine: Engine, scale: str
) -> dict[str, float | None]:
    """The error of the codes, and that of the model's own decoder if it has one.

    `data` is as the model sees it, and is measured under that scaling of the model's own rows.
    """
    method, origin = method_of(model), model.standardizer
    if not method.has(Trait.INVERSE):
        return {}
    ways_back = [step for step in (method.round_trip(model), method.decoder(model)) if step]
    cost = Cost(
        flops_per_row=data.n_features,
        cells_per_row=2 * data.n_features,
        sums_bytes=56 * data.n_features,
    )
    sums = engine.sum(
        ErrorStep(origin, ways_back),
        data.without_labels(),
        sum((step.cost(data.format) for step in ways_back), cost),
        label="Evaluating",
        precision=precision_for(data.format.dtype, engine.settings.precision),
    )
    moments, scaling = sums.columns.moments(), model.moments.standard_scaling(scale)
    if not moments.varies.any():
        return {"nmse": None, "explained": None}
    residuals = sums.errors @ (origin.unit / scaling.scale) ** 2 / sums.columns.n_rows
    explained = (1 - residuals / np.sum((moments.std / scaling.scale) ** 2)).tolist()
    fractions = zip(("explained", "decoder_explained"), explained, strict=False)
    return {"nmse": moments.nmse(explained[0], scaling), **dict(fractions)}
