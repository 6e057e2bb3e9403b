"""nmf: X ≈ AW with both non-negative (Kasun et al., equations 9 to 11). A is never kept."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from streamelm.backends.base import Backend, DeviceArray, Projection
from streamelm.backends.standardizer import Affine, Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.source import RowFormat
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.engine.sums import Sums
from streamelm.engine.tasks import MapStep
from streamelm.errors import UsageError
from streamelm.matrices import Matrix, symmetric
from streamelm.methods.base import Passes
from streamelm.methods.chains import Chain
from streamelm.methods.iterative import Descent, IterativeMethod, IterativeSettings, with_sample_svd
from streamelm.model.state import FitState, Model
from streamelm.options import OPTIONS, Option
from streamelm.stats.moments import root_mean_square

FIT_SWEEPS, FIT_TOLERANCE = 50, 1e-3  # of the coordinate descent, for either factor
MULTIPLICATIVE_ROUNDS = 50
ROUNDS_ON_SAMPLE = 40
_TINY = 1e-12


@dataclass(eq=False, repr=False, kw_only=True)
class NMFSettings(IterativeSettings):
    solver: str = "hals"
    project: bool = False

    @classmethod
    def _option(cls, name: str, value: object) -> Option:
        return replace(OPTIONS[name], choices=("hals", "mu")) if name == "solver" else OPTIONS[name]


def _multiplied(
    values: DeviceArray, gram: DeviceArray, cross: DeviceArray, rounds: int
) -> DeviceArray:
    """Lee and Seung's multiplicative update (equation 10), for rows of either factor."""
    for _ in range(rounds):
        values = values * cross / (values @ gram + _TINY)
    return values


def _cost(rows: RowFormat, count: int) -> Cost:
    cells = count * rows.n_features
    return Cost(
        flops_per_row=4 * count * rows.cells + 200 * count**2,
        cells_per_row=rows.cells + 4 * count,
        sums_bytes=8 * (count + 48) * rows.n_features,
        task_bytes=4 * cells,
        shared_bytes=32 * cells,
        solve_bytes=32 * cells,
    )


@dataclass(eq=False)
class FactorSums(Sums, kind="factor sums"):
    gram: np.ndarray  # AᵀA, upper triangle
    cross: np.ndarray  # AᵀX


@dataclass(frozen=True, eq=False)
class NMFStep:
    """Solves a block's codes. It is the step of a pass, and the map step of `transform`."""

    standardizer: Standardizer
    parts: np.ndarray  # W, for the standardised rows, with rows of length 1 or 0
    is_multiplicative: bool = False
    gain: float = 1.0  # from the standardised rows' units to the scaled data's

    @property
    def width(self) -> int:
        return len(self.parts)

    def cost(self, rows: RowFormat) -> Cost:
        return _cost(rows, self.width)

    def _solver(self, backend: Backend, sweeps: int, tolerance: float) -> Projection:
        project = backend.projection(Affine(self.parts.T, 1.0, np.zeros(self.width)))
        gram = self.parts @ self.parts.T
        if not self.is_multiplicative:
            solve = backend.nonnegative_solver(gram, sweeps, tolerance)
            return lambda block: solve(project(block))
        matrix = backend.put(gram)

        def update(block: DeviceArray) -> DeviceArray:
            cross = np.maximum(project(block), 0)
            return _multiplied(cross, matrix, cross, MULTIPLICATIVE_ROUNDS)

        return update

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> FactorSums:
        solve = self._solver(backend, FIT_SWEEPS, FIT_TOLERANCE)
        plain = Standardizer.identity(self.width)
        products = backend.products(*self.parts.shape)
        for batch in batches:
            x = backend.block(batch.values, self.standardizer)
            products.add(backend.block(solve(x), plain), x)
        products.finish()
        return FactorSums(products.gram, products.cross)

    def bind(self, backend: Backend) -> Callable[[Matrix], np.ndarray]:
        solve = self._solver(backend, 2000, 1e-11 if backend.dtype == np.float64 else 1e-5)
        return lambda values: backend.get(
            solve(backend.block(values, self.standardizer)) * self.gain
        )


def _normalised(parts: np.ndarray) -> np.ndarray:
    return parts / np.maximum(np.linalg.norm(parts, axis=1, keepdims=True), _TINY)


def _unit_mean_square(state: FitState) -> tuple[Standardizer, float]:
    """A standardizer that makes the mean square 1, and the scaled data's size after it."""
    mean, scale = state.scaling
    unit = root_mean_square(np.hypot(state.moments.std, state.moments.mean - mean)) or 1.0
    return Standardizer(mean, np.full(len(mean), unit)), float(unit / scale[0])


class NMF(IterativeMethod):
    Settings = NMFSettings
    settings: NMFSettings
    auto_scale = "none"

    def cost(self, data: Dataset) -> Cost:
        if self.settings.scale not in ("auto", "none", "minmax"):
            raise UsageError(
                f"`--scale {self.settings.scale}` makes values negative; nmf takes none or minmax."
            )
        return with_sample_svd(_cost(data.format, self.count(data)), data)

    def _nndsvd(self, sample: Matrix, standardizer: Standardizer, count: int) -> np.ndarray:
        """The heavier sign of each singular vector (Boutsidis and Gallopoulos 2008)."""
        from streamelm.linalg.eigen import randomized_svd

        rng, width = np.random.default_rng(self.settings.random_state), sample.shape[1]
        scores, directions = randomized_svd(
            sample, standardizer.shift, standardizer.unit, count, rng
        )
        positive, negative = (
            np.linalg.norm(np.maximum(sign * scores, 0), axis=0)
            * np.linalg.norm(np.maximum(sign * directions, 0), axis=0)
            for sign in (1, -1)
        )
        parts = 0.01 * rng.random((count, width)) / np.sqrt(width)
        parts[: len(positive)] += np.maximum(
            directions * np.where(positive >= negative, 1, -1), 0
        ).T
        return _normalised(parts)

    def _descend(
        self,
        parts: np.ndarray,
        standardizer: Standardizer,
        passes: Passes,
        squares: float,
        should_continue: Callable[[float], bool],
    ) -> tuple[np.ndarray, float]:
        """Alternating least squares, with the extrapolation of Ang and Gillis (2019) for hals."""
        from streamelm.backends.kernels.nonnegative import NonnegativeSolver

        is_multiplicative = self.settings.solver == "mu"
        cost = _cost(passes.data.format, len(parts))
        trial = parts
        best = np.inf
        momentum = 0.0 if is_multiplicative else 0.5
        while True:
            sums = passes.sum(
                NMFStep(standardizer, trial, is_multiplicative), cost, label="Factoring"
            )
            gram, cross = symmetric(sums.gram), np.maximum(sums.cross.T, 0)
            if is_multiplicative:
                solved = _multiplied(trial.T, gram, cross, 10)
            else:
                solved = NonnegativeSolver(gram, FIT_SWEEPS, FIT_TOLERANCE)(cross, trial.T)
            loss = max(0.0, squares - np.sum(solved * (2 * cross - solved @ gram)))
            solved = _normalised(np.where(solved.any(0), solved, trial.T).T)  # an unused part stays
            if loss > best and trial is not parts:  # too far: step again from the last good parts
                trial = parts
                momentum /= 2
                loss = np.inf
            else:
                is_extrapolated = momentum and best < np.inf
                trial = (
                    _normalised(np.maximum(solved + momentum * (solved - parts), 0))
                    if is_extrapolated
                    else solved
                )
                parts, best = solved, loss
                momentum = min(1.0, 1.1 * momentum)
            if not should_continue(loss):
                return parts, best

    def iterate(self, state: FitState, descent: Descent) -> tuple[dict[str, Matrix], float]:
        passes = descent.passes
        sample = passes.sample(self)
        standardizer, size = _unit_mean_square(state)
        parts = self._nndsvd(sample.values, standardizer, self.count(passes.data))
        if len(sample.rows) < state.n_rows / 2:  # rounds on the sample cost a fraction of a pass
            rounds = iter(range(ROUNDS_ON_SAMPLE - 1, -1, -1))
            bound = (
                1e3 * len(sample.rows) * state.n_features
            )  # any constant above its squares will do
            parts, _ = self._descend(
                parts, standardizer, passes.over(sample.values), bound, lambda _: next(rounds) > 0
            )
        del sample
        squares = float(state.n_rows * state.n_features)
        parts, loss = self._descend(
            parts,
            standardizer,
            passes,
            squares,
            lambda loss: descent.should_continue(loss / squares),
        )
        return {"components": parts}, loss * size**2

    def transform(self, model: Model) -> MapStep:
        if self.settings.project:
            return super().transform(model)
        standardizer, size = _unit_mean_square(model)
        return NMFStep(standardizer, np.asarray(model.solution.projection), gain=size)

    def inverse(self, model: Model) -> MapStep:
        if self.settings.project:
            return super().inverse(model)
        return Chain.back(model, np.asarray(model.solution.projection))
