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
    stored_as: str = ""  # the format of the rows whose checksums these are
    checksums: tuple[int, ...] = ()  # of the values, and of the labels
    moments: Moments | None = None  # all that a model of format 1 knows of its rows

    @property
    def rows(self) -> Runs:
        whole = Runs.of(range(self.stop))
        return whole - self.gaps if self.gaps else whole

    def with_rows(self, rows: Runs) -> Holding:
        stop = int(rows.edges[-1])
        return replace(self, stop=stop, gaps=Runs.of(range(stop)) - rows or None)

    def joined(self, more: Holding) -> Holding:
        """With further rows of the same input, as it is now."""
        lines = np.array([(0, *line) for line in self.segments + more.segments], np.uint64).reshape(
            -1, 6
        )
        segments = tuple(map(tuple, RowHashes.joined(lines)[:, 1:].tolist()))
        pairs = zip(self.checksums, more.checksums, strict=False)
        checksums = tuple(sum(pair) % 2**64 for pair in pairs if self.stored_as == more.stored_as)
        return replace(more, segments=segments, checksums=checksums).with_rows(
            self.rows | more.rows
        )

    def differences(self, other: Holding) -> tuple[bool, bool] | None:
        """Whether their values differ, and their labels; None unless they are of the same rows."""
        is_alike = self.stored_as == other.stored_as and self.checksums and other.checksums
        if not is_alike or self.rows - other.rows or other.rows - self.rows:
            return None
        (values, labels), (other_values, other_labels) = self.checksums, other.checksums
        return values != other_values, bool(labels and other_labels and labels != other_labels)

    def resembles(self, other: Holding) -> bool:
        """Whether some different rows are in both, at about the same places."""
        own, others = (
            {end for line in each.segments for end in line[3:]} for each in (self, other)
        )
        return len(own & others) >= 3

    def common_segments(self, other: Holding) -> list[Segment]:
        return [Segment(*line) for line in set(self.segments) & set(other.segments)]

    def shares_rows_with(self, other: Holding) -> bool:
        """Whether most of the smaller one's rows are the other's too.

        Rows that are all alike, such as an image's border, are no sign of that by themselves.
        """
        is_same_place = bool(self.place) and self.place == other.place
        if is_same_place and self.fingerprint and self.fingerprint == other.fingerprint:
            return not self.segments or bool(self.rows & other.rows)
        if (differences := self.differences(other)) and not differences[0]:
            return is_same_place or not differences[1]
        if differences and not self.resembles(other):
            return False
        common = self.common_segments(other)
        smaller = min(sum(line[1] for line in each.segments) for each in (self, other))
        if not common or 2 * sum(segment.n_rows for segment in common) < smaller:
            return False
        return is_same_place or min(each.low for each in common) < max(each.high for each in common)


def holdings_of(data: Dataset, hashes: RowHashes) -> tuple[Holding, ...]:
    segments: list[list[tuple[int, ...]]] = [[] for _ in data.inputs]
    rows = data.source.format
    for number, *line in hashes.table.tolist():
        segments[number].append(tuple(line))
    return tuple(
        Holding(
            name=each.name,
            place=place_of(each),
            fingerprint=each.fingerprint(),
            segments=tuple(own),
            stored_as=f"{rows.dtype}{' sparse' if rows.is_sparse else ''}",
            checksums=tuple(checksums),
        ).with_rows(each.rows)
        for each, own, checksums in zip(
            data.inputs, segments, hashes.checksums.tolist(), strict=True
        )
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
