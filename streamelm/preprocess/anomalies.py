"""anomalies: take off each column's mean for that month, or that day of the year."""

import calendar
import itertools
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from streamelm.data import dates
from streamelm.data.dataset import Dataset
from streamelm.data.row_ids import axes_of
from streamelm.data.schema import Coordinate
from streamelm.data.source import RowFormat
from streamelm.data.steps import Batch, Step
from streamelm.errors import StreamelmError, UsageError
from streamelm.matrices import dense
from streamelm.preprocess.base import Columns, Fitted, Recipe, Setting, as_floats
from streamelm.preprocess.measuring import ColumnMoments, Measure
from streamelm.preprocess.zscore import ZScore

PERIODS = {"month": 12, "dayofyear": 366}


class NoTimeError(StreamelmError):
    """The rows have no dates."""


def groups_of(data: Dataset, period: str) -> np.ndarray:
    """Each row's month or day of the year, from 0."""
    sizes, coordinates = axes_of(data)
    times = {name: each for name, each in coordinates.items() if dates.holds_dates(each)}
    for preferred in (times.keys() & {"time"}, times.keys() & sizes.keys()):
        if len(preferred) == 1:
            times = {name: times[name] for name in preferred}
    if len(times) != 1:
        found = f"several ({', '.join(times)})" if times else "none"
        raise NoTimeError(
            f"anomalies={period} needs one coordinate of dates along the rows, and {data.name} has "
            f"{found}."
        )
    (time,) = times.values()
    read = np.vectorize(lambda date: date.month if period == "month" else date.dayofyr, [np.int16])
    return Coordinate(time.dims, read(dates.as_cftime(time)) - 1).spread(sizes)


@dataclass(frozen=True, eq=False)
class AddByGroup(Step):
    table: np.ndarray  # groups × columns
    groups: np.ndarray  # of each row of the dataset

    def format(self, rows: RowFormat) -> RowFormat:
        return rows.as_float()._replace(values_per_row=None)

    @property
    def task_bytes(self) -> int:
        return self.table.nbytes

    def __call__(self, batch: Batch) -> Batch:
        values, groups = dense(as_floats(batch.values)), self.groups[np.asarray(batch.rows)]
        result = np.empty(values.shape, values.dtype)
        edges = np.flatnonzero(np.diff(groups, prepend=-1, append=-1)).tolist()
        if values.size < 4096 * len(edges):  # too many runs for a loop
            np.add(values, self.table[groups], out=result)
        else:
            for start, stop in itertools.pairwise(edges):
                addend = self.table[groups[start]].astype(values.dtype)
                np.add(values[start:stop], addend, out=result[start:stop])
        return batch._replace(values=result)


@dataclass(frozen=True, eq=False)
class Climatology(Fitted, kind="anomalies"):
    period: str
    means: np.ndarray  # groups × columns
    is_seen: np.ndarray  # for each group

    def __call__(self, batch: Batch) -> Batch:
        raise NoTimeError(f"anomalies={self.period} needs the dates of the rows.")

    def _groups(self, data: Dataset) -> np.ndarray:
        groups = groups_of(data, self.period)
        if len(unseen := groups[~self.is_seen[groups]]):
            number = unseen[0] + 1
            name = calendar.month_name[number] if self.period == "month" else f"day {number}"
            raise StreamelmError(
                f"{data.name} has rows of {name}, but the model saw none; fit on more rows, with "
                "no `--sample`."
            )
        return groups

    def for_rows(self, data: Dataset) -> Step:
        return AddByGroup(-self.means, self._groups(data))

    def undo(self, columns: Columns, data: Dataset) -> Step | None:
        """Only for codes that still have their dates."""
        with suppress(NoTimeError):
            return AddByGroup(self.means[:, columns], self._groups(data))
        return None


class Anomalies(Recipe):
    name = "anomalies"
    learns = True

    @property
    def _period(self) -> str:
        return (self.argument or "").lower()

    def check(self) -> None:
        if self._period not in PERIODS:
            raise UsageError(f"The step {self} must be anomalies=month or anomalies=dayofyear.")

    def check_suits(self, data: Dataset) -> None:
        groups_of(data, self._period)

    def format(self, rows: RowFormat, *, may_shift: bool) -> RowFormat:
        return rows._replace(values_per_row=None)

    def measure(self, setting: Setting) -> Measure:
        return Measure(groups_of(setting.data, self._period), PERIODS[self._period])

    def shares_pass_with(self, later: Recipe) -> bool:
        return isinstance(later, ZScore)

    def passed_on(self, step: Fitted, own: ColumnMoments, later: ColumnMoments) -> ColumnMoments:
        """The anomalies have the mean 0, and the scatter within the groups."""
        return ColumnMoments(later.counts, 0 * later.means, own.scatter.sum(0, keepdims=True))

    def fit(self, setting: Setting, moments: ColumnMoments | None) -> Fitted:
        assert moments
        # A column with no value in some group takes its mean over the others there.
        overall = (moments.means * moments.counts).sum(0) / np.maximum(moments.counts.sum(0), 1)
        means = np.where(moments.counts > 0, moments.means, overall)
        return Climatology(self._period, means, moments.counts.sum(1) > 0)
