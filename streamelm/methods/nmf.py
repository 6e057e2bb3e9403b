"""nmf: X ≈ AW with both non-negative (Kasun et al., equations 9 to 11). A is never kept."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamelm.compute.blas import Arithmetic, Block
from streamelm.compute.frame import Affine, Frame
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums
from streamelm.errors import UsageError
from streamelm.io.opening import open_data
from streamelm.io.source import Source
from streamelm.methods.base import output_layer
from streamelm.methods.iterative import IterativeMethod
from streamelm.methods.layers import Chain
from streamelm.model import Model, Tally
from streamelm.scaling import root_mean_square
from streamelm.settings import RunSettings

FIT_SWEEPS, FIT_TOLERANCE = 50, 1e-3  # of the coordinate descent for a block's codes
MULTIPLICATIVE_ROUNDS = 50
ROUNDS_ON_SAMPLE = 40
_TINY = 1e-12


def _multiplied(values: Any, gram: Any, cross: Any, rounds: int) -> Any:
    """Equation 10, for rows of either factor."""
    for _ in range(rounds):
        values = values * cross / (values @ gram + _TINY)
    return values


@dataclass(frozen=True, eq=False)
class Coder:
    """Solves a block's codes. It is the step of a pass, and the map step of `transform`."""

    frame: Frame
    parts: np.ndarray  # W, in the frame, with rows of length 1 or 0
    is_multiplicative: bool = False
    gain: float = 1.0  # from the frame's units to the scaled data's

    @property
    def width(self) -> int:
        return len(self.parts)

    def cost(self, source: Source) -> Cost:
        return _cost(source, self.width)

    def _solver(
        self, arithmetic: Arithmetic, sweeps: int, tolerance: float
    ) -> Callable[[Block], Any]:
        project = arithmetic.projection(Affine(self.parts.T, 1.0, np.zeros(self.width)))
        gram = self.parts @ self.parts.T

        def solve(block: Block) -> Any:
            cross = project(block)
            if not self.is_multiplicative:
                return arithmetic.nonnegative_codes(gram, cross, sweeps, tolerance)
            cross = np.maximum(cross, 0)
            return _multiplied(cross, arithmetic.put(gram), cross, MULTIPLICATIVE_ROUNDS)

        return solve

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        solve, plain = (
            self._solver(arithmetic, FIT_SWEEPS, FIT_TOLERANCE),
            Frame.identity(self.width),
        )
        products = arithmetic.products(*self.parts.shape)
        for batch in batches:
            x = arithmetic.block(batch.values, self.frame)
            products.add(arithmetic.block(solve(x), plain), x)
        return products.sums()

    def bind(self, arithmetic: Arithmetic) -> Callable[[Any], np.ndarray]:
        solve = self._solver(arithmetic, 2000, 1e-11 if arithmetic.dtype == np.float64 else 1e-5)
        return lambda values: arithmetic.get(
            solve(arithmetic.block(values, self.frame)) * self.gain
        )


def _cost(source: Source, count: int) -> Cost:
    cells = count * source.width
    flops = 4 * count * source.row_cells + 200 * count**2
    return Cost(
        flops,
        source.row_cells + 4 * count,
        8 * (count + 48) * source.width,
        4 * cells,
        32 * cells,
        32 * cells,
    )


def _normalised(parts: np.ndarray) -> np.ndarray:
    return parts / np.maximum(np.linalg.norm(parts, axis=1, keepdims=True), _TINY)


class NMF(IterativeMethod):
    name = "nmf"
    auto_scale = "none"

    def cost(self, source: Source) -> Cost:
        if self.settings.scale not in ("auto", "none", "minmax"):
            raise UsageError(
                f"--scale {self.settings.scale} makes values negative; nmf takes none or minmax."
            )
        return _cost(source, self.count(source))

    def guarded(self, source: Source) -> Source:
        source = copy.copy(source)
        source.refuses_negatives = self.settings.scale != "minmax"
        return source

    def _frame(self, tally: Tally) -> tuple[Frame, float]:
        """A frame in which the mean square is 1, and the scaled data's size in it."""
        moments = tally.moments
        mean, scale = moments.scaling(tally.basis.scale)
        unit = root_mean_square(np.hypot(moments.deviation, moments.mean - mean)) or 1.0
        return Frame(mean, np.full(len(mean), unit)), float(unit / scale[0])

    def _first_parts(self, sample: Any, frame: Frame, count: int) -> np.ndarray:
        """The heavier sign of each singular vector (Boutsidis and Gallopoulos's NNDSVD)."""
        from streamelm.compute.eigen import sample_directions

        rng = np.random.default_rng(self.settings.random_state)
        scores, directions = sample_directions(sample, frame.shift, frame.unit, count, rng)
        weights = [
            np.linalg.norm(np.maximum(sign * scores, 0), axis=0)
            * np.linalg.norm(np.maximum(sign * directions, 0), axis=0)
            for sign in (1, -1)
        ]
        parts = 0.01 * rng.random((count, len(frame.shift))) / np.sqrt(len(frame.shift))
        parts[: len(weights[0])] += np.maximum(
            directions * np.where(weights[0] >= weights[1], 1, -1), 0
        ).T
        return _normalised(parts)

    def _descend(
        self,
        parts: np.ndarray,
        frame: Frame,
        source: Source,
        engine: Engine,
        squares: float,
        go_on: Callable[[float], bool],
    ) -> tuple[np.ndarray, float]:
        """Alternating least squares, with the extrapolation of Ang and Gillis (2019) for hals."""
        from streamelm.compute.nonnegative import nonnegative_least_squares
        from streamelm.compute.solvers import symmetric

        is_multiplicative, cost = self.settings.solver == "mu", _cost(source, len(parts))
        trial, best, momentum = parts, np.inf, 0.0 if is_multiplicative else 0.5
        while True:
            sums = engine.sum(
                Coder(frame, trial, is_multiplicative), source, cost, label="Factoring"
            )
            gram, cross = symmetric(sums["gram"]), np.maximum(sums["cross"].T, 0)
            if is_multiplicative:
                solved = _multiplied(trial.T, gram, cross, 10)
            else:
                solved = nonnegative_least_squares(gram, cross, 50, FIT_TOLERANCE, trial.T)
            loss = max(0.0, squares - np.sum(solved * (2 * cross - solved @ gram)))
            solved = _normalised(np.where(solved.any(0), solved, trial.T).T)  # an unused part stays
            if loss > best and trial is not parts:  # too far: step again from the last good parts
                trial, momentum = parts, momentum / 2
                if go_on(np.inf):
                    continue
                return parts, best
            trial = (
                _normalised(np.maximum(solved + momentum * (solved - parts), 0))
                if momentum and best < np.inf
                else solved
            )
            parts, best, momentum = solved, loss, min(1.0, 1.1 * momentum)
            if not go_on(loss):
                return parts, best

    def iterate(
        self, tally: Tally, sample: Batch, source: Source, engine: Engine
    ) -> tuple[dict[str, Any], float]:
        (frame, size), count = self._frame(tally), self.count(source)
        parts = self._first_parts(sample.values, frame, count)
        if len(sample.rows) < tally.rows / 2:  # rounds on the sample cost a fraction of a pass
            rounds = iter(range(ROUNDS_ON_SAMPLE - 1, -1, -1))
            here = Engine(
                RunSettings(
                    precision=engine.settings.precision, workers=engine.cores, progress=False
                )
            )
            squares = (
                1e3 * len(sample.rows) * source.width
            )  # any constant above the true one will do
            parts, _ = self._descend(
                parts, frame, open_data(sample.values), here, squares, lambda _: next(rounds) > 0
            )
        squares = float(tally.rows * source.width)
        parts, loss = self._descend(
            parts, frame, source, engine, squares, lambda loss: self.goes_on(loss / squares, engine)
        )
        return {"components": parts}, loss * size**2

    def transform(self, model: Model) -> Any:
        if self.settings.project:
            return super().transform(model)
        frame, size = self._frame(model.tally)
        return Coder(frame, model.arrays["components"], gain=size)

    def inverse(self, model: Model) -> Any:
        if self.settings.project:
            return super().inverse(model)
        parts = model.arrays["components"]
        return Chain.of(Frame.identity(len(parts)), output_layer(model, parts))
