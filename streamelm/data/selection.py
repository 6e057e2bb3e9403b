"""Choose rows and columns: by a range, a mask, indices or a column's value; or a sample of rows."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.inputs import Input, Labels
from streamelm.data.options import ReadOptions
from streamelm.data.readers.columns import with_names
from streamelm.data.runs import Runs
from streamelm.errors import StreamelmError, UsageError, listed

_RANGE = re.compile(r"\s*(-?\d+)?\s*:\s*(-?\d+)?\s*(?::\s*(\d+)?\s*)?")
SAMPLE_RUNS, SHORTEST_RUN = 32, 16


def column_of(rows: object) -> str | None:
    """The column or array that a selection goes by, if any."""
    is_named = isinstance(rows, str) and not _RANGE.fullmatch(rows)
    return str(rows).partition("=")[0].strip() if is_named else None


def _mask_by_column(labels: Labels, text: str) -> np.ndarray:
    column, has_value, wanted = (part.strip() for part in text.partition("="))
    stored = np.asarray(labels.source.read(0, labels.source.n_rows))
    if stored.shape[1] > 1:
        raise StreamelmError(f"{column} has several values for each row, so it selects none.")
    values, codes = (
        np.unique(stored[:, 0], return_inverse=True)
        if labels.names is None
        else (labels.names, stored[:, 0])
    )
    words = [str(value).strip() for value in values.tolist()]
    truths = {"true": "1", "false": "0", "1.0": "1", "0.0": "0"}
    plain = [truths.get(word.lower(), word) for word in words]
    if not has_value and not {*plain} <= {"0", "1"}:
        raise StreamelmError(
            f"{column} is not true or false, but {listed(words, 5)}; use `--rows {column}={words[0]}`."
        )
    wanted = wanted if has_value else "1"
    is_chosen = np.array([word == wanted for word in words], bool)
    if not is_chosen.any():  # it may be spelled in another way
        is_chosen = np.array(plain) == truths.get(wanted.lower(), wanted)
    if not is_chosen.any() and values.dtype.kind in "iuf" and re.fullmatch(r"-?[\d.]+", wanted):
        is_chosen = values == np.float64(wanted).astype(np.result_type(values, np.float32))
    if not is_chosen.any():
        raise StreamelmError(f"`--rows {text}` selects no rows; {column} has {listed(words, 10)}.")
    return np.append(is_chosen, False)[codes]  # a missing value has the code −1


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
    if column := column_of(rows):
        rows = _mask_by_column(open_column(column), rows)
    elif isinstance(rows, str) and (match := _RANGE.fullmatch(rows)):
        rows = slice(*(end and int(end) for end in match.groups()))
    if isinstance(rows, slice):
        rows = range(data.n_rows)[rows]
    is_run = (
        isinstance(rows, range) and rows.step == 1 and 0 <= rows.start <= rows.stop <= data.n_rows
    )
    runs = Runs.of(rows) if is_run else _runs_of_array(np.asarray(rows), data)
    if not runs:
        raise StreamelmError(f"`--rows` selects none of the {data.n_rows:,} rows of {data.name}.")
    return runs


def sampled(data: Dataset, count: int | None, seed: int) -> Dataset:
    """`count` rows, as a run at a random place in each of some equal stretches."""
    if count is None or count >= data.n_rows:
        return data
    n_runs = max(1, min(SAMPLE_RUNS, count // SHORTEST_RUN))
    edges, taken = (np.arange(n_runs + 1) * total // n_runs for total in (data.n_rows, count))
    lengths = np.minimum(np.diff(taken), np.diff(edges))
    starts = np.random.default_rng([seed, 4]).integers(edges[:-1], edges[1:] - lengths + 1)
    return data.take(Runs.between(starts, starts + lengths))


def with_column_mask(rows: Input, mask: np.ndarray) -> Input:
    """Columns without names are known by their numbers from here on."""
    width = rows.format.n_features
    if width != mask.size:
        if width == mask.sum() and rows.schema.columns:  # a model has chosen them already
            return rows
        raise StreamelmError(
            f"The mask has {mask.size:,} values for the {width:,} columns of {rows.name}."
        )
    names = rows.schema.feature_names or [str(i) for i in range(width)]
    layout = replace(rows.layout, sample_axes=tuple(range(len(rows.layout.sample_axes))))
    flat = replace(rows, schema=replace(rows.schema, layout=layout, dims=(), coordinates={}))
    return with_names(flat, names, ReadOptions(), mask)
