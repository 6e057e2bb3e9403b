"""Several sources, one after another, as one."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io.locations import version_of
from streamelm.io.source import Inventory, Layout, Source, joined


def _but_first(layout: Layout) -> tuple:
    return layout.sample_axes, layout.sample_shape[1:]


class Concatenated(Source):
    def __init__(self, parts: Sequence[Source]) -> None:
        first = parts[0]
        for part in parts:
            if part.layout.row_shape != first.layout.row_shape:
                raise StreamelmError(
                    f"{part.name} has rows of shape {part.layout.row_shape}, but {first.name} has "
                    f"{first.layout.row_shape}; they cannot be one data set."
                )
        self.parts = parts
        self.starts = [0, *itertools.accumulate(part.rows for part in parts)]
        self.name = (
            first.name if first.name == parts[-1].name else f"{first.name} … {parts[-1].name}"
        )
        samples: dict[str, Any] = {"sample_shape": (self.starts[-1],), "sample_axes": (0,)}
        if all(_but_first(part.layout) == _but_first(first.layout) for part in parts):
            count = sum(part.layout.sample_shape[0] for part in parts)
            samples = {"sample_shape": (count, *first.layout.sample_shape[1:])}
        self.layout = dataclasses.replace(first.layout, **samples)
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.chunk_rows = max(part.chunk_rows for part in parts)
        self.chunk_bytes = max(part.chunk_bytes for part in parts)
        self.is_remote = any(part.is_remote for part in parts)
        self.is_in_memory = all(part.is_in_memory for part in parts)
        self.is_shared = all(part.is_shared for part in parts)
        self.locations = tuple(location for part in parts for location in part.locations)
        self.unused_columns = tuple(
            dict.fromkeys(name for part in parts for name in part.unused_columns)
        )
        if any(part.is_sparse for part in parts):
            self.values_per_row = sum(part.row_cells * part.rows for part in parts) / self.rows
            self.dtype = np.result_type(self.dtype, np.float32)

    def _overlaps(self, start: int, stop: int) -> Iterator[tuple[Source, int, range]]:
        """Each part that holds some of these rows, its first row, and its own numbers for them."""
        for i in range(
            bisect.bisect_right(self.starts, start) - 1, bisect.bisect_left(self.starts, stop)
        ):
            part, first = self.parts[i], self.starts[i]
            yield part, first, range(max(start - first, 0), min(stop - first, part.rows))

    def read(self, start: int, stop: int) -> Any:
        pieces = [part.read(rows.start, rows.stop) for part, _, rows in self._overlaps(start, stop)]
        return joined([self._alike(piece) for piece in pieces])

    def _alike(self, values: Any) -> Any:
        values = values.astype(self.dtype, copy=False)
        if self.is_sparse and isinstance(values, np.ndarray):
            import scipy.sparse

            return scipy.sparse.csr_array(values)
        return values

    def stream(self, rows: range, slab_rows: int | None = None) -> Iterator[Any]:
        for part, _, own in self._overlaps(rows.start, rows.stop):
            yield from map(self._alike, part.stream(own, slab_rows))

    def slabs(self, rows: range, slab_rows: int) -> Iterator[range]:
        for part, first, own in self._overlaps(rows.start, rows.stop):
            for slab in part.slabs(own, slab_rows):
                yield range(first + slab.start, first + slab.stop)

    def inventory(self) -> Inventory:
        versions, chunks, absent = zip(*(part.inventory() for part in self.parts), strict=True)
        return Inventory(version_of(dict(enumerate(versions))), sum(chunks), sum(absent))

    def signatures(self) -> list[str]:
        return [signature for part in self.parts for signature in part.signatures()]

    def place(self, row: int, column: int) -> str:
        part, _, own = next(self._overlaps(row, row + 1))
        return f"{part.place(own.start, column)} of {part.name}"
