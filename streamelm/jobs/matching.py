"""Check a source before it is read: against a model, and for chunks that are not there."""

from streamelm.errors import StreamelmError
from streamelm.io.source import Source
from streamelm.model import Tally


def matched(source: Source, tally: Tally) -> Source:
    """`source`, if its rows are like those that the model was fitted on."""
    given, wanted = source.layout.row_shape, tally.layout.row_shape
    if source.width != len(tally.basis.frame.shift):
        raise StreamelmError(
            f"{source.name} has {source.width} columns, but the model was fitted on "
            f"{len(tally.basis.frame.shift)}."
        )
    given_axes, wanted_axes = ([size for size in shape if size > 1] for shape in (given, wanted))
    if min(len(given_axes), len(wanted_axes)) > 1 and given_axes != wanted_axes:
        raise StreamelmError(
            f"{source.name} has rows of shape {given}, but the model was fitted on {wanted}."
        )
    return source


def stored_chunks_note(source: Source) -> str | None:
    if not source.locations:
        return None
    _, chunks, absent = source.inventory()
    if chunks and absent == chunks:
        raise StreamelmError(f"{source.name} has no stored chunks, only its fill value.")
    return (
        f"{absent:,} of {chunks:,} chunks are absent and read as the fill value."
        if absent
        else None
    )
