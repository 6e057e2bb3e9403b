"""Find the columns that are always missing, and the means that fill the gaps in the others."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.errors import MissingValueError, StreamelmError
from streamelm.io.gaps import Completed, NotAlwaysMissing
from streamelm.io.source import Source
from streamelm.model import Tally

_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class SurveyStep:
    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        sums: Sums = {}
        for batch in batches:
            values = batch.values
            if isinstance(values, np.ndarray):
                is_absent = ~np.isfinite(values)
                absent, total = is_absent.sum(0), values.sum(0, float, where=~is_absent)
            else:
                is_absent, width = ~np.isfinite(values.data), values.shape[1]
                absent = np.bincount(values.indices[is_absent], minlength=width)
                total = np.bincount(values.indices[~is_absent], values.data[~is_absent], width)
            add_into(sums, {"present": len(batch.rows) - absent, "total": total.astype(float)})
        return sums


def completed(
    source: Source, missing: str, left_out: np.ndarray, means: Any, **options: Any
) -> Source:
    if len(left_out) == source.width:
        raise MissingValueError(f"{source.name} holds nothing but NaN.")
    fill = means if missing == "mean" else None
    is_changed = len(left_out) or fill is not None
    source = Completed(source, left_out, fill, **options) if is_changed else copy.copy(source)
    source.drops_rows = missing == "drop"
    return source


def fit_with_gaps(
    fit: Callable[[Source], Tally], source: Source, engine: Engine, missing: str, seed: int
) -> Tally:
    """Complete data pays nothing for this, and filling in means costs one more pass."""
    cost = Cost(source.row_cells, source.row_cells, 16 * source.width, needs_kernels=False)
    if source.dtype.kind != "f":
        return fit(source)
    if missing == "error":
        try:
            return fit(source)
        except MissingValueError as error:
            refusal = error
    if missing != "mean":
        sample = engine.sample(source, cost, seed, checks=False)
        left_out = _NONE if source.is_sparse else np.flatnonzero(np.isnan(sample.values).all(0))
        if missing == "error" and not len(left_out):
            raise refusal
        try:
            if len(left_out) < source.width or missing == "error":
                return fit(completed(source, missing, left_out, None, checks=True))
        except NotAlwaysMissing as error:
            if missing == "error":
                raise StreamelmError(
                    f"{source.name} has NaN at {source.place(sample.rows[0], error.args[0])}, where "
                    "other rows have values; use --missing mean or --missing drop."
                ) from None
    sums = engine.sum(SurveyStep(), source, cost, label="Surveying", checks=False)
    is_kept = sums["present"] > 0
    means = sums["total"][is_kept] / sums["present"][is_kept]
    return fit(completed(source, missing, np.flatnonzero(~is_kept), means))
