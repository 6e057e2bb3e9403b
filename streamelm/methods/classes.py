"""Class labels: which there are, how a block's become columns, and how two fits' are joined."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.inputs import Labels
from streamelm.data.labels import from_values, values_of
from streamelm.data.source import Source
from streamelm.errors import StreamelmError
from streamelm.model.state import FitState
from streamelm.stats.products import Statistics

MOST_CLASSES = 20_000


@dataclass(frozen=True, eq=False)
class Classes:
    names: np.ndarray  # sorted
    counts: np.ndarray
    stored: np.ndarray  # the values in the labels' source, sorted
    positions: np.ndarray  # of each of those among the names

    def one_hot(self, labels: np.ndarray | None) -> np.ndarray:
        assert labels is not None
        columns = self.positions[np.searchsorted(self.stored, labels[:, 0])]
        result = np.zeros((len(labels), len(self.names)), np.float32)
        result[np.arange(len(labels)), columns] = 1
        return result


_surveyed: WeakKeyDictionary[Source, Classes] = WeakKeyDictionary()


def _check_classes(values: np.ndarray, labels: Labels, start: int) -> None:
    name = labels.source.name
    is_missing = values < 0 if labels.names is not None else ~np.isfinite(values)
    if is_missing.any():
        raise StreamelmError(
            f"The label of row {start + is_missing.argmax()} in {name} is missing (NaN or infinity)."
        )
    if values.dtype.kind == "f" and (values % 1).any():
        raise StreamelmError(
            f"Unknown label type: {name} holds continuous values, such as "
            f"{values[(values % 1).argmax()]:g}; use elm-regressor for those."
        )
    if values.dtype == np.float64 and np.abs(values).max() >= 2**53:
        raise StreamelmError(
            f"{name} holds codes with more digits than a float keeps; store them as text or integers."
        )


def _survey(labels: Labels) -> Classes:
    source = labels.source
    if source.format.n_features > 1:
        raise StreamelmError(
            f"{source.name} has {source.format.n_features} columns, and a row can have only one class."
        )
    counts = Counter[Any]()
    for slab in source.stream_all():
        values = np.asarray(slab)[:, 0]
        _check_classes(values, labels, counts.total())
        found, times = np.unique(values, return_counts=True)
        counts.update(dict(zip(found.tolist(), times.tolist(), strict=True)))
        if len(counts) > MOST_CLASSES:
            raise StreamelmError(
                f"{source.name} has over {MOST_CLASSES:,} classes, which is the limit."
            )
    stored = np.array(sorted(counts), source.format.dtype)
    names, positions = np.unique(
        stored if labels.names is None else labels.names[stored], return_inverse=True
    )
    return Classes(
        names,
        np.bincount(positions, [counts[value] for value in stored.tolist()]),
        stored,
        positions,
    )


def classes_of(data: Dataset) -> Classes:
    """Reads the labels once, and none of the rows."""
    assert data.labels
    if data.labels.source not in _surveyed:
        _surveyed[data.labels.source] = _survey(data.labels)
    return _surveyed[data.labels.source]


def check_several(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise StreamelmError(
            f"The labels hold only one class ({classes[0]}); at least two are needed."
        )


def check_alike(first: np.ndarray, second: np.ndarray) -> None:
    if (first.dtype.kind == "U") != (second.dtype.kind == "U"):
        raise StreamelmError("Some of the labels are text and others numbers; make them alike.")


def with_labels_like(data: Dataset, classes: np.ndarray | None) -> Dataset:
    """A file with only the labels 10 and 11 reads as numbers, and one that also has 01 as text."""
    if classes is None or data.labels is None:
        return data
    labels, own = data.labels, classes_of(data)
    is_text, wants_text = (names.dtype.kind == "U" for names in (own.names, classes))
    texts = (own.names if is_text else classes).tolist()
    if is_text == wants_text or not all(map(str.isdecimal, texts)):
        return data
    values = values_of(labels).ravel().astype(np.int64)
    if is_text and len(np.unique(values)) < len(texts):  # 007 and 7 would merge
        return data
    found = from_values(values.astype(str) if wants_text else values, labels.source.name)
    return replace(data, labels=found)


def with_classes_of(state: FitState, other: FitState) -> FitState:
    """`state`, with empty sums for the classes that only `other` has."""
    if state.classes is None or other.classes is None:
        return state
    check_alike(state.classes, other.classes)
    classes = np.union1d(state.classes, other.classes)
    if len(classes) == len(state.classes):
        return state
    products: Any = state.sums.products
    widened = products.with_classes(np.searchsorted(classes, state.classes), len(classes))
    return state.replace(sums=Statistics(state.sums.columns, widened), classes=classes)
