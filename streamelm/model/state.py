"""A fit before its solve, and the model that the solve makes of it."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from streamelm.backends.standardizer import Standardizer
from streamelm.data.locations import Location
from streamelm.data.schema import Schema
from streamelm.engine.sums import Sums
from streamelm.errors import StreamelmError
from streamelm.matrices import Matrix
from streamelm.model.holdings import Holding, place_at
from streamelm.model.layers import Layer
from streamelm.preprocess.base import Fitted
from streamelm.preprocess.pipeline import kept_by
from streamelm.records import Record
from streamelm.settings import MethodSettings
from streamelm.stats.moments import Moments, Scaling
from streamelm.stats.products import Statistics


@dataclass(frozen=True, eq=False)
class FitContext(Record, kind="context"):
    """What is frozen before a pass. Sums can be joined when their `encoder` and `frozen` agree."""

    scale: str  # with auto decided
    sample: Moments  # that the encoder was scaled by
    encoder: Layer | None = None
    frozen: dict[str, Matrix] = field(default_factory=dict)  # a method's own, fixed or iterated


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution(Record, kind="solution"):
    """The weights. A method leaves None in those that it does not have."""

    mean: np.ndarray
    scale: np.ndarray
    components: Matrix | None = None
    beta: np.ndarray | None = None
    intercept: np.ndarray | None = None
    target_mean: np.ndarray | None = None
    variances: np.ndarray | None = None
    shares: np.ndarray | None = None  # each component's fraction of the variance
    metrics: dict[str, Any] = field(default_factory=dict)  # plain values, for the summary

    @property
    def projection(self) -> Matrix:
        """The components of a method that has them."""
        assert self.components is not None
        return self.components


@dataclass(frozen=True, eq=False, kw_only=True)
class FitState:
    """All that is known of the data. A model can be solved from it alone, and it never changes."""

    method: str
    settings: MethodSettings
    schema: Schema  # of the input
    context: FitContext
    sums: Statistics
    missing_columns: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    steps: tuple[Fitted, ...] = ()  # of `preprocess`, for the columns that are not missing
    holdings: tuple[Holding, ...] = ()
    classes: np.ndarray | None = None  # sorted
    is_double: bool = False  # whether the rows needed double precision, or it was asked for
    is_additive: bool = True  # false where the context was iterated to suit these rows alone
    notes: tuple[str, ...] = ()  # for the user, from the last rows that were added
    reducer: Model | None = None  # stands in front of the method

    def replace(self, **changes: Any) -> FitState:
        """Always an unsolved state, since a solution would not follow the changes."""
        return FitState(
            **{each.name: getattr(self, each.name) for each in fields(FitState)} | changes
        )

    def with_notes(self, *notes: str | None) -> FitState:
        return self.replace(notes=(*self.notes, *filter(None, notes)))

    def solved(self, solution: Solution) -> Model:
        return Model(**vars(self.replace()), solution=solution)

    def products[P: Sums](self, kind: type[P]) -> P:
        """The method's own sums, as the type that it knows them to be."""
        assert isinstance(self.sums.products, kind)
        return self.sums.products

    def check_not_fitted_on(self, location: Location) -> None:
        """Before the model is written there."""
        if place_at(location, self.schema.array) in {holding.place for holding in self.holdings}:
            raise StreamelmError(f"{location} is an input of this model; choose another path.")

    @property
    def n_rows(self) -> int:
        return self.sums.columns.n_rows

    @property
    def n_features(self) -> int:
        """That the method sees."""
        return len(self.sums.columns.total)

    @property
    def kept_columns(self) -> np.ndarray:
        """The numbers of the input's columns that the method sees."""
        n_features = self.n_features if self.reducer else self.schema.n_features
        return kept_by(self.steps, np.delete(np.arange(n_features), self.missing_columns))

    @cached_property
    def moments(self) -> Moments:
        return self.sums.columns.moments()

    @property
    def scaling(self) -> Scaling:
        """Exact over all rows."""
        return self.moments.scaling(self.context.scale)

    @property
    def standardizer(self) -> Standardizer:
        """For rows like those that were fitted."""
        return self.moments.standardizer(self.context.scale)

    @property
    def n_bytes(self) -> int:
        """Of its large arrays."""
        encoder = self.context.encoder
        held = [
            *self.sums.arrays(),
            *self.context.frozen.values(),
            encoder.pattern if encoder else None,
        ]
        held += vars(self.solution).values() if isinstance(self, Model) else ()
        return sum(getattr(array, "nbytes", 0) for array in held) + (
            self.reducer.n_bytes if self.reducer else 0
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(FitState):
    solution: Solution

    @property
    def n_components(self) -> int:
        return self.solution.metrics.get("L") or self.settings.n_components

    @property
    def normalizes(self) -> bool:
        """Whether each row of codes gets the length 1."""
        asked = getattr(self.settings, "normalize", False)
        return self.n_components > 1 if asked is None else asked  # of one, only the sign is left

    def training_error(self, explained: float) -> dict[str, float]:
        """With the NMSE that goes with it, on the one scale that serves all methods."""
        scaling = self.moments.standard_scaling(self.context.scale)
        return {"nmse": self.moments.nmse(explained, scaling), "explained": explained}

    @property
    def metrics(self) -> dict[str, Any]:
        """The solution's own, and for a reducer that knows its error, the NMSE."""
        own = {name: value for name, value in self.solution.metrics.items() if name != "nmse"}
        has_error = "explained" in own and self.solution.components is not None
        return self.training_error(own["explained"]) | own if has_error else own
