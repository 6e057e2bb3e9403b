"""Some columns of a source, under their names."""

import dataclasses
from typing import Any

from streamelm.io.source import Source, Wrapper


class Selected(Wrapper):
    def __init__(self, inner: Source, chosen: list[int], names: tuple[str, ...]) -> None:
        super().__init__(inner)
        self.layout = dataclasses.replace(inner.layout, row_shape=(len(chosen),), columns=names)
        self._chosen = None if chosen == list(range(inner.width)) else chosen

    def convert(self, values: Any) -> Any:
        return values if self._chosen is None else values.take(self._chosen, 1)
