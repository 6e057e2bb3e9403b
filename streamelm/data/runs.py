"""Sets of row numbers, held as runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from streamelm.records import Record


def cut(rows: range, step: int) -> Iterator[range]:
    """`rows`, cut at every multiple of `step`."""
    for start in range(rows.start - rows.start % step, rows.stop, step):
        yield range(max(start, rows.start), min(start + step, rows.stop))


@dataclass(frozen=True, eq=False)
class Runs(Record, kind="runs"):
    """`edges` rise, and are the start and the stop of each run in turn."""

    edges: np.ndarray

    @classmethod
    def between(cls, starts: ArrayLike, stops: ArrayLike) -> Runs:
        """The union of these runs, which may overlap and come in any order."""
        first, last = (np.sort(np.ravel(edges).astype(np.int64)) for edges in (starts, stops))
        edges = np.union1d(first, last)
        is_inside = np.searchsorted(first, edges, "right") > np.searchsorted(last, edges, "right")
        return cls(edges[np.diff(is_inside, prepend=False)])

    @classmethod
    def of(cls, rows: range) -> Runs:
        return cls(np.array([rows.start, rows.stop] if rows else [], np.int64))

    @classmethod
    def where(cls, mask: np.ndarray) -> Runs:
        return cls(np.flatnonzero(np.diff(mask, prepend=False, append=False)))

    @property
    def starts(self) -> np.ndarray:
        return self.edges[::2]

    @property
    def stops(self) -> np.ndarray:
        return self.edges[1::2]

    @cached_property
    def _before(self) -> np.ndarray:
        """The rows before each run, and last the count of all."""
        return np.concatenate([[0], np.cumsum(self.stops - self.starts)])

    def __len__(self) -> int:
        return int(self._before[-1])

    def holds(self, rows: ArrayLike) -> np.ndarray:
        return np.searchsorted(self.edges, np.asarray(rows), "right") % 2 == 1

    def _combined(self, other: Runs, rule: Callable[..., np.ndarray]) -> Runs:
        edges = np.union1d(self.edges, other.edges)
        return Runs(edges[np.diff(rule(self.holds(edges), other.holds(edges)), prepend=False)])

    def __or__(self, other: Runs) -> Runs:
        return self._combined(other, np.logical_or)

    def __and__(self, other: Runs) -> Runs:
        return self._combined(other, np.logical_and)

    def __sub__(self, other: Runs) -> Runs:
        return self._combined(other, np.greater)

    def __add__(self, offset: int) -> Runs:
        return Runs(self.edges + offset)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The rows at these positions within the set."""
        run = np.searchsorted(self._before, positions, "right") - 1
        return self.starts[run] + positions - self._before[run]

    def take(self, positions: Runs) -> Runs:
        """The subset at these positions within the set."""
        return self & Runs.between(self.at(positions.starts), self.at(positions.stops - 1) + 1)

    def positions_of(self, rows: Runs) -> Runs:
        """Where those of `rows` that the set holds lie within it."""
        common = self & rows
        run = np.searchsorted(self.starts, common.starts, "right") - 1
        first = self._before[run] + common.starts - self.starts[run]
        return Runs.between(first, first + common.stops - common.starts)

    def spans(self, longest_gap: int) -> list[range]:
        """Ranges that cover the set, and bridge its gaps up to this length."""
        is_far = self.starts[1:] - self.stops[:-1] > longest_gap
        starts = [*self.starts[:1].tolist(), *self.starts[1:][is_far].tolist()]
        stops = [*self.stops[:-1][is_far].tolist(), *self.stops[-1:].tolist()]
        return list(map(range, starts, stops, strict=True))


NO_ROWS = Runs.of(range(0))
