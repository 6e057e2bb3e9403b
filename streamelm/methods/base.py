"""A method is a description: what it costs, freezes, adds up and solves. `jobs.fit` drives it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from streamelm.backends.base import Backend
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.steps import Batch
from streamelm.engine.plan import Cost
from streamelm.engine.sums import Sums, add
from streamelm.engine.tasks import MapStep, SumStep
from streamelm.errors import UsageError
from streamelm.matrices import Matrix, dense
from streamelm.methods.chains import Chain, Composed
from streamelm.methods.registry import METHODS, Trait
from streamelm.model.layers import Layer
from streamelm.model.state import FitContext, FitState, Model, Solution
from streamelm.settings import SOLVE_SETTINGS, MethodSettings
from streamelm.stats.diagnostics import has_mixed_units, has_outliers
from streamelm.stats.moments import ColumnSums, Moments
from streamelm.stats.products import Statistics


class Sample(NamedTuple):
    """Some rows, and the best moments that are known so far: theirs, or those of all rows."""

    batch: Batch
    moments: Moments


class Passes(Protocol):
    """What the driver does for a method that needs more than its one pass."""

    @property
    def data(self) -> Dataset: ...

    @property
    def cores(self) -> int: ...

    @property
    def precision(self) -> str: ...

    def sum[S: Sums](
        self, step: SumStep[S], cost: Cost, *, label: str, precision: str | None = None
    ) -> S: ...

    def fits(self, cost: Cost) -> bool:
        """Whether the budget allows it."""

    def sample(self, method: Method) -> Batch: ...

    def fit(self, method: Method, data: Dataset) -> FitState: ...

    def over(self, rows: Matrix) -> Passes:
        """For passes over rows in memory, which are not counted or reported."""

    def report(self, text: str) -> None: ...


@dataclass(frozen=True)
class MomentsStep:
    standardizer: Standardizer

    def __call__(self, batches: Iterable[Batch], backend: Backend) -> Statistics | None:
        columns = None
        for batch in batches:
            columns = add(
                columns, ColumnSums.of(backend.block(batch.values, self.standardizer), batch.rows)
            )
        if columns is None:
            return None
        return Statistics(columns)


def moments_cost(data: Dataset, solve_bytes: int = 0) -> Cost:
    cells = data.format.cells
    return Cost(
        flops_per_row=cells,
        cells_per_row=cells,
        sums_bytes=32 * data.n_features,
        solve_bytes=solve_bytes,
    )


class Method(ABC):
    """Only `cost` and `solve` are required. With the defaults, the pass adds up column moments."""

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    solve_settings: ClassVar[tuple[str, ...]] = SOLVE_SETTINGS  # that `refit` may change
    auto_scale = "auto"  # what that setting means here; "auto" itself looks at the units
    loadings_key: ClassVar[str | None] = None  # in AnnData's varm, if scanpy has a name for them
    sample_spread = 1  # its sample comes in so many times the usual runs, each that much shorter
    settings: Any  # each method narrows it to its `Settings`

    def __init__(self, name: str, settings: MethodSettings) -> None:
        self.name, self.settings = name, settings

    def has(self, trait: Trait) -> bool:
        return trait in METHODS[self.name].traits

    @property
    def centres(self) -> bool:
        """Whether it takes each column's mean off."""
        scale = self.auto_scale if self.settings.scale == "auto" else self.settings.scale
        return scale not in ("none", "minmax")

    def with_settings(self, **changes: Any) -> Self:
        return type(self)(self.name, replace(self.settings, **changes))

    # Before the pass

    def select_solver(
        self, data: Dataset, fits: Callable[[Cost], bool], *, is_partial: bool
    ) -> Method:
        """The form of this method that suits the data's shape and the budget, and any rows to come."""
        return self

    @abstractmethod
    def cost(self, data: Dataset) -> Cost:
        """What a pass and the solve take. Refuses settings that do not suit this shape."""

    def least_passes(self, data: Dataset) -> int:
        return 1

    def scale_for(self, moments: Moments, *, is_grid: bool) -> str:
        scale = self.auto_scale if self.settings.scale == "auto" else self.settings.scale
        return resolved_scale(scale, moments, is_grid=is_grid)

    def prepare(self, scale: str, sample: Sample, passes: Passes) -> FitContext:
        """Whatever is frozen for all passes, and for all rows that are added later."""
        return FitContext(scale, sample.moments)

    # The pass

    def step(
        self, context: FitContext, origin: Standardizer, sample: Batch, data: Dataset
    ) -> SumStep[Statistics]:
        """What to add up. `origin` lies near the centre of these rows, of which `sample` has some."""
        return MomentsStep(origin)

    def needs_double(self, sample: Sample, unit: np.ndarray, state: FitState | None) -> bool:
        """Asked before the pass, with no `state`, and again after it. A yes then repeats it."""
        return has_outliers(sample.moments, sample.batch.values, unit)

    def finish(self, state: FitState, passes: Passes) -> FitState:
        """After the pass. A method that iterates does so here."""
        return state

    # The solve

    @abstractmethod
    def solve(self, state: FitState) -> Solution: ...

    def resize(self, state: FitState) -> FitState:
        """`state` with this method's settings, and no more nodes than those ask for."""
        return state.replace(settings=self.settings)

    def refit_defaults(self, state: FitState, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that go with these changes in a `refit`, unless they are given too."""
        return {}

    def remarks(self, model: Model) -> list[str]:
        """What the user should know of this solution."""
        return []

    def in_order(self, model: Model, count: int) -> Solution | None:
        """With at least `count` components, the first of which are what a smaller L would give."""
        return None if model.solution.shares is None else model.solution

    def shared_fit(self, data: Dataset, largest: int) -> Method | None:
        """In a comparison: the method whose one fit `from_shared` can make this one's from."""
        return None

    def from_shared(self, state: FitState) -> FitState | None:
        return self.resize(state)

    def encoder(self, state: FitState) -> Layer | None:
        return state.context.encoder

    # Applying the model. Each is called only if the registry gives the method that trait.

    def transform(self, model: Model) -> MapStep:
        solution = model.solution
        weights = solution.projection.T
        layer = Layer(
            solution.mean, solution.scale, weights, gain=1.0, bias=np.zeros(weights.shape[1])
        )
        return Chain.of(model.standardizer, layer)

    def inverse(self, model: Model) -> MapStep:
        """The shortest rows whose transform is nearest to the codes."""
        from streamelm.linalg.least_squares import pseudo_inverse

        return Chain.back(
            model, pseudo_inverse(dense(model.solution.projection).astype(float, copy=False))
        )

    def round_trip(self, model: Model) -> MapStep:
        """The rows as their codes give them back."""
        return Composed(self.transform(model), self.inverse(model))

    def decoder(self, model: Model) -> MapStep | None:
        """From rows to the output of the model's own decoder, if it has one."""
        return None

    def reconstruct(self, model: Model) -> MapStep:
        return self.decoder(model) or self.round_trip(model)

    def predict(self, model: Model) -> MapStep:
        raise NotImplementedError

    def scores(self, model: Model) -> MapStep:
        raise NotImplementedError


def resolved_scale(scale: str, moments: Moments, *, is_grid: bool) -> str:
    """With auto decided: one scale for all columns, unless their units differ."""
    if scale != "auto":
        return scale
    return "feature" if has_mixed_units(moments, is_grid=is_grid) else "global"


def hidden_nodes(state: FitState) -> int:
    assert state.context.encoder
    return len(state.context.encoder.bias)


def too_few_nodes(state: FitState, flag: str) -> UsageError:
    return UsageError(
        f"The model has {hidden_nodes(state)} nodes; a larger `{flag}` needs a new fit."
    )


def with_first_nodes(
    state: FitState, settings: MethodSettings, count: int, *, flag: str = "--L"
) -> FitState:
    """With the first `count` nodes of its encoder. `flag` is the option that asked for so many."""
    encoder = state.context.encoder
    assert encoder
    if count > len(encoder.bias):
        raise too_few_nodes(state, flag)
    products: Any = state.sums.products
    return state.replace(
        settings=settings,
        context=replace(state.context, encoder=encoder.first_nodes(count)),
        sums=Statistics(state.sums.columns, products.first_nodes(count)),
    )


def check_orthonormal(count: int, n_features: int) -> None:
    if count > n_features:
        raise UsageError(
            f"`--orthonormal` needs L of at most the {n_features} columns, not {count}."
        )
