"""Join fits that share their context."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.jobs.driver import weightless_columns
from streamelm.jobs.fit import check_additive, with_drift_note
from streamelm.methods.classes import with_classes_of
from streamelm.methods.registry import Trait, method_of
from streamelm.model.holdings import Holding, HoldingIndex
from streamelm.model.state import FitState
from streamelm.records import digest


def joined(total: FitState, more: FitState) -> FitState:
    """The sums of `total` are used up; those of `more` are left as they are."""
    total, more = with_classes_of(total, more), with_classes_of(more, total)
    counts = [len(getattr(each.sums.products, "right_sum", ())) for each in (more, total)]
    if counts[0] != counts[1]:
        raise StreamelmError(f"The model has {counts[0]} targets, not {counts[1]}.")
    state = total.replace(
        sums=total.sums.add(more.sums), is_double=total.is_double and more.is_double
    )
    if state.context.encoder:
        return state
    is_grid = state.schema.is_grid and not state.reducer
    scale = method_of(state).scale_for(state.moments, is_grid=is_grid)  # as one fit would choose it
    return state.replace(context=replace(state.context, scale=scale))


def _with_weights_of(state: FitState, other: FitState) -> FitState:
    """With the weights that `other` has gained for columns that are still constant here."""
    own, others = state.context.encoder, other.context.encoder
    if not own or not others or own.pattern.shape != others.pattern.shape:
        return state
    is_gained = (
        weightless_columns(state.context)
        & ~state.moments.varies
        & ~weightless_columns(other.context)
    )
    if not is_gained.any():
        return state
    pattern = np.where(is_gained[:, None], others.pattern, own.pattern)
    encoder = replace(own, pattern=pattern, scale=np.where(is_gained, others.scale, own.scale))
    return state.replace(context=replace(state.context, encoder=encoder))


def _shared(state: FitState) -> dict[str, object]:
    """What two fits must have in common to be joined, by its name in a message; None if unknown."""
    method, schema, context = method_of(state), state.schema, state.context
    shaping = vars(state.settings).keys() - {*method.solve_settings, "missing", "sample", "scale"}
    if method.has(Trait.SEEDLESS):
        shaping.discard("random_state")
    coordinates = {name: each.values for name, each in schema.coordinates.items()}
    scale = context.scale if context.encoder or state.settings.scale != "auto" else None
    return {
        "methods": state.method,
        "columns": digest(schema.layout.row_shape, state.missing_columns),
        "column names": schema.columns and digest(schema.columns),
        "coordinates": digest(coordinates) if coordinates else None,
        "encoders": digest(
            context.encoder, context.frozen, state.reducer and state.reducer.solution
        ),
        "preprocessing": digest([(step.kind, step) for step in state.steps]),
        "settings": digest(scale, {name: getattr(state.settings, name) for name in shaping}),
    }


def _has_same_moments(first: FitState, second: FitState) -> bool:
    """All that can tell the rows of a format 1 model from those of a later one."""
    is_either_old = any(holding.moments for state in (first, second) for holding in state.holdings)
    return is_either_old and first.n_rows == second.n_rows and first.moments.matches(second.moments)


def merge(named: Iterable[tuple[str, FitState]]) -> FitState:
    """Join (name, fit) pairs, one at a time. The result has the first one's settings."""
    pairs = iter(named)
    first_name, total = next(pairs, ("", None))
    if total is None:
        raise StreamelmError("There are no models to merge.")
    check_additive(total)
    total = total.replace(sums=total.sums.copy(), notes=())
    holdings: list[Holding] = list(total.holdings)
    owners = [first_name] * len(holdings)
    for name, state in pairs:
        check_additive(state)
        total, state = _with_weights_of(total, state), _with_weights_of(state, total)
        own, other = _shared(total), _shared(state)
        if differing := [key for key in own if own[key] and other[key] and own[key] != other[key]]:
            raise StreamelmError(
                f"{name} and {first_name} have different {differing[0]}; fit the shards with "
                f"`--encoder-from {first_name}`."
            )
        index = HoldingIndex(holdings)
        overlaps = [
            owners[i]
            for new in state.holdings
            for i in index.candidates(new)
            if holdings[i].shares_rows_with(new)
        ]
        if overlaps or _has_same_moments(total, state):
            raise StreamelmError(
                f"{name} holds rows that are already in {(overlaps or [first_name])[0]}, and they "
                "would count twice; leave one of them out."
            )
        holdings += state.holdings
        owners += [name] * len(state.holdings)
        total = joined(total, state)
    return with_drift_note(total.replace(holdings=tuple(holdings)))
