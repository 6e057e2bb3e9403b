"""Column moments, and the centring and scaling that follow from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.compute.blas import Block
from streamelm.compute.frame import Frame
from streamelm.engine.sums import Sums

MIXED_UNITS = 100  # mean over median variance; pictures, cells and text stay below 20
_STRIP_CELLS = 1 << 17  # stays in cache


def column_sums(block: Block, rows: Any) -> Sums:
    """The sums that `Moments.from_sums` needs, for a block with these row numbers."""
    moments = block.moments
    heaviest = int(moments.row_squares.argmax())
    return {
        "rows": np.array(len(moments.row_squares), np.int64),
        "sum": moments.total.copy(),
        "squares": moments.squares.copy(),
        "min_value": moments.low.copy(),
        "max_value": moments.high.copy(),
        "top_row": np.array([float(moments.row_squares[heaviest]), rows[heaviest]]),
    }


def root_mean_square(values: np.ndarray) -> float:
    peak = np.abs(values).max()  # squares of values near 1e±200 do not fit a float64
    return float(peak * np.sqrt(np.mean((values / peak) ** 2))) if peak else 0.0


@dataclass(frozen=True, eq=False)
class Moments:
    """For each column, in the data's units. A constant column has a deviation of exactly 0."""

    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: Any) -> "Moments":
        if not isinstance(rows, np.ndarray):
            return cls._of_sparse(rows)
        low, high = rows.min(0).astype(float), rows.max(0).astype(float)
        frame = Frame(low / 2 + high / 2, np.where(high > low, high / 2 - low / 2, 1))
        total, squares = np.zeros(len(low)), np.zeros(len(low))
        step = max(1, _STRIP_CELLS // len(low))
        for start in range(0, len(rows), step):
            values = rows[start : start + step] - frame.shift
            values /= frame.unit
            total += values.sum(0)
            squares += np.einsum("ij,ij->j", values, values)
        sums = {"sum": total, "squares": squares, "min_value": low, "max_value": high}
        return cls.from_sums(sums | {"rows": np.array(len(rows))}, frame)

    @classmethod
    def _of_sparse(cls, rows: Any) -> "Moments":
        count, width = rows.shape
        zeros, values = count - np.bincount(rows.indices, minlength=width), rows.data.astype(float)
        low, high = np.where(zeros, 0, np.inf), np.where(zeros, 0, -np.inf)
        np.minimum.at(low, rows.indices, values)
        np.maximum.at(high, rows.indices, values)
        mean = np.where(high > low, np.bincount(rows.indices, rows.data, width) / count, low)
        unit = np.where(high > low, high - low, 1)
        stored = ((rows.data - mean[rows.indices]) / unit[rows.indices]) ** 2
        zeros = zeros * (mean / unit) ** 2
        return cls(
            mean,
            unit * np.sqrt((np.bincount(rows.indices, stored, width) + zeros) / count),
            low,
            high,
        )

    @classmethod
    def from_sums(cls, sums: Sums, frame: Frame) -> "Moments":
        low, high, offset = sums["min_value"], sums["max_value"], sums["sum"] / sums["rows"]
        variance = np.maximum(sums["squares"] / sums["rows"] - offset**2, 0)
        mean = np.where(high > low, frame.shift + offset * frame.unit, low)
        return cls(mean, np.where(high > low, np.sqrt(variance) * frame.unit, 0), low, high)

    @property
    def varies(self) -> np.ndarray:
        return self.deviation > 0

    def chosen_scale(self, scale: str) -> str:
        """`scale`, with auto decided: one scale for all, unless the columns' units differ."""
        if scale != "auto":
            return scale
        deviations = self.deviation[self.varies]
        is_mixed = len(deviations) > 1 and (
            root_mean_square(deviations)
            > np.sqrt(MIXED_UNITS) * np.quantile(deviations, 0.5, method="lower")
        )
        return "feature" if is_mixed else "global"

    def scaling(self, scale: str) -> tuple[np.ndarray, np.ndarray]:
        """What is taken off each column, and what it is then divided by."""
        ones = np.ones(len(self.mean))
        match scale:
            case "global":
                return self.mean, ones * (root_mean_square(self.deviation) or 1)
            case "feature":
                return self.mean, np.where(self.varies, self.deviation, 1)
            case "minmax":
                return ones * self.low.min(), ones * (self.high.max() - self.low.min() or 1)
            case "center":
                return self.mean, ones
            case _:
                return 0 * ones, ones

    def frame(self, scale: str) -> Frame:
        """Centred whatever the scale, with units in proportion to the scale's."""
        return Frame.around(*self.scaling("feature" if scale == "feature" else "global"))


def drift(exact: Moments, sample: Moments, scale: str) -> str | None:
    """How the rows differ from the sample that scaled the encoder, if that is enough to matter."""
    seen = sample.varies if scale == "feature" else np.full(len(exact.mean), True)
    unseen = int((exact.varies & ~seen).sum()) if sample.varies.any() else int(exact.varies.sum())
    if unseen > exact.varies.sum() / 10:
        return f"{unseen:,} columns vary that were constant"
    if not sample.varies.any():
        return None
    unit = sample.frame(scale).unit[seen]
    spread = root_mean_square(exact.deviation[seen] / unit)
    shift = root_mean_square((exact.mean - sample.mean)[seen] / unit)
    if not 0.5 <= spread * spread <= 2:
        return f"the variance is {spread * spread:.3g} times as large"
    return f"the mean lies {shift:.3g} deviations away" if shift * shift > 0.1 else None


def heaviest_row(sums: Sums) -> tuple[int, float]:
    """The row farthest from the centre, and its share of the variance; 0 among few rows."""
    rows = int(sums["rows"])
    total = sums["squares"].sum() - sums["sum"] @ (sums["sum"] / rows)
    energy, row = sums["top_row"]
    return int(row), min(1.0, float(energy / total)) if rows >= 50 and total > 0 else 0.0
