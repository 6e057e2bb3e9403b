"""A dataset: a source, a schema, the identities of its rows, labels, and steps."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamelm.data.files import Stored
from streamelm.data.inputs import Input, Labels, concatenate
from streamelm.data.options import ReadOptions, Request
from streamelm.data.runs import Runs, cut
from streamelm.data.schema import Schema
from streamelm.data.source import RowFormat, ShippedRows, Source
from streamelm.data.steps import BadValue, Batch, Step
from streamelm.matrices import Matrix

STRIP_CELLS = 1 << 18


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Stored):
    """What `open_data` returns, and what every job works on.

    `source` gives the rows of `inputs`, aligned to `schema`. The `steps` then run on each block.
    """

    source: Source
    schema: Schema
    inputs: tuple[Input, ...]
    labels: Labels | None = None
    steps: tuple[Step, ...] = ()
    request: Request = field(default_factory=lambda: Request(None, ReadOptions()))

    @classmethod
    def of(cls, inputs: Sequence[Input], labels: Labels | None = None) -> Dataset:
        source = concatenate(inputs)
        schema = replace(inputs[0].schema, layout=source.layout)
        if source.layout.sample_axes != inputs[0].schema.layout.sample_axes and schema.dims:
            schema = replace(schema, dims=("row", *inputs[0].schema.row_dims))
        return cls(source, schema, tuple(inputs), labels)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {self.n_rows:,} rows × {self.n_features:,} columns>"

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def input_names(self) -> list[str]:
        """In the order of the rows, where there are several."""
        return [each.name for each in self.inputs] if len(self.inputs) > 1 else []

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    @cached_property
    def formats(self) -> list[RowFormat]:
        """Of the rows as they are read, and after each step."""
        start = self.source.format
        return list(
            itertools.accumulate(self.steps, lambda rows, step: step.format(rows), initial=start)
        )

    @property
    def format(self) -> RowFormat:
        return self.formats[-1]

    @property
    def n_features(self) -> int:
        return self.format.n_features

    @property
    def drops_rows(self) -> bool:
        return any(step.drops_rows for step in self.steps)

    @property
    def unused_columns(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.inputs for name in each.unused_columns))

    @property
    def parts(self) -> Sequence[Stored]:
        return (self.source, self.labels.source) if self.labels else (self.source,)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each input, and last the count of all."""
        return np.cumsum([0, *(each.n_rows for each in self.inputs)])

    def with_steps(self, *steps: Step) -> Dataset:
        return replace(self, steps=self.steps + steps) if steps else self

    def with_inputs(self, inputs: Sequence[Input], labels: Labels | None) -> Dataset:
        return replace(Dataset.of(inputs, labels), steps=self.steps, request=self.request)

    def without_labels(self) -> Dataset:
        return replace(self, labels=None) if self.labels else self

    def take(self, rows: Runs) -> Dataset:
        """A dataset of these rows alone. The others are not read."""
        if len(rows) == self.n_rows:
            return self
        inputs = []
        for each, (start, stop) in zip(
            self.inputs, itertools.pairwise(self.starts.tolist()), strict=True
        ):
            if own := rows & Runs.of(range(start, stop)):
                inputs.append(each.take(own + -start))
        labels = self.labels and self.labels._replace(
            source=Input.of(self.labels.source).take(rows)
        )
        return self.with_inputs(inputs, labels)

    def shipped(self, values: Matrix | None = None, start: int = 0) -> Dataset:
        """A light copy for a worker, whose source is only the rows that are sent along."""
        inputs = tuple(
            replace(each, source=ShippedRows(each.source), labels=None, files=())
            for each in self.inputs
        )
        source = ShippedRows(self.source, values, start)
        return replace(
            self, source=source, inputs=inputs, request=Request(None, self.request.options)
        )

    def apply_steps(self, batch: Batch) -> Batch:
        """If no row is left, the values are as they were when the last one went."""
        values = batch.values
        is_large = isinstance(values, np.ndarray) and values.size > 4 * STRIP_CELLS
        if not is_large or len(self.steps) < 2 or any(step.needs_blocks for step in self.steps):
            return self._stepped(batch)
        # A strip stays in the cache from one step to the next.
        result = np.empty((len(batch.rows), self.n_features), self.format.dtype)
        is_kept, count = np.zeros(len(batch.rows), bool), 0
        for strip in cut(range(len(batch.rows)), max(1, STRIP_CELLS // values.shape[1])):
            own = slice(strip.start, strip.stop)
            done = self._stepped(Batch(batch.rows[own], values[own]))
            if len(done.rows):
                result[count : (count := count + len(done.rows))] = done.values
                is_kept[np.asarray(done.rows) - batch.rows[0]] = True
        return batch._replace(values=is_kept).only(is_kept)._replace(values=result[:count])

    def _stepped(self, batch: Batch) -> Batch:
        for count, step in enumerate(self.steps):
            if not len(batch.rows):
                break
            try:
                batch = step(batch)
            except BadValue as bad:
                column = bad.column
                for earlier in reversed(self.steps[:count]):
                    column = earlier.source_column(column)
                each, row = self.locate(bad.row)
                raise bad.kind(
                    bad.message.format(name=each.name, place=each.place(row, column))
                ) from None
        return batch

    def locate(self, row: int) -> tuple[Input, int]:
        """The input that holds a row, and the row's position in it."""
        number = int(np.searchsorted(self.starts, row, "right")) - 1
        return self.inputs[number], row - int(self.starts[number])
