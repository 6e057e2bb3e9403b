"""zscore: centre each column, divide it by its standard deviation, and perhaps clip it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.source import RowFormat
from streamelm.data.steps import Batch, Step
from streamelm.matrices import dense
from streamelm.preprocess.base import Columns, Fitted, Recipe, Setting, as_floats, with_stored
from streamelm.preprocess.measuring import ColumnMoments
from streamelm.preprocess.weights import Rescale


@dataclass(frozen=True, eq=False)
class Standardize(Fitted, kind="zscore"):
    """With `keeps_zeros`, the z-score of 0 is taken off each column, so that sparse rows stay so.

    A method that centres the columns cannot tell.
    """

    mean: np.ndarray
    std: np.ndarray
    limit: float | None
    keeps_zeros: bool

    def _clipped(self, scores: np.ndarray) -> np.ndarray:
        return (
            scores if self.limit is None else np.clip(scores, -self.limit, self.limit, out=scores)
        )

    @cached_property
    def _offset(self) -> np.ndarray:
        return self._clipped(-self.mean / self.std) * self.keeps_zeros

    def format(self, rows: RowFormat) -> RowFormat:
        rows = rows.as_float()
        return rows if self.keeps_zeros else rows._replace(values_per_row=None)

    def __call__(self, batch: Batch) -> Batch:
        values = as_floats(batch.values)
        if isinstance(values, np.ndarray) or not self.keeps_zeros:
            scores = np.subtract(dense(values), self.mean, out=np.empty(values.shape, values.dtype))
            scores *= (1 / self.std).astype(scores.dtype)
            scores = self._clipped(scores)
            if self.keeps_zeros:
                scores -= self._offset.astype(scores.dtype)
            return batch._replace(values=scores)
        columns = values.indices.astype(np.intp)
        scores = self._clipped((values.data - self.mean[columns]) / self.std[columns])
        return with_stored(batch, (scores - self._offset[columns]).astype(values.dtype))

    def undo(self, columns: Columns, data: Dataset) -> Step:
        """What was clipped stays so."""
        return Rescale(self.std[columns], (self.mean + self._offset * self.std)[columns])


class ZScore(Recipe):
    name = "zscore"
    learns = True

    @property
    def _limit(self) -> float | None:
        return None if self.argument is None else self.number("10")

    def check(self) -> None:
        self._limit  # noqa: B018

    def format(self, rows: RowFormat, *, may_shift: bool) -> RowFormat:
        return rows if may_shift else rows._replace(values_per_row=None)

    def fit(self, setting: Setting, moments: ColumnMoments | None) -> Fitted:
        assert moments
        std = np.sqrt(moments.variances[0])
        return Standardize(
            moments.means[0], np.where(std > 0, std, 1), self._limit, setting.may_shift
        )
