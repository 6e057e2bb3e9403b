"""Find the columns that are always missing, and the means that fill the gaps in the others."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from streamelm.backends.base import Backend
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch, ColumnNotMissingError, MissingValueError
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.sums import Sums, add
from streamelm.errors import StreamelmError
from streamelm.jobs.prepare import imputed, screened
from streamelm.matrices import is_finite
from streamelm.methods.base import Method
from streamelm.model.state import FitState
from streamelm.preprocess.pipeline import learn, parse, replayed

_PARTLY_MISSING = (
    "{name} has a value at {place}, where other rows have NaN; use `--missing mean` or "
    "`--missing drop`."
)


@dataclass(eq=False)
class PresentValues(Sums, kind="present values"):
    counts: np.ndarray
    totals: np.ndarray


@dataclass(frozen=True)
class SurveyStep:
    def __call__(self, batches: Iterable[Batch], backend: Backend) -> PresentValues | None:
        sums = None
        for batch in batches:
            values = batch.values
            if isinstance(values, np.ndarray):
                is_gap = ~np.isfinite(values)
                gaps, totals = is_gap.sum(0), values.sum(0, float, where=~is_gap)
            else:
                is_gap = ~np.isfinite(values.data)
                gaps = np.bincount(values.indices[is_gap], minlength=values.shape[1])
                totals = np.bincount(values.indices[~is_gap], values.data[~is_gap], values.shape[1])
            sums = add(sums, PresentValues(len(batch.rows) - gaps, totals.astype(float)))
        return sums


def _survey(data: Dataset, engine: Engine) -> PresentValues:
    cost = Cost.of_reading(data, sums_bytes=16 * data.n_features)
    return engine.sum(SurveyStep(), data, cost, label="Surveying")


def fit_with_gaps(
    fit: Callable[[Dataset], FitState], method: Method, data: Dataset, engine: Engine
) -> FitState:
    """Complete data pays nothing for this, and filling in means costs one more pass."""
    missing, recipes = method.settings.missing, parse(method.settings.preprocess)

    def without(
        columns: np.ndarray, means: np.ndarray | None = None, unexpected: str | None = None
    ) -> FitState:
        if len(columns) == data.n_features:
            raise StreamelmError(f"{data.name} holds nothing but NaN.")
        rows = screened(data, missing, columns, unexpected)
        kept = np.delete(np.arange(data.n_features), columns)
        steps = learn(recipes, rows, kept, engine, centres=method.centres)
        rows = replayed(steps, rows)
        if missing == "mean" and means is not None:
            if steps:
                present = _survey(rows, engine)
                means = present.totals / present.counts
            rows = imputed(rows, means)
        return fit(rows).replace(missing_columns=columns, steps=steps)

    none = np.empty(0, np.int64)
    if data.format.dtype.kind != "f" or (data.format.is_sparse and missing != "mean"):
        return without(none)
    cost = Cost.of_reading(data, sums_bytes=16 * data.n_features)

    def missing_in_sample() -> np.ndarray:
        return np.flatnonzero(
            np.isnan(engine.sample(data, cost, method.settings.random_state).values).all(0)
        )

    if missing == "error":
        # A grid's first row shows a mask, such as land, sooner than a pass that has to fail.
        is_masked = data.schema.is_grid and not is_finite(np.asarray(data.source.read(0, 1)))
        if is_masked and len(columns := missing_in_sample()):
            return without(columns, unexpected=_PARTLY_MISSING)
        try:
            return without(none)
        except MissingValueError:
            if not len(columns := missing_in_sample()):
                raise
        return without(columns, unexpected=_PARTLY_MISSING)
    if missing == "drop" and len(columns := missing_in_sample()) < data.n_features:
        with suppress(ColumnNotMissingError):
            return without(columns, unexpected=_PARTLY_MISSING)
    present = _survey(data, engine)
    is_kept = present.counts > 0
    return without(np.flatnonzero(~is_kept), present.totals[is_kept] / present.counts[is_kept])
