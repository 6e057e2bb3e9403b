"""The error of a model's way back to the rows, in one pass."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic, dense
from streamelm.compute.choice import ArithmeticChoice, precision_for
from streamelm.compute.frame import Frame
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.errors import UsageError
from streamelm.io.source import Source
from streamelm.jobs.matching import without_labels
from streamelm.methods.base import input_frame
from streamelm.methods.table import method_of
from streamelm.model import Model
from streamelm.scaling import Moments, column_sums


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
