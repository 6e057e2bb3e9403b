"""Add to a fit the rows of a dataset that it does not hold yet."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from streamelm.backends.base import Backend
from streamelm.data.dataset import Dataset
from streamelm.data.runs import NO_ROWS, Runs
from streamelm.data.steps import Batch
from streamelm.engine.engine import Engine
from streamelm.engine.hashing import hash_rows, hashes_of
from streamelm.engine.plan import Cost
from streamelm.errors import StreamelmError
from streamelm.jobs.fit import check_additive, fit_like, with_drift_note
from streamelm.jobs.merge import joined
from streamelm.jobs.prepare import as_model_sees, labelled_for, without_absent_rows
from streamelm.methods.base import MomentsStep, moments_cost
from streamelm.methods.registry import method_of
from streamelm.model.holdings import Holding, HoldingIndex, holdings_of, place_of
from streamelm.model.state import FitState


@dataclass(frozen=True)
class _OnlyRead:
    def __call__(self, batches: Iterable[Batch], backend: Backend) -> None:
        for _ in batches:
            pass


def _holding_now(data: Dataset, selection: Runs, engine: Engine) -> Holding:
    """These rows of the file of a dataset's one input as they are now, which takes reading them."""
    (rows,) = data.inputs
    if selection - rows.rows:  # some have no labels here
        data = Dataset.of([replace(rows, selection=selection, labels=None)])
    else:
        data = data.take(rows.rows.positions_of(selection))
    hashes = engine.run_pass(
        _OnlyRead(), data, Cost.of_reading(data), label="Checking", is_hashed=True
    ).hashes
    assert hashes
    return replace(holdings_of(data, hashes)[0], fingerprint=None)


def _is_held(data: Dataset, held: Holding, engine: Engine) -> bool:
    """Whether the rows that the model holds of some input are in this one, and still the same."""
    (rows,) = data.inputs
    is_same_place = held.place == place_of(rows)
    if is_same_place and held.fingerprint and held.fingerprint == rows.fingerprint():
        return True
    if not (common := held.rows & Runs.of(range(rows.source.n_rows))):
        return False
    now = _holding_now(data, common, engine)
    values_differ, labels_differ = now.differences(held) or (None, False)
    if labels_differ and not values_differ and not is_same_place:
        return False  # the same rows with other targets
    is_shorter = len(common) < len(held.rows)
    is_intact = set(now.segments[: -1 if is_shorter else None]) <= set(held.segments)
    if is_intact and not values_differ and not labels_differ:
        return now.shares_rows_with(held)
    if not (now.shares_rows_with(held) or (is_same_place and now.resembles(held))):
        return False
    raise StreamelmError(
        f"Rows of {rows.name} are in the model already, but some have changed or moved since, and "
        "their old values cannot be taken out; fit anew."
    )


def _held_by_format_1(state: FitState, data: Dataset, engine: Engine) -> Runs:
    """Such a model knows only the moments of all its rows, which a run of these inputs may have."""
    edges = data.starts.tolist()
    for held, (rows, start) in itertools.product(
        state.holdings, zip(data.inputs, edges, strict=False)
    ):
        stop = start + held.stop
        is_likely = stop <= data.n_rows and (start == 0 or stop in edges)
        if held.moments and is_likely and place_of(rows):
            run = Runs.of(range(start, stop))
            seen = as_model_sees(data.take(run).without_labels(), state)
            step = MomentsStep(state.standardizer)
            sums = engine.sum(step, seen, moments_cost(seen), label="Checking")
            if sums.columns.moments().matches(held.moments):
                return run
    return NO_ROWS


def _find_held(state: FitState, data: Dataset, engine: Engine) -> list[list[int]]:
    """For each input, the numbers of the model's holdings that are of it. Objects count as new."""
    index = HoldingIndex(state.holdings)
    found: list[list[int]] = []
    for rows, start in zip(data.inputs, data.starts.tolist(), strict=False):
        alone = data.take(Runs.of(range(start, start + rows.n_rows)))
        candidates = []
        if place := place_of(rows):
            known = Holding(name=rows.name, place=place)
            candidates = [
                i for i in index.candidates(known) if _is_held(alone, state.holdings[i], engine)
            ]
            if not candidates:  # it may be a copy, or have been moved
                first_row = hash_rows(replace(rows, selection=None).read(0, 1))
                line = hashes_of(np.zeros(1), np.zeros(1), first_row)[0, 1:]
                alike = index.candidates(Holding(name=rows.name, segments=(tuple(line.tolist()),)))
                candidates = [
                    i
                    for i in alike
                    if state.holdings[i].place != place
                    and _is_held(alone, state.holdings[i], engine)
                ]
        found.append(candidates)
    return found


def update(state: FitState, data: Dataset, engine: Engine, missing: str | None = None) -> FitState:
    """`data` is aligned to the model's schema. `state` is left as it is."""
    check_additive(state)
    missing = missing or state.settings.missing
    data, absence_note = without_absent_rows(labelled_for(method_of(state), data), missing)
    found = _find_held(state, data, engine)
    held = _held_by_format_1(state, data, engine)
    for rows, start, numbers in zip(data.inputs, data.starts.tolist(), found, strict=False):
        for number in numbers:
            held |= rows.rows.positions_of(state.holdings[number].rows) + start
    if not (new := Runs.of(range(data.n_rows)) - held):
        raise StreamelmError(
            f"The model holds all rows of {data.name} already, so there is nothing to add."
        )
    more = fit_like(state, data.take(new), engine, missing)
    data.check_unchanged()
    holdings = list(state.holdings)
    continued = {
        place_of(rows): numbers[0]
        for rows, numbers in zip(data.inputs, found, strict=True)
        if numbers
    }
    for holding in more.holdings:
        if holding.place in continued:
            holdings[continued[holding.place]] = holdings[continued[holding.place]].joined(holding)
        else:
            holdings.append(holding)
    skipped = (
        f"{len(held):,} rows were in the model already, and {len(new):,} were added."
        if held
        else None
    )
    total = joined(more, state).replace(holdings=tuple(holdings))
    return with_drift_note(total.with_notes(absence_note, skipped))
