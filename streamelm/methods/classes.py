"""Class labels: which there are, how a block's become columns, and how two tallies' are joined."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io.source import Labels, Source
from streamelm.model import Tally

MOST_CLASSES = 20_000


@dataclass(frozen=True, eq=False)
class Classes:
    names: np.ndarray  # sorted
    counts: np.ndarray
    stored: np.ndarray  # the values in the labels' source, sorted
    positions: np.ndarray  # of each of those among the names

    def one_hot(self, labels: np.ndarray) -> np.ndarray:
        columns = self.positions[np.searchsorted(self.stored, labels[:, 0])]
        result = np.zeros((len(labels), len(self.names)), np.float32)
        result[np.arange(len(labels)), columns] = 1
        return result


_surveyed: WeakKeyDictionary[Source, Classes] = WeakKeyDictionary()


def _survey(labels: Labels) -> Classes:
    source, counts, start = labels.source, Counter[Any](), 0
    if source.width > 1:
        raise StreamelmError(
            f"{source.name} has {source.width} columns, and a row can have only one class."
        )
    for slab in source.stream(range(source.rows)):
        values = slab[:, 0]
        is_missing = values < 0 if labels.names is not None else ~np.isfinite(values)
        if is_missing.any():
            row = start + is_missing.argmax()
            raise StreamelmError(
                f"The label of row {row} in {source.name} is missing (NaN or infinity)."
            )
        if values.dtype.kind == "f" and (values % 1).any():
            raise StreamelmError(
                f"Unknown label type: {source.name} holds continuous values, such as "
                f"{values[(values % 1).argmax()]:g}; use elm-regressor for those."
            )
        found, times = np.unique(values, return_counts=True)
        counts.update(dict(zip(found.tolist(), times.tolist(), strict=True)))
        if len(counts) > MOST_CLASSES:
            raise StreamelmError(
                f"{source.name} has over {MOST_CLASSES:,} classes, which is the limit."
            )
        start += len(values)
    stored = np.array(sorted(counts), source.dtype)
    names, positions = np.unique(
        stored if labels.names is None else labels.names[stored], return_inverse=True
    )
    return Classes(
        names,
        np.bincount(positions, [counts[value] for value in stored.tolist()]),
        stored,
        positions,
    )


def classes_of(source: Source) -> Classes:
    """Reads the labels once, and none of the rows."""
    assert source.labels
    if source.labels.source not in _surveyed:
        _surveyed[source.labels.source] = _survey(source.labels)
    return _surveyed[source.labels.source]


def check_several(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise StreamelmError(
            f"The labels hold only one class ({classes[0]}); at least two are needed."
        )


def _widened(tally: Tally, classes: np.ndarray) -> Tally:
    assert tally.classes is not None
    sums = dict(tally.sums)
    for name in [name for name in sums if "class_" in name]:
        sums[name] = np.zeros((*sums[name].shape[:-1], len(classes)), sums[name].dtype)
        sums[name][..., np.searchsorted(classes, tally.classes)] = tally.sums[name]
    return dataclasses.replace(tally, sums=sums, classes=classes)


def with_same_classes(first: Tally, second: Tally) -> tuple[Tally, Tally]:
    if (
        first.classes is None
        or second.classes is None
        or np.array_equal(first.classes, second.classes)
    ):
        return first, second
    if (first.classes.dtype.kind == "U") != (second.classes.dtype.kind == "U"):
        raise StreamelmError("Some of the labels are text and others numbers; make them alike.")
    classes = np.union1d(first.classes, second.classes)
    return _widened(first, classes), _widened(second, classes)
