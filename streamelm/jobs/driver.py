"""The one driver: it samples, runs a method's pass, checks the pass against the sample, and repeats."""

from dataclasses import dataclass, replace

import numpy as np

from streamelm.backends.choice import IN_BYTES
from streamelm.backends.standardizer import Standardizer
from streamelm.data.dataset import Dataset
from streamelm.data.grid import GridSource
from streamelm.data.inputs import Input
from streamelm.data.steps import Batch
from streamelm.engine.engine import Engine, no_rows_left
from streamelm.engine.plan import Cost
from streamelm.engine.sampling import thinned
from streamelm.engine.sums import Sums
from streamelm.engine.tasks import SumStep
from streamelm.errors import StreamelmError
from streamelm.jobs import eight_bits
from streamelm.matrices import Matrix, is_finite
from streamelm.methods.base import Method, Sample
from streamelm.methods.chains import Project
from streamelm.methods.classes import classes_of
from streamelm.methods.registry import Trait
from streamelm.model.holdings import holdings_of
from streamelm.model.layers import Layer
from streamelm.model.state import FitContext, FitState
from streamelm.settings import RunSettings
from streamelm.stats.diagnostics import drift
from streamelm.stats.moments import Moments

NOTABLE_FRACTION = 0.25  # of the variance, in one row


def weightless_columns(context: FitContext) -> np.ndarray:
    """Those that an encoder ignores, because they were constant and so had no unit."""
    encoder = context.encoder
    if (
        not encoder
        or context.scale != "feature"
        or encoder.radial
        or not isinstance(encoder.pattern, np.ndarray)
    ):
        return np.zeros(len(context.sample.mean), bool)
    return ~context.sample.varies & ~encoder.pattern.any(1)


def _with_weights_for(encoder: Layer, columns: np.ndarray, moments: Moments, seed: int) -> Layer:
    """A column that was constant added nothing to H, so weights for it leave the old sums right.

    Its unit is a power of 256, so that shards in which it starts to vary agree on it.
    """
    pattern, scale = np.array(encoder.pattern), encoder.scale.copy()
    typical = np.sqrt(np.mean(pattern[pattern.any(1)].astype(float) ** 2)) if pattern.any() else 1
    reach = np.maximum(np.abs(moments.high - encoder.mean), np.abs(moments.low - encoder.mean))
    for column in columns.tolist():
        rng = np.random.default_rng([seed, 3, column])
        if pattern.dtype == np.int8:
            pattern[column] = rng.choice([-1, 0, 0, 0, 0, 1], pattern.shape[1])
        else:
            pattern[column] = typical * rng.standard_normal(pattern.shape[1])
        scale[column] = 256.0 ** np.round(np.log2(reach[column]) / 8)
    return replace(encoder, pattern=pattern, scale=scale)


@dataclass(frozen=True)
class Driver:
    """Runs methods on one dataset. To the methods themselves, it is their `Passes`."""

    data: Dataset
    engine: Engine

    @property
    def cores(self) -> int:
        return self.engine.cores

    @property
    def precision(self) -> str:
        return self.engine.settings.precision

    @property
    def is_grid(self) -> bool:
        return self.data.schema.is_grid and not any(
            isinstance(step, Project) for step in self.data.steps
        )

    def sum[S: Sums](
        self, step: SumStep[S], cost: Cost, *, label: str, precision: str | None = None
    ) -> S:
        return self.engine.sum(step, self.data, cost, label=label, precision=precision)

    def fits(self, cost: Cost) -> bool:
        return self.engine.fits(self.data, cost)

    def report(self, text: str) -> None:
        self.engine.report(text)

    def over(self, rows: Matrix) -> Driver:
        from streamelm.data.sparse import from_scipy

        source = (
            GridSource(rows, "The sample")
            if isinstance(rows, np.ndarray)
            else from_scipy(rows, "The sample")
        )
        here = Engine(RunSettings(precision=self.precision, workers=self.cores, progress=False))
        return Driver(Dataset.of([Input.of(source)]), here)

    def sample(self, method: Method) -> Batch:
        cost, seed = method.cost(self.data), method.settings.random_state
        return self.engine.sample(self.data, cost, seed, method.sample_spread)

    def _origin(
        self, context: FitContext, moments: Moments, other: FitState | None
    ) -> Standardizer:
        """Rows are added up about their own centre, in the units of any earlier ones."""
        if other is None:
            return moments.standardizer(context.scale)
        return Standardizer.around(moments.mean, other.sums.columns.standardizer.unit)

    def _first_look(self, method: Method, other: FitState | None) -> tuple[FitContext, Sample, str]:
        """The context, a part of the sample, and the precision that the sample calls for."""
        batch = self.sample(method)
        sample = Sample(batch, Moments.of(batch.values))
        if other:
            context, unit = other.context, other.sums.columns.standardizer.unit
        else:
            scale = method.scale_for(sample.moments, is_grid=self.is_grid)
            context = method.prepare(scale, sample, self)
            unit = context.sample.standardizer(context.scale).unit
        thin, precision = sample._replace(batch=thinned(batch)), self.precision
        is_inherited = other is not None and other.is_double and precision == "auto"
        if precision == "double" or is_inherited or method.needs_double(sample, unit, None):
            return context, thin, "double"
        origin = self._origin(context, sample.moments, other)
        if eight_bits.passes_trial(method, context, origin, batch, self.data, self.engine):
            return context, thin, IN_BYTES
        return context, thin, precision

    def _pass(
        self,
        method: Method,
        context: FitContext,
        sample: Sample,
        other: FitState | None,
        precision: str,
    ) -> FitState:
        data, origin = self.data, self._origin(context, sample.moments, other)
        found = self.engine.run_pass(
            method.step(context, origin, sample.batch, data),
            data,
            method.cost(data),
            label=f"Fitting {method.name}",
            precision=precision,
            is_hashed=True,
        )
        if found.sums is None or found.hashes is None:
            raise no_rows_left(data)
        if not all(is_finite(array) for array in found.sums.arrays()):
            raise StreamelmError(f"The values of {data.name} span too wide a range; rescale them.")
        return FitState(
            method=method.name,
            settings=method.settings,
            schema=data.schema,
            context=context,
            sums=found.sums,
            holdings=holdings_of(data, found.hashes),
            classes=classes_of(data).names if method.has(Trait.CLASSES) else None,
        )

    def _checked_pass(self, method: Method, other: FitState | None) -> FitState:
        """In a new context, or in that of `other`."""
        context, sample, precision = self._first_look(method, other)
        state = self._pass(method, context, sample, other, precision)
        exact = Sample(sample.batch, state.moments)
        change, context = (self._extended if other else self._revised)(method, context, exact)
        reasons = [change] if change else []
        unit = self._origin(context, exact.moments, other).unit
        is_double = precision == "double"
        if not is_double and method.needs_double(exact, unit, state.replace(context=context)):
            is_double = True
            if not self.engine.is_in_float64(self.data, method.cost(self.data)):
                reasons.append("the data needs double precision")
        if not reasons and eight_bits.is_too_coarse(state.sums):
            reasons.append("8 bits were too coarse for these rows")
        note = None
        if reasons:
            del state
            state = self._pass(
                method, context, exact, other, "double" if is_double else self.precision
            )
            note = f"A second pass was made: {', and '.join(reasons)}."
        state = state.replace(
            context=context, is_double=is_double, sums=replace(state.sums, rounding=None)
        )
        return method.finish(state.with_notes(self._farthest_row(state), note), self)

    def _farthest_row(self, state: FitState) -> str | None:
        columns = state.sums.columns
        if columns.top_fraction <= NOTABLE_FRACTION:
            return None
        rows, position = self.data.locate(columns.top_row)
        where = f" of {rows.name}" if len(self.data.inputs) > 1 else ""
        return (
            f"Row {rows.rows.at(np.array(position))}{where} alone holds "
            f"{columns.top_fraction:.0%} of the variance."
        )

    def _revised(
        self, method: Method, context: FitContext, exact: Sample
    ) -> tuple[str | None, FitContext]:
        """The context that all rows call for, and why that takes a second pass, if it does."""
        scale = method.scale_for(exact.moments, is_grid=self.is_grid)
        if context.encoder is None:  # the sums serve any scale
            return None, replace(context, scale=scale)
        missed = (weightless_columns(context) & exact.moments.varies).sum()
        change = drift(exact.moments, context.sample, context.scale)
        if scale == "feature" and context.scale != scale:
            change = "the columns have different units"
        elif missed:
            change = f"{missed:,} columns vary that were constant"
        if change is None:
            return None, context
        context = method.prepare(scale, Sample(self.sample(method), exact.moments), self)
        return f"over all rows {change}, beside the sample", context

    def _extended(
        self, method: Method, context: FitContext, exact: Sample
    ) -> tuple[str | None, FitContext]:
        """A frozen context, with weights for the columns that have started to vary."""
        constant = context.sample.mean
        has_moved = (exact.moments.low != constant) | (exact.moments.high != constant)
        columns = np.flatnonzero(weightless_columns(context) & has_moved)
        if context.encoder is None or not len(columns):
            return None, context
        encoder = _with_weights_for(
            context.encoder, columns, exact.moments, method.settings.random_state
        )
        return f"{len(columns):,} columns vary that were constant, and now have weights", replace(
            context, encoder=encoder
        )

    def fit(self, method: Method, data: Dataset) -> FitState:
        return Driver(data, self.engine)._checked_pass(method, None)

    def fit_like(self, method: Method, other: FitState) -> FitState:
        """The sums of these rows alone, in the frozen context of `other`."""
        return self._checked_pass(method, other)
