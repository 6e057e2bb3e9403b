"""Ridge regression on a Gram matrix that may be too large to copy, and the choice of its ridge."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from streamelm.compute.solvers import symmetric

PANEL = 1024
PROBES = 64  # random vectors that estimate a trace
# Cross-validation's formula takes all rows to weigh alike. Where they do not, it would choose to fit
# the noise as the parameters come near the rows in number, so there each is made to cost this more.
CROWDING_COST = 0.7


class Gram(NamedTuple):
    """upper + left @ rightᵀ, where only the upper triangle of `upper` has meaning."""

    upper: np.ndarray
    left: np.ndarray
    right: np.ndarray


class Factor:
    """The Cholesky factor of gram + ridge × I. It is kept in the unused triangle of `gram.upper`."""

    def __init__(self, gram: Gram, ridge: float) -> None:
        self._matrix = matrix = gram.upper
        self._diagonal: list[tuple[slice, np.ndarray]] = []
        for start in range(0, len(matrix), PANEL):
            own, done = slice(start, start + PANEL), slice(start)
            panel = gram.right[own] @ gram.left[start:].T
            size = len(panel)
            panel[:, :size] += symmetric(matrix[own, own]) + ridge * np.eye(size)
            panel[:, size:] += matrix[own, own.stop :]
            if start:
                panel -= matrix[own, done] @ matrix[start:, done].T
            lower = np.linalg.cholesky(panel[:, :size])
            inverse = scipy.linalg.lapack.dtrtri(lower, lower=True)[0]
            self._diagonal.append((own, inverse))
            np.matmul(panel[:, size:].T, inverse.T, out=matrix[own.stop :, own])

    def half_solve(self, targets: np.ndarray) -> np.ndarray:
        result = np.array(targets, float)
        for own, inverse in self._diagonal:
            result[own] = inverse @ (
                result[own] - self._matrix[own, : own.start] @ result[: own.start]
            )
        return result

    def solve(self, targets: np.ndarray) -> np.ndarray:
        result = self.half_solve(targets)
        for own, inverse in reversed(self._diagonal):
            result[own] = inverse.T @ (
                result[own] - self._matrix[own.stop :, own].T @ result[own.stop :]
            )
        return result


class Ridge(NamedTuple):
    """Equation 4, with HᵀH and HᵀT; or if `is_dual`, equation 5, with HHᵀ and T."""

    gram: Gram
    targets: np.ndarray
    target_squares: np.ndarray
    rows: float
    unit: float  # the mean variance of a node × the rows: what a ridge is measured against
    is_dual: bool = False

    def solve(self, ridge: float) -> tuple[np.ndarray, np.ndarray, Factor]:
        """The solution, and each target's sum of squared residuals."""
        while True:
            try:
                factor = Factor(self.gram, ridge)
                break
            except np.linalg.LinAlgError:  # the ridge is lost in the rounding of the sums
                ridge = max(10 * ridge, 1e-12 * self.unit, np.finfo(float).tiny)
        solution = factor.solve(self.targets)
        length = np.sum(solution**2, 0)
        if self.is_dual:
            return solution, ridge**2 * length, factor
        residual = self.target_squares - np.sum(solution * self.targets, 0) - ridge * length
        return solution, np.maximum(residual, 0), factor

    def best_ridge(self, *, share_units: bool) -> float:
        """The ridge with the least generalised cross-validation error, found decade by decade.

        Unless the targets share their units, each counts by its relative change.
        """
        size, scores = len(self.targets), {}
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (size, PROBES))
        probes = np.eye(size) if size <= 4 * PROBES else signs / np.sqrt(PROBES)

        def score(decade: int) -> float:
            if not -7 <= decade <= 4:
                return np.inf
            if decade not in scores:
                ridge = self.unit * 10.0**decade
                _, residual, factor = self.solve(ridge)
                parameters = size - ridge * np.sum(factor.half_solve(probes) ** 2)
                crowding = CROWDING_COST * (parameters / self.rows) ** 2
                freedom = self.rows - (1 + crowding) * parameters
                error = residual.sum() if share_units else np.exp(np.log(residual + 1e-300).mean())
                scores[decade] = error / freedom**2 if freedom > 0 else np.inf
            return scores[decade]

        best = -2
        while score(best) == np.inf and best < 4:
            best += 1
        step = -1 if score(best - 1) < score(best) else 1
        while score(best + step) < score(best):
            best += step
        low, middle, high = score(best - 1), score(best), score(best + 1)
        curvature = low - 2 * middle + high
        between = (low - high) / (2 * curvature) if 0 < curvature < np.inf else 0
        return float(self.unit * 10.0 ** (best + between))
