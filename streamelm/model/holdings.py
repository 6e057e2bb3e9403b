"""Which rows of which inputs a model holds, so that none is counted twice."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.inputs import Input
from streamelm.data.locations import Location
from streamelm.data.runs import Runs
from streamelm.engine.hashing import RowHashes
from streamelm.records import Record, digest
from streamelm.stats.moments import Moments


class Segment(NamedTuple):
    """A line of `RowHashes`."""

    number: int
    n_rows: int
    total: int
    low: int
    high: int


def place_of(rows: Input) -> str:
    """Tells one stored array from another without giving its path away. Empty for an object."""
    is_stored = rows.fingerprint() is not None or rows.storage.is_remote
    return place_at(rows.locations()[0], rows.schema.array) if is_stored else ""


def place_at(location: Location, array: str | None) -> str:
    return digest(location.path, array)[:32]


@dataclass(frozen=True, eq=False, kw_only=True)
class Holding(Record, kind="holding"):
    """The rows of one input: those before `stop`, less the `gaps`."""

    name: str
    place: str = ""
    fingerprint: str | None = None
    stop: int = 0
    gaps: Runs | None = None
    segments: tuple[tuple[int, ...], ...] = ()
    moments: Moments | None = None  # all that a model of format 1 knows of its rows

    @property
    def rows(self) -> Runs:
        whole = Runs.of(range(self.stop))
        return whole - self.gaps if self.gaps else whole

    def with_rows(self, rows: Runs) -> "Holding":
        stop = int(rows.edges[-1])
        return replace(self, stop=stop, gaps=Runs.of(range(stop)) - rows or None)

    def joined(self, more: "Holding") -> "Holding":
        """With further rows of the same input, as it is now."""
        lines = np.array([(0, *line) for line in self.segments + more.segments], np.uint64).reshape(
            -1, 6
        )
        segments = tuple(map(tuple, RowHashes.of(lines).table[:, 1:].tolist()))
        return replace(more, segments=segments).with_rows(self.rows | more.rows)

    def common_segments(self, other: "Holding") -> list[Segment]:
        return [Segment(*line) for line in set(self.segments) & set(other.segments)]

    def shares_rows_with(self, other: "Holding") -> bool:
        """Whether most of the smaller one's rows are the other's too.

        Rows that are all alike, such as an image's border, are no sign of that by themselves.
        """
        is_same_place = bool(self.place) and self.place == other.place
        if is_same_place and self.fingerprint and self.fingerprint == other.fingerprint:
            return not self.segments or bool(self.rows & other.rows)
        common = self.common_segments(other)
        smaller = min(sum(line[1] for line in each.segments) for each in (self, other))
        if not common or 2 * sum(segment.n_rows for segment in common) < smaller:
            return False
        return is_same_place or min(each.low for each in common) < max(each.high for each in common)


def holdings_of(data: Dataset, hashes: RowHashes) -> tuple[Holding, ...]:
    segments: list[list[tuple[int, ...]]] = [[] for _ in data.inputs]
    for number, *line in hashes.table.tolist():
        segments[number].append(tuple(line))
    return tuple(
        Holding(
            name=each.name,
            place=place_of(each),
            fingerprint=each.fingerprint(),
            segments=tuple(own),
        ).with_rows(each.rows)
        for each, own in zip(data.inputs, segments, strict=True)
    )


class HoldingIndex:
    """Finds those that may have rows in common with another: by the place, or by the first row."""

    def __init__(self, holdings: Sequence[Holding]) -> None:
        self._numbers: dict[object, list[int]] = {}
        for number, holding in enumerate(holdings):
            for key in self._keys(holding):
                self._numbers.setdefault(key, []).append(number)

    @staticmethod
    def _keys(holding: Holding) -> Iterable[object]:
        return filter(None, (holding.place, holding.segments[:1]))

    def candidates(self, holding: Holding) -> list[int]:
        """The latest first."""
        found = {number for key in self._keys(holding) for number in self._numbers.get(key, ())}
        return sorted(found, reverse=True)
