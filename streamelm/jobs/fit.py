"""Fit a method to a dataset, for the command line and Python alike, and solve it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from streamelm.data.dataset import Dataset
from streamelm.data.locations import PathLike
from streamelm.data.schema import Schema
from streamelm.data.selection import sampled
from streamelm.engine.engine import Engine
from streamelm.errors import StreamelmError, UsageError, listed
from streamelm.jobs.driver import Driver
from streamelm.jobs.missing import fit_with_gaps
from streamelm.jobs.prepare import (
    as_model_sees,
    labelled_for,
    reduced_by,
    with_checks,
    without_absent_rows,
)
from streamelm.methods.base import Method
from streamelm.methods.classes import check_several, classes_of, with_labels_like
from streamelm.methods.registry import Trait, make_method, method_of, stored_settings
from streamelm.model.file import read_model
from streamelm.model.holdings import place_of
from streamelm.model.state import FitState, Model
from streamelm.options import OPTIONS
from streamelm.preprocess.base import Recipe
from streamelm.preprocess.pipeline import as_text, count_passes, foreseen, parse, replayed
from streamelm.records import digest
from streamelm.stats.diagnostics import drift


def load_model(path: PathLike, *, only_to_apply: bool = False) -> Model:
    return read_model(path, stored_settings, only_to_apply=only_to_apply)


def solve(state: FitState) -> Model:
    return state if isinstance(state, Model) else state.solved(method_of(state).solve(state))


def with_settings(state: FitState, changes: Mapping[str, Any]) -> FitState:
    """`state`, to be solved with other settings. Those that shaped the sums cannot change."""
    method = make_method(state.method, {**vars(state.settings), **changes})
    method = method.with_settings(preprocess=as_text(method.settings.preprocess))
    for name in changes.keys() - {*method.solve_settings, "missing", "sample"}:
        held = getattr(state.settings, name)
        if getattr(method.settings, name) not in (held, state.context.scale):
            raise UsageError(
                f"The model was made with `{OPTIONS[name].flag} {held}`; another needs a new fit."
            )
    return method.resize(state)


def refit_changes(state: FitState, changes: Mapping[str, Any]) -> dict[str, Any]:
    """What the user asks of `refit`, with the settings that go with that."""
    return {**method_of(state).refit_defaults(state, changes), **changes}


def check_additive(state: FitState) -> None:
    if not state.is_additive:
        raise UsageError(
            f"This {state.method} model was iterated to suit its own rows and keeps no sums that "
            "others could be added to; fit all the rows together."
        )


def check_given_once(data: Dataset) -> None:
    places = [place_of(each) and (place_of(each), each.fingerprint()) for each in data.inputs]
    counts = Counter(filter(None, places))
    if twice := [
        each.name
        for each, place in zip(data.inputs, places, strict=True)
        if place and counts[place] > 1
    ]:
        raise StreamelmError(f"{twice[0]} is given more than once, and its rows would count twice.")


def with_drift_note(state: FitState) -> FitState:
    """A frozen encoder keeps its scaling, so the user is told when the rows have moved away from it."""
    context = state.context
    if context.encoder is None or not (
        change := drift(state.moments, context.sample, context.scale)
    ):
        return state
    return state.with_notes(
        f"The data has drifted since the encoder was made: {change}. A new fit may do better."
    )


def _dropped_note(data: Dataset, state: FitState) -> str | None:
    count = data.n_rows - state.n_rows
    return f"{count:,} of {data.n_rows:,} rows have NaN and were passed over." if count else None


def fit_like(other: FitState, data: Dataset, engine: Engine, missing: str) -> FitState:
    """The sums of `data` alone, in the frozen context of `other`. It has no absent rows left."""
    if lost := [(each.name, each.lost_columns) for each in data.inputs if each.lost_columns]:
        raise StreamelmError(
            f"{lost[0][0]} has values in column {listed(lost[0][1])}, which the model lacks; fit anew."
        )
    check_given_once(data)
    engine.hold("model", other.n_bytes)
    rows = as_model_sees(with_labels_like(data, other.classes), other, missing, adds_rows=True)
    state = Driver(rows, engine).fit_like(method_of(other), other)
    state = state.replace(
        schema=other.schema,
        missing_columns=other.missing_columns,
        steps=other.steps,
        reducer=other.reducer,
    )
    return state.with_notes(_dropped_note(data, state))


@dataclass(frozen=True)
class FitJob:
    """A method with its settings, and the models that it builds on."""

    method: Method
    encoder_from: FitState | None = None
    reducer: Model | None = None

    @classmethod
    def of(
        cls,
        name: str | None,
        given: Mapping[str, Any],
        encoder_from: FitState | None = None,
        reducer: Model | None = None,
    ) -> FitJob:
        """With `encoder_from`, what is not given is as it was for that model."""
        if encoder_from is None:
            method = make_method(name or "selm", given)
            if reducer and not method.has(Trait.PREDICT):
                raise UsageError(
                    f"A reducer can stand in front of a classifier or regressor, not {method.name}."
                )
            if parse(method.settings.preprocess) and reducer:
                raise UsageError(
                    "With `--reducer`, the steps of `--preprocess` are the reducer's own."
                )
            return cls(method, reducer=reducer)
        if name not in (None, encoder_from.method):
            raise UsageError(
                f"The encoder is that of a {encoder_from.method} model, not of {name}."
            )
        if reducer and digest(reducer.solution) != digest(
            encoder_from.reducer and encoder_from.reducer.solution
        ):
            raise UsageError(
                "`--encoder-from` brings its own reducer, or none, and `--reducer` is another."
            )
        check_additive(encoder_from)
        like = with_settings(encoder_from, given)
        return cls(method_of(like), like, like.reducer)

    @property
    def schema(self) -> Schema | None:
        """That the data must be aligned to."""
        front = self.encoder_from or self.reducer
        return front.schema if front else None

    @property
    def _recipes(self) -> list[Recipe]:
        """Those that are still to be fitted."""
        return [] if self.encoder_from else parse(self.method.settings.preprocess)

    def _driver(
        self, data: Dataset, engine: Engine, *, is_partial: bool = False
    ) -> tuple[Method, Driver]:
        """The solver that suits the data, once it is clear that the budget holds it."""
        driver = Driver(with_checks(self.method, data), engine)
        method = self.method
        if not self.encoder_from:
            method = method.select_solver(data, driver.fits, is_partial=is_partial)
        engine.plan(data, method.cost(data))
        return method, driver

    def _sampled(self, data: Dataset) -> Dataset:
        return sampled(data, self.method.settings.sample, self.method.settings.random_state)

    def _reduced(self, data: Dataset, engine: Engine) -> Dataset:
        """As the method will see it. Without a reducer, that is good only for a plan."""
        data = labelled_for(self.method, data)
        if self.reducer is None:
            return foreseen(self._recipes, data, centres=self.method.centres)
        engine.hold("reducer", self.reducer.n_bytes)
        return reduced_by(self.reducer, data, self.method.settings.missing)

    def dry_run(self, data: Dataset, engine: Engine) -> dict[str, Any]:
        data = self._sampled(data)
        rows, recipes = self._reduced(data, engine), self._recipes
        surveys = (self.method.settings.missing == "mean") * (2 if recipes else 1)
        method, _ = self._driver(rows, engine)
        plan = engine.plan(rows, method.cost(rows))
        return {
            "rows": data.n_rows,
            "features": rows.n_features if recipes else data.n_features,
            "L": method.settings.n_components,
            "passes": method.least_passes(rows) + count_passes(recipes) + surveys,
            "tasks": len(plan.partitions),
            "tasks_at_once": plan.tasks,
            "threads_per_task": plan.threads,
            "block_rows": plan.block_rows,
            "peak_memory": plan.peak_bytes,
        }

    def run(self, data: Dataset, engine: Engine, *, is_partial: bool = False) -> FitState:
        """With `is_partial`, more rows are to come, so one class is enough for now."""
        settings = self.method.settings
        data = labelled_for(self.method, data)
        planned = foreseen(self._recipes, self._sampled(data), centres=self.method.centres)
        if not data.labels and not self.encoder_from:  # refuse before anything is read
            self._driver(planned, engine)
        data, absence_note = without_absent_rows(data, settings.missing)
        whole, data = data, self._sampled(data)
        if self.encoder_from:
            state = with_drift_note(fit_like(self.encoder_from, data, engine, settings.missing))
        else:
            state = self._fit_anew(data, engine, is_partial)
        if data is not whole:  # a sample may have missed what a step needs for the other rows
            replayed(state.steps, whole)
        data.check_unchanged()
        return state.with_notes(absence_note)

    def _fit_anew(self, data: Dataset, engine: Engine, is_partial: bool) -> FitState:
        def fit(rows: Dataset) -> FitState:
            method, driver = self._driver(rows, engine, is_partial=is_partial)
            return driver.fit(method, driver.data)

        settings = self.method.settings
        check_given_once(data)
        if self.method.has(Trait.CLASSES) and not is_partial:
            check_several(classes_of(data).names)
        if self.reducer:
            state = fit(self._reduced(data, engine)).replace(
                reducer=self.reducer, schema=self.reducer.schema
            )
        else:
            state = fit_with_gaps(fit, self.method, data, engine)
            state = state.replace(
                settings=replace(state.settings, preprocess=as_text(settings.preprocess))
            )
        is_one_grid = data.n_rows == 1 and len(data.schema.layout.shape) > 2
        return state.with_notes(
            f"Columns not used: {listed(data.unused_columns)}." if data.unused_columns else None,
            "There is only one row; `--sample-axes` says which axes count the rows."
            if is_one_grid
            else None,
            None if data.drops_rows else _dropped_note(data, state),
        )


def with_missing(model: Model, missing: str | None) -> Model:
    return replace(
        model, settings=replace(model.settings, missing=missing or model.settings.missing)
    )
