"""Choose rows and columns: by a range, a mask, indices or a column's value; or a sample of rows."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamelm.data.alignment import order_on_axes
from streamelm.data.dataset import Dataset
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import ReadOptions
from streamelm.data.readers.columns import with_names
from streamelm.data.readers.libraries import library_of
from streamelm.data.readers.xarray_objects import xarray_grid
from streamelm.data.row_ids import axes_of, frame_of
from streamelm.data.runs import Runs
from streamelm.data.schema import Axes, Coordinate
from streamelm.data.source import RowFormat
from streamelm.data.steps import ValueStep
from streamelm.errors import StreamelmError, UsageError, listed
from streamelm.matrices import Matrix

_RANGE = re.compile(r"\s*(-?\d+)?\s*:\s*(-?\d+)?\s*(?::\s*(\d+)?\s*)?")
_DATE = re.compile(  # ISO 8601, from the year down to any field
    r"(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?)?)?)?)?"
)
_TRUTHS = {"true": "1", "false": "0", "1.0": "1", "0.0": "0"}
SAMPLE_RUNS = 32
SHORTEST_RUN = 16


def column_of(rows: object) -> str | None:
    """The column or array that a selection goes by, if any."""
    is_named = isinstance(rows, str) and not _RANGE.fullmatch(rows)
    return str(rows).partition("=")[0].strip() if is_named else None


def _in_period(words: list[str], period: str) -> np.ndarray | None:
    """Which dates lie in a year, month, day or shorter period; None unless all are ISO dates."""
    if not (asked := _DATE.fullmatch(period)):
        return None
    fields = [float(field) for field in asked.groups() if field]
    is_inside = []
    for word in words:
        if not (date := _DATE.match(word)) or not date[3]:  # a time zone may follow
            return None
        is_inside.append(list(map(float, date.groups("0")[: len(fields)])) == fields)
    return np.array(is_inside, bool)


def _matches(values: np.ndarray, words: list[str], wanted: str) -> np.ndarray:
    """Which `values`, spelled as `words`, are `wanted`: as dates, text, booleans or numbers."""
    if (is_inside := _in_period(words, wanted)) is not None:
        return is_inside
    is_match = np.array(words, str) == wanted
    if not is_match.any():
        is_match = np.array(list(map(_as_digit, words)), str) == _as_digit(wanted)
    if not is_match.any() and values.dtype.kind == "f":
        with suppress(ValueError):
            is_match = values == values.dtype.type(wanted)
    return is_match


def _as_digit(word: str) -> str:
    return _TRUTHS.get(word.lower(), word)


def _mask_by_column(labels: Labels, text: str) -> np.ndarray:
    """The rows that `text`, "column" or "column=value", selects. `labels` hold that column."""
    column, has_value, wanted = (part.strip() for part in text.partition("="))
    stored = np.asarray(labels.source.read(0, labels.source.n_rows))
    if stored.shape[1] > 1:
        raise StreamelmError(f"{column} has several values for each row, so it selects none.")
    if labels.names is None:
        values, codes = np.unique(stored[:, 0], return_inverse=True)
    else:
        values, codes = labels.names, stored[:, 0]
    words = [str(value).strip() for value in values.tolist()]
    if not has_value and not set(map(_as_digit, words)) <= {"0", "1", "nan"}:
        raise StreamelmError(
            f"{column} is not true or false, but {listed(words, 5)}; use `--rows {column}={words[0]}`."
        )
    is_chosen = _matches(values, words, wanted if has_value else "1")
    if not is_chosen.any():
        raise StreamelmError(f"`--rows {text}` selects no rows; {column} has {listed(words, 10)}.")
    return np.append(is_chosen, False)[codes]  # a missing value has the code −1


def _aligned_mask(
    mask: Any, names: Callable[[], Any], axes: Callable[[], Axes], *, is_exact: bool
) -> np.ndarray:
    """A pandas or xarray mask, in the order of the rows or columns that have those names or axes."""
    library = library_of(mask)
    if library == "pandas" and mask.ndim == 1 and mask.dtype.kind == "b":
        mask, wanted = mask.fillna(False).astype(bool), names()
        if mask.index.is_unique and len(wanted) == len(mask) and set(wanted) == set(mask.index):
            mask = mask.loc[list(wanted)]
    elif library == "xarray" and mask.dtype.kind == "b" and set(mask.dims) <= set(axes().sizes):
        sizes, coordinates = axes()
        own = {dim: size for dim, size in sizes.items() if dim in mask.dims}
        shared = {name: each for name, each in coordinates.items() if {*each.dims} <= {*own}}
        given = xarray_grid(mask, is_exact=is_exact).axes()
        order = order_on_axes(given, Axes(own, shared), "The mask")
        return Coordinate(tuple(own), mask.to_numpy().ravel()[order]).spread(sizes)
    return np.asarray(mask)


def _runs_of_array(given: np.ndarray, data: Dataset) -> Runs:
    if given.dtype.kind == "b":
        if given.shape not in ((data.n_rows,), data.schema.layout.sample_shape):
            raise StreamelmError(
                f"The mask has the shape {given.shape}, but {data.name} has {data.n_rows:,} rows."
            )
        return Runs.where(given.ravel())
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise UsageError("`--rows` takes a range, a mask, row numbers, or a column's name.")
    numbers = np.where(given < 0, given + data.n_rows, given).astype(np.int64)
    if ((numbers < 0) | (numbers >= data.n_rows)).any():
        raise StreamelmError(f"`--rows` names a row outside the {data.n_rows:,} of {data.name}.")
    if (np.diff(numbers) <= 0).any():
        raise UsageError("Rows are read in their own order, so `--rows` must rise; sort them.")
    return Runs.between(numbers, numbers + 1)


def chosen_rows(rows: Any, data: Dataset, open_column: Callable[[str], Labels]) -> Runs:
    """The rows that `--rows` selects. `open_column` reads a column by its name."""
    if column := column_of(rows):
        rows = _mask_by_column(open_column(column), rows)
    elif isinstance(rows, str) and (match := _RANGE.fullmatch(rows)):
        rows = slice(*(end and int(end) for end in match.groups()))
    if isinstance(rows, slice):
        if rows.step == 0:
            raise UsageError("The step of `--rows` cannot be 0.")
        rows = range(data.n_rows)[rows]
    if isinstance(rows, range) and rows.step == 1 and 0 <= rows.start <= rows.stop <= data.n_rows:
        runs = Runs.of(rows)
    else:
        rows = _aligned_mask(
            rows, lambda: frame_of(data, []).index, lambda: axes_of(data), is_exact=True
        )
        runs = _runs_of_array(rows, data)
    if not runs:
        raise StreamelmError(f"`--rows` selects none of the {data.n_rows:,} rows of {data.name}.")
    return runs


def sampled(data: Dataset, count: int | None, seed: int) -> Dataset:
    """`count` rows, as one run at a random place in each of several equal parts of the data."""
    if count is None or count >= data.n_rows:
        return data
    n_runs = max(1, min(SAMPLE_RUNS, count // SHORTEST_RUN))
    edges, taken = (np.arange(n_runs + 1) * total // n_runs for total in (data.n_rows, count))
    lengths = np.minimum(np.diff(taken), np.diff(edges))
    starts = np.random.default_rng([seed, 4]).integers(edges[:-1], edges[1:] - lengths + 1)
    return data.take(Runs.between(starts, starts + lengths))


@dataclass(frozen=True, eq=False)
class MaskCells(ValueStep):
    """A grid stays whole, and the cells that are left out become always missing."""

    is_kept: np.ndarray

    def format(self, rows: RowFormat) -> RowFormat:
        return rows.as_float()

    def convert(self, values: Matrix) -> Matrix:
        return np.where(self.is_kept, values, np.float32("nan"))


def with_column_mask(inputs: list[Input], mask: Any) -> list[Input]:
    """If the first input names its columns, the others are later matched to it by those names."""
    count = len(inputs) if inputs[0].schema.feature_names is None else 1
    return [*(_masked(each, mask) for each in inputs[:count]), *inputs[count:]]


def _masked(rows: Input, given: Any) -> Input:
    """Columns with neither names nor axes are known by their numbers from here on."""
    schema, width = rows.schema, rows.format.n_features
    axes = Axes(schema.row_sizes, schema.coordinates)
    mask = _aligned_mask(given, lambda: schema.feature_names or (), lambda: axes, is_exact=False)
    if width != mask.size and width == mask.sum() and schema.columns:
        return rows  # a model has chosen them already
    if mask.shape not in ((width,), schema.layout.row_shape):
        raise StreamelmError(
            f"The mask has the shape {mask.shape}, but a row of {rows.name} has "
            f"{schema.layout.row_shape}."
        )
    if schema.feature_names:
        return with_names(rows, schema.feature_names, ReadOptions(), mask)
    if schema.is_grid or schema.coordinates:
        return rows.with_step(MaskCells(mask.ravel()), schema)
    layout = replace(rows.layout, sample_axes=tuple(range(len(rows.layout.sample_axes))))
    flat = rows.with_schema(layout=layout, dims=(), chosen_from=width)
    return with_names(flat, [str(i) for i in range(width)], ReadOptions(), mask.ravel())
