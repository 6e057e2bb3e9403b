"""What the columns of a dataset are, and how its files were read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.records import Record


@dataclass(frozen=True)
class Layout(Record, kind="layout"):
    """How an array is cut into rows: `sample_axes` count them, and the others are flattened."""

    row_shape: tuple[int, ...]
    sample_shape: tuple[int, ...]
    sample_axes: tuple[int, ...] = (0,)

    @classmethod
    def of(cls, shape: Sequence[int], sample_axes: tuple[int, ...], name: str) -> Layout:
        """Refuses an array that is empty, or past the limits."""
        shape = tuple(int(size) for size in shape)
        if not shape:
            raise StreamelmError(f"{name} is a single value, not an array of rows.")
        row_shape = tuple(size for axis, size in enumerate(shape) if axis not in sample_axes)
        layout = cls(row_shape, tuple(shape[axis] for axis in sample_axes), sample_axes)
        if not layout.n_rows:
            raise NoRowsError(f"{name} has no rows: its shape is {shape}.")
        if not layout.n_features:
            raise StreamelmError(f"{name} has no columns: its shape is {shape}.")
        if layout.n_features >= 2**31 or layout.n_rows > 2**40:
            raise StreamelmError(
                f"{name} has {layout.n_rows:,} rows of {layout.n_features:,} columns; the limits "
                "are 2⁴⁰ and 2³¹ − 1."
            )
        return layout

    @property
    def n_rows(self) -> int:
        return math.prod(self.sample_shape)

    @property
    def n_features(self) -> int:
        return math.prod(self.row_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.interleaved(self.sample_shape, self.row_shape)

    def interleaved(self, for_samples: Sequence[Any], for_rows: Sequence[Any]) -> tuple[Any, ...]:
        """One item for each axis of the array, from those of the sample axes and of the others."""
        items = list(for_rows)
        for axis, item in zip(self.sample_axes, for_samples, strict=True):
            items.insert(axis, item)
        return tuple(items)

    def with_rows(self, n_rows: int) -> Layout:
        """The layout for another count of rows, which then lie along one axis."""
        if n_rows == self.n_rows:
            return self
        sample_axes = self.sample_axes if len(self.sample_axes) == 1 else (0,)
        return Layout(self.row_shape, (n_rows,), sample_axes)


class NoRowsError(StreamelmError):
    """An input is empty."""


@dataclass(frozen=True, eq=False)
class Coordinate(Record, kind="coordinate"):
    """Values along one or more axes of a grid. Text and dates are strings."""

    dims: tuple[str, ...]
    values: np.ndarray
    attributes: dict[str, str] = field(default_factory=dict)

    def spread(self, sizes: Mapping[str, int]) -> np.ndarray:
        """Its value at each point of a grid with these axes, flat. One axis matches by position."""
        if len(sizes) == 1:
            return self.values
        order = [self.dims.index(dim) for dim in sizes if dim in self.dims]
        shape = [size if dim in self.dims else 1 for dim, size in sizes.items()]
        values = self.values.transpose(order).reshape(shape)
        return np.broadcast_to(values, tuple(sizes.values())).ravel()


class Axes(NamedTuple):
    """Some axes of a grid, in order."""

    sizes: dict[str, int]
    coordinates: dict[str, Coordinate]


@dataclass(frozen=True, eq=False)
class Schema(Record, kind="schema"):
    """A model stores the schema of its data, and every later input is aligned to it."""

    layout: Layout
    columns: tuple[str, ...] | None = None  # one for each column; or a table's one list column
    is_numbered: bool = False  # the columns' names are only 0, 1, 2, …, as pandas makes them up
    chosen_from: int | None = None  # the count of unnamed columns, if `columns` are some of them
    is_annotated: bool = False  # from AnnData, where the order of the columns means nothing
    dims: tuple[str, ...] = ()  # the names of the array's axes
    coordinates: dict[str, Coordinate] = field(default_factory=dict)  # of the axes within a row
    array: str | None = None  # its path in a file that holds several
    attributes: dict[str, str] = field(default_factory=dict)  # its units and long name
    header: bool | None = None  # of a text table, where its first line does not show it
    decimal: str | None = None
    delimiter: str | None = None  # of the table for which the user named that decimal mark
    first_index: int | None = None  # of an svmlight file's columns

    @property
    def n_features(self) -> int:
        return self.layout.n_features

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.columns if self.columns and len(self.columns) == self.n_features else None

    @property
    def is_grid(self) -> bool:
        """Whether a row is an image or a field, whose cells share one unit."""
        return sum(size > 1 for size in self.layout.row_shape) > 1

    @property
    def sample_dims(self) -> tuple[str, ...]:
        return tuple(dim for i, dim in enumerate(self.dims) if i in self.layout.sample_axes)

    @property
    def row_dims(self) -> tuple[str, ...]:
        return tuple(dim for i, dim in enumerate(self.dims) if i not in self.layout.sample_axes)

    @property
    def row_sizes(self) -> dict[str, int]:
        """The axes within a row, with made-up names where they have none."""
        shape = self.layout.row_shape
        return dict(zip(self.row_dims or made_up_dims("feature", len(shape)), shape, strict=True))

    @property
    def names_or_numbers(self) -> tuple[str, ...]:
        """The columns' names, or their numbers as text where they have none."""
        return self.feature_names or tuple(map(str, range(self.n_features)))


def made_up_dims(stem: str, count: int) -> tuple[str, ...]:
    """Names for axes that have none."""
    return (stem,) if count == 1 else tuple(f"{stem}_{i}" for i in range(count))


def named(layout: Layout, names: Sequence[str], **fields: Any) -> Schema:
    """A schema for columns of these names, unless they are only their own numbers."""
    if all(name == str(i) for i, name in enumerate(names)):
        return Schema(layout, is_numbered=True, **fields)
    return Schema(layout, tuple(names), **fields)
