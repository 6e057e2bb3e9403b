"""pca: from XᵀX in one pass, or for wide data from XXᵀ or by iterating a linear sketch."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost, row_seconds
from streamelm.engine.sums import add
from streamelm.engine.tasks import SumStep
from streamelm.errors import StreamelmError, UsageError
from streamelm.methods.base import Method, MomentsStep, Passes, Sample
from streamelm.methods.covariance import FEW_ROWS, Covariance, sketch_cost, sketch_width
from streamelm.methods.principal import PrincipalSettings, principal_solution, wanted_fraction
from streamelm.model.state import FitContext, FitState, Solution
from streamelm.options import OPTIONS, Option
from streamelm.stats.diagnostics import has_weak_directions
from streamelm.stats.moments import ColumnSums
from streamelm.stats.products import CrossProducts, Statistics

ALWAYS_GRAM = 4096  # columns; above it, the solver goes by the predicted time
USUAL_PASSES = 5  # of the iterated solver, on dense rows
EIGEN_SECONDS = 1e-11  # times d³, for the leading eigenvectors of XᵀX on one core
SMALL_VARIANCE = 1e-6  # of the total: single precision cannot resolve less
NULL_VARIANCE, NULL_VARIANCE_IN_DOUBLE = 1e-7, 1e-12


@dataclass(eq=False, repr=False)
class PCASettings(PrincipalSettings):
    n_components: int | float | None = None  # None: 100, or as many as the data has
    _: KW_ONLY
    solver: str = "auto"

    @classmethod
    def _option(cls, name: str, value: object) -> Option:
        if name == "solver":
            return replace(OPTIONS[name], choices=("auto", "gram"))
        return super()._option(name, value)


@dataclass(frozen=True)
class GramStep:
    standardizer: Standardizer

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> Statistics | None:
        products, columns = None, None
        for batch in batches:
            x = backend.block(batch.values, self.standardizer)
            products = products or backend.gram(len(self.standardizer.shift), batch.values.dtype)
            products.add(x)
            columns = add(columns, ColumnSums.of(x, batch.rows))
        if products is None or columns is None:
            return None
        return Statistics(
            columns, CrossProducts.of(products, backend, self.standardizer, columns.n_rows)
        )


class PCA(Method):
    Settings = PCASettings
    settings: PCASettings
    auto_scale = "center"
    loadings_key = "PCs"

    @property
    def _fraction(self) -> float | None:
        return wanted_fraction(self.settings)

    def _count(self, n_rows: int, n_features: int) -> int:
        """For a fraction of the variance, all."""
        if self._fraction:
            return min(n_rows, n_features)
        count = int(self.settings.n_components or min(100, n_rows, n_features))
        if count > n_features:
            raise UsageError(f"`--L` can be at most the {n_features} columns, not {count}.")
        return count

    def cost(self, data: Dataset) -> Cost:
        width, count = data.n_features, self._count(data.n_rows, data.n_features)
        return Cost(
            flops_per_row=width**2,
            cells_per_row=width,
            sums_bytes=8 * (width + 48) ** 2,
            task_bytes=8 * width**2 if data.format.is_sparse else 0,
            solve_bytes=8 * width * (2 * width + 4 * count),
        )

    def select_solver(
        self, data: Dataset, fits: Callable[[Cost], bool], *, is_partial: bool
    ) -> Method:
        wide, cost = WidePCA(self.name, self.settings), self.cost(data)
        if self.settings.solver == "gram":
            return self
        if data.n_features <= ALWAYS_GRAM or is_partial:
            return self if fits(cost) else wide
        if data.format.is_sparse or data.n_rows <= FEW_ROWS:
            return wide
        solve_seconds = EIGEN_SECONDS * data.n_features**3
        gram_seconds = data.n_rows * row_seconds(data, cost) + solve_seconds
        wide_seconds = USUAL_PASSES * data.n_rows * row_seconds(data, wide.cost(data))
        # XᵀX is worth some time, since rows can be added to it.
        return self if gram_seconds < 1.5 * wide_seconds and fits(cost) else wide

    def step(
        self, context: FitContext, origin: Standardizer, sample: Batch, data: Dataset
    ) -> SumStep[Statistics]:
        return GramStep(origin)

    def _wanted_rank(self, state: FitState) -> int:
        return min(
            self._count(state.n_rows, state.n_features),
            state.n_rows - 1,
            state.moments.varies.sum(),
        )

    def needs_double(self, sample: Sample, unit: np.ndarray, state: FitState | None) -> bool:
        """Also for variances that are not asked for now, since `refit` may ask for them."""
        from streamelm.linalg.cholesky import numerical_rank

        if super().needs_double(sample, unit, state):
            return True
        if state is None or self._fraction:
            return state is None and has_weak_directions(sample.batch.values, most_columns=64)
        matrix, wanted = Covariance.of(state).matrix(), self._wanted_rank(state)
        floor = SMALL_VARIANCE * np.trace(matrix)
        step = max(1, len(matrix) // (4 * wanted + 1))  # some columns usually show enough
        return all(
            numerical_rank(part, floor) < wanted for part in (matrix[::step, ::step], matrix)
        )

    def resize(self, state: FitState) -> FitState:
        if (held := state.context.frozen.get("values")) is not None:
            total = Covariance.of(state).total
            if (
                held.sum() < self._fraction * total
                if self._fraction
                else (self.settings.n_components or 0) > len(held)
            ):
                raise UsageError(f"The model has {len(held)} components; more need a new fit.")
        elif not self._fraction and (self.settings.n_components or 0) > (
            state.settings.n_components or 100
        ):
            self._check_resolved(state)
        return super().resize(state)

    def _check_resolved(self, state: FitState) -> None:
        """Whether the sums' rounding leaves as many directions as are now wanted."""
        from streamelm.linalg.cholesky import numerical_rank

        products = state.products(CrossProducts)
        if not products.rounded.all(where=state.moments.varies):
            return
        noise = np.sqrt(np.where(products.rounded > 0, products.rounded, np.inf))
        resolved = numerical_rank(
            products.centred_gram() / noise / noise[:, None], 4 * SMALL_VARIANCE
        )
        if resolved < self._wanted_rank(state):
            raise UsageError(
                f"The model's sums resolve only {resolved} components; for more, fit again with "
                "that `--L`, or with `--precision double`."
            )

    def shared_fit(self, data: Dataset, largest: int) -> Method:
        return self.with_settings(
            n_components=min(largest, data.n_features), whiten=False, random_state=0
        )

    def solve(self, state: FitState) -> Solution:
        from streamelm.linalg.eigen import Eigenpairs, graded_eigenpairs

        covariance, frozen = Covariance.of(state), state.context.frozen
        count = self._count(state.n_rows, state.n_features)
        if frozen:
            found = Eigenpairs(*(np.asarray(frozen[name])[:count] for name in Eigenpairs._fields))
        else:
            found = graded_eigenpairs(covariance.matrix(), count)
        # Rounding is relative to the columns that a direction draws on, down to the solver's own.
        lost = NULL_VARIANCE * covariance.rounded + NULL_VARIANCE_IN_DOUBLE * covariance.diagonal
        solvers_own = 10 * np.finfo(float).eps * found.values[0] * (1 if frozen else 1e-12)
        noise = np.maximum((np.abs(found.vectors) @ np.sqrt(lost)) ** 2, solvers_own)
        return principal_solution(state, self.settings, found, noise=noise, size=covariance.size)


class WidePCA(PCA):
    """The first pass gives only the moments, and XᵀX is never formed."""

    def _first_wanted(self, data: Dataset) -> int:
        """For a fraction of the variance, a first guess."""
        count = self._count(data.n_rows, data.n_features)
        return min(100, count) if self._fraction else count

    def cost(self, data: Dataset) -> Cost:
        return sketch_cost(data, sketch_width(self._first_wanted(data), data))

    def least_passes(self, data: Dataset) -> int:
        return 2

    def step(
        self, context: FitContext, origin: Standardizer, sample: Batch, data: Dataset
    ) -> SumStep[Statistics]:
        return MomentsStep(origin)

    def needs_double(self, sample: Sample, unit: np.ndarray, state: FitState | None) -> bool:
        return False

    def finish(self, state: FitState, passes: Passes) -> FitState:
        covariance, data = Covariance.of(state), passes.data
        wanted, most = self._first_wanted(data), min(data.n_rows, data.n_features)
        is_double = passes.precision == "double"
        while True:
            rng = np.random.default_rng(self.settings.random_state)
            if covariance.can_hold_rows(passes, wanted):
                found = covariance.by_held_rows(passes, wanted, rng)
                is_double = True
            else:
                found = covariance.by_sketches(
                    passes,
                    lambda: passes.sample(self).values,
                    wanted,
                    rng,
                    np.float64 if is_double else np.float32,
                )
            if not is_double and (
                found is None or found.values[-1] < SMALL_VARIANCE * covariance.total
            ):
                is_double = True
            elif found is None:
                raise StreamelmError(
                    "The variances did not converge; try a larger `--L`, or enough `--memory` for XᵀX."
                )
            elif (
                self._fraction
                and found.values.sum() < self._fraction * covariance.total
                and wanted < most
            ):
                wanted = min(2 * wanted, most)
            else:
                context = replace(state.context, frozen=found._asdict())
                return state.replace(context=context, is_additive=False, is_double=is_double)
