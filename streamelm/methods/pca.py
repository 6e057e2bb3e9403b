"""pca: from XᵀX in one pass where that fits, and otherwise by iterating the linear sketch."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamelm.compute.blas import Arithmetic
from streamelm.compute.frame import Frame
from streamelm.engine.engine import Engine
from streamelm.engine.plan import Cost
from streamelm.engine.reading import Batch
from streamelm.engine.sums import Sums, add_into
from streamelm.errors import StreamelmError, UsageError
from streamelm.io.source import Source
from streamelm.methods.base import Method, MomentsOnly, components_for
from streamelm.methods.covariance import FEW_ROWS, Covariance, sketch_cost, spare_width
from streamelm.methods.figures import error_figures
from streamelm.model import Basis, Model, Tally
from streamelm.scaling import column_sums

ALWAYS_GRAM = 4096  # columns; above it, sparse data and few rows go faster by the sketch
SMALL_VARIANCE = 1e-6  # of the total: single precision cannot resolve less
NULL_VARIANCE, NULL_VARIANCE_IN_DOUBLE = 1e-7, 1e-12


@dataclass(frozen=True)
class GramStep:
    frame: Frame

    def __call__(self, batches: Iterable[Batch], arithmetic: Arithmetic) -> Sums:
        products = arithmetic.products(len(self.frame.shift))
        sums: Sums = {}
        for batch in batches:
            x = arithmetic.block(batch.values, self.frame)
            products.add(x)
            add_into(sums, column_sums(x, batch.rows))
        return sums | products.sums()


class PCA(Method):
    name = "pca"
    auto_scale = "center"
    follows_drift = False
    _is_sketched = False

    def _count(self, rows: int, width: int) -> int:
        """For a share of the variance, all."""
        is_share = isinstance(self.settings.n_components, float)
        return min(rows, width) if is_share else components_for(self.settings, rows, width)

    def _first_wanted(self, source: Source) -> int:
        """For a share of the variance, a first guess."""
        count = self._count(source.rows, source.width)
        return min(100, count) if isinstance(self.settings.n_components, float) else count

    def cost(self, source: Source) -> Cost:
        width, count = source.width, self._count(source.rows, source.width)
        if self._is_sketched:
            return sketch_cost(source, spare_width(self._first_wanted(source), width))
        solve_bytes = 8 * width * (2 * width + 4 * count)
        return Cost(width**2, width, 8 * (width + 48) ** 2, solve_bytes=solve_bytes)

    def suited_to(self, source: Source, engine: Engine) -> Method:
        is_worth_it = source.width <= ALWAYS_GRAM or not (
            source.is_sparse or source.rows <= FEW_ROWS
        )
        if is_worth_it and engine.fits(source, self.cost(source)):
            return self
        sketched = PCA(self.settings)
        sketched._is_sketched, sketched.passes = True, 2
        return sketched

    def step(self, basis: Basis, source: Source) -> GramStep:
        return GramStep(basis.frame)

    def needs_double(self, tally: Tally) -> bool:
        from streamelm.compute.solvers import rank_of

        if super().needs_double(tally) or isinstance(self.settings.n_components, float):
            return super().needs_double(tally)
        matrix = Covariance.of(tally).matrix()
        wanted = min(
            self._count(tally.rows, len(matrix)), tally.rows - 1, tally.moments.varies.sum()
        )
        # The pivots of a Cholesky factor follow the eigenvalues, and cost far less. Some of the
        # columns usually show enough large ones.
        floor, step = SMALL_VARIANCE * np.trace(matrix), max(1, len(matrix) // (4 * wanted + 1))
        return all(rank_of(part, floor) < wanted for part in (matrix[::step, ::step], matrix))

    def fit(self, source: Source, engine: Engine) -> Tally:
        if not self._is_sketched:
            return super().fit(source, engine)
        tally, wanted = MomentsOnly(self).fit(source, engine), self._first_wanted(source)
        covariance, share = Covariance.of(tally), self.settings.n_components
        is_double, most = engine.settings.precision == "double", min(source.rows, source.width)
        while True:
            rng = np.random.default_rng(self.settings.random_state)
            if covariance.can_hold(source, engine, wanted):
                found, is_double = covariance.by_held_rows(source, engine, wanted, rng), True
            else:
                found = covariance.by_sketches(
                    source, engine, wanted, rng, np.float64 if is_double else np.float32
                )
            if not is_double and (
                found is None or found[0][-1] < SMALL_VARIANCE * covariance.total
            ):
                is_double = True
            elif found is None:
                raise StreamelmError(
                    "The variances did not converge; try a larger --L, or enough --memory for XᵀX."
                )
            elif (
                isinstance(share, float)
                and found[0].sum() < share * covariance.total
                and wanted < most
            ):
                wanted = min(2 * wanted, most)
            else:
                basis = dataclasses.replace(
                    tally.basis, arrays={"values": found[0], "vectors": found[1]}
                )
                return dataclasses.replace(
                    tally, basis=basis, is_additive=False, is_double=is_double
                )

    def resized(self, tally: Tally) -> Tally:
        held, wanted = tally.basis.arrays.get("values"), self.settings.n_components
        if held is not None and (
            held.sum() < wanted * Covariance.of(tally).total
            if isinstance(wanted, float)
            else (wanted or 0) > len(held)
        ):
            raise UsageError(f"The model has {len(held)} components; more need a new fit.")
        return tally

    def smaller(self, model: Model, size: int) -> Model:
        covariance = Covariance.of(model.tally)
        explained = model.tally.rows * covariance.total * model.arrays["shares"][:size].sum()
        arrays = model.arrays | {"components": model.arrays["components"][:size]}
        return Model(model.tally, arrays, error_figures(model.tally, explained, covariance.size))

    def solve(self, tally: Tally) -> Model:
        from streamelm.compute.eigen import leading, with_sign_rule

        covariance = Covariance.of(tally)
        frozen, total, rows = tally.basis.arrays, covariance.total, tally.rows
        count = self._count(rows, tally.layout.width)
        values, vectors = (
            (frozen["values"], frozen["vectors"]) if frozen else leading(covariance.matrix(), count)
        )
        if isinstance(share := self.settings.n_components, float):
            count = min(
                len(values), int(np.searchsorted(np.cumsum(values), share * total, "right")) + 1
            )
        values, components = values[:count], with_sign_rule(vectors[:count])
        # Rounding is relative to the columns that a direction draws on, down to the solver's own.
        drawn_on = (np.abs(components) @ np.sqrt(covariance.diagonal)) ** 2
        share_lost = NULL_VARIANCE_IN_DOUBLE if tally.is_double else NULL_VARIANCE
        is_real = values > np.maximum(share_lost * drawn_on, 10 * np.finfo(float).eps * values[0])
        size = covariance.size
        deviations = size * np.sqrt(values * rows / max(1, rows - 1))
        if self.settings.whiten:  # a direction with no variance stays at 0
            components *= np.divide(1, deviations, out=np.zeros(count), where=is_real)[:, None]
        mean, scale = tally.moments.scaling(tally.basis.scale)
        with np.errstate(over="ignore"):
            arrays = {
                "components": components,
                "mean": mean,
                "scale": scale,
                "variances": deviations**2,
            }
        arrays["shares"] = values / (total or 1)
        figures = error_figures(tally, rows * values.sum(), size)
        return Model(tally, arrays, figures | {"L": count, "rank": int(is_real.sum())})
