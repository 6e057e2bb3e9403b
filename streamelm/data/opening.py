"""From whatever the user holds to a dataset."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamelm.data import label_ids, paths, selection
from streamelm.data import labels as label_sets
from streamelm.data.alignment import align_to_schema, order_on_axes
from streamelm.data.dataset import Dataset
from streamelm.data.inputs import Input, Labels
from streamelm.data.locations import Location, PathLike
from streamelm.data.options import ReadOptions, Request
from streamelm.data.readers import formats, objects, svmlight
from streamelm.data.row_ids import axes_of
from streamelm.data.runs import Runs
from streamelm.data.schema import NoRowsError, Schema
from streamelm.errors import MissingFileError, StreamelmError, UsageError, listed
from streamelm.records import digest


class MissingLabelsError(StreamelmError):
    """The name given for the labels is that of no file, array or column."""


def _as_list(paths: Any) -> Sequence[Any]:
    return paths if isinstance(paths, list | tuple) and paths else [paths]


def is_path(data: object) -> bool:
    """Whether `data` is a path, or a list of them."""
    return all(isinstance(item, str | os.PathLike) for item in _as_list(data))


def _words(value: int | str | Iterable[object]) -> list[str]:
    if isinstance(value, str | int):
        return [word.strip() for word in str(value).split(",")]
    return list(map(str, value))


def _open_paths(typed: Sequence[PathLike], options: ReadOptions) -> list[Input]:
    """One input for each file. An empty file among others is passed over."""
    parts = [part for path in typed for part in paths.expand(path)]
    inputs: list[Input] = []
    default_arrays = set()
    for i, part in enumerate(parts):
        like = options.like or (inputs[0].schema if inputs else None)
        later = [] if inputs else [each.location for each in parts[i + 1 :]]
        try:
            inputs.append(formats.open_part(part, replace(options, like=like, later_files=later)))
        except NoRowsError:
            if not inputs and part is parts[-1]:
                raise
            continue
        if not part.inner and inputs[-1].schema.array:
            default_arrays.add(inputs[-1].schema.array)
    if len(default_arrays) > 1:
        raise StreamelmError(
            f"The files hold different arrays ({listed(sorted(default_arrays))}); name one."
        )
    return svmlight.with_common_columns(inputs, options.like)


def _open_labels(labels: Any, data: Dataset, options: ReadOptions) -> Labels:
    if not is_path(labels) or (isinstance(labels, list | tuple) and len(labels) == data.n_rows):
        return objects.open_labels(labels, data.schema)
    typed = _as_list(labels)
    try:
        parts = [part for path in typed for part in paths.expand(path)]
    except MissingFileError:
        if isinstance(labels, list | tuple):  # text labels, too few or too many
            return objects.open_labels(labels, data.schema)
        raise MissingLabelsError(
            f"The labels {Location.parse(labels)} are neither a file nor an array or column of "
            f"{data.name}."
        ) from None
    names = [each.name for each in data.inputs]
    if len(typed) < len(parts) == len(names) and names != sorted(names, key=paths.natural):
        raise StreamelmError(
            f"The files of the data are in your order ({listed(names, 3)}), and those of the labels "
            "would be sorted; list the labels' files in the same order."
        )
    return label_ids.joined([formats.open_labels(part, options) for part in parts], data)


def join_inputs(inputs: Sequence[Input], like: Schema | None) -> Dataset:
    """One dataset of the rows of all, aligned, and with their labels if each has some."""
    aligned = [align_to_schema(each, like) if like else each for each in inputs]
    first = aligned[0]
    aligned[1:] = (align_to_schema(each, first.schema, first.name) for each in aligned[1:])
    own = [label_sets.one_for_each_row(each.labels, each) for each in aligned if each.labels]
    return Dataset.of(aligned, label_sets.concatenated(own) if len(own) == len(aligned) else None)


def _with_labels(data: Dataset, found: Labels) -> Dataset:
    """Labels on a grid are matched by their coordinates, and others by position."""
    grid = found.grid
    if grid and set(grid.sizes) == set(data.schema.sample_dims):
        try:
            order = order_on_axes(grid.axes(), axes_of(data), found.source.name)
        except StreamelmError:
            if len(grid.sizes) > 1:  # along one axis, they may be lagged targets
                raise
        else:
            found = label_sets.reordered(found, order)
    return replace(data, labels=label_sets.one_for_each_row(found, data.source))


def _open_column(request: Request, like: Schema | None, name: str) -> Labels:
    """The column or array that selects rows, which is looked for as labels are."""
    if isinstance(request.data, Iterator):
        raise UsageError("An iterator is read only once, so `--rows` cannot go by a column of it.")
    options = replace(request.options, rows=None, labels=None, is_selecting=True)
    try:
        found = _open(Request(request.data, options, name), like).labels
    except MissingLabelsError:
        raise StreamelmError(
            f"`--rows` is no range such as 0:1000, and {Location.parse(name)} is neither a file nor "
            "an array or column of the data."
        ) from None
    assert found
    return found


def _open(request: Request, like: Schema | None) -> Dataset:
    data, labels = request.data, request.labels
    options = replace(
        request.options,
        labels=labels if isinstance(labels, str) else None,
        selector=selection.column_of(request.options.rows),
        like=like,
    )
    if is_path(data):
        inputs = _open_paths(_as_list(data), options)
    else:
        inputs = objects.open_object(data, options)
    options.check_used(inputs[0].name, inputs[0].schema)
    if options.column_mask is not None:
        inputs = selection.with_column_mask(inputs, options.column_mask)
    whole = join_inputs(inputs, like)
    chosen = Runs.of(range(whole.n_rows))
    if options.rows is not None:
        chosen = selection.chosen_rows(options.rows, whole, partial(_open_column, request, like))
    is_column = whole.schema.columns is not None or whole.schema.is_numbered
    is_found = options.labels and whole.labels and (is_column or not os.path.exists(options.labels))
    dataset = whole.take(chosen)
    if labels is not None and not is_found:  # they are for all rows, or for those that are chosen
        found = _open_labels(labels, dataset, options)
        if found.source.n_rows == dataset.n_rows:
            dataset = _with_labels(dataset, found)
        else:
            dataset = _with_labels(whole, found).take(chosen)
    is_used_up = isinstance(data, Iterator)
    return replace(dataset, request=replace(request, data=None) if is_used_up else request)


def _way_of_reading(schema: Schema) -> str:
    """A digest that differs between schemas that would read one file in different ways."""
    text = schema.header, schema.decimal, schema.delimiter, schema.first_index
    return digest(schema.array, schema.layout.sample_axes, schema.columns, schema.n_features, text)


def open_like(data: Any, like: Schema | None, labels: Any = None, **given: Any) -> Dataset:
    """`data` as a model with the schema `like` reads it. `given` are options of `open_data`."""
    if np.asarray(given.get("columns", "")).dtype.kind == "b":
        given["column_mask"] = given.pop("columns")
    for name in given.keys() & {"sample_axes", "columns", "drop"}:
        given[name] = _words(given[name])
    if not isinstance(data, Dataset):
        return _open(Request(data, ReadOptions(**given), labels), like)
    request = data.request
    is_read_otherwise = like is not None and _way_of_reading(like) != _way_of_reading(data.schema)
    is_relabelled = isinstance(labels, str) or not (labels is None or request.options.rows is None)
    if request.data is not None and (given or is_read_otherwise or is_relabelled or data.changed()):
        labels = request.labels if labels is None else labels
        return _open(Request(request.data, replace(request.options, **given), labels), like)
    if like:
        data = data.with_inputs([align_to_schema(each, like) for each in data.inputs], data.labels)
    return (
        data if labels is None else _with_labels(data, _open_labels(labels, data, request.options))
    )


def open_data(
    data: Any,
    *,
    array: str | None = None,
    sample_axes: int | str | Sequence[int | str] | None = None,
    rows: Any = None,
    columns: Any = None,
    drop: str | Sequence[str] | None = None,
    labels: Any = None,
    header: bool | None = None,
    footer: int | None = None,
    decimal: str | None = None,
    strict: bool = False,
    absent: str = "refuse",
) -> Dataset:
    """Open data with reading options, to pass to any estimator or function as `X`.

    Parameters
    ----------
    data : path, list of paths or object
        A file, store, folder, glob or URL; a list of them, whose order is kept; or an array,
        sparse matrix, data frame, xarray or AnnData object, or an iterator of batches.
    array : str, optional
        The array of a group or file that holds the rows.
    sample_axes : int, str or sequence, optional
        The axes that count the rows, by number or name. By default the first.
    rows : str, slice or array-like, optional
        The rows to use: a slice or "a:b", a mask, rising row numbers, the name of a boolean column
        or array, or "column=value".
    columns : str, sequence of str or mask, optional
        The columns to use, or the name of a boolean column of AnnData's `var`. By default a list
        column, or else the numeric ones that are not ids.
    drop : str or sequence of str, optional
        Columns to leave out.
    labels : str, path or array-like, optional
        An array or column of `data`, a file, or the labels themselves.
    header : bool, optional
        Whether a text table has a header, where its first line does not show it.
    footer : int, optional
        The lines at the end of a text table that are not data, such as totals.
    decimal : {".", ","}, optional
        A text table's decimal mark, where its numbers do not show it.
    strict : bool, default=False
        Refuse an array that lacks any chunk.
    absent : {"refuse", "fill"}, default="refuse"
        With "fill", rows that lie wholly in absent chunks are taken to hold the fill value.

    Returns
    -------
    Dataset
        The opened data. No rows are held in memory.

    Examples
    --------
    >>> import numpy as np, streamelm
    >>> bands = np.random.default_rng(0).random((6, 20, 30))
    >>> pixels = streamelm.open_data(bands, sample_axes=(1, 2))
    >>> streamelm.PCA(2).fit_transform(pixels).shape
    (600, 2)
    """
    given = {"array": array, "sample_axes": sample_axes, "columns": columns, "drop": drop}
    given |= {"rows": rows, "header": header, "footer": footer, "decimal": decimal}
    given = {name: value for name, value in given.items() if value is not None}
    return open_like(data, None, labels, strict=strict, absent=absent, **given)
