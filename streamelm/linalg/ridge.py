"""Ridge regression, and the choice of its ridge by generalised cross-validation (GCV)."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from streamelm.linalg.cholesky import Cholesky, Gram, try_cholesky

PROBES = 64  # random vectors of Hutchinson's estimate of a trace
# GCV takes all rows to weigh alike. Where they do not, it would choose to fit the noise as the
# parameters come near the rows in number, so there each is made to cost this more.
CROWDING_COST = 0.7
# The search's range, in decades from a node's mean scatter. Below it lies the sums' rounding.
HIGHEST, LOWEST, LOWEST_IN_DOUBLE = 4, -7, -15


class RidgeSolution(NamedTuple):
    coefficients: np.ndarray
    residuals: np.ndarray  # each target's sum of squares
    factor: Cholesky


@dataclass(frozen=True)
class Ridge:
    """Equation 4, with HᵀH and HᵀT; or if `is_dual`, equation 5, with HHᵀ and T."""

    gram: Gram
    targets: np.ndarray
    target_squares: np.ndarray
    n_rows: float
    unit: float  # the mean variance of a node × the rows: what a ridge is measured against
    is_dual: bool

    def solve(self, ridge: float) -> RidgeSolution:
        while (factor := try_cholesky(self.gram, ridge)) is None:  # lost in the sums' rounding
            ridge = max(10 * ridge, 1e-15 * self.unit, np.finfo(float).tiny)
        solution = factor.backward(factor.forward(np.array(self.targets, float, order="C")))
        length = np.sum(solution**2, 0)
        if self.is_dual:
            return RidgeSolution(solution, ridge**2 * length, factor)
        residuals = self.target_squares - np.sum(solution * self.targets, 0) - ridge * length
        return RidgeSolution(solution, np.maximum(residuals, 0), factor)

    def best_ridge(self, *, same_units: bool, is_double: bool) -> float:
        """The ridge with the least GCV error, found decade by decade.

        Unless the targets have the same units, each counts by its relative change.
        """
        size = len(self.targets)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (size, PROBES))
        probes = np.eye(size) if size <= 4 * PROBES else signs / np.sqrt(PROBES)
        lowest = LOWEST_IN_DOUBLE if is_double else LOWEST

        @cache
        def score(decade: int) -> float:
            if not lowest <= decade <= HIGHEST:
                return np.inf
            ridge = self.unit * 10.0**decade
            _, residuals, factor = self.solve(ridge)
            parameters = size - ridge * np.sum(factor.forward(probes.copy()) ** 2)
            crowding = CROWDING_COST * (parameters / self.n_rows) ** 2
            freedom = self.n_rows - (1 + crowding) * parameters
            error = residuals.sum() if same_units else np.exp(np.log(residuals + 1e-300).mean())
            return error / freedom**2 if freedom > 0 else np.inf

        def descend(decade: int) -> int:
            step = -1 if score(decade - 1) < score(decade) else 1
            while score(decade + step) < score(decade):
                decade += step
            return decade

        best = descend(next((d for d in range(-2, HIGHEST) if score(d) < np.inf), HIGHEST))
        # A target that lies along a very weak direction shows only past a long plateau.
        for decade in range(LOWEST - 1, lowest, -3):
            if score(decade) < 0.9 * score(best):
                best = descend(decade)
        low, middle, high = score(best - 1), score(best), score(best + 1)
        curvature = low - 2 * middle + high
        between = (low - high) / (2 * curvature) if 0 < curvature < np.inf else 0
        return float(self.unit * 10.0 ** (best + between))
