"""Column moments, their sums, and the centring and scaling that follow from them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamelm.backends.base import Block
from streamelm.backends.standardizer import Standardizer
from streamelm.engine.sums import Sums
from streamelm.matrices import Matrix
from streamelm.records import Record

_STRIP_CELLS = 1 << 17  # stays in cache


def root_mean_square(values: np.ndarray) -> float:
    peak = np.abs(values).max()  # squares of values near 1e±200 do not fit a float64
    return float(peak * np.sqrt(np.mean((values / peak) ** 2))) if peak else 0.0


class Scaling(NamedTuple):
    """The scaled data is (x − mean) / scale."""

    mean: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True, eq=False)
class Moments(Record, kind="moments"):
    """For each column, in the data's units. A constant column has a `std` of exactly 0."""

    mean: np.ndarray
    std: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: Matrix) -> Moments:
        if not isinstance(rows, np.ndarray):
            return cls._of_sparse(rows)
        low, high = rows.min(0).astype(float), rows.max(0).astype(float)
        middle = Standardizer(low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1))
        total, squares = np.zeros((2, len(low)))
        step = max(1, _STRIP_CELLS // len(low))
        for start in range(0, len(rows), step):
            values = rows[start : start + step] - middle.shift
            values /= middle.unit
            total += values.sum(0)
            squares += np.einsum("ij,ij->j", values, values)
        return ColumnSums(
            len(rows), middle, total=total, squares=squares, low=low, high=high
        ).moments()

    @classmethod
    def _of_sparse(cls, rows: Matrix) -> Moments:
        assert not isinstance(rows, np.ndarray)
        count, width = rows.shape
        zeros = count - np.bincount(rows.indices, minlength=width)
        values = rows.data.astype(float)
        low, high = np.where(zeros, 0, np.inf), np.where(zeros, 0, -np.inf)
        np.minimum.at(low, rows.indices, values)
        np.maximum.at(high, rows.indices, values)
        mean = np.where(high > low, np.bincount(rows.indices, values, width) / count, low)
        unit = np.where(high > low, high - low, 1)
        values -= mean[rows.indices]
        values /= unit[rows.indices]
        squares = np.bincount(rows.indices, values * values, width) + zeros * (mean / unit) ** 2
        return cls(mean, unit * np.sqrt(squares / count), low, high)

    @property
    def varies(self) -> np.ndarray:
        return self.std > 0

    def matches(self, other: Moments) -> bool:
        """Whether both are of the same rows, up to rounding."""
        has_same_range = np.allclose(self.low, other.low, 1e-5) and np.allclose(
            self.high, other.high, 1e-5
        )
        return has_same_range and bool(
            (np.abs(self.mean - other.mean) <= 1e-6 * (self.high - self.low)).all()
        )

    def scaling(self, scale: str) -> Scaling:
        ones = np.ones(len(self.mean))
        match scale:
            case "global":
                return Scaling(self.mean, ones * (root_mean_square(self.std) or 1))
            case "feature":
                return Scaling(self.mean, np.where(self.varies, self.std, 1))
            case "minmax":
                return Scaling(
                    ones * self.low.min(), ones * (self.high.max() - self.low.min() or 1)
                )
            case "center":
                return Scaling(self.mean, ones)
            case _:
                return Scaling(0 * ones, ones)

    def standard_scaling(self, scale: str) -> Scaling:
        """Centred and of mean variance 1 whatever the scale, with units in proportion to its."""
        return self.scaling("feature" if scale == "feature" else "global")

    def standardizer(self, scale: str) -> Standardizer:
        return Standardizer.around(*self.standard_scaling(scale))

    def nmse(self, explained: float, scaling: Scaling) -> float:
        """The mean squared error over the range of the scaled values, for these rows."""
        mean, scale = scaling
        span = ((self.high - mean) / scale).max() - ((self.low - mean) / scale).min()
        return float((1 - explained) * np.mean((self.std / scale) ** 2) / span) if span else 0.0


def pooled_origin(
    first: Standardizer,
    first_sum: np.ndarray,
    second: Standardizer,
    second_sum: np.ndarray,
    weights: tuple[float, float],
) -> Standardizer:
    """The mean of two lots of rows, in the units of the first."""
    offset = (
        weights[1] * (second.shift - first.shift)
        + first_sum * first.unit
        + second_sum * second.unit
    )
    return Standardizer(first.shift + offset / (sum(weights) or 1), first.unit)


def move(old: Standardizer, new: Standardizer) -> tuple[np.ndarray, np.ndarray]:
    """The ratio and the offset that take rows from one standardizer to another."""
    return old.unit / new.unit, (old.shift - new.shift) / new.unit


def moved_sums(
    total: np.ndarray, squares: np.ndarray, weight: float, old: Standardizer, new: Standardizer
) -> tuple[np.ndarray, np.ndarray]:
    """Columns' sums and sums of squares about another origin (Chan, Golub and LeVeque 1979)."""
    ratio, offset = move(old, new)
    total = total * ratio
    return total + weight * offset, squares * ratio**2 + offset * (2 * total + weight * offset)


@dataclass(eq=False)
class ColumnSums(Sums, kind="column sums"):
    """Of the standardised rows; `low` and `high` are in the data's own units."""

    n_rows: int
    standardizer: Standardizer
    total: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray
    top_squares: float = 0.0  # of the row farthest from the origin of its own pass
    top_row: int = 0

    @classmethod
    def of(cls, block: Block, rows: range | np.ndarray) -> Self:
        """Its arrays are the block's own."""
        found = block.moments
        top = int(found.row_squares.argmax())
        return cls(
            len(rows),
            block.standardizer,
            total=found.total,
            squares=found.squares,
            low=found.low,
            high=found.high,
            top_squares=float(found.row_squares[top]),
            top_row=int(rows[top]),
        )

    def add(self, other: Self) -> Self:
        total, squares = other.total, other.squares
        if not self.standardizer.matches(other.standardizer):
            counts = self.n_rows, other.n_rows
            origin = pooled_origin(self.standardizer, self.total, other.standardizer, total, counts)
            total, squares = moved_sums(total, squares, other.n_rows, other.standardizer, origin)
            self.total, self.squares = moved_sums(
                self.total, self.squares, self.n_rows, self.standardizer, origin
            )
            self.standardizer = origin
        self.n_rows += other.n_rows
        self.total += total
        self.squares += squares
        np.minimum(self.low, other.low, out=self.low)
        np.maximum(self.high, other.high, out=self.high)
        if other.top_squares > self.top_squares:
            self.top_squares, self.top_row = other.top_squares, other.top_row
        return self

    def moments(self) -> Moments:
        offset = self.total / self.n_rows
        variance = np.maximum(self.squares / self.n_rows - offset**2, 0)
        varies, unit = self.high > self.low, self.standardizer.unit
        mean = np.where(varies, self.standardizer.shift + offset * unit, self.low)
        return Moments(mean, np.where(varies, np.sqrt(variance) * unit, 0), self.low, self.high)

    @property
    def top_fraction(self) -> float:
        """The farthest row's fraction of the variance; 0 among few rows."""
        scatter = self.squares.sum() - self.total @ (self.total / self.n_rows)
        return (
            min(1.0, float(self.top_squares / scatter))
            if self.n_rows >= 50 and scatter > 0
            else 0.0
        )
