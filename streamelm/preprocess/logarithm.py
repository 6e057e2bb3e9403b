"""log1p: the natural logarithm of 1 + x."""

from dataclasses import dataclass

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.steps import BadValue, Batch, Step, ValueStep
from streamelm.matrices import Matrix, stored_values
from streamelm.preprocess.base import Columns, Fitted, Recipe, Setting, as_floats, with_stored
from streamelm.preprocess.measuring import ColumnMoments


@dataclass(frozen=True)
class Exponential(ValueStep):
    def convert(self, values: Matrix) -> Matrix:
        return np.expm1(values)


@dataclass(frozen=True)
class Logarithm(Fitted, kind="log1p"):
    def __call__(self, batch: Batch) -> Batch:
        stored = stored_values(as_floats(batch.values))
        if not stored.min(initial=0) > -1 and (is_low := stored <= -1).any():
            message = "log1p needs values above −1, but {name} gives it a lower one at {place}."
            raise BadValue.first(batch, is_low, message)
        return with_stored(batch, np.log1p(stored))

    def undo(self, columns: Columns, data: Dataset) -> Step:
        return Exponential()


class Log1p(Recipe):
    name = "log1p"

    def fit(self, setting: Setting, moments: ColumnMoments | None) -> Fitted:
        return Logarithm()
