"""Make a tally from data, add rows to one, join several, and solve."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamelm.engine.checkpoint import digest
from streamelm.engine.engine import Engine
from streamelm.engine.sums import add_into, merged
from streamelm.errors import StreamelmError, UsageError
from streamelm.io.request import listed
from streamelm.io.source import Source
from streamelm.jobs.matching import labelled_for, matched, reduced_by, stored_chunks_note
from streamelm.jobs.missing import fit_with_gaps
from streamelm.methods.base import Method
from streamelm.methods.classes import check_several
from streamelm.methods.table import METHODS, method_of
from streamelm.model import Model, Tally
from streamelm.options import OPTIONS
from streamelm.scaling import drift
from streamelm.settings import SOLVE_SETTINGS, method_settings


def _noted(tally: Tally, *notes: str | None) -> Tally:
    return dataclasses.replace(tally, notes=(*tally.notes, *filter(None, notes)))


def dry_run(method: Method, source: Source, engine: Engine) -> dict[str, Any]:
    source = labelled_for(method, source)
    method = method.suited_to(source, engine)
    plan = engine.plan(source, method.cost(source))
    return {
        "rows": source.rows,
        "features": source.width,
        "L": method.settings.n_components,
        "passes": method.passes + (method.settings.missing == "mean"),
        "tasks": len(plan.partitions),
        "tasks_at_once": plan.tasks,
        "threads_per_task": plan.threads,
        "block_rows": plan.block_rows,
        "peak_memory": plan.peak_bytes,
    }


def _dropped_note(source: Source, tally: Tally) -> str | None:
    count = 0 if source.split else source.rows - tally.rows
    return f"{count:,} of {source.rows:,} rows have NaN and were passed over." if count else None


def fit(
    method: Method,
    source: Source,
    engine: Engine,
    reducer: Model | None = None,
    *,
    is_partial: bool = False,
) -> Tally:
    """With `is_partial`, more rows are to come, so one class is enough for now."""
    source, settings = labelled_for(method, source), method.settings
    if reducer:
        if not method.uses_labels or method.name in ("srp", "ssrp"):
            raise UsageError(
                f"A reducer can stand in front of a classifier or regressor, not {method.name}."
            )
        source = reduced_by(reducer, source, settings.missing)
    source, method = method.guarded(source), method.suited_to(source, engine)
    engine.plan(source, method.cost(source))  # refuse before reading
    if not is_partial and (classes := method.classes(source)) is not None:
        check_several(classes)
    notes = [stored_chunks_note(source)]
    if source.unused_columns:
        notes.append(f"Columns not used: {listed(source.unused_columns)}.")
    if source.rows == 1 and len(source.layout.shape) > 2:
        notes.append("There is only one row; --sample-axes says which axes count the rows.")
    tally = fit_with_gaps(
        lambda rows: method.fit(rows, engine),
        source,
        engine,
        "error" if reducer else settings.missing,
        settings.random_state,
    )
    tally = dataclasses.replace(tally, reducer=reducer)
    return _noted(tally, *notes, _dropped_note(source, tally))


def same_method(tally: Tally, method: str | None) -> Tally:
    if method not in (None, tally.method):
        raise UsageError(f"The encoder is that of a {tally.method} model, not of {method}.")
    return tally


def _check_additive(tally: Tally) -> None:
    if not tally.is_additive:
        raise UsageError(
            f"This {tally.method} model was iterated to suit its own rows and keeps no sums that "
            "others could be added to; fit all the rows together."
        )


def _joined(total: Tally, more: Tally) -> Tally:
    """The sums of `total` are used up; those of `more` are left as they are."""
    total, more = method_of(total).aligned(total, more)
    is_double, parts = total.is_double and more.is_double, total.parts + more.parts
    return dataclasses.replace(
        total, sums=add_into(total.sums, more.sums), is_double=is_double, parts=parts
    )


def fit_like(other: Tally, source: Source, engine: Engine, missing: str | None = None) -> Tally:
    """A tally of `source` alone, on the frozen basis of `other`."""
    _check_additive(other)
    method, basis = method_of(other), other.basis
    source = matched(labelled_for(method, source), other, missing)
    note = stored_chunks_note(source)
    double = other.is_double and engine.settings.precision == "auto"
    tally = method.tally(basis, source, engine, double=double)
    return _noted(
        dataclasses.replace(tally, layout=other.layout, reducer=other.reducer),
        note,
        _dropped_note(source, tally),
    )


def drift_noted(tally: Tally) -> Tally:
    """A frozen encoder never changes, so the user is told when the rows have moved away from it."""
    if not method_of(tally).follows_drift:
        return tally
    change = drift(tally.moments, tally.basis.sample, tally.basis.scale)
    note = f"The data has drifted since the encoder was made: {change}. A new fit may do better."
    return _noted(tally, change and note)


def update(tally: Tally, source: Source, engine: Engine, missing: str | None = None) -> Tally:
    more = fit_like(tally, source, engine, missing)
    if set(more.parts) & set(tally.parts):
        more = _noted(more, "The model seems to hold these rows already; they now count twice.")
    return drift_noted(_joined(more, tally))


def _shared(tally: Tally) -> str:
    """What two tallies must have in common to be joined."""
    return digest(tally.method, tally.basis, tally.reducer and tally.reducer.arrays)


def merge(named: Iterable[tuple[str, Tally]]) -> Tally:
    """Join (name, tally) pairs, one at a time. The result has the first one's settings."""
    pairs = iter(named)
    first_name, total = next(pairs)
    _check_additive(total)
    total = dataclasses.replace(total, sums=merged(total.sums), notes=())
    basis, owners = _shared(total), dict.fromkeys(total.parts, first_name)
    for name, tally in pairs:
        if _shared(tally) != basis:
            raise StreamelmError(
                f"{name} and {first_name} have different encoders; fit the shards with "
                f"--encoder-from {first_name}."
            )
        for part in owners.keys() & set(tally.parts):
            raise StreamelmError(
                f"{name} holds rows that are already in {owners[part]}, and they would count "
                "twice; leave one of them out."
            )
        owners |= dict.fromkeys(tally.parts, name)
        total = _joined(total, tally)
    return drift_noted(total)


def with_settings(tally: Tally, changes: dict[str, Any]) -> Tally:
    """`tally`, to be solved with other settings. Those that shaped the sums cannot change."""
    settings = method_settings(tally.method, vars(tally.settings) | changes)
    for name in changes.keys() - {*SOLVE_SETTINGS, "missing"}:
        held = getattr(tally.settings, name)
        if changes[name] not in (held, tally.basis.scale):
            raise UsageError(
                f"The model was made with {OPTIONS[name].flag} {held}; another needs a new fit."
            )
    return METHODS[tally.method](settings).resized(dataclasses.replace(tally, settings=settings))


def with_missing(model: Model, missing: str | None) -> Model:
    settings = dataclasses.replace(
        model.tally.settings, missing=missing or model.tally.settings.missing
    )
    return dataclasses.replace(model, tally=dataclasses.replace(model.tally, settings=settings))


def solve(tally: Tally) -> Model:
    if not all(np.isfinite(array.sum()) for array in tally.sums.values()):
        raise StreamelmError("The rows lie too far from the encoder's range to add up; fit anew.")
    return method_of(tally).solve(tally)
