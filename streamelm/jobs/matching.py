"""Make a source ready before it is read: against a model, and for chunks that are not there."""

import copy

from streamelm.errors import StreamelmError, UsageError
from streamelm.io.request import listed
from streamelm.io.source import Source
from streamelm.jobs.missing import completed
from streamelm.methods.base import Method
from streamelm.methods.reduced import Reduced
from streamelm.methods.table import method_of
from streamelm.model import Model, Tally


def matched(source: Source, tally: Tally, missing: str | None = None) -> Source:
    """`source` as the model sees it, if its rows are like those that the model was fitted on."""
    if tally.reducer:
        return reduced_by(tally.reducer, source, missing or tally.settings.missing)
    given, wanted = source.layout, tally.layout
    if given.full_width != wanted.full_width:
        raise StreamelmError(
            f"{source.name} has {source.width} columns, but the model was fitted on {wanted.full_width}."
        )
    given_axes, wanted_axes = ([n for n in layout.row_shape if n > 1] for layout in (given, wanted))
    if min(len(given_axes), len(wanted_axes)) > 1 and given_axes != wanted_axes:
        raise StreamelmError(
            f"{source.name} has rows of shape {given.row_shape}, but the model was fitted "
            f"on {wanted.row_shape}."
        )
    if given.columns and wanted.columns and given.columns != wanted.columns:
        names = [[name.casefold() for name in layout.columns or ()] for layout in (given, wanted)]
        if names[0] != names[1] and sorted(names[0]) == sorted(names[1]):
            raise StreamelmError(
                f"The model takes its columns in the order {listed(wanted.columns)}."
            )
    source, missing = method_of(tally).guarded(source), missing or tally.settings.missing
    return completed(
        source, missing, wanted.left_out, tally.moments.mean if missing == "mean" else None
    )


def reduced_by(reducer: Model, source: Source, missing: str) -> Source:
    """Gaps are the reducer's to deal with, in its own way unless another is asked for."""
    step = method_of(reducer.tally).transform(reducer)
    return Reduced(matched(source, reducer.tally, None if missing == "error" else missing), step)


def without_labels(source: Source) -> Source:
    source = copy.copy(source)
    source.labels = None
    return source


def labelled_for(method: Method, source: Source) -> Source:
    if method.uses_labels and not source.labels:
        raise UsageError(f"{method.name} needs labels; name them with --labels (y in Python).")
    return source if method.uses_labels else without_labels(source)


def stored_chunks_note(source: Source) -> str | None:
    if not source.is_shared and not source.is_remote:
        return None
    _, chunks, absent = source.inventory()
    if chunks and absent == chunks:
        raise StreamelmError(f"{source.name} has no stored chunks, only its fill value.")
    if absent and source.is_strict:
        raise StreamelmError(
            f"{absent:,} of the {chunks:,} chunks of {source.name} are absent, and --strict is set."
        )
    return (
        f"{absent:,} of {chunks:,} chunks are absent and read as the fill value."
        if absent
        else None
    )
