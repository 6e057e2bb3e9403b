"""What every step of `--preprocess` is: a recipe as the user typed it, and then a fitted step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.source import RowFormat
from streamelm.data.steps import Batch, Step
from streamelm.errors import UsageError
from streamelm.matrices import Matrix
from streamelm.preprocess.measuring import ColumnMoments, Measure
from streamelm.records import Record

type Columns = np.ndarray | slice  # of a step's own output, those that later steps kept


class Fitted(Step, Record, ABC):
    """A frozen dataclass. It gives floats, and lets NaN through."""

    @property
    def selects(self) -> np.ndarray | None:
        """The columns that it keeps, unless that is all."""
        return None

    def format(self, rows: RowFormat) -> RowFormat:
        return rows.as_float()

    def for_rows(self, data: Dataset) -> Step:
        """With whatever it must know of these rows beside their values."""
        return self

    def undo(self, columns: Columns, data: Dataset) -> Step | None:
        """The way back for the rows of `data`, if there is one."""
        return None


@dataclass(frozen=True)
class Setting:
    """Where a step stands."""

    data: Dataset  # before any step
    columns: np.ndarray  # of `data`, those that reach it
    earlier: tuple[Recipe, ...]
    may_shift: bool  # the rows are sparse, and all that follows is blind to a shift of a column


@dataclass(frozen=True)
class Recipe(ABC):
    """A step before it is fitted. `argument` is what follows its equals sign."""

    name: ClassVar[str]
    learns: ClassVar[bool] = False  # whether it needs a pass
    argument: str | None = None

    def __str__(self) -> str:
        return self.name if self.argument is None else f"{self.name}={self.argument}"

    def check(self) -> None:
        """Refuses an argument that suits no data."""
        if self.argument is not None:
            raise UsageError(f"The step {self.name} takes no value, so {self} is wrong.")

    def number(self, example: str, kind: Callable[[str], float] = float) -> float:
        try:
            if 0 < (value := kind(self.argument or "")) < np.inf:
                return value
        except ValueError:
            pass
        raise UsageError(f"The step {self} needs a number above 0, as in {self.name}={example}.")

    def check_suits(self, data: Dataset) -> None:  # noqa: B027
        """Refuses data that it cannot work on, where that shows before any row is read."""

    def format(self, rows: RowFormat, *, may_shift: bool) -> RowFormat:
        """What it will make of such rows, as far as that can be told before it is fitted."""
        return rows

    def measure(self, setting: Setting) -> Measure:
        """What a step that learns must know of its input."""
        return Measure()

    def shares_pass_with(self, later: Recipe) -> bool:
        """Whether the next step can learn from this one's input, through `passed_on`."""
        return False

    def passed_on(self, step: Fitted, own: ColumnMoments, later: ColumnMoments) -> ColumnMoments:
        """What the next step would measure after `step`, from what both measured before it."""
        raise NotImplementedError

    @abstractmethod
    def fit(self, setting: Setting, moments: ColumnMoments | None) -> Fitted: ...


def as_floats(values: Matrix) -> Matrix:
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)


def with_stored(batch: Batch, stored: np.ndarray) -> Batch:
    """With other stored values, in the same places."""
    values = batch.values
    if isinstance(values, np.ndarray):
        return batch._replace(values=stored)
    return batch._replace(
        values=type(values)((stored, values.indices, values.indptr), values.shape)
    )
