"""The origin and units in which rows are multiplied."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from streamelm.matrices import Matrix
from streamelm.records import Record


@dataclass(frozen=True, eq=False)
class Standardizer(Record, kind="standardizer"):
    """Rows are used as (x − shift) / unit. Near the data's centre, products keep their digits."""

    shift: np.ndarray
    unit: np.ndarray

    @classmethod
    def around(cls, centre: np.ndarray, unit: np.ndarray | float) -> Standardizer:
        """One whose shift float32 holds exactly, where that moves it by less than a unit."""
        units = np.full(len(centre), unit, np.float64)
        with np.errstate(over="ignore"):
            rounded = centre.astype(np.float32).astype(np.float64)
        return cls(np.where(np.abs(rounded - centre) <= units, rounded, centre), units)

    @classmethod
    def identity(cls, width: int) -> Standardizer:
        return cls(np.zeros(width), np.ones(width))

    def matches(self, other: Standardizer) -> bool:
        return self is other or (
            np.array_equal(self.shift, other.shift) and np.array_equal(self.unit, other.unit)
        )

    def first(self, count: int) -> Standardizer:
        return Standardizer(self.shift[:count], self.unit[:count])

    @cached_property
    def double(self) -> tuple[np.ndarray, np.ndarray]:
        """The shift, and 1 / unit."""
        return self.shift, 1 / self.unit

    @cached_property
    def _single(self) -> tuple[np.ndarray, np.ndarray]:
        if self.unit.min() < 1e-25 or max(self.unit.max(), np.abs(self.shift).max()) > 1e25:
            return self.double
        shift = self.shift.astype(np.float32)
        if (shift != self.shift).any():
            return self.double
        return shift, (1 / self.unit).astype(np.float32)

    @cached_property
    def is_near_zero(self) -> bool:
        """Whether products of the rows as they are stored lose at most two bits more."""
        unit = self.unit[0]
        return bool(
            1e-9 < unit < 1e9
            and (self.unit == unit).all()
            and np.mean((self.shift / unit) ** 2) <= 16
        )

    def narrowest(self, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
        """The shift and 1 / unit, in float32 if the shift comes off `dtype` safely in it."""
        return self._single if np.can_cast(dtype, np.float32) else self.double


@dataclass(frozen=True, eq=False)
class Affine:
    """z = gain × (standardised rows) @ weights + bias."""

    weights: Matrix  # int8 when ternary
    gain: float
    bias: np.ndarray
