"""An input is one file or object as a reader returns it. Several are concatenated."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamelm.data.files import Stored
from streamelm.data.identity import GridIdentity, Identity
from streamelm.data.runs import Runs
from streamelm.data.schema import Layout, Schema
from streamelm.data.source import Absence, RowFormat, Source, Storage
from streamelm.data.steps import ValueStep
from streamelm.errors import StreamelmError
from streamelm.matrices import Matrix, stack_rows
from streamelm.records import digest

if TYPE_CHECKING:
    import dask.array


class Labels(NamedTuple):
    """One row for each row of data. With `names`, `source` holds their numbers, or −1 for none."""

    source: Source
    names: np.ndarray | None = None
    grid: GridIdentity | None = None  # the axes and coordinates that they came with
    header: str | None = None  # the first line of their text file, if it was taken for a header
    # The columns of their own table that may name the rows, each read on demand.
    ids: Mapping[str, Callable[[], Labels]] | None = None


def _converted(values: Matrix, steps: Sequence[ValueStep]) -> Matrix:
    for step in steps:
        values = step.convert(values)
    return values


@dataclass(frozen=True, eq=False)
class Input(Source):
    """A source with the steps that decode it and choose its columns. `schema` is of their result."""

    source: Source
    schema: Schema
    steps: tuple[ValueStep, ...] = ()
    labels: Labels | None = None
    files: tuple[Stored, ...] = ()  # that it was read from, beside any that the source knows of
    selection: Runs | None = None  # of the source's rows; None for all
    unused_columns: tuple[str, ...] = ()
    lost_columns: tuple[str, ...] = ()  # with values for which the wanted schema has no place
    known_absence: Absence | None = None  # where the source is an object that cannot tell
    stored_schema: Schema | None = None  # before the last step, if that aligns it
    identity: Identity = field(default_factory=Identity)
    reduced_from: Layout | None = None  # if streamelm wrote these rows, and noted that

    @classmethod
    def of(cls, source: Source) -> Input:
        return cls(source, Schema(source.layout))

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.source.name

    @cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        return self.schema.layout.with_rows(len(self.rows))

    @cached_property
    def format(self) -> RowFormat:  # type: ignore[override]
        rows = self.source.format
        for step in self.steps:
            rows = step.format(rows)
        return rows

    @property
    def storage(self) -> Storage:  # type: ignore[override]
        return self.source.storage

    @property
    def row_bytes(self) -> int:
        return max(self.format.bytes, self.source.row_bytes)

    @cached_property
    def rows(self) -> Runs:
        return Runs.of(range(self.source.n_rows)) if self.selection is None else self.selection

    @property
    def parts(self) -> Sequence[Stored]:
        return (*self.files, self.source)

    def fingerprint(self) -> str | None:
        prints = [file.fingerprint() for file in self.files]
        own = self.source.fingerprint()
        is_known = own is not None or any(prints)  # a copy is known by its original
        return digest(prints, own) if is_known and None not in prints else None

    def absence(self) -> Absence:
        absence = self.known_absence or self.source.absence()
        return absence.at(self.rows.positions_of(absence.rows))

    def with_schema(self, **changes: Any) -> Input:
        return replace(self, schema=replace(self.schema, **changes))

    def with_step(self, step: ValueStep, schema: Schema) -> Input:
        return replace(self, steps=(*self.steps, step), schema=schema)

    def take(self, positions: Runs) -> Input:
        """The rows at these positions, without the labels, which the caller selects."""
        if len(positions) == self.n_rows:
            return self
        return replace(self, selection=self.rows.take(positions), labels=None)

    def read(self, start: int, stop: int) -> Matrix:
        if self.selection is None:
            return _converted(self.source.read(start, stop), self.steps)
        return stack_rows(list(self.stream(range(start, stop), self.slab_rows(1 << 23))))

    def slab_rows(self, size: int) -> int:
        return self.source.slab_rows(size * self.source.row_bytes // self.row_bytes)

    def stream(self, rows: range, slab_rows: int) -> Iterator[Matrix]:
        if self.selection is None:
            for slab in self.source.stream(rows, slab_rows):
                yield _converted(slab, self.steps)
            return
        wanted = self.selection.take(Runs.of(rows))
        for span in wanted.spans(longest_gap=max(256, self.storage.chunk_rows)):
            start = span.start
            for slab in self.source.stream(span, slab_rows):
                kept = np.flatnonzero(wanted.holds(np.arange(start, start + slab.shape[0])))
                start += slab.shape[0]
                if len(kept):
                    yield _converted(slab if len(kept) == slab.shape[0] else slab[kept], self.steps)

    def lazy(self) -> dask.array.Array | None:
        rows = self.source.lazy()
        if rows is None or self.selection is not None:
            return None
        if not self.steps:
            return rows
        return rows.map_blocks(
            _converted,
            steps=self.steps,
            chunks=(rows.chunks[0], self.format.n_features),
            meta=np.empty((0, 0), self.format.dtype),
        )

    def place(self, row: int, column: int) -> str:
        """Where a value is in the file, in words."""
        row = int(self.rows.at(np.array(row)))
        names = self.schema.feature_names
        name = f" ({names[column]})" if names else ""
        for step in reversed(self.steps):
            column = step.source_column(column)
        layout = self.source.layout
        if not name and (len(layout.shape) > 2 or layout.sample_axes != (0,)):
            sample = np.unravel_index(row, layout.sample_shape)
            within = np.unravel_index(column, layout.row_shape)
            name = f" (index {[int(i) for i in layout.interleaved(sample, within)]})"
        return f"row {row}, column {column}{name}"


class Concatenation(Source):
    """Several sources with rows of one shape, one after another."""

    def __init__(self, sources: Sequence[Source]) -> None:
        first = sources[0]
        for source in sources:
            if source.format.n_features != first.format.n_features:
                raise StreamelmError(
                    f"{source.name} has rows of shape {source.layout.row_shape}, but {first.name} "
                    f"has {first.layout.row_shape}; they cannot be one data set."
                )
        self._sources = sources
        self._starts = [0, *itertools.accumulate(source.n_rows for source in sources)]
        last = sources[-1]
        self.name = first.name if first.name == last.name else f"{first.name} … {last.name}"
        self.layout = self._layout([source.layout for source in sources])
        dtype = np.result_type(*{source.format.dtype for source in sources})
        self.format = RowFormat(first.format.n_features, dtype)
        if any(source.format.is_sparse for source in sources):
            cells = sum(source.format.cells * source.n_rows for source in sources)
            self.format = self.format.as_float()._replace(values_per_row=cells / self.n_rows)
        each = [source.storage for source in sources]
        self.storage = Storage(
            chunk_rows=max(storage.chunk_rows for storage in each),
            chunk_bytes=max(storage.chunk_bytes for storage in each),
            held_bytes=sum(storage.held_bytes for storage in each),
            is_shared=all(storage.is_shared for storage in each),
            is_remote=any(storage.is_remote for storage in each),
            is_in_memory=all(storage.is_in_memory for storage in each),
        )

    @staticmethod
    def _layout(layouts: list[Layout]) -> Layout:
        """The layouts joined along the first sample axis if the others agree, and otherwise flat."""
        first = layouts[0]
        if len({(layout.sample_axes, layout.sample_shape[1:]) for layout in layouts}) > 1:
            return Layout(first.row_shape, (sum(layout.n_rows for layout in layouts),))
        length = sum(layout.sample_shape[0] for layout in layouts)
        return replace(first, sample_shape=(length, *first.sample_shape[1:]))

    @property
    def parts(self) -> Sequence[Source]:
        return self._sources

    @cached_property
    def row_bytes(self) -> int:
        return max(self.format.bytes, *(source.row_bytes for source in self._sources))

    def absence(self) -> Absence:
        total = Absence()
        for source, start in zip(self._sources, self._starts, strict=False):
            absence = source.absence()
            total += absence.at(absence.rows + start)
        return total

    def slab_rows(self, size: int) -> int:
        return max(source.slab_rows(size) for source in self._sources)

    def read(self, start: int, stop: int) -> Matrix:
        return stack_rows(list(self.stream(range(start, stop), stop - start)))

    def stream(self, rows: range, slab_rows: int) -> Iterator[Matrix]:
        first = bisect.bisect_right(self._starts, rows.start) - 1
        for i in range(first, bisect.bisect_left(self._starts, rows.stop)):
            source, start = self._sources[i], self._starts[i]
            own = range(max(rows.start - start, 0), min(rows.stop - start, source.n_rows))
            yield from map(self._in_common_format, source.stream(own, slab_rows))

    def _in_common_format(self, values: Matrix) -> Matrix:
        values = values.astype(self.format.dtype, copy=False)
        if self.format.is_sparse and isinstance(values, np.ndarray):
            import scipy.sparse

            return scipy.sparse.csr_array(values)
        return values


def concatenate(sources: Sequence[Source]) -> Source:
    return sources[0] if len(sources) == 1 else Concatenation(sources)
