"""The origin and units in which rows are multiplied."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Frame:
    """Rows are used as (x − shift) / unit. Near the data's centre, products keep their digits."""

    shift: np.ndarray
    unit: np.ndarray

    @classmethod
    def around(cls, centre: np.ndarray, unit: np.ndarray | float) -> "Frame":
        """A frame whose shift float32 holds exactly, where that moves it by less than a unit."""
        units = np.full(len(centre), unit, np.float64)
        with np.errstate(over="ignore"):
            rounded = centre.astype(np.float32).astype(np.float64)
        return cls(np.where(np.abs(rounded - centre) <= units, rounded, centre), units)

    @classmethod
    def identity(cls, width: int) -> "Frame":
        return cls(np.zeros(width), np.ones(width))

    @cached_property
    def double(self) -> tuple[np.ndarray, np.ndarray]:
        """The shift, and 1 / unit."""
        return self.shift, 1 / self.unit

    @cached_property
    def _single(self) -> tuple[np.ndarray, np.ndarray]:
        if self.unit.min() < 1e-25 or max(self.unit.max(), np.abs(self.shift).max()) > 1e25:
            return self.double
        shift = self.shift.astype(np.float32)
        return (
            (shift, (1 / self.unit).astype(np.float32))
            if (shift == self.shift).all()
            else self.double
        )

    @cached_property
    def is_near_zero(self) -> bool:
        """Whether products of the rows as they are stored lose at most two bits more."""
        unit = self.unit[0]
        return bool(
            1e-9 < unit < 1e9
            and (self.unit == unit).all()
            and np.mean((self.shift / unit) ** 2) <= 16
        )

    def narrowest(self, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """The shift and 1 / unit, in float32 if the shift comes off `dtype` safely in it."""
        return self._single if np.can_cast(dtype, np.float32) else self.double


@dataclass(frozen=True, eq=False)
class Affine:
    """z = gain × (rows in a frame) @ weights + bias."""

    weights: Any  # int8 when ternary; may be a CSR array
    gain: float
    bias: np.ndarray


def row_times(row: np.ndarray, weights: Any) -> np.ndarray:
    """row @ weights in float64, without the float64 copy of the weights that `@` would make."""
    if not isinstance(weights, np.ndarray):
        return row @ weights
    return np.einsum("i,ij->j", row, weights, dtype=np.float64)
