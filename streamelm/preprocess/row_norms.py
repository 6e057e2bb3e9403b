"""normalize-total and l2: each row gets a sum, or the length 1. Empty rows stay 0."""

from dataclasses import dataclass

import numpy as np

from streamelm.data.steps import Batch
from streamelm.matrices import is_finite, stored_values
from streamelm.preprocess.base import Fitted, Recipe, Setting, as_floats, with_stored
from streamelm.preprocess.measuring import ColumnMoments


@dataclass(frozen=True)
class RowNorm(Fitted, kind="row norm"):
    power: int
    target: float

    def __call__(self, batch: Batch) -> Batch:
        from streamelm.backends.kernels.steps import normalize_rows

        values = as_floats(batch.values)
        stored = stored_values(values)
        is_gap = None if is_finite(stored) else np.isnan(stored)
        if isinstance(values, np.ndarray):
            indptr = np.arange(len(values) + 1) * values.shape[1]
        else:
            indptr = values.indptr
        present = stored if is_gap is None else np.where(is_gap, 0, stored)
        result = np.empty(stored.shape, stored.dtype)
        normalize_rows(indptr, present.ravel(), self.power, self.target, result.reshape(-1))
        if is_gap is not None:
            result[is_gap] = np.nan
        return with_stored(batch, result)


class NormalizeTotal(Recipe):
    name = "normalize-total"

    @property
    def _target(self) -> float:
        return 1e4 if self.argument is None else self.number("1e4")

    def check(self) -> None:
        self._target  # noqa: B018

    def fit(self, setting: Setting, moments: ColumnMoments | None) -> Fitted:
        return RowNorm(power=1, target=self._target)


class L2(Recipe):
    name = "l2"

    def fit(self, setting: Setting, moments: ColumnMoments | None) -> Fitted:
        return RowNorm(power=2, target=1.0)
