"""Some columns of a source, under their names."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from streamelm.io.formats.columns import choose_columns
from streamelm.io.request import Request
from streamelm.io.source import Source, Wrapper


class Selected(Wrapper):
    def __init__(self, inner: Source, chosen: list[int], names: tuple[str, ...]) -> None:
        super().__init__(inner)
        self.layout = dataclasses.replace(inner.layout, row_shape=(len(chosen),), columns=names)
        if self.values_per_row is not None:
            self.values_per_row *= len(chosen) / inner.width
        self._chosen = None if chosen == list(range(inner.width)) else chosen

    def convert(self, values: Any) -> Any:
        if self._chosen is None:
            return values
        return (
            values[:, self._chosen].sorted_indices()
            if self.is_sparse
            else values.take(self._chosen, 1)
        )


def with_names(source: Source, names: Sequence[str], request: Request) -> Source:
    """The columns that the request asks for, if the source's are known by these names."""
    if len(names) != source.width:
        return source
    unlabelled = dataclasses.replace(request, labels=None)
    chosen, unused, _ = choose_columns(source.name, names, [True] * len(names), unlabelled)
    selected = Selected(source, chosen, tuple(names[i] for i in chosen))
    selected.unused_columns = unused
    return selected
