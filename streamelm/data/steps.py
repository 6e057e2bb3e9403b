"""Steps turn a block into a block. A dataset applies them in order, inside the pass."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamelm.data.runs import Runs
from streamelm.data.source import RowFormat
from streamelm.errors import StreamelmError
from streamelm.matrices import Matrix, is_finite, positions, stored_values, take_columns


class Batch(NamedTuple):
    """A block's values, the numbers of its rows, and their labels if there are any."""

    rows: range | np.ndarray  # an array where some were dropped
    values: Matrix
    labels: np.ndarray | None = None

    def only(self, kept: np.ndarray) -> Batch:
        """The rows at which `kept` is true."""
        if kept.all():
            return self
        labels = None if self.labels is None else self.labels[kept]
        return Batch(np.asarray(self.rows)[kept], self.values[np.flatnonzero(kept)], labels)


class MissingValueError(StreamelmError):
    """NaN, where nothing says what to do about it."""


class ColumnNotMissingError(StreamelmError):
    """A column that was left out as always missing holds a value."""


class BadValue(Exception):
    """Raised by a step. The dataset puts the cell's {place} and its own {name} in the message."""

    def __init__(
        self, row: int, column: int, message: str, kind: type[StreamelmError] = StreamelmError
    ) -> None:
        self.row, self.column, self.message, self.kind = int(row), int(column), message, kind

    @classmethod
    def first(
        cls,
        batch: Batch,
        mask: np.ndarray,
        message: str,
        kind: type[StreamelmError] = StreamelmError,
    ) -> BadValue:
        """At the first of the stored values for which `mask` is true."""
        first = np.zeros_like(mask)  # the positions of them all could take more than the block
        first.flat[mask.argmax()] = True
        rows, columns = positions(batch.values, first)
        return cls(batch.rows[rows[0]], columns[0], message, kind)


class Step(ABC):
    """A frozen dataclass, since checkpoints know it by the values of its fields."""

    needs_blocks = False  # whether it is slow on a few rows at a time

    @abstractmethod
    def __call__(self, batch: Batch) -> Batch: ...

    def format(self, rows: RowFormat) -> RowFormat:
        """What rows of this format become."""
        return rows

    def source_column(self, column: int) -> int:
        """The column of the step's input that this one of its output comes from."""
        return column

    @property
    def drops_rows(self) -> bool:
        return False

    @property
    def task_bytes(self) -> int:
        """Held by each task, beside the block."""
        return 0


class ValueStep(Step):
    """Keeps every row, and needs to know nothing of it but its values."""

    @abstractmethod
    def convert(self, values: Matrix) -> Matrix: ...

    def __call__(self, batch: Batch) -> Batch:
        return batch._replace(values=self.convert(batch.values))


@dataclass(frozen=True, eq=False)
class TakeColumns(ValueStep):
    columns: np.ndarray

    def convert(self, values: Matrix) -> Matrix:
        return take_columns(values, self.columns)

    def format(self, rows: RowFormat) -> RowFormat:
        return rows.narrowed(len(self.columns))

    def source_column(self, column: int) -> int:
        return int(self.columns[column])


@dataclass(frozen=True, eq=False)
class PadColumns(ValueStep):
    """The way back from `TakeColumns`: the columns that were left out come back as NaN."""

    columns: np.ndarray
    n_features: int

    def convert(self, values: Matrix) -> Matrix:
        padded = np.full((values.shape[0], self.n_features), np.nan, values.dtype)
        padded[:, self.columns] = values
        return padded


@dataclass(frozen=True, eq=False)
class CheckMissing(Step):
    """Refuses a value in columns that are about to be left out as always missing."""

    columns: np.ndarray
    message: str

    def __call__(self, batch: Batch) -> Batch:
        values = take_columns(batch.values, self.columns)
        is_present = ~np.isnan(values if isinstance(values, np.ndarray) else values.toarray())
        if is_present.any():
            row, column = np.argwhere(is_present)[0]
            raise BadValue(
                batch.rows[row], self.columns[column], self.message, ColumnNotMissingError
            )
        return batch


@dataclass(frozen=True, eq=False)
class Impute(ValueStep):
    """Puts each column's `fill` in place of NaN."""

    fill: np.ndarray

    def format(self, rows: RowFormat) -> RowFormat:
        return rows.as_float()

    def convert(self, values: Matrix) -> Matrix:
        fill = self.fill.astype(np.result_type(values.dtype, np.float32))
        if isinstance(values, np.ndarray):
            return np.where(np.isnan(values), fill, values)
        values = values.copy()
        values.data = np.where(np.isnan(values.data), fill[values.indices], values.data)
        return values


@dataclass(frozen=True)
class CheckFinite(Step):
    """Refuses infinities, and refuses NaN or passes over the rows that have it."""

    drops: bool
    allows_nan: bool = False  # where a later step fills it in

    @property
    def drops_rows(self) -> bool:
        return self.drops

    def __call__(self, batch: Batch) -> Batch:
        stored = stored_values(batch.values)
        if is_finite(stored):
            return batch
        if (is_infinite := np.isinf(stored)).any():
            message = "{name} has an infinity at {place}; remove or replace it."
            raise BadValue.first(batch, is_infinite, message)
        if self.allows_nan:
            return batch
        if not self.drops:
            message = (
                "{name} has NaN at {place}; remove it, or use `--missing mean` or `--missing drop`."
            )
            raise BadValue.first(batch, np.isnan(stored), message, MissingValueError)
        if isinstance(batch.values, np.ndarray):
            return batch.only(~np.isnan(stored).any(1))
        rows, _ = positions(batch.values, np.isnan(stored))
        return batch.only(np.bincount(rows, minlength=len(batch.rows)) == 0)


@dataclass(frozen=True)
class SkipRows(Step):
    """Passes over rows that keep their place in an output."""

    rows: Runs

    @property
    def drops_rows(self) -> bool:
        return True

    def __call__(self, batch: Batch) -> Batch:
        return batch.only(~self.rows.holds(batch.rows))


@dataclass(frozen=True)
class HoldOut(Step):
    """A fifth of the rows are for testing. A hash of its number says which side a row is on."""

    seed: int
    is_test: bool

    @property
    def drops_rows(self) -> bool:
        return True

    def holds(self, rows: range | np.ndarray) -> np.ndarray:
        mixed = scrambled(np.asarray(rows, np.uint64) + np.uint64(self.seed + 1))
        return ((mixed >> np.uint64(32)) % np.uint64(5) == 0) == self.is_test

    def __call__(self, batch: Batch) -> Batch:
        return batch.only(self.holds(batch.rows))


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """A multiply–xorshift hash of uint64 values."""
    mixed = numbers * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
