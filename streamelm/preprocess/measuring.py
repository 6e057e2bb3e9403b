"""The moments that steps learn from: of each column within groups of rows, leaving out NaN."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamelm.backends.base import Backend
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.engine.sums import Sums
from streamelm.errors import StreamelmError
from streamelm.matrices import is_finite, positions, stored_values

LARGEST_LOGARITHM = 40


@dataclass(eq=False)
class ColumnMoments(Sums, kind="group moments"):
    """Each is groups × columns."""

    counts: np.ndarray
    means: np.ndarray
    scatter: np.ndarray  # the sum of squares about the mean

    def add(self, other: Self) -> Self:
        """Chan, Golub and LeVeque's update."""
        fraction = other.counts / np.maximum(self.counts + other.counts, 1)
        step = other.means - self.means
        self.scatter += other.scatter + step * step * self.counts * fraction
        self.means += step * fraction
        self.counts += other.counts
        return self

    @property
    def variances(self) -> np.ndarray:
        """Unbiased, as scanpy's are."""
        return self.scatter / np.maximum(self.counts - 1, 1)

    def take(self, columns: np.ndarray) -> ColumnMoments:
        return self.with_arrays(lambda array: array[:, columns])


@dataclass(frozen=True, eq=False)
class Measure:
    groups: np.ndarray | None = None  # each row's; None for one group
    n_groups: int = 1
    undoes_log: bool = False  # whether it is of exp(x) − 1
    refuses_counts: bool = False


class _Adder:
    """Adds up about the first row, which keeps the digits of dense values that are far from 0."""

    def __init__(self, measure: Measure, first: Batch) -> None:
        self._measure, width = measure, first.values.shape[1]
        self._rows = np.zeros(measure.n_groups)
        self._gaps, self._totals, self._squares = np.zeros((3, measure.n_groups, width))
        self._shift = np.zeros(width)
        if isinstance(first.values, np.ndarray) and not measure.undoes_log:
            self._shift = np.nan_to_num(first.values[0]).astype(float)

    def _values(self, batch: Batch) -> np.ndarray:
        stored = stored_values(batch.values)
        if not self._measure.undoes_log:
            return stored.astype(np.result_type(stored, np.float32), copy=False)
        peak = np.fmax.reduce(stored, None, initial=0)
        is_counts = self._measure.refuses_counts and peak > 1 and not (stored % 1 > 0).any()
        if is_counts or peak > LARGEST_LOGARITHM:
            raise StreamelmError(
                f"variable-genes takes logarithms, and values such as {peak:g} are none; put log1p "
                "before it."
            )
        return np.expm1(stored, dtype=np.result_type(stored, np.float32))

    def add(self, batch: Batch) -> None:
        from streamelm.backends.kernels import steps as kernels

        matrix, stored, own = batch.values, self._values(batch), self._measure.groups
        groups = np.zeros(len(batch.rows), np.int16) if own is None else own[np.asarray(batch.rows)]
        self._rows += np.bincount(groups, minlength=len(self._rows))
        if not is_finite(stored):
            is_gap = np.isnan(stored)
            rows, columns = positions(matrix, is_gap)
            np.add.at(self._gaps, (groups[rows], columns), 1)
            stored = stored.astype(float)
            stored[is_gap] = self._shift[columns]
        sums = self._totals, self._squares
        if isinstance(matrix, np.ndarray):
            kernels.add_dense_moments(np.ascontiguousarray(stored), groups, self._shift, *sums)
        else:
            kernels.add_sparse_moments(matrix.indptr, matrix.indices, stored, groups, *sums)

    def moments(self) -> ColumnMoments:
        counts = self._rows[:, None] - self._gaps
        offsets = self._totals / np.maximum(counts, 1)
        scatter = self._squares - self._totals * offsets
        scatter[scatter < 1e-12 * self._squares] = 0  # the rounding of a constant column
        return ColumnMoments(counts, np.where(counts > 0, self._shift + offsets, 0), scatter)


@dataclass(eq=False)
class Measured(Sums, kind="measured"):
    """What each of the steps that share a pass asked for."""

    first: ColumnMoments
    rest: Measured | None

    def listed(self) -> list[ColumnMoments]:
        return [self.first, *(self.rest.listed() if self.rest else ())]


@dataclass(frozen=True, eq=False)
class MeasureStep:
    measures: tuple[Measure, ...]

    def cost(self, data: Dataset) -> Cost:
        size = 24 * data.n_features * sum(measure.n_groups for measure in self.measures)
        cells = data.format.cells
        return Cost(
            flops_per_row=8 * cells,
            cells_per_row=cells,
            sums_bytes=size,
            task_bytes=3 * size,
            needs_kernels=False,
        )

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> Measured | None:
        adders: list[_Adder] = []
        for batch in batches:
            adders = adders or [_Adder(measure, batch) for measure in self.measures]
            for adder in adders:
                adder.add(batch)
        sums = None
        for adder in reversed(adders):
            sums = Measured(adder.moments(), sums)
        return sums
